"""Step-by-step quantities at one value of the parameters, from which the queries are averaged."""

import math

from pplatent._families.statespace.binding import INVALID, Binding
from pplatent._families.statespace.filter import Filter, spread
from pplatent._families.statespace.smoother import Smoother
from pplatent._families.statespace.student import filter_step
from pplatent._families.statespace.system import Series
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import padded
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.student import NODES, as_gaussians

DENSITIES, PREDICTIONS, MIXTURES, STATES = range(4)


class ForwardQuery(Struct):
    """What the filter knows. By `kind`, `out` is:

    DENSITIES       (T), log p(x[t] | the steps before)
    PREDICTIONS     (rows, D, 3), a weight of 1 and each cell's mean and variance given those steps
    MIXTURES        (rows, NODES, 3), the same as a mixture, for a cell with Student's t noise
    STATES          (T, S + 1, S), the state's mean and covariance given the steps up to t
    """

    binding: Binding
    filter: Filter
    series: Series
    kind: int
    rows: Ints
    nodes: Floats

    @kernel
    def run(self, parameters: Floats, out: Floats) -> float:
        kalman, starts, states = self.filter, self.series.starts, len(self.filter.wide)
        if not (self.binding.read(parameters) and kalman.load()):
            raise ValueError(INVALID)
        done, width = 0, NODES if self.kind == MIXTURES else len(kalman.noise)
        df = parameters[self.binding.df_place] if self.binding.df_place >= 0 else 0.0
        for s in range(len(starts) - 1):
            kalman.begin()
            for t in range(starts[s], starts[s + 1]):
                if done < len(self.rows) and self.rows[done] == t:
                    self._predict(t, df, out[3 * done * width :])
                    done += 1
                log_density = filter_step(
                    kalman, self.series, t, self.binding.unknown_df(parameters)
                )
                if self.kind == DENSITIES:
                    out[t] = log_density
                elif self.kind == STATES:
                    self._record(out[t * (states + 1) * states :])
                kalman.predict()
        return 0.0

    @kernel
    def _predict(self, t: int, df: float, out: Floats) -> None:
        kalman, exog = self.filter, self.series.exog[t]
        kalman.aim(exog, t)
        for d, loading in enumerate(kalman.emission):
            mean = kalman.system.offset(d, exog) + padded.dot(loading, kalman.mean, len(kalman.cov))
            variance = kalman.predicted_spread(d)
            if self.kind == MIXTURES:
                as_gaussians(0.5 * df, 1.0, mean, kalman.system.obs_cov[0, 0], self.nodes)
                for q, node in enumerate(self.nodes):
                    out[3 * q], out[3 * q + 1], out[3 * q + 2] = node[0], mean, node[2] + variance
            else:
                noise = kalman.system.obs_cov[0, 0] if df else kalman.noise[d]
                out[3 * d], out[3 * d + 1], out[3 * d + 2] = 1.0, mean, variance + noise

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
            kalman.aim(smoother.series.exog[t], t)
            for d, loading in enumerate(kalman.emission):
                if self.denoised or math.isnan(smoother.series.values[t, d]):
                    offset = kalman.system.offset(d, smoother.series.exog[t])
                    out[at], out[at + 1] = (
                        1.0,
                        offset + padded.dot(loading, smoother.means[t], size),
                    )
                    out[at + 2] = spread(loading, smoother.covs[t], size)
                    out[at + 2] += 0.0 if self.denoised else kalman.noise[d]
                    at += 3
        return 0.0


class PartQuery(Struct):
    """(rows, parts, 3): the same for parts of one column.

    Part p takes the states in `members[p]` (S), and the regressor `regressors[p]` unless that
    is -1. It adds `origins[p]` (1 + E) times the intercept and coefficients, which moves the
    regressors' means from one part to another.
    """

    binding: Binding
    smoother: Smoother
    rows: Ints
    members: Floats
    regressors: Ints
    origins: Floats
    loading: Floats

    @kernel
    def run(self, parameters: Floats, out: Floats) -> float:
        smoother, kalman, loading, at = self.smoother, self.smoother.filter, self.loading, 0
        if not (self.binding.read(parameters) and smoother.smooth() > -math.inf):
            raise ValueError(INVALID)
        size, offsets = len(loading), kalman.system.observation[0, len(loading) :]
        for t in self.rows:
            kalman.aim(smoother.series.exog[t], t)
            for p, e in enumerate(self.regressors):
                for i in range(size):
                    loading[i] = kalman.emission[0, i] if self.members[p, i] else 0.0
                mean = padded.dot(loading, smoother.means[t], size)
                mean += padded.dot(self.origins[p], offsets, len(offsets))
                mean += offsets[1 + e] * smoother.series.exog[t, e] if e >= 0 else 0.0
                out[at], out[at + 1], out[at + 2] = (
                    1.0,
                    mean,
                    spread(loading, smoother.covs[t], size),
                )
                at += 3
        return 0.0
