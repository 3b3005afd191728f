"""McDonald's omega and Cronbach's alpha, of each factor's sum score and of all the columns'."""

import numpy as np

from pplatent._families.factor.indices.sum_scores import cell_covariance, covariance_from
from pplatent._families.factor.measurement.solution import Solution
from pplatent._families.factor.stored import Factors
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches

_MOST_DRAWS, _MOST_ORDINAL_DRAWS = 4000, 500


def keys_of(factors: Factors) -> Floats:
    """(K + 1, D): each sum's weights. They are -1 for a column that is keyed in reverse.

    A factor's sum has the columns that it lists, or in an exploratory model that load most on it.
    """
    strengths, structure = factors.strengths(), factors.family.structure
    members = structure.listed
    if not structure.is_confirmatory:
        members = np.abs(strengths).argmax(axis=1)[:, None] == np.arange(factors.count)
    common = factors.standardised(factors.some_draws(100), np.arange(len(strengths)))
    general = np.linalg.svd(np.hstack(list(common)), full_matrices=False)[0][:, :1]
    signs = np.where(np.hstack([strengths, general]) < 0, -1.0, 1.0)
    return (signs * np.column_stack([members, np.ones(len(signs))])).T


def reliabilities(factors: Factors) -> Floats:
    """(S, K + 1, 2): omega and alpha, from the covariances that each draw implies.

    For ordinal columns they are those of the summed level numbers (Green and Yang, 2009).
    """
    keys, structure = keys_of(factors), factors.family.structure
    has_ordinal, found = structure.is_ordinal.any(), []
    draws = factors.some_draws(_MOST_ORDINAL_DRAWS if has_ordinal else _MOST_DRAWS)
    counts = np.abs(keys).sum(axis=1)
    for span in batches(
        len(draws), structure.size * (structure.size if has_ordinal else len(keys))
    ):
        solution, pattern = factors.solution.at(draws[span]), factors.pattern[draws[span]]
        true, total, each = (_of_levels if has_ordinal else _of_numbers)(solution, pattern, keys)
        with np.errstate(all="ignore"):  # a factor may have one column, or none
            alpha = counts / (counts - 1) * (1 - each @ np.abs(keys.T) / total)
            found.append(np.stack([true / total, np.where(counts > 1, alpha, np.nan)], axis=-1))
    return np.concatenate(found)


def _of_numbers(solution: Solution, pattern: Floats, keys: Floats) -> tuple[Floats, Floats, Floats]:
    """The variances of the sums' true parts and of the sums, (S, K + 1), and of the columns."""
    (first, second), sd = solution.structure.pairs.T, np.sqrt(solution.noise_variance)
    common = np.square(keys @ solution.orthogonal).sum(axis=-1)
    linked = solution.noise_correlation * sd[:, first] * sd[:, second]
    noise = (
        solution.noise_variance @ np.abs(keys.T) + 2 * linked @ (keys[:, first] * keys[:, second]).T
    )
    own = np.einsum("kd,sdk->sk", keys[:-1], pattern) ** 2
    return np.c_[own, common[:, -1]], common + noise, solution.variance


def _of_levels(solution: Solution, pattern: Floats, keys: Floats) -> tuple[Floats, Floats, Floats]:
    matrix, parts = (
        cell_covariance(solution),
        [*np.moveaxis(pattern[..., None], 2, 0), solution.orthogonal],
    )
    true = [
        key @ covariance_from(solution, own @ own.mT) @ key
        for key, own in zip(keys, parts, strict=True)
    ]
    return np.column_stack(true), np.vecdot(keys @ matrix, keys), np.diagonal(matrix, 0, 1, 2)
