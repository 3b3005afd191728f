"""Where a posterior's mass lies: its modes and their shares."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
from numpy.random import Generator
from scipy.special import softmax

from pplatent._blocks.parameter import Goal
from pplatent._model.amortised import AmortisedFamily
from pplatent._model.capabilities import Degenerate, MeanField, Sparse, Sweeping
from pplatent._model.family import Draws
from pplatent._model.marginal import MarginalFamily
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned
from pplatent._numerics.callbacks import Function
from pplatent._numerics.valleys import MOST_GROUPS
from pplatent._optimise.search import NO_FINITE_START, Search
from pplatent._progress import Progress
from pplatent._targets.laplace import Laplace, laplace
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.spaces import mode_tolerance
from pplatent._targets.starts import with_values
from pplatent._targets.target import Target

_MOST_MODES = 16
# How far from PyMC's initial point each opposite pair of starts may lie.
_REACHES = 2.0, 2.0, 2.0, 4.0
_FURTHER_ROUNDS, _REPEATS_IN_A_ROUND = 4, 3
_DISTANCES, _POINTS_AT_A_DISTANCE, _WORK_AT_A_DISTANCE = (1, 2, 3, 5, 10, 30), 4000, 2e7
_LEAST_EXCESS = 1.0
_RIVAL_SHARE = 0.05
_DRAWS_TRACED = 100
_LEAST_MODE_MASS, _LAPLACE_ERROR_IN_A_COORDINATE = 0.005, 0.3
_FEWEST_POINTS = 10


@dataclass
class Mode:
    position: Floats
    log_density: float
    density: Function
    has_flat_directions: bool

    @cached_property
    def laplace(self) -> Laplace | None:
        return None if self.has_flat_directions else laplace(self.density, self.position)


class ModeSearch:
    """`modes` are distinct, the most massive first; `shares` are their shares of the mass.

    There are none for a sparse prior, discrete variables, an unbounded density or no proper mode.
    """

    def __init__(
        self,
        target: Target,
        rng: Generator,
        progressbar: bool,
        given: Draws | None = None,
        n_init: int | None = None,
    ) -> None:
        """`given` are a user's starting values, which the search sets out from too."""
        self._n_init, self.n_starts = n_init, 1
        self.target, self._space = target, target.space
        self.symmetric = self.gets_aligned = self._keeps_every_symmetry = False
        self.relabellings_matter = False
        with Progress("Looking for modes", progressbar) as progress:
            if isinstance(target.family, AmortisedFamily):
                # A joint mode of weights and latents lies in a funnel's neck, far from the mass.
                self.centre, starts = self._placed(target.family.rough_values(rng)), []
            elif target.marginal is None:
                assert isinstance(self._space, ModelSpace)
                self.centre = with_values(self._space, self._space.initial, given)
                starts = [self.centre, *self._opposite_pairs(rng)]
            else:
                starts = self._family_starts(target.marginal, rng, progress)
                self.centre = starts[0]
            sparse = Sparse.of(target.family).is_sparse
            self.modes = self._weigh([] if sparse else self._climb(starts, rng, progress))
            # Whether the last starts found no new mode with some mass; or did find one of any mass.
            self.has_all_modes, self.is_rugged = True, False
            if target.family is None or (self.modes and target.added_variables):
                self._search_on(rng, progress)
                self.is_rugged |= self.n_serious > MOST_GROUPS
                self.has_all_modes &= self.n_serious <= MOST_GROUPS
        if (family := target.marginal) and self._found_a_spike(family):
            self.modes = self._weigh([])
            plain = next(family.objective(Goal.UNCONSTRAINED).starts(rng))
            self.centre = self._embed(family, plain, rng)
        if self.modes:
            self.centre = self.modes[0].position

    def _opposite_pairs(self, rng: Generator) -> list[Floats]:
        """Starts on both sides of the centre in every coordinate."""
        reaches = _REACHES if self._space.has_gradient else _REACHES[:1]
        offsets = ((self.jittered(rng, reach) - self.centre) * self._searched for reach in reaches)
        starts = [self.centre + offset for offset in offsets]
        return starts + [2 * self.centre - start for start in starts]

    def _unexplained(self, rng: Generator) -> list[Floats]:
        """Of many points at each distance from the centre, some that no known mode explains.

        A narrow mode has a small basin, which few starts hit, but there it stands above the rest.
        """
        size, known = len(self.centre), [mode.laplace for mode in self.modes if mode.laplace]
        cost = self.target.evaluation_cost + 50 * size + len(known) * size**2
        count, starts = min(int(_WORK_AT_A_DISTANCE / cost), _POINTS_AT_A_DISTANCE), []
        for distance in _DISTANCES if known and count > _FEWEST_POINTS else ():
            points = self.centre + distance * self._searched * rng.standard_normal((count, size))
            logps = self._space.log_density(points)
            excess = logps - np.max([gaussian.log_density_at(points) for gaussian in known], axis=0)
            if excess.max() > _LEAST_EXCESS:
                highest = np.where(excess > _LEAST_EXCESS, logps, -np.inf).argmax()
                starts += list(points[list({excess.argmax(), highest})])
        return starts

    def _search_on(self, rng: Generator, progress: Progress) -> None:
        """Look for further modes, and go on for as long as there are new ones."""
        starts = self._unexplained(rng) + (self._opposite_pairs(rng) if self.target.family else [])
        for number in range(1 + _FURTHER_ROUNDS):
            found, rivals = len(self.modes), self._count(_LEAST_MODE_MASS)
            if starts:
                self.modes = self._weigh(self._climb(starts, rng, progress, self.modes))
            self.has_all_modes = self._count(_LEAST_MODE_MASS) <= rivals
            self.is_rugged = len(self.modes) > found
            if len(self.modes) < 2 or (number and not self.is_rugged):
                return
            starts = self._unexplained(rng)
            for _ in range(_REPEATS_IN_A_ROUND):
                starts += self._opposite_pairs(rng)

    def _count(self, least_share: float) -> int:
        return int(np.count_nonzero(self.shares >= least_share))

    @property
    def has_rival(self) -> bool:
        return self.n_serious > 1

    @property
    def least_credible_share(self) -> float:
        """That of a mode which may yet be a rival. Laplace's method errs where rows are few."""
        family, size = self.target.family, len(self.centre)
        sparsity = min(size / family.table.total_weight, 1) if family else 0
        return _LEAST_MODE_MASS * math.exp(-_LAPLACE_ERROR_IN_A_COORDINATE * size * sparsity)

    @property
    def may_have_rival(self) -> bool:
        return self._count(self.least_credible_share) > 1

    @property
    def n_serious(self) -> int:
        return self._count(_LEAST_MODE_MASS)

    @property
    def has_rings(self) -> bool:
        """Whether a continuous symmetry, which the coordinates keep, spreads the modes out."""
        if self.target.uses_family_density:
            return self._space.has_flat_directions
        return self._keeps_every_symmetry and Symmetric.of(self.target.family).has_flat_directions

    def around_each_rival(self, least_share: float = _RIVAL_SHARE) -> list["ModeSearch"]:
        """This search, and then one for each serious rival, in which that mode comes first."""
        searches = [self]
        for at in range(1, self._count(least_share)):
            searches.append(other := copy.copy(self))
            other.modes, other.shares = self.modes[at : at + 1], np.ones(1)
            other.centre = self.modes[at].position
        return searches

    def _family_starts(
        self, family: MarginalFamily, rng: Generator, progress: Progress
    ) -> list[Floats]:
        """The family's own modes; with a changed model they are only places to climb from."""
        if self._is_narrower_than(family):
            self.centre = self._placed({})
            starts = np.array([self.centre, *self._opposite_pairs(rng)])
        else:
            maxima, self.n_starts = _family_modes(family, self._n_init, rng, progress)
            self.target.centre_on(maxima[0])
            self._space = self.target.space
            starts = np.array([self._embed(family, top, rng) for top in maxima])
        # Two copies of the best, to see whether the labels matter a little way off the mode too.
        near = starts[0] + rng.normal(0, 0.01, (2, starts.shape[1])) * self._continuous
        probes = self._space.to_values(np.vstack([starts, near]))
        kept = [
            not self.target.asymmetry(symmetry, probes) for symmetry in self.target.symmetries()
        ]
        self._keeps_every_symmetry = all(kept[:1])
        self.symmetric = self._keeps_every_symmetry and Symmetric.of(family).likelihood_is_symmetric
        self.gets_aligned = any(kept)
        if self.symmetric or not kept:
            return list(starts)
        ranked = [self._best_relabellings(start) for start in starts]
        best = max(ranked, key=lambda points: float(self._space.log_density(points[0])))
        logps = self._space.log_density(best)
        rivals = logps[1:][~(self.gets_aligned & (logps[1:] > logps[0] - 1e-6))]
        self.relabellings_matter = bool((rivals > logps[0] - 10).any())
        return [*best[:3], *(points[0] for points in ranked if points is not best)]

    def _is_narrower_than(self, family: MarginalFamily) -> bool:
        """Whether a few variables fill many parameters, so that the family's modes are no guide."""
        space = self._space
        return (
            isinstance(space, ModelSpace)
            and bool(space.derived)
            and 2 * space.layout.size < family.n_parameters
        )

    def _found_a_spike(self, family: MarginalFamily) -> bool:
        """Climbs then say nothing of where the mass is, and end at no place to start a chain."""
        maxima = [mode.position for mode in self.modes] or [self.centre]
        return any(
            Degenerate.of(family).is_spike(family.layout.join(self._space.to_values(t)))
            for t in maxima
        )

    def _embed(self, family: MarginalFamily, parameters: Floats, rng: Generator) -> Floats:
        space, values = self._space, family.layout.split(parameters)
        if not isinstance(space, ModelSpace):
            return space.to_positions(values)
        if family.latent_name in space.layout.shapes:
            values[family.latent_name] = Sweeping.of(family).draw_explicit_latents(
                parameters[None], rng
            )[0]
        return self._placed(values)

    def _placed(self, values: Draws) -> Floats:
        space = self._space
        assert isinstance(space, ModelSpace)
        position = space.to_positions(space.to_values(space.initial) | values)
        for span in space.layout.slices.values():  # a bounded prior may exclude the family's mode
            if not np.isfinite(position[span]).all():
                position[span] = space.initial[span]
        return space.nearest(position, values) if values else position

    def _best_relabellings(self, position: Floats) -> Floats:
        """Climb through the symmetry's generators; returns the top and its neighbours, in order."""
        space, generators = self._space, self.target.symmetries()[0].generators()
        while True:
            copies = space.to_values(np.tile(position, (len(generators), 1)))
            moved = self.target.transformed(copies, generators)
            points = np.vstack([position, space.to_positions(moved, (len(generators),))])
            logps = space.log_density(points)
            order = np.argsort(-logps, kind="stable")
            if not logps[order[0]] > logps[0] + 1e-9:
                return points[order]
            position = points[order[0]]

    def _climb(
        self, starts: list[Floats], rng: Generator, progress: Progress, known: Sequence[Mode] = ()
    ) -> list[Mode]:
        space = self._space
        if not starts or space.discrete or (density := space.scores()) is None:
            return []
        modes = list(known)
        for start in starts:
            scratch = np.empty_like(start)
            if not np.isfinite(density(start, scratch)):
                continue
            position = (
                start if self.target.uses_family_density and self.symmetric else space.climb(start)
            )
            mode = Mode(position, density(position, scratch), density, space.has_flat_directions)
            progress.tick()
            if not any(self._same(mode.position, mode.log_density, other) for other in modes):
                modes.append(mode)
        modes.sort(key=lambda mode: -mode.log_density)
        if self.target.uses_family_density:
            return modes
        # If one mode is sound then all count, or a slight one could win over a skewed main one.
        proper = [mode for mode in modes if mode.laplace is not None]
        if not (known or any(mode.laplace and mode.laplace.fits(density, rng) for mode in proper)):
            return []
        for mode in proper:
            assert mode.laplace is not None
            mode.position, mode.log_density = mode.laplace.mean, mode.laplace.log_density
        distinct: list[Mode] = []
        for mode in proper:
            if not any(self._same(mode.position, mode.log_density, other) for other in distinct):
                distinct.append(mode)
        return distinct

    def _same(self, position: Floats, log_density: float, mode: Mode) -> bool:
        if abs(log_density - mode.log_density) > 0.1:
            return False
        gap, angles = position - mode.position, self.angles
        if self.gets_aligned:
            signatures = self.target.signature(position), self.target.signature(mode.position)
            is_alike = bool(np.abs(signatures[0] - signatures[1]).max() < 0.3)
            if not (is_alike and self.target.added_variables):
                return is_alike
            gap *= self._searched
        # Between two copies of one mode there is no valley.
        gap[angles] = np.angle(np.exp(1j * gap[angles]))
        middle = mode.density(mode.position + gap / 2, np.empty_like(position))
        return bool(middle > min(log_density, mode.log_density) - 0.05)

    @cached_property
    def angles(self) -> Ints:
        """The coordinates in which the density repeats with every turn."""
        transforms = self.target.model.rvs_to_transforms.items()
        names = [
            rv.name
            for rv, t in transforms
            if isinstance(t, type(pm.distributions.transforms.circular))
        ]
        return self._space.layout.indices(names)

    def _weigh(self, modes: list[Mode]) -> list[Mode]:
        """Order modes by Laplace's estimate of their mass, or by height if the highest has none."""
        self.shares = np.ones(len(modes[:1]))
        if len(modes) < 2:
            return modes
        masses = np.array([-np.inf if m.laplace is None else m.laplace.log_mass for m in modes])
        if modes[0].laplace is None:
            masses = np.array([mode.log_density for mode in modes])
        order = np.argsort(-masses)[: np.isfinite(masses).sum()]
        self.shares = softmax(masses[order])
        return [modes[i] for i in order]

    @property
    def laplace(self) -> Laplace | None:
        return self.modes[0].laplace if self.modes else None

    @cached_property
    def _continuous(self) -> Floats:
        mask = np.ones(self._space.layout.size)
        mask[self._space.layout.indices(self._space.discrete)] = 0
        return mask

    @cached_property
    def _searched(self) -> Floats:
        """A mask of the coordinates that no family's own search has covered."""
        mask, target = np.zeros(self._space.layout.size), self.target
        names = target.added_variables if target.family else self._space.layout.shapes
        mask[self._space.layout.indices(names)] = 1
        return mask

    def jittered(self, rng: Generator, reach: float, centre: Floats | None = None) -> Floats:
        offset = rng.uniform(-reach, reach, len(self.centre)) * self._continuous
        return (self.centre if centre is None else centre) + offset

    def visits(self, positions: Floats) -> Floats:
        """The share of the draws (S, P) that lie in each mode's basin; NaN if none has a rival."""
        if len(self.modes) < 2 or self.shares[1] < _LEAST_MODE_MASS:
            return np.full(len(self.modes), np.nan)
        most = _DRAWS_TRACED // (4 if self.target.sweep_cost else 1)  # where climbs are dear
        traced = evenly_thinned(positions, most)[:, : len(self.centre)]
        counts = np.zeros(len(self.modes))
        for position in traced[np.isfinite(traced).all(axis=1)]:
            top = self._space.climb(position)
            logp = self.modes[0].density(top, np.empty_like(top))
            counts += [self._same(top, logp, mode) for mode in self.modes]
        return counts / len(traced)


def _family_modes(
    family: MarginalFamily, n_init: int | None, rng: Generator, progress: Progress
) -> tuple[list[Floats], int]:
    """Their parameters, and the starts that found them."""
    approximation = MeanField.of(family).approximation() if Sparse.of(family).is_sparse else None
    if approximation:  # the highest mode overfits, where the ELBO counts each one's volume
        search = approximation.search(n_init, 1e-2, 500, rng, progress)
        return [approximation.draw(search.maxima[0].position, 1, rng)[0][0]], search.n_starts
    objective = family.objective(Goal.UNCONSTRAINED)
    # A lower mode can be the broader one, by up to about a nat for each parameter.
    window = 10.0 + family.n_parameters
    tolerance, runs = 10 * mode_tolerance(objective), 4 if objective.is_rugged else 2
    search = Search(objective, tolerance, 500, progress, window, _MOST_MODES, runs)
    search.run(n_init, rng)
    if not search.maxima:
        raise FloatingPointError(NO_FINITE_START)
    return [top.position for top in search.maxima], search.n_starts
