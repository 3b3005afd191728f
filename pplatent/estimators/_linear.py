"""The models of rows as a mean plus a mix of latent variables, as estimators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from pplatent._families.factor.model import factor_analysis, ppca
from pplatent._families.ica.model import ica
from pplatent._numerics.arrays import Floats
from pplatent.estimators._base import LatentEstimator


class _Linear(LatentEstimator):
    """`_mixing` (D, K) takes what `transform` gives back to the columns."""

    mean_: Floats
    _mixing: Floats

    def inverse_transform(self, X: Any) -> Floats:
        """The rows (N, D) that these latent variables (N, K) give, without noise."""
        check_is_fitted(self)
        given = check_array(X, dtype=np.float64)
        if given.shape[1] != self.n_components_:
            raise ValueError(
                f"X must have one column for each of the {self.n_components_} components, as "
                f"`transform` gives, but it has {given.shape[1]}."
            )
        return np.asarray(self.mean_ + given @ self._mixing.T)


class _Factors(_Linear):
    _latent, _fewest_columns = "scores", 2
    _factory: Any

    def __init__(
        self,
        n_components: int = 1,
        *,
        rotation: str = "varimax",
        sparse: bool = False,
        priors: Mapping[str, Any] | None = None,
        method: str = "auto",
        fit_options: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.rotation = rotation
        self.sparse = sparse
        self.priors = priors
        self.method = method
        self.fit_options = fit_options
        self.random_state = random_state

    def _model(self, table: pd.DataFrame, weights: Floats | None) -> pm.Model:
        options = {"sparse": self.sparse, "priors": self.priors, "row_weights": weights}
        return type(self)._factory(table, self.n_components, self.rotation, **options)

    def _set_attributes(self, means: dict[str, Floats]) -> None:
        self._mixing = means.get("pattern", means["loadings"])
        self.components_, self.mean_ = self._mixing.T, means["intercept"]
        self.noise_variance_ = means["noise_variance"][()]

    def get_covariance(self) -> Floats:
        """The covariance (D, D) of a row, averaged over the posterior."""
        check_is_fitted(self)
        loadings = self.result_["posterior"]["loadings"].transpose("feature", ...).values
        wide = loadings.reshape(len(loadings), -1)
        shared = wide @ wide.T * self.n_components_ / wide.shape[1]
        return np.asarray(shared + self.noise_variance_ * np.eye(len(shared)))


class FactorAnalysis(_Factors):
    """Factor analysis that takes missing cells. `transform` gives the factor scores.

    A fit sets `result_`, and `components_` (K, D), `mean_` and `noise_variance_` to their posterior
    means. After an oblique rotation, `components_` is the pattern.

    Parameters
    ----------
    n_components, rotation, sparse, priors
        As for `pplatent.factor_analysis`.
    method, fit_options, random_state
        As for `GaussianMixture`.
    """

    _factory = factor_analysis


class PPCA(_Factors):
    """Probabilistic PCA that takes missing cells: `FactorAnalysis` with one noise variance.

    The rows of `components_` are the principal axes times their standard deviations above the
    noise, and `transform` gives scores whose prior variance is 1.
    """

    _factory = ppca

    def __init__(
        self,
        n_components: int = 1,
        *,
        rotation: str = "principal",
        sparse: bool = False,
        priors: Mapping[str, Any] | None = None,
        method: str = "auto",
        fit_options: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            n_components,
            rotation=rotation,
            sparse=sparse,
            priors=priors,
            method=method,
            fit_options=fit_options,
            random_state=random_state,
        )


class ICA(_Linear):
    """Independent component analysis. `transform` gives the sources.

    A fit sets `result_`, and `mixing_` (D, K), `mean_` and the unmixing matrix `components_` (K, D)
    to their posterior means.

    Parameters
    ----------
    n_components, source, noise, priors
        As for `pplatent.ica`. Missing cells need ``noise=True``. On a wide table, the default
        `n_components` is the most that its rows allow.
    method, fit_options, random_state
        As for `GaussianMixture`.
    """

    _latent = "sources"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        source: str | Sequence[str] = "auto",
        noise: bool = False,
        priors: Mapping[str, Any] | None = None,
        method: str = "auto",
        fit_options: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.source = source
        self.noise = noise
        self.priors = priors
        self.method = method
        self.fit_options = fit_options
        self.random_state = random_state

    def _model(self, table: pd.DataFrame, weights: Floats | None) -> pm.Model:
        options: Any = {"priors": self.priors, "row_weights": weights}
        count = self.n_components
        if count is None and isinstance(self.source, str):
            n_distinct = len((table if weights is None else table[weights > 0]).drop_duplicates())
            count = max(n_distinct - 2, 1) if n_distinct < table.shape[1] + 2 else None
        return ica(table, count, self.source, self.noise, **options)

    def _set_attributes(self, means: dict[str, Floats]) -> None:
        self.mixing_ = self._mixing = means["mixing"]
        self.components_, self.mean_ = means["unmixing"], means["intercept"]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = bool(self.noise)
        return tags
