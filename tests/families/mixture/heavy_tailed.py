"""Two classes over Student's t and levels, written without pplatent."""

import dataclasses

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pplatent as ppl

COLUMNS = ["x", "y", "colour", "flag"]
LEVELS = {"colour": ["blue", "green", "red"], "flag": [False, True]}
STUDENT = {"x": "student_t", "y": "student_t"}


def labelled(table):
    frame = pd.DataFrame(table, columns=COLUMNS)
    for name, levels in LEVELS.items():
        frame[name] = pd.Categorical.from_codes(frame[name].fillna(-1).astype(int), levels)
    return frame


@dataclasses.dataclass
class Truth:
    """Two classes, with Student's t in two columns and levels in two."""

    kind: str
    missing: np.ndarray
    df_shape: float = 8.0
    a: float = 2.0

    def model(self, table, **options):
        inverse_wishart = ppl.distributions.InverseWishart.dist(7, 5 * np.eye(2))
        priors = {
            "weights": pm.Dirichlet.dist([3, 3]),
            "means": pm.Normal.dist(0, 1),
            "covariances": inverse_wishart if self.kind == "full" else pm.InverseGamma.dist(4, 3),
            "df": pm.Gamma.dist(self.df_shape, 2),
            "probabilities": ppl.distributions.Dirichlets.dist(self.a, [1, 1, 1, 2, 2]),
        }
        return ppl.mixture(labelled(table), 2, STUDENT, self.kind, priors=priors, **options)

    def parameters(self, rng, size):
        if self.kind == "full":
            scales = stats.invwishart(7, 5 * np.eye(2)).rvs(2 * size, rng).reshape(size, 2, 2, 2)
        else:
            scales = 3 / rng.gamma(4, size=(size, 2, 2))
        return {
            "weights": rng.dirichlet([3, 3], size),
            "means": rng.normal(size=(size, 2, 2)),
            "covariances": scales,
            "df": rng.gamma(self.df_shape, 1 / 2, size),
            "probabilities": np.dstack([rng.dirichlet([self.a] * n, (size, 2)) for n in (3, 2)]),
        }

    def scales(self, drawn):
        scales = drawn["covariances"]
        return scales if self.kind == "full" else scales[..., None] * np.eye(2)

    def data(self, rng, drawn):
        size, length = len(drawn["df"]), len(self.missing)
        at = np.arange(size)[:, None], (rng.random((size, length)) > drawn["weights"][:, :1]) * 1
        errors = np.matvec(
            np.linalg.cholesky(self.scales(drawn))[at], rng.normal(size=(size, length, 2))
        )
        df, chances = drawn["df"][:, None], drawn["probabilities"][at]
        stretch = np.sqrt(df / rng.chisquare(df, (size, length)))
        colour = (rng.random((size, length, 1)) > chances[..., :2].cumsum(axis=-1)).sum(axis=-1)
        flag = rng.random((size, length)) < chances[..., 4]
        tables = np.dstack([drawn["means"][at] + errors * stretch[..., None], colour, flag])
        return np.where(self.missing, np.nan, tables)

    def log_joint(self, drawn, tables):
        """(S, N, K)"""
        terms, df = [], drawn["df"][:, None]
        for row in np.moveaxis(np.broadcast_to(tables, (len(df), *tables.shape[-2:])), 1, 0):
            seen = np.flatnonzero(np.isfinite(row[0, :2]))
            errors, scales = (row[:, None, :2] - drawn["means"])[..., seen], self.scales(drawn)
            scales, p = scales[..., seen[:, None], seen], len(seen)
            distance = np.vecdot(errors, np.matvec(np.linalg.inv(scales), errors))
            term = (
                special.gammaln((df + p) / 2) - special.gammaln(df / 2) + np.log(drawn["weights"])
            )
            term -= (p * np.log(df * np.pi) + np.linalg.slogdet(scales).logabsdet) / 2
            term -= (df + p) / 2 * np.log1p(distance / df)
            for column, first in (2, 0), (3, 3):
                if np.isfinite(row[0, column]):
                    level = first + row[:, column].astype(int)
                    term += np.log(drawn["probabilities"][np.arange(len(df)), :, level])
            terms.append(term)
        return np.stack(terms, axis=1)

    def log_likelihood(self, drawn, tables):
        return special.logsumexp(self.log_joint(drawn, tables), axis=-1).sum(axis=-1)

    def summaries(self, drawn):
        return [drawn["weights"].max(axis=1)]


def refill(family, table):
    for tiles, emission in zip(family._tiles, family.emissions):
        tiles.values[:] = emission.tiles(
            dataclasses.replace(family.table, values=table), True
        ).values
