"""What a family adds if compiled kernels integrate its latents out."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.random import Generator
from scipy.special import logsumexp

from pplatent._blocks.cells import draws_for, predicted
from pplatent._blocks.parameter import Goal
from pplatent._data.table import FEATURE
from pplatent._model.density import Parameterisation, posterior, prior_terms
from pplatent._model.family import SUMMARY, Estimator, Family
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function, Terms
from pplatent._numerics.resampling import choose
from pplatent._optimise.quasi_newton import Slope, SlopeInCoordinates
from pplatent._optimise.search import Objective
from pplatent._optimise.squarem import Ascent

_SIGNATURE_ROWS = 256


class MarginalFamily(Family):
    """Kernels see the parameters as one vector, in the data's units, as `layout` has them.

    Each call that returns a Function gives it a workspace of its own, for one thread.
    """

    @cached_property
    def parameterisation(self) -> Parameterisation:
        """The coordinates of the model's value variables."""
        return Parameterisation(self.parameters)

    def penalty(self, goal: Goal) -> Terms:
        """What a fit adds to the log-likelihood."""
        priors = {} if goal is Goal.LIKELIHOOD else self.prior
        own = self.parameterisation
        jacobian = own.coordinates().jacobian if goal is Goal.UNCONSTRAINED else None
        return prior_terms(self.parameters, priors, own.values, goal, jacobian)

    def signature(self, parameters: Floats) -> Floats:
        """Some rows' log densities, which tell modes apart but are blind to the symmetry.

        It takes one parameter vector, or several along a leading axis.
        """
        function, size = self._signature
        return function.map(parameters, size)[1]

    @cached_property
    def _signature(self) -> tuple[Function, int]:
        rows = evenly_thinned(np.flatnonzero(self.table.informative), _SIGNATURE_ROWS)
        return self.with_table(self.table.take(rows)).row_log_density(), len(rows)

    def _check_explicit_weights(self) -> None:
        weights = self.table.row_weights
        repeated = weights is not None and not np.isin(weights, (0, 1)).all()
        if self.has_explicit_latents and repeated:
            raise ValueError(
                f"With `explicit_latents=True` each row has its own {self.latent_name}, so "
                "`row_weights` can only be 0 or 1. Repeat the rows instead."
            )

    # Inference

    @property
    def pass_cost(self) -> float:
        """Roughly, the multiplications in one pass over the data."""
        return float((len(self.table.values) + 100) * self.n_parameters)

    @property
    def evaluation_cost(self) -> float:
        """The same with all that a pass or a sweep takes beside the rows, for budgets of work."""
        return self.pass_cost

    def objective(self, goal: Goal) -> Objective:
        """How fits and the search for modes climb: by L-BFGS, unless a family gives its EM step."""
        own = self.parameterisation
        constrain = own.maps().constrain

        def starts(rng: Generator) -> Iterator[Floats]:
            while True:
                yield constrain.map(rng.uniform(-1, 1, own.free.size), own.values.size)[1]

        return Objective(
            self._standing_still(goal),
            starts,
            self.signature,
            self.pass_cost,
            slope=self._slope(self.likelihood(True), goal),
            needs_slope=True,
            algorithm="L-BFGS",
        )

    def _standing_still(self, goal: Goal) -> Ascent:
        """For an objective that only its slope climbs."""
        value = posterior(self.likelihood(False), self.penalty(goal))

        def stay(parameters: Floats, out: Floats) -> float:
            out[:] = parameters
            return value(parameters, np.empty(0))

        return Ascent(stay, None)

    def _slope(self, likelihood: Function, goal: Goal) -> SlopeInCoordinates:
        own = self.parameterisation
        objective = own.of_position(posterior(likelihood, self.penalty(goal)), True)
        units = np.full(own.free.size, self.table.total_weight**-0.5)
        return SlopeInCoordinates(Slope(objective, units, np.full_like(units, -np.inf)), own.maps())

    @abstractmethod
    def likelihood(self, gradient: bool) -> Function:
        """parameters -> the log-likelihood. It writes its gradient, if that is asked for."""

    # Queries, for every row of the table and whatever its weight

    @abstractmethod
    def row_log_density(self) -> Function:
        """parameters -> log p(row), (N)."""

    def cell_mixtures(self, denoised: bool) -> tuple[Function, int]:
        """parameters -> weights, means and variances (cells, M, 3); and M.

        They are those of the missing cells, or if `denoised` of all cells without their noise.
        A family that overrides `predict` needs none.
        """
        raise NotImplementedError(f"`{self.name}` needs `cell_mixtures` or its own `predict`.")

    def row_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        return in_batches(self.row_log_density(), parameters, len(self.table.values), progressbar)

    def predictive_density(
        self, parameters: Vectors, progressbar: bool, estimator: Estimator | None = None
    ) -> xr.DataArray:
        if estimator and (estimator.proposal or estimator.n_samples):
            raise ValueError(
                f"`proposal` and `n_samples` are for `neural_latent`. Leave them out for "
                f"`{self.name}`, which integrates its latents out itself."
            )
        table = self.table
        total = np.full(len(table.values), -np.inf)
        for batch in self.row_log_densities(parameters, progressbar):
            total = np.logaddexp(total, logsumexp(batch, axis=0))
        values = np.where(
            table.gaps_by_row < len(table.columns), total - np.log(len(parameters)), 0.0
        )
        return xr.DataArray(values, self.row_coords, (self.row_dim,), name="log_density")

    def predict(
        self, parameters: Vectors, denoised: bool, tail: float, progressbar: bool
    ) -> xr.Dataset:
        wanted = np.isnan(self.table.values) | denoised
        draws = draws_for(parameters, int(wanted.sum()))

        def mixtures(rows: Ints) -> tuple[Function, int]:
            return self.with_table(self.table.take(rows)).cell_mixtures(denoised)

        filled = predicted(self.table.values, wanted, mixtures, draws, tail, progressbar)
        return self._cell_summary(filled, len(draws))

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        """By the chain rule: each row's first missing cell is drawn, and then taken as observed."""
        for vector in parameters:
            values = self.table.values.copy()
            while len(rows := np.flatnonzero(np.isnan(values).any(axis=1))):
                missing = np.isnan(values[rows])
                counts, table = (
                    missing.sum(axis=1),
                    replace(self.table.take(rows), values=values[rows]),
                )
                function, n_parts = self.with_table(table).cell_mixtures(False)
                cells = function.map(vector, 3 * n_parts * int(counts.sum()))[1]
                firsts = cells.reshape(-1, n_parts, 3)[np.cumsum(counts) - counts]
                _, mean, variance = firsts[np.arange(len(rows)), choose(firsts[..., 0], rng)].T
                values[rows, missing.argmax(axis=1)] = rng.normal(mean, np.sqrt(variance))
                if np.isnan(mean + variance).any():
                    raise ValueError("A draw lies outside the model's support.")
            yield values

    def _cell_summary(self, filled: Floats, n_draws: int) -> xr.Dataset:
        parts = zip(SUMMARY, filled, strict=True)
        return xr.Dataset(
            {name: ((self.row_dim, FEATURE), part) for name, part in parts},
            self.row_coords | {FEATURE: self.table.columns},
            {"n_draws": n_draws},
        )
