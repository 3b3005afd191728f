"""A query of Dask data, answered for each partition when it is asked for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pplatent._data.chunks import naming
from pplatent._data.partitions import Partitions
from pplatent._data.reading import is_dask, matched_columns
from pplatent._data.table import OBS
from pplatent._model.family import Family
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors
from pplatent._results.summary import fitted_partitions

type Query = Callable[[Family, Vectors, bool], xr.Dataset]


def partitions_for(result: xr.DataTree, data: Any) -> Partitions | None:
    """The rows in question, with their lengths, if they are Dask's."""
    if data is None:
        return fitted_partitions(result)
    if not is_dask(data):
        return None
    partitions = Partitions(data)
    if partitions.lengths is None:  # xarray needs the shape
        from dask import compute, delayed

        partitions.lengths = compute(*map(delayed(len), partitions.blocks))
    return partitions


def lazily(query: Query, family: Family, draws: Floats, partitions: Partitions) -> xr.Dataset:
    import dask.array as da
    from dask import delayed

    if isinstance(family, TimeSeries):
        raise ValueError("A series needs all its steps in memory. Pass `data.compute()`.")
    lengths, data = partitions.lengths, partitions.data
    if not any(lengths or ()):
        raise ValueError("`data` is empty: no partition has a row.")
    assert lengths is not None
    # One row shows what the answer looks like. It also spares workers the fitted rows.
    family = family.with_table(family.one_row)
    is_frame = not hasattr(data, "numblocks")
    blank = np.zeros((1, len(partitions.columns)))
    row = dict(zip(partitions.columns, blank.T, strict=True)) if is_frame else blank
    matched_columns(row, family.table.columns)
    template = query(family.with_table(family.table), draws, False)
    work = delayed(partial(_answer, query, family, draws))
    answers = {i: work(i, block) for i, block in enumerate(partitions.blocks) if lengths[i]}
    variables = {}
    for name, like in template.items():
        shapes = {i: (lengths[i], *like.shape[1:]) for i in answers}
        parts = [da.from_delayed(answers[i][name], shapes[i], like.dtype) for i in answers]
        variables[name] = like.dims, da.concatenate(parts)
    answer = xr.Dataset(variables, template.drop_dims(OBS).coords, template.attrs)
    if not is_frame:
        return answer
    labels = data.index.to_dask_array(lengths=lengths)
    return answer.assign_coords(xr.Coordinates({OBS: (OBS, labels)}, indexes={}))


def _answer(
    query: Query, family: Family, draws: Floats, position: int, block: Any
) -> dict[Any, Any]:
    with naming("Partition", position):
        on_block = family.with_data(block)
    return {name: array.values for name, array in query(on_block, draws, False).items()}
