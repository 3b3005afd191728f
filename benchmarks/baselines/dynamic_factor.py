"""Two stationary dynamic factors in plain PyMC, integrated out with no Kalman filter.

Given the data, the factors' path has a block tridiagonal precision matrix. Were the series to wrap
round, the Fourier transform would leave one Hermitian 2 by 2 block for each frequency w,

    H + (I - A exp(-i w))* (I - A exp(-i w)),    H = loadings' diag(1 / noise) loadings.

The true start differs by U M U', where U picks the first and last steps and M is 4 by 4, so
Woodbury's identity corrects for it. The data are standardised, and the priors with them. The
rotation is integrated out, and chosen after sampling.
"""

import warnings
from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor

from benchmarks.baselines.factor import Axes, matrix_t, rotations

_SKEW = np.array([[0.0, 1.0], [-1.0, 0.0]])


class Baseline:
    variables: ClassVar[list[str]] = ["intercept", "loadings", "noise_variance", "transition"]

    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        self.centre, self.sd = data.mean(axis=0), data.std(axis=0)
        self.rows, sd = (data - self.centre) / self.sd, self.sd
        peer = self._mode()
        self.axes = Axes(peer["design"].real, np.diag(peer["obs_cov"].real))
        with pm.Model() as self.model:
            intercept = self.axes.intercept(
                (priors["intercept_mu"] - self.centre) / sd, priors["intercept_sigma"] / sd
            )
            matrix_t(loadings := self.axes.loadings(), priors, sd)
            noise = pm.Gamma(
                "noise_variance",
                priors["noise_variance_alpha"],
                priors["noise_variance_beta"] * sd**2,
            )
            a = pm.Normal("transition", priors["transition_mu"], priors["transition_sigma"])
            determinant, trace = _determinant(a), a[0, 0] + a[1, 1]
            is_stable = (determinant < 1) & (abs(trace) < 1 + determinant)
            fit = self.log_likelihood(intercept, loadings, noise, a)
            pm.Potential("x", pt.switch(is_stable, fit, -np.inf))

    def log_likelihood(self, intercept, loadings, noise, a):
        n, weighted = len(self.rows), loadings.T / noise
        angles = 2 * np.pi * np.arange(n // 2 + 1) / n
        copies = np.where((angles == 0) | np.isclose(angles, np.pi), 1.0, 2.0)
        cos, sin, waves = np.cos(angles), np.sin(angles), np.fft.rfft(self.rows.T, norm="ortho")
        level = (weighted @ intercept)[:, None] * (np.sqrt(n) * (angles == 0))
        x, y = weighted @ waves.real.copy() - level, weighted @ waves.imag.copy()
        # Each block is [[p, r + i s], [r - i s, q]], and (u, v) is its inverse times (x, y).
        fixed = weighted @ loadings + np.eye(2) + a.T @ a
        p, q = fixed[0, 0] - 2 * a[0, 0] * cos, fixed[1, 1] - 2 * a[1, 1] * cos
        r, s = fixed[0, 1] - (a[0, 1] + a[1, 0]) * cos, (a[0, 1] - a[1, 0]) * sin
        determinants = p * q - r**2 - s**2
        p, q, r, s = (part / determinants for part in (p, q, r, s))
        u = pt.stack([q * x[0] - r * x[1] + s * y[1], p * x[1] - r * x[0] - s * y[0]])
        v = pt.stack([q * y[0] - r * y[1] - s * x[1], p * y[1] - r * y[0] + s * x[0]])
        ends = pt.concatenate([u @ copies, u @ (copies * cos) + v @ (copies * sin)]) / np.sqrt(n)
        real = pt.stack([q, -r, -r, p])
        same = (real @ (copies / n)).reshape((2, 2))
        across = (real @ (copies * cos / n)).reshape((2, 2)) + _SKEW * (s @ (copies * sin / n))
        start = _stationary_covariance(a)
        precision = _SKEW @ start @ _SKEW.T / _determinant(start)
        change = _blocks(precision - np.eye(2), a, -a.T @ a)
        inner = np.eye(4) + change @ _blocks(same, across, same)
        explained = (x * u + y * v).sum(axis=0) @ copies
        explained -= ends @ (pt.linalg.inv(inner) @ (change @ ends))
        volume = pt.log(determinants) @ copies + pt.log(pt.linalg.det(inner) * _determinant(start))
        return (explained - volume - n * ((1 + intercept**2) / noise + pt.log(noise)).sum()) / 2

    def _mode(self) -> DynamicFactor:
        peer = DynamicFactor(self.rows, k_factors=2, factor_order=1)
        with warnings.catch_warnings(action="ignore"):  # the rotation is not identified
            peer.update(peer.fit(disp=False, return_params=True))
        return peer

    def find_start(self) -> dict[str, np.ndarray]:
        peer = self._mode()
        turn = self.axes.turn(loadings := peer["design"].real)
        return self.axes.start(np.zeros(len(self.sd)), loadings) | {
            "noise_variance": np.diag(peer["obs_cov"].real),
            "transition": turn.T @ peer["transition"].real @ turn,
        }

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        wanted = None if like is None else like["loadings"] / self.sd[:, None]
        intercept, loadings = self.axes.drawn(posterior)
        turn = rotations(loadings, wanted)
        return {
            "intercept": self.centre + self.sd * intercept,
            "loadings": self.sd[:, None] * (loadings @ turn),
            "noise_variance": self.sd**2 * posterior["noise_variance"],
            "transition": turn.mT @ posterior["transition"] @ turn,
        }


def _determinant(matrix):
    return matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]


def _blocks(first, corner, last):
    return pt.concatenate([pt.join(1, first, corner), pt.join(1, corner.T, last)])


def _stationary_covariance(a):
    """P = A P A' + I, from the Cayley-Hamilton theorem."""
    d, t = _determinant(a), a[0, 0] + a[1, 1]
    rest = a - t * np.eye(2)
    terms = (1 + d) * (np.eye(2) + rest @ rest.T) + t * (rest + rest.T)
    return terms / ((1 - d) * ((1 + d) ** 2 - t**2))
