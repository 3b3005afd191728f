"""Step-by-step quantities at one value of the parameters, from which the queries are averaged."""

import math

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.smoother import Smoother
from pplatent._families.statespace.system import Series
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import padded
from pplatent._numerics.arrays import Floats, Ints

DENSITIES, PREDICTIONS, STATES = range(3)
INVALID = (
    "A draw gives the data no density: it leaves no noise in a cell that it gets wrong, or has a "
    "covariance that is not one, or a transition that is not stationary. See `diagnose`."
)


class ForwardQuery(Struct):
    """What the filter knows. By `kind`, `out` is:

    DENSITIES       (T), log p(x[t] | the steps before)
    PREDICTIONS     (rows, D, 3), a weight of 1 and each cell's mean and variance given those steps
    STATES          (T, S + 1, S), the state's mean and covariance given the steps up to t
    """

    binding: Binding
    filter: Filter
    series: Series
    kind: int
    rows: Ints

    @kernel
    def run(self, parameters: Floats, out: Floats) -> float:
        kalman, starts, states = self.filter, self.series.starts, len(self.filter.wide)
        if not (self.binding.read(parameters) and kalman.load()):
            raise ValueError(INVALID)
        done = 0
        for s in range(len(starts) - 1):
            kalman.begin()
            for t in range(starts[s], starts[s + 1]):
                if self.kind == PREDICTIONS and done < len(self.rows) and self.rows[done] == t:
                    self._predict(t, out[3 * done * len(kalman.noise) :])
                    done += 1
                kalman.present(self.series, t)
                log_density = kalman.update()
                if self.kind == DENSITIES:
                    out[t] = log_density
                elif self.kind == STATES:
                    self._record(out[t * (states + 1) * states :])
                kalman.predict()
        return 0.0

    @kernel
    def _predict(self, t: int, out: Floats) -> None:
        kalman, size = self.filter, len(self.filter.cov)
        for d, loading in enumerate(kalman.emission):
            variance = kalman.noise[d] + _spread(loading, kalman.predicted, size)
            for j in range(kalman.n_wide):
                variance += padded.dot(loading, kalman.wide[j], size) ** 2
            mean = kalman.system.offset(d, self.series.exog[t]) + padded.dot(
                loading, kalman.mean, size
            )
            out[3 * d], out[3 * d + 1], out[3 * d + 2] = 1.0, mean, variance

    @kernel
    def _record(self, out: Floats) -> None:
        kalman, states = self.filter, len(self.filter.wide)
        for i in range(states):
            out[i] = kalman.mean[i]
            for j in range(states):
                value = kalman.cov[i, j]
                for k in range(kalman.n_wide):
                    value += kalman.wide[k, i] * kalman.wide[k, j]
                out[(i + 1) * states + j] = value


class CellQuery(Struct):
    """(cells, 3): a weight of 1, and the mean and variance given the whole series.

    The cells are the missing ones of `rows`, or if `denoised` all of theirs, without their noise.
    """

    binding: Binding
    smoother: Smoother
    rows: Ints
    denoised: bool

    @kernel
    def run(self, parameters: Floats, out: Floats) -> float:
        smoother, kalman, at = self.smoother, self.smoother.filter, 0
        if not (self.binding.read(parameters) and smoother.smooth() > -math.inf):
            raise ValueError(INVALID)
        size = len(kalman.wide) if self.denoised else len(kalman.cov)
        for t in self.rows:
            for d, loading in enumerate(kalman.emission):
                if self.denoised or math.isnan(smoother.series.values[t, d]):
                    offset = kalman.system.offset(d, smoother.series.exog[t])
                    out[at], out[at + 1] = (
                        1.0,
                        offset + padded.dot(loading, smoother.means[t], size),
                    )
                    out[at + 2] = _spread(loading, smoother.covs[t], size)
                    out[at + 2] += 0.0 if self.denoised else kalman.noise[d]
                    at += 3
        return 0.0


@kernel
def _spread(loading: Floats, cov: Floats, size: int) -> float:
    """c' P c, which rounding must not make negative."""
    value = 0.0
    for i in range(size):
        if loading[i] != 0:
            value += loading[i] * padded.dot(loading, cov[i], size)
    return max(value, 0.0)
