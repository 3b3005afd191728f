"""What a kind of column gives to a mixture."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._data.table import Table
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.factors import Factors, Named
from pplatent._findings import Finding
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.resampling import choose
from pplatent._pymc.bridge import Tensor


class Profile(NamedTuple):
    """Means or probabilities (S, K, F), each with its column's place and any level's label."""

    columns: Ints
    levels: list[Any]
    values: Floats


class Emission(ABC):
    """The density of some of a row's cells given its component, with the parameters of that.

    Its `workspace` is a struct with these kernels, where `shares` (TILE) are a tile's
    responsibilities times the rows' weights:

        refresh()                            prepare for a pass; False outside the support
        add_log_densities(tile, k, out)      out (TILE) += log p(the observed cells | component k)
        expect(tile, k, shares)              add expected statistics
        draw(rng, tile, k, shares)           add sampled ones, for whole numbers of copies
        gradient(counts, out)                the log-likelihood's, from the expected statistics

    Its `updates` are structs with the kernels `maximise` and `draw`, which read the statistics
    and change the parameters in place. They ignore the two vectors that they are given.
    """

    # The values of the factory's `likelihood` that it serves.
    likelihoods: ClassVar[tuple[str, ...]]
    # Whether its cells are the numbers of levels, and whether one wild cell can spoil its fit.
    has_levels: ClassVar[bool] = False
    has_light_tails: ClassVar[bool] = False
    # Whether even a complete row has a latent variable beside its label.
    has_latents: ClassVar[bool] = False

    def __init__(self, whole: Table, columns: Ints, options: dict[str, Any]) -> None:
        self.columns, self.options, self.count = columns, options, int(options["n_components"])
        self.is_whole, self.whole = len(columns) == len(whole.columns), whole

    @cached_property
    def table(self) -> Table:
        """Its own columns."""
        return self.whole if self.is_whole else self.whole.of_columns(self.columns)

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """Its parameters, in their order."""

    @property
    def is_joint(self) -> bool:
        """Whether its columns depend on each other, given the component."""
        return False

    @cached_property
    def layout(self) -> Layout:
        return Layout({name: parameter.shape for name, parameter in self.parameters.items()})

    # The model

    @abstractmethod
    def check(self) -> None:
        """Refuse columns that it cannot be fitted to."""

    def check_rows(self, table: Table) -> None:
        table.check_fittable(max(self.count, 2), f"a mixture with n_components={self.count}")

    @property
    @abstractmethod
    def coords(self) -> dict[str, NDArray[Any]]: ...

    @cached_property
    @abstractmethod
    def parameters(self) -> dict[str, Parameter]: ...

    @property
    @abstractmethod
    def default_prior(self) -> Hyperparameters: ...

    @abstractmethod
    def log_density(self, cells: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        """In PyTensor, (N, K) for its columns (N, D), which may be a constant with NaN."""

    @abstractmethod
    def simulate(self, values: Draws, chosen: Ints, labels: Ints, rng: Generator) -> Floats:
        """Its columns (N, D), where row n comes from component `labels[n]` of draw `chosen[n]`."""

    # Inference

    @property
    @abstractmethod
    def statistics(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the workspace's, which add up over any rows."""

    @abstractmethod
    def cost(self, n_rows: int) -> float:
        """Roughly, the multiplications that a sweep takes as long as."""

    def tiles(self, table: Table, keep: Bools | bool) -> Tiles:
        """What its workspace reads of a table that has all the columns."""
        return Tiles.of(
            table, keep, None if self.is_whole else table.values[:, self.columns].copy()
        )

    @abstractmethod
    def workspace(self, tiles: Tiles, values: Floats, statistics: Floats, goal: Goal | None) -> Any:
        """It keeps the two vectors as views."""

    def for_gradient_alone(self, workspace: Any) -> None:  # noqa: B027
        """Let the workspace leave out statistics that only its updates need."""

    @abstractmethod
    def updates(
        self,
        workspace: Any,
        counts: Floats,
        prior: Hyperparameters,
        goal: Goal | None,
        names: Collection[str],
        update: Overrelaxation,
    ) -> list[Struct]:
        """Those of the named parameters. `counts` (K) is a view of the components' sizes."""

    @abstractmethod
    def factors(
        self, workspace: Any, counts: Floats, prior: Hyperparameters, values: Named
    ) -> list[Factors]:
        """For variational Bayes. `values` are views of the workspace's parameters."""

    @abstractmethod
    def log_joint(self, workspace: Any, counts: Floats) -> float:
        """The complete-data log-likelihood from the statistics, less any constant."""

    def recentre(self, workspace: Any, statistics: Named, old: Named, new: Named) -> None:  # noqa: B027
        """Change statistics that were taken about some parameters to those about others."""

    @property
    @abstractmethod
    def pooled(self) -> dict[str, Floats]:
        """Parameters under which every component is like the whole table."""

    @property
    @abstractmethod
    def units(self) -> dict[str, Floats]:
        """The parameters' rough sizes."""

    @abstractmethod
    def points(self) -> Floats:
        """The rows (N, F) in a space in which close ones are alike, with no NaN."""

    @abstractmethod
    def features(self, draws: Draws) -> list[tuple[Floats, Floats | float]]:
        """Numbers (S, K, F) that describe a component, and their sampling variances for one row."""

    def unsound(self, values: Draws, rows: Floats) -> list[int]:
        """The components of one fit, with `rows` (K) rows each, that chance alone holds up."""
        return []

    def findings(self, used_prior: bool) -> list[Finding]:
        """What is wrong with fitting it to its columns at all."""
        return []

    # Queries

    @abstractmethod
    def profile(self, draws: Draws) -> Profile: ...

    @abstractmethod
    def impute(self, fitted: "Fitted", tail: float) -> tuple[Floats, xr.Dataset]:
        """The SUMMARY (4, N, D) of its missing cells, and anything else that `impute` returns."""

    def tails(self, draws: Draws, d: int, rows: slice) -> Floats:
        """(2, S, rows, K): the chances of a value below, and above, the cell in its column d."""
        raise NotImplementedError

    def least_sd(self, values: Draws) -> Floats:
        """For each column, a width that the density is known to be no narrower than."""
        return np.zeros(len(self.columns))


def simulated_rows(
    emissions: Sequence[Emission], values: Draws, chosen: Ints, chances: Floats, rng: Generator
) -> Floats:
    """One row under each of the draws `chosen`, whose components have the `chances` (N, K)."""
    labels = choose(chances, rng)
    rows = np.empty((len(chosen), sum(len(emission.columns) for emission in emissions)))
    for emission in emissions:
        rows[:, emission.columns] = emission.simulate(values, chosen, labels, rng)
    return rows


def imputed(
    emissions: Sequence[Emission], fitted: "Fitted", tail: float
) -> tuple[Floats, xr.Dataset]:
    """As `Emission.impute`, for all the columns."""
    filled, more = np.empty((4, *emissions[0].whole.values.shape)), xr.Dataset()
    for emission in emissions:
        filled[..., emission.columns], own = emission.impute(fitted, tail)
        more = more.merge(own)
    return filled, more


class Fitted(Protocol):
    """A mixture's draws, on the rows of a query."""

    @property
    def draws(self) -> Draws:
        """By parameter."""

    def memberships(self, rows: Ints) -> Iterator[Floats]:
        """(S, rows, K), for consecutive batches of the draws."""

    def summarise(self, emission: Emission, n_parts: int, tail: float) -> Floats:
        """The SUMMARY (4, N, D), by the kernel `describe_gaps` of the emission's workspace."""


class Product(Struct):
    """Two workspaces as one, for columns that are independent given the component.

    The first has `n_first` parameters.
    """

    first: Any
    second: Any
    n_first: int

    @kernel
    def refresh(self) -> bool:
        is_valid: bool = self.first.refresh() and self.second.refresh()
        return is_valid

    @kernel
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        self.first.add_log_densities(tile, k, out)
        self.second.add_log_densities(tile, k, out)

    @kernel
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        self.first.expect(tile, k, shares)
        self.second.expect(tile, k, shares)

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        self.first.draw(rng, tile, k, copies)
        self.second.draw(rng, tile, k, copies)

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        self.first.gradient(counts, out[: self.n_first])
        self.second.gradient(counts, out[self.n_first :])
