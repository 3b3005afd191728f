"""Uniform variates through a quantile function, which is found numerically if it is not given."""

import math
from typing import Any

import numpy as np

from pplatent._arguments import Seed, number_between, one_of, whole_number
from pplatent._findings import Finding
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress
from pplatent.montecarlo._densities import (
    Vectorised,
    check_function,
    check_room,
    one_value_each,
    read_bounds,
    shown,
)
from pplatent.montecarlo._density_table import tabulated_quantile
from pplatent.montecarlo._draws import Draws, announced
from pplatent.montecarlo._scan import Scan, Unlocated

_KINDS = ("quantile", "cdf", "density", "log_density")
_BATCH = 2**16
_TABLE = 257


def inverse_transform(
    function: Vectorised,
    size: int,
    *,
    kind: str = "quantile",
    bounds: tuple[Any, Any] = (-math.inf, math.inf),
    start: float | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Draws:
    """Independent draws on the line, as the quantiles of uniform variates.

    Parameters
    ----------
    function
        Takes a vector and gives one value for each entry.
    kind
        What `function` is: "quantile", "cdf", "density" or "log_density". A density needs no
        normalising. Prefer its log, whose slope shows the way to a mode that is far off.
    bounds
        Draws are confined to them: a CDF or a density that goes on beyond them is truncated.
    start
        For a density, a point where it is positive, in case the search finds none.

    Notes
    -----
    A CDF may have jumps. A density is integrated on a grid, to about 1e-8 in probability, and may
    have gaps, jumps, distant modes and a pole at a bound. The grid can miss a distant spike that is
    narrower than 4% of its distance, so give such a density as a CDF.
    """
    size, kind = whole_number("size", size), one_of("kind", kind, _KINDS)
    check_room(size)
    check_function("function", function)
    bounds = read_bounds(bounds)
    if start is not None:
        start = number_between("start", start, -math.inf, math.inf)
    if kind == "quantile" and bounds != (-math.inf, math.inf):
        raise TypeError("A quantile function sets its own support. Leave `bounds` out.")
    if kind in ("quantile", "cdf") and start is not None:
        raise TypeError("`start` serves only to find a density. Leave it out.")
    findings: list[Finding] = []
    if kind == "quantile":
        quantile = _checked_quantile(function)
    elif kind == "cdf":
        quantile = _inverse_of_cdf(function, *bounds)
    else:
        scan = Scan("function", function if kind == "log_density" else _log_of(function), bounds)
        try:
            quantile = tabulated_quantile(scan, start)
        except Unlocated as error:
            remedy = "Give its support as `bounds`. It may have a pole only at one of them."
            raise ValueError(f"{error} {remedy}") from None
        findings = scan.findings()
    rng, samples = np.random.default_rng(random_seed), np.empty(size)
    with Progress("Inverting", progressbar) as progress:
        for first in range(0, size, _BATCH):
            batch = samples[first : first + _BATCH]
            batch[:] = quantile(np.maximum(rng.random(len(batch)), 2.0**-54))
            progress.update(first + _BATCH, size)
    return Draws(
        method=f"inversion of a {kind.replace('_', ' ')} function",
        samples=samples,
        ess=float(size),
        _findings=announced(findings),
    )


def _checked_quantile(function: Vectorised) -> Vectorised:
    def quantile(shares: Floats) -> Floats:
        values = one_value_each("function", function, shares)
        if not (finite := np.isfinite(values)).all():
            raise ValueError(
                f"The quantile function is {values[finite.argmin()]} at "
                f"{shown(shares[finite.argmin()])}, and must be finite between 0 and 1. If "
                "`function` is a CDF or a density, say so in `kind`."
            )
        return values

    # A falling one, such as -log(u), serves as well. One that turns is no quantile function.
    steps = np.diff(quantile(np.linspace(0, 1, _TABLE)[1:-1]))
    if min(steps.max(), -steps.min()) > 1e-9 * np.abs(steps).max():
        raise ValueError(
            "`function` both rises and falls between 0 and 1, so it is not a quantile function. "
            "If it is a density, say so in `kind`."
        )
    return quantile


def _inverse_of_cdf(function: Vectorised, lower: float, upper: float) -> Vectorised:
    """A table at every scale brackets each root, and SciPy closes the brackets."""
    from scipy.optimize.elementwise import find_root

    def cdf(points: Floats) -> Floats:
        return one_value_each("function", function, points.ravel()).reshape(points.shape)

    def solve(shares: Floats, points: Floats, levels: Floats) -> Floats:
        above = np.clip(np.searchsorted(levels, shares), 1, len(points) - 1)
        bracket = points[above - 1], points[above]
        found = find_root(lambda x, share: cdf(x) - share, bracket, args=(shares,))
        if not found.success.all():
            at = found.success.argmin()
            raise ValueError(
                f"The CDF could not be inverted between {shown(bracket[0][at])} and "
                f"{shown(bracket[1][at])}. It must be finite there, and must never fall."
            )
        # At a jump, the quantile is the bracket's upper end.
        roots: Floats = np.where(found.f_x < -1e-9, found.bracket[1], found.x)
        return roots

    points, levels = _tabulate(cdf, lower, upper)
    low, high = levels[0], levels[-1]
    # Brackets of equal mass save most of the iterations on a density that is far away or narrow.
    inner = solve(np.linspace(low, high, _TABLE)[1:-1], points, levels)
    points, first = np.unique(np.append(points, inner), return_index=True)
    levels = _never_falling(points, np.append(levels, cdf(inner))[first])
    return lambda shares: np.maximum(
        solve(np.clip(low + shares * (high - low), low, high), points, levels), lower
    )


def _tabulate(cdf: Vectorised, lower: float, upper: float) -> tuple[Floats, Floats]:
    bounds = [bound for bound in (lower, upper) if math.isfinite(bound)]
    for octaves in (8, 64, 996):
        offsets = 2.0 ** np.arange(-octaves, octaves)
        grids = [origin + side * offsets for origin in (0.0, *bounds) for side in (-1, 1)]
        points = np.unique(np.concatenate([[0.0], bounds, *grids]))
        points = points[(points >= lower) & (points <= upper)]
        levels = cdf(points)
        points, levels = points[~np.isnan(levels)], levels[~np.isnan(levels)]
        if len(points) and points[0] == lower:
            points, levels = _with_jump_at_start(cdf, points, levels)
        if len(points) < 2:
            continue
        levels = _never_falling(points, levels)
        from_zero = lower > -math.inf or levels[0] < 1e-15
        to_one = upper < math.inf or levels[-1] > 1 - 1e-15
        if from_zero and to_one and levels[-1] - levels[0] > 1e-9:
            return points, levels
    span = f"from {levels[0]:.6g} to {levels[-1]:.6g}" if len(levels) else "through only NaN"
    raise ValueError(
        f"The CDF runs {span}, and must rise from 0 to 1, or measurably between `bounds`. For a "
        'far tail, or a density that is not normalised, use kind="log_density".'
    )


def _with_jump_at_start(cdf: Vectorised, points: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """Mass at the lower bound itself, such as a count's zeros, lies within the bounds."""
    before = np.nextafter(points[:1], -math.inf)
    try:
        level = cdf(before)
    except (ArithmeticError, IndexError, ValueError):  # it need not be defined there
        return points, levels
    if 0 <= level[0] < levels[0] - 1e-9:
        return np.append(before, points), np.append(level, levels)
    return points, levels


def _never_falling(points: Floats, levels: Floats) -> Floats:
    highest = np.maximum.accumulate(levels)
    if (faulty := (levels < highest - 1e-9) | (np.abs(levels - 0.5) > 0.5 + 1e-9)).any():
        at = np.flatnonzero(faulty)[np.abs(points[faulty]).argmin()]
        raise ValueError(
            f"`function` is not a CDF: it falls, or leaves [0, 1], at {shown(points[at])}, where "
            f"it is {levels[at]:.6g}. If its formula holds only on the support, give `bounds`."
        )
    return highest


def _log_of(density: Vectorised) -> Vectorised:
    def log_density(points: Floats) -> Floats:
        values = np.asarray(density(points), np.float64)
        if (values < -1e-12 * np.abs(values).max(where=np.isfinite(values), initial=0)).any():
            raise ValueError(
                'The density is negative in places. Give `bounds`, or kind="log_density" for a log.'
            )
        logs: Floats = np.log(np.maximum(values, 0))
        return logs

    return log_density
