"""Every family at ten times its usual rows, columns and components.

Run it as ``python -m benchmarks.growth``. Each figure is the CPU time of the factory and of a short
`sample` of fixed length, with its search, alignment and diagnosis, over that at the usual size. In
brackets is how much the arithmetic of one pass over the table grows.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import pplatent as ppl
from benchmarks.measure import Row, cpu_timed, print_table
from benchmarks.workloads import factor, ica, mixture, statespace

_SETTINGS: dict[str, Any] = {"draws": 100, "tune": 100, "chains": 2, "thin": 1, "cores": 1}
_SIZES = "Rows", "Columns", "Components"


class Family(NamedTuple):
    """`make` takes three sizes, and the arithmetic goes as their `powers`; 0 leaves one out."""

    make: Callable[[int, int, int], Any]
    usual: tuple[int, int, int]
    powers: tuple[int, int, int]


def _classes(n: int, d: int, k: int) -> Any:
    rng = np.random.default_rng(0)
    answers = (
        rng.random((n, d)) < rng.beta(0.5, 0.5, (k, d)).clip(0.1, 0.9)[rng.integers(k, size=n)]
    )
    return ppl.mixture(pd.DataFrame(answers), k)


def _confirmatory(n: int, d: int, k: int, likelihood: str = "gaussian") -> Any:
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n, k)) + 0.5 * rng.standard_normal((n, 1))
    values = factors[:, np.arange(d) % k] + rng.standard_normal((n, d))
    table = pd.DataFrame(values.round().clip(-2, 2) if likelihood == "ordinal" else values)
    members = {f"f{j}": list(range(j, d, k)) for j in range(k)}
    return ppl.confirmatory_factor(table, members, likelihood=likelihood)


def _regimes(n: int, d: int, k: int) -> Any:
    rng = np.random.default_rng(0)
    regimes = np.repeat(rng.integers(k, size=n // 10), 10)
    means = 4.0 * np.arange(k)[:, None] + rng.standard_normal((k, d))
    return ppl.hidden_markov(means[regimes] + rng.standard_normal((n, d)), k)


def _panel(n: int, d: int, k: int) -> Any:
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((n, k))
    for t in range(1, n):
        factors[t] += 0.6 * factors[t - 1]
    return ppl.dynamic_factor(factors @ rng.normal(0, 0.6, (k, d)) + rng.normal(size=(n, d)), k)


def _tracks(n: int, d: int, k: int) -> Any:
    emission = np.eye(k)[np.arange(d) % k]
    values, noise = statespace.panel(n, d, 0.0, 1), {"state_cov": "diag", "obs_cov": "diag"}
    return ppl.state_space(values, transition=0.8 * np.eye(k), emission=emission, **noise)


FAMILIES = {
    "gaussian_mixture": Family(
        lambda n, d, k: ppl.gaussian_mixture(mixture.simulate(n, 5.0, d, k), k),
        (2000, 4, 2),
        (1, 2, 1),
    ),
    "mixture, of answers": Family(_classes, (2000, 20, 2), (1, 1, 1)),
    "hidden_markov": Family(_regimes, (2000, 2, 2), (1, 2, 2)),
    "factor_analysis": Family(
        lambda n, d, k: ppl.factor_analysis(factor.simulate(n, d, k), k), (1000, 40, 2), (1, 2, 2)
    ),
    "ppca": Family(
        lambda n, d, k: ppl.ppca(factor.simulate(n, d, k, True), k), (1000, 40, 2), (1, 2, 2)
    ),
    "confirmatory_factor": Family(_confirmatory, (500, 30, 1), (1, 2, 2)),
    "confirmatory_factor, ordinal": Family(
        lambda n, d, k: _confirmatory(n, d, k, "ordinal"), (300, 30, 1), (1, 1, 2)
    ),
    "ica": Family(lambda n, _, k: ppl.ica(ica.simulate(n, k)), (2000, 3, 3), (1, 0, 2)),
    "structural": Family(
        lambda n, _, k: ppl.structural(statespace.trend_and_season(n, k - 1), "slope", k - 1),
        (200, 1, 5),
        (1, 0, 2),
    ),
    "dynamic_factor": Family(_panel, (200, 25, 1), (1, 1, 3)),
    "state_space": Family(_tracks, (100, 10, 1), (1, 1, 2)),
    "neural_latent": Family(
        lambda n, d, k: ppl.neural_latent(factor.simulate(n, d, 1), k, (4,)), (50, 12, 1), (1, 1, 1)
    ),
}


def _seconds(family: Family, sizes: tuple[int, ...]) -> float:
    """Without compilation, which a larger size can need afresh."""

    def call() -> Any:
        return ppl.sample(family.make(*sizes), **_SETTINGS, random_seed=0, progressbar=False)

    result, seconds = cpu_timed(call)
    return cpu_timed(call)[1] if result.attrs["compile_time"] > 0.05 * seconds else seconds


def rows(only: str) -> Iterator[Row]:
    for name, family in FAMILIES.items():
        if only in name:
            _seconds(family, family.usual)
            base = _seconds(family, family.usual)
            row: Row = {"Family": name, "Usual size": ", ".join(map(str, family.usual))}
            row["CPU s"] = base
            for at, (size, power) in enumerate(zip(_SIZES, family.powers, strict=True)):
                larger = tuple(n * (10 if i == at else 1) for i, n in enumerate(family.usual))
                row[size] = f"{_seconds(family, larger) / base:.1f} ({10**power})" if power else ""
            yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="only families named with TEXT")
    warnings.simplefilter("ignore", ppl.DiagnosticWarning)
    print_table(rows(parser.parse_args().only))
