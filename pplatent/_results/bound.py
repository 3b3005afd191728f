"""The two sides of log p(x) = ELBO + KL, for any distribution over the latent variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pplatent._arguments import quoted
from pplatent._data.arrays import read_array
from pplatent._data.reading import positions_of
from pplatent._model.capabilities import ExactLatents
from pplatent._model.family import COMPONENT_NAMES, Family, LatentPosterior
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.arrays import Floats
from pplatent._results.queries import with_labels
from pplatent._results.stored import stored_family, stored_parameters
from pplatent._targets.reading import read_model


def e_step(
    at: xr.DataTree | pm.Model, *, parameters: Mapping[str, Any] | None = None, data: Any = None
) -> xr.Dataset:
    """The exact posterior of each row's latent variables, at one value of the parameters.

    For a mixture it is `membership` (obs, component). For a factor model it is the Gaussian with
    the means `scores` (obs, component) and covariances `scores_cov` (obs, component, component_).
    The arguments are as for `elbo`, which takes the answer as its `q`.
    """
    family, _, posterior = _point(at, parameters, data)
    return with_labels(posterior.exact(), family)


def elbo(
    at: xr.DataTree | pm.Model,
    q: Any,
    *,
    parameters: Mapping[str, Any] | None = None,
    data: Any = None,
) -> xr.Dataset:
    """Split a mixture's or factor model's log-likelihood into a lower bound and its gap.

    The bound is ``E_q log p(x, z) + entropy(q)``, and the gap is ``KL(q || p(z | x))``. Missing
    cells are integrated out. The parameters are held fixed, so their priors play no part.

    Parameters
    ----------
    at
        A point fit, one draw of a result, or a factory's model.
    q
        A distribution over each row's latent variables, such as `e_step` and `latents` return.
        For a mixture, a table of probabilities (N, K), or a label for each row. For a factor model,
        a pair of means (N, K) and covariances (N, K, K) or (K, K); or a dict of "scores" with
        "scores_cov" or "scores_sd". Labelled rows are matched by label.
    parameters
        Values by name, in the data's units. A model needs all that it has not fixed; with a
        result they replace its own.
    data
        New rows, in place of the fitted ones.

    Returns
    -------
    xarray.Dataset
        `log_likelihood`, `elbo`, `kl`, `expected_log_joint` and `entropy`, as totals over the rows
        times their weights; and unweighted, `row_log_likelihood`, `row_elbo` and `row_kl`.
    """
    family, values, posterior = _point(at, parameters, data)
    table, (expected, entropy, kl) = family.table, posterior.terms(_numbered(q, family))
    rows = {
        "log_likelihood": family.predictive_density(family.layout.join(values)[None], False).values,
        "elbo": expected + entropy,
        "kl": np.maximum(kl, 0),  # rounding alone takes it below
    }
    counted = table.weights > 0
    totals = {
        name: table.weights[counted] @ by_row[counted]
        for name, by_row in (rows | {"expected_log_joint": expected, "entropy": entropy}).items()
    }
    by_row = {f"row_{name}": (family.row_dim, terms) for name, terms in rows.items()}
    return xr.Dataset(totals | by_row, family.row_coords)


def _numbered(q: Any, family: Family) -> Any:
    """With the components' numbers in place of any names that `relabel` gave them."""
    if COMPONENT_NAMES not in family.options:
        return q
    labels = family.component_labels
    if isinstance(q, xr.DataArray | xr.Dataset):
        for dim in {family.component_dim, family.component_dim + "_"} & set(q.indexes):
            if (found := positions_of(q.indexes[dim], labels)) is not None:
                q = q.assign_coords({dim: found})
    if isinstance(q, dict):
        return {name: _numbered(part, family) for name, part in q.items()}
    if isinstance(q, tuple):
        return tuple(_numbered(part, family) for part in q)
    if isinstance(q, pd.DataFrame):
        return (
            q if (found := positions_of(q.columns, labels)) is None else q.set_axis(found, axis=1)
        )
    are_labels = getattr(q, "ndim", None) == 1 or (isinstance(q, list) and q and np.isscalar(q[0]))
    if not are_labels or (found := positions_of(np.asarray(q), labels)) is None:
        return q
    if isinstance(q, xr.DataArray):
        return q.copy(data=found)
    return pd.Series(found, q.index) if isinstance(q, pd.Series) else found


def _point(
    at: Any, parameters: Any, data: Any
) -> tuple[Family, dict[str, Floats], LatentPosterior]:
    family, values, is_private, remedy = _known(at)
    family.check_rows()
    family = family if data is None else family.with_data(data)
    posterior_at = ExactLatents.of(family).latent_posterior()
    if not is_private and data is None:
        raise ValueError(
            f"Terms that you added depend on {quoted([family.latent_name])}, which changes its "
            "posterior in the fitted rows. Use the factory's own model, or pass rows as `data`."
        )
    parameters = {} if parameters is None else parameters
    parameters = parameters.to_dataset() if isinstance(parameters, xr.DataTree) else parameters
    if not isinstance(parameters, Mapping):
        raise TypeError(f"`parameters` must be a dict of values for {quoted(family.parameters)}.")
    if unknown := [
        n for n in parameters if n not in [*family.parameters, *Symmetric.of(family).derived_dims]
    ]:
        raise ValueError(
            f"`parameters` names {quoted(unknown)}, but the parameters are "
            f"{quoted(family.parameters)}."
        )
    for name, parameter in family.parameters.items():
        if name in parameters:
            axes = {dim: family.coords[dim] for dim in parameter.dims}
            values[name] = read_array(repr(name), parameters[name], axes)
    if lacking := [name for name in family.parameters if name not in values]:
        raise ValueError(f"No single value of {quoted(lacking)} is given. {remedy}")
    return family, values, posterior_at(**values)


def _known(at: Any) -> tuple[Family, dict[str, Floats], bool, str]:
    """The family, the values that are settled, whether its latents are its own, and a remedy."""
    if isinstance(at, pm.Model):
        if (reading := read_model(at)) is None:
            raise ValueError("The model must be a factory's, with its likelihood unchanged.")
        remedy = "Give each in `parameters`, or pass a fit in place of the model."
        return reading.family, dict(reading.fixed), reading.latent_is_private, remedy
    if not isinstance(at, xr.DataTree):
        raise TypeError(f"`at` must be a result or a factory's model, not {type(at).__name__}.")
    family = stored_family(at)
    draws = stored_parameters(at, family)
    values = family.layout.split(draws[0]) if len(draws) == 1 else {}
    remedy = (
        f"The result has {len(draws):,} draws: choose one, as in result.isel(chain=[0], draw=[0]), "
        'or pass parameters=result["posterior"].mean(["chain", "draw"]).'
    )
    return family, values, not at.attrs["latents_depend_on_added_terms"], remedy
