"""Hidden Markov models written without pplatent: draws, densities, and every path."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pplatent as ppl
from pplatent._model.building import build_model
from pplatent._targets.reading import read_model

COLOURS = ["blue", "green", "red"]
CENTRE = 0.5


def stationary(transition):
    count = transition.shape[-1]
    return np.linalg.solve((np.eye(count) - transition + 1).mT, np.ones(count))


def choose(rng, chances):
    return (rng.random((len(chances), 1)) > chances[:, :-1].cumsum(axis=1)).sum(axis=1)


@dataclasses.dataclass
class Regimes:
    """The `size` continuous columns come first, then a count and a colour if it is `mixed`."""

    lengths: tuple = (6,)
    initial: str = "stationary"
    size: int = 1
    kind: str = "diag"
    mixed: bool = False
    heavy: bool = False
    order: int = 0
    n_exog: int = 0
    gaps: tuple = ()
    count: int = 2
    # What the model is told of the transitions' prior, and the diagonal's excess in the true one.
    concentration: float = 1.5
    stickiness: float = 0.0

    def __post_init__(self):
        self.length, self.starts = sum(self.lengths), np.r_[0, np.cumsum(self.lengths)]
        self.numbers = np.concatenate([np.arange(n) for n in self.lengths])
        self.exog = np.cos(np.outer(np.arange(self.length), 1 + np.arange(self.n_exog))) + 1
        self.columns = [*"abc"[: self.size], *["visits", "colour"] * self.mixed]
        self.missing = np.zeros((self.length, len(self.columns)), bool)
        for cell in self.gaps:
            self.missing[cell] = True
        self.extra = self.stickiness * np.diag(np.arange(self.count))

    def frames(self, table, columns=None):
        frame = pd.DataFrame(table, columns=columns or self.columns)
        if "colour" in frame:
            codes = frame["colour"].fillna(-1).astype(int)
            frame["colour"] = pd.Categorical.from_codes(codes, COLOURS)
        return [frame[a:b].reset_index(drop=True) for a, b in itertools.pairwise(self.starts)]

    def priors(self):
        dense = ppl.distributions.InverseWishart.dist(self.size + 4, 4 * np.eye(self.size))
        every = {
            "transition": pm.Dirichlet.dist(self.concentration + self.extra),
            "initial": pm.Dirichlet.dist(np.full(self.count, 2.0)),
            "means": pm.Normal.dist(0, 1.5),
            "covariances": dense if self.kind == "full" else pm.InverseGamma.dist(4, 3),
            "ar": pm.Normal.dist(0, 0.3),
            "coefficients": pm.Normal.dist(0.5, 1),
            "df": pm.Gamma.dist(4, 0.5),
            "rates": pm.Gamma.dist(3, 1),
            "probabilities": ppl.distributions.Dirichlets.dist(2, [1, 1, 1]),
        }
        return {name: every[name] for name in self.parameters(np.random.default_rng(0), 1)}

    def model(self, table):
        """The terms' centres would follow the data, so they are fixed here."""
        kinds = dict.fromkeys(self.columns[: self.size], "student_t" if self.heavy else "gaussian")
        exog = self.frames(self.exog, [*"uv"[: self.n_exog]]) if self.n_exog else None
        kinds |= {"visits": "poisson"} if self.mixed else {}
        given = self.count, kinds, self.kind, self.initial, self.order, exog
        model = ppl.hidden_markov(self.frames(table), *given, priors=self.priors())
        if not (n_terms := self.order * self.size + self.n_exog):
            return model
        family = read_model(model).family
        return build_model(family.on(family.table, {}, centres=[CENTRE] * n_terms), self.priors())

    def accepts(self, table):
        return np.ma.masked_invalid(table)[:, : self.size + self.mixed].std(axis=0).all()

    def parameters(self, rng, size):
        count, width = self.count, self.size
        gammas = rng.gamma(1.5 + self.extra, size=(size, count, count))
        drawn = {"transition": gammas / gammas.sum(axis=-1, keepdims=True)}
        if self.initial == "learned":
            drawn["initial"] = rng.dirichlet([2] * count, size)
        drawn["means"] = rng.normal(0, 1.5, (size, count, width))
        if self.kind == "full":
            matrices = stats.invwishart.rvs(width + 4, 4 * np.eye(width), size * count, rng)
            drawn["covariances"] = matrices.reshape(size, count, width, width)
        else:
            drawn["covariances"] = 3 / rng.gamma(4, size=(size, count, width))
        if self.order:
            drawn["ar"] = rng.normal(0, 0.3, (size, count, self.order, width, width))
        if self.n_exog:
            drawn["coefficients"] = rng.normal(0.5, 1, (size, count, width, self.n_exog))
        if self.heavy:
            drawn["df"] = rng.gamma(4, 2, size)
        if self.mixed:
            drawn["rates"] = rng.gamma(3, size=(size, count, 1))
            drawn["probabilities"] = rng.dirichlet([2] * 3, (size, count))
        return drawn

    def first_law(self, drawn):
        if self.initial == "uniform":
            return np.full(drawn["transition"].shape[:2], 1 / self.count)
        return drawn["initial"] if self.initial == "learned" else stationary(drawn["transition"])

    def matrices(self, drawn):
        own = drawn["covariances"]
        return own if self.kind == "full" else own[..., None] * np.eye(self.size)

    def mean_at(self, drawn, tables, t):
        """(S, K, D)"""
        mean = drawn["means"].copy()
        for lag in range(self.order):
            mean += np.matvec(
                drawn["ar"][:, :, lag], tables[:, None, t - 1 - lag, : self.size] - CENTRE
            )
        return mean + drawn["coefficients"] @ (self.exog[t] - CENTRE) if self.n_exog else mean

    def data(self, rng, drawn):
        each = np.arange(len(drawn["means"]))
        tables, roots = (
            np.zeros((len(each), *self.missing.shape)),
            np.linalg.cholesky(self.matrices(drawn)),
        )
        first, labels = self.first_law(drawn), None
        for t, number in enumerate(self.numbers):
            labels = choose(rng, drawn["transition"][each, labels] if number else first)
            noise = np.matvec(roots[each, labels], rng.standard_normal((len(each), self.size)))
            if self.heavy:
                noise *= np.sqrt(drawn["df"] / rng.chisquare(drawn["df"]))[:, None]
            cells = self.mean_at(drawn, tables, t)[each, labels] + noise
            tables[:, t, : self.size] = (
                cells if number >= self.order else np.sin(t + np.arange(self.size))
            )
            if self.mixed:
                tables[:, t, -2] = rng.poisson(drawn["rates"][each, labels, 0])
                tables[:, t, -1] = choose(rng, drawn["probabilities"][each, labels])
        return np.where(self.missing, np.nan, tables)

    def logs(self, drawn, tables):
        """log p(row | state), (S, T, K). A step that lacks a lag has only its discrete cells."""
        tables = np.broadcast_to(tables, (len(drawn["means"]), *tables.shape[-2:]))
        logs = np.zeros((*tables.shape[:2], self.count))
        for t, row in enumerate(tables.swapaxes(0, 1)):
            seen = np.flatnonzero(np.isfinite(row[0, : self.size]))
            errors = (row[:, None, : self.size] - self.mean_at(drawn, tables, t))[..., seen]
            if self.numbers[t] >= self.order and len(seen) and np.isfinite(errors).all():
                matrix, half = self.matrices(drawn)[..., seen[:, None], seen], len(seen) / 2
                distance = np.vecdot(errors, np.linalg.solve(matrix, errors[..., None])[..., 0])
                logs[:, t] = -np.linalg.slogdet(2 * np.pi * matrix).logabsdet / 2
                if self.heavy:
                    h = drawn["df"][:, None] / 2
                    logs[:, t] += special.gammaln(h + half) - special.gammaln(h) - half * np.log(h)
                    distance = 2 * (h + half) * np.log1p(distance / (2 * h))
                logs[:, t] -= distance / 2
            if self.mixed and np.isfinite(row[0, -2]):
                logs[:, t] += stats.poisson.logpmf(row[:, -2, None], drawn["rates"][..., 0])
            if self.mixed and np.isfinite(row[0, -1]):
                logs[:, t] += np.log(
                    drawn["probabilities"][np.arange(len(row)), :, row[:, -1].astype(int)]
                )
        return logs

    def log_likelihood(self, drawn, tables):
        logs, total = self.logs(drawn, tables), 0
        with np.errstate(divide="ignore"):
            first, moves = np.log(self.first_law(drawn)), np.log(drawn["transition"])
        for start, stop in itertools.pairwise(self.starts):
            forward = first + logs[:, start]
            for t in range(start + 1, stop):
                forward = special.logsumexp(forward[..., None] + moves, axis=1) + logs[:, t]
            total += special.logsumexp(forward, axis=1)
        return total

    def every_path(self, drawn, table, kept=True):
        """All paths (K^T, T), and their log densities with the `kept` steps, in the first draw."""
        paths = np.array(list(itertools.product(range(self.count), repeat=self.length)))
        moves = drawn["transition"][0][np.roll(paths, 1, axis=1), paths]
        with np.errstate(divide="ignore"):
            prior = np.log(np.where(self.numbers, moves, self.first_law(drawn)[0][paths]))
        own = self.logs(drawn, table)[0][np.arange(self.length), paths]
        return paths, (prior + own * kept).sum(axis=1)

    def chances(self, drawn, table, kept=True):
        """(T, K)"""
        paths, joint = self.every_path(drawn, table, kept)
        return np.tensordot(special.softmax(joint), np.eye(self.count)[paths], 1)

    def summaries(self, drawn):
        return [drawn["means"].max(axis=1), stationary(drawn["transition"])]

    def invariants(self, drawn):
        """The regimes are told apart by their first mean."""
        each, order = np.arange(len(drawn["means"])), drawn["means"][..., 0].argsort(axis=1)
        found = {"staying": drawn["transition"][each, order[:, 0], order[:, 0]]}
        found["leaving"] = drawn["transition"][each, order[:, -1], order[:, 0]]
        for name in drawn.keys() - {"transition", "df", "intercept"}:
            found[name] = drawn[name][each, order[:, 0]].reshape(len(each), -1)[:, 0]
        return dict(sorted(found.items()))


CASES = {
    "levels and counts": Regimes((5, 2), mixed=True, gaps=(np.s_[2], (4, 0), (5, 2)), count=3),
    "learned, Student's t": Regimes((4, 1, 3), "learned", 2, "full", heavy=True, gaps=((1, 0),)),
    "short series": Regimes((1,) * 9 + (2, 2), stickiness=12.0),
    "dense regression": Regimes((8,), "uniform", 2, "full", n_exog=1, gaps=((1, 0), np.s_[3])),
    "diagonal regression": Regimes((8,), size=2, n_exog=1, gaps=((1, 0), (5, 1))),
    "autoregression": Regimes((9, 3), size=2, kind="full", order=1, n_exog=1),
}
WITH_GAPS = Regimes((13,), size=1, mixed=True, order=2, gaps=((6, 0),))


def refill(family, table):
    other = family.with_table(dataclasses.replace(family.table, values=table))
    for tiles, new in zip(family._tiles, other._tiles):
        tiles.values[:] = new.values
        if hasattr(tiles, "regressors"):
            tiles.regressors[:] = new.regressors
