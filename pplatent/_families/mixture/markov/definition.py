"""What a hidden Markov model is: its variables, its steps and its symmetry."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray

from pplatent._arguments import within_memory
from pplatent._data.coding import Coding
from pplatent._data.mixed import as_categories
from pplatent._data.table import COMPONENT, FEATURE, REGRESSOR, TIME, Table
from pplatent._families.mixture.components import ComponentFamily
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.general import coding_for, emission_arguments
from pplatent._families.mixture.labels import Permutations
from pplatent._families.mixture.markov.distribution import (
    EXOG,
    FIRST_STEPS,
    LENGTHS,
    HiddenMarkovRV,
    inputs_of,
)
from pplatent._families.mixture.markov.passes import LEARNED
from pplatent._families.mixture.markov.regression import (
    AR,
    CELLS,
    INTERCEPT,
    RegressionEmission,
    cell_moments,
    centres_and_spreads,
    gaussian_columns,
    markov_emissions,
    with_terms,
)
from pplatent._families.mixture.markov.simulation import INITIAL, TRANSITION, first_steps
from pplatent._families.mixture.markov.transitions import stationary_laws
from pplatent._model.building import data_variable
from pplatent._model.family import OBSERVED, Draws, GraphReading
from pplatent._model.series import TimeSeries, regressors_in
from pplatent._model.symmetry import Alignment
from pplatent._numerics.arrays import Bools, Floats
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


class HiddenMarkovDefinition(TimeSeries, ComponentFamily):
    name = "hidden_markov"
    latent_name = "path"
    latent_dims = (TIME,)

    @cached_property
    def _modelled(self) -> tuple[Table, Bools]:
        values, exog, starts = self.all_steps
        whole = self.table if values is self.table.values else Table(values, self.table.columns)
        return with_terms(whole, exog, starts, self.options)

    @property
    def modelled(self) -> Table:
        """`all_steps` as the emissions see them."""
        return self._modelled[0]

    @property
    def lacks_terms(self) -> Bools:
        """Which of `all_steps` have a lag or a regressor that is unknown."""
        return self._modelled[1]

    @cached_property
    def emissions(self) -> list[Emission]:
        return markov_emissions(self.modelled, self.options)

    @property
    def regression(self) -> RegressionEmission | None:
        return first if isinstance(first := self.emissions[0], RegressionEmission) else None

    @property
    def coding(self) -> Coding:
        return coding_for(self.table.columns, self.options)

    @property
    def arguments(self) -> dict[str, Any]:
        own = {name: self.options[name] for name in (INITIAL, AR)}
        return emission_arguments(self.table.columns, self.options) | own

    def with_data(self, data: Any) -> Self:
        family = super().with_data(data)
        self.coding.check(family.table)
        return family

    def afresh(self, steps: Bools) -> Self:
        """The centres say what `means` stands for, so a user's prior or value for it keeps them."""
        family, own = super().afresh(steps), self.given_prior.get("means", {})
        default = self.default_prior.get("means", {})
        if own.keys() != default.keys() or any((own[key] != default[key]).any() for key in own):
            return family
        return family.on(
            family.table, {}, **centres_and_spreads(family.table, family.exog, self.options)
        )

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        kept, exog = weights > 0, pd.DataFrame(self.exog, columns=self.options["regressors"])
        by_row = {EXOG: self.by_series(exog, kept)} if self.exog.size else {}
        return self.by_series(as_categories(self.table, self.levels), kept), by_row

    # The model

    @property
    def label_dims(self) -> dict[str, tuple[str, ...]]:
        own: dict[str, tuple[str, ...]] = {TRANSITION: (COMPONENT, COMPONENT + "_")}
        return own | ({INITIAL: (COMPONENT,)} if self.options[INITIAL] == LEARNED else {})

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        coords = super().coords
        return coords | {COMPONENT + "_": coords[COMPONENT]}

    def check(self) -> None:
        count, length = self.count, len(self.table.values)
        within_memory(
            f"A chain of {count:,} components and {length:,} steps",
            count * (12 * length + 100 * count),
            "Lower `n_components`, or use fewer steps.",
        )
        super().check()
        if count > 1 and length == len(self.starts) - 1:
            raise ValueError(
                "Every series has one step, so none shows a transition. Pass one table whose rows "
                "are the steps, or use `mixture`."
            )

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        if not isinstance(op := observed.owner.op, HiddenMarkovRV):
            return None
        if data.shape != (sum(op.options[LENGTHS]), len(op.options["likelihood"])):
            raise ValueError(
                f"The observed data has the shape {data.shape}, which is not the one that the "
                "model was made for. Call the factory again with the new series."
            )
        inputs = dict(
            zip(inputs_of(op.options), bridge.distribution_parameters(observed), strict=True)
        )
        constants = {LENGTHS: np.array(op.options[LENGTHS], np.float64)}
        if EXOG in inputs:
            if (exog := regressors_in(inputs.pop(EXOG), len(data), op.options)) is None:
                return None
            constants[EXOG] = exog
        options = {name: v for name, v in op.options.items() if name not in (LENGTHS, FIRST_STEPS)}
        if CELLS not in options:
            options[CELLS] = cell_moments(
                Table(np.array(data, np.float64, order="C"), np.arange(data.shape[1])), options
            )
        return GraphReading(inputs, options, None, None, constants)

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        if self.exog.size:
            parameters = parameters | {EXOG: data_variable(EXOG, self.exog, (TIME, REGRESSOR))}
        first = first_steps(
            self.table.values[:, gaussian_columns(self.options)], self.starts, self.options[AR]
        )
        options = self.options | {
            LENGTHS: np.diff(self.starts).tolist(),
            FIRST_STEPS: first.ravel().tolist(),
        }
        cells = HiddenMarkovRV.rv_op(
            *(parameters[name] for name in inputs_of(options)), options=options
        )
        bridge.register(model, OBSERVED, cells, (TIME, FEATURE), None, data)

    # Alignment

    @property
    def symmetry(self) -> Permutations:
        return _ChainPermutations(
            self.emissions, lambda draws: stationary_laws(draws[TRANSITION]), 0.0
        )

    @property
    def derived_dims(self) -> dict[str, tuple[str, ...]]:  # type: ignore[override]
        return {INTERCEPT: self.parameters["means"].dims} if self.regression else {}

    def derived(self, draws: Draws, alignment: Alignment | None) -> Draws:
        if self.regression is None:
            return {}
        return {INTERCEPT: draws["means"] - self.regression.slopes(draws) @ self.options["centres"]}


class _ChainPermutations(Permutations):
    def _features(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        """States can differ in little but how long they last."""
        values, variances = super()._features(draws, sizes)
        staying = np.arcsin(np.sqrt(np.minimum(draws[TRANSITION].diagonal(0, 1, 2), 1)))[..., None]
        return np.concatenate([values, staying], -1), np.concatenate(
            [variances, 0 * staying + 0.25], -1
        )
