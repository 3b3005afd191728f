"""What follows once each row has one of K components, however those are dealt out."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import entr

from pplatent._arguments import component_numbers, quoted
from pplatent._blocks.dirichlet import infinite_prior
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.transforms.simplex import Simplex
from pplatent._data.table import Table
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.completing import completed_rows
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.expected import Maximiser
from pplatent._families.mixture.general_starts import PartitionStarts
from pplatent._families.mixture.gibbs import Sweep
from pplatent._families.mixture.labels import component_axes
from pplatent._families.mixture.main_table import profile_table
from pplatent._families.mixture.passes import Mixture
from pplatent._findings import Finding, problem
from pplatent._jit.structs import Struct
from pplatent._model.capabilities import Classifying, Degenerate, Sweeping, SweepTraits, Tails
from pplatent._model.density import prior_terms
from pplatent._model.family import MainTable
from pplatent._model.marginal import MarginalFamily
from pplatent._model.symmetry import Symmetric, Symmetry
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.averaging import Vectors, average, evenly_thinned
from pplatent._numerics.callbacks import Function, Schedule, Terms, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.resampling import choose
from pplatent._optimise.quasi_newton import Finisher
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Ascent


class ComponentFamily(MarginalFamily, Tails, Symmetric, Degenerate, Classifying, Sweeping):
    """Its parameters are the labels' probabilities, and then those of each emission."""

    collapse = (
        "components shrink onto too few rows, where the likelihood has no maximum. Outliers, "
        "repeated values, collinear columns and too many components cause this. Use "
        'fit(model, "map") or `sample`, whose priors prevent it, or simplify the model'
    )

    @cached_property
    @abstractmethod
    def emissions(self) -> Sequence[Emission]: ...

    @property
    def count(self) -> int:
        return int(self.options["n_components"])

    @abstractmethod
    def sizes(self, parameters: Floats) -> Floats:
        """The components' shares of all rows (S, K), under each parameter vector (S, P)."""

    # The model

    def check(self) -> None:
        for emission in self.emissions:
            emission.check()

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        own = {dim: labels for e in self.emissions for dim, labels in e.coords.items()}
        return super().coords | own

    @property
    @abstractmethod
    def label_dims(self) -> dict[str, tuple[str, ...]]:
        """Those of the labels' probabilities. Each sums to one over the last, a component."""

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {
            name: Parameter(dims, (self.count,) * len(dims), pm.Dirichlet, Simplex([self.count]))
            for name, dims in self.label_dims.items()
        } | {name: part for e in self.emissions for name, part in e.parameters.items()}

    @cached_property
    def default_prior(self) -> Hyperparameters:
        flat = {name: {"a": np.ones(self.parameters[name].shape)} for name in self.label_dims}
        return flat | {name: own for e in self.emissions for name, own in e.default_prior.items()}

    @property
    def has_one_scale(self) -> bool:
        return self.options["covariance_type"] == "spherical"

    def prior_respects(self, symmetry: Symmetry) -> bool:
        for name, parameter in self.parameters.items():
            axes = component_axes(parameter.dims)
            for value in (value for value in self.prior[name].values() if axes and value.ndim):
                shifted, swapped = np.roll(np.arange(self.count), 1), np.arange(self.count)
                swapped[:2] = swapped[1::-1]  # the two generate every permutation
                if any(
                    (value[np.ix_(*[p] * len(axes))] != value).any() for p in (shifted, swapped)
                ):
                    return False
        return True

    # Inference

    def _tiles_of(self, table: Table, keep: Bools | bool) -> list[Tiles]:
        return [emission.tiles(table, keep) for emission in self.emissions]

    @cached_property
    def _tiles(self) -> list[Tiles]:
        return self._tiles_of(self.table, self.table.informative)

    @abstractmethod
    def workspace(self, goal: Goal | None = None) -> Mixture: ...

    @property
    def pass_cost(self) -> float:
        return float((len(self._tiles[0].source) + 100) * self.n_parameters)

    @property
    def evaluation_cost(self) -> float:
        n_rows = len(self._tiles[0].source)
        return sum(emission.cost(n_rows) for emission in self.emissions)

    @abstractmethod
    def _pass(self, mixture: Mixture) -> Function:
        """parameters -> the log-likelihood, with expected statistics left in the workspace."""

    @abstractmethod
    def _drawing_pass(self, mixture: Mixture) -> Transition:
        """The same with sampled ones."""

    @abstractmethod
    def _gradient(self, mixture: Mixture) -> Function: ...

    @abstractmethod
    def _label_updates(
        self, mixture: Mixture, goal: Goal | None, names: Collection[str], update: Overrelaxation
    ) -> list[Struct]: ...

    def _updates(
        self, mixture: Mixture, goal: Goal | None, names: Collection[str], update: Overrelaxation
    ) -> list[Any]:
        updates = self._label_updates(mixture, goal, names, update)
        for emission, part in zip(self.emissions, mixture.parts, strict=True):
            updates += emission.updates(part, mixture.counts, self.prior, goal, names, update)
        return updates

    def _maximiser(self, mixture: Mixture, goal: Goal) -> Maximiser:
        if goal is Goal.POSTERIOR and (name := infinite_prior(self.prior)):
            raise ValueError(
                f"The Dirichlet prior of {name!r} has an `a` below 1, and so is infinite at zero: "
                'the posterior has no mode. Use `sample` or fit(model, "vb"), or raise `a` to 1.'
            )
        updates = self._updates(mixture, goal, self.parameters, Overrelaxation(0.0))
        steps = Terms.of([(block, "maximise", slice(0, 0)) for block in updates])
        return Maximiser(mixture, self._pass(mixture), steps, self.penalty(goal))

    def _ascent(self, mixture: Mixture, goal: Goal) -> Ascent:
        units = {name: unit for e in self.emissions for name, unit in e.units.items()}
        step = Function.bind(Maximiser.step, self._maximiser(mixture, goal))
        return Ascent(step, self.layout.join(units | dict.fromkeys(self.label_dims, np.ones(1))))

    @cached_property
    def _n_rows(self) -> float:
        """How many rows there are to support a component, whatever the weights sum to."""
        return max(self.table.total_weight, float(len(self._tiles[0].source)))

    @property
    def _pooled(self) -> Floats:
        """Parameters under which every component is like the whole table."""
        values = {name: value for e in self.emissions for name, value in e.pooled.items()}
        return self.layout.join(values | dict.fromkeys(self.label_dims, np.array(1 / self.count)))

    def _finisher(self, goal: Goal) -> Finisher | None:
        """Latents beside the labels make EM crawl near a maximum."""
        if not any(emission.has_latents for emission in self.emissions):
            return None
        return self._slope(self._gradient(self.workspace(goal)), goal)

    def _objective_from(
        self, starts: Callable[[], PartitionStarts], goal: Goal, n_rows: float
    ) -> Objective:
        """`starts` is called only once a search needs them."""

        def is_spurious(top: Floats) -> bool:
            return goal is not Goal.UNCONSTRAINED and bool(self._unsound_components(top, n_rows))

        return Objective(
            self._ascent(self.workspace(goal), goal),
            lambda rng: starts().fresh(rng),
            self.signature,
            self.pass_cost,
            lambda top, rng: starts().moves(top, rng),
            slope=self._finisher(goal),
            is_spurious=is_spurious,
        )

    def _unsound_components(self, parameters: Floats, n_rows: float) -> list[int]:
        values, rows = self.layout.split(parameters), self.sizes(parameters[None])[0] * n_rows
        return sorted({k for emission in self.emissions for k in emission.unsound(values, rows)})

    @property
    def sweep_traits(self) -> SweepTraits:
        return SweepTraits(returns_likelihood=True)

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        mixture = self.workspace()
        mixture.parameters[:] = np.nan
        exchange = len(names) == len(self.parameters) and not self.prior_is_symmetric
        updates = self._updates(mixture, None, names, update)
        sweep = Sweep(
            mixture,
            self._drawing_pass(mixture),
            Schedule.of([Transition.bind(type(block).draw, block) for block in updates]),
            prior_terms(self.parameters, self.prior if exchange else {}, self.layout),
            self._component_slots() if exchange else np.zeros((0, 0), np.int64),
        )
        return Transition.bind(Sweep.run, sweep)

    def _component_slots(self) -> Ints:
        slots = [
            np.moveaxis(self.layout.indices([name]).reshape(part.shape), axis, 0)
            for name, part in self.parameters.items()
            for axis in component_axes(part.dims)
        ]
        return np.hstack([own.reshape(self.count, -1) for own in slots])

    # Queries and findings

    @abstractmethod
    def membership(self) -> Function:
        """parameters -> each component's probability (N, K) given the data."""

    @cached_property
    def _own_membership(self) -> Function:
        return self.membership()

    @abstractmethod
    def _imputed(self, parameters: Vectors, tail: float, progressbar: bool) -> xr.Dataset: ...

    def predict(
        self, parameters: Vectors, denoised: bool, tail: float, progressbar: bool
    ) -> xr.Dataset:
        if denoised:
            raise ValueError(
                f"`{self.name}` does not split a row into signal and noise. Use `impute` for "
                "missing cells, or `latents` for each row's components."
            )
        return self._imputed(parameters, tail, progressbar)

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        membership, shape = self.membership(), (len(self.table.values), len(self.component_labels))
        for vector in parameters:
            labels = choose(membership.map(vector, shape[0] * shape[1])[1].reshape(shape), rng)
            yield completed_rows(self.emissions, self.layout.split(vector[None]), labels, rng)

    def tail_rates(self, parameters: Floats) -> Floats | float:
        """For p cells of Student's t, the density falls as r^-(df + p) and the tail as r^-df."""
        for emission in self.emissions:
            if "df" in emission.names:
                df, own = self.layout.split(parameters)["df"], emission.table
                return df / (df + len(own.columns) - own.gaps_by_row)
        return 1.0

    def main_table(self, parameters: Floats) -> MainTable:
        draws, labels = self.layout.split(parameters), self.component_labels.tolist()
        return profile_table(self.emissions, self.table, draws, self.sizes(parameters), labels)

    def reference_component(self, label: Any) -> int:
        """Its position; by default, the first."""
        found = (
            [0] if label is None else component_numbers("reference", label, self.component_labels)
        )
        if len(found) != 1:
            raise ValueError(f"`reference` must be one component, not {label!r}.")
        return found[0]

    def label_entropy(self, parameters: Vectors) -> float:
        size = len(self.table.values) * self.count
        membership = average(self.membership(), evenly_thinned(parameters, 200), size, False)
        by_row = entr(membership).reshape(-1, self.count).sum(axis=1)
        return float((self.table.weights * self.table.informative) @ by_row)

    def light_tailed_columns(self) -> Ints:
        own = [emission.columns for emission in self.emissions if emission.has_light_tails]
        return np.concatenate([np.arange(0), *own])

    def student_columns(self) -> Ints:
        own = [emission.columns for emission in self.emissions if "df" in emission.names]
        return np.concatenate([np.arange(0), *own])

    def least_sd(self, parameters: Floats) -> Floats:
        sd, values = np.empty(len(self.table.columns)), self.layout.split(parameters)
        for emission in self.emissions:
            sd[emission.columns] = emission.least_sd(values)
        return sd

    def _unsound_findings(self, parameters: Vectors) -> list[Finding]:
        if len(parameters) > 1 or not (
            own := self._unsound_components(parameters[0], self._n_rows)
        ):
            return []
        text = (
            f"Component {quoted(own)} fits only a few rows, wild or lined up by chance, "
            "and no start found a fit without one. Lower `n_components`, or use `sample`."
        )
        return [problem(text)]
