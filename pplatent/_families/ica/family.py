"""What the noise-free and the noisy model share of inference and queries."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import component_numbers
from pplatent._blocks.parameter import Goal, Hyperparameters
from pplatent._data.table import COMPONENT, Table
from pplatent._families.ica import findings
from pplatent._families.ica.ascent import Curvature, QuasiNewton
from pplatent._families.ica.definition import START, ICADefinition
from pplatent._families.ica.densities import Densities
from pplatent._families.ica.domain import FundamentalDomain
from pplatent._families.ica.group_moves import GroupMoves
from pplatent._families.ica.prior import Prior
from pplatent._families.ica.rows import Rows
from pplatent._families.ica.shapes import Shape
from pplatent._families.ica.starts import Guess, Whitened, principal_axes
from pplatent._findings import Finding
from pplatent._model.capabilities import MeanField, Separable, Sweeping, Tails
from pplatent._model.density import posterior
from pplatent._model.family import MainTable
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, batches
from pplatent._numerics.callbacks import Function
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Ascent, Optimiser

_WORK_FOR_STARTS, _MOST_STARTS = 1e7, 8
_FIRST_CLIMB = 200, 1e-3


class ICAFamily(ICADefinition, Sweeping, MeanField, Separable, Tails):
    """Without the constant `start`, construction settles it and the sources' shapes."""

    # The least noise variance of a likelihood's maximum, as a share of the variance.
    noise_floor: ClassVar[float]

    def __init__(
        self,
        table: Table,
        options: dict[str, Any],
        given_prior: Hyperparameters | None = None,
        constants: dict[str, Floats] | None = None,
    ) -> None:
        super().__init__(table, options, given_prior, constants)
        if not constants:
            self.check()
            names, start = self._settle()
            self.options, self.constants = options | {"source": names}, {START: start}

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        return principal_axes(self.table, self.unit)

    @cached_property
    def _rows(self) -> Rows:
        table, kept = self.table, self.table.informative
        values = table.values if kept.all() else table.values[kept]
        return Rows.of(values, table.weights[kept], self.split(self.start)[0])

    @cached_property
    def _each_row(self) -> Rows:
        values = self.table.values
        return Rows.of(values, np.ones(len(values)), self.split(self.start)[0])

    # The first separation

    @property
    @abstractmethod
    def _whitened(self) -> Whitened: ...

    def _reconsidered(self, parameters: Floats) -> tuple[list[str], Floats]:
        """Shapes and a start, given the mode under the present shapes."""
        return self.names, np.r_[
            parameters[: self.size * (self.count + 1)], self.split(self.start)[2]
        ]

    def _with_a_posterior(self, names: list[str], start: Floats) -> tuple[list[str], Floats]:
        """Other shapes and their start, or an error, if these have an improper posterior."""
        return names, start

    def _first_guess(self, names: list[str] | None) -> Guess:
        rng, tries = np.random.default_rng(0), max(self._n_starts // 2, 1 if names else 2)
        guesses = [self._whitened.guess(rng, names) for _ in range(tries)]
        return max(guesses, key=lambda guess: round(guess.gain, 9))

    def _settle(self) -> tuple[list[str], Floats]:
        """The sources' shapes and a start, from a first separation by fixed-point iteration.

        "auto" gives each source its best shape, climbs to the mode and chooses again, up to three
        times. It takes no seed and runs once, in the factory, so every method has one posterior.
        """
        if self.options["source"] != "auto":
            return self._with_a_posterior(*self._first_guess(self.names)[:2])
        names, start, _ = self._first_guess(None)
        for _ in range(3):
            trial = self.with_options(names, start)
            optimiser = Optimiser(trial.objective(Goal.POSTERIOR).ascent, start)
            optimiser.advance(*_FIRST_CLIMB)
            names, start = trial._reconsidered(optimiser.position)
            if names == trial.names:
                break
        names, start = self._with_a_posterior(names, start)
        mixing = self.split(start)[1]
        order = np.argsort(-self.with_options(names, start).explained(mixing), kind="stable")
        mixing[:] = mixing[:, order]
        return [names[k] for k in order], start

    # Inference

    @abstractmethod
    def _curved_likelihood(self) -> tuple[Function, Callable[[], Curvature]]: ...

    @property
    def _n_starts(self) -> int:
        work = 3 * len(self.table.values) * self.count * (self.size + 20)
        return 1 if self.count == 1 else int(np.clip(_WORK_FOR_STARTS / work, 1, _MOST_STARTS))

    def objective(self, goal: Goal) -> Objective:
        likelihood, curvature = self._curved_likelihood()
        floor = self._noise_unit * self.noise_floor * (goal is Goal.LIKELIHOOD)
        newton = QuasiNewton(
            posterior(likelihood, self.penalty(goal)),
            *(curvature, (self.size, self.count), self.table.total_weight, floor),
        )
        return Objective(
            Ascent(newton.step, None),
            self._starts,
            self.signature,
            self.pass_cost,
            default_starts=self._n_starts,
            algorithm="preconditioned L-BFGS",
        )

    def _starts(self, rng: Generator) -> Iterator[Floats]:
        yield self.start.copy()
        while True:
            yield self._whitened.guess(rng, self.names).parameters

    def fundamental_domain(self, position: Floats) -> Function:
        centre = self.split(self.start)[1]
        unmixing = self.unmixing(centre + self._basis @ self.split(position)[1], None)
        domain = FundamentalDomain(unmixing @ centre, unmixing @ self._basis, self.symmetry.kinds)
        return Function.bind(FundamentalDomain.log_indicator, domain)

    def _group_moves(
        self, rows: Rows, conjugate: Ints, names: Collection[str], update: Overrelaxation
    ) -> GroupMoves:
        kinds = self.symmetry.kinds[: 0 if self.prior_is_symmetric else None]
        return GroupMoves(
            Densities.of(self.names, rows.weighted),
            Prior.of(self.prior, self.noise_prior),
            update,
            rows.weights.reshape(-1),
            rows.total_weight,
            conjugate,
            kinds,
            "mixing" in names,
            "intercept" in names,
            *GroupMoves.workspace(self.count, rows.weights.size),
            square=0.0,
            linear=0.0,
            prior_square=0.0,
            prior_linear=0.0,
        )

    # Queries

    def without_components(self, exclude: Any) -> Self:
        options = self.options | {
            "left_out": component_numbers("exclude", exclude, self.component_labels)
        }
        return type(self)(self.table, options, self.given_prior, self.constants)

    @property
    def _kept(self) -> Floats:
        return np.array(
            [float(k not in self.options.get("left_out", ())) for k in range(self.count)]
        )

    def _sources_dataset(self, mean: Floats, variance: Floats) -> xr.Dataset:
        return self.latent_summary(mean, variance).assign_coords(density=(COMPONENT, self.names))

    @abstractmethod
    def _draw_source(self, shape: Shape, rng: Generator, size: int) -> Floats: ...

    @abstractmethod
    def _errors(self, mixing: Floats, noise: Floats, normals: Floats) -> Floats:
        """The rows' noise (S, D), from standard normals."""

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> Floats:
        rows = rng.standard_normal((len(chosen), self.size))
        sources = np.column_stack([self._draw_source(s, rng, len(chosen)) for s in self.shapes])
        for span in batches(len(chosen), parameters.shape[1]):
            intercept, mixing, noise = self.split(parameters[chosen[span]])
            signal = intercept + np.matvec(mixing, sources[span])
            rows[span] = signal + self._errors(mixing, noise, rows[span])
        return rows

    def main_table(self, parameters: Floats) -> MainTable:
        sources = [f"{k} ({shape})" for k, shape in zip(self.component_labels, self.names)]
        title = "Mixing matrix in the data's units, by source and its density"
        return MainTable(title, self.split(parameters)[1], self.table.columns.tolist(), sources)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        return findings.of_sources(self, parameters)

    def mean_field_findings(self, parameters: Vectors) -> list[Finding]:
        """As for a point fit, since q's spread would make any separation look sure."""
        typical = findings.typical_draw(self, parameters)
        return self.findings(typical[None], True) + findings.of_dependence(self, typical)
