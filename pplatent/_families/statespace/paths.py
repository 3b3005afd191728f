"""The states over many draws of the parameters: their moments, whole paths, and new series."""

import numpy as np
from numpy.random import Generator

from pplatent._families.statespace.binding import INVALID
from pplatent._families.statespace.engine import Engine
from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.ops import propagate
from pplatent._families.statespace.queries import STATES
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors
from pplatent._progress import Progress


class _Average:
    """The mean and covariance of a mixture, taken about its first mean so that offsets cancel."""

    def __init__(self, full: bool, lag: int = 0) -> None:
        self._full, self._lag, self._count = full, lag, 0

    def _products(self, shifts: Floats) -> Floats:
        return (
            np.roll(shifts, -self._lag, 0)[:, :, None] * shifts[:, None]
            if self._full
            else shifts**2
        )

    def add(self, means: Floats, covs: Floats) -> None:
        spread = covs if self._full else np.diagonal(covs, axis1=1, axis2=2)
        if not self._count:
            self._origin, self._shift, self._square = (
                means.copy(),
                np.zeros(means.shape),
                np.zeros(spread.shape),
            )
        shifts, self._count = means - self._origin, self._count + 1
        self._shift += shifts
        self._square += spread + self._products(shifts)

    @property
    def mean(self) -> Floats:
        return self._origin + self._shift / self._count

    @property
    def spread(self) -> Floats:
        return self._square / self._count - self._products(self._shift / self._count)


def state_moments(
    engine: Engine, draws: Floats, full: bool, progressbar: bool
) -> dict[str, Floats]:
    """Smoothed and filtered means and standard deviations, or if `full` covariances instead."""
    size, length = engine.structure.n_reported, len(engine.series.values)
    smoothing, forward = engine.smoothing(states=True, lags=full), engine.forward(STATES)
    every = engine.structure.n_states
    tape, known = smoothing.smoother, np.empty((length, every + 1, every))
    smoothed, filtered, lagged = _Average(full), _Average(full), _Average(True, 1)
    unused = np.empty(engine.structure.layout.size)
    with Progress("Smoothing", progressbar) as progress:
        for done, parameters in enumerate(draws, 1):
            forward(parameters[: len(unused)], known.reshape(-1))  # scales would show the future
            if not np.isfinite(smoothing.run(parameters, unused)):
                raise ValueError(INVALID)
            filtered.add(known[:, 0, :size], known[:, 1 : size + 1, :size])
            smoothed.add(tape.means[:, :size], tape.covs[:, :size, :size])
            if full:
                lagged.add(tape.means[:, :size], tape.lags[:, :size, :size])
            progress.update(done, len(draws))
    if full:
        lags = lagged.spread
        lags[engine.series.starts[1:] - 1] = np.nan
        return {"cov": smoothed.spread, "filtered_cov": filtered.spread, "lag_cov": lags}
    sds = [np.sqrt(np.maximum(average.spread, 0)) for average in (smoothed, filtered)]
    return {
        "states": smoothed.mean,
        "states_sd": sds[0],
        "filtered": filtered.mean,
        "filtered_sd": sds[1],
    }


def draw_paths(
    engine: Engine, parameters: Vectors, rng: Generator, steps: slice | Ints = slice(None)
) -> Floats:
    """(draws, steps, S), one path given the data for each of the parameter vectors."""
    smoothing = engine.smoothing(states=True)
    path = smoothing.smoother.means[:, : engine.structure.n_states]
    paths = np.empty((len(parameters), *path[steps].shape))
    for i, out in enumerate(paths):
        if not (smoothing.binding.read(parameters[i]) and smoothing.smoother.draw(rng)):
            raise ValueError(INVALID)
        out[:] = path[steps]
    return paths


def _cells(kalman: Filter, states: Floats, exog: Floats, white: Floats) -> Floats:
    """(T, D), from the states (T, S) and noise (T, D) of unit scale."""
    system = kalman.system
    cells = white @ kalman.obs_root.T if len(system.obs_cov) > 1 else white * system.obs_cov**0.5
    cells += np.c_[states, np.ones(len(exog)), exog] @ system.observation.T
    for d, s, e in system.drivers:
        cells[:, d] += (exog[:, e] - system.observation[d, s]) * states[:, s]
    return np.asarray(cells)


def draw_cells(engine: Engine, parameters: Floats, rng: Generator, steps: Ints) -> Floats:
    """(draws, steps, D): joint draws of the steps' missing cells, given the data."""
    smoothing, exog = engine.smoothing(states=True), engine.series.exog[steps]
    kalman, path = smoothing.smoother.filter, smoothing.smoother.means
    cells = rng.standard_normal((len(parameters), len(steps), len(kalman.noise)))
    for own, white in zip(parameters, cells, strict=True):
        if not (smoothing.binding.read(own) and smoothing.smoother.draw(rng)):
            raise ValueError(INVALID)
        if engine.structure.is_student:
            white *= kalman.system.scales[steps, None] ** 0.5
        states, noise = np.split(path[steps], [engine.structure.n_states], axis=1)
        if engine.structure.correlated:  # the noise is part of the path, and known in part
            white[:] = _cells(kalman, states, exog, 0 * white) + noise
        else:
            white[:] = _cells(kalman, states, exog, white)
    return cells


def simulate(
    engine: Engine, steps: slice, draws: Floats, from_fitted_start: bool, rng: Generator
) -> Floats:
    """(draws, T, D): new series with the regressors of `steps`, which are one series'."""
    structure, exog = engine.structure, engine.series.exog[steps]
    binding, size = engine.binding(), structure.n_states
    system, kalman = binding.system, Filter.of(binding.system)
    firsts = (
        draw_paths(engine, draws, rng, slice(steps.start, steps.start + 1))
        if from_fitted_start
        else None
    )
    series = rng.standard_normal((len(draws), len(exog), len(system.observation)))
    for i, cells in enumerate(series):
        if not (binding.read(draws[i]) and kalman.load()):
            raise ValueError(INVALID)
        white = rng.standard_normal((len(exog), size))
        states = white @ kalman.state_root.T
        own = system.initial_mean[:, 0] + kalman.initial_root @ white[0]
        states[0] = own if firsts is None else firsts[i, 0]
        propagate(system.transition, states, np.array([0, len(exog)]))
        if structure.is_student:
            cells[:] = rng.standard_t(draws[i, binding.df_place], cells.shape)
        cells[:] = _cells(kalman, states, exog, cells)
    return series
