"""Factor analysis and probabilistic PCA."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pplatent as ppl
from benchmarks.workloads import Workload


def simulate(n_rows: int, n_features: int, n_factors: int, isotropic: bool = False) -> np.ndarray:
    """Rows in which the factors and the noise each give about half of a column's variance."""
    rng = np.random.default_rng(0)
    loadings = rng.standard_normal((n_features, n_factors)) / np.sqrt(n_factors)
    noise = 1.0 if isotropic else rng.uniform(0.5, 1.5, n_features)
    rows = rng.standard_normal((n_rows, n_features)) * np.sqrt(noise)
    return rows + rng.standard_normal((n_rows, n_factors)) @ loadings.T


def _digits() -> Any:
    from sklearn.datasets import load_digits

    return load_digits().data


def _complete_bfi() -> Any:
    return ppl.datasets.bfi().dropna()


def _workload(
    name: str,
    load: Callable[[], Any],
    count: int,
    *benchmarks: str,
    factory: str = "factor_analysis",
) -> Workload:
    return Workload(
        name=f"{name}, K={count}",
        load=load,
        options={"n_components": count},
        benchmarks=set(benchmarks),
        factory=factory,
        baseline="benchmarks.baselines.factor",
        peer="benchmarks.baselines.factor_ml",
    )


WORKLOADS = [
    _workload("holzinger", ppl.datasets.holzinger, 3, "suite", "spread", "changed"),
    _workload("bfi, all rows", ppl.datasets.bfi, 5, "suite", "spread", "cores"),
    _workload("bfi, complete rows", _complete_bfi, 5, "suite", "aside"),
    _workload("PPCA on digits", _digits, 10, "suite", factory="ppca"),
    _workload("factors, N=100,000, D=100", partial(simulate, 100_000, 100, 10), 10, "fit"),
    _workload(
        "PPCA, N=200, D=20,000", partial(simulate, 200, 20_000, 5, True), 5, "width", factory="ppca"
    ),
]
