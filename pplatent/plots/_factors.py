"""A factor model's result, seen through some of its draws, columns and factors."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_lyapunov

from pplatent._arguments import whole_number
from pplatent._families.factor.family import FactorFamily
from pplatent._families.statespace.dynamic_factor import DynamicFactorFamily
from pplatent._model.symmetry import ROTATION
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned
from pplatent._numerics.layout import Layout
from pplatent._results.stored import (
    StoredParameters,
    flat_draws,
    posterior_of,
    stored_family,
    stored_parameters,
)
from pplatent.plots._marginals import column_positions, refusal


class Factors:
    """Only the draws and columns that are asked for are copied: a wide model's draws are large."""

    def __init__(self, result: xr.DataTree) -> None:
        family = stored_family(result)
        if not isinstance(family, FactorFamily):
            raise refusal("`factor_analysis` or `ppca`", family)
        self.family, self.table, self.count = family, family.table, family.count
        self.parameters, posterior = stored_parameters(result, family), posterior_of(result, family)
        self.is_sampled, self.is_oblique = len(self.parameters) > 1, "pattern" in posterior
        rotated = result.attrs["aligned_over"] == family.symmetry.extent or self.is_oblique
        self.rotation = family.options["rotation"] if rotated else "as sampled"
        self._draws = self.parameters.by_name | flat_draws(posterior, ["pattern"] * self.is_oblique)
        noise = self._draws["noise_variance"].reshape(len(self.parameters), -1)
        self._noise = np.broadcast_to(noise, self._draws["loadings"].shape[:2])

    def some_draws(self, most: int) -> Ints:
        return evenly_thinned(np.arange(len(self.parameters)), most)

    def vectors(self, most: int) -> StoredParameters:
        """At most that many evenly spaced draws of what `latents` takes, as views."""
        step = -(-len(self.parameters) // most)
        views = {name: values[::step] for name, values in self._draws.items()}
        pattern = {"pattern": views["pattern"].shape[1:]} if self.is_oblique else {}
        layout = Layout(self.family.layout.shapes | pattern)
        return StoredParameters(layout, views, -(-len(self.parameters) // step))

    def at(self, draws: Ints, columns: Ints) -> tuple[Floats, Floats]:
        """Loadings (S, C, K) and noise variances (S, C)."""
        cells = np.ix_(draws, columns)
        return self._draws["loadings"][cells], self._noise[cells]

    def slopes(self, draws: Ints, columns: Ints) -> Floats:
        """What multiplies the scores, (S, C, K): the pattern if there is one, or the loadings."""
        return self._draws["pattern" if self.is_oblique else "loadings"][np.ix_(draws, columns)]

    def standardised(self, draws: Ints, columns: Ints, pattern: bool = False) -> Floats:
        """Loadings (S, C, K) over each draw's own implied standard deviations."""
        loadings, noise = self.at(draws, columns)
        sd = np.sqrt((loadings**2).sum(axis=-1) + noise)[..., None]
        return (self._draws["pattern"][np.ix_(draws, columns)] if pattern else loadings) / sd

    def strengths(self) -> Floats:
        """Mean `slopes` (D, K), on a scale on which the model compares columns."""
        mean: Floats = self._draws["pattern" if self.is_oblique else "loadings"].mean(axis=0)
        if self.family.isotropic:
            return mean
        common = (self._draws["loadings"].mean(axis=0) ** 2).sum(axis=1)
        return mean / np.sqrt(common + self._noise.mean(axis=0))[:, None]


class DynamicFactors:
    """What the plots of loadings need, for factors that have their stationary covariance."""

    is_oblique = False

    def __init__(self, result: xr.DataTree, family: DynamicFactorFamily) -> None:
        parameters = stored_parameters(result, family)
        self.table, self.count = family.table, family.structure.n_states
        self.is_sampled, self._draws = len(parameters) > 1, parameters.by_name
        rotated = result.attrs["aligned_over"] == ROTATION
        self.rotation = family.options["rotation"] if rotated else "as sampled"

    def some_draws(self, most: int) -> Ints:
        return evenly_thinned(np.arange(len(self._draws["loadings"])), most)

    def standardised(self, draws: Ints, columns: Ints, pattern: bool = False) -> Floats:
        """Loadings (S, C, K) in standard deviations of the column for one of the factor."""
        cells, transitions = np.ix_(draws, columns), self._draws["transition"][draws]
        loadings, noise = self._draws["loadings"][cells], self._draws["noise_variance"][cells]
        covs = np.array([solve_discrete_lyapunov(a, np.eye(self.count)) for a in transitions])
        variances = ((loadings @ covs) * loadings).sum(axis=-1) + noise
        return loadings * np.sqrt(np.einsum("skk->sk", covs)[:, None] / variances[..., None])

    def strengths(self) -> Floats:
        columns = np.arange(len(self.table.columns))
        return self.standardised(self.some_draws(100), columns).mean(axis=0)


def with_loadings(result: xr.DataTree) -> Factors | DynamicFactors:
    family = stored_family(result)
    if isinstance(family, DynamicFactorFamily):
        return DynamicFactors(result, family)
    if not isinstance(family, FactorFamily):
        raise refusal("`dynamic_factor`, `factor_analysis` or `ppca`", family)
    return Factors(result)


def chosen_columns(
    names: NDArray[Any], strengths: Floats, features: Any, most: int
) -> tuple[Ints, list[str]]:
    """The named `features`, or else each factor's strongest in turn; and what to say about it."""
    most = whole_number("max_features", most)
    if features is not None:
        named = list(dict.fromkeys(column_positions(names, listed(features))))
        if not named:
            raise ValueError("`features` must name at least one column.")
        return np.array(named), []
    if len(strengths) <= most:
        return np.arange(len(strengths)), []
    ranked = np.argsort(-np.abs(strengths), axis=0, kind="stable")[:most].ravel()
    columns = np.sort(list(dict.fromkeys(ranked))[:most])
    return columns, [f"Showing the {most:,} of {len(strengths):,} columns that load most."]


def chosen_components(components: Any, count: int, most: int) -> list[int]:
    """The first `most` by default."""
    if components is None:
        return list(range(min(count, most)))
    chosen = listed(components)
    valid = all(isinstance(k, Integral) and 0 <= int(k) < count for k in chosen)
    if not (valid and chosen and len(set(chosen)) == len(chosen)):
        raise ValueError(
            f"`components` must be different whole numbers from 0 to {count - 1}, not "
            f"{components!r}."
        )
    return [int(k) for k in chosen]


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
