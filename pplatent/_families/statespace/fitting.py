"""Where fits start, and how they finish."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import find_peaks, periodogram

from pplatent._blocks.priors.patterns import Covariance
from pplatent._blocks.priors.stationary import from_partials
from pplatent._families.statespace.scales import Scales
from pplatent._families.statespace.stability import spectral_radius
from pplatent._families.statespace.structure import Structure
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.callbacks import Function, Maps
from pplatent._numerics.student import TYPICAL_DF
from pplatent._optimise.quasi_newton import maximise

# In units of the data's variance: the least that a search in logs goes to, and what is small.
LEAST_VARIANCE, _SMALL_VARIANCE = 1e-18, 1e-4
_LADDER = 10.0 ** np.arange(-14.0, -1, 2)
_MOST_RESTARTS = 4


class FreeParameters(NamedTuple):
    """For each coordinate: its place among the parameters, its unit, and whether it is a log."""

    places: Ints
    units: Floats
    is_logged: Bools

    @classmethod
    def of(cls, scales: Scales) -> "FreeParameters":
        layout, parts = scales.structure.layout, []
        for name, part in scales.structure.variables.items():
            free, unit = np.isnan(part.pattern), scales.of(part)[1]
            logged = np.full(free.shape, part.kind == "variances")
            if part.kind == "covariance":
                free, logged, unit = np.tril(free), np.eye(len(free), dtype=bool), unit[:, None]
            places = layout.slices[name].start + np.flatnonzero(free)
            parts.append((places, np.where(logged, unit**2, unit)[free], logged[free]))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class Finish:
    """L-BFGS in the unconstrained coordinates `moving`, whose rough standard errors are `units`.

    In logs a small variance looks flat wherever it is, so each is then tried at other sizes, and,
    given the `likelihood` as a function of the parameters, at exactly zero.
    """

    density: Function
    maps: Maps
    entries: FreeParameters
    moving: Ints
    units: Floats
    likelihood: Function | None

    def maximise(
        self, start: Floats, max_iter: int, tolerance: float
    ) -> tuple[Floats, list[float]]:
        coordinates, history = self.maps, list[float]()
        lowest = np.where(self.entries.is_logged, math.log(LEAST_VARIANCE), -np.inf)
        free, parameters = np.empty(len(lowest)), np.empty_like(start)
        coordinates.unconstrain(start, free)
        free = np.maximum(free, lowest)
        if not np.isfinite(free).all():
            return start, history
        for _ in range(_MOST_RESTARTS):
            free = self._climb(free, lowest, max_iter - len(history), tolerance, history)
            if len(history) >= max_iter or not self._enlarge(free, tolerance):
                break
        coordinates.constrain(free, parameters)
        if self.likelihood is not None:
            self._try_zeros(self.likelihood, parameters, free)
        return parameters, history

    def _climb(
        self, origin: Floats, lowest: Floats, max_iter: int, tolerance: float, history: list[float]
    ) -> Floats:
        moving, units, slopes = self.moving, self.units[self.moving], np.empty_like(origin)
        level, gains, free = self.density(origin, slopes), list[float](), origin.copy()

        def gain(steps: Floats, gradient: Floats) -> float:
            free[moving] = origin[moving] + units * steps
            value = self.density(free, slopes)
            gradient[:] = slopes[moving] * units
            return value - level

        if math.isfinite(level):
            bounds = np.minimum((lowest - origin)[moving] / units, 0)
            steps = maximise(
                gain, np.zeros(len(moving)), max_iter, tolerance / 100, gains, bounds
            ).x
            free[moving] = origin[moving] + units * steps
            history += [level + value for value in gains]
        return free

    def _small(self, free: Floats) -> Ints:
        small = self.entries.is_logged & (free < math.log(_SMALL_VARIANCE))
        return np.intersect1d(np.flatnonzero(small), self.moving)

    def _enlarge(self, free: Floats, tolerance: float) -> bool:
        """Whether raising some small variance was a gain."""
        gained = False
        for f in self._small(free):
            rungs = np.log(_LADDER)
            trials = np.tile(free, (1 + int((rungs > free[f] + 1).sum()), 1))
            trials[1:, f] = rungs[rungs > free[f] + 1]
            logps = self.density.map(trials, len(free))[0]
            if np.nanmax(logps) > logps[0] + tolerance:
                free[f], gained = trials[np.nanargmax(logps), f], True
        return gained

    def _try_zeros(self, likelihood: Function, parameters: Floats, free: Floats) -> None:
        unused = np.empty(0)
        for place in self.entries.places[self._small(free)]:
            trial, before = parameters.copy(), likelihood(parameters, unused)
            trial[place] = 0.0
            if likelihood(trial, unused) >= before - 1e-13 * abs(before):
                parameters[place] = 0.0


def starting_points(scales: Scales, rng: Generator, unit_noise: bool) -> Iterator[Floats]:
    """Principal components and their autoregression, then ever more at random."""
    structure, unit = scales.structure, scales.state
    size, rough = structure.n_states, _roughness(scales)
    emission, transition, left = _principal_system(scales)
    shares: list[Floats] = [np.full(size, 0.1 * rough.mean()), 0.5 * np.minimum(rough, left)]
    learned = np.isnan(structure.matrices["observation"][:, :size]).all(axis=0)
    periods = _periods(scales, rng)
    for number in itertools.count():
        variances = (
            np.where(learned | unit_noise, 1.0, shares[0]) * unit**2,
            shares[1] * scales.column**2,
        )
        offsets = np.zeros((len(emission), structure.matrices["observation"].shape[1] - size))
        offsets[:, 0] = np.nan_to_num(scales.table.summary.mean)
        matrices = {
            "initial_mean": scales.resting_state[:, None]
            if "initial_mean" in structure.variables
            else 0.0,
            "initial_cov": np.diag(unit**2),
            "transition": transition * unit[:, None] / unit,
            "state_cov": np.diag(variances[0]),
            "observation": np.c_[emission * scales.column[:, None] / unit, offsets],
            "obs_cov": np.diag(variances[1]) if structure.correlated else variances[1],
        }
        start = structure.extracted(matrices)
        _start_the_rest(structure, structure.layout.split(start), next(periods), rng, number > 0)
        yield _made_valid(scales, start)
        shares = [
            rough.mean() * 10 ** rng.uniform(-4, 0, size),
            rough * 10 ** rng.uniform(-1.5, 0, len(rough)),
        ]
        if structure.learns_from_states:
            emission = emission * 0.5 + 0.3 * rng.standard_normal(emission.shape)
            transition = (
                np.diag(rng.uniform(0, 0.9, size)) + rng.normal(0, 0.3, (size, size)) / size
            )
            transition *= 0.95 / np.maximum(0.95, spectral_radius(transition))
        if structure.stable and not structure.is_factor_model:
            transition = structure.stable.with_random_roots(transition * unit[:, None] / unit, rng)
            transition *= unit / unit[:, None]


def _periods(scales: Scales, rng: Generator) -> Iterator[float]:
    """For a cycle: the highest peaks in the periodogram of the changes, and others in between."""
    if scales.structure.cycle is None:
        yield from itertools.repeat(math.nan)
    lower, upper = scales.structure.variables["cycle_period"].bounds or (2.0, 2.0)
    changes = np.diff(pd.Series(scales.table.values[:, 0]).interpolate().bfill().to_numpy())
    frequencies, power = periodogram(changes, nfft=4 * len(changes))
    # Differencing favours short periods, and half of that is undone.
    peaks = [k for k in find_peaks(power)[0] if lower < 1 / frequencies[k] < upper]
    peaks.sort(key=lambda k: -power[k] / frequencies[k])
    while True:
        if peaks:
            yield 1 / frequencies[peaks.pop(0)]
        yield lower * (upper / lower) ** rng.uniform(0.02, 0.98)


def _start_the_rest(
    structure: Structure, values: dict[str, Floats], period: float, rng: Generator, at_random: bool
) -> None:
    """Set the variables that are no regression's."""
    for name, part in structure.variables.items():
        if name == "cycle_period":
            values[name][...] = period
        elif part.kind == "bounded":
            values[name][...] = rng.uniform(0.7, 0.98) if at_random else 0.9
        elif part.kind == "df":
            values[name][...] = TYPICAL_DF
        elif part.kind in ("autoregression", "average"):
            partials = at_random * rng.uniform(-0.8, 0.8, part.pattern.size)
            partials[0] = partials[0] if at_random else 0.5 * (part.kind == "autoregression")
            sign = 1 if part.kind == "autoregression" else -1
            values[name][...] = sign * np.array(from_partials(list(partials)))


def _roughness(scales: Scales) -> Floats:
    """Half the mean square of each column's changes, as a share of its variance."""
    values = scales.table.values
    changes = [np.diff(column[~np.isnan(column)]) for column in values.T]
    squares = np.array([(own**2).mean() / 2 if len(own) else np.inf for own in changes])
    return np.clip(squares / scales.column**2, 1e-12, 1)


def _principal_system(scales: Scales) -> tuple[Floats, Floats, Floats]:
    """An emission and a stable transition for states of unit noise, and the variance left over."""
    size, values = scales.structure.n_states, scales.table.values
    if not scales.structure.learns_from_states:
        return np.zeros((values.shape[1], size)), np.zeros((size, size)), np.ones(values.shape[1])
    rows = np.nan_to_num((values - scales.table.summary.mean) / scales.column)
    lagged = np.hstack(
        [np.roll(rows, lag, axis=0) for lag in range(math.ceil(size / rows.shape[1]))]
    )
    axes = np.linalg.eigh(lagged.T @ lagged)[1][:, ::-1][:, :size]
    states = lagged @ axes
    transition = np.linalg.lstsq(states[:-1], states[1:])[0].T
    transition *= 0.99 / np.maximum(0.99, spectral_radius(transition))
    sd = np.maximum((states[1:] - states[:-1] @ transition.T).std(axis=0), 1e-6)
    emission = np.linalg.lstsq(states, rows)[0].T
    left = np.maximum((rows - states @ emission.T).var(axis=0), 0.05)
    return emission * sd, transition * sd / sd[:, None], 2 * left


def _made_valid(scales: Scales, parameters: Floats) -> Floats:
    """Stable where it must be, and with variances that can carry the fixed covariances."""
    for name, matrix in scales.structure.layout.split(parameters).items():
        part = scales.structure.variables[name]
        if name == "transition" and (stable := scales.structure.stable):
            matrix[:] = stable.stabilised(matrix)
        if part.kind == "covariance" and not (pattern := Covariance(part.pattern)).is_regular:
            matrix[:] = pattern.completed(np.diag(matrix))
    return parameters
