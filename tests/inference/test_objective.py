"""The default fit keeps whatever the user put in the model, and "em" says what it dropped."""

import copy

import cloudpickle
import numpy as np
import pymc as pm
import pytest

import pplatent as ppl
from tests.harness.running import QUIET, UNCHECKED, reopened

pytestmark = pytest.mark.usefixtures("interpreted")

ROWS = np.random.default_rng(0).normal(3, 1, (40, 1))
FIRM = {"means": pm.Normal.dist(0, 1e-3)}


def method_of(model):
    return ppl.fit(model, **UNCHECKED).attrs["method"]


def notes_of(result):
    return " ".join(ppl.diagnose(result, warn=False).notes)


def mean_of(result):
    return result["posterior"]["means"].item()


def test_a_given_prior_moves_the_default_fit_and_em_says_that_it_ignored_it():
    plain = ppl.fit(ppl.gaussian_mixture(ROWS, 1), **QUIET)
    assert plain.attrs["method"] == "em"
    assert "ignore" not in notes_of(plain)
    model = ppl.gaussian_mixture(ROWS, 1, priors=FIRM)
    kept, dropped = ppl.fit(model, **UNCHECKED), ppl.fit(model, "em", **QUIET)
    assert kept.attrs["method"] == "map"
    assert abs(mean_of(kept)) < 1e-3
    assert mean_of(dropped) == pytest.approx(ROWS.mean())
    assert "ignored the prior of 'means'" in notes_of(dropped)


@pytest.mark.parametrize(("priors", "method"), [(None, "em"), (FIRM, "map")])
def test_the_choice_survives_copies_new_data_and_saving(priors, method, tmp_path):
    model = ppl.gaussian_mixture(ROWS, 1, priors=priors)
    saved = reopened(ppl.fit(model, "vb", **UNCHECKED), tmp_path)
    for other in (
        copy.copy(model),
        cloudpickle.loads(cloudpickle.dumps(model)),
        pm.observe(model, {"x": 2 * ROWS}),
        ppl.model_from(saved),
    ):
        assert method_of(other) == method


@pytest.mark.parametrize(
    ("fitted_by", "priors", "method"), [("vb", None, "em"), ("vb", FIRM, "map"), ("em", None, "em")]
)
def test_a_result_that_does_not_say_who_gave_its_priors(fitted_by, priors, method):
    result = ppl.fit(ppl.gaussian_mixture(ROWS, 1, priors=priors), fitted_by, **UNCHECKED)
    del result.attrs["users_priors"]
    assert method_of(ppl.model_from(result)) == method


def test_sparse_priors_switch_components_off():
    clusters = ppl.gaussian_mixture(ppl.datasets.faithful(), 5, sparse=True)
    factors = ppl.factor_analysis(ppl.datasets.holzinger(), 5, sparse=True)
    for model, size in (clusters, 2), (factors, 3):
        assert ppl.effective_components(ppl.fit(model, **UNCHECKED)).idxmax() == size
    assert "`sparse=True`" in notes_of(ppl.fit(factors, "em", **UNCHECKED))


def test_a_variance_that_runs_to_an_infinite_density_gets_variational_bayes():
    priors = {"obs_variance": pm.Gamma.dist(2, 2)}
    noise = np.random.default_rng(1).normal(size=(2, 100))
    assert method_of(ppl.structural(noise[0] + noise[1].cumsum(), priors=priors)) == "map"
    level = ppl.fit(ppl.structural(np.diff(noise[0]), priors=priors), **UNCHECKED)
    assert level.attrs["method"] == "vb"
    assert "no finite mode" in notes_of(level)


def test_a_fixed_variable_is_honoured():
    model = pm.do(ppl.gaussian_mixture(ROWS, 1, "diag"), {"means": np.zeros((1, 1))})
    assert method_of(model) == "map"


def test_select_keeps_priors():
    table = ppl.select(ppl.gaussian_mixture, ROWS, [1], priors=FIRM, **QUIET)
    assert abs(mean_of(table.attrs["results"][1])) < 1e-3


@pytest.mark.parametrize("n_rows", [500, 12_000])
def test_streams_keep_priors_also_when_resumed(n_rows):
    rows = np.random.default_rng(2).normal(3, 1, (n_rows, 1))

    def streamed(**options):
        return ppl.fit_stream(ppl.gaussian_mixture, [rows], n_components=1, **UNCHECKED | options)

    plain, firm = streamed(), streamed(priors=FIRM)
    assert [plain.attrs["method"], streamed(resume=plain).attrs["method"]] == ["em", "em"]
    assert max(mean_of(firm), mean_of(streamed(resume=firm))) < 0.1
    assert "ignored the prior of 'means'" in notes_of(streamed(priors=FIRM, method="em"))
