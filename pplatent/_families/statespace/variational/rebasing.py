"""Moves of q(states) and q(parameters) together, along which coordinate ascent only creeps.

The states go to T (z + c), and the coefficients follow, so that no column's residual changes.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pplatent._families.factor.relevance import Relevance
from pplatent._families.statespace.checks import example_start, singular_rows
from pplatent._families.statespace.prior import Prior
from pplatent._families.statespace.structure import Structure
from pplatent._families.statespace.variational.equations import (
    INITIAL,
    OBSERVATION,
    STATE,
    Belief,
    Sums,
    by_equation,
)
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.conjugates import inverse
from pplatent._optimise.quasi_newton import maximise

_MOST_STEPS, _TOLERANCE = 30, 1e-13


def moved(sums: list[Sums], forward: Floats, shift: Floats) -> list[Sums]:
    """The sums for the states T (z + c)."""
    result, size = [], len(forward)
    for number, (origin, cross, squares, gram) in enumerate(sums):
        if number != INITIAL:
            mapping = np.eye(gram.shape[1])
            mapping[:size, :size], mapping[:size, size] = forward, forward @ shift
            origin, cross = origin @ np.linalg.inv(mapping), cross @ mapping.T
            gram = mapping @ gram @ mapping.T
        if number != OBSERVATION:
            origin = forward @ np.c_[origin[:, :-1], origin[:, -1] + shift]
            cross, squares = forward @ cross, forward @ squares @ forward.T
        result.append(Sums(origin, cross, squares, gram))
    return result


def _stretchable(structure: Structure) -> NDArray[np.bool_]:
    """The states whose size no fixed coefficient ties to a column's, or to another state's."""
    size, matrices = structure.n_states, structure.matrices
    ties = np.nan_to_num(matrices["transition"]) * (1 - np.eye(size))
    return ~np.r_[ties, ties.T, np.nan_to_num(matrices["observation"][:, :size])].any(axis=0)


@dataclass(frozen=True)
class NoiseTerms:
    """How the ELBO follows the learned noise of the states, if that is rescaled with them.

    Each set of `pools` (sets, S) grows by a factor s, for a gain of power log s - load (s - 1). A
    `whole` covariance V is mapped to T V T', and each variance is a set. Otherwise the sets share
    lone variances, which grow as their squared shocks do.
    """

    pools: Floats
    power: Floats
    load: Floats
    whole: bool = False


class Rebasing:
    def __init__(self, structure: Structure, prior: Prior) -> None:
        size, matrices = structure.n_states, structure.matrices
        self._structure, self._size, self._relevance = structure, size, prior.relevance
        learned = np.isnan(matrices["observation"])
        start = example_start(structure)
        first, later = (not singular_rows(cov).any() for cov in (start, matrices["state_cov"]))
        at_zero = not (start.any() or matrices["initial_mean"].any())
        self.shifts = bool(first and later and learned[:, size].all())
        self.turns = bool((first or at_zero) and later and _stretchable(structure).any())
        self._means, self._precisions = (
            by_equation(structure, np.append(terms, 0.0)[structure.sources], 0.0)[0]
            for terms in (prior.mean, prior.precision)
        )
        self._noise_places: Ints = by_equation(structure, structure.sources, -1)[1][STATE]

    def _stack(self, belief: Belief, number: int) -> Floats:
        """(1 + n, R, S + 1): an equation's mean coefficients, then roots of their covariance.

        Columns are needed only one by one, so their blocks share the n roots.
        """
        mean = belief.means[number]
        own = {b: cov for b, cov in belief.covariances.items() if b.equation == number}
        stacks = [mean[None]]
        for blocks, covariance in own.items():
            (count, size), apart = blocks.places.shape, number == STATE
            stack, each = np.zeros((size * (count if apart else 1), *mean.shape)), np.arange(count)
            layers = np.arange(size) + size * apart * each[:, None, None]
            rows = blocks.rows[each[:, None], blocks.local]
            stack[layers, rows[..., None], blocks.columns[..., None]] = np.linalg.cholesky(
                covariance
            )
            stacks.append(stack)
        return np.concatenate(stacks)[..., : self._size + 1]

    def shifted(self, belief: Belief, sums: list[Sums]) -> list[Sums]:
        """With the best c, which the intercepts take up. The ELBO is quadratic in it."""
        size, (initial, state, _) = self._size, sums
        first, shock = inverse(belief.noises[INITIAL]), inverse(belief.noises[STATE])
        errors = initial.cross + initial.gram.item() * (initial.origin - belief.means[INITIAL])
        slope, curvature = -first @ errors[:, 0], initial.gram.item() * first

        leaks = -self._stack(belief, STATE)[..., :size]
        totals, count = state.gram[0, size, :size], state.gram[0, size, size]
        shocks = leaks @ totals
        leaks[0], shocks[0] = leaks[0] + np.eye(size), state.cross[:, size]
        slope -= np.vecmat(shocks @ shock, leaks).sum(axis=0)
        curvature += count * (leaks.mT @ shock @ leaks).sum(axis=0)

        columns = self._stack(belief, OBSERVATION)
        columns[0, :, size] -= self._means[OBSERVATION][:, size]
        moments = ((columns.mT * self._precisions[OBSERVATION][:, size]) @ columns).sum(axis=0)
        shift = inverse(curvature + moments[:size, :size]) @ (slope + moments[size, :size])
        return moved(sums, np.eye(size), shift)

    def turned(
        self, belief: Belief, sums: list[Sums], noise: NoiseTerms
    ) -> tuple[Belief, list[Sums], Floats]:
        """With a better T, found by L-BFGS, and that T.

        Of the belief only the noise is mapped, as the coefficients are about to be fitted afresh.
        """
        size, stacks = self._size, [self._stack(belief, n) for n in (STATE, OBSERVATION)]
        prior = self._means, self._precisions, self._relevance
        gain = _Gain(belief, sums, stacks, *prior, noise, self._structure)
        steps = maximise(gain, np.zeros(size * size), _MOST_STEPS, _TOLERANCE).x
        forward = gain.forward(steps if gain(steps, np.empty_like(steps)) > 0 else 0 * steps)
        cov, parameters = belief.noises[STATE], belief.parameters.copy()
        if noise.whole:
            parameters[self._noise_places] = cov = forward @ cov @ forward.T
        else:
            cov = cov + np.diag(np.diag(cov) * ((gain.growth(forward) - 1) @ noise.pools))
        noises = [belief.noises[INITIAL], cov, belief.noises[OBSERVATION]]
        belief = replace(belief, parameters=parameters, noises=noises)
        return belief, moved(sums, forward, np.zeros(size)), forward


class _Gain:
    """What T adds to the ELBO, with A -> T A T^-1 and C -> C T^-1, and its gradient.

    T is diagonal unless A and C are wholly learned. The gain is exact, except that a
    stationary start is taken to widen as the shocks do.
    """

    def __init__(
        self,
        belief: Belief,
        sums: list[Sums],
        stacks: list[Floats],
        means: list[Floats],
        precisions: list[Floats],
        relevance: Relevance,
        noise: NoiseTerms,
        structure: Structure,
    ) -> None:
        size, (initial, state, _), self._noise = structure.n_states, sums, noise
        self._priors = [
            (stack[..., :size], mean[:, :size], precision[:, :size])
            for stack, mean, precision in zip(
                stacks, means[STATE:], precisions[STATE:], strict=True
            )
        ]
        self._freedom, loadings = relevance.power, stacks[1][..., :size]
        weights = relevance.weights[: loadings.shape[1]] if relevance.power else 0.0
        self._scatter = ((loadings.mT * weights) @ loadings).sum(axis=0)
        changes = stacks[0].copy()
        changes[0] -= state.origin
        gained = changes[0] @ state.cross.T
        shocks = state.squares - gained - gained.T + (changes @ state.gram @ changes.mT).sum(axis=0)
        n_series, n_shocks = initial.gram.item(), state.gram[0, size, size]
        total, first = n_series * initial.origin + initial.cross, belief.noises[INITIAL]
        # First states that are known to be zero have neither a misfit nor an entropy.
        first, n_steps = (inverse(first), n_series + n_shocks) if first.any() else (first, n_shocks)
        # A stationary start whose noise follows T gives its first states the same misfit as before.
        follows = np.isin(np.arange(size), structure.stationary) & noise.pools.any(axis=0)
        firsts, first = initial.of_responses(), first * np.outer(~follows, ~follows)
        self._pull = first @ belief.means[INITIAL] @ total.T
        if structure.is_factor_model:
            sizes, axes = np.linalg.eigh(first)
            root = (axes * np.sqrt(sizes)) @ axes.T
            firsts, first = root @ firsts @ root, np.eye(size)
        cov, unlearned = belief.noises[STATE], 1 - noise.pools.sum(axis=0)
        self._squares = (first, firsts), (inverse(cov) * unlearned, shocks)
        self._growing = cov if noise.whole else shocks
        inner, outer = (np.isnan(structure.matrices[n]) for n in ("transition", "observation"))
        # The powers of each state's stretch in the entropies of the states and the coefficients.
        self._powers = n_steps - noise.whole * (n_shocks + n_series * follows - size - 1)
        self._powers += inner.sum(axis=1) - inner.sum(axis=0) - outer[:, :size].sum(axis=0)
        self._is_free = inner.all() and outer[:, :size].all()
        self._allowed = np.diag(_stretchable(structure)) | self._is_free
        # Where the shocks' noise cannot follow T, they resist all but a rotation.
        alone = noise.pools[noise.pools.sum(axis=1) == 1].sum(axis=0)
        self._give = np.where(noise.whole + np.diag(alone), 1.0, n_steps**-0.5)
        self._root = np.linalg.cholesky(cov if self._is_free else np.eye(size))
        self._whitener = np.linalg.inv(self._root) / math.sqrt(stacks[1].shape[1] + size)
        self._level = 0.0
        self._level = self(np.zeros(size * size), np.empty(size * size))

    def _eased(self, matrix: Floats) -> Floats:
        return self._allowed * (self._give * (matrix + matrix.T) + matrix - matrix.T) / 2

    def forward(self, steps: Floats) -> Floats:
        change = self._root @ self._eased(steps.reshape(self._root.shape)) @ self._whitener
        return np.eye(len(change)) + change

    def growth(self, forward: Floats) -> Floats:
        pools, matrix = self._noise.pools, self._growing
        return pools @ np.vecdot(forward @ matrix, forward) / (pools @ matrix.diagonal())

    def __call__(self, steps: Floats, out: Floats) -> float:
        """`slope` is the gradient in X, for T -> (I + X) T."""
        forward, noise = self.forward(steps), self._noise
        sign, log_volume = np.linalg.slogdet(forward)
        if not (sign > 0 if self._is_free else forward.diagonal().min() > 0):
            return -math.inf
        backward, slope = np.linalg.inv(forward), self._pull @ forward.T
        logs = log_volume / len(slope) if self._is_free else np.log(forward.diagonal())
        value, slope = (self._powers * logs).sum() + slope.trace(), slope + np.diag(self._powers)
        for precision, squares in self._squares:
            misfit = precision @ forward @ squares @ forward.T
            value, slope = value - misfit.trace() / 2, slope - misfit
        for is_emission, (stack, mean, precision) in enumerate(self._priors):
            mapped = (stack if is_emission else forward @ stack) @ backward
            errors = mapped.copy()
            errors[0] -= mean
            pulls = precision * errors
            value -= np.vdot(pulls, errors) / 2
            slope += (mapped.mT @ pulls).sum(axis=0)
            if not is_emission:
                slope -= (pulls @ mapped.mT).sum(axis=0)
        if self._freedom:  # matrix t loadings
            scatter = backward.T @ self._scatter @ backward
            scale = np.eye(len(scatter)) + scatter
            value -= self._freedom * np.linalg.slogdet(scale)[1] / 2
            slope += self._freedom * np.linalg.solve(scale, scatter)
        if len(noise.pools):
            growth, grown = self.growth(forward), forward @ self._growing @ forward.T
            value += noise.power @ np.log(growth) - noise.load @ growth
            rates = (noise.power - noise.load * growth) / (noise.pools @ grown.diagonal())
            slope += 2 * (rates @ noise.pools)[:, None] * grown
        out[:] = self._eased(self._root.T @ slope @ backward.T @ self._whitener.T).ravel()
        return float(value - self._level)
