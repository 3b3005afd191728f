"""New rows that follow a fitted series: which they are, and the steps that lead up to them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pplatent._arguments import within_memory
from pplatent._data.calendars import Calendar, shown
from pplatent._data.series import Panel
from pplatent._findings import warn
from pplatent._numerics.arrays import Floats, Ints

# Among a family's constants: the steps before each series, values then regressors, and how many.
EARLIER, EARLIER_LENGTHS = "earlier", "earlier_lengths"
_ALONE = "To take them as a new series, pass data.reset_index(drop=True)."


@dataclass(frozen=True)
class _Stretch:
    """One series. `cells` (T, D + E) has its values, and then its regressors."""

    calendar: Calendar
    times: pd.Index
    cells: Floats
    n_columns: int

    @classmethod
    def each_in(cls, panel: Panel) -> list["_Stretch"]:
        table, times = panel.table, panel.calendar.local(panel.table.row_labels)
        cells = table.values if panel.exog is None else np.c_[table.values, panel.exog.values]
        ends = np.cumsum(panel.lengths)
        spans = map(slice, ends - panel.lengths, ends)
        return [cls(panel.calendar, times[at], cells[at], len(table.columns)) for at in spans]

    def step_of(self, new: "_Stretch") -> int | None:
        """How many steps after this one's first the other begins, if it does so on one clock."""
        calendar, times, first = self.calendar, self.times, new.times[:1]
        dated = isinstance(times, pd.DatetimeIndex)
        if None in (calendar.step, new.calendar.step) or dated != (first.dtype.kind == "M"):
            return None
        are_positions = not dated and new.calendar.name is None
        if are_positions and (
            first[0] == 0 or (len(new.times) > 1 and new.calendar.step != calendar.step)
        ):
            return None
        if dated and (times.tz is None) != (first.tz is None):
            if first.tz_localize(None)[0] <= times[-1:].tz_localize(None)[0]:
                return None
            raise ValueError(
                "The new rows are dated after the fitted series, but only one of the two has a "
                f"time zone. Index them alike. {_ALONE}"
            )
        first = first.tz_convert(times.tz) if dated and times.tz is not None else first
        if first[0] <= times[0]:
            return None
        filled = calendar.fill(times[:1].append(first))
        if filled is None and first[0] > times[-1] and not are_positions:
            raise ValueError(
                f"The new rows begin at {shown(first[0])}, after the fitted series but off its "
                f"calendar, whose step is {calendar.step!r}. Correct their dates. {_ALONE}"
            )
        return None if filled is None else int(filled[1][-1])

    def leading_up_to(self, new: "_Stretch") -> Floats | None:
        """The steps before the other's, if that goes past this one and never contradicts it."""
        if (first := self.step_of(new)) is None:
            return None
        own, theirs = self.cells[first:, : self.n_columns], new.cells[:, : self.n_columns]
        repeated = np.isclose(own[: len(theirs)], theirs[: len(own)], 1e-12, 0)
        repeated |= np.isnan(own[: len(theirs)] + theirs[: len(own)])
        if not (repeated.all() and np.isnan(own[len(theirs) - 1 :]).all()):
            return None
        within_memory("The gap before the new rows", first * self.cells.shape[1], _ALONE)
        earlier = np.full((first, self.cells.shape[1]), np.nan)
        earlier[: len(self.cells)] = self.cells[:first]
        return earlier


def earlier_steps(fitted: Panel, new: Panel) -> dict[str, Floats]:
    """Equally many series are paired in order. A lone fitted one may lead up to any number."""
    pasts, stretches = _Stretch.each_in(fitted), _Stretch.each_in(new)
    if len(pasts) in (1, len(stretches)):
        pairs = zip(pasts * (len(stretches) // len(pasts)), stretches, strict=True)
        found = [past.leading_up_to(stretch) for past, stretch in pairs]
    else:
        found = [None] * len(stretches)
        latest = max(pasts, key=lambda past: past.times[-1]) if fitted.calendar.step else pasts[0]
        if any((latest.step_of(own) or 0) >= len(latest.times) for own in stretches):
            warn(
                f"The new rows come after the {len(pasts):,} fitted series, but do not say which "
                "they continue, so they begin at the initial state. To continue, pass a list with "
                f"one for each series, in the fitted order. {_ALONE}"
            )
    parts = [pasts[0].cells[:0] if steps is None else steps for steps in found]
    return {
        EARLIER: np.concatenate(parts),
        EARLIER_LENGTHS: np.array([len(p) for p in parts], float),
    }


def with_earlier(
    values: Floats, exog: Floats, starts: Ints, constants: dict[str, Floats]
) -> tuple[Floats, Floats, Ints]:
    """The same three, with the steps that lead up to each series."""
    if not len(earlier := constants.get(EARLIER, np.empty(0))):
        return values, exog, starts
    counts, width = constants[EARLIER_LENGTHS].astype(np.int64), values.shape[1]
    at = np.repeat(starts[:-1], counts)
    return (
        np.insert(values, at, earlier[:, :width], axis=0),
        np.insert(exog, at, earlier[:, width:], axis=0),
        starts + np.r_[0, np.cumsum(counts)],
    )
