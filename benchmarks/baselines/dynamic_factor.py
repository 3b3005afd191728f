"""Stationary dynamic factors on pymc-extras' Kalman filter.

The data are standardised, and the priors with them. The loadings are unconstrained, as the prior
has them, and the factors are rotated after sampling.
"""

import warnings
from typing import ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc_extras.statespace.filters import StandardFilter
from statsmodels.tsa.statespace.dynamic_factor import DynamicFactor

from benchmarks.baselines.factor import matrix_t_loadings, rotations


class Baseline:
    variables: ClassVar[list[str]] = ["intercept", "loadings", "noise_variance", "transition"]

    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        self.centre, self.sd = data.mean(axis=0), data.std(axis=0)
        self.rows, sd = (data - self.centre) / self.sd, self.sd
        self.n_factors = count = len(priors["transition_mu"])
        with pm.Model() as self.model:
            intercept = pm.Normal(
                "intercept",
                (priors["intercept_mu"] - self.centre) / sd,
                priors["intercept_sigma"] / sd,
            )
            loadings = matrix_t_loadings(priors, sd)
            noise = pm.Gamma(
                "noise_variance",
                priors["noise_variance_alpha"],
                priors["noise_variance_beta"] * sd**2,
            )
            transition = pm.Normal(
                "transition", priors["transition_mu"], priors["transition_sigma"]
            )
            zero, identity = pt.zeros(count), pt.eye(count)
            start = pt.linalg.solve_discrete_lyapunov(transition, identity, method="direct")
            system = zero, start, zero.copy(), intercept, transition, loadings, identity.copy()
            rows = pt.as_tensor(self.rows)
            by_step = StandardFilter().build_graph(
                rows, *system, pt.diag(noise), identity, cov_jitter=0.0
            )[-1]
            # Lyapunov's equation has a positive definite solution only for a stable transition.
            unstable = pt.isnan(pt.linalg.cholesky(start)).any()
            pm.Potential("x", pt.switch(unstable, -np.inf, by_step.sum()))

    def find_start(self) -> dict[str, np.ndarray]:
        peer = DynamicFactor(self.rows, k_factors=self.n_factors, factor_order=1)
        with warnings.catch_warnings(action="ignore"):  # the rotation is not identified
            peer.update(peer.fit(disp=False, return_params=True))
        return {
            "intercept": np.zeros(len(self.sd)),
            "loadings": peer["design"].real,
            "noise_variance": np.diag(peer["obs_cov"].real),
            "transition": peer["transition"].real,
        }

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        wanted = None if like is None else like["loadings"] / self.sd[:, None]
        turn = rotations(posterior["loadings"], wanted)
        return {
            "intercept": self.centre + self.sd * posterior["intercept"],
            "loadings": self.sd[:, None] * (posterior["loadings"] @ turn),
            "noise_variance": self.sd**2 * posterior["noise_variance"],
            "transition": turn.mT @ posterior["transition"] @ turn,
        }
