"""What every factor model is to the tables, plots and findings, and its symmetry under rotation."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from pplatent._blocks.transforms.identified import IdentifiedLoadings
from pplatent._data.table import COMPONENT, FEATURE, OBS
from pplatent._families.factor.measurement.structure import Structure
from pplatent._model.capabilities import Degenerate
from pplatent._model.family import Draws
from pplatent._model.marginal import MarginalFamily
from pplatent._model.rotations import Rotations
from pplatent._model.symmetry import ROTATION, SIGN, Alignment, Symmetric, Symmetry
from pplatent._numerics.arrays import Floats
from pplatent._results.stored import stored_family

SCORES = "scores"
FACTORIES = "`confirmatory_factor`, `factor_analysis` or `ppca`"
DEFAULT_ROTATIONS = {True: "principal", False: "varimax"}  # by whether the noise is isotropic


class FactorModel(MarginalFamily, Symmetric, Degenerate):
    latent_name = SCORES
    latent_dims = (OBS, COMPONENT)
    isotropic: ClassVar[bool] = False
    # Each column's scale.
    unit: Floats

    @property
    def count(self) -> int:
        return int(self.options["n_components"])

    @cached_property
    def structure(self) -> Structure:
        return Structure(self.options, len(self.table.columns))

    @classmethod
    def named(cls, options: dict[str, Any], names: list[Any]) -> dict[str, Any]:
        if "factors" in options:
            listed = (columns for _, columns in options["factors"])
            options = options | {"factors": [*map(list, zip(names, listed, strict=True))]}
        return super().named(options, names)

    @property
    def unsigned(self) -> tuple[str, ...]:
        return ("factor_variance",)

    @property
    def noise_level(self) -> float:
        """The largest ratio of signal to noise that noise alone would seem to give a factor."""
        return float((1 + np.sqrt(len(self.table.columns) / self.table.total_weight)) ** 2 - 1)

    @property
    def learns_scales(self) -> bool:
        """Whether the loadings' prior is the matrix t, and not a normal."""
        return "nu" in self.prior["loadings"]

    def _check_count(self) -> None:
        if self.count >= (size := len(self.table.columns)):
            raise ValueError(
                f"`n_components` must be below the number of columns, {size}, not {self.count}: "
                "the noise needs a direction of its own."
            )


def factor_model_of(result: xr.DataTree, user: str) -> FactorModel:
    if not isinstance(family := stored_family(result), FactorModel):
        raise ValueError(f"{user} needs a result of {FACTORIES}.")
    return family


class Exploratory(FactorModel):
    """Every column loads on every factor, so any rotation of the factors fits as well."""

    derived_dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "pattern": (FEATURE, COMPONENT),
        "factor_correlation": (COMPONENT, COMPONENT + "_"),
    }
    latent_axes = ("pattern",)

    @property
    def symmetry(self) -> Rotations:
        criterion = self.options["rotation"], self.options["kaiser"]
        floor = self.noise_level if self.options.get("sparse") else 0.0
        return Rotations(self.count, self.unit, self.isotropic, *criterion, spare_below=floor)

    @property
    def default_rotation(self) -> str:
        return DEFAULT_ROTATIONS[self.isotropic]

    def prior_respects(self, symmetry: Symmetry) -> bool:
        if self.learns_scales:
            return True
        mean, sigma = self.prior["loadings"]["mu"], self.prior["loadings"]["sigma"]
        signs_only = symmetry.extent == SIGN
        return not mean.any() and (signs_only or bool((sigma == sigma[:, :1]).all()))

    def derived(self, draws: Draws, alignment: Alignment | None) -> Draws:
        if alignment and alignment.symmetry.extent == ROTATION:
            return self.symmetry.oblique(draws)
        return self.symmetry.oblique_beside(draws)

    @property
    def has_flat_directions(self) -> bool:
        return self.count > 1 and self.prior_is_symmetric

    def identified_loadings(self, mode: Floats | None) -> IdentifiedLoadings:
        shape = self.layout.shapes["loadings"]
        around = np.eye(shape[0], shape[1]) if mode is None else self.layout.split(mode)["loadings"]
        return IdentifiedLoadings(self.unit, around)
