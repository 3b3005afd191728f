"""How firmly to hold a network at its start: the weight decay that predicts held-out rows best."""

import math
from collections.abc import Iterator

import numpy as np

from pplatent._numerics.arrays import Floats

# Precisions of a Gaussian prior about the starting parameters, tried from the firmest.
PENALTIES = (100.0, 20.0, 4.0, 1.0, 0.2)
# This leaves the network as it began.
FIRMEST = 1e5
HELD_OUT_SHARE = 0.25
# With this many rows for each parameter, overfitting costs under a hundredth of a nat a row.
AMPLE_ROWS = 100
_SLIGHT_LOSS = 0.05

type Scores = tuple[Floats, float]


def best_penalty(start: Scores, path: Iterator[Scores | None]) -> float:
    """The penalty whose gain over the start, less one standard error, is greatest.

    Scores are the held-out rows' log densities, and the standard error that they share. `path`
    gives them for each of PENALTIES in turn, and is left once they have clearly begun to fall.
    """
    best, best_scores, surest_gain = FIRMEST, start, 0.0
    for penalty, scores in zip(PENALTIES, path, strict=True):
        if scores is None:
            break
        gain, error = _gain(scores, start)
        if gain - error > surest_gain:
            best, best_scores, surest_gain = penalty, scores, gain - error
        gain, error = _gain(scores, best_scores)
        if gain < -2 * error - _SLIGHT_LOSS:
            break
    return best


def _gain(scores: Scores, other: Scores) -> tuple[float, float]:
    """For each row on average, with its standard error."""
    gains = scores[0] - other[0]
    return float(gains.mean()), math.hypot(gains.std() / np.sqrt(len(gains)), scores[1], other[1])
