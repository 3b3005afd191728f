"""The Gaussian mixture's baseline, with Student's t for each component and one `df`."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from benchmarks.baselines import mixture


class Baseline(mixture.Baseline):
    variables: ClassVar[list[str]] = [*mixture.Baseline.variables, "df"]

    def likelihood(self, priors: dict[str, np.ndarray], peaks: Any, exponents: Any) -> Any:
        df = pm.Gamma("df", priors["df_alpha"], priors["df_beta"])
        power = (df + self.n_features) / 2
        constant = pt.gammaln(power) - pt.gammaln(df / 2) - self.n_features / 2 * pt.log(df)
        joint = peaks[:, None] - power * pt.log1p(-2 / df * exponents)
        # A t's tails are too heavy to underflow, so the sum needs no shift.
        return pt.log(pt.exp(joint).sum(axis=0)).sum() + len(self.rows) * constant

    def find_start(self) -> dict[str, np.ndarray]:
        return super().find_start() | {"df": np.array(10.0)}

    def report(
        self, posterior: dict[str, np.ndarray], like: dict[str, np.ndarray] | None
    ) -> dict[str, np.ndarray]:
        return super().report(posterior, like) | {"df": posterior["df"]}
