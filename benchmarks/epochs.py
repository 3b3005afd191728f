"""CPU time of one epoch of the autoencoder against the number of rows, which are resampled.

Training runs briefly and for longer, and the difference leaves out the cost of starting and ending.
"""

from collections.abc import Iterator
from statistics import median

import numpy as np

from benchmarks.measure import Row, cpu_timed
from benchmarks.workloads import Workload
from pplatent._model.amortised import TrainingOptions
from pplatent._progress import Progress
from pplatent._targets.reading import read_model

SIZES = 2_000, 20_000, 200_000
ROWS_TIMED = 200_000


def _seconds(workload: Workload, size: int, seed: int) -> float:
    data = np.random.default_rng(seed).choice(workload.load(), size)
    family, silent = read_model(workload.model(data)).family, Progress("", False)

    def train(epochs: int) -> float:
        options = TrainingOptions(1, epochs, validation_fraction=0)
        trained, seconds = cpu_timed(family.train, options, np.random.default_rng(seed), silent)
        assert trained.groups["fit"]["epoch"][-1] == epochs, "training stopped early"
        return seconds

    train(1)  # builds the graph
    more = ROWS_TIMED // size
    return (train(1 + more) - train(1)) / more


def rows(workload: Workload, seeds: range) -> Iterator[Row]:
    for size in SIZES:
        seconds = median(_seconds(workload, size, seed) for seed in seeds)
        yield {
            "Workload": workload.name,
            "Rows": size,
            "ms an epoch": 1e3 * seconds,
            "µs a row": 1e6 * seconds / size,
        }
