"""One EM iteration of a hidden Markov model against hmmlearn's, and against the series' length.

Run it as ``python -m benchmarks.baum_welch``. Times are the least CPU milliseconds of five runs, on
one thread. hmmlearn's is the faster of its two implementations.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

import pplatent as ppl
from benchmarks.measure import Row, cpu_timed, print_table
from pplatent._blocks.parameter import Goal
from pplatent._targets.reading import read_model

_ITERATIONS = 4


def _peer(values: np.ndarray, start: dict[str, np.ndarray], how: str, steps: int) -> GaussianHMM:
    peer = GaussianHMM(
        len(start["means"]), "full", n_iter=steps, tol=-np.inf, init_params="", implementation=how
    )
    peer.startprob_, peer.transmat_ = start["initial"], start["transition"]
    peer.means_, peer.covars_ = start["means"], start["covariances"]
    return peer.fit(values)


def _least(function: partial) -> float:
    return 1000 * min(cpu_timed(function)[1] for _ in range(5))


def rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for length, count, size in [
        (10**4, 3, 1),
        (10**5, 3, 1),
        (10**6, 3, 1),
        (10**5, 2, 1),
        (10**5, 5, 4),
        (10**5, 10, 2),
    ]:
        means, states = (
            rng.normal(0, 2, (count, size)),
            rng.integers(count, size=length // 10).repeat(10),
        )
        values = means[states] + rng.standard_normal((length, size))
        start = {
            "transition": 0.8 * np.eye(count) + 0.2 / count,
            "initial": np.full(count, 1 / count),
            "means": means + 0.3,
            "covariances": np.tile(np.eye(size), (count, 1, 1)),
        }
        family = read_model(ppl.hidden_markov(values, count, initial="learned")).family
        step, point = family.objective(Goal.LIKELIHOOD).ascent.step, family.layout.join(start)
        ours = _least(partial(step, point, out := point.copy()))
        first = _peer(values, start, "scaling", 1)
        np.testing.assert_allclose(family.layout.split(out)["transition"], first.transmat_, 1e-6)
        times = [
            [_least(partial(_peer, values, start, how, 1 + more)) for more in (0, _ITERATIONS)]
            for how in ("scaling", "log")
        ]
        theirs = np.diff(times).min() / _ITERATIONS
        yield {
            "Steps": length,
            "K": count,
            "Columns": size,
            "Ours": ours,
            "hmmlearn": theirs,
            "Ratio": theirs / ours,
        }


if __name__ == "__main__":
    with threadpool_limits(1):
        print_table(rows())
