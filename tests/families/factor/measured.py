"""Measurement models written without pplatent: a generative model, and row densities by SciPy."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pymc as pm
from numpy.polynomial.hermite_e import hermegauss
from scipy import special, stats

import pplatent as ppl
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.priors.reciprocal_wald import ReciprocalWald


@dataclass
class Truth:
    """`levels` counts each column's, or is 0 for a continuous one. `listed` (D, K) marks loadings.

    Every variable is drawn by group, (S, G, ...), and reported as the model holds it.
    """

    levels: tuple
    listed: np.ndarray
    n_rows: int = 8
    pairs: tuple = ()
    n_groups: int = 1
    equal: tuple = ()
    is_student: bool = False
    is_exploratory: bool = False
    gaps: tuple = ((0, 1), (3, 0))
    spread: float = 0.9
    spread_of_zeros: float = 0.0
    has_default_forms: bool = False
    groups: np.ndarray = field(init=False)

    def __post_init__(self):
        self.listed = np.array(self.listed, bool)
        self.size, self.count = self.listed.shape
        self._sigma = np.where(self.listed, self.spread, self.spread_of_zeros)
        self.groups = np.arange(self.n_rows) % self.n_groups
        self.is_ordinal = np.array(self.levels) > 0
        self.owners = np.repeat(np.arange(self.size), np.maximum(np.array(self.levels) - 1, 0))

    def model(self, table):
        frame = pd.DataFrame(table)
        for d in np.flatnonzero(self.is_ordinal):
            frame[d] = pd.Categorical(frame[d], np.arange(float(self.levels[d])), ordered=True)
        every = {
            "intercept": pm.Normal.dist(0.5, 1),
            "loadings": pm.Normal.dist(0, self._sigma if self.spread_of_zeros else self.spread),
            "thresholds": pm.Normal.dist(0, 1),
            "noise_variance": pm.InverseGamma.dist(4, 3),
            "factor_mean": pm.Normal.dist(0, 0.7),
            "factor_variance": pm.InverseGamma.dist(5, 4),
            "df": pm.Gamma.dist(6, 1),
        }
        if self.has_default_forms:
            every["noise_variance"] = ReciprocalWald.dist(1.0, 1e-4)
            if self.is_exploratory:
                every["loadings"] = MatrixT.dist(self.count + 1.0, np.full(self.listed.shape, 0.7))
        names = self.parameters(np.random.default_rng(0), 1)
        given = {"priors": {name: every[name] for name in names if name in every}}
        given["likelihood"] = "student_t" if self.is_student else None
        if self.is_exploratory:
            return ppl.factor_analysis(frame, self.count, **given)
        factors = {f"f{k}": np.flatnonzero(own).tolist() for k, own in enumerate(self.listed.T)}
        groups = self.groups if self.n_groups > 1 else None
        return ppl.confirmatory_factor(frame, factors, self.pairs, groups, self.equal, **given)

    def _is_by_group(self, name):
        shared = {"df", *self.equal} | ({"thresholds"} if "intercept" in self.equal else set())
        return self.n_groups > 1 and name not in shared

    def parameters(self, rng, size):
        batch, is_later = (size, self.n_groups), np.arange(self.n_groups)[:, None] > 0
        columns, factors = (*batch, self.size), (*batch, self.count)
        is_scalar = set(self.equal) == {"loadings", "intercept"}
        is_noisy = ~self.is_ordinal | (is_later & is_scalar)
        cuts = rng.normal(0, 1, (*batch, len(self.owners)))
        cuts = np.take_along_axis(cuts, np.argsort(cuts + 100 * self.owners), -1)
        axes, wishart = rng.normal(size=(2, *factors, self.count + 1))
        axes /= np.linalg.norm(axes, axis=-1, keepdims=True)
        loadings, noise = rng.normal(size=(*columns, self.count)), 3 / rng.gamma(4, size=columns)
        if self.has_default_forms:
            noise = 1 / rng.wald(2e-4**-0.5, 1.0, columns)
        if self.has_default_forms and self.is_exploratory:
            loadings = 0.7 * loadings @ np.linalg.inv(np.linalg.cholesky(wishart @ wishart.mT))
        else:
            loadings *= self._sigma
        every = {
            "intercept": (any(~self.is_ordinal), rng.normal(0.5, 1, columns) * ~self.is_ordinal),
            "loadings": (True, loadings),
            "thresholds": (any(self.is_ordinal), cuts),
            "noise_variance": (is_noisy.any(), noise**is_noisy),
            "noise_correlation": (self.pairs, self._noise_correlations(rng, batch)),
            "factor_mean": ("intercept" in self.equal, rng.normal(0, 0.7, factors) * is_later),
            "factor_variance": (
                "loadings" in self.equal,
                (4 / rng.gamma(5, size=factors)) ** is_later,
            ),
            "factor_correlation": (self.count > 1 and not self.is_exploratory, axes @ axes.mT),
            "df": (self.is_student, rng.gamma(6, size=batch)),
        }
        return {n: v if self._is_by_group(n) else v[:, 0] for n, (has, v) in every.items() if has}

    def _noise_matrix(self, correlations):
        matrix = np.zeros((*correlations.shape[:-1], self.size, self.size)) + np.eye(self.size)
        for p, (i, j) in enumerate(self.pairs):
            matrix[..., i, j] = matrix[..., j, i] = correlations[..., p]
        return matrix

    def _noise_correlations(self, rng, batch):
        drawn = rng.uniform(-1, 1, (*batch, len(self.pairs)))
        while (bad := np.linalg.eigvalsh(self._noise_matrix(drawn))[..., 0] <= 0).any():
            drawn[bad] = rng.uniform(-1, 1, drawn[bad].shape)
        return drawn

    def of_group(self, parameters, g):
        """Every variable (S, ...), with those that the model lacks at their fixed values."""
        size = len(parameters["loadings"])
        own = {
            "intercept": np.zeros(self.size),
            "thresholds": np.zeros(0),
            "noise_variance": np.ones(self.size),
            "noise_correlation": np.zeros(0),
            "factor_mean": np.zeros(self.count),
            "factor_variance": np.ones(self.count),
            "factor_correlation": np.eye(self.count),
        }
        own = {name: np.broadcast_to(value, (size, *value.shape)) for name, value in own.items()}
        return own | {n: v[:, g] if self._is_by_group(n) else v for n, v in parameters.items()}

    def moments(self, parameters, g):
        """The responses' mean (S, D) and covariance (S, D, D), and the thresholds."""
        own = self.of_group(parameters, g)
        pattern, sd = (
            own["loadings"] * own["factor_variance"][:, None] ** 0.5,
            own["noise_variance"] ** 0.5,
        )
        noise = self._noise_matrix(own["noise_correlation"]) * sd[:, None] * sd[..., None]
        mean = own["intercept"] + np.matvec(own["loadings"], own["factor_mean"])
        return mean, pattern @ own["factor_correlation"] @ pattern.mT + noise, own["thresholds"]

    def data(self, rng, parameters):
        table = np.empty((len(parameters["loadings"]), self.n_rows, self.size))
        for g in range(self.n_groups):
            mean, covariance, cuts = self.moments(parameters, g)
            rows = (
                rng.normal(size=table[:, self.groups == g].shape)
                @ np.linalg.cholesky(covariance).mT
            )
            if self.is_student:
                df = parameters["df"][:, None, None]
                rows *= np.sqrt(df / rng.chisquare(df, (*rows.shape[:2], 1)))
            rows += mean[:, None]
            for d in np.flatnonzero(self.is_ordinal):
                rows[..., d] = (rows[..., d, None] > cuts[:, None, self.owners == d]).sum(axis=-1)
            table[:, self.groups == g] = rows
        for n, d in self.gaps:
            table[:, n, d] = np.nan
        return table

    def _bounds(self, cuts, cells, d):
        """(S, N) each, for cells (S, N) or (N)."""
        edges = np.pad(cuts[:, self.owners == d], [(0, 0), (1, 1)], constant_values=(-40, 40))
        codes = np.broadcast_to(np.nan_to_num(cells).astype(int), (len(cuts), cells.shape[-1]))
        lower, upper = (np.take_along_axis(edges, codes + side, 1) for side in (0, 1))
        return np.where(np.isnan(cells), -40, lower), np.where(np.isnan(cells), 40, upper)

    def log_likelihood(self, parameters, data):
        """A statistic that ties the two together, and no alignment changes: not the density.

        It takes each cell's normal score, and sums the Gaussian log density of those.
        """
        total = 0.0
        for g in range(self.n_groups):
            mean, covariance, cuts = self.moments(parameters, g)
            cells = data[..., self.groups == g, :]
            errors = np.nan_to_num(cells - mean[:, None])
            for d in np.flatnonzero(self.is_ordinal):
                sd = np.sqrt(covariance[:, d, d, None])
                a, b = ((x - mean[:, d, None]) / sd for x in self._bounds(cuts, cells[..., d], d))
                errors[..., d] = sd * special.ndtri(
                    np.clip((special.ndtr(a) + special.ndtr(b)) / 2, 1e-9, 1 - 1e-9)
                )
                total += np.log(special.ndtr(b) - special.ndtr(a) + 1e-12).sum(axis=1)
            total -= (errors @ np.linalg.inv(covariance) * errors).sum(axis=(1, 2)) / 2
            total -= errors.shape[1] * np.linalg.slogdet(covariance).logabsdet / 2
        return total

    def invariants(self, parameters):
        mean, covariance, cuts = self.moments(parameters, self.n_groups - 1)
        found = {
            "first variance": covariance[:, 0, 0],
            "near covariance": covariance[:, 0, 1],
            "far covariance": covariance[:, 1, -1],
            "volume": np.linalg.slogdet(covariance).logabsdet,
        }
        if any(self.is_ordinal):
            found["threshold"] = cuts[:, -1] - mean[:, self.owners[-1]]
            found["range"] = np.ptp(cuts, axis=1)
        if not all(self.is_ordinal):
            found["mean"] = mean[:, ~self.is_ordinal][:, 0]
        return found | {name: parameters[name] for name in parameters.keys() & {"df"}}

    def summaries(self, parameters):
        return list(self.invariants(parameters).values())

    def row_densities(self, parameters, table):
        """For one draw: the continuous cells' density, times the rectangle's given them."""
        found = np.zeros(len(table))
        for n, row in enumerate(table):
            (mean,), (covariance,), cuts = self.moments(parameters, self.groups[n])
            c, o = (
                np.flatnonzero(~np.isnan(row) & kind)
                for kind in (~self.is_ordinal, self.is_ordinal)
            )
            own = covariance[np.ix_(c, c)]
            if len(c):
                law = stats.multivariate_t(mean[c], own, parameters.get("df", [np.inf])[0])
                found[n] = law.logpdf(row[c])
            if len(o):
                gain = covariance[np.ix_(o, c)] @ np.linalg.inv(own)
                given = (
                    mean[o] + gain @ (row - mean)[c],
                    covariance[np.ix_(o, o)] - gain @ covariance[np.ix_(c, o)],
                )
                lower, upper = np.array([self._bounds(cuts, row[[d]], d) for d in o])[..., 0, 0].T
                box = stats.multivariate_normal(
                    *given, abseps=1e-9, releps=1e-5, maxpts=100_000, seed=0
                )
                found[n] += np.log(box.cdf(upper, lower_limit=lower))
        return found

    def on_a_grid(self, parameters, row, g, order=60):
        """For one draw with independent noise: factors (M, K), and their posterior weights (M)."""
        own = {name: value[0] for name, value in self.of_group(parameters, g).items()}
        points, weights = hermegauss(order)
        places = np.indices([order] * self.count).reshape(self.count, -1).T
        root = own["factor_variance"][:, None] ** 0.5 * np.linalg.cholesky(
            own["factor_correlation"]
        )
        factors, weights = (
            own["factor_mean"] + points[places] @ root.T,
            weights[places].prod(axis=1),
        )
        for d in np.flatnonzero(~np.isnan(row)):
            law = stats.norm(
                own["intercept"][d] + factors @ own["loadings"][d], own["noise_variance"][d] ** 0.5
            )
            if self.is_ordinal[d]:
                lower, upper = self._bounds(own["thresholds"][None], row[[d]], d)
                weights = weights * (law.cdf(upper[0]) - law.cdf(lower[0]))
            else:
                weights = weights * law.pdf(row[d])
        return factors, weights / weights.sum()

    def accepts(self, table):
        """The factories refuse a constant column."""
        varies = np.nanmax(table, axis=0) > np.nanmin(table, axis=0)
        return bool(varies.all())

    def example(self, seed=0):
        """One draw, and a table from it that the factory takes."""
        rng = np.random.default_rng(seed)
        while not self.accepts(table := self.data(rng, draw := self.parameters(rng, 1))[0]):
            pass
        return draw, table


def blocks(*sizes):
    return np.eye(len(sizes)).repeat(sizes, axis=0)


_CROSSED = blocks(3, 3) + np.eye(6, 2, -2)[:, ::-1] * [0, 1]
SCALAR = "loadings", "intercept"
TRUTHS = {
    "confirmatory": Truth((0,) * 6, _CROSSED, 10, [(0, 4)]),
    "confirmatory-groups": Truth((0,) * 4, blocks(2, 2), 16, n_groups=2, equal=SCALAR),
    "factor-t": Truth((0,) * 3, blocks(3), 10, is_student=True, is_exploratory=True),
    "ordinal": Truth((2, 3, 4), blocks(3), is_exploratory=True),
    "ordinal-mixed": Truth((3, 0, 2, 0, 4), np.ones((5, 2)), is_exploratory=True),
    "ordinal-groups": Truth((3, 4, 0, 3), blocks(2, 2), 12, n_groups=2, equal=SCALAR),
    "ordinal-noise": Truth((3, 2, 0, 3, 0), blocks(5), pairs=[(0, 3), (1, 2)]),
}
