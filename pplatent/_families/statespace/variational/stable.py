"""The factor for a transition that must be stable, and whose first states are stationary."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri
from scipy.stats import qmc

from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.structure import Structure
from pplatent._families.statespace.variational.equations import STATE, Belief, Blocks, Sums
from pplatent._families.statespace.variational.factors import Coefficients
from pplatent._families.statespace.variational.kernels import stationary_starts
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.conjugates import inverse

_FEWEST_NODES = 1024
# Below these the nodes could not be trusted, and draws would take too long.
_LEAST_EFFECTIVE_SHARE, _LEAST_MASS = 1 / 16, 1e-3
_MOST_WIDENING, _SHARES = 0.5, (1.0, 0.3, 0.1, 0.02)


class Nodes(NamedTuple):
    """The stable `transitions` (N, F), their numbers `kept`, and the factor's normaliser `mass`.

    For each one's covariance P under unit noise, `precisions` are P^-1 and `log_volumes` log |P|.
    """

    transitions: Floats
    kept: Ints
    weights: Floats
    log_q: Floats
    log_tapers: Floats
    precisions: Floats
    log_volumes: Floats
    mass: float
    mean: Floats
    covariance: Floats


def starts_of(transitions: Floats, noises: Floats) -> tuple[Floats, Floats, Floats]:
    """The diagonal of each stationary P, which is infinite if there is none, P^-1 and log |P|."""
    count, size = transitions.shape[:2]
    found = np.full((count, size), np.inf), np.zeros((count, size, size)), np.full(count, np.inf)
    given = np.ascontiguousarray(transitions), np.ascontiguousarray(noises)
    stationary_starts(*given, *found, np.empty((4, size, size)))
    return found


class Stable(Coefficients):
    """A Gaussian times the taper (1 + tr P / steps)^(-1/2), which is zero where A is not stable.

    P is the stationary covariance under unit noise, with the states in their `state_units`. The
    factor's expectations have no closed form, and are sums over the Gaussian's nodes `white`.
    """

    def __init__(
        self,
        blocks: Blocks,
        prior: Prior,
        units: Floats,
        structure: Structure,
        state_units: Floats,
        white: Floats,
    ) -> None:
        super().__init__(blocks, prior, units)
        self._structure, self._steps, self._white = structure, max(blocks.counts[0], 1), white
        self._rows, self._columns = blocks.rows[0, blocks.local[0]], blocks.columns[0]
        self._unit_noise = np.diag(state_units[list(structure.stationary)] ** 2)[None]
        self._remembered = lru_cache(12)(lambda data: self._nodes(np.frombuffer(data)))

    def _matrices(self, transitions: Floats) -> Floats:
        """The stationary states' blocks (N, K, K), from the learned entries (N, F)."""
        whole = np.tile(self._structure.matrices["transition"], (len(transitions), 1, 1))
        whole[:, self._rows, self._columns] = transitions
        return whole[:, *self._structure.stationary_block]

    def _starts(self, transitions: Floats) -> tuple[Floats, Floats, Floats]:
        """The tapers, P^-1 and log |P|."""
        variances, *rest = starts_of(self._matrices(transitions), self._unit_noise)
        traces = (variances / np.diag(self._unit_noise[0])).sum(axis=1)
        return (1 + traces / self._steps) ** -0.5, rest[0], rest[1]

    def starts(self, nodes: Nodes, noises: Floats) -> tuple[Floats, Floats]:
        """P^-1 and log |P| at the nodes, under one noise (1, K, K) or one for each of `white`."""
        if np.array_equal(noises, self._unit_noise):
            return nodes.precisions, nodes.log_volumes
        return starts_of(self._matrices(nodes.transitions), noises[nodes.kept % len(noises)])[1:]

    def _nodes(self, part: Floats) -> Nodes:
        mean, root = self.split(part)
        transitions = mean + self._white @ root[0].T
        tapers, precisions, log_volumes = self._starts(transitions)
        mass, kept = tapers.mean(), tapers > 0
        if not (mass > _LEAST_MASS and mass**2 > _LEAST_EFFECTIVE_SHARE * np.mean(tapers**2)):
            raise np.linalg.LinAlgError
        weights, logs, white = tapers[kept] / tapers.sum(), np.log(tapers[kept]), self._white[kept]
        offsets = (white - weights @ white) @ root[0].T
        return Nodes(
            transitions[kept],
            np.flatnonzero(kept),
            weights,
            self.log_peak(root) - np.vecdot(white, white) / 2 + logs - math.log(mass),
            logs,
            precisions[kept],
            log_volumes[kept],
            mass,
            mean + root[0] @ (weights @ white),
            ((offsets.T * weights) @ offsets)[None],
        )

    def nodes(self, part: Floats) -> Nodes:
        return self._remembered(part.tobytes())

    def around(self, parameters: Floats) -> Floats:
        """Drawn in from the edge, where a mode may lie."""
        inside = parameters.copy()
        inside[self.blocks.places] *= 0.999
        return super().around(inside)

    def read(self, part: Floats, parameters: Floats) -> tuple[float, Floats]:
        nodes = self.nodes(part)
        parameters[self.blocks.places] = nodes.mean
        height = self.expected_log_prior(nodes.mean, nodes.covariance)
        return height - float(nodes.weights @ nodes.log_q), nodes.covariance

    def improved(
        self, part: Floats, belief: Belief, firsts: Floats, count: float, state: Sums
    ) -> Floats:
        """The first of some natural-gradient steps that climbs, or else `part` itself.

        The ideal factor is the conjugate Gaussian times p(first states | A). The first step fits a
        quadratic to the log of that density over the taper. The others, for the edge where it is
        far from one, fit the log of the ideal over the present factor, and are ever shorter.
        `firsts` is the sum of squares of the `count` first states, whose noise is taken as known.
        """
        centre, root = self.split(conjugate := self.fitted(belief, state))
        back, noise = np.linalg.inv(root[0]), belief.noises[STATE][self._structure.stationary_block]

        def logs(nodes: Nodes) -> tuple[Floats, Floats]:
            white = (nodes.transitions - centre) @ back.T
            precisions, log_volumes = self.starts(nodes, noise[None])
            start = np.tensordot(precisions, firsts, 2) + count * log_volumes
            return -np.vecdot(white, white) / 2, -start / 2

        def height(trial: Floats) -> float:
            try:
                nodes = self.nodes(trial)
            except np.linalg.LinAlgError:
                return -math.inf
            return float(nodes.weights @ (sum(logs(nodes)) - nodes.log_q))

        later, first = logs(nodes := self.nodes(part))
        least = float(nodes.weights @ (later + first - nodes.log_q))
        steps = itertools.chain(
            self._tilted(conjugate, nodes, first - nodes.log_tapers, _SHARES[:1]),
            self._tilted(part, nodes, later + first - nodes.log_q, _SHARES),
        )
        return next((trial for trial in steps if height(trial) > least), part)

    def _tilted(
        self, part: Floats, nodes: Nodes, logs: Floats, shares: tuple[float, ...]
    ) -> Iterator[Floats]:
        """A Gaussian times each share of a quadratic, fitted to `logs` where it is white."""
        (mean, root), weights = self.split(part), nodes.weights
        back, logs = np.linalg.inv(root[0]), logs - weights @ logs
        y = (nodes.transitions - nodes.mean) @ back.T
        duals = y @ inverse((y.T * weights) @ y)
        bent = weights * (logs - y @ ((weights * logs) @ duals))
        bends, axes = np.linalg.eigh((duals.T * bent) @ duals)
        bends = np.minimum(bends, _MOST_WIDENING)
        slope = (weights * (logs - (y @ axes) ** 2 @ bends / 2)) @ duals
        for share in shares:
            spread = (axes / (1 - share * bends)) @ axes.T
            step = root[0] @ spread @ (back @ (mean - nodes.mean)[0] + share * slope)
            yield self.join(nodes.mean + step, root @ _upper_root(spread))

    def turned(self, part: Floats, forward: Floats) -> Floats:
        """The Gaussian of T A T^-1."""
        (mean, root), rows, columns = self.split(part), self._rows, self._columns
        mapping = forward[np.ix_(rows, rows)] * np.linalg.inv(forward).T[np.ix_(columns, columns)]
        root = mapping @ root[0]
        return self.join(mean @ mapping.T, _upper_root(root @ root.T)[None])

    def is_cramped(self, part: Floats) -> bool:
        """Whether the Gaussian lies almost as far outside the stable matrices as it may."""
        nodes = self.nodes(part)
        share = 1 / (nodes.weights @ nodes.weights) / len(self._white)
        return bool(share < 1.5 * _LEAST_EFFECTIVE_SHARE or nodes.mass < 1.5 * _LEAST_MASS)

    def typical(self, part: Floats) -> Floats:
        """The mean, or if that is not stable the node nearest to it."""
        nodes = self.nodes(part)
        if self._starts(nodes.mean)[0][0] > 0:
            return nodes.mean
        return nodes.transitions[((nodes.transitions - nodes.mean) ** 2).sum(axis=1).argmin()]

    def draw(self, part: Floats, out: Floats, rng: Generator) -> Floats:
        """By rejection, as the taper is never above 1."""
        log_q, wanted = np.empty(len(out)), np.arange(len(out))
        tries = np.empty((max(len(out), _FEWEST_NODES), out.shape[1]))
        while len(wanted):
            heights, transitions = super().draw(part, tries, rng), tries[:, self.blocks.places[0]]
            tapers = self._starts(transitions)[0]
            passed = np.flatnonzero(rng.random(len(tapers)) < tapers)[: len(wanted)]
            filled, wanted = np.split(wanted, [len(passed)])
            out[filled[:, None], self.blocks.places] = transitions[passed]
            log_q[filled] = heights[passed] + np.log(tapers[passed])
        return log_q - math.log(self.nodes(part).mass)


def _upper_root(covariance: Floats) -> Floats:
    return np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]


def standard_nodes(size: int, seed: int) -> Floats:
    """Sobol points and their negatives, mapped so that they are exact for cubics."""
    power = math.ceil(math.log2(max(_FEWEST_NODES / 2, 2 * size)))
    half = ndtri(qmc.Sobol(size, rng=seed).random_base2(power) + 2.0**-31)
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T).T
    return np.vstack([half, -half])
