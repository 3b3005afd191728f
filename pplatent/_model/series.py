"""A family whose rows are steps in time."""

from abc import abstractmethod
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._data.calendars import Calendar
from pplatent._data.continuing import earlier_steps, with_earlier
from pplatent._data.folds import Fold, forward_folds
from pplatent._data.panels import constants_of, exog_name, new_panel
from pplatent._data.series import Panel
from pplatent._data.table import FEATURE, REGRESSOR, SERIES, TIME, Table
from pplatent._model.family import Family
from pplatent._model.marginal import MarginalFamily
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned
from pplatent._pymc.bridge import Tensor, constant_value

_WORK_FOR_A_QUERY, _FEWEST_DRAWS = 2e10, 100


def regressors_in(variable: Tensor, n_steps: int, options: dict[str, Any]) -> Floats | None:
    """As `pm.set_data` has left them. None if they are random."""
    if (values := constant_value(variable)) is None:
        return None
    if values.shape != (wanted := (n_steps, len(options["regressors"]))):
        raise ValueError(
            f"The regressors have the shape {values.shape}, and the series needs {wanted}. For "
            "later steps, pass them to `forecast`."
        )
    return np.array(values, np.float64, order="C")


class TimeSeries(MarginalFamily):
    """Its options and constants are those of `_data/panels.py`: the series lie end to end."""

    row_dim = TIME
    constant_dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "exog": (TIME, REGRESSOR),
        "lengths": (SERIES,),
    }

    def affordable(self, parameters: Vectors) -> Floats:
        """All draws, or on a long series evenly spaced ones."""
        most = max(_FEWEST_DRAWS, int(_WORK_FOR_A_QUERY / self.pass_cost))
        return evenly_thinned(parameters, most)

    # Steps

    @cached_property
    def exog(self) -> Floats:
        return self.constants.get(exog_name(self.options), np.zeros((len(self.table.values), 0)))

    @cached_property
    def starts(self) -> Ints:
        if self.constants["lengths"].sum() != len(self.table.values):
            raise ValueError(
                "This result was cut along `time` or `series`. Query the whole one, and cut the "
                "answer or pass the shorter series as `data`."
            )
        return np.r_[0, np.cumsum(self.constants["lengths"])].astype(np.int64)

    @cached_property
    def all_steps(self) -> tuple[Floats, Floats, Ints]:
        """The values, regressors and starts, with any fitted steps that lead up to new rows."""
        return with_earlier(self.table.values, self.exog, self.starts, self.constants)

    @cached_property
    def places(self) -> Ints:
        """Where the table's rows are among `all_steps`."""
        earlier = self.all_steps[2][1:] - self.starts[1:]
        return np.arange(len(self.table.values)) + np.repeat(earlier, np.diff(self.starts))

    @property
    def row_coords(self) -> dict[str, Any]:
        lengths = np.diff(self.starts)
        numbers = {SERIES: (TIME, np.repeat(np.arange(len(lengths)), lengths))}
        return super().row_coords | (numbers if len(lengths) > 1 else {})

    @property
    def longest(self) -> slice:
        number = np.diff(self.starts).argmax()
        return slice(self.starts[number], self.starts[number + 1])

    @property
    def simulated_coords(self) -> dict[str, NDArray[Any]]:
        """The axes of what `simulate` gives: the first counts the series, and has no labels."""
        labels = self.table.row_labels[self.longest]
        return {SERIES: np.arange(1), TIME: labels, FEATURE: self.table.columns}

    def on(self, table: Table, constants: dict[str, Floats], **options: Any) -> Self:
        own = self.options | options, self.given_prior, self.constants | constants
        return type(self)(table, *own)

    def with_table(self, table: Table) -> Self:
        return self.on(table, {})

    def with_data(self, data: Any) -> Self:
        panel = new_panel(data, self.table.columns, self.options, self.levels)
        exog = Table(self.exog, np.array(self.options["regressors"]))
        calendar = Calendar(**self.options["calendar"])
        own = Panel(self.table, np.diff(self.starts), exog, calendar, [])
        constants = constants_of(panel, self.options) | earlier_steps(own, panel)
        return self.on(panel.table, constants, calendar=vars(panel.calendar))

    def reporting(self, names: Collection[str]) -> Family:
        """The family whose `layout` takes in those of a result's variables that queries need."""
        return self

    # Comparing models

    def afresh(self, steps: Bools) -> Self:
        """On the first steps of each series alone, with default priors that have seen no others."""
        table, lengths = self.table, np.add.reduceat(steps.astype(float), self.starts[:-1])
        labels = None if table.rows is None else table.rows[steps]
        constants = self.constants | {"lengths": lengths}
        constants |= {exog_name(self.options): self.exog[steps]} if self.exog.size else {}
        shorter = Table(table.values[steps], table.columns, labels)
        return type(self)(shorter, self.options, None, constants)

    def folds(self, count: int) -> list[Fold]:
        """Each scores steps that come after all those that it fits."""
        return forward_folds(self.table, self.starts, count)

    def by_series(self, frame: pd.DataFrame, kept: Bools) -> Any:
        """The kept steps as a factory takes them, undated since they are already lined up."""
        spans = map(slice, self.starts[:-1], self.starts[1:])
        parts = [frame.iloc[span][kept[span]].reset_index(drop=True) for span in spans]
        return parts if len(parts) > 1 else parts[0]

    def with_rows_of(self, other: Family) -> Self:
        names = "lengths", exog_name(self.options)
        return self.on(other.table, {n: v for n, v in other.constants.items() if n in names})

    @abstractmethod
    def unscored_steps(self, parameters: Floats) -> Bools:
        """Those whose density is no test of the model, such as the steps under a wide start."""

    @abstractmethod
    def start_correction(self, parameters: Floats) -> float:
        """What the BIC's log-likelihood and the ELBO must gain, to be free of those steps."""

    def gain_from_averaging(self, unscored: Bools, terms: Floats, units: Floats) -> float:
        """That of scoring each cell of some steps as the other cells score on average.

        Were those steps left out, a model with fewer terms would gain or lose by the units. The
        average is taken with each column in its own unit.
        """
        seen = ~np.isnan(self.table.values)
        terms = terms + seen @ np.log(units)
        if not (seen[~unscored].any() and np.isfinite(terms).all()):
            return 0.0
        share = seen[unscored].sum() / seen[~unscored].sum()
        return float(terms[~unscored].sum() * share - terms[unscored].sum())

    # Queries

    @abstractmethod
    def left_out_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        """log p(row | all other rows), for LOO. These must never be summed."""

    @abstractmethod
    def future_summary(
        self, parameters: Vectors, rows: Ints, tail: float, progressbar: bool
    ) -> xr.Dataset:
        """The unlabelled SUMMARY of rows that follow every observed one of their series."""

    @abstractmethod
    def draw_future(self, parameters: Floats, rows: Ints, rng: Generator) -> Floats:
        """Those rows, (S, rows, D), drawn jointly under each of the parameter vectors."""

    @abstractmethod
    def one_step_errors(
        self, parameters: Vectors, tail: float, rng: Generator, progressbar: bool
    ) -> xr.Dataset:
        """The unlabelled SUMMARY of each row given those before, with `residuals`' errors."""

    @abstractmethod
    def draw_paths(self, parameters: Floats, rng: Generator) -> xr.DataArray:
        """The latents of the table's rows, (sample, time, ...), under each parameter vector."""

    def is_settled(self, sd: Floats) -> Bools:
        """Which one-step predictions (T, D), with these sds, owe nothing to a wide start."""
        return np.ones(sd.shape, bool)
