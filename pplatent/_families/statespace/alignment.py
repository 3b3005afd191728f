"""The changes of basis that a system's fixed entries allow, and how draws are given one basis."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy.sparse.csgraph import connected_components

from pplatent._families.statespace.structure import STATE, Structure
from pplatent._model.family import Dims, Draws
from pplatent._model.rotations import Rotations
from pplatent._model.symmetry import ORDER_AND_SIGN, ROTATION, SIGN
from pplatent._numerics.arrays import Floats

BASIS = "basis"


def changed_basis(matrices: dict[str, Floats], forward: Floats) -> dict[str, Floats]:
    """A system's matrices for the states T z, with leading axes of draws on both."""
    backward, observation = np.linalg.inv(forward), matrices["observation"].copy()
    observation[..., : forward.shape[-1]] @= backward
    moved = {
        "initial_mean": forward @ matrices["initial_mean"],
        "transition": forward @ matrices["transition"] @ backward,
        "observation": observation,
    }
    for name in ("initial_cov", "state_cov"):
        cov = forward @ matrices[name] @ forward.mT
        moved[name] = (cov + cov.mT) / 2
    return matrices | moved


def _is_close(first: Floats, second: Floats) -> bool:
    return bool(np.allclose(first, second, 1e-9, 1e-12 * np.abs(second).max()))


@dataclass(frozen=True, eq=False)
class Freedom:
    """What can be done to the states without touching a fixed entry, the initial state's apart."""

    structure: Structure

    @cached_property
    def example(self) -> dict[str, Floats]:
        """Values of the variables that have nothing special about them."""
        rng, values = np.random.default_rng(0), {}
        for name, part in self.structure.variables.items():
            noise = rng.uniform(0.5, 1.5, part.pattern.shape)
            noise = (noise + noise.T) / 2 if part.kind == "covariance" else noise
            values[name] = np.where(np.isnan(part.pattern), noise, part.pattern)
        return values

    def allows(self, forward: Floats, unit_noise: bool = False) -> bool:
        structure, matrices = self.structure, self.structure.filled(self.example)
        if unit_noise:
            matrices["state_cov"] = np.eye(structure.n_states)
        moved = changed_basis(matrices, forward)
        back = structure.filled(structure.layout.split(structure.extracted(moved)))
        names = {"transition", "state_cov", "observation"}
        names |= {part.matrix for part in structure.variables.values()}
        return all(_is_close(moved[name], back[name]) for name in names)

    @cached_property
    def signs(self) -> Floats:
        """(G, S): the sets of states, tied by fixed entries, that can change sign together."""
        structure, size = self.structure, self.structure.n_states
        anchored = np.nan_to_num(structure.matrices["observation"][:, :size]).any(axis=0)
        if anchored.all():
            return np.zeros((0, size))
        ties = sum(np.nan_to_num(structure.matrices[n]) != 0 for n in ("transition", "state_cov"))
        count, labels = connected_components(ties, directed=False)
        sets = (labels == np.arange(count)[:, None]).astype(float)
        return sets[[self.allows(np.diag(1 - 2 * members)) for members in sets]]

    @cached_property
    def stretches(self) -> Floats:
        """(G, S): the sets that can be stretched together, and have a learned variance."""
        learned = np.isnan(np.diag(self.structure.matrices["state_cov"]))
        for sets in (self.signs, np.ones((min(len(self.signs), 1), len(learned)))):
            free = [(s * learned).any() and self.allows(np.diag(1 + s)) for s in sets]
            if any(free):
                return sets[free]
        return self.signs[:0]

    @cached_property
    def is_total(self) -> bool:
        size = self.structure.n_states
        general = np.eye(size) + np.random.default_rng(0).uniform(0.1, 0.4, (size, size))
        return len(self.stretches) == size and self.allows(general)

    @cached_property
    def has_unit_noise(self) -> bool:
        """Whether some basis makes the state's noise the identity, whatever its learned value."""
        noise, sets = self.structure.matrices["state_cov"], self.stretches
        if self.is_total or not sets.size or np.triu(noise, 1).any():
            return self.is_total
        shared = self.structure.variables["state_cov"].pattern.ndim == 0
        return len(sets) == len(noise) or bool(shared and sets.all())

    def turns(self, unit_noise: bool) -> list[str]:
        """The orthogonal groups that it holds, the largest first."""
        size = self.structure.n_states
        if len(self.signs) < size or size == 1:
            return [SIGN]
        groups = (
            Rotations(size, np.ones(1), True, "none", False, e) for e in (ROTATION, ORDER_AND_SIGN)
        )
        kept = (g.extent for g in groups if all(self.allows(t, unit_noise) for t in g.generators()))
        return [*kept, SIGN]

    @cached_property
    def can_rotate(self) -> bool:
        return self.turns(self.has_unit_noise)[0] == ROTATION

    @property
    def dimension(self) -> int:
        size = self.structure.n_states
        return (
            size**2
            if self.is_total
            else len(self.stretches) + self.can_rotate * size * (size - 1) // 2
        )


@dataclass(frozen=True, eq=False)
class Bases:
    """A matrix T takes the states to T z.

    Over `BASIS`, each draw is first scaled: so that S steps of noise give the states unit
    covariance, or where only their sizes are free, so that their own noise has unit variance.
    An orthogonal T then brings the draws together, as it does a factor model's.
    """

    name: ClassVar[str] = "basis"
    dims: ClassVar[tuple[str, ...]] = (STATE, STATE + "_")

    freedom: Freedom
    unit: Floats
    criterion: str
    extent: str

    @classmethod
    def largest(cls, freedom: Freedom, unit: Floats, criterion: str) -> "Bases | None":
        if not len(freedom.signs):
            return None
        return cls(
            freedom, unit, criterion, BASIS if len(freedom.stretches) else freedom.turns(False)[0]
        )

    def subgroups(self) -> list["Bases"]:
        return [replace(self, extent=e) for e in self.freedom.turns(False) if e != self.extent]

    def _rotations(self, extent: str, rows: int = 1) -> Rotations:
        structure = self.freedom.structure
        like_factors = structure.is_factor_model
        unit = np.tile(self.unit, rows)
        kaiser = like_factors and self.criterion == "varimax"
        return Rotations(structure.n_states, unit, not like_factors, self.criterion, kaiser, extent)

    def generators(self) -> Floats:
        """Scaling changes the density, so those of `BASIS` only reorder and reflect."""
        extent = self.freedom.turns(False)[-2:][0] if self.extent == BASIS else self.extent
        if extent == SIGN:
            return np.array([np.diag(1 - 2 * members) for members in self.freedom.signs])
        return self._rotations(extent).generators()

    @cached_property
    def keeps_start(self) -> bool:
        """Whether the generators leave alone what is fixed of the initial state."""
        structure = self.freedom.structure
        matrices = structure.filled(self.freedom.example)
        return all(
            _is_close(changed_basis(matrices, forward)[name], matrices[name])
            for name in {"initial_mean", "initial_cov"} - structure.variables.keys()
            for forward in self.generators()
        )

    def invert(self, transformations: Floats) -> Floats:
        return np.linalg.inv(transformations)

    def apply(self, draws: Draws, dims: Dims, transformations: Floats) -> Draws:
        structure, batch, moved = self.freedom.structure, transformations.shape[:1], dict(draws)
        example = self.freedom.example  # for variables that a changed model has fixed
        matrices = changed_basis(structure.filled(example | draws, batch), transformations)
        own = structure.layout.split(structure.extracted(matrices, batch))
        for name, values in draws.items():
            for axis, dim in enumerate(() if name in own else dims.get(name, ()), start=1):
                if dim == STATE and values.dtype.kind == "f":
                    last = np.moveaxis(moved[name], axis, -1)
                    turned = last.reshape(len(last), -1, structure.n_states) @ transformations.mT
                    moved[name] = np.moveaxis(turned.reshape(last.shape), -1, axis)
        return moved | {name: values for name, values in own.items() if name in draws}

    def _scaling(self, matrices: dict[str, Floats]) -> Floats:
        noise, size = matrices["state_cov"], self.freedom.structure.n_states
        if self.extent != BASIS:
            return np.broadcast_to(np.eye(size), noise.shape)
        if self.freedom.is_total:
            total, transition = noise, matrices["transition"]
            for _ in range(size - 1):
                total = transition @ total @ transition.mT + noise
            floor = 1e-12 * np.diagonal(total, axis1=1, axis2=2)[:, None] + 1e-200
            return np.linalg.inv(np.linalg.cholesky(total + floor * np.eye(size)))
        sets, variances = self.freedom.stretches, np.diagonal(noise, axis1=1, axis2=2)
        largest = (variances[:, None] * sets).max(axis=-1)
        factors = np.exp(-0.5 * np.log(np.where(largest > 0, largest, 1.0)) @ sets)
        scaling: Floats = factors[:, None] * np.eye(size)
        return scaling

    def _effects(self, matrices: dict[str, Floats]) -> Floats:
        """How the states move the columns, now and over enough steps to tell them apart."""
        structure = self.freedom.structure
        effects = [matrices["observation"][..., : structure.n_states]]
        while len(effects) < (1 if structure.is_factor_model else structure.n_states):
            effects.append(effects[-1] @ matrices["transition"])
        return np.concatenate(effects, axis=-2)

    def match(self, draws: Draws, log_density: Floats, reference: Draws | None) -> Floats:
        freedom, structure = self.freedom, self.freedom.structure
        matrices = structure.filled(draws, log_density.shape)
        scaling = self._scaling(matrices)
        effects, wanted = self._effects(matrices) @ np.linalg.inv(scaling), None
        if reference is not None:
            count = len(next(iter(reference.values())))
            wanted = {"loadings": self._effects(structure.filled(reference, (count,)))}
        extent = self.extent
        if extent == BASIS:
            # A variance of zero cannot be scaled to one, so a rotation would correlate the noise.
            scalable = freedom.is_total or np.diagonal(matrices["state_cov"], 0, 1, 2).all()
            extent = ROTATION if freedom.can_rotate and scalable else freedom.turns(False)[0]
        rotations = self._rotations(extent, effects.shape[1] // len(self.unit))
        if extent == SIGN:
            return self._signs(effects / rotations.unit[:, None], wanted, rotations.unit) * scaling
        own = structure.is_factor_model
        noise = matrices["obs_cov"][:, 0] if own else np.ones(effects.shape[:2])
        given = {"loadings": effects, "noise_variance": noise}
        return rotations.match(given, log_density, wanted).mT @ scaling

    def _signs(self, effects: Floats, wanted: Draws | None, unit: Floats) -> Floats:
        """(draws, S, 1): each set's sign, to agree with its mean effect, whose peak is positive."""
        signs = np.ones((len(effects), effects.shape[-1], 1))
        for members in self.freedom.signs > 0:
            own = effects[..., members].reshape(len(effects), -1)
            mean = np.linalg.svd(own, full_matrices=False)[2][0]
            mean *= np.sign(mean[np.abs(mean).argmax()])
            if wanted is not None:
                theirs = (wanted["loadings"].mean(axis=0) / unit[:, None])[:, members]
                mean *= -1 if mean @ theirs.ravel() < 0 else 1
            signs[:, members] = np.where(own @ mean < 0, -1.0, 1.0)[:, None, None]
        return signs
