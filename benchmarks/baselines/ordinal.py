"""Probit items in plain PyMC.

One factor is summed out on 41 Gauss-Hermite nodes, with repeated rows condensed and each level's
probability worked out once. Several factors are variables of the model.
"""

from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import ndtri

from benchmarks.baselines.confirmatory import correlations, members, uniform_correlation
from benchmarks.baselines.factor import matrix_t

_NODES, _FAR = 41, 40.0


def _above(x):
    return pt.erfc(x / np.sqrt(2)) / 2


class Baseline:
    """The items are numbered from 1, and all have the same levels."""

    variables: ClassVar[list[str]] = ["loadings", "thresholds"]

    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        self.codes, (size, self.count) = np.asarray(data) - 1, priors["loadings_sigma"].shape
        self.n_cuts, self.members = int(np.nanmax(self.codes)), members(size, self.count)
        with pm.Model() as self.model:
            steps = pm.Flat("steps", shape=(size, self.n_cuts))
            cuts = (
                pt.concatenate([steps[:, :1], pt.exp(steps[:, 1:])], axis=1) @ np.tri(self.n_cuts).T
            )
            pm.Potential("gaps", steps[:, 1:].sum())
            pm.Potential("cuts", -((cuts.ravel() / priors["thresholds_sigma"]) ** 2).sum() / 2)
            far = np.full((size, 1), _FAR)
            bounds = pt.concatenate([-far, cuts, far], axis=1)
            rows = self._summed_out if self.count == 1 else self._explicit
            pm.Potential("rows", rows(bounds, priors))

    def _summed_out(self, bounds, priors):
        loadings = pm.Flat("loadings", shape=priors["loadings_sigma"].shape)
        matrix_t(loadings, priors, np.ones(len(self.members)))
        nodes, weights = hermegauss(_NODES)
        rows, counts = np.unique(np.nan_to_num(self.codes, nan=-1), axis=0, return_counts=True)
        chosen = (rows[..., None] == np.arange(self.n_cuts + 1)).reshape(len(rows), -1) * 1.0
        above = _above(bounds[..., None] - loadings[..., None] * nodes)
        logs = pt.log(pt.maximum(above[:, :-1] - above[:, 1:], 1e-30)).reshape((-1, _NODES))
        return counts @ pt.log(pt.exp(chosen @ logs) @ weights)

    def _explicit(self, bounds, priors):
        own = pm.Normal("own", 0, priors["loadings_sigma"][:, 0])
        white = pm.Normal("white", shape=(self.count, len(self.codes)))
        eta = own[:, None] * (self.members @ uniform_correlation(self.count) @ white)
        d, n = np.nonzero(~np.isnan(self.codes.T))
        below = d * (self.n_cuts + 2) + self.codes[n, d].astype(int)
        eta, bounds = eta.ravel()[d * len(self.codes) + n], bounds.ravel()
        return pt.log(_above(bounds[below] - eta) - _above(bounds[below + 1] - eta) + 1e-300).sum()

    def find_start(self) -> dict[str, np.ndarray]:
        """From the principal axis of each factor's items, and the margins."""
        scores = np.nan_to_num((self.codes - np.nanmean(self.codes, 0)) / np.nanstd(self.codes, 0))
        axes = [
            np.linalg.svd(scores[:, own > 0], full_matrices=False)[2][0] for own in self.members.T
        ]
        own = np.concatenate([2 * axis * np.sign(axis[0]) for axis in axes])
        below = (self.codes[..., None] <= np.arange(self.n_cuts)).sum(axis=0)
        cuts = (
            ndtri(below / np.isfinite(self.codes).sum(axis=0)[:, None]) * np.hypot(1, own)[:, None]
        )
        start = {"steps": np.hstack([cuts[:, :1], np.log(np.diff(cuts))])}
        if self.count == 1:
            return start | {"loadings": own[:, None]}
        white = (scores @ (own[:, None] * self.members)).T
        partials = np.full(self.count * (self.count - 1) // 2, 0.01)
        return start | {"own": own, "partials": partials, "white": white / white.std() + 1e-3}

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        steps = posterior["steps"]
        cuts = np.concatenate([steps[..., :1], np.exp(steps[..., 1:])], axis=-1).cumsum(axis=-1)
        found = {"thresholds": cuts.reshape(*steps.shape[:2], -1)}
        if self.count == 1:
            return found | {"loadings": posterior["loadings"]}
        return found | {
            "loadings": posterior["own"][..., None] * self.members,
            "factor_correlation": correlations(posterior["partials"], self.count),
        }
