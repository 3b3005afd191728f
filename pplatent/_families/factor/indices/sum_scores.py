"""The moments that a model implies for its cells, where an ordinal one is its level's number."""

import math

import numpy as np
from scipy.special import ndtr

from pplatent._families.factor.measurement.solution import Solution
from pplatent._numerics.arrays import Floats

_MOST_TERMS, _NEGLIGIBLE = 500, 1e-9


def _by_column(solution: Solution, by_threshold: Floats) -> Floats:
    structure = solution.structure
    totals = np.cumsum(np.pad(by_threshold, [(0, 0)] * (by_threshold.ndim - 1) + [(1, 0)]), axis=-1)
    return np.diff(totals[..., structure.firsts], axis=-1)


def cell_means(solution: Solution) -> Floats:
    means = _by_column(solution, ndtr(-solution.standard_thresholds))
    return np.where(solution.structure.is_ordinal, means, solution.mean)


def covariance_from(solution: Solution, shared: Floats) -> Floats:
    """That of two tables' cells, whose responses have the covariances `shared` (..., D, D).

    By Mehler's formula it is sum_n rho^n a_n b_n, for the cells' Hermite coefficients a and b. A
    step at t has the coefficients phi(t) h_(n-1)(t) / sqrt(n), in the orthonormal polynomials h.
    """
    cuts, sd = solution.standard_thresholds, np.sqrt(solution.variance)
    rho = shared / sd[..., None] / sd[..., None, :]
    before, current = np.zeros_like(cuts), np.exp(-0.5 * cuts**2) / math.sqrt(math.tau)
    total, power = np.zeros_like(rho), rho.copy()
    for n in range(1, _MOST_TERMS):
        own = _by_column(solution, current) / math.sqrt(n)
        own += (n == 1) * sd * ~solution.structure.is_ordinal
        total += power * own[..., None] * own[..., None, :]
        power *= rho
        if not cuts.size or np.abs(power).max() < _NEGLIGIBLE:
            break
        before, current = current, (cuts * current - math.sqrt(n - 1) * before) / math.sqrt(n)
    return total


def cell_covariance(solution: Solution) -> Floats:
    structure, size = solution.structure, solution.structure.size
    matrix = covariance_from(solution, solution.covariance * ~np.eye(size, dtype=bool))
    odd = 2 * (np.arange(len(structure.owners)) - structure.firsts[structure.owners]) + 1
    squares = _by_column(solution, odd * ndtr(-solution.standard_thresholds))
    variance = np.where(
        structure.is_ordinal, squares - cell_means(solution) ** 2, solution.variance
    )
    matrix[..., *np.diag_indices(size)] = variance
    return matrix
