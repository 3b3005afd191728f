"""The sources' log densities and their derivatives, sixteen rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pplatent._families.ica.shapes import COSH, LAPLACE, SHAPES, STUDENT
from pplatent._jit.lanes import LANES, exp, load, log, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros

_LARGEST_PRODUCT = 1e60


class Densities(Struct):
    """The numbers of each source's `Shape`. Weights are 0 or 1 unless `weighted`.

    running (K, 2, LANES)   a source's sum so far, and the product whose logarithm it still lacks
    """

    formula: Ints
    constant: Floats
    precision: Floats
    power: Floats
    rate: Floats
    weighted: bool
    running: Floats

    @classmethod
    def of(cls, names: Sequence[str], weighted: bool) -> "Densities":
        shapes = [SHAPES[name] for name in names]
        constant, precision, power, rate = np.array(
            [(s.constant, s.precision, s.power, s.rate) for s in shapes], np.float64
        ).T.copy()
        formula = np.array([shape.formula for shape in shapes], np.int64)
        running = aligned_zeros(len(names), 2, LANES)
        running[:, 1] = 1
        return cls(formula, constant, precision, power, rate, weighted, running)

    @kernel
    def score(self, k: int, values: Floats, weights: Floats, slopes: Floats, sums: Floats) -> None:
        """Add up w log p(s) over at most a tile for `collect`, with w dlog p / ds in `slopes`.

        With c = -d2 log p / ds2, it adds the sums of w c, w s^2 and w c s^2 to `sums`, if that has
        room. One logarithm serves a whole product of rows.
        """
        formula, precision, power = self.formula[k], self.precision[k], self.power[k]
        constant, rate, weighted = self.constant[k], self.rate[k], self.weighted
        value, product = load(self.running, (k, 0, 0)), load(self.running, (k, 1, 0))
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
        if not total(product) < _LARGEST_PRODUCT:
            value, product = value - power * log(product), spread(1.0)
        store(self.running, (k, 0, 0), value)
        store(self.running, (k, 1, 0), product)

    @kernel
    def collect(self, k: int) -> float:
        """What `score` has added up for a source, which then starts again."""
        value, product = load(self.running, (k, 0, 0)), load(self.running, (k, 1, 0))
        store(self.running, (k, 0, 0), spread(0.0))
        store(self.running, (k, 1, 0), spread(1.0))
        return float(total(value - self.power[k] * log(product)))

    @kernel
    def add_each(self, sources: Floats, out: Floats) -> None:
        """out += sum_k log p(sources[k]). Neighbours with one power share a logarithm."""
        count, power = len(self.formula), self.power
        for n in range(0, len(out), LANES):
            value, product = load(out, (n,)), spread(1.0)
            for k in range(count):
                s = load(sources, (k, n))
                plain, logged, _, _ = _terms(self.formula[k], self.rate[k] * s)
                value += self.constant[k] - 0.5 * self.precision[k] * s * s - power[k] * plain
                product *= 1.0 + logged
                is_last = k + 1 == count or power[k + 1] != power[k]
                if is_last or not total(product) < _LARGEST_PRODUCT:
                    value, product = value - power[k] * log(product), spread(1.0)
            store(out, (n,), value)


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
