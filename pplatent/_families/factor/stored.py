"""A factor model's result, seen through some of its draws, columns and factors."""

import numpy as np
import xarray as xr

from pplatent._families.factor.definition import FactorDefinition
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned
from pplatent._numerics.layout import Layout
from pplatent._results.stored import (
    StoredParameters,
    flat_draws,
    posterior_of,
    stored_parameters,
)


class Factors:
    """Only the draws and columns that are asked for are copied: a wide model's draws are large."""

    def __init__(self, result: xr.DataTree, family: FactorDefinition) -> None:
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
