"""Latent classes of items with four levels and flat priors in plain PyMC, the labels summed out.

Equal rows are counted once. A class's log density is linear in a row's indicators, which are zero
for a missing cell, so one matrix product serves all rows and classes.
"""

from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

_LEVELS, _STARTS, _STEPS = 4, 3, 60


class Baseline:
    variables: ClassVar[list[str]] = ["weights", "probabilities"]

    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        assert (priors["weights_a"] == 1).all() and (priors["probabilities_a"] == 1).all()
        indicators = 1.0 * (data[..., None] == np.arange(_LEVELS)).reshape(len(data), -1)
        rows, self.counts = np.unique(indicators, axis=0, return_counts=True)
        self.indicators = np.ascontiguousarray(rows.T)
        self.shape = len(priors["weights_a"]), data.shape[1], _LEVELS
        # In contrasts, the levels of one item are about uncorrelated.
        self.contrasts = np.linalg.qr(np.eye(_LEVELS) - 1 / _LEVELS)[0][:, :-1].T
        with pm.Model() as self.model:
            weights = pm.Dirichlet("weights", priors["weights_a"])
            logits = pm.Flat("free", shape=(self.shape[0] * self.shape[1], _LEVELS - 1))
            logs = pt.special.log_softmax(logits @ self.contrasts, axis=1)
            joint = logs.reshape((self.shape[0], -1)) @ self.indicators + pt.log(weights)[:, None]
            # No row is improbable enough to underflow, so the sum needs no shift.
            pm.Potential("posterior", logs.sum() + pt.log(pt.exp(joint).sum(axis=0)) @ self.counts)

    def find_start(self) -> dict[str, np.ndarray]:
        rng, best = np.random.default_rng(0), (-np.inf, {})
        for _ in range(_STARTS):
            shares = rng.dirichlet(np.ones(self.shape[0]), len(self.counts)).T
            for _ in range(_STEPS):
                sums = ((shares * self.counts) @ self.indicators.T + 1).reshape(-1, _LEVELS)
                weights = (shares @ self.counts + 1) / (self.counts.sum() + self.shape[0])
                logs = np.log(sums / sums.sum(axis=1, keepdims=True))
                joint = np.exp(logs.reshape(self.shape[0], -1) @ self.indicators) * weights[:, None]
                shares = joint / joint.sum(axis=0)
            start = {"weights": weights, "free": logs @ self.contrasts.T}
            best = max(best, (np.log(joint.sum(axis=0)) @ self.counts, start), key=lambda p: p[0])
        return best[1]

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        chances = softmax(posterior["free"] @ self.contrasts, axis=-1)
        chances = chances.reshape(*posterior["weights"].shape, -1)
        order = np.arange(self.shape[0])
        if like is not None:
            gaps = like["probabilities"][:, None] - chances.mean(axis=(0, 1))
            order = linear_sum_assignment(np.square(gaps).sum(axis=-1))[1]
        return {"weights": posterior["weights"][:, :, order], "probabilities": chances[:, :, order]}
