"""Row-by-row quantities at one value of the parameters, from which the queries are averaged."""

import math
from typing import Any

import numpy as np

from pplatent._families.factor.scores import Scores
from pplatent._jit.lanes import LANES, load, spread, store
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._model.rotations import noise_of
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.callbacks import Terms
from pplatent._numerics.layout import Layout


class WithBases:
    """Parameter vectors, each followed by the B (K, K) for which B z are the reported scores.

    If the given vectors end with a `pattern`, then pattern B = loadings. Otherwise B is I.
    """

    def __init__(self, vectors: Vectors, layout: Layout) -> None:
        self._vectors, self._layout = vectors, layout
        self._count, self.is_oblique = layout.shapes["loadings"][-1], vectors.shape[1] > layout.size
        self.shape = len(vectors), layout.size + self._count**2

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, span: Any) -> Floats:
        parameters, patterns = np.split(self._vectors[span], [self._layout.size], axis=1)
        bases = np.tile(np.eye(self._count), (len(parameters), 1, 1))
        if self.is_oblique:
            values = self._layout.split(parameters)
            loadings, noise = values["loadings"], noise_of(values)
            sd = np.sqrt((loadings**2).sum(axis=-1) + noise.reshape(len(noise), -1))[..., None]
            bases = np.linalg.pinv(patterns.reshape(loadings.shape) / sd) @ (loadings / sd)
        return np.hstack([parameters, bases.reshape(len(bases), -1)])


class RowQueries(Struct):
    """Each kernel fills `out` in the order of the table's rows, which are in the data's units.

    first_cell (N)  how many cells to predict come before each row
    """

    scores: Scores
    first_cell: Ints
    denoised: bool
    variances: Floats
    ungrouped_log_density: Terms

    @kernel
    def _read(self, parameters: Floats) -> None:
        self.scores.read(parameters)
        if not self.scores.refresh():
            raise ValueError("A draw has a noise variance that is not positive.")

    @kernel
    def _means(self, group: int, first: int) -> int:
        """Put the mean of z for a block of a group's rows in `score`; returns their number."""
        n_rows = self.scores.project(first, self.scores.rows.starts[group + 1])
        self.scores.colour()
        return n_rows

    @kernel
    def log_density(self, parameters: Floats, out: Floats) -> float:
        """out (N) = log p(x_n) = log p(x_n, z) - log p(z | x_n), at the mean of z."""
        scores, rows = self.scores, self.scores.rows
        self._read(parameters)
        self.ungrouped_log_density.add(out, out)
        for group in scores.groups:
            constant = 2.0 * scores.factorise(group)
            for d in range(len(rows.centre)):
                if not np.isnan(rows.values[rows.starts[group], d]):
                    constant += scores.log_noise[d] + math.log(2.0 * math.pi)
            for first in range(rows.starts[group], rows.starts[group + 1], LANES):
                for lane in range(self._means(group, first)):
                    scores.explain(first + lane, lane)
                    out[rows.source[first + lane]] = -0.5 * (constant + scores.squared_error(lane))
        return 0.0

    @kernel
    def moments(self, parameters: Floats, out: Floats) -> float:
        """out (N, K, 2) = the mean of B z, and of its square. B (K, K) follows the parameters."""
        scores, rows, count = self.scores, self.scores.rows, len(self.scores.white)
        self._read(parameters)
        basis = parameters[len(parameters) - count * count :]
        for group in range(len(rows.counts)):
            scores.factorise(group)
            for k in range(count):
                self.variances[k] = 0.0
                for i in range(count):
                    value = 0.0
                    for j in range(i + 1):
                        value += scores.whitener[i, j] * basis[k * count + j]
                    self.variances[k] += value * value
            for first in range(rows.starts[group], rows.starts[group + 1], LANES):
                n_rows = self._means(group, first)
                for k in range(count):
                    means = spread(0.0)
                    for j in range(count):
                        means += basis[k * count + j] * load(scores.score, (j, 0))
                    store(scores.white, (k, 0), means)
                    for lane in range(n_rows):
                        at = 2 * (rows.source[first + lane] * count + k)
                        mean = scores.white[k, lane]
                        out[at], out[at + 1] = mean, mean**2 + self.variances[k]
        return 0.0

    @kernel
    def shifted(self, parameters: Floats, out: Floats) -> float:
        """Turn standard normals, out (N, K), into a draw of z."""
        scores, rows, count = self.scores, self.scores.rows, len(self.scores.white)
        self._read(parameters)
        for group in range(len(rows.counts)):
            scores.factorise(group)
            for first in range(rows.starts[group], rows.starts[group + 1], LANES):
                sources = rows.source[first : first + scores.project(first, rows.starts[group + 1])]
                for lane, source in enumerate(sources):
                    for k in range(count):
                        scores.white[k, lane] += out[source * count + k]
                scores.colour()
                for lane, source in enumerate(sources):
                    for k in range(count):
                        out[source * count + k] = scores.score[k, lane]
        return 0.0

    @kernel
    def cells(self, parameters: Floats, out: Floats) -> float:
        """out (cells, 3) = 1, mean and variance: of missing cells, or of all without noise."""
        scores, rows = self.scores, self.scores.rows
        self._read(parameters)
        for group in range(len(rows.counts)):
            scores.factorise(group)
            pattern = rows.values[rows.starts[group]]
            for d in range(len(rows.centre)):
                if self.denoised or np.isnan(pattern[d]):
                    self.variances[d] = scores.signal_variance(d) + (
                        0.0 if self.denoised else scores.noise[d]
                    )
            for first in range(rows.starts[group], rows.starts[group + 1], LANES):
                for lane in range(self._means(group, first)):
                    at = 3 * self.first_cell[rows.source[first + lane]]
                    for d in range(len(rows.centre)):
                        if self.denoised or np.isnan(pattern[d]):
                            mean = 0.0
                            for k in range(len(scores.score)):
                                mean += scores.score[k, lane] * scores.coefficients[k, d]
                            out[at], out[at + 1], out[at + 2] = 1.0, mean, self.variances[d]
                            at += 3
        return 0.0
