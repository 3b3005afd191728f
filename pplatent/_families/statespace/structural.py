"""One column as a sum of a trend, seasons, a cycle, ARMA errors, a regression and noise."""

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from pplatent._data.table import REGRESSOR
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.parts import AR_LAG, MA_LAG, PERIOD, Part, joined, parts_of
from pplatent._families.statespace.structure import DRIFTING, STATE, STATE_DIMS, Structure, Variable


class StructuralFamily(StateSpaceFamily):
    name = "structural"
    constant_dims: ClassVar[dict[str, tuple[str, ...]]] = StateSpaceFamily.constant_dims | {
        "initial_mean": (STATE,),
        "initial_cov": STATE_DIMS,
    }

    @classmethod
    def named(cls, options: dict[str, Any], names: list[Any]) -> dict[str, Any]:
        raise ValueError(
            "`relabel` cannot rename a structural model's states, whose names say what they are. "
            "Rename those of an answer, as in latents(result).assign_coords(state=...)."
        )

    @cached_property
    def parts(self) -> list[Part]:
        return list(parts_of(self.options))

    @cached_property
    def structure(self) -> Structure:
        size, fixed, offsets = len(self.options["state_names"]), self.fixed_regressors, []
        if self.options.get("trend") == "constant":
            free, slot = np.array(np.nan), np.array([size])
            offsets.append(Variable.at("intercept", "coefficients", (), free, "observation", slot))
        if len(fixed):
            free, slots = np.full(len(fixed), np.nan), size + 1 + fixed
            offsets.append(
                Variable.at(
                    "coefficients", "coefficients", (REGRESSOR,), free, "observation", slots
                )
            )
        structure = joined(self.parts, self.options, offsets, 1 + self.exog.shape[1])
        start = {
            "initial_mean": self.constants["initial_mean"][:, None],
            "initial_cov": np.nan_to_num(self.constants["initial_cov"]),
        }
        return self.with_drivers(replace(structure, matrices=structure.matrices | start))

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        p, q = self.options.get("arma") or (0, 0)
        own = {
            PERIOD: np.array([period for period, _ in self.options.get("seasons", ())]),
            DRIFTING: np.array(self.options["regressors"])[self.drivers[:, 2]],
            AR_LAG: np.arange(1, p + 1),
            MA_LAG: np.arange(1, q + 1),
        }
        return super().coords | {dim: labels for dim, labels in own.items() if len(labels)}

    def started(self) -> Self:
        """With the wide start that suits its table, and the level at the column's mean."""
        size = len(self.state_names)
        draft = self.on(self.table, {"initial_mean": np.zeros(size), "initial_cov": np.eye(size)})
        draft.check()
        mean = (self.state_names == "level") * draft.scales.table.summary.mean
        return self.on(self.table, {"initial_mean": mean, "initial_cov": draft.scales.default_cov})

    def afresh(self, steps: NDArray[np.bool_]) -> Self:
        return super().afresh(steps).started()
