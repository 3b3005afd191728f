"""The whole default `sample` on four simulated tables that are slow to sample.

Run it as ``python -m benchmarks.corners``. It makes only public calls, so that it can time any
release. Times are CPU seconds on one core, after a short run has compiled the kernels.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import pplatent as ppl
from benchmarks.measure import Row, cpu_timed, print_table
from benchmarks.workloads import factor, ica, mixture, statespace


def _with_gaps(values: np.ndarray, share: float) -> np.ndarray:
    return np.where(np.random.default_rng(1).random(values.shape) < share, np.nan, values)


CASES: dict[str, Callable[[], Any]] = {
    "factors, N=10,000, D=30, K=5, 10% missing": lambda: ppl.factor_analysis(
        _with_gaps(factor.simulate(10_000, 30, 5), 0.1), 5
    ),
    "mixture, N=10,000, D=8, K=30": lambda: ppl.gaussian_mixture(
        mixture.simulate(10_000, mixture.SPREADS["separated"], 8, 30), 30
    ),
    "ICA, N=5,000, D=30": lambda: ppl.ica(ica.simulate(5_000, 30)),
    "dynamic factor, T=200, D=12": lambda: ppl.dynamic_factor(statespace.panel(200, 12, 0.0, 1), 1),
}


def rows(only: str, seeds: range) -> Iterator[Row]:
    for name, build in CASES.items():
        if only not in name:
            continue
        with warnings.catch_warnings(action="ignore"):
            ppl.sample(build(), draws=20, tune=150, cores=1, random_seed=0, progressbar=False)
        for seed in seeds:
            result, seconds = cpu_timed(
                ppl.sample, build(), cores=1, random_seed=seed, progressbar=False
            )
            report = ppl.diagnose(result)
            yield {
                "Case": name,
                "Seed": seed,
                "CPU s": seconds,
                "Draws": result.posterior.sizes["draw"],
                "Smallest ESS": report.min_ess_bulk,
                "R-hat": f"{report.max_rhat:.3f}",
                "Converged": str(report.ok),
            }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corners", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="only cases named with TEXT")
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="runs of each case")
    options = parser.parse_args()
    if not any(options.only in name for name in CASES):
        parser.error(f"no case has {options.only!r} in its name; they are {'; '.join(CASES)}")
    print_table(rows(options.only, range(1, options.seeds + 1)))


if __name__ == "__main__":
    main()
