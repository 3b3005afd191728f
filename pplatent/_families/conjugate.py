"""What a family adds if compiled kernels integrate its latents out, and sweep over them."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import logsumexp

from pplatent._bridge.pymc import Tensor
from pplatent._families.cells import draws_for, summarise
from pplatent._families.family import SUMMARY, Estimator, Family, Objective
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned, in_batches
from pplatent._numerics.callbacks import Function, Maps, Transition
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._optimise.search import Landscape
from pplatent._progress import Progress
from pplatent._tables.table import FEATURE

if TYPE_CHECKING:
    from pplatent._families.variational import Approximation

_SIGNATURE_ROWS = 256


class ConjugateFamily(Family):
    """Kernels see the parameters as `layout` has them, or unconstrained, as `free_layout` does.

    Each call that returns a Function or a Transition gives it a workspace of its own, for one
    thread.
    """

    # Why every start of EM may collapse, and what to do.
    collapse: ClassVar[str] = 'the likelihood has no maximum. Use fit(model, "map") or `sample`'
    # How many cells a query predicts in one pass.
    cells_at_once: ClassVar[int] = 512
    overrelaxes_latents: ClassVar[bool] = False
    sweep_returns_logp: ClassVar[bool] = True
    # If so, "auto" makes only Hamiltonian moves, in coordinates of about one standard error.
    relies_on_gradients: ClassVar[bool] = False
    # If so, the posterior has a funnel that sweeps cross and a fitted Gaussian does not.
    orbits_need_sweeps: ClassVar[bool] = False
    # What results call the updates of `sweep`.
    sweep_kind: ClassVar[str] = "conjugate"

    @cached_property
    def free_layout(self) -> Layout:
        return Layout({name: part.free_shape for name, part in self.parameters.items()})

    def signature(self, parameters: Floats) -> Floats:
        """Some rows' log densities, which tell modes apart but are blind to the symmetry."""
        function, size = self._signature
        out = np.empty(size)
        function(parameters, out)
        return out

    @cached_property
    def _signature(self) -> tuple[Function, int]:
        rows = evenly_thinned(np.flatnonzero(self.table.informative), _SIGNATURE_ROWS)
        return self.with_table(self.table.take(rows)).row_log_density(), len(rows)

    @property
    def is_sparse(self) -> bool:
        """Whether the prior switches spare components off. Modes then say little about mass."""
        return False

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
    def has_flat_directions(self) -> bool:
        """Whether a continuous symmetry spreads each mode into a ring."""
        return False

    def without_flat_directions(self, mode: Floats | None = None) -> Self:
        """The family in unconstrained coordinates of its own, which leave that symmetry out.

        They are regular around the parameters `mode`. Its `maps` return the log of the factor by
        which its density exceeds the model's.
        """
        return self

    def fundamental_domain(self, position: Floats) -> Function | None:
        """unconstrained vector -> 0 in the symmetric copy around `position`, else -inf."""
        return None

    @property
    def sweeps_crawl(self) -> bool:
        """Whether the latents tie the parameters down so tightly that sweeps are a last resort."""
        return False

    def straightened(self) -> Self:
        """The family in coordinates in which its posterior is closer to a Gaussian.

        Its `maps` return the log of the factor by which its density exceeds the model's.
        """
        return self

    @abstractmethod
    def landscape(self, objective: Objective) -> Landscape:
        """The EM step for an objective, with starts to climb from."""

    def log_mode_volume(self, model: pm.Model) -> Tensor | None:
        """What `landscape` adds to the posterior density, if it takes a mode on another scale."""
        return None

    def has_long_tail(self, variances: Floats) -> bool:
        """Whether a Gaussian at the mode, with these unconstrained variances, would miss a tail."""
        return False

    def check_posterior(self) -> None:
        """Refuse to sample, if the data leave the posterior improper under these priors."""

    def collapsed_columns(self, points: Iterable[Floats]) -> Ints:
        """The columns onto whose ties the density has shrunk, at points where climbs collapsed."""
        return np.arange(0)

    def is_spike(self, parameters: Floats) -> bool:
        """Whether a climb that ended here had found an unbounded density with little mass."""
        return False

    @property
    def variational_obstacle(self) -> str | None:
        """Why this model has no `approximation`, if it has none. It then gets ADVI."""
        return None

    def approximation(self) -> "Approximation":
        """The distributions that variational Bayes climbs through, unless there is an obstacle."""
        raise NotImplementedError

    @abstractmethod
    def density(self, gradient: bool = True) -> Function:
        """unconstrained vector -> the model's logp, with its gradient at least if that is asked."""

    @property
    def density_obstacle(self) -> str | None:
        """Why `density` is only an estimate, if it is. Sweeps are exact all the same."""
        return None

    def partly_collapsed(self) -> tuple[Transition, Function]:
        """For a family with a `density_obstacle`: a whole sweep, and a density like `density`.

        That is exact given the discrete latents which the sweep last drew, and which it keeps.
        """
        raise NotImplementedError

    @abstractmethod
    def _coordinates(self) -> Any:
        """A new struct with the kernels `constrain` and `unconstrain`."""

    def maps(self) -> Maps:
        """Between the unconstrained vector and the parameters."""
        coordinates = self._coordinates()
        entries = type(coordinates).constrain, type(coordinates).unconstrain
        return Maps(*(Function.bind(entry, coordinates) for entry in entries))

    @property
    def gibbs_obstacle(self) -> str | None:
        """Why `sweep` would not be exact for this data, if it would not."""
        return None

    @abstractmethod
    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        """A Gibbs sweep over the named parameters; with all of them it may return the logp."""

    def draw_explicit_latents(self, parameters: Vectors, rng: Generator) -> NDArray[Any]:
        """If they may be explicit: the latents given each of the parameter vectors (S, P)."""
        raise NotImplementedError

    # Queries, for every row of the table and whatever its weight

    @abstractmethod
    def row_log_density(self) -> Function:
        """parameters -> log p(row), (N)."""

    @abstractmethod
    def cell_mixtures(self, denoised: bool) -> tuple[Function, int]:
        """parameters -> weights, means and variances (cells, M, 3); and M.

        They are those of the missing cells, or if `denoised` of all cells without their noise.
        """

    def cell_mixtures_in(self, rows: Ints, denoised: bool) -> tuple[Function, int]:
        return self.with_table(self.table.take(rows)).cell_mixtures(denoised)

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
        table = self.table
        filled = np.stack([table.values, np.zeros_like(table.values), table.values, table.values])
        wanted = np.isnan(table.values) | denoised
        counts = wanted.sum(axis=1)
        draws = draws_for(parameters, int(counts.sum()))
        rows = np.flatnonzero(counts)
        group = np.cumsum(counts[rows]) // self.cells_at_once
        chunks = np.split(rows, np.flatnonzero(np.diff(group)) + 1) if len(rows) else []
        with Progress("Predicting cells", progressbar) as progress:
            for done, chunk in enumerate(chunks, 1):
                row, column = np.nonzero(wanted[chunk])
                mixtures = self.cell_mixtures_in(chunk, denoised)
                filled[:, chunk[row], column] = summarise(*mixtures, draws, len(row), tail)
                progress.update(done, len(chunks))
        parts = zip(SUMMARY, filled, strict=True)
        return xr.Dataset(
            {name: ((self.row_dim, FEATURE), part) for name, part in parts},
            self.row_coords | {FEATURE: table.columns},
            {"n_draws": len(draws)},
        )
