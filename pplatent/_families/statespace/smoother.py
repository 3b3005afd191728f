"""The backward pass: smoothed states, draws of whole paths, and the likelihood's gradient.

It carries r, the gradient of the later cells' log density in the state's mean, and N, the
curvature (Durbin and Koopman's recursions). Like the filter it inverts nothing. The products of
r and N with the wide part W of the covariance have recursions of their own, which do not cancel.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.system import Series, System
from pplatent._jit.numba import allocating_kernel, kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg, padded
from pplatent._numerics.arrays import Floats, Ints


class Smoother(Struct):
    """The filter leaves its results by step on a tape, which the backward pass overwrites.

    errors (T, D)                   prediction errors, and then the gradient in each cell's offset
    means (T, n), covs (T, n, n)    filtered, and then smoothed
    lags (T, S, S)                  Cov(z[t + 1], z[t]), if it has any rows
    r, curvature                    r and N
    wide_r, wide_curvature          W r and W N
    wide_cov                        I - W N W'

    Without `with_states` there are no means or covs, and no gradient in A or the emission.
    """

    filter: Filter
    series: Series
    gradient: System
    with_states: bool
    errors: Floats
    precisions: Floats
    gains: Floats
    taken: Ints
    n_wide: Ints
    wide: Floats
    means: Floats
    covs: Floats
    lags: Floats
    entries: Ints
    r: Floats
    curvature: Floats
    wide_r: Floats
    wide_curvature: Floats
    wide_cov: Floats
    vectors: Floats
    matrices: Floats

    @classmethod
    def of(
        cls, system: System, series: Series, gradient: System, states: bool, lags: bool = False
    ) -> "Smoother":
        kalman = Filter.of(system)
        sizes = *series.values.shape, len(kalman.wide), len(kalman.cov)
        workspace = smoother_workspace.py_func(*sizes, states, lags)  # type: ignore[attr-defined]
        return cls(kalman, series, gradient, *workspace)

    @kernel
    def smooth(self) -> float:
        """Fill the tape and the gradient, and return the log-likelihood."""
        gradient = self.gradient
        for part in (gradient.initial_mean, gradient.initial_cov, gradient.transition):
            linalg.fill(part, 0.0)
        for part in (gradient.state_cov, gradient.observation, gradient.obs_cov):
            linalg.fill(part, 0.0)
        return self._both_ways(False) if self.filter.load() else -math.inf

    @kernel
    def draw(self, rng: Generator) -> bool:
        """Put a draw of the whole path in `means`.

        That is the smoothed mean of a system whose shocks and observations have each been moved
        by a draw of their own noise.
        """
        kalman, starts, white = self.filter, self.series.starts, self.vectors[0]
        if not kalman.load():
            return False
        states, size = len(kalman.wide), len(kalman.cov)
        for s in range(len(starts) - 1):
            for t in range(starts[s], starts[s + 1]):
                kalman.aim(self.series.exog[t], t)
                root = kalman.initial_root if t == starts[s] else kalman.state_root
                _draw_normal(rng, root, white, self.means[t, :states])
                if size > states:
                    _draw_normal(rng, kalman.obs_root, white, self.means[t, states:])
                for d in range(len(kalman.noise)):
                    noise = kalman.noise[d]
                    self.errors[t, d] = math.sqrt(noise) * draws.normal(rng) if noise else 0.0
        return not math.isnan(self._both_ways(True))

    @kernel
    def _both_ways(self, drawing: bool) -> float:
        starts, total = self.series.starts, 0.0
        padded.find_entries(self.filter.transposed, self.entries)
        for s in range(len(starts) - 1):
            total += self._forward(starts[s], starts[s + 1], drawing)
            self._backward(starts[s], starts[s + 1], not drawing)
        return total

    @kernel
    def _forward(self, first: int, end: int, drawing: bool) -> float:
        kalman, row, size, total = self.filter, self.filter.errors, len(self.curvature), 0.0
        kalman.begin()
        for t in range(first, end):
            kalman.present(self.series, t)
            for i in range(size if drawing else 0):
                kalman.mean[i] += self.means[t, i]
            for d in range(len(row) if drawing else 0):
                row[d] += self.errors[t, d]
            total += kalman.update()
            for d in range(len(row)):
                self.errors[t, d], self.precisions[t, d] = row[d], kalman.precisions[d]
                self.taken[t, d] = kalman.taken[d]
                for i in range(size):
                    self.gains[t, d, i] = kalman.gains[d, i]
            self.n_wide[t] = kalman.n_wide
            for i in range(size if self.with_states else 0):
                self.means[t, i] = kalman.mean[i]
                for j in range(size):
                    self.covs[t, i, j] = kalman.cov[i, j]
                for j in range(kalman.n_wide):
                    self.wide[t, j, i] = kalman.wide[j, i]
            kalman.predict()
        return total

    @kernel
    def _backward(self, first: int, end: int, curved: bool) -> None:
        """Unless `curved`, only the means are wanted."""
        gradient, states = self.gradient, len(self.wide_r)
        for part in (self.curvature, self.wide_curvature, self.wide_cov):
            linalg.fill(part, 0.0)
        linalg.fill(self.r, 0.0)
        for j in range(states):
            self.wide_r[j], self.wide_cov[j, j] = 0.0, 1.0
        for t in range(end - 1, first - 1, -1):
            self.filter.aim(self.series.exog[t], t)
            self._step_back(t, curved)
            n_wide = self.n_wide[t]
            for d in range(self.errors.shape[1] - 1, -1, -1):
                if self.precisions[t, d] == 0:
                    self.errors[t, d] = 0.0
                    continue
                if n_wide or self.taken[t, d] >= 0:
                    n_wide = self._wide_cell(t, d, n_wide, curved)
                self._cell(t, d, curved)
            if curved:
                self._add_noise_gradient(
                    gradient.state_cov if t > first else gradient.initial_cov, 0
                )
                if len(self.curvature) > states:
                    self._add_noise_gradient(gradient.obs_cov, states)
        for i in range(states):
            gradient.initial_mean[i, 0] += self.r[i]

    @kernel
    def _add_noise_gradient(self, out: Floats, first: int) -> None:
        """(r r' - N) / 2, on one block of the state."""
        r, curvature = self.r[first:], self.curvature
        for i in range(len(out)):
            for j in range(len(out)):
                out[i, j] += 0.5 * (r[i] * r[j] - curvature[first + i, first + j])

    @kernel
    def _step_back(self, t: int, curved: bool) -> None:
        """r = A' r and N = A' N A, from before step t + 1 to after step t."""
        kalman, size, n_wide = self.filter, len(self.curvature), self.n_wide[t]
        later, product, turned = self.vectors[0], self.matrices[0], self.matrices[1]
        padded.mix(1.0, self.r, 0.0, self.r, later)
        padded.combine(later, kalman.transition, self.r, size)
        for i in range(size if self.with_states else 0):
            self.means[t, i] += padded.dot(self.covs[t, i], self.r, size)
            for j in range(n_wide):
                self.means[t, i] += self.wide[t, j, i] * self.wide_r[j]
        if not curved:
            return
        padded.sparse_times(kalman.transposed, self.entries, self.curvature, product)
        if self.with_states:
            self._cross(t, product)
        for j in range(n_wide):
            padded.combine(self.wide_curvature[j], kalman.transition, later, size)
            padded.mix(1.0, later, 0.0, later, self.wide_curvature[j])
        if self.with_states:
            self._smooth_covariance(t)
        padded.transpose(product, turned)
        padded.sparse_times(kalman.transposed, self.entries, turned, self.curvature)
        padded.mirror(self.curvature)

    @kernel
    def _cross(self, t: int, product: Floats) -> None:
        """From A' N, find H = N A P for the whole filtered covariance P, and G = A' H.

        The gradient in A is r z' - H, and the next shock's covariance with the state is -Q H.
        """
        size, states, later = len(product), len(self.wide_r), self.vectors[0]
        turned, cross = self.matrices[1], self.matrices[2]
        for i in range(size):
            padded.combine(self.covs[t, i], product, turned[i], size)
        for j in range(self.n_wide[t]):
            padded.add_outer(1.0, self.wide[t, j], self.wide_curvature[j], turned, size)
        padded.transpose(turned, cross)
        padded.sparse_times(self.filter.transposed, self.entries, cross, self.matrices[3])
        for i in range(states):
            for j in range(states):
                self.gradient.transition[i, j] += later[i] * self.means[t, j] - cross[i, j]

    @kernel
    def _smooth_covariance(self, t: int) -> None:
        """V = P - P G + W' ((I - W N W') W - W N P), where P is now the narrow part alone."""
        cov, wide, size, states = self.covs[t], self.wide[t], len(self.curvature), len(self.wide_r)
        change, row, system = self.matrices[1], self.vectors[0], self.filter.system
        for i in range(size):
            padded.combine(cov[i], self.matrices[3], change[i], size)
        for j in range(self.n_wide[t]):
            for i in range(size):
                row[i] = padded.dot(cov[i], self.wide_curvature[j], size)
                for k in range(self.n_wide[t]):
                    row[i] -= self.wide_cov[j, k] * wide[k, i]
            padded.add_outer(1.0, wide[j], row, change, size)
        for i in range(size):
            for j in range(i + 1):
                cov[i, j] = cov[j, i] = cov[i, j] - change[i, j]
        for i in range(states if len(self.lags) else 0):
            for j in range(states):
                self.lags[t, i, j] = padded.dot(system.transition[i], cov[j], states)
                for k in range(states):
                    self.lags[t, i, j] -= system.state_cov[i, k] * self.matrices[2, k, j]

    @kernel
    def _cell(self, t: int, d: int, curved: bool) -> None:
        """With L = I - k c': r = c v / F + L' r, N = c c' / F + L' N L, and G = c k' + L' G."""
        loading, gain, size = self.filter.emission[d], self.gains[t, d], len(self.curvature)
        linear_term = self.errors[t, d] * self.precisions[t, d] - padded.dot(gain, self.r, size)
        self.errors[t, d] = linear_term
        padded.mix(1.0, self.r, linear_term, loading, self.r)
        if not curved:
            return
        bent, other, states = self.vectors[0], self.vectors[1], len(self.wide_r)
        padded.combine(gain, self.curvature, bent, size)
        stiffness = self.precisions[t, d] + padded.dot(gain, bent, size)
        padded.mix(stiffness, loading, -1.0, bent, other)
        padded.add_outer(1.0, loading, other, self.curvature, size)
        padded.add_outer(-1.0, bent, loading, self.curvature, size)
        slopes, exog = self.gradient.observation[d], self.series.exog[t]
        slopes[states] += linear_term
        for e in range(len(exog)):
            slopes[states + 1 + e] += linear_term * exog[e]
        if size == states:
            self.gradient.obs_cov[0, d] += 0.5 * (linear_term * linear_term - stiffness)
        if self.with_states:
            padded.combine(gain, self.matrices[3], other, size)
            for i in range(size):
                other[i] = gain[i] - other[i]
            padded.add_outer(1.0, loading, other, self.matrices[3], size)
            for i in range(states):
                slopes[i] += linear_term * self.means[t, i] - other[i]

    @kernel
    def _wide_cell(self, t: int, d: int, n_wide: int, curved: bool) -> int:
        """The same for the products with W, and how many rows it had before this cell.

        L leaves alone the rows that the cell did not see, and turns the one it took into g.
        """
        kalman, size, j = self.filter, len(self.curvature), self.taken[t, d]
        loading, gain, rows = kalman.emission[d], self.gains[t, d], self.wide_curvature
        if j >= 0:
            leftover, n_wide = kalman.leftovers[j], j + 1
            self.wide_r[j] = kalman.shares[j, 0] * self.errors[t, d]
            self.wide_r[j] += padded.dot(leftover, self.r, size)
            padded.combine(leftover, self.curvature, rows[j], size)
            for k in range(n_wide):
                own = kalman.shares[j, 1] if k == j else 0.0
                self.wide_cov[j, k] = self.wide_cov[k, j] = own - padded.dot(
                    leftover, rows[k], size
                )
        for k in range(n_wide if curved else 0):
            own = kalman.shares[j, 0] if k == j else 0.0
            padded.mix(1.0, rows[k], own - padded.dot(gain, rows[k], size), loading, rows[k])
        if j >= 0:
            self._reflect(kalman.reflectors[j], n_wide)
        return n_wide

    @kernel
    def _reflect(self, reflector: Floats, count: int) -> None:
        """Undo the filter's reflection I - u u' of W's rows."""
        overlap, along = padded.dot(reflector, self.wide_r, count), self.vectors[0]
        for j in range(count):
            self.wide_r[j] -= overlap * reflector[j]
        for rows in (self.wide_curvature, self.wide_cov):
            padded.combine(reflector, rows, along, count)
            padded.add_outer(-1.0, reflector, along, rows, count)
        for row in self.wide_cov[:count]:
            overlap = padded.dot(reflector, row, count)
            for j in range(count):
                row[j] -= overlap * reflector[j]


@kernel
def _draw_normal(rng: Generator, root: Floats, white: Floats, out: Floats) -> None:
    for i in range(len(out)):
        white[i] = draws.normal(rng) if root[i, i] else 0.0
        out[i] = padded.dot(root[i], white, i + 1)


@allocating_kernel
def smoother_workspace(
    length: int, columns: int, states: int, size: int, with_states: bool, with_lags: bool
) -> Any:
    """A Smoother's fields after the third."""
    width, kept = padded.width_for(size), length if with_states else 0
    return (
        int(with_states),
        np.empty((length, columns)),
        np.empty((length, columns)),
        np.empty((length, columns, size)),
        np.empty((length, columns), np.int64),
        np.empty(length, np.int64),
        np.empty((kept, states, size)),
        np.empty((kept, size)),
        np.empty((kept, size, size)),
        np.empty((length if with_lags else 0, states, states)),
        np.zeros((size, size + 1), np.int64),
        np.zeros(width),
        np.zeros((size, width)),
        np.zeros(states),
        np.zeros((states, width)),
        np.zeros((states, width)),
        np.zeros((2, width)),
        np.zeros((4, size, width)),
    )


def tape_size(length: int, columns: int, size: int) -> int:
    """The values that a smoother stores."""
    return length * (columns * (size + 3) + size * (size + 1))
