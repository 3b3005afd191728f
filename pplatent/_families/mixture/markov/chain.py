"""The forward-backward pass over a chain of hidden states (Rabiner, 1989)."""

import math
from collections.abc import Sized

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, store, where_less
from pplatent._jit.numba import kernel
from pplatent._jit.stack import local_vector
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints

# While every transition is at least this, a density that underflows could not have mattered.
_LEAST_SCALED = 1e-100
_LEAST_TOTAL = 1e-50
# A tuple's length is known to the compiler, which then unrolls the loops over the states.
_TWO, _THREE = (0, 1), (0, 1, 2)


class Chain(Struct):
    """K states and T steps. Step t has the column places[t] of W, a multiple of LANES.

    transition (K, K), initial (K)   P(next state | state), and the law of each series' first
    starts (n + 1)                   where each series begins
    moves (K, K), firsts (K)         `smooth` and `sample` add the transitions and first states
    logs (K, W)                      log p(row | state), which the caller fills
    shares (K, W)                    exp(logs - peak), which `smooth` turns into P(state | all rows)
    filtered (K, W)                  P(state | rows so far)
    peaks, scales (W)                p(row | earlier rows) = exp(peak) / scale
    labels (W)                       the states that `sample` drew
    in_logs                          whether `filtered` holds logarithms, as a zero transition needs
    """

    transition: Floats
    initial: Floats
    starts: Ints
    places: NDArray[np.uint32]
    moves: Floats
    firsts: Floats
    logs: Floats
    shares: Floats
    filtered: Floats
    peaks: Floats
    scales: Floats
    labels: Floats
    log_transition: Floats
    weights: Floats
    beta: Floats
    in_logs: int

    @kernel
    def filter(self) -> float:
        """f[t, j] = p(row t | j) sum_i f[t - 1, i] A[i, j], rescaled; returns log p(rows)."""
        self.in_logs = 0
        for chance in self.transition.flat:
            self.in_logs += not chance >= _LEAST_SCALED
        if self.in_logs:
            return self._filter_in_logs()
        self._exponentiate()
        count = len(self.initial)
        if count == 2 or count == 3:
            return self._forward(_TWO) if count == 2 else self._forward(_THREE)
        return self._forward(self.initial)

    @kernel
    def _forward(self, states: Sized) -> float:
        """It rescales only when it must, since a division would hold up the recursion."""
        a, f, b, places = self.transition, self.filtered, self.shares, self.places
        old, new = local_vector(states, self.weights), local_vector(states, self.beta)
        count, log_likelihood = len(states), 0.0
        for s in range(len(self.starts) - 1):
            at, total = places[self.starts[s]], 1.0
            log_likelihood += self._begin(at)
            for j in range(count):
                old[j] = f[j, at]
            for t in range(self.starts[s] + 1, self.starts[s + 1]):
                at, before, total = places[t], total, 0.0
                for j in range(count):
                    chance = old[0] * a[0, j]
                    for i in range(1, count):
                        chance += old[i] * a[i, j]
                    new[j] = chance * b[j, at]
                    total += new[j]
                scale = 1.0 / total
                for j in range(count):
                    old[j], f[j, at] = new[j], new[j] * scale
                self.scales[at] = before * scale
                log_likelihood += self.peaks[at]
                if total < _LEAST_TOTAL:
                    log_likelihood, total = log_likelihood + math.log(total), 1.0
                    for j in range(count):
                        old[j] *= scale
            log_likelihood += math.log(total)
        return log_likelihood

    @kernel
    def _exponentiate(self) -> None:
        logs = self.logs
        for n in range(0, logs.shape[1], LANES):
            peak = load(logs, (0, n))
            for k in range(1, len(logs)):
                value = load(logs, (k, n))
                peak = where_less(peak, value, value, peak)
            store(self.peaks, (n,), peak)
            for k in range(len(logs)):
                store(self.shares, (k, n), lanes.exp(load(logs, (k, n)) - peak))

    @kernel
    def _begin(self, at: int) -> float:
        """In logarithms, since an initial probability may well be zero."""
        for k in range(len(self.weights)):
            self.weights[k] = math.log(self.initial[k]) + self.logs[k, at]
        self.peaks[at], self.scales[at] = linalg.softmax(self.weights), 1.0
        for k in range(len(self.weights)):
            self.filtered[k, at] = self.weights[k]
        return float(self.peaks[at])

    @kernel
    def smooth(self) -> None:
        """beta[t, i] = sum_j A[i, j] p(row t + 1 | j) beta[t + 1, j], and shares = f beta.

        `moves` must be zero before.
        """
        if self.in_logs:
            self._smooth_in_logs()
        elif len(self.weights) == 2:
            self._backward(_TWO)
        elif len(self.weights) == 3:
            self._backward(_THREE)
        else:
            self._backward(self.weights)

    @kernel
    def _backward(self, states: Sized) -> None:
        a, f, b, places = self.transition, self.filtered, self.shares, self.places
        beta, ahead = local_vector(states, self.beta), local_vector(states, self.weights)
        count, moves = len(states), self.moves
        for s in range(len(self.starts) - 1):
            for k in range(count):
                beta[k] = 1.0
            at = places[self.starts[s + 1] - 1]
            for t in range(self.starts[s + 1] - 2, self.starts[s] - 1, -1):
                later, at, scale = at, places[t], self.scales[at]
                for j in range(count):
                    ahead[j] = beta[j] * (b[j, later] * scale)
                    b[j, later] = beta[j] * f[j, later]
                for i in range(count):
                    total, chance = 0.0, f[i, at]
                    for j in range(count):
                        total += a[i, j] * ahead[j]
                        moves[i, j] += chance * ahead[j]
                    beta[i] = total
            for k in range(count):
                b[k, at] = f[k, at] * beta[k]
                self.firsts[k] += b[k, at]
        for i in range(count):
            for j in range(count):
                moves[i, j] *= a[i, j]

    @kernel
    def sample(self, rng: Generator, earliest: int) -> None:
        """Draw the states backwards, as far as a step: P(i | next j) goes as f[t, i] A[i, j]."""
        if len(self.weights) == 2:
            self._sample(_TWO, rng.random(), earliest)
        elif len(self.weights) == 3:
            self._sample(_THREE, rng.random(), earliest)
        else:
            self._sample(self.weights, rng.random(), earliest)

    @kernel
    def _sample(self, states: Sized, key: float, earliest: int) -> None:
        a, f, labels, places = self.transition, self.filtered, self.labels, self.places
        count, sums, moves = len(states), local_vector(states, self.beta), self.moves
        for n in range(0, len(labels), LANES):
            store(labels, (n,), lanes.uniforms(key, n))
        for s in range(len(self.starts) - 1):
            first, last = max(self.starts[s], earliest), self.starts[s + 1] - 1
            later = np.uint64(self._choose(places[last], -1))
            for t in range(last - 1, first - 1, -1):
                at, state, total = places[t], np.uint64(0), 0.0
                if self.in_logs:
                    state = np.uint64(self._choose(at, int(np.int64(later))))
                else:
                    for i in range(count):
                        sums[i] = total = total + f[i, at] * a[i, later]
                    for i in range(count - 1):
                        state += np.uint64(sums[i] <= labels[at] * total)
                moves[state, later] += 1.0
                labels[at] = later = state
            self.firsts[later] += 1.0

    @kernel
    def _choose(self, at: int, later: int) -> int:
        """Turn a step's uniform into its state. Unless `in_logs`, it must be a series' last."""
        if self.in_logs:
            self._origins(at, later)
        state, rest = 0, self.labels[at]
        for i in range(len(self.weights) - 1):
            rest -= self.weights[i] if self.in_logs else self.filtered[i, at]
            state += rest >= 0
        self.labels[at] = state
        return state

    @kernel
    def _origins(self, at: int, later: int) -> float:
        """weights = P(state | rows so far, the next state unless -1). Returns log P(that one)."""
        highest = -math.inf
        for i in range(len(self.weights)):
            self.weights[i] = self.filtered[i, at] + (
                self.log_transition[i, later] if later >= 0 else 0.0
            )
            highest = max(highest, self.weights[i])
        if highest > -math.inf:
            return linalg.softmax(self.weights)
        linalg.fill(self.weights, 0.0)
        return highest

    @kernel
    def _filter_in_logs(self) -> float:
        f, places, count, log_likelihood = self.filtered, self.places, len(self.weights), 0.0
        for i in range(count):
            for j in range(count):
                self.log_transition[i, j] = math.log(self.transition[i, j])
        for s in range(len(self.starts) - 1):
            for t in range(self.starts[s], self.starts[s + 1]):
                at, is_first = places[t], t == self.starts[s]
                for j in range(count):
                    prior = (
                        math.log(self.initial[j]) if is_first else self._origins(places[t - 1], j)
                    )
                    f[j, at] = prior + self.logs[j, at]
                self.peaks[at], self.scales[at] = self._origins(at, -1), 1.0
                log_likelihood += self.peaks[at]
                for j in range(count):
                    f[j, at] -= self.peaks[at]
        return log_likelihood

    @kernel
    def _smooth_in_logs(self) -> None:
        shares, places, count = self.shares, self.places, len(self.weights)
        for s in range(len(self.starts) - 1):
            at = places[self.starts[s + 1] - 1]
            for k in range(count):
                shares[k, at] = math.exp(self.filtered[k, at])
            for t in range(self.starts[s + 1] - 2, self.starts[s] - 1, -1):
                later, at = at, places[t]
                for i in range(count):
                    shares[i, at] = 0.0
                for j in range(count):
                    self._origins(at, j)
                    for i in range(count):
                        shares[i, at] += self.weights[i] * shares[j, later]
                        self.moves[i, j] += self.weights[i] * shares[j, later]
            for k in range(count):
                self.firsts[k] += shares[k, at]

    @kernel
    def chance(self, k: int, t: int) -> float:
        """P(state k at step t | rows so far)."""
        value = self.filtered[k, self.places[t]]
        return math.exp(value) if self.in_logs else float(value)

    @kernel
    def predict(self, t: int, is_first: bool, out: Floats) -> None:
        """out (K) = P(state at step t | earlier rows)."""
        for j in range(len(out)):
            out[j] = self.initial[j] if is_first else 0.0
        for i in range(0 if is_first else len(out)):
            chance = self.chance(i, t - 1)
            for j in range(len(out)):
                out[j] += chance * self.transition[i, j]


@kernel
def most_probable(
    log_transition: Floats,
    log_initial: Floats,
    logs: Floats,
    starts: Ints,
    origins: Ints,
    out: Ints,
) -> None:
    """Viterbi's path (T), from `logs` (T, K), which it overwrites. `origins` (T, K) is scratch."""
    count = len(log_initial)
    for s in range(len(starts) - 1):
        first, last = starts[s], starts[s + 1] - 1
        for k in range(count):
            logs[first, k] += log_initial[k]
        for t in range(first + 1, last + 1):
            for j in range(count):
                best, origins[t, j] = -math.inf, 0
                for i in range(count):
                    if logs[t - 1, i] + log_transition[i, j] > best:
                        best, origins[t, j] = logs[t - 1, i] + log_transition[i, j], i
                logs[t, j] += best
        out[last] = 0
        for k in range(count):
            out[last] = k if logs[last, k] > logs[last, out[last]] else out[last]
        for t in range(last, first, -1):
            out[t - 1] = origins[t, out[t]]
