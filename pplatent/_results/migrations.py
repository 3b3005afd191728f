"""Bring a result that an earlier release saved up to today's format. The file is never changed."""

import json
from collections.abc import Callable

import numpy as np
import xarray as xr

from pplatent._results.building import FORMAT_VERSION, ORDER, STEP
from pplatent._results.joined import first_runs


def _record_order_of_steps(result: xr.DataTree) -> None:
    """Format 1 kept no order, but on a calendar the labels of each series rose."""
    calendar = json.loads(result.attrs.get("options", "{}")).get("calendar", {})
    if calendar.get("step") is None or not {"observed_data", "constant_data"} <= {*result.children}:
        return
    times = result["observed_data"].to_dataset()["time"].values
    lengths = first_runs(result["constant_data"].to_dataset())["lengths"]
    if lengths.sum() != times.size:  # it was cut, which the family says
        return
    if lengths.size == 1:
        result[ORDER] = xr.Dataset({STEP: ("time", times.argsort().argsort())}, {"time": times})
        return
    ends = lengths.sortby("series").values.cumsum().astype(int)
    if any((own[1:] <= own[:-1]).any() for own in np.split(times, ends[:-1])):
        raise ValueError(
            "This result's series were reordered along `time`, and cannot be told apart. Query it "
            "as it was saved, and sort the answer."
        )


def _keep_wide_start(result: xr.DataTree) -> None:
    """In format 1 no state of `state_space` had a stationary start or was held stable."""
    if result.attrs.get("family") == "state_space":
        options = json.loads(result.attrs["options"]) | {"stationary_states": []}
        result.attrs["options"] = json.dumps(options)


# For each format, the steps that turn it into the next. Each edits a shallow copy in place.
_STEPS: dict[int, list[Callable[[xr.DataTree], None]]] = {
    1: [
        _keep_wide_start,
        _record_order_of_steps,
    ],
}


def migrated(result: xr.DataTree) -> xr.DataTree:
    """The result itself if it is current, or else a copy that shares its arrays."""
    saved = int(result.attrs.get("format_version", FORMAT_VERSION))
    if saved >= FORMAT_VERSION:
        return result
    copy = result.copy()
    for version in range(saved, FORMAT_VERSION):
        for step in _STEPS[version]:
            step(copy)
    copy.attrs["format_version"] = FORMAT_VERSION
    return copy
