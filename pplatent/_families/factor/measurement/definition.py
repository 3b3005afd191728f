"""What a measurement model is: its variables, their default priors, and its PyMC likelihood."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from scipy.special import ndtri

from pplatent._arguments import quoted, within_memory
from pplatent._blocks.parameter import Hyperparameters, Parameter
from pplatent._blocks.priors.constrained import Ascending, Correlations
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.priors.patterns import PartlyFixed
from pplatent._blocks.priors.reciprocal_wald import ReciprocalWald
from pplatent._blocks.transforms.ascending import LogGaps
from pplatent._blocks.transforms.correlation import CorrelationCholesky, FisherZ
from pplatent._blocks.transforms.entrywise import (
    FreeEntries,
    FreeVariances,
    LogVariance,
    SoftVariance,
    Standardised,
)
from pplatent._data.coding import Coding
from pplatent._data.covariates import COVARIATE, COVARIATES
from pplatent._data.mixed import as_categories, checked_codes
from pplatent._data.reading import plain_labels
from pplatent._data.table import COMPONENT, FEATURE, OBS, Table
from pplatent._families.factor.common import FactorModel
from pplatent._families.factor.family import FactorAnalysisFamily
from pplatent._families.factor.measurement.distribution import MeasurementRV, structure_of
from pplatent._families.factor.measurement.groups import design_of
from pplatent._families.factor.measurement.rows import groups_of
from pplatent._families.factor.measurement.structure import GROUP, PAIR, THRESHOLD
from pplatent._model.family import OBSERVED, GraphReading
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.student import DF_PRIOR, TYPICAL_DF
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

# The sd of an ordinal column's response, if half of its variance is common.
_RESPONSE_SD = 2**0.5
# The priors' scales, where the noise or the first group's factors set the unit.
_ORDINAL_LOADING, _THRESHOLD, _RELATIVE, _LEAST_RELATIVE_VARIANCE = 2.0, 5.0, 2.0, 0.05
# For Student's t, scales are measured without what lies this many interdecile ranges out.
_WILD_RANGES = 2.0
_UNSEEN_LEVEL = (
    "Set such cells to NaN, or make the column an ordered pd.Categorical with all its levels and "
    "use `sample`: a point fit cannot place a level that no row has."
)


class MeasurementDefinition(FactorModel):
    """The options are those of `Structure`."""

    constant_dims = {COVARIATES: (OBS, COVARIATE)}  # noqa: RUF012
    # Of a point fit, the `used_levels` of the fitted rows. No other level has an estimate.
    _estimated_levels: dict[int, Bools] | None = None

    # Rows

    @classmethod
    def labels_in(cls, options: dict[str, Any]) -> dict[str, NDArray[Any]]:
        return {COVARIATE: design.terms} if (design := design_of(options)) else {}

    @property
    def coding(self) -> Coding:
        columns, levels = self.table.columns, self.structure.levels
        are_counts = np.zeros(len(columns), bool)
        return Coding(columns, levels, are_counts, design_of(self.options), _UNSEEN_LEVEL)

    @property
    def level_codes(self) -> Floats:
        """A group with thresholds of its own has levels of its own."""
        groups = groups_of(self.table) * self.structure.is_by_group("thresholds")
        return super().level_codes * self.structure.n_groups + groups[:, None]

    @property
    def one_row(self) -> Table:
        first = self.table.take(slice(1))
        return replace(first, values=self.table.summary.lowest[None].copy())

    def with_table(self, table: Table) -> Self:
        """New rows may be too few to set the coordinates, which queries never use."""
        other = super().with_table(table)
        other.parameters, other.structure = self.parameters, self.structure
        other._estimated_levels = self._estimated_levels
        return other

    def as_point_fit(self) -> Self:
        other = copy(self)
        other._estimated_levels = self.used_levels
        return other

    def with_data(self, data: Any) -> Self:
        other = super().with_data(data)
        table, groups = other.table, groups_of(other.table)
        for d, used in (self._estimated_levels or {}).items():
            rows = np.flatnonzero(~np.isnan(table.values[:, d]))
            if len(rows := rows[~used[groups[rows], table.values[rows, d].astype(int)]]):
                level = self.structure.levels[d][int(table.values[rows[0], d])]
                whose = " of its group" * self.structure.is_by_group("thresholds")
                raise ValueError(
                    f"Column {quoted(table.columns[[d]])} has the level {quoted([level])} in row "
                    f"{quoted([table.row_labels[rows[0]]])}. No fitted row{whose} has it, so a "
                    "point fit cannot place its thresholds. Use `sample`, which averages over "
                    "them, or set such cells to NaN."
                )
        return other

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        kept, by_row = self.table.take(np.flatnonzero(weights)), super().factory_input(weights)[1]
        if design := design_of(self.options):
            labels = pd.Categorical.from_codes(groups_of(kept), design.levels[0])
            by_row["groups"] = pd.Series(labels, name=design.columns[0])
        return as_categories(kept, self.structure.levels, ordered=True), by_row

    @cached_property
    def shares_below(self) -> Floats:
        """(T): the share of cells below each threshold, with half a row added to each level."""
        table, shares = self.table, [np.zeros(0)]
        for d in np.flatnonzero(self.structure.is_ordinal):
            seen, size = ~np.isnan(table.values[:, d]), len(self.structure.levels[d])
            counts = np.bincount(table.values[seen, d].astype(int), table.weights[seen], size) + 0.5
            shares.append(counts.cumsum()[:-1] / counts.sum())
        return np.concatenate(shares)

    @cached_property
    def used_levels(self) -> dict[int, Bools]:
        """(G, levels) by ordinal column: whether any row with the group's thresholds has it."""
        structure, table, found = self.structure, self.table, {}
        groups = groups_of(table)
        for d in np.flatnonzero(structure.is_ordinal).tolist():
            rows = table.informative & ~np.isnan(table.values[:, d])
            used = np.zeros((structure.n_groups, len(structure.levels[d])), bool)
            used[groups[rows], table.values[rows, d].astype(int)] = True
            found[d] = used if structure.is_by_group("thresholds") else used | used.any(axis=0)
        return found

    def level_scores(self, d: int) -> Floats:
        """The mean of a standard normal response at each of an ordinal column's levels."""
        shares = np.r_[0, self.shares_below[self.structure.owners == d], 1]
        heights = np.exp(-0.5 * ndtri(shares) ** 2) / np.sqrt(2 * np.pi)
        return np.asarray(-np.diff(heights) / np.diff(shares))

    @cached_property
    def gaussian_form(self) -> FactorAnalysisFamily:
        """An exploratory model of a Gaussian stand-in for the table, for scales and starts."""
        table, values = self.table, self.table.values.copy()
        for d in np.flatnonzero(self.structure.is_ordinal).tolist():
            scores = np.r_[_RESPONSE_SD * self.level_scores(d), np.nan]
            values[:, d] = scores[np.nan_to_num(values[:, d], nan=-1).astype(int)]
        if self.structure.is_student:
            low, high = np.nanquantile(values[table.informative], (0.1, 0.9), axis=0)
            reach = np.where(high > low, _WILD_RANGES * (high - low), np.inf)
            values = np.clip(values, low - reach, high + reach)
        options = {"n_components": self.count, "rotation": "none", "kaiser": False}
        return FactorAnalysisFamily(replace(table, values=values, covariates=None), options)

    @cached_property
    def unit(self) -> Floats:  # type: ignore[override]
        return np.where(self.structure.is_ordinal, _RESPONSE_SD, self._scales.summary.sd)

    @property
    def _scales(self) -> Table:
        return self.gaussian_form.table if self.structure.is_student else self.table

    # The model

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        op = observed.owner.op
        if not isinstance(op, MeasurementRV) or op.options["family"] != cls.name:
            return None
        weights, design, *variables = bridge.distribution_parameters(observed)
        row_weights, covariates = map(bridge.constant_value, (weights, design))
        if row_weights is None or covariates is None:
            return None
        inputs = dict(zip(structure_of(op.options).fixed, variables, strict=True))
        options = {name: value for name, value in op.options.items() if name != "family"}
        reading = GraphReading.of(inputs, options, row_weights, len(data))
        own = np.array(covariates, np.float64, order="C") if "groups" in options else None
        return replace(reading, covariates=own)

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        design = pt.constant(np.ones((len(self.table.values), 1)))
        if self.table.covariates is not None:
            design = pm.Data(COVARIATES, self.table.covariates, dims=(OBS, COVARIATE))
        given = pt.constant(self.table.weights), design, *parameters.values()
        rows = MeasurementRV.rv_op(*given, options=self.options | {"family": self.name})
        bridge.register(model, OBSERVED, rows, (OBS, FEATURE), None, data)

    def check(self) -> None:
        structure, table = self.structure, self.table
        self._check_count()
        checked_codes(table, np.array([len(own) for own in structure.levels]))
        purpose = f"a model with {self.count} factor{'s' * (self.count > 1)}"
        table.check_fittable(self.count + 2, purpose, simpler="use fewer factors")
        each = structure.size * (structure.width + 8) + structure.width**2
        within_memory("The workspace", 64 * each, "Use fewer factors or `correlated_noise`.")
        for g, label in enumerate(self.options.get("groups", ())):
            own = table.weighted(table.weights * (groups_of(table) == g))
            try:
                varied = checked_codes(own, np.array([len(own) for own in structure.levels]))
                varied.check_fittable(self.count + 2, purpose, simpler="merge or drop the group")
                own._refuse(own.summary.weight == 0, "is wholly missing", "Drop it.")
            except ValueError as error:
                text = str(error).replace(" in the rows of positive weight", "")
                raise ValueError(f"In the group {quoted([label])}: {text}") from None

    @cached_property
    def coords(self) -> dict[str, NDArray[Any]]:
        structure, columns, coords = self.structure, self.table.columns, super().coords
        if structure.is_confirmatory:
            names = plain_labels([name for name, _ in self.options["factors"]])
            coords |= {COMPONENT: names, COMPONENT + "_": names}
        each = zip(columns, structure.levels, strict=True)
        labels = {
            GROUP: self.options.get("groups", []),
            THRESHOLD: [f"{column}>{level}" for column, own in each for level in own[:-1]],
            PAIR: [f"{first}~~{second}" for first, second in columns[structure.pairs]],
        }
        own = {dim: plain_labels(values) for dim, values in labels.items() if values}
        return coords | own | self.labels_in(self.options)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        structure, unit = self.structure, self.unit
        centre = np.where(structure.is_ordinal, 0.0, self._scales.summary.mean)
        found = {}
        for name, fixed in structure.fixed.items():
            pattern: Any = None if np.isnan(fixed).all() else PartlyFixed(fixed)
            kind, default = pm.Normal, None
            if name == "thresholds":
                pattern = Ascending(fixed, tuple(np.diff(structure.firsts)[structure.is_ordinal]))
                transform: Any = LogGaps(pattern, self._anchors)
            elif name == "factor_correlation":
                pattern = Correlations(fixed)
                kind, transform = pm.Uniform, CorrelationCholesky(pattern)
            elif name == "noise_correlation":
                kind, transform = pm.Uniform, FisherZ()
            elif name == "df":
                kind, transform = pm.Gamma, LogVariance(np.sqrt(TYPICAL_DF))
            elif name.endswith("variance"):
                kind, default = pm.InverseGamma, ReciprocalWald
                transform = self._soft(pattern, unit if name == "noise_variance" else np.ones(1))
            elif name == "loadings" and not structure.is_confirmatory:
                default, transform = MatrixT, Standardised(unit[:, None], joint=True)
            else:
                scale = {"intercept": (unit, centre), "loadings": (unit[:, None],)}.get(
                    name, (1.0,)
                )
                transform = FreeEntries(pattern, *scale) if pattern else Standardised(*scale)
            dims = structure.dims(name)
            found[name] = Parameter(dims, fixed.shape, kind, transform, pattern, default)
        return found

    def _soft(self, pattern: PartlyFixed | None, unit: Floats) -> SoftVariance:
        """Straight as long as the variance is several standard errors from zero."""
        root = max(self.table.total_weight, 1.0) ** 0.5
        scale = np.array([unit**2 / root, np.full_like(unit, root / 2)]), root / 2
        return FreeVariances(pattern, *scale) if pattern else SoftVariance(*scale)

    @property
    def _anchors(self) -> Ints:
        """Each ordinal column's threshold nearest to its median."""
        runs = np.split(self.shares_below, self.structure.firsts[1:-1])
        return np.array([np.abs(run - 0.5).argmin() for run in runs if len(run)])

    @cached_property
    def default_prior(self) -> Hyperparameters:
        structure, gaussian = self.structure, self.gaussian_form.default_prior
        is_ordinal, noise = structure.is_ordinal, gaussian["noise_variance"]
        sigma = np.where(is_ordinal, _ORDINAL_LOADING, self.unit)[:, None]
        relative = {"sigma": _RELATIVE, "beta": _LEAST_RELATIVE_VARIANCE}
        correlation = {"lower": -1.0, "upper": 1.0}
        every: dict[str, dict[str, Any]] = {
            "intercept": gaussian["intercept"],
            "loadings": {"mu": 0.0, "sigma": sigma},
            "thresholds": {"mu": 0.0, "sigma": _THRESHOLD},
            "noise_variance": {n: np.where(is_ordinal, relative[n], noise[n]) for n in relative},
            "noise_correlation": correlation,
            "factor_mean": {"mu": 0.0, "sigma": _RELATIVE},
            "factor_variance": relative,
            "factor_correlation": correlation,
            "df": dict(zip(("alpha", "beta"), DF_PRIOR, strict=True)),
        }
        prior = {
            name: {n: np.full(fixed.shape, value, np.float64) for n, value in every[name].items()}
            for name, fixed in structure.fixed.items()
        }
        return prior if structure.is_confirmatory else prior | {"loadings": gaussian["loadings"]}

    def light_tailed_columns(self) -> Ints:
        return np.flatnonzero(~self.structure.is_ordinal & (not self.structure.is_student))

    def student_columns(self) -> Ints:
        return np.arange(self.structure.size * self.structure.is_student)

    def least_sd(self, parameters: Floats) -> Floats:
        values, sd = self.layout.split(parameters), np.full(self.structure.size, np.inf)
        if "noise_variance" in values:
            noise = np.atleast_2d(values["noise_variance"]).min(axis=0)
            sd = np.where(self.structure.is_ordinal, sd, np.sqrt(noise))
        return sd
