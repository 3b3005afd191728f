"""The kernels for Student's t noise, put together for one family."""

from collections.abc import Collection

import numpy as np

from pplatent._families.statespace.binding import Binding
from pplatent._families.statespace.definition import StateSpaceDefinition
from pplatent._families.statespace.filter import Filter
from pplatent._families.statespace.likelihood import Filtering
from pplatent._families.statespace.student import AssumedDensity, Scaling, StudentSweep
from pplatent._numerics.callbacks import Function, Transition

WHY_ESTIMATED = "Student's t noise has none in closed form"


def assumed_density(family: StateSpaceDefinition, binding: Binding) -> AssumedDensity:
    units = {
        name: family.scales.of(part)[1] * (part.kind not in ("variances", "df"))
        for name, part in family.structure.variables.items()
    }
    steps, kalman = family.layout.join(units), Filter.of(binding.system)
    return AssumedDensity(binding, kalman, family.engine.series, steps, np.zeros_like(steps))


def scaling(family: StateSpaceDefinition) -> Scaling:
    own, residuals = (
        family.engine.smoothing(states=True),
        np.zeros(len(family.engine.series.values)),
    )
    return Scaling(own.binding, own.smoother, assumed_density(family, own.binding), residuals)


def student_sweep(family: StateSpaceDefinition, names: Collection[str]) -> Transition:
    scales, own = scaling(family), family.parameterisation
    filtering = Filtering(scales.binding, scales.smoother.filter, family.engine.series)
    likelihood = Function.bind(Filtering.run, filtering)
    given_path, given_scales = (
        own.density(given, family.prior, False)
        for given in (Function.bind(Scaling.likelihood, scales), likelihood)
    )
    of_noise = own.free.indices([name for name in ("obs_variance", "df") if name in names])
    others = own.free.indices([name for name in names if name != "df"])
    constrain, unconstrain = own.maps()
    functions = constrain, unconstrain, given_path, given_scales, likelihood
    sweep = StudentSweep(scales, *functions, of_noise, others, np.zeros(own.free.size), False)
    return Transition.bind(StudentSweep.run, sweep)
