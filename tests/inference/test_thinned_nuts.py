"""Thinning NUTS keeps the right draws, and hides nothing that happened between them."""

import numpy as np
import pytest

import pplatent as ppl
from tests.families.mixture import oracle
from tests.harness.running import sample


@pytest.fixture(scope="module")
def runs():
    """One chain, whole and thinned, with steps so long that some diverge."""
    model = ppl.gaussian_mixture(oracle.clusters(20, 2), 2)
    return [
        ppl.unalign(sample(model, "nuts", draws=300 // thin, thin=thin, target_accept=0.1))
        for thin in (1, 3)
    ]


def test_it_keeps_every_third_draw_of_the_same_chain(runs):
    for path in ("posterior/means", "sample_stats/lp"):
        np.testing.assert_array_equal(runs[1][path], runs[0][path][:, 2::3])


def test_skipped_transitions_still_count(runs):
    whole, thinned = (run["sample_stats"] for run in runs)
    diverging = whole["diverging"].values.reshape(2, -1, 3)
    assert (diverging.any(axis=-1) > diverging[..., -1]).any(), "none diverged unseen"
    np.testing.assert_array_equal(thinned["diverging"], diverging.any(axis=-1))
    assert thinned["n_evaluations"].sum() == whole["n_evaluations"].sum()
    np.testing.assert_allclose(thinned["acceptance_rate"].mean(), whole["acceptance_rate"].mean())
