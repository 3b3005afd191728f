"""The energies that ship. Both rescale x by fixed parameters, so that units do not matter."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._arguments import Seed, whole_number, within_memory
from pplatent._data.reading import read_table
from pplatent._numerics.arrays import Floats
from pplatent.energy._chains import Reference
from pplatent.energy._model import EnergyModel
from pplatent.energy._rows import gaussian_of

# Wide enough that the first units bend within the whitened data.
_FIRST_WEIGHTS = 1.5


def _quadratic(x: Any, params: Mapping[str, Any]) -> Any:
    """|(u - shift) L|^2 / 2 at the standardised u, for a triangular L with a positive diagonal."""
    u = (x - params["centre"]) / params["scale"] - params["shift"]
    white = u * pt.exp(params["log_diagonal"]) + u @ (
        params["below"] * np.tri(params["below"].type.shape[0], k=-1)
    )
    return pt.square(white).sum(axis=-1) / 2


def _neural(x: Any, params: Mapping[str, Any]) -> Any:
    """A tanh network, which is bounded, plus a bowl that confines it, at the whitened u."""
    units = u = (x - params["centre"]) @ params["whitening"]
    for layer in range(sum(name.startswith("weights_") for name in params)):
        units = pt.tanh(units @ params[f"weights_{layer}"] + params[f"biases_{layer}"])
    return units @ params["output"] + pt.square(u) @ pt.exp(params["log_stiffness"]) / 2


class Quadratic(EnergyModel):
    """What `quadratic` returns: a Gaussian, which can also give its moments in the data's units."""

    @property
    def mean(self) -> Floats:
        """(D), the Gaussian's mean."""
        params = self.params
        return params["centre"] + params["scale"] * params["shift"]

    @property
    def covariance(self) -> Floats:
        """(D, D), its covariance."""
        params = self.params
        root = np.diag(np.exp(params["log_diagonal"])) + np.tril(params["below"], -1)
        return np.linalg.inv(root @ root.T) * np.outer(params["scale"], params["scale"])

    def _free(self) -> Any:
        unused = ~np.tri(len(self._columns), k=-1, dtype=bool).ravel()
        return np.setdiff1d(super()._free(), self._graph.layout.indices(["below"])[unused])


BUILT_IN = {
    "quadratic": (Quadratic, _quadratic, ("centre", "scale")),
    "neural": (EnergyModel, _neural, ("centre", "whitening")),
}


def built_in(kind: str, params: Mapping[str, Any], columns: Any, reference: Reference) -> Any:
    owner, energy, fixed = BUILT_IN[kind]
    model = object.__new__(owner)
    model._build(kind, energy, params, len(columns), fixed)
    return model._but(_columns=columns, _reference=reference)


def quadratic(data: Any) -> Quadratic:
    """An untrained Gaussian energy, which starts with the columns' means and variances."""
    table = read_table(data)
    reference, size = gaussian_of(table), len(table.columns)
    params = {
        "centre": reference.mean,
        "scale": table.summary.sd,
        "shift": np.zeros(size),
        "log_diagonal": np.zeros(size),
        "below": np.zeros((size, size)),
    }
    model: Quadratic = built_in("quadratic", params, table.columns, reference)
    return model


def neural(
    data: Any, hidden: int | Sequence[int] = (32,), *, random_seed: Seed = None
) -> EnergyModel:
    """An untrained neural energy, which starts as the Gaussian that fits `data` best.

    `hidden` gives the width of each tanh layer. The tails are Gaussian, whatever it learns.
    """
    widths = [whole_number("hidden", n) for n in np.ravel(np.array(hidden, object))]
    if not widths:
        raise ValueError("`hidden` needs at least one layer. For none, use `quadratic`.")
    table, rng = read_table(data), np.random.default_rng(random_seed)
    reference, size = gaussian_of(table), len(table.columns)
    shapes = list(itertools.pairwise([size, *widths]))
    within_memory("Training the network", 8 * sum(map(math.prod, shapes)), "Lower `hidden`.")
    params = {"centre": reference.mean, "whitening": reference.whitening.T}
    for layer, shape in enumerate(shapes):
        spread = (1.0 if layer else _FIRST_WEIGHTS) / math.sqrt(shape[0])
        params[f"weights_{layer}"] = rng.normal(0, spread, shape)
        params[f"biases_{layer}"] = rng.normal(0, 1, shape[1])
    params |= {"output": np.zeros(widths[-1]), "log_stiffness": np.zeros(size)}
    model: EnergyModel = built_in("neural", params, table.columns, reference)
    return model
