"""Factor analysis and probabilistic PCA in plain PyMC, their factors integrated out.

The data are standardised, and the priors with them. Complete rows enter through their mean and
scatter matrix, and the others row by row. Woodbury's identity keeps every factorisation
K by K. The factors' scales are integrated out of the loadings' prior, which leaves a matrix t.
Nothing depends on the rotation, so that is integrated out too, and chosen after sampling.
"""

import math
from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import qr
from sklearn.decomposition import PCA, FactorAnalysis


class Baseline:
    variables: ClassVar[list[str]] = ["intercept", "loadings", "noise_variance"]

    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        self.centre, self.sd = np.nanmean(data, axis=0), np.nanstd(data, axis=0)
        self.isotropic = priors["noise_variance_beta"].ndim == 0
        self.noise_unit = self.sd.max() if self.isotropic else self.sd
        self.sd = np.broadcast_to(self.noise_unit, self.sd.shape)
        rows = (data - self.centre) / self.sd
        gaps = np.isnan(rows).any(axis=1)
        self.complete, self.partial = rows[~gaps], rows[gaps]
        self.n_factors = priors["loadings_sigma"].shape[1]
        self.axes = Axes(*self._mode()[1:])
        self.model = self._build(priors)

    def _build(self, priors: dict[str, np.ndarray]) -> pm.Model:
        sd = self.sd
        with pm.Model() as model:
            intercept = self.axes.intercept(
                (priors["intercept_mu"] - self.centre) / sd, priors["intercept_sigma"] / sd
            )
            loadings = self.axes.loadings()
            matrix_t(loadings, priors, sd)
            rate = (self.noise_unit / priors["noise_variance_sigma"]) ** 2 / 2
            noise = pm.Gamma("noise_variance", 0.5, rate)
            pm.Potential("cut_off", -priors["noise_variance_beta"] / self.noise_unit**2 / noise)
            noise = pt.broadcast_to(noise, sd.shape)
            pm.Potential("complete", self._complete(intercept, loadings, noise))
            if len(self.partial):
                pm.Potential("partial", self._partial(intercept, loadings, noise))
        return model

    def _complete(self, intercept, loadings, noise):
        n, mean = len(self.complete), self.complete.mean(axis=0)
        covariance, offset = np.cov(self.complete.T, bias=True), intercept - mean
        weighted = loadings / noise[:, None]
        information = np.eye(self.n_factors) + loadings.T @ weighted
        pull = offset @ weighted
        explained = weighted.T @ (covariance @ weighted) + pull[:, None] * pull
        lower = pt.linalg.cholesky(information)
        trace = pt.trace(pt.linalg.cho_solve((lower, True), explained))
        own = ((np.diag(covariance) + offset**2) / noise + pt.log(noise)).sum()
        return -n / 2 * (own - trace + 2 * pt.log(pt.diagonal(lower)).sum())

    def _partial(self, intercept, loadings, noise):
        """Cholesky's factorisation is written out across rows: LAPACK by pattern is far slower."""
        seen, k = (~np.isnan(self.partial.T)).astype(float), self.n_factors
        deviations = (np.nan_to_num(self.partial.T) - intercept[:, None]) * seen
        weighted = loadings.T / noise
        pairs = list(zip(*np.tril_indices(k)))
        rows, columns = np.tril_indices(k)
        information = (weighted[rows] * loadings.T[columns]) @ seen
        pulls, lower, white = weighted @ deviations, {}, []
        for at, (i, j) in enumerate(pairs):
            value = (
                information[at] + float(i == j) - sum(lower[i, m] * lower[j, m] for m in range(j))
            )
            lower[i, j] = pt.sqrt(value) if i == j else value / lower[j, j]
        for i in range(k):
            white.append((pulls[i] - sum(lower[i, m] * white[m] for m in range(i))) / lower[i, i])
        by_row = sum(w**2 for w in white) - 2 * pt.log(math.prod(lower[i, i] for i in range(k)))
        own = (deviations**2).sum(axis=1) / noise + seen.sum(axis=1) * pt.log(noise)
        return (by_row.sum() - own.sum()) / 2

    def find_start(self) -> dict[str, np.ndarray]:
        intercept, loadings, noise = self._mode()
        return self.axes.start(intercept, loadings) | {"noise_variance": noise}

    def _mode(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.isotropic:
            fitted = PCA(self.n_factors).fit(self.complete)
            sizes = np.sqrt(fitted.explained_variance_ - fitted.noise_variance_)
        else:
            fitted = FactorAnalysis(self.n_factors, svd_method="lapack").fit(self.complete)
            sizes = 1.0
        return fitted.mean_, fitted.components_.T * sizes, fitted.noise_variance_

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        wanted = None if like is None else like["loadings"] / self.sd[:, None]
        intercept, loadings = self.axes.drawn(posterior)
        loadings = loadings @ rotations(loadings, wanted)
        return {
            "intercept": self.centre + self.sd * intercept,
            "loadings": self.sd[:, None] * loadings,
            "noise_variance": self.noise_unit**2 * posterior["noise_variance"],
        }


class Axes:
    """Coordinates along the mode's principal axes, in which the posterior is nearly independent.

    The loadings are turned so that, along the first K axes, they are lower triangular.
    """

    def __init__(self, loadings: np.ndarray, noise: np.ndarray) -> None:
        sd = np.sqrt(np.broadcast_to(noise, len(loadings)))[:, None]
        self.basis, self.count = sd * np.linalg.svd(loadings / sd)[0], loadings.shape[1]
        self.is_free = np.tri(*loadings.shape, dtype=bool)

    def intercept(self, mu: np.ndarray, sigma: np.ndarray) -> pt.TensorVariable:
        intercept = self.basis @ pm.Flat("intercept", shape=len(self.basis))
        pm.Potential("intercept_prior", -(((intercept - mu) / sigma) ** 2).sum() / 2)
        return intercept

    def loadings(self) -> pt.TensorVariable:
        entries = pm.Flat("loadings", shape=int(self.is_free.sum()))
        triangle, at = (
            pt.zeros(self.is_free.shape)[np.nonzero(self.is_free)].set(entries),
            np.arange(self.count),
        )
        pm.Potential("rotations", (at[::-1] * pt.log(abs(triangle[at, at]))).sum())
        return self.basis @ triangle

    def turn(self, loadings: np.ndarray) -> np.ndarray:
        return qr(np.linalg.solve(self.basis, loadings)[: self.count].T)[0]

    def start(self, intercept: np.ndarray, loadings: np.ndarray) -> dict[str, np.ndarray]:
        """nutpie refuses a start at which a slope is exactly zero, as it is along most axes."""
        triangle = np.linalg.solve(self.basis, loadings @ self.turn(loadings))
        along = np.linalg.solve(self.basis, intercept)
        return {"intercept": along + 1e-3, "loadings": triangle[self.is_free] + 1e-3}

    def drawn(self, posterior: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The intercepts and the loadings."""
        triangles = np.zeros(posterior["loadings"].shape[:-1] + self.is_free.shape)
        triangles[..., self.is_free] = posterior["loadings"]
        return posterior["intercept"] @ self.basis.T, self.basis @ triangles


def matrix_t(loadings: pt.TensorVariable, priors: dict[str, np.ndarray], sd: np.ndarray) -> None:
    sigma = priors["loadings_sigma"] / sd[:, None]
    scaled = loadings / sigma
    lower = pt.linalg.cholesky(np.eye(sigma.shape[1]) + scaled.T @ scaled)
    power = priors["loadings_nu"] + len(sd)
    pm.Potential("matrix_t", -power * pt.log(pt.diagonal(lower)).sum())


def rotations(loadings: np.ndarray, wanted: np.ndarray | None) -> np.ndarray:
    """Those that bring draws together (generalised Procrustes), and their mean to `wanted`."""
    mean = loadings[0, 0]
    for _ in range(5):
        turns = _closest_rotation(loadings, mean)
        mean = (loadings @ turns).mean(axis=(0, 1))
    return turns if wanted is None else turns @ _closest_rotation(mean, wanted)


def _closest_rotation(loadings: np.ndarray, target: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(loadings.mT @ target)
    return left @ right
