"""A Gaussian mixture with full covariances in plain PyMC, its labels summed out.

The data are standardised, and the priors with them. Each precision matrix is L L', with L lower
triangular, so the likelihood needs no solve and no factorisation. With P = L L', the hierarchical
prior gives log diag(L) and the entries below it the log density

    sum_k [sum_i (df - i) log L[i, i] - tr(floor P) / 2] + log(shared + separate) + constant,

where i counts from 0. `shared` is a multiple of |hyper_scale^-1 + sum P|^(-(hyper_df + K df) / 2).
`separate` is the product of such terms for each P alone, and is left out where it is negligible.

A component's log density is linear in a row's entries and their products, so one matrix product
with those fixed statistics serves all rows and components.
"""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from sklearn.mixture import GaussianMixture

_NEGLIGIBLE_LOG_ODDS = 9


class Baseline:
    variables: ClassVar[list[str]] = ["weights", "means", "covariances"]

    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        data = data[~np.isnan(data).all(axis=1)]  # a wholly missing row adds nothing
        self.centre, self.sd = data.mean(axis=0), data.std(axis=0)
        self.rows = (data - self.centre) / self.sd
        self.n_components, self.n_features = priors["means_mu"].shape
        self.below = np.tril_indices(self.n_features, -1)
        self.model = self._build(priors)

    def _build(self, priors: dict[str, np.ndarray]) -> pm.Model:
        k, d = self.n_components, self.n_features
        diagonal = np.arange(d)
        i, j = np.tril_indices(d)
        products = self.rows[:, i] * self.rows[:, j] * np.where(i == j, -0.5, -1.0)
        statistics = np.ascontiguousarray(np.column_stack([self.rows, products]).T)
        squares = np.outer(self.sd, self.sd)
        floor = priors["covariances_floor"] / squares
        spread = np.linalg.cholesky(priors["means_cov"][0] / squares)

        with pm.Model() as model:
            weights = pm.Dirichlet("weights", priors["weights_a"])
            means = pm.Flat("means", shape=(k, d))
            white = (means - (priors["means_mu"] - self.centre) / self.sd) @ np.linalg.inv(spread).T
            log_diagonal = pm.Flat("log_diagonal", shape=(k, d))
            below = pm.Flat("below", shape=(k, len(self.below[0])))
            root = pt.zeros((k, d, d))[:, diagonal, diagonal].set(pt.exp(log_diagonal))
            root = root[:, *self.below].set(below)
            precision = (root[:, :, None, :] * root[:, None, :, :]).sum(axis=-1)
            prior = ((priors["covariances_df"] - diagonal) * log_diagonal - white**2 / 2).sum()
            prior += self._hyperprior(priors, precision) - (floor * precision).sum() / 2
            pm.Potential("prior", prior)

            pull = (precision * means[:, None, :]).sum(axis=-1)
            slopes = pt.concatenate([pull, precision[:, i, j]], axis=1)
            exponents = slopes @ statistics - (pull * means / 2).sum(axis=-1)[:, None]
            peaks = pt.log(weights) + log_diagonal.sum(axis=-1)
            pm.Potential("likelihood", self.likelihood(priors, peaks, exponents))
        return model

    def likelihood(self, priors: dict[str, np.ndarray], peaks: Any, exponents: Any) -> Any:
        """From each component's log height (K), and minus half the squared distances (K, N)."""
        return pt.logsumexp(exponents + peaks[:, None], axis=0).sum()

    def _hyperprior(self, priors: dict[str, np.ndarray], precision: Any) -> Any:
        df, hyper_df = priors["covariances_df"], priors["covariances_hyper_df"]
        base = np.linalg.inv(priors["covariances_hyper_scale"][0] / np.outer(self.sd, self.sd))
        k = self.n_components
        odds = priors["log_odds"] - (k - 1) * hyper_df * np.log(self.sd).sum()

        def terms(matrices: Any, log_determinant: Any) -> tuple[Any, Any]:
            shared = -(hyper_df + k * df) / 2 * log_determinant(base + matrices.sum(axis=0))
            return shared, -odds - (hyper_df + df) / 2 * log_determinant(base + matrices).sum()

        at_mode = terms(self._mode().precisions_, lambda x: np.linalg.slogdet(x).logabsdet)
        shared, separate = terms(precision, self._log_determinant)
        negligible = at_mode[0] - at_mode[1] > _NEGLIGIBLE_LOG_ODDS
        return shared if negligible else pt.logaddexp(shared, separate)

    def _log_determinant(self, matrices: Any) -> Any:
        if self.n_features == 2:
            return pt.log(matrices[..., 0, 0] * matrices[..., 1, 1] - matrices[..., 0, 1] ** 2)
        return pt.log(pt.linalg.det(matrices))

    def _mode(self) -> GaussianMixture:
        # The default tolerance stops well short of the mode when clusters overlap.
        return GaussianMixture(self.n_components, tol=1e-5, n_init=2, random_state=0).fit(self.rows)

    def find_start(self) -> dict[str, np.ndarray]:
        fitted = self._mode()
        root = np.linalg.cholesky(fitted.precisions_)
        return {
            "weights": fitted.weights_,
            "means": fitted.means_,
            "log_diagonal": np.log(np.diagonal(root, axis1=1, axis2=2)),
            "below": root[:, *self.below],
        }

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        root = np.exp(posterior["log_diagonal"])[..., None] * np.eye(self.n_features)
        root[..., *self.below] = posterior["below"]
        draws = {
            "weights": posterior["weights"],
            "means": self.centre + self.sd * posterior["means"],
            "covariances": np.linalg.inv(root @ root.mT) * np.outer(self.sd, self.sd),
        }
        # The chains share a start and keep its labels; a switch would show in R-hat.
        order = np.argsort(draws["means"][..., 0].mean(axis=(0, 1)))
        return {name: values[:, :, order] for name, values in draws.items()}
