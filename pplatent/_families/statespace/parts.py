"""The parts of a structural model, each a block of one system."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.linalg

from pplatent._families.statespace.structure import DRIFTING, Kind, Structure, Variable
from pplatent._numerics.arrays import Floats

PERIOD, AR_LAG, MA_LAG = "period", "ar_lag", "ma_lag"
TREND = "trend"
_LEARNED = np.nan


@dataclass(frozen=True)
class Part:
    """K states, with their transition (K, K) and emission (K).

    `learned` gives each variable's matrix and the places there, as rows and columns. `second` marks
    the states that make a pair with the one before.
    """

    name: str
    states: list[str]
    transition: Floats
    emission: Floats
    learned: dict[str, tuple[str, Any, Any]] = field(default_factory=dict)
    stationary: tuple[int, ...] = ()
    second: tuple[int, ...] = ()
    period: float = 0


def _shocks(*states: int) -> tuple[str, Any, Any]:
    return "state_cov", list(states), list(states)


def trend_part(trend: str) -> Part:
    if trend == "level":
        return Part(TREND, ["level"], np.eye(1), np.ones(1), {"level_variance": _shocks(0)})
    learned = {} if trend == "smooth" else {"level_variance": _shocks(0)}
    learned["slope_variance"] = _shocks(1)
    if is_damped := trend == "damped":
        learned["slope_damping"] = "transition", [1], [1]
    return Part(TREND, ["level", "slope"], np.tri(2).T, np.eye(2)[0], learned, (1,) * is_damped)


def dummy_season(period: int) -> Part:
    transition, first = np.eye(period - 1, k=-1), np.eye(period - 1)[0]
    transition[0] = -1
    states = ["seasonal", *(f"seasonal_lag{lag}" for lag in range(1, period - 1))]
    return Part(
        "seasonal", states, transition, first, {"seasonal_variance": _shocks(0)}, period=period
    )


def trigonometric_season(period: float, harmonics: int) -> Part:
    """A pair of states turns for each harmonic. At two steps to a turn, the second is idle."""
    name, blocks, states = f"seasonal_{period:g}", [], []
    for j in range(1, harmonics + 1):
        cos, sin = math.cos(math.tau * j / period), math.sin(math.tau * j / period)
        count = 1 if 2 * j == period else 2
        blocks.append(np.array([[cos, sin], [-sin, cos]])[:count, :count])
        states += [f"{name}_{j}", f"{name}_{j}_star"][:count]
    every = range(len(states))
    return Part(
        name,
        states,
        scipy.linalg.block_diag(*blocks),
        np.resize([1.0, 0.0], len(states)),
        {"seasonal_variance": _shocks(*every)},
        second=tuple(every[1::2]),
        period=period,
    )


def cycle_part() -> Part:
    """A pair of states that is multiplied by damping [[cos w, sin w], [-sin w, cos w]] at each
    step, for w = 2 pi / period. Both then get a shock of one variance, and the first is seen.
    """
    learned = {
        "cycle_variance": _shocks(0, 1),
        "cycle_period": ("transition", [0], [1]),
        "cycle_damping": ("transition", [0], [0]),
    }
    transition = np.full((2, 2), _LEARNED)
    return Part("cycle", ["cycle", "cycle_star"], transition, np.eye(2)[0], learned, (0, 1), (1,))


def arma_part(p: int, q: int) -> Part:
    """The states are an autoregression and its lags, of which the emission is a moving average."""
    size = max(p, q + 1)
    learned = {"arma_variance": _shocks(0)}
    learned |= {"ar": ("transition", [0] * p, range(p))} if p else {}
    learned |= {"ma": ("observation", [0] * q, range(1, q + 1))} if q else {}
    states = ["ar", *(f"ar_lag{lag}" for lag in range(1, size))]
    return Part("arma", states, np.eye(size, k=-1), np.eye(size)[0], learned, tuple(range(size)))


def drifting_part(regressor: Any) -> Part:
    learned = {"coefficient_variance": _shocks(0)}
    return Part(str(regressor), [f"coefficient_{regressor}"], np.eye(1), np.ones(1), learned)


def parts_of(options: Mapping[str, Any]) -> Iterator[Part]:
    """A level, a slope and a dummy season show in `state_names`. The rest have options."""
    names = options["state_names"]
    if "level" in names:
        yield trend_part(options.get("trend", "slope") if "slope" in names else "level")
    if "seasonal" in names:
        yield dummy_season(2 + sum(name.startswith("seasonal_lag") for name in names))
    for period, harmonics in options.get("seasons", ()):
        yield trigonometric_season(period, harmonics)
    if options.get("longest_period"):
        yield cycle_part()
    if options.get("arma"):
        yield arma_part(*options["arma"])
    for _, _, regressor in options.get("drivers", ()):
        yield drifting_part(options["regressors"][regressor])


def _declared(name: str, options: Mapping[str, Any]) -> tuple[Kind, tuple[str, ...], Any]:
    """A variable's kind, dimensions and bounds."""
    if name in ("ar", "ma"):
        return ("autoregression", (AR_LAG,), None) if name == "ar" else ("average", (MA_LAG,), None)
    if name == "cycle_period":
        return "bounded", (), (2.0, options["longest_period"])
    if name.endswith("_damping"):
        return "bounded", (), (0.0, 1.0)
    by_period = name == "seasonal_variance" and options.get("seasons")
    dims = (PERIOD,) if by_period else (DRIFTING,) * (name == "coefficient_variance")
    return "variances", dims, None


def joined(
    parts: list[Part], options: Mapping[str, Any], offsets: list[Variable], width: int
) -> Structure:
    """The parts side by side, with no start yet. `offsets` fill the emission's last `width`."""
    firsts = np.cumsum([0, *(len(part.states) for part in parts)])
    size, noise = firsts[-1], options.get("noise", "gaussian")
    matrices = {
        "transition": scipy.linalg.block_diag(*(part.transition for part in parts)),
        "state_cov": np.zeros((size, size)),
        "observation": np.concatenate([*(part.emission for part in parts), np.zeros(width)])[None],
        "obs_cov": np.zeros((1, 1)),
    }
    places: dict[str, tuple[str, list[Any]]] = {"obs_variance": ("obs_cov", [[0]])} if noise else {}
    for first, part in zip(firsts, parts, strict=False):
        for name, (matrix, rows, columns) in part.learned.items():
            rows = np.array(rows) + first * (matrix != "observation")
            places.setdefault(name, (matrix, []))[1].append(rows * size + columns + first)
    variables = []
    for name, (matrix, groups) in places.items():
        (kind, dims, bounds), slots = _declared(name, options), np.concatenate(groups)
        # The states of one part share a variance.
        counts = list(map(len, groups)) if kind == "variances" else [1] * len(slots)
        pattern = np.full((len(counts),) * len(dims), _LEARNED)
        sources = np.repeat(np.arange(len(counts)), counts)
        variables.append(Variable(name, kind, dims, pattern, matrix, slots, sources, bounds))
    variables += offsets
    if noise == "student_t":
        variables.append(Variable.at("df", "df", (), np.array(_LEARNED), "obs_cov", np.arange(0)))
    for variable in variables:
        matrices[variable.matrix].flat[variable.slots] = _LEARNED
    pairs = list(zip(firsts.tolist(), parts, strict=False))
    return Structure(
        matrices,
        {variable.name: variable for variable in variables},
        tuple(first + i for first, part in pairs for i in part.stationary),
        second_states=tuple(first + i for first, part in pairs for i in part.second),
        cycle=next((first for first, part in pairs if "cycle_period" in part.learned), None),
    )
