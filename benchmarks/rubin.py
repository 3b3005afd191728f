"""How often intervals pooled by Rubin's rules cover a regression coefficient.

Run it as ``python -m benchmarks.rubin``. In each table, y is regressed on x and z. Both y and x go
missing at random, and mostly together, with a chance that rises with z.
"""

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pplatent as ppl
from benchmarks.measure import print_table

ROWS, SIZE = 200, 20
METHODS = "imputations", "point fit", "cell by cell", "means"


class Case(NamedTuple):
    draw: Callable[[np.random.Generator, int], pd.DataFrame]
    factory: Callable[[pd.DataFrame], pm.Model]


def one_factor(rng: np.random.Generator, size: int) -> pd.DataFrame:
    values = rng.normal(size=(size, 1)) * [1, -1, 0.6, 0.6, 0.6] + rng.normal(0, 0.7, (size, 5))
    return pd.DataFrame(values, columns=list("yxzuv"))


def two_clusters(rng: np.random.Generator, size: int) -> pd.DataFrame:
    is_second = rng.random((size, 1)) < 0.4
    slopes = np.where(is_second, [1, -1, 0.3], [0.8, -0.5, 0.6])
    values = is_second * [1, -2, 3] + rng.normal(size=(size, 1)) * slopes
    return pd.DataFrame(values + rng.normal(0, 0.6, (size, 3)), columns=list("yxz"))


def ordinal_item(rng: np.random.Generator, size: int) -> pd.DataFrame:
    table = one_factor(rng, size)
    return table.assign(x=np.digitize(table["x"], [-0.8, 0, 1]).astype(float))


CASES = {
    "factor_analysis": Case(one_factor, partial(ppl.factor_analysis, n_components=1)),
    "gaussian_mixture": Case(two_clusters, partial(ppl.gaussian_mixture, n_components=2)),
    "ordinal x": Case(
        ordinal_item, partial(ppl.factor_analysis, n_components=1, likelihood={"x": "ordinal"})
    ),
}


def slope(values: np.ndarray) -> tuple[float, float]:
    """That of x, and its variance by the sandwich formula, as a mixture is heteroscedastic."""
    design = np.c_[values[:, 1:3], np.ones(len(values))]
    weights = np.linalg.pinv(design)
    coefficients = weights @ values[:, 0]
    residuals = (values[:, 0] - design @ coefficients) / np.sqrt(1 - (design * weights.T).sum(1))
    return coefficients[0], ((weights[0] * residuals) ** 2).sum()


def pooled(tables: np.ndarray) -> tuple[float, float]:
    """The estimate and half its 95% interval, with Barnard and Rubin's degrees of freedom."""
    estimates, variances = np.transpose([slope(table) for table in tables])
    between, whole = (1 + 1 / len(tables)) * estimates.var(ddof=1), tables.shape[1] - 3
    total = variances.mean() + between
    observed = (whole + 1) / (whole + 3) * whole * (1 - between / total)
    df = 1 / ((between / total) ** 2 / (len(tables) - 1) + 1 / observed)
    return estimates.mean(), stats.t.ppf(0.975, df) * np.sqrt(total)


def _with_gaps(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    chance = special.expit((table["z"] - table["z"].mean()) / table["z"].std()).to_numpy()
    gaps = (rng.random(len(table)) < chance) & (rng.random((2, len(table))) < 0.85)
    return table.assign(y=table["y"].mask(gaps[0]), x=table["x"].mask(gaps[1]))


def _completed(model: pm.Model, methods: Sequence[str], rng: np.random.Generator) -> dict:
    quiet = {"random_seed": rng, "progressbar": False}
    brief = quiet | {"compute_convergence_checks": False, "log_likelihood": False}
    result = ppl.sample(model, draws=100, tune=200, chains=1, thin=2, cores=1, **brief)
    joint = np.array(ppl.imputations(result, SIZE, **quiet))
    found = {"imputations": joint, "cell by cell": rng.permuted(joint, axis=0)}
    if "means" in methods:
        found["means"] = np.array([ppl.impute(result, **quiet)["mean"].values] * 2)
    if "point fit" in methods:
        with warnings.catch_warnings(action="ignore", category=ppl.DiagnosticWarning):
            found["point fit"] = np.array(
                ppl.imputations(ppl.fit(model, "map", **brief), SIZE, **quiet)
            )
    return found


def study(case: Case, repeats: int, methods: Sequence[str] = METHODS) -> pd.DataFrame:
    """Each method's coverage, and its bias as a share of the true slope."""
    rng, rows = np.random.default_rng(0), []
    truth = slope(case.draw(rng, 10**6).to_numpy())[0]
    for _ in range(repeats):
        found = _completed(case.factory(_with_gaps(case.draw(rng, ROWS), rng)), methods, rng)
        for method in methods:
            estimate, reach = pooled(found[method])
            rows.append((method, abs(estimate - truth) < reach, estimate / truth - 1))
    table = pd.DataFrame(rows, columns=["method", "coverage", "bias"])
    return table.groupby("method", sort=False).mean()


def main(repeats: int = 400) -> None:
    def row(name: str) -> dict[str, str]:
        found = study(CASES[name], repeats).iterrows()
        return {"Coverage (bias)": name} | {m: "{:.1%} ({:+.0%})".format(*own) for m, own in found}

    print_table(map(row, CASES))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
