"""The forward-backward pass as a PyTensor Op, so that no graph needs `scan`."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._blocks.transforms.simplex import LEAST_PROBABILITY
from pplatent._families.mixture.markov.chain import Chain
from pplatent._jit.lanes import LANES
from pplatent._jit.numba import allocating_kernel
from pplatent._jit.structs import keep_alive
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc.bridge import Tensor
from pplatent._pymc.ops import KernelOp, no_gradient

_chain = Chain.builder()


@allocating_kernel
def _forward_backward(logs: Floats, transition: Floats, initial: Floats, starts: Ints) -> Any:
    length, count = logs.shape
    if not (transition.shape == (count, count) and len(initial) == count and starts[-1] == length):
        raise ValueError("The series' shape does not agree with `transition` and `lengths`.")
    width, places = -(-length // LANES) * LANES, np.empty(length, np.uint32)
    wide, long = np.zeros((3, count, width)), np.zeros((3, width))
    square, vectors = np.zeros((count, count)), np.zeros((2, count))
    moves, firsts, shares = np.zeros((count, count)), np.zeros(count), np.zeros((length, count))
    for t in range(length):
        places[t] = t
        for k in range(count):
            wide[0, k, t] = logs[t, k]
    fields = (transition, initial, starts, places, moves, firsts, wide[0], wide[1], wide[2])
    more = (long[0], long[1], long[2], square, vectors[0], vectors[1], 0)
    chain = _chain(fields + more)
    value = chain.filter()
    if value > -np.inf:
        chain.smooth()
        for t in range(length):
            for k in range(count):
                shares[t, k] = wide[1, k, t]
    keep_alive((fields, more))
    return np.array(value if value > -np.inf else -np.inf), shares, moves, firsts


class ForwardBackward(KernelOp):
    """log p(row | state) (T, K), the transition, the initial law and the starts -> log-likelihood.

    The further outputs are the expected states, transitions and first states.
    """

    compute = _forward_backward

    def outputs_like(self, *inputs: Tensor) -> list[Tensor]:
        return [pt.zeros(()), *inputs[:3]]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True, False, False, False]] * 3 + [[False] * 4]

    def pullback(self, inputs: list[Tensor], outputs: Any, cotangents: list[Tensor]) -> Any:
        slopes = [n / pt.maximum(p, LEAST_PROBABILITY) for n, p in zip(outputs[2:], inputs[1:3])]
        return [cotangents[0] * slope for slope in (outputs[1], *slopes)] + [no_gradient()]
