"""Mean-field variational Bayes for a mixture of any emissions."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.factors import DirichletFactors, Factors, LaplaceFactors, Named
from pplatent._families.mixture.passes import Mixture
from pplatent._model.variational import Approximation
from pplatent._numerics.arrays import Floats
from pplatent._numerics.layout import Layout


class MixtureApproximation(Approximation[MixtureBase]):
    """q holds the entries of the weights' factor, and then those of each emission's."""

    def __init__(self, family: MixtureBase, mixture: Mixture) -> None:
        super().__init__(family)
        self.mixture, self.parts = mixture, list[Factors]()
        if "weights" in family.parameters:
            views = mixture.counts.copy, partial(np.copyto, mixture.log_weights)
            prior, rows = family.prior["weights"]["a"], family.table.total_weight
            sizes = np.array([family.count])
            self.parts.append(DirichletFactors("weights", prior, sizes, *views, rows))
        values = family.layout.split(mixture.parameters)
        for emission, workspace in zip(family.emissions, mixture.parts, strict=True):
            self.parts += emission.factors(workspace, mixture.counts, family.prior, values)
        self._units = {name: unit for part in self.parts for name, unit in part.units.items()}
        self.layout = Layout({name: unit.shape for name, unit in self._units.items()})
        self._last_pass = np.zeros(0)

    @property
    def factors(self) -> str:
        own = ", ".join(part.description for part in self.parts)
        return f"{own}, and each row's label together with its missing cells"

    @property
    def is_conjugate(self) -> bool:
        return not any(isinstance(part, LaplaceFactors) for part in self.parts)

    @property
    def units(self) -> Floats:
        return self.layout.join(self._units)

    def divergence(self, q: Floats) -> float:
        named = self.layout.split(q)
        return sum(part.divergence(named) for part in self.parts)

    def centre(self, q: Floats) -> Floats:
        named = self.layout.split(q)
        return self.family.layout.join(_merged([part.centre(named) for part in self.parts]))

    def expect(self, q: Floats) -> float:
        mixture, named = self.mixture, self.layout.split(q)
        mixture.parameters[:] = self.centre(q)
        if not mixture.refresh():
            return -np.inf
        for part in self.parts:
            part.prepare(named, mixture.log_weights)
        return mixture.gather(0, len(mixture.tiles.values))

    def update(self, q: Floats) -> Floats:
        named, self._last_pass = self.layout.split(q), np.zeros(0)
        return self.layout.join(_merged([part.update(named) for part in self.parts]))

    def around(self, parameters: Floats) -> Floats:
        values = self.family.layout.split(parameters)
        counts = self.family.sizes(parameters[None])[0] * self.family.table.total_weight
        return self.layout.join(_merged([part.around(values, counts) for part in self.parts]))

    def neighbours(self, q: Floats) -> Iterator[Floats]:
        """Under a sparse prior, q without each occupied component: steps drain one only slowly."""
        if not self.family.is_sparse:
            return
        prior = self.family.prior["weights"]["a"]
        occupied = np.flatnonzero(q[: len(prior)] - prior > 0.5)
        for k in occupied if len(occupied) > 1 else ():
            without = q.copy()
            without[k] = prior[k]
            yield without

    def _with_statistics(self, q: Floats) -> Named:
        """Laplace's curvature is that of the statistics."""
        if not (self.is_conjugate or np.array_equal(q, self._last_pass)):
            self.expect(q)
            self._last_pass = q.copy()
        return self.layout.split(q)

    def correction(self, q: Floats) -> float:
        named = self._with_statistics(q)
        return sum(part.correction(named) for part in self.parts)

    def draw(self, q: Floats, size: int, rng: Generator) -> tuple[Floats, Floats]:
        named = self._with_statistics(q)
        values, ratios = zip(*(part.draw(named, size, rng) for part in self.parts), strict=True)
        return self.family.layout.join(_merged(list(values)), (size,)), np.sum(ratios, axis=0)


def _merged(parts: list[Named]) -> Named:
    return {name: value for part in parts for name, value in part.items()}
