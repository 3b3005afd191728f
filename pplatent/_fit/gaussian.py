"""Variational Bayes with one Gaussian q, on the density that has the latents integrated out.

The ELBO is averaged over fixed standard normal points, which makes it a smooth function that
natural-gradient steps can climb with a line search (Giordano, Ingram and Broderick, 2024). The
density's mean curvature under q comes from its gradients, by Stein's identity.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pplatent._fit.outcome import Outcome
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.callbacks import Function
from pplatent._numerics.resampling import effective_size, resample
from pplatent._numerics.tails import MOST_PARETO_K, pareto_k
from pplatent._optimise.squarem import Stop
from pplatent._progress import Progress
from pplatent._targets.laplace import MOST_COORDINATES
from pplatent._targets.modes import ModeSearch
from pplatent._targets.normaliser import log_normaliser
from pplatent._targets.spaces import Space
from pplatent._targets.target import Target

MOST_STEPS = 100
# Pairs of opposite points: the fewest, and the most that a cheap density gets.
_PAIRS = 100, 1000
# Multiplications for those, and for the draws that importance resampling chooses among.
_WORK_FOR_POINTS, _WORK_FOR_RATIOS = 1e8, 2e9
# What a candidate's coordinate counts for, which keeps their memory within bounds.
_WORK_FOR_AN_ENTRY = 100
_CANDIDATES_FOR_EACH_DRAW = 8
# The candidates' degrees of freedom exceed the coordinates' number by this.
_LEAST_FREEDOM = 4.0
# Resampling adds noise, which outweighs q's bias below this effective number of candidates.
_FEWEST_EFFECTIVE = 200
_FIRST_SD, _MOST_HALVINGS = 0.01, 40
_NO_ELBO = (
    "A Gaussian q reaches points where this model's density is zero or undefined, so it has no "
    "ELBO. Give any bounded variables bounded priors, or use `sample`."
)
# One step may widen q by the root of this.
_MOST_WIDENING = 10.0
_STEP_LENGTHS = 1.0, 0.5, 0.2, 0.05
# In nats, with an allowance for the noise that each coordinate's curvature keeps.
_SETTLED, _SETTLED_FOR_EACH = 0.005, 5e-4


class Normal(NamedTuple):
    """position = mean + root @ white. `root` is (P, P), or a diagonal (P) with this log volume."""

    mean: Floats
    root: Floats
    log_volume: float

    def at(self, white: Floats) -> Floats:
        return self.mean + (white @ self.root.T if self.root.ndim == 2 else white * self.root)

    def log_density(self, white: Floats, freedom: float = math.inf) -> Floats:
        """With a finite `freedom`, that of the Student's t which has the same root."""
        squares, size = (white**2).sum(axis=1), white.shape[1]
        if freedom == math.inf:
            return -(squares + size * math.log(math.tau)) / 2 - self.log_volume
        constant = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2)
        constant -= size * math.log(freedom * math.pi) / 2 + self.log_volume
        return constant - (freedom + size) / 2 * np.log1p(squares / freedom)


class _Trial(NamedTuple):
    """A q's ELBO, its points that have a density, and the whitened gradient of log p / q there."""

    q: Normal
    elbo: float
    white: Floats
    residuals: Floats

    def steps(self) -> Iterator[Normal]:
        """Newton's step for the mean and q's precision, and then shorter ones."""
        q, white, residuals = self.q, self.white, self.residuals
        if q.root.ndim == 2:
            product = residuals.T @ white / len(white)
            curvature, axes = np.linalg.eigh(np.eye(len(product)) - (product + product.T) / 2)
        else:
            curvature, axes = 1 - (residuals * white).mean(axis=0), None
        curvature, slope = np.maximum(curvature, 1 / _MOST_WIDENING), residuals.mean(axis=0)
        shift = slope / curvature if axes is None else axes @ (slope @ axes / curvature)
        for length in _STEP_LENGTHS:
            stretch = curvature ** (-length / 2)
            root = q.root * stretch if axes is None else q.root @ (axes * stretch) @ axes.T
            yield Normal(q.at(length * shift), root, q.log_volume + np.log(stretch).sum())


@dataclass(frozen=True)
class _Bound:
    """A factory's model may end at a wall, as a stationary transition does. If it `may_cut`, q is
    cut off there and normalised again, provided that most of it lies inside.
    """

    density: Function
    white: Floats
    may_cut: bool

    def inside(self, logp: Floats) -> Bools | None:
        finite = np.isfinite(logp)
        return finite if finite.all() or (self.may_cut and finite.mean() > 0.5) else None

    def at(self, q: Normal) -> _Trial:
        logp, gradients = self.density.map(q.at(self.white), len(q.mean))
        if (kept := self.inside(logp + 0 * gradients.sum(axis=1))) is None:
            return _Trial(q, -math.inf, self.white, self.white)
        white, scores = self.white[kept], gradients[kept]
        elbo = (logp[kept] - q.log_density(white)).mean() + math.log(kept.mean())
        return _Trial(
            q, elbo, white, white + (scores @ q.root if q.root.ndim == 2 else scores * q.root)
        )


def by_gaussian(
    target: Target,
    search: ModeSearch,
    draws: int,
    max_iter: int,
    rng: Generator,
    progress: Progress,
) -> Outcome:
    space, size = target.space, target.space.layout.size
    cost = target.marginal.pass_cost if target.marginal else _WORK_FOR_POINTS / _PAIRS[1]
    is_dense = size <= MOST_COORDINATES
    pairs = max(int(np.clip(_WORK_FOR_POINTS / cost, *_PAIRS)), 2 * size * is_dense)
    white = _standardised(rng.standard_normal((pairs, size)), is_dense)
    bound = _Bound(space.density(gradient=True), np.vstack([white, -white]), bool(target.family))
    with np.errstate(all="ignore"):
        best = _first(bound, search, is_dense)
        history, stop = [best.elbo], Stop.MAX_ITER
        while len(history) <= max_iter and stop is not Stop.CONVERGED:
            best = next((t for t in map(bound.at, best.steps()) if t.elbo > best.elbo), best)
            history.append(best.elbo)
            progress.tick()
            if history[-1] - history[-2] < _SETTLED + _SETTLED_FOR_EACH * size:
                stop = Stop.CONVERGED
    count = int(
        np.clip(
            _WORK_FOR_RATIOS / (cost + _WORK_FOR_AN_ENTRY * size),
            draws,
            _CANDIDATES_FOR_EACH_DRAW * draws,
        )
    )
    points, ratios, share = _draws(space, bound, best.q, draws, math.inf, rng)
    # A Gaussian's tails are too light for importance weights, so these are a Student's t's.
    candidates, log_weights, _ = _draws(space, bound, best.q, count, _LEAST_FREEDOM + size, rng)
    chosen, (constant, error) = _resampled(log_weights, draws, rng), log_normaliser(target)
    centre = best.q.mean if np.isfinite(space.log_density(best.q.mean)) else search.centre
    return Outcome(
        space.to_values(points if chosen is None else candidates[chosen]),
        space.to_values(centre[None]),
        [elbo + constant for elbo in history],
        stop,
        search.n_starts,
        "natural-gradient ascent",
        [],
        elbo=float(ratios.mean()) + constant,
        elbo_se=math.sqrt((ratios.var() + 1 - share) / len(ratios) + error**2),
        log_ratios=log_weights + constant,
        factors=f"one Gaussian on the coordinates, with{'' if is_dense else 'out'} correlations",
        attrs={"resampled": int(chosen is not None)},
    )


def _standardised(white: Floats, is_dense: bool) -> Floats:
    """With second moments that are exactly a standard normal's, so a Gaussian is fitted exactly."""
    if not is_dense:
        return white / np.sqrt((white**2).mean(axis=0))
    return np.linalg.qr(white)[0] * math.sqrt(len(white))


def _first(bound: _Bound, search: ModeSearch, is_dense: bool) -> _Trial:
    """The better of Laplace's approximation, whose mean may lie past a wall, and a narrow q."""
    size = len(search.centre)
    root = _FIRST_SD * (np.eye(size) if is_dense else np.ones(size))
    starts = [Normal(search.centre, root, size * math.log(_FIRST_SD))]
    if (laplace := search.laplace) is not None:
        root = np.linalg.cholesky(laplace.covariance)
        starts.append(Normal(laplace.mean, root, np.log(np.diag(root)).sum()))
    best = max((_narrowed(bound, q) for q in starts), key=lambda trial: trial.elbo)
    if best.elbo == -math.inf:
        raise ValueError(_NO_ELBO)
    return best


def _narrowed(bound: _Bound, q: Normal) -> _Trial:
    """Halved for as long as that is a gain."""
    best = bound.at(q)
    for _ in range(_MOST_HALVINGS):
        q = Normal(q.mean, q.root / 2, q.log_volume - len(q.mean) * math.log(2))
        if (narrower := bound.at(q)).elbo <= best.elbo > -math.inf:
            return best
        best = narrower
    return best


def _draws(
    space: Space, bound: _Bound, q: Normal, count: int, freedom: float, rng: Generator
) -> tuple[Floats, Floats, float]:
    """Draws from q or its Student's t, log p - log q at each, and the share that is not cut off."""
    points, ratios, tried = np.empty((0, len(q.mean))), np.empty(0), 0
    while len(points) < count:
        white = rng.standard_normal((max(count - len(points), _PAIRS[0]), len(q.mean)))
        if freedom < math.inf:
            white *= np.sqrt(freedom / rng.chisquare(freedom, (len(white), 1)))
        logp = space.log_density(more := q.at(white))
        if (kept := bound.inside(logp) if freedom == math.inf else np.isfinite(logp)) is None:
            raise ValueError(_NO_ELBO)
        points, tried = np.r_[points, more[kept]], tried + len(white)
        ratios = np.r_[ratios, (logp - q.log_density(white, freedom))[kept]]
    share = len(points) / tried
    return points[:count], ratios[:count] + math.log(share), share


def _resampled(log_ratios: Floats, draws: int, rng: Generator) -> Ints | None:
    """Which candidates to keep, if their importance weights are sound.

    Weights are truncated as Ionides (2008) advises.
    """
    weights = np.exp(log_ratios - log_ratios.max())
    weights = np.minimum(weights, weights.mean() * math.sqrt(len(weights)))
    if not pareto_k(log_ratios) <= MOST_PARETO_K or effective_size(weights) < _FEWEST_EFFECTIVE:
        return None
    return rng.permutation(resample(rng, weights, draws, "systematic"))
