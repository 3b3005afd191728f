"""A measurement model's groups, which a table holds as covariates."""

from typing import Any

import pandas as pd

from pplatent._arguments import quoted
from pplatent._data.covariates import Design
from pplatent._data.mixed import coded
from pplatent._data.reading import label_text, plain_labels
from pplatent._numerics.arrays import Floats

_UNSEEN_GROUP = "No fitted row is of that group. Drop such rows, or fit again with them."


class _Groups(Design):
    """Its refusals speak of groups, since the user gave no covariate."""

    def matrix(self, frame: pd.DataFrame) -> Floats:
        frame = frame.set_axis(label_text(plain_labels(frame.columns)), axis=1)
        name, remedy = quoted(self.columns), f"one of {quoted(self.levels[0])}"
        if self.columns[0] not in frame.columns:
            raise ValueError(f"These rows lack their group. Add the column {name}, with {remedy}.")
        if (gaps := frame[self.columns].isna().to_numpy().any(axis=1)).any():
            raise ValueError(
                f"The group in column {name} is missing, first in row "
                f"{quoted([frame.index[gaps.argmax()]])}. Drop such rows, or give each {remedy}."
            )
        coded(frame[self.columns], self.levels, remedy=_UNSEEN_GROUP)
        return super().matrix(frame)


def design_of(options: dict[str, Any]) -> Design | None:
    """An intercept, and a dummy for each group but the first."""
    if "groups" not in options:
        return None
    return _Groups([options["group_column"]], [options["groups"]], [], [], [])
