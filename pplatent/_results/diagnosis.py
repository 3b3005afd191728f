"""One verdict on a result."""

import json
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from pplatent._arguments import quoted
from pplatent._data.digest import AbsentRows
from pplatent._data.table import Table
from pplatent._findings import Finding, note, problem
from pplatent._findings import warn as raise_warning
from pplatent._model.capabilities import Estimated, MeanField
from pplatent._model.family import Family
from pplatent._model.series import TimeSeries
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.tails import MOST_PARETO_K
from pplatent._results import convergence
from pplatent._results.arranging import by_draw
from pplatent._results.naming import with_names
from pplatent._results.rounding import rounding_findings
from pplatent._results.stored import (
    StoredParameters,
    joining_fault,
    mode_record,
    posterior_of,
    recorded_findings,
    stored_family,
    unchecked_parameters,
)
from pplatent._results.summary import stored_findings
from pplatent._results.table_findings import table_findings

_FEWEST_NUMBERED = 20
_STOPS = {
    "max_iter": "it reached `max_iter`. Raise that, or loosen `tol`",
    "objective_fell": "the objective fell. Look for collinear columns, or faults in your own steps",
    "stalled": "the line search stalled. Look for a wall or a kink in the added terms",
    "max_passes": "it reached `max_passes`. Raise that, or loosen `tol`",
    "unsettled": (
        "the stream's rows are in some order, or change over time, which one pass cannot allow "
        "for. Shuffle them, or give all of them as `chunks` that can be read again"
    ),
}


@dataclass(frozen=True, repr=False)
class Report:
    """What `diagnose` found. It prints as a short summary.

    Attributes
    ----------
    problems, notes
        Reasons not to trust the result, each with its remedy; and remarks that are none.
    max_rhat, min_ess_bulk, min_ess_tail
        The worst over all entries; NaN for a fit.
    pareto_k
        Of a variational fit's importance ratios; otherwise NaN.
    """

    problems: list[str]
    notes: list[str]
    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float
    pareto_k: float = np.nan

    @property
    def ok(self) -> bool:
        """Whether there are no `problems`."""
        return not self.problems

    @property
    def headline(self) -> str:
        """The count of problems, and the worst R-hat and ESS."""
        count = len(self.problems)
        lines = [f"{count} problem{'s' * (count > 1)} found." if count else "No problems found."]
        if not np.isnan(self.min_ess_bulk):
            lines.append(
                f"Largest R-hat {self.max_rhat:.3f}; smallest ESS {self.min_ess_bulk:,.0f} in the "
                f"bulk and {self.min_ess_tail:,.0f} in the tails."
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        lines = [self.headline]
        for label, texts in (("Problem", self.problems), ("Note", self.notes)):
            lines += [textwrap.fill(f"{label}: {t}", 88, subsequent_indent="  ") for t in texts]
        return "\n".join(lines)


def diagnose(result: xr.DataTree, *, warn: bool = True) -> Report:
    """Say whether a result can be trusted, and what to do if not.

    It works from the draws as they now stand, so it also serves a cut result, a saved one, or the
    output of `pm.sample`. Each problem raises a `DiagnosticWarning` unless `warn` is False.

    The tail ESS is that of the 11% and 89% quantiles, which `arviz.rcParams["stats.ci_prob"]` sets.
    A mode is unvisited if it has at most a fifth of the draws that its mass calls for. The masses
    come from Laplace's approximation, or from bridge sampling where each mode has draws;
    `mode_doubt` then says how far each log mass may be out, and the check assumes the worst.

    Some checks have limits. That for wild cells needs 10 cells in a column, and 10 + 5 D complete
    rows to use the other columns. That for repeated values looks at 200 rows and 32 columns. That
    for columns that never meet covers 3,000 columns, and for factors D (K + 1) up to 1,500.
    Autocorrelation is sought in 5,000 steps and 10 lags of a state-space model, and in 20,000 steps
    and 60 lags of a hidden Markov model.
    """
    return _examine(Examined(result), warn)[0]


def attach_diagnostics(
    result: xr.DataTree,
    run_findings: list[Finding],
    modes: xr.Dataset,
    checks: bool,
    examined: "Examined | None" = None,
) -> None:
    """Store what only the run could know, then, if `checks`, the verdict."""
    # With labels, runs that found different numbers of modes can still be joined.
    modes = modes.assign_coords({dim: np.arange(size) for dim, size in modes.sizes.items()})
    attrs: dict[str, str | int] = {"run_findings": json.dumps(list(dict.fromkeys(run_findings)))}
    result["diagnostics"] = modes.assign_attrs(attrs)
    if checks:
        report, table = _examine(examined or Examined(result), True)
        verdict = {"problems": json.dumps(report.problems), "notes": json.dumps(report.notes)}
        attrs |= verdict | {"ok": int(report.ok)}
        result["diagnostics"] = table.assign(modes).assign_attrs(attrs)


class _Fitted(NamedTuple):
    family: Family
    parameters: StoredParameters


def _fitted(result: xr.DataTree) -> _Fitted | None:
    """None for a model that is of no family."""
    if "family" not in result.attrs:
        return None
    family = stored_family(result)
    return _Fitted(family, unchecked_parameters(result, family))


class Examined:
    """A result, with what both a run's stopping rule and its verdict need of it."""

    def __init__(self, result: xr.DataTree) -> None:
        posterior_of(result)
        self.result, self.fitted = result, _fitted(result)

    @cached_property
    def draws(self) -> xr.Dataset:
        """What R-hat and ESS are to judge."""
        if self.fitted is None:
            return posterior_of(self.result)
        family, parameters = self.fitted
        kept = Symmetric.of(family).diagnosed(posterior_of(self.result, family), parameters)
        # One row's label, for one, flips too rarely for R-hat to judge it.
        return kept.drop_vars(family.latent_name, errors="ignore")

    @cached_property
    def statistics(self) -> xr.Dataset:
        return convergence.statistics(self.draws)


def _examine(examined: Examined, warn: bool) -> tuple[Report, xr.Dataset]:
    result, fitted = examined.result, examined.fitted
    found, table = recorded_findings(result, "run"), xr.Dataset()
    if "fit" not in result.children:
        table = examined.statistics
        found += _chain_findings(result, examined.draws, table, fitted)
    elif not result["fit"]["converged"].item():
        reason = _STOPS[result["fit"].attrs["stop_reason"]]
        found.append(problem(f"The fit has not converged: {reason}."))
    record = result["fit"].to_dataset() if "fit" in result.children else xr.Dataset()
    pareto_k = float(record.get("pareto_k", np.nan))
    if result.attrs.get("approximate"):
        found.append(_approximation_finding(pareto_k, bool(result.attrs.get("resampled"))))
    if fitted is not None:
        family, parameters = fitted
        used_prior = result.attrs["method"] != "em"
        if isinstance(family.table, AbsentRows):
            found += stored_findings(result)
        else:
            is_mean_field = result.attrs.get("approximate") and "resampled" not in result.attrs
            own = MeanField.of(family).mean_field_findings(parameters) if is_mean_field else None
            found += family.findings(parameters, used_prior) if own is None else own
        sampler = result.attrs.get("sampler", "")
        is_swept = sampler.startswith("compiled Gibbs") and "jumps" not in sampler
        found += Estimated.of(family).integration_findings(parameters, not is_swept)
        if family.has_rows:
            found += _row_findings(family, used_prior)
            found += table_findings(family, "fit" not in result.children)
            found += rounding_findings(family, parameters)
        found = [own._replace(text=with_names(own.text, family.component_labels)) for own in found]
    problems = [finding.text for finding in found if finding.is_problem]
    notes = [finding.text for finding in found if not finding.is_problem]
    for text in problems if warn else []:
        raise_warning(text)
    rhat, bulk, tail = (convergence.worst(table, name)[0] for name in convergence.STATISTICS)
    return Report(problems, notes, rhat, bulk, tail, pareto_k), table


def _approximation_finding(pareto_k: float, is_resampled: bool) -> Finding:
    start = "These draws come from a variational approximation"
    if np.isnan(pareto_k):
        return note(f"{start}, which was not checked: its intervals may be too narrow.")
    start += f", whose importance ratios have a Pareto k of {pareto_k:.2f}"
    if pareto_k > MOST_PARETO_K:
        return problem(
            f"{start}. Above {MOST_PARETO_K}, it misses part of the posterior: its means are often "
            "good, but its intervals may be too narrow. For those, use `sample`."
        )
    if is_resampled:
        return note(f"{start}. Resampling by those ratios has corrected it.")
    return note(
        f"{start}. That is below {MOST_PARETO_K}, yet its intervals may be a little narrow."
    )


def _chain_findings(
    result: xr.DataTree, posterior: xr.Dataset, table: xr.Dataset, fitted: _Fitted | None
) -> list[Finding]:
    disagreement, rivalry = "", " Give priors that rule one out, or report both."
    if fitted is not None and Symmetric.of(fitted.family).symmetry is not None:
        parts = Symmetric.of(fitted.family).parts_name
        disagreement = f" If it persists, the data may not support this many {parts}."
        other = f"another `n_{parts}`" if parts != "factors" else "other `factors`"
        rivalry = f" Try {other}, or priors that rule one explanation out."
        if not result.attrs["aligned"]:
            labels = ' If they differ only in their labels, the method "gibbs" moves between them.'
            disagreement, rivalry = labels, rivalry + labels
    elif {"component", "state"} & set(posterior.dims) and "format_version" not in result.attrs:
        disagreement = " These draws are not aligned: try `pplatent.align(model, result)` first."
    found = convergence.mixing_findings(table, posterior, disagreement, "effort" in result.attrs)
    if "sample_stats" in result.children:
        found += convergence.sampler_findings(by_draw(result["sample_stats"].to_dataset()))
    if "tempering" in result.children:
        found += convergence.tempering_findings(result["tempering"].to_dataset(), bool(fitted))
    if fitted is not None and (fault := joining_fault(result, fitted.parameters)):
        found.insert(0, problem(fault))
    return found + convergence.mode_findings(mode_record(result), rivalry)


def _row_findings(family: Family, used_prior: bool) -> list[Finding]:
    table, found = family.table, []
    if table.weights_look_like_shares:
        text = (
            f"`row_weights` count rows, and sum to only {table.total_weight:.3g}. If they are "
            "shares, scale them to sum to the number of rows."
        )
        found.append(Finding(text, used_prior))
    if isinstance(table, AbsentRows):
        count = table.digest.n_rows - table.digest.n_informative
    else:
        count = int(np.count_nonzero(~table.informative))
        found += _row_numbers(table) if not isinstance(family, TimeSeries) else []
    if count:
        rows = "1 row is" if count == 1 else f"{count:,} rows are"
        text = (
            f"{rows} wholly missing or of weight zero: kept, but not in the likelihood or in LOO."
        )
        found.append(note(text))
    return found


def _row_numbers(table: Table) -> list[Finding]:
    """A file's own index, read back as a column."""
    values = table.values
    counts = [
        d
        for d in np.flatnonzero(np.isin(values[0], (0, 1)))
        if len(values) >= _FEWEST_NUMBERED and (np.diff(values[:, d]) == 1).all()
    ]
    text = (
        f"Column {quoted(table.columns[counts])} only numbers the rows, and is modelled like any "
        "other. Drop it, or make it the index."
    )
    return [problem(text)] if counts else []
