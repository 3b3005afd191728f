"""A hidden Markov model of one column in plain PyMC, with a stationary start and no `scan`.

The likelihood is a product of one K x K matrix for each step. Neighbours are multiplied in pairs,
so a few vectorised levels give it all. Each step's densities are divided by a fixed number near
their size, and the product of a short series then needs no rescaling. Counts are Poisson. A
Gaussian column is standardised, and has the priors of the mixture's baseline.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from hmmlearn.hmm import GaussianHMM, PoissonHMM


class Baseline:
    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        self.count, self.is_poisson = len(priors["transition_a"]), "rates_alpha" in priors
        self.variables = [
            "transition",
            *(["rates"] if self.is_poisson else ["means", "covariances"]),
        ]
        self.centre, self.sd = (0.0, 1.0) if self.is_poisson else (data.mean(), data.std())
        self.series = (data.ravel() - self.centre) / self.sd
        # A series has few distinct values, and each needs its densities only once.
        values, places = np.unique(self.series, return_inverse=True)
        with pm.Model() as self.model:
            transition = pm.Dirichlet("transition", priors["transition_a"])
            logs = (self._poisson if self.is_poisson else self._gaussian)(values, priors)
            pm.Potential("likelihood", self._log_likelihood(transition, pt.exp(logs), places))

    def _poisson(self, values: np.ndarray, priors: dict[str, np.ndarray]) -> Any:
        rates = pm.Gamma("rates", priors["rates_alpha"], priors["rates_beta"])
        return values * pt.log(rates) - rates - (values * np.log(values + 1e-9) - values - 1)

    def _gaussian(self, values: np.ndarray, priors: dict[str, np.ndarray]) -> Any:
        means = pm.Normal("means", 0, np.sqrt(priors["means_cov"][:, 0]) / self.sd)
        logs = pm.Flat("log_precisions", shape=(self.count, 1))
        df, hyper_df, precisions = (
            priors["covariances_df"],
            priors["covariances_hyper_df"],
            pt.exp(logs),
        )
        base = self.sd**2 / priors["covariances_hyper_scale"].flat[0]
        odds = priors["log_odds"] - (self.count - 1) * hyper_df * np.log(self.sd)
        shared = -(hyper_df + self.count * df) / 2 * pt.log(base + precisions.sum())
        separate = -odds - (hyper_df + df) / 2 * pt.log(base + precisions).sum()
        own = df * logs - priors["covariances_floor"].flat[0] / self.sd**2 * precisions
        pm.Potential("prior", own.sum() / 2 + pt.logaddexp(shared, separate))
        return (logs - precisions * (values - means) ** 2) / 2

    def _log_likelihood(self, transition: Any, densities: Any, places: np.ndarray) -> Any:
        """The stationary law is unchanged by a transition, so the first step can have one too."""
        count = self.count
        if count == 2:
            law = pt.stack([transition[1, 0], transition[0, 1]]) / (
                transition[1, 0] + transition[0, 1]
            )
        else:
            law = pt.linalg.solve((np.eye(count) - transition + 1).T, np.ones(count))
        matrices, right = (transition[:, :, None] * densities)[..., places], np.ones(count)
        for length in (len(places) >> level for level in range(len(places).bit_length())):
            if length % 2:
                right = (matrices[..., length - 1] * right).sum(axis=1)
            if length > 1:
                first, second = matrices[..., : length - 1 : 2], matrices[..., 1:length:2]
                matrices = (first[:, :, None] * second).sum(axis=1)
        return pt.log((law * right).sum())

    def find_start(self) -> dict[str, np.ndarray]:
        kind, column = (PoissonHMM if self.is_poisson else GaussianHMM), self.series[:, None]
        fitted = kind(self.count, n_iter=20, implementation="scaling", init_params="")
        quantiles = np.quantile(column, (np.arange(self.count) + 0.5) / self.count, axis=0)
        if self.is_poisson:
            fitted.lambdas_ = quantiles
        else:
            fitted.means_, fitted.covars_ = quantiles, np.ones((self.count, 1))
        fitted.fit(column.astype(int) if self.is_poisson else column)
        start = {"transition": (fitted.transmat_ + 0.02) / (1 + 0.02 * self.count)}
        if self.is_poisson:
            return start | {"rates": fitted.lambdas_}
        return start | {"means": fitted.means_, "log_precisions": -np.log(fitted.covars_[:, 0])}

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        """Each draw's states are sorted by their means."""
        order = np.argsort(posterior[self.variables[1]], axis=2)
        own = {name: np.take_along_axis(values, order, 2) for name, values in posterior.items()}
        own["transition"] = np.take_along_axis(own["transition"], order.mT, 3)
        if not self.is_poisson:
            own["means"] = self.centre + self.sd * own["means"]
            own["covariances"] = self.sd**2 * np.exp(-own["log_precisions"])[..., None]
        return {name: own[name] for name in self.variables}
