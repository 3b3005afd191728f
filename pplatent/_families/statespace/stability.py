"""Which states have a stationary distribution, and the prior that keeps it so."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy.linalg
import scipy.optimize
from numpy.random import Generator
from scipy.sparse.csgraph import connected_components, shortest_path

from pplatent._blocks.priors import patterns
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

# A larger fixed root may be a unit root that was typed to three decimals, as a season's often is.
_LARGEST_FIXED_ROOT = 0.9992
_LARGEST_STARTING_ROOT, _SEARCHES = 0.99, 8
_SQUARINGS, _MOST_RANDOM_ROOTS = 16, 24


def spectral_radius(matrices: Floats) -> Floats:
    radius: Floats = np.abs(np.linalg.eigvals(matrices)).max(axis=-1)
    return radius


def feedback_blocks(transition: Floats) -> list[Ints]:
    """The sets of states that all drive each other. Their eigenvalues are the transition's."""
    count, labels = connected_components(transition != 0, connection="strong")
    return [np.flatnonzero(labels == label) for label in range(count)]


def stationary_states(transition: Floats, state_cov: Floats) -> list[int]:
    """Those that start from their stationary law, for matrices with NaN where learned.

    Such a state's block is stable or can be held so, noise reaches it, and the same goes for every
    state that drives it. A wholly learned transition is not held.
    """
    if np.isnan(transition).all():
        return []
    driven_by = np.isfinite(shortest_path(transition != 0, unweighted=True))
    settles = (driven_by & (np.diag(state_cov) != 0)).any(axis=1)
    for rows in feedback_blocks(transition):
        settles[rows] &= _stable_completion(transition[np.ix_(rows, rows)]) is not None
    return np.flatnonzero(~(driven_by & ~settles).any(axis=1)).tolist()


def _stable_completion(block: Floats) -> Floats | None:
    """A stable matrix with the fixed entries: zeros if they do, or else what a search finds."""
    free, matrix = np.isnan(block), np.nan_to_num(block)
    if spectral_radius(matrix) < _LARGEST_FIXED_ROOT:
        return matrix

    def radius(entries: Floats) -> tuple[float, Floats]:
        matrix[free] = entries
        roots, left, right = scipy.linalg.eig(matrix, left=True)
        k = np.abs(roots).argmax()
        turn = np.exp(-1j * np.angle(roots[k])) / (np.vdot(left[:, k], right[:, k]) + 1e-30)
        return abs(roots[k]), (turn * np.outer(left[:, k].conj(), right[:, k])).real[free]

    rng = np.random.default_rng(0)
    for start in rng.normal(0, len(block) ** -0.5, (_SEARCHES * free.any(), free.sum())):
        found = scipy.optimize.minimize(radius, start, jac=True, method="L-BFGS-B")
        if radius(found.x)[0] < _LARGEST_FIXED_ROOT:
            return matrix
    return None


@dataclass(frozen=True, eq=False)
class Stable(patterns.PartlyFixed):
    """Cut off where an eigenvalue of the `states` leaves the unit circle, and not normalised again.

    The density leaves the cut to the likelihood, which has no stationary start beyond it.
    """

    states: tuple[int, ...]
    name = "Stable"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stable) and super().__eq__(other) and self.states == other.states

    def __hash__(self) -> int:
        return super().__hash__()

    @cached_property
    def blocks(self) -> list[tuple[Any, ...]]:
        """The index of each square block that the cut concerns."""
        held = (rows for rows in feedback_blocks(self.fixed) if rows[0] in self.states)
        return [at for rows in held if self.free[at := np.ix_(rows, rows)].any()]

    @cached_property
    def _inside(self) -> Floats:
        matrix = np.nan_to_num(self.fixed)
        for at in self.blocks:
            matrix[at] = _stable_completion(self.fixed[at])
        return matrix

    def stabilised(self, transition: Floats) -> Floats:
        """With each block drawn towards a stable one until it is clear of the edge."""
        matrix = np.where(self.free, transition, self.fixed)
        for at in self.blocks:
            inside = self._inside[at]
            limit = max(_LARGEST_STARTING_ROOT, (1 + float(spectral_radius(inside))) / 2) + 1e-9
            while spectral_radius(matrix[at]) > limit:
                matrix[at] = inside + 0.95 * (matrix[at] - inside)
        return matrix

    def with_random_roots(self, transition: Floats, rng: Generator) -> Floats:
        """Give each autoregression persistent roots: cycles of any period, or decays.

        Random entries would almost never make a long cycle. A block that learns a single row has a
        characteristic polynomial that is linear in that row.
        """
        matrix = np.where(self.free, transition, self.fixed)
        for at in self.blocks:
            free, block = self.free[at], np.nan_to_num(self.fixed[at])
            if free.any(axis=1).sum() > 1 or len(block) > _MOST_RANDOM_ROOTS:
                continue
            roots = 1 - 10 ** rng.uniform(-1.7, -0.2, len(block)) + 0j
            roots *= rng.choice([1, 1, 1, -1], len(block))
            if len(block) > 1 and rng.random() < 0.8:
                angle = np.pi * 10 ** rng.uniform(-1.6, 0)
                roots[:2] = abs(roots[0]) * np.exp([1j * angle, -1j * angle])
            roots[2:] *= rng.random(len(roots[2:]))
            steps = np.eye(block.size)[free.ravel()].reshape(-1, *block.shape)
            slopes = np.array([np.poly(block + step) - np.poly(block) for step in steps])
            block[free] = np.linalg.lstsq(slopes.T.real, (np.poly(roots) - np.poly(block)).real)[0]
            matrix[at] = block
        return matrix

    def log_mass(self, prior: Tensor) -> tuple[float, float]:
        drawn = self._inner_draws(prior, patterns.draws_for_a_share(len(self.fixed)))
        matrices = np.where(self.free, drawn, self.fixed)
        stable = [spectral_radius(matrices[:, *at]) < 1 for at in self.blocks]
        shares, errors = np.reshape([*map(patterns.log_share, stable)], (-1, 2)).T
        return float(shares.sum()), float(np.linalg.norm(errors))

    def n_candidates(self) -> int:
        return patterns.CANDIDATES

    def draw(self, candidates: Tensor, rng: Any) -> tuple[Any, Tensor]:
        """Each block takes its rows from the first candidate in which it is stable."""
        together = np.zeros(self.fixed.shape)
        for at in self.blocks:
            together[at] = 1
        candidates = pt.where(self.free, candidates, np.nan_to_num(self.fixed))
        power = candidates * together
        for _ in range(_SQUARINGS):
            power = pt.clip(power @ power, *np.array([-1e100, 1e100]))
        stable = pt.abs(power).sum(axis=2) @ together < 1e-3
        rows = candidates[pt.argmax(stable.astype("int8"), axis=0), np.arange(len(together))]
        after = pt.random.uniform(rng=rng, return_next_rng=True)[0]
        return after, pt.where(stable.any(axis=0).all(), rows, np.nan)

    def start(self, typical: Tensor) -> Tensor:
        known = bridge.constant_value(typical)
        return pt.as_tensor(self._inside if known is None else self.stabilised(known))
