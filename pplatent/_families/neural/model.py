"""The factory for nonlinear latent models."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pymc as pm

from pplatent._arguments import one_of, whole_number
from pplatent._data.lattices import lattice_of
from pplatent._data.mixed import read_mixed
from pplatent._families.neural.family import NeuralFamily
from pplatent._model.building import build_model


def neural_latent(
    data: Any,
    n_components: int,
    hidden: Iterable[int] | int = (32,),
    likelihood: str | Mapping[Any, str] | None = None,
    *,
    covariance_type: Literal["diag", "spherical"] = "diag",
    rotation: Literal["auto", "varimax", "principal", "none"] | None = "auto",
    priors: Mapping[str, Any] | None = None,
) -> pm.Model:
    """Make a PyMC model in which a neural network decodes K standard normal values into each row.

    ``fit(model, "vb")`` trains it as a variational autoencoder, and `sample` suits small ones.

    Parameters
    ----------
    data
        Rows by columns of numbers, booleans, text or categories. Missing cells are left out of the
        likelihood. The noise in what `dequantize` returns is redrawn on every pass of training.
    n_components
        The number of latent dimensions, K.
    hidden
        The widths of the decoder's tanh layers, which stand beside a linear path. With ``()`` the
        model is factor analysis, for discrete columns too.
    likelihood
        "gaussian", "bernoulli" or "categorical", for all columns or in a dict for some. By default
        booleans, and numbers that are all 0 or 1, are Bernoulli; text and categories are
        categorical; and other numbers are Gaussian.
    covariance_type
        "diag" gives each Gaussian column its own noise variance. "spherical" gives them one, as
        `ppca` does, so they must share their units.
    rotation
        How results orient the latent axes, as for `factor_analysis`. "auto" is "varimax" with
        no hidden layer, and otherwise "principal".
    priors
        Unnamed distributions, in the data's units, to replace any variable's default prior. One of
        the default's own kind (Normal, or InverseGamma for the noise) keeps the autoencoder.

    Returns
    -------
    pymc.Model
        With the free variables "intercept" and "loadings"; "weights_1", "biases_1" and so on, and
        "output_weights", if there are hidden layers; "noise_variance", if there are Gaussian
        columns; and "scores" (N, K). In the observed "x", a discrete cell is its level's number.

    Notes
    -----
    Text levels are sorted, and a categorical dtype keeps its order and its unused categories; the
    result's `options` list them. A categorical column has a logit for each level but the first.
    Along the dimension `output`, Gaussian columns come first, then binary ones, then levels such as
    "species=Gentoo". With "spherical", the priors take the largest column's scale, and constant
    columns are allowed. Otherwise the columns' units do not matter, and only a binary column may be
    constant. `priors` cannot replace the prior of "scores".

    Training makes two starts, or one with no hidden layer, for at most 200 epochs or 60,000 steps,
    whichever is more. It holds out up to 5,000 rows, or none if the table has under 45, and a short
    last run includes them. The group `fit` has `objective`, `held_out_objective`, `epoch`,
    `log_likelihood`, `elbo` and `elbo_se`, and for dequantized rows a loose `discrete_bound`. A
    fixed variable, an added term or another kind of prior rules the autoencoder out, and "vb" then
    fits one Gaussian, which is far slower.

    `sample` runs tempered Gibbs on a small decoder with one hidden layer, Gaussian columns and the
    default priors, and otherwise NUTS. Convergence is judged by "noise_variance", your own
    variables, some outputs' "predictive_mean" and "predictive_sd", some "fitted" cells, and the
    "conditional_log_likelihood". Queries use at most 100 draws. The attribute `standard_error` of
    the pointwise log-likelihood bounds the error of one draw's total.
    """
    widths = list(hidden) if isinstance(hidden, Iterable) else [hidden]
    widths = [whole_number("hidden", width) for width in widths]
    choices = "auto", "varimax", "principal", "none"
    criterion = one_of("rotation", "none" if rotation is None else rotation, choices)
    options: dict[str, Any] = {
        "n_components": whole_number("n_components", n_components),
        "hidden": widths,
        "covariance_type": one_of("covariance_type", covariance_type, ("diag", "spherical")),
        "rotation": ("principal" if widths else "varimax") if criterion == "auto" else criterion,
        "explicit_latents": True,
    }
    table, levels, _ = read_mixed(data, likelihood)
    origins, steps = lattice_of(data, table.columns)
    options |= {"levels": levels, "origins": origins.tolist(), "steps": steps.tolist()}
    return build_model(NeuralFamily(table, options), priors)
