"""A tiny mixture's posterior, summed over every labelling. Written without pplatent's kernels."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
from scipy import special, stats

import pplatent as ppl


@dataclass(frozen=True)
class Enumerated:
    """Means are Normal(0, spread), and covariances InverseWishart(nu, scale I)."""

    rows: np.ndarray
    count: int
    spread: float
    nu: float
    scale: float
    concentration: float = 1.0

    def model(self, kind="full", **replaced):
        size = self.rows.shape[1]
        assert kind == "full" or size == 1
        covariances = (
            ppl.distributions.InverseWishart.dist(self.nu, self.scale * np.eye(size))
            if kind == "full"
            else pm.InverseGamma.dist(self.nu / 2, self.scale / 2)
        )
        priors = {
            "weights": pm.Dirichlet.dist(np.full(self.count, self.concentration)),
            "means": pm.Normal.dist(0, self.spread),
            "covariances": covariances,
        }
        return ppl.gaussian_mixture(self.rows, self.count, kind, priors=priors | replaced)

    def _of_subset(self, own):
        """The covariance is integrated in closed form, and the mean on a grid."""
        n, size = own.shape
        axis = np.linspace(-5 * self.spread, 5 * self.spread, 3001 if size == 1 else 241)
        means = np.stack(np.meshgrid(*[axis] * size), axis=-1).reshape(-1, 1, size)
        scatter = self.scale * np.eye(size) + (own - means).mT @ (own - means)
        logs = stats.norm(0, self.spread).logpdf(means).sum(axis=(1, 2))
        logs -= (self.nu + n) / 2 * np.linalg.slogdet(scatter)[1]
        gammas = special.multigammaln(np.array([self.nu + n, self.nu]) / 2, size) @ [1, -1]
        constant = gammas + size * (self.nu * np.log(self.scale) - n * np.log(np.pi)) / 2
        return constant + special.logsumexp(logs) + size * np.log(axis[1] - axis[0])

    @cached_property
    def labellings(self):
        return np.array(list(itertools.product(range(self.count), repeat=len(self.rows))))

    @cached_property
    def log_joints(self):
        n, a = len(self.rows), self.concentration
        subsets = np.array(list(itertools.product([False, True], repeat=n)))
        terms = np.array([self._of_subset(self.rows[own]) for own in subsets])
        terms += special.gammaln(a + subsets.sum(axis=1)) - special.gammaln(a)
        numbers = [(self.labellings == k) @ 2 ** np.arange(n)[::-1] for k in range(self.count)]
        total = special.gammaln(self.count * a) - special.gammaln(self.count * a + n)
        return total + terms[numbers].sum(axis=0)

    @property
    def log_evidence(self):
        return special.logsumexp(self.log_joints)

    @property
    def together(self):
        same = self.labellings[:, :, None] == self.labellings[:, None]
        return np.tensordot(special.softmax(self.log_joints), same, 1)


# Two components for three clumps: the middle one joins either neighbour, and seldom changes sides.
THREE_CLUMPS = Enumerated(
    np.array([-4.1, -4, -3.9, -4.05, -0.05, 0, 0.1, -0.1, 4.25, 4.3, 4.4, 4.35])[:, None],
    2,
    4,
    2,
    0.05,
)
