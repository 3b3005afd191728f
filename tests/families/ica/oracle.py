"""ICA by SciPy's densities and dense algebra. Of pplatent's numbers it takes only the mixtures'."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
from scipy import special, stats

import pplatent as ppl
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.priors.reciprocal_wald import ReciprocalWald
from pplatent._families.ica.shapes import SHAPES


@dataclass
class Pair:
    """Two Gaussians at -centre and centre, of variance one in all."""

    centre: float

    def logpdf(self, s):
        sd = np.sqrt(1 - self.centre**2)
        return np.logaddexp(*(stats.norm.logpdf(t, self.centre, sd) for t in (s, -s))) - np.log(2)

    def cdf(self, s):
        sd = np.sqrt(1 - self.centre**2)
        return (stats.norm.cdf(s, self.centre, sd) + stats.norm.cdf(s, -self.centre, sd)) / 2

    def rvs(self, size, random_state):
        centres = random_state.choice([-self.centre, self.centre], size)
        return random_state.normal(centres, np.sqrt(1 - self.centre**2))


DENSITIES = {
    "student_t": stats.t(3),
    "laplace": stats.laplace(),
    "sech": stats.hypsecant(),
    "logistic": stats.logistic(),
    "gaussian": stats.norm(),
    "flat_top": Pair(0.7),
    "quartic": stats.gennorm(4, scale=np.sqrt(2)),
    "bimodal": Pair(0.9),
}


def separable(length, names, size=None, noise=0.0, missing=0.0, seed=0):
    """Rows and their mixing matrix. `noise` is a standard deviation."""
    rng, count = np.random.default_rng(seed), len(names)
    size = size or count
    mixing = 1.5 * np.eye(count)[np.arange(size) % count] + rng.uniform(-0.6, 0.6, (size, count))
    sources = np.column_stack([DENSITIES[name].rvs(length, random_state=rng) for name in names])
    table = np.arange(size) + sources @ mixing.T + noise * rng.standard_normal((length, size))
    if missing:
        table[rng.random(table.shape) < missing] = np.nan
        table[-1] = np.nan
    return table, mixing


def sources(draws, table):
    """Of the noise-free model, (S, N, K)."""
    return (table - draws["intercept"][:, None]) @ np.linalg.pinv(draws["mixing"]).mT


def completed(mixing):
    """Made square by orthonormal directions across its columns."""
    return np.concatenate([mixing, np.linalg.svd(mixing)[0][..., mixing.shape[-1] :]], axis=-1)


def noise_free_density(draws, table, names):
    """(S, N). A residual is more sources, which are Gaussian."""
    square, count = completed(draws["mixing"]), len(names)
    solved = np.linalg.solve(square, (table - draws["intercept"][:, None]).mT)
    density = sum(DENSITIES[name].logpdf(solved[:, k]) for k, name in enumerate(names))
    if "noise_variance" in draws:
        sd = np.sqrt(draws["noise_variance"])[:, None, None]
        density += stats.norm.logpdf(solved[:, count:], 0, sd).sum(axis=1)
    return density - np.linalg.slogdet(square).logabsdet[:, None]


def states(names):
    """Weights, means and standard deviations, each (states, K)."""
    mixtures = [SHAPES[name].mixture for name in names]
    each = itertools.product(*(zip(m.weights, m.means, m.sds) for m in mixtures))
    return np.array(list(each)).transpose(2, 0, 1)


def given_each_state(draws, table, names):
    """log p(row, state) (S, N, M), and the sources' means (S, N, M, K) and covariances.

    `table` is (N, D), or (S, N, D) with the same cells missing in all.
    """
    weights, means, sds = states(names)
    deviations, prior = (
        table - draws["intercept"][:, None],
        sds[..., None] ** 2 * np.eye(len(names)),
    )
    parts = []
    for row in deviations.swapaxes(0, 1):
        seen = np.isfinite(row[0])
        mixing, noise = draws["mixing"][:, None, seen], draws["noise_variance"][:, None, None, seen]
        covariance = mixing @ prior @ mixing.mT + noise * np.eye(seen.sum())
        residual, precision = (
            row[:, None, seen] - np.matvec(mixing, means),
            np.linalg.inv(covariance),
        )
        distance = np.vecdot(residual, np.matvec(precision, residual))
        volume = np.linalg.slogdet(2 * np.pi * covariance).logabsdet
        gain = prior @ mixing.mT @ precision
        joint = np.log(weights).sum(axis=1) - (distance + volume) / 2
        parts.append((joint, means + np.matvec(gain, residual), prior - gain @ mixing @ prior))
    return [np.stack(part, axis=1) for part in zip(*parts)]


def noisy_density(draws, table, names):
    return special.logsumexp(given_each_state(draws, table, names)[0], axis=-1)


def noisy_mixtures(draws, table, names, matrices):
    """Weights, means and variances (S, N, M, any) of `matrices` (S, any, K) times the sources."""
    joint, means, covariances = given_each_state(draws, table, names)
    matrices = matrices[:, None, None]
    weights = special.softmax(joint, axis=-1)[..., None] / len(joint)
    return weights, np.matvec(matrices, means), np.vecdot(matrices @ covariances, matrices)


def mean_and_sd(weights, means, variances):
    mean = (weights * means).sum(axis=(0, 2))
    return mean, np.sqrt((weights * ((means - mean[:, None]) ** 2 + variances)).sum(axis=(0, 2)))


class Mixed:
    """A generative model with fixed priors, for tables whose `missing` cells are given."""

    def __init__(self, names, missing, noise=False, symmetric=True):
        self.names, self.missing, self.noise = names, missing, noise
        size, count = missing.shape[1], len(names)
        self.intercept = np.linspace(-1, 1, size), np.linspace(0.5, 1.5, size)
        sigma = np.linspace(0.8, 1.3, size)[:, None] * np.ones(count)
        self.mixing = np.zeros((size, count)), sigma
        if not symmetric:
            self.mixing = 0.7 * np.eye(size, count) - 0.2, sigma * np.linspace(1, 0.6, count)
        self.noise_variance = None
        if noise:
            self.noise_variance = np.linspace(3, 4, size), np.linspace(1, 3, size)
        elif count < size:
            self.noise_variance = np.array(3.0), np.array(1.0)

    def priors(self, extra_freedom=0):
        given = {name: pm.Normal.dist(*getattr(self, name)) for name in ("intercept", "mixing")}
        if self.noise_variance is not None:
            alpha, beta = self.noise_variance
            given["noise_variance"] = pm.InverseGamma.dist(alpha + extra_freedom / 2, beta)
        return given

    def model(self, table, extra_freedom=0, **options):
        options = {"priors": self.priors(extra_freedom)} | options
        return ppl.ica(table, len(self.names), self.names, self.noise, **options)

    def parameters(self, rng, size):
        drawn = {
            name: rng.normal(mean, sigma, (size, *mean.shape))
            for name, (mean, sigma) in (("intercept", self.intercept), ("mixing", self.mixing))
        }
        if self.noise_variance is not None:
            alpha, beta = self.noise_variance
            drawn["noise_variance"] = beta / rng.gamma(alpha, size=(size, *alpha.shape))
        return drawn

    def log_prior(self, draws):
        terms = [stats.norm.logpdf(draws[n], *getattr(self, n)) for n in ("intercept", "mixing")]
        if self.noise_variance is not None:
            alpha, beta = self.noise_variance
            terms.append(stats.invgamma.logpdf(draws["noise_variance"], alpha, scale=beta))
        return sum(term.reshape(len(term), -1).sum(axis=1) for term in terms)

    def data(self, rng, parameters):
        mixing = parameters["mixing"]
        shape = len(mixing), len(self.missing)
        if self.noise:
            weights, means, sds = self._states
            chosen = rng.choice(len(weights), shape, p=weights.prod(axis=1))
            drawn = rng.normal(means[chosen], sds[chosen])
        else:
            drawn = np.stack([DENSITIES[n].rvs(shape, random_state=rng) for n in self.names], -1)
        table = parameters["intercept"][:, None] + drawn @ mixing.mT
        if self.noise_variance is not None:
            errors = rng.standard_normal(table.shape)
            if not self.noise:
                errors -= errors @ mixing @ np.linalg.pinv(mixing)
            table += np.sqrt(parameters["noise_variance"]).reshape(len(table), 1, -1) * errors
        return np.where(self.missing, np.nan, table)

    @cached_property
    def _states(self):
        return states(self.names)

    def row_log_density(self, parameters, table):
        return (noisy_density if self.noise else noise_free_density)(parameters, table, self.names)

    def log_likelihood(self, parameters, table):
        return self.row_log_density(parameters, table).sum(axis=1)

    def summaries(self, parameters):
        return [parameters["mixing"].mT @ parameters["mixing"]]


class ScalesLearned(Mixed):
    """The same with priors of the default kinds, for fewer sources than columns."""

    def __init__(self, names, missing, noise=False):
        super().__init__(names, missing, noise)
        self.nu, self.sigma = len(names) + 3.0, 2 * (self.mixing[1] if noise else 1.0)
        self.sigma = np.broadcast_to(self.sigma, self.mixing[1].shape)
        self.noise_sd, self.cut_off = np.linspace(0.6, 1.2, missing.shape[1]), 0.02
        if noise:
            self.noise_variance = np.full(missing.shape[1], -0.5), np.array(self.cut_off)

    @property
    def _noises(self):
        root = np.sqrt(2 * self.cut_off)
        return stats.geninvgauss(0.5, root / self.noise_sd, scale=root * self.noise_sd)

    def priors(self, extra_freedom=0):
        given = {"intercept": pm.Normal.dist(*self.intercept)}
        given["mixing"] = MatrixT.dist(self.nu + extra_freedom, self.sigma)
        if self.noise:
            return given | {"noise_variance": ReciprocalWald.dist(self.noise_sd, self.cut_off)}
        return super().priors() | given

    def parameters(self, rng, size):
        plain = Mixed(self.names, self.missing, self.noise).parameters(rng, size)
        count = len(self.names)
        covariances = stats.invwishart(self.nu, np.eye(count)).rvs(size, rng)
        roots = np.linalg.cholesky(covariances.reshape(size, count, count))
        plain["mixing"] = self.sigma * (rng.standard_normal(plain["mixing"].shape) @ roots.mT)
        if self.noise:
            plain["noise_variance"] = self._noises.rvs((size, len(self.noise_sd)), rng)
        return plain

    def log_prior(self, draws):
        """A matrix t's density is p(A | I) p(I) / p(I | A), at the covariance I of its rows."""
        scaled, identity = draws["mixing"] / self.sigma, np.eye(len(self.names))
        freedom = self.nu + len(self.sigma)
        after = [stats.invwishart.logpdf(identity, freedom, identity + v.T @ v) for v in scaled]
        total = stats.norm.logpdf(draws["mixing"], 0, self.sigma).sum(axis=(1, 2)) - after
        total += stats.invwishart.logpdf(identity, self.nu, identity)
        total += stats.norm.logpdf(draws["intercept"], *self.intercept).sum(axis=1)
        if self.noise:
            return total + self._noises.logpdf(draws["noise_variance"]).sum(axis=1)
        alpha, beta = self.noise_variance
        return total + stats.invgamma.logpdf(draws["noise_variance"], alpha, scale=beta)
