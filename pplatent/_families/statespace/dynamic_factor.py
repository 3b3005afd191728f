"""Factor analysis whose factors follow a stationary autoregression with unit noise."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._arguments import quoted
from pplatent._blocks.parameter import Hyperparameters, Parameter
from pplatent._blocks.priors.matrix_t import MatrixT
from pplatent._blocks.transforms.entrywise import Standardised
from pplatent._blocks.transforms.identified import IdentifiedLoadings
from pplatent._data.table import FEATURE, REGRESSOR
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.quarterly import weights_by_lag, with_lags
from pplatent._families.statespace.stored import DynamicFactors
from pplatent._families.statespace.structure import STATE, STATE_DIMS, Structure, Variable
from pplatent._findings import Finding, note
from pplatent._model.capabilities import AutoMove
from pplatent._model.loadings import WithLoadings
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors

_MOST_FOR_GRADIENTS = 200
_LEAST_SHOCK = 1e-10


class DynamicFactorFamily(StateSpaceFamily, WithLoadings):
    name = "dynamic_factor"

    @cached_property
    def structure(self) -> Structure:
        count, columns = self.options["n_components"], len(self.table.columns)
        shapes = {
            "transition": (count, count),
            "observation": (columns, count + 1 + self.exog.shape[1]),
            "obs_cov": (1, columns),
        }
        matrices = {name: np.full(shape, np.nan) for name, shape in shapes.items()}
        matrices |= {
            "initial_mean": np.zeros((count, 1)),
            "initial_cov": np.zeros((count, count)),
            "state_cov": np.eye(count),
        }
        slots = {name: np.arange(np.prod(shape)).reshape(shape) for name, shape in shapes.items()}
        places = {
            "intercept": ((FEATURE,), "observation", slots["observation"][:, count]),
            "loadings": ((FEATURE, STATE), "observation", slots["observation"][:, :count]),
            "noise_variance": ((FEATURE,), "obs_cov", slots["obs_cov"][0]),
            "coefficients": (
                (FEATURE, REGRESSOR),
                "observation",
                slots["observation"][:, count + 1 :],
            ),
            "transition": (STATE_DIMS, "transition", slots["transition"]),
        }
        variables = {
            name: Variable.at(
                name,
                "variances" if matrix == "obs_cov" else "coefficients",
                dims,
                np.full(at.shape, np.nan),
                matrix,
                at,
            )
            for name, (dims, matrix, at) in places.items()
            if at.size
        }
        return Structure(matrices, variables, tuple(range(count)), is_factor_model=True)

    @cached_property
    def filtered_structure(self) -> Structure:
        if not (quarterly := self.options.get("quarterly")):
            return self.structure
        return with_lags(self.structure, weights_by_lag(quarterly, len(self.table.columns)))

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        parameters = super().parameters
        own = parameters["loadings"]
        transform = Standardised(own.transform.unit, own.transform.centre, joint=True)
        return parameters | {"loadings": replace(own, transform=transform, default=MatrixT)}

    @cached_property
    def default_prior(self) -> Hyperparameters:
        """The loadings' is that of `factor_analysis`, on the scale of the columns' changes."""
        (columns, count), unit = self.layout.shapes["loadings"], self.scales.column
        steps = pd.DataFrame(np.c_[self.table.values / unit, self.exog]).ffill().diff()
        steps = steps.drop(self.starts[:-1]).fillna(0.0).to_numpy()
        changes, regressors = steps[:, :columns], steps[:, columns:]
        changes = changes - regressors @ np.linalg.lstsq(regressors, changes)[0]
        least = np.linalg.svdvals(changes)[:count].min(initial=np.inf) ** 2 / max(2 * len(steps), 1)
        sigma = np.sqrt(np.clip(least, _LEAST_SHOCK, columns) / columns) * unit[:, None]
        loadings = {"nu": np.array(count + 1.0), "sigma": np.broadcast_to(sigma, (columns, count))}
        return super().default_prior | {"loadings": loadings}

    @property
    def _auto_move(self) -> AutoMove:
        """Sweeps are slow where a column has little noise, but many columns make gradients dear.

        The funnel is that of the intercept, which widens as the factors near a unit root.
        """
        is_small = self.n_parameters <= _MOST_FOR_GRADIENTS or "quarterly" in self.options
        return (
            AutoMove.HAMILTONIAN_WITH_SWEEPS
            if self.prior_is_symmetric and is_small
            else AutoMove.SWEEPS
        )

    @property
    def default_rotation(self) -> str:
        return "varimax"

    def identified_loadings(self, mode: Floats | None) -> IdentifiedLoadings:
        shape = self.layout.shapes["loadings"]
        around = np.eye(shape[0], shape[1]) if mode is None else self.layout.split(mode)["loadings"]
        return IdentifiedLoadings(self.scales.column, around)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        found, listed = super().findings(parameters, used_prior), self.options.get("quarterly", ())
        gaps = [np.diff(np.flatnonzero(seen)) for seen in ~np.isnan(self.table.values.T)]
        is_sparse = np.array([len(own) > 2 and np.gcd.reduce(own) == 3 for own in gaps])
        is_sparse[[d for d, _ in listed]] = False
        if is_sparse.any():
            found.append(
                note(
                    f"Column {quoted(self.table.columns[is_sparse])} is seen at every third step, "
                    "and taken as that step's alone. If it covers a quarter, name it in "
                    "`quarterly`."
                )
            )
        return found

    def stored_loadings(self, result: xr.DataTree, group: Any = None) -> DynamicFactors:
        if group is not None:
            raise ValueError("`group` is for `confirmatory_factor`. Leave it out.")
        return DynamicFactors(result, self)
