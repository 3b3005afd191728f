"""A Gibbs sweep of a decoder with one hidden layer and Gaussian columns, at any temperature.

Where the noise is slight, the scores and the weights hold each other in place. So the output layer,
a regression on the features f = (1, z, tanh(W z + c)), is summed out while the hidden units move
and while the latent axes are stretched. Everything is in the model's standardised coordinates.
"""

import math
from typing import Self

import numpy as np
from numpy.random import Generator

from pplatent._families.neural.definition import SCORES, NeuralDefinition
from pplatent._families.neural.network import LOG_TAU, NOISE, Network
from pplatent._families.neural.output_layer import OutputLayer
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.stats import EVALUATIONS
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.layout import Layout

_SWEEPS = 3
# The least steps. Each proposal draws its own between that and 1, so none needs tuning.
_SCORE_STEP, _UNIT_STEP = 0.03, 0.05
_LONGEST_STRETCH = 0.3


def sweep_cost(n_rows: int, network: Network) -> float:
    """Roughly, the multiplications that one sweep takes as long as."""
    (width,), size = network.hidden, network.n_outputs
    count = 1 + network.count + width
    by_row = count * (count / 2 + size) / 4 + 6 * width
    each = (padded.width_for(n_rows) + 16) * by_row + math.ceil(size / LANES) * 2 * count**3
    return float((width + 4) * each)


@kernel
def _step(rng: Generator, least: float) -> float:
    return math.exp(math.log(least) * rng.random())


class DecoderSweep(Struct):
    """The density is prior * likelihood^beta. Rows are padded to whole lanes, N'.

    point (P), centres, precisions (P)   the position, and the numbers of its Gaussian priors
    outputs (D, F), units (H, 1 + K)     where each layer's coefficients lie, the constant first
    noises (D or 1), scores (N, K)       where the log variances and the scores lie
    cells, seen (D, N')                  the data with its gaps filled in, and 0 in those
    features, trial (F, N')              f, which is zero in the padding, and a proposal
    weights (D')                         beta over each column's noise variance
    constants (2)                        what the log prior and the log-likelihood leave out
    """

    beta: float
    centres: Floats
    precisions: Floats
    noise_shapes: Floats
    noise_scales: Floats
    constants: Floats
    outputs: Ints
    units: Ints
    noises: Ints
    scores: Ints
    cells: Floats
    seen: Floats
    point: Floats
    kept: Floats
    noise_precisions: Floats
    features: Floats
    trial: Floats
    fits: Floats
    normals: Floats
    weights: Floats
    output: OutputLayer
    trial_output: OutputLayer

    @classmethod
    def of(cls, family: NeuralDefinition, layout: Layout, beta: float) -> Self:
        scales, shapes_by_name = family.scales, layout.shapes.items()
        places = {name: layout.indices([name]).reshape(shape) for name, shape in shapes_by_name}
        centres, precisions = {SCORES: np.zeros(1), NOISE: np.zeros(())}, {SCORES: np.ones(1)}
        for name in family.parameters.keys() - {NOISE}:
            prior, unit = family.prior[name], scales.unit_of(name)
            centres[name] = (prior["mu"] - scales.centre_of(name)) / unit
            precisions[name] = (unit / prior["sigma"]) ** 2
        centre, precision = layout.join(centres), layout.join(precisions | {NOISE: np.zeros(())})
        shapes = np.ravel(family.prior[NOISE]["alpha"]).copy()
        rates = np.ravel(family.prior[NOISE]["beta"] / scales.unit_of(NOISE)).copy()
        given = scales.standardised(family.network.cells(family.table.values))
        (n_rows, size), width = given.seen.shape, padded.width_for(len(given.seen))
        cells, seen = aligned_zeros(size, width), aligned_zeros(size, width)
        cells[:, :n_rows], seen[:, :n_rows] = given.targets.T, given.seen.T
        log_prior = float((np.log(precision[precision > 0]) - LOG_TAU).sum()) / 2
        log_prior += float(shapes @ np.log(rates)) - sum(map(math.lgamma, shapes))
        outputs = np.c_[places["intercept"], places["loadings"], places["output_weights"]]
        n_features = outputs.shape[1]
        features, trial = aligned_zeros(n_features, width), aligned_zeros(n_features, width)
        features[0, :n_rows] = trial[0, :n_rows] = 1.0
        return cls(
            beta,
            centre,
            precision,
            shapes,
            rates,
            np.array([log_prior, -seen.sum(axis=1) @ (np.log(scales.unit) + LOG_TAU / 2)]),
            np.ascontiguousarray(outputs),
            np.ascontiguousarray(np.c_[places["biases_1"], places["weights_1"]]),
            np.ravel(places[NOISE]),
            places[SCORES],
            cells,
            seen,
            point=np.zeros(layout.size),
            kept=np.zeros(layout.size),
            noise_precisions=np.zeros(size),
            features=features,
            trial=trial,
            fits=aligned_zeros(2, width),
            normals=aligned_zeros(family.network.count, width),
            weights=aligned_zeros(padded.width_for(size)),
            output=OutputLayer.of(centre[outputs], precision[outputs]),
            trial_output=OutputLayer.of(centre[outputs], precision[outputs]),
        )

    # Densities

    @kernel
    def _log_prior(self, position: Floats) -> float:
        value = self.constants[0]
        for i in range(len(position)):
            value -= 0.5 * self.precisions[i] * (position[i] - self.centres[i]) ** 2
        for j, i in enumerate(self.noises):
            value -= self.noise_shapes[j] * position[i]
            value -= self.noise_scales[j] * math.exp(-position[i])
        return float(value)

    @kernel
    def log_density(self, position: Floats, _: Floats) -> float:
        self._load(position)
        value = self.constants[1]
        for d in range(len(self.cells)):
            count, squares = self._errors(d)
            log_variance = position[self.noises[d % len(self.noises)]]
            value -= 0.5 * (count * log_variance + squares * self.noise_precisions[d])
        return float(self._log_prior(position) + self.beta * value)

    @kernel
    def _load(self, position: Floats) -> None:
        linalg.copy(position, self.point)
        for d in range(len(self.cells)):
            self.noise_precisions[d] = math.exp(-position[self.noises[d % len(self.noises)]])
        for n, places in enumerate(self.scores):
            for k, i in enumerate(places):
                self.features[1 + k, n] = position[i]
        for h in range(len(self.units)):
            self._activate(self.features, h)

    @kernel
    def _activate(self, features: Floats, h: int) -> None:
        places = self.units[h]
        for n in range(0, features.shape[1], LANES):
            given = spread(0.0)
            for j, i in enumerate(places):
                given += self.point[i] * load(features, (j, n))
            growth = lanes.exp(2.0 * where_less(given, 100.0, given, 100.0))
            store(features, (len(places) + h, n), (growth - 1.0) / (growth + 1.0))

    @kernel
    def _errors(self, d: int) -> tuple[float, float]:
        """The count and the squared error of a column's observed cells."""
        count, squares = spread(0.0), spread(0.0)
        for n in range(0, self.cells.shape[1], LANES):
            error = load(self.cells, (d, n))
            for j, i in enumerate(self.outputs[d]):
                error -= self.point[i] * load(self.features, (j, n))
            count += load(self.seen, (d, n))
            squares += load(self.seen, (d, n)) * error * error
        return total(count), total(squares)

    @kernel
    def _fit_rows(self, features: Floats, out: Floats) -> None:
        """out (N') = beta log p(row | its features), less a constant."""
        for n in range(0, len(out), LANES):
            value = spread(0.0)
            for d in range(len(self.cells)):
                error = load(self.cells, (d, n))
                for j, i in enumerate(self.outputs[d]):
                    error -= self.point[i] * load(features, (j, n))
                value += self.noise_precisions[d] * load(self.seen, (d, n)) * error * error
            store(out, (n,), -0.5 * self.beta * value)

    @kernel
    def _collapsed(self, features: Floats, output: OutputLayer) -> float:
        """The log density with the output layer summed out, less what only the noise changes."""
        value, squares = output.factorise(self.weights), spread(0.0)
        for places in self.units:
            for i in places:
                value -= 0.5 * self.precisions[i] * (self.point[i] - self.centres[i]) ** 2
        for k in range(1, self.units.shape[1]):
            for n in range(0, features.shape[1], LANES):
                squares += load(features, (k, n)) * load(features, (k, n))
        return float(value - 0.5 * total(squares))

    # Moves

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        self._load(position)
        for _ in range(_SWEEPS):
            self._fit_rows(self.features, self.fits[0])
            for step in 1.0, _step(rng, _SCORE_STEP), _step(rng, _SCORE_STEP):
                self._move_scores(rng, step)
            self._draw_noise_and_gaps(rng)
            self.output.sum_up(self.features, self.cells, 0, len(self.features))
            value = self._collapsed(self.features, self.output)
            for h in range(len(self.units)):
                value = self._move_unit(rng, h, value)
            self._stretch(rng, value)
            self._draw_outputs(rng)
        for n, places in enumerate(self.scores):
            for k, i in enumerate(places):
                self.point[i] = self.features[1 + k, n]
        linalg.copy(self.point, position)
        stats[EVALUATIONS] += _SWEEPS
        return self.log_density(position, position[:0])

    @kernel
    def _move_scores(self, rng: Generator, step: float) -> None:
        """Each row is offered sqrt(1 - step^2) z + step e, which leaves z's prior as it is."""
        features, trial, fits, key = self.features, self.trial, self.fits, rng.random()
        draws.fill_normal(rng, step, self.normals)
        for k in range(len(self.normals)):
            for n in range(0, trial.shape[1], LANES):
                moved = math.sqrt(1.0 - step * step) * load(features, (1 + k, n))
                store(trial, (1 + k, n), moved + load(self.normals, (k, n)) * load(trial, (0, n)))
        for h in range(len(self.units)):
            self._activate(trial, h)
        self._fit_rows(trial, fits[1])
        for n in range(0, trial.shape[1], LANES):
            old, new = load(fits, (0, n)), load(fits, (1, n))
            level = old + lanes.log(1.0 - lanes.uniforms(key, n))
            store(fits, (0, n), where_less(level, new, new, old))
            for j in range(1, len(features)):
                chosen = where_less(level, new, load(trial, (j, n)), load(features, (j, n)))
                store(features, (j, n), chosen)

    @kernel
    def _draw_noise_and_gaps(self, rng: Generator) -> None:
        for j, place in enumerate(self.noises):
            shape, scale = self.noise_shapes[j], self.noise_scales[j]
            for d in range(j, len(self.cells), len(self.noises)):
                count, squares = self._errors(d)
                shape, scale = shape + 0.5 * self.beta * count, scale + 0.5 * self.beta * squares
            self.point[place] = math.log(scale / draws.gamma(rng, shape))
        for d, places in enumerate(self.outputs):
            self.noise_precisions[d] = math.exp(-self.point[self.noises[d % len(self.noises)]])
            self.weights[d] = self.beta * self.noise_precisions[d]
            for n in range(len(self.scores) if self.beta else 0):
                if not self.seen[d, n]:
                    cell = draws.normal(rng) / math.sqrt(self.weights[d])
                    for j, i in enumerate(places):
                        cell += self.point[i] * self.features[j, n]
                    self.cells[d, n] = cell

    @kernel
    def _begin(self) -> None:
        padded.copy(self.features, self.trial)
        padded.copy(self.output.sums, self.trial_output.sums)
        for places in self.units:
            for i in places:
                self.kept[i] = self.point[i]

    @kernel
    def _decide(self, rng: Generator, value: float, log_jacobian: float, changed: int) -> float:
        """Metropolis's test of a proposal that changes one feature."""
        self.trial_output.sum_up(self.trial, self.cells, changed, changed + 1)
        proposed = self._collapsed(self.trial, self.trial_output)
        if math.log(1.0 - rng.random()) < proposed - value + log_jacobian:
            padded.copy(self.trial, self.features)
            padded.copy(self.trial_output.sums, self.output.sums)
            return proposed
        for places in self.units:
            for i in places:
                self.point[i] = self.kept[i]
        return value

    @kernel
    def _move_unit(self, rng: Generator, h: int, value: float) -> float:
        self._begin()
        step = _step(rng, _UNIT_STEP)
        for i in self.units[h]:
            self.point[i] += step * draws.normal(rng) / math.sqrt(self.precisions[i])
        self._activate(self.trial, h)
        return self._decide(rng, value, 0.0, self.units.shape[1] + h)

    @kernel
    def _stretch(self, rng: Generator, value: float) -> float:
        """Stretch one axis about a point, with the hidden units following."""
        self._begin()
        k, knot = 1 + int(rng.random() * len(self.normals)), draws.normal(rng)
        log_stretch = _LONGEST_STRETCH * _step(rng, _UNIT_STEP) * draws.normal(rng)
        stretch, axis = math.exp(log_stretch), self.trial[k]
        for n in range(len(self.scores)):
            axis[n] = knot + stretch * (axis[n] - knot)
        for places in self.units:
            self.point[places[0]] += self.point[places[k]] * knot * (1.0 - 1.0 / stretch)
            self.point[places[k]] /= stretch
        return self._decide(rng, value, (len(self.scores) - len(self.units)) * log_stretch, k)

    @kernel
    def _draw_outputs(self, rng: Generator) -> None:
        self.output.factorise(self.weights)
        self.output.draw(rng)
        for d, places in enumerate(self.outputs):
            for j, i in enumerate(places):
                self.point[i] = self.output.shifts[j, d]
