"""Tempering by a family's own sweeps, which hold at any power of the likelihood."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pplatent._mcmc.exploration import Exploration
from pplatent._mcmc.ladder import Ladder, Path, WithLadders
from pplatent._mcmc.moves import Move
from pplatent._mcmc.sampler import Plan
from pplatent._mcmc.samplers.tempering import TemperingSampler
from pplatent._model.capabilities import TemperedSweeps
from pplatent._results.convergence import FLATTENED, ORIGINS, PRIOR
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

# Under this power of the likelihood, no latent variable is held in place by its row.
_LEAST_POWER = 0.25
_FIRST_BETAS = np.array([0, *np.geomspace(1e-3, 1, 12)])
# A mode in which one column's noise is slight melts at once below the top, so is found only there.
_TURNS_AT_THE_TOP, _TYPICAL_SWEEPS = 6, 60


def has_tempered_sweeps(target: Target) -> bool:
    reading = target.reading
    is_plain = reading is not None and reading.unchanged and reading.has_own_transforms
    return is_plain and TemperedSweeps.of(target.family).tempered_cost is not None


@dataclass(frozen=True)
class SweptLadder(TemperingSampler):
    """The ladder begins at a flattened posterior, or if `from_prior` at the prior."""

    name: ClassVar[str] = "auto"
    from_prior: bool = False

    def passes(self, target: Target, found: Exploration | None) -> float:
        return _TYPICAL_SWEEPS

    def overhead(self, target: Target, found: Exploration | None) -> float:
        return (TemperedSweeps.of(target.family).tempered_cost or 0) / target.evaluation_cost

    def across(self, target: Target, search: ModeSearch, found: Exploration | None) -> Plan:
        family, layout = TemperedSweeps.of(target.family), target.space.layout
        name, least = (PRIOR, 0.0) if self.from_prior else (FLATTENED, _LEAST_POWER)

        def sweeps(beta: float, *_: Any) -> Move:
            move = Move()
            move.transition = family.tempered(layout, least + (1 - least) * beta)[0]
            return move

        def make() -> Move:
            ends = family.tempered(layout, least)[1], family.tempered(layout, 1.0)[1]
            ladder = Ladder(Path(name, ends, ends, 0, _FIRST_BETAS, sweeps, False))
            return WithLadders([*[sweeps(1.0)] * _TURNS_AT_THE_TOP, ladder], [ladder])

        updates = dict.fromkeys(layout.shapes, "collapsed Gibbs")
        return Plan(make, f"compiled Gibbs, with tempering from {ORIGINS[name]}", updates)
