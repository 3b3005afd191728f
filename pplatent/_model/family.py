"""What a family of models gives to inference, diagnostics and queries."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._blocks.parameter import Hyperparameters, Parameter
from pplatent._data.coding import Coding
from pplatent._data.mixed import Levels
from pplatent._data.reading import read_new_rows
from pplatent._data.table import COMPONENT, FEATURE, OBS, Table
from pplatent._findings import Finding
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.layout import Layout
from pplatent._pymc.bridge import Tensor

OBSERVED = "x"
# The option, and the attribute of a result, that holds the names that a user gave its components.
COMPONENT_NAMES = "component_names"
SUMMARY = ("mean", "sd", "lower", "upper")

# Values by variable, each with one leading axis of draws.
type Draws = dict[str, NDArray[Any]]
type Dims = Mapping[str, tuple[str | None, ...]]


class Estimator(NamedTuple):
    """A user's choices for a density that takes importance sampling."""

    proposal: str | None = None
    n_samples: int | None = None


class MainTable(NamedTuple):
    """What `describe` shows: `draws` (S, R, C), with a label for each row and column.

    `is_unitless` marks the rows, or all, that hold probabilities or standardised loadings.
    """

    title: str
    draws: Floats
    rows: list[Any]
    columns: list[Any]
    is_unitless: Bools | bool = False


class LatentPosterior(Protocol):
    """p(z | x) for every row, at one value of the parameters."""

    def exact(self) -> xr.Dataset:
        """The distribution itself, in a form that `terms` takes as q."""

    def terms(self, q: Any) -> tuple[Floats, Floats, Floats]:
        """E_q log p(x, z), the entropy of q, and KL(q || p(z | x)), each (N), for a user's q."""


class Family(ABC):
    """A family with its options, data and prior: what every one owes to results and queries.

    `options` fit in JSON, and `constants` are arrays, such as fixed matrices. A result keeps both.
    Parameters travel as flat vectors in the data's units, laid out by `layout`. For inference, a
    family is a `MarginalFamily` or an `AmortisedFamily`. Anything further is a capability.
    """

    name: ClassVar[str]
    latent_name: ClassVar[str]
    latent_dims: ClassVar[tuple[str, ...]]
    constant_dims: ClassVar[dict[str, tuple[str, ...]]] = {}
    row_dim: ClassVar[str] = OBS
    component_dim: ClassVar[str] = COMPONENT
    # For a family that cannot stream, where its factory also makes one that can.
    streaming_advice: ClassVar[str] = ""

    def __init__(
        self,
        table: Table,
        options: dict[str, Any],
        given_prior: Hyperparameters | None = None,
        constants: dict[str, Floats] | None = None,
    ) -> None:
        self.table = table
        self.options = options
        self.given_prior = given_prior or {}
        self.constants = constants or {}

    @cached_property
    def prior(self) -> Hyperparameters:
        if self.given_prior.keys() == self.parameters.keys():
            return self.given_prior
        return self.default_prior | self.given_prior

    @cached_property
    def layout(self) -> Layout:
        return Layout({name: part.shape for name, part in self.parameters.items()})

    @property
    def n_parameters(self) -> int:
        return sum(math.prod(part.free_shape) for part in self.parameters.values())

    def log_likelihood(self, parameters: Floats) -> float:
        return float(self.log_likelihoods(parameters[None])[0])

    def log_likelihoods(self, parameters: Vectors) -> Floats:
        table = self.table
        parts = self.row_log_densities(parameters, False)
        return np.concatenate([(p * table.weights).sum(1, where=table.informative) for p in parts])

    def with_table(self, table: Table) -> Self:
        return type(self)(table, self.options, self.given_prior, self.constants)

    def with_given_prior(self, given_prior: Hyperparameters) -> Self:
        """A new object, because this one may have cached what follows from its prior."""
        return type(self)(self.table, self.options, given_prior, self.constants)

    def as_point_fit(self) -> Self:
        """The family for queries of one estimate, which may leave some new rows unanswered."""
        return self

    def with_data(self, data: Any) -> Self:
        """The family on a user's new data, for queries."""
        self.check_rows()
        coding = self.coding
        return self.with_table(
            coding.read(data) if coding else read_new_rows(data, self.table.columns)
        )

    @classmethod
    def labels_in(cls, options: dict[str, Any]) -> dict[str, NDArray[Any]]:
        """Those of the covariates, which a stored table needs before there is a family."""
        return {}

    @property
    def coding(self) -> Coding | None:
        """How it reads rows, if they are more than numbers."""
        return None

    @property
    def levels(self) -> Levels:
        return [[]] * len(self.table.columns) if self.coding is None else self.coding.levels

    @property
    def is_discrete(self) -> Bools:
        """(D): the columns whose likelihood is a probability, and no density."""
        if (coding := self.coding) is None:
            return np.zeros(len(self.table.columns), bool)
        return coding.are_counts | np.array([len(own) > 0 for own in coding.levels])

    @property
    def level_codes(self) -> Floats:
        """(N, C): columns of codes, each of which a point fit can score only if it has seen it."""
        levels = self.coding.levels if self.coding else ()
        return self.table.values[:, [d for d, own in enumerate(levels) if len(own)]]

    @property
    def one_row(self) -> Table:
        """Any that it could have been fitted to."""
        return Table(self.table.summary.mean[None].copy(), self.table.columns)

    @property
    def arguments(self) -> dict[str, Any]:
        """The options, in the form that the factory takes them."""
        return self.options

    @property
    def row_coords(self) -> dict[str, Any]:
        return {self.row_dim: self.table.row_labels}

    @property
    def has_explicit_latents(self) -> bool:
        return bool(self.options.get("explicit_latents"))

    @property
    def has_rows(self) -> bool:
        """False if the table's rows were made up, to have the moments of a user's matrix."""
        return not self.options.get("from_matrix")

    def check_rows(self) -> None:
        if not self.has_rows:
            raise ValueError(
                "This model was given a covariance or correlation matrix, so it knows neither the "
                "rows nor their means. Give the factory the table itself."
            )

    @property
    def latent_size(self) -> int:
        """The values in one draw of the explicit latents."""
        sizes = (len(self.coords[dim]) for dim in self.latent_dims[1:])
        return len(self.table.values) * math.prod(sizes)

    # The model

    @classmethod
    @abstractmethod
    def read(cls, observed: Tensor, data: Floats) -> "GraphReading | None":
        """Recognise the family's likelihood in an observed variable."""

    @abstractmethod
    def check(self) -> None:
        """Refuse data that this model cannot be fitted to."""

    @abstractmethod
    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        """Add the likelihood, and any explicit latents, to a model."""

    def _observed(self, data: Tensor) -> dict[str, Any]:
        """The arguments with which one of `pplatent.distributions` observes the table."""
        weights = self.table.row_weights
        return {
            "row_weights": np.array(1.0) if weights is None else weights,
            "observed": data,
            "shape": self.table.values.shape,
            "dims": (OBS, FEATURE),
        }

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        """The labels of every dimension but the rows'."""
        names = self.options.get(COMPONENT_NAMES) or range(self.options.get("n_components") or 0)
        return {FEATURE: self.table.columns} | ({COMPONENT: np.array(names)} if names else {})

    @property
    def component_labels(self) -> NDArray[Any]:
        return self.coords.get(self.component_dim, np.arange(0))

    @classmethod
    def named(cls, options: dict[str, Any], names: list[Any]) -> dict[str, Any]:
        """The options under which `coords` gives the components these names."""
        return options | {COMPONENT_NAMES: names}

    @cached_property
    @abstractmethod
    def parameters(self) -> dict[str, Parameter]: ...

    @cached_property
    @abstractmethod
    def default_prior(self) -> Hyperparameters: ...

    # Comparing models

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        """The `data` that a fold fits, and those of the factory's arguments that go by row."""
        self.check_rows()
        table, kept = self.table, weights > 0
        by_row = {} if table.row_weights is None else {"row_weights": weights[kept]}
        return pd.DataFrame(table.values[kept], columns=table.columns), by_row

    def with_rows_of(self, other: "Family") -> Self:
        return self.with_table(other.table)

    # Queries, for every row of the table and whatever its weight

    @abstractmethod
    def row_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        """log p(row), (batch, N), for consecutive batches of the parameter vectors."""

    @abstractmethod
    def predictive_density(
        self, parameters: Vectors, progressbar: bool, estimator: Estimator | None = None
    ) -> xr.DataArray:
        """The log of each row's mean density over the parameter vectors."""

    @abstractmethod
    def predict(
        self, parameters: Vectors, denoised: bool, tail: float, progressbar: bool
    ) -> xr.Dataset:
        """The SUMMARY of the missing cells, or if `denoised` of all cells without their noise."""

    @abstractmethod
    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        """The latent variables, averaged over the parameter vectors (S, P)."""

    def latent_summary(self, mean: Floats, variance: Floats) -> xr.Dataset:
        """What `latents` returns for continuous ones."""
        name, dims = self.latent_name, self.latent_dims
        return xr.Dataset(
            {name: (dims, mean), f"{name}_sd": (dims, np.sqrt(np.maximum(variance, 0)))},
            self.row_coords | {dim: self.coords[dim] for dim in dims[1:]},
        )

    @abstractmethod
    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> NDArray[Any]:
        """One new row, or series, from each of `parameters[chosen]`."""

    @abstractmethod
    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        """For each of the vectors (S, P), values (N, D) whose missing cells are one joint draw.

        A discrete cell is its level's number. What stands in the observed cells is ignored. Unless
        the rows are steps in time, they come without weights.
        """

    def main_table(self, parameters: Floats) -> MainTable | None:
        """For `describe`, which otherwise shows the loadings, or failing those the parameters."""
        return None

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        """What the family can see to be wrong or notable in the draws (S, P)."""
        return []


@dataclass(frozen=True)
class GraphReading:
    """What an observed variable's graph says: its inputs by role, and the factory's options."""

    inputs: dict[str, Tensor]
    options: dict[str, Any]
    row_weights: Floats | None
    latent: Tensor | None = None
    constants: dict[str, Floats] = field(default_factory=dict)
    covariates: Floats | None = None

    @classmethod
    def of(
        cls,
        inputs: dict[str, Tensor],
        options: dict[str, Any],
        row_weights: Floats,
        n_rows: int,
        latent: Tensor | None = None,
    ) -> Self:
        weights = None if (row_weights == 1).all() else np.broadcast_to(row_weights, n_rows).copy()
        return cls(inputs, options, weights, latent)
