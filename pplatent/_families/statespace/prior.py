"""The priors as the updates use them: a few numbers for each entry of the parameter vector."""

import numpy as np
from numpy.random import Generator

from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.priors.kinds import GIG, normal_precision
from pplatent._blocks.priors.relevance import Relevance
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._model.density import prior_terms
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Terms
from pplatent._numerics.layout import Layout


class Prior(Struct):
    """log p = const + sum of power log x - rate x - precision (x - mean)^2 / 2.

    Matrix t loadings add the terms of `relevance` instead. They are the `n_loadings` parameters
    from `first_loading` on, column by column of the data. `density` is the whole.
    """

    mean: Floats
    precision: Floats
    power: Floats
    rate: Floats
    relevance: Relevance
    first_loading: int
    n_loadings: int
    density: Terms

    @classmethod
    def of(
        cls, parameters: dict[str, Parameter], given: Hyperparameters, goal: Goal | None = None
    ) -> "Prior":
        """For the updates that climb towards a `goal`, or else for draws."""
        layout = Layout({name: parameter.shape for name, parameter in parameters.items()})
        given = {} if goal is Goal.LIKELIHOOD else given
        relevance, loadings = Relevance.alone((1, 1), None), slice(0, 0)
        terms = np.zeros((4, layout.size))
        for name, numbers in given.items():
            parameter, span = parameters[name], layout.slices[name]
            if "nu" in numbers:
                relevance, loadings = (
                    Relevance.alone(parameter.shape, numbers, goal is not None),
                    span,
                )
            elif "mu" in numbers:
                terms[:2, span] = (
                    numbers["mu"].ravel(),
                    np.ravel(normal_precision(parameter, numbers)),
                )
            elif "beta" in numbers:
                own = GIG.of(parameter, numbers)
                terms[2:, span] = own.power.ravel(), own.rate.ravel()
        places, density = (
            (loadings.start, loadings.stop - loadings.start),
            prior_terms(parameters, given, layout),
        )
        return cls(terms[0], terms[1], terms[2], terms[3], relevance, *places, density)

    @kernel
    def _read_loadings(self, parameters: Floats) -> None:
        self.relevance.read(parameters[self.first_loading : self.first_loading + self.n_loadings])

    @kernel
    def draw_scales(self, rng: Generator, parameters: Floats) -> None:
        self._read_loadings(parameters)
        self.relevance.draw(rng)

    @kernel
    def expect_scales(self, parameters: Floats) -> None:
        self._read_loadings(parameters)
        self.relevance.expect()

    @kernel
    def add_scales(self, place: int, information: Floats, slopes: Floats, p: int) -> None:
        """After either of those: their part in row p of a regression, if that is a loading's."""
        relevance, at = self.relevance, place - self.first_loading
        if 0 <= at < self.n_loadings:
            d, k = divmod(at, len(relevance.lower))
            slopes[p] += relevance.slope[k, d]
            for j in range(k + 1):
                curvature = relevance.precision[k, j] + relevance.barrier[k, j]
                information[p, p - k + j] += relevance.weights[d] * curvature
