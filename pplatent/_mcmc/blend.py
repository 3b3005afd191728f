"""Gibbs sweeps or marginal moves: whichever warm-up finds to mix better for its cost.

Costs are counted in passes over the data, never in seconds, so a seed always gives the same draws.
"""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import mode
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from pplatent._mcmc.autocorrelation import slowest_time
from pplatent._mcmc.moves import Move, Schedule
from pplatent._mcmc.orbit import Orbit
from pplatent._mcmc.stats import ACCEPTANCE
from pplatent._mcmc.sweep import ConjugateSweep
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition
from pplatent._numerics.overrelaxation import Overrelaxation

# Between stored draws. The slowest of many noisy estimates errs high, so the truth is lower.
_TOLERABLE_CORRELATION = 0.2
# Stronger over-relaxation would help the means at the cost of the variances.
_CORRELATION_OF_FAST_COORDINATES = -0.5
_LEFT_OF_AN_OSCILLATION = 0.25
# Multiplications for one stored draw: the most that it may cost, and what nobody would notice.
_MOST_WORK, _LIGHT_WORK = 1e8, 5e5
_PASSES = 3, 301
_FEWEST_DRAWS = 150
_ORBIT_STEPS = np.arange(1, 9)
# Sweeps reach tails and small modes that a fitted Gaussian does not. So they never stop, and they
# win a close contest.
_ORBITS_FOR_EACH_SWEEP = 12
_PASSES_FOR_THAT_SWEEP = 3
_ORBIT_HANDICAP = 1.5
_COST_WORTH_A_CONTEST = 6


class _Pace(NamedTuple):
    """Transitions for each stored draw, and the passes that one effective draw then costs."""

    repeats: int
    cost: float

    @classmethod
    def least(cls, repeats: Floats, correlations: Floats, passes: float) -> "_Pace":
        """The fewest repeats that decorrelate stored draws, or the most on offer."""
        remaining = np.maximum(correlations, 0.0) ** repeats
        enough = remaining < _TOLERABLE_CORRELATION
        at = enough.argmax() if enough.any() else -1
        return cls(
            int(repeats[at]), passes * repeats[at] * (1 + remaining[at]) / (1 - remaining[at])
        )

    @classmethod
    def of_sweeps(cls, windows: list[Floats], most_passes: int, two_sided: bool) -> "_Pace":
        """Over-relaxation by alpha turns a sweep's correlation rho into rho + alpha (1 - rho).

        Repeats are odd, so that fast coordinates stay anticorrelated. If the latents are
        over-relaxed too, the chain gains momentum, and its time falls to about the square root.
        """
        plain, repeats = _correlation(windows), np.arange(1.0, most_passes + 1, 2)
        if two_sided:
            time = np.sqrt((1 + plain) / (1 - plain))
            return cls(int(np.clip(round(0.75 * time), 1, most_passes)), time)
        return cls.least(repeats, plain + _overrelaxation(repeats, False) * (1 - plain), 1.0)

    @classmethod
    def of_orbits(cls, windows: list[Floats], steps: int, most_passes: int) -> "_Pace":
        repeats = np.arange(1.0, max(most_passes // steps, 1) + 1)
        passes = steps + _PASSES_FOR_THAT_SWEEP / _ORBITS_FOR_EACH_SWEEP
        return cls.least(repeats, np.full_like(repeats, _correlation(windows)), passes)


def _correlation(windows: list[Floats]) -> float:
    """That of the first-order autoregression which mixes as the slowest coordinate does."""
    draws = np.concatenate(windows)
    time = max(slowest_time(draws), 1.0) if len(draws) >= _FEWEST_DRAWS / 3 else 1.0
    return (time - 1) / (time + 1)


def _overrelaxation(repeats: Floats | int, two_sided: bool) -> Floats:
    """With momentum every coordinate oscillates, and has to be damped by the next stored draw."""
    if two_sided:
        return -np.clip(
            np.power(_LEFT_OF_AN_OSCILLATION, 1 / repeats), 0.6 if repeats == 1 else 0, 0.98
        )
    return -np.minimum(np.power(-_CORRELATION_OF_FAST_COORDINATES, 1 / repeats), 0.9)


class Blend(Move):
    """Warm-up sweeps; if they are slow, it spends a window or two on orbits. `confer` decides."""

    learns_from_every_coordinate = False

    def __init__(
        self,
        sweep: ConjugateSweep,
        update: Overrelaxation,
        make_orbit: Callable[[], Orbit | None],
        pass_cost: float,
        two_sided: bool,
        sparse: bool,
    ) -> None:
        """`update` is the sweep's, and `pass_cost` the multiplications in a pass over the data."""
        self._sweep, self._update, self._make_orbit = sweep, update, make_orbit
        self._most_passes = int(np.clip(_MOST_WORK / pass_cost, *_PASSES))
        self._light_passes = min(int(_LIGHT_WORK / pass_cost), self._most_passes)
        self._sweep_pace = partial(
            _Pace.of_sweeps, most_passes=self._most_passes, two_sided=two_sided
        )
        self._two_sided, self._sparse = two_sided, sparse
        self._swept: list[Floats] = []
        self._orbit: Orbit | None = None
        self._orbited: tuple[int, Floats] | None = None
        self._next: Callable[[Floats, Floats], None] = self._judge_sweeps
        self._settings: dict[str, float] = {}
        self.transition = sweep.transition

    @property
    def settings(self) -> dict[str, float]:
        return self._settings

    def learn(self, positions: Floats, stats: Floats) -> None:
        self._next(positions, stats)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        if self.transition is self._sweep.transition:
            self._swept.append(positions)
        self.transition = self._sweep.transition

    def _keep_sweeping(self, positions: Floats, stats: Floats) -> None:
        self._swept.append(positions)

    def _judge_sweeps(self, positions: Floats, stats: Floats) -> None:
        self._swept.append(positions)
        if sum(map(len, self._swept)) < _FEWEST_DRAWS:
            return
        self._next = self._keep_sweeping
        slow = self._sweep_pace(self._swept).cost > _COST_WORTH_A_CONTEST
        if slow and (orbit := self._make_orbit()) is not None:
            self._orbit, self.transition, self._next = orbit, orbit.transition, self._tune_orbit

    def _tune_orbit(self, positions: Floats, stats: Floats) -> None:
        """The energy error's sd goes as 1 / steps^2, and acceptance is 2 Phi(-sd / 2)."""
        assert self._orbit is not None
        tried = self._orbit.n_steps
        half_sd = -ndtri(np.clip(stats[:, ACCEPTANCE].mean(), 0.01, 0.99) / 2)
        acceptance = 2 * ndtr(-half_sd * (tried / _ORBIT_STEPS) ** 2)
        # Rejections come in runs, in the tails, so they are costlier than their mean suggests.
        costs = _ORBIT_STEPS * (2 / (acceptance**2 + 1e-9) - 1)
        self._orbit.n_steps, self._next = int(_ORBIT_STEPS[costs.argmin()]), self._time_orbit
        if self._orbit.n_steps == tried:
            self._time_orbit(positions, stats)
        elif _ORBIT_HANDICAP * costs.min() > self._sweep_pace(self._swept).cost:
            self.transition, self._next = self._sweep.transition, self._keep_sweeping

    def _time_orbit(self, positions: Floats, stats: Floats) -> None:
        assert self._orbit is not None
        if len(positions) >= _FEWEST_DRAWS:
            self._orbited = self._orbit.n_steps, positions
        self.transition, self._next = self._sweep.transition, self._keep_sweeping

    @staticmethod
    def confer(blends: Sequence["Blend"]) -> None:
        """Choose one schedule from all chains' warm-up, which one alone can badly misjudge."""
        most, light = blends[0]._most_passes, blends[0]._light_passes
        sweeps = blends[0]._sweep_pace([window for blend in blends for window in blend._swept])
        orbits, steps = _Pace(0, np.inf), 0
        if trials := [blend._orbited for blend in blends if blend._orbited is not None]:
            steps = mode(tried for tried, _ in trials)
            orbits = _Pace.of_orbits([draws for n, draws in trials if n == steps], steps, most)
        # Slow sweeps mean rare excursions, which warm-up underrates: be safe where it is cheap.
        if blends[0]._two_sided:
            margin = min(sweeps.repeats + 4, light) if sweeps.repeats > 2 else 0
        else:
            margin = min(5 * sweeps.repeats, light) | 1 if sweeps.repeats > 3 else 0
        if blends[0]._sparse:  # a spare component wakes too seldom for warm-up to see it
            margin = max(margin, light | 1)
        for blend in blends:
            blend._swept, blend._orbited = [], None
            if _ORBIT_HANDICAP * orbits.cost < sweeps.cost and margin < 3 * sweeps.repeats:
                blend._use_orbits(steps, orbits.repeats)
            else:
                blend._use_sweeps(max(sweeps.repeats, margin))

    def _use_sweeps(self, repeats: int) -> None:
        correlation = float(_overrelaxation(repeats, self._two_sided))
        self._settings = {"sweeps": repeats, "overrelax": correlation}
        self._update.poke("correlation", correlation)
        self._sweep.repeat(repeats)

    def _use_orbits(self, steps: int, repeats: int) -> None:
        orbit = self._orbit = self._orbit or self._make_orbit()
        assert orbit is not None
        orbit.n_steps, period = steps, max(1, _ORBITS_FOR_EACH_SWEEP // repeats)
        assert self._sweep.transition is not None and orbit.transition is not None
        schedule = Schedule.of([self._sweep.transition, orbit.transition])
        schedule.periods[0], schedule.repeats[1] = period, repeats
        self.transition = Transition.bind(Schedule.run, schedule)
        self._settings = {"sweeps": 1 / period, "orbits": repeats, "orbit_steps": steps}
