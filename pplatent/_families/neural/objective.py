"""The autoencoder's objective: each row's ELBO, and the decoder's log prior."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.parameter import Hyperparameters
from pplatent._families.neural.encoder import encode, encoder_shapes
from pplatent._families.neural.network import NOISE, Cells, Network, Weights
from pplatent._families.neural.scales import Scales
from pplatent._numerics.arrays import Floats
from pplatent._numerics.layout import Layout
from pplatent._pymc.batches import numpy_function


def elbos(
    network: Network, weights: Weights, inputs: Any, cells: Cells, white: Any, xp: Any = np
) -> Any:
    """E_q log p(row | z) - KL(q || N(0, I)) for each row, with the log of the noise in `weights`.

    The expectation is taken at z = mean +- sd * white, a pair whose linear errors cancel.
    """
    mean, log_sd = encode(network, weights, inputs, xp)
    sd, noise = xp.exp(log_sd), xp.exp(weights[NOISE]) if network.n_gaussian else None
    outputs = (network.outputs(weights, z, xp) for z in (mean + sd * white, mean - sd * white))
    above, below = (network.log_likelihood(each, noise, cells, xp) for each in outputs)
    return 0.5 * (above + below) - (0.5 * (mean * mean + sd * sd - 1) - log_sd).sum(axis=-1)


@lru_cache(maxsize=16)
def _with_gradient(network: Network) -> Callable[..., Any]:
    """One graph serves every table and batch of a network's shape."""
    shapes = network.shapes | encoder_shapes(network)
    weights = {
        name: pt.tensor(name, shape=shape, dtype="float64") for name, shape in shapes.items()
    }
    widths = shapes["encoder_linear"][1], network.n_outputs, len(network.sizes), network.count
    inputs, targets, seen, white = batch = [pt.dmatrix(shape=(None, width)) for width in widths]
    total = elbos(network, weights, inputs, Cells(targets, seen), white, pt).sum()
    variables = list(weights.values())
    return numpy_function([*batch, *variables], [total, *pt.grad(total, variables)])


class Objective:
    """Of one vector with both networks' standardised weights, and the log of the noise."""

    def __init__(self, scales: Scales, prior: Hyperparameters) -> None:
        self.network = network = scales.network
        self.layout = layout = Layout(network.shapes | encoder_shapes(network))
        self._compiled = _with_gradient(network)
        self._mean, self._precision, self._power, self._rate = np.zeros((4, layout.size))
        for name, numbers in prior.items():
            span, unit = layout.slices[name], scales.unit_of(name)
            if name == NOISE:
                self._power[span], self._rate[span] = numbers["alpha"] + 1, numbers["beta"] / unit
            else:
                self._mean[span] = ((numbers["mu"] - scales.centre_of(name)) / unit).ravel()
                self._precision[span] = ((unit / numbers["sigma"]) ** 2).ravel()
        self._noise = layout.slices.get(NOISE, slice(0))

    def gradient(
        self, weights: Weights, inputs: Floats, cells: Cells, white: Floats
    ) -> tuple[float, Floats]:
        """A batch's summed ELBO, and its gradient."""
        total, *slopes = self._compiled(inputs, *cells, white, *weights.values())
        return float(total), np.concatenate(slopes, axis=None)

    def log_prior(self, vector: Floats) -> tuple[float, Floats]:
        """Up to a constant, with its gradient. It has no Jacobian, as for "map"."""
        offsets, span = vector - self._mean, self._noise
        gradient = -self._precision * offsets
        value = gradient @ offsets / 2
        linear_term = self._rate[span] * np.exp(-vector[span])
        gradient[span] = linear_term - self._power[span]
        return float(value - linear_term.sum() - self._power[span] @ vector[span]), gradient
