"""Hidden Markov models."""

from functools import partial
from pathlib import Path

import pandas as pd

import pplatent as ppl
from benchmarks.workloads import Workload

_GEYSER = Path(__file__).parents[2] / "tests/data/geyser.csv"

WORKLOADS = [
    Workload(
        name=f"{name}, hidden Markov, K={count}",
        load=load,
        options={"n_components": count, "likelihood": likelihood},
        benchmarks={"suite", "aside"},
        factory="hidden_markov",
        baseline="benchmarks.baselines.markov",
    )
    for name, load, count, likelihood in [
        ("earthquakes", ppl.datasets.earthquakes, 3, "poisson"),
        ("geyser", partial(pd.read_csv, _GEYSER, usecols=["waiting"]), 2, "gaussian"),
    ]
]
