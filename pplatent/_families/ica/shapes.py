"""The densities that a source can have, and which of them suits a sample."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp

from pplatent._arguments import one_of
from pplatent._numerics.arrays import Floats, Ints

# The formulas that the kernels know. See `Shape`.
COSH, STUDENT, LAPLACE, QUARTIC = range(4)
GAUSSIAN = "gaussian"

_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
# Sizes |s| / rms are binned, and scales tried, in steps of this much in the logarithm.
_STEP = 0.02
_SIZES = np.exp(_STEP * np.arange(-400, 350))
_SCALE_STEPS = np.arange(-250, 50)
_CLOSE_CALL = 6.0  # nats


@dataclass(frozen=True)
class Mixture:
    """A Gaussian mixture of mean zero."""

    weights: tuple[float, ...]
    means: tuple[float, ...]
    sds: tuple[float, ...]

    @property
    def variance(self) -> float:
        return float(np.dot(self.weights, np.square(self.means) + np.square(self.sds)))

    def log_density(self, s: Floats, blur: Floats | float = 0.0) -> Floats:
        """With Gaussian noise of the variance `blur` added."""
        terms = []
        for weight, mean, sd in zip(self.weights, self.means, self.sds, strict=True):
            variance = sd**2 + blur
            terms.append(math.log(weight) - 0.5 * (np.log(variance) + (s - mean) ** 2 / variance))
        return np.asarray(logsumexp(terms, axis=0)) - _LOG_ROOT_TAU

    def draw(self, rng: Generator, size: int) -> Floats:
        chosen = rng.choice(len(self.weights), size, p=self.weights)
        return rng.normal(np.take(self.means, chosen), np.take(self.sds, chosen))


@dataclass(frozen=True)
class Shape:
    """A symmetric density, with the `mixture` that stands for it where there is sensor noise.

    log p(s) = constant - precision s^2 / 2 - power f(rate s), where f(u) is, by `formula`,
    log(2 cosh u), log(1 + u^2), |u| or u^4. The mixture loses under 0.01 nats a row against it.
    """

    formula: int
    constant: float
    precision: float
    power: float
    rate: float
    variance: float
    heavy: bool
    mixture: Mixture
    draw: Callable[[Generator, int], Floats]

    def log_density(self, s: Floats) -> Floats:
        u = np.abs(self.rate * s)
        if self.formula == COSH:
            u = np.logaddexp(u, -u)
        elif self.formula == STUDENT:
            u = np.log1p(u**2)
        elif self.formula == QUARTIC:
            u = u**4
        return self.constant - 0.5 * self.precision * s**2 - self.power * u


def _scales(weights: tuple[float, ...], sds: tuple[float, ...]) -> Mixture:
    return Mixture(weights, (0.0,) * len(weights), sds)


def _twins(mean: float, sd: float) -> Mixture:
    return Mixture((0.5, 0.5), (-mean, mean), (sd, sd)) if mean else _scales((1.0,), (sd,))


def _pair(mean: float) -> Shape:
    """Two Gaussians at -mean and mean, with a variance of one in all."""
    spread = 1 - mean**2
    constant = -_LOG_ROOT_TAU - 0.5 * math.log(4 * spread) - 0.5 * mean**2 / spread
    mixture = _twins(mean, math.sqrt(spread))
    return Shape(COSH, constant, 1 / spread, -1, mean / spread, 1, False, mixture, mixture.draw)


def _draw_quartic(rng: Generator, size: int) -> Floats:
    return rng.choice([-1.0, 1.0], size) * (4 * rng.standard_gamma(0.25, size)) ** 0.25


# Each mixture is the closest of its size to the density, in Kullback-Leibler divergence.
SHAPES = {
    "student_t": Shape(
        *(STUDENT, math.log(2 / math.pi / math.sqrt(3)), 0, 2, 3**-0.5, 3, True),
        _scales((0.683, 0.3, 0.017), (0.912, 2.135, 7.491)),
        lambda rng, size: rng.standard_t(3, size),
    ),
    "laplace": Shape(
        *(LAPLACE, -math.log(2), 0, 1, 1, 2, True),
        _scales((0.205, 0.568, 0.227), (0.385, 1.142, 2.324)),
        lambda rng, size: rng.laplace(size=size),
    ),
    "sech": Shape(
        *(COSH, math.log(2 / math.pi), 0, 1, 1, math.pi**2 / 4, True),
        _scales((0.652, 0.348), (1.062, 2.231)),
        lambda rng, size: np.log(np.abs(rng.standard_cauchy(size))),
    ),
    "logistic": Shape(
        *(COSH, 0, 0, 2, 0.5, math.pi**2 / 3, True),
        _scales((0.684, 0.316), (1.397, 2.486)),
        lambda rng, size: rng.logistic(size=size),
    ),
    GAUSSIAN: _pair(0.0),
    "flat_top": _pair(0.7),
    "quartic": Shape(
        *(QUARTIC, 0.5 * math.log(2) - math.lgamma(0.25), 0, 0.25, 1),
        *(2 * math.gamma(0.75) / math.gamma(0.25), False, _twins(0.636, 0.521), _draw_quartic),
    ),
    "bimodal": _pair(0.9),
}
# Laplace's kink would slow every method that uses curvature, and its neighbours serve as well.
AUTOMATIC = tuple(name for name in SHAPES if name != "laplace")


def shape_names(source: Any, count: int) -> list[str]:
    """One name for each source, from a user's name or list of them."""
    if isinstance(source, str) or not isinstance(source, Iterable):
        return [one_of("source", source, SHAPES)] * count
    names = [str(one_of("source", name, SHAPES)) for name in source]
    if len(names) != count:
        raise ValueError(
            f"`source` must be one name, or a list with one for each of the {count} sources, but "
            f"it has {len(names)}."
        )
    return names


def suitability(
    sources: Floats, weights: Floats, names: Sequence[str], blur: Floats | None = None
) -> tuple[Floats, Floats]:
    """How each shape fits each of the centred sources (N, K), at the scale that suits it best.

    Returns a row's gain in log-likelihood over a Gaussian, and the scale, both (K, shapes).
    With `blur` (K), the variance of noise in the sources, the shapes are the mixtures.
    """
    gains, scales = np.empty((2, sources.shape[1], len(names)))
    shares = weights / weights.sum()
    for k, source in enumerate(sources.T):
        rms = math.sqrt(shares @ source**2)
        steps = np.log(np.maximum(np.abs(source) / rms, _SIZES[0]) / _SIZES[0]) / _STEP
        bins = np.minimum((steps + 0.5).astype(np.int64), len(_SIZES) - 1)
        histogram = np.bincount(bins, shares, len(_SIZES))
        gaussian = -_LOG_ROOT_TAU - 0.5 * (1 + math.log(histogram @ _SIZES**2))
        for at, name in enumerate(names):
            if blur is None:
                tried = np.exp(_STEP * _SCALE_STEPS)
                fits = np.correlate(_tabulated(name), histogram)[::-1] - _STEP * _SCALE_STEPS
            else:
                tried, fits = _blurred(SHAPES[name].mixture, histogram, blur[k] / rms**2)
            gains[k, at], scales[k, at] = fits.max() - gaussian, rms * tried[fits.argmax()]
    return gains, scales


@cache
def _tabulated(name: str) -> Floats:
    """log p at every ratio of a size to a scale, from the smallest up."""
    steps = np.arange(len(_SIZES) + len(_SCALE_STEPS) - 1) - _SCALE_STEPS[-1]
    return SHAPES[name].log_density(_SIZES[0] * np.exp(_STEP * steps))


def _blurred(mixture: Mixture, histogram: Floats, blur: float) -> tuple[Floats, Floats]:
    matched = math.sqrt(max(1 - blur, 0.01) / mixture.variance)
    tried, used = matched * np.exp(0.05 * np.arange(-16, 5))[:, None], histogram > 0
    densities = mixture.log_density(_SIZES[used] / tried, blur / tried**2) - np.log(tried)
    return tried[:, 0], densities @ histogram[used]


def best_shapes(gains: Floats) -> list[str]:
    """From the AUTOMATIC shapes' gains over all rows. Two Gaussians could never be told apart."""
    at, others = AUTOMATIC.index(GAUSSIAN), gains.copy()
    others[:, at] = -np.inf
    chosen, lead = others.argmax(axis=1), gains[:, at] - others.max(axis=1)
    if lead.max() > 0:
        chosen[lead.argmax()] = at
    return [AUTOMATIC[i] for i in _without_close_calls(chosen, gains)]


def _without_close_calls(chosen: Ints, gains: Floats) -> Ints:
    """Give one shape to sources of one tail that could exchange theirs at little cost.

    Each such exchange would be a rival mode with the same separation, which no chain could reach.
    """
    losses, chosen = gains.max(axis=1, keepdims=True) - gains, chosen.copy()
    tails = [None if name == GAUSSIAN else SHAPES[name].heavy for name in AUTOMATIC]
    preferred = np.lexsort([losses.sum(axis=0), -np.bincount(chosen, minlength=len(tails))])
    for kept, given_up in itertools.combinations(preferred, 2):
        while tails[kept] == tails[given_up] and (chosen == kept).any():
            cost = losses[:, kept] - losses[:, given_up]
            close = (chosen == given_up) & (cost - cost[chosen == kept].max() < _CLOSE_CALL)
            if not (close := close & (losses[:, kept] < 2 * _CLOSE_CALL)).any():
                break
            chosen[close] = kept
    return chosen
