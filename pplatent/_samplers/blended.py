"""The default for an unchanged factory model."""

import threading
from dataclasses import dataclass

import numpy as np

from pplatent._mcmc.blend import Blend
from pplatent._mcmc.gaussian import Gaussian
from pplatent._mcmc.orbit import Orbit
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._samplers.sampler import Plan, Sampler, walker
from pplatent._targets.survey import Survey
from pplatent._targets.target import Target


@dataclass(frozen=True)
class BlendedSampler(Sampler):
    name = "auto"

    def plan(self, target: Target, names: tuple[str, ...], survey: Survey) -> Plan:
        family, lock = target.conjugate, threading.Lock()
        assert family is not None

        def make_orbit() -> Orbit | None:
            with lock:  # the first chain to ask computes the Hessian for all
                fitted = survey.laplace
                if fitted is None or family.has_long_tail(np.diag(fitted.covariance)):
                    return None
                gaussian = Gaussian.of(fitted.mean, np.linalg.cholesky(fitted.covariance))
                return Orbit(walker(target, names, gradient=True), gaussian)

        def make() -> Blend:
            update = Overrelaxation(0.0)
            sweep = target.sweep(names, update)
            two_sided = family.overrelaxes_latents
            return Blend(sweep, update, make_orbit, family.pass_cost, two_sided, family.is_sparse)

        description = "compiled Gibbs, over-relaxed or with Hamiltonian moves"
        return Plan(make, description, dict.fromkeys(names, "conjugate"), confer=Blend.confer)
