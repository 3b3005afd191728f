"""The posterior of each row's factors, and how far any other Gaussian falls short of it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from pplatent._arguments import within_memory
from pplatent._data.arrays import cholesky_roots, read_array, refuse
from pplatent._data.table import COMPONENT, FEATURE, OBS, Table
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches

_LOG_TWO_PI = math.log(2 * math.pi)


class _Block(NamedTuple):
    """Rows with one missing pattern, in units of the noise of their d observed columns.

    errors (n, d)       x - intercept
    loadings (d, K)     W
    log_noise           the sum of log(2 pi noise_variance)
    upper (K, K)        R, with R'R = I + W'W, the posterior precision
    means (n, K)        the posterior means
    """

    rows: NDArray[np.int32]
    errors: Floats
    loadings: Floats
    log_noise: float
    upper: Floats
    means: Floats


class ScorePosterior:
    def __init__(
        self, table: Table, intercept: Floats, loadings: Floats, noise_variance: Floats
    ) -> None:
        refuse(noise_variance <= 0, "'noise_variance' is not positive", {FEATURE: table.columns})
        self._table, self._intercept, self._loadings = table, intercept, loadings
        self._sd = np.broadcast_to(np.sqrt(noise_variance), intercept.shape)
        components = np.arange(loadings.shape[1])
        self._axes = {OBS: table.row_labels, COMPONENT: components}
        self._matrix_axes = self._axes | {COMPONENT + "_": components}
        self._shape = len(table.values), len(components), len(components)
        within_memory("The rows' covariances", 5 * math.prod(self._shape), "Use fewer rows.")

    def _blocks(self) -> Iterator[_Block]:
        table, count = self._table, self._shape[1]
        for rows in np.split(*table.by_pattern(True))[:-1]:
            seen = np.flatnonzero(~np.isnan(table.values[rows[0]]))
            sd = self._sd[seen]
            loadings = self._loadings[seen] / sd[:, None]
            # Forming W'W would square the condition number, which a tiny noise makes large.
            basis, upper = np.linalg.qr(np.vstack([loadings, np.eye(count)]))
            gain = np.linalg.solve(upper, basis[: len(seen)].T).T
            log_noise = 2 * np.log(sd).sum() + len(seen) * _LOG_TWO_PI
            for span in batches(len(rows), (len(seen) + count) * count):
                errors = (table.values[rows[span, None], seen] - self._intercept[seen]) / sd
                yield _Block(rows[span], errors, loadings, log_noise, upper, errors @ gain)

    def exact(self) -> xr.Dataset:
        means, covariances = np.empty(self._shape[:2]), np.empty(self._shape)
        for block in self._blocks():
            root = np.linalg.inv(block.upper)
            means[block.rows], covariances[block.rows] = block.means, root @ root.T
        return xr.Dataset(
            {
                "scores": (tuple(self._axes), means),
                "scores_cov": (tuple(self._matrix_axes), covariances),
            },
            self._matrix_axes,
        )

    def terms(self, q: Any) -> tuple[Floats, Floats, Floats]:
        """For q = N(m, L L'), a posterior mean of u, and |.|^2 the sum of squares:

        -2 E log p(x, z) = log_noise + |e - W m|^2 + |W L|^2 + K log(2 pi) + |m|^2 + |L|^2
        entropy          = K (1 + log(2 pi)) / 2 + log det L
        KL               = (|R L|^2 + |R (m - u)|^2 - K) / 2 - log det R - log det L
        """
        (means, roots), count = self._read(q), self._shape[1]
        log_volume = _log_determinant(roots)
        expected, kl = np.empty((2, len(means)))
        for block in self._blocks():
            mean, root, upper = means[block.rows], roots[block.rows], block.upper
            squared_error = _squares(block.errors - mean @ block.loadings.T)
            squared_error += _squares(block.loadings @ root) + block.log_noise
            prior = _squares(mean) + _squares(root) + count * _LOG_TWO_PI
            expected[block.rows] = -(squared_error + prior) / 2
            distance = _squares(upper @ root) + _squares((mean - block.means) @ upper.T)
            kl[block.rows] = (distance - count) / 2 - _log_determinant(upper)
        return expected, count * (1 + _LOG_TWO_PI) / 2 + log_volume, kl - log_volume

    def _read(self, q: Any) -> tuple[Floats, Floats]:
        """The means (N, K), and the covariances' lower roots (N, K, K)."""
        if isinstance(q, tuple) and len(q) == 2:
            q = dict(zip(("scores", "scores_cov"), q, strict=True))
        if not (isinstance(q, Mapping) and "scores" in q):
            raise TypeError(
                "For a factor model, `q` must be a pair (means, covariances), or a dict or Dataset "
                "of 'scores' with 'scores_cov' or 'scores_sd'."
            )
        if isinstance(q, xr.Dataset) and q.attrs.get("axes") == "pattern":
            raise ValueError(
                "These scores go with the oblique `pattern`, but `q` must go with `loadings`. Take "
                "them from `e_step`, or from a fit with an orthogonal rotation."
            )
        if ("scores_cov" in q) == ("scores_sd" in q):
            raise ValueError("`q` must hold either 'scores_cov' or 'scores_sd', and not both.")
        means = read_array("The mean of `q`", q["scores"], self._axes)
        if "scores_sd" in q:
            axes = _shared_or_by_row(q["scores_sd"], self._axes)
            sd = read_array("'scores_sd'", q["scores_sd"], axes)
            refuse(sd <= 0, "'scores_sd' is not positive", axes)
            roots = sd[..., None] * np.eye(self._shape[1])
        else:
            subject = "The covariance of `q`"
            axes = _shared_or_by_row(q["scores_cov"], self._matrix_axes)
            roots = cholesky_roots(subject, read_array(subject, q["scores_cov"], axes), axes)
        return means, np.broadcast_to(roots, self._shape)


def _shared_or_by_row(value: Any, axes: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    return axes if np.ndim(value) >= len(axes) else {d: v for d, v in axes.items() if d != OBS}


def _squares(by_row: Floats) -> Floats:
    return np.asarray(np.square(by_row).sum(axis=tuple(range(1, by_row.ndim))))


def _log_determinant(triangular: Floats) -> Floats:
    return np.asarray(np.log(np.abs(np.diagonal(triangular, axis1=-2, axis2=-1))).sum(axis=-1))
