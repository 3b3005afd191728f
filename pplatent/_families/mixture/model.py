"""The factories for mixtures."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pymc as pm

from pplatent._arguments import one_of, whole_number
from pplatent._blocks.priors.zero_sum import summing_to_zero
from pplatent._data.covariates import COVARIATES, Design, are_names, set_apart
from pplatent._data.digest import AbsentRows
from pplatent._data.mixed import GAUSSIAN, read_mixed
from pplatent._data.partitions import Partitions, telling_rows_of
from pplatent._data.reading import TextError, is_dask
from pplatent._data.table import Table
from pplatent._families.mixture.emissions.logit import COEFFICIENTS
from pplatent._families.mixture.emissions.registry import NUMERIC
from pplatent._families.mixture.general import MixtureFamily
from pplatent._families.mixture.shape import COVARIANCE_DIMS
from pplatent._families.mixture.summed import SummedGaussianMixture, SummedMixture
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

    Notes
    -----
    Under the default prior the components share the scale of their covariances with probability one
    half, and otherwise each has its own. "diag" has that prior for each column, with D = 1 in the
    degrees of freedom. "spherical" has it once, with D + 2 degrees of freedom for the scale.

    A soft floor under the variances multiplies that prior by
    exp(-trace(F inverse(covariance)) / 2), for a diagonal F. If a column's commonest value occurs n
    times and its median step is h, its F is (n - 1) h^2 / (2 pi), but at most its variance. With
    under K + 2D rows, F rises and the table's covariance is shrunk towards its diagonal.

    In a point fit a component needs D + 1 rows for a full covariance, and 2 for a diagonal or
    spherical one. It can count as spurious only if it has under five times that many, and never
    under a tied covariance. "map" skips spurious maxima too, under the default prior.
    """
    options = {
        "n_components": whole_number("n_components", n_components),
        "covariance_type": one_of("covariance_type", covariance_type, COVARIANCE_DIMS),
        "explicit_latents": bool(explicit_latents),
    }
    try:
        family = SummedGaussianMixture.family_for(data, row_weights, options)
    except TextError as error:
        raise ValueError(f"{error} To model its categories, use `mixture`.") from None
    return build_model(family, _with_sparse_weights(priors, n_components) if sparse else priors)


def _with_sparse_weights(priors: Mapping[str, Any] | None, count: int) -> dict[str, Any]:
    check_sparse(priors, "weights")
    return {**(priors or {}), "weights": pm.Dirichlet.dist(np.full(count, _SPARSE_CONCENTRATION))}


def mixture(
    data: Any,
    n_components: int,
    likelihood: str | Mapping[Any, str] | None = None,
    covariance_type: Literal["full", "tied", "diag", "spherical"] = "full",
    covariates: Any = None,
    *,
    sparse: bool = False,
    priors: Mapping[str, Any] | None = None,
    row_weights: Any = None,
) -> pm.Model:
    """Make a PyMC model in which each row comes from one of `n_components` classes.

    Given the class, the Gaussian columns are one block and the Student-t columns another, and each
    other column is independent of the rest. With only Gaussian columns and no covariates, the
    model is that of `gaussian_mixture`.

    Parameters
    ----------
    data
        Rows by columns of numbers, text, booleans or categories. Missing cells are integrated out.
        A Dask array or data frame is read a partition at a time.
    n_components
        The number of classes, K.
    likelihood
        "gaussian", "student_t", "poisson", "negative_binomial", "bernoulli" or "categorical", or a
        dict of those for some columns. By default, text and categories are categorical, booleans
        and columns of 0 and 1 are Bernoulli, and other numbers are Gaussian.
    covariates
        A table, matched to the rows by index, or the names of columns of `data`. They predict each
        row's class by a multinomial logit, and may have no missing cell. A column of labels gets a
        dummy for each level but its first.
    covariance_type, sparse, priors, row_weights
        As for `gaussian_mixture`.

    Returns
    -------
    pymc.Model
        With "weights", or with covariates "coefficients" (component, covariate), which sum to zero
        over the components. As the columns need, it has "means" and "covariances", which for
        Student's t are scale matrices; one "df"; "rates"; "dispersion", which is 1 / alpha; and
        "probabilities" (component, category). Beside Gaussian columns, Student's t has "locations"
        and "scales".

    Notes
    -----
    Your own prior for "coefficients" is conditioned on their zero sum, and `simulate` uses the
    fitted rows' covariates. `diagnose` looks for dependent pairs in up to 5,000 rows and 400
    levels, and checks identification up to 800 parameters.
    """
    options: dict[str, Any] = {
        "n_components": whole_number("n_components", n_components),
        "covariance_type": one_of("covariance_type", covariance_type, COVARIANCE_DIMS),
    }
    if isinstance(covariates, list | tuple) and not covariates:
        covariates = None
    if is_dask(data):
        if not (covariates is None or are_names(covariates, getattr(data, "columns", ()))):
            raise TypeError("With Dask data, `covariates` must name some of its columns.")
        table, own = _read(telling_rows_of(data), likelihood, covariates, None)
    else:
        table, own = _read(data, likelihood, covariates, row_weights)
    if set(own["likelihood"]) == {GAUSSIAN} and covariates is None:
        given = {"sparse": sparse, "priors": priors, "row_weights": row_weights}
        return gaussian_mixture(data, n_components, covariance_type, **given)
    family = MixtureFamily(table, options | own)
    if is_dask(data):
        partitions = Partitions(data, row_weights, family.coding)
        rows = AbsentRows(partitions.digest(n_components, SummedMixture.condense), partitions)
        family = SummedMixture(rows, family.options)
    if sparse and covariates is not None:
        raise ValueError(
            "`sparse=True` is a prior on the weights, and `covariates` take their place. Choose "
            "the number of components without them, or with `select`."
        )
    if isinstance(priors, Mapping) and COEFFICIENTS in priors and family.logit:
        shape = family.parameters[COEFFICIENTS].shape
        priors = {
            **priors,
            COEFFICIENTS: summing_to_zero(COEFFICIENTS, priors[COEFFICIENTS], shape),
        }
    return build_model(family, _with_sparse_weights(priors, n_components) if sparse else priors)


def _read(
    data: Any, likelihood: Any, covariates: Any, row_weights: Any
) -> tuple[Table, dict[str, Any]]:
    """The table, and the options that follow from it."""
    data, given = (data, None) if covariates is None else set_apart(data, covariates)
    table, levels, kinds = read_mixed(data, likelihood, NUMERIC, row_weights)
    options: dict[str, Any] = {"likelihood": kinds, "levels": levels}
    if given is None:
        return table, options
    design = Design.of(given, table.weights * table.informative)
    return replace(table, covariates=design.matrix(given)), options | {COVARIATES: design._asdict()}
