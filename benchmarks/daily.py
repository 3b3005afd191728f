"""Four years of daily data with two seasons, and what `latents` costs beside `sample`.

Run it as ``python -m benchmarks.daily``. The series are simulated, and times are CPU seconds.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import pplatent as ppl
from benchmarks.measure import Row, cpu_timed, print_table


def rows() -> Iterator[Row]:
    rng, days = np.random.default_rng(0), np.arange(1461)
    angles = 2 * np.pi * np.outer(days, np.arange(1, 5)) / 365.25
    waves = pd.DataFrame(np.c_[np.cos(angles), np.sin(angles)])
    series = waves @ rng.normal(0, 1, 8) + rng.normal(0, 1, 7)[days % 7]
    series += rng.normal(0, 0.1, len(days)).cumsum() + rng.normal(0, 1, len(days))
    short = rng.normal(0, 1, 40)[days[:400] % 40] + rng.normal(0, 0.2, 400).cumsum()
    models = {
        "Two trigonometric seasons": ppl.structural(series, seasonal={7: 3, 365.25: 4}),
        "A dummy week, and Fourier regressors": ppl.structural(series, seasonal=7, exog=waves),
        "A period of 40, in 400 steps": ppl.structural(short + rng.normal(size=400), seasonal=40),
        "The Nile": ppl.structural(ppl.datasets.nile()),
    }
    for name, model in models.items():
        warm = ppl.sample(
            model, draws=10, tune=50, thin=1, compute_convergence_checks=False, progressbar=False
        )
        ppl.latents(warm, progressbar=False)
        result, seconds = cpu_timed(ppl.sample, model, cores=1, random_seed=1, progressbar=False)
        report, later = ppl.diagnose(result), cpu_timed(ppl.latents, result, progressbar=False)[1]
        yield {
            "Model": name,
            "sample": seconds,
            "latents": later,
            "ESS": report.min_ess_bulk,
            "Converged": report.ok,
        }


if __name__ == "__main__":
    print_table(rows())
