"""Stepwise EM and stochastic variational Bayes on batches of rows that are seen once."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Goal
from pplatent._data.digest import Part
from pplatent._data.held import Held
from pplatent._data.table import Table
from pplatent._model.summed import Summed
from pplatent._numerics.arrays import Floats
from pplatent._optimise.search import Search
from pplatent._optimise.squarem import Ascent
from pplatent._progress import Progress

# After n rows, the steps remember about _FIRST_MEMORY^(1 - decay) n^decay of them.
_FIRST_MEMORY = 256
_BATCHES_REMEMBERED, _BATCH_SIZES = 4, (256, 2**15)
# What keeps a component alive through a stretch of the stream that has none of its rows.
_SHARE_NEVER_FORGOTTEN = 0.1
_FEWEST_ROWS_TO_CHECK = 200


@dataclass(frozen=True)
class Updates:
    """A method's step on a family. Its position is the parameters, or for "vb" a q."""

    family: Summed
    method: str

    @property
    def variational(self) -> bool:
        return self.method == "vb"

    def ascent(self) -> Ascent:
        if self.variational:
            approximation = self.family.approximation()
            return Ascent(approximation.step, approximation.units)
        goal = Goal.LIKELIHOOD if self.method == "em" else Goal.POSTERIOR
        return self.family.objective(goal).ascent

    def around(self, parameters: Floats) -> Floats:
        return self.family.approximation().around(parameters) if self.variational else parameters

    def centre(self, position: Floats) -> Floats:
        return self.family.approximation().centre(position) if self.variational else position

    def repeated(self, position: Floats, count: int) -> tuple[Floats, list[float]] | None:
        """Where so many steps lead, and the objective all the way; None if one collapses."""
        step, following, history = self.ascent().step, position, []
        for _ in range(count + 1):
            position, following = following, np.empty_like(position)
            history.append(step(position, following))
            if not math.isfinite(history[-1]):
                return None
        return position, history


class Online:
    """Two sums of each batch's statistics.

    `recent` forgets, and so lets the steps move on from their start (Cappé and Moulines). `total`
    counts every row once, which averages the steps' noise out of the answer.
    """

    def __init__(
        self, updates: Updates, position: Floats, held: Held, n_rows: int, decay: float
    ) -> None:
        self._updates, self._decay, self._n_rows = updates, decay, n_rows
        self._sums = updates.family.sums_of(updates.family)
        self._position, self._recent, self.total = position, held, held
        self.logps: list[float] = []
        self.n_refused = 0

    @property
    def _remembered_share(self) -> float:
        return float(max(1, self._n_rows / _FIRST_MEMORY) ** (self._decay - 1))

    @property
    def batch_size(self) -> int:
        remembered = self._n_rows * self._remembered_share
        return int(np.clip(remembered / _BATCHES_REMEMBERED, *_BATCH_SIZES))

    @property
    def centre(self) -> Floats:
        return self._updates.centre(self._position)

    def absorb(self, batch: Table) -> None:
        if not batch.informative.any():
            return
        family, moved = self._updates.family, self._sums.moved
        logp, new = family.hold(batch, self._position, self._updates.variational)
        if not (math.isfinite(logp) and np.isfinite(new.statistics).all()):
            raise ValueError(
                f"Values after row {self._n_rows:,} of the stream are too extreme in scale for "
                "double precision. Replace them with NaN, or change their units."
            )
        self.logps.append(logp / new.weight)
        kept = min(1, self._remembered_share * self.total.weight / self._recent.weight)
        self._recent = self._recent.times(kept).plus(new, moved)
        self.total = self.total.plus(new, moved)
        self._n_rows += len(batch.values)
        scale = (1 - _SHARE_NEVER_FORGOTTEN) * self.total.weight / self._recent.weight
        blend = self._recent.times(scale).plus(self.total.times(_SHARE_NEVER_FORGOTTEN), moved)
        self._updates = Updates(family.holding(blend), self._updates.method)
        if (found := self._updates.repeated(self._position, 1)) is None:
            self.n_refused += 1
        else:
            self._position = found[0]


def is_beaten_on_sample(family: Summed, parameters: Floats, rng: Generator) -> bool:
    """Whether a fit to half of the rows' sample clearly beats `parameters` on the other half."""
    sample = family.table.digest.stand_in
    if len(sample.values) < _FEWEST_ROWS_TO_CHECK:
        return False
    summary, halves = sample.summary, []
    for chosen in np.array_split(rng.permutation(len(sample.values)), 2):
        weights = sample.weights[chosen] / sample.weights[chosen].mean()
        whole = summary._replace(weight=summary.weight * len(chosen) / sample.total_weight)
        halves.append(family.with_table(Part.of(sample.take(chosen, weights), whole)))
    search = Search(halves[0].objective(Goal.UNCONSTRAINED), 1e-2, 200, Progress("", False))
    search.run(None, rng)
    if not search.maxima:
        return False
    rival, weights = search.maxima[0].position, halves[1].table.weights
    densities = halves[1].row_log_density().map(np.array([rival, parameters]), len(weights))[1]
    gains = densities[0] - densities[1]
    mean = np.average(gains, weights=weights)
    return bool(weights @ gains > 3 * np.linalg.norm(weights * (gains - mean)) + 1)
