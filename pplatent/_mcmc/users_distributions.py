"""Users' frozen SciPy distributions as proposals that ignore the current point."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from pplatent._arguments import name_of, quoted
from pplatent._mcmc.independent import record_resampling
from pplatent._mcmc.stats import N_STATS
from pplatent._mcmc.users_functions import Hastings, Point
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats
from pplatent._numerics.layout import Layout
from pplatent._numerics.resampling import effective_size, resample
from pplatent._targets.target import Target


class UsersDistribution:
    """One distribution for each variable, or one for all their values laid end to end."""

    def __init__(self, target: Target, names: tuple[str, ...], given: Any) -> None:
        self.names, shapes = names, target.space.values.shapes
        if isinstance(given, Mapping):
            given = {name_of(variable): part for variable, part in given.items()}
        if isinstance(given, Mapping) and set(given) != set(names):
            raise ValueError(f"`proposal` has {quoted(given)}, but must have just {quoted(names)}.")
        blocks = {(n,): given[n] for n in names} if isinstance(given, Mapping) else {names: given}
        self._parts = []
        for block, distribution in blocks.items():
            layout = Layout({name: shapes[name] for name in block})
            shape = shapes[block[0]] if len(block) == 1 else (layout.size,)
            self._parts.append((layout, shape, distribution))
            if any((n in target.space.discrete) != hasattr(distribution, "logpmf") for n in block):
                raise ValueError(
                    f"The proposal for {quoted(block)} must be discrete if they are, and "
                    "continuous if not. Give a dict with one distribution for each variable."
                )
            try:
                self._draw_part(shape, distribution, np.random.default_rng(0), 3)
            except ValueError as error:
                raise ValueError(
                    f"The proposal for {quoted(block)} cannot draw values of the shape {shape}."
                ) from error

    @staticmethod
    def check(given: Any) -> None:
        for part in given.values() if isinstance(given, Mapping) else [given]:
            if not (hasattr(part, "rvs") and (hasattr(part, "logpdf") or hasattr(part, "logpmf"))):
                raise TypeError(
                    "`proposal` must be a frozen SciPy distribution, such as scipy.stats.t(3), or "
                    f"a dict of them by variable; got {type(part).__name__}."
                )

    @staticmethod
    def _draw_part(shape: tuple[int, ...], distribution: Any, rng: Generator, count: int) -> Floats:
        size = (count, *shape) if _is_univariate(distribution) else count
        return np.reshape(distribution.rvs(size=size, random_state=rng), (count, *shape))

    def draw(self, rng: Generator, count: int) -> Draws:
        drawn: Draws = {}
        for layout, shape, distribution in self._parts:
            drawn |= layout.split(
                self._draw_part(shape, distribution, rng, count).reshape(count, -1)
            )
        return drawn

    def log_density(self, values: Draws) -> Floats:
        """For values that begin with the current point."""
        count = len(values[self.names[0]])
        total = np.zeros(count)
        for layout, shape, distribution in self._parts:
            logp = distribution.logpmf if hasattr(distribution, "logpmf") else distribution.logpdf
            points = layout.join(values, (count,)).reshape(count, *shape)
            # SciPy's multivariate distributions disagree on which axis holds a batch.
            each = logp(points) if _is_univariate(distribution) else [logp(p) for p in points]
            total += np.reshape(each, (count, -1)).sum(axis=1)
        if not total[0] > -math.inf:
            raise self.too_narrow()
        return total

    def just_outside(self, point: Point) -> list[Draws]:
        """The point with one entry moved just beyond the support, for each entry and bound."""
        outside = []
        for layout, shape, distribution in self._parts:
            for sign, bounds in zip(
                (-1, 1), getattr(distribution, "support", tuple)(), strict=False
            ):
                flat = np.broadcast_to(bounds, shape).ravel().astype(float)
                margin = 1.0 if hasattr(distribution, "logpmf") else 1e-6 * np.abs(flat) + 1e-9
                moved = np.where(np.eye(len(flat)), flat + sign * margin, layout.join(point))
                if len(moved := moved[np.isfinite(flat)]):
                    outside.append(layout.split(moved))
        return outside

    def too_narrow(self) -> ValueError:
        return ValueError(
            f"The proposal for {quoted(self.names)} never draws some values that the posterior "
            "allows, so the chain could not be exact. Give one with a wider support."
        )


def _is_univariate(distribution: Any) -> bool:
    return hasattr(distribution, "ppf")


class UsersIndependence(Hastings):
    def __init__(self, target: Target, proposal: UsersDistribution) -> None:
        super().__init__(target, proposal.names)
        self._proposal = proposal

    def begin(self, rng: Generator, position: Floats, may_move: bool) -> None:
        for outside in self._proposal.just_outside(self._point(position)):
            if np.isfinite(self._locate(position, outside, np.zeros(N_STATS))[1]).any():
                raise self._proposal.too_narrow()

    def _candidates(self, rng: Generator, position: Floats, count: int) -> tuple[Draws, Floats]:
        """The current point and `count` new ones, with the proposal's log density at each."""
        point, drawn = self._point(position), self._proposal.draw(rng, count)
        values = {name: np.concatenate([point[name][None], drawn[name]]) for name in self._names}
        return values, self._proposal.log_density(values)

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        values, log_proposal = self._candidates(rng, position, 1)
        new = {name: value[1] for name, value in values.items()}
        return self._decide(rng, position, stats, new, lambda: log_proposal[0] - log_proposal[1])


class UsersResampling(UsersIndependence):
    def __init__(self, target: Target, proposal: UsersDistribution, n_candidates: int) -> None:
        super().__init__(target, proposal)
        self._n_candidates = n_candidates

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        values, log_proposal = self._candidates(rng, position, self._n_candidates - 1)
        positions, lp = self._locate(position, values, stats)
        usable = np.isfinite(lp) & np.isfinite(log_proposal)
        if usable[0]:
            weights = softmax(
                np.subtract(lp, log_proposal, out=np.full_like(lp, -np.inf), where=usable)
            )
            if chosen := resample(rng, weights, 1)[0]:
                position[:] = positions[chosen]
            record_resampling(weights[0], effective_size(weights), stats)
        return math.nan
