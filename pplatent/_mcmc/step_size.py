"""The one rule by which step sizes adapt."""

import math

from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct

_LEAP_SHARE = 0.2
_LONGEST_LEAP = 300.0


@kernel
def occasional_leap(rng: Generator) -> float:
    """A factor for a whole-number move's reach: usually 1, and otherwise log-uniform.

    At an isolated value, such as an inflated zero, the adapted reach shrinks until it cannot leave.
    """
    return _LONGEST_LEAP ** rng.random() if rng.random() < _LEAP_SHARE else 1.0


class StepSize(Struct):
    """Robbins and Monro's iteration on the log step, towards a target acceptance rate.

    `average` weighs each iterate by its number, and becomes the step when adaptation ends.
    """

    target: float
    adapting: bool
    log_value: float = 0.0
    average: float = 0.0
    count: int = 0

    @kernel
    def update(self, acceptance: float) -> None:
        if self.adapting:
            self.count += 1
            self.log_value += 2.0 * (acceptance - self.target) / (self.count + 4.0) ** 0.6
            self.average += 2.0 * (self.log_value - self.average) / (self.count + 1.0)

    @property
    def value(self) -> float:
        return math.exp(self.peek("log_value"))

    def restart(self, value: float) -> None:
        self.poke("log_value", math.log(value))
        self.poke("average", math.log(value))
        self.poke("count", 0)

    def freeze(self) -> None:
        self.poke("log_value", self.peek("average"))
        self.poke("adapting", False)
