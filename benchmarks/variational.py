"""CPU time of one iteration of the mixture's variational Bayes, against scikit-learn's.

Ours is the step that `fit` repeats, with its ELBO. The peer runs briefly and for longer from one
start, and the difference leaves out the cost of starting.
"""

import warnings
from collections.abc import Iterator
from statistics import median

import numpy as np
from sklearn.mixture import BayesianGaussianMixture

from benchmarks.iteration import LONG, seconds_per_pass
from benchmarks.measure import Row, cpu_timed
from benchmarks.workloads import Workload
from pplatent._blocks.parameter import Goal
from pplatent._targets.target import Target


def rows(workload: Workload, seeds: range) -> Iterator[Row]:
    data = np.asarray(workload.load())
    family = Target(workload.model(data)).family
    assert family is not None
    approximation, starts = family.approximation(), family.objective(Goal.POSTERIOR).starts

    def our_seconds(seed: int) -> float:
        q = approximation.around(next(starts(np.random.default_rng(seed))))
        approximation.step(q.copy(), q)  # loads the compiled code
        elbos, seconds = cpu_timed(lambda: [approximation.step(q.copy(), q) for _ in range(LONG)])
        assert np.isfinite(elbos).all()
        return seconds / LONG

    def peer_passes(max_iter: int, seed: int) -> int:
        peer = BayesianGaussianMixture(
            **workload.options,
            weight_concentration_prior_type="dirichlet_distribution",
            max_iter=max_iter,
            tol=0,
            random_state=seed,
        )
        return int(peer.fit(data).n_iter_)

    with warnings.catch_warnings(action="ignore"):  # runs that are cut short warn
        ours, theirs = median(map(our_seconds, seeds)), seconds_per_pass(peer_passes, seeds)
    yield {
        "Workload": workload.name,
        "scikit-learn ms": 1e3 * theirs,
        "Our ms": 1e3 * ours,
        "Ratio": theirs / ours,
    }
