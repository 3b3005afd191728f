"""From what any of `fit`'s methods found to a full result."""

import math
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._findings import Finding
from pplatent._model.family import Draws
from pplatent._model.series import TimeSeries
from pplatent._model.summed import Summed
from pplatent._model.symmetry import Alignment, Symmetric
from pplatent._numerics.arrays import Floats
from pplatent._numerics.tails import pareto_k
from pplatent._optimise.squarem import Stop
from pplatent._results import pointwise
from pplatent._results.aligning import add_explicit_latents, aligned, apply_in_place
from pplatent._results.building import build_result
from pplatent._results.diagnosis import attach_diagnostics
from pplatent._results.forms import form_attrs
from pplatent._results.log_prior import attach_log_priors, log_priors
from pplatent._results.summary import STATISTICS, statistics_group
from pplatent._targets.target import Target


@dataclass
class Outcome:
    """`centre` is one draw: the maximum, or the middle of q. From `elbo` on, fields are VB's.

    `log_ratios` are log p(x, draw) - log q(draw), for the first draws or for all. An autoencoder
    `is_point`: it has one value of the parameters, and q only for the latents. `groups` and `attrs`
    are added to the result's.
    """

    values: Draws
    centre: Draws
    history: list[float]
    stop: Stop
    n_starts: int
    algorithm: str
    findings: list[Finding]
    elbo: float | None = None
    elbo_se: float = 0.0
    log_ratios: Floats | None = None
    factors: str = ""
    attrs: dict[str, int] = field(default_factory=dict)
    is_point: bool = False
    groups: dict[str, xr.Dataset] = field(default_factory=dict)


def fitted_result(
    target: Target,
    method: str,
    best: Outcome,
    rng: Generator,
    log_likelihood: bool | None,
    checks: bool,
) -> xr.DataTree:
    family, values, findings = target.family, best.values, best.findings
    record, approximate = _record(target, method, best), method == "vb" and not best.is_point
    statistics = None
    if isinstance(family, Summed):  # before alignment, which changes a point fit's centre in place
        statistics = statistics_group(family, family.layout.join(best.centre, (1,))[0])
    if approximate:
        add_explicit_latents(target, values, rng)
    priors = log_priors(target, values) if approximate else {}
    alignment: Alignment | None
    if method == "em" and (symmetry := Symmetric.of(family).symmetry) is not None:
        # The likelihood is symmetric whatever the priors are.
        transformations = symmetry.match(values, np.zeros(1), None)
        apply_in_place(target, alignment := Alignment(symmetry, transformations), values)
    else:
        logps = np.zeros(max(map(len, values.values()), default=1))
        alignment, remarks = aligned(target, values, logps, None)
        findings = findings + remarks
    attrs = {"method": method, "sampler": best.algorithm, "stop_reason": str(best.stop)}
    marks = {"approximate": 1, "factors": best.factors} if approximate else {}
    result = build_result(target, values, 1, alignment, attrs | marks | best.attrs)
    result.attrs.update(form_attrs(target.model, family))
    attach_log_priors(result, priors)
    for name, group in best.groups.items():
        result[name] = group
    result["fit"] = record.assign(best.groups.get("fit", {}))
    if statistics is not None:
        result[STATISTICS] = statistics
    if approximate:
        findings = findings + pointwise.attach(result, target.model, log_likelihood)
    attach_diagnostics(result, findings, xr.Dataset(), checks)
    return result


def _record(target: Target, method: str, best: Outcome) -> xr.Dataset:
    family, log_likelihood, bic, correction = target.family, math.nan, math.nan, 0.0
    if family is not None and (method == "em" or target.uses_family_density or best.is_point):
        count = family.n_parameters
    else:
        count = target.space.layout.size if target.model.free_RVs else 0
    if family is not None:
        centre = family.layout.join(best.centre, (1,))[0]
        log_likelihood = best.history[-1] if method == "em" else family.log_likelihood(centre)
        correction = family.start_correction(centre) if isinstance(family, TimeSeries) else 0.0
        penalty = count * math.log(max(family.table.total_weight, 1e-300))
        bic = penalty - 2 * (log_likelihood + correction)
    record = xr.Dataset(
        {
            "objective": ("iteration", best.history),
            "log_likelihood": log_likelihood,
            "converged": best.stop is Stop.CONVERGED,
            "n_parameters": count,
            "bic": bic,
            "n_starts": best.n_starts,
        },
        {"iteration": np.arange(len(best.history))},
        {"stop_reason": str(best.stop)},
    )
    if best.elbo is not None:
        objective = record["objective"] + correction
        record = record.assign(
            objective=objective, elbo=best.elbo + correction, elbo_se=best.elbo_se
        )
    if (ratios := best.log_ratios) is not None:
        record = record.assign(log_ratio=("ratio", ratios + correction), pareto_k=pareto_k(ratios))
    return record
