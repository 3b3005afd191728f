"""Floating-point operations a second in the mixture's E-step, against BLAS on the same core.

For each row and component it counts D subtractions, D (D + 1) operations to whiten, 2 D for the
distance, 2 D for the weighted sums and D (D + 1) for the scatter. The exponential is not counted.
"""

import time
import timeit
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.measure import Row
from benchmarks.workloads import Workload
from pplatent._targets.target import Target

MATRIX_SIZE = 1536


def _seconds(call: Callable[[], object], number: int, repeat: int) -> float:
    return min(timeit.repeat(call, timer=time.process_time, number=number, repeat=repeat)) / number


def rows(workload: Workload, seeds: range) -> Iterator[Row]:
    data = workload.load()
    (length, size), count = data.shape, workload.options["n_components"]
    space = Target(workload.model(data)).space
    density, position = space.density(gradient=True), np.zeros(space.layout.size)
    gradient = np.empty_like(position)
    seconds = _seconds(lambda: density(position, gradient), 20, 5 * len(seeds))
    ours = length * count * size * (2 * size + 7) / seconds
    matrix = np.random.default_rng(0).standard_normal((MATRIX_SIZE, MATRIX_SIZE))
    other, out = matrix.copy(), np.empty_like(matrix)
    theirs = 2 * MATRIX_SIZE**3 / _seconds(lambda: np.matmul(matrix, other, out), 1, 3 * len(seeds))
    yield {
        "Workload": workload.name,
        "ns a row": 1e9 * seconds / length,
        "Our GFLOP/s": ours / 1e9,
        "Matrix product's": theirs / 1e9,
        "Fraction": ours / theirs,
    }
