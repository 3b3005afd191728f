"""Factor models by dense Gaussian algebra, sharing no arithmetic with pplatent."""

import numpy as np
import pymc as pm
from scipy import stats

import pplatent as ppl
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.priors.reciprocal_wald import ReciprocalWald

KINDS = ["ppca", "factor_analysis"]


def build(kind, *arguments, **options):
    return getattr(ppl, kind)(*arguments, **options)


def simple_structure(size, count):
    """Each column loads 0.7 to 1.1 on one factor in turn, and 0.15 on the next."""
    own = np.eye(count)[np.arange(size) % count]
    return own * np.linspace(1.1, 0.7, size)[:, None] + 0.15 * np.roll(own, 1, axis=1)


def rows(length=80, size=6, count=2, *, loadings=None, noise=0.5, missing=0.0, seed=0):
    """`noise` is a standard deviation. With missing cells, the last row is wholly missing."""
    rng = np.random.default_rng(seed)
    loadings = simple_structure(size, count) if loadings is None else loadings
    size, count = loadings.shape
    table = rng.standard_normal((length, count)) @ loadings.T + np.arange(size)
    table += noise * rng.standard_normal((length, size))
    if missing:
        table[rng.random(table.shape) < missing] = np.nan
        table[-1] = np.nan
    return table


def common(draws):
    return draws["loadings"] @ draws["loadings"].mT


def covariance(draws):
    shared = common(draws)
    return shared + draws["noise_variance"].reshape(len(shared), -1, 1) * np.eye(shared.shape[-1])


def row_log_density(draws, table):
    """(S, N). `table` is (N, D), or (S, N, D) with the same cells missing in all."""
    covariances = covariance(draws)
    deviations = table - draws["intercept"][:, None]
    patterns, which = np.unique(np.isfinite(deviations[0]), axis=0, return_inverse=True)
    density = np.zeros(deviations.shape[:2])
    for index, seen in enumerate(patterns):
        block, own = covariances[:, seen][..., seen], deviations[:, which == index][..., seen]
        distances = (own * np.linalg.solve(block, own.mT).mT).sum(axis=-1)
        volumes = np.linalg.slogdet(2 * np.pi * block)[1][:, None]
        density[:, which == index] = -0.5 * (distances + volumes)
    return density


def conditioned(draws, table, wanted):
    """Means and variances (S, N, any) of the "scores", the "signal" or the "cells", given a row."""
    full, shared, loadings = covariance(draws), common(draws), draws["loadings"]
    centre, own, cross = {
        "scores": (0.0, np.eye(loadings.shape[-1]), loadings.mT),
        "signal": (draws["intercept"], shared, shared),
        "cells": (draws["intercept"], full, full),
    }[wanted]
    means, variances = [], []
    for row in table:
        seen = np.isfinite(row)
        gain = np.linalg.solve(full[:, seen][..., seen], cross[..., seen].mT).mT
        means.append(centre + np.einsum("sij,sj->si", gain, (row - draws["intercept"])[:, seen]))
        variances.append(np.einsum("sii->si", own - gain @ cross[..., seen].mT))
    return np.stack(means, axis=1), np.stack(variances, axis=1)


def invariants(result):
    """A result's posterior in terms that no rotation changes, so that alignment has no say."""
    posterior, other = result["posterior"].to_dataset(), result.copy()
    loadings = posterior["loadings"].values
    kept = posterior[["intercept", "noise_variance"]]
    other["posterior"] = kept.assign(common=(("chain", "draw", "i", "j"), loadings @ loadings.mT))
    return other


class Factors:
    """A model with every prior fixed, which is Geweke's simulator too."""

    def __init__(self, kind, missing, count=2, symmetric=True):
        self.kind, self.missing, self.count = kind, missing, count
        size = missing.shape[1]
        self.intercept = np.linspace(-1, 2, size), np.linspace(0.4, 0.7, size)
        sigma = np.linspace(0.5, 0.9, size)[:, None] * np.ones(count)
        self.loadings = np.zeros_like(sigma), sigma
        if not symmetric:
            self.loadings = 0.5 * simple_structure(size, count), sigma * np.linspace(1, 0.5, count)
        self.noise = 4.0, np.array(6.0) if kind == "ppca" else np.linspace(4, 8, size)

    def model(self, table, extra_freedom=0, **options):
        priors = {
            "intercept": pm.Normal.dist(*self.intercept),
            "loadings": pm.Normal.dist(*self.loadings),
            "noise_variance": pm.InverseGamma.dist(
                self.noise[0] + extra_freedom / 2, self.noise[1]
            ),
        }
        return build(self.kind, table, self.count, priors=priors, **options)

    def parameters(self, rng, size):
        alpha, beta = self.noise
        return {
            "intercept": rng.normal(*self.intercept, (size, *self.intercept[0].shape)),
            "loadings": rng.normal(*self.loadings, (size, *self.loadings[0].shape)),
            "noise_variance": beta / rng.gamma(alpha, size=(size, *beta.shape)),
        }

    def data(self, rng, parameters):
        lower = np.linalg.cholesky(covariance(parameters))
        white = rng.standard_normal((len(lower), *self.missing.shape))
        return np.where(self.missing, np.nan, parameters["intercept"][:, None] + white @ lower.mT)

    def log_likelihood(self, parameters, data):
        return row_log_density(parameters, data).sum(axis=1)

    def summaries(self, parameters):
        """The loadings' overall size and volume, which a wrong Jacobian would change."""
        loadings = parameters["loadings"] / self.loadings[1]
        return [common(parameters), np.linalg.eigvalsh(loadings.mT @ loadings)]

    def log_prior(self, parameters):
        terms = (
            stats.norm.logpdf(parameters["intercept"], *self.intercept),
            stats.norm.logpdf(parameters["loadings"], *self.loadings),
            stats.invgamma.logpdf(parameters["noise_variance"], self.noise[0], 0, self.noise[1]),
        )
        return sum(term.reshape(len(term), -1).sum(axis=1) for term in terms)


class Learned(Factors):
    """Priors of the default kinds. The loadings' hierarchy is drawn level by level."""

    def __init__(self, kind, missing, count=2, nu=4.5, beta=0.01):
        super().__init__(kind, missing, count)
        size = missing.shape[1]
        self.nu, self.cut_off = nu, beta
        self.noise_sd = np.array(1.0) if kind == "ppca" else np.linspace(0.7, 1.3, size)

    def model(self, table, extra_freedom=0, wider=1.0, **options):
        priors = {
            "intercept": pm.Normal.dist(*self.intercept),
            "loadings": MatrixT.dist(self.nu + extra_freedom, self.loadings[1]),
            "noise_variance": ReciprocalWald.dist(wider * self.noise_sd, self.cut_off),
        }
        return build(self.kind, table, self.count, priors=priors, **options)

    @property
    def noise_prior(self):
        middle = self.noise_sd * np.sqrt(2 * self.cut_off)
        return stats.geninvgauss(0.5, middle / self.noise_sd**2, scale=middle)

    def parameters(self, rng, size):
        drawn = super().parameters(rng, size)
        scales = stats.invwishart(self.nu, np.eye(self.count)).rvs(size, random_state=rng)
        return drawn | {
            "loadings": drawn["loadings"] @ np.linalg.cholesky(scales).mT,
            "noise_variance": self.noise_prior.rvs((size, *self.noise_sd.shape), random_state=rng),
        }
