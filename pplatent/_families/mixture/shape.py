"""The sizes of a mixture, and what each covariance type means for them."""

import math
from dataclasses import dataclass

import numpy as np

from pplatent._data.table import COMPONENT, FEATURE
from pplatent._numerics.arrays import Floats

COVARIANCE_DIMS = {
    "full": (COMPONENT, FEATURE, FEATURE + "_"),
    "tied": (FEATURE, FEATURE + "_"),
    "diag": (COMPONENT, FEATURE),
    "spherical": (COMPONENT,),
}


@dataclass(frozen=True)
class Shape:
    n_components: int
    n_features: int
    covariance_type: str

    @property
    def dense(self) -> bool:
        return self.covariance_type in ("full", "tied")

    @property
    def covariances(self) -> tuple[int, ...]:
        """The reported shape, which is scikit-learn's."""
        dims = COVARIANCE_DIMS[self.covariance_type]
        return tuple(self.n_components if dim == COMPONENT else self.n_features for dim in dims)

    @property
    def blocks(self) -> tuple[int, ...]:
        """The kernels' shape: (G, D, D) with G = K or 1, or diagonals (K, C) with C = D or 1."""
        shape = self.covariances
        return {"tied": (1, *shape), "spherical": (*shape, 1)}.get(self.covariance_type, shape)

    @property
    def size(self) -> int:
        return self.n_components * (1 + self.n_features) + math.prod(self.covariances)

    def split(self, parameters: Floats) -> tuple[Floats, Floats, Floats]:
        """Views of (..., P) as weights, means, and covariances in the kernels' shape."""
        batch, count = parameters.shape[:-1], self.n_components
        end = count * (1 + self.n_features)
        return (
            parameters[..., :count],
            parameters[..., count:end].reshape(*batch, count, self.n_features),
            parameters[..., end:].reshape(*batch, *self.blocks),
        )

    def variances(self, blocks: Floats) -> Floats:
        """Each component's variance in each column, (..., K, D)."""
        diagonals = np.diagonal(blocks, axis1=-2, axis2=-1) if self.dense else blocks
        return np.broadcast_to(
            diagonals, (*diagonals.shape[:-2], self.n_components, self.n_features)
        )

    def blocks_from_variances(self, variances: Floats) -> Floats:
        """Covariances in the kernels' shape with one set of variances (D) and no correlation."""
        if self.covariance_type == "spherical":
            variances = variances.mean(keepdims=True)
        return np.broadcast_to(np.diag(variances) if self.dense else variances, self.blocks)
