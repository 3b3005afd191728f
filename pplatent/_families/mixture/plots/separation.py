"""The two columns in which a mixture's components are best told apart."""

import itertools

import numpy as np
from scipy.special import softmax

from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.emissions.gaussian import GaussianEmission
from pplatent._families.mixture.plots.marginals import Marginal, marginal
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._plotting import canvas

_MOST_COLUMNS, _MOST_ROWS, _MOST_DRAWS = 30, 1000, 100
# A pair must place this much more of the rows to displace the first two, so that Monte Carlo
# error does not change the view from one run to the next.
_CLEAR_GAIN = 0.03


def telling_pair(family: MixtureBase, parameters: Floats) -> list[int] | None:
    """The pair whose values alone most often put a row in the component that all its columns do.

    None if no two continuous columns share a likelihood.
    """
    continuous = [
        own
        for own in family.emissions
        if isinstance(own, GaussianEmission) and len(own.columns) > 1
    ]
    if sum(len(own.columns) for own in continuous) <= 2:
        return list(continuous[0].columns) if continuous else None
    rows, _ = canvas.thinned(np.flatnonzero(family.table.informative), _MOST_ROWS)
    table, draws = family.table.take(rows), evenly_thinned(parameters, _MOST_DRAWS)
    membership = family.with_table(table).latents(draws, False)["membership"].values
    counts = membership * family.table.weights[rows, None]
    agreement: dict[tuple[int, int], float] = {}
    for own in continuous:
        columns = _shortlist(family, draws, own)
        mixture = marginal(family, draws.mean(axis=0, keepdims=True), columns)
        for a, b in itertools.combinations(range(len(columns)), 2):
            pair = columns[a], columns[b]
            seen = _membership(table.values[:, pair], mixture, [a, b])
            agreement[pair] = (counts * seen).sum() / counts.sum()
    first, best = next(iter(agreement)), max(agreement, key=agreement.__getitem__)
    return list(best if agreement[best] > agreement[first] + _CLEAR_GAIN else first)


def _shortlist(family: MixtureBase, draws: Floats, own: GaussianEmission) -> list[int]:
    """The first two columns, and those whose components' means lie the most sds apart."""
    means = family.layout.split(draws)[own.names[0]].mean(axis=0)
    sizes = family.sizes(draws).mean(axis=0)
    between = sizes @ (means - sizes @ means) ** 2 / family.table.summary.sd[own.columns] ** 2
    between[:2] = np.inf
    return sorted(map(int, own.columns[np.argsort(-between, kind="stable")[:_MOST_COLUMNS]]))


def _membership(points: Floats, mixture: Marginal, pair: list[int]) -> Floats:
    """(N, K) from points (N, 2) and one draw. A row with a gap makes no dot, so it gets 0."""
    covariances = mixture.covariances[0][:, pair][:, :, pair]
    sd = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    correlation = covariances[:, 0, 1] / sd.prod(axis=1)
    unshared = np.maximum(1 - correlation**2, 1e-12)
    x, y = np.moveaxis((points[:, None] - mixture.means[0][:, pair]) / sd, -1, 0)
    distance, df = x**2 + (y - correlation * x) ** 2 / unshared, mixture.df
    fall = distance if df is None else (df + 2) * np.log1p(distance / df)
    with np.errstate(divide="ignore"):  # an empty component
        peak = np.log(mixture.weights[0] / sd.prod(axis=1) / np.sqrt(unshared))
    return np.nan_to_num(softmax(peak - fall / 2, axis=1))
