"""Exact draws from conditional distributions of a known form.

A form's parameters are read from the model's own gradient at fixed probes, so any algebra that
leads to the form will do. The probes do not depend on the block's current value, which makes the
draw an independence proposal. Metropolis's test then passes it with probability one if the form is
right, and keeps the chain exact if it somewhere is not.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._mcmc.moves import Move
from pplatent._mcmc.state import ChainState
from pplatent._numerics import draws, linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Transition
from pplatent._numerics.overrelaxation import Overrelaxation


class Probe(Struct):
    """The block's gradient at `reference`, and at that point displaced."""

    state: ChainState
    reference: Floats
    base: Floats

    @classmethod
    def of(cls, state: ChainState, reference: Floats) -> "Probe":
        return cls(state, reference.copy(), np.zeros(len(reference)))

    @kernel
    def settle(self, position: Floats, stats: Floats) -> bool:
        """Take the other coordinates from `position`, and put the gradient in `base`."""
        linalg.copy(position, self.state.trial)
        finite = self.displace(0, 1, self.base, 0.0, stats)
        linalg.copy(self.state.proposal_gradient, self.base)
        return finite

    @kernel
    def displace(
        self, first: int, stride: int, steps: Floats, factor: float, stats: Floats
    ) -> bool:
        """Evaluate with factor * steps added to every `stride`-th coordinate from `first`."""
        proposal = self.state.proposal
        linalg.copy(self.reference, proposal)
        for i in range(first, len(proposal) if factor else 0, stride):
            proposal[i] += factor * steps[i]
        return self.state.try_proposal(stats) > -math.inf

    @kernel
    def fall(self, i: int) -> float:
        """How much the last displacement lowered the gradient."""
        return float(self.base[i] - self.state.proposal_gradient[i])


class GaussianForm(Struct):
    """gradient = precision (mean - u). `factor` is its root: (P, P), or (1, P) if diagonal."""

    probe: Probe
    update: Overrelaxation
    steps: Floats
    mean: Floats
    factor: Floats
    white: Floats

    @kernel
    def fit(self, position: Floats, stats: Floats) -> bool:
        probe, factor, mean, size = self.probe, self.factor, self.mean, len(self.mean)
        valid = probe.settle(position, stats)
        for j in range(len(factor)):
            valid &= probe.displace(j, len(factor), self.steps, 1.0, stats)
            for i in range(j, size):
                if len(factor) > 1:
                    factor[i, j] = probe.fall(i) / self.steps[j]
                else:
                    factor[0, i] = math.sqrt(probe.fall(i) / self.steps[i])
                    valid &= factor[0, i] > 0
        linalg.copy(probe.base, mean)
        if len(factor) > 1:
            valid &= linalg.cholesky(factor, factor, size)
            linalg.solve_lower(factor, mean, size)
        else:
            for i in range(size):
                mean[i] /= factor[0, i]
        self._colour(mean, probe.reference)
        return valid

    @kernel
    def _colour(self, white: Floats, origin: Floats) -> None:
        """white = origin + factor'^-1 white."""
        factor = self.factor
        if len(factor) > 1:
            linalg.solve_upper(factor, white, len(white))
        for i in range(len(white)):
            white[i] = origin[i] + (white[i] if len(factor) > 1 else white[i] / factor[0, i])

    @kernel
    def log_density(self, point: Floats) -> float:
        """Also leaves factor' (point - mean) in `white`."""
        factor, value = self.factor, 0.0
        for j in range(len(point)):
            white = 0.0
            for i in range(j, len(point) if len(factor) > 1 else j + 1):
                white += factor[i % len(factor), j] * (point[i] - self.mean[i])
            self.white[j] = white
            value -= 0.5 * white * white
        return value

    @kernel
    def draw(self, rng: Generator, current: Floats, out: Floats) -> None:
        self.log_density(current)
        for i in range(len(out)):
            out[i] = self.update.normal(rng, self.white[i])
        self._colour(out, self.mean)


class GammaForm(Struct):
    """log p = shape v - rate exp(v) for each v = sign u: a gamma, or with sign -1 its inverse."""

    probe: Probe
    sign: float
    ones: Floats
    shape: Floats
    rate: Floats

    @kernel
    def fit(self, position: Floats, stats: Floats) -> bool:
        probe, sign = self.probe, self.sign
        valid = probe.settle(position, stats) and probe.displace(0, 1, self.ones, sign, stats)
        for i in range(len(self.shape)):
            scaled_rate = sign * probe.fall(i) / (math.e - 1.0)
            self.shape[i] = sign * probe.base[i] + scaled_rate
            self.rate[i] = scaled_rate * math.exp(-sign * probe.reference[i])
            valid &= self.shape[i] > 0 and self.rate[i] > 0
        return valid

    @kernel
    def log_density(self, point: Floats) -> float:
        value = 0.0
        for i in range(len(point)):
            v = self.sign * point[i]
            value += self.shape[i] * v - self.rate[i] * math.exp(v)
        return value

    @kernel
    def draw(self, rng: Generator, current: Floats, out: Floats) -> None:
        for i in range(len(out)):
            out[i] = self.sign * (draws.log_gamma(rng, self.shape[i]) - math.log(self.rate[i]))


class DirichletForm(Struct):
    """log p = sum_k a_k log w_k in each row, with w = softmax(y, -sum y) and y = scale u.

    A beta is the case K = 2, scale = 1/2. With A = sum a, the gradient in y_k is
    a_k - a_K - A (w_k - w_K); the probes are y = 0 and y_0 = 1.
    """

    probe: Probe
    scale: float
    ones: Floats
    concentration: Floats
    logs: Floats

    @kernel
    def fit(self, position: Floats, stats: Floats) -> bool:
        probe, a, last = self.probe, self.concentration, len(self.logs) - 1
        valid = probe.settle(position, stats)
        valid &= probe.displace(0, last, self.ones, 1.0 / self.scale, stats)
        contrast = (math.e - 1.0 / math.e) / (math.e + 1.0 / math.e + last - 1.0)
        for row in range(len(a)):
            remainder = probe.fall(row * last) / self.scale / contrast
            for k in range(last):
                a[row, k] = probe.base[row * last + k] / self.scale
                remainder -= a[row, k]
            a[row, last] = 0.0
            for k in range(last + 1):
                a[row, k] += remainder / (last + 1)
                valid &= a[row, k] > 0
        return valid

    @kernel
    def log_density(self, point: Floats) -> float:
        a, logs, last, value = self.concentration, self.logs, len(self.logs) - 1, 0.0
        for row in range(len(a)):
            logs[last], peak, total = 0.0, 0.0, 0.0
            for k in range(last):
                logs[k] = self.scale * point[row * last + k]
                logs[last] -= logs[k]
            for k in range(last + 1):
                peak = max(peak, logs[k])
            for k in range(last + 1):
                total += math.exp(logs[k] - peak)
            for k in range(last + 1):
                value += a[row, k] * (logs[k] - peak - math.log(total))
        return value

    @kernel
    def draw(self, rng: Generator, current: Floats, out: Floats) -> None:
        logs, last = self.logs, len(self.logs) - 1
        for row in range(len(self.concentration)):
            average = 0.0
            for k in range(last + 1):
                logs[k] = draws.log_gamma(rng, self.concentration[row, k])
                average += logs[k] / (last + 1)
            for k in range(last):
                out[row * last + k] = (logs[k] - average) / self.scale


class _Drawer(Struct):
    state: ChainState
    form: Any

    @kernel
    def run(self, rng: Generator, position: Floats, stats: Floats) -> float:
        state, form = self.state, self.form
        state.follow(position, stats)
        if form.fit(position, stats):
            form.draw(rng, state.point, state.proposal)
            correction = form.log_density(state.point) - form.log_density(state.proposal)
            state.decide(rng, state.try_proposal(stats), correction, position, stats)
        return state.lp


class Conditional(Move):
    """`form` is a struct with the kernels `fit`, `log_density` and `draw`."""

    def __init__(self, state: ChainState, form: Struct) -> None:
        self.transition = Transition.bind(_Drawer.run, _Drawer(state, form))
