"""Two classes over counts and levels, which a covariate predicts, written without pplatent."""

import dataclasses

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pplatent as ppl

COLUMNS = ["visits", "spend", "colour"]
COLOURS = ["blue", "green", "red"]
KINDS = {"visits": "poisson", "spend": "negative_binomial"}
# Spending is often past the counts that have a bin of their own.
MEAN_RATES = np.array([3.0, 30.0])


def labelled(table):
    frame = pd.DataFrame(table, columns=COLUMNS)
    frame["colour"] = pd.Categorical.from_codes(frame["colour"].fillna(-1).astype(int), COLOURS)
    return frame


@dataclasses.dataclass
class Survey:
    """With `ages`, the class follows those; without, it has fixed weights."""

    missing: np.ndarray
    ages: np.ndarray | None = None
    rate_shape: float = 3.0
    dispersion_shape: float = 2.0
    coefficient_sd: tuple = (1.0, 0.5)

    def model(self, table, **options):
        priors = {
            "rates": pm.Gamma.dist(self.rate_shape, 3 / MEAN_RATES),
            "dispersion": pm.Gamma.dist(self.dispersion_shape, 4),
            "probabilities": ppl.distributions.Dirichlets.dist(2, [1, 1, 1]),
        }
        if self.ages is None:
            priors["weights"] = pm.Dirichlet.dist([3, 3])
        else:
            priors["coefficients"] = pm.Normal.dist(0, self.coefficient_sd)
            options["covariates"] = pd.DataFrame({"age": self.ages})
        return ppl.mixture(labelled(table), 2, KINDS, priors=priors, **options)

    def accepts(self, table):
        return np.ma.masked_invalid(table)[:, :2].std(axis=0).all()

    def parameters(self, rng, size):
        drawn = {
            "rates": rng.gamma(3, MEAN_RATES / 3, (size, 2, 2)),
            "dispersion": rng.gamma(2, 1 / 4, (size, 2, 1)),
            "probabilities": rng.dirichlet([2] * 3, (size, 2)),
        }
        if self.ages is None:
            return {"weights": rng.dirichlet([3, 3], size)} | drawn
        free = rng.normal(0, (1.0, 0.5), (size, 2, 2))
        return drawn | {"coefficients": free - free.mean(axis=1, keepdims=True)}

    def chances(self, drawn):
        """(S, N, K)"""
        if self.ages is None:
            return np.repeat(drawn["weights"][:, None], len(self.missing), axis=1)
        intercepts, slopes = np.moveaxis(drawn["coefficients"][:, None], -1, 0)
        return special.softmax(intercepts + slopes * self.ages[:, None], axis=-1)

    def data(self, rng, drawn):
        firsts = self.chances(drawn)[..., 0]
        at = np.arange(len(firsts))[:, None], 1 * (rng.random(firsts.shape) > firsts)
        rates, size = drawn["rates"][at], 1 / drawn["dispersion"][at][..., 0]
        below = drawn["probabilities"][at][..., :2].cumsum(axis=-1)
        columns = [
            rng.poisson(rates[..., 0]),
            rng.negative_binomial(size, size / (size + rates[..., 1])),
            (rng.random((*firsts.shape, 1)) > below).sum(axis=-1),
        ]
        return np.where(self.missing, np.nan, np.dstack(columns))

    def log_joint(self, drawn, tables):
        """(S, N, K)"""
        tables = np.broadcast_to(tables, (len(drawn["rates"]), *tables.shape[-2:]))
        visits, spend, colour = np.moveaxis(np.nan_to_num(tables)[..., None], 2, 0)
        rates, size = drawn["rates"][:, None], 1 / drawn["dispersion"][:, None, :, 0]
        terms = [
            stats.poisson.logpmf(visits, rates[..., 0]),
            stats.nbinom.logpmf(spend, size, size / (size + rates[..., 1])),
            np.log(np.take_along_axis(drawn["probabilities"].mT, colour.astype(int), axis=1)),
        ]
        seen = np.moveaxis(np.isfinite(tables)[..., None], 2, 0)
        return np.log(self.chances(drawn)) + np.where(seen, terms, 0).sum(axis=0)

    def log_likelihood(self, drawn, tables):
        return special.logsumexp(self.log_joint(drawn, tables), axis=-1).sum(axis=-1)

    def summaries(self, drawn):
        return [drawn["rates"].max(axis=1), self.chances(drawn).max(axis=2).mean(axis=1)]


def survey(length=400, covariates=True, missing=0.1, seed=0):
    """The model, and a table from two classes that lie well apart."""
    rng = np.random.default_rng(seed)
    ages = rng.normal(1, 1.5, length) if covariates else None
    truth = Survey(rng.random((length, 3)) < missing, ages)
    drawn = {
        "weights": [0.4, 0.6],
        "coefficients": [[0.3, -0.5], [-0.3, 0.5]],
        "rates": [[1.0, 8], [6, 70]],
        "dispersion": [[0.6], [0.15]],
        "probabilities": [[0.7, 0.2, 0.1], [0.2, 0.3, 0.5]],
    }
    return truth, truth.data(rng, {name: np.array([x]) for name, x in drawn.items()})[0]
