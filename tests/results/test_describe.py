"""`describe` fits one screen, says what was found, and keeps users' text as text."""

import numpy as np
import pandas as pd
import pytest

import pplatent as ppl
from tests.harness.running import UNCHECKED, fit, reopened, sample
from tests.results.gallery import ALL, ROWS, result_of, with_gaps


def screen(result):
    lines = str(ppl.describe(result)).splitlines()
    assert len(lines) <= 45 and max(map(len, lines)) <= 100
    return " ".join(" ".join(lines).split())


def numbers(cell):
    return [float(part) for part in cell.translate(str.maketrans("", "", "[],")).split()]


@pytest.mark.parametrize("name", ALL)
def test_every_family_fits_one_screen(name):
    text, report = screen(result := result_of(name)), ppl.diagnose(result, warn=False)
    factory = result.attrs["family"].removeprefix("item_")
    assert text.startswith(f"Model {factory} ") and result.attrs["sampler"] in text
    assert f"{len(report.problems)} problem" in text and report.problems[0][:60] in text


def test_a_mixture_shows_its_profiles(penguins_result, tmp_path):
    text = screen(reopened(penguins_result, tmp_path))
    assert "3 components" in text and "344 rows by 4 columns, with 8 cells missing" in text
    assert "4 chains of 1,000 draws" in text and "No problems found" in text
    for result in (penguins_result, result_of("mixed mixture")):
        shown, exact = ppl.describe(result, ci_prob=0.5).table, ppl.profiles(result, ci_prob=0.5)
        np.testing.assert_allclose(
            [numbers(" ".join(row)) for row in shown.values], exact, 5e-3, 5e-3
        )


def test_a_factor_model_shows_its_standardised_pattern():
    result = result_of("factor_analysis")
    shown, exact = ppl.describe(result).table, ppl.factor_table(result).loadings.iloc[:, :6]
    np.testing.assert_allclose([numbers(" ".join(row)) for row in shown.values], exact, atol=5e-3)


def test_other_models_show_their_parameters():
    drawn = result_of("structural")["posterior"]["slope_variance"]
    shown = ppl.describe(result_of("structural")).table.loc["slope_variance"].item()
    np.testing.assert_allclose(numbers(shown), [drawn.mean(), *drawn.quantile([0.055, 0.945])], 0.1)
    plain = result_of("ppca").copy()
    plain.attrs = {}
    assert "A model of your own" in screen(plain) and "loadings[a, 1]" in screen(plain)


def test_a_point_fit_says_that_it_has_no_intervals():
    result = fit(ppl.ppca(with_gaps(ROWS, 0.1, np.random.default_rng(0)), 1), **UNCHECKED)
    text = screen(result)
    assert "Maximum likelihood" in text and "no intervals" in text and "[" not in text
    assert f"BIC {float(result['fit']['bic']):,.1f}" in text


def test_rows_that_the_result_does_not_hold_are_still_counted():
    streamed = ppl.fit_stream(ppl.ppca, [ROWS], n_components=1, **UNCHECKED)
    assert "240 rows by 6 columns" in screen(streamed)
    assert "from 240 rows" in screen(
        fit(ppl.factor_analysis(ROWS.cov(), 1, n_rows=240), **UNCHECKED)
    )


def test_a_large_model_is_cut_and_says_so():
    names = [f"{d} " + "a long question\n\x1b[2J" * 9 for d in range(60)]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 60)), columns=names)
    text = screen(fit(ppl.ppca(table, 30), **UNCHECKED))
    assert "of 30 columns" in text and "of 60 rows" in text and "\x1b" not in text


def test_intervals_give_way_to_sds_where_they_would_not_fit():
    result = sample(ppl.ppca(ROWS / ROWS.std(), 5), draws=10, tune=10, chains=1)
    assert "means and sds" in screen(result) and "[" not in ppl.describe(result).table.to_string()


def test_users_text_is_escaped_in_a_notebook():
    table = ROWS.rename(columns={"a": "<script>x</script>"}) * [1e3, 1, 1, 1, 1, 1]
    result = ppl.relabel(fit(ppl.ppca(table, 1), **UNCHECKED), ["<img src=x> & $"])
    page = ppl.describe(result)._repr_html_()
    assert "<script" not in page and "<img" not in page and "mathjax_ignore" in page
    assert page.count("&lt;script&gt;") == page.count("&lt;img src=x&gt; &amp; $") == 2


def test_regimes_show_their_chance_of_staying():
    result = result_of("hidden_markov")
    shown = [numbers(cell)[0] for cell in ppl.describe(result).table.loc["(chance of staying)"]]
    mean = result["posterior"]["transition"].mean(["chain", "draw"])
    np.testing.assert_allclose(shown, np.diag(mean), atol=5e-3)
