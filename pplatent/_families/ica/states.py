"""The noisy model's sources given a block of rows, with one row in each lane.

Each source is a Gaussian mixture, and a *state* names a component of each. Given the state, the
sources are integrated out one at a time, from the last to the first. States that agree on the
later sources share that work, so a walk through the tree of states costs about two square roots
and one exponential for each. A missing cell only changes the row's own information matrix.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pplatent._data.tiles import TILE
from pplatent._families.ica.rows import Rows
from pplatent._families.ica.shapes import SHAPES
from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, spread, store, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros

MOST_STATES = 256
PARTICLES = 32
# Added to each component's share of a proposal, which bounds the importance weights.
_DEFENCE = 0.005
PRECISION, LINEAR_TERM, CONSTANT = range(3)


def count_states(names: Sequence[str]) -> int:
    return math.prod(len(SHAPES[name].mixture.weights) for name in names)


def too_many_states(names: Sequence[str]) -> str | None:
    if count_states(names) <= MOST_STATES:
        return None
    return (
        f"these {len(names)} sources' mixtures have {count_states(names):,} combinations of "
        f"components, and the likelihood is summed exactly over at most {MOST_STATES}"
    )


class States(Struct):
    """Level k is what remains when only the sources before k are left. Arrays end in LANES.

    components (K, M, 3)   precision, linear term h and constant, where a component's weight times
                           its density is exp(constant + h s - precision s^2 / 2) / sqrt(2 pi)
    gram, linear           by level: log p(x | s) = base + linear's - s' gram s / 2, lower triangle
    given (K, 3)           s_k's mean is given[k, 0] - slope[k]'s; then its variance and exponent
    moments, exponent      by level: exp(exponent) moments = the sum over states of their mass
                           times E[(1, s)(1, s)'], lower triangle
    chosen (K + 1, K)      by level: a state drawn in proportion to its mass
    current (K, 3)         the components of the one state that `follow` takes
    """

    rows: Rows
    key: float
    counter: int
    exact: bool
    sizes: Ints
    components: Floats
    variances: Floats
    digits: Ints
    inverse_noise: Floats
    log_noise: Floats
    seen: Floats
    deviations: Floats
    base: Floats
    gram: Floats
    linear: Floats
    slope: Floats
    given: Floats
    moments: Floats
    exponent: Floats
    squares: Floats
    chosen: Floats
    odds: Floats
    current: Floats

    @classmethod
    def of(cls, rows: Rows, names: Sequence[str]) -> "States":
        mixtures, count, size = (
            [SHAPES[name].mixture for name in names],
            len(names),
            len(rows.centre),
        )
        sizes = np.array([len(mixture.weights) for mixture in mixtures])
        components = np.zeros((count, sizes.max(), 3))
        for own, mixture in zip(components, mixtures, strict=True):
            weights, means, sds = np.array([mixture.weights, mixture.means, mixture.sds])
            constants = np.log(weights / sds) - 0.5 * (means / sds) ** 2
            own[: len(sds)] = np.column_stack([sds**-2, means / sds**2, constants])
        levels = count + 1
        shapes = [(size,), (size,), (), (levels, count, count), (levels, count), (count, count)]
        shapes += [(count, 3), (levels, levels, levels), (levels,), (), (levels, count)]
        shapes += [components.shape[:2], (count, 3)]
        return cls(
            *(rows, 0.5, 0, count_states(names) <= MOST_STATES, sizes, components),
            *(np.array([mixture.variance for mixture in mixtures]), np.zeros(count, np.int64)),
            *(np.zeros(size), np.zeros(size), *(aligned_zeros(*shape, LANES) for shape in shapes)),
        )

    @kernel
    def read(self, parameters: Floats) -> bool:
        """Whether the noise variances are positive."""
        size = len(self.seen)
        for d, noise in enumerate(parameters[-size:]):
            if not 0.0 < noise < math.inf:
                return False
            self.inverse_noise[d], self.log_noise[d] = 1.0 / noise, math.log(2.0 * math.pi * noise)
        self.key, self.counter = 0.5, 0
        return True

    @kernel
    def take(self, parameters: Floats, first: int) -> None:
        """Set up the top level for the block of rows that begins at `first`."""
        size, count, base = len(self.seen), len(self.sizes), spread(0.0)
        gram, linear = self.gram[count], self.linear[count]
        linalg.fill(gram, 0.0)
        linalg.fill(linear, 0.0)
        for d in range(size):
            x = load(self.rows.values, (first // TILE, d, first % TILE))
            seen = where_less(x, math.inf, 1.0, 0.0)
            deviation = where_less(x, math.inf, x + (self.rows.centre[d] - parameters[d]), 0.0)
            store(self.seen, (d, 0), seen)
            store(self.deviations, (d, 0), deviation)
            base += seen * self.log_noise[d] + self.inverse_noise[d] * deviation * deviation
            mixing = parameters[size + d * count :]
            for i in range(count):
                weighted = mixing[i] * self.inverse_noise[d]
                store(linear, (i, 0), load(linear, (i, 0)) + weighted * deviation)
                for j in range(i + 1):
                    store(gram, (i, j, 0), load(gram, (i, j, 0)) + weighted * mixing[j] * seen)
        store(self.base, (0,), -0.5 * base)

    @kernel
    def _descend(self, k: int, precision: Any, linear_term: Any, constant: Any) -> None:
        """Integrate source k out under one component, which gives level k."""
        gram, linear, slope = self.gram, self.linear, self.slope
        variance = 1.0 / (load(gram, (k + 1, k, k, 0)) + precision)
        pulled = load(linear, (k + 1, k, 0)) + linear_term
        store(self.given, (k, 0, 0), pulled * variance)
        store(self.given, (k, 1, 0), variance)
        store(self.given, (k, 2, 0), constant + 0.5 * pulled * pulled * variance)
        for i in range(k):
            ratio = load(gram, (k + 1, k, i, 0)) * variance
            store(slope, (k, i, 0), ratio)
            store(linear, (k, i, 0), load(linear, (k + 1, i, 0)) - ratio * pulled)
            for j in range(i + 1):
                left = load(gram, (k + 1, i, j, 0)) - ratio * load(gram, (k + 1, k, j, 0))
                store(gram, (k, i, j, 0), left)

    @kernel
    def _ascend(self, k: int, first: bool, moments: bool) -> tuple[Any, Any]:
        """Add level k, with source k put back, to level k + 1.

        Returns the mass that it adds, and the factor by which what was there has been rescaled.
        """
        below, above = self.moments[k], self.moments[k + 1]
        variance, exponent = load(self.given, (k, 1, 0)), load(self.given, (k, 2, 0))
        mass, new, old = spread(1.0), lanes.sqrt(variance), spread(0.0)
        if k:
            mass, exponent = load(below, (0, 0, 0)), exponent + load(self.exponent, (k, 0))
        if not first:
            exponent, old, scale = _common_exponent(load(self.exponent, (k + 1, 0)), exponent)
            new *= scale
        store(self.exponent, (k + 1, 0), exponent)
        store(below, (0, 0, 0), mass)
        if moments:
            self._extend(k)
        for i in range(k + 2 if moments else 1):
            for j in range(i + 1):
                value = new * load(below, (i, j, 0))
                store(above, (i, j, 0), value if first else value + old * load(above, (i, j, 0)))
        return new * mass, old

    @kernel
    def _extend(self, k: int) -> None:
        """Give level k's moments a row for source k, which is linear in the others."""
        moments, slope, centre = self.moments[k], self.slope, load(self.given, (k, 0, 0))
        square = load(self.given, (k, 1, 0)) * load(moments, (0, 0, 0))
        for i in range(k + 1):
            value = centre * load(moments, (i, 0, 0))
            for j in range(1, k + 1):
                value -= load(slope, (k, j - 1, 0)) * load(moments, (max(i, j), min(i, j), 0))
            store(moments, (k + 1, i, 0), value)
            square += value * (0.0 - load(slope, (k, i - 1, 0)) if i else centre)
        store(moments, (k + 1, k + 1, 0), square)

    @kernel
    def _uniforms(self) -> Any:
        self.counter += LANES
        return lanes.uniforms(self.key, self.counter)

    @kernel
    def _leaves(self, choose: bool) -> None:
        """Fill level 1 from all the first source's components. Half the work is here."""
        information, linear = load(self.gram, (1, 0, 0, 0)), load(self.linear, (1, 0, 0))
        top = mass = first = second = chosen = spread(0.0)
        for m in range(self.sizes[0]):
            variance = 1.0 / (information + self.components[0, m, PRECISION])
            pulled = linear + self.components[0, m, LINEAR_TERM]
            mean, new = pulled * variance, lanes.sqrt(variance)
            exponent = self.components[0, m, CONSTANT] + 0.5 * pulled * mean
            if m:
                exponent, old, scale = _common_exponent(top, exponent)
                new, mass, first, second = scale * new, old * mass, old * first, old * second
            top, mass = exponent, mass + new
            first, second = first + new * mean, second + new * (mean * mean + variance)
            if choose and m:
                chosen = where_less(self._uniforms() * mass, new, m, chosen)
        store(self.exponent, (1, 0), top)
        store(self.moments, (1, 0, 0, 0), mass)
        store(self.moments, (1, 1, 0, 0), first)
        store(self.moments, (1, 1, 1, 0), second)
        store(self.chosen, (1, 0, 0), chosen)

    @kernel
    def enumerate(self, moments: bool, choose: bool) -> None:
        """Sum over all states, depth first. With `choose`, also draw one into `current`."""
        count, digits, chosen = len(self.sizes), self.digits, self.chosen
        k, digits[count - 1] = count - 1, 0
        while k < count:
            for level in range(k, 0, -1):
                own = self.components[level, digits[level]]
                self._descend(level, spread(own[0]), spread(own[1]), spread(own[2]))
                digits[level - 1] = 0
            self._leaves(choose)
            k = 1
            while k < count:
                added = self._ascend(k, digits[k] == 0, moments)[0]
                if choose:
                    threshold = spread(-1.0)
                    if digits[k]:
                        threshold = self._uniforms() * load(self.moments, (k + 1, 0, 0, 0))
                    store(chosen, (k, k, 0), spread(digits[k]))
                    for i in range(k + 1):
                        mine, theirs = load(chosen, (k, i, 0)), load(chosen, (k + 1, i, 0))
                        store(chosen, (k + 1, i, 0), where_less(threshold, added, mine, theirs))
                digits[k] += 1
                if digits[k] < self.sizes[k]:
                    break
                k += 1
        for k in range(count if choose else 0):
            self.select(k, load(chosen, (count, k, 0)))

    @kernel
    def select(self, k: int, component: Any) -> None:
        for field in range(3):
            value = spread(self.components[k, 0, field])
            for m in range(1, self.sizes[k]):
                value = where_less(component, m - 0.5, value, self.components[k, m, field])
            store(self.current, (k, field, 0), value)

    @kernel
    def hold(self, precision: Floats, linear_term: Floats, first: int) -> None:
        """Make `current` the state that `GroupMoves` keeps, without its constant."""
        for k in range(len(self.sizes)):
            store(self.current, (k, PRECISION, 0), load(precision, (k, first)))
            store(self.current, (k, LINEAR_TERM, 0), load(linear_term, (k, first)))
            store(self.current, (k, CONSTANT, 0), spread(0.0))

    @kernel
    def eliminate(self) -> None:
        """Descend through the `current` state."""
        current = self.current
        for k in range(len(self.sizes) - 1, -1, -1):
            self._descend(
                k, load(current, (k, 0, 0)), load(current, (k, 1, 0)), load(current, (k, 2, 0))
            )

    @kernel
    def follow(self, first: bool, moments: bool) -> None:
        """Put the `current` state in the top level, or add it to those already there."""
        last, squares = len(self.sizes) - 1, load(self.squares, (0,))
        self.eliminate()
        for k in range(last):
            self._ascend(k, True, moments)
        added, old = self._ascend(last, first, moments)
        store(self.squares, (0,), added * added if first else added * added + old * old * squares)

    @kernel
    def as_if_gaussian(self) -> None:
        """The sources' moments if each were a Gaussian of its own variance."""
        linalg.fill(self.current, 0.0)
        for k in range(len(self.sizes)):
            store(self.current, (k, PRECISION, 0), spread(1.0 / self.variances[k]))
        self.follow(True, True)

    @kernel
    def weigh(self, k: int, precision: Any, linear_term: Any, exactly: bool) -> None:
        """odds[k] = the components' shares given a Gaussian message, or s = `linear_term`."""
        odds, top, mass = self.odds, spread(-math.inf), spread(0.0)
        for m in range(self.sizes[k]):
            own = self.components[k, m]
            if exactly:
                value = own[CONSTANT] + linear_term * (
                    own[LINEAR_TERM] - 0.5 * own[PRECISION] * linear_term
                )
            else:
                both, pulled = precision + own[PRECISION], linear_term + own[LINEAR_TERM]
                value = own[CONSTANT] + 0.5 * (pulled * pulled / both - lanes.log(both))
            store(odds, (k, m, 0), value)
            top = where_less(top, value, value, top)
        for m in range(self.sizes[k]):
            value = lanes.exp(load(odds, (k, m, 0)) - top) + (0.0 if exactly else _DEFENCE)
            store(odds, (k, m, 0), value)
            mass += value
        for m in range(self.sizes[k]):
            store(odds, (k, m, 0), load(odds, (k, m, 0)) / mass)

    @kernel
    def propose(self) -> None:
        """Each source's `odds` if all the others were Gaussian."""
        self.as_if_gaussian()
        for k in range(len(self.sizes)):
            precision = 1.0 / self.covariance(k, k)
            message = precision - 1.0 / self.variances[k]
            message = where_less(message, 0.0, 0.0, message)
            self.weigh(k, message, precision * self.mean(k), False)

    @kernel
    def pick(self) -> Any:
        """Draw the `current` state by the `odds`, and return its probability."""
        probability = spread(1.0)
        for k in range(len(self.sizes)):
            left, component, share = self._uniforms(), spread(0.0), load(self.odds, (k, 0, 0))
            for m in range(1, self.sizes[k]):
                left -= load(self.odds, (k, m - 1, 0))
                component = where_less(left, 0.0, component, m)
                share = where_less(left, 0.0, share, load(self.odds, (k, m, 0)))
            self.select(k, component)
            probability *= share
        return probability

    @kernel
    def particle(self) -> None:
        """Make `current` a draw from the proposal, with its importance weight in its mass."""
        log_share = lanes.log(PARTICLES * self.pick())
        store(self.current, (0, CONSTANT, 0), load(self.current, (0, CONSTANT, 0)) - log_share)

    @kernel
    def integrate(self, moments: bool) -> None:
        """Sum over the states, or estimate that sum by importance sampling."""
        if self.exact:
            self.enumerate(moments, False)
            return
        self.propose()
        for drawn in range(PARTICLES):
            self.particle()
            self.follow(drawn == 0, moments)

    @kernel
    def log_mass(self) -> Any:
        """Of the rows and whichever states the top level holds."""
        count = len(self.sizes)
        mass = lanes.log(load(self.moments, (count, 0, 0, 0)))
        return load(self.base, (0,)) + load(self.exponent, (count, 0)) + mass

    @kernel
    def error_variance(self) -> Any:
        """The variance of `log_mass` after `integrate`, which is also twice its bias."""
        if self.exact:
            return spread(0.0)
        mass = load(self.moments, (len(self.sizes), 0, 0, 0))
        excess = (PARTICLES * load(self.squares, (0,)) / mass / mass - 1.0) / (PARTICLES - 1)
        return where_less(0.0, excess, excess, 0.0)

    @kernel
    def mean(self, k: int) -> Any:
        top = len(self.sizes)
        return load(self.moments, (top, k + 1, 0, 0)) / load(self.moments, (top, 0, 0, 0))

    @kernel
    def covariance(self, i: int, j: int) -> Any:
        """For i >= j."""
        top = len(self.sizes)
        second = load(self.moments, (top, i + 1, j + 1, 0)) / load(self.moments, (top, 0, 0, 0))
        return second - self.mean(i) * self.mean(j)


@kernel
def _common_exponent(first: Any, second: Any) -> tuple[Any, Any, Any]:
    """The larger of two exponents, and exp(each - that)."""
    larger = where_less(first, second, second, first)
    ratio = lanes.exp(where_less(first, second, first, second) - larger)
    return larger, where_less(first, second, ratio, 1.0), where_less(first, second, 1.0, ratio)
