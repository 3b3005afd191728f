"""One column with Student's t noise, which is Gaussian given a scale at each step.

The noise has the variance r s[t], where s[t] ~ InverseGamma(df / 2, df / 2). Sweeps draw the
scales, and are exact. What may see only the past takes an assumed-density filter instead: it
integrates over each step's scale, and goes on with the Gaussian of the same moments.
"""

import math

from numpy.random import Generator

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.filter import LOG_TAU, Filter
from pplatent._families.statespace.leaving_out import LeavingOut
from pplatent._families.statespace.smoother import Smoother
from pplatent._families.statespace.system import Series
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function, evaluate
from pplatent._numerics.student import MOST_DF

_MOST_NODES = 400
_PINNING = 1e4
_STEPS_TO_FORGET = 8
_SLICE_WIDTH, _MOST_SHRINKS = 4.0, 200
_DIFFERENCE = 1e-5


@kernel
def convolve(error: float, spread: float, noise: float, df: float) -> tuple[float, float, float]:
    """log p(error) for Normal(0, F), with F = spread + noise s, over the scale s.

    Also E[s / F] / E[1 / F], and Var(1 / F) / E[1 / F]^2, given the error. It is the trapezoid rule
    in log s, which reaches out to the scale that would explain the error.
    """
    shape = 0.5 * min(df, MOST_DF)
    low = -math.log1p(6.0 / math.sqrt(shape) + 15.0 / shape)
    high = math.log1p(error * error / (noise * df)) + 6.0 / math.sqrt(shape) + 15.0 / (shape + 0.5)
    if not high < 600.0:
        return -math.inf, 1.0, 0.0
    step = max(0.6 / math.sqrt(shape + 1.0), (high - low) / _MOST_NODES)
    top, mass, first, second, scaled = -math.inf, 0.0, 0.0, 0.0, 0.0
    scale, growth = math.exp(low), math.exp(step)
    for node in range(int((high - low) / step) + 1):
        precision = 1.0 / (spread + noise * scale)
        power = shape * (1.0 - 1.0 / scale - low - node * step) - 0.5 * error * error * precision
        if power > top:
            fall, top = math.exp(top - power), power
            mass, first, second, scaled = mass * fall, first * fall, second * fall, scaled * fall
        weight = math.exp(power - top) * math.sqrt(precision)
        mass, first = mass + weight, first + weight * precision
        second, scaled = second + weight * precision**2, scaled + weight * precision * scale
        scale *= growth
    constant = shape * math.log(shape) - shape - math.lgamma(shape) - 0.5 * LOG_TAU
    spread_of_precision = max((second / first) * (mass / first) - 1.0, 0.0)
    return constant + top + math.log(mass * step), scaled / first, spread_of_precision


@kernel
def filter_step(kalman: Filter, series: Series, t: int, df: float) -> float:
    """Update with row t, and return its log density. A `df` of zero means known scales.

    Otherwise the step's scale is set to the one that moves the state's mean as the mixture does.
    """
    kalman.present(series, t)
    if df == 0 or math.isnan(kalman.errors[0]):
        return kalman.update()
    error = kalman.errors[0] - padded.dot(kalman.emission[0], kalman.mean, len(kalman.cov))
    noise = kalman.system.obs_cov[0, 0]
    spread = kalman.predicted_spread(0)
    log_density, scale, doubt = convolve(error, spread, noise, df)
    if kalman.n_wide and spread > _PINNING * noise:
        scale = 1.0  # a wide state takes on the noise's own law, which may have no variance
    kalman.system.scales[t], kalman.noise[0] = scale, noise * scale
    kalman.update()
    gain = kalman.gains[0]
    padded.add_outer(doubt * error * error, gain, gain, kalman.cov, len(kalman.cov))
    return log_density


class AssumedDensity(Struct):
    """parameters -> that filter's log-likelihood, with central differences for a gradient.

    They are taken over a share of `units`, or of the value itself where a unit is zero.
    """

    binding: Binding
    filter: Filter
    series: Series
    units: Floats
    moved: Floats

    @kernel
    def value(self, parameters: Floats) -> float:
        kalman, starts, total = self.filter, self.series.starts, 0.0
        if not (self.binding.read(parameters) and kalman.load() and kalman.noise[0] > 0):
            return -math.inf
        for s in range(len(starts) - 1):
            kalman.begin()
            for t in range(starts[s], starts[s + 1]):
                total += filter_step(kalman, self.series, t, parameters[self.binding.df_place])
                kalman.predict()
        return total

    @kernel
    def run(self, parameters: Floats, gradient: Floats) -> float:
        moved = self.moved
        linalg.copy(parameters, moved)
        for i in range(len(gradient)):
            step = _DIFFERENCE * (self.units[i] if self.units[i] else parameters[i])
            moved[i] = parameters[i] + step
            rise = self.value(moved)
            moved[i] = parameters[i] - step
            rise -= self.value(moved)
            moved[i], gradient[i] = parameters[i], 0.5 * rise / step if math.isfinite(rise) else 0.0
        return self.value(parameters)


class Scaling(Struct):
    """The scales in the binding's system, and the `residuals` (T) from a drawn path of states."""

    binding: Binding
    smoother: Smoother
    start: AssumedDensity
    residuals: Floats

    @kernel
    def draw_residuals(self, rng: Generator, parameters: Floats) -> bool:
        kalman, series = self.smoother.filter, self.smoother.series
        if not (self.binding.read(parameters) and self.smoother.draw(rng)):
            return False
        for t in range(len(self.residuals)):
            kalman.present(series, t)
            fitted = padded.dot(kalman.emission[0], self.smoother.means[t], len(kalman.cov))
            self.residuals[t] = kalman.errors[0] - fitted
        return True

    @kernel
    def likelihood(self, parameters: Floats, unused: Floats) -> float:
        """Of the residuals, with the scales integrated out."""
        df, noise = parameters[self.binding.df_place], parameters[self.binding.noise_place]
        if not (0 < df < MOST_DF and noise > 0):
            return -math.inf
        each = math.lgamma(0.5 * df + 0.5) - math.lgamma(0.5 * df)
        each, total = each - 0.5 * math.log(math.pi * df * noise), 0.0
        for residual in self.residuals:
            if not math.isnan(residual):
                total += each - 0.5 * (df + 1.0) * math.log1p(residual**2 / (df * noise))
        return total

    @kernel
    def draw_scales(self, rng: Generator, parameters: Floats) -> None:
        """s ~ InverseGamma((df + 1) / 2, (df + e^2 / r) / 2), or from its prior at a gap."""
        df, noise = parameters[self.binding.df_place], parameters[self.binding.noise_place]
        for t, residual in enumerate(self.residuals):
            seen = not math.isnan(residual)
            rate = 0.5 * (df + (residual**2 / noise if seen else 0.0))
            self.binding.system.scales[t] = rate / max(draws.gamma(rng, 0.5 * (df + seen)), 1e-100)

    @kernel
    def settle(self, rng: Generator, parameters: Floats) -> None:
        """Scales given only the parameters: the filter's, and then some steps of Gibbs."""
        self.start.value(parameters)
        for _ in range(_STEPS_TO_FORGET):
            if self.draw_residuals(rng, parameters):
                self.draw_scales(rng, parameters)


@kernel
def _slice(density: Function, rng: Generator, position: Floats, i: int, now: float) -> float:
    """Neal's (2003) slice update, shrinking an interval of fixed width. It returns the density."""
    level, origin, nothing = now + math.log(rng.random()), position[i], position[:0]
    lower = origin - _SLICE_WIDTH * rng.random()
    upper = lower + _SLICE_WIDTH
    for _ in range(_MOST_SHRINKS):
        trial = position[i] = lower + (upper - lower) * rng.random()
        value = evaluate(density, position, nothing)
        if value > level:
            return value
        lower, upper = (trial, upper) if trial < origin else (lower, trial)
    position[i] = origin
    return now


@kernel
def _slice_each(density: Function, rng: Generator, position: Floats, chosen: Ints) -> None:
    value = evaluate(density, position, position[:0])
    for i in chosen:
        value = _slice(density, rng, position, i, value)


class StudentSweep(Struct):
    """The noise's parameters given a path, the scales, and then the others given those alone.

    `given_path` and `given_scales` are densities of the position, in which `of_noise` and `others`
    are the coordinates that they update. It returns the likelihood given the scales.
    """

    scaling: Scaling
    constrain: Function
    unconstrain: Function
    given_path: Function
    given_scales: Function
    likelihood: Function
    of_noise: Ints
    others: Ints
    position: Floats
    has_scales: bool

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        scaling, position = self.scaling, self.position
        if not self.has_scales:
            scaling.settle(rng, parameters)
            self.has_scales = True
        if not scaling.draw_residuals(rng, parameters):
            return math.nan
        evaluate(self.unconstrain, parameters, position)
        _slice_each(self.given_path, rng, position, self.of_noise)
        evaluate(self.constrain, position, parameters)
        scaling.draw_scales(rng, parameters)
        _slice_each(self.given_scales, rng, position, self.others)
        evaluate(self.constrain, position, parameters)
        return evaluate(self.likelihood, parameters, parameters[:0])


class LeavingOutStudent(Struct):
    """parameters and scales -> log p(x[t] | the other steps and their scales), (T)."""

    gaussian: LeavingOut

    @kernel
    def run(self, parameters: Floats, out: Floats) -> float:
        tape, binding = self.gaussian, self.gaussian.binding
        tape.run(parameters, out)
        df, noise = parameters[binding.df_place], parameters[binding.noise_place]
        for t in range(len(out)):
            precision = tape.precisions[t, 0]
            if precision > 0:
                spread = max(1.0 / precision - noise * binding.system.scales[t], 0.0)
                out[t] = convolve(tape.errors[t, 0] / precision, spread, noise, df)[0]
        return 0.0
