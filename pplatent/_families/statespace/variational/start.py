"""What a stationary start adds to the ELBO, given q of the transition and of the states' noise."""

import numpy as np

from pplatent._families.statespace.lyapunov import stationary_cov
from pplatent._families.statespace.structure import Structure
from pplatent._families.statespace.variational.equations import (
    INITIAL,
    STATE,
    Belief,
    Sums,
    by_equation,
)
from pplatent._families.statespace.variational.factors import Covariance, Variances
from pplatent._families.statespace.variational.stable import Stable, standard_nodes, starts_of
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.conjugates import inverse, log_determinant


def _noise_places(structure: Structure) -> Ints:
    """(K, K): where the stationary states' noise is among the parameters, or -1 if it is fixed."""
    places = by_equation(structure, structure.sources, -1)[1][STATE]
    learned = np.isnan(structure.matrices["state_cov"])
    return np.where(learned, places, -1)[structure.stationary_block]


def shocks_in_start(structure: Structure, n_series: float) -> Floats:
    """(S): how many shocks of each state the first states are worth, as evidence on its noise."""
    counts, rows = np.zeros(structure.n_states), list(structure.stationary)
    if structure.derives_start:
        noisy = np.diag(structure.matrices["state_cov"])[rows] != 0
        counts[rows] = noisy * n_series * len(rows) / noisy.sum()
    return counts


def first_squares(structure: Structure, belief: Belief, initial: Sums) -> Floats:
    """(K, K): the stationary first states' expected sum of squares about their mean."""
    about_mean = initial._replace(origin=initial.origin - belief.means[INITIAL])
    return about_mean.of_responses()[structure.stationary_block]


class StationaryStart:
    """Its expectations are sums over quasi-random nodes of both factors, which `seed` chooses.

    `white` are the nodes' first coordinates, for the transition's factor.
    """

    def __init__(
        self, structure: Structure, size: int, noises: list[Variances | Covariance], seed: int
    ) -> None:
        """`size` counts the coefficients in the transition's factor."""
        self._structure, self._places = structure, _noise_places(structure)
        self._noises = noises
        widths = [noise.n_coordinates(self._places) for noise in noises]
        white = standard_nodes(size + sum(widths), seed)
        self.white, *self._whites = np.split(white, np.cumsum([size, *widths])[:-1], axis=1)
        self.learns_noise = any(widths)

    def _noise_nodes(self, parts: list[Floats]) -> Floats:
        """(N or 1, K, K)"""
        known = self._structure.matrices["state_cov"][self._structure.stationary_block]
        nodes = np.tile(known, (len(self.white) if self.learns_noise else 1, 1, 1))
        for noise, part, white in zip(self._noises, parts, self._whites, strict=True):
            if white.size:
                for place, values in zip(*noise.nodes(part, self._places, white), strict=True):
                    nodes[:, self._places == place] = values[:, None]
        return nodes

    def expected(
        self, stable: Stable | None, transition: Floats, noises: list[Floats]
    ) -> tuple[Floats, float]:
        """The inverse of the mean of P^-1, and one series' excess, given the factors' parts."""
        structure, noise = self._structure, self._noise_nodes(noises)
        if stable is None:
            known = structure.matrices["transition"][structure.stationary_block]
            _, precisions, log_volumes = starts_of(np.tile(known, (len(noise), 1, 1)), noise)
            weights = np.full(len(noise), 1 / len(noise))
        else:
            nodes = stable.nodes(transition)
            weights, (precisions, log_volumes) = nodes.weights, stable.starts(nodes, noise)
        typical = inverse(np.tensordot(weights, precisions, 1))
        return typical, float(weights @ log_volumes - log_determinant(typical))

    def squared_shocks(self, transition: Floats, belief: Belief, initial: Sums) -> Floats:
        """(S, S): the squares of the `shocks_in_start` that would pull on the noise Q as it does.

        They are count Q + 2 Q M Q, for the gradient M in Q of the first states' log density.
        """
        structure, noise = self._structure, belief.noises[STATE]
        at, count = structure.stationary_block, initial.gram.item()
        precision = inverse(stationary_cov(transition[at], noise[at]))
        bend = precision @ first_squares(structure, belief, initial) @ precision - count * precision
        twice = stationary_cov(transition[at].T, (bend + bend.T) / 2)
        roots, reach = np.sqrt(shocks_in_start(structure, count)), noise[:, structure.stationary]
        return noise * np.outer(roots, roots) + reach @ twice @ reach.T
