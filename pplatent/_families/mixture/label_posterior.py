"""The posterior of each row's component, and how far any other membership falls short of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import entr, log_softmax

from pplatent._arguments import quoted, within_memory
from pplatent._data.arrays import cholesky_roots, read_array, refuse
from pplatent._data.table import COMPONENT, OBS, Table
from pplatent._families.mixture.shape import Shape
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches

# Wide enough for probabilities that were rounded to single precision.
_SUM_TOLERANCE = 1e-6


class LabelPosterior:
    def __init__(
        self, table: Table, shape: Shape, weights: Floats, means: Floats, covariances: Floats
    ) -> None:
        within_memory("The memberships", 6 * len(table.values) * len(weights), "Use fewer rows.")
        components = {COMPONENT: np.arange(shape.n_components)}
        self._axes = {OBS: table.row_labels} | components
        refuse(weights < 0, "'weights' is negative", components)
        if abs(weights.sum() - 1) > _SUM_TOLERANCE:
            raise ValueError(f"'weights' must sum to 1, not {weights.sum():.8g}.")
        if shape.dense:
            cholesky_roots("'covariances'", covariances, components)
        else:
            refuse(covariances <= 0, "'covariances' is not positive", components)
        blocks = covariances.reshape(shape.blocks)
        blocks = blocks if shape.dense else shape.variances(blocks)
        with np.errstate(divide="ignore"):
            self._log_joint = np.log(weights) + _log_densities(table, means, blocks)
        self._log_posterior = log_softmax(self._log_joint, axis=1)

    def exact(self) -> xr.Dataset:
        return xr.Dataset(
            {"membership": (tuple(self._axes), np.exp(self._log_posterior))}, self._axes
        )

    def terms(self, q: Any) -> tuple[Floats, Floats, Floats]:
        """Sums over k of q log p(x, k), of -q log q, and of q log(q / p(k | x))."""
        q = self._read(q)
        held = q > 0
        log_q = np.log(q, out=np.zeros_like(q), where=held)
        expected = np.vecdot(q, np.where(held, self._log_joint, 0))
        kl = np.vecdot(q, np.where(held, log_q - self._log_posterior, 0))
        return expected, entr(q).sum(axis=1), kl

    def _read(self, q: Any) -> Floats:
        if isinstance(q, Mapping):
            if not (names := [name for name in ("membership", "labels") if name in q]):
                raise ValueError(f"`q` must hold 'membership' or 'labels', but has {quoted(q)}.")
            q = q[names[0]]
        components = self._axes[COMPONENT]
        if getattr(q, "ndim", None) == 1 or (isinstance(q, list) and q and np.isscalar(q[0])):
            labels = read_array("`q`, as labels,", q, {OBS: self._axes[OBS]})
            fault = f"`q` has a label that is not a whole number from 0 to {components[-1]}"
            refuse(~np.isin(labels, components), fault, self._axes)
            return np.equal.outer(labels, components).astype(np.float64)
        membership = read_array("`q`", q, self._axes)
        refuse(membership < 0, "`q` has a negative probability", self._axes)
        sums = membership.sum(axis=1, keepdims=True)
        refuse(np.abs(sums - 1) > _SUM_TOLERANCE, "`q` does not sum to 1 across a row", self._axes)
        return membership / sums


def _log_densities(table: Table, means: Floats, blocks: Floats) -> Floats:
    """log N(a row's observed cells | k), (N, K), from matrices (G, D, D) or variances (K, D)."""
    out = np.zeros((len(table.values), len(means)))
    order, ends = table.by_pattern(table.gaps_by_row < len(table.columns))
    for rows in np.split(order, ends)[:-1]:
        seen = np.flatnonzero(~np.isnan(table.values[rows[0]]))
        if blocks.ndim == 3:
            roots = np.linalg.cholesky(blocks[:, seen[:, None], seen])
            sd, whitener = np.diagonal(roots, axis1=1, axis2=2), np.linalg.inv(roots).mT
        else:
            sd = np.sqrt(blocks[:, seen])
        constant = np.log(sd).sum(axis=1) + len(seen) * math.log(2 * math.pi) / 2
        for span in batches(len(rows), means.size):
            errors = table.values[rows[span, None], seen] - means[:, None, seen]
            white = errors @ whitener if blocks.ndim == 3 else errors / sd[:, None]
            out[rows[span]] = -np.vecdot(white, white).T / 2 - constant
    return out
