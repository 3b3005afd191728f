"""Nodes and weights for the mean of a function of standard normals."""

import itertools
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp, ndtri
from scipy.stats import qmc

from pplatent._numerics.arrays import Floats

# By dimension: Gauss and Hermite's nodes on each axis, and the least weight that is kept.
_PRODUCT_RULES = {1: (40, 1e-22), 2: (14, 1e-10), 3: (7, 1e-5)}
_POINTS, _SCRAMBLINGS = 128, 128
# Quasi-random points are spread this much more widely, to reach tails heavier than the normal's.
_WIDENING = 1.1


class Rule(NamedTuple):
    """Interchangeable sets of `nodes` (V, M, Q), whose errors are independent.

    The integral of f is about (2 pi)^(Q/2) sum exp(log_weights) f(nodes), for log_weights (V, M).
    """

    nodes: Floats
    log_weights: Floats
    name: str


@cache
def rule_for(size: int, is_finer: bool = False) -> Rule:
    """The finer rule serves to measure the other's error."""
    if size in _PRODUCT_RULES:
        order, least = _PRODUCT_RULES[size]
        nodes, logs = _product(size, *((2 * order, least**2) if is_finer else (order, least)))
        name = "adaptive Gauss-Hermite quadrature"
    else:
        nodes, logs = _quasi_random(size, _POINTS * (8 if is_finer else 1))
        name = "adaptive quasi-Monte Carlo"
    logs = logs - logsumexp(logs, axis=1, keepdims=True) + (nodes**2).sum(axis=-1) / 2
    return Rule(np.ascontiguousarray(nodes), logs, name)


def _product(size: int, order: int, least: float) -> tuple[Floats, Floats]:
    points, weights = hermegauss(order)
    places = np.array(list(itertools.product(range(order), repeat=size)))
    logs = np.log(weights / weights.sum())[places].sum(axis=1)
    kept = logs > np.log(least)
    return points[places[kept]][None], logs[kept][None]


def _quasi_random(size: int, count: int) -> tuple[Floats, Floats]:
    """Scrambled Sobol' points and their mirror images, stretched to a normal's covariance."""
    rng = np.random.default_rng(count)
    half = max(count // 2, 2 ** (4 * size - 1).bit_length())
    sets = [qmc.Sobol(size, rng=rng).random(half) for _ in range(_SCRAMBLINGS)]
    white = ndtri(np.clip(sets, 1e-12, 1 - 1e-12))
    white = np.concatenate([white, -white], axis=1)
    logs = (1 - _WIDENING**2) * (white**2).sum(axis=-1) / 2
    shares = np.exp(logs - logsumexp(logs, axis=1, keepdims=True))
    root = np.linalg.cholesky((white * shares[..., None]).mT @ white)
    return np.linalg.solve(root, white.mT).mT, logs
