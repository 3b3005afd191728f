"""The PyMC model, its gradients, and the tables that it takes."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pplatent as ppl
from pplatent._families.neural import network
from pplatent._families.neural.encoder import features
from pplatent._families.neural.objective import Objective, elbos
from pplatent._targets.reading import read_model
from tests.families.neural import oracle
from tests.harness.planting import planted
from tests.harness.running import QUIET


def family_of(data, *arguments, **options):
    return read_model(ppl.neural_latent(data, *arguments or (1,), **options)).family


def test_the_likelihood_is_scipys(curve, interpreted):
    weights, codes = oracle.weights_of(curve), oracle.codes_of(curve)
    wanted = np.diag(oracle.log_likelihoods(curve, weights, weights["scores"], codes))

    def check(value):
        rows = pm.do(ppl.model_from(curve), weights)["x"]
        np.testing.assert_allclose(pm.logp(rows, value).eval(), wanted, atol=1e-9)

    check(pt.constant(codes))
    rows, value = pm.do(ppl.model_from(curve), weights)["x"], pt.dmatrix()
    np.testing.assert_allclose(pm.logp(rows, value).eval({value: codes}), wanted, atol=1e-9)
    with planted(network.Network.log_likelihood, "cells.seen[..., places] * ", ""):
        check(pt.constant(codes))


def test_pymc_draws_rows_from_the_model(curve, interpreted):
    model, weights = ppl.model_from(curve), oracle.weights_of(curve)
    assert pm.sample_prior_predictive(2, model)["prior_predictive"]["x"].shape == (1, 2, 300, 5)
    many = curve.isel(draw=[0] * 40)
    rows = pm.sample_posterior_predictive(many, model, **QUIET)["posterior_predictive"]["x"].values
    colour, length, *_ = oracle.columns_at(curve, weights, weights["scores"])
    assert stats.kstest(((rows[0, ..., 1] - length[0]) / length[1]).ravel(), "norm").pvalue > 1e-3
    counts = np.bincount(rows[..., 0].astype(int).ravel())
    assert stats.chisquare(counts, 40 * colour.sum(axis=0)).pvalue > 1e-3


@pytest.mark.parametrize(("hidden", "noise"), [((3, 2), "diag"), ((), "spherical")])
def test_gradients_match_finite_differences(hidden, noise):
    family, rng = (
        family_of(oracle.mixed_table(20), 2, hidden, covariance_type=noise),
        np.random.default_rng(1),
    )
    net, objective = family.network, Objective(family.scales, family.prior)
    cells = family.scales.standardised(net.cells(family.table.values))
    batch = features(net, cells, 0, 1), cells, rng.normal(size=(20, 2))
    vector, way = 0.2 * rng.normal(size=(2, objective.layout.size))

    def elbo(at):
        return elbos(net, objective.layout.split(at), *batch).sum()

    value, gradient = objective.gradient(objective.layout.split(vector), *batch)
    assert value == pytest.approx(elbo(vector))
    ends = vector + 1e-6 * way, vector - 1e-6 * way
    assert gradient @ way == pytest.approx((elbo(ends[0]) - elbo(ends[1])) / 2e-6, rel=1e-6)

    def scipy_prior(at):
        weights = objective.layout.split(at)
        weights = family.scales.in_units(
            weights | {"noise_variance": np.exp(weights["noise_variance"])}
        )
        return sum(
            (
                stats.norm(p["mu"], p["sigma"])
                if "mu" in p
                else stats.invgamma(p["alpha"], 0, p["beta"])
            )
            .logpdf(weights[name])
            .sum()
            for name, p in family.prior.items()
        )

    change = scipy_prior(ends[0]) - scipy_prior(ends[1])
    assert objective.log_prior(vector)[1] @ way == pytest.approx(change / 2e-6, rel=1e-5)
    z, weights = batch[2], objective.layout.split(vector)
    moved = net.outputs(weights, z + [1e-7, 0]) - net.outputs(weights, z)
    np.testing.assert_allclose(net.slopes(weights, z)[:, 0], moved / 1e-7, atol=1e-6)


def test_kinds_follow_the_dtypes_unless_they_are_given():
    frame = oracle.mixed_table(60).assign(flag=[0, 1, np.nan] * 20, stars=[1, 2, 5] * 20)
    inferred = [["blue", "green", "red"], [], [False, True], [], list("dcba"), [0, 1], []]
    assert family_of(frame).options["levels"] == inferred
    given = family_of(frame, likelihood={"stars": "categorical", "flag": "gaussian"})
    assert given.options["levels"][5:] == [[], [1, 2, 5]]
    assert json.loads(json.dumps(given.options)) == given.options


def test_any_container_gives_the_same_table():
    frame = oracle.mixed_table(40).drop(columns="grade")
    wanted, before = family_of(frame).table.values, frame.copy()
    plain = frame.astype(object).where(frame.notna(), None)
    for data in (
        plain,
        plain.to_numpy(),
        pl.DataFrame(plain.to_dict("list")),
        frame.convert_dtypes(),
    ):
        np.testing.assert_array_equal(family_of(data).table.values, wanted)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"name": [f"p{n}" for n in range(40)]}, {}, "'name' looks like an identifier"),
        ({"price": [*map(str, range(39)), "n/a"]}, {}, "'price' holds text, such as 'n/a'"),
        ({"day": pd.date_range("2020", periods=40)}, {}, "'day' holds dates"),
        ({"site": "a"}, {}, "'site' is constant"),
        ({"depth": 3.5}, {}, "'depth' is constant"),
        ({"depth": np.nan}, {}, "'depth' is wholly missing"),
        ({}, {"likelihood": {"colour": "bernoulli"}}, "'colour' has 3 values"),
        ({}, {"likelihood": "gaussian"}, "'colour' holds text"),
        ({}, {"likelihood": {"color": "categorical"}}, "`likelihood` names 'color'"),
        ({}, {"likelihood": "poisson"}, "`likelihood` must be one of"),
        ({}, {"hidden": (8, 0)}, "`hidden` must be a whole number"),
        ({}, {"hidden": (10**5, 10**5)}, "past the limit"),
        ({}, {"n_components": 9}, "`n_components` must be at most 8"),
    ],
)
def test_bad_input_is_named(columns, options, message):
    with pytest.raises(ValueError, match=message):
        ppl.neural_latent(oracle.mixed_table(40).assign(**columns), **{"n_components": 1} | options)


def test_an_unseen_category_is_named(curve):
    rows = oracle.mixed_table(3, missing=0).assign(colour=["red", "mauve", None])
    with pytest.raises(ValueError, match=r"'colour' has the category 'mauve' in row 'r1'.*NaN"):
        ppl.log_density(curve, rows)


def test_methods_and_options_that_do_not_apply_are_refused(curve):
    model, mixture = ppl.model_from(curve), ppl.gaussian_mixture(ppl.datasets.faithful(), 2)
    with pytest.raises(ValueError, match=r'Use fit\(model, "vb"\)'):
        ppl.fit(model, "em")
    with pytest.raises(TypeError, match="Unknown option 'epochs'"):
        ppl.fit(model, "vb", epochs=3)
    with pytest.raises(ValueError, match="would hold out 0 of"):
        ppl.fit(model, "vb", validation_fraction=1e-4)
    with pytest.raises(TypeError, match="Only the autoencoder"):
        ppl.fit(mixture, batch_size=3)
    with pytest.raises(TypeError, match="a Gaussian q instead, because 'intercept' is fixed"):
        ppl.fit(pm.do(model, {"intercept": np.zeros(8)}), "vb", batch_size=3)
    with pytest.raises(ValueError, match="`proposal` and `n_samples` are for `neural_latent`"):
        ppl.log_density(ppl.fit(mixture, **QUIET), proposal="prior")
