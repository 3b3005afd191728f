"""Fit the decoder and an encoder together, by stochastic gradients of the ELBO.

Adam climbs the rows' ELBO plus the decoder's log prior, with reparameterised gradients. Each start
gets a short trial. After each round of steps, the round's average weights are scored on held-out
rows. A last run takes in those rows too, while the rate falls to zero.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._blocks.parameter import Hyperparameters
from pplatent._data.lattices import Lattice
from pplatent._data.table import Table
from pplatent._families.neural.encoder import ENCODER, Encoder, features
from pplatent._families.neural.network import NOISE, Cells
from pplatent._families.neural.objective import Objective, elbos
from pplatent._families.neural.scales import Scales
from pplatent._families.neural.start import Starts
from pplatent._findings import Finding, note, problem
from pplatent._model.amortised import Trained, TrainingOptions
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches
from pplatent._optimise.squarem import Stop
from pplatent._optimise.stochastic import Adam, cosine_decay, one_pass
from pplatent._progress import Progress

_HELD_OUT, _FEWEST_HELD_OUT, _MOST_HELD_OUT = 0.1, 5, 5000
_STEPS_IN_A_ROUND = 100
_MOST_STEPS, _MOST_EPOCHS = 60_000, 200
# A plateau is this many steps, and rounds, that gain less than this many nats for each row.
_PATIENCE, _PATIENT_ROUNDS, _LEAST_GAIN = 400, 2, 0.003
_SLOWDOWN, _PLATEAUS = 0.3, 2
_LAST_SHARE, _FEWEST_LAST_STEPS = 0.1, 300
_WARM_UP_STEPS, _TRIAL_STEPS = 50, 900
_POINTS_JUDGED, _POINTS_FOR_THE_ELBO = 2000, 20_000


@dataclass
class _Run:
    """One start's weights, and for each round its epoch, its ELBO and its held-out ELBO."""

    vector: Floats
    adam: Adam
    rate: float
    best: Floats
    logp: float = -math.inf
    steps: int = 0
    epochs: int = 0
    stop: Stop = Stop.MAX_ITER
    rounds: list[tuple[int, float, float]] = field(default_factory=list)


class Training:
    def __init__(
        self,
        table: Table,
        lattice: Lattice,
        scales: Scales,
        prior: Hyperparameters,
        options: TrainingOptions,
        rng: Generator,
        progress: Progress,
    ) -> None:
        self._values, self._lattice = table.values, lattice
        self._scales, self._network, self._options = scales, scales.network, options
        self._objective, self._rng, self._progress = Objective(scales, prior), rng, progress
        self._rows = rng.permutation(np.flatnonzero(table.informative))
        share = options.validation_fraction
        held = round(len(self._rows) * (_HELD_OUT if share is None else share))
        if share is None:  # a linear decoder has too few weights to need it
            needed = self._network.hidden and held >= _FEWEST_HELD_OUT
            held = min(held, _MOST_HELD_OUT) if needed else 0
        elif share and not 0 < held < len(self._rows) - self._network.count:
            raise ValueError(
                f"`validation_fraction` would hold out {held:,} of {len(self._rows):,} rows. Leave "
                "some on both sides, or pass 0."
            )
        self._held, self._fitted = self._rows[:held], self._rows[held:]
        self._start = Starts(self._network, self._cells(self._fitted))
        judged = self._held if held else self._fitted[:_MOST_HELD_OUT]
        self._judged = self._batch(np.tile(judged, math.ceil(_POINTS_JUDGED / len(judged))))
        # Densities of standardised cells exceed those in the data's units by this, for each cell.
        self._log_units = np.log(scales.unit[self._network.starts[:-1]])

    def _cells(self, rows: Ints) -> Cells:
        values = self._lattice.redrawn(self._values[rows], self._rng)
        return self._scales.standardised(self._network.cells(values))

    def _batch(self, rows: Ints) -> tuple[Floats, Cells, Floats]:
        cells, start = self._cells(rows), self._start
        white = self._rng.standard_normal((len(rows), self._network.count))
        return features(self._network, cells, start.centre, start.unit), cells, white

    def _elbos(self, vector: Floats, inputs: Floats, cells: Cells, white: Floats) -> Floats:
        standard = elbos(self._network, self._objective.layout.split(vector), inputs, cells, white)
        return np.asarray(standard - cells.seen @ self._log_units)

    def run(self) -> Trained:
        """Each start gets a short trial, and the best goes on."""
        curved, findings = bool(self._network.hidden), []
        kinds = [self._start.linear, self._start.unrolled][: 1 + curved]
        count = self._options.n_init or len(kinds)
        runs = [self._begin(kinds[at % len(kinds)](self._rng)) for at in range(count)]
        try:
            with np.errstate(all="ignore"):
                for run in runs:
                    self._climb(run, _TRIAL_STEPS)
                self._climb(run := max(runs, key=lambda run: run.logp), math.inf)
                self._finish(run)
        except KeyboardInterrupt:
            if not max(runs, key=lambda run: run.logp).rounds:
                raise
            findings.append(problem("Training was interrupted; these are the best weights so far."))
        run = max(runs, key=lambda run: run.logp)
        if curved and not len(self._held):
            findings.append(note("No rows were held out, so nothing stopped overfitting."))
        return self._trained(run, count, findings)

    def _begin(self, weights: dict[str, Floats]) -> _Run:
        logged = {NOISE: np.log(weights[NOISE])} if NOISE in weights else {}
        vector = self._objective.layout.join(weights | logged)
        return _Run(vector, Adam(len(vector)), self._options.learning_rate, vector.copy())

    def _plan(self, rows: Ints) -> tuple[int, int]:
        """The steps in an epoch, and the epochs in a round."""
        steps = math.ceil(len(rows) / self._options.batch_size)
        return steps, math.ceil(_STEPS_IN_A_ROUND / steps)

    def _climb(self, run: _Run, until: float) -> None:
        """At a plateau, go back to the best weights and slow down; at the last one, stop."""
        steps, epochs = self._plan(self._fitted)
        most = self._options.max_iter or max(_MOST_STEPS // steps, _MOST_EPOCHS)
        patience = max(math.ceil(_PATIENCE / (steps * epochs)), _PATIENT_ROUNDS)
        logps, plateaus = [self._judge(run, run.vector)[0]], 0
        while run.epochs < most and run.steps < until:
            elbo, average = self._round(run, self._fitted, min(epochs, most - run.epochs))
            held_out = self._judge(run, average)[1]
            run.rounds.append((run.epochs, elbo, held_out))
            logps.append(run.logp)
            if len(logps) > patience and logps[-1] < logps[-1 - patience] + _LEAST_GAIN:
                logps, plateaus = logps[-1:], plateaus + 1
                if plateaus == _PLATEAUS:
                    run.stop = Stop.CONVERGED
                    return
                run.vector[:], run.rate = run.best, run.rate * _SLOWDOWN

    def _judge(self, run: _Run, vector: Floats) -> tuple[float, float]:
        """Keep the weights if they are the best. The noise is the same in every call."""
        logp = held_out = float(self._elbos(vector, *self._judged).mean())
        if not len(self._held):
            logp += self._objective.log_prior(vector)[0] / len(self._rows)
            held_out = math.nan
        if logp > run.logp:
            run.best, run.logp = vector.copy(), logp
        return logp, held_out

    def _finish(self, run: _Run) -> None:
        """A short run on all the rows, the held-out ones too, whose steps shrink to nothing."""
        if run.stop is not Stop.CONVERGED:
            return
        steps, epochs = self._plan(self._rows)
        wanted = max(_LAST_SHARE * run.steps, _FEWEST_LAST_STEPS)
        rounds = math.ceil(wanted / (steps * epochs))
        run.vector[:], fade = run.best, (run.steps, rounds * epochs * steps)
        for _ in range(rounds):
            elbo, _ = self._round(run, self._rows, epochs, fade)
            run.rounds.append((run.epochs, elbo, math.nan))
        run.best = run.vector

    def _round(
        self, run: _Run, rows: Ints, epochs: int, fade: tuple[int, int] | None = None
    ) -> tuple[float, Floats]:
        """The mean ELBO of a row and the mean weights, over some epochs.

        `fade` is the step at which the rate began to fall, and how many it takes to reach zero.
        """
        objective, vector, first = self._objective, run.vector, run.steps
        weights, total, summed = objective.layout.split(vector), 0.0, np.zeros_like(vector)
        for _ in range(epochs):
            for batch in one_pass(self._rng, len(rows), self._options.batch_size):
                inputs, cells, white = self._batch(rows[batch])
                elbo, gradient = objective.gradient(weights, inputs, cells, white)
                if not math.isfinite(elbo):
                    raise FloatingPointError(
                        f"Training diverged in epoch {run.epochs + 1:,}: the ELBO is no longer "
                        "finite. Lower `learning_rate`, and look for extreme outliers."
                    )
                gradient = gradient / len(batch) + objective.log_prior(vector)[1] / len(rows)
                rate = run.rate * min((run.steps + 1) / _WARM_UP_STEPS, 1)
                rate *= cosine_decay(run.steps - fade[0], fade[1]) if fade else 1
                vector += rate * run.adam.direction(gradient)
                summed += vector
                total += elbo - cells.seen.sum(axis=0) @ self._log_units
                run.steps += 1
            run.epochs += 1
            self._progress.tick()
        return total / (epochs * len(rows)), summed / (run.steps - first)

    def _final_elbo(self, vector: Floats) -> tuple[float, float]:
        """Summed over the rows, with its Monte Carlo error."""
        rows = self._rows
        repeats = max(math.ceil(_POINTS_FOR_THE_ELBO / len(rows)), 2)
        total = variance = 0.0
        for span in batches(len(rows), repeats * self._network.width):
            batch = self._batch(np.tile(rows[span], repeats))
            found = self._elbos(vector, *batch).reshape(repeats, -1)
            total += found.mean(axis=0).sum()
            variance += found.var(axis=0, ddof=1).sum() / repeats
        return float(total), math.sqrt(variance)

    def _trained(self, run: _Run, n_starts: int, findings: list[Finding]) -> Trained:
        network, scales, start = self._network, self._scales, self._start
        weights = self._objective.layout.split(run.best.copy())
        if NOISE in weights:
            weights[NOISE] = np.exp(weights[NOISE])
        arrays = {name: weights[name] for name in weights if name not in network.shapes}
        arrays["centre"] = scales.centre + scales.unit * start.centre
        arrays["unit"] = scales.unit * start.unit
        encoder = Encoder(network, arrays, np.eye(network.count))
        means, roots = encoder(network.cells(self._values))
        white = self._rng.standard_normal(means.shape)
        scores = means + (white[:, None] @ roots)[:, 0]

        (elbo, error), count = self._final_elbo(run.best), len(self._rows)
        epochs, history, held_out = np.array(run.rounds).T
        record = xr.Dataset(
            {
                "epoch": ("iteration", epochs.astype(int)),
                "held_out_objective": ("iteration", count * held_out),
                "n_held_out": len(self._held),
            }
        )
        if self._lattice.steps.any():
            record["discrete_bound"] = elbo + self._lattice.log_volumes(self._values).sum()
        groups = {ENCODER: encoder.to_dataset(), "fit": record}
        values = scales.in_units(weights)
        return Trained(
            values, scores, list(count * history), run.stop, n_starts, elbo, error, groups, findings
        )
