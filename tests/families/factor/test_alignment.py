"""Rotation, order and sign."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import optimize, stats

import pplatent as ppl
from tests.families.factor import oracle
from tests.harness.running import UNCHECKED, draws_of, fit, sample

ROTATIONS = ["varimax", "promax", "oblimin", "principal", "none"]
SIMPLE = oracle.simple_structure(9, 3)
TABLE = oracle.rows(200, loadings=SIMPLE * [1.2, 1, 0.8])
HOLZINGER = ppl.datasets.holzinger()


def standardised(draws, name="loadings"):
    return draws[name] / np.sqrt(np.einsum("sii->si", oracle.covariance(draws)))[..., None]


def spun(result):
    """The same draws, each under a random rotation or reflection."""
    raw = ppl.unalign(result)
    loadings = raw["posterior"]["loadings"]
    turns = stats.ortho_group.rvs(3, loadings[..., 0, 0].size, random_state=1)
    turned = loadings.values @ turns.reshape(*loadings.shape[:2], 3, 3)
    raw["posterior/loadings"] = loadings.copy(data=turned)
    return raw


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_alignment_keeps_the_covariance_and_undoes_any_rotation(kind, rotation):
    model = oracle.build(kind, TABLE, 3, rotation)
    result = sample(model, "gibbs", draws=50, tune=50)
    draws, raw = draws_of(result), draws_of(ppl.unalign(result))
    assert not np.allclose(draws["loadings"], raw["loadings"], atol=0.05)
    np.testing.assert_allclose(oracle.covariance(draws), oracle.covariance(raw), atol=1e-12)
    assert draws["loadings"].std(axis=0).max() < 0.12
    again = ppl.align(model, spun(result), **UNCHECKED)
    xr.testing.assert_allclose(again["posterior"].dataset, result["posterior"].dataset, atol=1e-3)
    np.testing.assert_allclose(again["sample_stats"]["lp"], result["sample_stats"]["lp"])
    assert ("pattern" in draws) == (rotation in ("promax", "oblimin"))
    if "pattern" in draws:
        pattern, correlation = draws["pattern"], draws["factor_correlation"]
        rebuilt = pattern @ correlation @ pattern.mT
        np.testing.assert_allclose(rebuilt, oracle.common(draws), atol=1e-10)
        assert np.abs(pattern - draws["loadings"]).max() < 0.45  # in one order, with one sign


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_the_answer_depends_on_neither_order_nor_units(kind, rotation):
    order = np.random.default_rng(0).permutation(9)
    units = np.full(9, 1e-6) if kind == "ppca" else np.geomspace(1e-6, 1e6, 9)
    plain = draws_of(fit(oracle.build(kind, TABLE, 3, rotation), "map"))
    moved = draws_of(fit(oracle.build(kind, TABLE[:, order] * units, 3, rotation), "map"))
    for name in {"loadings", "pattern"} & plain.keys():
        np.testing.assert_allclose(moved[name] / units[:, None], plain[name][:, order], atol=1e-4)


def test_order_sign_and_the_unrotated_forms():
    for rotation in ("varimax", "principal", "none"):
        draws = draws_of(fit(ppl.factor_analysis(HOLZINGER, 3, rotation)))
        loadings = standardised(draws)[0]
        assert (np.diff((loadings**2).sum(axis=0)) < 0).all()
        assert (loadings.max(axis=0) > -loadings.min(axis=0)).all()
        if rotation == "none":
            loadings = draws["loadings"][0] / np.sqrt(draws["noise_variance"][0])[:, None]
        overlaps = np.triu(loadings.T @ loadings, 1)
        assert np.allclose(overlaps, 0) == (rotation != "varimax")


def test_promax_is_the_regression_on_fourth_powers():
    draws = draws_of(fit(ppl.factor_analysis(HOLZINGER, 3, "promax")))
    varimax = standardised(draws)[0]
    skew = np.linalg.lstsq(varimax, np.sign(varimax) * varimax**4)[0]
    skew *= np.sqrt(np.diag(np.linalg.inv(skew.T @ skew)))
    np.testing.assert_allclose(standardised(draws, "pattern")[0], varimax @ skew, atol=1e-6)
    correlation = np.linalg.inv(skew.T @ skew)
    np.testing.assert_allclose(draws["factor_correlation"][0], correlation, atol=1e-6)


@pytest.mark.parametrize("kaiser", [False, True])
def test_oblimin_is_the_minimum_of_its_criterion(kaiser):
    draws = draws_of(fit(ppl.factor_analysis(HOLZINGER, 3, "oblimin", kaiser=kaiser)))
    loadings = standardised(draws)[0]
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True) if kaiser else 1

    def pattern(flat):
        axes = flat.reshape(3, 3)
        return loadings @ np.linalg.inv(axes / np.linalg.norm(axes, axis=1, keepdims=True))

    def criterion(flat):
        squares = (pattern(flat) / lengths) ** 2
        return np.triu(squares.T @ squares, 1).sum()

    best = optimize.minimize(criterion, np.eye(3).ravel(), tol=1e-9).x
    np.testing.assert_allclose(standardised(draws, "pattern")[0], pattern(best), atol=1e-5)


def test_a_reference_sets_the_orientation():
    model = ppl.factor_analysis(TABLE, 3)
    result, other = sample(model, draws=200), spun(fit(model))
    wanted = draws_of(other)["loadings"][0]
    matched = draws_of(ppl.align(model, result, other, **UNCHECKED))["loadings"]
    np.testing.assert_allclose(matched.mean(axis=0), wanted, atol=0.04)
    assert np.abs(draws_of(result)["loadings"].mean(axis=0) - wanted).max() > 0.3


@pytest.mark.parametrize("method", ["auto", "gibbs", "nuts"])
def test_a_confirmatory_prior_leaves_only_signs_to_align(method):
    longer = {"thin": 20} if method == "gibbs" else {}
    structure = SIMPLE[:, ::-1] > 0.5  # the weakest factor first
    priors = {"loadings": pm.Normal.dist(0, np.where(structure, 1, 0.1))}
    result = sample(ppl.factor_analysis(TABLE, 3, "promax", priors=priors), method, **longer)
    draws, report = draws_of(result), ppl.diagnose(result, warn=False)
    np.testing.assert_array_equal(draws["loadings"].mean(axis=0) > 0.4, structure)
    raw = draws_of(ppl.unalign(result))["loadings"]
    np.testing.assert_allclose(np.abs(raw), np.abs(draws["loadings"]))
    assert report.max_rhat < 1.03 and any("over sign only" in text for text in report.notes)
    pattern, correlation = draws["pattern"], draws["factor_correlation"]
    np.testing.assert_allclose(pattern @ correlation @ pattern.mT, oracle.common(draws), atol=1e-9)
    np.testing.assert_array_equal(pattern.mean(axis=0) > 0.4, structure)
    assert pattern.std(axis=0).max() < 0.15 and "promax" in ppl.factor_table(result).caption


def test_a_rotation_that_the_priors_rule_out_is_reported_or_still_given():
    priors = {"loadings": pm.Normal.dist(0, [3.0, 2.0, 1.0])}
    with pytest.warns(ppl.DiagnosticWarning, match="rotation='varimax' was not applied"):
        fit(ppl.ppca(TABLE, 3, "varimax", priors=priors), "map")
    report = ppl.diagnose(fit(ppl.ppca(TABLE, 3, priors=priors), "map"))
    assert report.ok and "rotation='principal' was not applied" in " ".join(report.notes)
    held, free = (
        draws_of(fit(ppl.ppca(TABLE, 3, "promax", priors=p), "map")) for p in (priors, {})
    )
    found, wanted = (np.sort(np.abs(draws["pattern"][0])) for draws in (held, free))
    np.testing.assert_allclose(found, wanted, atol=0.03)


@pytest.mark.parametrize("rotation", ["promax", "oblimin"])
@pytest.mark.parametrize("kind", oracle.KINDS)
def test_scores_go_with_the_oblique_pattern(kind, rotation):
    units = np.ones(9) if kind == "ppca" else np.geomspace(1e-4, 1e4, 9)
    result = sample(oracle.build(kind, HOLZINGER * units, 3, rotation), draws=20, tune=50)
    rows = HOLZINGER[:12].mask(np.eye(12, 9, dtype=bool))
    draws, means, variances = draws_of(result), [], []
    pattern, correlation = draws["pattern"] / units[:, None], draws["factor_correlation"]
    full = oracle.covariance(draws) / np.outer(units, units)
    for row in rows.to_numpy():
        seen = np.isfinite(row)
        cross = pattern[:, seen] @ correlation
        gain = np.linalg.solve(full[:, seen][..., seen], cross).mT
        means.append(np.matvec(gain, (row - draws["intercept"] / units)[:, seen]))
        variances.append(1 - np.einsum("skd,sdk->sk", gain, cross))
    found = ppl.latents(result, rows * units, progressbar=False)
    np.testing.assert_allclose(found["scores"], np.mean(means, axis=1), atol=1e-8)
    spread = np.mean(variances, axis=1) + np.var(means, axis=1)
    np.testing.assert_allclose(found["scores_sd"] ** 2, spread, atol=1e-8)
    with pytest.raises(ValueError, match="go with the oblique `pattern`"):
        ppl.elbo(result.isel(chain=[0], draw=[0]), found, data=rows * units)


def test_a_prior_with_a_mean_leaves_nothing_to_align():
    priors = {"loadings": pm.Normal.dist(-SIMPLE[:, ::-1], 0.3)}
    model = ppl.factor_analysis(TABLE, 3, priors=priors)
    for result in (sample(model), fit(model, "map")):
        assert not result.attrs["aligned"]
        assert any("left as sampled" in text for text in ppl.diagnose(result, warn=False).notes)
        found = draws_of(result)["loadings"].mean(axis=0)
        np.testing.assert_allclose(found, -(SIMPLE * [1.2, 1, 0.8])[:, ::-1], atol=0.2)
