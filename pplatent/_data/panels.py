"""How a panel of series is kept among a family's options and constants."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._data.calendars import Calendar
from pplatent._data.mixed import Levels
from pplatent._data.reading import as_frame, label_text, row_labels
from pplatent._data.series import (
    Panel,
    check_known,
    indexed_by_date,
    one_for_each_series,
    read_panel,
)
from pplatent._data.series_forms import with_form
from pplatent._data.table import Table
from pplatent._findings import without_diagnostic_warnings
from pplatent._numerics.arrays import Floats


def options_of(panel: Panel, explicit_latents: Any = False) -> dict[str, Any]:
    names = np.array([]) if panel.exog is None else panel.exog.columns
    return {
        "explicit_latents": bool(explicit_latents),
        "calendar": vars(panel.calendar),
        "remarks": panel.remarks,
        "regressors": (names if names.dtype.kind in "iu" else label_text(names)).tolist(),
    }


def dated(labels: Any, lengths: Floats) -> tuple[NDArray[Any] | None, dict[str, Any]]:
    """The stored labels and the options of series whose rows must be taken as they stand."""
    index = pd.RangeIndex(int(lengths.sum())) if labels is None else pd.Index(labels)
    steps = pd.Series(np.arange(len(index), dtype=float), index)
    ends = np.cumsum(lengths).astype(int)
    parts = [steps.iloc[end - int(length) : end] for end, length in zip(ends, lengths, strict=True)]
    with suppress(ValueError), without_diagnostic_warnings():
        if np.array_equal((panel := read_panel(parts)).table.values[:, 0], steps):
            return panel.table.rows, options_of(panel)
    remark = "The rows' labels are not evenly spaced and in order, so forecasts are only numbered."
    return row_labels(index), options_of(
        Panel(Table(np.empty((0, 0)), np.empty(0)), ends, None, Calendar(), [remark])
    )


def exog_name(options: dict[str, Any]) -> str:
    """Their constant's. If some drive the emission, `regressor` no longer labels them all."""
    return "inputs" if options.get("drivers") else "exog"


def constants_of(panel: Panel, options: dict[str, Any]) -> dict[str, Floats]:
    constants = {"lengths": panel.lengths.astype(np.float64)}
    return constants if panel.exog is None else constants | {exog_name(options): panel.exog.values}


def new_panel(
    data: Any, columns: NDArray[Any], options: dict[str, Any], levels: Levels = ()
) -> Panel:
    """New series for a fitted model, whose regressors are among their columns."""
    calendar, regressors = Calendar(**options["calendar"]), np.array(options["regressors"])
    if not len(regressors):
        return with_form(read_panel(data, None, columns, calendar, levels), data)
    names = np.r_[label_text(columns), label_text(regressors)]
    for part in one_for_each_series(data):
        if as_frame(indexed_by_date(part)[0]).shape[1] < len(names):
            raise ValueError(
                "This model has regressors, so new data must hold them too, in columns after the "
                f"series': {quoted(regressors)}."
            )
    # Names that repeat, as those of two arrays or of a column and its lag do, cannot be matched.
    wanted = names if pd.Index(names).is_unique else np.arange(len(names))
    both, count = read_panel(data, None, wanted, calendar, levels), len(columns)
    table = Table(both.table.values[:, :count].copy(), columns, both.table.rows)
    exog = Table(both.table.values[:, count:].copy(), regressors, both.table.rows)
    check_known(exog, both.calendar, table.informative)
    return with_form(Panel(table, both.lengths, exog, both.calendar, both.remarks), data)
