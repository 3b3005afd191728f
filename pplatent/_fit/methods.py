"""Which objective a fit maximises, so that nothing which the user put in the model is lost."""

from collections.abc import Callable

import numpy as np

from pplatent._arguments import quoted
from pplatent._blocks.dirichlet import infinite_prior
from pplatent._blocks.parameter import Goal
from pplatent._findings import Finding, note
from pplatent._model.amortised import AmortisedFamily
from pplatent._model.capabilities import Estimated, Sparse
from pplatent._model.family import Draws
from pplatent._model.marginal import MarginalFamily
from pplatent._numerics.arrays import Floats
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.reading import Reading
from pplatent._targets.target import Target

METHODS = ("auto", "em", "map", "vb")
NO_MODE = "the posterior density has no finite mode"
# An unconstrained coordinate beyond this may stand for a value at the edge of its support.
_NEAR_AN_EDGE = 10.0
_CLEAR_GAIN = 0.01


def method_for(reading: Reading | None, asked: str) -> tuple[str, list[Finding]]:
    """The method to run, with a note on why "auto" chose it, or on what "em" will ignore."""
    if asked != "auto":
        return asked, _ignored_by_em(reading) if reading and asked == "em" else []
    if reading is None or isinstance(reading.family, AmortisedFamily):
        return "vb", []
    family = reading.family
    assert isinstance(family, MarginalFamily)
    is_sparse = Sparse.of(family).is_sparse
    if reason := Estimated.of(family).why_estimated:
        return "vb", [chosen_because("vb", reason)]
    if reading.unchanged and not (reading.users_priors or is_sparse):
        return "em", []
    if infinite_prior(family.given_prior):
        return "vb", [chosen_because("vb", NO_MODE)]
    if is_sparse and reading.unchanged:
        return "vb", [chosen_because("vb", "under `sparse=True` the mode lies far from the mass")]
    parts = _prior_choices(reading)
    if terms := [*reading.added, *reading.fixed, *reading.derived]:
        parts.append(quoted(terms))
    return "map", [chosen_because("map", f"maximum likelihood would ignore {' and '.join(parts)}")]


def chosen_because(method: str, reason: str) -> Finding:
    return note(f'The method is "{method}", because {reason}.')


def _ignored_by_em(reading: Reading) -> list[Finding]:
    if not (ignored := _prior_choices(reading)):
        return []
    text = f'"em" maximises the likelihood alone, so it ignored {" and ".join(ignored)}.'
    return [note(f'{text} The method "auto" would not.')]


def _prior_choices(reading: Reading) -> list[str]:
    family, given = reading.family, reading.users_priors
    parts = [f"the prior of {quoted(given)}"] if given else []
    sparse = Sparse.of(family).is_sparse
    return parts + ["`sparse=True`"] * sparse


def is_at_a_pole(target: Target, maximum: Draws) -> bool:
    """Whether MAP ended at the edge of the support, with the density still rising towards it."""
    if not target.model.free_RVs:
        return False
    position = target.space.to_positions(maximum, (1,))[0]
    edges = np.flatnonzero(np.isfinite(position) & (np.abs(position) > _NEAR_AN_EDGE))
    if not len(edges):
        return False
    density, further = _posterior_density(target), np.tile(position, (len(edges), 1))
    further[np.arange(len(edges)), edges] += np.sign(position[edges])
    logp = density(position)  # -inf if the climb was stopped at a family's least variance
    return bool(np.isneginf(logp) or max(map(density, further)) > logp + _CLEAR_GAIN)


def _posterior_density(target: Target) -> Callable[[Floats], float]:
    """The log density of the reported variables, at an unconstrained position."""
    space, family = target.space, target.marginal
    if isinstance(space, ModelSpace):
        density = space.density(gradient=True, jacobian=False)
        return lambda position: density(position, np.empty_like(position))
    assert family is not None
    step, layout = family.objective(Goal.POSTERIOR).ascent.step, family.layout
    return lambda position: step(layout.join(space.to_values(position)), np.empty(layout.size))
