"""Label switching: the mixture's symmetry, and how draws are brought into one order."""

import itertools
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np

from pplatent._data.table import COMPONENT
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._model.family import Dims, Draws
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches
from pplatent._numerics.matching import assign

LABELS = "labels"
_MOST_ROUNDS = 20
_LARGEST_EXPANDED = 1e10
# About how many arrays of the size of its features a batch of draws needs.
_COPIES = 8


def component_axes(dims: Sequence[str | None]) -> list[int]:
    return [axis for axis, dim in enumerate(dims) if dim in (COMPONENT, COMPONENT + "_")]


class Permutations:
    """A permutation p puts the component that was p[k] in place k."""

    name: ClassVar[str] = "permutation"
    dims: ClassVar[tuple[str, ...]] = (COMPONENT,)
    extent = "order"

    def __init__(
        self, emissions: Sequence[Emission], sizes: Callable[[Draws], Floats], least_weight: float
    ) -> None:
        """`sizes` gives draws' weights. Components below `least_weight` are spare, and go last."""
        self._sizes = sizes
        self._emissions, self._least_weight = emissions, least_weight

    def subgroups(self) -> list["Permutations"]:
        return []

    def generators(self) -> Ints:
        count = self._emissions[0].count
        swaps = np.tile(np.arange(count), (count * (count - 1) // 2, 1))
        for swap, (first, second) in zip(
            swaps, itertools.combinations(range(count), 2), strict=True
        ):
            swap[first], swap[second] = second, first
        return swaps

    def invert(self, transformations: Ints) -> Ints:
        return np.argsort(transformations, axis=-1)

    def apply(self, draws: Draws, dims: Dims, transformations: Ints) -> Draws:
        moved = dict(draws)
        for name, values in draws.items():
            for axis in component_axes(dims.get(name, ())):
                others = [a for a in range(1, values.ndim) if a != axis + 1]
                order = np.expand_dims(transformations, tuple(others))
                moved[name] = np.take_along_axis(moved[name], order, axis + 1)
        if LABELS in draws and COMPONENT not in dims.get(LABELS, ()):
            labels = draws[LABELS].astype(np.int64)
            moved[LABELS] = np.take_along_axis(self.invert(transformations), labels, axis=1)
        return moved

    def match(self, draws: Draws, log_density: Floats, reference: Draws | None) -> Ints:
        """Cluster the draws' components, with one component of each draw in each cluster.

        The clusters start at the most probable draw and are diagonal Gaussians over `_features`.
        They are then sorted by their first coordinate, or matched to those of `reference`.
        """
        sizes, pivot = self._sizes(draws), int(np.nanargmax(log_density))

        def described(at: slice) -> tuple[Floats, Floats]:
            return self._features({name: own[at] for name, own in draws.items()}, sizes[at])

        (centres,), (variances,) = described(slice(pivot, pivot + 1))
        features, scales = np.empty((len(sizes), *centres.shape)), variances
        for at in batches(len(features), _COPIES * centres.size):
            features[at] = described(at)[0]
        order = _closest(features, centres, scales)
        for _ in range(_MOST_ROUNDS):
            aligned = features[np.arange(len(order))[:, None], order]
            centres = aligned.mean(axis=0)
            # The pivot's scales steady the estimate from a few draws.
            scales = aligned.var(axis=0) + variances / len(features) ** 2
            previous, order = order, _closest(features, centres, scales)
            if np.array_equal(previous, order):
                break
        if reference is None:
            first = np.take_along_axis(features[..., 0], order, axis=1).mean(axis=0)
            weights = np.median(np.take_along_axis(sizes, order, axis=1), axis=0)
            return order[:, np.lexsort([first, weights < self._least_weight])]
        sizes = self._sizes(reference)
        targets, target_variances = (part.mean(axis=0) for part in self._features(reference, sizes))
        # A large component is the better known, and matters more where the two differ.
        sizes = sizes.mean(axis=0)[:, None] + 1e-3
        return order[:, _closest(centres[None], targets, target_variances / sizes)[0]]

    def _features(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        """(S, K, F) numbers that describe a component, and their sampling variances for one row."""
        parts = [part for emission in self._emissions for part in emission.features(draws)]
        parts.append((np.log(sizes + self._least_weight + 1e-300)[..., None], 1.0))
        return (
            np.concatenate([values for values, _ in parts], axis=-1),
            np.concatenate([np.broadcast_to(v, values.shape) for values, v in parts], axis=-1),
        )


def _closest(features: Floats, centres: Floats, scales: Floats) -> Ints:
    spans = batches(len(features), _COPIES * features[0].size)
    return np.concatenate([assign(_costs(features[at], centres, scales)) for at in spans])


def _costs(features: Floats, centres: Floats, scales: Floats) -> Floats:
    """sum (x - centre)^2 / scale (S, centre, K), by matrix products unless those lose too much."""
    features, centres = features - centres.mean(axis=0), centres - centres.mean(axis=0)
    constants = np.vecdot(centres, centres / scales)
    if not constants.max() < _LARGEST_EXPANDED:
        each = zip(centres, scales, strict=True)
        return np.stack([(features - c) ** 2 @ (1 / scale) for c, scale in each], axis=1)
    flat = features.reshape(-1, features.shape[-1])
    costs: Floats = flat**2 @ (1 / scales).T + flat @ (-2 * centres / scales).T + constants
    return costs.reshape(len(features), -1, len(centres)).mT
