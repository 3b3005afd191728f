"""From the draws of any sampler to a full result."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._findings import Finding, problem
from pplatent._mcmc.driver import Stats
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats, Ints
from pplatent._results import pointwise
from pplatent._results.aligning import add_explicit_latents, aligned
from pplatent._results.building import build_result, by_chain
from pplatent._results.diagnosis import Examined, attach_diagnostics
from pplatent._results.forms import form_attrs
from pplatent._results.log_prior import attach_log_priors, log_priors
from pplatent._results.mode_labels import MODE, mode_labels
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target


@dataclass
class Run:
    """What ran, and what it recorded beside the positions.

    `modes` takes the place of the search's record of them. `evaluations` are the density's, in all
    and after warm-up.
    """

    method: str
    sampler: str
    updates: dict[str, str]
    findings: list[Finding] = field(default_factory=list)
    stats: Stats = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)
    settings: list[dict[str, float]] = field(default_factory=list)
    modes: xr.Dataset | None = None
    tempering: xr.Dataset | None = None
    thin: int = 0
    evaluations: tuple[int, int] = 0, 0


@dataclass
class Draft:
    """A result that still lacks its pointwise log-likelihood and its verdict."""

    result: xr.DataTree
    findings: list[Finding]
    modes: xr.Dataset

    @cached_property
    def examined(self) -> Examined:
        return Examined(self.result)

    def finished(self, model: pm.Model, log_likelihood: bool | None, checks: bool) -> xr.DataTree:
        findings = self.findings + pointwise.attach(self.result, model, log_likelihood)
        attach_diagnostics(self.result, findings, self.modes, checks, vars(self).get("examined"))
        return self.result


def _never_moved(target: Target, positions: Floats) -> list[Finding]:
    """Diagnostics pass over constants, but a free continuous coordinate should never be one."""
    space, own = target.space, positions[..., : target.space.layout.size]
    still = (own.max(axis=1) == own.min(axis=1)).all(axis=0)
    names = [n for n in space.layout.names_at(np.flatnonzero(still)) if n not in space.discrete]
    text = f"No chain ever moved in {quoted(names)}, so its draws are only starting values."
    return [problem(f"{text} Try another method.")] if names and positions.shape[1] > 20 else []


def drafted(
    target: Target,
    search: ModeSearch,
    positions: Floats,
    run: Run,
    rng: Generator,
    values: Draws | None = None,
    reference: Draws | None = None,
) -> Draft:
    """`positions` is (chain, draw, P or more). `values` are the same draws, if they are at hand.

    Both are used up, so that the draws are held only once.
    """
    n_chains = len(positions)
    flat = positions.reshape(-1, positions.shape[-1])
    findings = _never_moved(target, positions)
    modes = run.modes or xr.Dataset(
        {
            "mode_log_density": ("mode", [mode.log_density for mode in search.modes]),
            "mode_mass": ("mode", search.shares),
            "mode_visits": ("mode", search.visits(flat)),
        }
    )
    if values is None:
        values, excess = target.space.replace_by_values(flat)
        run.stats["lp"] = run.stats["lp"] - excess.reshape(n_chains, -1)
    is_suspected = search.has_rival or run.modes is not None
    labels = _mode_labels(target, search, values, positions.shape[:2], is_suspected)
    if labels is not None:
        run.stats[MODE] = labels.reshape(n_chains, -1)
    add_explicit_latents(target, values, rng)
    priors = log_priors(target, values)
    alignment, remarks = aligned(target, values, run.stats["lp"].ravel(), reference, labels)
    attrs = {
        "method": run.method,
        "sampler": run.sampler,
        "density": "compiled family" if target.uses_family_density else "PyTensor",
        "updates": json.dumps(run.updates),
        "warmup_choices": json.dumps(run.settings),
        "biased": int(np.any(run.stats.get("biased", False))),
    }
    result = build_result(target, values, n_chains, alignment, attrs | run.attrs)
    result.attrs.update(form_attrs(target.model, target.family))
    result["sample_stats"] = by_chain(run.stats, result)
    attach_log_priors(result, priors)
    if run.tempering is not None and run.tempering.sizes["chain"] == n_chains:
        result["tempering"] = run.tempering
    return Draft(result, run.findings + findings + remarks, modes)


def _mode_labels(
    target: Target, search: ModeSearch, values: Draws, shape: tuple[int, ...], is_suspected: bool
) -> Ints | None:
    circular = target.space.layout.names_at(search.angles)
    turns = {n: np.stack([np.cos(values[n]), np.sin(values[n])], axis=1) for n in circular}
    chains = np.repeat(np.arange(shape[0]), shape[1])
    return mode_labels(target.family, values | turns, chains, is_suspected)
