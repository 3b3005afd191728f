"""How often `outliers` flags rows that the model itself made, by how much of the row is missing.

Run it as ``python -m benchmarks.outliers``. Each model is sampled afresh on every table.
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import pplatent as ppl
from benchmarks.measure import print_table
from benchmarks.rubin import CASES, Case, one_factor

ROWS, LEVELS = 300, (0.05, 0.01)


def _heavy_tailed(rng: np.random.Generator, size: int) -> pd.DataFrame:
    return one_factor(rng, size) / np.sqrt(rng.chisquare(5, (size, 1)) / 5)


def _dynamic(rng: np.random.Generator, size: int) -> pd.DataFrame:
    factor = np.convolve(rng.normal(size=size + 59), 0.7 ** np.arange(60), "valid")
    return pd.DataFrame(np.outer(factor, [1, -1, 0.6, 0.6]) + rng.normal(0, 0.7, (size, 4)))


MODELS = CASES | {
    "Student's t": Case(
        _heavy_tailed, partial(ppl.mixture, n_components=1, likelihood="student_t")
    ),
    "dynamic_factor": Case(_dynamic, partial(ppl.dynamic_factor, n_components=1)),
}


def study(case: Case, repeats: int) -> pd.Series:
    """The share of tail probabilities below each of the LEVELS, by kind of row."""
    rng, parts = np.random.default_rng(0), []
    quiet = {"random_seed": rng, "progressbar": False}
    brief = quiet | {"compute_convergence_checks": False, "log_likelihood": False}
    for _ in range(repeats):
        fitted, new = (case.draw(rng, ROWS) for _ in range(2))
        fitted, new = (
            table.mask((rng.random(table.shape) < 0.5) & (rng.random((ROWS, 1)) < 0.5))
            for table in (fitted, new)
        )
        result = ppl.sample(case.factory(fitted), draws=200, tune=200, chains=1, thin=1, **brief)
        for name, table, data in (("fitted", fitted, None), ("new", new, new)):
            found = ppl.outliers(result, data, n_samples=8000, **quiet)["tail_probability"].dropna()
            kind = table.isna().any(axis=1).map({False: "complete", True: "with gaps"})
            flags = pd.DataFrame({level: found < level for level in LEVELS})
            parts.append(flags.assign(kind=f"{name}, " + kind.loc[found.index]))
    return (
        pd.concat(parts).groupby("kind").mean().apply(lambda s: "{:.1%}, {:.1%}".format(*s), axis=1)
    )


def main(repeats: int = 30) -> None:
    print_table({"Below 5%, 1%": name, **study(case, repeats)} for name, case in MODELS.items())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
