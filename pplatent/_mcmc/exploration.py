"""Weigh a posterior's modes from draws that were made in each, and fit a Gaussian to each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.random import Generator
from scipy.special import chdtri, softmax

from pplatent._mcmc.chain import Chain
from pplatent._mcmc.confined import Confined
from pplatent._mcmc.gaussian_mixture import GaussianMixture
from pplatent._mcmc.local_moves import LocalMoves, can_split_and_merge
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.moves import Cycle, Move
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import EVALUATIONS, N_STATS
from pplatent._model.amortised import AmortisedFamily
from pplatent._model.capabilities import Estimated
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned
from pplatent._numerics.bridge import bridge
from pplatent._numerics.callbacks import Function
from pplatent._numerics.valleys import MOST_GROUPS, halvings, split_at_valleys
from pplatent._targets.folding import Folding
from pplatent._targets.laplace import MOST_COORDINATES, mean_curvature
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

_PILOT_WARMUP, _SHORT_WARMUP, _PILOT_DRAWS, _DRAWS_FOR_A_COORDINATE = 200, 20, 400, 3
# Laplace's method can be out by a factor of hundreds, so slighter modes than count get a pilot.
_LEAST_SHARE_FOR_A_PILOT, _LEAST_MASS = 1e-6, 1e-3
# All pilots together may take these multiplications, or on a large table these passes.
_WORK_FOR_PILOTS, _PASSES_FOR_PILOTS, _PASSES_IN_A_TRANSITION = 2e10, 3e4, 20
_DRAWS_FOR_A_COVARIANCE, _HESSIANS = 2.1, 6
# Chains that enter a mode this often know its mass better than a doubtful bridge does.
_ENTRIES_TO_TRUST = 3
# A mode of this many coordinates at most may get several Gaussians, for this gain in nats.
_MOST_SUBDIVIDED, _MOST_PARTS, _LEAST_GAIN = 200, 10, 0.3
_BLOCKS, _MOST_WEIGHED, _MOST_KEPT = 16, 500, 3000
# A slight mode is proposed this often all the same, divided among them.
_SHARE_SPREAD_EVENLY = 0.2


class _Mode(NamedTuple):
    """`doubt` is how far `log_mass` may be out; `spread` is the sd of log p / q in the mode."""

    draws: Floats
    gaussian: Moments
    log_density: float
    log_mass: float
    doubt: float
    spread: float


def can_explore(target: Target, search: ModeSearch) -> bool:
    """Whether Gaussians can describe the modes: not on a lattice, a circle or a ring."""
    space = target.space
    return not (
        space.discrete
        or space.layout.size > MOST_COORDINATES
        or len(search.angles)
        or isinstance(target.family, AmortisedFamily)
        or Estimated.of(target.family).why_estimated
        or search.has_rings
    )


@dataclass(frozen=True)
class Exploration:
    """The `modes` that may hold some mass, the heaviest first, and the `slight` ones that do not.

    All lie in the `folding`'s domain. Finding them took the multiplications `work`.
    """

    target: Target
    folding: Folding | None
    modes: list[_Mode]
    slight: list[_Mode]
    work: float

    @property
    def size(self) -> int:
        return self.target.space.layout.size

    @property
    def has_every_copy(self) -> bool:
        """Whether a family's symmetry can make no copy of a mode that is not accounted for."""
        is_whole = self.folding is not None and self.folding.is_whole
        symmetries = self.target.symmetries()
        return (
            is_whole
            or self.target.is_identified
            or not (symmetries and len(symmetries[0].generators()))
        )

    @property
    def masses(self) -> Floats:
        masses: Floats = softmax([mode.log_mass for mode in self.modes])
        return masses

    @cached_property
    def mixture(self) -> GaussianMixture:
        even = _SHARE_SPREAD_EVENLY / len(self.modes)
        shares = (1 - _SHARE_SPREAD_EVENLY) * self.masses + even
        return GaussianMixture.of(shares, [mode.gaussian for mode in self.modes])

    @property
    def barrier(self) -> float:
        """Roughly, that of tempering from the mixture."""
        return float(self.masses @ [mode.spread for mode in self.modes]) / math.sqrt(math.pi) + 0.2

    def density(self, gradient: bool) -> Function:
        """The posterior's, within the domain."""
        return _confined(self.target, self.folding, gradient)

    def state(self, gradient: bool) -> ChainState:
        return ChainState.of(self.density(gradient), np.arange(self.size), self.size)

    def within_domain(self, moves: Sequence[Move]) -> Move:
        cycle = Cycle(moves)
        if self.folding is not None and cycle.transition is not None:
            cycle.transition = self.folding.within(cycle.transition)
        return cycle

    def starts(self, rngs: Sequence[Generator]) -> list[Floats]:
        """Chains are dealt to the modes by mass, so R-hat shows it if they cannot cross."""
        places = (np.arange(len(rngs)) + 0.5) / len(rngs)
        owners = (self.modes[m].draws for m in np.searchsorted(self.masses.cumsum(), places))
        return [rng.choice(draws) for rng, draws in zip(rngs, owners, strict=True)]

    def mode_of(self, points: Floats) -> Ints:
        """The slight modes are numbered after the others."""
        gaussians = [mode.gaussian for mode in self.modes + self.slight]
        cells = GaussianMixture.of(np.ones(len(gaussians)), gaussians)
        return cells.modes_of(self.folding.fold(points) if self.folding else points)

    def record(self, chains: Sequence[Floats]) -> xr.Dataset:
        """The modes, with the share of the chains' draws (draw, P) that lies in each."""
        modes = self.modes + self.slight
        labels = [self.mode_of(evenly_thinned(own, 2 * _MOST_WEIGHED)) for own in chains]
        visits = np.bincount(np.concatenate(labels), None, len(modes)) / sum(map(len, labels))
        entered = np.concatenate([own[1:][np.diff(own) != 0] for own in labels])
        log_masses, doubts = np.array([(mode.log_mass, mode.doubt) for mode in modes]).T
        trusted = (np.bincount(entered, None, len(modes)) >= _ENTRIES_TO_TRUST) & (doubts > 1)
        usual = visits.argmax()
        log_masses[trusted] = log_masses[usual] + np.log(visits[trusted] / visits[usual])
        doubts[trusted] = 1.0
        columns = {
            "mode_log_density": np.array([mode.log_density for mode in modes]),
            "mode_mass": softmax(log_masses),
            "mode_doubt": doubts,
            "mode_visits": visits,
        }
        order = np.argsort(-log_masses, kind="stable")
        return xr.Dataset({name: ("mode", values[order]) for name, values in columns.items()})


def can_afford_pilots(target: Target, search: ModeSearch) -> bool:
    return target.family is None or _affordable_pilots(target) >= search.n_serious


def _affordable_pilots(target: Target) -> int:
    length = _PILOT_WARMUP + max(_PILOT_DRAWS, _DRAWS_FOR_A_COORDINATE * target.space.layout.size)
    work = length * _PASSES_IN_A_TRANSITION * target.evaluation_cost
    return min(
        int(max(_WORK_FOR_PILOTS / work, _PASSES_FOR_PILOTS / (length * _PASSES_IN_A_TRANSITION))),
        MOST_GROUPS,
    )


def explore(
    target: Target,
    search: ModeSearch,
    rng: Generator,
    chains: Sequence[Floats] = (),
    earlier: Exploration | None = None,
    n_started_in: int = 0,
    subdivides: bool = False,
) -> Exploration:
    """From any `chains` (draw, P), and an `earlier` exploration or a pilot in each mode found.

    The chains stand in for pilots in the search's first `n_started_in` modes. Every serious rival
    gets one, since the result's record of the modes will hold only those that were drawn from.
    If it `subdivides`, a mode that one Gaussian fits poorly is taken as several.
    """
    sets, arounds = list(chains), list[ModeSearch]()
    if earlier is not None:
        sets += [mode.draws for mode in earlier.modes]
    else:
        most = min(max(_affordable_pilots(target), search.n_serious, 1), MOST_GROUPS)
        least = min(_LEAST_SHARE_FOR_A_PILOT, search.least_credible_share)
        arounds = search.around_each_rival(least)[:most]
    pilots = [_pilot(target, around, rng, splits=True) for around in arounds[n_started_in:]]
    folding, modes = _divided(target, sets + [draws for draws, _ in pilots], subdivides, rng)
    fits = len(modes)
    # A split and merge can take a pilot out of a light mode before it has drawn there.
    serious = arounds[n_started_in : search.n_serious] if can_split_and_merge(target) else []
    if lost := [around for around in serious if _lies_in_none(modes, folding, around.centre)]:
        pilots += [_pilot(target, around, rng, splits=False) for around in lost]
        folding, modes = _divided(target, sets + [draws for draws, _ in pilots], subdivides, rng)
        fits += len(modes)
    least = modes[0].log_mass + math.log(_LEAST_MASS)
    counts = [mode.log_mass + math.hypot(mode.doubt, modes[0].doubt) >= least for mode in modes]
    kept, slight = ([m for m, c in zip(modes, counts) if c == wanted] for wanted in (True, False))
    size, evaluations = target.space.layout.size, sum(cost for _, cost in pilots) + 2000 * fits
    work = evaluations * target.evaluation_cost + fits * size**2 * (10 * size + 1000)
    return Exploration(target, folding, kept, slight, work)


def _divided(
    target: Target, sets: list[Floats], subdivides: bool, rng: Generator
) -> tuple[Folding | None, list[_Mode]]:
    """The modes among some chains' draws, the heaviest first, and the domain that they lie in."""
    points, origins = np.concatenate(sets), np.repeat(np.arange(len(sets)), list(map(len, sets)))
    levels = [np.median(target.space.log_density(evenly_thinned(own, 20))) for own in sets]
    best = sets[np.argmax(levels)]
    if folding := Folding.around(target, points, best[-max(len(best) // 10, 20) :]):
        points = folding.fold(points)
    labels = split_at_valleys(points, origins)
    groups = [points[labels == label] for label in range(labels.max() + 1)]
    if subdivides and points.shape[1] <= _MOST_SUBDIVIDED:
        groups = _subdivided(target, groups)
    return folding, sorted(_weighed(target, folding, groups, rng), key=lambda mode: -mode.log_mass)


def _lies_in_none(modes: list[_Mode], folding: Folding | None, peak: Floats) -> bool:
    """Whether it is further from each mode's Gaussian than all but 1% of that one's draws."""
    point = folding.fold(peak[None]) if folding else peak[None]
    nearest = min(np.square(mode.gaussian.whitened(point)).sum() for mode in modes)
    return bool(nearest > chdtri(len(peak), 0.01))


def _pilot(
    target: Target, search: ModeSearch, rng: Generator, splits: bool
) -> tuple[Floats, float]:
    """Draws around the search's first mode, and the evaluations that they took.

    With no `splits` and merges it also has a short warm-up, so that it draws before it can leave.
    """
    size, warmup = len(search.centre), _PILOT_WARMUP if splits else _SHORT_WARMUP
    moves = Cycle(LocalMoves(target, search, splits).adaptive())
    chain = Chain(moves, search.centre, rng, warmup, 1)
    while chain.warmup_left:
        chain.warm_up()
    count = max(_PILOT_DRAWS, _DRAWS_FOR_A_COORDINATE * size)
    draws, stats = np.empty((count, size)), np.empty((count, N_STATS))
    chain.draw(draws, stats)
    return draws, stats[:, EVALUATIONS].mean() * (count + warmup)


def _confined(target: Target, folding: Folding | None, gradient: bool) -> Function:
    density = target.space.density(gradient)
    if folding is None:
        return density
    return Function.bind(Confined.log_density, Confined(density, folding.log_indicator()))


def _held_out(draws: Floats) -> np.ndarray:
    """A quarter of them, in runs, since neighbours in a chain are alike."""
    return np.arange(len(draws)) * _BLOCKS // len(draws) % 4 == 2


def _subdivided(target: Target, groups: list[Floats]) -> list[Floats]:
    """Halve each mode for as long as two Gaussians predict its held-out draws clearly better."""

    def score(parts: list[Floats], unseen: Floats) -> float:
        gaussians = [_fitted(target, part) for part in parts]
        mixture = GaussianMixture.of(np.array([len(part) for part in parts]), gaussians)
        return float(mixture.density(gradient=False).map(unseen, 0)[0].mean())

    waiting, done = list(groups), list[Floats]()
    while waiting:
        draws = waiting.pop(0)
        out, fewest = _held_out(draws), _DRAWS_FOR_A_COORDINATE * draws.shape[1] + 50
        has_room = len(waiting) + len(done) + 1 < _MOST_PARTS and len(draws) > 3 * fewest
        cuts = [
            cut
            for cut in (halvings(draws) if has_room else ())
            # One excursion of a chain can lie wholly among the held-out draws.
            if all(side.sum() > fewest and side[~out].sum() > fewest / 4 for side in (cut, ~cut))
        ]
        scores = [score([draws[cut & ~out], draws[~cut & ~out]], draws[out]) for cut in cuts]
        if cuts and max(scores) > score([draws[~out]], draws[out]) + _LEAST_GAIN:
            cut = cuts[np.argmax(scores)]
            waiting += [draws[cut], draws[~cut]]
        else:
            done.append(draws)
    return done


def _weighed(
    target: Target, folding: Folding | None, groups: list[Floats], rng: Generator
) -> list[_Mode]:
    """Each Gaussian is bridged to the posterior in its own cell, by draws that it never saw."""
    size, density = target.space.layout.size, _confined(target, folding, False)
    held_out = list(map(_held_out, groups))
    gaussians = [_fitted(target, draws[~out]) for draws, out in zip(groups, held_out, strict=True)]
    cells, modes = GaussianMixture.of(np.ones(len(groups)), gaussians), []
    for m, (draws, out, gaussian) in enumerate(zip(groups, held_out, gaussians, strict=True)):
        own = evenly_thinned(draws[out] if out.any() else draws, _MOST_WEIGHED)
        proposed = gaussian.mean + rng.standard_normal((_MOST_WEIGHED, size)) @ gaussian.root.T
        points = np.concatenate([proposed, own])
        logps = density.map(points, size)[0]
        ratios = logps - GaussianMixture.of(np.ones(1), [gaussian]).density(False).map(points, 0)[0]
        at_proposed, at_own = np.split(np.where(np.isfinite(ratios), ratios, -np.inf), [-len(own)])
        at_proposed[cells.modes_of(proposed) != m] = -np.inf
        log_mass, _, _, overlap = bridge(at_proposed, at_own)
        spread = float(np.std(at_own[np.isfinite(at_own)]))
        if math.isnan(log_mass):  # as if log p / q were Gaussian
            log_mass = float(np.median(at_own) - spread**2 / 2)
        doubt = min(2 / math.sqrt(overlap * len(own) + 1e-12), 2 + spread)
        kept = evenly_thinned(draws, _MOST_KEPT)
        modes.append(_Mode(kept, gaussian, logps[-len(own) :].max(), log_mass, doubt, spread))
    return modes


def _fitted(target: Target, draws: Floats) -> Moments:
    """The draws' own moments, as far as there are enough; the gradients supply the rest."""
    sd = np.where(draws.std(axis=0) > 0, draws.std(axis=0), 1e-6)
    gaussian = Moments(draws.mean(axis=0), np.diag(sd))
    if (density := target.space.scores()) is None:
        return gaussian.towards(draws)
    if len(draws) < _DRAWS_FOR_A_COVARIANCE * len(sd):
        covariance = mean_curvature(density, evenly_thinned(draws, _HESSIANS), sd)
        if covariance is not None:
            return Moments(gaussian.mean, np.linalg.cholesky(covariance)).towards(draws)
    some = evenly_thinned(draws, 300 + 4 * len(sd))
    return gaussian.matching(some, density.map(some, len(sd))[1]).towards(draws)
