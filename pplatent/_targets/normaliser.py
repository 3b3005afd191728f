"""The constant that a space's density lacks to integrate to the evidence."""

import math

from pplatent._targets.spaces import FamilySpace
from pplatent._targets.target import Target


def log_normaliser(target: Target) -> tuple[float, float]:
    """Its logarithm, and the Monte Carlo error of that."""
    total, variance, space = 0.0, 0.0, target.space
    if isinstance(space, FamilySpace) and (identified := space.parameterisation.identified):
        total += identified.log_rotations
    for name, parameter in target.family.parameters.items() if target.family else ():
        if parameter.pattern and name in space.layout.shapes:
            log_mass, error = parameter.pattern.log_mass(target.model[name])
            total, variance = total - log_mass, variance + error**2
    return total, math.sqrt(variance)
