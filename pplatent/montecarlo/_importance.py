"""Importance sampling, and resampling from it."""

from dataclasses import replace
from typing import Any

import numpy as np

from pplatent._arguments import Seed, one_of, whole_number
from pplatent._numerics.resampling import SCHEMES, effective_size, resample
from pplatent._progress import Progress
from pplatent.montecarlo._densities import LogTarget, Proposal, Vectorised, check_room
from pplatent.montecarlo._draws import Draws, announced
from pplatent.montecarlo._weights import weigh

_BATCH = 2**14
_CANDIDATES_A_DRAW = 10
_FEWEST_CANDIDATES = 1000
_REMEDY = (
    "Give a `proposal` that is centred on the target, a little wider and heavier in the tails. In "
    "many dimensions none is close enough: use `langevin` or `metropolis`."
)


def importance(
    log_target: Vectorised,
    proposal: Any,
    size: int,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Draws:
    """Draw from `proposal`, and weigh each draw by the target's density over the proposal's.

    Parameters
    ----------
    log_target
        Takes points along the first axis of an array, and gives the log density of each, up to a
        constant.
    proposal
        A frozen SciPy distribution.

    Returns
    -------
    Draws
        With `log_weights`, `ess`, `pareto_k` and `log_evidence`. The samples follow the proposal,
        so average them with `expectation`. It warns if the weights cannot be trusted.

    Notes
    -----
    Of n weights, it distrusts a Pareto k above min(0.7, 1 - 1 / log10 n), and an ESS below 25, or
    below both 100 and n / 2. It also warns if the target has density just beyond a univariate
    proposal's support, as `rejection` does. A target of NaN counts as -inf, and is reported.
    """
    size = whole_number("size", size)
    target, source = LogTarget(log_target), Proposal(proposal)
    check_room(size, source.shape)
    samples, log_proposal = source.draw(np.random.default_rng(random_seed), size)
    values = np.empty(size)
    with Progress("Weighing draws", progressbar) as progress:
        for start in range(0, size, _BATCH):
            values[start : start + _BATCH] = target(samples[start : start + _BATCH])
            progress.update(start + _BATCH, size)
    log_weights = values - log_proposal
    if log_weights.max() == -np.inf:
        raise target.nowhere_positive()
    fields, findings = weigh(log_weights, _REMEDY)
    findings += target.findings + source.support_findings(target, samples, values)
    return Draws(
        method="importance sampling",
        samples=samples,
        n_evaluations=target.n_evaluations,
        _findings=announced(findings),
        **fields,
    )


def sir(
    log_target: Vectorised,
    proposal: Any,
    size: int,
    *,
    n_candidates: int | None = None,
    resampling: str = "systematic",
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Draws:
    """Sampling-importance-resampling: choose `size` of many candidates, by their weights.

    Parameters
    ----------
    log_target, proposal
        As for `importance`.
    n_candidates
        By default ten times `size`, and at least 1,000.
    resampling
        "systematic", or "multinomial", which makes more copies.

    Returns
    -------
    Draws
        Samples of equal weight, with the copies of a candidate side by side. `ess` discounts those
        copies, and `candidates` has the weights and their own ESS.
    """
    size, scheme = whole_number("size", size), one_of("resampling", resampling, SCHEMES)
    if n_candidates is None:
        n_candidates = max(_CANDIDATES_A_DRAW * size, _FEWEST_CANDIDATES)
    n_candidates, shape = whole_number("n_candidates", n_candidates), Proposal(proposal).shape
    check_room(size, shape)
    check_room(n_candidates, shape, "n_candidates")
    rng = np.random.default_rng(random_seed)
    pool = importance(log_target, proposal, n_candidates, random_seed=rng, progressbar=progressbar)
    origins = resample(rng, pool.weights, size, scheme)
    return replace(
        pool,
        method=f"SIR with {scheme} resampling",
        samples=pool.samples[origins],
        log_weights=None,
        ess=min(effective_size(np.bincount(origins)), pool.ess),
        candidates=pool,
        _origins=origins,
    )
