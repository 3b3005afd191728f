"""Mixtures of other columns than Gaussian ones."""

from pathlib import Path
from typing import Any

import pandas as pd

import pplatent as ppl
from benchmarks.workloads import Workload


def _ratings() -> Any:
    ratings = ppl.datasets.election().drop(columns="party")
    return ratings.apply(lambda column: column.cat.codes.where(column.notna()))


def _athletes() -> Any:
    return pd.read_csv(Path(__file__).parents[2] / "tests/data/ais.csv").drop(columns="sex")


WORKLOADS = [
    Workload(
        name=f"{name}, K={count}",
        load=load,
        options={"n_components": count, "likelihood": likelihood},
        benchmarks={"suite", "aside"},
        factory="mixture",
        baseline=f"benchmarks.baselines.{baseline}",
    )
    for name, load, count, likelihood, baseline in [
        ("election, latent classes", _ratings, 3, "categorical", "latent_classes"),
        ("ais, Student's t", _athletes, 2, "student_t", "student_mixture"),
    ]
]
