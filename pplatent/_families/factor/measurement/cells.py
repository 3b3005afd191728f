"""The density of a tile's cells and factors, as a function of the factors z."""

import math
from typing import Any

from numpy.random import Generator

from pplatent._families.factor.measurement.reduced import Reduced
from pplatent._families.factor.measurement.rows import Tiles
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, total, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, lane_linalg
from pplatent._numerics.arrays import Floats, aligned_zeros
from pplatent._numerics.probit import FAR, REACH, interval, inverse_transform

# So many cells' factors are multiplied before their logarithm is taken.
CELLS_IN_A_PRODUCT = 8
_MOST_NEWTON_STEPS, _SETTLED = 60, 1e-7


@kernel
def bounds_of(cells: Any, cuts: Floats, mean: float, sd: float) -> tuple[Any, Any]:
    """The cuts on either side of ordinal cells, which lie far out for a missing one.

    A continuous column has no cuts. It gives its standardised cells, and 1 where they are observed.
    """
    if not len(cuts):
        seen = where_less(cells, math.inf, 1.0, 0.0)
        return where_less(cells, math.inf, (cells - mean) * (1.0 / sd), 0.0), seen
    lower, upper, last = spread(-FAR), spread(FAR), len(cuts) - 1
    for c in range(len(cuts)):
        lower = where_less(c + 0.5, cells, cuts[c], lower)
        upper = where_less(cells, last - c + 0.5, cuts[last - c], upper)
    return lower, upper


@kernel
def cell_terms(
    is_ordinal: bool, lower: Any, upper: Any, eta: Any
) -> tuple[Any, Any, Any, Any, Any, Any]:
    """From `bounds_of`, and eta = slopes z: e, f, s, h, and phi / p at each bound.

    The log density is e + log f, less a continuous cell's constant. Its first two derivatives in
    eta are s and -h.
    """
    if not is_ordinal:
        error = (lower - eta) * upper
        return -0.5 * error * error, spread(1.0), error, upper, spread(0.0), spread(0.0)
    lower, upper = lower - eta, upper - eta
    exponent, factor, at_lower, at_upper = interval(lower, upper)
    score = at_lower - at_upper
    curvature = score * score + upper * at_upper - lower * at_lower
    # It lies between 0 and 1, but for rounding far out in a tail.
    curvature = where_less(curvature, 0.0, 0.0, where_less(curvature, 1.0, curvature, 1.0))
    return exponent, factor, score, curvature, at_lower, at_upper


@kernel
def cut_score(cells: Any, c: int, at_lower: Any, at_upper: Any) -> Any:
    """The derivative of ordinal cells' log probability in their column's cut c."""
    gap = cells - (c + 0.5)
    return where_less(gap * gap, 1.0, where_less(gap, 0.0, at_upper, 0.0 - at_lower), 0.0)


class Conditional(Struct):
    """One tile of rows at a time. Vectors are (Q, LANES), and `precision` is (Q, Q, LANES).

    bounds (D, 2, LANES)   from `bounds_of`
    terms (D, 4, LANES)    s, h, and phi / p at each bound, as `log_joint` last left them
    constant (LANES)       that of the continuous cells, and `counts` their number
    precision, step        from `expand`: L, the Cholesky factor of minus the Hessian, and L^-1
                           times the gradient
    """

    reduced: Reduced
    tiles: Tiles
    group: int
    bounds: Floats
    terms: Floats
    constant: Floats
    counts: Floats
    precision: Floats
    step: Floats
    before: Floats

    @classmethod
    def of(cls, reduced: Reduced, tiles: Tiles) -> "Conditional":
        size, width = reduced.slopes.shape[1:]
        shapes = (size, 2), (size, 4), (), (), (width, width), (width,), (width,)
        return cls(reduced, tiles, 0, *(aligned_zeros(*shape, LANES) for shape in shapes))

    @kernel
    def is_ordinal(self, d: int) -> bool:
        return bool(self.reduced.firsts[d + 1] > self.reduced.firsts[d])

    @kernel
    def take(self, g: int, tile: int) -> None:
        reduced, constant, counts = self.reduced, spread(0.0), spread(0.0)
        self.group = g
        for d in range(len(self.bounds)):
            cuts, sd = reduced.cuts[g, reduced.firsts[d] : reduced.firsts[d + 1]], reduced.sd[g, d]
            cells = load(self.tiles.cells, (tile, d, 0))
            lower, upper = bounds_of(cells, cuts, reduced.mean[g, d], sd)
            store(self.bounds, (d, 0, 0), lower)
            store(self.bounds, (d, 1, 0), upper)
            if not len(cuts):
                constant, counts = constant - upper * math.log(sd), counts + upper
        store(self.constant, (0,), constant - 0.5 * math.log(math.tau) * counts)
        store(self.counts, (0,), counts)

    @kernel
    def draw_noise(self, rng: Generator, d: int, z: Floats, out: Floats) -> Any:
        """out (LANES) = a column's noise over its sd, given its cells. Returns slopes z."""
        bounds, signal = (
            self.bounds[d],
            lane_linalg.combination(self.reduced.slopes[self.group, d], z),
        )
        lower, upper = load(bounds, (0, 0)) - signal, load(bounds, (1, 0)) - signal
        if not self.is_ordinal(d):
            store(out, (0,), lower)
            for lane in range(LANES):
                out[lane] = out[lane] if bounds[1, lane] else draws.normal(rng)
        elif total(where_less(lower, REACH, where_less(-REACH, upper, 0.0, 1.0), 1.0)):
            store(out, (0,), signal)
            for lane in range(LANES):
                ends = bounds[0, lane] - out[lane], bounds[1, lane] - out[lane]
                out[lane] = draws.truncated_normal(rng, *ends)
        else:
            store(out, (0,), inverse_transform(lower, upper, lanes.uniforms(rng.random(), 0)))
        return signal

    @kernel
    def log_joint(self, z: Floats) -> Any:
        """log p(cells | z) - |z|^2 / 2, without the `constant`."""
        value, product = -0.5 * lane_linalg.squared_norm(z), spread(1.0)
        slopes, bounds, terms = self.reduced.slopes[self.group], self.bounds, self.terms
        for d in range(len(bounds)):
            exponent, factor, score, curvature, at_lower, at_upper = cell_terms(
                self.is_ordinal(d),
                load(bounds, (d, 0, 0)),
                load(bounds, (d, 1, 0)),
                lane_linalg.combination(slopes[d], z),
            )
            store(terms, (d, 0, 0), score)
            store(terms, (d, 1, 0), curvature)
            store(terms, (d, 2, 0), at_lower)
            store(terms, (d, 3, 0), at_upper)
            value, product = value + exponent, product * factor
            if (d + 1) % CELLS_IN_A_PRODUCT == 0:
                value, product = value + lanes.log(product), spread(1.0)
        return value + lanes.log(product)

    @kernel
    def expand(self, z: Floats) -> tuple[Any, Any]:
        """`log_joint`, and half the log determinant of the precision there."""
        value, slopes, terms = self.log_joint(z), self.reduced.slopes[self.group], self.terms
        for i in range(len(z)):
            gradient = 0.0 - load(z, (i, 0))
            for d in range(len(slopes)):
                gradient += slopes[d, i] * load(terms, (d, 0, 0))
            store(self.step, (i, 0), gradient)
            for j in range(i + 1):
                entry = spread(1.0 * (i == j))
                for d in range(len(slopes)):
                    entry += slopes[d, i] * slopes[d, j] * load(terms, (d, 1, 0))
                store(self.precision, (i, j, 0), entry)
        volume = lane_linalg.cholesky(self.precision)
        lane_linalg.solve_lower(self.precision, self.step)
        return value, volume

    @kernel
    def climb(self, z: Floats) -> tuple[Any, Any]:
        """Put z at the mode by Newton's method, halving steps that fall. It ends as `expand`."""
        best, step, before = spread(-math.inf), self.step, self.before
        for i in range(len(z)):
            store(z, (i, 0), spread(0.0))
        for _ in range(_MOST_NEWTON_STEPS):
            value = self.expand(z)[0]
            gain, level = lane_linalg.squared_norm(step), value + _SETTLED
            lane_linalg.solve_upper(self.precision, step)
            for i in range(len(z)):
                here, earlier = load(z, (i, 0)), load(before, (i, 0))
                ahead = here + load(step, (i, 0))
                store(z, (i, 0), where_less(level, best, 0.5 * (here + earlier), ahead))
                store(before, (i, 0), where_less(level, best, earlier, here))
            if not total(where_less(level, best, 1.0, gain)) > _SETTLED:
                break
            best = where_less(level, best, best, value)
        return self.expand(z)
