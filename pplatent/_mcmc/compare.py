"""Several samplers on one model, side by side."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import ndtri

from pplatent._arguments import Seed, quoted, run_lengths, thinning, whole_number
from pplatent._findings import warn, without_diagnostic_warnings
from pplatent._mcmc.align import align
from pplatent._mcmc.driver import single_threaded_blas
from pplatent._mcmc.methods import chosen_method
from pplatent._mcmc.missed_modes import runs_that_missed_a_mode
from pplatent._mcmc.sample import sample
from pplatent._results import convergence
from pplatent._results.diagnosis import Examined, diagnose
from pplatent._results.stored import mode_record
from pplatent._results.tables import with_results
from pplatent._targets.reading import check_model

_NUTS, _MISSED = "nuts", "missed a mode"
_FALSE_ALARM_RATE = 0.001
_COLUMNS = {
    "rank": "Int64",
    "converged": bool,
    "ess_per_second": float,
    "ratio_to_nuts": float,
    "ess_bulk": float,
    "ess_tail": float,
    "r_hat": float,
    "gap_to_nuts": float,
    "agrees": "boolean",
    "acceptance_rate": float,
    "divergences": "Int64",
    "thin": "Int64",
    "n_evaluations": "Int64",
    "compile_time": float,
    "sampling_time": float,
    "remark": str,
}


def compare_samplers(
    model: pm.Model,
    methods: Iterable[Any] | Mapping[str, Any] = ("gibbs", "metropolis", "langevin", "sir", "nuts"),
    draws: int = 1000,
    tune: int = 1000,
    chains: int = 4,
    thin: int | Literal["auto"] = "auto",
    *,
    effort: float = 1.0,
    cores: int | None = None,
    initvals: Any = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Run each method on a model, and tabulate its speed and whether it can be trusted.

    Parameters
    ----------
    methods
        Anything that `sample` takes as `method`: names, or configured steps such as
        ``MetropolisHastings(proposal="independence")``. A dict gives them labels. NUTS is the
        yardstick, so it runs even if it is not listed.
    draws, tune, chains, thin, effort, cores, initvals
        As for `sample`, and the same for all.

    Returns
    -------
    pandas.DataFrame
        One row for each method, the best first. Only one that converged, missed no mode that
        another run or the search found, is unbiased and does not contradict NUTS has a `rank`;
        `remark` says why another has none. `gap_to_nuts` is the
        largest difference in a mean or an outer decile, in Monte Carlo errors. Times are
        seconds, of CPU for sampling. ``table.attrs["results"][method]`` is a run's DataTree.

    Notes
    -----
    `converged` means that R-hat is below 1.01, both ESS are at least 400, nothing diverged, and no
    known mode with over 5% of the mass was missed. `ess_per_second` is `ess_bulk` over
    `sampling_time`, and `ratio_to_nuts` its ratio to that of NUTS. `agrees` says whether the gap is
    within a bound that correct runs exceed about once in 1,000; it is missing if NUTS failed or did
    not converge, or if a run agrees only by the wide errors of unconverged chains. `thin`,
    `acceptance_rate`, `divergences` and `n_evaluations` are the last round's. `compile_time` falls
    to the first method that needs the code. A method that fails gets a row with its error.
    `ess_bulk`, `ess_tail` and `r_hat` are the worst over all entries. A step's own `thin`
    multiplies the common one. Writing the table to a file drops its results.
    """
    check_model(model)
    listed = _labelled(methods)
    run_lengths(draws, tune, chains, thinning(thin, effort)[0])
    whole_number("cores", 1 if cores is None else cores)
    yardstick = next((k for k, m in listed.items() if isinstance(m, str) and m == _NUTS), _NUTS)
    everything = {yardstick: _NUTS} | listed
    *seeds, rng = np.random.default_rng(random_seed).spawn(len(everything) + 1)
    results, rows = dict[str, xr.DataTree](), {}
    with without_diagnostic_warnings():
        for (label, method), seed in zip(everything.items(), seeds, strict=True):
            try:
                settings: dict[str, Any] = {"random_seed": seed, "progressbar": progressbar}
                result = sample(
                    model,
                    method,
                    draws,
                    tune,
                    chains,
                    thin,
                    effort=effort,
                    cores=cores,
                    initvals=initvals,
                    **settings,
                )
                if results and result.attrs.get("aligned"):
                    result = align(model, result, next(iter(results.values())), **settings)
                results[label], rows[label] = result, _measured(result)
            except Exception as error:
                rows[label] = {
                    "converged": False,
                    "remark": f"failed: {type(error).__name__}: {error}",
                }
    with single_threaded_blas():
        missed = runs_that_missed_a_mode(model, results, rng)
    for label, result in results.items():  # the yardstick comes first
        if label == yardstick and label in missed:
            rows[label] = _having_missed(rows[label])
        if yardstick in results:
            rows[label] |= _against_nuts(result, results[yardstick], rows[label], rows[yardstick])
        rows[label] = _having_missed(rows[label]) if label in missed else rows[label]
    table = with_results(_ranked({label: rows[label] for label in listed}), results)
    if len(unranked := table.index[table["rank"].isna()]):
        warn(f"Do not use the draws of {quoted(list(unranked))}: see the column `remark`.")
    return table


def _labelled(methods: Any) -> dict[str, Any]:
    """Repeated labels are numbered. Mistyped methods are refused before anything runs."""
    if isinstance(methods, str) or not isinstance(methods, Iterable):
        methods = [methods]
    pairs = methods.items() if isinstance(methods, Mapping) else ((None, m) for m in methods)
    labelled: dict[str, Any] = {}
    for given, method in pairs:
        sampler = chosen_method(method, {})[0]
        label = stem = str(given) if given is not None else _described(sampler)
        count = 1
        while label in labelled or (
            label == _NUTS and not (isinstance(method, str) and method == _NUTS)
        ):
            count += 1
            label = f"{stem} {count}"
        labelled[label] = method
    if not labelled:
        raise ValueError("`methods` is empty. List at least one, such as 'gibbs'.")
    return labelled


def _described(sampler: Any) -> str:
    """Its name, and any simple options that are not the defaults."""
    if sampler.name == "auto":
        return "auto"
    options = ((field, getattr(sampler, field.name)) for field in dataclasses.fields(sampler))
    changed = [
        f"{field.name}={value}"
        for field, value in options
        if isinstance(value, str | int | float) and value != field.default
    ]
    return f"{sampler.name}({', '.join(changed)})" if changed else str(sampler.name)


def _measured(result: xr.DataTree) -> dict[str, Any]:
    report, stats = diagnose(result, warn=False), result["sample_stats"]
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
    faults = {
        f"R-hat is {report.max_rhat:.3f}": not report.max_rhat < convergence.MOST_RHAT,
        "ESS is too low": not min(report.min_ess_bulk, report.min_ess_tail)
        >= convergence.LEAST_ESS,
        "divergences": divergences > 0,
        _MISSED: convergence.missed_mass(mode_record(result)) > convergence.RIVAL_MASS,
    }
    found = [fault for fault, is_so in faults.items() if is_so]
    remarks = ["not converged: " + ", ".join(found)] if found else []
    remarks += ["biased"] if result.attrs["biased"] else []
    return {
        "converged": not found,
        "ess_per_second": report.min_ess_bulk / result.attrs["sampling_cpu_time"],
        "ess_bulk": report.min_ess_bulk,
        "ess_tail": report.min_ess_tail,
        "r_hat": report.max_rhat,
        "acceptance_rate": float(stats["acceptance_rate"].mean()),
        "divergences": divergences,
        "thin": result.attrs["thin"],
        "n_evaluations": int(stats["n_evaluations"].sum()),
        "compile_time": result.attrs["compile_time"],
        "sampling_time": result.attrs["sampling_cpu_time"],
        "remark": "; ".join(remarks),
        "caution": report.problems[0] if report.problems and not remarks else "",
    }


def _having_missed(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"converged": False, "remark": row["remark"] or f"not converged: {_MISSED}"}


def _against_nuts(
    result: xr.DataTree, nuts: xr.DataTree, row: dict[str, Any], nuts_row: dict[str, Any]
) -> dict[str, Any]:
    gaps = convergence.gaps(Examined(result).draws, Examined(nuts).draws)
    gap, allowed = gaps.max(initial=0), -ndtri(_FALSE_ALARM_RATE / 2 / max(len(gaps), 1))
    found = {
        "ratio_to_nuts": row["ess_per_second"] / nuts_row["ess_per_second"],
        "gap_to_nuts": gap,
    }
    if not nuts_row["converged"]:  # then a gap may be NUTS's own fault
        if gap > allowed:
            found["caution"] = "differs from NUTS, which did not converge"
        return found
    if gap > allowed and not row["remark"]:
        found["remark"] = "disagrees with NUTS"
    # An unconverged run's errors are so wide that it would agree with anything.
    return found | ({"agrees": gap <= allowed} if row["converged"] or gap > allowed else {})


def _ranked(rows: dict[str, dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=[*_COLUMNS, "caution"])
    sound = table["remark"] == ""
    table["rank"] = table["ess_per_second"].where(sound).rank(method="first", ascending=False)
    table["remark"] = table["remark"].where(~sound, table.pop("caution"))
    table = table.astype(_COLUMNS).rename_axis("method")
    return table.sort_values(["rank", "converged", "ess_bulk"], ascending=[True, False, False])
