"""A model, read once for one run."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
from numpy.typing import NDArray

from pplatent._blocks.transforms.identified import IdentifiedLoadings
from pplatent._data.digest import AbsentRows
from pplatent._data.table import COMPONENT
from pplatent._model.capabilities import Estimated, Sweeping, SweepTraits
from pplatent._model.family import Dims, Draws, Family
from pplatent._model.marginal import MarginalFamily
from pplatent._model.symmetry import Symmetric, Symmetry
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._targets.changed_space import ChangedSpace
from pplatent._targets.inferred_axes import carries_derived, inferred_dims
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.reading import read_model
from pplatent._targets.spaces import FamilySpace, Space

_PROBES = 10
_MODELS_REMEMBERED = 4
# The multiplications that take as long as a call into Python does.
PYTHON_COST = 2e5
_OVERHEAD = 4000


class Target:
    """A PyMC model, the family found in it if any, and the `space` in which methods move."""

    def __init__(self, model: pm.Model, allow_no_free_variables: bool = False) -> None:
        """With `allow_no_free_variables`, a factory's model need have nothing to learn."""
        self.model = model
        self.reading = read_model(model)
        if not (model.free_RVs or (allow_no_free_variables and self.reading is not None)):
            hint = " `fit` gives its likelihood, and a result to query." if self.reading else ""
            raise ValueError(
                f"The model has no free variables, so there is nothing to infer.{hint}"
            )
        # Whether the family's kernels give the whole density.
        self.uses_family_density = bool(self.reading and self.marginal and self.reading.unchanged)
        self.is_identified = self.uses_fourth_roots = False

    def choose_coordinates(
        self,
        *,
        value_variables: bool = False,
        all_variables: bool = False,
        identified: bool = False,
        roots: bool = False,
    ) -> Self:
        """Choose the positions, before `space` is first used.

        value_variables   they must be the model's own, as a PyMC step needs
        all_variables     they must include explicit latents, as users' moves need
        identified        they leave out a family's continuous symmetry, whatever else is asked
        roots             they take fourth roots of the variances that may be zero
        """
        assert "space" not in vars(self)
        self.uses_family_density &= not all_variables
        if self.reading is not None and value_variables:
            explicit = self.reading.family.has_explicit_latents
            self.uses_family_density &= self.reading.has_own_transforms and not explicit
        self.is_identified = (
            identified and self.uses_family_density and self._identified(None) is not None
        )
        self.uses_fourth_roots = roots and self.uses_family_density
        return self

    def _identified(self, mode: Floats | None) -> IdentifiedLoadings | None:
        family = Symmetric.of(self.family)
        return family.identified_loadings(mode) if family.has_flat_directions else None

    @property
    def family(self) -> Family | None:
        return None if self.reading is None else self.reading.family

    @property
    def marginal(self) -> MarginalFamily | None:
        """The family, if it has kernels of its own."""
        return self.family if isinstance(self.family, MarginalFamily) else None

    @cached_property
    def added_variables(self) -> list[str]:
        """The free variables that a user added to a factory's model, but for any by component."""
        added = self.reading.added if self.reading else ()
        own = (rv.name for rv in self.model.free_RVs if rv.name in added)
        return [name for name in own if not {COMPONENT, "state"} & set(self.dims.get(name, ()))]

    @cached_property
    def sweep_traits(self) -> SweepTraits:
        return Sweeping.of(self.family).sweep_traits

    @cached_property
    def space(self) -> Space:
        if self.reading is None:
            return _remembered(self.model, lambda: ModelSpace(self.model, {}))
        if self.uses_family_density:
            return self._family_space(None)
        if isinstance(self.reading.family.table, AbsentRows):
            reason = self.reading.changes or "it evaluates the PyMC model itself"
            raise ValueError(
                f"This needs the rows in memory, because {reason}. With Dask data, keep to "
                "conjugate priors and add no terms; or give the factory `data.compute()`."
            )
        model, reading = self.model, self.reading
        if self.marginal is None:
            return _remembered(model, lambda: ModelSpace(model, reading.fixed))
        return _remembered(model, lambda: ChangedSpace(model, reading))

    @cached_property
    def evaluation_cost(self) -> float:
        """Roughly, the multiplications in one evaluation of the density."""
        space, own = self.space, self.marginal.evaluation_cost if self.marginal else 0.0
        if not isinstance(space, ModelSpace):
            return own + _OVERHEAD
        overhead = _OVERHEAD * (4 if own else 1)  # joining the two densities takes its time
        return own + overhead + space.graph_cost + PYTHON_COST * space.needs_python

    @property
    def sweep_cost(self) -> float | None:
        """That of a sweep, if sweeps serve the whole model and are far cheaper than its density."""
        return self.sweep_traits.cost if self.uses_family_density else None

    def _family_space(self, mode: Floats | None) -> FamilySpace:
        assert self.marginal is not None
        own = self.marginal.parameterisation
        own = replace(own, identified=self._identified(mode)) if self.is_identified else own
        return FamilySpace(
            self.marginal, own.in_roots(self.marginal.prior) if self.uses_fourth_roots else own
        )

    def check_density(self, user: str) -> None:
        """Refuse a method that needs the exact density, if the family can only estimate it."""
        if reason := Estimated.of(self.family).why_estimated:
            remedy = Estimated.of(self.family).other_remedies
            if obstacle := self.sweep_traits.why_unavailable:
                reason = f"{reason}; and {obstacle}"
            else:
                remedy = f'`sample` with the method "gibbs" or "auto", {remedy}'
            raise ValueError(f"{user} needs the exact likelihood, but {reason}. Use {remedy}.")

    def centre_on(self, mode: Floats) -> None:
        """Make identified coordinates regular at a mode. Earlier positions then mean nothing."""
        if self.is_identified:
            self.space = self._family_space(mode)

    @property
    def draws_latents_afterwards(self) -> bool:
        """Whether explicit latents are left out of the chains, and drawn given each draw."""
        return (
            self.uses_family_density
            and self.marginal is not None
            and self.marginal.has_explicit_latents
        )

    @property
    def values_in_a_draw(self) -> int:
        latents = (
            self.marginal.latent_size if self.marginal and self.draws_latents_afterwards else 0
        )
        return self.space.values.size + latents

    @cached_property
    def declared_dims(self) -> Dims:
        """The model's, but that a family's parameters have its own."""
        own = self.family.parameters if self.family else {}
        return dict(self.model.named_vars_to_dims) | {name: part.dims for name, part in own.items()}

    @property
    def dims(self) -> Dims:
        """Those by which a symmetry acts."""
        return self._inferred_dims or self.declared_dims

    @cached_property
    def _inferred_dims(self) -> Dims | None:
        """None if no symmetry can act on the model's own variables."""
        dims, symmetry = self.declared_dims, Symmetric.of(self.family).symmetry
        if symmetry is None or not (self.reading and (self.reading.added or self.reading.derived)):
            return dims
        space, known, axes = self.space, self.reading.family.coords, list[tuple[str, int]]()
        assert isinstance(space, ModelSpace)
        for name in (name for name in self.reading.added if name in space.layout.shapes):
            for axis, size in enumerate(
                () if name in space.discrete else space.values.shapes[name]
            ):
                is_free = not dims.get(name) or dims[name][axis] not in known
                axes += [(name, axis)] * (is_free and size == len(known[symmetry.dims[0]]))
        if not (axes or space.derived):
            return dims
        return inferred_dims(space, [symmetry, *symmetry.subgroups()], dims, axes)

    def transformed(self, values: Draws, transformations: NDArray[Any]) -> Draws:
        """Apply the family's symmetry to the draws, leaving fixed parameters as they are."""
        assert self.reading is not None
        moved = self.symmetries()[0].apply(values, self.dims, transformations)
        return moved | {name: values[name] for name in self.reading.fixed}

    def relabelled(self, parameters: Floats) -> Floats:
        """A family's parameter vector under each generator of its symmetry."""
        assert self.family is not None
        layout, generators = self.family.layout, self.symmetries()[0].generators()
        copies = layout.split(np.tile(parameters, (len(generators), 1)))
        return layout.join(self.transformed(copies, generators), (len(generators),))

    def symmetries(self) -> list[Symmetry]:
        """The family's, then each smaller one that the model may have kept."""
        symmetry = Symmetric.of(self.family).symmetry
        if symmetry is None or self._inferred_dims is None:
            return []
        return [symmetry, *symmetry.subgroups()]

    def asymmetry(
        self, symmetry: Symmetry, values: Draws, transformations: NDArray[Any] | None = None
    ) -> str | None:
        """Why a symmetry of the family is not the model's, or None if it is.

        A changed model's density is compared at some of the draws under each generator, and at
        all of them under their own `transformations`.
        """
        assert self.reading is not None
        if self.reading.unchanged:
            is_kept = Symmetric.of(self.family).prior_respects(symmetry)
            return None if is_kept else "the priors tell them apart"
        space = self.space
        assert isinstance(space, ModelSpace)
        n_draws = len(next(iter(values.values())))
        probes = evenly_thinned(np.arange(n_draws), _PROBES)
        generators = symmetry.generators()
        rows, moves = np.repeat(probes, len(generators)), np.concatenate([generators] * len(probes))
        if transformations is not None:
            rows = np.concatenate([rows, np.arange(n_draws)])
            moves = np.concatenate([moves, transformations])
        chosen = {name: values[name][rows] for name in space.values.shapes}
        before = space.log_density_of_values(chosen, rows.shape)
        after = space.log_density_of_values(moved := self.transformed(chosen, moves), rows.shape)
        if np.allclose(before, after, rtol=1e-9, atol=1e-5) and carries_derived(space, moved).all():
            return None
        return f"the model's density depends on their {symmetry.extent} ({self.reading.changes})"

    def signature(self, position: Floats) -> Floats:
        assert self.marginal is not None
        return self.marginal.signature(self.marginal.layout.join(self.space.to_values(position)))


_recent: deque[ModelSpace] = deque(maxlen=_MODELS_REMEMBERED)


def _remembered(model: pm.Model, make: Callable[[], ModelSpace]) -> ModelSpace:
    """Compiling takes seconds, so runs and steps share a space until their model changes."""
    for space in list(_recent):
        if space.model is model and space.snapshot.is_current():
            return space
    _recent.appendleft(space := make())
    return space
