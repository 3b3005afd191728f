"""One fit of a stream: a first pass in online steps, and then as many more as it needs and may."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from pplatent._data.chunks import Batches, ChangedChunksError, Chunks, InTurn
from pplatent._data.digest import AbsentRows, Digest, stacked
from pplatent._data.held import Held
from pplatent._data.table import Table
from pplatent._findings import Finding, note
from pplatent._fit.fit import MOST_PASSES, by_em
from pplatent._fit.mean_field import by_coordinate_ascent, draws_from
from pplatent._fit.online import Online, Updates, is_beaten_on_sample
from pplatent._fit.opening import Opening
from pplatent._fit.outcome import Outcome
from pplatent._model.capabilities import Degenerate, MeanField
from pplatent._model.summed import Summed
from pplatent._numerics.arrays import Floats
from pplatent._optimise.squarem import Optimiser, Stop
from pplatent._progress import Progress
from pplatent._targets.target import Target

# On fixed statistics, the updates of the means and of the variances soon agree.
_LAST_STEPS = 5
_FIRST_TOLERANCE = 1e-4
# By luck, a fit to the sample gains about half a nat on it for each parameter.
_NATS_BEYOND_LUCK = 10.0
_NAMES = {"em": "online EM", "map": "online EM", "vb": "stochastic variational Bayes"}


@dataclass(frozen=True)
class Settings:
    batch_size: int | None
    decay: float
    max_passes: int | None
    tol: float
    n_init: int | None
    draws: int


@dataclass(frozen=True)
class _Answer:
    """`updates` holds all rows' statistics, and `history` ends with the objective at `position`."""

    updates: Updates
    position: Floats
    history: list[float]
    stop: Stop
    algorithm: str

    @property
    def centre(self) -> Floats:
        return self.updates.centre(self.position)


class Reader:
    def __init__(
        self, opening: Opening, settings: Settings, rng: Generator, progress: Progress
    ) -> None:
        assert opening.digest.sample is not None
        self.opening, self._settings, self._rng, self._progress = opening, settings, rng, progress
        self._digest, self._size = opening.digest, opening.digest.sample.size
        self._earlier = opening.first if opening.is_resumed else None
        self._findings: list[Finding] = list(opening.notes)
        self._n_starts = 0

    def _take(self, batches: Batches, size: int) -> Table | None:
        if (batch := batches.take(size)) is not None:
            self._digest += Digest.of(batch, self._size, self._rng)
            self._progress.tick()
        return batch

    def gather(self, batches: Batches) -> Summed | None:
        """Keep rows, condensed if they can be, while they are few; the family if that is all."""
        rows, condense = self.opening.first, self.opening.kind.condense
        if isinstance(rows, Held):
            return None
        while len((rows := condense(rows) if condense else rows).values) <= self._size:
            room = max(self._size + 1 - len(rows.values), self._size // 4)
            if (batch := self._take(batches, room)) is None:
                digest = replace(self._digest, condensed=rows if condense else None)
                return self.opening.family(AbsentRows(digest, InTurn(([rows],))))
            rows = stacked([rows, batch])
        self.opening = replace(self.opening, first=rows)
        return None

    def go_online(self, batches: Batches, stream: Chunks) -> tuple[Target, Outcome]:
        first, is_exact = self._first_pass(batches)
        self._on(None).family.check()
        if first is not None and is_exact:
            return self._outcome(first)
        answer = self._read_again(stream, first)
        if answer is None or isinstance(self._earlier, Held):
            answer = self._checked(answer or first)
        return self._outcome(answer)

    def _first_pass(self, batches: Batches) -> tuple[_Answer | None, bool]:
        """None if the online fit collapses. Also whether all the rows were fitted together."""
        online = self._start()
        while True:
            size = self._size if online is None else self._settings.batch_size or online.batch_size
            if (batch := self._take(batches, size)) is None:
                break
            if online is not None:
                online.absorb(batch)
        if online is None:
            return None, False
        if online.n_refused:
            count = f"{online.n_refused:,} of {len(online.logps):,} online steps"
            self._findings.append(note(f"{count} would have collapsed, and were not taken."))
        history = [logp * self._digest.total_weight for logp in online.logps]
        name = _NAMES[self.opening.method]
        answer = self._answer(online.total, online.centre, history, Stop.CONVERGED, name)
        return answer, not (history or isinstance(self._earlier, Held))

    def _start(self) -> Online | None:
        """None if the first rows have no fit, as when they are sorted by a column of few values."""
        first, updates = self.opening.first, self._on(None)
        if isinstance(first, Held):
            position, held = updates.around(first.origin), first
        else:
            try:
                position = updates.around(self._fitted_together(first))
            except ValueError:
                return None
            held = updates.family.hold(first, position, updates.variational)[1]
            self.opening = replace(self.opening, first=held)  # the rows can go
        return Online(updates, position, held, self._digest.n_rows, self._settings.decay)

    def _fitted_together(self, rows: Table) -> Floats:
        """The parameters that `fit` finds for rows in memory."""
        family, method = self._on(None).family.with_table(rows), self.opening.method
        target, n_init = Target(self.opening.model(family)), self._settings.n_init
        effort = _FIRST_TOLERANCE, MOST_PASSES, self._rng, self._progress
        if method == "vb" and (approximation := MeanField.of(target.family).approximation()):
            outcome = by_coordinate_ascent(target, approximation, n_init, 1, *effort)
        else:
            outcome = by_em(target, method, n_init, *effort)
        self._n_starts += outcome.n_starts
        return np.array(family.layout.join(outcome.centre, (1,))[0])

    @cached_property
    def _sample(self) -> Table:
        """Weighted so that it counts as the number of rows that it has."""
        rows = self._digest.stand_in
        return rows.weighted(rows.weights / rows.weights.mean())

    def _on(self, held: Held | None, source: InTurn | None = None) -> Updates:
        family = self.opening.family(AbsentRows(self._digest, source, held))
        return Updates(family, self.opening.method)

    def _answer(
        self, held: Held, centre: Floats, history: list[float], stop: Stop, algorithm: str
    ) -> _Answer | None:
        """The best fit to statistics, or None if it collapses."""
        updates = self._on(held)
        if (found := updates.repeated(updates.around(centre), _LAST_STEPS)) is None:
            return None
        return _Answer(updates, found[0], [*history, found[1][-1]], stop, algorithm)

    def _read_again(self, stream: Chunks, first: _Answer | None) -> _Answer | None:
        """None if the stream may not be read again, or cannot be."""
        most = self._settings.max_passes
        if most == 1 or not stream.can_be_read_again:
            return None
        start, history = self._best_start(first), first.history[:-1] if first else []
        try:
            return self._passes(start, stream, most or MOST_PASSES, history)
        except ChangedChunksError as error:
            if most is not None:
                raise
            self._findings.append(note(f"Only the first pass was used. {error}"))
            return None

    def _best_start(self, first: _Answer | None) -> Floats:
        """The online fit, unless the order of the rows has led it astray."""
        if first is not None and isinstance(self._earlier, Held):
            return first.centre  # the earlier rows' statistics go with its components
        fresh = self._fitted_together(self._sample)
        if first is None:
            return fresh
        local = first.updates.family.with_table(self._sample)
        gain = local.log_likelihood(fresh) - local.log_likelihood(first.centre)
        return fresh if gain > local.n_parameters + _NATS_BEYOND_LUCK else first.centre

    def _passes(self, start: Floats, stream: Chunks, most: int, history: list[float]) -> _Answer:
        """Climb on all rows. The last pass leaves their statistics in the answer."""
        earlier, tolerance = self._earlier, self._settings.tol * self._digest.total_weight
        source = InTurn(([earlier], stream) if isinstance(earlier, Table) else (stream,))
        updates = self._on(earlier if isinstance(earlier, Held) else None, source)
        position, converged = updates.around(start), False
        if most > 2:
            climb = Optimiser(updates.ascent(), position)
            while climb.stop is None and len(climb.history) < most - 2:
                climb.advance(1, tolerance)
                self._progress.tick()
            if climb.stop is Stop.COLLAPSED:
                raise self._collapsed()
            history = history + climb.history
            position, converged = climb.following, climb.stop is Stop.CONVERGED
        updates = self._on(updates.family.held_at(position, updates.variational))
        if (found := updates.repeated(position, _LAST_STEPS)) is None:
            raise self._collapsed()
        position, logps = found
        stop = Stop.CONVERGED if converged or logps[-1] - logps[0] <= tolerance else None
        name = f"{_NAMES[updates.method]}, then passes over all rows"
        return _Answer(updates, position, [*history, logps[-1]], stop or Stop.MAX_PASSES, name)

    def _checked(self, answer: _Answer | None) -> _Answer:
        """An answer that rests on rows seen once, or the sample's own if that is clearly better."""
        updates = self._on(None)
        if answer is not None and not is_beaten_on_sample(updates.family, answer.centre, self._rng):
            bounds = (
                "`log_likelihood` and `elbo` are" if updates.variational else "`log_likelihood` is"
            )
            text = (
                "Rows were seen once, under the fit as it then stood. So the answer is close to "
                f"that of `fit` but not the same, and {bounds} a little too low."
            )
            self._findings.append(note(text))
            return answer
        centre, rows = self._fitted_together(self._sample), self._digest.stand_in
        held = updates.family.hold(rows, updates.around(centre), updates.variational)[1]
        name = "a fit to a sample of the stream"
        if (answer := self._answer(held, centre, [], Stop.UNSETTLED, name)) is None:
            raise self._collapsed()
        text = (
            f"The answer is fitted to a sample of {len(rows.values):,} of the "
            f"{self._digest.n_informative:,} rows, weighted to stand for all, and is only as "
            f"precise as that sample{', which its intervals do not show' * updates.variational}."
        )
        self._findings.append(note(text))
        return answer

    def _collapsed(self) -> ValueError:
        return ValueError(f"The fit collapsed: {Degenerate.of(self._on(None).family).collapse}.")

    def _outcome(self, answer: _Answer) -> tuple[Target, Outcome]:
        family, history = answer.updates.family, answer.history
        values = family.layout.split(answer.centre[None].copy())
        record = history, answer.stop, self._n_starts, answer.algorithm, self._findings
        outcome = Outcome(values, values, *record)
        if answer.updates.variational:
            approximation = family.approximation()
            draws = draws_from(approximation, answer.position, self._settings.draws, self._rng)[0]
            correction = approximation.correction(answer.position)
            history = [value + correction for value in history]
            outcome = replace(
                outcome,
                values=family.layout.split(draws),
                history=history,
                elbo=history[-1],
                factors=approximation.factors,
            )
        return Target(self.opening.model(family)), outcome
