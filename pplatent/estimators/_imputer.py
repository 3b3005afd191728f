"""Filling in missing cells, as a step of a pipeline."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, clone

from pplatent._arguments import quoted
from pplatent._numerics.arrays import Floats
from pplatent._results.queries import impute
from pplatent.estimators._base import LatentEstimator, TableEstimator
from pplatent.estimators._mixture import GaussianMixture


class Imputer(OneToOneFeatureMixin, TableEstimator):
    """Fill each missing cell with its predictive mean, given the rest of its row.

    That suits prediction. It understates uncertainty, so for standard errors use multiple
    imputation. A fit sets `estimator_` and its `result_`. A column with only one value is left out
    of those, and is filled with that value.

    Parameters
    ----------
    estimator
        The model of the rows: an estimator of this module. By default it is one multivariate
        Gaussian, ``GaussianMixture(1)``.
    random_state
        Unless it is None, it takes the place of the estimator's own.
    """

    def __init__(
        self, estimator: LatentEstimator | None = None, *, random_state: Any = None
    ) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def _fit(self, table: pd.DataFrame, weights: Floats | None) -> None:
        given = GaussianMixture() if self.estimator is None else self.estimator
        if not isinstance(given, LatentEstimator):
            raise TypeError(
                "`estimator` must be a GaussianMixture, FactorAnalysis, PPCA or ICA of "
                f"`pplatent.estimators`, not {type(given).__module__}.{type(given).__name__}."
            )
        counted = table if weights is None else table[weights > 0]
        self._lowest, highest = counted.min().to_numpy(), counted.max().to_numpy()
        if empty := table.columns[np.isnan(highest)].tolist():
            raise ValueError(f"Nothing is observed in {quoted(empty)}. Drop such columns.")
        self._varies = self._lowest < highest
        if not self._varies.any():
            raise ValueError("Every column is constant, so there is no model to fit.")
        self.estimator_ = clone(given)
        if self.random_state is not None:
            self.estimator_.set_params(random_state=self.random_state)
        self.result_ = self.estimator_.fit(table.loc[:, self._varies], None, weights).result_

    def transform(self, X: Any) -> Floats:
        """The rows, with their observed cells as they were."""
        rows = self._rows(X, copy=True)
        gapped = np.ix_(np.isnan(rows[:, self._varies]).any(axis=1), self._varies)
        if rows[gapped].size:
            rows[gapped] = impute(self.result_, rows[gapped], progressbar=False)["mean"].values
        return np.where(np.isnan(rows), self._lowest, rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows' observed cells, under the model."""
        rows = self._rows(X)[:, self._varies]
        named = pd.DataFrame(rows, columns=getattr(self.estimator_, "feature_names_in_", None))
        return float(self.estimator_.score(named, None, sample_weight))
