"""Warm-up for moves that take their shape from a Gaussian fitted to the posterior."""

import numpy as np
from numpy.random import Generator

from pplatent._mcmc.gaussian import Gaussian
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.moves import Move
from pplatent._mcmc.slice import Slicer
from pplatent._mcmc.state import ChainState
from pplatent._mcmc.stats import ACCEPTANCE, N_STATS, PROPOSALS
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._numerics.callbacks import Function, Schedule, Transition

_PILOT_UPDATES = 3000
_PILOT_SWEEPS = 8, 80
_WARMUP_SLICE_UPDATES = 10
_SELDOM = 0.5
# The most that two windows of a default warm-up hold.
_MOST_DRAWS_TO_REGRESS = 600


class GaussianAdaptation:
    """Keeps `gaussian` fitted to a move's coordinates.

    Each fit leans on an anchor: the curvature at the mode if that is sound, and otherwise a
    Gaussian matched to the gradients, `scores`, at recent draws.
    """

    def __init__(
        self, state: ChainState, at_mode: Moments | None, scores: Function | None, dense: bool
    ) -> None:
        size = len(state.indices)
        self.state, self._scores, self._has_mode = state, scores, at_mode is not None
        self._anchor = at_mode or Moments(np.zeros(size), np.eye(size) if dense else np.ones(size))
        self.gaussian = Gaussian.of(*self._anchor)
        self._previous_window: Floats | None = None

    @property
    def has_mode(self) -> bool:
        return self._has_mode

    def assume_unit_scales(self, centre: Floats) -> None:
        """In place of `begin`, for coordinates that are known to be about standard errors."""
        if not self._has_mode:
            self._anchor = Moments(centre[self.state.indices], self._anchor.root)
            self.gaussian.assign(*self._anchor)

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        """With no mode to go by, find the scales by slice sampling, which needs none."""
        if self._has_mode:
            return
        size, stats = len(self.state.indices), np.zeros(N_STATS)
        pilot = position if may_move else position.copy()
        slicer = Slicer.of(self.state, Gaussian.of(np.zeros(size), np.ones(size)))
        visited = np.empty((int(np.clip(_PILOT_UPDATES / size, *_PILOT_SWEEPS)), len(pilot)))
        for row in visited:
            slicer.run(rng, pilot, stats)
            row[:] = pilot
        later = visited[len(visited) // 3 :]
        own = later[:, self.state.indices]
        sd = np.where(own.std(axis=0) > 0, own.std(axis=0), 1.0)
        self._anchor = Moments(own.mean(axis=0), np.diag(sd) if self._anchor.root.ndim == 2 else sd)
        self._fit(later)

    def learn(self, positions: Floats) -> None:
        """Fit to this window and the one before."""
        earlier, self._previous_window = self._previous_window, positions
        self._fit(positions if earlier is None else np.concatenate([earlier, positions]))

    def regress(self, positions: Floats) -> bool:
        """Fit to the gradients, if the posterior is nearly Gaussian. More draws would add little.

        The state must have a gradient.
        """
        indices, needed = self.state.indices, 60 + 3 * len(self.state.indices)
        if self._previous_window is not None:
            positions = np.concatenate([self._previous_window, positions])
        fit = self._anchor.regressed
        if needed > _MOST_DRAWS_TO_REGRESS:  # the earlier half may still be far out
            fit, needed, positions = self._anchor.recentred, 25, positions[len(positions) // 2 :]
        if not self._has_mode or self._anchor.root.ndim == 1 or len(positions) < needed:
            return False
        some = evenly_thinned(positions, 2 * needed)
        scores = self.state.density.map(some, some.shape[1])[1]
        if fitted := fit(some[:, indices], scores[:, indices]):
            self.gaussian.assign(*fitted)
        return fitted is not None

    def _fit(self, positions: Floats) -> None:
        indices = self.state.indices
        if not self._has_mode and self._scores is not None:
            some = evenly_thinned(positions, 100 + 4 * min(len(indices), 300))
            scores = self._scores.map(some, some.shape[1])[1]
            self._anchor = self._anchor.matching(some[:, indices], scores[:, indices])
        fitted = self._anchor.towards(positions[:, indices])
        self.gaussian.assign(*fitted)
        if not self._has_mode:
            self._anchor = fitted


class AdaptiveMove(Move):
    """A move whose Gaussian is fitted again as each window of warm-up ends."""

    def __init__(self, adaptation: GaussianAdaptation) -> None:
        self._adaptation = adaptation

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        self._adaptation.begin(rng, position, may_move)

    def learn(self, positions: Floats, stats: Floats) -> None:
        self._adaptation.learn(positions)


class WithSliceWarmup(AdaptiveMove):
    """For a move that a poor Gaussian leaves stuck, and so with nothing to learn a better one from.

    Slice updates go with it through warm-up, and no further: from the start if there is no mode to
    lean on, and otherwise once a window shows that it seldom moves.
    """

    _schedule: Schedule

    def with_slices(self, own: Transition) -> Transition:
        adaptation = self._adaptation
        slices = Transition.bind(Slicer.run, Slicer.of(adaptation.state, adaptation.gaussian))
        self._schedule = Schedule.of([slices, own])
        self._schedule.periods[0] = -(-len(adaptation.state.indices) // _WARMUP_SLICE_UPDATES)
        self._schedule.repeats[0] = not adaptation.has_mode
        return Transition.bind(Schedule.run, self._schedule)

    def learn(self, positions: Floats, stats: Floats) -> None:
        super().learn(positions, stats)
        if stats[:, ACCEPTANCE].sum() < _SELDOM * stats[:, PROPOSALS].sum():
            self._schedule.repeats[0] = 1

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self._schedule.repeats[0] = 0


class Slice(AdaptiveMove):
    """Slices along the fitted Gaussian's axes, so that correlation does not slow them."""

    def __init__(self, adaptation: GaussianAdaptation) -> None:
        super().__init__(adaptation)
        self._slicer = Slicer.of(adaptation.state, adaptation.gaussian)
        self.transition = Transition.bind(Slicer.run, self._slicer)

    def freeze(self, positions: Floats, stats: Floats) -> None:
        self._slicer.poke("adapting", False)
