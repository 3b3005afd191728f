"""Queries are exact too when the draws fill several batches, and outnumber a quantile's."""

import numpy as np
import pytest

import pplatent as ppl
from pplatent._blocks import cells
from pplatent._numerics import averaging
from tests.families.factor import oracle
from tests.harness.running import draws_of, sample

TABLE = oracle.rows(20, 4, 1, missing=0.2)


@pytest.fixture(scope="module")
def result():
    return sample(ppl.factor_analysis(TABLE, 1), "gibbs", draws=cells._DRAWS_FOR_QUANTILES + 1)


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(averaging, "_VALUES_AT_ONCE", 7001)


def assert_moments(mean, sd, means, variances):
    np.testing.assert_allclose(mean, means.mean(axis=0), atol=1e-10)
    np.testing.assert_allclose(sd**2, variances.mean(axis=0) + means.var(axis=0), atol=1e-10)


def test_latents_weigh_every_draw_alike(result):
    found = ppl.latents(result, progressbar=False)
    expected = oracle.conditioned(draws_of(result), TABLE, "scores")
    assert_moments(found["scores"], found["scores_sd"], *expected)


def test_imputed_moments_use_every_draw(result):
    found = ppl.impute(result, progressbar=False)
    expected = oracle.conditioned(draws_of(result), TABLE, "cells")
    assert_moments(found["mean"], found["sd"], *expected)


def test_log_density_uses_every_draw(result):
    each = oracle.row_log_density(draws_of(result), TABLE)
    found = ppl.log_density(result, progressbar=False)
    np.testing.assert_allclose(found, np.log(np.exp(each).mean(axis=0)), atol=1e-10)
