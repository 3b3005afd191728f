"""From a parameter vector to a system, and from the system's gradient back."""

import numpy as np

from pplatent._families.statespace.lyapunov import sum_powers
from pplatent._families.statespace.structure import Structure
from pplatent._families.statespace.system import System
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints


class Binding(Struct):
    """`system` and `gradient` are views of `entries` and `slopes`; entries[slots] = given[sources].

    The `stationary` states (K) start from the P with P = A P A' + Q on their block.
    """

    system: System
    gradient: System
    entries: Floats
    slopes: Floats
    slots: Ints
    sources: Ints
    stationary: Ints
    scratch: Floats

    @classmethod
    def of(cls, structure: Structure) -> "Binding":
        layout = structure.system_layout
        entries, slopes = layout.join(structure.matrices), np.zeros(layout.size)
        system, gradient = (System(**layout.split(flat)) for flat in (entries, slopes))
        slots = np.flatnonzero(structure.sources >= 0)
        derived = np.array(structure.stationary if structure.derives_start else (), np.int64)
        start = derived, np.zeros((4, len(derived), len(derived)))
        return cls(system, gradient, entries, slopes, slots, structure.sources[slots], *start)

    @kernel
    def read(self, parameters: Floats) -> bool:
        """False if states that must be stationary are not."""
        for i in range(len(self.slots)):
            self.entries[self.slots[i]] = parameters[self.sources[i]]
        if len(self.stationary) and not self._sum_powers(self.system.state_cov, False):
            return False
        for a, i in enumerate(self.stationary):
            for b, j in enumerate(self.stationary):
                self.system.initial_cov[i, j] = self.scratch[0, a, b]
        return True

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
        linalg.fill(out, 0.0)
        for i in range(len(self.slots)):
            out[self.sources[i]] += self.slopes[self.slots[i]]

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
