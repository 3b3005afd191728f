"""The vector intrinsics against NumPy."""

import numba
import numpy as np
from scipy import stats

from pplatent._jit import lanes
from pplatent._jit.lanes import LANES, load, store


@numba.njit
def evaluate(x, key):
    out, total = np.empty((4, len(x))), lanes.spread(0.0)
    for n in range(0, len(x), LANES):
        value = load(x, (n,))
        store(out, (0, n), lanes.exp(value))
        store(out, (1, n), lanes.log(value))
        store(out, (2, n), lanes.where_less(value, 1.0, 2 - value * value, (value + 1) / 3.0))
        store(out, (3, n), lanes.uniforms(key, n))
        total += value
    return out[0], out[1], out[2], out[3], lanes.total(total)


def test_exp():
    x = np.linspace(-300, 708, 1000 * LANES)
    np.testing.assert_allclose(evaluate(x, 0.5)[0], np.exp(x), 1e-15)
    edges = np.resize([-300.1, -1e300, -np.inf, 0, np.nan], LANES)
    np.testing.assert_array_equal(evaluate(edges, 0.5)[0], np.resize([0, 0, 0, 1, np.nan], LANES))


def test_log():
    x = np.r_[np.geomspace(1e-300, 1e300, 500 * LANES), np.linspace(0.5, 2, 500 * LANES)]
    np.testing.assert_allclose(evaluate(x, 0.5)[1], np.log(x), 1e-15)
    assert np.isnan(evaluate(np.full(LANES, np.nan), 0.5)[1]).all()


def test_arithmetic_on_an_unaligned_array():
    x = np.arange(2 * LANES + 1)[1:] / 8
    *_, chosen, _, total = evaluate(np.r_[0, x][1:], 0.5)
    np.testing.assert_allclose(chosen, np.where(x < 1, 2 - x * x, (x + 1) / 3))
    assert total == x.sum()


def test_uniforms_are_splitmix64():
    with np.errstate(over="ignore"):
        state = (
            np.float64(0.3).view(np.uint64) + np.arange(64, dtype=np.uint64) * 0x9E3779B97F4A7C15
        )
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
    state = (state ^ state >> 27) * 0x94D049BB133111EB
    expected = ((state ^ state >> 31) >> 12) / 2**52
    np.testing.assert_array_equal(evaluate(np.ones(64), 0.3)[3], expected)


def test_uniforms_are_independent_within_and_between_streams():
    keys = np.random.default_rng(0).random(500)
    draws = np.array([evaluate(np.ones(128), key)[3] for key in keys])

    def p_value(first, second):
        cells = (8 * first).astype(int) * 8 + (8 * second).astype(int)
        return stats.chisquare(np.bincount(cells.ravel(), minlength=64)).pvalue

    assert p_value(draws[:, ::2], draws[:, 1::2]) > 1e-3
    assert p_value(draws[::2], draws[1::2]) > 1e-3
    assert p_value(draws[::2], 0.9 * draws[1::2] + 0.1 * draws[::2]) < 1e-3
