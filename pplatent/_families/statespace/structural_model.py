"""The factory for structural series."""

import itertools
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import pymc as pm

from pplatent._arguments import one_of, quoted, whole_number
from pplatent._data.calendars import check_period
from pplatent._data.panels import constants_of, options_of
from pplatent._data.series import Panel, read_panel
from pplatent._data.series_forms import with_form
from pplatent._families.statespace import parts
from pplatent._families.statespace.checks import check_size
from pplatent._families.statespace.structural import StructuralFamily
from pplatent._model.building import build_model

TRENDS = ("level", "slope", "smooth", "damped", "constant")
MOST_LAGS = 24
_SHORTEST_FOR_A_CYCLE = 10


def structural(
    data: Any,
    trend: Literal["level", "slope", "smooth", "damped", "constant"] | None = "level",
    seasonal: int | Mapping[float, int] | None = None,
    exog: Any = None,
    cycle: bool = False,
    arma: tuple[int, int] | None = None,
    drifting: Sequence[Any] = (),
    noise: Literal["gaussian", "student_t"] | None = "gaussian",
    *,
    priors: Mapping[str, Any] | None = None,
    explicit_latents: bool = False,
) -> pm.Model:
    """Make a PyMC model of one column as ``trend + seasons + cycle + arma + regression + noise``.

    Parameters
    ----------
    data, exog, explicit_latents
        As for `state_space`.
    trend
        "level" for a random walk, or "slope" for one whose drift is a random walk too. "smooth" is
        a slope with no noise in the level, and "damped" one that decays towards zero. "constant"
        is a learned intercept, and None leaves the series about zero.
    seasonal
        The period, in steps, of a season whose values over one period sum to noise. Or a dict from
        periods, which may be fractions, to their numbers of harmonics: ``{7: 3, 365.25: 4}``.
    cycle
        Add a damped wave, whose period is learned: between 2 steps and half the longest series.
    arma
        The orders (p, q) of stationary and invertible ARMA errors.
    drifting
        The columns of `exog` whose coefficients are random walks.
    noise
        "gaussian"; "student_t", for a series with spikes; or None, to leave it all to the parts.
    priors
        Unnamed distributions, in the data's units, by variable. Gamma for a variance or "df", and
        Normal for coefficients, keep the compiled sampler.

    Returns
    -------
    pymc.Model
        With the observed variable "x", and those that apply of "obs_variance", "df", "intercept",
        "level_variance", "slope_variance", "slope_damping", "seasonal_variance", "cycle_period",
        "cycle_damping", "cycle_variance", "ar", "ma", "arma_variance", "coefficients" and
        "coefficient_variance".

    Notes
    -----
    With Student's t the chains do not jump between modes. A result does not store each step's
    scale, so smoothed states, `decompose`, `impute`, forecasts and LOO draw them afresh.
    """
    own: dict[str, Any] = {
        "trend": trend if trend is None else one_of("trend", trend, TRENDS),
        "noise": noise if noise is None else one_of("noise", noise, ("gaussian", "student_t")),
        "arma": _orders(arma),
    }
    if not isinstance(cycle, bool | np.bool_):
        raise TypeError(
            f"`cycle` must be True or False, not {cycle!r}. To say what its period may be, give "
            '`priors` one such as {"cycle_period": pm.Uniform.dist(6, 32)}.'
        )
    if own["arma"] == [0, 0]:
        own["arma"] = own["arma"] if noise is None else None  # it is the noise over again
    periods, dummies = [], []
    if isinstance(seasonal, Mapping):
        own["seasons"] = _seasons(seasonal)
        periods = [int(period) for period, _ in own["seasons"] if period % 1 == 0]
    elif seasonal is not None:
        periods = [_whole_period(seasonal)]
        dummies = parts.dummy_season(periods[0]).states
    panel = _one_column(data, exog)
    for period in periods:
        check_period(period, panel.calendar, panel.table.row_labels[panel.table.informative])
    if cycle:
        if (longest := int(panel.lengths.max())) < _SHORTEST_FOR_A_CYCLE:
            raise ValueError(f"A `cycle` needs {_SHORTEST_FOR_A_CYCLE} steps, not {longest}.")
        own["longest_period"] = longest / 2
    options = options_of(panel, explicit_latents) | own
    trends = [] if trend in (None, "constant") else parts.trend_part(str(trend)).states
    options["state_names"] = trends + dummies
    size = sum(len(part.states) for part in parts.parts_of(options))
    chosen = _drifting(drifting, options["regressors"])
    options["drivers"] = [[0, size + i, regressor] for i, regressor in enumerate(chosen)]
    every = list(parts.parts_of(options))
    if not every:
        raise ValueError(
            f"With trend={trend!r} and no other part, nothing in this model changes over time. "
            "Add a trend, a season, a cycle, `arma` or `drifting`."
        )
    options["state_names"] = [name for part in every for name in part.states]
    options["wide_start"] = any(len(part.stationary) < len(part.states) for part in every)
    check_size(len(options["state_names"]), "Use fewer harmonics.")
    family = StructuralFamily(panel.table, options, None, constants_of(panel, options))
    return build_model(family.started(), priors)


def _one_column(data: Any, exog: Any) -> Panel:
    panel = with_form(read_panel(data, exog), data)
    if len(panel.table.columns) > 1:
        raise ValueError(
            f"`structural` models one column, and the data has {quoted(panel.table.columns)}. "
            "Choose one, with any dates as its index and any regressors in `exog`. A list of "
            "columns is several series that share their variances."
        )
    return panel


def _whole_period(seasonal: Any) -> int:
    if isinstance(seasonal, list | tuple) or (isinstance(seasonal, float) and seasonal % 1 > 0):
        raise ValueError(
            f"`seasonal` must be a whole number, not {seasonal!r}. For several periods or a "
            "fraction, give each its number of harmonics, as in {7: 3, 365.25: 4}."
        )
    period = whole_number("seasonal", seasonal, 2)
    check_size(period, f"Give so long a season a few harmonics, as in seasonal={{{period}: 4}}.")
    return period


def _seasons(given: Mapping[Any, Any]) -> list[list[Any]]:
    seasons: list[list[Any]] = []
    for period, harmonics in given.items():
        if not (isinstance(period, Real) and 2 <= float(period) < math.inf):
            raise ValueError(f"A period in `seasonal` must be at least 2 steps, not {period!r}.")
        count = whole_number(f"seasonal[{period}]", harmonics)
        if 2 * count > float(period):
            raise ValueError(
                f"In `seasonal`, a period of {period} has at most {int(float(period) / 2)} "
                f"harmonics, not {count}."
            )
        seasons.append([float(period) if float(period) % 1 else int(float(period)), count])
    check_size(2 * sum(count for _, count in seasons), "Use fewer harmonics.")
    for (short, some), (long, more) in itertools.combinations(sorted(seasons), 2):
        for j, k in itertools.product(range(1, some + 1), range(1, more + 1)):
            if math.isclose(j / short, k / long, rel_tol=1e-9):
                raise ValueError(
                    f"In `seasonal`, harmonic {k} of the period {long} is harmonic {j} of {short}, "
                    f"so the data cannot tell them apart. Give {long} at most {k - 1}."
                )
    return seasons


def _orders(arma: Any) -> list[int] | None:
    if arma is None:
        return None
    if isinstance(arma, str) or not np.iterable(arma) or len(arma := list(arma)) != 2:
        raise TypeError(
            f"`arma` must be a pair of orders (p, q), such as (1, 0), not {arma!r}. In place of "
            "differencing, choose a `trend`."
        )
    orders = [whole_number("arma", order, 0) for order in arma]
    if max(orders) > MOST_LAGS:
        raise ValueError(f"`arma` takes orders up to {MOST_LAGS}. For a season, use `seasonal`.")
    return orders


def _drifting(drifting: Any, regressors: list[Any]) -> list[int]:
    """Their positions in `exog`, in its order."""
    names = [] if drifting is None else [drifting] if np.isscalar(drifting) else list(drifting)
    known = list(map(str, regressors))
    if unknown := [name for name in names if str(name) not in known]:
        has = f"whose columns are {quoted(regressors)}" if regressors else "which was not given"
        raise ValueError(f"`drifting` names {quoted(unknown)}, not found in `exog`, {has}.")
    return sorted({known.index(str(name)) for name in names})
