"""Which sampler a `method` means."""

import dataclasses
from typing import Any

from pplatent._arguments import one_of, quoted
from pplatent._mcmc.sampler import Sampler
from pplatent._mcmc.samplers.auto import AutoSampler
from pplatent._mcmc.samplers.compound import CompoundSampler
from pplatent._mcmc.samplers.gibbs import GibbsSampler
from pplatent._mcmc.samplers.langevin import LangevinSampler
from pplatent._mcmc.samplers.metropolis import MetropolisSampler
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.samplers.sir import SIRSampler
from pplatent._mcmc.samplers.tempering import TemperingSampler
from pplatent._mcmc.step import Step

METHODS: dict[str, Any] = {
    kind.name: kind
    for kind in (
        GibbsSampler,
        MetropolisSampler,
        LangevinSampler,
        SIRSampler,
        Nuts,
        TemperingSampler,
    )
}


def chosen_method(method: Any, options: dict[str, Any]) -> tuple[Sampler | Nuts, int]:
    """The sampler and its own thinning."""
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
    return AutoSampler(), 1


def _configured(sampler: Any, options: dict[str, Any]) -> Any:
    known = [field.name for field in dataclasses.fields(sampler)]
    if unknown := [name for name in options if name not in known]:
        raise TypeError(
            f"Unknown option {quoted(unknown)} for method={sampler.name!r}, "
            f"which takes {quoted(known)}."
        )
    return dataclasses.replace(sampler, **options)
