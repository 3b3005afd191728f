import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from scipy import stats

import pplatent as ppl
from tests.plots.drawn import TYPES, artist, fitted, parameters, sampled, table


def assert_contour(curve, mean, covariance, mass):
    offsets = curve - mean
    distances = np.einsum("ni,ij,nj->n", offsets, np.linalg.inv(covariance), offsets)
    level = stats.chi2(2).ppf(mass)
    np.testing.assert_allclose(distances, level)
    np.testing.assert_allclose(np.ptp(curve, axis=0) ** 2, 4 * level * np.diag(covariance), 2e-3)


@pytest.mark.parametrize("kind", TYPES)
def test_ellipses_are_contours_of_the_chosen_columns(kind):
    ax = ppl.plots.clusters(sampled(kind), ["c", "a"], mass=0.7, draws=1000)
    _, means, covariances = parameters(sampled(kind), kind)
    means, covariances = means[..., [2, 0]], covariances[..., [2, 0], :][..., [2, 0]]
    for k in range(2):
        bold = artist(ax, f"mean {k}").get_xydata()
        assert_contour(bold, means[:, k].mean(0), covariances[:, k].mean(0), 0.7)
        faint = artist(ax, f"draws {k}").get_segments()
        for curve, mean, covariance in zip(faint, means[:, k], covariances[:, k], strict=True):
            assert_contour(curve, mean, covariance, 0.7)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("c", "a")


def test_colours_and_rings_follow_membership_in_all_columns():
    ax, rows = ppl.plots.clusters(sampled(), ["a", "c"]), table().dropna()
    joint = np.array(
        [
            [w * stats.multivariate_normal(m, c).pdf(rows) for w, m, c in zip(*draw)]
            for draw in zip(*parameters(sampled(), "full"))
        ]
    )
    membership = (joint / joint.sum(axis=1, keepdims=True)).mean(axis=0).T
    colours = [to_rgb(artist(ax, f"mean {k}").get_color()) for k in range(2)]
    dots = artist(ax, "rows")
    np.testing.assert_array_equal(dots.get_offsets(), rows[["a", "c"]])
    np.testing.assert_allclose(dots.get_facecolors()[:, :3], membership @ colours, atol=1e-9)
    ringed = dots.get_edgecolors()[:, 0] < 0.5
    assert 0 < ringed.sum() < len(ringed)
    np.testing.assert_array_equal(ringed, membership.max(axis=1) < 0.9)


def test_rows_with_gaps_are_ticks_or_are_counted():
    ax, data = ppl.plots.clusters(sampled(), ["a", "c"]), table()
    np.testing.assert_array_equal(
        np.array(artist(ax, "only x").get_segments())[:, 0, 0], data.a[4:6]
    )
    np.testing.assert_array_equal(
        np.array(artist(ax, "only y").get_segments())[:, 0, 1], data.c[1:4]
    )
    assert "1 row with neither value" in artist(ax, "caption").get_text()


def test_areas_follow_weights_and_a_point_fit_has_no_draws():
    data = table().dropna()
    weights = np.arange(len(data)) % 4
    ax = ppl.plots.clusters(fitted(data, row_weights=weights))
    areas = artist(ax, "rows").get_sizes()
    np.testing.assert_allclose(areas / areas.min(), weights[weights > 0])
    assert artist(ax, "draws 0") is None


def test_a_long_table_of_many_groups_is_thinned_evenly():
    # The groups take turns, so a stride of 12 rows would show only one.
    groups = np.arange(2401) % 12
    data = 20.0 * groups[:, None] + np.random.default_rng(0).normal(size=(2401, 2))
    ax = ppl.plots.clusters(fitted(data, 12, "spherical"), max_rows=201)
    dots = np.asarray(artist(ax, "rows").get_offsets())
    assert len(dots) == 201
    assert set(np.round(dots[:, 0] / 20)) == set(range(12))
    assert "201 of 2,401 rows" in artist(ax, "caption").get_text()
    assert len({artist(ax, f"mean {k}").get_color() for k in range(12)}) == 12


@pytest.mark.parametrize(
    "labels", [[7, 0, 3], [0.5, 2.0, 1.0], ["a", 1, ("b", 2)], pd.date_range("2020", periods=3)]
)
def test_columns_are_chosen_by_any_kind_of_label(labels):
    data = table().dropna().set_axis(labels, axis=1)
    ax = ppl.plots.clusters(fitted(data), data.columns[[2, 1]])
    np.testing.assert_array_equal(artist(ax, "rows").get_offsets(), data.iloc[:, [2, 1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["a", "z"]}, "no column 'z'.*'a', 'b', 'c'"),
        ({"features": "a"}, "two different columns"),
        ({"features": ["a", "a"]}, "two different columns"),
        ({"features": ["a", "b", "c"]}, "two different columns"),
        ({"mass": 90}, "`mass`"),
        ({"max_rows": 0}, "`max_rows`"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ppl.plots.clusters(sampled(), **options)


def test_one_column_is_sent_to_density():
    with pytest.raises(ValueError, match=r"only 'b'.*density"):
        ppl.plots.clusters(fitted(table()["b"], 1))


def default_view(result):
    ax = ppl.plots.clusters(result)
    return [ax.get_xlabel(), ax.get_ylabel()]


def two_groups(columns, rows=300):
    noise = np.random.default_rng(0).normal(size=(rows, columns))
    return pd.DataFrame(noise).add_prefix("x"), np.arange(rows) % 2


def test_a_wide_table_is_shown_in_the_columns_that_part_its_clusters():
    data, _ = two_groups(40)
    data["x7"] = 1e-3 * (data["x7"] + 8 * (data.index % 3 == 1))
    data["x38"] += 8 * (data.index % 3 == 2)
    data["x20"] *= 1e3
    assert default_view(fitted(data, 3, "diag")) == ["x7", "x38"]


def test_two_columns_that_part_the_clusters_only_together_are_found():
    data, group = two_groups(5)
    data["x4"] = 10 * data["x3"] + 0.4 * data["x4"] + 4 * group
    data["x2"] += 1.5 * group  # the best column by itself
    assert default_view(fitted(data, 2, "tied")) == ["x3", "x4"]


def test_a_column_that_few_rows_have_is_not_chosen():
    data, group = two_groups(4)
    data["x2"] = (data["x2"] + 20 * group).where(data.index < 60)
    data["x3"] += 5 * group
    assert default_view(fitted(data, 2, "diag")) in (["x0", "x3"], ["x1", "x3"])


def test_the_first_two_columns_stay_unless_others_are_clearly_better():
    data, group = two_groups(4)
    data += np.outer(group, [5, 0, 9, 9])
    assert default_view(fitted(data, 2, "diag")) == ["x0", "x1"]
    assert default_view(fitted(data, 1, "diag")) == ["x0", "x1"]
