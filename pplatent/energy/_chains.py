"""Many Markov chains in step, whose density is evaluated for all of them at once."""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg
from numpy.random import Generator

from pplatent._mcmc.gaussian import Gaussian
from pplatent._mcmc.moments import Moments
from pplatent._mcmc.population import Population
from pplatent._mcmc.samplers.langevin import Dynamics
from pplatent._mcmc.step_size import StepSize
from pplatent._numerics.arrays import Floats
from pplatent._numerics.resampling import resample

type Density = Callable[[Floats], tuple[Floats, Floats]]

_TARGET_ACCEPT = 0.574
_JUMP_PERIOD = 5
_WINDOWS, _SHORTEST_WINDOW, _SNAPSHOTS = 10, 20, 16
_WIDENINGS = 24
_RAYS, _NEAR, _FAR = 256, 1e12, 1e15


class Reference:
    """A Gaussian that roughly covers the density: x = mean + root z, with z standard."""

    def __init__(self, mean: Floats, root: Floats) -> None:
        self.mean, self.root = mean, root
        self.whitening = scipy.linalg.solve_triangular(root, np.eye(len(mean)), lower=True)
        self._log_peak = -np.log(np.diag(root) * math.sqrt(2 * math.pi)).sum()

    def draw(self, rng: Generator, count: int) -> Floats:
        return self.mean + rng.standard_normal((count, len(self.mean))) @ self.root.T

    def whiten(self, points: Floats) -> Floats:
        white: Floats = (points - self.mean) @ self.whitening.T
        return white

    def density(self, points: Floats) -> tuple[Floats, Floats]:
        """The normalised log density, and its gradient."""
        white = self.whiten(points)
        return self._log_peak - (white**2).sum(axis=1) / 2, -white @ self.whitening

    def widened(self) -> "Reference":
        """As far as the dimension allows, before its draws stop resembling the original's."""
        return Reference(self.mean, self.root * (1 + 0.5 / math.sqrt(len(self.mean))))


class Chains:
    """Adjusted Langevin chains on reference^(1 - beta) density^beta, preconditioned by `reference`.

    `lp` and `scores` are always those of `density` itself.
    """

    def __init__(
        self, density: Density, reference: Reference, points: Floats, rng: Generator
    ) -> None:
        self._density, self._rng, self._turns, self.met_nan = density, rng, 0, False
        self.beta, self.usual_step = 1.0, 1.36 / points.shape[1] ** (1 / 3)
        self.step_size = StepSize(_TARGET_ACCEPT, adapting=True)
        self.step_size.restart(self.usual_step)
        self._gaussian = Gaussian.of(reference.mean, reference.root)
        dynamics = Dynamics(self._gaussian, self.step_size, True, True, np.zeros(points.shape[1]))
        self._population = Population(dynamics, *np.zeros((2, *points.shape)))
        self._set_reference(reference)
        self.place(points)

    def _set_reference(self, reference: Reference) -> None:
        self.reference, self._wide = reference, reference.widened()
        self._gaussian.assign(reference.mean, reference.root)

    def _evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        lp, scores = self._density(points)
        if not (lp < math.inf).all():
            if (lp == math.inf).any():
                raise FloatingPointError(
                    "The energy is -inf at a point that the chains reached, so it has no density. "
                    "Bound it below, and look for an overflow."
                )
            self.met_nan, lp = True, np.nan_to_num(lp, nan=-math.inf, neginf=-math.inf)
        return lp, scores

    def place(self, points: Floats) -> None:
        """Also needed whenever the density has changed."""
        self.points = points.copy()
        self.lp, self.scores = self._evaluate(self.points)

    def _tempered(self, points: Floats, lp: Floats, scores: Floats) -> tuple[Floats, Floats]:
        if self.beta == 1:
            return lp, scores
        base, base_scores = self.reference.density(points)
        return self.beta * lp + (1 - self.beta) * base, self.beta * scores + (
            1 - self.beta
        ) * base_scores

    @np.errstate(all="ignore")
    def diffuse(self) -> Floats:
        """One Langevin step. Returns each chain's chance of acceptance."""
        proposals, corrections = np.empty_like(self.points), np.empty(len(self.points))
        old, old_scores = self._tempered(self.points, self.lp, self.scores)
        self._population.propose(self._rng, self.points, old_scores, proposals)
        lp, scores = self._evaluate(proposals)
        new, new_scores = self._tempered(proposals, lp, scores)
        self._population.corrections(new_scores, corrections)
        return self._decide(new - old + corrections, proposals, lp, scores)

    @np.errstate(all="ignore")
    def jump(self) -> None:
        """An independence proposal, which crosses between modes as Langevin steps seldom do."""
        proposals = self._wide.draw(self._rng, len(self.points))
        lp, scores = self._evaluate(proposals)
        old = self._tempered(self.points, self.lp, self.scores)[0]
        new = self._tempered(proposals, lp, scores)[0]
        correction = self._wide.density(self.points)[0] - self._wide.density(proposals)[0]
        self._decide(new - old + correction, proposals, lp, scores)

    def _decide(self, log_ratios: Floats, proposals: Floats, lp: Floats, scores: Floats) -> Floats:
        chances: Floats = np.fmax(np.exp(np.minimum(log_ratios, 0)), 0)
        taken = self._rng.random(len(chances)) < chances
        self.lp = np.where(taken, lp, self.lp)
        np.copyto(self.points, proposals, where=taken[:, None])
        self.scores = np.where(taken[:, None], scores, self.scores)
        return chances

    def advance(self) -> Floats:
        """A Langevin step, and now and then a jump."""
        self._turns += 1
        if self._turns % _JUMP_PERIOD == 0:
            self.jump()
        return self.diffuse()

    @property
    def evaluations(self) -> int:
        """How many each chain has spent in `advance`."""
        return self._turns + self._turns // _JUMP_PERIOD

    def track(self, acceptance: float, longest: float = 1e100) -> None:
        """Adapt the step at full gain, to follow a density that keeps changing."""
        self.step_size.update(acceptance)
        self.step_size.restart(min(max(self.step_size.value, 1e-100), longest))

    def find_support(self) -> None:
        """Move the chains that have no density onto those that have."""
        for widening in range(_WIDENINGS):
            if (alive := self.lp > -math.inf).any():
                donors = resample(self._rng, alive.astype(float), len(alive), "systematic")
                self.place(np.where(alive[:, None], self.points, self.points[donors]))
                return
            wider = Reference(self.reference.mean, self.reference.root * 2.0**widening)
            self.place(wider.draw(self._rng, len(self.points)))
        raise ValueError(
            "The energy is infinite or NaN at every point tried. Check it and its parameters, or "
            "give `EnergyModel` some points of its support as `near`."
        )

    def warm_up(self, steps: int, tick: Callable[[], None]) -> None:
        """Refit the reference to the chains after each window but the last, then fix the step."""
        origin, windows = self.reference, int(np.clip(steps // _SHORTEST_WINDOW, 1, _WINDOWS))
        self.find_support()
        check_confining(self._density, origin, self.points)
        for window in range(windows - 1):
            seen, length = [], steps // windows
            for turn in range(length):
                self.track(float(self.advance().mean()))
                if 2 * turn >= length and turn % math.ceil(length / 2 / _SNAPSHOTS) == 0:
                    seen.append((self.points.copy(), self.scores))
                tick()
            check_confining(self._density, origin, self.points)
            points, scores = (np.hstack(x).reshape(-1, len(origin.mean)) for x in zip(*seen))
            self._refit(points, scores if window < windows // 2 else None)
        for _ in range(steps - steps // windows * (windows - 1)):
            self.step_size.update(float(self.advance().mean()))
            tick()
        self.step_size.freeze()
        self.met_nan = False  # warm-up strays far enough to overflow a sound energy

    def _refit(self, points: Floats, scores: Floats | None) -> None:
        """Scores reveal scales that the chains have yet to explore, but not gaps between modes."""
        now = Moments(self.reference.mean, self.reference.root)
        fitted = now.towards(points) if scores is None else now.matching(points, scores)
        self._set_reference(Reference(*fitted))


def escapes(density: Density, reference: Reference, points: Floats) -> bool:
    """Whether the density has infinite mass along some ray: at random, to a point, or an axis.

    A random ray stands for a cone, so the density must fall faster than radius^-D along it. The
    others may be ridges, where it need only fall.
    """
    mean, size = reference.mean, len(reference.mean)
    cones = reference.draw(np.random.default_rng(0), _RAYS) - mean
    axes = np.diag(np.linalg.norm(reference.root, axis=1))
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(reference.whiten(points), axis=1, keepdims=True)
        rays = np.vstack([cones, axes, -axes, (points - mean) / lengths])
        near, far = (density(mean + radius * rays)[0] for radius in (_NEAR, _FAR))
        needed = np.where(np.arange(len(rays)) < _RAYS, size * math.log(_FAR / _NEAR), 0)
        overflowed = far == math.inf
        if (near - far <= needed + 1e-6)[~overflowed].any():
            return True
        return bool(overflowed.any()) and _rises_to_overflow(density, mean, rays[overflowed])


def _rises_to_overflow(density: Density, mean: Floats, rays: Floats) -> bool:
    """A sound energy such as x^2 - log(cosh(x)) overflows too, but its density falls until then."""
    last, falling = np.full(len(rays), -math.inf), np.zeros(len(rays), bool)
    for radius in 2.0 ** np.arange(math.log2(_FAR)):
        lp = density(mean + radius * rays)[0]
        known = lp < math.inf
        falling[known] = ((lp < last) | (lp == -math.inf))[known]
        last[known] = lp[known]
    return not falling.all()


def check_confining(density: Density, reference: Reference, points: Floats) -> None:
    if escapes(density, reference, points):
        raise FloatingPointError(
            "The energy does not confine x: in some direction it fails to rise far enough, so "
            "exp(-energy) has no finite integral and chains would run away. Add a term that grows "
            "in every direction, such as (x**2).sum(axis=-1), with a weight that stays positive."
        )
