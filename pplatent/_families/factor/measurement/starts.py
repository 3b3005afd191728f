"""Where climbs begin, from a Gaussian stand-in for the table."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from pplatent._blocks.parameter import Goal
from pplatent._families.factor.measurement.definition import MeasurementDefinition
from pplatent._numerics.arrays import Floats
from pplatent._numerics.student import TYPICAL_DF
from pplatent._optimise.search import Search
from pplatent._progress import Progress

_MOST_COMMUNALITY = 0.95
# Maxima of the stand-in that lie further below its best are no rivals.
_RIVAL = 10.0


def _vector(family: MeasurementDefinition, loadings: Floats, correlation: Floats) -> Floats:
    """From standardised loadings (D, K) and the factors' correlations, alike in every group."""
    structure, summary = family.structure, family.gaussian_form.table.summary
    common = (loadings @ correlation * loadings).sum(axis=1)
    most = np.where(structure.is_ordinal, _MOST_COMMUNALITY, 1 - 1e-6)
    loadings = loadings * np.sqrt(most / np.maximum(common, most))[:, None]
    unique = 1 - np.minimum(common, most)
    sd = np.where(structure.is_ordinal, unique**-0.5, summary.sd)
    values = {
        "intercept": summary.mean,
        "loadings": loadings * sd[:, None],
        "thresholds": ndtri(family.shares_below) * sd[structure.owners],
        "noise_variance": unique * sd**2,
        "noise_correlation": 0.0,
        "factor_mean": 0.0,
        "factor_variance": 1.0,
        "factor_correlation": correlation,
        "df": TYPICAL_DF,
    }
    fixed = structure.fixed.items()
    return family.layout.join({n: np.where(np.isnan(own), values[n], own) for n, own in fixed})


def _reliabilities(family: MeasurementDefinition) -> Floats:
    """How each column of the stand-in correlates with its response."""
    sd = family.gaussian_form.table.summary.sd
    return np.where(family.structure.is_ordinal, np.clip(sd / family.unit, 0.3, 1), 1.0)


def exploratory_starts(family: MeasurementDefinition) -> list[Floats]:
    """One from each of the stand-in's leading modes."""
    gaussian, starts = family.gaussian_form, []
    search = Search(gaussian.objective(Goal.UNCONSTRAINED), 1e-4, 500, Progress("", False), _RIVAL)
    search.run(None, np.random.default_rng(0))
    for top in search.maxima:
        _, loadings, noise = gaussian.layout.split(top.position).values()
        sd = np.sqrt((loadings**2).sum(axis=1) + noise) * _reliabilities(family)
        starts.append(_vector(family, loadings / sd[:, None], np.eye(family.count)))
    return starts


def confirmatory_starts(family: MeasurementDefinition, rng: Generator) -> Iterator[Floats]:
    """Each factor as the principal axis of its columns, and then that with random changes."""
    table, listed = family.gaussian_form.table, family.structure.listed
    scores = np.nan_to_num((table.values - table.summary.mean) / table.summary.sd)
    scores *= np.sqrt(table.weights[:, None] / table.summary.weight)
    loadings = np.zeros(listed.shape)
    for k, own in enumerate(listed.T):
        values, vectors = np.linalg.eigh(scores[:, own].T @ scores[:, own])
        loadings[own, k] = vectors[:, -1] * np.sqrt(max(values[-1] - values[:-1].mean(), 0.1))
    loadings /= listed.sum(axis=1, keepdims=True) * _reliabilities(family)[:, None]
    sums = scores @ loadings
    sums /= np.linalg.norm(sums, axis=0)
    correlation = 0.9 * sums.T @ sums + 0.1 * np.eye(family.count)
    yield _vector(family, 0.9 * loadings, correlation)
    while True:
        changed = loadings * rng.uniform(0, 1.3, listed.shape) + rng.normal(0, 0.2, listed.shape)
        yield _vector(family, listed * changed, correlation)


def with_random_changes(
    family: MeasurementDefinition, first: list[Floats], rng: Generator
) -> Iterator[Floats]:
    yield from first
    for start in map(np.copy, itertools.cycle(first)):
        loadings = family.layout.split(start)["loadings"]
        loadings += 0.3 * family.unit[:, None] * rng.standard_normal(loadings.shape)
        yield start
