"""Rubin's rules, against hand arithmetic, statsmodels and the coverage benchmark's own pooling."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.imputation.bayes_mi import MI

import pplatent as ppl
from benchmarks import rubin


def tables():
    rng = np.random.default_rng(0)
    return rng.normal(size=(30, 3)) + rng.normal(0, 0.3, (6, 30, 3))


def regression(values):
    frame = pd.DataFrame(values, columns=list("yxz"))
    return sm.OLS(frame["y"], frame[["x", "z"]].assign(one=1.0)).fit()


def test_a_case_worked_by_hand():
    # Between 4/3, within 8/3, so a third of the variance of 4 is from the gaps, and df is 2 * 9.
    found = ppl.pool([1, 2, 3], np.sqrt([1, 3, 4]), ci_prob=0.95).iloc[0]
    expected = {"estimate": 2, "se": 2, "df": 18, "missing_share": 1 / 3, "p_value": 0.3306}
    expected |= {"lower": 2 - 2 * 2.1009, "upper": 2 + 2 * 2.1009}
    assert found.to_dict() == pytest.approx(expected, abs=1e-4)


def test_fits_pool_as_in_statsmodels():
    fits = [regression(values) for values in tables()]
    found = ppl.pool(iter(fits))
    mean, cov, share = MI._combine(
        None, [fit.params.values for fit in fits], [fit.cov_params().values for fit in fits]
    )
    assert list(found.index) == ["x", "z", "one"]
    np.testing.assert_allclose(
        found[["estimate", "se", "missing_share"]].T, [mean, np.sqrt(np.diag(cov)), share]
    )
    backwards = pd.DataFrame([fit.bse[::-1] for fit in fits])
    pd.testing.assert_frame_equal(found, ppl.pool([f.params for f in fits], backwards, df=27))


def test_the_interval_is_the_one_whose_coverage_is_measured():
    slopes, variances = np.transpose([rubin.slope(values) for values in tables()])
    found = ppl.pool(slopes, np.sqrt(variances), df=27, ci_prob=0.95).iloc[0]
    estimate, reach = rubin.pooled(tables())
    np.testing.assert_allclose(found[["lower", "upper"]], [estimate - reach, estimate + reach])


def test_identical_tables_keep_their_normal_interval():
    found = ppl.pool([3, 3], [2, 2], ci_prob=0.95).iloc[0]
    assert found["upper"] == pytest.approx(3 + 2 * 1.959964) and found["missing_share"] == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (([1.0, 2.0],), "pass its estimates and its `standard_errors`"),
        (([],), "at least two"),
        (([1.0], [1.0]), "at least two"),
        (([1, 2, 3], [1, 1]), "the same tables and labels"),
        (([{"a": 1, "b": 1}, {"a": 2}], [{"a": 1, "b": 1}] * 2), "no finite `estimates` for 'b'"),
        (([1, 2], [1, -1]), "must be positive"),
        (({1: 0.5, 2: 0.6}, {1: 0.1, 2: 0.1}), "`estimates` is a dict"),
        (([0.5, 0.6], {1: 0.1, 2: 0.1}), "`standard_errors` is a dict"),
        ([pd.DataFrame([[1, 1.1], [9, 9.1]], ["const", "x"])] * 2, "a row for each table"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ppl.pool(*given)
