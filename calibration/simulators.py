"""Generative models that the families' tests do not already have, written without pplatent."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pymc as pm
from numpy.random import Generator
from scipy.special import log_expit

import pplatent as ppl
from tests.families.statespace.generative import FREE, Normal, Systems, Variances
from tests.families.statespace.processes import covariances

type Draws = dict[str, np.ndarray]


class Structural:
    """A level, a season of three and a regressor.

    `structural` has no fixed start, but its own is so wide that only contrasts between the steps
    inform it. Those do not depend on the start, so any start may generate the series, provided
    that the likelihood which is ranked has a wide one too.
    """

    def __init__(self, length: int, gaps: list[int]) -> None:
        self._variances = Variances(3, np.diag([FREE, FREE, 0]))
        given = {
            "transition": [[1, 0, 0], [0, -1, -1], [0, 1, 0]],
            "emission": [[1, 1, 0]],
            "state_cov": self._variances,
            "obs_cov": Variances(1, "spherical"),
            "initial_mean": np.zeros(3),
            "coefficients": Normal((1, 1), 0.5),
        }
        self._narrow, self._wide = (
            Systems(3, 1, [length], given | {"initial_cov": size * np.eye(3)}, gaps, n_exog=1)
            for size in (1.0, 1e7)
        )

    def model(self, table: np.ndarray) -> pm.Model:
        priors = {f"{part}_variance": self._variances.dist() for part in ("level", "seasonal")}
        priors["obs_variance"] = self._narrow.learned["obs_cov"].dist()
        priors["coefficients"] = self._narrow.learned["coefficients"].dist()
        return ppl.structural(table, seasonal=3, exog=self._narrow.exog, priors=priors)

    def parameters(self, rng: Generator, size: int) -> Draws:
        drawn = self._narrow.parameters(rng, size)
        return {
            "level_variance": drawn["state_cov"][:, 0, 0],
            "seasonal_variance": drawn["state_cov"][:, 1, 1],
            "obs_variance": drawn["obs_cov"],
            "coefficients": drawn["coefficients"][:, 0],
        }

    @staticmethod
    def _as_matrices(draws: Draws) -> Draws:
        state_cov = np.zeros((len(draws["obs_variance"]), 3, 3))
        state_cov[:, 0, 0], state_cov[:, 1, 1] = draws["level_variance"], draws["seasonal_variance"]
        return {
            "state_cov": state_cov,
            "obs_cov": draws["obs_variance"],
            "coefficients": draws["coefficients"][:, None],
        }

    def data(self, rng: Generator, parameters: Draws) -> np.ndarray:
        return self._narrow.data(rng, self._as_matrices(parameters))

    def log_likelihood(self, parameters: Draws, table: np.ndarray) -> np.ndarray:
        return self._wide.log_likelihood(self._as_matrices(parameters), table)


class BinaryDecoder:
    """One latent dimension and one hidden unit, given one table of binary cells.

    Each new table would cost seconds of compilation. Ranks are uniform given any one table too,
    so the true values are drawn from the prior, and kept with the probability of giving this one.
    """

    _CANDIDATES = 2000

    def __init__(self, table: np.ndarray) -> None:
        self._table, (rows, columns) = table, table.shape
        self._sd = {
            "intercept": np.full(columns, 1.0),
            "loadings": np.full((columns, 1), 1.5),
            "weights_1": np.full((1, 1), 1.2),
            "biases_1": np.full(1, 0.8),
            "output_weights": np.full((columns, 1), 1.5),
            "scores": np.ones((rows, 1)),
        }

    @cached_property
    def _model(self) -> pm.Model:
        priors = {name: pm.Normal.dist(0, sd) for name, sd in self._sd.items() if name != "scores"}
        return ppl.neural_latent(self._table, 1, 1, "bernoulli", priors=priors)

    def model(self, table: np.ndarray) -> pm.Model:
        return self._model

    def parameters(self, rng: Generator, size: int) -> Draws:
        kept: list[Any] = []
        while len(kept) < size:
            drawn = {
                name: sd * rng.standard_normal((self._CANDIDATES, *sd.shape))
                for name, sd in self._sd.items()
            }
            accepted = -rng.exponential(size=self._CANDIDATES) < self.log_likelihood(
                drawn, self._table
            )
            kept += zip(*(values[accepted] for values in drawn.values()), strict=True)
        return dict(zip(self._sd, map(np.array, zip(*kept[:size], strict=True)), strict=True))

    def data(self, rng: Generator, parameters: Draws) -> np.ndarray:
        return np.tile(self._table, (len(parameters["scores"]), 1, 1))

    @staticmethod
    def logits(draws: Draws) -> np.ndarray:
        """(draws, rows, columns)."""
        z = draws["scores"]
        hidden = np.tanh(z * draws["weights_1"] + draws["biases_1"][:, None])
        linear = draws["intercept"][:, None] + z * draws["loadings"].mT
        return linear + hidden * draws["output_weights"].mT

    def log_likelihood(self, parameters: Draws, table: np.ndarray) -> np.ndarray:
        """Given the scores, which this family samples too."""
        signed = (2 * table - 1) * self.logits(parameters)
        return log_expit(signed[:, ~np.isnan(table)]).sum(axis=1)


class StructuralParts:
    """A damped trend, a season, a cycle, ARMA(1, 1) errors and a drifting coefficient.

    As for `Structural`, series come from a narrow start, and the ranked likelihood has a wide one.
    """

    _SEASONAL: ClassVar[dict[float, int]] = {3.5: 1}
    _VARIANCES = "obs", "level", "slope", "cycle", "arma", "seasonal", "coefficient"
    _WIDE = "level", "seasonal_3.5_1", "coefficient_u"

    def __init__(self, length: int, gap: int) -> None:
        self._seen, self._u = np.arange(length) != gap, 1 + np.cos(np.arange(length))

    def model(self, table: np.ndarray) -> pm.Model:
        priors = {f"{part}_variance": pm.Gamma.dist(2.0, 2.0) for part in self._VARIANCES}
        exog = pd.DataFrame({"u": self._u})
        return ppl.structural(
            table, "damped", self._SEASONAL, exog, True, (1, 1), ["u"], priors=priors
        )

    def parameters(self, rng: Generator, size: int) -> Draws:
        drawn = {f"{part}_variance": rng.gamma(2.0, 0.5, size) for part in self._VARIANCES}
        drawn |= {
            name: drawn[name][:, None] for name in ("seasonal_variance", "coefficient_variance")
        }
        drawn |= {f"{part}_damping": rng.random(size) for part in ("slope", "cycle")}
        drawn |= {name: rng.uniform(-1, 1, (size, 1)) for name in ("ar", "ma")}
        return drawn | {"cycle_period": rng.uniform(2, len(self._u) / 2, size)}

    def _covariances(self, parameters: Draws, start: float) -> np.ndarray:
        length, starts, found = len(self._u), dict.fromkeys(self._WIDE, start), []
        for row in zip(*parameters.values()):
            values = dict(zip(parameters, row))
            parts = covariances(values, length, starts, "damped", self._SEASONAL, {"u": self._u})
            found.append(sum(parts.values()) + values["obs_variance"] * np.eye(length))
        return np.array(found, float)

    def data(self, rng: Generator, parameters: Draws) -> np.ndarray:
        lower = np.linalg.cholesky(self._covariances(parameters, 1.0))
        return np.where(self._seen[:, None], lower @ rng.normal(size=(*lower.shape[:2], 1)), np.nan)

    def log_likelihood(self, parameters: Draws, table: np.ndarray) -> np.ndarray:
        lower = np.linalg.cholesky(
            self._covariances(parameters, 1e7)[:, self._seen][..., self._seen]
        )
        white = np.linalg.solve(lower, table[..., self._seen, :])
        return -(white**2).sum(axis=(1, 2)) / 2 - np.linalg.slogdet(lower).logabsdet
