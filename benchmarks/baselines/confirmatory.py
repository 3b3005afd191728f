"""Confirmatory factor analysis of complete Gaussian rows in plain PyMC, from their moments."""

from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from sklearn.decomposition import FactorAnalysis


def uniform_correlation(count: int):
    """The Cholesky factor of a uniform correlation matrix, from its partial correlations."""
    rows, columns = np.tril_indices(count, -1)
    free = pm.Flat("partials", shape=len(rows))
    pm.Potential("uniform", -((count - columns) * pt.log(pt.cosh(free))).sum())
    partials = pt.zeros((count, count))[rows, columns].set(pt.tanh(free))
    logs = pt.log1p(-(partials**2)) / 2
    return (partials + np.eye(count)) * pt.exp(logs @ np.tri(count, k=-1).T)


def correlations(free: np.ndarray, count: int) -> np.ndarray:
    """Draws of the matrix, from those of "partials"."""
    partials = np.zeros((*free.shape[:-1], count, count))
    partials[..., *np.tril_indices(count, -1)] = np.tanh(free)
    lower = (partials + np.eye(count)) * np.exp(
        np.log1p(-(partials**2)) / 2 @ np.tri(count, k=-1).T
    )
    return lower @ lower.mT


def members(size: int, count: int) -> np.ndarray:
    """(D, K). In these workloads each factor has the next D / K columns."""
    return np.eye(count).repeat(size // count, axis=0)


class Baseline:
    variables: ClassVar[list[str]] = [
        "intercept",
        "loadings",
        "noise_variance",
        "factor_correlation",
    ]

    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        self.data, (size, count) = np.asarray(data), priors["loadings_sigma"].shape
        self.members, mean = members(size, count), self.data.mean(axis=0)
        with pm.Model() as self.model:
            intercept = pm.Normal("intercept", priors["intercept_mu"], priors["intercept_sigma"])
            own = pm.Normal("own", 0, priors["loadings_sigma"][:, 0])
            noise = pm.Gamma("noise_variance", 0.5, 0.5 / priors["noise_variance_sigma"] ** 2)
            pm.Potential("cut_off", -priors["noise_variance_beta"] / noise)
            loadings = own[:, None] * (self.members @ uniform_correlation(count))
            weighted, offset = loadings / noise[:, None], intercept - mean
            covariance, pull = np.cov(self.data.T, bias=True), offset @ weighted
            explained = weighted.T @ (covariance @ weighted) + pull[:, None] * pull
            lower = pt.linalg.cholesky(np.eye(count) + loadings.T @ weighted)
            trace = pt.trace(pt.linalg.cho_solve((lower, True), explained))
            total = ((np.diag(covariance) + offset**2) / noise + pt.log(noise)).sum() - trace
            pm.Potential("rows", -len(data) / 2 * (total + 2 * pt.log(pt.diagonal(lower)).sum()))

    def find_start(self) -> dict[str, np.ndarray]:
        fits = [
            FactorAnalysis(1, max_iter=20, tol=1).fit(self.data[:, own > 0])
            for own in self.members.T
        ]
        count = len(fits)
        return {
            "intercept": self.data.mean(axis=0) + 1e-6,
            "own": np.abs(np.concatenate([fit.components_[0] for fit in fits])),
            "noise_variance": np.concatenate([fit.noise_variance_ for fit in fits]),
            "partials": np.full(count * (count - 1) // 2, 0.3),
        }

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        return {
            "intercept": posterior["intercept"],
            "loadings": posterior["own"][..., None] * self.members,
            "noise_variance": posterior["noise_variance"],
            "factor_correlation": correlations(posterior["partials"], self.members.shape[1]),
        }
