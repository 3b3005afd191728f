"""One run of one side on one workload. Each is made in a new process, which imports this module,
so everything heavy is imported inside its functions."""

import gc
import importlib
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks.measure import cpu_clock, cpu_timed
from benchmarks.workloads import Workload

SETTINGS: dict[str, Any] = {"draws": 1000, "tune": 1000, "chains": 4, "cores": 1}
ADAPTATIONS = "diag", "low_rank"
_LENGTHS = 1, 2, 4  # a baseline's draws are multiplied by these in turn, until its R-hat counts


class Run(NamedTuple):
    """CPU seconds. `imports` and `answer` follow each other, and `sampling` is in `answer`."""

    imports: float
    answer: float
    sampling: float
    posterior: dict[str, Any]
    is_diagnosed_ok: bool = True
    adaptation: str = ""


def _collect_garbage() -> None:
    """Loading code leaves a full collection due, which takes ten times the shortest run."""
    gc.collect()


def ours(workload: Workload, method: str, seed: int) -> Run:
    start = cpu_clock()
    import arviz  # noqa: F401

    import pplatent as ppl

    sample, _ = ppl.sample, getattr(ppl, workload.factory)  # names load on first use
    data, imported = workload.load(), cpu_clock()
    options = SETTINGS | {"random_seed": seed, "progressbar": False}
    warnings.simplefilter("ignore", ppl.DiagnosticWarning)
    options |= {} if method == "auto" else {"thin": 1}
    if method == "auto":
        result = sample(workload.model(data), **options)
        answered = cpu_clock()
    else:
        sample(workload.model(data), method, **options | {"draws": 5, "tune": 5, "chains": 1})
        answered = float("nan")
    # A first call also loads code, which is no part of sampling.
    if method != "auto" or result.attrs["sampling_cpu_time"] < 10:
        _collect_garbage()
        result = sample(workload.model(data), method, **options, log_likelihood=False)
    return Run(
        imported - start,
        answered - imported,
        float(result.attrs["sampling_cpu_time"]),
        {name: draws.values for name, draws in result["posterior"].items()},
        bool(result["diagnostics"].attrs["ok"]),
    )


def baseline(
    module_name: str, data: Any, priors: dict[str, Any], seed: int, adaptations: Sequence[str]
) -> Run:
    """The fastest converged run among the adaptations. It is charged nothing for the others."""
    start = cpu_clock()
    from benchmarks import draws
    from benchmarks.baselines.nuts import Sampler

    module = importlib.import_module(module_name)
    imported = cpu_clock()
    sampler = Sampler(by_hand := module.Baseline(data, priors))
    # A first call also loads code, which is no part of sampling.
    sampler.draw(draws=5, tune=20, chains=1, cores=1, seed=seed)
    preparing = cpu_clock() - imported
    # The first search also loaded or compiled code.
    _collect_garbage()
    searching = cpu_timed(by_hand.find_start)[1]

    def diagnose(posterior: dict[str, Any]) -> tuple[float, float]:
        flat = draws.flatten(by_hand.report(posterior, None), by_hand.variables)
        return draws.largest_r_hat(flat), draws.smallest_ess(flat)

    tried, diagnosing = [], 0.0
    for length in _LENGTHS:
        settings = SETTINGS | {"draws": length * SETTINGS["draws"], "seed": seed}
        for adaptation in adaptations:
            _collect_garbage()
            posterior, seconds = sampler.draw(**settings, adaptation=adaptation)
            (r_hat, ess), checking = cpu_timed(diagnose, posterior)
            diagnosing = diagnosing or checking  # only the first call loads ArviZ's code
            times = imported - start, preparing + seconds + diagnosing, searching + seconds
            run = Run(*times, posterior, r_hat < draws.MAX_R_HAT, adaptation)
            tried.append((run.is_diagnosed_ok, ess / run.sampling, run))
            print(f"  {adaptation}: {ess / run.sampling:.3g} ESS/s, R-hat {r_hat:.3f}", flush=True)
        best = max(tried, key=lambda attempt: attempt[:2])[-1]
        if best.is_diagnosed_ok:
            break
    return best
