"""Rows with any mean and covariance, or with independent columns, fitted by EM."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from pplatent._arguments import within_memory
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._numerics.student import MOST_DF, TYPICAL_DF

_MOST_STEPS = 5000


class Moments(NamedTuple):
    """By group: `mean` (G, D) and `covariance` (G, D, D). A Gaussian's `df` is infinite."""

    mean: Floats
    covariance: Floats
    df: float


class Group:
    """One group's weighted rows, with missing cells."""

    def __init__(self, values: Floats, weights: Floats) -> None:
        self.seen, self.values, self.weights = ~np.isnan(values), np.nan_to_num(values), weights
        packed = np.packbits(self.seen, axis=1)
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, firsts, self._pattern = np.unique(keys, return_index=True, return_inverse=True)
        within_memory(
            "The missing patterns", 4 * len(firsts) * values.shape[1] ** 2, "Use fewer columns."
        )
        self.together = self.seen[firsts, None, :] & self.seen[firsts, :, None]
        self._counts = self.seen.sum(axis=1)

    def read(self, mean: Floats, covariance: Floats) -> None:
        sd = np.sqrt(covariance.diagonal())
        units = np.outer(sd, sd)
        padded = np.where(self.together, covariance / units, np.eye(len(mean)))
        self._precisions = np.linalg.inv(padded) * self.together / units
        volumes = np.linalg.slogdet(padded).logabsdet[self._pattern] + 2 * self.seen @ np.log(sd)
        self._constant = -0.5 * self.weights @ (volumes + self._counts * math.log(math.tau))
        errors = (self.values - mean) * self.seen
        self._scores = errors @ self._precisions[0]
        others = np.flatnonzero(self._pattern)
        for rows in (others[span] for span in batches(len(others), units.size)):
            self._scores[rows] = np.matvec(self._precisions[self._pattern[rows]], errors[rows])
        self._distances = np.vecdot(errors, self._scores)

    def log_likelihood(self, df: float) -> float:
        """At the moments that were last read."""
        if df == math.inf:
            return float(self._constant - 0.5 * self.weights @ self._distances)
        half = self._counts / 2
        terms = gammaln(df / 2 + half) - gammaln(df / 2) - half * math.log(df / 2)
        return float(
            self._constant
            + self.weights @ (terms - (df / 2 + half) * np.log1p(self._distances / df))
        )

    def step(self, mean: Floats, covariance: Floats, df: float) -> tuple[Floats, Floats]:
        """From the moments that were last read."""
        weights, total = self.weights, self.weights.sum()
        if df < math.inf:
            weights = weights * (df + self._counts) / (df + self._distances)
        errors = self._scores @ covariance
        shift = weights @ errors / weights.sum()
        known = np.tensordot(np.bincount(self._pattern, self.weights), self._precisions, 1)
        scatter = (errors - shift).T * weights @ (errors - shift) - covariance @ known @ covariance
        return mean + shift, covariance + (scatter + scatter.T) / 2 / total


def log_likelihood(groups: list[Group], moments: Moments) -> float:
    for group, mean, covariance in zip(groups, *moments[:2], strict=True):
        group.read(mean, covariance)
    return sum(group.log_likelihood(moments.df) for group in groups)


def maximum(
    groups: list[Group], start: Moments, is_diagonal: bool = False, tolerance: float = 1e-8
) -> tuple[float, Moments]:
    """The log-likelihood there, and the moments. Student's t has one `df`, which is fitted too."""
    kept = np.eye(start.mean.shape[1]) if is_diagonal else 1.0
    moments, before = start._replace(covariance=start.covariance * kept), -math.inf
    for _ in range(_MOST_STEPS):
        value = log_likelihood(groups, moments)
        if moments.df < math.inf:
            found = minimize_scalar(
                lambda log_df: -sum(group.log_likelihood(math.exp(log_df)) for group in groups),
                bounds=(-math.log(TYPICAL_DF), math.log(MOST_DF)),
            )
            value, moments = -found.fun, moments._replace(df=math.exp(found.x))
        if not value - before > tolerance:
            break
        each = zip(groups, *moments[:2], strict=True)
        means, covariances = zip(*(g.step(m, c, moments.df) for g, m, c in each), strict=True)
        moments, before = Moments(np.array(means), np.array(covariances) * kept, moments.df), value
    return value, moments
