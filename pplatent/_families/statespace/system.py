"""What the kernels are given: a system's matrices, and the series that it explains."""

from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats, Ints


class System(Struct):
    """Three regressions with Gaussian noise, for S states, D columns and E regressors u.

    z[0] = initial_mean (S, 1)                        + N(0, initial_cov (S, S))
    z[t] = transition (S, S) z[t-1]                   + N(0, state_cov (S, S))
    x[t] = observation (D, S + 1 + E) (z[t], 1, u[t]) + N(0, obs_cov)

    obs_cov is (D, D), or (1, D) if it is diagonal. A gradient is laid out in the same way.

    For each row (d, s, e) of `drivers`, entry (d, s) of `observation` is u[t, e] instead. If there
    are `scales` (T), they multiply obs_cov.
    """

    initial_mean: Floats
    initial_cov: Floats
    transition: Floats
    state_cov: Floats
    observation: Floats
    obs_cov: Floats
    drivers: Ints
    scales: Floats

    @kernel
    def offset(self, d: int, exog: Floats) -> float:
        """The part of column d's mean that does not come from the state."""
        first = len(self.transition)
        value = self.observation[d, first]
        for e in range(len(exog)):
            value += self.observation[d, first + 1 + e] * exog[e]
        return value


class Series(Struct):
    """Independent series end to end: number i has the rows from starts[i] to starts[i + 1].

    values (T, D) are NaN where missing, and exog is (T, E).
    """

    values: Floats
    exog: Floats
    starts: Ints
