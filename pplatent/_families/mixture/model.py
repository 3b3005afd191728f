"""The factory for Gaussian mixtures."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pymc as pm

from pplatent._arguments import one_of, whole_number
from pplatent._families.building import build_model, check_sparse
from pplatent._families.mixture.shape import COVARIANCE_DIMS
from pplatent._families.mixture.summed import SummedMixture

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
    return build_model(SummedMixture.on(data, row_weights, options), priors)
