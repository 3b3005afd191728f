"""Rows given their latent values, as a PyMC random variable."""

from typing import Any

import pytensor.tensor as pt

from pplatent._families.neural.network import NOISE, Cells, Network
from pplatent._pymc.bridge import (
    RVWithOptions,
    Tensor,
    check_parameters,
    constant_value,
    normalize_rng_param,
    normalize_size_param,
    register_logp,
    register_support_point,
)


class DecodedRV(RVWithOptions):
    """Its parameters are the scores (N, K), and then the variables of `Network.shapes`."""

    name = "decoded"
    _print_name = ("Decoded", "\\operatorname{Decoded}")

    @classmethod
    def rv_op(
        cls, *parameters: Tensor, options: dict[str, Any], size: Any = None, rng: Any = None
    ) -> Any:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        network, (scores, *given) = Network.of(options), parameters
        weights = dict(zip(network.shapes, given, strict=True))
        shape = scores.shape[0], len(network.sizes)
        after, normal = pt.random.normal(size=shape, rng=rng, return_next_rng=True)
        after, uniform = pt.random.uniform(size=shape, rng=after, return_next_rng=True)
        outputs = network.outputs(weights, scores, pt)
        draw = network.rows(outputs, weights.get(NOISE), normal, uniform, pt)
        draw = pt.specify_shape(draw, (scores.type.shape[0], shape[1]))
        cores = ",".join(
            f"({','.join(f'n{length}' for length in own)})" for own in network.shapes.values()
        )
        return cls.row([rng, size, *parameters], [after, draw], f"(k),{cores}", options)


@register_support_point(DecodedRV)
def _support_point(op: DecodedRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return pt.zeros_like(variable)


@register_logp(DecodedRV)
def _logp(op: DecodedRV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    network, (_, _, scores, *given) = Network.of(op.options), inputs
    weights, data = dict(zip(network.shapes, given, strict=True)), constant_value(values[0])
    if data is None:
        cells = network.cells(values[0], pt)
    else:
        cells = Cells(*map(pt.constant, network.cells(data)))
    noise = weights.get(NOISE)
    density = network.log_likelihood(network.outputs(weights, scores, pt), noise, cells, pt)
    return density if noise is None else check_parameters(density, noise > 0, msg=f"{NOISE} > 0")
