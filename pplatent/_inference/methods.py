"""Which sampler a `method` means."""

import dataclasses
from typing import Any

from pplatent._arguments import one_of, quoted
from pplatent._inference.nuts import Nuts
from pplatent._samplers.blended import BlendedSampler
from pplatent._samplers.compound import CompoundSampler
from pplatent._samplers.gibbs import GibbsSampler
from pplatent._samplers.hamiltonian import HamiltonianSampler
from pplatent._samplers.langevin import LangevinSampler
from pplatent._samplers.metropolis import MetropolisSampler
from pplatent._samplers.sampler import Sampler
from pplatent._samplers.sir import SIRSampler
from pplatent._samplers.tailored import MOST_COORDINATES, TailoredSampler
from pplatent._steps.step import Step
from pplatent._targets.survey import Survey
from pplatent._targets.target import Target

# Past this many coordinates, slice updates cost too much beside NUTS.
_MOST_SLICED = 50

METHODS: dict[str, Any] = {
    kind.name: kind for kind in (GibbsSampler, MetropolisSampler, LangevinSampler, SIRSampler, Nuts)
}


def chosen_method(method: Any, options: dict[str, Any]) -> tuple[Sampler | Nuts | None, int]:
    """The sampler and its own thinning. None stands for "auto", which awaits the survey."""
    steps = method if isinstance(method, list | tuple) else [method]
    if steps and all(isinstance(step, Step) for step in steps):
        if len(steps) == 1 and not steps[0].chosen_names:
            return _configured(steps[0].sampler, options), steps[0].thin
        if options or any(step.thin > 1 for step in steps):
            raise TypeError(
                "With steps for some variables, give options to them and `thin` to `sample`."
            )
        return CompoundSampler(tuple((step.sampler, step.chosen_names) for step in steps)), 1
    if not isinstance(method, str):
        raise TypeError(
            f"`method` must be one of {quoted(['auto', *METHODS])}, or pplatent's own step methods "
            f"such as Langevin(), not {method!r:.80}. PyMC's steps need `pm.sample`."
        )
    if one_of("method", method, ["auto", *METHODS]) != "auto":
        return _configured(METHODS[method](), options), 1
    if options:
        raise TypeError(
            f'method="auto" takes no options, but got {quoted(options)}. Name a method.'
        )
    return None, 1


def _configured(sampler: Any, options: dict[str, Any]) -> Any:
    known = [field.name for field in dataclasses.fields(sampler)]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(
            f"Unknown option {quoted(unknown)} for method={sampler.name!r}, "
            f"which takes {quoted(known)}."
        )
    return dataclasses.replace(sampler, **options)


def automatic(target: Target, survey: Survey) -> Sampler | Nuts:
    family = target.conjugate
    if family is not None and target.compiled and family.relies_on_gradients:
        return HamiltonianSampler()
    if family is not None and target.is_straightened and survey.laplace is not None:
        few = target.space.layout.size <= MOST_COORDINATES and not family.orbits_need_sweeps
        return TailoredSampler() if few else HamiltonianSampler()
    if family is not None and target.compiled and not family.gibbs_obstacle:
        return BlendedSampler()
    # NUTS cannot move a discrete variable, nor cross from one mode or labelling to another.
    if target.space.discrete or not target.space.has_gradient:
        return GibbsSampler()
    if len(survey.shares_to_jump_by) and target.space.layout.size <= _MOST_SLICED:
        return GibbsSampler()
    return GibbsSampler() if survey.relabellings_matter and not target.compiled else Nuts()
