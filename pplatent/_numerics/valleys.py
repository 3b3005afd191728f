"""Divide draws into groups with a valley of their density between any two."""

import numpy as np

from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned

MOST_GROUPS = 32
_MOST_AXES, _DRAWS_FOR_AN_AXIS = 20, 25
# The spacings of k draws in a valley are set against those of m draws at the lower of its two
# peaks. A flat density passes one of these (k, m, ratio) less than once in a thousand.
_TESTS = (1, 12, 150.0), (4, 24, 22.0), (16, 48, 8.0), (64, 128, 3.5)
_FEWEST = 2 * _TESTS[0][1] + 2
_REFINED, _MOST_COMPARED = 3, 1000


def split_at_valleys(points: Floats, hints: Ints | None = None) -> Ints:
    """A group for each of the points (n, F), with the largest group numbered 0.

    `hints` (n) mark sets that may lie apart, such as chains. They only suggest where to look.
    """
    hints = np.zeros(len(points), np.int64) if hints is None else hints
    waiting, groups = [np.arange(len(points))], list[Ints]()
    while waiting:
        rows = waiting.pop(0)
        may_split = len(groups) + len(waiting) + 1 < MOST_GROUPS and len(rows) >= _FEWEST
        if may_split and (above := _best_cut(points[rows], hints[rows])) is not None:
            waiting += [rows[above], rows[~above]]
        else:
            groups.append(rows)
    labels = np.empty(len(points), np.int64)
    for label, rows in enumerate(groups):
        labels[rows] = label
    return by_size(labels)


def by_size(labels: Ints) -> Ints:
    """The same groups, numbered from the largest."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def are_apart(first: Floats, second: Floats) -> bool:
    """Whether a valley lies between two sets of points, along their discriminant."""
    first, second = (evenly_thinned(points, _MOST_COMPARED) for points in (first, second))
    if (standard := _standardised(np.concatenate([first, second]))) is None:
        return False
    white = _whitened(standard)
    values = white @ white[: len(first)].mean(axis=0)
    depth, place = deepest_valley(values)
    return bool(
        depth > 1 and np.median(values[len(first) :]) < place < np.median(values[: len(first)])
    )


def deepest_valley(values: Floats) -> tuple[float, float]:
    """Its depth, which is above 1 only if chance cannot explain it, and its place."""
    ordered, best = np.unique(values), (0.0, 0.0)
    for k, m, needed in _TESTS:
        if not len(first := np.arange(m, len(ordered) - m - k)):
            break
        spacings = (ordered[m:] - ordered[:-m]) / m
        left, right = np.minimum.accumulate(spacings), np.minimum.accumulate(spacings[::-1])[::-1]
        peaks = np.maximum(left[first - m], right[first + k])
        depths = (ordered[first + k] - ordered[first]) / (k * needed * peaks)
        if depths[at := depths.argmax()] > best[0]:
            inside = ordered[first[at] : first[at] + k + 1]
            gap = np.diff(inside).argmax()
            best = depths[at], (inside[gap] + inside[gap + 1]) / 2
    return best


def _best_cut(points: Floats, hints: Ints) -> np.ndarray | None:
    """Which points lie beyond the deepest valley along any of a few promising directions."""
    if (standard := _standardised(points)) is None:
        return None
    white = _whitened(standard)
    # In whitened coordinates a difference of means is Fisher's discriminant.
    contrasts = [white @ white[hints == hint].mean(axis=0) for hint in np.unique(hints)]
    kurtosis_axes = np.linalg.eigh((white.T * np.square(white).sum(axis=1)) @ white)[1]
    candidates = np.column_stack([standard, white, white @ kurtosis_axes])
    promising = candidates.T[np.argsort(_unimodality(candidates))[:_REFINED]]
    skewed = white @ (np.square(white).sum(axis=1) @ white)  # it points at a small, remote mode
    refined = [_refined(white, values) for values in (*promising, skewed)]
    directions = [*promising, skewed, *refined, *(contrasts if len(contrasts) > 1 else [])]
    (depth, place), values = max(((deepest_valley(v), v) for v in directions), key=lambda p: p[0])
    return values > place if depth > 1 else None


def halvings(points: Floats) -> list[np.ndarray]:
    """Ways to cut a chain's draws in two, valley or none: along its slowest direction, and along
    the one in which it is least like a single bell.
    """
    if (standard := _standardised(points)) is None:
        return []
    white = _whitened(standard)
    lag = max(len(white) // 500, 1)
    lagged = white[lag:].T @ white[:-lag]
    slowest = white @ np.linalg.eigh(lagged + lagged.T)[1][:, -1]
    candidates = np.column_stack([standard, white])
    flattest = candidates[:, _unimodality(candidates).argmin()]
    return [_above_threshold(values) for values in (slowest, _refined(white, flattest))]


def _standardised(points: Floats) -> Floats | None:
    """The coordinates that vary, if any does."""
    centred = points - points.mean(axis=0)
    sd = np.sqrt(np.square(centred).mean(axis=0))
    varying = (sd > 1e-9 * np.abs(points[0])) & (sd < np.inf)
    return centred[:, varying] / sd[varying] if varying.any() else None


def _whitened(standard: Floats) -> Floats:
    """The leading principal components, at unit variance: too few to part the points by chance."""
    count = int(np.clip(len(standard) // _DRAWS_FOR_AN_AXIS, 1, _MOST_AXES))
    if standard.shape[1] > 2 * count:
        axes = np.random.default_rng(0).standard_normal((standard.shape[1], count + 4))
        for _ in range(2):
            axes = np.linalg.qr(standard.T @ (standard @ axes))[0]
        standard = standard @ axes
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    kept = np.flatnonzero(variances > 1e-12 * variances[-1])[-count:]
    return standard @ (axes[:, kept] / np.sqrt(variances[kept]))


def _unimodality(standard: Floats) -> Floats:
    """Kurtosis less squared skewness: 3 for a Gaussian, and 1 for two points of any weights."""
    squares = np.square(standard)
    return np.square(squares).mean(axis=0) - np.square((squares * standard).mean(axis=0))


def _above_threshold(values: Floats) -> np.ndarray:
    """The cut of centred values with the most variance between its sides (Otsu, 1979)."""
    ordered, sizes = np.sort(values), np.arange(1, len(values))
    between = np.square(ordered.cumsum()[:-1]) / (sizes * sizes[::-1])
    return values > ordered[between.argmax()]


def _refined(white: Floats, values: Floats) -> Floats:
    """Alternate that cut with the discriminant of its two sides."""
    for _ in range(3):
        values = white @ white[~_above_threshold(values)].mean(axis=0)
    return values
