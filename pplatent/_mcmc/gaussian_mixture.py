"""A Gaussian for each mode of a posterior: the shape of jumps, and tempering's fitted reference."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.gaussian import colour, colour_gradient, squared_norm, whiten
from pplatent._mcmc.moments import Moments
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Function

_NEGLIGIBLE = 1e-12


class GaussianMixture(Struct):
    """q(x) = sum_m shares[m] N(x | means[m], L_m L_m').

    lower, upper (M, P or 1, P)   L and L', as in `Gaussian`
    log_peaks (M)                 the log of each term at its own mean
    white (M, P)                  L^-1 (x - mean), for the last x that `log_density` saw
    responsibilities (M)          each term's share of q there
    """

    shares: Floats
    log_peaks: Floats
    means: Floats
    lower: Floats
    upper: Floats
    white: Floats
    responsibilities: Floats
    spare: Floats

    @classmethod
    def of(cls, shares: Floats, gaussians: Sequence[Moments]) -> "GaussianMixture":
        count, size = len(gaussians), len(gaussians[0].mean)
        lower, upper = np.zeros((2, count, size if gaussians[0].root.ndim == 2 else 1, size))
        (means, white), (log_peaks, terms) = np.zeros((2, count, size)), np.zeros((2, count))
        shares = np.asarray(shares) / np.sum(shares)
        mixture = cls(shares, log_peaks, means, lower, upper, white, terms, np.zeros(size))
        for m, gaussian in enumerate(gaussians):
            mixture.assign(m, gaussian)
        return mixture

    def assign(self, m: int, gaussian: Moments) -> None:
        mean, root = gaussian
        self.means[m], self.lower[m], self.upper[m] = mean, root, root.T
        log_volume = np.log(np.diag(root) if root.ndim == 2 else root).sum()
        self.log_peaks[m] = np.log(self.shares[m]) - log_volume - len(mean) * np.log(math.tau) / 2

    def for_thread(self) -> "GaussianMixture":
        scratch = ("white", "responsibilities", "spare")
        return replace(self, **{name: np.zeros_like(getattr(self, name)) for name in scratch})

    def density(self, gradient: bool) -> Function:
        entry = GaussianMixture.with_gradient if gradient else GaussianMixture.weigh
        return Function.bind(entry, self.for_thread())

    def modes_of(self, points: Floats) -> Ints:
        weigh = Function.bind(GaussianMixture.write_responsibilities, self.for_thread())
        return weigh.map(points, len(self.shares))[1].argmax(axis=-1)

    @kernel
    def log_density(self, point: Floats) -> float:
        terms = self.responsibilities
        for m in range(len(terms)):
            whiten(self.means[m], self.upper[m], point, self.white[m])
            terms[m] = self.log_peaks[m] - 0.5 * squared_norm(self.white[m])
        return linalg.softmax(terms)

    @kernel
    def weigh(self, point: Floats, unused: Floats) -> float:
        return self.log_density(point)

    @kernel
    def write_responsibilities(self, point: Floats, out: Floats) -> float:
        value = self.log_density(point)
        linalg.copy(self.responsibilities, out)
        return value

    @kernel
    def with_gradient(self, point: Floats, gradient: Floats) -> float:
        value = self.log_density(point)
        linalg.fill(gradient, 0.0)
        for m, share in enumerate(self.responsibilities):
            if share > _NEGLIGIBLE:
                colour_gradient(self.lower[m], self.white[m])
                for i in range(len(gradient)):
                    gradient[i] -= share * self.white[m, i]
        return value

    @kernel
    def place(self, m: int, white: Floats, out: Floats) -> None:
        """out = means[m] + L_m white."""
        colour(self.upper[m], white, out)
        for i in range(len(out)):
            out[i] += self.means[m, i]

    @kernel
    def draw(self, rng: Generator, position: Floats, stats: Floats) -> float:
        for i in range(len(position)):
            self.spare[i] = draws.normal(rng)
        self.place(draws.categorical(rng, self.shares), self.spare, position)
        return math.nan
