"""A structural time series in plain PyMC, by the exact likelihood of its differences.

Differencing removes the diffuse start and leaves a moving average of order q, whose covariance is
a banded Toeplitz matrix, linear in the variances. The sine transform makes it diagonal, but for a
Hankel matrix H of order q - 1 in two corners, and its odd and even frequencies are independent.
Each half z has the covariance diag(f) + U H U', so with G = U' (U / f) and b = U' (z / f),

    -2 log p(z) = sum(log f + z^2 / f) + log det(I + H G) - b' (I + H G)^-1 H b + constant.

A local level has q = 1, and so no H. The series is standardised, and the priors with it. They are
half-normal on standard deviations.
"""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import fft, linalg
from statsmodels.tsa.statespace.structural import UnobservedComponents

PERIOD = 12
_LEAST_STARTING_SD = 1e-3


class Baseline:
    def __init__(self, data: np.ndarray, priors: dict[str, np.ndarray]) -> None:
        self.sd = data.std()
        self.series = (data.ravel() - data.mean()) / self.sd
        self.parts = [
            p for p in ("obs", "level", "slope", "seasonal") if f"{p}_variance_beta" in priors
        ]
        self.variables = [f"{part}_variance" for part in self.parts]
        self.period = PERIOD * ("seasonal" in self.parts)
        widths = [(2 * priors[f"{name}_beta"]) ** -0.5 / self.sd for name in self.variables]
        with pm.Model() as self.model:
            # A slope's or season's sd may be near zero, where its logarithm has a long tail and
            # mixes slowly. Letting it take either sign gives its square the same prior.
            prior = pm.Normal if len(widths) > 2 else pm.HalfNormal
            sd = prior("sd", sigma=np.array(widths))
            pm.Potential("likelihood", self._log_likelihood(sd**2))

    def _filters(self) -> list[np.ndarray]:
        """The weights of each part's shocks in the differences. The noise's are the series' own."""
        order, season = 1 + ("slope" in self.parts), np.ones(self.period or 1)
        differences = [np.atleast_1d(np.poly(np.ones(count))) for count in range(order + 1)]
        weights = {
            "obs": np.convolve(differences[order], season),
            "level": np.convolve(differences[order - 1], season),
            "slope": season,
            "seasonal": differences[order],
        }
        return [weights[part] for part in self.parts]

    def _log_likelihood(self, variances: pt.TensorVariable) -> pt.TensorVariable:
        filters = self._filters()
        differenced = np.convolve(self.series, filters[0], "valid")
        n, corner = len(differenced), len(filters[0]) - 2
        sines = fft.dst(np.eye(n), type=1, norm="ortho")
        z = sines @ differenced
        spectra = np.array([np.abs(fft.rfft(f, 2 * n + 2)[1:-1]) ** 2 for f in filters])
        spectrum = variances @ spectra
        deviance = (pt.log(spectrum) + z**2 / spectrum).sum()
        if not corner:
            return -deviance / 2
        padded = [np.pad(f, (0, corner + 2 - len(f))) for f in filters]
        corners = np.array([linalg.hankel(np.correlate(f, f, "full")[-corner:]) for f in padded])
        hankel = (variances @ corners.reshape(len(filters), -1)).reshape((corner, corner))
        for half in (slice(0, None, 2), slice(1, None, 2)):
            basis = np.sqrt(2) * sines[half, :corner]
            weighted = basis.T / spectrum[half]
            inner, b = np.eye(corner) + hankel @ (weighted @ basis), weighted @ z[half]
            deviance += pt.log(pt.linalg.det(inner)) - b @ (pt.linalg.inv(inner) @ (hankel @ b))
        return -deviance / 2

    def find_start(self) -> dict[str, np.ndarray]:
        trend = "local linear trend" if "slope" in self.parts else "local level"
        with warnings.catch_warnings(action="ignore"):  # a variance at zero warns
            peer = UnobservedComponents(self.series, trend, seasonal=self.period or None)
            variances = peer.fit(disp=False, return_params=True)
        return {"sd": np.maximum(np.sqrt(variances), _LEAST_STARTING_SD)}

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        variances = (self.sd * posterior["sd"]) ** 2
        return dict(zip(self.variables, np.moveaxis(variances, -1, 0), strict=True))
