"""ArviZ's rank-normalised R-hat and ESS, for many series at once.

ArviZ ranks each series three times, one series after another, and that is most of its time. Here
all are ranked together, and ArviZ gets the normal scores.
"""

import numpy as np
from scipy.special import ndtri

from pplatent._numerics.arrays import Floats

_SERIES_AT_ONCE = 16  # they stay in the processor's cache


def rhat_and_ess(draws: Floats) -> Floats:
    """R-hat, bulk ESS and tail ESS (3, series) of draws (series, chain, draw)."""
    starts = range(0, len(draws), _SERIES_AT_ONCE)
    with np.errstate(all="ignore"):
        table = np.hstack([_of_batch(draws[at : at + _SERIES_AT_ONCE]) for at in starts])
    return np.where(np.isnan(draws).any(axis=(1, 2)), np.nan, table)


def _of_batch(draws: Floats) -> Floats:
    from arviz_base import rcParams  # slow to import, and point fits never need it

    from pplatent._pymc.arviz import array_stats

    def rhat(scores: Floats) -> Floats:
        # One chain can still be compared with itself, half against half.
        return array_stats.rhat(scores, method="identity")

    halves = _split(draws)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    share = rcParams["stats.ci_prob"]  # as in `az.summary` and `az.ess`
    below = halves <= np.quantile(draws, (1 - share, share), axis=(1, 2), keepdims=True)
    bulk, tails = (array_stats.ess(part, method="identity") for part in (scores, below))
    return np.array([np.fmax(rhat(scores), rhat(folded)), bulk, tails.min(axis=0)])


def _split(draws: Floats) -> Floats:
    half = draws.shape[-1] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normal_scores(draws: Floats) -> Floats:
    """Blom's scores of each series' ranks, with tied draws at their mean rank."""
    flat = draws.reshape(len(draws), -1)
    size, order = flat.shape[1], np.argsort(flat, axis=1)
    by_half_rank = ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
    scores, untied = np.empty_like(flat), by_half_rank[::2].copy()
    for values, places, out in zip(flat, order, scores, strict=True):
        ordered = values[places]
        if (steps := ordered[1:] != ordered[:-1]).all():
            out[places] = untied
        else:
            edges = np.flatnonzero(np.concatenate([[True], steps, [True]]))
            out[places] = by_half_rank[edges[:-1] + edges[1:] - 1].repeat(np.diff(edges))
    return scores.reshape(draws.shape)
