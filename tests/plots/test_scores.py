import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

import pplatent as ppl
from tests.plots.drawn import artist
from tests.plots.factored import caption, covariances, draws, fitted, sampled, standardised, table


def arrows(ax, count):
    return np.array([artist(ax, f"arrow {at}").xy for at in range(count)])


def stretch(ax):
    return float(caption(ax).split("times ")[1].split()[0].rstrip("."))


def test_scores_and_bars_are_those_of_gaussian_conditioning():
    result, rows = sampled(), table().iloc[1:21]
    means, variances = np.zeros((2, 20, 120, 2))
    for n, row in enumerate(rows.to_numpy()):
        seen = np.isfinite(row)
        loadings = draws(result, "loadings")[:, seen]
        gain = loadings.mT @ np.linalg.inv(covariances(result)[:, seen][:, :, seen])
        means[n] = np.matvec(gain, (row - draws(result, "intercept"))[:, seen])
        variances[n] = 1 - np.einsum("skd,sdk->sk", gain, loadings)
    ax = ppl.plots.scores(result, rows, components=[1, 0])
    np.testing.assert_allclose(artist(ax, "rows").get_offsets(), means.mean(axis=1)[:, ::-1])
    lengths = np.ptp(artist(ax, "bars").get_segments(), axis=1).sum(axis=1).reshape(20, 2)
    sds = np.sqrt(variances.mean(axis=1) + means.var(axis=1))
    np.testing.assert_allclose(lengths, 2 * sds[:, ::-1])


@pytest.mark.parametrize("whiten", [False, True])
def test_a_biplot_of_pca_multiplies_out_to_the_reconstruction(whiten):
    data = table(gaps=False)
    ax, peer = ppl.plots.biplot(ppl.pca(data, 2, whiten), data), PCA(2).fit(data.to_numpy())
    product = np.array(artist(ax, "rows").get_offsets()) @ arrows(ax, 7).T / stretch(ax)
    expected = peer.inverse_transform(peer.transform(data.to_numpy())) - peer.mean_
    np.testing.assert_allclose(product, expected, atol=1e-9)


def test_a_models_arrows_are_its_loadings():
    for result, expected in [
        (sampled(), standardised(sampled())),
        (sampled("ppca"), draws(sampled("ppca"), "loadings")),
    ]:
        ax = ppl.plots.biplot(result)
        np.testing.assert_allclose(arrows(ax, 7) / stretch(ax), expected.mean(axis=0))


@pytest.mark.parametrize("factory", ["factor_analysis", "ppca"])
def test_an_oblique_biplot_shows_the_pattern_and_its_scores(factory):
    result = sampled(factory, rotation="promax")
    ax = ppl.plots.biplot(result)
    pattern = (draws if factory == "ppca" else standardised)(result, "pattern")
    np.testing.assert_allclose(arrows(ax, 7) / stretch(ax), pattern.mean(axis=0))
    np.testing.assert_allclose(artist(ax, "rows").get_offsets(), ppl.latents(result)["scores"][1:])


def test_groups_follow_their_rows_through_shuffling_and_thinning():
    data = table().set_axis([f"row {n}" for n in range(200)])
    result = fitted(data)
    positive = ppl.latents(result)["scores"].to_pandas()[0] > 0
    ax = ppl.plots.scores(result, groups=positive.sample(frac=1, random_state=0), max_rows=50)
    rows, second = artist(ax, "rows"), ax.get_legend().legend_handles[1].get_color()
    coloured = (rows.get_facecolors()[:, :3] == second).all(axis=1)
    np.testing.assert_array_equal(coloured, rows.get_offsets()[:, 0] > 0)
    assert "random 50 of 199 rows" in caption(ax) and "Not drawn: 1 row" in caption(ax)


def test_labels_get_a_legend_and_numbers_a_colour_bar():
    ax = ppl.plots.scores(sampled(), groups=["_a", r"$\frac$", None, "_a"] * 50)
    ax.figure.canvas.draw()
    assert [t.get_text() for t in ax.get_legend().get_texts()] == [r"$\frac$", "_a", "missing"]
    ax = ppl.plots.scores(sampled(), groups=table()["a"])
    assert ax.figure.axes[1].get_ylim() == (table()["a"].min(), table()["a"].max())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": "a"}, "one value for each row"),
        ({"groups": [1, 2]}, "2 values, for 200 rows"),
        ({"groups": pd.Series(0, range(1, 201))}, "`groups` has another index"),
        ({"groups": [str(n) for n in range(200)]}, "too many"),
        ({"data": table().iloc[:1]}, "no row"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ppl.plots.scores(sampled(), **options)


def test_pca_needs_rows_and_at_most_two_components():
    data = table(gaps=False)
    with pytest.raises(ValueError, match="as `data`"):
        ppl.plots.scores(ppl.pca(data, 3))
    with pytest.raises(ValueError, match="one or two"):
        ppl.plots.scores(ppl.pca(data, 3), data, components=[0, 1, 2])
