"""From the draws of any sampler to a full result."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._findings import Finding, problem
from pplatent._mcmc.driver import Stats
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats
from pplatent._results import pointwise
from pplatent._results.aligning import add_explicit_latents, aligned
from pplatent._results.building import build_result, by_chain
from pplatent._results.diagnosis import attach_diagnostics
from pplatent._targets.modes import ModeSearch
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


def _never_moved(target: Target, positions: Floats) -> list[Finding]:
    """Diagnostics pass over constants, but a free continuous coordinate should never be one."""
    space, own = target.space, positions[..., : target.space.layout.size]
    still = (own.max(axis=1) == own.min(axis=1)).all(axis=0)
    names = [n for n in space.layout.names_at(np.flatnonzero(still)) if n not in space.discrete]
    text = f"No chain ever moved in {quoted(names)}, so its draws are only starting values."
    return [problem(f"{text} Try another method.")] if names and positions.shape[1] > 20 else []


def finish(
    target: Target,
    search: ModeSearch,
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
            "mode_log_density": ("mode", [mode.log_density for mode in search.modes]),
            "mode_mass": ("mode", search.shares),
            "mode_visits": ("mode", search.visits(flat)),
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
        "density": "compiled family" if target.uses_family_density else "PyTensor",
        "updates": json.dumps(run.updates),
        "warmup_choices": json.dumps(run.settings),
        "biased": int(np.any(run.stats.get("biased", False))),
    }
    result = build_result(target, values, n_chains, alignment, attrs | run.attrs)
    result["sample_stats"] = by_chain(run.stats, result)
    findings += remarks + pointwise.attach(result, target.model, log_likelihood)
    attach_diagnostics(result, run.findings + findings, modes, checks)
    return result
