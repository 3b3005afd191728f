"""Maxima that other tools found, and the tables and checks that go with latent classes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pplatent as ppl
from pplatent._data.repeats import condensed
from pplatent._families.mixture import identification
from pplatent._targets.target import Target
from tests.harness import variational
from tests.harness.agreement import assert_agree
from tests.harness.running import QUIET, UNCHECKED, draws_of, fit, reopened, sample

DATA = Path(__file__).parents[2] / "data"
REFERENCE = json.loads((DATA / "mixtures.json").read_text(encoding="utf-8"))


def model_of(name):
    case = REFERENCE[name]
    if "patterns" in case:
        rows = [list(map(int, key)) for key, n in case["patterns"].items() for _ in range(n)]
        return ppl.mixture(rows, case["k"])
    if "election" in name:
        votes = ppl.datasets.election()
        if "covariate" in case:
            return ppl.mixture(votes.dropna(subset="party"), 3, covariates="party")
        return ppl.mixture(votes.drop(columns="party"), 3)
    if "earthquakes" in name:
        return ppl.mixture(ppl.datasets.earthquakes(), case["k"], "poisson")
    dropped, kind, form = {
        "carcinoma.csv": ([], None, "full"),
        "penguins_mixed.csv": ("species", None, "diag"),
        "ais.csv": ("sex", "student_t", "full"),
    }[case["data"]]
    return ppl.mixture(
        pd.read_csv(DATA / case["data"]).drop(columns=dropped), case["k"], kind, form
    )


@pytest.mark.parametrize("name", REFERENCE)
def test_the_default_fit_is_the_reference_maximum(name):
    case, result = REFERENCE[name], fit(model_of(name))
    assert result["fit"]["log_likelihood"] == pytest.approx(case["loglik"], abs=1e-4)
    assert result["fit"]["n_parameters"] == case.get("n_parameters", 11)
    sizes = ppl.profiles(result).xs("mean", axis=1, level=1).iloc[0].to_numpy()
    theirs = np.array(case.get("weights") or case["mean_weights"])
    order = np.argsort(sizes)[np.argsort(np.argsort(theirs))]
    np.testing.assert_allclose(sizes[order], theirs, atol=2e-3)
    ours = {
        n: values[0][order] if values[0].ndim else values[0]
        for n, values in draws_of(result).items()
    }
    if "patterns" in case:
        np.testing.assert_allclose(
            ours["probabilities"][:, 1::2], case["item_probabilities"], atol=2e-3
        )
        return
    if "item_probabilities" in case:
        np.testing.assert_allclose(
            ours["probabilities"], np.hstack(case["item_probabilities"]), atol=1e-3
        )
    if "coefficients" in case:
        np.testing.assert_allclose(
            ours["coefficients"] - ours["coefficients"][0], case["coefficients"], atol=1e-3
        )
    pairs = {"means": "means", "variances": "covariances", "rates": "rates", "locations": "means"}
    for key, own in (pairs | {"scales": "covariances", "df": "df"}).items():
        if key in case:
            np.testing.assert_allclose(np.squeeze(ours[own]), case[key], rtol=2e-3)
    membership = ppl.latents(result, progressbar=False)["membership"].values[:, order]
    np.testing.assert_allclose(membership[case["rows"]], case["membership"], atol=2e-3)
    np.testing.assert_allclose(np.bincount(membership.argmax(axis=1)), case["counts"])


def answers(size=600, n_items=6, seed=0):
    """Three classes, and their chances of each yes."""
    rng = np.random.default_rng(seed)
    chances = np.array([[0.9] * 6, [0.1] * 6, [0.9] * 3 + [0.1] * 3])[:, :n_items]
    cells = rng.random((size, n_items)) < chances[rng.integers(3, size=size)]
    return pd.DataFrame(cells, columns=list("abcdef")[:n_items])


def test_repeated_rows_are_condensed_and_keep_their_own_answers():
    frame = answers().astype("boolean")
    frame.iloc[::50, 1] = pd.NA
    model = ppl.mixture(frame, 3)
    family = Target(model).family
    short = condensed(family.table)
    assert len(family._tiles[0].source) == len(short.values) == len(frame.drop_duplicates())
    result, counted = sample(model, "gibbs", thin=3), frame.value_counts(dropna=False).reset_index()
    weighted = ppl.mixture(counted.drop(columns="count"), 3, row_weights=counted["count"])
    assert_agree(result, sample(weighted, "nuts"))
    point = fit(model)
    assert point["fit"]["log_likelihood"] == pytest.approx(ppl.log_density(point, **QUIET).sum())


def test_the_elbo_of_latent_classes_is_that_of_scipys_factors():
    frame, rng = answers(25, 4), np.random.default_rng(0)
    approximation, q, elbo = variational.best_q(ppl.mixture(frame, 2))
    named, cells = approximation.layout.split(q), frame.to_numpy()[:, None]
    weights = stats.dirichlet(named["weights"])
    items = stats.beta(named["probabilities"][:, 1::2], named["probabilities"][:, ::2])
    yes = items.rvs((20_000, 2, 4), rng)
    logs = np.where(cells, np.log(yes).mean(axis=0), np.log1p(-yes).mean(axis=0)).sum(axis=2)
    logs += np.log(weights.rvs(20_000, rng)).mean(axis=0)
    expected = special.logsumexp(logs, axis=1).sum() + weights.entropy() + items.entropy().sum()
    assert elbo == pytest.approx(expected, abs=0.3)
    variational.assert_steps_climb(approximation, approximation.draw(q, 1, rng)[0][0])


@pytest.mark.parametrize("kind", ["categorical", "student_t", "negative_binomial"])
def test_a_sparse_prior_empties_the_spare_classes(kind):
    rng, labels = np.random.default_rng(0), np.arange(600) % 3
    frames = {
        "categorical": answers(),
        "student_t": 8 * np.eye(3)[labels, :2] + rng.standard_t(5, (600, 2)),
        "negative_binomial": rng.negative_binomial(8, 8 / (8 + 2 + 30 * np.eye(3)[labels])),
    }
    result = ppl.fit(ppl.mixture(frames[kind], 6, kind, sparse=True), **UNCHECKED)
    assert result.attrs["method"] == "vb" and result["fit"]["converged"]
    assert ppl.effective_components(result).idxmax() == 3


def test_profiles_hold_the_draws_summaries_under_their_labels(tmp_path):
    frame = pd.read_csv(DATA / "penguins_mixed.csv")[["island", "body_mass_g", "sex"]]
    result = reopened(sample(ppl.mixture(frame, 2), "gibbs", draws=100), tmp_path)
    table, posterior = ppl.profiles(result, ci_prob=0.5), result["posterior"]
    assert list(table.index[:6]) == [
        ("component size", ""),
        *(("island", name) for name in ("Biscoe", "Dream", "Torgersen")),
        ("body_mass_g", ""),
        ("sex", "female"),
    ]
    dream = posterior["probabilities"].sel(component=1, category="island=Dream")
    np.testing.assert_allclose(
        table[1].loc["island", "Dream"], [dream.mean(), *dream.quantile([0.25, 0.75])]
    )
    assert table[0, "mean"]["body_mass_g", ""] == pytest.approx(posterior["means"][:, :, 0].mean())


def test_select_gives_the_entropy_and_icl_of_the_memberships():
    table = ppl.select(ppl.mixture, answers(), [1, 2, 3], criterion="icl", **QUIET)
    for count in 2, 3:
        result = table.attrs["results"][count]
        total = stats.entropy(ppl.latents(result, **QUIET)["membership"], axis=1).sum()
        assert table["icl"][count] == pytest.approx(result["fit"]["bic"] + 2 * total)
        assert table["entropy"][count] == pytest.approx(1 - total / (600 * np.log(count)))
    assert table["icl"].is_monotonic_increasing and table["entropy"][1] == 1
    with pytest.raises(ValueError, match="is for mixtures"):
        ppl.select(ppl.ppca, ppl.datasets.holzinger(), [1], criterion="icl")


def test_with_one_class_a_bivariate_residual_is_pearsons_test():
    frame = ppl.datasets.election().iloc[:, :3].dropna()
    found = ppl.bivariate_residuals(fit(ppl.mixture(frame, 1))).loc["gore_moral", "gore_caring"]
    exact = stats.chi2_contingency(pd.crosstab(frame["gore_moral"], frame["gore_caring"]))
    np.testing.assert_allclose(found[["chi_square", "df"]], [exact.statistic, exact.dof])


def test_local_dependence_is_noted_only_where_it_was_planted():
    rng, frame = np.random.default_rng(0), answers(1500)
    frame["x"] = rng.normal(size=1500)
    frame = frame.astype(dict.fromkeys("abcdef", "boolean")).mask(rng.random(frame.shape) < 0.05)
    sound = fit(ppl.mixture(frame, 3))
    assert not any("closely related" in text for text in ppl.diagnose(sound).notes)
    tied = fit(ppl.mixture(frame.assign(x=frame["x"] + 1.2 * frame["e"].astype(float)), 3))
    assert ppl.bivariate_residuals(tied).index[0] == ("e", "x")
    assert any("most of all 'e', 'x'" in text for text in ppl.diagnose(tied).notes)


@pytest.mark.parametrize(
    ("n_items", "count", "covariate", "lacking"),
    # Goodman's four items pass the count of cells, and still do not identify three classes.
    [(3, 2, False, 0), (4, 3, False, 1), (5, 3, False, 0), (2, 2, False, 2), (2, 2, True, 0)],
)
def test_classes_that_are_not_identified_are_found(n_items, count, covariate, lacking):
    ages = np.random.default_rng(0).normal(size=600) if covariate else None
    family = Target(ppl.mixture(answers(600, n_items), count, covariates=ages)).family
    texts = [finding.text for finding in identification.findings(family)]
    assert [f"in {lacking} direction" in text for text in texts] == [True] * bool(lacking)


@pytest.mark.parametrize("size", [3, 10, 1000])
def test_wild_rows_leave_students_t_its_three_species(size):
    penguins, rng = ppl.datasets.penguins().dropna(), np.random.default_rng(0)
    cells, wild = penguins.drop(columns="species").to_numpy(copy=True), rng.choice(342, 7, False)
    cells[wild, rng.integers(4, size=7)] *= float(size) ** rng.choice([-1, 1], 7)
    model = ppl.mixture(cells, 3, "student_t")
    for result in fit(model), ppl.sample(model, **QUIET):
        labels = ppl.latents(result, **QUIET)["membership"].argmax("component").values
        counts = pd.crosstab(penguins["species"].to_numpy(), labels)
        assert counts.max(axis=1).sum() > 0.95 * len(cells) and counts.idxmax(axis=1).is_unique


def test_gaussian_columns_may_stand_beside_heavy_tailed_ones():
    penguins = ppl.datasets.penguins().drop(columns="species").dropna()
    model = ppl.mixture(penguins, 2, {"body_mass_g": "student_t"})
    result = ppl.sample(model, **QUIET)
    assert result["posterior"]["locations"].dims[2:] == ("component", "heavy_tailed")
    assert result["posterior"].sizes["continuous"] == 3
    assert_agree(result, sample(model, "nuts"))


def test_text_in_a_gaussian_mixture_points_to_mixture():
    with pytest.raises(ValueError, match=r"'species'.*use `mixture`"):
        ppl.gaussian_mixture(ppl.datasets.penguins(), 3)


def test_ratings_that_are_partly_text_are_refused():
    frame = ppl.datasets.bfi()[["A1", "A2", "A3"]].dropna().astype(int).astype(object)
    with pytest.raises(ValueError, match="'A1' holds '2' both as text"):
        ppl.mixture(frame.replace({"A1": {1: "2"}}), 2, "categorical")
    with pytest.raises(ValueError, match=r"'A1'.*'\.'"):
        ppl.mixture(frame.replace({"A1": {1: "."}}).astype({"A1": str}), 2)


def test_ratings_are_imputed_on_their_own_scale():
    frame = ppl.datasets.bfi()[["A1", "A2", "A3"]].iloc[:400]
    result = fit(ppl.mixture(frame, 1, "categorical"))
    cells, seen = (
        ppl.impute(result, [2, None, 6], ci_prob=0.5, **QUIET).isel(obs=0),
        frame["A2"].dropna(),
    )
    np.testing.assert_allclose(cells["mean"], [2, seen.mean(), 6])
    np.testing.assert_allclose(cells["sd"], [0, seen.std(ddof=0), 0])
    np.testing.assert_array_equal(
        [cells["lower"][1], cells["upper"][1]], seen.quantile([0.25, 0.75])
    )


def test_residuals_do_not_grow_with_the_scale_of_survey_weights():
    weights = np.random.default_rng(0).uniform(0.5, 2, 600)
    fits = (fit(ppl.mixture(answers(), 2, row_weights=size * weights)) for size in (1, 3000))
    np.testing.assert_allclose(
        *(ppl.bivariate_residuals(own)["residual"] for own in fits), 0.02, 0.01
    )
