"""Findings count components from zero, and are shown with the components' own labels."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pplatent._arguments import quoted

_NUMBERED = re.compile(r"^((?:Component|Source)s? )(\d+(?:, \d+)*)\b")


def with_names(text: str, labels: NDArray[Any]) -> str:
    def named(match: re.Match[str]) -> str:
        return match[1] + quoted(labels[np.array(match[2].split(", "), int)], len(labels))

    return _NUMBERED.sub(named, text) if len(labels) else text
