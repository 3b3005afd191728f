"""One EM step and one Gibbs sweep: a pass of the smoother, then the three regressions."""

import math
from collections.abc import Collection

import numpy as np
from numpy.random import Generator

from pplatent._blocks.updates import draw_variance, variance_mode
from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.regression import Regression
from pplatent._families.statespace.smoother import Smoother
from pplatent._families.statespace.start_density import StartDensity
from pplatent._families.statespace.structure import MATRICES, Structure
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function, Terms, Transition, evaluate, move
from pplatent._numerics.overrelaxation import Overrelaxation

_HALVINGS = 12
# A covariance is offered an independent draw, and then ever smaller steps.
_STEP_CORRELATIONS = (0.0, 0.7, 0.9, 0.97)


class Regressions(Struct):
    """The equations of the first state, the later states and the observations.

    variances   the places among the parameters of the lone variances that are to be updated
    tallies     (2, P), their counts and sums of squares
    """

    binding: Binding
    smoother: Smoother
    prior: Prior
    initial: Regression
    state: Regression
    observation: Regression
    variances: Ints
    tallies: Floats
    noise: Floats
    kept: Floats
    regressors: Floats
    residuals: Floats
    moments: Floats

    @classmethod
    def of(
        cls,
        structure: Structure,
        binding: Binding,
        smoother: Smoother,
        prior: Prior,
        names: Collection[str],
    ) -> "Regressions":
        """Only the variables in `names` are updated."""
        size, wanted = structure.layout.size, np.zeros(structure.layout.size + 1, bool)
        wanted[structure.layout.indices(names)] = True
        wanted[:size] &= np.isnan(structure.template)
        places = structure.system_layout.split(
            np.where(wanted[structure.sources], structure.sources, -1)
        )
        columns, width = structure.matrices["observation"].shape
        initial, state, observation = [
            Regression.of(
                [getattr(binding.system, name) for name in pair],
                [places[name].astype(np.int64) for name in pair],
                structure.varying(pair[1]),
                prior,
                columns if pair[1] == "obs_cov" and not structure.correlated else 1,
            )
            for pair in zip(MATRICES[::2], MATRICES[1::2], strict=True)
        ]
        longest = max(columns, structure.n_states)
        vectors = np.zeros(size), np.zeros(size), np.zeros(width), np.zeros(longest)
        variances = structure.lone_variances[wanted[structure.lone_variances]]
        first = (
            binding,
            smoother,
            prior,
            initial,
            state,
            observation,
            variances,
            np.zeros((2, size)),
        )
        return cls(*first, *vectors, np.zeros((2, width, width)))

    @kernel
    def collect(self, drawn: bool) -> None:
        """Counts and squares from the smoother's tape, and the rest too if that holds a draw."""
        series, starts = self.smoother.series, self.smoother.series.starts
        initial, state, observation = self.initial, self.state, self.observation
        states, w = len(state.noise), self.regressors
        squared = state.learns_coefficients or observation.learns_coefficients
        for equation in (initial, state, observation):
            equation.clear()
        linalg.fill(self.moments, 0.0)
        initial.counts[0] = initial.squares[0, 0, 0] = len(starts) - 1
        state.counts[0] = starts[-1] - initial.counts[0]
        moment, total, w[states] = self.moments[0], self.moments[1], 1.0
        for s in range(len(starts) - 1):
            for t in range(starts[s], starts[s + 1]):
                for i in range(states if self.smoother.with_states else 0):
                    w[i] = self.smoother.means[t, i]
                for e, value in enumerate(series.exog[t]):
                    w[states + 1 + e] = 0.0 if math.isnan(value) else value
                if squared:
                    self._square(t, drawn)
                if state.learns_coefficients and t + 1 < starts[s + 1]:
                    _add(1.0, moment, state.squares[0])
                if self._count(series.values[t]):
                    if observation.learns_coefficients:
                        _add(1.0, moment, total)
                    if drawn:
                        self._add_observed(t)
                if drawn:
                    self._add_shock(t, t == starts[s])
        for squares in observation.squares:
            _add(1.0, total, squares)

    @kernel
    def _square(self, t: int, drawn: bool) -> None:
        moment, w = self.moments[0], self.regressors
        for a in range(len(w)):
            for b in range(len(w)):
                moment[a, b] = w[a] * w[b]
        states = len(self.state.noise) if self.smoother.with_states and not drawn else 0
        for a in range(states):
            for b in range(states):
                moment[a, b] += self.smoother.covs[t, a, b]

    @kernel
    def _count(self, row: Floats) -> bool:
        """Whether any cell is observed. A missing one takes this step out of its own squares."""
        observation, seen = self.observation, 0
        for value in row:
            seen += not math.isnan(value)
        for d in range(len(observation.counts) if seen else 0):
            if len(observation.counts) == 1 or not math.isnan(row[d]):
                observation.counts[d] += 1
            elif observation.learns_coefficients:
                _add(-1.0, self.moments[0], observation.squares[d])
        return seen > 0

    @kernel
    def _add_observed(self, t: int) -> None:
        observation, w, path = self.observation, self.regressors, self.smoother.means[t]
        states, row = len(self.state.noise), self.smoother.series.values[t]
        drivers = self.binding.system.drivers
        for d in observation.members:
            if len(path) > states:  # correlated noise was drawn with the state, missing or not
                self.residuals[d] = path[states + d]
            else:
                self.residuals[d] = row[d] - padded.dot(observation.coefficients[d], w, len(w))
        for i in range(len(drivers) if len(path) == states else 0):
            d, s, e = drivers[i, 0], drivers[i, 1], drivers[i, 2]
            self.residuals[d] -= (w[states + 1 + e] - observation.coefficients[d, s]) * w[s]
        observation.add_residuals(self.residuals, w)

    @kernel
    def _add_shock(self, t: int, first: bool) -> None:
        equation, path, states = (
            self.initial if first else self.state,
            self.smoother.means,
            len(self.state.noise),
        )
        before = self.regressors[states : states + 1] if first else path[t - 1, :states]
        for i in equation.members:
            self.residuals[i] = path[t, i] - padded.dot(
                equation.coefficients[i], before, len(before)
            )
        equation.add_residuals(self.residuals, before)

    @kernel
    def tally(self) -> None:
        linalg.fill(self.tallies, 0.0)
        for equation in (self.initial, self.state, self.observation):
            equation.tally(self.tallies)


@kernel
def _add(scale: float, matrix: Floats, out: Floats) -> None:
    for a in range(len(out)):
        for b in range(len(out)):
            out[a, b] += scale * matrix[a, b]


class Maximiser(Struct):
    """The EM step. It leaves alone what has no closed form, for the gradient to finish.

    `smoothing` fills the regressions' smoother, and `penalty` gives the prior's and the Jacobian's
    terms. A step takes no lone variance below its entry of `floor`, where rounding would rule;
    only maximum likelihood may stand there.

    The regressions take a stationary start's term as linear, so the step follows the whole gradient
    but may overshoot. It is halved in the places `dynamics` until the `likelihood` shows it climbs.
    """

    regressions: Regressions
    smoothing: Function
    penalty: Terms
    jacobian: float
    with_covariances: bool
    floor: Floats
    likelihood: Function
    dynamics: Ints

    @kernel
    def step(self, parameters: Floats, out: Floats) -> float:
        regressions, prior = self.regressions, self.regressions.prior
        for place in regressions.variances:
            if parameters[place] < (self.floor[place] if prior.rate[place] else 0.0):
                return -math.inf
        value = self.penalty.value(parameters) + evaluate(self.smoothing, parameters, out)
        if not math.isfinite(value):
            return -math.inf
        linalg.copy(parameters, out)
        gradient = regressions.binding.gradient
        prior.expect_scales(parameters)
        regressions.collect(False)
        regressions.initial.expect(gradient.initial_mean, gradient.initial_cov)
        regressions.state.expect(gradient.transition, gradient.state_cov)
        regressions.observation.expect(gradient.observation, gradient.obs_cov)
        for equation in (regressions.initial, regressions.state, regressions.observation):
            equation.move_coefficients(out, regressions.noise, 0.0)
        regressions.tally()
        for place in regressions.variances:
            count, squares = regressions.tallies[0, place], max(regressions.tallies[1, place], 0.0)
            if count > 0:
                a = 0.5 * count - prior.power[place] - self.jacobian
                least = min(self.floor[place], parameters[place])
                out[place] = max(variance_mode(a, 0.5 * squares, prior.rate[place]), least)
        for equation in (regressions.initial, regressions.state, regressions.observation):
            if self.with_covariances:
                equation.maximise_covariances(out)
        if len(regressions.binding.stationary):
            self._shorten(parameters, out, value - 1e-13 * abs(value))
        return value

    @kernel
    def _shorten(self, parameters: Floats, out: Floats, least: float) -> None:
        scratch = self.regressions.kept
        for _ in range(_HALVINGS):
            value = self.penalty.value(out) + evaluate(self.likelihood, out, scratch)
            if value >= least:
                return
            for place in self.dynamics:
                out[place] += 0.5 * (parameters[place] - out[place])
        for place in self.dynamics:
            out[place] = parameters[place]


class Sweep(Struct):
    """Draw the path, then the parameters given it; `afterwards` may move both together.

    The regressions leave out a stationary start. A draw of what that depends on, as `in_start` (P)
    says, is therefore a Metropolis-Hastings proposal, to be judged by the first states' density.
    That was `log_start` at the parameters `kept`, whose squared shocks are `kept_errors`.
    """

    regressions: Regressions
    update: Overrelaxation
    draw_path: Transition
    afterwards: Transition
    first: StartDensity
    in_start: Ints
    tests_covariances: bool
    kept_errors: Floats
    log_start: float

    @classmethod
    def of(
        cls,
        structure: Structure,
        regressions: Regressions,
        update: Overrelaxation,
        draw_path: Transition,
        afterwards: Transition,
    ) -> "Sweep":
        in_start, state = np.zeros(structure.layout.size + 1, np.int64), regressions.state
        noise = state.noise_places[structure.stationary_block]
        in_start[noise] = 1
        covariances = (noise >= 0) & ~np.isin(noise, regressions.variances)
        first = StartDensity.of(regressions.binding, regressions.smoother)
        tests = in_start[:-1], bool(covariances.any()), np.zeros(state.errors.size), 0.0
        return cls(regressions, update, draw_path, afterwards, first, *tests)

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        regressions, correlation = self.regressions, self.update.correlation
        if math.isnan(move(self.draw_path, rng, parameters, stats)):
            return math.nan
        regressions.collect(True)
        regressions.prior.draw_scales(rng, parameters)
        for i in range(len(parameters)):
            regressions.noise[i] = math.sqrt(1.0 - correlation**2) * draws.normal(rng)
        regressions.initial.move_coefficients(parameters, regressions.noise, correlation)
        regressions.observation.move_coefficients(parameters, regressions.noise, correlation)
        self._draw_transition(parameters, rng.random())
        self._draw_noise(rng, parameters)
        move(self.afterwards, rng, parameters, stats)
        return 0.0

    @kernel
    def _draw_transition(self, parameters: Floats, uniform: float) -> None:
        regressions, state = self.regressions, self.regressions.state
        tested, errors = len(regressions.binding.stationary) > 0, state.errors.flat
        if tested:
            self.first.take()
            self.log_start = self.first.log_density(parameters, self.first.states)
            linalg.copy(parameters, regressions.kept)
            for i in range(len(self.kept_errors)):
                self.kept_errors[i] = errors[i]
        state.move_coefficients(parameters, regressions.noise, self.update.correlation)
        if tested and state.learns_coefficients and not self._stands(parameters, uniform):
            for i in range(len(self.kept_errors)):
                errors[i] = self.kept_errors[i]

    @kernel
    def _draw_noise(self, rng: Generator, parameters: Floats) -> None:
        regressions, prior = self.regressions, self.regressions.prior
        regressions.tally()
        for place in regressions.variances:
            if self.in_start[place]:
                linalg.copy(parameters, regressions.kept)
            a = 0.5 * regressions.tallies[0, place] - prior.power[place] - 1.0
            squares = max(regressions.tallies[1, place], 1e-300)
            parameters[place] = draw_variance(rng, a, 0.5 * squares, prior.rate[place])
            if self.in_start[place]:
                self._stands(parameters, rng.random())
        equations = (regressions.initial, regressions.state, regressions.observation)
        for number, equation in enumerate(equations):
            tested = number == 1 and self.tests_covariances
            for correlation in _STEP_CORRELATIONS:
                if tested:
                    linalg.copy(parameters, regressions.kept)
                equation.draw_covariances(rng, parameters, correlation)
                if tested:
                    self._stands(parameters, rng.random())

    @kernel
    def _stands(self, parameters: Floats, uniform: float) -> bool:
        """Accept the proposal, or else go back to the kept parameters."""
        proposed = self.first.log_density(parameters, self.first.states)
        if math.log(uniform) < proposed - self.log_start:
            self.log_start = proposed
            return True
        linalg.copy(self.regressions.kept, parameters)
        return False
