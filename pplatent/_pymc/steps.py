"""PyMC's protocol for step methods."""

from typing import Any, Self

import pymc as pm
from pymc.step_methods.compound import BlockedStep
from pymc.util import get_value_vars_from_user_vars

__all__ = ["PyMCStep", "get_value_vars_from_user_vars"]


class PyMCStep(BlockedStep):
    """A blocked step that can also be made outside any model, to be handed to `sample`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        step: Self = object.__new__(cls)
        step.stats_dtypes = [{name: kind for name, (kind, _) in cls.stats_dtypes_shapes.items()}]
        return step

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return (), {}

    @property
    def chain_number(self) -> int:
        """Consecutive over a run's chains. PyMC tells a step only its spawned generator."""
        return sum(getattr(self.rng.bit_generator.seed_seq, "spawn_key", ()))

    @staticmethod
    def enclosing_model() -> pm.Model | None:
        return pm.Model.get_context(error_if_none=False)
