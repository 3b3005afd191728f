"""The sources' log densities and their derivatives, sixteen rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pplatent._families.ica.shapes import COSH, LAPLACE, SHAPES, STUDENT
from pplatent._jit.lanes import LANES, exp, load, log, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints


class Densities(Struct):
    """The numbers of each source's `Shape`. Weights are 0 or 1 unless `weighted`."""

    formula: Ints
    constant: Floats
    precision: Floats
    power: Floats
    rate: Floats
    weighted: bool

    @classmethod
    def of(cls, names: Sequence[str], weighted: bool) -> "Densities":
        shapes = [SHAPES[name] for name in names]
        constant, precision, power, rate = np.array(
            [(s.constant, s.precision, s.power, s.rate) for s in shapes], np.float64
        ).T.copy()
        formula = np.array([shape.formula for shape in shapes], np.int64)
        return cls(formula, constant, precision, power, rate, weighted)

    @kernel
    def score(self, k: int, values: Floats, weights: Floats, slopes: Floats, sums: Floats) -> float:
        """sum w log p(s) over at most a tile, with w dlog p / ds in `slopes`.

        With c = -d2 log p / ds2, it adds the sums of w c, w s^2 and w c s^2 to `sums`, if that has
        room. One logarithm serves a whole product of rows.
        """
        formula, precision, power = self.formula[k], self.precision[k], self.power[k]
        constant, rate, weighted = self.constant[k], self.rate[k], self.weighted
        value, product = spread(0.0), spread(1.0)
        for n in range(0, len(values), LANES):
            s, weight = load(values, (n,)), load(weights, (n,))
            plain, logged, slope, bend = _terms(formula, rate * s)
            if weighted:
                plain += log(1.0 + logged)
            else:
                product *= 1.0 + weight * logged
            value += weight * (constant - 0.5 * precision * s * s - power * plain)
            store(slopes, (n,), weight * (-power * rate * slope - precision * s))
            if len(sums):
                curvature = weight * (precision + power * rate * rate * bend)
                store(sums, (0,), load(sums, (0,)) + curvature)
                store(sums, (LANES,), load(sums, (LANES,)) + weight * s * s)
                store(sums, (2 * LANES,), load(sums, (2 * LANES,)) + curvature * s * s)
        return float(total(value - power * log(product)))

    @kernel
    def add_each(self, k: int, values: Floats, out: Floats) -> None:
        """out += log p(values)."""
        for n in range(0, len(values), LANES):
            s = load(values, (n,))
            plain, logged, _, _ = _terms(self.formula[k], self.rate[k] * s)
            value = 0.5 * self.precision[k] * s * s + self.power[k] * (plain + log(1.0 + logged))
            store(out, (n,), load(out, (n,)) + self.constant[k] - value)


@kernel
def _terms(formula: int, u: Any) -> tuple[Any, Any, Any, Any]:
    """a and b with f(u) = a + log(1 + b), then f' and f''; for |u|, the mean of f''."""
    sign = where_less(u, 0.0, -1.0, 1.0)
    if formula == COSH:
        small = exp(-2.0 * sign * u)
        tanh = (1.0 - small) / (1.0 + small)
        return sign * u, small, sign * tanh, 1.0 - tanh * tanh
    square = u * u
    if formula == STUDENT:
        inverse = 2.0 / (1.0 + square)
        return spread(0.0), square, u * inverse, inverse * (inverse - 1.0)
    if formula == LAPLACE:
        return sign * u, spread(0.0), sign, spread(1.0)
    return square * square, spread(0.0), 4.0 * u * square, 12.0 * square
