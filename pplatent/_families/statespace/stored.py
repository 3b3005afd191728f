"""The loadings in a result of `dynamic_factor`."""

import numpy as np
import xarray as xr
from scipy.linalg import solve_discrete_lyapunov

from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.quarterly import weights_by_lag
from pplatent._model.symmetry import ROTATION
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned
from pplatent._results.stored import stored_parameters


class DynamicFactors:
    """What the plots of loadings need, for factors that have their stationary covariance."""

    is_oblique = False

    def __init__(self, result: xr.DataTree, family: StateSpaceFamily) -> None:
        parameters = stored_parameters(result, family)
        self.table, self.count = family.table, family.structure.n_states
        self.is_sampled, self._draws = len(parameters) > 1, parameters.by_name
        self._weights = weights_by_lag(family.options.get("quarterly", []), len(self.table.columns))
        rotated = result.attrs["aligned_over"] == ROTATION
        rotation = family.options["rotation"] if rotated else "as sampled"
        self.names, self.remarks = (
            family.state_names,
            [f"Rotation: {rotation}."] * (self.count > 1),
        )

    def some_draws(self, most: int) -> Ints:
        return evenly_thinned(np.arange(len(self._draws["loadings"])), most)

    def standardised(self, draws: Ints, columns: Ints, pattern: bool = False) -> Floats:
        """Loadings (S, C, K) in standard deviations of the column for one of the factor."""
        cells, transitions = np.ix_(draws, columns), self._draws["transition"][draws]
        loadings, noise = self._draws["loadings"][cells], self._draws["noise_variance"][cells]
        covs = np.array([solve_discrete_lyapunov(a, np.eye(self.count)) for a in transitions])
        weights, variances, lagged = self._weights[columns], noise.copy(), covs
        for lag in range(lags := weights.shape[1]):
            pairs = (weights[:, lag:] * weights[:, : lags - lag]).sum(axis=1) * (2 if lag else 1)
            variances += pairs * ((loadings @ lagged) * loadings).sum(axis=-1)
            lagged = transitions @ lagged
        loadings = loadings * weights.sum(axis=1, keepdims=True)
        return loadings * np.sqrt(np.einsum("skk->sk", covs)[:, None] / variances[..., None])

    def strengths(self) -> Floats:
        columns = np.arange(len(self.table.columns))
        return self.standardised(self.some_draws(100), columns).mean(axis=0)
