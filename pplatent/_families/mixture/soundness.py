"""Which maxima of a mixture's likelihood owe their height to a handful of rows.

Among many rows, a few always lie close to one plane by chance. A component on those rows is a
spurious maximum (McLachlan and Peel's term), and it can be higher than the true clustering.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dtrtri
from scipy.special import betaln, fdtrc

from pplatent._arguments import quoted
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.shape import Shape
from pplatent._findings import Finding, problem
from pplatent._numerics.arrays import Floats

_AMPLE = 5  # times the rows that a covariance needs
_HANDFUL = 10
_LEAST_SCATTER = 0.1
_LEAST_VARIANCE = 1e-3
_BY_CHANCE = 0.01
_LEAST_FREEDOM = 5
_MOST_COPIES = 5
_MOST_ROWS_COMPARED = 10_000


def has_collapsed(shape: Shape, parameters: Floats, n_rows: float) -> bool:
    """Whether a component has too few rows to determine its covariance, or none."""
    least = shape.split(parameters)[0].min() * n_rows
    return bool(least < (1e-3 if _has_one_covariance(shape) else _rows_needed(shape) - 0.5))


def spurious(shape: Shape, parameters: Floats, n_rows: float) -> list[int]:
    """Components with few rows and, against the pooled covariance, are thin in some direction.

    The fewer the rows, the thinner chance can make them and the wider they must be. A component
    that stands apart from all others was not picked out of them by chance, so it may be thinner.

    With m the rows that a covariance needs, a component of n < _AMPLE m rows is thin if its least
    variance is under max(_LEAST_SCATTER / (n - m + 1), _LEAST_VARIANCE) of the pooled one. One of
    over 2 m - 1 rows is sound anyway if it is far thinner than chance could make any n rows.
    """
    weights, means, blocks = shape.split(parameters)
    counts, needed = weights * n_rows, _rows_needed(shape)
    small = np.flatnonzero((needed - 0.5 <= counts) & (counts < _AMPLE * needed))
    if _has_one_covariance(shape) or not len(small):
        return []
    pooled = (weights @ blocks.reshape(len(blocks), -1)).reshape(blocks.shape[1:])
    if shape.dense:
        whitener = dtrtri(np.linalg.cholesky(pooled), lower=True)[0]
        ratios = np.linalg.eigvalsh(whitener @ blocks[small] @ whitener.T)
    else:
        ratios = blocks[small] / pooled
    thinness, spare = ratios.min(axis=1), np.maximum(counts[small] - needed + 1, 0.5)
    # More than a handful of rows can be tight in every direction, and only flatness is suspect.
    flatness = thinness / np.minimum(ratios.max(axis=1), 1)
    measure = np.where(counts[small] < _HANDFUL, thinness, flatness)
    is_thin = measure < np.maximum(_LEAST_SCATTER / spare, _LEAST_VARIANCE)
    is_real = (spare > needed) & _beyond_chance(measure, counts[small], spare, n_rows)
    suspects = np.flatnonzero(is_thin & ~is_real)
    return [
        k
        for k, flat in zip(small[suspects].tolist(), flatness[suspects], strict=True)
        if flat < _LEAST_VARIANCE or not _stands_apart(shape, counts, means, blocks, k)
    ]


def distinct_share(tiles: Tiles) -> float:
    """How much a row counts against chance, since its copies lie in any plane that it does.

    Rows with very many copies are the cells of a frequency table, where each copy is evidence.
    """
    if (count := len(tiles.source)) > _MOST_ROWS_COMPARED:
        return 1.0
    rows = tiles.values.mT.reshape(-1, tiles.values.shape[1])[:count]
    distinct = len({row.tobytes() for row in rows})
    return max(distinct / max(float(tiles.weights.sum()), count), 1 / _MOST_COPIES)


def findings(shape: Shape, parameters: Floats, n_rows: float) -> list[Finding]:
    if not (components := spurious(shape, parameters, n_rows)):
        return []
    text = (
        f"Component {quoted(components)} rests on a few rows that lie close to one plane or point, "
        "as some do by chance, and no maximum was found without such a component. Use "
        "`sample`, fewer components, or a simpler `covariance_type`."
    )
    return [problem(text)]


def _has_one_covariance(shape: Shape) -> bool:
    return shape.covariance_type == "tied" or shape.n_components == 1


def _rows_needed(shape: Shape) -> int:
    return shape.n_features + 1 if shape.dense else 2


def _beyond_chance(
    thinness: Floats, counts: Floats, spare: Floats, n_rows: float
) -> NDArray[np.bool_]:
    """Whether hardly any of the C(N, n) sets of n Gaussian rows would be as thin.

    For one set, Chernoff's bound on a chi-square gives (e n thinness / spare)^(spare / 2).
    """
    log_sets = -betaln(n_rows - counts + 1, counts + 1) - np.log1p(n_rows)
    log_chance = spare / 2 * (1 + np.log(counts * np.maximum(thinness, 1e-300) / spare))
    is_beyond: NDArray[np.bool_] = log_sets + log_chance < np.log(_BY_CHANCE)
    return is_beyond


def _stands_apart(shape: Shape, counts: Floats, means: Floats, blocks: Floats, k: int) -> bool:
    """Whether the other components would hardly put a row as far out as k's mean (Hotelling)."""
    gaps, size = means[k] - means, shape.n_features
    scaled = np.linalg.solve(blocks, gaps[..., None])[..., 0] if shape.dense else gaps / blocks
    freedom = np.maximum(counts - _rows_needed(shape) + 1, _LEAST_FREEDOM)
    shrinkage = np.minimum(freedom / (counts + 1), 1)
    strays = counts * fdtrc(size, freedom, np.vecdot(gaps, scaled) * shrinkage / size)
    return bool(np.delete(strays, k).sum() < _BY_CHANCE)
