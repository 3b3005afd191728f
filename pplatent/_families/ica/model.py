"""The factory for independent component analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm

from pplatent._arguments import one_of, whole_number
from pplatent._blocks.priors.reading import read_hyperparameters, users_prior
from pplatent._data.reading import read_table
from pplatent._data.table import Table
from pplatent._families.ica.definition import MOST_COLUMNS
from pplatent._families.ica.family import ICAFamily
from pplatent._families.ica.noise_free import NoiseFreeICAFamily
from pplatent._families.ica.noisy import NoisyICAFamily
from pplatent._families.ica.rank import count_dimensions
from pplatent._families.ica.shapes import SHAPES, shape_names
from pplatent._model.building import build_model
from pplatent._numerics.matching import assign


def ica(
    data: Any,
    n_components: int | None = None,
    source: str | Sequence[str] = "auto",
    noise: bool = False,
    *,
    priors: Mapping[str, Any] | None = None,
    row_weights: Any = None,
    explicit_latents: bool = False,
) -> pm.Model:
    """Make a PyMC model of rows ``intercept + mixing @ s``, with K independent sources s.

    Parameters
    ----------
    data, row_weights
        As for `gaussian_mixture`. Missing cells need ``noise=True``.
    n_components
        The number of sources, K. By default it is that of the columns, D, less one for each column
        that the others determine up to rounding, as after an average reference. With K < D and no
        `noise`, the other directions have a Gaussian residual of one variance, as in `ppca`, and
        all columns share one scale.
    source
        The sources' density, or a list with one for each. "student_t", "laplace", "sech" and
        "logistic" have heavy tails; "flat_top", "quartic" and "bimodal" have light ones; one source
        may be "gaussian". "auto" chooses for each source, here and once, with no randomness. The
        density sets a source's scale.
    noise
        Whether each column has Gaussian noise of its own. Each density is then a mixture of two
        or three Gaussians, and missing cells are integrated out.
    priors
        Unnamed distributions, in the data's units, to replace the default prior of "intercept",
        "mixing" or "noise_variance". Normal, Normal and InverseGamma ones keep the compiled
        sampler.
    explicit_latents
        With `noise`, keep each row's sources as the variable "sources".

    Returns
    -------
    pymc.Model
        With the free variables "intercept" (D), "mixing" (D, K) and, if there is noise or a
        residual, "noise_variance"; and the observed variable "x". Results add "unmixing" (K, D).

    Notes
    -----
    Each density is followed here by its standard deviation, and by the number of Gaussians that
    stand for it with `noise`. The heavy ones are "student_t", with 3 degrees of freedom (1.73, 3);
    "laplace", exp(-|s|) / 2 (1.41, 3); "sech", 1 / (pi cosh s) (1.57, 2); and the standard
    "logistic" (1.81, 2). The light ones are "flat_top" and "bimodal", which are two equal Gaussians
    at ±0.7 and at ±0.9 (1, 2); and "quartic", exp(-s^4 / 4) (0.82, 2). "auto" never chooses
    "laplace". Without noise, "student_t" is refused for a source whose values are over three
    quarters equal, since its posterior would be improper, and "auto" uses "sech" there.

    With missing cells, a list for `source` or a prior for "mixing", K defaults to D. With `noise`,
    "unmixing" is weighted by the noise, and `latents` estimates the sources better than it does;
    the interval of `reconstruct` is a Gaussian approximation. Past 256 combinations of Gaussians,
    `lp` is the joint density with the sources' components, `log_density` gives its `standard_error`
    under one draw, and only "vb" takes fractional weights. `pm.sample`, changed models and explicit
    latents are then refused.
    """
    if not isinstance(noise, bool | np.bool_):
        raise TypeError(f"`noise` must be True or False, not {noise!r}. Its size is learned.")
    table = read_table(data, row_weights)
    if n_components is None:
        is_sized = not isinstance(source, str) or "mixing" in (priors or ())
        n_components = len(table.columns) if is_sized else _most_sources(table)
    count = whole_number("n_components", n_components)
    automatic = isinstance(source, str) and one_of("source", source, ["auto", *SHAPES]) == "auto"
    options = {
        "n_components": count,
        "explicit_latents": bool(explicit_latents),
        "source": "auto" if automatic else shape_names(source, min(count, len(table.columns))),
    }
    family: ICAFamily = (NoisyICAFamily if noise else NoiseFreeICAFamily)(table, options)
    if automatic and isinstance(priors, Mapping) and "mixing" in priors:
        family = _in_the_order_of(priors["mixing"], family)
    return build_model(family, priors)


def _most_sources(table: Table) -> int:
    """The dimensions that the rows span, or the columns if the family is going to refuse them."""
    size = len(table.columns)
    if size > MOST_COLUMNS or table.gaps_by_row.any():
        return size
    table.check_fittable(size + 2, f"ICA with n_components={size}")
    return count_dimensions(table)


def _in_the_order_of(prior: Any, family: ICAFamily) -> ICAFamily:
    """A Normal prior may say which source is which, and the shapes must then follow it."""
    parameter = family.parameters["mixing"]
    numbers = read_hyperparameters("mixing", parameter, users_prior("mixing", parameter, prior)[0])
    if (
        numbers is None
        or "mu" not in numbers
        or all((v == v[:, :1]).all() for v in numbers.values())
    ):
        return family
    start = family.start.copy()
    mixing, mean, sigma = (
        family.split(start)[1],
        numbers["mu"][..., None],
        numbers["sigma"][..., None],
    )
    costs = np.array(
        [(((sign * mixing[:, None] - mean) / sigma) ** 2).sum(axis=0) for sign in (1, -1)]
    )
    order, places = assign(costs.min(axis=0)[None])[0], np.arange(family.count)
    mixing[:] = mixing[:, order] * (1 - 2 * costs.argmin(axis=0)[places, order])
    return family.with_options([family.names[k] for k in order], start)
