"""How surprising a step is, and which of its cells, given all the other steps."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp, ndtr, softmax

from pplatent._data.table import Table
from pplatent._families.mixture.markov.passes import Markov, workspace_of
from pplatent._families.mixture.markov.predictions import Steps
from pplatent._families.mixture.markov.regression import RegressionEmission, markov_emissions
from pplatent._families.mixture.markov.simulation import INITIAL
from pplatent._families.mixture.markov.steps import StepQueries
from pplatent._model.family import Family
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._numerics.callbacks import Function
from pplatent._numerics.resampling import choose
from pplatent._numerics.surprise import log_tail_among
from pplatent._results.surprise import log_peaks

# A step is set against each number of simulated rows in turn, while few of them are less likely.
_SAMPLES, _FEW = (200, 2000, 20_000), 20


def _log_joint(steps: Steps) -> Floats:
    """(S, rows, K): log of each component's chance times the row's density under it."""
    emissions, length = markov_emissions(steps.table, steps.options), len(steps.table.values)
    mixture = workspace_of(
        emissions, [own.tiles(steps.table, steps.table.informative) for own in emissions]
    )
    markov = Markov.of(mixture, np.array([0, length]), steps.options[INITIAL])
    emitted = Function.bind(StepQueries.emitted, StepQueries.of(markov, np.arange(length)))
    logs = emitted.map(steps.parameters, steps.chances[0].size)[1].reshape(steps.chances.shape)
    return np.asarray(logs + np.log(np.maximum(steps.chances, 1e-300)))


def _replicated(steps: Steps, rng: Generator) -> Steps:
    """New rows with the same cells observed, under its one draw."""
    table, draws, labels = steps.table, steps.draws, choose(steps.chances[0], rng)
    values = np.empty_like(table.values)
    for emission in markov_emissions(table, steps.options):
        values[:, emission.columns] = emission.simulate(draws, 0 * labels, labels, rng)
        if isinstance(emission, RegressionEmission) and table.covariates is not None:
            values[:, emission.columns] += np.matvec(
                emission.slopes(draws)[0, labels], table.covariates
            )
    return replace(
        steps, table=replace(table, values=np.where(np.isnan(table.values), np.nan, values))
    )


def log_tails(steps: Steps, rates: Floats, rng: Generator) -> Floats:
    """(rows), for one draw. `rates` are as `Tails.tail_rates` gives them."""
    observed = logsumexp(_log_joint(steps)[0], axis=1)
    tails, rows = np.full(len(observed), np.nan), np.flatnonzero(steps.table.informative)
    for size in _SAMPLES:
        for some in (rows[span] for span in batches(len(rows), size * steps.table.values.shape[1])):
            copies = _replicated(steps.take(np.repeat(some, size)), rng)
            logs = logsumexp(_log_joint(copies)[0], axis=1).reshape(len(some), size)
            for row, own in zip(some, logs, strict=True):
                tails[row] = log_tail_among(own, observed[[row]], rates[row])[0]
        rows = rows[tails[rows] < np.log(_FEW / size)]
    return tails


def cell_surprises(family: Family, steps: Steps) -> Floats:
    """As `Tails.cell_surprises`."""
    whole, found = (
        logsumexp(_log_joint(steps), axis=2).mean(axis=0),
        np.zeros_like(steps.table.values),
    )
    for d in range(found.shape[1]):
        values = np.where(np.arange(found.shape[1]) == d, np.nan, steps.table.values)
        rest = replace(
            steps, table=Table(values, steps.table.columns, covariates=steps.table.covariates)
        )
        joint = _log_joint(rest)
        cells = replace(rest, chances=softmax(joint, axis=2)).summary(float(ndtr(-1)), False)
        found[:, d] = logsumexp(joint, axis=2).mean(axis=0) - whole + log_peaks(family, cells, d)
    return np.where(np.isnan(steps.table.values), -1e300, found)
