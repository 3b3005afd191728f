"""What a family gives to inference if its latents cannot be integrated out."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import xarray as xr
from numpy.random import Generator

from pplatent._arguments import number_between, quoted, whole_number
from pplatent._findings import Finding
from pplatent._model.family import Family
from pplatent._numerics.arrays import Floats
from pplatent._optimise.squarem import Stop
from pplatent._progress import Progress


@dataclass(frozen=True)
class TrainingOptions:
    n_init: int | None
    max_iter: int | None
    batch_size: int = 128
    learning_rate: float = 0.01
    validation_fraction: float | None = None

    def __post_init__(self) -> None:
        whole_number("batch_size", self.batch_size)
        number_between("learning_rate", self.learning_rate, 0, 1)
        if self.validation_fraction is not None:
            number_between("validation_fraction", self.validation_fraction, 0, 1, closed=True)

    @classmethod
    def of(
        cls, n_init: int | None, max_iter: int | None, given: Mapping[str, Any]
    ) -> "TrainingOptions":
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise TypeError(f"Unknown option {quoted(unknown)}; training takes {quoted(known)}.")
        return cls(n_init, max_iter, **given)


class Trained(NamedTuple):
    """One value of the parameters, and one draw of the latents from the encoder.

    `groups` go into the result; "fit" adds to the group of that name.
    """

    parameters: dict[str, Floats]
    latents: Floats
    history: list[float]
    stop: Stop
    n_starts: int
    elbo: float
    elbo_se: float
    groups: dict[str, xr.Dataset]
    findings: list[Finding]


class AmortisedFamily(Family):
    """The latents are variables of its model, so samplers move them on the model's own density.

    Variational Bayes trains an encoder, which gives q for any row.
    """

    @abstractmethod
    def rough_values(self, rng: Generator) -> dict[str, Floats]:
        """The parameters and the latents at a place for chains to start around."""

    @abstractmethod
    def informed_by(self, group: Callable[[str], xr.Dataset]) -> Self:
        """The family with what a result keeps for it beside the draws, in a `group` by name."""

    @abstractmethod
    def train(self, options: TrainingOptions, rng: Generator, progress: Progress) -> Trained: ...
