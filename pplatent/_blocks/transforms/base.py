"""What every transform gives to PyMC and to the compiled density."""

from typing import Any

import numpy as np

from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Bools, Floats
from pplatent._pymc.bridge import Tensor, Transform


class Scaled(Transform):
    """Transforms with equal constants are equal, which lets a family know its own again.

    A `joint` one has one Jacobian for the whole variable, as a prior with one density needs.
    """

    pattern: Any = None
    # Those of the one uniform prior that the kernels serve.
    bounds: tuple[Any, Any] = (-1.0, 1.0)

    def __init__(self, unit: Floats, centre: Floats | float = 0.0, joint: bool = False) -> None:
        self.unit, self.centre, self.joint = np.array(unit), np.array(centre), joint

    def free_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """That of the coordinates, for a variable of this shape."""
        return shape

    def compiled(self, shape: tuple[int, ...], roots: Bools | None = None) -> Struct:
        """A new struct with the four kernels that `Coordinates` calls.

        `roots` marks variances whose coordinate is to be the fourth root, and not the logarithm.
        """
        raise NotImplementedError

    def _gathered(self, terms: Tensor) -> Tensor:
        return terms.sum() if self.joint else terms

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is type(self)
            and self.pattern == other.pattern
            and np.array_equal(self.unit, other.unit)
            and np.array_equal(self.centre, other.centre)
        )

    def __hash__(self) -> int:
        return hash((type(self), self.unit.tobytes()))
