"""The pass and the updates of count columns. For the rate mu and the dispersion phi,

    log p(y) = g(y) + y log mu - (y + 1 / phi) log(1 + mu phi) - log y!,

which is Poisson's at phi = 0. `negative_binomial` has g.
"""

import math

from numpy.random import Generator

from pplatent._blocks.transforms.simplex import LEAST_PROBABILITY
from pplatent._data.tiles import Tiles
from pplatent._families.mixture.emissions.negative_binomial import (
    SMALL,
    add_count,
    excess,
    stirling,
    summed,
)
from pplatent._jit.lanes import LANES, load, spread, store, total
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.univariate import curvature, slice_update

# A fit stops where the dispersion adds this share to the variance.
_LEAST_EXTRA_VARIANCE = 1e-7
_LEAST_RATE, _LONGEST_STEP, _HALVINGS = 1e-100, 2.0, 6


@kernel
def _cost(rate: float, phi: float) -> float:
    """log(1 + mu phi) / phi."""
    return rate if phi == 0 else math.log1p(rate * phi) / phi


class Counts(Struct):
    """K components of D columns, of which B are negative binomial.

    rates (K, D), dispersion (K, B)   views of the parameters
    places (D)                        each column's place among the B, or -1
    slopes, costs (K, D)              a cell adds y slope - cost + g(y) - log y!
    small (K, B, SMALL + 1)           g at the small counts, and then what `stirling` lacks of it
    log_factorials (T, TILE)          summed over each row, and seen (D, TILE) for the last tile
    sums, cells (K, D)                the sums of r y, and of r over the observed cells
    histograms (K, B, bins)
    """

    tiles: Tiles
    places: Ints
    rates: Floats
    dispersion: Floats
    slopes: Floats
    costs: Floats
    small: Floats
    log_factorials: Floats
    seen: Floats
    sums: Floats
    cells: Floats
    histograms: Floats

    @kernel
    def phi(self, k: int, d: int) -> float:
        return 0.0 if self.places[d] < 0 else float(self.dispersion[k, self.places[d]])

    @kernel
    def refresh(self) -> bool:
        for k in range(len(self.rates)):
            for d, b in enumerate(self.places):
                rate, phi = self.rates[k, d], self.phi(k, d)
                if not (0 <= rate < math.inf and 0 <= phi < math.inf):
                    return False
                self.slopes[k, d] = math.log(max(rate, LEAST_PROBABILITY)) - math.log1p(rate * phi)
                self.costs[k, d] = _cost(rate, phi)
                if b >= 0:
                    small = self.small[k, b]
                    for j in range(SMALL):
                        small[j + 1] = small[j] + math.log1p(j * phi)
                    small[SMALL] -= stirling(SMALL, phi)
        return True

    @kernel
    def add_log_densities(self, tile: int, k: int, out: Floats) -> None:
        tiles, values, n_rows = self.tiles, self.tiles.values[tile], self.tiles.rows_in(tile)
        if k == 0:
            linalg.fill(self.seen, 1.0)
            for run in range(*tiles.runs_in(tile)):
                start, stop, gaps = tiles.run(tile, run)
                for d in gaps:
                    linalg.fill(self.seen[d, start:stop], 0.0)
        for n in range(0, n_rows, LANES):
            value = load(out, (n,)) - load(self.log_factorials, (tile, n))
            for d in range(len(values)):
                value += self.slopes[k, d] * load(values, (d, n))
                value -= self.costs[k, d] * load(self.seen, (d, n))
            store(out, (n,), value)
        for d, b in enumerate(self.places):
            if b >= 0:
                small, phi = self.small[k, b], self.dispersion[k, b]
                for n in range(n_rows):
                    y = values[d, n]
                    out[n] += small[int(y)] if y < SMALL else small[SMALL] + stirling(y, phi)

    @kernel
    def expect(self, tile: int, k: int, shares: Floats) -> None:
        values, n_rows = self.tiles.values[tile], self.tiles.rows_in(tile)
        for d, b in enumerate(self.places):
            sums, cells = spread(0.0), spread(0.0)
            for n in range(0, n_rows, LANES):
                sums += load(shares, (n,)) * load(values, (d, n))
                cells += load(shares, (n,)) * load(self.seen, (d, n))
            self.sums[k, d] += total(sums)
            self.cells[k, d] += total(cells)
            for n in range(n_rows if b >= 0 else 0):
                if shares[n] > 0:  # a missing cell is a zero, which adds nothing to g
                    add_count(values[d, n], shares[n], self.histograms[k, b])

    @kernel
    def draw(self, rng: Generator, tile: int, k: int, copies: Floats) -> None:
        self.expect(tile, k, copies)

    @kernel
    def log_likelihood(self, k: int, d: int, rate: float, phi: float) -> float:
        """From the statistics, without g."""
        slope = math.log(max(rate, LEAST_PROBABILITY)) - math.log1p(rate * phi)
        return float(self.sums[k, d] * slope - self.cells[k, d] * _cost(rate, phi))

    @kernel
    def dispersion_slope(self, k: int, d: int, phi: float) -> float:
        rate = self.rates[k, d]
        growth = 1.0 + rate * phi
        slope = self.cells[k, d] * rate**2 * (1.0 / growth - excess(rate * phi))
        slope -= self.sums[k, d] * rate / growth
        return float(slope + summed(self.histograms[k, self.places[d]], phi, True))

    @kernel
    def gradient(self, counts: Floats, out: Floats) -> None:
        for k in range(len(self.rates)):
            for d, b in enumerate(self.places):
                rate, phi, sums = self.rates[k, d], self.phi(k, d), self.sums[k, d]
                slope = (sums * phi + self.cells[k, d]) / (1.0 + rate * phi)
                out[k * len(self.places) + d] = sums / max(rate, LEAST_PROBABILITY) - slope
                if b >= 0:
                    at = self.rates.size + k * self.dispersion.shape[1] + b
                    out[at] = self.dispersion_slope(k, d, phi)


class CountUpdates(Struct):
    """Of the rates, or else of the dispersions. A prior adds power log x - rate x.

    powers, prior_rates   in that parameter's shape; for a draw, the powers take in the Jacobian
    k, d                  the entry that `log_density` is about
    """

    counts: Counts
    of_rates: bool
    powers: Floats
    prior_rates: Floats
    update: Overrelaxation
    k: int = 0
    d: int = 0

    @kernel
    def _place(self, d: int) -> int:
        return d if self.of_rates else int(self.counts.places[d])

    @kernel
    def log_density(self, log_value: float) -> float:
        counts, k, d, value = self.counts, self.k, self.d, math.exp(log_value)
        prior = self.powers[k, self._place(d)] * log_value
        prior -= self.prior_rates[k, self._place(d)] * value
        if self.of_rates:
            return float(prior + counts.log_likelihood(k, d, value, counts.phi(k, d)))
        own = summed(counts.histograms[k, counts.places[d]], value, False)
        return float(prior + own + counts.log_likelihood(k, d, counts.rates[k, d], value))

    @kernel
    def maximise(self, _: Floats, __: Floats) -> float:
        for k in range(len(self.powers)):
            for d in range(len(self.counts.places)):
                self.k, self.d = k, d
                if self.of_rates:
                    self._maximise_rate(k, d)
                elif self._place(d) >= 0:
                    self._raise_dispersion(k, d)
        return 0.0

    @kernel
    def _maximise_rate(self, k: int, d: int) -> None:
        """The root of a quadratic."""
        counts, power, rate = self.counts, self.powers[k, d], self.prior_rates[k, d]
        phi, shape = counts.phi(k, d), max(counts.sums[k, d] + power, 0.0)
        linear = rate + counts.cells[k, d] - power * phi
        divisor = linear + math.sqrt(linear**2 + 4.0 * rate * phi * shape)
        if divisor > 0:
            counts.rates[k, d] = max(2.0 * shape / divisor, _LEAST_RATE)

    @kernel
    def _log_slope(self, k: int, d: int, phi: float) -> float:
        slope = self.counts.dispersion_slope(k, d, phi) - self.prior_rates[k, self._place(d)]
        return float(self.powers[k, self._place(d)] + phi * slope)

    @kernel
    def _raise_dispersion(self, k: int, d: int) -> None:
        """One of Newton's steps in its logarithm, halved until it gains."""
        counts, b = self.counts, self.counts.places[d]
        phi = max(counts.dispersion[k, b], _LEAST_RATE)
        slope, least = self._log_slope(k, d, phi), _LEAST_EXTRA_VARIANCE / (1 + counts.rates[k, d])
        bend = (slope - self._log_slope(k, d, phi * 1.0001)) / 1e-4
        step = slope / max(bend, abs(slope) / _LONGEST_STEP, 1e-300)
        level = self.log_density(math.log(phi))
        for _ in range(_HALVINGS):
            trial = max(phi * math.exp(step), least)
            if self.log_density(math.log(trial)) >= level:
                counts.dispersion[k, b] = trial
                return
            step /= 2

    @kernel
    def draw(self, rng: Generator, _: Floats, __: Floats) -> float:
        counts = self.counts
        values = counts.rates if self.of_rates else counts.dispersion
        for k in range(len(values)):
            for d, b in enumerate(counts.places):
                self.k, self.d, at = k, d, self._place(d)
                if b >= 0:
                    values[k, at] = math.exp(slice_update(rng, self, math.log(values[k, at])))
                elif self.of_rates:
                    rate = self.prior_rates[k, d] + counts.cells[k, d]
                    shape = self.powers[k, d] + counts.sums[k, d]
                    values[k, d] = self.update.gamma(rng, shape, rate * values[k, d]) / rate
        return 0.0

    @kernel
    def curvatures(self, out: Floats) -> None:
        """Those of the entries' conditionals in their logarithms, in the parameter's shape."""
        values = self.counts.rates if self.of_rates else self.counts.dispersion
        for k in range(len(values)):
            for d in range(len(self.counts.places)):
                self.k, self.d, at = k, d, self._place(d)
                if at >= 0:
                    out[k, at] = curvature(self, math.log(values[k, at]))
