"""What a row's factors and missing cells are, given its other cells, at one draw."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import log_ndtr

from pplatent._data.table import Table
from pplatent._families.factor.measurement.passes import Pass
from pplatent._families.factor.measurement.rows import Tiles, groups_of
from pplatent._families.factor.measurement.structure import Structure
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.student import NODES, as_gaussians
from pplatent._numerics.surprise import log_distance_tail

# A proposal with the right moments is taken more often than not, so few steps forget the start.
_METROPOLIS_STEPS, _PROPOSAL_DF = 12, 8


class Given(NamedTuple):
    """z has the `mean` (N, Q) and `covariance` (N, Q, Q).

    For Student's t that is its scale matrix, with the degrees of freedom `df` (N), and the noise's
    variance is multiplied by `scale` (N). Without ordinal columns, `distance` (N) is the row's
    squared Mahalanobis distance.
    """

    mean: Floats
    covariance: Floats
    exceeds: Floats
    distance: Floats
    df: Floats | None = None
    scale: Floats = np.ones(0)


class RowQueries:
    def __init__(self, structure: Structure, table: Table) -> None:
        self._structure, self._groups, self._values = structure, groups_of(table), table.values
        self._counts: Floats = (structure.size - table.gaps_by_row).astype(np.float64)
        self._pass = Pass.of(structure, Tiles.of(table, structure.n_groups, structure.is_ordinal))
        self._reduced = self._pass.conditional.reduced

    def given(self, parameters: Floats) -> Given:
        width, n_cuts = self._structure.width, len(self._structure.owners)
        out = np.empty((len(self._groups), 1 + width * (1 + width) + n_cuts))
        if self._pass.moments(np.array(parameters), out.reshape(-1)) < 0:
            raise ValueError("A draw lies outside the model's support.")
        distance, mean, flat, exceeds = np.split(out, np.cumsum([1, width, width**2]), axis=1)
        covariance, df = flat.reshape(-1, width, width), self._pass.peek("df")
        if not self._structure.is_student:
            return Given(mean, covariance, exceeds, distance[:, 0])
        scale = (df + distance[:, 0]) / (df + self._counts)
        scaled = covariance * scale[:, None, None]
        return Given(mean, scaled, exceeds, distance[:, 0], df + self._counts, scale)

    def factors(self, parameters: Floats, basis: Floats) -> tuple[Floats, Floats]:
        """The means and variances (N, K) of basis f."""
        given, count = self.given(parameters), len(basis)
        roots, centres = basis @ self._reduced.root, self._reduced.centre @ basis.T
        roots, covariance = roots[self._groups], given.covariance[:, :count, :count]
        variance = (roots @ covariance * roots).sum(axis=-1)
        if given.df is not None:
            ratio = np.divide(
                given.df, given.df - 2, np.full_like(given.df, np.inf), where=given.df > 2
            )
            variance *= ratio[:, None]
        return centres[self._groups] + np.matvec(roots, given.mean[:, :count]), variance

    def cells(self, wanted: Bools, denoised: bool, parameters: Floats, out: Floats) -> float:
        """The wanted responses as mixtures of Gaussians (cells, M, 3), with or without noise."""
        given, reduced, (n, d) = self.given(parameters), self._reduced, np.nonzero(wanted)
        used = self._structure.count if denoised else self._structure.width
        slopes, sd = reduced.slopes[self._groups[n], d, :used], reduced.sd[self._groups[n], d]
        mean = reduced.mean[self._groups[n], d] + sd * np.vecdot(slopes, given.mean[n, :used])
        variance = np.vecdot(slopes, np.matvec(given.covariance[n, :used, :used], slopes))
        if given.df is None:
            out.reshape(-1, 3).T[:] = np.ones(len(n)), mean, sd**2 * (variance + (not denoised))
            return 0.0
        noise = 0.0 if denoised else given.scale[n]
        _as_students(given.df[n], mean, sd**2 * (variance + noise), out.reshape(-1, NODES, 3))
        return 0.0

    def log_tails(self, parameters: Floats) -> Floats:
        """For rows with no ordinal column."""
        distance = self.given(parameters).distance
        return log_distance_tail(distance, self._counts, self._pass.peek("df"))

    def drawn(self, parameters: Floats, rng: Generator) -> Floats:
        """(N, D): cells under one draw of z given each row; levels by their numbers."""
        given, structure, reduced = self.given(parameters), self._structure, self._reduced
        sizes, axes = np.linalg.eigh(given.covariance)
        roots = axes * np.sqrt(np.maximum(sizes, 1e-12 * sizes[:, -1:]))[:, None]
        white, noise = (
            rng.standard_normal(given.mean.shape),
            rng.standard_normal(self._values.shape),
        )
        if given.df is not None:
            stretch = np.sqrt(given.df / rng.chisquare(given.df))[:, None]
            white, noise = stretch * white, stretch * np.sqrt(given.scale)[:, None] * noise
        cells = np.empty_like(noise)
        for g in np.unique(self._groups):
            rows = np.flatnonzero(self._groups == g)
            z = self._factors(g, rows, given.mean[rows], roots[rows], white[rows], rng)
            responses = z @ reduced.slopes[g].T + noise[rows]
            cells[rows] = reduced.mean[g] + reduced.sd[g] * responses
            for d in np.flatnonzero(structure.is_ordinal):
                cells[rows, d] = np.searchsorted(self._cuts(g, d), responses[:, d])
        return cells

    def _cuts(self, g: int, d: Any) -> Floats:
        return self._reduced.cuts[g, slice(*self._structure.firsts[d : d + 2])]

    def _factors(
        self, g: int, rows: Ints, mean: Floats, roots: Floats, white: Floats, rng: Generator
    ) -> Floats:
        """mean + roots white. Ordinal cells skew z, which independence Metropolis then corrects."""
        z, values, reduced = mean + np.matvec(roots, white), self._values[rows], self._reduced
        is_ordinal, seen = self._structure.is_ordinal, ~np.isnan(values)
        if not seen[:, is_ordinal].any():
            return z
        standard = ((values - reduced.mean[g]) / reduced.sd[g])[:, ~is_ordinal]
        bounds = np.empty((2, len(rows), is_ordinal.sum()))
        for at, d in enumerate(np.flatnonzero(is_ordinal)):
            levels = np.nan_to_num(values[:, d]).astype(np.int64)
            bounds[..., at] = np.r_[-np.inf, self._cuts(g, d), np.inf][[levels, levels + 1]]

        def log_ratio(z: Floats, white: Floats) -> Floats:
            signal = z @ reduced.slopes[g].T
            squares = np.nansum((standard - signal[:, ~is_ordinal]) ** 2, axis=1) + np.vecdot(z, z)
            chances = _log_interval(*(bounds - signal[:, is_ordinal]))
            rise = (_PROPOSAL_DF + z.shape[1]) * np.log1p(np.vecdot(white, white) / _PROPOSAL_DF)
            return np.asarray(chances.sum(axis=1, where=seen[:, is_ordinal]) + (rise - squares) / 2)

        current = log_ratio(z, white)
        for _ in range(_METROPOLIS_STEPS):
            stretch = np.sqrt(_PROPOSAL_DF / rng.chisquare(_PROPOSAL_DF, (len(z), 1)))
            white = stretch * rng.standard_normal(z.shape)
            proposed = log_ratio(trial := mean + np.matvec(roots, white), white)
            taken = proposed + rng.standard_exponential(len(z)) > current
            z[taken], current[taken] = trial[taken], proposed[taken]
        return z


def _log_interval(lower: Floats, upper: Floats) -> Floats:
    """log(Phi(upper) - Phi(lower)), worked out in whichever tail is nearer."""
    near, far = log_ndtr(np.minimum(upper, -lower)), log_ndtr(np.minimum(lower, -upper))
    with np.errstate(divide="ignore"):
        return np.asarray(near + np.log1p(-np.exp(far - near)))


@kernel
def _as_students(df: Floats, mean: Floats, squared_scale: Floats, out: Floats) -> None:
    for i in range(len(out)):
        as_gaussians(0.5 * df[i], 1.0, mean[i], squared_scale[i], out[i])
