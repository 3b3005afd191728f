"""A factor model's result, seen through one group and some of its draws, columns and factors."""

from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._arguments import quoted
from pplatent._data.reading import positions_of
from pplatent._data.table import COMPONENT, Table
from pplatent._families.factor.common import FactorModel
from pplatent._families.factor.measurement.rows import groups_of
from pplatent._families.factor.measurement.solution import Solution
from pplatent._families.factor.measurement.structure import GROUP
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
    """Only the draws and columns that are asked for are copied: a wide model's draws are large.

    `pattern` (S, D, K) multiplies factors of unit variance, which have the `correlation`, or are
    independent if that is None. `solution` has the group's variables, (S, ...).
    """

    def __init__(self, result: xr.DataTree, family: FactorModel, group: Any = None) -> None:
        self.family, self.table, self.count = family, family.table, family.count
        self.parameters, posterior = stored_parameters(result, family), posterior_of(result, family)
        self.is_sampled, self.names = len(self.parameters) > 1, family.coords[COMPONENT]
        self.group, self.remarks = _group(family, group)
        self.solution = Solution.of(family.structure, self.parameters.by_name).at(
            slice(None), self.group
        )
        self._loadings, self._noise = self.solution.orthogonal, self.solution.noise_variance
        self._beside = flat_draws(posterior, ["pattern"] * ("pattern" in posterior))
        self.pattern, self.rotation = self._beside.get("pattern", self._loadings), ""
        self.correlation: Floats | None = None
        if family.structure.is_confirmatory:
            self.pattern, self.correlation = self.solution.pattern, self.solution.factor_correlation
            return
        if self._beside:
            (self.correlation,) = flat_draws(posterior, ["factor_correlation"]).values()
        assert family.symmetry is not None
        whole = family.symmetry.extent  # the earliest results say only whether they were aligned
        rotated = result.attrs["aligned"] and result.attrs.get("aligned_over", whole) == whole
        self.rotation = family.options["rotation"] if rotated or self._beside else "as sampled"
        self.remarks += [f"Rotation: {self.rotation}."] * (self.count > 1)

    @property
    def titles(self) -> list[Any]:
        is_named = self.family.structure.is_confirmatory or self.names.dtype.kind == "U"
        return self.names.tolist() if is_named else [f"factor {k}" for k in self.names]

    @property
    def is_oblique(self) -> bool:
        return self.correlation is not None

    @cached_property
    def group_table(self) -> Table:
        """The table, with no weight in the other groups' rows."""
        table = self.table
        if table.covariates is None:
            return table
        return table.weighted(table.weights * (groups_of(table) == self.group))

    def some_draws(self, most: int) -> Ints:
        return evenly_thinned(np.arange(len(self.parameters)), most)

    def vectors(self, most: int) -> StoredParameters:
        """At most that many evenly spaced draws of what `latents` takes, as views."""
        step, draws = -(-len(self.parameters) // most), self.parameters.by_name | self._beside
        views = {name: values[::step] for name, values in draws.items()}
        beside = {name: values.shape[1:] for name, values in self._beside.items()}
        layout = Layout(self.family.layout.shapes | beside)
        return StoredParameters(layout, views, -(-len(self.parameters) // step))

    def at(self, draws: Ints, columns: Ints) -> tuple[Floats, Floats]:
        """Loadings (S, C, K) on independent factors, and noise variances (S, C)."""
        cells = np.ix_(draws, columns)
        return self._loadings[cells], self._noise[cells]

    def slopes(self, draws: Ints, columns: Ints) -> Floats:
        return self.pattern[np.ix_(draws, columns)]

    def standardised(self, draws: Ints, columns: Ints, pattern: bool = False) -> Floats:
        """Loadings (S, C, K) over each draw's own implied standard deviations."""
        loadings, noise = self.at(draws, columns)
        sd = np.sqrt((loadings**2).sum(axis=-1) + noise)[..., None]
        return (self.slopes(draws, columns) if pattern else loadings) / sd

    def strengths(self) -> Floats:
        """Mean `slopes` (D, K), on a scale on which the model compares columns."""
        mean: Floats = self.pattern.mean(axis=0)
        if self.family.isotropic:
            return mean
        common = (self._loadings.mean(axis=0) ** 2).sum(axis=1)
        return mean / np.sqrt(common + self._noise.mean(axis=0))[:, None]


def _group(family: FactorModel, label: Any) -> tuple[int, list[str]]:
    """Its position, which is the first by default, and what a caption should say."""
    if (labels := family.coords.get(GROUP)) is None:
        if label is not None:
            raise ValueError("`group` picks one of a model's `groups`, and this model has none.")
        return 0, []
    if isinstance(label, date | np.datetime64):  # a result holds such labels as text
        label = str(label) if str(label) in labels.tolist() else str(pd.Timestamp(label))
    if (found := positions_of([labels[0] if label is None else label], labels)) is None:
        raise ValueError(f"`group` must be one of {quoted(labels)}, not {label!r}.")
    return int(found[0]), [f"Group: {labels[found[0]]}."]
