"""A monotone quasi-Newton step in relative coordinates, after Ablin, Cardoso and Gramfort's Picard.

A move (F, f, G, g, t) takes the sources to (I - F) s - f, adds G and g to the mixing matrix and
the intercept across the sources' span, and t to the log noise. In these coordinates the data are
white, and the Hessian is nearly made of 2 by 2 blocks, which precondition L-BFGS.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pplatent._numerics.arrays import Floats
from pplatent._numerics.layout import Layout

_MEMORY = 12
_HALVINGS = 10
_LEAST_CURVATURE = 0.02
_LONGEST_TURN, _LONGEST_LOG_STEP = 0.5, 2.0
_ROUNDING = 1e-14


class Curvature(NamedTuple):
    """For each source, the means of c = -d2 log p / ds2, of s^2, and of c s^2."""

    plain: Floats
    squares: Floats
    scaled: Floats


@dataclass
class _Point:
    """`noise_information` is that of a row about each log variance. `memory` is L-BFGS's."""

    parameters: Floats
    value: float
    gradient: Floats
    curvature: Curvature
    noise_information: Floats
    memory: list[tuple[Floats, Floats]]


class QuasiNewton:
    """`step` remembers each point that it proposes, so that many climbs can share it."""

    def __init__(
        self,
        objective: Callable[[Floats, Floats], float],
        curvature: Callable[[], Curvature],
        shape: tuple[int, int],
        weight: float,
        floor: Floats,
    ) -> None:
        """`curvature` is that at the objective's last point; `floor` has each noise variance's."""
        self._objective, self._curvature, self._weight = objective, curvature, weight
        self._floor, (self._size, self._count) = floor, shape
        size, count = shape
        self._moves = Layout(
            {"along": (count, count + 1), "across": (size * (count < size), count + 1)}
            | {"noise": floor.shape}
        )
        self._proposed: dict[bytes, _Point] = {}

    def step(self, parameters: Floats, out: Floats) -> float:
        point = self._proposed.pop(parameters.tobytes(), None) or self._visit(parameters, -math.inf)
        if point is None:
            return -math.inf
        following = self._search(point)
        if following is None and point.memory:
            point.memory = []
            following = self._search(point)
        out[:] = (following := following or point).parameters
        self._proposed[out.tobytes()] = following
        return point.value

    def _split(self, vector: Floats) -> tuple[Floats, Floats]:
        """The mixing matrix with the intercept as its last column, and the noise variances."""
        size, end = self._size, self._size * (self._count + 1)
        return np.column_stack([vector[size:end].reshape(size, -1), vector[:size]]), vector[end:]

    def _visit(self, parameters: Floats, to_beat: float) -> _Point | None:
        slopes = np.empty_like(parameters)
        value = self._objective(parameters, slopes)
        if not (to_beat < value < math.inf and np.isfinite(slopes).all()):
            return None
        (matrix, noise), (linear_terms, noise_slopes) = self._split(parameters), self._split(slopes)
        mixing, gradient = matrix[:, :-1], np.zeros(self._moves.size)
        along, across, logs = self._moves.split(gradient).values()
        along[:], curvature = mixing.T @ linear_terms, self._curvature()
        information = np.full(len(noise), (self._size - self._count) / 2)
        if len(noise):
            logs[:] = np.where((noise <= self._floor) & (noise_slopes < 0), 0, noise * noise_slopes)
            sd = np.sqrt(noise)[:, None]
            axes, sizes, _ = np.linalg.svd(mixing / sd, full_matrices=False)
            if len(across):
                across[:] = sd * linear_terms - axes @ (axes.T @ (sd * linear_terms))
            if len(noise) == self._size:
                unexplained = 1 - axes**2 @ (sizes**2 / (1 + sizes**2))
                information = unexplained**2 / 2 + 1 / self._weight
        return _Point(parameters.copy(), value, gradient, curvature, information, [])

    def _precondition(self, point: _Point, vector: Floats) -> Floats:
        out, (plain, squares, scaled) = vector / self._weight, point.curvature
        along, across, logs = self._moves.split(out).values()
        own, turns = np.outer(plain, squares), along[:, :-1].copy()
        lowest = (own + own.T - np.hypot(own - own.T, 2)) / 2
        own += np.maximum(_LEAST_CURVATURE - lowest, 0)
        along[:, :-1] = (own.T * turns - turns.T) / (own * own.T - 1)
        np.fill_diagonal(along, turns.diagonal() / np.maximum(scaled + 1, 0.1))
        along[:, -1] /= np.maximum(plain, 0.1 / squares)
        across[:, :-1] /= squares
        logs /= point.noise_information
        return out

    def _direction(self, point: _Point) -> Floats:
        """L-BFGS's two loops."""
        direction, shares = point.gradient.copy(), []
        for move, fall in reversed(point.memory):
            shares.append(move @ direction / (move @ fall))
            direction -= shares[-1] * fall
        direction = self._precondition(point, direction)
        for (move, fall), share in zip(point.memory, reversed(shares), strict=True):
            direction += (share - fall @ direction / (move @ fall)) * move
        return direction

    def _search(self, point: _Point) -> _Point | None:
        """A higher point along the direction, if there is one."""
        move = self._direction(point)
        along, _, logs = self._moves.split(move).values()
        np.clip(logs, -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP, logs)
        move /= max(1.0, np.abs(along).max() / _LONGEST_TURN)
        for _ in range(_HALVINGS):
            if not move @ point.gradient > _ROUNDING * (abs(point.value) + self._weight):
                break
            if found := self._visit(self._moved(point.parameters, move), point.value):
                fall = point.gradient - found.gradient
                found.memory = [*point.memory, *[(move, fall)] * int(move @ fall > 0)][-_MEMORY:]
                return found
            move = move / 2
        return None

    def _moved(self, parameters: Floats, move: Floats) -> Floats:
        (matrix, noise), (along, across, logs) = (
            self._split(parameters),
            self._moves.split(move).values(),
        )
        if len(across):
            matrix += np.sqrt(noise)[:, None] * across
        try:
            mixing = np.linalg.solve(np.eye(self._count) - along[:, :-1].T, matrix[:, :-1].T).T
        except np.linalg.LinAlgError:
            return parameters
        noise = np.maximum(noise * np.exp(logs), self._floor)
        return np.concatenate([matrix[:, -1] + mixing @ along[:, -1], mixing.ravel(), noise])
