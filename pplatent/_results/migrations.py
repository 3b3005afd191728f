"""Bring a result that an earlier release saved up to today's format. The file is never changed."""

import json
from collections.abc import Callable

import xarray as xr

from pplatent._results.building import FORMAT_VERSION


def _keep_wide_start(result: xr.DataTree) -> None:
    """In format 1 no state of `state_space` had a stationary start or was held stable."""
    if result.attrs.get("family") == "state_space":
        options = json.loads(result.attrs["options"]) | {"stationary_states": []}
        result.attrs["options"] = json.dumps(options)


# For each format, the steps that turn it into the next. Each edits a shallow copy in place.
_STEPS: dict[int, list[Callable[[xr.DataTree], None]]] = {
    1: [
        _keep_wide_start,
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
