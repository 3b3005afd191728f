"""Given the states, a system is three regressions. EM takes their modes, and Gibbs their draws."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._blocks.priors.patterns import correlated_blocks
from pplatent._blocks.updates import gaussian_step
from pplatent._families.statespace.prior import Prior
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.overrelaxation import Overrelaxation


class Regression(Struct):
    """response (R) = coefficients (R, M) w + N(0, noise), with noise (R, R) or its diagonal (1, R).

    The two `places` say where in the parameter vector each entry to be updated is, or -1. Block b
    is the responses members[starts[b] : starts[b + 1]], whose noise may be correlated. With e the
    residuals at the present coefficients, the statistics are:

    counts (G), squares (G, M, M)   sums of 1 and w w'; G = R if responses go missing one by one
    crosses (R, M)                  sum of e w'
    errors                          sum of e e', shaped like the noise
    """

    coefficients: Floats
    noise: Floats
    coefficient_places: Ints
    noise_places: Ints
    learns_coefficients: bool
    members: Ints
    starts: Ints
    prior: Prior
    counts: Floats
    squares: Floats
    crosses: Floats
    errors: Floats
    chosen: Ints
    information: Floats
    step: Floats
    white: Floats
    changes: Floats
    scratch: Floats
    update: Overrelaxation

    @classmethod
    def of(
        cls, matrices: list[Floats], places: list[Ints], noise: Floats, prior: Prior, groups: int
    ) -> "Regression":
        """Each list has the coefficients, then the noise; `noise` has NaN wherever that is free."""
        (rows, width), learned = places[0].shape, places[0] >= 0
        blocks = correlated_blocks(noise) if len(noise) > 1 else list(np.arange(rows)[:, None])
        varies = learned.any(axis=1) | (places[1] >= 0).any(axis=0)
        blocks = [block for block in blocks if varies[block].any()]
        starts = np.cumsum([0, *map(len, blocks)])
        most = max((int(learned[block].sum()) for block in blocks), default=0)
        size = max(map(len, blocks), default=0)
        return cls(
            matrices[0],
            matrices[1],
            places[0],
            places[1],
            bool(learned.any()),
            np.concatenate([np.arange(0), *blocks]),
            starts,
            prior,
            np.zeros(groups),
            np.zeros((groups, width, width)),
            np.zeros((rows, width)),
            np.zeros(noise.shape),
            np.zeros((most, 2), np.int64),
            np.zeros((most, most)),
            np.zeros(most),
            np.zeros(most),
            np.zeros((size, width)),
            np.zeros((4, size, size)),
            Overrelaxation(0.0),
        )

    @kernel
    def clear(self) -> None:
        linalg.fill(self.counts, 0.0)
        linalg.fill(self.squares, 0.0)
        linalg.fill(self.crosses, 0.0)
        linalg.fill(self.errors, 0.0)

    @kernel
    def add_residuals(self, residuals: Floats, regressors: Floats) -> None:
        """One step of a drawn path, with NaN for a response that is missing."""
        errors, members = self.errors, self.members
        for b in range(len(self.starts) - 1):
            for i in members[self.starts[b] : self.starts[b + 1]]:
                if math.isnan(residuals[i]):
                    continue
                for j in members[self.starts[b] : self.starts[b + 1]]:
                    errors[i if len(errors) > 1 else 0, j] += residuals[i] * residuals[j]
                for a in range(len(regressors) if self.learns_coefficients else 0):
                    self.crosses[i, a] += residuals[i] * regressors[a]

    @kernel
    def expect(self, of_coefficients: Floats, of_noise: Floats) -> None:
        """The expected crosses and errors, from the likelihood's gradients G (Fisher's identity).

        They are noise G, and count noise + 2 noise G noise.
        """
        noise, errors, rows = self.noise, self.errors, len(self.noise)
        for b in range(len(self.starts) - 1):
            block = self.members[self.starts[b] : self.starts[b + 1]]
            for i in block:
                for j in block:
                    errors[i % rows, j] = self.counts[i % len(self.counts)] * noise[i % rows, j]
                    for a in range(self.crosses.shape[1]):
                        self.crosses[i, a] += noise[i % rows, j] * of_coefficients[j, a]
            for i in block:
                for k in block:
                    product = 0.0
                    for j in block:
                        product += noise[i % rows, j] * of_noise[j % rows, k]
                    for j in block:
                        errors[i % rows, j] += 2.0 * product * noise[k % rows, j]

    @kernel
    def _load(self, matrix: Floats, block: Ints, out: Floats) -> None:
        for i in range(len(block)):
            for j in range(len(block)):
                out[i, j] = matrix[block[i] % len(matrix), block[j]]

    @kernel
    def move_coefficients(self, parameters: Floats, noise: Floats, correlation: float) -> None:
        """Generalised least squares on each block's free entries; `errors` follow the change.

        With precision L L' and gradient g, the step is L'^-1 ((1 - c) L^-1 g + noise): to the mode
        if c and `noise` (laid out as the parameters) are zero.
        """
        for b in range(len(self.starts) - 1 if self.learns_coefficients else 0):
            block = self.members[self.starts[b] : self.starts[b + 1]]
            count = self._normal_equations(block, parameters)
            for p in range(count):
                i, a = self.chosen[p, 0], self.chosen[p, 1]
                self.white[p] = noise[self.coefficient_places[block[i], a]]
            reach = 1.0 - correlation
            if not (count and gaussian_step(self.information, self.step, count, reach, self.white)):
                continue
            linalg.fill(self.changes, 0.0)
            for p in range(count):
                i, a = self.chosen[p, 0], self.chosen[p, 1]
                self.changes[i, a] = self.step[p]
                parameters[self.coefficient_places[block[i], a]] += self.step[p]
            self._shift_errors(block)

    @kernel
    def _normal_equations(self, block: Ints, parameters: Floats) -> int:
        """Fill `information` and, with the gradient, `step`; zero if the noise is singular."""
        lower, whitener, precision = self.scratch[0], self.scratch[1], self.scratch[2]
        self._load(self.noise, block, lower)
        if not linalg.cholesky(lower, lower, len(block)):
            return 0
        linalg.invert_lower(lower, whitener, len(block))
        linalg.transpose_times_lower(whitener, precision, len(block))
        squares, chosen, prior, p = (
            self.squares[block[0] % len(self.counts)],
            self.chosen,
            self.prior,
            0,
        )
        for i in range(len(block)):
            for a in range(len(squares)):
                place = self.coefficient_places[block[i], a]
                if place < 0:
                    continue
                chosen[p, 0], chosen[p, 1] = i, a
                for q in range(p + 1):
                    self.information[p, q] = precision[i, chosen[q, 0]] * squares[a, chosen[q, 1]]
                self.information[p, p] += prior.precision[place]
                self.step[p] = prior.precision[place] * (prior.mean[place] - parameters[place])
                prior.add_scales(place, self.information, self.step, p)
                for j in range(len(block)):
                    self.step[p] += precision[i, j] * self.crosses[block[j], a]
                p += 1
        return p

    @kernel
    def _shift_errors(self, block: Ints) -> None:
        """errors -= X + X', for X = changes (crosses - changes squares / 2)'."""
        squares, changes, rows = (
            self.squares[block[0] % len(self.counts)],
            self.changes,
            len(self.errors),
        )
        for j in range(len(block)):
            for a in range(len(squares)):
                halfway = self.crosses[block[j], a]
                for m in range(len(squares)):
                    halfway -= 0.5 * changes[j, m] * squares[m, a]
                for i in range(len(block)):
                    self.errors[block[i] % rows, block[j]] -= changes[i, a] * halfway
                    self.errors[block[j] % rows, block[i]] -= changes[i, a] * halfway

    @kernel
    def tally(self, out: Floats) -> None:
        """Add each lone variance's count and sum of squares to its column of `out` (2, P)."""
        for b in range(len(self.starts) - 1):
            i = self.members[self.starts[b]]
            place = self.noise_places[i % len(self.noise), i]
            if place >= 0 and self.starts[b + 1] - self.starts[b] == 1:
                out[0, place] += self.counts[i % len(self.counts)]
                out[1, place] += self.errors[i % len(self.noise), i]

    @kernel
    def _is_whole(self, block: Ints) -> bool:
        for i in block:
            for j in block:
                if len(block) == 1 or self.noise_places[i, j] < 0:
                    return False
        return True

    @kernel
    def _store(self, matrix: Floats, scale: float, block: Ints, parameters: Floats) -> None:
        for i in range(len(block)):
            for j in range(i + 1):
                first, second = block[i], block[j]
                parameters[self.noise_places[first, second]] = scale * matrix[i, j]
                parameters[self.noise_places[second, first]] = scale * matrix[i, j]

    @kernel
    def maximise_covariances(self, parameters: Floats) -> None:
        """The likelihood's maximum for each block that is wholly free, if that is not singular."""
        for b in range(len(self.starts) - 1):
            block = self.members[self.starts[b] : self.starts[b + 1]]
            self._load(self.errors, block, self.scratch[0])
            if self._is_whole(block) and linalg.cholesky(
                self.scratch[0], self.scratch[1], len(block)
            ):
                self._store(self.scratch[0], 1.0 / self.counts[0], block, parameters)

    @kernel
    def draw_covariances(self, rng: Generator, parameters: Floats, correlation: float) -> None:
        """A Metropolis update of each block, by a proposal reversible for an inverse Wishart.

        That has the likelihood's shape, but for a factor |noise|^((R + 1) / 2).
        """
        current, whitener, lower = self.scratch[0], self.scratch[1], self.scratch[2]
        proposal, self.update.correlation = self.scratch[3], correlation
        for b in range(len(self.starts) - 1):
            block = self.members[self.starts[b] : self.starts[b + 1]]
            size = len(block)
            if not self._is_whole(block):
                continue
            for i in range(size):
                for j in range(size):
                    current[i, j] = parameters[self.noise_places[block[i], block[j]]]
            self._load(self.errors, block, lower)
            if linalg.cholesky(current, current, size) and linalg.cholesky(lower, lower, size):
                linalg.invert_lower(current, whitener, size)
                self.update.inverse_wishart(rng, self.counts[0], whitener, lower, proposal[0])
                gain = self._log_weight(lower, block) - self._log_weight(current, block)
                if math.log(rng.random()) < gain:
                    linalg.lower_times_transpose(lower, proposal, size)
                    self._store(proposal, 1.0, block, parameters)

    @kernel
    def _log_weight(self, lower: Floats, block: Ints) -> float:
        value = (len(block) + 1) * linalg.log_diagonal(lower, len(block))
        for i in range(len(block)):
            place, variance = self.noise_places[block[i], block[i]], 0.0
            for k in range(i + 1):
                variance += lower[i, k] ** 2
            value += (
                self.prior.power[place] * math.log(variance) - self.prior.rate[place] * variance
            )
        return value
