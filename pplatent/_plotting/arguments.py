"""What a plot is asked to show: which result, columns and components, and how wide a band."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from pplatent._arguments import number_between, quoted, whole_number
from pplatent._data.reading import label_text, plain_labels
from pplatent._model.family import Family
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats, Ints


def refusal(needed: str, family: Family) -> ValueError:
    others = " For a series, see `plots.states`, `plots.forecast` and `plots.residuals`."
    return ValueError(
        f"This plot needs a result of {needed}, not of `{family.name}`."
        + others * isinstance(family, TimeSeries)
    )


def column_positions(columns: NDArray[Any], names: Sequence[Any]) -> list[int]:
    positions = []
    for name in names:
        # A result holds labels of mixed or unusual types as text.
        found = label_text(columns) == label_text(plain_labels([name]))[0]
        if not found.any():
            found = pd.Index(columns).isin([name])
        if not found.any():
            raise ValueError(f"There is no column {quoted([name])}. Choose from {quoted(columns)}.")
        positions.append(int(found.argmax()))
    return positions


def chosen_columns(
    names: NDArray[Any], strengths: Floats, features: Any, most: int
) -> tuple[Ints, list[str]]:
    """The named `features`, or else each factor's strongest in turn; and what to say about it."""
    most = whole_number("max_features", most)
    if features is not None:
        named = list(dict.fromkeys(column_positions(names, listed(features))))
        if not named:
            raise ValueError("`features` must name at least one column.")
        return np.array(named), []
    if len(strengths) <= most:
        return np.arange(len(strengths)), []
    ranked = np.argsort(-np.abs(strengths), axis=0, kind="stable")[:most].ravel()
    columns = np.sort(list(dict.fromkeys(ranked))[:most])
    return columns, [f"Showing the {most:,} of {len(strengths):,} columns that load most."]


def chosen_components(components: Any, count: int, most: int, names: Any = ()) -> list[int]:
    """Their numbers, from those or from their `names`; the first `most` by default."""
    if components is None:
        return list(range(min(count, most)))
    numbers = {name: k for k, name in enumerate(np.asarray(names).tolist())}
    chosen = [numbers.get(k, k) if isinstance(k, str | Integral) else k for k in listed(components)]
    valid = all(isinstance(k, Integral) and 0 <= int(k) < count for k in chosen)
    if not (valid and chosen and len(set(chosen)) == len(chosen)):
        named = f", or names from {quoted(names)}" * (list(numbers) != list(range(len(numbers))))
        raise ValueError(
            f"`components` must be different whole numbers from 0 to {count - 1}{named}, not "
            f"{components!r}."
        )
    return [int(k) for k in chosen]


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def half_width(ci_prob: float) -> float:
    """Of a normal interval, in standard deviations."""
    return float(ndtri((1 + number_between("ci_prob", ci_prob, 0, 1)) / 2))
