"""Choosing among weighted candidates."""

import numpy as np
from numpy.random import Generator

from pplatent._numerics.arrays import Floats, Ints

SCHEMES = ("systematic", "multinomial")


def resample(rng: Generator, weights: Floats, size: int, scheme: str = "multinomial") -> Ints:
    """Positions in rising order, each chosen `size` times its share of the weight on average.

    The systematic scheme lays one comb over the weights, so every count is within one of that.
    """
    if scheme == "systematic":
        marks = np.minimum((rng.random() + np.arange(size)) / size, np.nextafter(1.0, 0.0))
    else:
        marks = np.sort(rng.random(size))
    cumulative = np.cumsum(weights)
    return np.searchsorted(cumulative / cumulative[-1], marks, side="right")


def effective_size(weights: Floats | Ints) -> float:
    """Kish's (sum w)^2 / sum w^2."""
    shares = weights / weights.sum()
    return float(1 / (shares @ shares))


def choose(probabilities: Floats, rng: Generator) -> Ints:
    """One categorical draw along the last axis."""
    uniforms = rng.random((*probabilities.shape[:-1], 1))
    labels: Ints = (probabilities[..., :-1].cumsum(axis=-1) <= uniforms).sum(axis=-1)
    return labels
