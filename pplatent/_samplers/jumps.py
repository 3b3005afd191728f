"""Any sampler's plan, with jumps between the modes that the search found."""

from dataclasses import replace

import numpy as np

from pplatent._findings import note
from pplatent._mcmc.jump import Jumper, Jumping
from pplatent._samplers.sampler import Plan, walker
from pplatent._targets.survey import Survey
from pplatent._targets.target import Target


def with_jumps(plan: Plan, target: Target, survey: Survey) -> Plan:
    """A jump moves every variable, so a plan for only some of them makes none."""
    names, shares = tuple(target.space.layout.shapes), survey.shares_to_jump_by
    if not len(shares) or plan.updates.keys() != set(names):
        return plan
    gaussians = [mode.laplace for mode in survey.modes[: len(shares)] if mode.laplace]
    means = np.array([gaussian.mean for gaussian in gaussians])
    covariances = np.array([gaussian.covariance for gaussian in gaussians])

    def make() -> Jumping:
        whole = walker(target, names, gradient=False)
        return Jumping(Jumper.of(whole, shares, means, covariances), plan.make())

    text = (
        f"The posterior has {len(shares)} separate modes, and the chains jump between them. A mean "
        "or an interval may fall where there is no mass, so look at the densities."
    )
    description = f"{plan.description}, with jumps between {len(shares)} modes"
    return replace(plan, make=make, description=description, findings=[*plan.findings, note(text)])
