"""Fit a factory's candidates, and rank them by one criterion."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import NDArray

from pplatent._arguments import Seed, quoted, whole_number, within_memory
from pplatent._findings import DiagnosticWarning, warn
from pplatent._inference.compare import Results
from pplatent._progress import Progress
from pplatent._results.stored import stored_family, stored_parameters
from pplatent._selection.candidates import Candidate, candidates_of
from pplatent._selection.criteria import Criterion, Score


def select(
    factory: Callable[..., pm.Model],
    data: Any,
    n_components: Iterable[int] | int | None = None,
    *,
    criterion: Literal["bic", "heldout", "loo", "elbo"] = "bic",
    folds: int = 5,
    fit_options: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    **arguments: Any,
) -> pd.DataFrame:
    """Fit a factory's model at each size, and rank the fits.

    Parameters
    ----------
    factory
        Such as `gaussian_mixture`, or a function of yours that returns a factory's model.
    n_components
        The sizes to try, by default 1 to 6. For `state_space` it stands for `n_states`.
    criterion
        "bic", of the maximum likelihood, where lower is better. For the others higher is:
        "heldout" is the cross-validated log density, "loo" the same by PSIS from the posterior's
        draws, and "elbo" the variational bound on the log evidence.
    folds
        For "heldout". Rows are dealt at random. The later half of a series is cut into this many
        blocks, each predicted one step ahead by a fit to the steps before it.
    fit_options
        Arguments for `fit`, or with "loo" for `sample`, such as ``{"method": "map"}``.
    **arguments
        For the factory. A range, or a list or tuple of numbers, strings or None, is ranged over,
        as in ``covariance_type=["full", "diag"]``. To pass such a list whole, use
        `functools.partial`. `row_weights`, `exog` and a tuple `hidden` are passed whole.

    Returns
    -------
    pandas.DataFrame
        One row for each candidate, the best first, indexed by what was ranged over. The score's
        column is named after the criterion, and `difference` is how much worse it is than the
        best; `se` and `difference_se` are there if it has an error. A candidate that failed has no
        `rank`. `ok` is False for one with any problem, which `remark` describes.
        ``table.attrs["results"][label]`` is its fit to all the data.
    """
    judge, folds = Criterion.of(criterion, fit_options), whole_number("folds", folds, 2)
    index, candidates = candidates_of(factory, {"n_components": n_components} | arguments)
    dealer, *rngs = np.random.default_rng(random_seed).spawn(len(candidates) + 1)
    for candidate in candidates:
        with candidate.trying():
            candidate.model, candidate.family = candidate.built(data)
    family = _alive(candidates)[0].family
    _check_comparable(_alive(candidates), criterion)
    judge, parts = judge.suited_to(family, fit_options), []
    if criterion == "heldout":
        within_memory("The folds", 2 * folds * len(family.table.values), "Lower `folds`.")
        parts = family.folds(folds, dealer)
    scores: dict[int, Score] = {}
    work = 1 + len(parts)
    with (
        warnings.catch_warnings(action="ignore", category=DiagnosticWarning),
        Progress("Comparing models", progressbar) as progress,
    ):
        for at, (candidate, rng) in enumerate(zip(candidates, rngs, strict=True)):
            if candidate.error is None:
                with candidate.trying():
                    judge.fit(candidate, rng)
            progress.update(at + 1, work * len(candidates))
        scored = _scored_rows(_alive(candidates), criterion)
        for at, (candidate, rng) in enumerate(zip(candidates, rngs, strict=True)):
            if candidate.error is None:
                with candidate.trying():
                    scores[at] = judge.score(candidate, scored, parts, rng)
            if parts:
                progress.update(len(candidates) + (at + 1) * len(parts), work * len(candidates))
    _alive(candidates)
    weights = np.sum([part.scored for part in parts], axis=0) if parts else family.table.weights
    table = _ranked(index, candidates, scores, criterion, float(weights @ scored))
    fitted = zip(index, (candidate.result for candidate in candidates), strict=True)
    table.attrs["results"] = Results({k: result for k, result in fitted if result is not None})
    _warn_of(table)
    return table


def _alive(candidates: list[Candidate]) -> list[Candidate]:
    """If all have failed, the fault is in the call, and the first error says what it is."""
    if alive := [candidate for candidate in candidates if candidate.error is None]:
        return alive
    error = candidates[0].error
    assert error is not None
    error.add_note("Every candidate failed; this is the first one's error.")
    raise error


def _check_comparable(candidates: list[Candidate], criterion: str) -> None:
    first = candidates[0].family
    for family in (candidate.family for candidate in candidates[1:]):
        if not (
            np.array_equal(family.table.values, first.table.values, equal_nan=True)
            and np.array_equal(family.table.weights, first.table.weights)
        ):
            raise ValueError(
                "The candidates observe different data, so their scores do not compare. Have the "
                "factory give them all the same rows, columns, units and weights."
            )
        if family.row_dim != first.row_dim and criterion == "heldout":
            raise ValueError(
                f"{criterion!r} means one thing for series and another for independent rows, and "
                'the candidates are of both kinds. Use "bic" or "loo".'
            )


def _scored_rows(candidates: list[Candidate], criterion: str) -> NDArray[np.bool_]:
    """A wide start costs a model dearly for each state, so no model is judged on those steps."""
    informative = candidates[0].family.table.informative
    if criterion == "loo":  # it predicts them from the later steps
        return informative
    wide = []
    for candidate in candidates:
        assert candidate.result is not None
        family = stored_family(candidate.result)
        wide.append(family.wide_start_rows(stored_parameters(candidate.result, family)[0]))
    if criterion == "elbo":  # it has no terms by row to leave out
        for candidate in candidates if len({rows.sum() for rows in wide}) > 1 else []:
            candidate.problems.append(
                "The candidates differ in their wide initial states, each of which lowers the ELBO "
                'whatever its merit. Use "bic" or "heldout".'
            )
        return informative
    scored: NDArray[np.bool_] = informative & ~np.any(wide, axis=0)
    if not scored.any():
        raise ValueError(
            "A candidate's wide initial state explains every step, so none is left to compare "
            "them on. Give longer series, fewer states, or `initial_cov`."
        )
    return scored


def _ranked(
    index: pd.Index, candidates: list[Candidate], scores: dict[int, Score], name: str, n_rows: float
) -> pd.DataFrame:
    sign = 1 if name == "bic" else -1
    order = sorted(scores, key=lambda at: sign * scores[at].value)
    best, rows = scores[order[0]], []
    for rank, at in enumerate(order, 1):
        score, candidate = scores[at], candidates[at]
        assert candidate.result is not None
        count = candidate.family.n_parameters
        if "fit" in candidate.result.children:  # its count takes in any change to the model
            count = candidate.result["fit"]["n_parameters"].item()
        rows.append(
            {
                "rank": rank,
                name: score.value,
                "se": score.se,
                "difference": abs(score.value - best.value),
                "difference_se": score.error_against(best),
                "log_likelihood": score.log_likelihood,
                "n_parameters": count,
                "n_rows": n_rows,
                "converged": candidate.converged,
                "ok": not candidate.problems,
                "remark": " ".join(candidate.problems),
            }
        )
    failed = [at for at in range(len(candidates)) if at not in scores]
    for error in (candidates[at].error for at in failed):
        remark = f"failed: {type(error).__name__}: {error}"
        rows.append({"converged": False, "ok": False, "remark": remark})
    table = pd.DataFrame(rows, index[order + failed]).dropna(axis=1, how="all")
    return table.astype({"rank": "Int64", "n_parameters": "Int64"})


def _warn_of(table: pd.DataFrame) -> None:
    """A fault in a candidate that lost fairly is only remarked on."""
    failed = table["rank"].isna()
    unconverged = table.index[~failed & ~table["converged"]]
    parts = [f"{quoted(table.index[failed])} failed"] * bool(failed.any())
    parts += [f"{quoted(unconverged)} did not converge"] * bool(len(unconverged))
    if parts:
        warn(f"Of the candidates, {' and '.join(parts)}: see the column `remark`.")
    if not table["ok"].iloc[0]:
        warn(
            f"The best candidate, {quoted(table.index[:1])}, is in doubt. {table['remark'].iloc[0]}"
        )
