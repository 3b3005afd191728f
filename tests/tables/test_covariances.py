"""A correlation or covariance matrix is not taken for a table of observations."""

import numpy as np
import pytest

import pplatent as ppl
from pplatent._data.reading import read_table

TESTS = ppl.datasets.holzinger()
MATRIX = TESTS.corr()


@pytest.mark.parametrize(
    "factory",
    [
        ppl.factor_analysis,
        ppl.ppca,
        ppl.pca,
        ppl.gaussian_mixture,
        ppl.kmeans,
        ppl.ica,
        ppl.neural_latent,
        ppl.dynamic_factor,
    ],
)
def test_every_factory_refuses_it(factory):
    with pytest.raises(ValueError, match="`data` is a correlation matrix, whose 9 rows"):
        factory(MATRIX.to_numpy(), 2)


@pytest.mark.parametrize(
    ("matrix", "kind"),
    [
        (MATRIX.round(2), "correlation"),
        (MATRIX.where(np.tri(9, dtype=bool)), "correlation"),
        (np.triu(MATRIX), "correlation"),
        (MATRIX.iloc[::-1], "correlation"),
        (MATRIX[["x4", "x1", "x2", "x9"]], "correlation"),
        ((TESTS * 10.0 ** np.arange(9)).cov(), "covariance"),
    ],
    ids=["rounded", "lower", "upper", "reordered", "cut", "covariance"],
)
def test_it_is_known_in_the_forms_that_people_hold(matrix, kind):
    with pytest.raises(ValueError, match=f"is a {kind} matrix"):
        ppl.factor_analysis(matrix, 1)


def test_other_square_tables_are_taken():
    distances = np.abs(np.subtract.outer(*[np.arange(5.0)] * 2))
    for table in (TESTS[:9], np.eye(4), distances, distances + np.eye(5)):
        read_table(table).check_fittable(2, "a model")
