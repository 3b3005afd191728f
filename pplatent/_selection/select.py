"""Fit a factory's candidates, and rank them by one criterion."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import pymc as pm
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import softmax

from pplatent._arguments import Seed, quoted, whole_number, within_memory
from pplatent._data.folds import Fold, random_folds
from pplatent._findings import warn, without_diagnostic_warnings
from pplatent._model.series import TimeSeries
from pplatent._progress import Progress
from pplatent._results.stored import stored_family, stored_parameters
from pplatent._results.tables import with_results
from pplatent._selection.candidates import (
    MOST_CANDIDATES,
    SIZES,
    Candidate,
    candidates_of,
    needs_sizes,
)
from pplatent._selection.criteria import LOWER_IS_BETTER, Criterion, Score
from pplatent._selection.edges import edge_notes
from pplatent._selection.parts import fittable

_FIRST_SIZES = range(1, 7)
# One size can lose by bad luck in its fit, while the next still wins.
_SIZES_PAST_THE_BEST = 2
_LARGEST_SIZE = 50


def select(
    factory: Callable[..., pm.Model],
    data: Any,
    n_components: Iterable[int] | int | None = None,
    *,
    criterion: Literal["bic", "icl", "heldout", "loo", "elbo", "evidence"] = "bic",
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
        The sizes to try. By default they are 1 to 6, and then larger ones until two sizes beyond
        the best have lost. For `state_space` it stands for `n_states`.
    criterion
        "bic", of the maximum likelihood, where lower is better; or for mixtures "icl", which also
        charges for classes that overlap. For the others higher is better:
        "heldout" is the cross-validated log density, "loo" the same by PSIS from the posterior's
        draws, "evidence" the log marginal likelihood, and "elbo" the variational bound on that.
    folds
        For "heldout". Rows are dealt at random. The later half of a series is cut into this many
        blocks, each predicted one step ahead by a fit to the steps before it.
    fit_options
        Arguments for `fit`, such as ``{"method": "map"}``; with "loo" for `sample`, and with
        "evidence" for `evidence`.
    **arguments
        For the factory. A range, or a list or tuple of numbers, strings or None, is ranged over,
        as in ``covariance_type=["full", "diag"]``. A list of dicts, or of values
        of `arma`, `drifting` or `equal`, is too. To pass a plain list whole, use
        `functools.partial`. `row_weights`, `exog`, `covariates` and a tuple `hidden` are passed
        whole.

    Returns
    -------
    pandas.DataFrame
        One row for each candidate, the best first, indexed by what was ranged over. The score's
        column is named after the criterion, and `difference` is how much worse it is than the
        best; `se` and `difference_se` are there if it has an error. "evidence" adds each model's
        `probability`, under equal prior odds. A mixture has its `entropy`, from 0 to 1 as its
        classes grow distinct, and beside BIC its `icl`. A candidate that failed has no `rank`.
        `ok` is False for one with any problem, which `remark` describes. The best one's remark
        also notes if it lies at an end of your sizes, or of a `range`, that could be extended.
        ``table.attrs["results"][label]`` is its fit to all the data.

    Notes
    -----
    The default sizes stop at 50, with a warning. Every candidate gets the same folds, and no
    default prior sees held-out rows. If a fold would leave a column constant, one row that differs
    is fitted and not scored; so is a row with a level that only held-out rows have. Whole
    `row_weights` are held out a copy at a time, and with fractional ones each row goes whole to one
    fold. The ELBO leaves out the log K! for a mixture's labellings.

    To compare values of `quarterly` or `correlated_noise`, give a list of lists or tuples. For
    "heldout", the method in `fit_options` may also be "vb".

    The table also has `log_likelihood` for "bic", `n_parameters`, the scored `n_rows`, and
    `converged`. A candidate that did not converge is ranked by the score that it reached. That, a
    failed candidate, and any problem in the best one raise a `DiagnosticWarning`. If all fail, the
    first error is raised. Joining or writing the table drops its fits.
    """
    judge, folds = Criterion.of(criterion, fit_options), whole_number("folds", folds, 2)
    arguments = {"n_components": n_components} | arguments
    if is_open := needs_sizes(factory, arguments):
        arguments["n_components"] = _FIRST_SIZES
    index, candidates = _built(factory, data, arguments)
    rng, family = np.random.default_rng(random_seed), _alive(candidates)[0].family
    judge, dealer, parts = judge.suited_to(family, fit_options), rng.spawn(1)[0], []
    if criterion == "heldout":
        within_memory("The folds", 2 * folds * len(family.table.values), "Lower `folds`.")
        parts = (
            family.folds(folds)
            if isinstance(family, TimeSeries)
            else random_folds(family.table, folds, dealer)
        )
        _check_comparable(_alive(candidates), criterion)
        for candidate in _alive(candidates):
            parts = [fittable(part, candidate) for part in parts]
    with without_diagnostic_warnings(), Progress("Comparing models", progressbar) as progress:
        contest = _Contest(judge, parts, rng, progress)
        contest.enter(candidates)
        while is_open and (size := _next_size(table := contest.table(index))):
            labels, larger = _built(factory, data, arguments | {"n_components": size})
            if all(candidate.error for candidate in larger):  # the data allow no more
                break
            if size > _LARGEST_SIZE or len(index) + len(labels) > MOST_CANDIDATES:
                text = f"The sizes stop at {size - 1}, and larger ones may be better. Give a range."
                contest.candidates[index.get_loc(table.index[0])].problems.append(text)
                break
            index = index.append(labels)
            contest.enter(larger)
        table = contest.table(index)
        best = contest.candidates[index.get_loc(table.index[0])]
        ranges = [
            name
            for name in best.arguments
            if (not is_open if name in SIZES else isinstance(arguments[name], range))
        ]
        if notes := edge_notes(best, contest.candidates, ranges, data):
            remark = " ".join([table["remark"].iloc[0], *notes]).lstrip()
            table.iloc[0, table.columns.get_loc("remark")] = remark
    fitted = zip(index, (candidate.result for candidate in contest.candidates), strict=True)
    _warn_of(table)
    return with_results(table, {k: result for k, result in fitted if result is not None})


def _built(factory: Any, data: Any, arguments: dict[str, Any]) -> tuple[pd.Index, list[Candidate]]:
    index, candidates = candidates_of(factory, arguments)
    for candidate in candidates:
        with candidate.trying():
            candidate.model, candidate.family = candidate.built(data)
    return index, candidates


def _next_size(table: pd.DataFrame) -> int | None:
    """None once enough sizes beyond the best have been tried."""
    sizes = table.index.get_level_values(0)
    return int(sizes.max()) + 1 if sizes.max() < sizes[0] + _SIZES_PAST_THE_BEST else None


class _Contest:
    """Candidates that are fitted and scored, all on the same rows, as they are entered."""

    def __init__(
        self, judge: Criterion, folds: list[Fold], rng: Generator, progress: Progress
    ) -> None:
        self._judge, self._folds, self._rng, self._progress = judge, folds, rng, progress
        self.candidates: list[Candidate] = []
        self._rngs: list[Generator] = []
        self._scores: dict[int, Score] = {}
        self._scored_weights: NDArray[Any] = np.zeros(0)

    def enter(self, newcomers: list[Candidate]) -> None:
        judge, folds, candidates = self._judge, self._folds, self.candidates
        first, total = len(candidates), (1 + len(folds)) * (len(candidates) + len(newcomers))
        candidates += newcomers
        self._rngs += self._rng.spawn(len(newcomers))
        _check_comparable(_alive(candidates), judge.name)
        for at, candidate in enumerate(newcomers, first):
            if candidate.error is None:
                with candidate.trying():
                    judge.fit(candidate, self._rngs[at])
            self._progress.update(first * len(folds) + at + 1, total)
        alive = _alive(candidates)
        scored, table = _scored_rows(alive, judge.name), alive[0].family.table
        weights = scored * (sum(fold.scored for fold in folds) if folds else table.weights)
        if not np.array_equal(weights, self._scored_weights):  # a newcomer's wide start is longer
            self._scores, self._scored_weights = {}, weights
        for at, candidate in enumerate(candidates):
            if candidate.error is None and at not in self._scores:
                with candidate.trying():
                    self._scores[at] = judge.score(candidate, scored, folds, self._rngs[at])
                self._progress.update(len(candidates) + (at + 1) * len(folds), total)
        _alive(candidates)

    def table(self, index: pd.Index) -> pd.DataFrame:
        n_rows = float(self._scored_weights.sum())
        return _ranked(index, self.candidates, self._scores, self._judge.name, n_rows)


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
        columns = first.table.columns
        is_alike = np.array_equal(family.table.columns, columns)
        if is_alike and (differs := family.is_discrete != first.is_discrete).any():
            raise ValueError(
                f"Some candidates treat {quoted(columns[differs])} as discrete and others as "
                "continuous. A probability does not compare with a density, whose size depends on "
                "the units. Choose each column's `likelihood` by what it measures, and range only "
                "over discrete ones or only over continuous ones."
            )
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
    if criterion in ("loo", "elbo", "evidence"):  # these are free of its width as they stand
        return informative
    wide = []
    for candidate in candidates:
        assert candidate.result is not None
        family = stored_family(candidate.result)
        if isinstance(family, TimeSeries):
            wide.append(family.unscored_steps(stored_parameters(candidate.result, family)[0]))
        else:
            wide.append(np.zeros(len(family.table.values), bool))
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
    sign = 1 if name in LOWER_IS_BETTER else -1
    order = sorted(scores, key=lambda at: sign * scores[at].value)
    best, rows = scores[order[0]], []
    chances = softmax([scores[at].value for at in order])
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
                "probability": chances[rank - 1] if name == "evidence" else np.nan,
                "icl": score.icl,
                "entropy": score.entropy,
                "log_likelihood": score.log_likelihood,
                "n_parameters": count,
                "n_rows": n_rows,
                "converged": candidate.converged,
                "ok": not candidate.problems,
                "remark": " ".join(dict.fromkeys(candidate.problems)),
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
