"""What the three state-space models are, given a structure: variables, priors and symmetry."""

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._data.panels import exog_name
from pplatent._data.table import FEATURE, REGRESSOR, TIME, Table
from pplatent._data.wild import without_gross_cells
from pplatent._families.statespace import checks
from pplatent._families.statespace.alignment import Bases, Freedom
from pplatent._families.statespace.distribution import (
    FreeStates,
    GivenStatesRV,
    StateSpaceRV,
    StatesRV,
)
from pplatent._families.statespace.engine import Engine
from pplatent._families.statespace.lyapunov import stationary_cov
from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.recipes import EXOG, FactoryRecipe
from pplatent._families.statespace.scales import LEAST_WIDE, Scales
from pplatent._families.statespace.structure import INPUT, STATE, STATE_DIMS, Structure
from pplatent._families.statespace.system import Series
from pplatent._families.statespace.variables import default_hyperparameters, parameter_of
from pplatent._model.building import data_variable
from pplatent._model.family import OBSERVED, Draws, GraphReading
from pplatent._model.series import TimeSeries, regressors_in
from pplatent._model.symmetry import Alignment, Symmetric, Symmetry
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.layout import Layout
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

STATES, EIGENVALUE = "states", "eigenvalue"


class StateSpaceDefinition(TimeSeries, Symmetric):
    latent_name = STATES
    latent_dims = (TIME, STATE)
    component_dim = STATE
    aligned_axis = -2
    derived_dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "initial_mean": (STATE,),
        "initial_cov": STATE_DIMS,
        "eigenvalue_modulus": (EIGENVALUE,),
        "eigenvalue_angle": (EIGENVALUE,),
    }
    constant_dims: ClassVar[dict[str, tuple[str, ...]]] = TimeSeries.constant_dims | {
        "inputs": (TIME, INPUT)
    }
    _reads_start = False

    @cached_property
    @abstractmethod
    def structure(self) -> Structure: ...

    @property
    def state_names(self) -> NDArray[Any]:
        return np.array(self.options.get("state_names") or range(self.structure.n_states))

    @classmethod
    def named(cls, options: dict[str, Any], names: list[Any]) -> dict[str, Any]:
        return options | {"state_names": names}

    @cached_property
    def drivers(self) -> Ints:
        return np.array(self.options.get("drivers", ()), np.int64).reshape(-1, 3)

    @cached_property
    def fixed_regressors(self) -> Ints:
        """The positions of those that have a coefficient, and do not drive the emission."""
        return np.delete(np.arange(self.exog.shape[1]), self.drivers[:, 2])

    def with_drivers(self, structure: Structure) -> Structure:
        """Where regressors drive the emission, it takes their root mean square as its size."""
        (d, s, e), observation = self.drivers.T, structure.matrices["observation"].copy()
        known = self.exog[self.table.informative][:, e]
        sizes = np.sqrt((known**2).sum(axis=0) / max(len(known), 1))
        observation[d, s] = np.where(sizes > 0, sizes, 1.0)
        matrices = structure.matrices | {"observation": observation}
        return replace(structure, matrices=matrices, drivers=self.drivers)

    @property
    def filtered_structure(self) -> Structure:
        """That which the filter runs. It may have more states, and has the same variables."""
        return self.structure

    @cached_property
    def scales(self) -> Scales:
        table = without_gross_cells(self.table) if self.structure.is_student else self.table
        return Scales(self.structure, table, self.exog)

    @cached_property
    def wide_states(self) -> NDArray[np.bool_]:
        """Those whose start stands in for a diffuse one, by default or by its given size."""
        sd = np.sqrt(np.diag(self.structure.matrices["initial_cov"]))
        wide = (sd > LEAST_WIDE * self.scales.state) | self.options["wide_start"]
        return np.asarray(wide & ~np.isin(np.arange(len(sd)), self.structure.stationary))

    @cached_property
    def freedom(self) -> Freedom:
        return Freedom(self.structure)

    @cached_property
    def engine(self) -> Engine:
        structure = self.filtered_structure
        structure = structure.reading_start() if self._reads_start else structure
        return Engine(structure, Series(*self.all_steps))

    @cached_property
    def layout(self) -> Layout:
        return self.engine.structure.layout

    def reporting(self, names: Collection[str]) -> Self:
        """A change of basis gives each draw an initial state of its own."""
        if not {"initial_mean", "initial_cov"} & set(names) - set(self.structure.variables):
            return self
        family = self.with_table(self.table)
        family._reads_start = True
        return family

    def on(self, table: Table, constants: dict[str, Floats], **options: Any) -> Self:
        family = super().on(table, constants, **options)
        family._reads_start = self._reads_start
        return family

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        recipe = getattr(observed.owner.op, "recipe", None)
        if not isinstance(recipe, FactoryRecipe) or recipe.family != cls.name:
            return None
        given, latent = bridge.distribution_parameters(observed), None
        if isinstance(observed.owner.op, GivenStatesRV):
            latent = given.pop()
            if not (bridge.is_random(latent) and isinstance(latent.owner.op, StatesRV)):
                return None
        if data.shape != (recipe.starts[-1], len(recipe.structure.matrices["observation"])):
            raise ValueError(
                f"The observed data has the shape {data.shape}, which is not the one that the "
                "model was made for. Call the factory again with the new series."
            )
        inputs = recipe.by_name(*given)
        if not all(recipe.is_own_start(name, inputs[name]) for name in recipe.supplied):
            return None
        constants = dict(recipe.constants)
        if EXOG in inputs:
            if (exog := regressors_in(inputs.pop(EXOG), len(data), recipe.options)) is None:
                return None
            constants[exog_name(recipe.options)] = exog
        inputs = {name: value for name, value in inputs.items() if name not in recipe.supplied}
        return GraphReading(inputs, recipe.options, None, latent, constants)

    def check(self) -> None:
        checks.check_model(self.structure, self.table, self.exog, self.options)

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        description = self.name, self.options, self.constants
        recipe = FactoryRecipe(self.starts, self.filtered_structure, *description)
        given, explicit = list(parameters.values()), self.has_explicit_latents
        name = exog_name(self.options)
        known = [data_variable(name, self.exog, self.constant_dims[name])] if self.exog.size else []
        if self._alignment_moves_start and not explicit:
            # PyMC takes a named variable from the posterior, where each aligned draw has its own.
            names = tuple(n for n in ("initial_mean", "initial_cov") if n not in parameters)
            terms, recipe = recipe.terms(*given, *known), replace(recipe, supplied=names)
            for name in names:
                value, dims = getattr(terms, name), self.derived_dims[name]
                given.append(pm.Deterministic(name, value, model, dims))
        given += known
        if explicit:
            states, transform = (
                StatesRV.rv_op(*given, recipe=recipe),
                FreeStates(recipe, self.scales.state),
            )
            given.append(bridge.register(model, STATES, states, self.latent_dims, transform))
        cells = (GivenStatesRV if explicit else StateSpaceRV).rv_op(*given, recipe=recipe)
        bridge.register(model, OBSERVED, cells, (TIME, FEATURE), None, data)

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        states, columns = self.state_names, self.table.columns
        coords = {FEATURE: columns, FEATURE + "_": columns, STATE: states, STATE + "_": states}
        names = np.array(self.options["regressors"])
        coords |= {REGRESSOR: names[self.fixed_regressors]} if len(self.fixed_regressors) else {}
        return coords | ({INPUT: names} if len(self.drivers) else {})

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {
            name: parameter_of(part, self.scales) for name, part in self.structure.variables.items()
        }

    @property
    def n_parameters(self) -> int:
        return super().n_parameters - self.freedom.dimension

    @cached_property
    def default_prior(self) -> Hyperparameters:
        variables = self.structure.variables
        return {
            name: default_hyperparameters(part, self.scales) for name, part in variables.items()
        }

    def _prior(self, goal: Goal | None = None) -> Prior:
        return Prior.of(self.parameters, self.prior, goal)

    @cached_property
    def symmetry(self) -> Bases | None:
        return Bases.largest(
            self.freedom, self.scales.column, self.options.get("rotation", "principal")
        )

    @property
    def _alignment_moves_start(self) -> bool:
        start = [self.structure.matrices[name] for name in ("initial_mean", "initial_cov")]
        stretched = self.freedom.stretches.any(axis=0)
        return not self.likelihood_is_symmetric or any(part[stretched].any() for part in start)

    def prior_respects(self, symmetry: Symmetry) -> bool:
        generators, layout = symmetry.generators(), self.structure.layout
        example = layout.join(self.freedom.example)
        prior = self._prior()
        precision = prior.precision.copy()
        if prior.n_loadings:
            precision[layout.slices["loadings"]] = self.prior["loadings"]["sigma"].ravel() ** -2.0
        example = np.where(precision > 0, example / np.sqrt(precision + 1e-300), example)
        copies = layout.split(np.tile(example, (len(generators), 1)))
        moved = layout.join(symmetry.apply(copies, {}, generators), generators.shape[:1])
        logps = [prior.density.value(point) for point in moved]
        return bool(np.allclose(logps, prior.density.value(example), 1e-12, 1e-9))

    @property
    def likelihood_is_symmetric(self) -> bool:
        return self.symmetry is None or self.symmetry.keeps_start

    def check_flip(self, signs: Floats, reported: Collection[str]) -> None:
        flipped, matrices = quoted(self.state_names[signs < 0]), self.structure.matrices
        if not self.freedom.allows(np.diag(signs)):
            raise ValueError(
                f"Flipping {flipped} would change the model, because fixed entries tie the sign to "
                "a column or to another state. Only states whose emission is learned can be "
                "flipped, together with any that they are tied to."
            )
        start = {"initial_mean": signs[:, None], "initial_cov": np.outer(signs, signs)}
        if any(matrices[n][own < 0].any() for n, own in start.items() if n not in reported):
            raise ValueError(
                f"Flipping {flipped} would change the model, because the given initial state sets "
                "the sign. Give the factory the initial state with the sign that you want."
            )

    @property
    def unsigned(self) -> list[str]:
        return [name for name, part in self.structure.variables.items() if part.kind == "variances"]

    def derived(self, draws: Draws, alignment: Alignment | None) -> Draws:
        structure, beside = self.structure, {}
        if "transition" in structure.variables:
            beside = eigenvalues(draws["transition"])
        if alignment is not None:
            forward, start = alignment.transformations, structure.matrices
            mean, cov = forward @ start["initial_mean"], forward @ start["initial_cov"] @ forward.mT
            mapped = {"initial_mean": mean[..., 0], "initial_cov": (cov + cov.mT) / 2}
            fixed = {n: v for n, v in mapped.items() if n not in structure.variables}
            if not all(
                np.allclose(v, start[n].reshape(v.shape[1:]), 1e-12, 1e-12 * np.abs(v).max())
                for n, v in fixed.items()
            ):
                beside |= fixed
            if "initial_cov" in beside and structure.derives_start:
                system = structure.filled(self.freedom.example | draws, forward.shape[:1])
                at = (slice(None), *structure.stationary_block)
                blocks = system["transition"][at], system["state_cov"][at]
                beside["initial_cov"][at] = stationary_cov(*blocks)
        return beside


def eigenvalues(transitions: Floats) -> Draws:
    """Largest first, with a complex pair's positive angle before its negative one."""
    roots = np.linalg.eigvals(transitions)
    modulus, angle = np.abs(roots), np.angle(roots)
    order = np.lexsort((-angle, -modulus.round(12)), axis=-1)
    return {
        "eigenvalue_modulus": np.take_along_axis(modulus, order, -1),
        "eigenvalue_angle": np.take_along_axis(angle, order, -1),
    }
