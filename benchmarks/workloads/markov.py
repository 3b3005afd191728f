"""Hidden Markov models."""

from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.workloads import Workload

_DATA = Path(__file__).parents[2] / "tests/data"

WORKLOADS = [
    Workload(
        name=f"{name}, hidden Markov, K={count}",
        load=partial(pd.read_csv, _DATA / f"{name}.csv", usecols=[column]),
        options={"n_components": count, "likelihood": likelihood},
        benchmarks={"suite", "aside"},
        factory="hidden_markov",
        baseline="benchmarks.baselines.markov",
    )
    for name, column, count, likelihood in [
        ("earthquakes", "count", 3, "poisson"),
        ("geyser", "waiting", 2, "gaussian"),
    ]
]
