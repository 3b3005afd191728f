"""The factories for probabilistic PCA and factor analysis."""

from collections.abc import Mapping
from typing import Any, Literal

import pymc as pm

from pplatent._arguments import one_of, whole_number
from pplatent._families.factor.summed import SummedFactorAnalysis, SummedPPCA
from pplatent._model.building import build_model, check_sparse
from pplatent._model.rotations import OBLIQUE, ROTATIONS

type Rotation = Literal["varimax", "promax", "oblimin", "principal", "none"] | None


def factor_analysis(
    data: Any,
    n_components: int,
    rotation: Rotation = "varimax",
    *,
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
        the observed variable "x".
    """
    options = _options(n_components, rotation, kaiser, explicit_latents)
    options |= _sparsity(sparse, rotation, priors)
    return build_model(SummedFactorAnalysis.family_for(data, row_weights, options), priors)


def ppca(
    data: Any,
    n_components: int,
    rotation: Rotation = "principal",
    *,
    kaiser: bool = False,
    sparse: bool = False,
    priors: Mapping[str, Any] | None = None,
    row_weights: Any = None,
    explicit_latents: bool = False,
) -> pm.Model:
    """Make a PyMC model for probabilistic PCA: `factor_analysis` with one noise variance.

    All columns share one scale, in which rotations work too; standardise them first if their units
    differ. Constant columns are allowed.

    The arguments and variables are those of `factor_analysis`, except that "noise_variance" is one
    number and the factors lie along the principal axes by default.
    """
    options = _options(n_components, rotation, kaiser, explicit_latents)
    options |= _sparsity(sparse, rotation, priors)
    return build_model(SummedPPCA.family_for(data, row_weights, options), priors)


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
