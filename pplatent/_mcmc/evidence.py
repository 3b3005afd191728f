"""The log evidence, by bridges between the rungs of tempering's ladders.

Where both ladders run, the fitted one gives the estimate, and the prior's checks that it has missed
no mass.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from pplatent._arguments import Seed, quoted, run_lengths, thinning
from pplatent._findings import Finding, problem, without_diagnostic_warnings
from pplatent._mcmc.driver import single_threaded_blas
from pplatent._mcmc.exploration import Exploration
from pplatent._mcmc.finishing import Draft
from pplatent._mcmc.sample import Lengths, run_chains
from pplatent._mcmc.samplers.swept_ladder import SweptLadder, has_tempered_sweeps
from pplatent._mcmc.samplers.tempering import TemperingSampler
from pplatent._mcmc.shortfall import Shortfall, trips_needed
from pplatent._model.capabilities import Sparse
from pplatent._model.series import TimeSeries
from pplatent._numerics.averaging import evenly_thinned
from pplatent._pymc.bridge import improper_priors, unnormalised_priors
from pplatent._pymc.forward import restrictions
from pplatent._results import convergence
from pplatent._results.convergence import FITTED, PRIOR
from pplatent._results.stored import mode_record, stored_family, stored_parameters
from pplatent._targets.normaliser import log_normaliser
from pplatent._targets.target import Target

_WANTED_ERROR, _MOST_ERROR = 0.05, 0.25
# The prior's ladder settles slowly, so the two may differ by this beyond their errors.
_ALLOWED_EXCESS = 0.5
_DRAWS_FOR_THE_START = 200


class Evidence(NamedTuple):
    """With the posterior's draws, which the same chains made."""

    value: float
    error: float
    findings: list[Finding]
    result: xr.DataTree


@dataclass(frozen=True)
class _Sampler(TemperingSampler):
    def references(self, target: Target, found: Exploration | None) -> tuple[str, ...]:
        """The fitted one alone, where a family's search and symmetry account for every mode."""
        has_unknown_mass = restrictions(target.model) or unnormalised_priors(target.model)
        if found is None or has_unknown_mass:
            return (PRIOR,)
        is_searched = not (target.added_variables or Sparse.of(target.family).is_sparse)
        is_covered = target.family and is_searched and found.has_every_copy
        return (FITTED,) if is_covered else (FITTED, PRIOR)


def log_evidence(
    model: pm.Model,
    *,
    effort: float = 1.0,
    draws: int = 1000,
    tune: int = 600,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    log_likelihood: bool | None = False,
) -> Evidence:
    lengths = Lengths(*run_lengths(draws, tune, chains, 1), thinning("auto", effort)[1])
    target = Target(model)
    if flat := improper_priors(model):
        raise ValueError(
            f"The prior of {quoted(flat)} is improper, so the evidence is undefined. Give a proper "
            "one; the evidence depends on how wide it is."
        )
    target.check_density("`evidence`")
    with single_threaded_blas(), without_diagnostic_warnings():
        run = cores, None, random_seed, progressbar
        sampler = SweptLadder(from_prior=True) if has_tempered_sweeps(target) else _Sampler()
        draft = run_chains(target, sampler, lengths, *run, judge=_shortfall)
        if "tempering" not in draft.result.children:
            raise KeyboardInterrupt(
                "Interrupted before every chain had run, so there is no estimate."
            )
        findings = [finding for finding in draft.findings if finding.is_problem]
        is_converged = not Shortfall.of(draft).is_fault
        result = draft.finished(model, log_likelihood, True)
    traffic = result["tempering"].to_dataset()
    reference = FITTED if FITTED in traffic["reference"] else PRIOR
    value, error = _pooled(traffic.sel(reference=reference))
    if reference == FITTED:
        constant, its_error = log_normaliser(target)
        value, error = value + constant, math.hypot(error, its_error)
    findings += _doubts(result, is_converged, error)
    return Evidence(value + _start_correction(result), error, findings, result)


def _pooled(traffic: xr.Dataset) -> tuple[float, float]:
    """Each chain has a ladder of its own, and their scatter checks the errors that they claim."""
    values, errors = traffic["log_ratio"].values, traffic["error"].values
    between = values.var(ddof=1) if len(values) > 1 else 0.0
    error = math.sqrt(np.maximum(np.square(errors).mean(), between) / len(values))
    return float(values.mean()), error if math.isfinite(error) else math.inf


def _lacks(result: xr.DataTree) -> dict[str, float]:
    """For each thing to wait for, how many times as long the run should be."""
    traffic = result["tempering"].to_dataset()
    found = {name: _pooled(traffic.sel(reference=name)) for name in traffic["reference"].values}
    value, error = found.get(FITTED) or found[PRIOR]
    lacks = {f"the evidence's error (±{error:.2g})": min(error / _WANTED_ERROR, 30) ** 2}
    lacks |= trips_needed(result, PRIOR)
    if len(found) == 2:
        excess = abs(found[PRIOR][0] - value)
        if excess > _ALLOWED_EXCESS + 4 * math.hypot(error, found[PRIOR][1]):
            lacks[f"its two ladders to agree (they differ by {excess:.1f})"] = 4.0
    return lacks


def _shortfall(draft: Draft) -> Shortfall:
    own, lacks = Shortfall.of(draft), _lacks(draft.result)
    reason = max(lacks, key=lacks.__getitem__)
    if lacks[reason] <= 1:
        return own
    first, *others = lacks.values()
    is_fault = first > (_MOST_ERROR / _WANTED_ERROR) ** 2 or max(others, default=0) > 1
    own = own._replace(is_independent=False, is_fault=own.is_fault or is_fault)
    return own._replace(factor=lacks[reason], reason=reason) if lacks[reason] > own.factor else own


def _doubts(result: xr.DataTree, is_converged: bool, error: float) -> list[Finding]:
    found = [
        problem(f"The estimate cannot be trusted: the run was still waiting for {reason}.")
        for reason, factor in list(_lacks(result).items())[1:]
        if factor > 1
    ]
    if not is_converged:
        text = "The chains have not converged, so the error may be far larger than it says."
        found.append(problem(f"{text} Raise `effort`."))
    if error > _MOST_ERROR:
        found.append(problem(f"The standard error is {error:.2g}. Raise `effort` to lower it."))
    if convergence.missed_mass(mode_record(result)) > convergence.RIVAL_MASS:
        found.append(problem("The chains hardly visit one of the modes. Raise `effort`."))
    return found + convergence.tempering_findings(result["tempering"].to_dataset())


def _start_correction(result: xr.DataTree) -> float:
    family = stored_family(result) if "family" in result.attrs else None
    if not isinstance(family, TimeSeries):
        return 0.0
    draws = evenly_thinned(stored_parameters(result, family), _DRAWS_FOR_THE_START)
    return float(np.mean([family.start_correction(parameters) for parameters in draws]))
