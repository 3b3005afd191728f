"""Moves that call users' functions, which see values by name and in the model's own units."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._mcmc.moves import Move
from pplatent._mcmc.stats import ACCEPTANCE, EVALUATIONS, PROPOSALS
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.target import Target

type Point = dict[str, Any]


class OnValues(Move):
    """Densities here are those of the values, so no transform's Jacobian enters a ratio."""

    def __init__(self, target: Target, names: tuple[str, ...]) -> None:
        assert isinstance(target.space, ModelSpace)
        self._space, self._names = target.space, names
        self._own = target.space.layout.indices(names)
        self._density = target.space.density(gradient=False, jacobian=False)

    def _point(self, position: Floats) -> Point:
        """A fresh copy, which a user's function is free to change."""
        return {name: value[()] for name, value in self._space.to_values(position).items()}

    def _locate(self, position: Floats, candidates: Draws, stats: Floats) -> tuple[Floats, Floats]:
        """The positions (n, P) and log densities (n) of candidates, with the rest as it stands."""
        space, count = self._space, len(next(iter(candidates.values())))
        values = space.to_values(position)
        positions = space.to_positions(values | candidates, (count,))
        # Another variable's coordinates change only if its bounds depend on ours. They are compared
        # after the same round trip, which loses digits near a bound.
        before = space.to_positions(values)
        untouched = np.isclose(positions, before, rtol=1e-12, atol=1e-12, equal_nan=True)
        untouched[:, self._own] = False
        positions = np.where(untouched, position, positions)
        lp = self._density.map(positions, 0)[0]
        valid = np.isfinite(lp)
        # A transform would quietly mend a value that is off the simplex, say.
        for name, mended in space.to_values(np.nan_to_num(positions)).items():
            if name in candidates:
                error = np.abs(mended - candidates[name]).reshape(count, -1).max(axis=1)
                valid &= error <= 1e-6 * np.abs(mended).reshape(count, -1).max(axis=1) + 1e-12
        stats[EVALUATIONS] += count
        return positions, np.where(valid, lp, -np.inf)

    def _read(self, returned: Any, source: str) -> Point:
        """A function's answer, given as a dict, a tuple, or the one variable's value."""
        names = self._names
        if not isinstance(returned, Mapping):
            parts = [returned] if len(names) == 1 else returned
            if not hasattr(parts, "__len__") or len(parts) != len(names):
                raise TypeError(f"{source} must return a dict or a tuple of {quoted(names)}.")
            returned = dict(zip(names, parts, strict=True))
        values = {}
        for name in names:
            shape = self._space.values.shapes[name]
            if returned.get(name) is None or np.shape(returned[name]) != shape:
                got = "nothing" if returned.get(name) is None else np.shape(returned[name])
                raise ValueError(f"{source} must give {name!r} in the shape {shape}, not {got}.")
            values[name] = np.array(returned[name])[()]
            if name in self._space.discrete and np.any(values[name] % 1 != 0):
                raise ValueError(f"{source} must give whole numbers for {name!r}.")
        return values


class UsersConditional(OnValues):
    def __init__(self, target: Target, names: tuple[str, ...], draw: Callable[..., Any]) -> None:
        super().__init__(target, names)
        self._draw, self._source = draw, f"The conditional for {quoted(names)}"

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        drawn = self._read(self._draw(self._point(position), rng), self._source)
        positions, lp = self._locate(position, {n: v[None] for n, v in drawn.items()}, stats)
        if lp[0] == -math.inf:
            raise ValueError(
                f"{self._source} drew {drawn!r:.200}, to which the model gives zero density. It "
                "must return values in the model's units and within their support."
            )
        position[:] = positions[0]
        return math.nan


class Hastings(OnValues):
    def _decide(
        self,
        rng: Generator,
        position: Floats,
        stats: Floats,
        new: Point,
        correction: Callable[[], float],
    ) -> float:
        """`correction` gives log q(old | new) - log q(new | old), and is spared invalid points."""
        old = self._point(position)
        pair = {name: np.stack([old[name], new[name]]) for name in self._names}
        positions, lp = self._locate(position, pair, stats)
        log_ratio = -math.inf if lp[1] == -math.inf else lp[1] - lp[0] + correction()
        probability = 0.0 if math.isnan(log_ratio) else math.exp(min(log_ratio, 0.0))
        if rng.random() < probability:
            position[:] = positions[1]
        stats[PROPOSALS] += 1
        stats[ACCEPTANCE] += probability
        return math.nan


class UsersProposal(Hastings):
    def __init__(
        self,
        target: Target,
        names: tuple[str, ...],
        propose: Callable[..., Any],
        logp: Callable[[Point, Point], Any] | None,
    ) -> None:
        super().__init__(target, names)
        self._propose, self._logp = propose, logp

    def apply(self, rng: Generator, position: Floats, stats: Floats) -> float:
        old = self._point(position)
        new = old | self._read(self._propose(self._point(position), rng), "`proposal`")

        def correction() -> float:
            if self._logp is None:
                return 0.0
            forward = float(np.sum(self._logp(new, old)))
            if not math.isfinite(forward):
                raise ValueError(
                    f"`proposal_logp` gives {forward} for a move that `proposal` has just made. It "
                    "must take (new, old), in that order, and return log q(new | old)."
                )
            return float(np.sum(self._logp(old, new))) - forward

        return self._decide(rng, position, stats, new, correction)
