"""Tail probabilities of each step given all the others, from a smoother that has just run."""

import math

import numpy as np
from scipy.special import log_ndtr, logsumexp

from pplatent._families.statespace.filter import LOG_TAU
from pplatent._families.statespace.leaving_out import LeavingOut
from pplatent._numerics.arrays import Floats
from pplatent._numerics.student import MOST_DF
from pplatent._numerics.surprise import log_distance_tail

_NODES = 48


def gaussian_log_tails(smoother: LeavingOut, log_densities: Floats) -> Floats:
    """(T): by the chi-square of the step's cells, or NaN if none of them has any freedom."""
    is_free = smoother.pivots > 0
    peaks = (np.log(np.where(is_free, smoother.pivots, 1)) - LOG_TAU * is_free).sum(axis=1) / 2
    tails = log_distance_tail(2 * (peaks - log_densities), is_free.sum(axis=1))
    return np.where(
        is_free.any(axis=1), tails, np.where(np.isneginf(log_densities), -np.inf, np.nan)
    )


def student_log_tails(smoother: LeavingOut, parameters: Floats) -> Floats:
    """(T): log P(|e| > error), for e ~ Normal(0, spread + noise s) and s ~ df / chi-square(df).

    It is the trapezoid rule in log s, which reaches out to the scale that would explain the error.
    """
    binding, precision = smoother.binding, smoother.precisions
    df, noise = min(parameters[binding.df_place], MOST_DF), parameters[binding.noise_place]
    variance, shape = 1 / np.where(precision > 0, precision, np.nan), df / 2
    error = np.abs(smoother.errors) * variance
    spread = np.maximum(variance - noise * binding.system.scales[:, None], 0)
    low = -math.log1p(6 / math.sqrt(shape) + 15 / shape)
    high = np.log1p(error**2 / (noise * df)) + 6 / math.sqrt(shape) + 10 / shape
    logs = low + (high - low) * np.linspace(0, 1, _NODES)
    weights = shape * (1 - np.exp(-logs) - logs) + np.log((high - low) / (_NODES - 1))
    weights += shape * math.log(shape) - shape - math.lgamma(shape)
    tails = math.log(2) + log_ndtr(-error / np.sqrt(spread + noise * np.exp(logs)))
    return np.asarray(np.minimum(logsumexp(weights + tails, axis=1), 0))
