"""Transformations of the parameters that leave a likelihood as it is."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import xarray as xr
from numpy.typing import NDArray

from pplatent._blocks.transforms.identified import IdentifiedLoadings
from pplatent._model.capabilities import Capability
from pplatent._model.family import Dims, Draws
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.callbacks import Function

# The extents of a symmetry, from the largest.
ROTATION, ORDER_AND_SIGN, SIGN = "rotation", "order and sign", "sign"


class Symmetry(Protocol):
    """Transformations that leave the likelihood as it is. A batch of them is an array (S, ...)."""

    name: ClassVar[str]

    @property
    def dims(self) -> tuple[str, ...]: ...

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


class Symmetric(Capability):
    """A family whose draws are aligned."""

    derived_dims: ClassVar[dict[str, tuple[str, ...]]] = {}
    # Derived variables that set the latents' axes. In `latents` they follow the parameters.
    latent_axes: ClassVar[tuple[str, ...]] = ()
    # What the factory's argument `n_...` counts.
    parts_name: ClassVar[str] = "components"
    # The axis of a transformation that runs over the aligned components, not the sampled ones.
    aligned_axis: ClassVar[int] = -1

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

    def check_flip(self, signs: Floats, reported: Collection[str]) -> None:
        """Refuse signs (K) that cannot multiply the components of the `reported` variables."""
        if self.symmetry is None or self.symmetry.extent not in (ROTATION, ORDER_AND_SIGN, SIGN):
            raise ValueError(
                "These components are classes, and have no sign to flip. Give them `names` alone."
            )

    @property
    def unsigned(self) -> Collection[str]:
        """The variables that have an entry for each component, and that a flip leaves alone."""
        return ()

    def derived(self, draws: Draws, alignment: Alignment | None) -> Draws:
        """What stands beside the parameters, in draws to which `alignment` has been applied."""
        return {}

    @property
    def has_flat_directions(self) -> bool:
        """Whether a continuous symmetry spreads each mode into a ring."""
        return False

    def identified_loadings(self, mode: Floats | None) -> IdentifiedLoadings | None:
        """Coordinates that leave that symmetry out, and are regular around a mode's parameters."""
        return None

    def fundamental_domain(self, position: Floats) -> Function | None:
        """unconstrained vector -> 0 in the symmetric copy around `position`, else -inf."""
        return None

    def diagnosed(self, posterior: xr.Dataset, parameters: Vectors) -> xr.Dataset:
        """What R-hat should judge, where alignment cannot identify the parameters."""
        return posterior
