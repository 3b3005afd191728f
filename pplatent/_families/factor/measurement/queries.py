"""What a row's factors and missing cells are, given its other cells, at one draw."""

from typing import NamedTuple

import numpy as np

from pplatent._data.table import Table
from pplatent._families.factor.measurement.passes import Pass
from pplatent._families.factor.measurement.rows import Tiles, groups_of
from pplatent._families.factor.measurement.structure import Structure
from pplatent._jit.numba import kernel
from pplatent._numerics.arrays import Bools, Floats
from pplatent._numerics.student import NODES, as_gaussians


class Given(NamedTuple):
    """z has the `mean` (N, Q) and `covariance` (N, Q, Q).

    For Student's t that is its scale matrix, with the degrees of freedom `df` (N), and the noise's
    variance is multiplied by `scale` (N).
    """

    mean: Floats
    covariance: Floats
    exceeds: Floats
    df: Floats | None = None
    scale: Floats = np.ones(0)


class RowQueries:
    def __init__(self, structure: Structure, table: Table) -> None:
        self._structure, self._groups = structure, groups_of(table)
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
            return Given(mean, covariance, exceeds)
        scale = (df + distance[:, 0]) / (df + self._counts)
        return Given(mean, covariance * scale[:, None, None], exceeds, df + self._counts, scale)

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


@kernel
def _as_students(df: Floats, mean: Floats, squared_scale: Floats, out: Floats) -> None:
    for i in range(len(out)):
        as_gaussians(0.5 * df[i], 1.0, mean[i], squared_scale[i], out[i])
