"""Maximum likelihood by stochastic gradients: grad log L = E_model grad E - E_data grad E."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._data.lattices import Lattice
from pplatent._findings import Finding, note, problem
from pplatent._numerics.arrays import Floats, Ints
from pplatent._optimise.stochastic import Adam, cosine_decay, one_pass
from pplatent._progress import Progress
from pplatent.energy._chains import Chains, Reference, escapes
from pplatent.energy._graph import Graph
from pplatent.energy._penalty import FIRMEST, HELD_OUT_SHARE, PENALTIES, Scores, best_penalty
from pplatent.energy._sampling import anneal

HISTORY = ("data_energy", "model_energy", "gradient_norm", "acceptance_rate", "step_size")
# Chains have run away once this share of them is this many times as far out as any row.
_RUNAWAY_SHARE, _RUNAWAY_RADIUS = 0.1, 100
# Training has not settled if the gradient's mean is this share of its size, in the last updates.
_STEADY_PULL, _LAST_SHARE, _FEWEST_TO_JUDGE = 0.6, 0.2, 20
_MOST_ROWS_TO_JUDGE = 5000
# Chains, temperatures and warm-up steps. A shorter warm-up can leave a cluster uncovered.
_ROUGH = 512, 200, 400
_TRIAL_UPDATES = 200
_PERSIST = 'Use method="persistent".'
_SLOWER = "Lower `learning_rate`, or raise `k` so that the chains keep up."
_CONFINE = (
    "Give the energy a term that grows in every direction, with a weight that stays positive. If "
    "it has one, lower `learning_rate`."
)


@dataclass(frozen=True)
class Settings:
    method: str
    k: int
    updates: int
    batch_size: int
    chains: int
    learning_rate: float
    penalty: float


def _batches(rng: Generator, n_rows: int, size: int) -> Iterator[Ints]:
    while True:
        yield from one_pass(rng, n_rows, size)


def _clearly_above(first: tuple[float, float], second: tuple[float, float]) -> bool:
    """Each is a mean log-likelihood with its standard error."""
    return first[0] - second[0] >= 0.1 + 4 * math.hypot(first[1], second[1])


class Training:
    """Moves the entries `free` of its own copy of the parameters, `vector`."""

    def __init__(
        self,
        graph: Graph,
        vector: Floats,
        free: Ints,
        rows: Floats,
        reference: Reference,
        settings: Settings,
        rng: Generator,
        lattice: Lattice,
    ) -> None:
        self._lattice = lattice
        self._graph, self._initial, self.vector, self._free = graph, vector, vector.copy(), free
        self._rows, self._reference, self._settings, self._rng = rows, reference, settings, rng
        self._density = graph.density(self.vector)
        self._chains = Chains(self._density, reference, self._some_rows(settings.chains), rng)
        self._reach = _RUNAWAY_RADIUS * np.abs(reference.whiten(rows)).max()
        self._records: list[tuple[float, ...]] = []
        self._last_sum, self._last_squares = np.zeros((2, len(vector)))

    def _some_rows(self, count: int) -> Floats:
        return self._rows[self._rng.integers(len(self._rows), size=count)]

    def _diverged(self, cause: str, remedy: str) -> FloatingPointError:
        return FloatingPointError(
            f"Training diverged after {len(self._records):,} updates: {cause}. {remedy}"
        )

    def run(
        self, progress: Progress, report: Callable[[int, Floats], None], chooses_penalty: bool
    ) -> list[Finding]:
        try:
            if chooses_penalty:
                self._settings = replace(self._settings, penalty=self._chosen_penalty(progress))
            for done in self._updates():
                report(done, self._chains.points)
                progress.update(done, self._settings.updates)
            if escapes(self._density, self._reference, self._chains.points):
                cause = "the energy does not confine x, so it has no density"
                raise self._diverged(cause, _CONFINE)
            findings = self._likelihood_findings() or self._unsettled_findings()
        except KeyboardInterrupt:
            return [problem(f"Training was interrupted after {len(self._records):,} updates.")]
        return findings + self._size_findings()

    def _trial(self, vector: Floats, rows: Floats, settings: Settings) -> "Training":
        """Another run that goes on from `vector`, with its penalty about the same start."""
        parts = self._reference, settings, self._rng, self._lattice
        trial = Training(self._graph, vector, self._free, rows, *parts)
        trial._initial = self._initial
        return trial

    def _chosen_penalty(self, progress: Progress) -> float:
        """By short runs on some of the rows, each from where the one before ended."""
        count = math.ceil(HELD_OUT_SHARE * len(self._rows))
        held_out, seen = np.split(self._rng.permutation(self._rows), [count])
        updates = math.ceil(self._settings.updates / len(PENALTIES))

        def path(vector: Floats) -> Iterator[Scores | None]:
            for penalty in PENALTIES:
                settings = replace(self._settings, updates=updates, penalty=penalty)
                trial = self._trial(vector, seen, settings)
                for _ in trial._updates():
                    progress.tick()
                yield self._rough_densities(vector := trial.vector, held_out)

        start = self._rough_densities(self._initial, held_out)
        if start is None:
            raise self._diverged("the energy that it began from has no density", _CONFINE)
        return best_penalty(start, path(self._initial))

    def _updates(self) -> Iterator[int]:
        """Make each update, and yield how many are done."""
        settings, adam = self._settings, Adam(len(self._free))
        batches = _batches(self._rng, len(self._rows), settings.batch_size)
        shrinkage = settings.penalty / len(self._rows)
        last = max(round(_LAST_SHARE * settings.updates), _FEWEST_TO_JUDGE)
        for update, batch in enumerate(itertools.islice(batches, settings.updates)):
            gradient = self._gradient(self._lattice.redrawn(self._rows[batch], self._rng))
            gradient += shrinkage * (self.vector - self._initial)[self._free]
            decay = cosine_decay(update, settings.updates)
            self.vector[self._free] -= settings.learning_rate * decay * adam.direction(gradient)
            if update >= settings.updates - last:
                self._last_sum[self._free] += gradient / last
                self._last_squares[self._free] += gradient**2 / last
            yield update + 1

    def _gradient(self, batch: Floats) -> Floats:
        """Of minus the mean log-likelihood, in the free parameters."""
        acceptance, points = self._move_chains(batch), self._chains.points
        sizes = [len(batch), len(points)]
        weights = np.repeat([1 / sizes[0], -1 / sizes[1]], sizes)
        energies, gradient = self._graph.gradient(self.vector, np.vstack([batch, points]), weights)
        if not np.isfinite(energies).all():
            raise self._diverged(
                "the energy is no longer finite at the data or the chains", _SLOWER
            )
        gradient = gradient[self._free]
        if not (sound := np.abs(gradient) < 1e150).all():
            names = quoted(self._graph.layout.names_at(self._free[~sound]))
            remedy = f"{_SLOWER} Look too for a root or a log of zero in the energy."
            raise self._diverged(f"the gradient in {names} is NaN or overflows", remedy)
        means = (float(part.mean()) for part in np.split(energies, sizes[:1]))
        norm = float(np.linalg.norm(gradient))
        self._records.append((*means, norm, acceptance, self._chains.step_size.value))
        return gradient

    def _move_chains(self, batch: Floats) -> float:
        chains, persistent = self._chains, self._settings.method == "persistent"
        try:
            chains.place(chains.points if persistent else np.resize(batch, chains.points.shape))
            move = chains.advance if persistent else chains.diffuse
            acceptance = float(np.mean([move() for _ in range(self._settings.k)]))
        except FloatingPointError:
            raise self._diverged("the energy fell to -inf", _CONFINE) from None
        # A longer step would fling the chains away while the energy is still too flat.
        chains.track(acceptance, longest=2 * chains.usual_step)
        radii = np.abs(self._reference.whiten(chains.points)).max(axis=1)
        if np.mean(radii > self._reach) > _RUNAWAY_SHARE:
            cause = f"the chains ran {_RUNAWAY_RADIUS} times as far out as any row of the data"
            raise self._diverged(cause, _CONFINE)
        return acceptance

    def _unsettled_findings(self) -> list[Finding]:
        if self._settings.updates < _FEWEST_TO_JUDGE:
            return [problem("So few updates cannot show that training has settled. Take more.")]
        means, squares = map(self._graph.layout.split, (self._last_sum, self._last_squares))
        if names := [
            n for n in means if (means[n] ** 2).sum() > _STEADY_PULL**2 * squares[n].sum()
        ]:
            return [
                problem(
                    f"Training has not settled: at the end, the gradient still pulled steadily on "
                    f"{quoted(names)}. Raise `updates` or `learning_rate`, train the result again, "
                    "or scale the parameters to be near one."
                )
            ]
        return []

    def _size_findings(self) -> list[Finding]:
        if self._settings.penalty >= FIRMEST:
            text = "The penalty holds the model at its start: it found nothing more to learn."
            return [note(text)]
        text = (
            f"With {len(self._free):,} parameters for {len(self._rows):,} rows, the model may "
            "overfit. Judge it by `log_density` on held-out rows."
        )
        return (
            [note(text)] if len(self._free) > len(self._rows) and not self._settings.penalty else []
        )

    def _likelihood_findings(self) -> list[Finding]:
        """The gradient comes from the chains, so it is blind to mass where they never go."""
        rows, persistent = self._rows, self._settings.method == "persistent"
        if len(rows) > _MOST_ROWS_TO_JUDGE:
            rows = self._some_rows(_MOST_ROWS_TO_JUDGE)
        before, after = (self._rough_likelihood(v, rows) for v in (self._initial, self.vector))
        findings = []
        if before is None or after is None:
            findings = [note("Training was not compared with its start: one had no likelihood.")]
        elif _clearly_above(before, after):
            text = (
                f"Training diverged: the mean log-likelihood fell from about {before[0]:.4g} to "
                f"{after[0]:.4g}. The model has put its mass away from the data."
            )
            return [problem(f"{text} {_SLOWER if persistent else _PERSIST}")]
        if persistent or after is None:
            return findings
        return self._contrast_findings(after, rows) or findings

    def _contrast_findings(self, reached: tuple[float, float], rows: Floats) -> list[Finding]:
        """Short chains stay in their row's cluster, so they cannot weigh one against another."""
        updates = min(self._settings.updates, _TRIAL_UPDATES)
        settings = replace(self._settings, method="persistent", updates=updates)
        trial = self._trial(self.vector, self._rows, settings)
        try:
            list(trial._updates())
        except FloatingPointError:
            return [note("Training was not compared with persistent chains: they diverged.")]
        better = self._rough_likelihood(trial.vector, rows)
        if better is None or not _clearly_above(better, reached):
            return []
        return [
            problem(
                f"Contrastive divergence fell short: a trial of {updates} more updates, with "
                f"persistent chains, raised the mean log-likelihood from about {reached[0]:.4g} to "
                f"{better[0]:.4g}. Separate clusters may have the wrong shares. {_PERSIST}"
            )
        ]

    def _rough_likelihood(self, vector: Floats, rows: Floats) -> tuple[float, float] | None:
        scores = self._rough_densities(vector, rows)
        return None if scores is None else (float(scores[0].mean()), scores[1])

    def _rough_densities(self, vector: Floats, rows: Floats) -> Scores | None:
        density, silent = self._graph.density(vector), Progress("", enabled=False)
        try:
            log_z, error, *_ = anneal(density, self._reference, *_ROUGH, self._rng, silent)
        except (FloatingPointError, ValueError):
            return None
        return density(rows)[0] - log_z, error

    @property
    def history(self) -> xr.Dataset:
        table = np.reshape(self._records, (-1, len(HISTORY)))
        columns = {name: ("update", column) for name, column in zip(HISTORY, table.T, strict=True)}
        return xr.Dataset(columns, {"update": np.arange(len(table)) + 1}, vars(self._settings))
