"""A Kalman filter to feed one observation at a time."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._arguments import quoted, whole_number
from pplatent._data.reading import plain_labels, read_new_rows
from pplatent._families.statespace import matrices
from pplatent._families.statespace.binding import INVALID, Binding
from pplatent._families.statespace.checks import check_size
from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.labelled import by_label
from pplatent._families.statespace.series_queries import state_space_subject
from pplatent._families.statespace.system import System
from pplatent._numerics.arrays import Floats


class KalmanFilter:
    """Track the states of a known system live, in constant memory.

    The filter begins at the first step, before its observation: call `update`, then `predict` to
    move to the next step, and so on. For a step with no observation, just `predict` again. Two
    updates in a row are two independent readings of the same state.

    The arguments are those of `state_space`, with nothing left to learn. See also `from_result`.
    A filter can be pickled, and copied to look ahead without moving it.

    Attributes
    ----------
    log_likelihood
        Of all observations so far.
    """

    def __init__(
        self,
        transition: Any,
        emission: Any,
        state_cov: Any,
        obs_cov: Any,
        initial_mean: Any,
        initial_cov: Any,
        intercept: Any = 0.0,
    ) -> None:
        arguments = {
            "initial_mean": initial_mean,
            "initial_cov": initial_cov,
            "transition": transition,
            "state_cov": state_cov,
            "emission": emission,
            "intercept": intercept,
            "obs_cov": obs_cov,
        }
        arguments = by_label(arguments, None, None)
        emission = arguments["emission"]
        labels = plain_labels(emission.index) if isinstance(emission, pd.DataFrame) else None
        given = {n: matrices.as_numbers(n, value) for n, value in arguments.items()}
        if unknown := [name for name, value in given.items() if np.isnan(value).any()]:
            raise ValueError(
                f"{quoted(unknown)} must be known, with no NaN. To learn entries, fit a "
                "`state_space` model and use KalmanFilter.from_result."
            )
        size = matrices.count_states(given, 1) or 1
        check_size(size, "Use fewer.")
        columns = size if given["emission"].ndim == 0 else max(given["emission"].size // size, 1)
        shapes = matrices.shapes(size, columns)
        shaped = {name: matrices.shaped(name, value, shapes[name]) for name, value in given.items()}
        noise = shaped["obs_cov"]
        noise = noise if np.triu(noise, 1).any() else np.diag(noise)[None].copy()
        system = System(
            shaped["initial_mean"][:, None].copy(),
            shaped["initial_cov"],
            shaped["transition"],
            shaped["state_cov"],
            np.column_stack([shaped["emission"], shaped["intercept"]]).copy(),
            noise,
            np.zeros((0, 3), np.int64),
            np.zeros(0),
        )
        self._begin(system, np.arange(columns) if labels is None else labels, [])

    def _begin(self, system: System, columns: Any, regressors: list[str]) -> None:
        self._filter, self._columns, self._regressors = Filter.of(system), columns, regressors
        if not self._filter.load():
            raise ValueError(INVALID)
        self._filter.begin()
        self._size, self._is_updated, self.log_likelihood = len(system.transition), False, 0.0

    @classmethod
    def from_result(
        cls, result: xr.DataTree, *, draw: int | None = None, resume: bool = True
    ) -> Self:
        """A filter with a result's parameters.

        Parameters
        ----------
        draw
            Which draw, counted through the chains in turn. By default it is the posterior mean,
            so the filter leaves out the parameters' uncertainty.
        resume
            Stand at the last step of the last fitted series, having seen it, so that `predict`
            comes next. Otherwise stand at the initial state, for a new series.
        """
        family, draws = state_space_subject(result, None, "KalmanFilter.from_result")
        if family.structure.is_student:
            raise ValueError(
                "A Kalman filter needs Gaussian noise. To follow a series with Student's t, pass "
                "its new rows as the `data` of `latents` or `forecast`."
            )
        if draw is not None and whole_number("draw", draw, 0) >= len(draws):
            raise ValueError(f"`draw` must be below the number of draws, {len(draws):,}.")
        binding, tracker = Binding.of(family.engine.structure), cls.__new__(cls)
        if not binding.read(draws[:].mean(axis=0) if draw is None else draws[draw]):
            raise ValueError(
                "The mean of the transition's draws is not stationary. Choose a `draw`."
            )
        tracker._begin(binding.system, family.table.columns, family.options["regressors"])
        for t in range(family.starts[-2], family.starts[-1] if resume else 0):
            if tracker._is_updated:
                tracker.predict()
            tracker._condition(family.table.values[t], family.exog[t])
        return tracker

    def __getstate__(self) -> dict[str, Any]:
        """The kernels' structs hold addresses, so only their contents travel."""
        kalman, contents = self._filter, dict[str, Any]()
        for field in fields(Filter)[1:]:
            value = getattr(kalman, field.name)
            is_array = isinstance(value, np.ndarray)
            contents[field.name] = value.copy() if is_array else kalman.peek(field.name)
        system = [getattr(kalman.system, name) for name in (field.name for field in fields(System))]
        return vars(self) | {"_filter": (system, contents)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        system, contents = state["_filter"]
        vars(self).update(state, _filter=Filter(System(*system), **contents))

    @property
    def mean(self) -> Floats:
        """(S), the mean of the state at the present step."""
        return self._filter.mean[: self._size].copy()

    @property
    def cov(self) -> Floats:
        """(S, S), its covariance."""
        kalman, size = self._filter, self._size
        wide = kalman.wide[: int(kalman.peek("n_wide")), :size]
        cov: Floats = (kalman.cov if self._is_updated else kalman.predicted)[:size, :size]
        return (cov + cov.T) / 2 + wide.T @ wide

    def predict(self, steps: int = 1) -> Self:
        """Move on by that many steps."""
        for _ in range(whole_number("steps", steps)):
            if not self._is_updated:
                self._filter.errors[:] = np.nan
                self._filter.update()
            self._filter.predict()
            self._is_updated = False
        return self

    def update(self, observation: Any, exog: Any = None) -> float:
        """Take in this step's values (D), NaN if missing, and return their log density."""
        return self._condition(_row(observation, self._columns, "observation"), self._known(exog))

    def expected(self, exog: Any = None) -> tuple[Floats, Floats]:
        """The mean (D) and covariance (D, D) of a reading at this step, with its noise."""
        system, known = self._filter.system, self._known(exog)
        (d, s, e), observation = system.drivers.T, system.observation.copy()
        observation[d, s] = known[e]
        emission, noise = observation[:, : self._size], system.obs_cov
        mean = observation @ np.r_[self.mean, 1.0, known]
        return mean, emission @ self.cov @ emission.T + (
            noise if len(noise) > 1 else np.diag(noise[0])
        )

    def _known(self, exog: Any) -> Floats:
        if (exog is None) == bool(self._regressors):
            need = (
                f"needs `exog`: {quoted(self._regressors)}"
                if self._regressors
                else "takes no `exog`"
            )
            raise ValueError(f"This filter {need}.")
        values = np.zeros(0) if exog is None else _row(exog, np.array(self._regressors), "exog")
        if np.isnan(values).any():
            raise ValueError("`exog` must be known. If it is not, skip this step with `predict`.")
        return values

    def _condition(self, row: Floats, exog: Floats) -> float:
        kalman, size = self._filter, self._size
        if self._is_updated:
            kalman.read_again()
        kalman.aim(np.ascontiguousarray(exog), 0)
        offsets = kalman.system.observation[:, size:]
        kalman.errors[:] = row - offsets[:, 0] - offsets[:, 1:] @ exog
        log_density, self._is_updated = kalman.update() + 0.0, True
        self.log_likelihood += log_density
        return log_density


def _row(values: Any, columns: Any, name: str) -> Floats:
    if isinstance(values, xr.DataArray) and values.ndim == 1 and values.dims[0] in values.indexes:
        values = values.to_series()
    if isinstance(values, pd.Series) and np.isin(columns, values.index).all():
        values = values.to_frame().T
    if isinstance(values, Mapping | pd.Series | pd.DataFrame):
        row = read_new_rows(values, columns).values
    else:
        cells = np.ma.ravel(values) if np.ma.isMaskedArray(values) else np.ravel(values)
        if cells.dtype.kind == "O":
            cells = np.array([np.nan if cell is None or cell is pd.NA else cell for cell in cells])
        row = np.ma.filled(cells.astype(float), np.nan) if cells.dtype.kind in "iufb" else cells[:0]
    if row.size != len(columns) or np.isinf(row).any():
        raise ValueError(
            f"`{name}` must hold {len(columns)} finite number{'s' * (len(columns) > 1)} or NaN, "
            f"for {quoted(columns)}; got {values!r:.60}."
        )
    return row.ravel()
