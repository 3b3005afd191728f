"""The factories for mixtures."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pymc as pm

from pplatent._arguments import one_of, whole_number
from pplatent._data.mixed import GAUSSIAN, read_mixed
from pplatent._families.mixture.emissions.registry import EMISSIONS
from pplatent._families.mixture.general import MixtureFamily
from pplatent._families.mixture.shape import COVARIANCE_DIMS
from pplatent._families.mixture.summed import SummedMixture
from pplatent._model.building import build_model, check_sparse

_SPARSE_CONCENTRATION = 0.01


def gaussian_mixture(
    data: Any,
    n_components: int,
    covariance_type: Literal["full", "tied", "diag", "spherical"] = "full",
    *,
    sparse: bool = False,
    priors: Mapping[str, Any] | None = None,
    row_weights: Any = None,
    explicit_latents: bool = False,
) -> pm.Model:
    """Make a PyMC model in which each row comes from one of `n_components` Gaussians.

    Parameters
    ----------
    data
        Rows by numeric columns, from NumPy, pandas, Polars or xarray. Missing cells are
        integrated out. A Dask array or data frame is read a partition at a time.
    n_components
        The number of Gaussians, K.
    covariance_type
        "full" gives each component a matrix, "tied" one matrix to all, "diag" each a variance for
        every column, and "spherical" each a single variance.
    sparse
        Give the weights a Dirichlet(0.01) prior, which empties the components that the data do not
        need. Ask for too many, and see `effective_components`.
    priors
        Unnamed distributions, in the data's units, to replace the default prior of "weights",
        "means" or "covariances". A conjugate one (Dirichlet, Normal, and InverseWishart or
        InverseGamma) keeps the compiled sampler.
    row_weights
        How many times each row counts; 0 leaves it out.
    explicit_latents
        Keep each row's component as the variable "labels", instead of summing it out.

    Returns
    -------
    pymc.Model
        With the free variables "weights" (K), "means" (K, D) and "covariances" (shaped as in
        scikit-learn), and the observed variable "x".
    """
    options = {
        "n_components": whole_number("n_components", n_components),
        "covariance_type": one_of("covariance_type", covariance_type, COVARIANCE_DIMS),
        "explicit_latents": bool(explicit_latents),
    }
    if sparse:
        check_sparse(priors, "weights")
        weights = pm.Dirichlet.dist(np.full(n_components, _SPARSE_CONCENTRATION))
        priors = {**(priors or {}), "weights": weights}
    return build_model(SummedMixture.family_for(data, row_weights, options), priors)


def mixture(
    data: Any,
    n_components: int,
    likelihood: str | Mapping[Any, str] | None = None,
    covariance_type: Literal["full", "tied", "diag", "spherical"] = "full",
    *,
    priors: Mapping[str, Any] | None = None,
    row_weights: Any = None,
) -> pm.Model:
    """Make a PyMC model in which each row comes from one of `n_components` classes.

    Given the class, the discrete columns are independent of each other and of the continuous ones.
    If all columns are Gaussian, the model is that of `gaussian_mixture`.

    Parameters
    ----------
    data
        Rows by columns of numbers, text, booleans or categories. Missing cells are integrated out.
    n_components
        The number of classes, K.
    likelihood
        "gaussian", "student_t", "bernoulli" or "categorical", or a dict of those for some columns.
        By default, text and categories are categorical, booleans and columns of 0 and 1 are
        Bernoulli, and other numbers are Gaussian. All continuous columns must have one kind.
    covariance_type, priors, row_weights
        As for `gaussian_mixture`.

    Returns
    -------
    pymc.Model
        With "weights", and as the columns need: "means" and "covariances", which for Student's t
        are scale matrices; one "df"; and "probabilities" (component, category).
    """
    continuous = [name for kind in EMISSIONS if not kind.has_levels for name in kind.likelihoods]
    table, levels, kinds = read_mixed(data, likelihood, continuous, row_weights)
    if set(kinds) == {GAUSSIAN}:
        given = {"priors": priors, "row_weights": row_weights}
        return gaussian_mixture(data, n_components, covariance_type, **given)
    options = {
        "n_components": whole_number("n_components", n_components),
        "covariance_type": one_of("covariance_type", covariance_type, COVARIANCE_DIMS),
        "likelihood": kinds,
        "levels": levels,
    }
    return build_model(MixtureFamily(table, options), priors)
