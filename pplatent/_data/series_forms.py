"""Where the rows of a user's series went, once they were sorted and their gaps filled."""

from dataclasses import replace
from typing import Any

import numpy as np

from pplatent._data.form import Form
from pplatent._data.reading import as_frame, positions_of
from pplatent._data.series import Panel, indexed_by_date, one_for_each_series
from pplatent._data.times import as_times


def with_form(panel: Panel, data: Any) -> Panel:
    """The panel that was read from `data`, with the Form that `imputations` gives back."""
    given = one_for_each_series(data)
    frames = [as_frame(indexed_by_date(part)[0]) for part in given]
    steps, labels = [], panel.table.row_labels
    for frame, end, length in zip(frames, np.cumsum(panel.lengths), panel.lengths, strict=True):
        own, times = np.arange(end - length, end), as_times(frame.index)
        if length > 1 and (times is not None or len(frame) < length):
            wanted = panel.calendar.stored([frame.index if times is None else times])
            own = own[
                positions_of(np.arange(len(frame)) if wanted is None else wanted, labels[own])
            ]
        steps.append(own)
    form = replace(
        Form.of(given[0], frames[0]),
        indexes=tuple(frame.index for frame in frames),
        steps=tuple(steps),
        is_list=given[0] is not data,
    )
    return replace(panel, table=replace(panel.table, form=form))
