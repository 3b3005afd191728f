"""Turning z, and the weights that read it, leaves any decoder's likelihood as it is."""

import math
from dataclasses import dataclass, field

import numpy as np

from pplatent._families.neural.importance import prior_design
from pplatent._families.neural.network import NOISE, Network
from pplatent._model.family import Draws
from pplatent._model.rotations import Rotations
from pplatent._numerics.arrays import Floats

_LOGISTIC_VARIANCE = math.pi**2 / 3


@dataclass(frozen=True)
class LatentRotations(Rotations):
    """Draws are matched as those of the nearest factor model."""

    network: Network = field(kw_only=True)

    def match(self, draws: Draws, log_density: Floats, reference: Draws | None) -> Floats:
        wanted = None if reference is None else self.linearised(reference)
        return super().match(self.linearised(draws), log_density, wanted)

    def linearised(self, draws: Draws) -> Draws:
        """The regression of the outputs on z. A discrete cell is a logit plus logistic noise."""
        network, loadings = self.network, draws["loadings"]
        noise = np.full(loadings.shape[:2], _LOGISTIC_VARIANCE)
        if network.n_gaussian:
            noise[:, : network.n_gaussian] = draws[NOISE].reshape(len(noise), -1)
        if network.hidden:
            design, loadings = prior_design(network.count), loadings.copy()
            regression = np.linalg.pinv(design - design.mean(axis=0))
            for s in range(len(loadings)):
                weights = {name: draws[name][s] for name in network.shapes}
                loadings[s] = (regression @ network.outputs(weights, design)).T
        return {"loadings": loadings, NOISE: noise}
