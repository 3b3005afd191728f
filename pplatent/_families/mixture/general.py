"""A mixture whose columns have any emissions."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._blocks.parameter import Goal
from pplatent._data.mixed import as_categories, labelled, read_new_mixed
from pplatent._data.table import FEATURE, OBS
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.emissions.registry import emissions_of
from pplatent._families.mixture.expected import Gradient
from pplatent._families.mixture.general_distribution import MixtureRV, variables_of
from pplatent._families.mixture.general_starts import PartitionStarts
from pplatent._findings import Finding, problem
from pplatent._model.family import OBSERVED, GraphReading
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.callbacks import Function
from pplatent._optimise.quasi_newton import Finisher
from pplatent._optimise.search import Objective
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


class MixtureFamily(MixtureBase):
    """The options "likelihood" and "levels" give each column's kind, and the levels that it has."""

    name = "mixture"

    @cached_property
    def emissions(self) -> list[Emission]:
        return emissions_of(self.table, self.options)

    # The model

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        if not isinstance(op := observed.owner.op, MixtureRV):
            return None
        given, *parameters = bridge.distribution_parameters(observed)
        if (row_weights := bridge.constant_value(given)) is None:
            return None
        inputs = dict(zip(variables_of(op.options), parameters, strict=True))
        return GraphReading.of(inputs, op.options, row_weights, len(data))

    def check(self) -> None:
        super().check()
        if len(kinds := [e.likelihoods[0] for e in self.emissions if not e.has_levels]) > 1:
            raise ValueError(
                "The continuous columns are modelled together, so `likelihood` must give them all "
                f"one kind, not {quoted(kinds)}."
            )

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        given = pt.constant(self.table.weights), *parameters.values()
        rows = MixtureRV.rv_op(*given, options=self.options)
        bridge.register(model, OBSERVED, rows, (OBS, FEATURE), None, data)

    def with_data(self, data: Any) -> Self:
        return self.with_table(read_new_mixed(data, self.table.columns, self.options["levels"]))

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        kept = self.table.take(np.flatnonzero(weights))
        return as_categories(kept, self.options["levels"]), super().factory_input(weights)[1]

    # Inference

    def objective(self, goal: Goal) -> Objective:
        table, values = self.table, {n: v for e in self.emissions for n, v in e.pooled.items()}
        starts = PartitionStarts(
            np.hstack([emission.points() for emission in self.emissions]),
            table.weights * table.informative,
            self.layout.join(values | {"weights": np.array(1 / self.count)}),
            self._maximiser(self.workspace(), Goal.UNCONSTRAINED),
            self.membership(),
        )
        return Objective(
            self._ascent(self.workspace(goal), goal),
            starts.fresh,
            self.signature,
            self.pass_cost,
            starts.moves,
            slope=self._finisher(goal) if any(e.has_latents for e in self.emissions) else None,
            is_spurious=lambda top: goal is not Goal.UNCONSTRAINED and bool(self._unsound(top)),
        )

    def _finisher(self, goal: Goal) -> Finisher:
        """Latents beside the labels make EM crawl near a maximum."""
        mixture = self.workspace(goal)
        return self._slope(
            Function.bind(Gradient.run, Gradient(mixture, self._pass(mixture))), goal
        )

    def _unsound(self, parameters: Floats) -> list[int]:
        values = self.layout.split(parameters)
        rows = values["weights"] * self._n_rows
        return sorted({k for emission in self.emissions for k in emission.unsound(values, rows)})

    # Queries and findings

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> NDArray[Any]:
        return labelled(super().simulate(parameters, chosen, rng), self.options["levels"])

    def light_tailed_columns(self) -> Ints:
        own = [emission.columns for emission in self.emissions if emission.has_light_tails]
        return np.concatenate([np.arange(0), *own])

    def least_sd(self, parameters: Floats) -> Floats:
        sd, values = np.empty(len(self.table.columns)), self.layout.split(parameters)
        for emission in self.emissions:
            sd[emission.columns] = emission.least_sd(values)
        return sd

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        found = super().findings(parameters, used_prior)
        if len(parameters) == 1 and (unsound := self._unsound(parameters[0])):
            text = (
                f"Component {quoted(unsound)} fits a few rows that chance has lined up, and no "
                "start found a fit without one. Lower `n_components`, or use `sample`."
            )
            found.append(problem(text))
        return found
