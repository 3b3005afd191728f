"""Non-reversible parallel tempering (Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022).

The rungs' densities are reference^(1 - beta) posterior^beta. Even and odd pairs of neighbours take
turns to offer swaps, so a state tends to keep its direction. The top rung is the chain itself.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.random import Generator
from scipy.special import erfinv

from pplatent._jit.numba import call_address, kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.moves import Cycle, Move
from pplatent._mcmc.stats import EVALUATIONS, N_STATS
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.bridge import bridge
from pplatent._numerics.callbacks import Function, Schedule, Transition, evaluate

MOST_RUNGS = 100
_RUNGS_FOR_THE_BARRIER = 2.0
_SCANS_TRACED, _SCANS_WATCHED, _MOST_WATCHED_VALUES = 8192, 256, 2**21
# Below this beta, a rung's density has lost the digits that would give the ratio.
_LEAST_LEGIBLE_BETA = 1e-5


class Tempered(Struct):
    """With the gradient, unless `spare` is empty."""

    reference: Function
    posterior: Function
    beta: float
    spare: Floats

    @kernel
    def log_density(self, position: Floats, gradient: Floats) -> float:
        beta, spare = self.beta, self.spare
        base = evaluate(self.reference, position, gradient)
        if beta == 0 or not base > -math.inf:
            return base
        value = evaluate(self.posterior, position, spare)
        for i in range(len(spare)):
            gradient[i] += beta * (spare[i] - gradient[i])
        return base + beta * (value - base)


class Rungs(Struct):
    """J rungs below the chain.

    betas (J + 1)             rising from 0 to 1
    moves                     one transition for each rung
    log_ratios (J + 1)        log(posterior / reference) at each state
    is_rising (J + 1)         whether a state has been at the bottom since it was last at the top
    rejections, offers (J)    by pair, of swaps between states that both have a density
    watched (n, J, P)         the latest states, in a ring, for warm-up to learn from
    trace (n, J + 1)          the log ratios of every `stride`-th scan
    """

    reference: Function
    posterior: Function
    moves: Schedule
    betas: Floats
    points: Floats
    log_ratios: Floats
    is_rising: Ints
    rejections: Floats
    offers: Floats
    watched: Floats
    trace: Floats
    own_stats: Floats
    unused: Floats
    stride: int = 1
    scans: int = 0
    round_trips: int = 0

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        top, own, moves = len(self.points), self.own_stats, self.moves
        own[EVALUATIONS] = 1
        for j, point in enumerate(self.points):
            tempered = call_address(moves.codes[j], moves.states[j], (rng, point, own))
            base = evaluate(self.reference, point, self.unused)
            if self.betas[j] > _LEAST_LEGIBLE_BETA and math.isfinite(tempered):
                self.log_ratios[j] = (tempered - base) / self.betas[j]
            else:
                ratio = evaluate(self.posterior, point, self.unused) - base
                self.log_ratios[j] = ratio if math.isfinite(ratio) else -math.inf
                own[EVALUATIONS] += 1
        lp = evaluate(self.posterior, position, self.unused)
        self.log_ratios[top] = lp - evaluate(self.reference, position, self.unused)
        stats[EVALUATIONS] += own[EVALUATIONS]
        self._record()
        self._swap(rng, position)
        self.scans += 1
        return self.log_ratios[top] + evaluate(self.reference, position, self.unused)

    @kernel
    def _swap(self, rng: Generator, position: Floats) -> None:
        top, ratios, is_rising = len(self.points), self.log_ratios, self.is_rising
        is_rising[0] = 1
        for j in range(top):
            if not ratios[j] > -math.inf:
                continue
            log_odds = (self.betas[j + 1] - self.betas[j]) * (ratios[j] - ratios[j + 1])
            probability = math.exp(min(log_odds, 0.0))
            self.rejections[j] += 1.0 - probability
            self.offers[j] += 1.0
            if (j + self.scans) % 2 == 0 and rng.random() < probability:
                lower, upper = self.points[j], self.points[j + 1] if j + 1 < top else position
                for i in range(len(lower)):
                    lower[i], upper[i] = upper[i], lower[i]
                ratios[j], ratios[j + 1] = ratios[j + 1], ratios[j]
                is_rising[j], is_rising[j + 1] = is_rising[j + 1], is_rising[j]
        self.round_trips += is_rising[top]
        is_rising[top] = 0

    @kernel
    def _record(self) -> None:
        """A full trace drops every other scan, so it always spans the whole run."""
        for j in range(self.watched.shape[1]):
            linalg.copy(self.points[j], self.watched[self.scans % len(self.watched), j])
        trace = self.trace
        if self.scans == self.stride * len(trace):
            for row in range(len(trace) // 2):
                linalg.copy(trace[2 * row], trace[row])
            self.stride *= 2
        if self.scans % self.stride == 0:
            linalg.copy(self.log_ratios, trace[self.scans // self.stride])


@dataclass(frozen=True)
class Path:
    """The densities at both ends, without and with the gradient, for one thread.

    `rung_move` is given a rung's beta, its density, and the move of the nearest rung so far.
    `log_copies` counts the posterior's symmetric copies, if the path keeps to one of them.
    """

    name: str
    ends: tuple[Function, Function]
    ends_for_moves: tuple[Function, Function]
    gradient_size: int
    betas: Floats
    rung_move: Callable[[float, Function, Any], Move]
    rungs_learn: bool
    log_copies: float = 0.0


class Traffic(NamedTuple):
    """What one chain's ladder did after warm-up. `log_ratio` is that of the two ends' integrals."""

    rungs: int
    barrier: float
    round_trips: int
    log_ratio: float
    error: float


class Ladder(Move):
    """Each window of warm-up spaces the rungs so that all pairs refuse equally often."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._schedule = Schedule.of([Transition(0, 0)])
        self.transition = Transition.bind(Schedule.run, self._schedule)
        self._moves: list[Move] = []

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        betas = self.path.betas
        self._build(betas, np.tile(position, (len(betas) - 1, 1)), [None] * (len(betas) - 1))

    def _build(self, betas: Floats, points: Floats, nearest: list[Any]) -> None:
        path, (count, size) = self.path, points.shape
        spare, self._moves = np.zeros(path.gradient_size), []
        for beta, neighbour in zip(betas[:-1], nearest, strict=True):
            tempered = Tempered(*path.ends_for_moves, beta, spare)
            density = Function.bind(Tempered.log_density, tempered)
            self._moves.append(path.rung_move(beta, density, neighbour))
        length = int(np.clip(_MOST_WATCHED_VALUES // points.size, 16, _SCANS_WATCHED))
        self._rungs = Rungs(
            *path.ends,
            Schedule.of([move.transition for move in self._moves if move.transition]),
            betas,
            points,
            log_ratios=np.zeros(count + 1),
            is_rising=np.zeros(count + 1, np.int64),
            rejections=np.zeros(count),
            offers=np.zeros(count),
            watched=np.zeros((length, count * path.rungs_learn, size)),
            trace=np.zeros((_SCANS_TRACED, count + 1)),
            own_stats=np.zeros(N_STATS),
            unused=np.zeros(size),
        )
        scan = self._scan = Transition.bind(Rungs.run, self._rungs)
        self._schedule.codes[0], self._schedule.states[0] = scan.code, scan.state

    def _barriers(self) -> Floats:
        """Between neighbours. A share r of refusals falls short of it, the more as r nears 1."""
        rejected = self._rungs.rejections / np.maximum(self._rungs.offers, 1)
        barriers: Floats = 2 / math.sqrt(math.pi) * erfinv(np.clip(rejected, 1e-3, 0.999))
        return barriers

    def learn(self, positions: Floats, stats: Floats) -> None:
        rungs, scans = self._rungs, int(self._rungs.peek("scans"))
        for j, move in enumerate(self._moves if self.path.rungs_learn else ()):
            latest = np.arange(max(scans - len(rungs.watched), scans // 4), scans)
            move.learn(rungs.watched[latest % len(rungs.watched), j], stats)
        barriers = self._barriers()
        count = min(math.ceil(_RUNGS_FOR_THE_BARRIER * barriers.sum()), MOST_RUNGS)
        reached = np.cumsum([0, *barriers])
        places = np.interp(np.linspace(0, reached[-1], count + 1), reached, range(len(reached)))
        nearest = np.minimum(places[:-1].round().astype(int), len(barriers) - 1)
        betas = _between(rungs.betas, places, barriers[0])
        self._build(betas, rungs.points[nearest], [self._moves[j] for j in nearest])

    def freeze(self, positions: Floats, stats: Floats) -> None:
        for move in self._moves:
            move.freeze(positions[:0], stats[:0])
        self._rungs.rejections[:] = self._rungs.offers[:] = 0
        for name, value in ("scans", 0), ("stride", 1), ("round_trips", 0):
            self._rungs.poke(name, value)

    def traffic(self) -> Traffic:
        from pplatent._pymc.arviz import array_stats  # slow to import

        rungs = self._rungs
        trace = rungs.trace[: math.ceil(rungs.peek("scans") / rungs.peek("stride"))]
        log_ratio = error = math.nan
        if len(trace) >= 8:
            pairs = zip(np.diff(rungs.betas), trace.T, trace.T[1:], strict=False)
            bridges = [bridge(step * lower, step * upper) for step, lower, upper in pairs]
            log_ratio = self.path.log_copies + sum(part.log_ratio for part in bridges)
            terms = np.sum([part.first - part.second for part in bridges], axis=0)
            spread = terms.std()
            error = spread and spread / np.sqrt(array_stats.ess(terms[None], method="mean"))
        barrier, trips = self._barriers().sum(), int(rungs.peek("round_trips"))
        return Traffic(len(rungs.betas), float(barrier), trips, log_ratio, float(error))


class WithLadders(Cycle):
    def __init__(self, moves: Sequence[Move], ladders: list[Ladder]) -> None:
        super().__init__(moves)
        self.ladders = ladders


def traffic(moves: Sequence[Move]) -> xr.Dataset | None:
    """The group `tempering` of a result, from its chains' moves; None if they have no ladders."""
    chains = [move.ladders for move in moves if isinstance(move, WithLadders) and move.ladders]
    if not chains:
        return None
    table = np.array([[ladder.traffic() for ladder in own] for own in chains], object)
    coords = {"chain": range(len(chains)), "reference": [own.path.name for own in chains[0]]}
    columns = enumerate(Traffic._fields)
    return xr.Dataset({n: (tuple(coords), table[..., i].tolist()) for i, n in columns}, coords)


def _between(betas: Floats, places: Floats, first_barrier: float) -> Floats:
    """Betas at fractional places among these: geometric, and near zero as the barrier suggests."""
    steepness = 1 + 3 * max(first_barrier - 1, 0)
    geometric = np.exp(np.interp(places, np.arange(1, len(betas)), np.log(betas[1:])))
    found = np.where(places < 1, betas[1] * np.minimum(places, 1) ** steepness, geometric)
    found[-1] = 1.0
    return found
