"""A mixture whose columns have any emissions, and whose weights may follow covariates."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import softmax

from pplatent._blocks.parameter import Goal
from pplatent._data.coding import Coding
from pplatent._data.coreset import coreset
from pplatent._data.covariates import COVARIATE, COVARIATES, Design
from pplatent._data.digest import AbsentRows, Part
from pplatent._data.mixed import BERNOULLI, CATEGORICAL, as_categories, labelled
from pplatent._data.repeats import condensed
from pplatent._data.table import FEATURE, OBS, Table
from pplatent._data.tiles import Tiles
from pplatent._families.mixture import dependence, identification
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.emissions.counts import CountEmission
from pplatent._families.mixture.emissions.emission import Emission, simulated_rows
from pplatent._families.mixture.emissions.logit import COEFFICIENTS
from pplatent._families.mixture.emissions.registry import emissions_of
from pplatent._families.mixture.general_distribution import MixtureRV, inputs_of
from pplatent._families.mixture.general_starts import PartitionStarts
from pplatent._families.mixture.variational import MixtureApproximation
from pplatent._findings import Finding
from pplatent._model.family import OBSERVED, GraphReading
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.resampling import resample
from pplatent._optimise.search import Objective
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

# Labels are drawn more slowly for weighted rows, so condensing must leave no more than this share.
_MOST_DISTINCT = 0.5


class MixtureFamily(MixtureBase):
    """The options "likelihood" and "levels" go by column, and "covariates" is any `Design`."""

    name = "mixture"
    constant_dims = {COVARIATES: (OBS, COVARIATE)}  # noqa: RUF012

    @cached_property
    def emissions(self) -> list[Emission]:
        return emissions_of(self.table, self.options)

    # Rows

    @classmethod
    def labels_in(cls, options: dict[str, Any]) -> dict[str, NDArray[Any]]:
        return {COVARIATE: Design(**options[COVARIATES]).terms} if COVARIATES in options else {}

    @property
    def coding(self) -> Coding:
        return coding_for(self.table.columns, self.options)

    @property
    def arguments(self) -> dict[str, Any]:
        own = {COVARIATES: self.logit and self.logit.design.columns}
        return emission_arguments(self.table.columns, self.options) | own

    @property
    def one_row(self) -> Table:
        covariates = None if self.logit is None else self.logit.design.typical
        return Table(
            self.table.summary.lowest[None].copy(), self.table.columns, covariates=covariates
        )

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        kept, by_row = self.table.take(np.flatnonzero(weights)), super().factory_input(weights)[1]
        if self.logit and kept.covariates is not None:
            terms = pd.DataFrame(kept.covariates, columns=self.logit.design.terms)
            by_row[COVARIATES] = terms.iloc[:, 1:]
        return as_categories(kept, self.options["levels"]), by_row

    # The model

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        if not isinstance(op := observed.owner.op, MixtureRV):
            return None
        given, *others = bridge.distribution_parameters(observed)
        inputs = dict(zip(inputs_of(op.options), others, strict=True))
        covariates = bridge.constant_value(inputs.pop(COVARIATES, pt.constant(0.0)))
        row_weights = bridge.constant_value(given)
        if (
            row_weights is None
            or covariates is None
            or ("weights" in inputs and others[0].ndim != 1)
        ):
            return None
        reading = GraphReading.of(inputs, op.options, row_weights, len(data))
        own = np.array(covariates, np.float64, order="C") if COVARIATES in op.options else None
        return replace(reading, covariates=own)

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        if self.logit:
            covariates = pm.Data(COVARIATES, self.table.covariates, dims=(OBS, COVARIATE))
            parameters = parameters | {COVARIATES: covariates}
        given = (parameters[name] for name in inputs_of(self.options))
        # New covariates may then have any number of rows.
        follows_covariates = self.logit and self.table.row_weights is None
        weights = pt.constant(np.array(1.0) if follows_covariates else self.table.weights)
        rows = MixtureRV.rv_op(weights, *given, options=self.options)
        bridge.register(model, OBSERVED, rows, (OBS, FEATURE), None, data)

    # Inference

    @cached_property
    def distinct_rows(self) -> Table:
        """The rows that passes read: with repeats condensed, unless that would not pay."""
        table = self.table
        if self._can_split(self.parameters) or isinstance(table, Part):
            return table
        short = condensed(table)
        most = _MOST_DISTINCT * np.count_nonzero(table.informative)
        return Part.of(short, table.summary) if 0 < len(short.values) <= most else table

    @cached_property
    def _tiles(self) -> list[Tiles]:
        return self._tiles_of(self.distinct_rows, self.distinct_rows.informative)

    @property
    def _tiles_hold_every_row(self) -> bool:
        return False

    def objective(self, goal: Goal) -> Objective:
        def subsample(rng: Generator) -> tuple[Objective, float] | None:
            if (sample := coreset(self.distinct_rows, self.n_parameters, rng)) is None:
                return None
            return self._on(sample[0])._objective(goal, len(sample[0].values)), sample[1]

        return replace(self._objective(goal, self._n_rows), subsample=subsample)

    def _on(self, rows: Table) -> "MixtureFamily":
        """The same model and coordinates, on rows that stand in for these."""
        return MixtureFamily(Part.of(rows, self.table.summary), self.options, self.prior)

    def _objective(self, goal: Goal, n_rows: float) -> Objective:
        return replace(self._objective_from(lambda: self._starts, goal, n_rows), is_rugged=True)

    @property
    def pass_cost(self) -> float:
        return min(super().pass_cost, self.evaluation_cost)

    @cached_property
    def _starts(self) -> PartitionStarts:
        own = self._on(
            self.table.digest.stand_in if isinstance(self.table, AbsentRows) else self.distinct_rows
        )
        return PartitionStarts(
            np.hstack([emission.points() for emission in own.emissions]),
            own.table.weights * own.table.informative,
            own._pooled,
            own._maximiser(own.workspace(), Goal.UNCONSTRAINED),
            own.membership(),
        )

    def approximation(self) -> MixtureApproximation:
        return MixtureApproximation(self, self.workspace())

    @property
    def needs_mean_field(self) -> bool:
        """Laplace's factors are far too narrow, where one Gaussian for everything is not."""
        return self.is_sparse or self.approximation().is_conjugate

    # Queries and findings

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> NDArray[Any]:
        """Each row has the covariates of a fitted one."""
        rows = self._simulated(parameters, chosen, self._some_covariates(len(chosen), rng), rng)
        return labelled(rows, self.options["levels"])

    def _some_covariates(self, size: int, rng: Generator) -> Floats | None:
        if self.logit is None:
            return None
        rows = self.logit.fitted
        return rows.values[rng.permutation(resample(rng, rows.weights, size))]

    def _simulated(
        self, parameters: Vectors, chosen: Ints, covariates: Floats | None, rng: Generator
    ) -> Floats:
        values = self.layout.split(parameters[:])
        if covariates is None:
            chances = values["weights"][chosen]
        else:
            chances = softmax(np.matvec(values[COEFFICIENTS][chosen], covariates), axis=1)
        return simulated_rows(self.emissions, values, chosen, chances, rng)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        found = super().findings(parameters, used_prior) + identification.findings(self)
        found += self._unsound_findings(parameters)
        if self.logit and not used_prior:
            found += identification.separation(self.logit, self.layout.split(parameters[0]))
        return found + dependence.findings(self, parameters)


def emission_arguments(columns: NDArray[Any], options: dict[str, Any]) -> dict[str, Any]:
    kinds = (CATEGORICAL if kind == BERNOULLI else kind for kind in options["likelihood"])
    own = {"likelihood": dict(zip(columns.tolist(), kinds, strict=True))}
    return {name: options[name] for name in ("n_components", "covariance_type")} | own


def coding_for(columns: NDArray[Any], options: dict[str, Any]) -> Coding:
    design = Design(**options[COVARIATES]) if COVARIATES in options else None
    are_counts = np.isin(options["likelihood"], CountEmission.likelihoods)
    return Coding(columns, options["levels"], are_counts, design)
