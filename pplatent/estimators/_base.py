"""What the estimators share: scikit-learn's conventions for input, seeds and fitted state."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pplatent._arguments import Seed, one_of
from pplatent._fit.fit import fit
from pplatent._mcmc.sample import sample
from pplatent._numerics.arrays import Floats
from pplatent._results.building import SAMPLE_DIMS
from pplatent._results.queries import latents, log_density, simulate
from pplatent._warning_filters import leaving_no_filters

_METHODS = ("auto", "em", "map", "vb", "sample")


class TableEstimator(TransformerMixin, BaseEstimator, ABC):
    """It takes a table of numbers, with NaN for missing cells unless its tags refuse them."""

    result_: xr.DataTree
    _fewest_columns: ClassVar[int] = 1

    @abstractmethod
    def _fit(self, table: pd.DataFrame, weights: Floats | None) -> None: ...

    @leaving_no_filters
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the rows of `X`. `sample_weight` is how many times each counts; `y` is ignored."""
        trial = copy.copy(self)  # so that a fit that fails changes nothing
        sizes = {"ensure_min_samples": 2, "ensure_min_features": self._fewest_columns}
        values = validate_data(trial, X, **self._checks, **sizes)
        rows = X.index if isinstance(X, pd.DataFrame) else None
        table = pd.DataFrame(values, rows, getattr(trial, "feature_names_in_", None))
        trial._fit(table, checked_weights(sample_weight, len(table)))
        self.__dict__ = trial.__dict__
        return self

    def _rows(self, X: Any, copy: bool = False) -> Floats:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, reset=False, copy=copy, **self._checks))

    @property
    def _checks(self) -> dict[str, Any]:
        allows_nan = self.__sklearn_tags__().input_tags.allow_nan
        return {"dtype": np.float64, "ensure_all_finite": "allow-nan" if allows_nan else True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class LatentEstimator(ClassNamePrefixFeaturesOutMixin, TableEstimator):
    """One factory's model. `transform` gives the latent variable that `_latent` names."""

    method: str
    fit_options: Mapping[str, Any] | None
    random_state: Any
    _latent: ClassVar[str]

    @abstractmethod
    def _model(self, table: pd.DataFrame, weights: Floats | None) -> pm.Model: ...

    @abstractmethod
    def _set_attributes(self, means: dict[str, Floats]) -> None:
        """Give the posterior means their names in scikit-learn."""

    def _fit(self, table: pd.DataFrame, weights: Floats | None) -> None:
        method = one_of("method", self.method, _METHODS)
        if not isinstance(self.fit_options, Mapping | None):
            raise TypeError("`fit_options` must be a dict of arguments for `fit` or `sample`.")
        options: dict[str, Any] = {"random_seed": self._seed(), "progressbar": False}
        options |= self.fit_options or {}
        model = self._model(table, weights)
        verb: Any = sample if method == "sample" else fit
        self.result_ = verb(model, **({} if method == "sample" else {"method": method}), **options)
        posterior = self.result_["posterior"].dataset
        self.n_components_ = posterior.sizes["component"]
        self._set_attributes({str(n): v.values for n, v in posterior.mean(SAMPLE_DIMS).items()})

    def _seed(self) -> Seed:
        if isinstance(self.random_state, Integral | np.random.Generator):
            return self.random_state  # type: ignore[return-value]
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _latents(self, X: Any) -> Floats:
        rows = self._rows(X)
        return latents(self.result_, rows, progressbar=False)[self._latent].values

    def _simulated(self, n_samples: int, seed: Seed) -> Floats:
        check_is_fitted(self)
        return simulate(self.result_, n_samples, random_seed=seed, progressbar=False).values

    def transform(self, X: Any) -> Floats:
        """Each row's latent variables (N, K), averaged over the posterior."""
        return self._latents(X)

    def score_samples(self, X: Any) -> Floats:
        """The log predictive density of each row's observed cells."""
        rows = self._rows(X)
        return log_density(self.result_, rows, progressbar=False).values

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`, which a search maximises by default."""
        densities = self.score_samples(X)
        return float(np.average(densities, weights=checked_weights(sample_weight, len(densities))))


def checked_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """By position, as scikit-learn's splitters cut them."""
    if sample_weight is None:
        return None
    given = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise ValueError(f"`sample_weight` must have the shape {(n_rows,)}, not {weights.shape}.")
    if (weights < 0).any() or not weights.any():
        raise ValueError("`sample_weight` must have no negative weight, and not all can be zero.")
    return np.array(weights)
