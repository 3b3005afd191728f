"""A family's declaration of one variable, from which everything else about that follows."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from pplatent._blocks.priors.patterns import Pattern
from pplatent._numerics.arrays import Floats

# A prior's numbers, by the names that its distribution gives them; and those by parameter.
type Numbers = dict[str, Floats]
type Hyperparameters = dict[str, Numbers]


class Goal(Enum):
    """What a fit maximises."""

    LIKELIHOOD = auto()
    POSTERIOR = auto()  # the density of the reported variables
    UNCONSTRAINED = auto()  # the density of the coordinates: the posterior times the Jacobian


@dataclass(frozen=True)
class Parameter:
    """A reported variable, with its transform and the kinds of prior that the kernels serve.

    conjugate      a distribution's class, such as `pm.Normal`. With a `pattern`, it is that of the
                   elementwise distribution which the pattern wraps.
    default        a second kind, whose arguments' names must tell it from the first
    polar_mode     whether a mode under a matrix t prior is that of the direction and the log size.
                   The plain mode shrinks a wide matrix, which only a sparse prior intends.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    conjugate: Any
    transform: Any
    pattern: Pattern | None = None
    default: Any = None
    polar_mode: bool = True

    @property
    def kinds(self) -> tuple[Any, ...]:
        return (self.conjugate,) if self.default is None else (self.conjugate, self.default)

    @property
    def free_shape(self) -> tuple[int, ...]:
        return tuple(self.transform.free_shape(self.shape))

    @property
    def prior_shape(self) -> tuple[int, ...]:
        return self.shape if self.pattern is None else self.pattern.inner_shape
