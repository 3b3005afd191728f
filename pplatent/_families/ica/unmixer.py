"""The noise-free likelihood. With W the pseudo-inverse of the mixing matrix A, and y = x - b,

    p(x) = prod_k p_k(s_k) / sqrt(det A'A) * Normal(y - A s; noise I),   s = W y,

where the last factor is a density on the D - K directions that A does not reach.
"""

import math
from collections.abc import Sequence

import numpy as np

from pplatent._data.tiles import TILE
from pplatent._families.ica.densities import Densities
from pplatent._families.ica.rows import Rows
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, aligned_zeros

# A column of A / unit that adds less than this to the others' span makes the matrix singular.
_SINGULAR = 1e-14
_LOG_TAU = math.log(2 * math.pi)


class Unmixer(Struct):
    """Sources are handled in pairs, so arrays with a row for each have one to spare if K is odd.

    unit (D)               makes the columns comparable; it is the same for all if K < D
    unmixing (K, D), offset (K)    s = unmixing (x - centre) + offset
    basis (K, D), upper (K, K)     A / unit = basis' upper, with orthonormal rows in `basis`
    """

    rows: Rows
    densities: Densities
    unit: Floats
    unmixing: Floats
    offset: Floats
    basis: Floats
    upper: Floats
    shift: Floats
    sources: Floats

    @classmethod
    def of(cls, rows: Rows, names: Sequence[str], unit: Floats) -> "Unmixer":
        count, size, even = len(names), len(unit), len(names) + len(names) % 2
        matrices = np.zeros((even, size)), np.zeros(even), np.zeros((count, size))
        scratch = np.zeros((count, count)), np.zeros(size), aligned_zeros(even, TILE)
        return cls(rows, Densities.of(names, rows.weighted), unit, *matrices, *scratch)

    @kernel
    def read(self, parameters: Floats) -> float:
        """Invert the mixing matrix. Returns -log det(A'A) / 2, or -inf if it is singular."""
        basis, upper, unmixing, unit = self.basis, self.upper, self.unmixing, self.unit
        (count, size), log_volume = basis.shape, 0.0
        for k in range(count):
            for d in range(size):
                basis[k, d] = parameters[size + d * count + k] / unit[d]
            for j in range(k):
                upper[j, k] = 0.0
            for j in range(2 * k):  # Gram and Schmidt's process is accurate if done twice
                overlap = _dot(basis[j % k], basis[k])
                upper[j % k, k] += overlap
                _add_multiple(-overlap, basis[j % k], basis[k])
            upper[k, k] = math.sqrt(_dot(basis[k], basis[k]))
            if not _SINGULAR < upper[k, k] < math.inf:
                return -math.inf
            for d in range(size):
                basis[k, d] /= upper[k, k]
            log_volume += math.log(upper[k, k] * unit[k])
        for d in range(size):
            self.shift[d] = self.rows.centre[d] - parameters[d]
        for k in range(count - 1, -1, -1):
            for d in range(size):
                unmixing[k, d] = basis[k, d] / unit[d] / upper[k, k]
            for j in range(k + 1, count):
                _add_multiple(-upper[k, j] / upper[k, k], unmixing[j], unmixing[k])
            self.offset[k] = _dot(unmixing[k], self.shift)
        return -log_volume

    @kernel
    def project(self, tile: int) -> None:
        """Fill `sources` (K, TILE)."""
        values, unmixing, sources = self.rows.values[tile], self.unmixing, self.sources
        for n in range(0, TILE, LANES):
            for k in range(0, len(sources), 2):
                first, second = spread(self.offset[k]), spread(self.offset[k + 1])
                for d in range(len(values)):
                    x = load(values, (d, n))
                    first += unmixing[k, d] * x
                    second += unmixing[k + 1, d] * x
                store(sources, (k, n), first)
                store(sources, (k + 1, n), second)


class Likelihood(Struct):
    """roots (M, D)     rows whose scatter matrix is that of the data about their `mean`, if K < D
    linear_terms (K, D + 1)  sum w g (x - centre)' and sum w g, for g = dlog p / ds
    sums (K, 3 LANES) see `Densities.score`; it has no columns unless the curvature is wanted
    """

    unmixer: Unmixer
    mean: Floats
    roots: Floats
    slopes: Floats
    linear_terms: Floats
    sums: Floats
    relative: Floats
    vector: Floats
    residual: Floats

    @classmethod
    def of(cls, unmixer: Unmixer, mean: Floats, roots: Floats, curved: bool) -> "Likelihood":
        (count, size), even = unmixer.basis.shape, len(unmixer.sources)
        sums = np.zeros((even, size + 1)), aligned_zeros(count, 3 * LANES * curved)
        scratch = np.zeros((count, count)), np.zeros(count), np.zeros(size)
        return cls(unmixer, mean, roots, aligned_zeros(even, TILE), *sums, *scratch)

    @kernel
    def value(self, parameters: Floats, gradient: Floats) -> float:
        """The log-likelihood, leaving `gradient` as it is."""
        return self._pass(parameters, gradient, False)

    @kernel
    def with_gradient(self, parameters: Floats, gradient: Floats) -> float:
        return self._pass(parameters, gradient, True)

    @kernel
    def _pass(self, parameters: Floats, gradient: Floats, sloped: bool) -> float:
        unmixer, rows = self.unmixer, self.unmixer.rows
        value, (count, size) = rows.total_weight * unmixer.read(parameters), unmixer.basis.shape
        if value == -math.inf or (count < size and not parameters[-1] > 0):
            return -math.inf
        linalg.fill(self.linear_terms, 0.0)
        linalg.fill(self.sums, 0.0)
        for tile in range(len(rows.values)):
            unmixer.project(tile)
            for k in range(count):
                unmixer.densities.score(
                    k, unmixer.sources[k], rows.weights[tile], self.slopes[k], self.sums[k]
                )
            if sloped:
                self.add_pulls(rows.values[tile])
        for k in range(count):
            value += unmixer.densities.collect(k)
        if sloped:
            self.source_gradient(gradient)
        return value + (self._residual_term(parameters, gradient, sloped) if count < size else 0.0)

    @kernel
    def add_pulls(self, values: Floats) -> None:
        slopes, linear_terms = self.slopes, self.linear_terms
        for k in range(0, len(slopes), 2):
            for d in range(len(values)):
                first, second = spread(0.0), spread(0.0)
                for n in range(0, TILE, LANES):
                    x = load(values, (d, n))
                    first += load(slopes, (k, n)) * x
                    second += load(slopes, (k + 1, n)) * x
                linear_terms[k, d] += total(first)
                linear_terms[k + 1, d] += total(second)
        for k in range(len(slopes)):
            first = spread(0.0)
            for n in range(0, TILE, LANES):
                first += load(slopes, (k, n))
            linear_terms[k, len(values)] += total(first)

    @kernel
    def source_gradient(self, gradient: Floats) -> None:
        """With G = sum w g y', that in A is -W' (G W' + N I) + (I - A W) G' W W'."""
        unmixer, linear_terms, relative = self.unmixer, self.linear_terms, self.relative
        unmixing, basis, (count, size) = unmixer.unmixing, unmixer.basis, unmixer.basis.shape
        linalg.fill(gradient, 0.0)
        for i in range(count):
            _add_multiple(linear_terms[i, size], unmixer.shift, linear_terms[i])
            _add_multiple(-linear_terms[i, size], unmixing[i], gradient)
            for j in range(count):
                relative[i, j] = _dot(unmixing[j], linear_terms[i])
            relative[i, i] += unmixer.rows.total_weight
            for d in range(size):
                _add_multiple(-unmixing[i, d], relative[i], gradient[size + d * count :])
        for i in range(count if count < size else 0):
            for j in range(count):
                _add_multiple(-_dot(basis[j], linear_terms[i]), basis[j], linear_terms[i])
                self.vector[j] = _dot(unmixing[i], unmixing[j])
            for d in range(size):
                _add_multiple(linear_terms[i, d], self.vector, gradient[size + d * count :])

    @kernel
    def _residual_term(self, parameters: Floats, gradient: Floats, sloped: bool) -> float:
        """It depends on the rows only through `roots`, and on their mean as one more row."""
        unmixer, residual, sources = self.unmixer, self.residual, self.vector
        (count, size), weight = unmixer.basis.shape, unmixer.rows.total_weight
        noise, squares, root = parameters[-1], 0.0, math.sqrt(weight)
        for m in range(len(self.roots) + 1):
            if m < len(self.roots):
                linalg.copy(self.roots[m], residual)
            else:
                for d in range(size):
                    residual[d] = root * (self.mean[d] - parameters[d])
            for k in range(count):
                sources[k] = _dot(residual, unmixer.unmixing[k])
            for k in range(2 * count):  # twice, or a tiny noise magnifies what rounding leaves
                axis = unmixer.basis[k % count]
                _add_multiple(-_dot(axis, residual), axis, residual)
            squares += _dot(residual, residual)
            for d in range(size if sloped else 0):
                _add_multiple(residual[d] / noise, sources, gradient[size + d * count :])
        cells = weight * (size - count)
        if sloped:
            _add_multiple(root / noise, residual, gradient)
            gradient[-1] = 0.5 * (squares / noise - cells) / noise
        return -0.5 * (cells * (_LOG_TAU + math.log(noise)) + squares / noise)


class RowQueries(Struct):
    """Each kernel fills `out` in the order of the rows. `kept` (K) is 0 for a source left out."""

    unmixer: Unmixer
    kept: Floats
    tile: Floats

    @kernel
    def _read(self, parameters: Floats) -> float:
        log_volume = self.unmixer.read(parameters)
        if log_volume == -math.inf:
            raise ValueError("A draw has a singular mixing matrix.")
        return log_volume

    @kernel
    def _mix(self, parameters: Floats, d: int, n: int) -> float:
        """Entry d of A s, for row n of the tile."""
        (count, size), value = self.unmixer.basis.shape, 0.0
        for k in range(count):
            value += self.kept[k] * parameters[size + d * count + k] * self.unmixer.sources[k, n]
        return value

    @kernel
    def log_density(self, parameters: Floats, out: Floats) -> float:
        """out (N)."""
        unmixer, rows, each = self.unmixer, self.unmixer.rows, self.tile
        constant, (count, size) = self._read(parameters), unmixer.basis.shape
        if count < size:
            constant -= 0.5 * (size - count) * (_LOG_TAU + math.log(parameters[-1]))
        for tile in range(len(rows.values)):
            unmixer.project(tile)
            linalg.fill(each, constant)
            unmixer.densities.add_each(unmixer.sources, each)
            for d in range(size if count < size else 0):
                for n in range(0, TILE, LANES):
                    residual = load(rows.values, (tile, d, n)) + unmixer.shift[d]
                    for k in range(count):
                        residual -= parameters[size + d * count + k] * load(unmixer.sources, (k, n))
                    store(each, (n,), load(each, (n,)) - 0.5 / parameters[-1] * residual * residual)
            linalg.copy(each[: rows.length - tile * TILE], out[tile * TILE :])
        return 0.0

    @kernel
    def cells(self, parameters: Floats, out: Floats) -> float:
        """out (N, D, 3) = 1, b + A s and 0: a draw leaves no doubt about the sources."""
        size = len(self.unmixer.unit)
        self._read(parameters)
        for row in range(self.unmixer.rows.length):
            if row % TILE == 0:
                self.unmixer.project(row // TILE)
            for d in range(size):
                at, mean = (
                    3 * (row * size + d),
                    parameters[d] + self._mix(parameters, d, row % TILE),
                )
                out[at], out[at + 1], out[at + 2] = 1.0, mean, 0.0
        return 0.0


@kernel
def _dot(first: Floats, second: Floats) -> float:
    """Over the length of `first`."""
    a = b = c = d = 0.0  # one sum would wait for each term
    for i in range(0, len(first) - 3, 4):
        a, b = a + first[i] * second[i], b + first[i + 1] * second[i + 1]
        c, d = c + first[i + 2] * second[i + 2], d + first[i + 3] * second[i + 3]
    for i in range(len(first) - len(first) % 4, len(first)):
        a += first[i] * second[i]
    return (a + b) + (c + d)


@kernel
def _add_multiple(factor: float, vector: Floats, out: Floats) -> None:
    for i in range(len(vector)):
        out[i] += factor * vector[i]
