"""Gaussian mixtures with full covariances."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pplatent as ppl
from benchmarks.workloads import Workload

# The best classifier misplaces about 11% of the overlapping rows, and none of the separated.
SPREADS = {"overlapping": 1.0, "separated": 5.0}


def simulate(n_rows: int, spread: float, n_features: int = 8, n_components: int = 5) -> np.ndarray:
    """Rows from clusters of unequal size whose covariances are the identity on average.

    `spread` is the standard deviation of the centres' coordinates. The clusters are the same for
    any number of rows.
    """
    rng = np.random.default_rng(0)
    weights = np.linspace(1, 2, n_components)
    means = spread * rng.standard_normal((n_components, n_features))
    # Evenly spaced first coordinates leave no doubt about the components' order.
    means[:, 0] = spread * np.linspace(-1.4, 1.4, n_components)
    factors = rng.standard_normal((n_components, n_features, 4 * n_features))
    roots = np.linalg.cholesky(factors @ factors.mT / factors.shape[-1])

    labels = rng.choice(n_components, n_rows, p=weights / weights.sum())
    rows = rng.standard_normal((n_rows, n_features))
    for k in range(n_components):
        rows[labels == k] = means[k] + rows[labels == k] @ roots[k].T
    return rows


def _penguins() -> Any:
    return ppl.datasets.penguins().drop(columns="species")


def _workload(name: str, load: Callable[[], Any], n_components: int, *benchmarks: str) -> Workload:
    return Workload(
        name=f"{name}, K={n_components}",
        load=load,
        options={"n_components": n_components},
        benchmarks=set(benchmarks),
        factory="gaussian_mixture",
        baseline="benchmarks.baselines.mixture",
        peer="benchmarks.baselines.mixture_em",
    )


def _simulated(kind: str, n_rows: int, *benchmarks: str) -> Workload:
    load = partial(simulate, n_rows, SPREADS[kind])
    return _workload(f"{kind}, N={n_rows:,}, D=8", load, 5, *benchmarks)


WORKLOADS = [
    _workload("faithful", ppl.datasets.faithful, 2, "suite", "spread", "changed"),
    _workload("penguins", _penguins, 3, "suite", "spread", "imports", "cores", "changed"),
    _simulated("overlapping", 10_000, "suite", "spread", "cores", "rate"),
    _simulated("separated", 200_000, "fit"),
    _simulated("overlapping", 200_000, "iteration", "variational", "fit"),
    _simulated("separated", 1_000_000, "fit"),
    _simulated("overlapping", 1_000_000, "fit", "scaling"),
]
