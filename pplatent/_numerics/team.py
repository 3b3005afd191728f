"""One pass over many rows, shared with cores that have no chain to run.

The rows are cut into parts by their number alone, and the parts' results are added in a fixed
order. So the total is the same to the last bit, whichever threads did the work.
"""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from pplatent._jit import atomics
from pplatent._jit.lanes import LANES
from pplatent._jit.numba import call_address, kernel
from pplatent._jit.sleep import sleep
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints, aligned_zeros
from pplatent._numerics.callbacks import Function

_MOST_PARTS = 16
_CLAIMED, _DONE = 0, LANES  # on different cache lines
# A thread looks so many times, for about 0.2 ms, for the next pass or the end of this one.
_LOOKS = 50_000
# Then it sleeps: the chain's own thread briefly, and a helper for twice as long each time.
_WAIT_MICROSECONDS = 50
_SHORTEST_NAP, _LONGEST_NAP = 2e-4, 0.02
_PARTS_AT_A_TIME = 200  # before it checks for new teams, and for the end


def spans(length: int, least: int) -> list[tuple[int, int]]:
    """A power of two of even ranges, each of at least `least`; none if there is room for one."""
    count = min(2 ** max((length // least).bit_length() - 1, 0), _MOST_PARTS)
    edges = [length * i // count for i in range(count + 1)]
    return list(itertools.pairwise(edges)) if count > 1 else []


class Team(Struct):
    """Functions of one vector, `given`. Part i fills results[i], and must not raise."""

    codes: Ints
    states: Ints
    given: Floats
    values: Floats
    results: Floats
    counters: Ints

    @classmethod
    def of(cls, parts: Sequence[Function], given_size: int, result_size: int) -> "Team":
        codes, states = np.array([(part.code, part.state) for part in parts]).T.copy()
        counters = np.zeros(2 * LANES, np.int64)
        counters[_CLAIMED] = len(parts)
        results = aligned_zeros(len(parts), result_size)
        team = cls(codes, states, np.zeros(given_size), np.zeros(len(parts)), results, counters)
        team.owners = parts  # keeps the addresses alive
        if (helpers := _HELPERS.get()) is not None:
            helpers.join(team)
        return team

    @kernel
    def post(self) -> None:
        """Offer the parts, at the present `given`."""
        atomics.replace(self.counters, _DONE, 0)
        atomics.replace(self.counters, _CLAIMED, 0)

    @kernel
    def take_a_part(self, unused: Floats, also_unused: Floats) -> float:
        """Returns how many it did: one, or none if all were taken."""
        if atomics.read(self.counters, _CLAIMED) >= len(self.codes):
            return 0.0
        i = atomics.add(self.counters, _CLAIMED, 1)
        if i >= len(self.codes):
            return 0.0
        self.values[i] = call_address(self.codes[i], self.states[i], (self.given, self.results[i]))
        atomics.add(self.counters, _DONE, 1)
        return 1.0

    @kernel
    def add_to(self, out: Floats) -> float:
        """Do the parts that nobody has taken; then add all results to `out`, and sum the values."""
        looks = 0
        while atomics.read(self.counters, _DONE) < len(self.codes):
            self.take_a_part(out, out)
            looks += 1
            if looks > _LOOKS:
                sleep(_WAIT_MICROSECONDS)
        value = 0.0
        for i in range(len(self.codes)):
            value += self.values[i]
            for m in range(self.results.shape[1]):
                out[m] += self.results[i, m]
        return value

    @kernel
    def total(self, given: Floats, out: Floats) -> float:
        """The sum of the parts, as one Function."""
        linalg.copy(given, self.given)
        self.post()
        linalg.fill(out[: self.results.shape[1]], 0.0)
        return self.add_to(out)


@kernel
def _look_for_work(offers: Ints, looks: int, unused: Floats) -> float:
    done = 0.0
    for look in range(looks):
        i = look % len(offers)
        done += call_address(offers[i, 0], offers[i, 1], (unused, unused))
        if done >= _PARTS_AT_A_TIME:
            break
    return done


class _Helpers:
    """Threads that start with the first team, so that small tables cost nothing."""

    def __init__(self, count: int) -> None:
        self._threads = [threading.Thread(target=self._help, daemon=True) for _ in range(count)]
        self._offers: list[Function] = []
        self._lock, self._is_over = threading.Lock(), threading.Event()

    def join(self, team: Team) -> None:
        offer = Function.bind(Team.take_a_part, team)
        with self._lock:
            self._offers.append(offer)
            for thread in self._threads if len(self._offers) == 1 else ():
                thread.start()

    def _help(self) -> None:
        nap = _SHORTEST_NAP
        while not self._is_over.is_set():
            offers = np.array([(offer.code, offer.state) for offer in self._offers])
            # Passes that are worth sharing fill the time, so after a nap one look finds them.
            looks = _LOOKS if nap == _SHORTEST_NAP else len(offers)
            if _look_for_work(offers, looks, np.zeros(0)):
                nap = _SHORTEST_NAP
            else:
                self._is_over.wait(nap)
                nap = min(2 * nap, _LONGEST_NAP)

    def dismiss(self) -> None:
        self._is_over.set()
        for thread in self._threads if self._offers else ():
            thread.join()


_HELPERS: ContextVar[_Helpers | None] = ContextVar("helpers", default=None)


@contextmanager
def spare_cores(count: int) -> Iterator[None]:
    """So many threads help the teams that are made in this block, until it ends."""
    helpers = _Helpers(count) if count > 0 else None
    token = _HELPERS.set(helpers)
    try:
        yield
    finally:
        _HELPERS.reset(token)
        if helpers is not None:
            helpers.dismiss()
