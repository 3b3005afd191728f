"""What it costs to change a factory's model: the time to compile, and the loss of speed."""

import time
import warnings
from collections.abc import Iterator
from statistics import median
from typing import Any

import pymc as pm
import pytensor

import pplatent as ppl
from benchmarks.measure import Row
from benchmarks.workloads import Workload


def _run(model: pm.Model, seed: int) -> tuple[float, float, float]:
    """The whole call's seconds, its least bulk ESS for each of them, and its greatest R-hat."""
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ppl.DiagnosticWarning):
        result = ppl.sample(
            model, cores=1, random_seed=seed, progressbar=False, log_likelihood=False
        )
    seconds, report = time.perf_counter() - start, ppl.diagnose(result)
    return seconds, report.min_ess_bulk / seconds, report.max_rhat


def _changes(workload: Workload, data: Any) -> Iterator[tuple[str, pm.Model]]:
    name = "means" if "means" in (model := workload.model(data)).named_vars else "intercept"
    centre, spread = data.mean().to_numpy(), data.std().to_numpy()
    with model:
        pm.Potential("penalty", -(((model[name] - centre) / spread) ** 4).sum() / 100)
    yield f"A quartic penalty on `{name}`", model
    priors = {name: pm.StudentT.dist(4, mu=centre, sigma=2 * spread)}
    factory = getattr(ppl, workload.factory)
    yield f"Student's t for `{name}`", factory(data, **workload.options, priors=priors)


def rows(workload: Workload, seeds: range) -> Iterator[Row]:
    data = workload.load()
    _run(unchanged := workload.model(data), 0)  # loads the compiled code
    rate = median(_run(unchanged, seed)[1] for seed in seeds)
    for change, model in _changes(workload, data):
        with pytensor.config.change_flags(numba__cache=False):
            first = _run(model, 0)[0]
        _run(model, 0)  # fills PyTensor's cache
        seconds, rates, rhats = zip(*(_run(model, seed) for seed in seeds), strict=True)
        yield {
            "Workload": workload.name,
            "Change": change,
            "First call, s": first,
            "Later calls, s": median(seconds),
            "ESS/s, over the unchanged model's": median(rates) / rate,
            "Greatest R-hat": max(rhats),
        }
