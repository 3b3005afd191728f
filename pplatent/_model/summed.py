"""A family whose rows are elsewhere, so that its pass is a sum of passes over parts of them.

Each family's compiled pass leaves additive statistics in a workspace, and its updates read only
those. Here the pass runs on every part, and the totals are put in a workspace that has no rows.
"""

import copy
import math
from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
from numpy.random import Generator

from pplatent._blocks.parameter import Goal, Hyperparameters
from pplatent._data.digest import NEEDS_ROWS, AbsentRows, Part
from pplatent._data.held import Held
from pplatent._data.partitions import Condense, Partitions
from pplatent._data.reading import is_dask, read_table
from pplatent._data.table import FEATURE, OBS, ColumnSummary, Table
from pplatent._findings import Finding
from pplatent._model.capabilities import MeanField, Sweeping, SweepTraits
from pplatent._model.family import OBSERVED, Family
from pplatent._model.marginal import MarginalFamily
from pplatent._model.sums import Conditional, Sums
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.wrapped import in_python
from pplatent._optimise.search import Objective
from pplatent._pymc import bridge
from pplatent._pymc.absent import AbsentRV
from pplatent._pymc.bridge import Tensor


class Summed(MarginalFamily, Sweeping, MeanField):
    """Goes before a family in a class's bases."""

    in_memory: ClassVar[Any]
    # Shortens a table and keeps its likelihood, if the family can.
    condense: Condense | None = None
    # Whether a stream must be read beforehand, for its columns' kinds and levels.
    may_have_levels = True
    table: AbsentRows

    @classmethod
    def family_for(cls, data: Any, row_weights: Any, options: dict[str, Any]) -> Family:
        """The family for a factory's arguments: `in_memory`, unless the data is Dask's."""
        if not is_dask(data):
            return cls.in_memory(read_table(data, row_weights), options)
        if options["explicit_latents"]:
            raise ValueError(
                "`explicit_latents=True` needs the rows in memory. With Dask data, leave it out "
                "and use `latents`, which is lazy."
            )
        partitions = Partitions(data, row_weights)
        digest = partitions.digest(options["n_components"], cls.condense)
        return cls(AbsentRows(digest, partitions), options)

    @classmethod
    @abstractmethod
    def sums_of(cls, family: Any, approximation: Any = None) -> Sums:
        """Of a new workspace on a family's rows, or of the one that an approximation has."""

    @abstractmethod
    def conditional(self, update: Overrelaxation) -> Conditional: ...

    def stand_ins(self, parameters: Vectors, size: int, rng: Generator) -> Table:
        """Rows like those of a fit, whose own are gone."""
        values = self.simulate(parameters, rng.integers(len(parameters), size=size), rng)
        return Table(values, self.table.columns)

    @property
    def is_condensed(self) -> bool:
        """Then all that the likelihood needs is in memory, and no pass is made."""
        return self.table.digest.condensed is not None

    @cached_property
    def local(self) -> Any:
        """The plain family on the rows that stand in for all."""
        return self.with_table(self.table.digest.stand_in)

    def with_table(self, table: Table) -> Any:
        return self.in_memory(table, self.options, self.given_prior, self.constants)

    def holding(self, held: Held) -> Self:
        """The family on those rows alone, in the same units."""
        other, digest = copy.copy(self), self.table.digest
        summary = digest.summary._replace(weight=held.seen)
        other.table = AbsentRows(
            replace(digest, summary=summary, total_weight=held.weight), None, held
        )
        return other

    # The model

    def check(self) -> None:
        # Not `local`, which would be cached before a model's priors have been read.
        self.with_table(self.table.digest.stand_in).check()

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        about = type(self), self.table, self.options, tuple(parameters)
        op = AbsentRV(about, (self.table.digest.n_rows, len(self.table.columns)), NEEDS_ROWS)
        variable = op.variable(*parameters.values())
        bridge.register(model, OBSERVED, variable, (OBS, FEATURE), None, data)

    def signature(self, parameters: Floats) -> Floats:
        return self.local.signature(parameters)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        return self.local.findings(parameters, used_prior)

    # Passes

    @property
    def _sampled_share(self) -> float:
        return min(len(self.local.table.values) / self.table.digest.n_informative, 1.0)

    @property
    def pass_cost(self) -> float:
        return float(self.local.pass_cost / (1 if self.is_condensed else self._sampled_share))

    @property
    def _worker(self) -> "_Worker":
        return _Worker(type(self), self.table.summary, self.options, self.prior)

    def totals(
        self, positions: Floats, variational: bool = False, seeds: Sequence[int] | None = None
    ) -> Floats:
        """For each of the positions (S, P), the value of the pass and then its statistics.

        One reading of the source serves them all. With `seeds`, latents are drawn.
        """
        assert self.table.source is not None
        return self.table.source.total(partial(self._worker.totals, positions, variational, seeds))

    def expect_into(self, sums: Sums, variational: bool, position: Floats) -> float:
        """The E-step over all rows, which leaves its statistics in a workspace of this family."""
        if not math.isfinite(sums.expect(position)):
            return -math.inf
        value, statistics = 0.0, np.zeros(sums.layout.size)
        if (held := self.table.held) is not None:
            statistics = sums.moved(held.statistics, held.origin, sums.centre(position))
            sums.write(statistics)
            if self.table.source is None:
                value = held.entropy + sums.log_joint(position)
            else:  # this workspace's `log_joint` would count the source's rows too
                alone = self.holding(held)
                value = alone.expect_into(alone._new_sums(variational), variational, position)
        if self.table.source is not None:
            total = np.zeros(1 + len(statistics))  # a source with no rows gives a bare zero
            total += self.totals(np.array([position]), variational).ravel()
            sums.write(statistics + total[1:])
            value += total[0]
        return value if math.isfinite(value) else -math.inf

    def _new_sums(self, variational: bool) -> Sums:
        return self.sums_of(self, self.in_memory.approximation(self) if variational else None)

    def _summed_pass(self, sums: Sums) -> Function:
        return in_python(lambda parameters, _: self.expect_into(sums, False, parameters))

    def hold(self, part: Table, position: Floats, variational: bool = False) -> tuple[float, Held]:
        """The value of a pass over some rows, and what is kept of them."""
        sums = self._worker.sums(part, variational)
        value = sums.expect(position)
        entropy = value - sums.log_joint(position)
        weights = part.weights * part.informative
        seen = weights @ np.isfinite(part.values) if part.gaps_by_row.any() else weights.sum()
        seen = seen * np.ones(len(part.columns))
        return value, Held(sums.centre(position), sums.read(), entropy, part.total_weight, seen)

    def held_at(self, position: Floats, variational: bool = False) -> Held:
        """What is kept of all the family's rows."""
        if self.is_condensed:
            return self.hold(self.local.table, position, variational)[1]
        if self.table.held is not None and self.table.source is None:
            return self.table.held
        sums = self._new_sums(variational)
        entropy = self.expect_into(sums, variational, position) - sums.log_joint(position)
        weights = self.table.total_weight, self.table.summary.weight
        return Held(sums.centre(position), sums.read(), entropy, *weights)

    # Inference

    def objective(self, goal: Goal) -> Objective:
        own: Objective = super().objective(goal)
        if self.is_condensed:
            return own

        def subsample(rng: Generator) -> tuple[Objective, float]:
            """In the sample's own nats, so that pilot runs converge and repeats are dropped."""
            local = self.local.objective(goal)
            step, share = local.ascent.step, self._sampled_share
            ascent = replace(local.ascent, step=lambda point, out: share * step(point, out))
            # Luck moves a difference of two maxima by about the root of the parameters' number.
            luck = (10 + 3 * math.sqrt(self.n_parameters)) * (share < 1)
            return replace(local, ascent=ascent, margin=lambda nats: share * nats + luck), 1.0

        return replace(own, subsample=subsample)

    def approximation(self) -> Any:
        approximation = self.in_memory.approximation(self)
        if not self.is_condensed:
            summed = partial(self.expect_into, self.sums_of(self, approximation), True)
            approximation.expect = summed
        return approximation

    def log_likelihoods(self, parameters: Vectors) -> Floats:
        if self.is_condensed:
            return np.asarray(self.local.log_likelihoods(parameters))
        draws = parameters[:]
        if self.table.held is not None:
            sums = self.sums_of(self)
            return np.array([self.expect_into(sums, False, draw) for draw in draws])
        assert self.table.source is not None
        return self.table.source.total(partial(self._worker.log_likelihoods, draws))

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        if not self.is_condensed:
            raise ValueError(NEEDS_ROWS)
        return super().sweep(names, update)

    @property
    def sweep_traits(self) -> SweepTraits:
        own: SweepTraits = self.local.sweep_traits
        if self.is_condensed:
            return own
        whole = self.table.digest.has_whole_weights
        return replace(
            own,
            why_unavailable=None if whole else "a row of fractional weight has no latents to draw",
        )


@dataclass(frozen=True)
class _Worker:
    """All of a family that is sent to where a part of its rows is."""

    kind: type[Summed]
    summary: ColumnSummary
    options: dict[str, Any]
    prior: Hyperparameters

    def _family(self, part: Table) -> Any:
        return self.kind.in_memory(Part.of(part, self.summary), self.options, self.prior)

    def sums(self, part: Table, variational: bool) -> Sums:
        family = self._family(part)
        return self.kind.sums_of(family, family.approximation() if variational else None)

    def totals(
        self,
        positions: Floats,
        variational: bool,
        seeds: Sequence[int] | None,
        part: Table,
        place: int,
    ) -> Floats:
        """A part's generator depends on its place alone, so a lost one is redrawn as it was."""
        if not part.informative.any():
            return np.zeros(())
        sums, rows = self.sums(part, variational), []
        for i, position in enumerate(positions):
            if seeds is None:
                value = sums.expect(position)
            else:
                value = sums.draw_latents(np.random.default_rng([seeds[i], place]), position)
            rows.append(np.r_[value, sums.read()])
        return np.array(rows)

    def log_likelihoods(self, draws: Floats, part: Table, place: int) -> Floats:
        return self._family(part).log_likelihoods(draws) if part.informative.any() else np.zeros(())
