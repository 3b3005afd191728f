"""An observed variable whose rows are not in the model, and which PyMC therefore cannot use."""

from typing import Any, NoReturn

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.abstract import MeasurableOp, _logprob
from pytensor.graph.basic import Apply
from pytensor.tensor.random.op import RNGConsumerOp

from pplatent._pymc.bridge import Tensor


class AbsentRV(MeasurableOp, RNGConsumerOp):
    """`about` rides in the graph, and so survives a copy. `refusal` answers any logp or draw."""

    _print_name = ("OutOfMemory", "\\operatorname{OutOfMemory}")
    ndim_supp = 1

    def __init__(self, about: Any, shape: tuple[int, int], refusal: str) -> None:
        self.about, self.shape, self.refusal = about, shape, refusal

    def variable(self, *parameters: Tensor) -> Tensor:
        return self(pytensor.shared(np.random.default_rng(0)), *parameters)

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [pt.tensor(dtype="float64", shape=(None, self.shape[1]))])

    def dist_params(self, node: Apply) -> list[Tensor]:
        return list(node.inputs[1:])

    def infer_shape(self, *_: Any) -> list[tuple[Tensor, ...]]:
        return [tuple(pt.constant(length, dtype="int64") for length in self.shape)]

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(self.refusal)

    perform = update = refuse


_logprob.register(AbsentRV)(AbsentRV.refuse)
