"""Each of our samplers against `pm.Metropolis` and nutpie, all on the same plain PyMC model.

The speed is the smallest bulk ESS per CPU second on one core. It counts the start search, warm-up
and draws, and leaves out compilation, diagnostics and the conversion to ArviZ. The baselines start
at the mode. Every sampler runs four chains after 1,000 warm-up iterations, unthinned; those that
mix slowly run longer.

Speeds and ratios are medians over seeds; R-hat and the gap to nutpie are the worst. A row counts
only if it agrees with nutpie and its R-hat is below 1.01, for every seed. `pm.Metropolis` takes
minutes to converge, so one long run of it serves all seeds.
"""

import importlib
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import pandas as pd
import pymc as pm

import pplatent as ppl
from benchmarks import draws
from benchmarks.baselines.nuts import Sampler
from benchmarks.measure import Row
from benchmarks.workloads import Workload
from pplatent._jit.clock import Stopwatch

SETTINGS = {"tune": 1000, "chains": 4, "cores": 1}
QUIET = {"progressbar": False, "compute_convergence_checks": False}
WALK, LONG_WALK = 25_000, 50_000
NUTPIE, METROPOLIS = "nutpie", "pm.Metropolis"

type Timed = tuple[Any, float]  # a posterior by variable, and its CPU seconds
type Runner = Callable[[int, int], Timed]  # of the draws in a chain, and a seed


def by_nutpie(sampler: Sampler, count: int, seed: int, **options: Any) -> Timed:
    return sampler.sample(draws=count, seed=seed, **SETTINGS, **options)


def by_pplatent(model: pm.Model, method: str, count: int, seed: int, **options: Any) -> Timed:
    result = ppl.sample(
        model,
        method,
        count,
        thin=1,
        **SETTINGS,
        **QUIET,
        random_seed=seed,
        log_likelihood=False,
        **options,
    )
    return result["posterior"], float(result.attrs["sampling_cpu_time"])


def by_pymc(model: pm.Model, step: Any, start: Any, count: int, seed: int) -> Timed:
    """Timed from each chain's first iteration to its last, since `pm.sample` compiles too."""
    ends, seconds = {0: -1, SETTINGS["tune"] + count - 1: 1}, 0.0

    def clock(trace: Any, draw: Any) -> None:
        nonlocal seconds
        if draw.draw_idx in ends:
            seconds += ends[draw.draw_idx] * time.process_time()

    options: dict[str, Any] = SETTINGS | QUIET | {"callback": clock, "quiet": True}
    raw = pm.sample(count, step=step, initvals=start, random_seed=seed, model=model, **options)
    return raw["posterior"], seconds


@cache
def by_pymc_metropolis(sampler: Sampler, count: int) -> Timed:
    model = sampler.baseline.model
    with model:
        step = pm.Metropolis()
    posterior, seconds = by_pymc(model, step, sampler.baseline.find_start(), count, seed=0)
    return posterior, sampler.search_seconds + seconds


def by_our_step(model: pm.Model, count: int, seed: int) -> Timed:
    stopwatch = Stopwatch()
    step = ppl.MetropolisHastings(model=model)  # searches for the mode
    search_seconds = stopwatch.elapsed().cpu
    posterior, seconds = by_pymc(model, step, None, count, seed)
    return posterior, search_seconds + seconds


def contenders(sampler: Sampler) -> dict[str, tuple[Runner, int]]:
    """How to run each, and its draws in a chain."""
    model = sampler.baseline.model
    ours = partial(partial, by_pplatent, model)
    return {
        NUTPIE: (partial(by_nutpie, sampler), 1000),
        "nutpie, low-rank adaptation": (partial(by_nutpie, sampler, adaptation="low_rank"), 1000),
        METROPOLIS: (lambda count, _: by_pymc_metropolis(sampler, count), LONG_WALK),
        "random walk, under pm.sample": (partial(by_our_step, model), WALK),
        "random walk": (ours("metropolis"), WALK),
        "independence": (ours("metropolis", proposal="independence"), 2000),
        "Langevin": (ours("langevin"), 4000),
        "SIR": (ours("sir"), 1000),
        "Gibbs": (ours("gibbs"), 1000),
    }


def rows(workload: Workload, seeds: range) -> Iterator[Row]:
    by_hand = importlib.import_module(workload.baseline).Baseline(workload.load())
    by_hand.find_start()  # loads its libraries too
    runners, runs = contenders(Sampler(by_hand)), []
    with warnings.catch_warnings(action="ignore"):  # these runs only load the compiled code
        for run, _ in runners.values():
            run(10, 0)

    for seed in seeds:
        drawn, speeds = {}, {}
        for name, (run, count) in runners.items():
            posterior, seconds = run(count, seed)
            drawn[name] = draws.flatten(posterior, by_hand.variables)
            ess = draws.smallest_ess(drawn[name])
            speeds[name] = seconds, ess, ess / seconds
        for name, (seconds, ess, speed) in speeds.items():
            runs.append(
                {
                    "name": name,
                    "CPU s": seconds,
                    "ESS": ess,
                    "ESS/s": speed,
                    f"Ratio to {METROPOLIS}": speed / speeds[METROPOLIS][-1],
                    f"Ratio to {NUTPIE}": speed / speeds[NUTPIE][-1],
                    "r_hat": draws.largest_r_hat(drawn[name]),
                    "gap": draws.largest_gap(drawn[name], drawn[NUTPIE]),
                }
            )

    allowed = draws.allowed_gap(drawn[NUTPIE])
    for name, table in pd.DataFrame(runs).groupby("name", sort=False):
        worst = table[["r_hat", "gap"]].max(skipna=False)
        yield {
            "Workload": workload.name,
            "Sampler": name,
            "Draws in a chain": runners[name][1],
            **table.drop(columns=["name", *worst.index]).median(skipna=False).to_dict(),
            "R-hat": f"{worst.r_hat:.3f}",
            "Gap in MCSE (allowed)": f"{worst.gap:.1f} ({allowed:.1f})",
            "Counts": "yes" if worst.r_hat < draws.MAX_R_HAT and worst.gap < allowed else "NO",
        }
