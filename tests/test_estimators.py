"""The estimators keep scikit-learn's conventions, and agree with its own where both apply."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from sklearn import decomposition, mixture
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import pplatent as ppl
from pplatent.estimators import ICA, PPCA, FactorAnalysis, GaussianMixture, Imputer
from tests.harness.running import QUIET

pytestmark = pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")
every_kind = pytest.mark.parametrize("kind", [GaussianMixture, FactorAnalysis, PPCA, ICA, Imputer])

IRIS = ppl.datasets.iris()
FLOWERS = IRIS.select_dtypes("number").set_axis(pd.RangeIndex(1, 151, name="plant"))
SPECIES = IRIS.drop(columns=FLOWERS.columns).squeeze().to_numpy(str)
GAPPED = FLOWERS.mask(np.random.default_rng(0).random(FLOWERS.shape) < 0.15)
SCORES = ppl.datasets.holzinger().filter(regex=r"^x\d$")


@every_kind
def test_check_estimator_passes_with_nothing_skipped(kind, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # one check is skipped without it
    found = estimator_checks.check_estimator(kind())
    assert len(found) > 40 and {check["status"] for check in found} == {"passed"}


@every_kind
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")  # by design
def test_the_checks_of_names_and_output_that_it_leaves_out(kind):
    for check in [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ]:
        check(kind.__name__, kind())


@every_kind
def test_labels_reach_the_result_and_the_output_and_survive_a_pickle(kind):
    fitted = kind(random_state=0).set_output(transform="pandas").fit(FLOWERS)
    again, observed = pickle.loads(pickle.dumps(fitted)), fitted.result_["observed_data"]
    assert list(observed["feature"]) == list(FLOWERS) and list(observed["obs"]) == [*FLOWERS.index]
    xr.testing.assert_identical(again.result_, fitted.result_)
    pd.testing.assert_frame_equal(again.transform(FLOWERS), fitted.transform(FLOWERS))
    assert again.transform(FLOWERS).index.equals(FLOWERS.index)


def test_a_mixture_by_em_is_scikit_learns():
    rows = ppl.datasets.faithful()
    ours = GaussianMixture(2, method="em", random_state=0).fit(rows)
    theirs = mixture.GaussianMixture(2, reg_covar=0, tol=1e-12, random_state=0).fit(rows)
    order = np.argsort(theirs.weights_)[np.argsort(np.argsort(ours.weights_))]
    for name in ("weights_", "means_", "covariances_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name)[order], 1e-3)
    memberships = theirs.predict_proba(rows)[:, order]
    np.testing.assert_allclose(ours.predict_proba(rows), memberships, atol=1e-3)
    np.testing.assert_array_equal(order[ours.predict(rows)], theirs.predict(rows))
    for name in ("score", "bic", "aic"):
        assert getattr(ours, name)(rows) == pytest.approx(getattr(theirs, name)(rows), 1e-6)
    drawn, labels = ours.sample(4000)
    np.testing.assert_allclose(np.bincount(labels) / 4000, ours.weights_, atol=0.03)
    np.testing.assert_allclose([drawn[labels == k].mean(axis=0) for k in (0, 1)], ours.means_, 0.02)


@pytest.mark.parametrize("rotation", ["varimax", "oblimin"])
def test_factor_analysis_is_scikit_learns(rotation):
    ours = FactorAnalysis(3, rotation=rotation, random_state=0).fit(SCORES)
    theirs = decomposition.FactorAnalysis(3, tol=1e-8, max_iter=5000, svd_method="lapack")
    denoised = theirs.fit_transform(SCORES) @ theirs.components_ + theirs.mean_
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-3)
    np.testing.assert_allclose(ours.score_samples(SCORES), theirs.score_samples(SCORES), atol=1e-2)
    np.testing.assert_allclose(ours.inverse_transform(ours.transform(SCORES)), denoised, atol=1e-2)


def test_ppca_has_the_principal_axes():
    ours, theirs = PPCA(2).fit(FLOWERS), decomposition.PCA(2).fit(FLOWERS)
    axes = ours.components_ / np.linalg.norm(ours.components_, axis=1, keepdims=True)
    np.testing.assert_allclose(np.abs(axes), np.abs(theirs.components_), atol=1e-4)
    np.testing.assert_allclose(ours.get_covariance(), theirs.get_covariance() * 149 / 150, 1e-4)


def test_ica_recovers_sources_and_inverts():
    sources = np.random.default_rng(0).laplace(size=(2000, 2))
    rows = sources @ [[1, 0.5], [0.7, -2]] + 3
    found = (fitted := ICA(random_state=0)).fit_transform(rows)
    assert np.abs(np.corrcoef(found.T, sources.T)[:2, 2:]).max(axis=0).min() > 0.99
    np.testing.assert_allclose((rows - fitted.mean_) @ fitted.components_.T, found, atol=1e-9)
    np.testing.assert_allclose(fitted.inverse_transform(found), rows)
    with pytest.raises(ValueError, match="NaN"):
        ICA().fit(GAPPED)
    assert np.isfinite(ICA(1, noise=True, random_state=0).fit_transform(GAPPED)).all()


def test_the_imputer_gives_conditional_means_and_leaves_the_rest():
    table = GAPPED.assign(site=np.r_[np.nan, np.full(149, 7.0)])
    before, imputer = table.copy(), Imputer(random_state=0).fit(table)
    mean, cov = imputer.estimator_.means_[0], imputer.estimator_.covariances_[0]
    expected = GAPPED.to_numpy(copy=True)
    for row, gap in zip(expected, np.isnan(expected), strict=True):
        slopes = np.linalg.solve(cov[np.ix_(~gap, ~gap)], cov[np.ix_(~gap, gap)])
        row[gap] = mean[gap] + (row - mean)[~gap] @ slopes
    np.testing.assert_allclose(imputer.transform(table), np.c_[expected, np.full(150, 7.0)])
    pd.testing.assert_frame_equal(table, before)


def test_draws_and_priors_are_those_of_the_verbs():
    priors, options = {"means": pm.Normal.dist(3, 2)}, {"draws": 50, "tune": 50, "thin": 1}
    given = GaussianMixture(2, priors=priors, method="sample", fit_options=options, random_state=0)
    fitted = pickle.loads(pickle.dumps(clone(given))).fit(GAPPED)
    result = ppl.sample(ppl.gaussian_mixture(GAPPED, 2, priors=priors), **options, **QUIET)
    xr.testing.assert_equal(fitted.result_["posterior"].dataset, result["posterior"].dataset)
    np.testing.assert_allclose(fitted.means_, result["posterior"]["means"].mean(("chain", "draw")))
    np.testing.assert_allclose(fitted.transform(GAPPED), ppl.latents(result, **QUIET)["membership"])


def test_a_pipeline_classifies_a_table_with_gaps():
    steps = Imputer(random_state=0), StandardScaler(), PPCA(3), LogisticRegression()
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    assert cross_val_score(pipeline, GAPPED, SPECIES, cv=3).mean() > 0.85
    names = pipeline.fit(GAPPED, SPECIES)[:-1].get_feature_names_out()
    assert list(names) == ["ppca0", "ppca1", "ppca2"]


@pytest.mark.parametrize(
    ("estimator", "rows", "name", "best"),
    [
        (GaussianMixture(), ppl.datasets.faithful(), "n_components", 2),
        (FactorAnalysis(), SCORES, "n_components", 3),
        (Imputer(GaussianMixture()), GAPPED, "estimator__n_components", 2),
    ],
)
def test_a_search_by_held_out_density(estimator, rows, name, best):
    grid = {name: list(range(1, best + 1)), "random_state": [0]}
    search = GridSearchCV(estimator, grid, cv=KFold(3, shuffle=True, random_state=0))
    assert search.set_params(error_score="raise").fit(rows).best_params_[name] == best


@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (GaussianMixture(method="nuts"), FLOWERS, "`method` must be one of.*'sample'"),
        (GaussianMixture(fit_options=[]), FLOWERS, "`fit_options` must be a dict"),
        (FactorAnalysis(), FLOWERS.assign(site=1.0), "'site'"),
        (Imputer(), FLOWERS.assign(site=np.nan), "Nothing is observed in 'site'"),
        (Imputer(mixture.GaussianMixture()), FLOWERS, "of `pplatent.estimators`, not sklearn"),
    ],
)
def test_a_refused_fit_names_the_cause_and_leaves_nothing_behind(estimator, rows, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator.fit(rows)
    with pytest.raises(NotFittedError):
        estimator.transform(rows)


def test_only_the_estimators_need_scikit_learn():
    script = """
import sys
sys.modules["sklearn"] = None
from pplatent import estimators
print("imported")
estimators.PPCA
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "imported\n" and 'pip install "scikit-learn>=1.6"' in run.stderr
