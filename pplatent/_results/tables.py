"""The tables of `select` and `compare_samplers`, which carry each row's result."""

from collections import UserDict
from collections.abc import Mapping
from typing import Any, Self

import pandas as pd
import xarray as xr

from pplatent._arguments import quoted


def with_results(table: pd.DataFrame, results: Mapping[Any, xr.DataTree]) -> pd.DataFrame:
    if _mixed_columns(table.index.to_frame(index=False)):
        table = _MixedLabels(table)
    table.attrs["results"] = _Results(results)
    return table


class _Results(UserDict[Any, xr.DataTree], dict[Any, xr.DataTree]):  # type: ignore[misc]
    """pandas copies and compares `attrs` at every operation, and writes them to Parquet as JSON.

    Draws are too large for any of that. So copies share the results, which lie in `data`, and the
    dict that JSON sees stays empty.
    """

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __eq__(self, other: object) -> bool:
        return self is other

    def __reduce__(self) -> Any:
        return type(self), (self.data,)

    def __repr__(self) -> str:
        return f"<results of {quoted(self)}>"


class _MixedLabels(pd.DataFrame):
    """A table with labels such as "None" and 12 side by side, which Parquet has no type for."""

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def to_parquet(self, *args: Any, **kwargs: Any) -> Any:
        """As pandas', with those labels as text."""
        plain = pd.DataFrame(self).astype(dict.fromkeys(_mixed_columns(self), str))
        levels = self.index.to_frame(index=False)
        if mixed := _mixed_columns(levels):
            labels = pd.MultiIndex.from_frame(levels.astype(dict.fromkeys(mixed, str)))
            plain.index = labels if labels.nlevels > 1 else labels.get_level_values(0)
        plain.attrs = self.attrs
        return plain.to_parquet(*args, **kwargs)


def _mixed_columns(frame: pd.DataFrame) -> list[Any]:
    kinds = {name: set(map(type, column.dropna())) for name, column in frame.items()}
    return [name for name, own in kinds.items() if len(own) > 1]
