"""The symmetry of any model with loadings, and how draws are brought into one orientation."""

import itertools
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pplatent._data.table import COMPONENT
from pplatent._model.family import Dims, Draws
from pplatent._model.symmetry import ORDER_AND_SIGN, ROTATION, SIGN
from pplatent._numerics import rotations
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._numerics.matching import assign

ROTATIONS = ("varimax", "promax", "oblimin", "principal", "none")
OBLIQUE = ("promax", "oblimin")
_MOST_ROUNDS = 30


def noise_of(draws: Draws) -> Floats:
    """The noise variances, which a model of ordinal columns alone fixes at 1."""
    return (
        draws["noise_variance"]
        if "noise_variance" in draws
        else np.ones(draws["loadings"].shape[:2])
    )


def signal_ratios(loadings: Floats, noise: Floats) -> Floats:
    """The eigenvalues of W' Psi^-1 W, in rising order, for draws (S, ...)."""
    scaled = loadings / np.sqrt(noise).reshape(len(loadings), -1, 1)
    return np.linalg.eigvalsh(scaled.mT @ scaled)


@dataclass(frozen=True)
class Rotations:
    """An orthogonal R takes the loadings to loadings R, and the scores to scores R.

    `unit` (D) makes the columns comparable; `isotropic` ones keep that common scale throughout.
    Factors whose signal ratio is under `spare_below` are kept out of varimax.
    """

    name: ClassVar[str] = "rotation"
    dims: ClassVar[tuple[str, ...]] = (COMPONENT, COMPONENT + "_")

    count: int
    unit: Floats
    isotropic: bool
    criterion: str
    kaiser: bool
    extent: str = ROTATION
    spare_below: float = 0.0

    def subgroups(self) -> list["Rotations"]:
        return [replace(self, extent=extent) for extent in (ORDER_AND_SIGN, SIGN)]

    def generators(self) -> Floats:
        """Reflections: in an axis, between two axes, and at an angle that repeats nothing."""
        axes = np.eye(self.count)
        normals = list(axes)
        if self.extent != SIGN:
            normals += [first - second for first, second in itertools.combinations(axes, 2)]
        if self.extent == ROTATION and self.count > 1:
            normals.append(np.cos(1) * axes[0] + np.sin(1) * axes[1])
        return np.array([axes - 2 * np.outer(n, n) / (n @ n) for n in normals])

    def invert(self, transformations: Floats) -> Floats:
        return transformations.mT

    def apply(self, draws: Draws, dims: Dims, transformations: Floats) -> Draws:
        moved = dict(draws)
        for name, values in draws.items():
            for axis, dim in enumerate(dims.get(name, ()), start=1):
                if dim == COMPONENT and values.dtype.kind == "f":
                    last = np.moveaxis(moved[name], axis, -1)
                    turned = last.reshape(len(last), -1, self.count) @ transformations
                    moved[name] = np.moveaxis(turned.reshape(last.shape), -1, axis)
        return moved

    def match(self, draws: Draws, log_density: Floats, reference: Draws | None) -> Floats:
        """Bring each draw closest to the mean of all (generalised Procrustes analysis).

        That mean is then rotated by the criterion, or brought closest to the mean of `reference`.
        """
        loadings, weights = draws["loadings"], self.unit[:, None] ** -2.0
        mean = loadings[np.nanargmax(log_density)]
        for _ in range(_MOST_ROUNDS):
            turns = self._closest(loadings.mT @ (weights * mean))
            parts = (loadings[span] @ turns[span] for span in batches(len(turns), mean.size))
            previous, mean = mean, sum(part.sum(axis=0) for part in parts) / len(turns)
            if np.abs((mean - previous) / self.unit[:, None]).max() < 1e-4:
                break
        if reference is not None:
            target = weights * reference["loadings"].mean(axis=0)
            return turns @ self._closest((mean.T @ target)[None])
        return turns @ self._orientation(mean, noise_of(draws).mean(axis=0))

    def _closest(self, overlaps: Floats) -> Floats:
        """The members R of the group that maximise tr(R' overlap), for overlaps (S, K, K)."""
        if self.extent == ROTATION:
            left, _, right = np.linalg.svd(overlaps)
            turns: Floats = left @ right
            return turns
        chosen = np.eye(self.count)
        if self.extent == ORDER_AND_SIGN:
            chosen = chosen[assign(-np.abs(overlaps))]
        return chosen * np.where(overlaps < 0, -1.0, 1.0)

    def _standardised(self, loadings: Floats, noise: Floats) -> Floats:
        if self.isotropic:
            return loadings / self.unit[:, None]
        standardised: Floats = loadings / np.sqrt((loadings**2).sum(axis=-1) + noise)[..., None]
        return standardised

    def _normalised(self, standardised: Floats) -> Floats:
        return rotations.kaiser_normalised(standardised) if self.kaiser else standardised

    def _orientation(self, loadings: Floats, noise: Floats) -> Floats:
        """The criterion's rotation, then the order of variance explained and a positive peak."""
        standardised, turn = self._standardised(loadings, noise), np.eye(self.count)
        if self.extent == ROTATION and self.criterion == "principal":
            turn = rotations.principal_axes(standardised)
        elif self.extent == ROTATION and self.criterion == "none":
            turn = rotations.principal_axes(loadings / np.sqrt(noise)[..., None])
        elif self.extent == ROTATION and self.spare_below:
            turn = rotations.principal_axes(loadings / np.sqrt(noise)[..., None])
            used = np.count_nonzero(signal_ratios(loadings[None], noise[None]) >= self.spare_below)
            if used > 1:
                turn[:, :used] @= rotations.best_varimax(
                    self._normalised(standardised @ turn[:, :used])
                )
        elif self.extent == ROTATION:
            turn = rotations.best_varimax(self._normalised(standardised))
        turned = standardised @ turn
        turn = turn * np.where(turned.max(axis=0) < -turned.min(axis=0), -1.0, 1.0)
        if self.extent == SIGN:
            return turn
        return turn[:, np.argsort(-(turned**2).sum(axis=0), kind="stable")]

    def oblique(self, draws: Draws) -> Draws:
        """Each draw's own `pattern` and `factor_correlation`, in the order of `loadings`."""
        if self.criterion not in OBLIQUE:
            return {}
        loadings, noise = draws["loadings"], noise_of(draws)
        skews = np.empty((len(loadings), self.count, self.count))
        for span in batches(len(loadings), loadings[0].size):
            standardised = self._standardised(loadings[span], noise[span])
            normalised = self._normalised(standardised)
            if self.criterion == "promax":
                skews[span] = rotations.promax(standardised, normalised)
            else:
                skews[span] = rotations.oblimin(normalised, 1e-7 if len(skews) == 1 else 1e-3)
        # A draw's criterion may have found the factors in another order.
        axes = np.linalg.pinv(skews)
        skews = skews @ replace(self, extent=ORDER_AND_SIGN)._closest(axes)
        axes = np.linalg.pinv(skews)
        correlation = axes @ axes.mT
        correlation[:, *np.diag_indices(self.count)] = 1.0
        return {"pattern": loadings @ skews, "factor_correlation": correlation}

    def oblique_beside(self, draws: Draws) -> Draws:
        """The same for loadings whose orientation the model fixes, from a rotated copy of them."""
        if self.criterion not in OBLIQUE:
            return {}
        loadings = draws["loadings"]
        turns = self.match(draws, np.zeros(len(loadings)), None)
        pattern, correlation = self.oblique(draws | {"loadings": loadings @ turns}).values()
        overlap = pattern.mean(axis=0).T @ (loadings.mean(axis=0) / self.unit[:, None] ** 2)
        order = replace(self, extent=ORDER_AND_SIGN)._closest(overlap[None])[0]
        return {"pattern": pattern @ order, "factor_correlation": order.T @ correlation @ order}
