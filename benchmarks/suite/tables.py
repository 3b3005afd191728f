"""From a workload's runs to its rows in the two tables."""

import importlib
import math
from collections.abc import Sequence
from statistics import geometric_mean, median, mode
from typing import NamedTuple

import xarray as xr

from benchmarks import draws
from benchmarks.measure import Row
from benchmarks.suite.runs import Run
from benchmarks.suite.store import SIDES, Store

MEAN = "**Geometric mean**"


class Judged(NamedTuple):
    run: Run
    draws: xr.Dataset
    ess: float
    tail_ess: float
    r_hat: float

    @property
    def converged(self) -> bool:
        return self.r_hat < draws.MAX_R_HAT and self.ess >= draws.MIN_ESS


def _judged(run: Run, posterior: dict, names: list[str]) -> Judged:
    flat = draws.flatten(posterior, names)
    sizes = draws.smallest_ess(flat), draws.smallest_ess(flat, "tail")
    return Judged(run, flat, *sizes, draws.largest_r_hat(flat))


def _speed(side: list[Judged], kind: str = "ess") -> float:
    return median(getattr(one, kind) / one.run.sampling for one in side) if side else math.nan


def counts(r_hats: Sequence[float], gap: float, allowed: float) -> bool:
    """A ratio counts if both sides have converged, and to the same posterior."""
    return all(r_hat < draws.MAX_R_HAT for r_hat in r_hats) and gap < allowed


def rows(store: Store) -> tuple[Row, Row]:
    by_hand = importlib.import_module(store.workload.baseline).Baseline(*store.problem)
    saved, names = {side: store.saved(side) for side in SIDES}, by_hand.variables
    ours, nuts = ([_judged(r, r.posterior, names) for r in saved[s]] for s in ("auto", "nuts"))
    theirs, gap = [], 0.0
    # Each of our runs has its own orientation, which the baseline's draws are turned to.
    for seed, own in enumerate(ours):
        run = saved["baseline"][seed % len(saved["baseline"])]
        like = {name: own.run.posterior[name].mean(axis=(0, 1)) for name in names}
        theirs.append(_judged(run, by_hand.report(run.posterior, like), names))
        gap = max(gap, draws.largest_gap(own.draws, theirs[-1].draws))
    theirs = theirs[: len(saved["baseline"])]
    r_hats = [max(one.r_hat for one in side) for side in (ours, theirs)]
    allowed = draws.allowed_gap(ours[0].draws)
    speeds: Row = {
        "Workload": store.workload.name,
        "Baseline ESS/s": _speed(theirs),
        "Adaptation": mode(one.run.adaptation for one in theirs),
        "Our ESS/s": _speed(ours),
        "Ratio": _speed(ours) / _speed(theirs),
        "In the tails": _speed(ours, "tail_ess") / _speed(theirs, "tail_ess"),
        "Our NUTS": _speed(nuts) / _speed(theirs),
        "R-hat (baseline's)": "{:.3f} ({:.3f})".format(*r_hats),
        "Gap (allowed)": f"{gap:.1f} ({allowed:.1f})",
        "Seeds": ", ".join(str(len(saved[side])) for side in SIDES),
        "Counts": "yes" if counts(r_hats, gap, allowed) else "no",
    }
    return speeds, {"Workload": store.workload.name} | _answers(ours, theirs)


def _answers(ours: list[Judged], theirs: list[Judged]) -> Row:
    """A side with one run has no warm time, so its sampling alone stands in, as a lower bound."""
    cold = [side[0].run.answer for side in (ours, theirs)]
    warm = [
        median(one.run.answer for one in side[1:]) if side[1:] else side[0].run.sampling
        for side in (ours, theirs)
    ]
    bound = "" if theirs[1:] else "> "
    imports = [min(one.run.imports for one in side) for side in (ours, theirs)]
    return {
        "Imports": "{:.1f} ({:.1f})".format(*imports),
        "Empty caches": "{:.0f} ({:.0f})".format(*cold),
        "Warm caches": f"{warm[0]:.2f} ({bound}{warm[1]:.1f})",
        "Empty: ratio": cold[1] / cold[0],
        "Warm: ratio": f"{bound}{warm[1] / warm[0]:.1f}",
        "Converged": "{} ({})".format(
            *("yes" if all(one.converged for one in side) else "no" for side in (ours, theirs))
        ),
    }


def with_mean(speeds: Sequence[Row], aside: set[str]) -> list[Row]:
    """Rows that do not count, or are named in `aside`, follow the mean and are no part of it."""
    counted = [row for row in speeds if row["Counts"] == "yes" and row["Workload"] not in aside]
    if len(counted) < 2:
        return list(speeds)
    mean: Row = dict.fromkeys(speeds[0], "") | {"Workload": MEAN}
    for column in ("Ratio", "In the tails", "Our NUTS"):
        mean[column] = geometric_mean(float(str(row[column]).replace(",", "")) for row in counted)
    return [*counted, mean, *(row for row in speeds if row not in counted)]
