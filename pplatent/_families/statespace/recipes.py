"""How a distribution's parameters become the matrices of a state-space model, as graphs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._families.statespace.lyapunov import StationaryCov
from pplatent._families.statespace.structure import Structure
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

EXOG = "exog"


@dataclass(frozen=True)
class Terms:
    """`obs_cov` is (D, D) or its diagonal (1, D), and `offsets` (D) or (T, D).

    `drivers` and their `exog` are as for a System, and `df` is that of Student's t noise.
    """

    initial_mean: Tensor
    initial_cov: Tensor
    transition: Tensor
    state_cov: Tensor
    emission: Tensor
    obs_cov: Tensor
    offsets: Tensor
    drivers: Ints = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    exog: Tensor | None = None
    df: Tensor | None = None

    def means(self, states: Tensor) -> Tensor:
        """Of the cells (T, D), given the states (T, S)."""
        means = states @ self.emission.T + self.offsets
        if self.exog is None:
            return means
        d, s, e = self.drivers.T
        changes = (self.exog[:, e] - self.emission[d, s]) * states[:, s]
        return means + changes @ pt.eye(self.emission.shape[0])[d]

    @property
    def correlated(self) -> bool:
        return bool(self.obs_cov.type.shape[0] != 1)

    def for_filter(self, values: Tensor, starts: Ints) -> list[Any]:
        """The inputs of `LogLikelihood`. The offsets are taken from the values."""
        exog = np.zeros((starts[-1], 0)) if self.exog is None else self.exog
        offsets = pt.zeros((self.emission.shape[0], 1 + exog.shape[1]))
        return [
            self.initial_mean[:, None],
            (self.initial_cov + self.initial_cov.T) / 2,
            self.transition,
            (self.state_cov + self.state_cov.T) / 2,
            pt.concatenate([self.emission, offsets], axis=1),
            (self.obs_cov + self.obs_cov.T) / 2 if self.correlated else self.obs_cov,
            values - self.offsets,
            starts,
            exog,
            self.drivers,
        ]


@dataclass(frozen=True, eq=False)
class Recipe(ABC):
    """How a random variable's parameters make a system. Series i begins at row starts[i]."""

    starts: Ints

    @abstractmethod
    def terms(self, *parameters: Tensor) -> Terms: ...


class DirectRecipe(Recipe):
    def terms(self, *parameters: Tensor) -> Terms:
        return Terms(*parameters)


@dataclass(frozen=True, eq=False)
class FactoryRecipe(Recipe):
    """The parameters are a family's variables, then any parts of the start that are `supplied`,
    and any regressors.

    The rest is how to make that family again.
    """

    structure: Structure
    family: str
    options: dict[str, Any]
    constants: dict[str, Floats]
    supplied: tuple[str, ...] = ()

    def by_name(self, *parameters: Tensor) -> dict[str, Tensor]:
        names = (
            *self.structure.variables,
            *self.supplied,
            *[EXOG] * bool(self.options["regressors"]),
        )
        return dict(zip(names, parameters, strict=True))

    def terms(self, *parameters: Tensor) -> Terms:
        structure, size, given = self.structure, self.structure.n_states, self.by_name(*parameters)

        def matrix(name: str, columns: slice = slice(None)) -> Tensor:
            known = structure.matrices[name]
            flat = pt.constant(np.nan_to_num(known).ravel())
            if not np.isnan(known[:, columns]).any():
                return pt.constant(known[:, columns].copy())
            for part in structure.variables.values():
                if part.matrix == name and part.slots.size:
                    own = pt.atleast_1d(given[part.name]).ravel()[part.sources]
                    flat = flat[part.slots].set(own if part.weights is None else own * part.weights)
            return flat.reshape(known.shape)[:, columns]

        transition, state_cov = matrix("transition"), matrix("state_cov")
        if (i := structure.cycle) is not None:
            angle, turns = 2 * np.pi / given["cycle_period"], np.array([[0.0, 1.0], [-1.0, 0.0]])
            block = given["cycle_damping"] * (pt.cos(angle) * np.eye(2) + pt.sin(angle) * turns)
            transition = transition[i : i + 2, i : i + 2].set(block)
        initial_cov = matrix("initial_cov")
        if structure.derives_start:
            at = structure.stationary_block
            initial_cov = initial_cov[at].set(StationaryCov()(transition[at], state_cov[at]))
        offsets = matrix("observation", slice(size, size + 1))[:, 0]
        if EXOG in given:
            exog = pt.specify_shape(
                pt.nan_to_num(given[EXOG]), (int(self.starts[-1]), len(self.options["regressors"]))
            )
            offsets += exog @ matrix("observation", slice(size + 1, None)).T
        obs_cov = pt.specify_shape(matrix("obs_cov"), structure.matrices["obs_cov"].shape)
        emission, start = matrix("observation", slice(size)), matrix("initial_mean")[:, 0]
        terms = Terms(start, initial_cov, transition, state_cov, emission, obs_cov, offsets)
        if len(structure.drivers):
            terms = replace(terms, drivers=structure.drivers, exog=exog)
        return replace(terms, df=given.get("df"), **{name: given[name] for name in self.supplied})

    def is_own_start(self, name: str, value: Tensor) -> bool:
        """False if a user has put something else in the place of a supplied part."""
        if (known := bridge.constant_value(value)) is None:
            return not bridge.is_random(bridge.without_shape_checks(value))
        own = self.structure.varying(name).ravel()
        return bool(((known.ravel() == own) | np.isnan(own)).all())

    @property
    def noisy(self) -> Ints:
        """The states that get a shock of their own."""
        return np.flatnonzero(np.diag(self.structure.matrices["state_cov"]) != 0)
