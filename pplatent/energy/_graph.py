"""A user's energy, compiled with its gradients."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._numerics.arrays import Floats
from pplatent._numerics.layout import Layout
from pplatent._pymc.batches import batch_function

type Energy = Callable[[Any, Any], Any]

_ROWS = (
    "`energy(x, params)` gets x with a point in each row, and must give one energy for each row, "
    "from that row alone. Index a column as x[:, 0], and sum with axis=-1."
)


class Graph:
    """Its methods take all the parameters as one vector, which `layout` divides."""

    def __init__(self, energy: Energy, params: Mapping[str, Floats]) -> None:
        self.layout = Layout({name: value.shape for name, value in params.items()})
        self._x = pt.dmatrix("x")
        self._params = {
            name: pt.tensor(name, shape=shape, dtype="float64")
            for name, shape in self.layout.shapes.items()
        }
        try:
            value = energy(self._x, dict(self._params))
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            error.add_note(f"{_ROWS} Use `pytensor.tensor`, and the dict `params`.")
            raise
        if not isinstance(value, pt.TensorVariable) or value.ndim != 1:
            given = f"{value.ndim} dimensions" if hasattr(value, "ndim") else type(value).__name__
            raise ValueError(f"{_ROWS} It returned {given} instead of a PyTensor vector.")
        self._value = value.astype("float64")

    def _compile(self, inputs: list[Any], outputs: list[Any]) -> Callable[..., Any]:
        return batch_function([*inputs, *self._params.values()], outputs)

    @cached_property
    def _in_x(self) -> Callable[..., Any]:
        slope = pt.grad(self._value.sum(), self._x, disconnected_inputs="ignore")
        return self._compile([self._x], [-self._value, -slope])

    @cached_property
    def _in_params(self) -> Callable[..., Any]:
        weights, params = pt.dvector("weights"), list(self._params.values())
        slopes = pt.grad((weights * self._value).sum(), params, disconnected_inputs="ignore")
        return self._compile([self._x, weights], [self._value, *slopes])

    def density(self, vector: Floats) -> Callable[[Floats], tuple[Floats, Floats]]:
        """From points (N, D) to minus their energies and minus the gradients. It views `vector`."""
        function, params = self._in_x, list(self.layout.split(vector).values())

        def evaluate(points: Floats) -> tuple[Floats, Floats]:
            with np.errstate(all="ignore"):
                values, scores = function(points, *params)
            return values, np.ascontiguousarray(scores)

        return evaluate

    def gradient(self, vector: Floats, points: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """The energies, and the gradient of their weighted sum in the parameters."""
        with np.errstate(all="ignore"):
            values, *slopes = self._in_params(points, weights, *self.layout.split(vector).values())
        return values, np.concatenate([np.zeros(0), *map(np.ravel, slopes)])

    def check_rows(self, vector: Floats, points: Floats) -> None:
        """`points` must outnumber their columns, so that a sum over the wrong axis shows."""
        try:
            every, fewer = (self.density(vector)(part)[0] for part in (points, points[1:]))
        except (AssertionError, IndexError, ValueError) as error:
            error.add_note(f"{_ROWS} Check `n_features`, and the shapes in `params`.")
            raise
        shaped = (len(every), len(fewer)) == (len(points), len(points) - 1)
        if not (shaped and np.allclose(every[1:], fewer, rtol=1e-6, equal_nan=True)):
            raise ValueError(_ROWS)
