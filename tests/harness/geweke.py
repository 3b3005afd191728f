"""Geweke's joint-distribution test (2004) of a family's compiled sweep.

Parameters and data are drawn in two ways: from the prior and then the likelihood, and by a chain
that alternates new data with the sweep. If the sweep is exact, both have one joint distribution.
"""

from typing import Protocol

import numpy as np

from pplatent._mcmc.stats import EVALUATIONS, N_STATS
from pplatent._mcmc.sweep import ConjugateSweep
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._targets.target import Target

# Far enough out that the several hundred scores of a family pass together.
LIMIT = 4.5
_BATCHES = 100
_SWEEPS = 2  # the second reuses the latents that the first one left


class Simulator(Protocol):
    """The generative model, written without pplatent. Arrays have a leading axis of draws."""

    def parameters(self, rng, size):
        """Draws from the prior, by name."""

    def data(self, rng, parameters):
        """One table for each draw, with NaN in the same cells of all."""

    def log_likelihood(self, parameters, data):
        """Of each table under its own draw: the statistic that ties the two together."""

    def summaries(self, parameters):
        """Arrays (draws, ...) that would show a fault which no single parameter does."""


def geweke_scores(factory, simulator, refill, *, overrelax=0.0, steps=5000, seed=0):
    """The z-scores of each statistic's location and spread, (2, statistics).

    `factory(table)` must fix every prior, since defaults follow the data.
    `refill(family, table)` overwrites the data that the family's kernels read.
    """
    rng = np.random.default_rng(seed)
    prior = simulator.parameters(rng, 4 * steps)
    direct = _statistics(simulator, prior, simulator.data(rng, prior))
    chained = _statistics(simulator, *_chain(factory, simulator, refill, overrelax, steps, rng))
    varies = np.ptp(direct, axis=0) > 1e-9
    np.testing.assert_allclose(chained[:, ~varies] - direct[0, ~varies], 0, atol=1e-9)
    direct, chained = direct[:, varies], chained[:, varies]
    # Ranks in the direct sample are uniform, whatever tails the prior has.
    ranks = [np.searchsorted(np.sort(a), b) / len(a) - 0.5 for a, b in zip(direct.T, chained.T)]
    scores = []
    for power, mean, variance in ((1, 0, 1 / 12), (2, 1 / 12, 1 / 180)):
        batches = (np.array(ranks) ** power).reshape(len(ranks), _BATCHES, -1).mean(axis=-1)
        error = np.sqrt(batches.var(axis=1, ddof=1) / _BATCHES + variance / len(direct))
        scores.append((batches.mean(axis=1) - mean) / error)
    return np.array(scores)


def assert_geweke(*arguments, **options):
    worst = np.abs(geweke_scores(*arguments, **options)).max()
    assert worst < LIMIT, f"Geweke's test fails, with a z-score of {worst:.1f}"


def _statistics(simulator, parameters, data):
    watched = [*parameters.values(), *simulator.summaries(parameters)]
    flat = [values.reshape(len(data), -1) for values in watched]
    return np.column_stack([*flat, simulator.log_likelihood(parameters, data)])


def _chain(factory, simulator, refill, overrelax, steps, rng):
    current = simulator.parameters(rng, 1)
    target = Target(factory(simulator.data(rng, current)[0]))
    family, space, names = target.family, target.space, tuple(current)
    assert target.uses_family_density and set(target.reading.conjugate) == set(names)
    sweep, stats = ConjugateSweep.of(target, names, Overrelaxation(overrelax)), np.zeros(N_STATS)
    position = space.to_positions(current, (1,))[0]
    positions, tables = [], []
    for _ in range(steps):
        tables.append(simulator.data(rng, space.to_values(position[None]))[0])
        refill(family, tables[-1])
        position += 1e-12  # a sweep that finds itself moved forgets the old data's latents
        for _ in range(_SWEEPS):
            sweep.apply(rng, position, stats)
        positions.append(position.copy())
    passes = _SWEEPS + 1
    assert stats[EVALUATIONS] == steps * passes, "the compiled kernel did not run"
    values = space.to_values(np.array(positions))
    return {name: values[name] for name in names}, np.array(tables)
