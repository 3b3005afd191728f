"""Users' models with several modes, whose masses and evidence are known exactly."""

from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy import special, stats

PRIOR_SD = 5.0


class Wells(NamedTuple):
    """A Gaussian prior, times a mixture of round Gaussians with `centres` (M, P)."""

    centres: np.ndarray
    widths: np.ndarray
    weights: np.ndarray

    def model(self):
        with pm.Model() as model:
            x = pm.Normal("x", 0, PRIOR_SD, shape=self.centres.shape[1])
            terms = pm.logp(pm.Normal.dist(self.centres, self.widths[:, None]), x).sum(axis=1)
            pm.Potential("wells", pm.math.logsumexp(terms + np.log(self.weights)))
        return model

    @property
    def log_masses(self):
        spread = np.hypot(PRIOR_SD, self.widths)[:, None]
        return np.log(self.weights) + stats.norm(0, spread).logpdf(self.centres).sum(axis=1)

    @property
    def masses(self):
        return special.softmax(self.log_masses)

    @property
    def log_evidence(self):
        return special.logsumexp(self.log_masses)

    def well_of(self, x):
        terms = stats.norm(self.centres, self.widths[:, None]).logpdf(x[..., None, :]).sum(axis=-1)
        return (terms + np.log(self.weights)).argmax(axis=-1)

    def standardised(self, x):
        """Draws (..., P) as standard normals, if they come from the posterior."""
        own = self.well_of(x)
        variances = 1 / (self.widths[own] ** -2 + PRIOR_SD**-2)[..., None]
        return (x - variances * self.centres[own] / self.widths[own, None] ** 2) / variances**0.5


UNEQUAL = Wells(
    np.array([np.full(10, 2.0), -2 * np.cos(np.arange(10)), 2.5 * np.sin(np.arange(10) ** 2)]),
    np.array([1.0, 0.4, 0.6]),
    np.array([0.4, 0.3, 0.3]),
)
PLANE = Wells(np.array([[-4.0, 0], [3, 3]]), np.array([0.3, 0.8]), np.array([0.35, 0.65]))
