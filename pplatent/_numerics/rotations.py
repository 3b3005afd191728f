"""Rotations of loadings (..., D, K) towards simple structure, each for a whole batch at once."""

import itertools

import numpy as np

from pplatent._numerics.arrays import Floats, Ints

_MOST_SWEEPS = 200
_MOST_STEPS = 2000
_PROMAX_POWER = 4
_STARTS = 20


def kaiser_normalised(loadings: Floats) -> Floats:
    lengths = np.linalg.norm(loadings, axis=-1, keepdims=True)
    return loadings / np.where(lengths > 0, lengths, 1)


def principal_axes(loadings: Floats) -> Floats:
    """The rotation (K, K) that makes the columns of one matrix orthogonal."""
    axes: Floats = np.linalg.eigh(loadings.T @ loadings)[1][:, ::-1]
    return axes


def varimax(loadings: Floats, tolerance: float = 1e-11) -> Floats:
    """The rotations (..., K, K) to the nearest maximum, by Kaiser's exact angle for each pair.

    With a pair of columns as complex numbers c, it is arg(sum c^4 - (sum c^2)^2 / D) / 4.
    """
    size, count = loadings.shape[-2:]
    identity = np.broadcast_to(np.eye(count), (*loadings.shape[:-2], count, count))
    columns = np.moveaxis(np.concatenate([loadings, identity], axis=-2), -1, 0).copy()
    for _ in range(_MOST_SWEEPS):
        largest = 0.0
        for j, k in itertools.combinations(range(count), 2):
            pair = columns[j] + 1j * columns[k]
            squares = pair[..., :size] ** 2
            angle = np.angle((squares**2).sum(axis=-1) - squares.sum(axis=-1) ** 2 / size) / 4
            pair *= np.exp(-1j * angle)[..., None]
            columns[j], columns[k] = pair.real, pair.imag
            largest = max(largest, np.abs(angle).max())
        if largest < tolerance:
            break
    return np.moveaxis(columns[..., size:], 0, -1)


def best_varimax(loadings: Floats) -> Floats:
    """For one matrix, from several starts, because the criterion has local maxima."""
    count = loadings.shape[1]
    starts = np.linalg.qr(np.random.default_rng(0).standard_normal((_STARTS, count, count)))[0]
    starts = principal_axes(loadings) @ starts
    rotations = starts @ varimax(loadings @ starts, 1e-3)
    best: Floats = rotations[((loadings @ rotations) ** 2).var(axis=1).sum(axis=1).argmax()]
    return best @ varimax(loadings @ best)


def promax(loadings: Floats, normalised: Floats) -> Floats:
    """Hendrickson and White's T (..., K, K), where pattern = loadings T, as R's `promax` has it.

    The varimax solution of `normalised` is regressed on its own entries to the fourth power.
    """
    rotation = varimax(normalised, 1e-8)
    simple = loadings @ rotation
    fitted = np.linalg.pinv(simple) @ (simple * np.abs(simple) ** (_PROMAX_POWER - 1))
    lengths = np.linalg.norm(np.linalg.pinv(fitted), axis=-1)
    transformation: Floats = rotation @ fitted * lengths[..., None, :]
    return transformation


def oblimin(loadings: Floats, tolerance: float = 1e-6) -> Floats:
    """Quartimin's T (S, K, K), where pattern = loadings T, by Jennrich's gradient projection."""
    loadings = loadings / np.sqrt((loadings**2).sum(axis=(1, 2), keepdims=True) / loadings.shape[1])
    axes = np.tile(np.eye(loadings.shape[-1]), (len(loadings), 1, 1))
    value, slope = _quartimin(loadings, axes)
    steps, active = np.full(len(axes), 0.1), np.arange(len(axes))
    for _ in range(_MOST_STEPS):
        steepness = (slope[active] ** 2).sum(axis=(1, 2))
        going = (steepness > tolerance**2) & (steps[active] > 1e-12)
        if not len(active := active[going]):
            break
        trial = axes[active] - steps[active, None, None] * slope[active]
        trial /= np.linalg.norm(trial, axis=1, keepdims=True)
        new_value, new_slope = _quartimin(loadings[active], trial)
        better = value[active] - new_value > 0.3 * steps[active] * steepness[going]
        moved = active[better]
        axes[moved], value[moved], slope[moved] = (
            trial[better],
            new_value[better],
            new_slope[better],
        )
        steps[active] *= np.where(better, 1.3, 0.5)
    return np.linalg.inv(axes).mT


def _quartimin(loadings: Floats, axes: Floats) -> tuple[Floats, Floats]:
    """The criterion, and its gradient along the constraint that each axis has length one."""
    inverse = np.linalg.inv(axes)
    pattern = loadings @ inverse.mT
    squares = pattern**2
    others = squares.sum(axis=-1, keepdims=True) - squares
    slope = -(pattern.mT @ (pattern * others) @ inverse).mT
    return (squares * others).sum(axis=(1, 2)) / 4, slope - axes * (axes * slope).sum(
        1, keepdims=True
    )


def by_strongest_factor(loadings: Floats) -> Ints:
    """An order of the rows (D, K): by the factor on which each loads most, and then by how much."""
    sizes = np.abs(loadings)
    return np.lexsort([-sizes.max(axis=1), sizes.argmax(axis=1)])
