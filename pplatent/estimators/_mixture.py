"""`gaussian_mixture` as an estimator."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pplatent._families.mixture.model import gaussian_mixture
from pplatent._numerics.arrays import Floats, Ints
from pplatent._results.stored import stored_family
from pplatent.estimators._base import LatentEstimator


class GaussianMixture(LatentEstimator):
    """A mixture of Gaussians that takes missing cells. `transform` gives the memberships.

    A fit sets `result_`, and `weights_`, `means_` and `covariances_` to their posterior means.

    Parameters
    ----------
    n_components, covariance_type, sparse, priors
        As for `pplatent.gaussian_mixture`.
    method
        "auto", "em", "map" or "vb", as for `pplatent.fit`; or "sample", for `pplatent.sample`.
        The default's prior keeps a component from collapsing in a small fold, as scikit-learn's
        `reg_covar` does. `sparse=True` needs "vb" or "sample".
    fit_options
        Further arguments for that function, such as ``{"n_init": 5}`` or ``{"draws": 500}``.
    random_state
        A whole number gives the result that it gives as `random_seed` there.
    """

    _latent = "membership"

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: Any = "full",
        sparse: bool = False,
        priors: Mapping[str, Any] | None = None,
        method: str = "map",
        fit_options: Mapping[str, Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.sparse = sparse
        self.priors = priors
        self.method = method
        self.fit_options = fit_options
        self.random_state = random_state

    def _model(self, table: pd.DataFrame, weights: Floats | None) -> pm.Model:
        options: Any = {"sparse": self.sparse, "priors": self.priors, "row_weights": weights}
        return gaussian_mixture(table, self.n_components, self.covariance_type, **options)

    def _set_attributes(self, means: dict[str, Floats]) -> None:
        self.weights_, self.means_ = means["weights"], means["means"]
        self.covariances_ = means["covariances"]

    def predict_proba(self, X: Any) -> Floats:
        """The probability (N, K) that each row belongs to each component."""
        return self._latents(X)

    def predict(self, X: Any) -> Ints:
        """Each row's most probable component."""
        return np.asarray(self._latents(X).argmax(axis=1))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Ints:
        """Fit the rows, and give each one's most probable component."""
        return self.fit(X, y, sample_weight).predict(X)

    def sample(self, n_samples: int = 1) -> tuple[Floats, Ints]:
        """New rows, and a draw of each one's component."""
        rng = np.random.default_rng(self._seed())
        rows = self._simulated(n_samples, rng)
        named = pd.DataFrame(rows, columns=getattr(self, "feature_names_in_", None))
        bounds = self._latents(named).cumsum(axis=1)[:, :-1]
        return rows, (rng.random((n_samples, 1)) > bounds).sum(axis=1)

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion on these rows, for a point fit. Lower is better."""
        densities = self.score_samples(X)
        return self._penalised(densities, math.log(len(densities)))

    def aic(self, X: Any) -> float:
        """Akaike's information criterion on these rows, for a point fit. Lower is better."""
        return self._penalised(self.score_samples(X), 2.0)

    def _penalised(self, densities: Floats, charge: float) -> float:
        return float(charge * stored_family(self.result_).n_parameters - 2 * densities.sum())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        return tags
