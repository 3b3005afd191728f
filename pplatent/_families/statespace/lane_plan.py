"""A step of the Kalman filter of one column, written out as sums of products.

Each number has a slot, and only the entries of a matrix that may not be zero take part. A row of
the transition that just shifts a state, as most of a season's do, costs nothing.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.structure import Structure
from pplatent._families.statespace.system import Series
from pplatent._jit.lanes import LANES, load, spread, store
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints

# More would not fit the processor's cache.
_MOST_STATES = 64
# With one state and fewer steps, `Filter` costs less than a proposal does.
_FEWEST_SCALAR_STEPS = 400
# The slots of single numbers: 1, c' mean, c' P c + r, sum c^2 diag(P), and s = c' w.
ONE, PREDICTION, NARROW, MAGNITUDE, REACH = range(5)
# Then come vectors, of S slots each: m = P c, w, and A times those; then -A k and A g.
PULL, WIDE, NEXT_PULL, NEXT_WIDE, GAIN, LEFTOVER = range(6)
N_NUMBERS, _N_VECTORS = 5, 6

type Terms = list[tuple[int, int]]
type Row = list[tuple[int, int]]


class Products(Struct):
    """In turn, slots[targets[i]] = the sum of slots[left] slots[right] over terms up to ends[i].

    Slots are given by the place of their first lane.
    """

    targets: NDArray[np.uint32]
    ends: NDArray[np.uint32]
    left: NDArray[np.uint32]
    right: NDArray[np.uint32]

    @classmethod
    def of(cls, sums: Iterable[tuple[int, Terms]]) -> "Products":
        targets, terms = zip(*sums, strict=True)
        left, right = LANES * np.reshape([pair for own in terms for pair in own], (-1, 2)).T
        parts = LANES * np.array(targets), np.cumsum([len(own) for own in terms]), left, right
        return cls(*(part.astype(np.uint32) for part in parts))

    @kernel
    def run(self, slots: Floats) -> None:
        targets, ends, left, right, first = self.targets, self.ends, self.left, self.right, 0
        for i in range(len(targets)):
            value = spread(0.0)
            for e in range(first, ends[i]):
                value += load(slots, (left[np.uint32(e)],)) * load(slots, (right[np.uint32(e)],))
            store(slots, (targets[i],), value)
            first = ends[i]


class Plan(Struct):
    """What all threads share. The state is the mean, and then the lower triangle of P.

    state, following   the first slots of that state and of the next, each `state_size` long
    entries (n, 2)     a slot, and its place among a binding's entries
    drivers (n, 2)     a slot of the emission, and the regressor that it takes
    offsets (1 + E)    the slots of the intercept and the regressors' coefficients
    taken (T)          the row of `wide` (n, S) that each step takes from W, or -1
    """

    n_slots: int
    state: int
    following: int
    state_size: int
    entries: Ints
    drivers: Ints
    offsets: Ints
    begin: Products
    observe: Products
    observe_wide: Products
    predict: Products
    predict_wide: Products
    taken: Ints
    wide: Floats


def plan_of(structure: Structure, series: Series) -> Plan | None:
    """None unless there is one column, the parameters leave W alone, and lanes would pay."""
    size, fixed = structure.n_states, structure.matrices["initial_cov"]
    length, columns = series.values.shape
    if columns > 1 or size > _MOST_STATES or structure.is_student:
        return None
    if size == 1 and length < _FEWEST_SCALAR_STEPS:
        return None
    patterns, is_reached = _patterns(structure), np.diag(fixed) != 0
    for _ in range(size):
        is_reached |= (patterns["transition"][:, is_reached] != 0).any(axis=1)
    moving = np.r_[patterns["transition"], patterns["observation"][:, :size]][:, is_reached]
    if np.isnan(fixed).any() or np.isnan(moving).any():
        return None
    noiseless = {name: np.nan_to_num(part) for name, part in structure.matrices.items()}
    noiseless |= {name: 0 * noiseless[name] for name in ("state_cov", "obs_cov")}
    kalman = Filter.of(Binding.of(replace(structure, matrices=noiseless)).system)
    taken, wide = np.full(len(series.values), -1), np.zeros((size * len(series.starts), size))
    if not _trace_wide(kalman, series, taken, wide):
        return None
    return _Writer(structure, patterns).plan(taken, wide)


def _patterns(structure: Structure) -> dict[str, Floats]:
    """The matrices, with NaN wherever the parameters decide them. The start lacks its wide part."""
    patterns = {name: structure.varying(name) for name in structure.matrices}
    if (i := structure.cycle) is not None:
        patterns["transition"][i : i + 2, i : i + 2] = np.nan
    patterns["initial_cov"][~np.isnan(patterns["initial_cov"])] = 0.0
    patterns["observation"][structure.drivers[:, 0], structure.drivers[:, 1]] = np.inf
    return patterns


@kernel
def _trace_wide(kalman: Filter, series: Series, taken: Ints, wide: Floats) -> bool:
    if not kalman.load():
        return False
    count = 0
    for s in range(len(series.starts) - 1):
        kalman.begin()
        for t in range(series.starts[s], series.starts[s + 1]):
            if not kalman.n_wide:
                break
            kalman.present(series, t)
            kalman.update()
            if kalman.taken[0] >= 0:
                linalg.copy(kalman.wide[kalman.taken[0], : wide.shape[1]], wide[count])
                taken[t], count = count, count + 1
            kalman.predict()
    return True


class _Writer:
    """Gives out the slots. A `Row` has the slot and the column of each entry in a matrix's row."""

    def __init__(self, structure: Structure, patterns: dict[str, Floats]) -> None:
        self._structure, self._patterns, self._size = structure, patterns, structure.n_states
        self._places = structure.system_layout.split(np.arange(0.0, structure.system_layout.size))
        self._n_slots, self._entries = N_NUMBERS + _N_VECTORS * self._size, list[tuple[int, int]]()
        self._pairs = list(combinations_with_replacement(range(self._size), 2))

    def _new(self, count: int) -> list[int]:
        self._n_slots += count
        return list(range(self._n_slots - count, self._n_slots))

    def _entry(self, name: str, i: int, j: int) -> int:
        if self._patterns[name][i, j] == 1:
            return ONE
        self._entries.append((self._new(1)[0], int(self._places[name][i, j])))
        return self._entries[-1][0]

    def _term(self, name: str, i: int, j: int) -> Terms:
        return [(self._entry(name, i, j), ONE)] if self._patterns[name][i, j] else []

    def _row(self, name: str, i: int) -> Row:
        columns = np.flatnonzero(self._patterns[name][i, : self._size]).tolist()
        return [(self._entry(name, i, j), j) for j in columns]

    def _vector(self, number: int) -> range:
        return range(N_NUMBERS + number * self._size, N_NUMBERS + (number + 1) * self._size)

    def _state(self) -> tuple[list[int], list[list[int]]]:
        mean, cov = self._new(self._size), [[0] * self._size for _ in range(self._size)]
        for (i, j), slot in zip(self._pairs, self._new(len(self._pairs)), strict=True):
            cov[i][j] = cov[j][i] = slot
        return mean, cov

    def plan(self, taken: Ints, wide: Floats) -> Plan:
        size, pairs, drivers = self._size, self._pairs, self._structure.drivers
        (mean, cov), (next_mean, next_cov) = self._state(), self._state()
        a, c = [self._row("transition", i) for i in range(size)], self._row("observation", 0)
        pull, row, next_pull, next_row, gain, leftover = map(self._vector, range(_N_VECTORS))

        def times(entries: Row, vector: range | list[int]) -> Terms:
            return [(slot, vector[j]) for slot, j in entries]

        def advanced(vector: range | list[int], out: range | list[int]) -> list[tuple[int, Terms]]:
            return [(out[i], times(a[i], vector)) for i in range(size)]

        begin = [(mean[i], self._term("initial_mean", i, 0)) for i in range(size)]
        begin += [(cov[i][j], self._term("initial_cov", i, j)) for i, j in pairs]
        scaled = self._new(size)
        observe = [(pull[i], times(c, cov[i])) for i in range(size)]
        observe += [(scaled[j], [(slot, cov[j][j])]) for slot, j in c]
        observe += [(PREDICTION, times(c, mean)), (MAGNITUDE, times(c, scaled))]
        observe += [(NARROW, times(c, pull) + self._term("obs_cov", 0, 0))]
        observe += advanced(pull, next_pull) + advanced(mean, next_mean)
        predict, product = list[tuple[int, Terms]](), []  # A P, by row
        for own in a:
            is_shift = len(own) == 1 and own[0][0] == ONE
            product.append(cov[own[0][1]] if is_shift else self._new(size))
            predict += (
                [] if is_shift else [(product[-1][j], times(own, cov[j])) for j in range(size)]
            )
        for i, j in pairs:
            shorter, other = (i, j) if len(a[i]) < len(a[j]) else (j, i)
            terms = [*times(a[shorter], product[other]), (next_pull[i], gain[j])]
            predict.append((next_cov[i][j], terms + self._term("state_cov", i, j)))
        with_wide = [
            (next_cov[i][j], [(next_cov[i][j], ONE), (next_row[i], leftover[j])]) for i, j in pairs
        ]
        width, slots = self._patterns["observation"].shape[1], {j: slot for slot, j in c}
        offsets = np.array([self._entry("observation", 0, j) for j in range(size, width)])
        return Plan(
            self._n_slots,
            mean[0],
            next_mean[0],
            size + len(pairs),
            np.array(self._entries, np.int64).reshape(-1, 2),
            np.array([(slots[j], e) for _, j, e in drivers], np.int64).reshape(-1, 2),
            offsets,
            Products.of(begin),
            Products.of(observe),
            Products.of([(REACH, times(c, row)), *advanced(row, next_row)]),
            Products.of(predict),
            Products.of(with_wide),
            taken,
            wide,
        )
