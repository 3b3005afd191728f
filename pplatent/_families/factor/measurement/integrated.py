"""A move of one factor's loadings, with that factor and its items' responses integrated out.

Rare or mutually exclusive answers say little about which items carry a factor, and the posterior
often has a mode for each candidate. The factor and the responses say far more, so moves that are
given either of them seldom change modes. Such items have few patterns of answers, however, which
makes a sum over a grid a cheap surrogate for their marginal posterior.

Moves that are reversible for the surrogate make a proposal (Liu, 2001, on surrogate transitions).
Each row's factor is then proposed afresh, and one Metropolis-Hastings test on the joint density
takes or leaves it all. So an error of the grids costs rejections, and no accuracy.
"""

import math
from collections.abc import Collection

import numpy as np
from numpy.random import Generator

from pplatent._families.factor.measurement.interweaving import scalable_columns
from pplatent._families.factor.measurement.items import Columns
from pplatent._families.factor.measurement.patterns import Patterns
from pplatent._families.factor.measurement.rows import information_of
from pplatent._families.factor.measurement.structure import LOADINGS, THRESHOLDS, Structure
from pplatent._jit.lanes import LANES, load, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Schedule, Terms, Transition
from pplatent._numerics.probit import FAR

# A trajectory's length in x, and the swaps that are tried for each item, before it and after it.
_LENGTH, _SWAPS = 1.5, 2
# The surrogate's grid has so many LANES of nodes, which follow a prior up to that precision.
_COARSE_BLOCKS, _MOST_PRECISION = 3, 10.0
_MOST_PATTERNS, _LONGEST_PERIOD = 1000, 100


def _step(n_items: int) -> float:
    """The mean leapfrog step. Hamiltonian Monte Carlo needs it to fall as that power."""
    return 1.5 * (n_items + 10.0) ** -0.25


def _period(n_rows: int, n_patterns: int, sizes: Ints, n_steps: int) -> int:
    """The sweeps between moves, for items with `sizes` levels. Costs are in about nanoseconds.

    With few patterns the move takes a third of the items' time. With more it takes ever less, since
    varied answers seldom need it.
    """
    evaluation = 12 * n_patterns * (len(sizes) + 3) + 200 * sizes.sum()
    move = (n_steps + 2 * _SWAPS * len(sizes)) * evaluation + 200 * n_rows
    sweeps = move / (35 * n_rows * len(sizes))
    return math.ceil(2 * sweeps * max(sweeps / 3, 1))


class Integrated(Struct):
    """The coordinates are x = asinh(loading). Thresholds go as cosh x, to keep their margins.

    Given the other factors, a row's has a normal prior with its own entry of `means` (N). In the
    surrogate, two rows stand for those of a pattern, with the mean and spread of their `means`.

    factors (T, Q, LANES)   the group's part of those in `columns`
    items (W, 4)            each one's column, its loading's place, and the span of its thresholds
    of_row (N), counts (U)  each row's pattern, and each pattern's rows
    before, after           finer grids, taken at the `start` and at the proposed `point`
    priors (U, 2, G)        of those two rows, on the `coarse` grid
    moments (U, 2)          the sums of the `means` and of their squares
    others (N)              the rows' factor as proposed, or as it was once they are exchanged
    """

    columns: Columns
    factors: Floats
    prior: Terms
    group: int
    factor: int
    period: int
    n_steps: int
    step: float
    items: Ints
    of_row: Ints
    no_entries: Ints
    coarse: Patterns
    before: Patterns
    after: Patterns
    counts: Floats
    mass: Floats
    moments: Floats
    priors: Floats
    curve: Floats
    sums: Floats
    regression: Floats
    means: Floats
    others: Floats
    start: Floats
    saved: Floats
    point: Floats
    momentum: Floats
    force: Floats
    trial: Floats
    gradient: Floats

    @classmethod
    def of(
        cls,
        structure: Structure,
        columns: Columns,
        prior: Terms,
        prior_precision: Floats,
        g: int,
        k: int,
    ) -> "Integrated | None":
        """For a group's factor, unless its items have too many patterns."""
        tiles, at = columns.tiles, structure.starts[g]
        own = np.flatnonzero(structure.has_loading[:, k])
        cells, sizes = tiles.rows_of(g)[:, own], np.diff(structure.firsts)[own] + 1
        codes = np.nan_to_num(cells + sizes.cumsum() - sizes, nan=sizes.sum()).astype(np.int64)
        levels, of_row, counts = np.unique(codes, return_inverse=True, return_counts=True, axis=0)
        places = at[LOADINGS] + own * structure.count + k
        mass = 1.0 + prior_precision[places] + len(cells) * information_of(cells)
        n_steps = math.ceil(_LENGTH * math.sqrt(np.median(mass)) / _step(len(own)))
        period = _period(len(cells), len(levels), sizes, n_steps)
        if len(levels) > _MOST_PATTERNS or period > _LONGEST_PERIOD:
            return None
        spans = at[THRESHOLDS] + structure.firsts[np.c_[own, own + 1]]
        owners = np.arange(len(own)).repeat(sizes)
        shared = np.ascontiguousarray(levels), owners, np.tile([-FAR, FAR], (len(owners), 1))
        # The polygons' errors go as spacing^2, and add up over the rows as N^(1/2).
        n_blocks = math.ceil(1.2 * len(cells) ** 0.25) + 1
        return cls(
            columns,
            columns.factors[slice(*tiles.starts[g : g + 2])],
            prior,
            g,
            k,
            period,
            n_steps,
            _step(len(own)),
            np.column_stack([own, places, spans]),
            of_row.ravel(),
            np.zeros((0, 5), np.int64),
            Patterns.of(*shared, _COARSE_BLOCKS),
            Patterns.of(*shared, n_blocks),
            Patterns.of(*shared, n_blocks),
            counts.astype(float),
            mass,
            np.zeros((len(levels), 2)),
            aligned_zeros(len(levels), 2, _COARSE_BLOCKS * LANES),
            aligned_zeros(n_blocks * LANES),
            aligned_zeros(len(own), LANES),
            np.zeros(structure.count),
            *np.zeros((2, len(cells))),
            *np.zeros((5, len(own))),
            *np.zeros((2, structure.layout.size)),
        )

    @kernel
    def _condition(self) -> float:
        """Set `means` and `priors` from the other factors. Returns the priors' precision."""
        root, k, row = self.columns.reduced.root[self.group], self.factor, self.regression
        factors, moments = self.factors, self.moments
        linalg.fill(row, 0.0)
        row[k] = 1.0
        linalg.solve_lower(root, row, len(row))
        linalg.solve_upper(root, row, len(row))
        precision, row[k] = row[k], 0.0
        linalg.fill(moments, 0.0)
        for n, u in enumerate(self.of_row):
            mean = 0.0
            for j in range(len(row)):
                mean -= row[j] / precision * factors[n // LANES, j, n % LANES]
            self.means[n] = mean
            moments[u, 0] += mean
            moments[u, 1] += mean * mean
        for u, count in enumerate(self.counts):
            mean = moments[u, 0] / count
            sd = math.sqrt(max(moments[u, 1] / count - mean * mean, 0.0))
            self.coarse.fill_normal_curve(mean - sd, precision, self.priors[u, 0])
            self.coarse.fill_normal_curve(mean + sd, precision, self.priors[u, 1])
        return float(precision)

    @kernel
    def _begin(self, parameters: Floats) -> None:
        """Set the coordinates, and the standardised thresholds that all three grids read."""
        cuts, level = self.coarse.cuts, 0
        linalg.copy(parameters, self.trial)
        for w, item in enumerate(self.items):
            self.start[w] = self.point[w] = math.asinh(parameters[item[1]])
            for place in range(item[2], item[3]):
                cuts[level, 1] = cuts[level + 1, 0] = parameters[place] / math.cosh(self.start[w])
                level += 1
            level += 1

    @kernel
    def _go_to_point(self) -> None:
        """Set `trial`, and tabulate the `coarse` grid."""
        trial, coarse, level = self.trial, self.coarse, 0
        for w, item in enumerate(self.items):
            trial[item[1]] = math.sinh(self.point[w])
            for place in range(item[2], item[3]):
                trial[place] = coarse.cuts[level, 1] * math.sqrt(1.0 + trial[item[1]] ** 2)
                level += 1
            level += 1
        coarse.tabulate(self.point)

    @kernel
    def _log_prior(self, parameters: Floats) -> float:
        """Of x and the standardised thresholds."""
        value = self.prior.value(parameters)
        for item in self.items:
            value += 0.5 * (1 + item[3] - item[2]) * math.log1p(parameters[item[1]] ** 2)
        return float(value)

    @kernel
    def _surrogate(self) -> float:
        """The approximate log marginal posterior of the `point`."""
        self._go_to_point()
        return self.coarse.log_likelihood(self.counts, self.priors) + self._log_prior(self.trial)

    @kernel
    def _set_force(self) -> None:
        """The gradient of `_surrogate`."""
        trial, gradient = self.trial, self.gradient
        self._go_to_point()
        linalg.fill(gradient, 0.0)
        linalg.fill(self.sums, 0.0)
        self.prior.add(trial, gradient)
        self.coarse.add_gradient(self.counts, self.priors, self.sums)
        for w, item in enumerate(self.items):
            sd, by_log_sd = math.sqrt(1.0 + trial[item[1]] ** 2), 1.0
            for place in range(item[2], item[3]):
                by_log_sd += 1.0 + trial[place] * gradient[place]
            self.force[w] = total(load(self.sums, (w, 0))) + sd * gradient[item[1]]
            self.force[w] += by_log_sd * trial[item[1]] / sd

    @kernel
    def _judge(self, rng: Generator, value: float, released: float) -> float:
        """Keep the `point`, or go back to the `saved` one, whose surrogate has that `value`."""
        proposed = self._surrogate()
        if math.log(rng.random()) < proposed - value + released:
            return proposed
        linalg.copy(self.saved, self.point)
        return value

    @kernel
    def _follow_trajectory(self, rng: Generator, value: float) -> float:
        """Hamiltonian Monte Carlo on the surrogate, from that value. Returns the new one."""
        point, momentum, force, mass = self.point, self.momentum, self.force, self.mass
        step, released = (0.6 + 0.8 * rng.random()) * self.step, 0.0
        linalg.copy(point, self.saved)
        for w in range(len(point)):
            momentum[w] = math.sqrt(mass[w]) * draws.normal(rng)
            released += 0.5 * momentum[w] ** 2 / mass[w]
        self._set_force()
        for _ in range(self.n_steps):
            for w in range(len(point)):
                momentum[w] += 0.5 * step * force[w]
                point[w] += step * momentum[w] / mass[w]
            self._set_force()
            for w in range(len(point)):
                momentum[w] += 0.5 * step * force[w]
        for w in range(len(point)):
            released -= 0.5 * momentum[w] ** 2 / mass[w]
        return self._judge(rng, value, released)

    @kernel
    def _swap_items(self, rng: Generator, value: float) -> float:
        """Random pairs of items trade loadings, with their signs or without, to change modes."""
        point, size = self.point, len(self.point)
        for _ in range(_SWAPS * size * (size > 1)):
            i, sign = int(size * rng.random()), math.copysign(1.0, rng.random() - 0.5)
            j = (i + 1 + int((size - 1) * rng.random())) % size
            linalg.copy(point, self.saved)
            point[i], point[j] = sign * point[j], sign * point[i]
            value = self._judge(rng, value, 0.0)
        return value

    @kernel
    def _propose_factors(self, rng: Generator, precision: float) -> float:
        """Fill `others`. Returns the gain in the log of their prior over their proposal."""
        factors, curve, gain = self.factors, self.curve, 0.0
        self.before.tabulate(self.start)
        self.after.tabulate(self.point)
        for n, u in enumerate(self.of_row):
            mean, old = self.means[n], factors[n // LANES, self.factor, n % LANES]
            self.after.fill_normal_curve(mean, precision, curve)
            new = self.others[n] = self.after.draw(rng, u, curve)
            gain += math.log(self.before.density(u, curve, old) / self.after.density(u, curve, new))
            gain += 0.5 * precision * ((old - mean) ** 2 - (new - mean) ** 2)
        return gain

    @kernel
    def _exchange(self) -> None:
        factors, k, others = self.factors, self.factor, self.others
        for n in range(len(others)):
            tile, lane = n // LANES, n % LANES
            factors[tile, k, lane], others[n] = others[n], factors[tile, k, lane]

    @kernel
    def _log_density(self, parameters: Floats) -> float:
        """Of the items' cells given the factors, with the prior."""
        value = self._log_prior(parameters)
        for item in self.items:
            value += self.columns.log_likelihood(parameters, self.group, item[0], self.no_entries)
        return float(value)

    @kernel
    def run(self, rng: Generator, parameters: Floats, stats: Floats) -> float:
        """It changes the factors that `columns` reads. Returns the log of the acceptance ratio."""
        precision = self._condition()
        if precision > _MOST_PRECISION:
            return -math.inf
        self._begin(parameters)
        first = self._surrogate()
        if not math.isfinite(first):
            return -math.inf
        # The order reads the same backwards, which makes the whole reversible.
        self._swap_items(rng, self._follow_trajectory(rng, self._swap_items(rng, first)))
        gain = first - self._surrogate()
        gain += self._propose_factors(rng, precision) - self._log_density(parameters)
        self._exchange()
        gain += self._log_density(self.trial)
        if math.log(rng.random()) < gain < math.inf:
            linalg.copy(self.trial, parameters)
        else:
            self._exchange()
        return gain


def integrated_moves(
    structure: Structure,
    columns: Columns,
    prior: Terms,
    prior_precision: Floats,
    names: Collection[str],
) -> Schedule:
    """For each factor whose columns are all ordinal, and load on no other.

    A model with a grid of its own is nearly always sampled on that, and is spared this compilation.
    """
    has_loading = structure.has_loading
    is_fit = scalable_columns(structure, names) & structure.is_ordinal & (has_loading.sum(1) == 1)
    is_fit &= not structure.has_grid
    moves = [
        move
        for g, k in np.ndindex(structure.n_groups, structure.count)
        if is_fit[has_loading[:, k]].all()
        and (move := Integrated.of(structure, columns, prior, prior_precision, g, k))
    ]
    schedule = Schedule.of([Transition.bind(Integrated.run, move) for move in moves])
    schedule.periods[:] = [move.period for move in moves]
    return schedule
