"""A symmetric density, cut down to one of its copies."""

import math

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, evaluate


class Confined(Struct):
    """Zero outside a fundamental domain, whose log indicator is `domain`.

    An independence proposal fits one copy. In another, which its tails reach now and then, p / q is
    so high that a chain would stay for long. Aligned draws are the same from one copy as from all.
    """

    density: Function
    domain: Function

    @kernel
    def log_density(self, position: Floats, gradient: Floats) -> float:
        if evaluate(self.domain, position, gradient) < 0:
            return -math.inf
        return evaluate(self.density, position, gradient)
