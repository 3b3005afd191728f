"""What a result keeps in place of rows that were never in memory."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
import xarray as xr

from pplatent._data.covariates import COVARIATE, COVARIATES, distinct_covariates
from pplatent._data.digest import Digest
from pplatent._data.held import Held
from pplatent._data.partitions import Partitions
from pplatent._data.reading import plain_labels
from pplatent._data.table import FEATURE, ColumnSummary, Table
from pplatent._findings import Finding
from pplatent._model.summed import Summed
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors
from pplatent._results.table_findings import table_findings

SUMMARY, STATISTICS = "data_summary", "statistics"
_PATTERN, _PATTERN_WEIGHT = "covariate_pattern", "covariate_weight"
_FITS = ("em", "map", "vb")
_COUNTS = ("n_rows", "n_informative", "total_weight")
# Condensed rows are kept only while they are a few patterns' worth.
_MOST_PATTERNS_KEPT = 16


@dataclass
class _Rows:
    """Keeps a result's Dask data alive, from a variable's `encoding`.

    xarray hands that on to every copy and slice of the result, and writes none of it to a file.
    """

    partitions: Partitions

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> Any:
        """Nor does a pickle hold the rows."""
        return str, ()


# A result names its rows, so that it finds them when reopened too, if this process still has them.
_BY_NAME: WeakValueDictionary[str, _Rows] = WeakValueDictionary()


def attach_summary(result: xr.DataTree, family: Summed, parameters: Vectors) -> None:
    """The family's findings need rows, so they are made now, on those that stand in for all."""
    digest, source = family.table.digest, family.table.source
    method = result.attrs["method"]
    found = family.findings(parameters, method != "em")
    attrs = {"findings": json.dumps(found + table_findings(family, method not in _FITS))}
    by_column = {name: (FEATURE, value.copy()) for name, value in digest.summary._asdict().items()}
    counts = {name: getattr(digest, name) for name in _COUNTS}
    group = xr.Dataset(by_column | counts, {FEATURE: digest.columns}, attrs)
    if COVARIATE in family.coords:
        rows = distinct_covariates(digest.stand_in)
        group = group.assign_coords({COVARIATE: family.coords[COVARIATE]})
        group[COVARIATES] = (_PATTERN, COVARIATE), rows.values
        group[_PATTERN_WEIGHT] = _PATTERN, rows.weights
    if isinstance(source, Partitions):
        group.attrs["source"] = name = source.name
        group["n_rows"].encoding["rows"] = _BY_NAME.setdefault(name, _Rows(source))
    result[SUMMARY] = group


def stored_digest(group: xr.Dataset) -> Digest:
    summary = ColumnSummary(*(np.array(group[name].values) for name in ColumnSummary._fields))
    counts = (group[name].item() for name in _COUNTS)
    digest = Digest(plain_labels(group.indexes[FEATURE]), summary, *counts)
    if COVARIATES not in group:
        return digest
    cells = np.array(group[COVARIATES].transpose(_PATTERN, COVARIATE).values, order="C")
    rows = Table(cells, group[COVARIATE].values, None, np.array(group[_PATTERN_WEIGHT].values))
    return replace(digest, covariates=rows)


def stored_findings(result: xr.DataTree) -> list[Finding]:
    return [Finding(*finding) for finding in json.loads(result[SUMMARY].attrs["findings"])]


def fitted_partitions(result: xr.DataTree) -> Partitions | None:
    name = result[SUMMARY].attrs.get("source", "") if SUMMARY in result.children else ""
    rows = _BY_NAME.get(name)
    return None if rows is None else rows.partitions


def statistics_group(family: Summed, parameters: Floats) -> xr.Dataset:
    """What `fit_stream` needs to go on from a fit."""
    short = family.table.digest.condensed
    most = _MOST_PATTERNS_KEPT * (len(family.table.columns) + 1)
    if short is not None and short.covariates is None and len(short.values) <= most:
        rows = ("row", FEATURE), short.values.copy()
        weights = "row", short.weights.copy()
        return xr.Dataset({"rows": rows, "row_weights": weights}, {FEATURE: short.columns})
    held = family.held_at(parameters)
    arrays = family.sums_of(family).layout.split(held.statistics) | {"origin": held.origin}
    named = {
        name: ([f"{name}_dim_{axis}" for axis in range(array.ndim)], array)
        for name, array in arrays.items()
    }
    return xr.Dataset(named | {"entropy": held.entropy})


def stored_statistics(group: xr.Dataset, family: Summed) -> Held | Table:
    table = family.table
    group = group.transpose(..., FEATURE, missing_dims="ignore")
    arrays = {str(name): np.array(array.values, order="C") for name, array in group.items()}
    if "rows" in arrays:
        return Table(arrays["rows"], table.columns, row_weights=arrays["row_weights"])
    statistics, entropy = family.sums_of(family).layout.join(arrays), float(arrays["entropy"])
    return Held(arrays["origin"], statistics, entropy, table.total_weight, table.summary.weight)
