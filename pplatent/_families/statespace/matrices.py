"""Reading the matrices that users give, in which NaN marks an entry to learn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pplatent._arguments import within_memory
from pplatent._blocks.priors.patterns import Covariance, correlated_blocks
from pplatent._numerics.arrays import Floats

FORMS = ("full", "diag", "spherical")
_AXES = {
    "initial_mean": "(states,)",
    "emission": "(columns, states)",
    "intercept": "(columns,)",
    "obs_cov": "(columns, columns)",
} | dict.fromkeys(["initial_cov", "transition", "state_cov"], "(states, states)")


def as_numbers(name: str, value: Any) -> Floats:
    try:
        array = np.array(value, np.float64, order="C")
    except (TypeError, ValueError):
        forms = ', or "full", "diag" or "spherical"' if name.endswith("_cov") else ""
        raise TypeError(
            f"`{name}` must be an array of numbers, with NaN for entries to learn{forms}; got "
            f"{value!r:.60}. A distribution belongs in `priors`."
        ) from None
    if np.isinf(array).any():
        raise ValueError(f"`{name}` has infinite entries. A large finite value serves as well.")
    return array


def count_states(given: Mapping[str, Floats], n_columns: int) -> int | None:
    for name in ("transition", "state_cov", "initial_cov", "initial_mean"):
        if name in given and given[name].ndim:
            return len(given[name])
    if "emission" in given and given["emission"].ndim:
        emission = given["emission"]
        return emission.shape[-1] if emission.ndim > 1 or n_columns == 1 else 1
    return n_columns if "emission" in given else 1 if "transition" in given else None


def shaped(name: str, array: Floats, shape: tuple[int, ...]) -> Floats:
    """A number stands for every entry of a vector, and like a vector for a matrix's diagonal."""
    square, given = len(shape) == 2 and shape[0] == shape[1], array.shape
    if name == "obs_cov":  # checking it takes several copies
        remedy = 'Pass obs_cov="diag" or "spherical", which learn the noise and need no matrix.'
        within_memory(f"A given `obs_cov` of {shape[0]:,} columns", 8 * shape[0] ** 2, remedy)
    if array.ndim == 0 and len(shape) == 1:
        array = np.full(shape, array)
    elif square and (array.ndim == 0 or (name.endswith("_cov") and array.shape == shape[:1])):
        array = np.diag(np.broadcast_to(array, shape[0]))
    elif array.ndim == 1 and len(shape) == 2 and 1 in shape and array.size == max(shape):
        array = array.reshape(shape)
    if array.shape != shape:
        raise ValueError(
            f"`{name}` has the shape {given}, but must be {_AXES[name]}, which is {shape} here."
        )
    return _checked_covariance(name, array) if name.endswith("_cov") else array


def _checked_covariance(name: str, cov: Floats) -> Floats:
    sd = np.sqrt(np.abs(np.nan_to_num(np.diag(cov))))
    if not (np.isclose(cov, cov.T, 1e-9, 1e-12 * np.outer(sd, sd), equal_nan=True)).all():
        raise ValueError(f"`{name}` must be symmetric, with its NaN entries too.")
    cov, pattern = (cov + cov.T) / 2, Covariance((cov + cov.T) / 2)
    complete = pattern.completed(np.ones(len(cov)))
    for rows in correlated_blocks(cov):
        block, learned = complete[np.ix_(rows, rows)], pattern.free[rows].any()
        unit = np.sqrt(np.abs(np.diag(block))) + 1e-150
        if np.linalg.eigvalsh(block / np.outer(unit, unit))[0] < (1e-12 if learned else -1e-9):
            raise ValueError(
                f"`{name}` must be a covariance: no variance may be negative, and no covariance "
                "too large for its variances. One that is fixed at zero needs zeros beside it."
            )
    return cov


def shapes(n_states: int, n_columns: int) -> dict[str, tuple[int, ...]]:
    return {
        "initial_mean": (n_states,),
        "initial_cov": (n_states, n_states),
        "transition": (n_states, n_states),
        "state_cov": (n_states, n_states),
        "emission": (n_columns, n_states),
        "intercept": (n_columns,),
        "obs_cov": (n_columns, n_columns),
    }
