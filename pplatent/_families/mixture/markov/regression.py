"""Gaussian columns that follow their own past, and regressors, with coefficients by component."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from pplatent._arguments import quoted, within_memory
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.transforms.entrywise import Standardised
from pplatent._data.mixed import GAUSSIAN
from pplatent._data.table import COMPONENT, REGRESSOR, Table
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._families.mixture.emissions.registry import emissions_of
from pplatent._families.mixture.markov.regression_kernels import Regressions, RegressionUpdates
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Bools, Floats, Ints, aligned_zeros
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._pymc.bridge import Tensor

AR, COEFFICIENTS, INTERCEPT, AR_LAG = "ar", "coefficients", "intercept", "ar_lag"
TERMS, CELLS = "terms", "cell_moments"
_COEFFICIENT_SPREAD = 2.0


def has_regression(options: dict[str, Any]) -> bool:
    return bool(options[AR] or options["regressors"])


def gaussian_columns(options: dict[str, Any]) -> Ints:
    return np.flatnonzero(np.array(options["likelihood"]) == GAUSSIAN)


def step_numbers(starts: Ints) -> Ints:
    """Each step's number within its series."""
    return np.arange(starts[-1]) - np.repeat(starts[:-1], np.diff(starts))


def terms_of(cells: Floats, exog: Floats, starts: Ints, order: int) -> Floats:
    """(T, order D + E): the cells at each lag, and then the regressors; NaN where unknown."""
    numbers = step_numbers(starts)[:, None]
    lags = (np.where(numbers < lag, np.nan, np.roll(cells, lag, 0)) for lag in range(1, order + 1))
    return np.hstack([*lags, exog])


def with_terms(
    table: Table, exog: Floats, starts: Ints, options: dict[str, Any]
) -> tuple[Table, Bools]:
    """The table whose covariates are the centred terms, and the steps at which one is unknown.

    Their Gaussian cells are made missing, so the likelihood is conditional on them.
    """
    if not has_regression(options):
        return table, np.zeros(len(table.values), bool)
    own, values = gaussian_columns(options), table.values.copy()
    terms = terms_of(values[:, own], exog, starts, options[AR]) - options["centres"]
    is_unknown = np.isnan(terms).any(axis=1)
    values[np.ix_(is_unknown, own)] = np.nan
    return replace(table, values=values, covariates=np.nan_to_num(terms)), is_unknown


def cell_moments(table: Table, options: dict[str, Any]) -> list[list[float]]:
    """The Gaussian columns' means and sds, for a missing cell that no equation explains."""
    summary = table.summary.of_columns(gaussian_columns(options))
    return [summary.mean.tolist(), summary.sd.tolist()]


def centres_and_spreads(table: Table, exog: Floats, options: dict[str, Any]) -> dict[str, Any]:
    """The options that hold the terms' means and sds, and the cells'."""
    cells = table.summary.of_columns(gaussian_columns(options))
    known = Table(exog[table.informative], np.arange(exog.shape[1])).summary
    each = {"centres": (cells.mean, known.mean), "spreads": (cells.sd, known.sd)}
    return {CELLS: cell_moments(table, options)} | {
        name: np.r_[np.tile(own, options[AR]), more].tolist() for name, (own, more) in each.items()
    }


def markov_emissions(table: Table, options: dict[str, Any]) -> list[Emission]:
    emissions = emissions_of(table, options)
    if has_regression(options):
        emissions[0] = RegressionEmission(table, emissions[0].columns, options)
    return emissions


class RegressionEmission(GaussianEmission):
    """A step's mean is means + slopes (terms - centres). The covariates hold that difference."""

    @property
    def names(self) -> tuple[str, ...]:
        own = [AR] * bool(self.options[AR]) + [COEFFICIENTS] * bool(self.options["regressors"])
        return *super().names, *own

    @property
    def is_joint(self) -> bool:
        return True

    def slopes(self, values: Mapping[str, Any], xp: Any = np) -> Any:
        """(..., K, D, terms), in NumPy or PyTensor."""
        lags = [values[AR][..., lag, :, :] for lag in range(self.options[AR])]
        return xp.concatenate(lags + [values[n] for n in self.names if n == COEFFICIENTS], axis=-1)

    def _by_name(self, slopes: Floats) -> dict[str, Floats]:
        """The inverse, for (D, terms)."""
        size, order = len(self.columns), self.options[AR]
        lags = slopes[:, : order * size].reshape(size, order, size).swapaxes(0, 1)
        own = {AR: lags, COEFFICIENTS: slopes[:, order * size :]}
        return {name: own[name] for name in self.names[2:]}

    @cached_property
    def _slope_units(self) -> dict[str, Floats]:
        return self._by_name(self.unit[:, None] / np.array(self.options["spreads"]))

    # The model

    def check(self) -> None:
        size, terms = len(self.columns), self.whole.covariates
        assert terms is not None
        within_memory(
            f"A regression of {size} columns on {terms.shape[1]} terms",
            20 * self.count * (size * (1 + terms.shape[1])) ** 2,
            "Use fewer columns, lags or regressors.",
        )
        least = self.count * (2 + terms.shape[1])
        if (usable := np.count_nonzero(self.table.informative)) < least:
            raise ValueError(
                f"Too few steps: {self.count} regressions on {terms.shape[1]} terms need {least}, "
                f"and {usable} have all their lags. Lower `ar` or `n_components`."
            )
        super().check()
        names = np.array(self.options["regressors"])
        known = terms[self.table.informative, terms.shape[1] - len(names) :]
        known = np.c_[np.ones(len(known)), known / (np.abs(known).max(axis=0, initial=0) + 1e-300)]
        if (is_spare := np.abs(np.diag(np.linalg.qr(known, "r")))[1:] < 1e-8).any():
            raise ValueError(
                f"In `exog`, {quoted(names[is_spare])} is constant, or a linear function of other "
                "columns. Drop it: each component has an intercept already."
            )

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        lags = {AR_LAG: 1 + np.arange(self.options[AR]), self._dim + "_": self.table.columns}
        names = np.array(self.options["regressors"])
        return (
            super().coords
            | (lags if self.options[AR] else {})
            | ({REGRESSOR: names} if len(names) else {})
        )

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        dims = {AR: (AR_LAG, self._dim, self._dim + "_"), COEFFICIENTS: (self._dim, REGRESSOR)}
        return super().parameters | {
            name: Parameter(
                (COMPONENT, *dims[name]),
                (self.count, *unit.shape),
                pm.Normal,
                Standardised(unit, 0 * unit),
            )
            for name, unit in self._slope_units.items()
        }

    @property
    def default_prior(self) -> Hyperparameters:
        own = {}
        for name, unit in self._slope_units.items():
            sigma = np.broadcast_to(
                unit * (1 if name == AR else _COEFFICIENT_SPREAD), self.parameters[name].shape
            )
            own[name] = {"mu": 0 * sigma, "sigma": sigma}
        return super().default_prior | own

    def log_density(self, cells: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        """`values` hold the centred TERMS too."""
        shifts = pt.tensordot(values[TERMS], self.slopes(values, pt), (1, 2))
        return super().log_density(cells, {**values, "means": values["means"] + shifts})

    # Inference

    @property
    def _width(self) -> int:
        return 1 + len(self.options["centres"])

    @property
    def statistics(self) -> dict[str, tuple[int, ...]]:
        count, size, width = self.count, len(self.columns), self._width
        return super().statistics | {
            "cross": (count, size, width),
            "gram": (count, width, width),
            "absent_gram": (count, size * (not self.shape.dense), width, width),
        }

    def cost(self, n_rows: int) -> float:
        size, width = len(self.columns), self._width
        own = n_rows * width * (size + width / 4) + (size * width) ** 3
        return super().cost(n_rows) + self.count * own

    def tiles(self, table: Table, keep: Bools | bool) -> Tiles:
        tiles = super().tiles(table, keep)
        assert table.covariates is not None
        rows = np.zeros((len(tiles.values) * TILE, self._width))
        rows[: len(tiles.source)] = np.c_[
            np.ones(len(tiles.source)), table.covariates[tiles.source]
        ]
        vars(tiles)["regressors"] = own = aligned_zeros(len(tiles.values), self._width, TILE)
        own[:] = rows.reshape(-1, TILE, self._width).mT
        return tiles

    def _weights(self, values: Mapping[str, Any]) -> NDArray[Any]:
        return np.concatenate([values["means"][..., None], self.slopes(values)], axis=-1)

    def workspace(self, tiles: Tiles, values: Floats, statistics: Floats, goal: Goal | None) -> Any:
        *_, cross, gram, absent = Layout(self.statistics).split(statistics).values()
        private = replace(tiles, values=aligned_zeros(*tiles.values.shape))
        own = super().workspace(
            private, values, statistics[: -cross.size - gram.size - absent.size], goal
        )
        slots = self._weights(self.layout.split(np.arange(float(len(values))))).astype(
            np.int64, "C"
        )
        precision, scatter = (
            part.reshape(len(part), len(self.columns), -1) for part in (own.precision, own.scatter)
        )
        sums = precision, scatter, cross, gram, absent
        return Regressions(own, tiles, vars(tiles)["regressors"], values, slots, *sums, 0)

    def _weighted(self, workspace: Any, counts: Floats) -> Any:
        return super()._weighted(workspace.gaussians, counts)

    def updates(
        self,
        workspace: Any,
        counts: Floats,
        prior: Hyperparameters,
        goal: Goal | None,
        names: Collection[str],
        update: Overrelaxation,
    ) -> list[Struct]:
        others = super().updates(workspace, counts, prior, goal, set(names) - {"means"}, update)
        moves = {name: np.full(part.shape, name in names) for name, part in self.parameters.items()}
        if not (free := self._weights(moves)[0].ravel()).any():
            return others
        means, zeros = self.priors(prior)[0], np.zeros((self.count, len(self.columns)))
        mean = self._weights({n: prior[n]["mu"] for n in self.names[2:]} | {"means": means.mean})
        diagonal = self._weights(
            {n: prior[n]["sigma"] ** -2 for n in self.names[2:]} | {"means": zeros}
        )
        precision = diagonal.reshape(self.count, -1, 1) * np.eye(len(free))
        own = (
            means.precision
            if self.shape.dense
            else means.precision[..., None] * np.eye(len(self.columns))
        )
        precision[:, :: self._width, :: self._width] = own
        joint = RegressionUpdates(
            workspace,
            np.argwhere(free.reshape(-1, self._width)).copy("C"),
            mean.reshape(self.count, -1)[:, free].copy("C"),
            (precision[:, free][..., free] * (goal is not Goal.LIKELIHOOD)).copy("C"),
            update,
            shift=np.zeros(mean.shape[1:]),
            matrix=np.zeros((free.sum(),) * 2),
            step=np.zeros(free.sum()),
            noise=np.zeros(free.sum()),
        )
        return [joint, *others]

    @cached_property
    def _least_squares(self) -> tuple[Floats, Floats]:
        """One regression for all steps: W (D, Q), and its errors (T, D)."""
        assert self.whole.covariates is not None
        values = self.table.values
        design = np.c_[np.ones(len(values)), self.whole.covariates / self.options["spreads"]]
        seen = ~np.isnan(values.T)
        weights = np.array([np.linalg.lstsq(design[at], x[at])[0] for x, at in zip(values.T, seen)])
        return weights / np.r_[1.0, self.options["spreads"]], values - design @ weights.T

    @property
    def pooled(self) -> dict[str, Floats]:
        return super().pooled | self._by_name(self._least_squares[0][:, 1:])

    @property
    def units(self) -> dict[str, Floats]:
        return super().units | self._slope_units

    def points(self) -> Floats:
        """The errors of one regression, the cells, and the errors' products with the terms."""
        assert self.whole.covariates is not None
        errors, terms = self._least_squares[1], self.whole.covariates / self.options["spreads"]
        errors = np.nan_to_num(errors / (np.nanstd(errors, axis=0) + 1e-300))
        return np.c_[errors, super().points(), errors[:, :1] * terms]

    def features(self, draws: Draws) -> list[tuple[Floats, Floats | float]]:
        parts, slopes = super().features(draws), self.slopes(draws) * self.options["spreads"]
        variances = np.broadcast_to(np.asarray(parts[0][1])[..., None], slopes.shape)
        flat = (*slopes.shape[:2], -1)
        return [*parts, (slopes.reshape(flat), variances.reshape(flat))]

    def unsound(self, values: Draws, rows: Floats) -> list[int]:
        """A regression fits as many rows exactly as it has terms."""
        return super().unsound(values, np.maximum(rows - self._width + 1, 1e-6))

    # Queries

    def _means_at(self, draws: Draws, d: int, rows: slice) -> Floats:
        assert self.whole.covariates is not None
        shifts = self.whole.covariates[rows] @ self.slopes(draws)[:, :, d].mT
        return np.asarray(super()._means_at(draws, d, rows) + shifts)
