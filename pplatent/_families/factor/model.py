"""The factories for probabilistic PCA and factor analysis."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm

from pplatent._arguments import one_of, quoted, whole_number
from pplatent._data.covariances import rows_behind
from pplatent._data.form import Form
from pplatent._data.mixed import GAUSSIAN
from pplatent._data.reading import TextError, as_frame, is_dask
from pplatent._families.factor.measurement.family import ItemFactorFamily
from pplatent._families.factor.measurement.reading import kinds_of, read_items, with_ordinal_advice
from pplatent._families.factor.summed import SummedFactorAnalysis, SummedPPCA
from pplatent._model.building import build_model, check_sparse
from pplatent._model.rotations import OBLIQUE, ROTATIONS

type Rotation = Literal["varimax", "promax", "oblimin", "principal", "none"] | None


def factor_analysis(
    data: Any,
    n_components: int,
    rotation: Rotation = "varimax",
    *,
    likelihood: str | Mapping[Any, str] | None = None,
    n_rows: int | None = None,
    kaiser: bool = True,
    sparse: bool = False,
    priors: Mapping[str, Any] | None = None,
    row_weights: Any = None,
    explicit_latents: bool = False,
) -> pm.Model:
    """Make a PyMC model of rows ``intercept + loadings @ z + noise``, with K standard factors z.

    Each column has its own noise variance, so the answer does not depend on the columns' units.

    Parameters
    ----------
    data, row_weights
        As for `gaussian_mixture`. Missing cells are integrated out.
    n_components
        The number of factors, K.
    rotation
        How results are oriented, which does not change the fit: "varimax"; "promax" or "oblimin",
        which add the oblique `pattern` and `factor_correlation` to varimax `loadings`; "principal"
        for principal axes; or "none", the unrotated solution in which loadings' / noise @ loadings
        is diagonal. Criteria are applied to the standardised loadings.
    likelihood
        "gaussian" or "ordinal", or a dict of those for some columns; or "student_t" for a table
        with wild rows. By default booleans and ordered categoricals are ordinal, by a probit link,
        and other columns are Gaussian.
    n_rows
        Give it if `data` is a sample covariance or correlation matrix, as `DataFrame.cov` makes
        one: the number of rows behind it.
    kaiser
        Whether to give each column's loadings the same length while rotating.
    sparse
        Give the loadings a prior that switches off the factors that the data do not need
        (automatic relevance determination). Ask for too many, and see `effective_components`.
    priors
        Unnamed distributions, in the data's units, to replace the default prior of "intercept",
        "loadings" or "noise_variance". A conjugate one (Normal, Normal and InverseGamma) keeps the
        compiled sampler.
    explicit_latents
        Keep each row's factors as the variable "scores", instead of integrating them out.

    Returns
    -------
    pymc.Model
        With the free variables "intercept" (D), "loadings" (D, K) and "noise_variance" (D), and
        the observed variable "x". An ordinal column has "thresholds" in place of an intercept, and
        a noise variance of 1. Student's t adds "df".

    Notes
    -----
    Promax has the power 4, and oblimin is quartimin. The variable "scores" and `e_step` always go
    with `loadings`. A Laplace prior on all loadings leaves only the factors' order and signs to
    align, and a nonzero prior mean leaves nothing; an oblique rotation still gives `pattern`. Under
    default or conjugate priors, every method but NUTS works on loadings that are lower triangular
    along their own axes at the mode, which leaves the posterior as it is. Fractional `row_weights`
    rule out Gibbs sampling only if a pattern of missing cells has few rows.
    """
    options = _options(n_components, rotation, kaiser, explicit_latents)
    options |= _sparsity(sparse, rotation, priors)
    data, row_weights = _rows(data, n_rows, row_weights, options)
    frame = as_frame(_types_of(data) if is_dask(data) else data)
    kinds = kinds_of(frame, likelihood, n_rows is not None)
    if set(kinds) <= {GAUSSIAN}:
        try:
            return build_model(SummedFactorAnalysis.family_for(data, row_weights, options), priors)
        except TextError as error:
            raise with_ordinal_advice(error) from None
    if sparse or explicit_latents or is_dask(data):
        asked = (
            "Dask data" if is_dask(data) else f"`{'sparse' if sparse else 'explicit_latents'}=True`"
        )
        others = frame.columns[np.array(kinds) != GAUSSIAN]
        raise ValueError(
            f"{asked} needs Gaussian columns, and {quoted(others)} "
            f"{'are' if len(others) > 1 else 'is'} not. Do without it, or pass "
            'likelihood="gaussian".'
        )
    table, own = read_items(frame, kinds, row_weights)
    table = replace(table, form=Form.of(data, frame))
    return build_model(ItemFactorFamily(table, options | own), priors)


def ppca(
    data: Any,
    n_components: int,
    rotation: Rotation = "principal",
    *,
    n_rows: int | None = None,
    kaiser: bool = False,
    sparse: bool = False,
    priors: Mapping[str, Any] | None = None,
    row_weights: Any = None,
    explicit_latents: bool = False,
) -> pm.Model:
    """Make a PyMC model for probabilistic PCA: `factor_analysis` with one noise variance.

    All columns share one scale, in which rotations work too; standardise them first if their units
    differ. Constant columns are allowed.

    The arguments and variables are those of `factor_analysis`, except that every column is
    Gaussian, "noise_variance" is one number, and the factors lie along the principal axes by
    default.

    If the data lie exactly in K dimensions, "em" raises an error, and "map" and `sample` warn.
    """
    options = _options(n_components, rotation, kaiser, explicit_latents)
    options |= _sparsity(sparse, rotation, priors)
    data, row_weights = _rows(data, n_rows, row_weights, options)
    return build_model(SummedPPCA.family_for(data, row_weights, options), priors)


def _rows(data: Any, n_rows: Any, row_weights: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    """Those that stand for a matrix, if `n_rows` is given, which `options` then record."""
    if n_rows is None:
        return data, row_weights
    if options["explicit_latents"]:
        raise ValueError("`explicit_latents=True` needs the rows, and not their matrix.")
    options["from_matrix"] = True
    return rows_behind(as_frame(data), n_rows, row_weights)


def _types_of(data: Any) -> Any:
    """A Dask table's columns, without reading a row."""
    if hasattr(data, "columns"):
        return pd.DataFrame(columns=data.columns).astype(data.dtypes)
    return np.zeros((0, *data.shape[1:2]), data.dtype)


def _options(n_components: Any, rotation: Any, kaiser: Any, explicit: Any) -> dict[str, Any]:
    return {
        "n_components": whole_number("n_components", n_components),
        "explicit_latents": bool(explicit),
        "rotation": one_of("rotation", "none" if rotation is None else rotation, ROTATIONS),
        "kaiser": bool(kaiser),
    }


def _sparsity(sparse: Any, rotation: Any, priors: Mapping[str, Any] | None) -> dict[str, Any]:
    if not sparse:
        return {}
    check_sparse(priors, "loadings")
    if rotation in OBLIQUE:
        raise ValueError(
            f"Factors that are switched off have no oblique rotation. Find their number with "
            f'`sparse=True` and rotation="varimax", then fit that many with rotation={rotation!r}.'
        )
    return {"sparse": True}
