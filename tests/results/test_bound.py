"""The ELBO and its gap, against SciPy's densities, quadrature and dense conditioning."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pplatent as ppl
from pplatent._families.factor.score_posterior import ScorePosterior
from pplatent._families.mixture.label_posterior import LabelPosterior
from tests.harness.planting import planted
from tests.harness.running import fit, reopened

N, D, K = 14, 4, 2
WEIGHTS = np.r_[0, 2.5, 3, np.ones(N - 3)]


def table(scale=1.0):
    rng = np.random.default_rng(0)
    values = scale * rng.normal(size=(N, D))
    values[rng.random((N, D)) < 0.2] = values[5] = np.nan
    return pd.DataFrame(values, [f"r{n}" for n in range(N)], list("abcd"))


def matrices(rng, count, size):
    roots = rng.normal(size=(count, size, size))
    return roots @ roots.mT / size + 0.2 * np.eye(size)


def mixture(kind="full", scale=1.0):
    """The model, its parameters, and the components' dense covariances."""
    rng = np.random.default_rng(1)
    full = scale**2 * matrices(rng, K, D)
    diag = np.diagonal(full, axis1=1, axis2=2)
    given, dense = {
        "full": (full, full),
        "tied": (full[0], full[[0, 0]]),
        "diag": (diag, diag[..., None] * np.eye(D)),
        "spherical": (diag[:, 0], diag[:, :1, None] * np.eye(D)),
    }[kind]
    values = {"weights": [0.3, 0.7], "means": scale * rng.normal(size=(K, D)), "covariances": given}
    return ppl.gaussian_mixture(table(scale), K, kind, row_weights=WEIGHTS), values, dense


def factors(factory=ppl.factor_analysis):
    rng = np.random.default_rng(2)
    noise = 0.4 if factory is ppl.ppca else rng.uniform(0.2, 1, D)
    values = {"intercept": rng.normal(size=D), "loadings": rng.normal(size=(D, K))}
    return factory(table(), K, row_weights=WEIGHTS), values | {"noise_variance": noise}


def check_against(split, expected, entropy, kl, density):
    rows = {"elbo": expected + entropy, "kl": kl, "log_likelihood": density}
    for name, wanted in rows.items():
        np.testing.assert_allclose(split[f"row_{name}"], wanted, atol=1e-9)
    for name, wanted in (rows | {"expected_log_joint": expected, "entropy": entropy}).items():
        assert split[name].item() == pytest.approx(WEIGHTS @ wanted)
    assert (split["elbo"] + split["kl"]).item() == pytest.approx(split["log_likelihood"].item())
    assert split["kl"] > 1


def check_mixture(kind="full", scale=1.0):
    model, values, dense = mixture(kind, scale)
    q, joint = np.random.default_rng(3).dirichlet(np.ones(K), N), np.log([values["weights"]] * N)
    for (n, row), k in itertools.product(enumerate(table(scale).to_numpy()), range(K)):
        if (seen := ~np.isnan(row)).any():
            mean, cov = values["means"][k, seen], dense[k][np.ix_(seen, seen)]
            joint[n, k] += stats.multivariate_normal.logpdf(row[seen], mean, cov)
    exact, split = special.softmax(joint, axis=1), ppl.elbo(model, q, parameters=values)
    terms = (q * joint).sum(axis=1), stats.entropy(q, axis=1), stats.entropy(q, exact, axis=1)
    check_against(split, *terms, special.logsumexp(joint, axis=1))
    np.testing.assert_allclose(ppl.e_step(model, parameters=values)["membership"], exact)
    return split


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
def test_a_mixtures_terms_are_scipys(kind):
    check_mixture(kind)


def test_a_positive_log_likelihood_is_bounded_all_the_same():
    split = check_mixture(scale=1e-4)
    assert 0 < split["elbo"] < split["log_likelihood"]


def check_factors(factory=ppl.factor_analysis):
    (model, values), rng = factors(factory), np.random.default_rng(4)
    means, covs = rng.normal(size=(N, K)), matrices(rng, N, K)
    exact, terms = ppl.e_step(model, parameters=values), []
    # These points integrate any quadratic exactly against a standard Gaussian.
    points = np.sqrt(K) * np.vstack([np.eye(K), -np.eye(K)])
    for n, row in enumerate(table().to_numpy()):
        seen = ~np.isnan(row)
        w, error = values["loadings"][seen], (row - values["intercept"])[seen]
        noise = np.broadcast_to(values["noise_variance"], D)[seen]
        marginal = w @ w.T + np.diag(noise)
        gain = np.linalg.solve(marginal, w).T
        posterior = stats.multivariate_normal(gain @ error, np.eye(K) - gain @ w)
        np.testing.assert_allclose(exact["scores"][n], posterior.mean, atol=1e-12)
        np.testing.assert_allclose(exact["scores_cov"][n], posterior.cov, atol=1e-12)
        q = stats.multivariate_normal(means[n], covs[n])
        z = means[n] + points @ np.linalg.cholesky(covs[n]).T
        joint = stats.norm.logpdf(error, z @ w.T, noise**0.5).sum(1) + stats.norm.logpdf(z).sum(1)
        density = stats.multivariate_normal.logpdf(error, cov=marginal) if seen.any() else 0
        terms.append(
            [joint.mean(), q.entropy(), (q.logpdf(z) - posterior.logpdf(z)).mean(), density]
        )
    check_against(ppl.elbo(model, (means, covs), parameters=values), *np.transpose(terms))


@pytest.mark.parametrize("factory", [ppl.ppca, ppl.factor_analysis])
def test_a_factor_models_terms_match_dense_conditioning(factory):
    check_factors(factory)


def test_planted_bugs_are_noticed():
    with planted(LabelPosterior.terms, "log_q - self._log_posterior", "-self._log_posterior"):
        check_mixture()
    with planted(ScorePosterior.terms, "_squares(mean) + _squares(root)", "_squares(mean)"):
        check_factors()


@pytest.mark.parametrize("build", [mixture, factors])
def test_the_e_step_closes_the_gap(build):
    model, values = build()[:2]
    split = ppl.elbo(model, ppl.e_step(model, parameters=values), parameters=values)
    assert 0 <= split["kl"] < 1e-12
    assert split["elbo"].item() == pytest.approx(split["log_likelihood"].item(), abs=1e-10)


def test_the_identity_survives_a_tiny_noise_and_an_impossible_component():
    model, values = factors()
    values["noise_variance"][0] = 1e-10
    split = ppl.elbo(model, ppl.e_step(model, parameters=values), parameters=values)
    assert split["elbo"].item() == pytest.approx(split["log_likelihood"].item(), abs=1e-4)
    model, values, _ = mixture()
    labels, values["weights"] = np.r_[1, np.zeros(N - 1)], [1, 0]
    assert ppl.elbo(model, labels, parameters=values)["kl"] == 0  # the first row has no weight
    split = ppl.elbo(model, labels[::-1], parameters=values)
    assert (split["elbo"], split["kl"]) == (-np.inf, np.inf) and np.isfinite(
        split["log_likelihood"]
    )


def test_a_saved_fit_serves_with_its_latents_new_rows_and_other_parameters(tmp_path):
    data = ppl.datasets.faithful()
    result = reopened(fit(ppl.gaussian_mixture(data, 2)), tmp_path)
    split = ppl.elbo(result, ppl.latents(result))
    assert split["elbo"].item() == pytest.approx(result["fit"]["log_likelihood"].item())
    rows = data.iloc[[7, 3], ::-1]
    some = ppl.elbo(result, ppl.e_step(result, data=rows), data=rows)
    xr.testing.assert_allclose(some["row_elbo"], split["row_elbo"].sel(obs=[7, 3]))
    moved = ppl.elbo(result, ppl.latents(result), parameters={"weights": [0.5, 0.5]})
    assert moved["elbo"] < moved["log_likelihood"] < split["elbo"]
    assert ppl.elbo(result, ppl.kmeans(data, 2, random_seed=0))["entropy"] == 0


def test_draws_need_one_to_be_chosen(penguins_result):
    with pytest.raises(ValueError, match="4,000 draws: choose one"):
        ppl.e_step(penguins_result)
    one = penguins_result.isel(chain=[0], draw=[0])
    xr.testing.assert_allclose(ppl.e_step(one), ppl.latents(one))
    mean = penguins_result["posterior"].mean(["chain", "draw"])
    assert ppl.elbo(penguins_result, ppl.latents(one), parameters=mean)["kl"] > 0


def test_every_form_of_q_gives_the_same():
    model, values, _ = mixture()
    q = pd.DataFrame(np.eye(K)[np.arange(N) % 3 % 2], table().index, ["short", "long"])
    labelled = xr.DataArray(q.to_numpy(), {"obs": list(q.index), "component": [0, 1]})
    forms = [q.to_numpy(), q[::-1], labelled.T[::-1], q["long"][::-1], q["long"].tolist()]
    assert len({ppl.elbo(model, form, parameters=values)["elbo"].item() for form in forms}) == 1
    model, values = factors()
    means, sd = np.random.default_rng(0).normal(size=(N, K)), np.array([0.5, 2])
    forms = [
        (means, np.diag(sd**2)),
        (pd.DataFrame(means, table().index)[::-1], [np.diag(sd**2)] * N),
        {"scores": means, "scores_sd": sd},
        {"scores": means, "scores_sd": [sd] * N},
    ]
    assert len({ppl.elbo(model, form, parameters=values)["elbo"].item() for form in forms}) == 1


def test_fixed_and_labelled_parameters_are_honoured():
    model, values, _ = mixture()
    wanted = ppl.e_step(model, parameters=values)
    fixed = pm.do(model, {"weights": np.array(values.pop("weights"))})
    values["means"] = pd.DataFrame(values["means"], columns=list("abcd"))[list("dcba")]
    xr.testing.assert_allclose(ppl.e_step(fixed, parameters=values), wanted)


EVEN, ZEROS = np.full((N, K), 0.5), np.zeros((N, K))


@pytest.mark.parametrize(
    ("build", "q", "change", "message"),
    [
        (mixture, EVEN[1:], {}, r"shape \(14, 2\)"),
        (mixture, EVEN * 1.01, {}, "does not sum to 1 across a row, first in row 'r0'"),
        (mixture, EVEN + [1, -1], {}, "negative"),
        (mixture, EVEN * np.nan, {}, "NaN"),
        (mixture, pd.DataFrame(EVEN), {}, "other labels along 'obs'"),
        (mixture, np.arange(N), {}, "from 0 to 1, first in row 'r2'"),
        (mixture, {"scores": EVEN}, {}, "'membership' or 'labels'"),
        (mixture, "uniform", {}, "array of numbers"),
        (mixture, EVEN, {"weights": [0.5, 0.6]}, "sum to 1, not 1.1"),
        (mixture, EVEN, {"mean": 0}, "names 'mean'"),
        (mixture, EVEN, {"means": np.zeros(D)}, r"'means' must have the shape \(2, 4\)"),
        (mixture, EVEN, {"covariances": [np.eye(D), np.ones((D, D))]}, "definite.*component 1"),
        (mixture, EVEN, {"covariances": [np.tri(D)] * 2}, "not symmetric"),
        (factors, ZEROS, {}, "must be a pair"),
        (factors, {"scores": ZEROS}, {}, "either"),
        (factors, (ZEROS, np.zeros((K, K))), {}, "not positive definite"),
        (factors, {"scores": ZEROS, "scores_sd": ZEROS}, {}, "not positive, first in row 'r0'"),
        (factors, (ZEROS, np.eye(K)), {"noise_variance": [1, 0, 1, 1]}, "feature 'b'"),
    ],
)
def test_bad_input_is_named(build, q, change, message):
    model, values = build()[:2]
    with pytest.raises((TypeError, ValueError), match=message):
        ppl.elbo(model, q, parameters=values | change)


def test_other_subjects_are_refused():
    model, values, _ = mixture()
    with pytest.raises(ValueError, match="No single value of 'weights', 'means', 'covariances'"):
        ppl.e_step(model)
    with pytest.raises(TypeError, match="not DataFrame"):
        ppl.e_step(table())
    with pytest.raises(ValueError, match="not this model"):
        ppl.e_step(ppl.structural(ppl.datasets.nile()))
    with ppl.gaussian_mixture(table(), K, explicit_latents=True) as model:
        pm.Potential("known", -1.0 * model["labels"][0])
    with pytest.raises(ValueError, match="added depend on 'labels'"):
        ppl.e_step(model, parameters=values)
