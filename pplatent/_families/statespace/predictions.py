"""Each step given the steps before it, averaged over draws."""

import numpy as np
import xarray as xr

from pplatent._blocks.cells import summarise
from pplatent._data.table import FEATURE, TIME
from pplatent._families.statespace.engine import Engine
from pplatent._families.statespace.queries import MIXTURES, PREDICTIONS
from pplatent._model.family import SUMMARY
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.student import NODES
from pplatent._progress import Progress

CELLS_AT_ONCE = 20_000


def predictions(
    engine: Engine, draws: Floats, steps: Ints, tail: float, progressbar: bool
) -> xr.Dataset:
    """The SUMMARY of some of the engine's steps."""
    kind, parts = (MIXTURES, NODES) if engine.structure.is_student else (PREDICTIONS, 1)
    width = engine.series.values.shape[1]
    out, each = np.empty((4, len(steps), width)), max(CELLS_AT_ONCE // (width * parts), 1)
    with Progress("Predicting", progressbar) as progress:
        for first in range(0, len(steps), each):
            own = steps[first : first + each]
            summary = summarise(engine.forward(kind, own), parts, draws, len(own) * width, tail)
            out[:, first : first + each] = summary.reshape(4, len(own), width)
            progress.update(first + len(own), len(steps))
    arrays = {name: ((TIME, FEATURE), part) for name, part in zip(SUMMARY, out, strict=True)}
    return xr.Dataset(arrays, attrs={"n_draws": len(draws)})
