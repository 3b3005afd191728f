"""From the draws of any sampler to a full result."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._families.family import Alignment, Draws
from pplatent._families.rotations import OBLIQUE
from pplatent._findings import Finding, note, problem
from pplatent._inference.driver import Stats
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._results import pointwise
from pplatent._results.building import build_result, by_chain
from pplatent._results.diagnosis import attach_diagnostics
from pplatent._targets.survey import Survey
from pplatent._targets.target import Target


@dataclass
class Run:
    """What ran, and what it recorded beside the positions."""

    method: str
    sampler: str
    updates: dict[str, str]
    findings: list[Finding] = field(default_factory=list)
    stats: Stats = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    settings: list[dict[str, float]] = field(default_factory=list)


def aligned(
    target: Target, values: Draws, log_density: Floats, reference: Draws | None
) -> tuple[Alignment | None, list[Finding]]:
    """Align `values` in place, as far as the model is symmetric.

    Returns what was applied, and the reason for anything left undone.
    """
    findings: list[Finding] = []
    for symmetry in target.symmetries() if target.family else ():
        transformations = symmetry.match(values, log_density, reference)
        reason = target.asymmetry(symmetry, values, transformations)
        if reason is None:
            alignment = Alignment(symmetry, transformations)
            apply_in_place(target, alignment, values)
            only = f"aligned over {symmetry.extent} only"
            findings = [note(f.text.replace("left as sampled", only)) for f in findings]
            return alignment, findings and findings + _unapplied_rotation(target)
        findings = findings or [note(f"Components were left as sampled, because {reason}.")]
    values |= target.family.derived(values, None) if target.family else {}
    return None, findings and findings + _unapplied_rotation(target)


def _unapplied_rotation(target: Target) -> list[Finding]:
    """For a model that fixes its factors' orientation. A criterion asked for in vain warns."""
    assert target.family is not None
    family, asked = target.family, target.family.options.get("rotation", "none")
    if asked == "none" or family.options.get("n_components") == 1:
        return []
    cause = "The priors or added terms fix the orientation of `loadings`"
    if asked in OBLIQUE:
        return [note(f"{cause}. The {asked} rotation of each draw is in `pattern`.")]
    text = f"{cause}, so rotation={asked!r} was not applied."
    if asked == family.default_rotation:
        return [note(text)]
    return [problem(f"{text} Leave `rotation` out, or use priors that treat all factors alike.")]


def apply_in_place(target: Target, alignment: Alignment, values: Draws) -> None:
    transformations = alignment.transformations
    assert target.reading is not None
    for span in batches(len(transformations), sum(drawn[0].size for drawn in values.values())):
        before = {name: drawn[span] for name, drawn in values.items()}
        for name, after in target.transformed(before, transformations[span]).items():
            if after is not before[name]:
                values[name][span] = after
    values |= target.reading.family.derived(values, alignment)


def add_explicit_latents(target: Target, values: Draws, rng: Generator) -> None:
    family = target.conjugate
    if family and target.draws_latents_afterwards and family.latent_name not in values:
        parameters = family.layout.join(values, (len(next(iter(values.values()))),))
        values[family.latent_name] = family.draw_explicit_latents(parameters, rng)


def _never_moved(target: Target, positions: Floats) -> list[Finding]:
    """Diagnostics pass over constants, but a free continuous coordinate should never be one."""
    space, own = target.space, positions[..., : target.space.layout.size]
    still = (own.max(axis=1) == own.min(axis=1)).all(axis=0)
    names = [n for n in space.layout.names_at(np.flatnonzero(still)) if n not in space.discrete]
    text = f"No chain ever moved in {quoted(names)}, so its draws are only starting values."
    return [problem(f"{text} Try another method.")] if names and positions.shape[1] > 20 else []


def finish(
    target: Target,
    survey: Survey,
    positions: Floats,
    run: Run,
    rng: Generator,
    log_likelihood: bool | None,
    checks: bool,
    values: Draws | None = None,
    reference: Draws | None = None,
) -> xr.DataTree:
    """`positions` is (chain, draw, P or more). `values` are the same draws, if they are at hand.

    Both are used up, so that the draws are held only once.
    """
    n_chains = len(positions)
    flat = positions.reshape(-1, positions.shape[-1])
    findings = _never_moved(target, positions)
    modes = xr.Dataset(
        {
            "mode_log_density": ("mode", [mode.log_density for mode in survey.modes]),
            "mode_mass": ("mode", survey.shares),
            "mode_visits": ("mode", survey.visits(flat)),
        }
    )
    if values is None:
        values, excess = target.space.replace_by_values(flat)
        run.stats["lp"] = run.stats["lp"] - excess.reshape(n_chains, -1)
    add_explicit_latents(target, values, rng)
    alignment, remarks = aligned(target, values, run.stats["lp"].ravel(), reference)
    attrs = {
        "method": run.method,
        "sampler": run.sampler,
        "density": "compiled family" if target.compiled else "PyTensor",
        "updates": json.dumps(run.updates),
        "warmup_choices": json.dumps(run.settings),
        "biased": int(np.any(run.stats.get("biased", False))),
    }
    result = build_result(target, values, n_chains, alignment, attrs | run.attrs)
    result["sample_stats"] = by_chain(run.stats, result)
    findings += remarks + pointwise.attach(result, target.model, log_likelihood)
    attach_diagnostics(result, run.findings + findings, modes, checks)
    return result
