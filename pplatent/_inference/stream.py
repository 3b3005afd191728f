"""Fit a model to rows that arrive in chunks."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import Seed, number_between, one_of, whole_number, within_memory
from pplatent._families.family import Family
from pplatent._families.summed import Summed
from pplatent._findings import Finding, note
from pplatent._inference.driver import single_threaded_blas
from pplatent._inference.fit import MOST_PASSES, by_em, fit
from pplatent._inference.objective import METHODS
from pplatent._inference.online import Online, Updates, better_on_sample
from pplatent._inference.opening import Factory, Opening, opened, reopened
from pplatent._inference.outcome import Outcome, fitted_result
from pplatent._inference.variational import by_coordinate_ascent, draws_from
from pplatent._numerics.arrays import Floats
from pplatent._optimise.climb import Climb, Stop
from pplatent._progress import Progress
from pplatent._tables.chunks import Batches, Chunks, InTurn
from pplatent._tables.digest import AbsentRows, Digest, stacked
from pplatent._tables.held import Held
from pplatent._tables.table import Table
from pplatent._targets.target import Target

# On fixed statistics, the updates of the means and of the variances soon agree.
_LAST_STEPS = 5
_FIRST_TOLERANCE = 1e-4
_NAMES = {"em": "online EM", "map": "online EM", "vb": "stochastic variational Bayes"}


def fit_stream(
    factory: Factory,
    chunks: Any,
    method: Literal["auto", "em", "map", "vb"] = "auto",
    resume: xr.DataTree | None = None,
    *,
    batch_size: int | None = None,
    decay: float = 0.6,
    max_passes: int = 1,
    tol: float = 1e-8,
    n_init: int | None = None,
    draws: int = 1000,
    random_seed: Seed = None,
    progressbar: bool = True,
    compute_convergence_checks: bool = True,
    **options: Any,
) -> xr.DataTree:
    """Fit a mixture or a factor model to more rows than memory holds, a chunk at a time.

    The first rows, about 8,000, are fitted together. Each later batch then makes one step of
    online EM, or of stochastic variational Bayes. Factor models with few missing patterns need no
    such steps, and get exactly the answer of `fit`. Otherwise the rows should be in random order.

    Parameters
    ----------
    factory
        `gaussian_mixture`, `ppca` or `factor_analysis`.
    chunks
        An iterable of tables with the same columns, or one long table such as a memory map.
        Priors are scaled to the first chunk.
    method
        As for `fit`.
    resume
        An earlier fit to go on from; `chunks` then holds only the new rows. Its priors and options
        are kept.
    batch_size
        The rows in a step, whatever the size of the chunks. By default it grows with the stream.
    decay
        After n rows, steps remember a number of them that grows as n to this power, from 0.5 to 1.
    max_passes, tol
        The most times that `chunks` is read, which must not be an iterator if this is over 1.
        Passes after the first are steps of `fit` on all rows, until one gains no more than `tol`
        for each row.
    n_init, draws, compute_convergence_checks
        As for `fit`.
    **options
        The factory's arguments. `row_weights` is the name of a column of the chunks.

    Returns
    -------
    xarray.DataTree
        As from `fit`, with `data_summary` and `statistics` in place of `observed_data`. After
        online steps `log_likelihood` and `elbo` are lower bounds, as a note in `diagnose` says.
    """
    if not callable(factory):
        raise TypeError(
            "`factory` must be a function such as `gaussian_mixture` itself, not a "
            f"{type(factory).__name__}. Give its arguments to `fit_stream` by name."
        )
    one_of("method", method, METHODS)
    stream, rng = (
        Chunks(chunks, options.pop("row_weights", None)),
        np.random.default_rng(random_seed),
    )
    rng = rng.spawn(1)[0]  # rows simulated from the same seed would steer their own sampling
    settings = _Settings(
        method,
        None if batch_size is None else whole_number("batch_size", batch_size),
        1.0 if decay == 1 else number_between("decay", decay, 0.5, 1, True),
        whole_number("max_passes", max_passes),
        number_between("tol", tol, 0, np.inf, True),
        None if n_init is None else whole_number("n_init", n_init),
        whole_number("draws", draws),
    )
    if max_passes > 1 and not stream.can_be_read_again:
        raise ValueError(
            "`max_passes` over 1 reads `chunks` again, but this is an iterator, which can be read "
            "only once. Pass a list, a memory map, or an object whose `__iter__` starts afresh."
        )
    batches = Batches(stream)
    with single_threaded_blas(), Progress("Fitting a stream", progressbar) as progress:
        if resume is None:
            opening = opened(factory, batches, method, options, rng)
        else:
            opening = reopened(factory, resume, method, options, rng)
            stream.columns = opening.digest.columns
        settings = replace(settings, method=opening.method)
        if opening.method == "vb":
            size = opening.family(AbsentRows(opening.digest)).layout.size
            within_memory(f"{draws:,} draws", draws * size, "Ask for fewer `draws`.")
        reader = _Reader(opening, settings, rng, progress)
        del opening
        if (family := reader.gather(batches)) is None:
            target, outcome = reader.go_online(batches, stream)
            return fitted_result(
                target, settings.method, outcome, rng, None, compute_convergence_checks
            )
    return fit(
        reader.model(family),
        method,
        n_init=n_init,
        draws=draws,
        random_seed=rng,
        progressbar=progressbar,
        compute_convergence_checks=compute_convergence_checks,
    )


@dataclass(frozen=True)
class _Settings:
    method: str
    batch_size: int | None
    decay: float
    max_passes: int
    tol: float
    n_init: int | None
    draws: int


class _Reader:
    def __init__(
        self, opening: Opening, settings: _Settings, rng: Generator, progress: Progress
    ) -> None:
        assert opening.digest.sample is not None
        self._opening, self._settings, self._rng, self._progress = opening, settings, rng, progress
        self._digest, self._size = opening.digest, opening.digest.sample.size
        self._earlier = opening.first if opening.is_resumed else None
        self._findings: list[Finding] = list(opening.notes)
        self._n_starts = 0

    def model(self, family: Family) -> pm.Model:
        return self._opening.model(family)

    def _take(self, batches: Batches, size: int) -> Table | None:
        if (batch := batches.take(size)) is not None:
            self._digest += Digest.of(batch, self._size, self._rng)
            self._progress.tick()
        return batch

    def gather(self, batches: Batches) -> Summed | None:
        """Keep rows, condensed if they can be, while they are few; the family if that is all."""
        rows, condense = self._opening.first, self._opening.kind.condense
        if isinstance(rows, Held):
            return None
        while len((rows := condense(rows) if condense else rows).values) <= self._size:
            room = max(self._size + 1 - len(rows.values), self._size // 4)
            if (batch := self._take(batches, room)) is None:
                digest = replace(self._digest, condensed=rows if condense else None)
                return self._opening.family(AbsentRows(digest, InTurn(([rows],))))
            rows = stacked([rows, batch])
        self._opening = replace(self._opening, first=rows)
        return None

    def _start(self) -> Online:
        method, n_init, first = self._settings.method, self._settings.n_init, self._opening.first
        updates = Updates(self._opening.family(AbsentRows(self._digest)), method)
        if isinstance(first, Held):
            position, held = updates.around(first.origin), first
        else:
            target = Target(self.model(updates.family.with_table(first)))
            effort = _FIRST_TOLERANCE, MOST_PASSES, self._rng, self._progress
            if updates.variational:
                outcome = by_coordinate_ascent(target, n_init, 1, *effort)
            else:
                outcome = by_em(target, method, n_init, *effort)
            self._n_starts = outcome.n_starts
            position = updates.around(updates.family.layout.join(outcome.centre, (1,))[0])
            held = updates.family.hold(first, position, updates.variational)[1]
            self._opening = replace(self._opening, first=held)  # the rows can go
        return Online(updates, position, held, self._digest.n_rows, self._settings.decay)

    def _on(self, held: Held | None, source: InTurn | None = None) -> Updates:
        family = self._opening.family(AbsentRows(self._digest, source, held))
        return Updates(family, self._settings.method)

    def go_online(self, batches: Batches, stream: Chunks) -> tuple[Target, Outcome]:
        settings, online = self._settings, self._start()
        while (batch := self._take(batches, settings.batch_size or online.batch_size)) is not None:
            online.absorb(batch)
        updates = self._on(online.total)
        found = updates.repeated(updates.around(online.centre), _LAST_STEPS)
        centre = None if found is None else updates.centre(found[0])
        rival = better_on_sample(updates.family, centre, self._rng)
        history = [height * self._digest.total_weight for height in online.heights]
        stop, start = (Stop.CONVERGED, centre) if rival is None else (Stop.UNSETTLED, rival)
        if settings.max_passes > 1 and start is not None:
            updates, position, stop = self._passes(start, stream, history)
            found = updates.repeated(position, _LAST_STEPS)
            if found and found[1][-1] - found[1][0] <= settings.tol * self._digest.total_weight:
                stop = Stop.CONVERGED
        if found is None:
            raise ValueError(
                f"The fit collapsed: {updates.family.collapse}. If the rows are in some order, "
                "shuffle them or raise `max_passes`."
            )
        self._remark(online)
        return self._outcome(updates, found[0], [*history, found[1][-1]], stop)

    def _passes(
        self, start: Floats, stream: Chunks, history: list[float]
    ) -> tuple[Updates, Floats, Stop]:
        """Climb on all rows. The last pass leaves their statistics in the family returned."""
        earlier, settings, stop = self._earlier, self._settings, Stop.MAX_PASSES
        source = InTurn(([earlier], stream) if isinstance(earlier, Table) else (stream,))
        updates = self._on(earlier if isinstance(earlier, Held) else None, source)
        position = updates.around(start)
        if settings.max_passes > 2:
            climb = Climb(updates.ascent(), position)
            while climb.stop is None and len(climb.history) < settings.max_passes - 2:
                climb.advance(1, settings.tol * self._digest.total_weight)
                self._progress.tick()
            history += climb.history
            position = climb.following
            stop = Stop.CONVERGED if climb.stop is Stop.CONVERGED else stop
        return self._on(updates.family.held_at(position, updates.variational)), position, stop

    def _remark(self, online: Online) -> None:
        if self._settings.max_passes == 1 or isinstance(self._earlier, Held):
            bounds = (
                "`log_likelihood` and `elbo` are"
                if self._settings.method == "vb"
                else ("`log_likelihood` is")
            )
            self._findings.append(
                note(
                    "Rows were seen once, under the fit as it then stood. So the answer is close "
                    f"to that of `fit` but not the same, and {bounds} a little too low."
                )
            )
        if online.n_refused:
            count = f"{online.n_refused:,} of {len(online.heights):,} steps"
            self._findings.append(note(f"{count} would have collapsed, and were not taken."))

    def _outcome(
        self, updates: Updates, position: Floats, history: list[float], stop: Stop
    ) -> tuple[Target, Outcome]:
        family, name = updates.family, _NAMES[updates.method]
        name += ", then passes over all rows" * (self._settings.max_passes > 1)
        values = family.layout.split(updates.centre(position)[None].copy())
        outcome = Outcome(values, values, history, stop, self._n_starts, name, self._findings)
        if updates.variational:
            approximation, draws = family.approximation(), self._settings.draws
            outcome = replace(
                outcome,
                values=family.layout.split(
                    draws_from(approximation, position, draws, self._rng)[0]
                ),
                elbo=history[-1],
                factors=approximation.factors,
            )
        return Target(self.model(family)), outcome
