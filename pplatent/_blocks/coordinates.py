"""All variables' transforms, as one compiled map between a position and the values."""

from collections.abc import Mapping

import numpy as np

from pplatent._jit.numba import call_address, kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.callbacks import Terms, entry_code
from pplatent._numerics.layout import Layout

_KERNELS = "constrain", "unconstrain", "pull_back"
_CONSTRAIN, _UNCONSTRAIN, _PULL_BACK = range(3)


class Coordinates(Struct):
    """One thread's transforms. Each is a struct with four kernels that take two vectors.

    constrain(free, out)              the values; it returns -inf if `free` has none, and else 0
    unconstrain(values, out)          the coordinates
    pull_back(gradient, out)          from a gradient in the values of the last `constrain`, that
                                      in the coordinates
    log_jacobian(values, gradient)    log |d values / d free|, as a term of `Terms`

    spans (n, 4) say where each one's coordinates begin and end, and then its values.
    """

    codes: Ints
    states: Ints
    spans: Ints
    jacobian: Terms

    @classmethod
    def of(cls, transforms: Mapping[str, Struct], free: Layout, values: Layout) -> "Coordinates":
        """Variables of the layouts that have no transform here are passed over."""
        codes = [[entry_code(own, name) for name in _KERNELS] for own in transforms.values()]
        spans = [(free.slices[name], values.slices[name]) for name in transforms]
        ends = [(first.start, first.stop, second.start, second.stop) for first, second in spans]
        jacobian = Terms.of([(t, "log_jacobian", values.slices[n]) for n, t in transforms.items()])
        tables = np.array(codes, np.int64).reshape(-1, 3), np.array(ends, np.int64).reshape(-1, 4)
        return cls(tables[0], jacobian.states, tables[1], jacobian)

    @kernel
    def _each(self, entry: int, given: Floats, out: Floats) -> float:
        status, spans, at = 0.0, self.spans, 0 if entry == _CONSTRAIN else 2
        for i in range(len(spans)):
            own = given[spans[i, at] : spans[i, at + 1]], out[spans[i, 2 - at] : spans[i, 3 - at]]
            status += call_address(self.codes[i, entry], self.states[i], own)
        return status

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        return self._each(_CONSTRAIN, free, out)

    @kernel
    def unconstrain(self, values: Floats, out: Floats) -> float:
        return self._each(_UNCONSTRAIN, values, out)

    @kernel
    def pull_back(self, gradient: Floats, out: Floats) -> float:
        return self._each(_PULL_BACK, gradient, out)
