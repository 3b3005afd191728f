"""The units in which every column is about as large as any other, and the default priors."""

from typing import NamedTuple

import numpy as np

from pplatent._blocks.parameter import Hyperparameters
from pplatent._data.table import Table
from pplatent._families.neural.network import NOISE, Cells, Network, Weights
from pplatent._numerics.arrays import Floats

# A logit's loadings run about twice as large as those of a standardised column.
_LOGIT_REACH = 2.0
_NOISE_SHARE = 0.01


class Scales(NamedTuple):
    """Each output's `centre` and `unit` (O), which are 0 and 1 for a logit."""

    network: Network
    centre: Floats
    unit: Floats

    @classmethod
    def of(cls, network: Network, table: Table) -> "Scales":
        centre, unit = np.zeros(network.n_outputs), np.ones(network.n_outputs)
        gaussian = network.order[: network.n_gaussian]
        sd = table.summary.sd[gaussian]
        centre[: len(sd)] = table.summary.mean[gaussian]
        unit[: len(sd)] = sd.max(initial=0) if network.isotropic else sd
        return cls(network, centre, unit)

    @property
    def noise_unit(self) -> Floats:
        return self.unit[0] if self.network.isotropic else self.unit[: self.network.n_gaussian]

    def unit_of(self, name: str) -> Floats:
        if name == NOISE:
            return self.noise_unit**2
        if name in ("loadings", "output_weights"):
            return self.unit[:, None]
        return self.unit if name == "intercept" else np.ones(())

    def centre_of(self, name: str) -> Floats:
        return self.centre if name == "intercept" else np.zeros(())

    def standardised(self, cells: Cells) -> Cells:
        seen = cells.seen[..., self.network.owners]
        return Cells((cells.targets - self.centre) / self.unit * seen, cells.seen)

    def in_units(self, standard: Weights) -> dict[str, Floats]:
        return {n: self.centre_of(n) + self.unit_of(n) * standard[n] for n in self.network.shapes}

    def default_prior(self) -> Hyperparameters:
        network, prior = self.network, {}
        reach = np.where(network.owners < network.n_gaussian, 1.0, _LOGIT_REACH)[:, None]
        for name, shape in network.shapes.items():
            unit = self.unit_of(name)
            if name == NOISE:
                prior[name] = {"alpha": np.ones(shape), "beta": np.array(_NOISE_SHARE * unit)}
                continue
            if name == "loadings":
                sd = reach
            elif len(shape) == 2:
                sd = 2 / np.sqrt(shape[1]) * (reach if name == "output_weights" else 1)
            else:
                sd = np.array(2.5 if name == "intercept" else 1.5)
            mean = np.full(shape, self.centre_of(name))
            prior[name] = {"mu": mean, "sigma": np.full(shape, sd * unit)}
        return prior
