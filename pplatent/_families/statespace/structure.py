"""Which entries of a system are fixed, and which variable supplies each of the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pplatent._blocks.priors.patterns import Covariance
from pplatent._families.statespace.stability import Stable
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.layout import Layout

MATRICES = ("initial_mean", "initial_cov", "transition", "state_cov", "observation", "obs_cov")
STATE = "state"
STATE_DIMS = (STATE, STATE + "_")
DRIFTING, INPUT = "drifting", "input"

type Kind = Literal[
    "coefficients", "variances", "covariance", "bounded", "autoregression", "average", "df"
]
# The kinds that a regression on the states can update.
LINEAR = ("coefficients", "variances", "covariance")


@dataclass(frozen=True, eq=False)
class Variable:
    """A reported variable. Its flat entries `sources` go to the flat entries `slots` of a matrix.

    `pattern` has its shape, with NaN where it is learned. Any `weights` multiply it, slot by slot.
    """

    name: str
    kind: Kind
    dims: tuple[str, ...]
    pattern: Floats
    matrix: str
    slots: Ints
    sources: Ints
    bounds: tuple[float, float] | None = None
    weights: Floats | None = None

    @property
    def is_regressed(self) -> bool:
        return self.kind in LINEAR and self.weights is None

    @classmethod
    def at(
        cls,
        name: str,
        kind: Kind,
        dims: tuple[str, ...],
        pattern: Floats,
        matrix: str,
        slots: Ints,
    ) -> "Variable":
        """The slots take its entries in order, or all take its only one."""
        sources = np.arange(slots.size) % pattern.size
        return cls(name, kind, dims, pattern, matrix, slots.ravel(), sources)


@dataclass(frozen=True, eq=False)
class Structure:
    """`matrices` are a System's, with NaN where learned.

    The `stationary` states start from their stationary law, and no other state drives them. Where
    that law depends on the parameters, their block of `initial_cov` is zero here.

    drivers         (n, 3): at each step, entry (d, s) of the emission is the value of regressor e.
                    The matrix here holds its typical size.
    cycle           the first of two states that turn. Its first two entries of the transition are
                    the slots of the damping and the period, from which all four follow.
    second_states   those that are as large as the one before
    n_unreported    how many of the last states are lags that results leave out
    """

    matrices: dict[str, Floats]
    variables: dict[str, Variable]
    stationary: tuple[int, ...] = ()
    is_factor_model: bool = False
    drivers: Ints = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    cycle: int | None = None
    second_states: tuple[int, ...] = ()
    n_unreported: int = 0

    @property
    def n_states(self) -> int:
        return len(self.matrices["transition"])

    @property
    def n_reported(self) -> int:
        return self.n_states - self.n_unreported

    @property
    def is_student(self) -> bool:
        return "df" in self.variables

    @property
    def correlated(self) -> bool:
        return len(self.matrices["obs_cov"]) > 1

    @property
    def size(self) -> int:
        """Of the filter's state."""
        return self.n_states + len(self.matrices["obs_cov"]) * self.correlated

    @property
    def stationary_block(self) -> tuple[Any, ...]:
        """Their index in an (S, S) matrix."""
        return np.ix_(self.stationary, self.stationary)

    @cached_property
    def derives_start(self) -> bool:
        """Whether the stationary law depends on the parameters."""
        blocks = [self.matrices[n][self.stationary_block] for n in ("transition", "state_cov")]
        return bool(np.isnan(blocks).any())

    @cached_property
    def stable(self) -> Stable | None:
        """The transition's pattern, if some of its learned entries must keep it stable."""
        pattern = Stable(self.matrices["transition"], self.stationary)
        return pattern if "transition" in self.variables and pattern.blocks else None

    def varying(self, name: str) -> Floats:
        """A matrix with NaN wherever the parameters decide it, be it only by way of other ones."""
        matrix = self.matrices[name].copy()
        if name == "initial_cov" and self.derives_start:
            matrix[self.stationary_block] = np.nan
        return matrix

    @cached_property
    def layout(self) -> Layout:
        return Layout({name: part.pattern.shape for name, part in self.variables.items()})

    @cached_property
    def system_layout(self) -> Layout:
        return Layout({name: self.matrices[name].shape for name in MATRICES})

    @cached_property
    def template(self) -> Floats:
        """The parameter vector's fixed entries, with NaN in the others."""
        return self.layout.join({name: part.pattern for name, part in self.variables.items()})

    @cached_property
    def sources(self) -> Ints:
        """For each entry of the system, its place in the parameter vector, or -1."""
        sources = np.full(self.system_layout.size, -1)
        for name, part in self.variables.items():
            slots = self.system_layout.slices[part.matrix].start + part.slots
            sources[slots] = self.layout.slices[name].start + part.sources
        return sources

    @cached_property
    def weights(self) -> Floats:
        """For each entry of the system, what multiplies its parameter."""
        weights = np.ones(self.system_layout.size)
        for part in self.variables.values():
            if part.weights is not None:
                weights[self.system_layout.slices[part.matrix].start + part.slots] = part.weights
        return weights

    @cached_property
    def lone_variances(self) -> Ints:
        """The places among the parameters of learned variances that have no covariances."""
        places = [np.arange(0)]
        for name, part in self.variables.items():
            first, size = self.layout.slices[name].start, part.pattern.size
            if part.kind == "variances":
                places.append(first + np.arange(size))
            elif part.kind == "covariance":
                lone = [rows for rows in Covariance(part.pattern).blocks if len(rows) == 1]
                places += [first + rows * (len(part.pattern) + 1) for rows in lone]
        return np.concatenate(places)

    @cached_property
    def learns_from_states(self) -> bool:
        emission = self.matrices["observation"][:, : self.n_states]
        return bool(np.isnan(self.matrices["transition"]).any() or np.isnan(emission).any())

    def filled(
        self, values: Mapping[str, Floats], batch: tuple[int, ...] = ()
    ) -> dict[str, Floats]:
        """The matrices at the variables' values, apart from a stationary start."""
        flat, taken = self.system_layout.join(self.matrices, batch), self.sources >= 0
        flat[..., taken] = self.layout.join(values, batch)[..., self.sources[taken]]
        matrices = self.system_layout.split(flat * self.weights)
        if (i := self.cycle) is not None:
            turn = values["cycle_damping"] * np.exp(2j * np.pi / values["cycle_period"])
            block = np.array([[turn.real, turn.imag], [-turn.imag, turn.real]])
            matrices["transition"][..., i : i + 2, i : i + 2] = np.moveaxis(block, (0, 1), (-2, -1))
        return matrices

    def extracted(self, matrices: Mapping[str, Floats], batch: tuple[int, ...] = ()) -> Floats:
        """The parameter vectors that the matrices imply, with their fixed entries restored."""
        vectors, taken = np.ones((*batch, self.layout.size)), self.sources >= 0
        vectors[..., self.sources[taken]] = self.system_layout.join(matrices, batch)[..., taken]
        if self.cycle is not None:
            at = self.layout.indices(["cycle_damping"]), self.layout.indices(["cycle_period"])
            turn = vectors[..., at[0]] + 1j * np.abs(vectors[..., at[1]])
            vectors[..., at[0]] = np.abs(turn)
            vectors[..., at[1]] = 2 * np.pi / np.maximum(np.angle(turn), 1e-9)
        return np.where(np.isnan(self.template), vectors, self.template)

    def reading_start(self) -> "Structure":
        """This, with the initial state supplied draw by draw."""
        size, variables = self.n_states, dict(self.variables)
        for name, shape in (("initial_mean", (size,)), ("initial_cov", (size, size))):
            dims, free = (STATE, STATE + "_")[: len(shape)], np.full(shape, np.nan)
            own = Variable.at(name, "coefficients", dims, free, name, np.arange(free.size))
            variables.setdefault(name, own)
        return replace(self, variables=variables)
