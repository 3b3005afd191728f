"""Variational Bayes without sensor noise.

A Gaussian on the mixing matrix, or on its inverse, would reach singular matrices, and its ELBO
could be -inf. So q is Gaussian in moves away from a centre (A, b), which can reach none:

    unmixing = exp(stretches) U L (A^+ + C F'),     intercept = b + A t + g,     C = (A'A)^-1.

U and L are unit triangular, and F and g lie across the span of A, in the m = D - K directions
that remain. All entries are independent and of mean zero, except that exp(stretches) has mean one.
Squares then have closed-form means, and each other term of the ELBO has a bound that needs only
those. docs/ica.md lists the bounds. Below, `by_x` is the slope of the value in x.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._families.ica.ascent import Curvature
from pplatent._families.ica.family import ICAFamily
from pplatent._families.ica.shapes import QUARTIC
from pplatent._families.ica.uncertain import UncertainUnmixing
from pplatent._families.ica.unmixer import Likelihood
from pplatent._families.ica.variational import ICAApproximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.conjugates import inverse, log_determinant

_HALVINGS, _MOST_GROWTH = 12, 10.0
_LOG_TAU = math.log(math.tau)


class Spreads(NamedTuple):
    """The variances of the entries of U, L, the stretches, t, each column of F, and g."""

    upper: Floats
    lower: Floats
    stretches: Floats
    shifts: Floats
    tilts: Floats
    level: float


class NoiseFreeApproximation(ICAApproximation):
    """Beside its centre, q holds the logarithms of the `Spreads`.

    along (K, K + 1)   U, L and the stretches in one matrix, and then t
    across (K + 1)     F and g; empty if K = D
    """

    factors = (
        "independent Gaussians for the shears, log stretches and shifts of the sources, and for "
        "any tilt of their span; an inverse gamma for any residual variance; and a lower bound in "
        "place of each source's expected log density"
    )

    def __init__(
        self, family: ICAFamily, likelihood: Likelihood, curvature: Callable[[], Curvature]
    ) -> None:
        count, self._others = family.count, family.size - family.count
        self._weight, tall = family.table.total_weight, self._others > 0
        spreads = {"along": (count, count + 1), "across": (tall * (count + 1),)}
        cells = np.full(int(tall), self._weight * self._others)
        super().__init__(family, curvature, cells, spreads)
        quartic = np.array([shape.formula == QUARTIC for shape in family.shapes])
        paired = ~quartic & np.array([not shape.heavy for shape in family.shapes])
        self._pass = UncertainUnmixing.of(likelihood, paired.astype(np.int64))
        # sqrt E s^4 <= mean^2 + 3 variance, as E s^2 = mean^2 + variance.
        self._power = np.where(quartic, 3.0, 1.0)
        # How many entries share each variance.
        self._entries = self._filled(np.zeros(1), 1, self._others)

    def _filled(self, centre: Floats, along: float, across: float) -> Floats:
        spreads = {"along": np.array(along), "across": np.array(across)}
        return self.layout.join({"centre": centre} | spreads)

    def _spreads(self, q: Floats) -> Spreads:
        _, along, across = self.layout.split(q).values()
        along, across = np.exp(along), np.exp(across) if len(across) else np.zeros(len(along) + 1)
        turns = along[:, :-1]
        triangles = np.triu(turns, 1), np.tril(turns, -1), turns.diagonal()
        return Spreads(*triangles, along[:, -1], across[:-1], across[-1])

    def _add_to_spreads(self, q: Floats, slopes: Floats, by: Spreads) -> None:
        """From slopes in the variances to those in their logarithms."""
        turns = np.triu(by.upper, 1) + np.tril(by.lower, -1) + np.diag(by.stretches)
        own = np.r_[np.column_stack([turns, by.shifts]).ravel(), by.tilts, by.level]
        first = self.family.layout.size
        slopes[first:] += own[: len(q) - first] * np.exp(q[first:])

    def _geometry(self, mixing: Floats) -> tuple[Floats, Floats, float]:
        """A^+; C, or zero if K = D; and log det(A'A) / 2. If K < D, there is one unit for all."""
        unit = self.family.unit
        axes, upper = np.linalg.qr(mixing / unit[:, None])
        unmixing = np.linalg.solve(upper, axes.T) / unit
        products = unmixing @ unmixing.T if self._others else np.zeros_like(upper)
        log_volume = np.log(np.abs(upper.diagonal()) * unit[: len(upper)]).sum()
        return unmixing, products, float(log_volume)

    def _through_products(self, unmixing: Floats, products: Floats, by: Floats) -> Floats:
        """From a slope in C to that in the coefficients."""
        return np.pad(-unmixing.T @ (by + by.T) @ products, ((0, 0), (0, 1)))

    def _add_rows(self, q: Floats, slopes: Floats) -> float:
        """With z = A^+ (x - b) - t + C F'(e - g), a source's E s^2 is a row of `gains` times E z^2.

        The residual's square is at most |e - g - F (y - t)|^2.
        """
        coefficients, noise = self._split(q)
        upper, lower, stretches, shifts, tilts, level = self._spreads(q)
        unmixing, products, _ = self._geometry(coefficients[:, :-1])
        power, m = self._power, self._others
        identity, precision, blur = np.eye(len(power)), (1 / noise).sum(), self._pass.blur
        growth = np.exp(power * stretches)[:, None]
        gains = growth * (identity + power[:, None] * (upper + lower + upper @ lower))
        leaks = products**2 @ tilts
        blur[:-1, :-2] = gains - np.diag(self._pass.paired)
        blur[:-1, -1] = power * (gains @ leaks)
        blur[:-1, -2] = power * (gains @ shifts + m * level * blur[:-1, -1])
        blur[-1] = precision * np.r_[m * tilts, m * (level + tilts @ shifts), 1]
        centre = self.centre(q)
        gradient = np.zeros_like(centre)
        value = self._pass.with_gradient(centre, gradient)
        slopes[: len(centre)] += gradient

        by, by_residual = self._pass.blur_slopes[:-1], self._pass.blur_slopes[-1]
        by_shifted = power * by[:, -2]
        by_leaked = power * (by[:, -1] + m * level * by_shifted)
        by_gains = by[:, :-2] + np.outer(by_shifted, shifts) + np.outer(by_leaked, leaks)
        by_turns, by_leaks = power[:, None] * growth * by_gains, by_leaked @ gains
        by_misfit = m * precision * by_residual[:-1]
        by_spreads = Spreads(
            by_turns @ (identity + lower).T,
            (identity + upper).T @ by_turns,
            power * (by_gains * gains).sum(axis=1) - self._weight / 2,
            by_shifted @ gains + by_misfit[-1] * tilts,
            by_leaks @ products**2 + by_misfit[:-1] + by_misfit[-1] * shifts,
            m * by_shifted @ blur[:-1, -1] + by_misfit[-1],
        )
        self._add_to_spreads(q, slopes, by_spreads)
        self._add_to_centre(
            slopes,
            self._through_products(unmixing, products, 2 * by_leaks[:, None] * products * tilts),
            -(by_residual @ blur[-1] + self._cells / 2) / noise,
        )
        volumes = self._weight * stretches.sum() + self._cells @ np.log(math.tau * noise)
        return value - float(volumes) / 2

    def _add_prior(self, q: Floats, slopes: Floats) -> float:
        """mixing = (A + F - bend) (exp(stretches) U L)^-1, where |bend_k|^2 <= |F_k|^2 tr F C F'.

        Minkowski's inequality takes the bend out of the prior's misfit. The value also has the
        likelihood's share of log det(I + F C F'), whose bound depends on the sign of the whole.
        """
        coefficients, noise = self._split(q)
        upper, lower, stretches, shifts, tilts, level = self._spreads(q)
        mixing, (size, count), m = coefficients[:, :-1], coefficients[:, :-1].shape, self._others
        (unmixing, products, log_volume), identity = self._geometry(mixing), np.eye(count)
        undone = np.linalg.inv((identity - upper) @ (identity - lower))
        growth, cubed = np.exp(stretches), np.exp(3 * stretches)
        # The variances and mean squares of the entries of (exp(stretches) U L)^-1.
        variances = undone @ (upper + lower - upper @ lower) * cubed
        variances += np.diag(growth**2 * np.expm1(stretches))
        squares = undone * cubed
        errors = coefficients * np.r_[growth, 1] - self._prior.mean
        precision, pulls = self._prior.precision, errors * self._prior.precision
        tight, tight_level, tightest = precision[:, :-1], precision[:, -1], precision[:, :-1].max(0)
        misfit = (pulls * errors)[:, :-1].sum() + (tight * (mixing**2 @ variances)).sum()
        misfit += tilts @ squares @ tight.sum(axis=0)
        # The bend's own misfit is at most tilt * reach, where tilt = E tr F C F' / m.
        tilt, reach = products.diagonal() @ tilts, m * (m + 2) * tilts @ squares @ tightest
        ratio = math.sqrt(tilt * reach / misfit) if misfit else 0.0
        moved = pulls[:, -1] @ errors[:, -1] + tight_level @ (mixing**2 @ shifts + level)
        # tr X - (tr X)^2 / 2 <= log det(I + X) <= tr X
        times = m * (self._weight / 2 - size)
        bending = (m + 2) * tilt * (times > 0)
        value = times * tilt * (1 - bending / 2) - (misfit * (1 + ratio) ** 2 + moved) / 2
        value += (count + 1) * log_volume + size * stretches.sum() / 2  # the Jacobian's rest
        value += self._entries @ (q + 1 + _LOG_TAU) / 2 + self._prior.constant

        by_misfit, by_bend = -(1 + ratio) / 2, -(1 + 1 / ratio) / 2 if ratio else 0.0
        by_tilt = times * (1 - bending) + by_bend * reach
        by_tilted = by_misfit * tight.sum(axis=0) + by_bend * tilt * m * (m + 2) * tightest
        by_squares = by_misfit * (mixing**2).T @ tight + np.outer(tilts, by_tilted)
        by_turns = undone.T @ (by_squares * cubed) @ undone.T
        by_growth = 2 * by_misfit * (tight * mixing * self._prior.mean[:, :-1]).sum(axis=0)
        by_spreads = Spreads(
            by_turns @ (identity - lower).T,
            (identity - upper).T @ by_turns,
            3 * (by_squares * squares).sum(axis=0) - by_growth * growth + size / 2,
            -tight_level @ mixing**2 / 2,
            squares @ by_tilted + by_tilt * products.diagonal(),
            -tight_level.sum() / 2,
        )
        self._add_to_spreads(q, slopes, by_spreads)
        slopes += self._entries / 2
        by_mixing = 2 * by_misfit * (pulls[:, :-1] * growth + mixing * (tight @ variances.T))
        by_mixing += (count + 1) * unmixing.T - np.outer(tight_level, shifts) * mixing
        bent = self._through_products(unmixing, products, by_tilt * np.diag(tilts))
        self._add_to_centre(slopes, np.column_stack([by_mixing, -pulls[:, -1]]) + bent, 0 * noise)
        return float(value) + (self._add_matrix_t(q, slopes) if self._prior.exponent else 0.0)

    def _add_matrix_t(self, q: Floats, slopes: Floats) -> float:
        """With T = exp(stretches) U L, and G the centre's weighted A'A, the mixing matrix's is at
        most T'^-1 G T^-1. So E log det(I + A'A) <= log det(E T'T + G) - 2 E log det T.
        """
        prior, mixing = self._prior, self._split(q)[0][:, :-1]
        upper, lower, stretches, shifts, tilts, _ = self._spreads(q)
        identity, growth = np.eye(len(upper)), np.exp(stretches)
        squares = growth[:, None] * (identity + upper) @ (identity + lower)
        gram = np.diag(squares.sum(axis=0)) + prior.gram(mixing)
        by_gram = -prior.exponent / 2 * inverse(gram)
        by_turns = np.outer(growth, by_gram.diagonal())
        by_stretches = squares @ by_gram.diagonal() - prior.exponent / 2
        by_shears = by_turns @ (identity + lower).T, (identity + upper).T @ by_turns
        self._add_to_spreads(q, slopes, Spreads(*by_shears, by_stretches, 0 * shifts, 0 * tilts, 0))
        by_mixing = 2 * prior.weights[:, None] * mixing @ by_gram
        self._add_to_centre(slopes, np.pad(by_mixing, ((0, 0), (0, 1))), 0 * self._cells)
        return -prior.exponent * float(log_determinant(gram) + stretches.sum()) / 2

    def sweep(self, q: Floats) -> Floats:
        """Each variance goes where it would be best if all but the entropy were linear in it.

        That is uphill, so a step that is short enough cannot lower the ELBO.
        """
        slopes, first = np.empty_like(q), self.family.layout.size
        value, step = self.elbo(q, slopes), np.zeros_like(q)
        ratios = 1 - 2 * slopes[first:] / self._entries[first:]
        step[first:] = -np.log(np.maximum(ratios, 1 / _MOST_GROWTH))
        for _ in range(_HALVINGS):
            if self.elbo(q + step, slopes) >= value:
                return q + step
            step /= 2
        return q.copy()

    def around(self, parameters: Floats) -> Floats:
        along, noise = -math.log(self._weight + 16 * self.family.count), self._split(parameters)[1]
        return self._filled(parameters, along, along + np.log(noise).sum())

    def _draw_coefficients(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        coefficients, spreads = self._split(q)[0], self._spreads(q)
        mixing, (width, count) = coefficients[:, :-1], coefficients[:, :-1].shape
        (unmixing, products, log_volume), identity = self._geometry(mixing), np.eye(count)
        along = rng.standard_normal((size, count, count + 1))
        across = rng.standard_normal((size, width, count + 1)) * (self._others > 0)
        across -= mixing @ (unmixing @ across)
        squares = (along**2).sum(axis=(1, 2)) + (across**2).sum(axis=(1, 2))
        along *= np.exp(self.layout.split(q)["along"] / 2)
        across *= np.sqrt(np.r_[spreads.tilts, spreads.level])
        turns, tilts = along[..., :-1], across[..., :-1]
        stretches = np.linalg.diagonal(turns) - spreads.stretches / 2
        bend = identity + products @ tilts.mT @ tilts
        undone = (identity + np.triu(turns, 1)) @ (identity + np.tril(turns, -1)) @ bend
        drawn = np.empty_like(across)
        drawn[..., :-1] = (mixing + tilts) @ np.linalg.inv(undone) * np.exp(-stretches)[:, None]
        drawn[..., -1] = coefficients[:, -1] + along[..., -1] @ mixing.T + across[..., -1]
        log_jacobian = (count + 1) * log_volume
        log_jacobian -= width * (stretches.sum(axis=1) + np.linalg.slogdet(bend).logabsdet)
        surprise = log_jacobian + (squares + self._entries @ (q + _LOG_TAU)) / 2
        return drawn, self._prior.log_density(drawn) + surprise
