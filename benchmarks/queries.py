"""What each query costs beside the sampling that fed it.

Run it as ``python -m benchmarks.queries``. The tables are simulated, with a tenth of their cells
missing. Times are CPU seconds, and memory is the most that `impute` allocates at once.
"""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import pplatent as ppl
from benchmarks.measure import Row, cpu_timed, print_table

_ROWS, _COMPONENTS = 1000, 3


def rows() -> Iterator[Row]:
    for factory, width in [
        (ppl.factor_analysis, 30),
        (ppl.gaussian_mixture, 30),
        (ppl.gaussian_mixture, 50),
    ]:
        rng = np.random.default_rng(0)
        is_mixture = factory is ppl.gaussian_mixture
        draw = partial(rng.multinomial, 1, np.ones(_COMPONENTS) / _COMPONENTS, _ROWS)
        latents = draw() if is_mixture else rng.normal(size=(_ROWS, _COMPONENTS))
        table = latents @ rng.normal(size=(_COMPONENTS, width)) + rng.normal(size=(_ROWS, width))
        table[rng.random(table.shape) < 0.1] = np.nan
        run = partial(ppl.sample, factory(table, _COMPONENTS), cores=1, random_seed=1)
        warm = run(progressbar=False)  # a shorter run would leave some kernels to compile
        result, seconds = cpu_timed(run, progressbar=False)
        row: Row = {"Model": factory.__name__, "Columns": width, "sample": seconds}
        for query in (ppl.latents, ppl.log_density, ppl.impute):
            query(warm.isel(draw=slice(10)), progressbar=False)
            row[query.__name__] = cpu_timed(query, result, progressbar=False)[1]
        tracemalloc.start()
        ppl.impute(result, progressbar=False)
        yield row | {"MB": tracemalloc.get_traced_memory()[1] / 1e6}
        tracemalloc.stop()


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table(rows())
