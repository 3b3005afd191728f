"""What a fit keeps of rows that have gone by."""

from collections.abc import Callable
from dataclasses import dataclass

from pplatent._numerics.arrays import Floats


@dataclass(frozen=True)
class Held:
    """The statistics of their latents about the parameters `origin`, and the latents' entropy.

    Together they give a lower bound on the rows' log-likelihood at any parameters.
    `weight` is that of the rows, and `seen` (D) that of each column's cells.
    """

    origin: Floats
    statistics: Floats
    entropy: float
    weight: float
    seen: Floats

    def times(self, factor: float) -> "Held":
        return Held(
            self.origin,
            factor * self.statistics,
            factor * self.entropy,
            factor * self.weight,
            factor * self.seen,
        )

    def plus(self, other: "Held", moved: Callable[[Floats, Floats, Floats], Floats]) -> "Held":
        return Held(
            other.origin,
            moved(self.statistics, self.origin, other.origin) + other.statistics,
            self.entropy + other.entropy,
            self.weight + other.weight,
            self.seen + other.seen,
        )
