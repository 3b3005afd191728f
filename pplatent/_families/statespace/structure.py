"""Which entries of a system are fixed, and which variable supplies each of the others."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from pplatent._blocks.priors.patterns import Covariance
from pplatent._families.statespace.stability import Stable
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.layout import Layout

MATRICES = ("initial_mean", "initial_cov", "transition", "state_cov", "observation", "obs_cov")
TIME, STATE, REGRESSOR, SERIES = "time", "state", "regressor", "series"


@dataclass(frozen=True, eq=False)
class Variable:
    """A reported variable. Its flat entries `sources` go to the flat entries `slots` of a matrix.

    `pattern` has its shape, with NaN where it is learned.
    """

    name: str
    kind: Literal["coefficients", "variances", "covariance"]
    dims: tuple[str, ...]
    pattern: Floats
    matrix: str
    slots: Ints
    sources: Ints

    @classmethod
    def at(
        cls,
        name: str,
        kind: Literal["coefficients", "variances", "covariance"],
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
    """

    matrices: dict[str, Floats]
    variables: dict[str, Variable]
    stationary: tuple[int, ...] = ()
    is_factor_model: bool = False

    @property
    def n_states(self) -> int:
        return len(self.matrices["transition"])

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
        return pattern if self.stationary and pattern.blocks else None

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
        return self.system_layout.split(flat)

    def extracted(self, matrices: Mapping[str, Floats], batch: tuple[int, ...] = ()) -> Floats:
        """The parameter vectors that the matrices imply, with their fixed entries restored."""
        vectors, taken = np.empty((*batch, self.layout.size)), self.sources >= 0
        vectors[..., self.sources[taken]] = self.system_layout.join(matrices, batch)[..., taken]
        return np.where(np.isnan(self.template), vectors, self.template)

    def reading_start(self) -> "Structure":
        """This, with the initial state supplied draw by draw."""
        size, variables = self.n_states, dict(self.variables)
        for name, shape in (("initial_mean", (size,)), ("initial_cov", (size, size))):
            dims, free = (STATE, STATE + "_")[: len(shape)], np.full(shape, np.nan)
            own = Variable.at(name, "coefficients", dims, free, name, np.arange(free.size))
            variables.setdefault(name, own)
        return replace(self, variables=variables)
