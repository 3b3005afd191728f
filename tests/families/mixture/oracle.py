"""The Gaussian mixture in plain NumPy and SciPy. Parameters have a leading axis of draws."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
from scipy import stats
from scipy.special import logsumexp, softmax

import pplatent as ppl
from pplatent._families.mixture.summed import SummedGaussianMixture
from pplatent._model.building import build_model

KINDS = ("full", "tied", "diag", "spherical")


def clusters(n_rows=60, n_columns=3, missing=0.0, gap=6.0, seed=0):
    """Two correlated clusters of unequal size. With gaps, the last row is wholly missing."""
    rng = np.random.default_rng(seed)
    table = rng.standard_normal((n_rows, n_columns)) + 0.7 * rng.standard_normal((n_rows, 1))
    table[np.arange(n_rows) % 5 < 2] += gap
    if missing:
        table[rng.random(table.shape) < missing] = np.nan
        table[-1] = np.nan
    return table * np.linspace(1, 2, n_columns) + 3


def matrices(parameters, kind):
    """The covariances of any type as (S, K, D, D)."""
    covariances, (*batch, size) = parameters["covariances"], parameters["means"].shape
    if kind == "tied":
        covariances = covariances[:, None]
    elif kind != "full":
        covariances = covariances.reshape(*batch, -1, 1) * np.eye(size)
    return np.broadcast_to(covariances, (*batch, size, size))


def joint(parameters, kind, table):
    """log w_k + log N(observed cells | k), (S, N, K), for one table or one for each draw."""
    means, covariances, rows = parameters["means"], matrices(parameters, kind), []
    for row in np.moveaxis(table.reshape(-1, *table.shape[-2:]), 1, 0):
        seen = ~np.isnan(row[0])
        block, deviation = covariances[..., seen, :][..., seen], (row[:, None] - means)[..., seen]
        distance = (deviation * np.linalg.solve(block, deviation[..., None])[..., 0]).sum(axis=-1)
        rows.append(-0.5 * (distance + np.linalg.slogdet(2 * np.pi * block)[1]))
    return np.stack(rows, axis=1) + np.log(parameters["weights"])[:, None]


def row_log_density(parameters, kind, table):
    return logsumexp(joint(parameters, kind, table), axis=-1)


def membership(parameters, kind, table):
    return softmax(joint(parameters, kind, table), axis=-1)


def conditional(parameters, kind, row, column):
    """The weights, means and standard deviations (S, K) of one cell given the observed ones."""
    means, covariances, seen = parameters["means"], matrices(parameters, kind), ~np.isnan(row)
    cross = covariances[..., column, seen]
    slopes = np.linalg.solve(covariances[..., seen, :][..., seen], cross[..., None])[..., 0]
    return (
        membership(parameters, kind, row[None])[:, 0],
        means[..., column] + (slopes * (row - means)[..., seen]).sum(axis=-1),
        np.sqrt(covariances[..., column, column] - (slopes * cross).sum(axis=-1)),
    )


@dataclass
class Mixture:
    """A fixed conjugate prior that differs between components, and data from it."""

    kind: str
    missing: np.ndarray
    n_components: int = 3

    def __post_init__(self):
        count, size = self.n_components, self.missing.shape[1]
        steps = np.arange(count)
        self.a = 3.0 + steps
        self.mu = 0.5 * steps[:, None] + np.arange(size)
        self.sigma = 0.6 + 0.1 * steps[:, None] + 0.1 * np.arange(size)
        scale = 4 * (np.eye(size) + 1) * np.outer(*[np.linspace(1, 1.5, size)] * 2)
        self.freedom, self.scale = {
            "full": (9.5 + steps, scale * (1 + 0.2 * steps[:, None, None])),
            "tied": (np.array(9.5), scale),
            "diag": (np.outer(9.5 + steps, np.ones(size)), np.outer(1 + steps / 5, np.diag(scale))),
            "spherical": (9.5 + steps, 8.0 + steps),
        }[self.kind]
        self.dense = self.kind in ("full", "tied")

    def priors(self, extra_freedom=0.0):
        freedom = self.freedom + extra_freedom
        return {
            "weights": pm.Dirichlet.dist(self.a),
            "means": pm.Normal.dist(self.mu, self.sigma),
            "covariances": ppl.distributions.InverseWishart.dist(freedom, self.scale)
            if self.dense
            else pm.InverseGamma.dist(freedom / 2, self.scale / 2),
        }

    def model(self, table, extra_freedom=0.0, **options):
        priors = self.priors(extra_freedom)
        return ppl.gaussian_mixture(table, self.n_components, self.kind, priors=priors, **options)

    def _covariance_priors(self):
        if not self.dense:
            pairs = np.broadcast(self.freedom / 2, self.scale / 2)
            return [stats.invgamma(alpha, scale=beta) for alpha, beta in pairs]
        scales = self.scale.reshape(-1, *self.scale.shape[-2:])
        return [stats.invwishart(nu, scale) for nu, scale in zip(self.freedom.ravel(), scales)]

    def parameters(self, rng, size):
        blocks = [prior.rvs(size, random_state=rng) for prior in self._covariance_priors()]
        blocks = np.stack([block.reshape(size, -1) for block in blocks], axis=1)
        return {
            "weights": rng.dirichlet(self.a, size),
            "means": rng.normal(self.mu, self.sigma, (size, *self.mu.shape)),
            "covariances": blocks.reshape(size, *self.scale.shape),
        }

    def log_prior(self, weights, means, covariances):
        """At one point."""
        priors = self._covariance_priors()
        blocks = covariances.reshape(len(priors), *(self.scale.shape[-2:] if self.dense else ()))
        total = stats.dirichlet.logpdf(weights, self.a)
        total += stats.norm.logpdf(means, self.mu, self.sigma).sum()
        return total + sum(prior.logpdf(block) for prior, block in zip(priors, blocks))

    def data(self, rng, parameters):
        weights, (n_rows, size) = parameters["weights"], self.missing.shape
        edges = weights.cumsum(axis=1)[:, None, :-1]
        labels = (edges < rng.random((len(weights), n_rows, 1))).sum(axis=-1)
        chosen = np.arange(len(weights))[:, None], labels
        roots = np.linalg.cholesky(matrices(parameters, self.kind))[chosen]
        noise = roots @ rng.standard_normal((len(weights), n_rows, size, 1))
        return np.where(self.missing, np.nan, parameters["means"][chosen] + noise[..., 0])

    def summaries(self, parameters):
        return []

    def log_likelihood(self, parameters, data):
        return row_log_density(parameters, self.kind, data).sum(axis=1)


@dataclass
class Hierarchical(Mixture):
    """A prior of the default's kind with fixed numbers, drawn by rejection."""

    def __post_init__(self):
        size, self.dense = self.missing.shape[1], self.kind in ("full", "tied")
        width = size if self.dense else 1
        self.a, self.mu = np.full(self.n_components, 3.0), np.arange(size) / 2
        self.cov = np.eye(size) + self.dense
        self.df, self.hyper_df = 2 * width + 2.0, 2 * width + 1.0
        self.floor, self.hyper_scale = np.diag(np.linspace(0.5, 0.25, width)), np.eye(width) + 0.5
        self.blocks = {"tied": (1, 1), "diag": (self.n_components, size)}.get(
            self.kind, (self.n_components, 1)
        )
        self.shape = Mixture(self.kind, self.missing, self.n_components).scale.shape

    def model(self, table, extra_freedom=0.0, explicit_latents=False):
        options = {"n_components": self.n_components, "covariance_type": self.kind}
        family = SummedGaussianMixture.family_for(
            table, None, options | {"explicit_latents": explicit_latents}
        )
        rows, width = (self.n_components, len(self.mu)), len(self.floor)
        spread = {"cov": np.broadcast_to(self.cov, (*rows, width))} if self.dense else {}
        family.given_prior = {
            "weights": {"a": self.a},
            "means": {"mu": np.broadcast_to(self.mu, rows)} | (spread or {"sigma": np.ones(rows)}),
            "covariances": {
                "df": np.array(self.df),
                "floor": np.broadcast_to(self.floor.squeeze(), self.shape),
                "hyper_df": np.array(self.hyper_df + extra_freedom),
                "hyper_scale": np.broadcast_to(self.hyper_scale.squeeze(), self.shape),
            },
        }
        return build_model(family, None)

    def _candidates(self, rng, size, shared):
        """Covariances (size, G, C, C) without the floor, and the chance that it keeps each set."""
        count, width = self.blocks[0], len(self.floor)

        def gram(root, freedom, number):
            columns = root @ rng.standard_normal((size, number, width, int(freedom)))
            return columns @ columns.mT

        scales = gram(np.linalg.cholesky(self.hyper_scale), self.hyper_df, 1 if shared else count)
        precisions = gram(np.linalg.cholesky(np.linalg.inv(scales)), self.df, count)
        return np.linalg.inv(precisions), np.exp(-(precisions * self.floor).sum(axis=(1, 2, 3)) / 2)

    def _kept(self, rng, size, shared):
        kept = []
        while sum(map(len, kept)) < size:
            covariances, chance = self._candidates(rng, size + 8, shared)
            kept.append(covariances[rng.random(len(chance)) < chance])
        return np.concatenate(kept)[:size]

    def parameters(self, rng, size):
        count = size * self.blocks[1]
        shared = rng.random((count, 1, 1, 1)) < 0.5
        drawn = np.where(shared, self._kept(rng, count, True), self._kept(rng, count, False))
        drawn = drawn.reshape(size, self.blocks[1], *drawn.shape[1:]).swapaxes(1, 2)
        return {
            "weights": rng.dirichlet(self.a, size),
            "means": rng.multivariate_normal(self.mu, self.cov, (size, self.n_components)),
            "covariances": drawn.reshape(size, *self.shape),
        }

    def summaries(self, parameters):
        """Sharing a scale makes the components' volumes alike."""
        volumes = np.linalg.slogdet(matrices(parameters, self.kind)).logabsdet
        return [volumes.sum(axis=1), np.ptp(volumes, axis=1)]
