"""An emission that changes with time. Its changing entries are kept among the regressors."""

from dataclasses import replace
from typing import Any

import numpy as np

from pplatent._data.reading import label_text
from pplatent._data.series import Panel, one_for_each_series, read_panel
from pplatent._data.table import Table
from pplatent._families.statespace.matrices import as_numbers
from pplatent._numerics.arrays import Floats


def is_varying(emission: Any) -> bool:
    """An array with three axes, or a list of them. A result's matrix by draw is none."""
    first = emission[0] if isinstance(emission, list) and emission else None
    is_drawn = "draw" in getattr(emission, "dims", ())
    return not is_drawn and 3 in (getattr(emission, "ndim", 0), getattr(first, "ndim", 0))


def read_varying(
    emission: Any, data: Any, panel: Panel, states: list[Any] | None
) -> tuple[Panel, Floats, list[list[int]]]:
    """The panel with those entries in its exog, the emission with ones there, and the drivers."""
    given = emission if isinstance(emission, list) else [emission]
    parts, columns = [as_numbers("emission", part) for part in given], panel.table.columns
    shapes = [(len(own), len(columns), parts[0].shape[-1]) for own in one_for_each_series(data)]
    if (found := [part.shape for part in parts]) != shapes:
        raise ValueError(
            "An `emission` that changes with time must be (rows, columns, states), for each "
            f"series. That is {str(shapes)[1:-1]:.80} here, not {str(found)[1:-1]:.80}."
        )
    whole = np.concatenate(parts)
    if (np.isnan(whole) != np.isnan(whole[0])).any():
        raise ValueError(
            "An entry of `emission` must be NaN in every row, to be learned, or in none. Fill in "
            "the unknown ones; any number will do where the data are missing."
        )
    d, s = np.nonzero(np.ptp(whole, axis=0) > 0)
    if not len(d):
        return panel, whole[0], []
    varying = [part[:, d, s] for part in parts]
    known = read_panel(data, varying if len(parts) > 1 else varying[0]).exog
    assert known is not None
    labels = range(whole.shape[2]) if states is None or len(states) != whole.shape[2] else states
    names = [f"emission[{columns[i]}, {labels[j]}]" for i, j in zip(d, s, strict=True)]
    values, first, fixed = known.values, 0, whole[0].copy()
    if panel.exog is not None:
        values, first = np.c_[panel.exog.values, values], len(panel.exog.columns)
        names = [*label_text(panel.exog.columns), *names]
    fixed[d, s] = 1.0
    exog = Table(values, np.array(names), known.rows)
    return replace(panel, exog=exog), fixed, np.c_[d, s, first + np.arange(len(d))].tolist()
