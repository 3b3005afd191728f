"""Step-by-step quantities at one value of the parameters, from which the queries are averaged."""

import math

import numpy as np
from numpy.random import Generator

from pplatent._families.mixture.markov.passes import Markov
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats, Ints


class StepQueries(Struct):
    """Each kernel fills `out` for the `steps` (n), which must rise.

    `is_first` (T + 1) marks where each series begins, and the end. `chances` (2, K) is scratch.
    """

    markov: Markov
    steps: Ints
    is_first: Ints
    chances: Floats

    @classmethod
    def of(cls, markov: Markov, steps: Ints) -> "StepQueries":
        is_first = np.zeros(markov.chain.starts[-1] + 1, np.int64)
        is_first[markov.chain.starts] = 1
        return cls(markov, steps, is_first, np.zeros((2, len(markov.chain.initial))))

    @kernel
    def _filter(self, parameters: Floats) -> None:
        if not self.markov.filter(parameters, parameters) > -math.inf:
            raise ValueError("A draw has a singular covariance, or gives the series no density.")

    @kernel
    def log_density(self, parameters: Floats, out: Floats) -> float:
        """out (n) = log p(row | earlier rows)."""
        chain = self.markov.chain
        self._filter(parameters)
        for n, t in enumerate(self.steps):
            out[n] = chain.peaks[chain.places[t]] - math.log(chain.scales[chain.places[t]])
        return 0.0

    @kernel
    def _gather(self, by_state: Floats, out: Floats) -> None:
        for n, t in enumerate(self.steps):
            for k in range(len(by_state)):
                out[n * len(by_state) + k] = by_state[k, self.markov.chain.places[t]]

    @kernel
    def emitted(self, parameters: Floats, out: Floats) -> float:
        """out (n, K) = log p(row | state)."""
        self._filter(parameters)
        self._gather(self.markov.chain.logs, out)
        return 0.0

    @kernel
    def smoothed(self, parameters: Floats, out: Floats) -> float:
        """out (n, K) = P(state | all rows)."""
        self._filter(parameters)
        self.markov.chain.smooth()
        self._gather(self.markov.chain.shares, out)
        return 0.0

    @kernel
    def filtered(self, parameters: Floats, out: Floats) -> float:
        """out (n, K) = P(state | rows so far)."""
        count = self.chances.shape[1]
        self._filter(parameters)
        for n, t in enumerate(self.steps):
            for k in range(count):
                out[n * count + k] = self.markov.chain.chance(k, t)
        return 0.0

    @kernel
    def predicted(self, parameters: Floats, out: Floats) -> float:
        """out (n, K) = P(state | earlier rows)."""
        count = self.chances.shape[1]
        self._filter(parameters)
        for n, t in enumerate(self.steps):
            self.markov.chain.predict(t, self.is_first[t] > 0, out[n * count : (n + 1) * count])
        return 0.0

    @kernel
    def _leave_out(self, t: int, out: Floats) -> None:
        """out (K) = P(state | other rows), or predicted * A (next smoothed / next predicted)."""
        chain, ratios, total = self.markov.chain, self.chances[1], 0.0
        chain.predict(t, self.is_first[t] > 0, out)
        if self.is_first[t + 1]:
            return
        chain.predict(t + 1, False, ratios)
        for j in range(len(out)):
            ratios[j] = chain.shares[j, chain.places[t + 1]] / max(ratios[j], 1e-300)
        for i in range(len(out)):
            beta = 0.0
            for j in range(len(out)):
                beta += chain.transition[i, j] * ratios[j]
            out[i] *= beta
            total += out[i]
        for i in range(len(out)):
            out[i] /= total

    @kernel
    def left_out(self, parameters: Floats, out: Floats) -> float:
        """out (n, K) = P(state | all other rows)."""
        count = self.chances.shape[1]
        self._filter(parameters)
        self.markov.chain.smooth()
        for n, t in enumerate(self.steps):
            self._leave_out(t, out[n * count : (n + 1) * count])
        return 0.0

    @kernel
    def left_out_log_density(self, parameters: Floats, out: Floats) -> float:
        """out (n) = log p(row | all other rows)."""
        chain, chances = self.markov.chain, self.chances[0]
        self._filter(parameters)
        chain.smooth()
        for n, t in enumerate(self.steps):
            self._leave_out(t, chances)
            for k in range(len(chances)):
                chances[k] = math.log(chances[k]) + chain.logs[k, chain.places[t]]
            out[n] = linalg.softmax(chances)
        return 0.0

    @kernel
    def draw_paths(self, rng: Generator, parameters: Floats, out: Ints) -> None:
        """out (S, n), under each of the vectors (S, P). Equal ones in a row share their filter."""
        chain = self.markov.chain
        for s in range(len(out)):
            if s == 0 or not linalg.equal(parameters[s], parameters[s - 1]):
                self._filter(parameters[s])
            chain.sample(rng, self.steps[0])
            for n, t in enumerate(self.steps):
                out[s, n] = int(chain.labels[chain.places[t]])


@kernel
def draw_chains(
    rng: Generator, transition: Floats, initial: Floats, starts: Ints, out: Ints
) -> None:
    """out (S, T) = paths that have seen no data, under the laws (S, K, K) and (S, K)."""
    for s in range(len(out)):
        for series in range(len(starts) - 1):
            out[s, starts[series]] = draws.categorical(rng, initial[s])
            for t in range(starts[series] + 1, starts[series + 1]):
                out[s, t] = draws.categorical(rng, transition[s, out[s, t - 1]])
