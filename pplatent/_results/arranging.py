"""Put the groups of a result that a user has edited back in order, by name and by label."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from pplatent._arguments import quoted
from pplatent._data.reading import plain_labels, positions_of
from pplatent._model.family import Dims
from pplatent._results.building import SAMPLE_DIMS

_WHOLE = "A result can be cut by chain and by draw, but by nothing else: cut the answer instead."


def by_draw(group: xr.Dataset) -> xr.Dataset:
    """With `chain` and `draw` first and in order, even if one was selected or they were stacked."""
    along = {dim for name in SAMPLE_DIMS if name in group.coords for dim in group[name].dims}
    if stacked := along - set(SAMPLE_DIMS):
        group = group.unstack(stacked)
    group = group.expand_dims([dim for dim in SAMPLE_DIMS if dim not in group.dims])
    for dim in SAMPLE_DIMS:
        index = group.indexes.get(dim)
        # Labels that repeat are those of joined runs, which sorting would interleave.
        if index is not None and index.is_unique and not index.is_monotonic_increasing:
            group = group.sortby(dim)
    return group.transpose(*SAMPLE_DIMS, ...)


def same_draws(group: xr.Dataset, posterior: xr.Dataset, subject: str) -> xr.Dataset:
    """The entries of another group that belong to the posterior's draws."""
    group = by_draw(group)
    for dim in SAMPLE_DIMS:
        if (found := positions_of(posterior.get_index(dim), group.get_index(dim))) is None:
            raise ValueError(
                f"{subject} does not have the labels of `posterior` along {dim!r}. Join or "
                'renumber whole results, as in xr.concat([first, second], "chain").'
            )
        group = taken(group, dim, found)
    return group


def taken(group: xr.Dataset, dim: Hashable, positions: Any) -> xr.Dataset:
    """It copies nothing if the order is right already."""
    if dim not in group.dims or np.array_equal(positions, np.arange(group.sizes[dim])):
        return group
    return group.isel({dim: positions})


def arranged(
    group: xr.Dataset, dims: Dims, labels: Mapping[str, Any], subject: str, rows: str | None = None
) -> xr.Dataset:
    """The group with its variables' `dims` and its `labels` in the given order.

    A dimension such as `state_` follows `state`. Of the others, those that are numbered are
    sorted. Along `rows` the group may have more labels than are wanted, and if none are given it
    is left as it is.
    """
    for dim in map(str, [*group.dims, *(name for name in group.coords if not group[name].ndim)]):
        if (wanted := labels.get(dim, labels.get(dim.removesuffix("_")))) is not None:
            group = _relisted(group, dim, wanted, subject, dim == rows)
        elif dim in group.indexes and dim not in (*SAMPLE_DIMS, rows):
            order = (index := group.indexes[dim]).argsort() if group[dim].dtype.kind == "i" else []
            if len(order) and np.array_equal(index[order], np.arange(len(index))):
                group = taken(group, dim, order)
    turned = {}
    for name, variable in group.data_vars.variables.items():
        own = _ordered_dims(str(name), tuple(map(str, variable.dims)), dims.get(str(name)), subject)
        if own != variable.dims:
            turned[name] = variable.transpose(*own)
    return group.assign(turned) if turned else group


def _relisted(group: xr.Dataset, dim: str, wanted: Any, subject: str, spare: bool) -> xr.Dataset:
    size = group.sizes.get(dim, 0)
    if size < len(wanted) or (size > len(wanted) and not (spare and dim in group.indexes)):
        raise ValueError(
            f"{subject} has {size or 'no'} labels along {dim!r}, and the model has "
            f"{len(wanted):,}. {_WHOLE}"
        )
    if dim not in group.indexes:
        return group
    if (found := positions_of(wanted, group.indexes[dim])) is None:
        raise ValueError(
            f"The labels of {subject} along {dim!r}, {quoted(plain_labels(group.indexes[dim]), 4)},"
            f" cannot be matched to the model's, {quoted(plain_labels(wanted), 4)}. Keep the "
            "labels that it came with, and rename or sort those of the answer instead."
        )
    return taken(group, dim, found)


def _ordered_dims(
    name: str, own: tuple[str, ...], declared: tuple[str | None, ...] | None, subject: str
) -> tuple[str, ...]:
    leading = tuple(dim for dim in SAMPLE_DIMS if dim in own)
    rest = [dim for dim in own if dim not in leading]
    if declared and all(declared):
        if foreign := [dim for dim in rest if dim not in declared]:
            raise ValueError(
                f"In {subject}, {name!r} has the dimension {quoted(foreign)}, but the model's are "
                f"{quoted(declared)}. Give the dimensions their names back."
            )
        return (*leading, *sorted(rest, key=declared.index))
    # Such as `component` and `component_`, or `sums_dim_0` and `sums_dim_1`.
    alike = len({re.sub(r"_(dim_\d+)?$", "", dim) for dim in rest}) == 1
    return (*leading, *(sorted(rest) if alike else rest))
