"""Bring draws into line, as far as their model is symmetric."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._findings import Finding, note, problem
from pplatent._model.capabilities import Sweeping
from pplatent._model.family import Draws
from pplatent._model.rotations import OBLIQUE
from pplatent._model.symmetry import Alignment, Symmetric, Symmetry
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches
from pplatent._targets.target import Target


def aligned(
    target: Target,
    values: Draws,
    log_density: Floats,
    reference: Draws | None,
    modes: Ints | None = None,
) -> tuple[Alignment | None, list[Finding]]:
    """Align `values` in place, as far as the model is symmetric.

    Returns what was applied, and the reason for anything left undone.
    """
    findings: list[Finding] = []
    for symmetry in target.symmetries() if target.family else ():
        transformations = _matched(target, symmetry, values, log_density, reference, modes)
        reason = target.asymmetry(symmetry, values, transformations)
        if reason is None:
            alignment = Alignment(symmetry, transformations)
            apply_in_place(target, alignment, values)
            only = f"aligned over {symmetry.extent} only"
            findings = [note(f.text.replace("left as sampled", only)) for f in findings]
            return alignment, findings and findings + _unapplied_rotation(target)
        findings = findings or [note(f"Components were left as sampled, because {reason}.")]
    if Symmetric.of(target.family).symmetry and not target.symmetries():
        reason = "no axis of the model's variables was found to run over them"
        findings = [note(f"Components were left as sampled, because {reason}.")]
    values |= Symmetric.of(target.family).derived(values, None)
    return None, findings and findings + _unapplied_rotation(target)


def _matched(
    target: Target,
    symmetry: Symmetry,
    values: Draws,
    log_density: Floats,
    reference: Draws | None,
    modes: Ints | None,
) -> NDArray[Any]:
    """Each mode's draws are matched among themselves, and then as a whole to the heaviest's."""
    if modes is None or not modes.any():
        return symmetry.match(values, log_density, reference)
    assert target.family is not None
    parts = []
    for mode in range(modes.max() + 1):
        own = {name: values[name][modes == mode] for name in target.family.layout.shapes}
        parts.append(symmetry.match(own, log_density[modes == mode], reference))
        reference = symmetry.apply(own, target.dims, parts[0]) if mode == 0 else reference
    return np.concatenate(parts)[np.argsort(np.argsort(modes, kind="stable"))]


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
    if asked == Symmetric.of(family).default_rotation:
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
    values |= Symmetric.of(target.family).derived(values, alignment)


def add_explicit_latents(target: Target, values: Draws, rng: Generator) -> None:
    family = target.marginal
    if family and target.draws_latents_afterwards and family.latent_name not in values:
        parameters = family.layout.join(values, (len(next(iter(values.values()))),))
        values[family.latent_name] = Sweeping.of(family).draw_explicit_latents(parameters, rng)
