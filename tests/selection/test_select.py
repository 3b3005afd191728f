"""Choosing among models of independent rows, and the table that comes of it."""

import io
import pickle
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture

import pplatent as ppl
from benchmarks import selection as simulated
from pplatent._data.folds import random_folds
from pplatent._data.reading import read_table
from pplatent._selection import criteria
from pplatent._selection.select import _ranked
from tests.harness.planting import planted
from tests.harness.running import QUIET

select = partial(ppl.select, **QUIET)
FAITHFUL = ppl.datasets.faithful()
lenient = pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")


@pytest.mark.parametrize("case", ["gaussian_mixture", "factor_analysis"])
def test_bic_recovers_the_size_in_18_of_20(case):
    assert simulated.recovered(case) >= 18


def test_sizes_go_on_while_the_largest_win():
    centres = 12 * np.indices((3, 3)).reshape(2, -1).T
    rows = np.random.default_rng(0).normal(np.repeat(centres, 25, axis=0))
    kinds = {"covariance_type": ["tied", "spherical"], "fit_options": {"n_init": 4}}
    table = select(ppl.gaussian_mixture, rows, **kinds)
    assert table.index[0] == (9, "tied") and len(table) == len(table.attrs["results"]) == 22


def test_sizes_stop_where_the_factory_does():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 8)) * 2.0 ** np.arange(8)
    table = select(ppl.ppca, rows)
    assert list(table.index) == [7, 6, 5, 4, 3, 2, 1]


@lenient
@pytest.mark.parametrize(("factory", "n_rows"), [(ppl.factor_analysis, 99), (ppl.ppca, 100)])
def test_a_rare_indicator_stays_in_every_fit_that_needs_it(factory, n_rows):
    tests = ppl.datasets.holzinger()[:100].assign(rare=np.arange(100) == 7).astype(float)
    table = select(factory, tests, [1, 2], criterion="heldout", folds=3)
    assert table["rank"].notna().all() and (table["n_rows"] == n_rows).all()


def test_recovery_fails_without_the_penalty():
    with planted(criteria._bic, 'record["bic"].item()', '-2 * record["log_likelihood"].item()'):
        assert simulated.recovered("ppca", runs=2) > 0
    assert simulated.recovered("ppca", runs=2) == 2


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
@lenient
def test_sources_are_counted(criterion):
    data = simulated.sources(np.random.default_rng(0), 2)
    assert select(ppl.ica, data, [1, 2], criterion=criterion, folds=2).index[0] == 2


@pytest.fixture(scope="module")
def grid():
    return select(ppl.gaussian_mixture, FAITHFUL, [1, 2], covariance_type=["diag", "full"])


def test_bic_is_scikit_learns_for_every_combination(grid):
    assert grid.index.names == ["n_components", "covariance_type"]
    assert list(grid.index) == [(2, "full"), (2, "diag"), (1, "full"), (1, "diag")]
    for (count, kind), row in grid.iterrows():
        peer = GaussianMixture(count, covariance_type=kind, tol=1e-10, reg_covar=0, random_state=0)
        assert row["bic"] == pytest.approx(peer.fit(FAITHFUL).bic(FAITHFUL))
        assert grid.attrs["results"][count, kind]["fit"]["bic"] == row["bic"]
    np.testing.assert_allclose(grid["difference"], grid["bic"] - grid["bic"].min())
    assert list(grid["rank"]) == [1, 2, 3, 4] and grid["ok"].all() and "se" not in grid


def test_the_table_survives_pandas(grid):
    best = grid.attrs["results"][grid.index[0]]
    for kept in (grid.copy(), grid.sort_index(), grid.query("ok"), pd.concat([grid[:1], grid[1:]])):
        assert kept.attrs["results"][grid.index[0]] is best
    other = select(ppl.gaussian_mixture, FAITHFUL, 2, covariance_type=["tied"])
    assert len(pd.concat([grid, other])) == 5
    back = pd.read_csv(io.StringIO(grid.to_csv()), index_col=[0, 1])
    pd.testing.assert_series_equal(back["bic"], grid["bic"])
    assert pickle.loads(pickle.dumps(grid)).attrs["results"][2, "full"].equals(best)


def left_out_densities(data, kind):
    """Each row under the Gaussian of most likelihood for the others."""
    rest = [np.delete(data, n, axis=0) for n in range(len(data))]
    keep = np.ones((2, 2)) if kind == "full" else np.eye(2)
    gaussians = [stats.multivariate_normal(r.mean(0), keep * np.cov(r.T, ddof=0)) for r in rest]
    return np.array([gaussian.logpdf(row) for gaussian, row in zip(gaussians, data)])


def check_held_out():
    data, kinds = FAITHFUL.to_numpy()[:8], ["full", "diag"]
    table = select(
        ppl.gaussian_mixture, data, 1, criterion="heldout", folds=8, covariance_type=kinds
    )
    full, diag = (left_out_densities(data, kind) for kind in kinds)
    np.testing.assert_allclose(table["heldout"], [full.sum(), diag.sum()])
    np.testing.assert_allclose(table["se"], np.sqrt(8) * np.std([full, diag], axis=1, ddof=1))
    np.testing.assert_allclose(
        table["difference_se"], [0, np.sqrt(8) * np.std(full - diag, ddof=1)]
    )


def test_held_out_rows_are_scored_by_a_fit_to_the_others():
    check_held_out()
    with planted(random_folds, "weights - part", "weights"):
        check_held_out()
    with planted(_ranked, "score.error_against(best)", "score.se"):
        check_held_out()


@pytest.mark.parametrize("weights", [None, [3, 1, 0, 400, 1, 1], [0.5, 1, 0, 2.5, 1, 1]])
def test_folds_share_out_each_rows_weight(weights):
    table = read_table([1, 2, 3, 4, 5, np.nan], weights)
    fitted, scored = np.swapaxes(random_folds(table, 3, np.random.default_rng(0)), 0, 1)
    wanted = table.weights * [1, 1, 1, 1, 1, 0]
    np.testing.assert_array_equal(scored.sum(axis=0), wanted)
    np.testing.assert_array_equal(fitted + scored, [wanted] * 3)
    assert scored.any(axis=1).all()
    assert np.count_nonzero(scored[:, 3]) == (3 if wanted[3] == 400 else 1)


@pytest.mark.parametrize("criterion", ["bic", "heldout", "loo"])
def test_counted_rows_score_as_repeated_ones(criterion):
    rows, counts = FAITHFUL[:12], np.arange(12) * 10
    counted, repeated = (
        select(ppl.gaussian_mixture, data, 1, criterion=criterion, folds=10, **more).iloc[0]
        for data, more in [
            (rows, {"row_weights": list(counts)}),
            (rows.loc[rows.index.repeat(counts)], {}),
        ]
    )
    assert counted["n_rows"] == repeated["n_rows"] == 660
    # Holding out all of a row's copies at once would cost hundreds of nats.
    assert counted[criterion] == pytest.approx(
        repeated[criterion], abs=1e-6 if criterion == "bic" else 5
    )
    assert counted.get("se", 0) == pytest.approx(repeated.get("se", 0), rel=0.05)


def test_loo_is_arvizs():
    data = FAITHFUL.mask(np.random.default_rng(0).random(FAITHFUL.shape) < 0.1)
    table = select(ppl.gaussian_mixture, data, [1, 2], criterion="loo", fit_options={"draws": 500})
    theirs = az.compare({str(k): v for k, v in table.attrs["results"].items()}, round_to="none")
    assert list(table.index) == [2, 1] and table["converged"].all()
    size = table["n_rows"].iloc[0]
    theirs["dse"] *= np.sqrt(size / (size - 1))  # ArviZ divides by N here, but by N - 1 in `se`
    for ours, name in {"loo": "elpd", "se": "se", "difference_se": "dse"}.items():
        np.testing.assert_allclose(table[ours], theirs[name], rtol=1e-6)


def test_loo_reports_an_outlier_and_short_chains():
    data = np.r_[np.random.default_rng(0).normal(size=20), 60]
    with pytest.warns(ppl.DiagnosticWarning):
        table = select(ppl.gaussian_mixture, data, 1, criterion="loo", fit_options={"draws": 50})
    assert "LOO is unreliable for 1 row" in table["remark"][1] and not table["converged"][1]


@pytest.mark.filterwarnings("error::pplatent.DiagnosticWarning")
@pytest.mark.parametrize(
    ("factory", "simulate"),
    [(ppl.gaussian_mixture, simulated.clusters), (ppl.factor_analysis, simulated.factors)],
)
def test_the_elbo_is_the_fits_and_narrow_intervals_are_no_fault_in_it(factory, simulate):
    table = select(factory, simulate(np.random.default_rng(0), 2), [1, 2, 3], criterion="elbo")
    assert table.index[0] == 2 and table["ok"][2] and "se" not in table
    assert table["elbo"].is_monotonic_decreasing
    for count, result in table.attrs["results"].items():
        assert table["elbo"][count] == result["fit"]["elbo"] < result["fit"]["log_likelihood"]


def test_held_out_rows_are_scored_by_other_methods_too():
    data = FAITHFUL[:150]
    call = partial(select, ppl.gaussian_mixture, data, 2, criterion="heldout", folds=2)
    scores = [call(fit_options={"method": m})["heldout"].item() for m in ("em", "map", "vb")]
    assert len(set(scores)) == 3 and np.ptp(scores) < 0.02 * abs(scores[0])


def test_failed_candidates_stay_in_the_table():
    with pytest.warns(ppl.DiagnosticWarning, match="4, 5, 6 failed"):
        table = select(ppl.ppca, ppl.datasets.iris().iloc[:, :4])
    assert list(table.index) == [3, 2, 1, 4, 5, 6] and table.index.name == "n_components"
    assert table.loc[4:, ["rank", "bic"]].isna().all(axis=None) and not table.loc[4:, "ok"].any()
    assert "below the number of columns" in table["remark"][4]
    assert set(table.attrs["results"]) == {1, 2, 3}


@pytest.mark.parametrize("criterion", ["bic", "heldout"])
def test_unconverged_candidates_are_ranked_and_flagged(criterion):
    options = {"criterion": criterion, "folds": 2, "fit_options": {"max_iter": 4, "n_init": 1}}
    with pytest.warns(ppl.DiagnosticWarning) as caught:
        table = select(ppl.gaussian_mixture, FAITHFUL, [1, 3], **options)
    assert list(table["converged"]) == [False, True] and "max_iter" in table["remark"][3]
    assert ("fold 2" in table["remark"][3]) == (criterion == "heldout")
    first, second = (str(warning.message) for warning in caught)
    assert "3 did not converge" in first and "The best candidate, 3, is in doubt" in second


def test_a_factory_of_ones_own_and_a_seed():
    def either(data, kind, n_components):
        return getattr(ppl, kind)(data, n_components)

    call = partial(select, either, ppl.datasets.holzinger(), np.array([3]), criterion="heldout")
    first, again = (call(kind=("ppca", "factor_analysis"), folds=2) for _ in range(2))
    assert first.index[0] == (3, "factor_analysis")
    pd.testing.assert_frame_equal(first, again)


def standardised(data, n_components):
    return ppl.gaussian_mixture((data - data.mean()) / data.std(), n_components)


def weighted(data, n_components):
    return ppl.gaussian_mixture(data, n_components, row_weights=np.full(len(data), 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"factory": "ppca"}, "the function itself"),
        ({"factory": lambda data, n_components: None}, "must return the model"),
        ({"factory": lambda d, n_components: ppl.ppca(d * n_components, 1)}, "different data"),
        ({"factory": standardised, "criterion": "heldout"}, "Transform the data before"),
        ({"factory": weighted, "criterion": "heldout"}, "must take 'row_weights'"),
        ({"factory": ppl.structural}, "unexpected keyword argument 'n_components'"),
        ({"factory": ppl.structural, "n_components": None}, "no size to range over"),
        ({"factory": ppl.state_space, "n_states": 2}, "only one of them"),
        ({"data": FAITHFUL.assign(name="x")}, "Column 'name' holds text"),
        ({"n_components": []}, "is empty"),
        ({"n_components": range(3)}, "at least 1, not 0"),
        ({"n_components": [2, 2]}, "listed twice"),
        ({"n_components": range(1, 10**20)}, "past the limit"),
        ({"covariance": "full"}, "the factory takes 'n_components', 'covariance_type'"),
        ({"criterion": ["bic", "loo"]}, "must be one of"),
        ({"criterion": "heldout", "folds": 1}, "`folds`"),
        ({"criterion": "heldout", "folds": 273}, "only 272 rows"),
        ({"fit_options": {"method": "vb"}}, "takes the method 'auto', 'em', 'map'"),
        ({"fit_options": {"random_seed": 1}}, "sets itself"),
        ({"fit_options": {"max_iter": 0}}, "`max_iter`"),
    ],
)
def test_bad_input_is_named(change, message):
    given = {"factory": ppl.gaussian_mixture, "data": FAITHFUL, "n_components": [1, 2]}
    with pytest.raises((TypeError, ValueError), match=message):
        select(**given | change)


@pytest.mark.parametrize(
    ("sizes", "note"),
    [
        ([1, 2], "A larger size may be better: widen the range."),
        (range(2, 4), "A smaller size may be better: widen the range."),
        ([3, 2, 1], ""),
        (2, ""),
    ],
)
def test_a_winner_at_the_edge_of_the_given_sizes_gets_a_note(sizes, note):
    table = select(ppl.gaussian_mixture, FAITHFUL, sizes, covariance_type=["full"])
    assert table.index[0] == (2, "full") and table["ok"].all()
    assert list(table["remark"]) == [note] + [""] * (len(table) - 1)


def test_an_edge_that_cannot_be_passed_gets_no_note():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    least = select(ppl.gaussian_mixture, rows, [1, 2])
    most = select(ppl.ppca, rows * [1, 4, 16], [1, 2])
    assert (least.index[0], most.index[0]) == (1, 2)
    assert least["remark"][1] == most["remark"][2] == ""


def test_the_edge_of_another_range_is_named():
    def scaled(data, extra):
        return ppl.gaussian_mixture(data, 1 + extra)

    table = select(scaled, FAITHFUL, extra=range(2))
    assert table["remark"][1] == "A larger `extra` may be better: widen the range."
