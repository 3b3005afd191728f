"""From a parameter vector to a system, and from the system's gradient back."""

import math
from typing import Any

import numpy as np

from pplatent._families.statespace.lyapunov import sum_powers
from pplatent._families.statespace.structure import Structure
from pplatent._families.statespace.system import System
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints

INVALID = (
    "A draw gives the data no density: it leaves no noise in a cell that it gets wrong, or has a "
    "covariance that is not one, or a transition that is not stationary. See `diagnose`."
)


class Binding(Struct):
    """`system` and `gradient` are views of `entries` and `slopes`.

    entries[slots] = weights given[sources]. Past the `size` parameters, a vector may go on to hold
    the noise's scales. `cycle` and the places of `df` and the noise are -1 if there are none.

    The `stationary` states (K) start from the P with P = A P A' + Q on their block.
    """

    system: System
    gradient: System
    entries: Floats
    slopes: Floats
    slots: Ints
    sources: Ints
    weights: Floats
    stationary: Ints
    scratch: Floats
    size: int
    cycle: int
    period: float
    df_place: int
    noise_place: int

    @classmethod
    def of(cls, structure: Structure, length: int = 0) -> "Binding":
        """`length` counts the steps, which only Student's t needs."""
        layout = structure.system_layout
        entries, slopes = layout.join(structure.matrices), np.zeros(layout.size)
        rest = {"drivers": structure.drivers, "scales": np.ones(length * structure.is_student)}
        fields: list[dict[str, Any]] = [
            {**layout.split(flat), **rest} for flat in (entries, slopes)
        ]
        slots, places = np.flatnonzero(structure.sources >= 0), structure.layout.slices
        derived = np.array(structure.stationary if structure.derives_start else (), np.int64)
        return cls(
            System(**fields[0]),
            System(**fields[1]),
            entries,
            slopes,
            slots,
            structure.sources[slots],
            structure.weights[slots],
            derived,
            np.zeros((4, len(derived), len(derived))),
            structure.layout.size,
            -1 if structure.cycle is None else structure.cycle,
            math.nan,
            places["df"].start if structure.is_student else -1,
            places["obs_variance"].start if structure.is_student else -1,
        )

    @kernel
    def read(self, parameters: Floats) -> bool:
        """False if states that must be stationary are not."""
        for i in range(len(self.slots)):
            self.entries[self.slots[i]] = self.weights[i] * parameters[self.sources[i]]
        for t in range(min(len(parameters) - self.size, len(self.system.scales))):
            self.system.scales[t] = parameters[self.size + t]
        if self.cycle >= 0:
            self._turn()
        if len(self.stationary) and not self._sum_powers(self.system.state_cov, False):
            return False
        for a, i in enumerate(self.stationary):
            for b, j in enumerate(self.stationary):
                self.system.initial_cov[i, j] = self.scratch[0, a, b]
        return True

    @kernel
    def unknown_df(self, parameters: Floats) -> float:
        """The degrees of freedom if the scales must be integrated out, and otherwise zero."""
        is_bare = self.df_place >= 0 and len(parameters) == self.size
        return parameters[self.df_place] if is_bare else 0.0

    @kernel
    def _turn(self) -> None:
        """The cycle's block is damping [[cos w, sin w], [-sin w, cos w]], for w = 2 pi / period."""
        block = self.system.transition[self.cycle :, self.cycle :]
        damping, self.period = block[0, 0], block[0, 1]
        block[0, 0] = block[1, 1] = damping * math.cos(math.tau / self.period)
        block[0, 1] = damping * math.sin(math.tau / self.period)
        block[1, 0] = -block[0, 1]

    @kernel
    def _gather_turn(self) -> None:
        block = self.system.transition[self.cycle :, self.cycle :]
        slopes, angle = self.gradient.transition[self.cycle :, self.cycle :], math.tau / self.period
        of_cos, of_sin = slopes[0, 0] + slopes[1, 1], slopes[0, 1] - slopes[1, 0]
        slopes[0, 0] = of_cos * math.cos(angle) + of_sin * math.sin(angle)
        slopes[0, 1] = (of_cos * block[0, 1] - of_sin * block[0, 0]) * angle / self.period

    @kernel
    def gather(self, out: Floats) -> None:
        """The gradient in the parameters.

        With G that in P, and M = A' M A + G, the start adds M to Q's and 2 M A P to A's.
        """
        if len(self.stationary):
            system, gradient, scratch = self.system, self.gradient, self.scratch
            self._sum_powers(gradient.initial_cov, True)
            self._take_block(system.transition, False, scratch[1])
            linalg.multiply(scratch[0], scratch[1], scratch[2])
            self._take_block(system.initial_cov, False, scratch[1])
            linalg.multiply(scratch[2], scratch[1], scratch[3])
            for a, i in enumerate(self.stationary):
                for b, j in enumerate(self.stationary):
                    gradient.state_cov[i, j] += scratch[0, a, b]
                    gradient.transition[i, j] += 2.0 * scratch[3, a, b]
        if self.cycle >= 0:
            self._gather_turn()
        linalg.fill(out, 0.0)
        for i in range(len(self.slots)):
            out[self.sources[i]] += self.weights[i] * self.slopes[self.slots[i]]

    @kernel
    def _take_block(self, matrix: Floats, transposed: bool, out: Floats) -> None:
        for a, i in enumerate(self.stationary):
            for b, j in enumerate(self.stationary):
                out[a, b] = matrix[j, i] if transposed else matrix[i, j]

    @kernel
    def _sum_powers(self, term: Floats, transposed: bool) -> bool:
        """scratch[0] = sum_k B^k term B'^k on the block, for B = A or A'. False if it diverges."""
        scratch = self.scratch
        self._take_block(term, False, scratch[0])
        self._take_block(self.system.transition, transposed, scratch[1])
        return sum_powers(scratch[1], scratch[0], scratch[2], scratch[3])
