"""Columns that were rounded to a step, and `dequantize`, which undoes the ties."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._arguments import Seed, number_between, quoted
from pplatent._data.reading import as_frame, plain_labels, read_table
from pplatent._findings import warn
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress

_MOST_DECIMALS = 6
# Fewer distinct values than this share a wider step too easily by chance.
_ENOUGH_FOR_A_DIVISOR = 5
_OFF_STEP = 1e-3


class Lattice(NamedTuple):
    """Each column was rounded to origin + a multiple of its step; a step of zero means not."""

    origins: Floats
    steps: Floats

    def rounded(self, values: Floats) -> Floats:
        steps = np.where(self.steps > 0, self.steps, 1)
        nearest = self.origins + steps * np.round((values - self.origins) / steps)
        return np.where(self.steps > 0, nearest, values)

    def redrawn(self, values: Floats, rng: Generator) -> Floats:
        """Rows (N, D), each moved to a uniform point of the box that it lies in."""
        if not self.steps.any():
            return values
        return self.rounded(values) + self.steps * rng.uniform(-0.5, 0.5, values.shape)

    def log_volumes(self, values: Floats) -> Floats:
        """Of each row's box, over its observed cells."""
        volumes: Floats = ~np.isnan(values) @ np.log(np.where(self.steps > 0, self.steps, 1))
        return volumes


def step_of(column: Floats) -> float:
    """The step that the values were rounded to, or zero if there seems to be none."""
    values = np.unique(column[~np.isnan(column)])
    if not len(values):
        return 0.0
    for scale in 10.0 ** np.arange(_MOST_DECIMALS + 1):
        scaled = values * scale
        # The tolerance lets in decimals that have passed through single precision.
        close = np.abs(scaled - np.round(scaled)) <= np.minimum(2e-7 * np.abs(scaled), 0.01)
        if close.all() and np.abs(scaled).max() < 2**52:
            gaps = np.diff(np.round(scaled).astype(np.int64))
            return float(
                (np.gcd.reduce(gaps) if len(values) >= _ENOUGH_FOR_A_DIVISOR else 1) / scale
            )
    if len(values) < 3:
        return 0.0
    span = values[-1] - values[0]
    step = span / np.round(span / np.diff(values).min())
    return float(step) if span < 1e6 * step and _lies_on(values, step) else 0.0


def _lies_on(values: Floats, step: float) -> bool:
    counts = (values - values.min()) / step
    return bool((np.abs(counts - np.round(counts)) < _OFF_STEP).all())


class _Noised(NamedTuple):
    origin: float
    step: float
    values: Floats


class Dequantized(pd.DataFrame):
    """A DataFrame that remembers which of its columns `dequantize` added noise to."""

    _metadata: ClassVar[list[str]] = ["_noised"]
    _noised: Mapping[str, _Noised] = {}

    @property
    def _constructor(self) -> type["Dequantized"]:
        return Dequantized

    @property
    def steps(self) -> pd.Series:
        """The width of each column's noise; zero for one that has none."""
        return pd.Series(lattice_of(self, plain_labels(self.columns)).steps, self.columns)

    @classmethod
    def on(cls, frame: pd.DataFrame, lattice: Lattice) -> "Dequantized":
        """Mark a frame whose noise has been added."""
        marked = cls(frame)
        marked._noised = {
            str(name): _Noised(origin, step, frame.iloc[:, d].to_numpy(np.float64, copy=True))
            for d, (name, origin, step) in enumerate(zip(plain_labels(frame.columns), *lattice))
            if step
        }
        return marked


def lattice_of(data: Any, columns: NDArray[Any]) -> Lattice:
    """What `dequantize` did to these columns. Rows may have been dropped or moved since."""
    lattice, changed = Lattice(*np.zeros((2, len(columns)))), []
    if isinstance(data, Dequantized):
        places = {str(name): at for at, name in enumerate(plain_labels(data.columns))}
        for d, name in enumerate(map(str, columns)):
            if name in places and (noised := data._noised.get(name)) is not None:
                if data.iloc[:, places[name]].dropna().isin(noised.values).all():
                    lattice.origins[d], lattice.steps[d] = noised.origin, noised.step
                else:
                    changed.append(columns[d])
    if changed:
        warn(
            f"Column {quoted(changed)} was changed after `dequantize`, so its noise cannot be "
            "redrawn, and stays as it is. Call `dequantize` last.",
            UserWarning,
        )
    return lattice


def dequantize(
    data: Any,
    step: float | Mapping[Any, float] | None = None,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Dequantized:
    """Spread each rounded value uniformly over its step, from half a step below to half above.

    A density fitted to repeated values can gain without limit by collapsing onto them; fitted to
    these, it cannot. `neural_latent` and `energy` redraw the noise on every pass of training, and
    other models take it as it stands. `discrete_bound` scores any of them on the rounded values.

    Parameters
    ----------
    data
        A table. Missing cells, and columns of booleans, text or categories, are left as they are.
    step
        One for all numeric columns, or a dict for some, which leaves the others alone. By default
        each column's is read from its values, and a column with none is left alone.

    Returns
    -------
    pandas.DataFrame
        A copy with the noise added, whose attribute `steps` gives each column's step.
    """
    if isinstance(data, Dequantized) and data._noised:
        raise ValueError("`data` is dequantized already. For fresh noise, pass the original table.")
    frame = pd.DataFrame(as_frame(data).infer_objects(), copy=True)
    numeric = np.flatnonzero([kind.kind in "iuf" for kind in frame.dtypes])
    if not len(numeric):
        raise ValueError("`data` has no numeric column. Convert some with `pd.to_numeric`.")
    table, lattice = read_table(frame.iloc[:, numeric]), Lattice(*np.zeros((2, frame.shape[1])))
    step = step.to_dict() if isinstance(step, pd.Series) else step
    names = frame.columns[numeric]
    if isinstance(step, Mapping) and (unknown := [name for name in step if name not in names]):
        raise ValueError(
            f"`step` names {quoted(unknown)}; the numeric columns are {quoted(names)}."
        )
    rng = np.random.default_rng(random_seed)
    with Progress("Dequantizing", progressbar) as progress:
        for d, name, column in zip(numeric, names, table.values.T, strict=True):
            seen = column[~np.isnan(column)]
            if width := len(seen) and _width(step, name, seen):
                lattice.origins[d], lattice.steps[d] = seen.min(), width
                frame.isetitem(d, column + width * rng.uniform(-0.5, 0.5, len(column)))
            progress.update(int(d) + 1, int(numeric[-1]) + 1)
    if not lattice.steps.any():
        raise ValueError("No column of `data` is rounded to a step, so there is nothing to undo.")
    return Dequantized.on(frame, lattice)


def _width(step: Any, name: Any, seen: Floats) -> float:
    if step is None:
        return step_of(seen)
    given = step.get(name, 0) if isinstance(step, Mapping) else step
    width = number_between("step", given, 0, np.inf, closed=True)
    if width and not _lies_on(seen, width):
        raise ValueError(
            f"The values of column {quoted([name])} are not whole steps of {width:g} apart. Give "
            "the step that they were rounded to, or name only the rounded columns in a dict."
        )
    return width
