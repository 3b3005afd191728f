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
