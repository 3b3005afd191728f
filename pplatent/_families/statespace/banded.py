"""A dynamic factor model through the precision matrix of its whole path (Chan and Jeliazkov, 2009).

With z[t] = A z[t-1] + N(0, I) and independent noise r in each column, that matrix has -A beside
its diagonal, and on it H[t] + I + A'A, where H[t] = sum c c' / r over the step's observed cells.
The first step has the start's precision in place of I, and the last lacks A'A. The cells thus enter
only through sums, which take sixteen steps at a time. The Kalman filter takes each cell alone.
"""

import math
from collections.abc import Sized

import numpy as np
from numpy.random import Generator

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.filter import LOG_TAU
from pplatent._families.statespace.structure import Structure
from pplatent._families.statespace.system import Series
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import inlined_kernel, kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Function, Transition, evaluate, move

# Past this trace of H, too many digits would cancel, and the Kalman filter takes over.
_MOST_INFORMATION = 1e6
# Likewise for the start's variance times A'A, as when one factor is all but a lag of another.
_MOST_SPREAD = 1e8
# A tuple's length is known to the compiler, which then unrolls the loops over the factors.
_ONE, _TWO = (0,), (0, 1)
_START, _SQUARE, _PIVOT, _GAIN, _CROSS, _LATER = range(6)


def is_banded(structure: Structure) -> bool:
    """Whether every state is a factor as above, and the kernels here can serve."""
    fixed, size = structure.matrices, structure.n_states
    return (
        structure.is_factor_model
        and np.array_equal(fixed["state_cov"], np.eye(size))
        and "initial_mean" not in structure.variables
    )


class Columns(Struct):
    """The series with time along the lanes, in W steps. What is missing is zero.

    cells, seen (D, W), regressors (1 + E, W), of which the first is 1; counts (D) of cells seen
    """

    cells: Floats
    seen: Floats
    regressors: Floats
    counts: Floats
    starts: Ints

    @classmethod
    def of(cls, series: Series) -> "Columns":
        length = len(series.values)
        seen, parts = ~np.isnan(series.values), []
        for part in series.values, seen, np.c_[np.ones(length), series.exog]:
            parts.append(aligned_zeros(part.shape[1], length + -length % LANES))
            parts[-1][:, :length] = np.nan_to_num(part.T)
        return cls(parts[0], parts[1], parts[2], parts[1].sum(axis=1), series.starts)


class Banded(Struct):
    """K factors. Each pass overwrites the one before.

    errors (D, W)            cells less their offsets, and then less the factors' part too
    means (K, W)             sum c x / r, then the mean of z[t] were z[t + 1] zero, then given all
    information (K, K, W)    H, in its lower triangle
    covs (K, K, W)           the covariance of z[t] given z[t + 1], and then given only the data
    blocks (6, K, K)         the start's precision, A'A, and scratch
    """

    binding: Binding
    columns: Columns
    errors: Floats
    means: Floats
    information: Floats
    covs: Floats
    blocks: Floats
    vector: Floats

    @classmethod
    def of(cls, binding: Binding, columns: Columns) -> "Banded":
        count, (size, width) = len(binding.system.transition), columns.cells.shape
        tape = aligned_zeros(size, width), aligned_zeros(count, width)
        information, covs = aligned_zeros(2, count, count, width)
        scratch = np.zeros((6, count, count)), np.zeros(count)
        return cls(binding, columns, *tape, information, covs, *scratch)

    @kernel
    def is_accurate(self, parameters: Floats) -> bool:
        """Take up the parameters, and say whether these kernels can be trusted at them."""
        if not self.binding.read(parameters):
            return False
        system, trace = self.binding.system, 0.0
        for d, noise in enumerate(system.obs_cov[0]):
            if not noise > 0:
                return False
            for k in range(len(self.vector)):
                trace += system.observation[d, k] ** 2 / noise
        variance, gain = 0.0, 1.0
        for i in range(len(self.vector)):
            variance += system.initial_cov[i, i]
            for j in range(len(self.vector)):
                gain += system.transition[i, j] ** 2
        return trace < _MOST_INFORMATION and variance * gain < _MOST_SPREAD

    @kernel
    def eliminate(self) -> float:
        """Block Gaussian elimination, forward in time.

        Returns the log of the determinants of the path's precision and of the starts' covariances.
        """
        self._sum_cells()
        count = len(self.vector)
        if count <= 2:
            return self._forward(_ONE) if count == 1 else self._forward(_TWO)
        return self._forward(self.vector)

    @kernel
    def _sum_cells(self) -> None:
        system, columns, count = self.binding.system, self.columns, len(self.vector)
        means, information, regressors = self.means, self.information, columns.regressors
        linalg.fill(means, 0.0)
        linalg.fill(information, 0.0)
        for d, row in enumerate(system.observation):
            precision = 1.0 / system.obs_cov[0, d]
            for t in range(0, means.shape[1], LANES):
                seen, error = load(columns.seen, (d, t)), load(columns.cells, (d, t))
                for e in range(len(regressors)):
                    error -= row[count + e] * load(regressors, (e, t))
                store(self.errors, (d, t), seen * error)
                for i in range(count):
                    weight = (precision * row[i]) * seen
                    store(means, (i, t), load(means, (i, t)) + weight * error)
                    for j in range(i + 1):
                        store(
                            information, (i, j, t), load(information, (i, j, t)) + weight * row[j]
                        )

    @kernel
    def _forward(self, factors: Sized) -> float:
        count, system, starts = len(factors), self.binding.system, self.columns.starts
        a, means, covs, vector = system.transition, self.means, self.covs, self.vector
        start, square, pivot = self.blocks[_START], self.blocks[_SQUARE], self.blocks[_PIVOT]
        for i in range(count):
            for j in range(count):
                start[i, j], square[i, j] = system.initial_cov[i, j], 0.0
                for k in range(count):
                    square[i, j] += a[k, i] * a[k, j]
        logs, product = (len(starts) - 1) * math.log(_invert(start, count)), 1.0
        for s in range(len(starts) - 1):
            for t in range(starts[s], starts[s + 1]):
                self._from_the_past(factors, t, t == starts[s], t + 1 == starts[s + 1])
                for i in range(count):
                    vector[i] = means[i, t]
                    for k in range(count if t > starts[s] else 0):
                        vector[i] += a[i, k] * means[k, t - 1]
                    for j in range(i + 1):
                        pivot[i, j] = pivot[j, i] = pivot[i, j] + self.information[i, j, t]
                product *= _invert(pivot, count)
                if not 1e-100 < product < 1e100:
                    logs, product = logs + math.log(product), 1.0
                for i in range(count):
                    mean = 0.0
                    for j in range(count):
                        covs[i, j, t] = pivot[i, j]
                        mean += pivot[i, j] * vector[j]
                    means[i, t] = mean
        return logs + math.log(product)

    @inlined_kernel
    def _from_the_past(self, factors: Sized, t: int, is_first: bool, is_last: bool) -> None:
        """The pivot's lower triangle, but for H[t]: I - A covs[t - 1] A' + A'A."""
        count, a, blocks = len(factors), self.binding.system.transition, self.blocks
        if not is_first:
            self._gain(factors, t - 1)
        for i in range(count):
            for j in range(i + 1):
                value = blocks[_START, i, j] if is_first else 1.0 * (i == j)
                for k in range(0 if is_first else count):
                    value -= blocks[_GAIN, i, k] * a[j, k]
                blocks[_PIVOT, i, j] = value if is_last else value + blocks[_SQUARE, i, j]

    @inlined_kernel
    def _gain(self, factors: Sized, t: int) -> None:
        """G = A covs[t]. Given z[t + 1], the mean of z[t] gains G' z[t + 1]."""
        count, a = len(factors), self.binding.system.transition
        for i in range(count):
            for j in range(count):
                value = 0.0
                for k in range(count):
                    value += a[i, k] * self.covs[k, j, t]
                self.blocks[_GAIN, i, j] = value

    @kernel
    def substitute(self, with_covs: bool) -> float:
        """The path's mean, backward in time. Returns the sum of its squared shocks.

        With the covariances comes the gradient in A, which is sum E[shock[t + 1] z[t]'].
        """
        count = len(self.vector)
        if count <= 2:
            return (
                self._backward(_ONE, with_covs) if count == 1 else self._backward(_TWO, with_covs)
            )
        return self._backward(self.vector, with_covs)

    @kernel
    def _backward(self, factors: Sized, with_covs: bool) -> float:
        count, a, starts = len(factors), self.binding.system.transition, self.columns.starts
        means, covs, slopes = self.means, self.covs, self.binding.gradient.transition
        gain, cross, squares = self.blocks[_GAIN], self.blocks[_CROSS], 0.0
        for s in range(len(starts) - 1):
            for t in range(starts[s + 1] - 2, starts[s] - 1, -1):
                self._gain(factors, t)
                for i in range(count):
                    for k in range(count):
                        means[i, t] += gain[k, i] * means[k, t + 1]
                for i in range(count if with_covs else 0):
                    for j in range(count):
                        cross[i, j] = 0.0
                        for k in range(count):
                            cross[i, j] += covs[i, k, t + 1] * gain[k, j]
                for i in range(count if with_covs else 0):
                    for j in range(i + 1):
                        value = covs[i, j, t]
                        for k in range(count):
                            value += gain[k, i] * cross[k, j]
                        covs[i, j, t] = covs[j, i, t] = value
                for i in range(count):
                    shock = means[i, t + 1]
                    for k in range(count):
                        shock -= a[i, k] * means[k, t]
                    squares += shock * shock
                    for j in range(count if with_covs else 0):
                        value = shock * means[j, t] + cross[i, j]
                        for k in range(count):
                            value -= a[i, k] * covs[k, j, t]
                        slopes[i, j] += value
            for i in range(count):
                for j in range(count):
                    squares += means[i, starts[s]] * self.blocks[_START, i, j] * means[j, starts[s]]
        return squares

    @kernel
    def deviance(self) -> float:
        """-2 log p(cells | the path's mean), leaving their residuals in `errors`."""
        system, errors, means, value = self.binding.system, self.errors, self.means, 0.0
        for d, row in enumerate(system.observation):
            squares, noise = spread(0.0), system.obs_cov[0, d]
            for t in range(0, means.shape[1], LANES):
                error = load(errors, (d, t))
                for k in range(len(means)):
                    error -= row[k] * load(means, (k, t))
                error *= load(self.columns.seen, (d, t))
                store(errors, (d, t), error)
                squares += error * error
            self.binding.gradient.obs_cov[0, d] = total(squares)
            value += total(squares) / noise + self.columns.counts[d] * (LOG_TAU + math.log(noise))
        return value

    @kernel
    def differentiate(self) -> None:
        """The rest of the gradient, as the mean of that given the path (Fisher's identity)."""
        system, gradient, columns = self.binding.system, self.binding.gradient, self.columns
        count, start, moments = len(self.vector), self.blocks[_START], self.blocks[_PIVOT]
        for d, row in enumerate(system.observation):
            slopes, precision = gradient.observation[d], 1.0 / system.obs_cov[0, d]
            squares = gradient.obs_cov[0, d]
            for e in range(len(columns.regressors)):
                slopes[count + e] = precision * _dot(self.errors[d], columns.regressors[e])
            for i in range(count):
                doubt = 0.0
                for j in range(count):
                    doubt += _dot(columns.seen[d], self.covs[i, j]) * row[j]
                slopes[i] = precision * (_dot(self.errors[d], self.means[i]) - doubt)
                squares += row[i] * doubt
            gradient.obs_cov[0, d] = 0.5 * precision * (squares * precision - columns.counts[d])
        linalg.fill(moments, 0.0)
        for t in columns.starts[:-1]:
            for i in range(count):
                for j in range(count):
                    moment = self.means[i, t] * self.means[j, t] + self.covs[i, j, t]
                    moments[i, j] += 0.5 * (moment - system.initial_cov[i, j])
        linalg.multiply(start, moments, self.blocks[_GAIN])
        linalg.multiply(self.blocks[_GAIN], start, gradient.initial_cov)

    @kernel
    def draw(self, rng: Generator, path: Floats) -> None:
        """After `eliminate`, fill `path` (T, K) backward in time."""
        count, starts, white = len(self.vector), self.columns.starts, self.vector
        root, gain = self.blocks[_PIVOT], self.blocks[_GAIN]
        for s in range(len(starts) - 1):
            for t in range(starts[s + 1] - 1, starts[s] - 1, -1):
                self._gain(white, t)
                linalg.cholesky(self.covs[:, :, t], root, count)
                for i in range(count):
                    white[i], value = draws.normal(rng), self.means[i, t]
                    for k in range(i + 1):
                        value += root[i, k] * white[k]
                    for k in range(count if t + 1 < starts[s + 1] else 0):
                        value += gain[k, i] * path[t + 1, k]
                    path[t, i] = value

    @kernel
    def _pull(self) -> None:
        """Replace the means by g = sum c e / r, which is also shock[t] - A' shock[t + 1].

        That form keeps its digits where r is small. A first shock is the start's precision times z.
        """
        a, means, starts = self.binding.system.transition, self.means, self.columns.starts
        count, shock, later = len(a), self.vector, self.blocks[_LATER, 0]
        for s in range(len(starts) - 1):
            linalg.fill(later, 0.0)
            for t in range(starts[s + 1] - 1, starts[s] - 1, -1):
                for i in range(count):
                    shock[i] = means[i, t] if t > starts[s] else 0.0
                    for k in range(count):
                        if t > starts[s]:
                            shock[i] -= a[i, k] * means[k, t - 1]
                        else:
                            shock[i] += self.blocks[_START, i, k] * means[k, t]
                for i in range(count):
                    means[i, t] = shock[i] - padded.dot(a[:, i], later, count)
                linalg.copy(shock, later)

    @kernel
    def leave_out(self, out: Floats) -> None:
        """log p(x[t] | the other steps) (T), after `deviance` and with no covariances.

        The other steps give z[t] a precision L, by elimination from both ends. With the residuals
        e and their pull g, that is log p(e) + (log |L| - log |L + H| - g' L^-1 g) / 2.
        """
        system, starts, count = self.binding.system, self.columns.starts, len(self.vector)
        a, pulls, pivot = system.transition, self.means, self.blocks[_PIVOT]
        later, turned = self.blocks[_LATER], self.blocks[_CROSS]
        self._pull()
        linalg.fill(out, 0.0)
        for d in range(len(self.errors)):
            errors, seen, precision = self.errors[d], self.columns.seen[d], 1 / system.obs_cov[0, d]
            constant = LOG_TAU - math.log(precision)
            for t in range(len(out)):
                out[t] -= 0.5 * (seen[t] * constant + errors[t] * errors[t] * precision)
        for s in range(len(starts) - 1):
            linalg.fill(later, 0.0)
            for t in range(starts[s + 1] - 1, starts[s] - 1, -1):
                self._from_the_past(self.vector, t, t == starts[s], t + 1 == starts[s + 1])
                linalg.multiply(later, a, turned)
                for i in range(count):
                    for j in range(i + 1):
                        future = 0.0
                        for k in range(count):
                            future += a[k, i] * turned[k, j]
                        own = self.blocks[_START, i, j] if t == starts[s] else 1.0 * (i == j)
                        own += self.blocks[_SQUARE, i, j] * (t + 1 < starts[s + 1]) - future
                        later[i, j] = later[j, i] = own + self.information[i, j, t]
                        pivot[i, j] = pivot[j, i] = pivot[i, j] - future
                        whole = pivot[i, j] + self.information[i, j, t]
                        self.blocks[_GAIN, i, j] = self.blocks[_GAIN, j, i] = whole
                _invert(later, count)
                ratio = _invert(pivot, count) / _invert(self.blocks[_GAIN], count)
                out[t] += 0.5 * math.log(ratio)
                for i in range(count):
                    for j in range(count):
                        out[t] -= 0.5 * pulls[i, t] * pivot[i, j] * pulls[j, t]


@inlined_kernel
def _invert(matrix: Floats, size: int) -> float:
    """In place, by Gauss and Jordan, for a positive definite matrix. Returns its determinant."""
    determinant = 1.0
    for k in range(size):
        determinant *= matrix[k, k]
        inverse, matrix[k, k] = 1.0 / matrix[k, k], 1.0
        for j in range(size):
            matrix[k, j] *= inverse
        for i in range(size):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(size):
                    matrix[i, j] -= factor * matrix[k, j]
    return determinant


@kernel
def _dot(first: Floats, second: Floats) -> float:
    value = spread(0.0)
    for t in range(0, len(first), LANES):
        value += load(first, (t,)) * load(second, (t,))
    return float(total(value))


class BandedDensity(Struct):
    """Functions of the parameters. `kalman` gives the same one where `banded` would lose digits."""

    banded: Banded
    kalman: Function
    with_gradient: bool

    @kernel
    def log_likelihood(self, parameters: Floats, gradient: Floats) -> float:
        banded = self.banded
        if not banded.is_accurate(parameters):
            return evaluate(self.kalman, parameters, gradient)
        linalg.fill(banded.binding.slopes, 0.0)
        deviance = banded.eliminate()
        deviance += banded.substitute(self.with_gradient != 0)
        deviance += banded.deviance()
        if self.with_gradient:
            banded.differentiate()
            banded.binding.gather(gradient)
        return -0.5 * deviance

    @kernel
    def left_out(self, parameters: Floats, out: Floats) -> float:
        banded = self.banded
        if not banded.is_accurate(parameters):
            return evaluate(self.kalman, parameters, out)
        banded.eliminate()
        banded.substitute(False)
        banded.deviance()
        banded.leave_out(out)
        return 0.0


class BandedDraw(Struct):
    """Fills `path` (T, K) given the parameters, as `kalman` does."""

    banded: Banded
    kalman: Transition
    path: Floats

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        if not self.banded.is_accurate(parameters):
            return move(self.kalman, rng, parameters, stats)
        self.banded.eliminate()
        self.banded.draw(rng, self.path)
        return 0.0
