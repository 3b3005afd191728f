"""Which labels of a series' rows are times, and which only look as if they had an order."""

import numpy as np
import pandas as pd

from pplatent._arguments import quoted

_MONTHS = "january february march april may june july august september october november december"
_DAYS = "monday tuesday wednesday thursday friday saturday sunday"
_NAMES = "|".join(f"{name}|{name[:3]}" for name in f"{_MONTHS} {_DAYS} sept".split())
_PART_OF_A_DATE = rf"(?<![a-z])(?:{_NAMES})(?![a-z])|(?<!\d)(?:1[5-9]|2[01])\d\d(?!\d)|\d[/.:-]\d"
# A year, then a quarter, a month or a week, or a month and a day.
_DATE_CODE = r"(?:1[5-9]|2[01])\d\d(?:[1-4]|0[1-9]|[1-4]\d|5[0-3]|(?:0[1-9]|1[0-2])[0-3]\d)"
_OFFSET = r"(?:Z|[+-]\d\d:?\d\d)$"
_LABELS_EXAMINED = 1000
# A stray label, such as "Total", must not hide what the others are.
_MOST = 0.75
_AS_GIVEN = "take the rows as consecutive steps with data.reset_index(drop=True)"


def as_times(index: pd.Index) -> pd.Index | None:
    """The index as dates or numbers, or None if it does not say when each row was.

    Whole numbers count as times only if the index has a name: sorting a table scrambles the
    unnamed positions that pandas gave its rows.
    """
    if isinstance(index, pd.MultiIndex):
        raise ValueError(
            f"The index has several levels, {quoted(index.names)}. Make it one of dates, and pass "
            "separate series as a list of tables."
        )
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(index.to_numpy(), name=index.name)
    if index.inferred_type in ("integer", "floating", "timedelta"):
        index = index.infer_objects()
    if isinstance(index, pd.TimedeltaIndex):
        return index.total_seconds().rename("seconds")
    if index.inferred_type == "string" and not index.hasnans and _are_years(index):
        return index.astype(np.int64).rename(index.name or "year")
    if are_row_numbers(index):
        return None
    if index.dtype.kind in "iuf":
        whole = index.dtype.kind != "f" and not index.hasnans
        return index.astype(np.int64 if whole else np.float64)
    return as_dates(index)


def are_row_numbers(index: pd.Index) -> bool:
    return index.name is None and index.dtype.kind in "iu" and not index.hasnans


def _are_years(text: pd.Index) -> bool:
    return bool(text.str.fullmatch(r"[12][0-9]{3}").all())


def as_dates(index: pd.Index) -> pd.DatetimeIndex | None:
    """Periods count as their first moments. Text is read only if its form is unambiguous."""
    if index.dtype.kind == "M":
        return pd.DatetimeIndex(index)
    present = index.dropna()
    is_text = present.inferred_type == "string" and len(present) > 0
    if is_text and present.str.fullmatch(r"\d{4}-?Q[1-4]").all():
        index = pd.PeriodIndex(index, freq="Q")
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if is_text and present.str.match(r"\d{4}-\d\d").mean() >= _MOST:
        return _iso_dates(index, present)
    return pd.DatetimeIndex(index) if present.inferred_type in ("datetime", "date") else None


def _iso_dates(index: pd.Index, present: pd.Index) -> pd.DatetimeIndex:
    """An offset names no zone to step in, so whole local days drop theirs and others become UTC."""
    text, zoned = index, bool(present.str.contains(rf":\d\d(?:\.\d+)?{_OFFSET}").any())
    if zoned and not present.str.contains(r"(?:Z|\+00:?00)$").all():
        clocks = present.str.replace(_OFFSET, "", regex=True)
        if clocks.is_unique and len(clocks) > 1 and clocks.str[10:].nunique() == 1:
            text, zoned = index.str.replace(_OFFSET, "", regex=True), False
    dates = pd.to_datetime(text, format="ISO8601", utc=zoned, errors="coerce")
    if len(faulty := index[dates.isna() & index.notna()]):
        raise ValueError(
            f"The labels look like dates, but {quoted(faulty[:1])} is not one. Correct it, or "
            f"{_AS_GIVEN}."
        )
    return dates


def refuse_unread_order(index: pd.Index) -> None:
    """Labels that have an order of their own may run backwards or skip steps unseen."""
    present = index.dropna()
    if present.dtype.kind in "iu":
        _refuse_coded_dates(present)
    elif len(present) > 1 and as_times(index) is None and _look_ordered(present):
        _refuse(present)


def _refuse(labels: pd.Index) -> None:
    raise ValueError(
        f"Labels such as {quoted(labels[:1])} look like dates or numbered steps, in a form that is "
        "not read without being told. Convert them with pd.to_datetime(..., format=...) or to "
        f"named numbers, or {_AS_GIVEN}."
    )


def _refuse_coded_dates(numbers: pd.Index) -> None:
    if (np.diff(numbers.to_numpy(np.int64)) == 1).all():
        return
    if numbers[:_LABELS_EXAMINED].astype(str).str.fullmatch(_DATE_CODE).all():
        _refuse(numbers)
    are_years = are_row_numbers(numbers) and 1500 < numbers.min() <= numbers.max() < 2200
    if are_years and not (numbers.is_monotonic_increasing and numbers.is_unique):
        raise ValueError(
            "The index looks like years, but has no name and does not rise. Name it, as in "
            f"data.rename_axis('year'), or {_AS_GIVEN}."
        )


def _look_ordered(labels: pd.Index) -> bool:
    text = pd.Series([str(label).lower() for label in labels[:_LABELS_EXAMINED]], dtype=object)
    forms = text.str.replace(r"\d+(?:st|nd|rd|th)?", "0", regex=True)
    if forms.nunique() == 1 and forms[0].count("0") == 1:
        # One number that counts the rows, as in "t1" and "t2", confirms the order given.
        counts = pd.Index(labels.map(str)).str.extract(r"(\d+)", expand=False).astype(float)
        return bool((np.diff(counts) != 1).any())
    alike = forms[forms.str.contains("0")].value_counts().to_numpy().max(initial=0) / len(text)
    return bool(max(alike, text.str.contains(_PART_OF_A_DATE).mean()) >= _MOST)
