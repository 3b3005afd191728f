"""The factors' Gaussian distribution given a row, at one value of the parameters."""

import math

import numpy as np

from pplatent._families.factor.rows import Rows, padded
from pplatent._jit.lanes import LANES, load, log, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.products import multiply, transpose

# A group shares one M, which pays once its rows times K^2 pass this.
_WORTH_SHARING = 500


class Scores(Struct):
    """z | x ~ N(M^-1 W' Psi^-1 r, M^-1), with M = I + W' Psi^-1 W over the row's observed cells.

    coefficients (K + 1, padded D)  W', then the intercept, in the rows' units
    noise, precision (padded D)     Psi and its inverse; `width` is D, or 1 if it is isotropic
    outer (D, padded triangle)      w w' / psi for each column; empty if no cell is missing
    lower, whitener (K, K)          L and L^-1, where M = L L', for the current group
    white (K, LANES)                L^-1 W' Psi^-1 r, for a block of rows, one in each lane
    score (K + 1, LANES)            a value of z, then the row's constant
    residual (padded D)             of one row, and zero in missing cells
    weighted (LANES, padded D)      Psi^-1 r for a block of rows, whose transpose is `by_column`
    groups, ungrouped               the groups that share an M, and the rows of all the others
    """

    rows: Rows
    width: int
    coefficients: Floats
    noise: Floats
    precision: Floats
    log_noise: Floats
    outer: Floats
    packed: Floats
    lower: Floats
    whitener: Floats
    white: Floats
    score: Floats
    residual: Floats
    weighted: Floats
    by_column: Floats
    groups: Ints
    ungrouped: Ints

    @classmethod
    def of(cls, rows: Rows, count: int, isotropic: bool) -> "Scores":
        size, wide, triangle = len(rows.centre), len(rows.seen), padded(count * (count + 1) // 2)
        noise = aligned_zeros(wide)
        noise[:] = 1
        lengths = np.diff(rows.starts)
        is_short = lengths <= max(1, _WORTH_SHARING // count**2)
        is_rare = is_short & (rows.has_gaps > 0) & (rows.zeros == 0)
        return cls(
            rows,
            1 if isotropic else size,
            aligned_zeros(count + 1, wide),
            noise,
            precision=aligned_zeros(wide),
            log_noise=aligned_zeros(wide),
            outer=aligned_zeros(size if rows.has_gaps.any() else 0, triangle),
            packed=aligned_zeros(triangle),
            lower=np.zeros((count, count)),
            whitener=np.zeros((count, count)),
            white=aligned_zeros(count, LANES),
            score=aligned_zeros(count + 1, LANES),
            residual=aligned_zeros(wide),
            weighted=aligned_zeros(LANES, wide),
            by_column=aligned_zeros(wide, LANES),
            groups=np.flatnonzero(~is_rare),
            ungrouped=np.flatnonzero(np.repeat(is_rare, lengths)),
        )

    @kernel
    def read(self, parameters: Floats) -> None:
        """From the intercept (D), loadings (D, K) and noise variances, in the data's units."""
        centre, unit, coefficients = self.rows.centre, self.rows.unit, self.coefficients
        size, count = len(centre), len(self.white)
        for d in range(size):
            inverse = 1.0 / unit[d]
            coefficients[count, d] = (parameters[d] - centre[d]) * inverse
            for k in range(count):
                coefficients[k, d] = parameters[size + d * count + k] * inverse
            self.noise[d] = parameters[size * (count + 1) + min(d, self.width - 1)] * inverse**2
        for k in range(count + 1):  # an update that broke down leaves NaN in the padding too
            for d in range(size, len(self.noise)):
                coefficients[k, d] = 0.0

    @kernel
    def write(self, parameters: Floats) -> None:
        centre, unit, coefficients = self.rows.centre, self.rows.unit, self.coefficients
        size, count = len(centre), len(self.white)
        for d in range(size):
            parameters[d] = centre[d] + unit[d] * coefficients[count, d]
            for k in range(count):
                parameters[size + d * count + k] = unit[d] * coefficients[k, d]
        for d in range(self.width):
            parameters[size * (count + 1) + d] = unit[d] ** 2 * self.noise[d]

    @kernel
    def refresh(self) -> bool:
        """Prepare for a pass; False if a noise variance is outside the support."""
        coefficients, precision, outer = self.coefficients, self.precision, self.outer
        faults = spread(0.0)
        for d in range(0, len(precision), LANES):
            noise = load(self.noise, (d,))
            faults += where_less(1e-300, noise, where_less(noise, 1e300, 0.0, 1.0), 1.0)
            store(precision, (d,), 1.0 / noise)
            store(self.log_noise, (d,), log(noise))
        for d in range(len(outer)):
            at = 0
            for i in range(len(self.white)):
                for j in range(i + 1):
                    outer[d, at] = coefficients[i, d] * coefficients[j, d] * precision[d]
                    at += 1
        return bool(total(faults) == 0)

    @kernel
    def factorise(self, group: int) -> float:
        """Set `lower` and `whitener` for a group; returns log |M| / 2, or NaN on overflow."""
        self.sum_precisions(group)
        return self.invert()

    @kernel
    def sum_precisions(self, group: int) -> None:
        """packed = M - I."""
        if self.rows.has_gaps[group]:
            self.sum_observed(self.rows.values[self.rows.starts[group]])
        else:
            self.sum_all()

    @kernel
    def invert(self) -> float:
        lower, count, at = self.lower, len(self.white), 0
        for i in range(count):
            for j in range(i + 1):
                lower[i, j] = self.packed[at] + (i == j)
                at += 1
        linalg.cholesky(lower, lower, count)
        linalg.invert_lower(lower, self.whitener, count)
        return linalg.log_diagonal(lower, count)

    @kernel
    def sum_observed(self, row: Floats) -> None:
        outer = self.outer
        for at in range(0, len(self.packed), LANES):
            running = spread(0.0)
            for d in range(len(outer)):
                running += (1.0 - np.isnan(row[d])) * load(outer, (d, at))
            store(self.packed, (at,), running)

    @kernel
    def sum_all(self) -> None:
        """packed = M - I, for a complete row."""
        coefficients, precision, weighted, at = self.coefficients, self.precision, self.residual, 0
        for i in range(len(self.white)):
            for d in range(0, len(precision), LANES):
                store(weighted, (d,), load(coefficients, (i, d)) * load(precision, (d,)))
            for j in range(i + 1):
                self.packed[at] = dot(weighted, coefficients[j])
                at += 1

    @kernel
    def project(self, first: int, stop: int) -> int:
        """Set `white` and the constants for rows from `first`; returns how many lanes they fill."""
        coefficients, precision, weighted = self.coefficients, self.precision, self.weighted
        white, whitener, count = self.white, self.whitener, len(self.white)
        values, n_rows = self.rows.values, max(0, min(LANES, stop - first))
        for lane in range(LANES):
            constant = self.rows.constants[first + lane] if lane < n_rows else 0.0
            self.score[count, lane] = constant
            for d in range(0, len(precision), LANES):
                x = load(values, (first + lane, d)) if lane < n_rows else spread(0.0)
                term = (x - constant * load(coefficients, (count, d))) * load(precision, (d,))
                store(weighted, (lane, d), where_less(x, math.inf, term, 0.0))
        transpose(weighted, self.by_column)
        multiply(coefficients, self.by_column[: len(self.rows.centre)], white, False)
        for i in range(count - 1, -1, -1):
            value = spread(0.0)
            for k in range(i + 1):
                value += whitener[i, k] * load(white, (k, 0))
            store(white, (i, 0), value)
        return n_rows

    @kernel
    def colour(self) -> None:
        """score = L^-T white, which is the mean of z unless noise was added to `white`."""
        white, whitener = self.white, self.whitener
        for i in range(len(white)):
            value = spread(0.0)
            for k in range(i, len(white)):
                value += whitener[k, i] * load(white, (k, 0))
            store(self.score, (i, 0), value)

    @kernel
    def explain(self, row: int, lane: int) -> None:
        """residual = row - coefficients' score."""
        values, coefficients, score = self.rows.values[row], self.coefficients, self.score
        for d in range(0, len(values), LANES):
            residual = x = load(values, (d,))
            for k in range(len(score)):
                residual -= score[k, lane] * load(coefficients, (k, d))
            store(self.residual, (d,), where_less(x, math.inf, residual, 0.0))

    @kernel
    def signal_variance(self, d: int) -> float:
        """w' M^-1 w, for a column and the current group."""
        variance = 0.0
        for i in range(len(self.white)):
            value = 0.0
            for k in range(i + 1):
                value += self.whitener[i, k] * self.coefficients[k, d]
            variance += value * value
        return variance

    @kernel
    def squared_error(self, lane: int) -> float:
        """residual' Psi^-1 residual + z' z."""
        running = spread(0.0)
        for d in range(0, len(self.residual), LANES):
            residual = load(self.residual, (d,))
            running += residual * residual * load(self.precision, (d,))
        value = float(total(running))
        for k in range(len(self.white)):
            value += self.score[k, lane] ** 2
        return value


@kernel
def dot(first: Floats, second: Floats) -> float:
    """For vectors padded to whole lanes."""
    running = spread(0.0)
    for d in range(0, len(first), LANES):
        running += load(first, (d,)) * load(second, (d,))
    return float(total(running))
