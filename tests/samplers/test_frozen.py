"""A chain that went on adapting would be biased, but too little for any test of its moments."""

import numpy as np
import pytest

from pplatent._mcmc.adaptation import GaussianAdaptation, Slice
from pplatent._mcmc.chain import Chain
from pplatent._mcmc.moves import Cycle
from pplatent._mcmc.samplers.langevin import LangevinMove
from pplatent._mcmc.samplers.metropolis import Independence, IntegerWalk, RandomWalk
from pplatent._mcmc.samplers.sir import Resampling
from pplatent._mcmc.slice import IntegerSlice
from pplatent._mcmc.state import ChainState, Refresh
from pplatent._mcmc.stats import N_STATS
from pplatent._numerics.wrapped import in_python

MOVES = {
    "random walk": lambda adaptation: RandomWalk(adaptation, None),
    "integer walk": lambda adaptation: IntegerWalk(adaptation.state),
    "langevin": lambda adaptation: LangevinMove(adaptation, True, True, None, 0.574),
    "independence": Independence,
    "sir": lambda adaptation: Resampling(adaptation, None),
    "slice": Slice,
    "integer slice": lambda adaptation: IntegerSlice(adaptation.state),
}


def wide_gaussian(point, gradient):
    gradient[:] = -point / 400
    return point @ gradient / 2


@pytest.mark.parametrize("make", MOVES.values(), ids=MOVES)
def test_nothing_adapts_after_warm_up(make):
    """The same start and random numbers then give the same path, whatever ran in between."""
    first, second = (ChainState.of(in_python(wide_gaussian), np.arange(2), 2) for _ in range(2))
    move = Cycle([Refresh(first), make(GaussianAdaptation(second, None, None, dense=True))])
    rng = np.random.default_rng(0)
    chain = Chain(move, np.zeros(2), rng, tune=100, thin=1)
    while chain.warmup_left:
        chain.warm_up(100)
    paths, state = np.empty((2, 50, 2)), rng.bit_generator.state
    for path in paths:
        chain.position[:], rng.bit_generator.state = [3, -7], state
        chain.draw(path, np.empty((50, N_STATS)))
    assert len(np.unique(paths[0], axis=0)) > 5
    np.testing.assert_array_equal(*paths)
