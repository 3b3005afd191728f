"""What a family of models gives to inference, diagnostics and queries."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._arguments import Seed
from pplatent._bridge.pymc import Tensor
from pplatent._families.patterns import Pattern
from pplatent._findings import Finding
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.layout import Layout
from pplatent._tables.folds import Fold, random_folds
from pplatent._tables.reading import read_new_rows
from pplatent._tables.table import COMPONENT, FEATURE, OBS, Table

OBSERVED = "x"
SUMMARY = ("mean", "sd", "lower", "upper")
# The extents of a symmetry, from the largest.
ROTATION, ORDER_AND_SIGN, SIGN = "rotation", "order and sign", "sign"

# By parameter, then by the name that the prior's distribution gives each number.
type Hyperparameters = dict[str, dict[str, Floats]]
# Values by variable, each with one leading axis of draws.
type Draws = dict[str, NDArray[Any]]
type Dims = Mapping[str, tuple[str | None, ...]]


class Objective(Enum):
    LIKELIHOOD = auto()
    POSTERIOR = auto()  # of the reported variables
    UNCONSTRAINED = auto()  # of the value variables: the posterior times the Jacobian


@dataclass(frozen=True)
class Parameter:
    """A reported variable, and the kind of prior that the compiled sampler can serve.

    With a `pattern`, that is the kind of the elementwise distribution which the pattern wraps.
    The sampler also serves the `default` kind, whose arguments' names must tell it from the other.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    conjugate: Any
    transform: Any
    pattern: Pattern | None = None
    default: Any = None

    @property
    def kinds(self) -> tuple[Any, ...]:
        return (self.conjugate,) if self.default is None else (self.conjugate, self.default)

    @property
    def prior_shape(self) -> tuple[int, ...]:
        return self.shape if self.pattern is None else self.pattern.inner_shape


class Symmetry(Protocol):
    """Transformations that leave the likelihood as it is. A batch of them is an array (S, ...)."""

    name: ClassVar[str]
    dims: ClassVar[tuple[str, ...]]

    @property
    def extent(self) -> str:
        """What it changes, in words."""

    def subgroups(self) -> Sequence["Symmetry"]:
        """Smaller symmetries, the largest first, that a changed model may still have."""

    def generators(self) -> NDArray[Any]:
        """A few transformations from which all the others can be composed."""

    def match(self, draws: Draws, log_density: Floats, reference: Draws | None) -> NDArray[Any]:
        """For each draw, the transformation that brings it into line with the others."""

    def apply(self, draws: Draws, dims: Dims, transformations: NDArray[Any]) -> Draws: ...

    def invert(self, transformations: NDArray[Any]) -> NDArray[Any]: ...


class Alignment(NamedTuple):
    """What was applied to each draw, and from which group."""

    symmetry: Symmetry
    transformations: NDArray[Any]


class Estimator(NamedTuple):
    """A user's choices for a density that takes importance sampling."""

    proposal: str | None = None
    n_samples: int | None = None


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
    family is a `ConjugateFamily` or an `AmortisedFamily`.
    """

    name: ClassVar[str]
    latent_name: ClassVar[str]
    latent_dims: ClassVar[tuple[str, ...]]
    derived_dims: ClassVar[dict[str, tuple[str, ...]]] = {}
    # Derived variables that set the latents' axes. In `latents` they follow the parameters.
    latent_axes: ClassVar[tuple[str, ...]] = ()
    constant_dims: ClassVar[dict[str, tuple[str, ...]]] = {}
    row_dim: ClassVar[str] = OBS
    # What the factory's argument `n_...` counts.
    parts_name: ClassVar[str] = "components"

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

    def with_data(self, data: Any) -> Self:
        """The family on a user's new data, for queries."""
        return self.with_table(read_new_rows(data, self.table.columns))

    def seeded(self, random_seed: Seed) -> Self:
        """The family whose queries take their random numbers from this seed, if they need any."""
        return self

    def reporting(self, names: Collection[str]) -> Self:
        """The family whose `layout` takes in those of a result's variables that queries need."""
        return self

    def informed_by(self, group: Callable[[str], xr.Dataset]) -> Self:
        """The family with what a result keeps for it beside the draws, in a `group` by name."""
        return self

    @property
    def row_coords(self) -> dict[str, Any]:
        return {self.row_dim: self.table.row_labels}

    @property
    def has_one_scale(self) -> bool:
        return False

    @property
    def has_explicit_latents(self) -> bool:
        return bool(self.options.get("explicit_latents"))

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
        count = self.options.get("n_components")
        return {FEATURE: self.table.columns} | ({COMPONENT: np.arange(count)} if count else {})

    @cached_property
    @abstractmethod
    def parameters(self) -> dict[str, Parameter]: ...

    @cached_property
    @abstractmethod
    def default_prior(self) -> Hyperparameters: ...

    @property
    def symmetry(self) -> Symmetry | None:
        return None

    @property
    def default_rotation(self) -> str | None:
        """What the option "rotation" is if the user asks for none in particular."""
        return None

    def prior_respects(self, symmetry: Symmetry) -> bool:
        """A family with a symmetry must say."""
        raise NotImplementedError

    @cached_property
    def prior_is_symmetric(self) -> bool:
        return self.symmetry is None or self.prior_respects(self.symmetry)

    @property
    def likelihood_is_symmetric(self) -> bool:
        """False if the symmetry holds only because it carries some constant along with it."""
        return True

    def derived(self, draws: Draws, alignment: Alignment | None) -> Draws:
        """What stands beside the parameters, in draws to which `alignment` has been applied."""
        return {}

    # Comparing models

    def folds(self, count: int, rng: Generator) -> list[Fold]:
        return random_folds(self.table, count, rng)

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        """The `data` that a fold fits, and those of the factory's arguments that go by row."""
        table, kept = self.table, weights > 0
        by_row = {} if table.row_weights is None else {"row_weights": weights[kept]}
        return pd.DataFrame(table.values[kept], columns=table.columns), by_row

    def with_rows_of(self, other: "Family") -> Self:
        return self.with_table(other.table)

    def wide_start_rows(self, parameters: Floats) -> NDArray[np.bool_]:
        """The rows whose density reflects an arbitrary width, and not the model's merit."""
        return np.zeros(len(self.table.values), bool)

    def start_correction(self, parameters: Floats) -> float:
        """What the BIC's log-likelihood and the ELBO must gain, to be free of that width."""
        return 0.0

    # Queries, for every row of the table and whatever its weight

    @abstractmethod
    def row_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        """log p(row), (batch, N), for consecutive batches of the parameter vectors."""

    def left_out_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        """log p(row | all other rows), for LOO. Unless rows are independent, never sum them."""
        return self.row_log_densities(parameters, progressbar)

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

    def row_log_density_error(self, parameters: Vectors) -> Floats | None:
        """The standard error (N) of `row_log_densities`, if they are estimates."""
        return None

    def effective_sizes(self, parameters: Floats) -> Ints:
        """How many components each of the parameter vectors (S, P) has in use."""
        raise ValueError(
            f"Only mixtures and factor models switch components off. For `{self.name}`, compare "
            "sizes with `select`."
        )

    def without_components(self, exclude: Any) -> Self:
        """The family whose denoised predictions leave out the components that a user names."""
        raise ValueError(f"`exclude` leaves out sources of `ica`, not parts of `{self.name}`.")

    @abstractmethod
    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        """The latent variables, averaged over the parameter vectors (S, P)."""

    def _latent_summary(self, mean: Floats, variance: Floats) -> xr.Dataset:
        """What `latents` returns for continuous ones."""
        name, dims = self.latent_name, self.latent_dims
        return xr.Dataset(
            {name: (dims, mean), f"{name}_sd": (dims, np.sqrt(np.maximum(variance, 0)))},
            self.row_coords | {dim: self.coords[dim] for dim in dims[1:]},
        )

    def latent_posterior(self) -> Callable[..., LatentPosterior]:
        """It takes the parameters by name, in the right shapes but otherwise unchecked."""
        raise ValueError(
            "`elbo` and `e_step` serve `gaussian_mixture`, `ppca` and `factor_analysis`, not "
            f"`{self.name}`. Use `latents` for its latent variables."
        )

    @abstractmethod
    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> NDArray[Any]:
        """One new row, or series, from each of `parameters[chosen]`."""

    @property
    def simulated_coords(self) -> dict[str, NDArray[Any]]:
        """The axes of what `simulate` gives: the first counts the draws, and has no labels."""
        return {OBS: np.arange(1), FEATURE: self.table.columns}

    def identified(self, posterior: xr.Dataset, parameters: Vectors) -> xr.Dataset:
        """What R-hat should judge. One row's label, for one, flips too rarely."""
        return posterior.drop_vars(self.latent_name, errors="ignore")

    def least_sd(self, parameters: Floats) -> Floats:
        """For each column, a width that the density is known to be no narrower than."""
        return np.zeros(len(self.table.columns))

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        """What the family can see to be wrong or notable in the draws (S, P)."""
        return []

    def approximate_findings(self, parameters: Vectors) -> list[Finding]:
        """The same for draws from an approximation, whose spread is not to be trusted."""
        return self.findings(parameters, True)


@dataclass(frozen=True)
class GraphReading:
    """What an observed variable's graph says: its inputs by role, and the factory's options."""

    inputs: dict[str, Tensor]
    options: dict[str, Any]
    row_weights: Floats | None
    latent: Tensor | None = None
    constants: dict[str, Floats] = field(default_factory=dict)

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
