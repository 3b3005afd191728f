"""How each criterion fits a candidate and scores it."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._arguments import one_of, quoted
from pplatent._data.folds import Fold
from pplatent._fit.fit import fit
from pplatent._mcmc.evidence import log_evidence
from pplatent._mcmc.sample import sample
from pplatent._model.amortised import AmortisedFamily
from pplatent._model.capabilities import Classifying
from pplatent._model.family import OBSERVED, Family
from pplatent._numerics.arrays import Floats
from pplatent._results import convergence
from pplatent._results.building import SAMPLE_DIMS
from pplatent._results.diagnosis import diagnose
from pplatent._results.stored import stored_family, stored_parameters
from pplatent._selection.candidates import Candidate
from pplatent._selection.parts import model_of_part
from pplatent._warning_filters import thread_filter

# The methods of `fit` that each criterion can use, the default first. The others sample instead.
METHODS = {
    "bic": ("auto", "em", "map"),
    "icl": ("auto", "em", "map"),
    "heldout": ("auto", "em", "map", "vb"),
    "loo": (),
    "elbo": ("vb",),
    "evidence": (),
}
LOWER_IS_BETTER = "bic", "icl"
_SET_BY_SELECT = ("model", "random_seed", "progressbar")
_FOR_EVIDENCE = ("effort", "draws", "tune", "chains", "cores", "log_likelihood")


class Score(NamedTuple):
    """`terms` are log densities that sum to `value`, each taken `counts` times.

    `entropy` is 1 if every row's class is certain, and 0 if none is known at all.
    """

    value: float
    se: float = math.nan
    terms: Floats | None = None
    counts: Floats | None = None
    log_likelihood: float = math.nan
    entropy: float = math.nan
    icl: float = math.nan

    @classmethod
    def summing(cls, terms: Floats, counts: Floats) -> "Score":
        return cls(float(counts @ terms), _error_of_sum(terms, counts), terms, counts)

    def error_against(self, other: "Score") -> float:
        """The standard error of the difference. Row by row, most of the noise cancels."""
        if self.terms is None or other.terms is None or self.counts is None:
            return 0.0 * self.se if self is other else math.hypot(self.se, other.se)
        return _error_of_sum(self.terms - other.terms, self.counts)


def _error_of_sum(terms: Floats, counts: Floats) -> float:
    size, squares = counts.sum(), counts @ (terms - np.average(terms, weights=counts)) ** 2
    return math.sqrt(squares * size / (size - 1)) if size > 1 else math.nan


@dataclass(frozen=True)
class Criterion:
    name: str
    verb: Callable[..., xr.DataTree]
    options: dict[str, Any]

    @classmethod
    def of(cls, name: Any, options: Any) -> "Criterion":
        methods, options = METHODS[one_of("criterion", name, METHODS)], options or {}
        verb: Callable[..., xr.DataTree] = fit if methods else sample
        if not isinstance(options, Mapping):
            raise TypeError(f"`fit_options` must be a dict of arguments for `{verb.__name__}`.")
        if own := [key for key in options if key in _SET_BY_SELECT]:
            raise ValueError(f"`fit_options` holds {quoted(own)}, which `select` sets itself.")
        if name == "evidence" and (unknown := set(options) - set(_FOR_EVIDENCE)):
            raise ValueError(
                f"For the criterion 'evidence', `fit_options` may hold {quoted(_FOR_EVIDENCE)}, "
                f"and not {quoted(sorted(unknown))}."
            )
        if methods:
            options = {"method": methods[0], "log_likelihood": False, **options}
            if options["method"] not in methods:
                raise ValueError(
                    f"The criterion {name!r} takes the method {quoted(methods)}, not "
                    f"{options['method']!r}."
                )
        return cls(name, verb, dict(options))

    def suited_to(self, family: Family, given: Any) -> "Criterion":
        """An autoencoder has no maximum likelihood, and its ELBO charges nothing for weights."""
        if self.name == "icl" and not isinstance(family, Classifying):
            raise ValueError(
                f'The criterion "icl" is for mixtures. For `{family.name}`, use "bic".'
            )
        if not isinstance(family, AmortisedFamily) or self.name in ("loo", "evidence"):
            return self
        if self.name != "heldout":
            raise ValueError(
                f"The criterion {self.name!r} cannot compare models of `{family.name}`. Use "
                'criterion="heldout", or for small models "loo".'
            )
        return self.of(self.name, {"method": "vb", **(given or {})})

    def run(self, model: pm.Model, rng: Generator, **more: Any) -> xr.DataTree:
        return self.verb(model, **self.options | more, random_seed=rng, progressbar=False)

    def fit(self, candidate: Candidate, rng: Generator) -> None:
        if self.name == "evidence":
            found = log_evidence(
                candidate.model, **self.options, random_seed=rng, progressbar=False
            )
            doubts = [finding.text for finding in found.findings if finding.is_problem]
            candidate.result, candidate.converged = found.result, not doubts
            candidate.problems += doubts + json.loads(found.result["diagnostics"].attrs["problems"])
            found.result.attrs |= {"log_evidence": found.value, "log_evidence_se": found.error}
            return
        more = {"log_likelihood": True} if self.name == "loo" else {}
        candidate.result = result = self.run(candidate.model, rng, **more)
        report = diagnose(result, warn=False)
        # Nearly every q is too narrow for intervals, which says nothing against its score.
        candidate.problems += [text for text in report.problems if "Pareto k" not in text]
        if "fit" in result.children:
            candidate.converged = bool(result["fit"]["converged"])
        else:
            enough = min(report.min_ess_bulk, report.min_ess_tail) >= convergence.LEAST_ESS
            candidate.converged = enough and report.max_rhat < convergence.MOST_RHAT

    def score(
        self, candidate: Candidate, scored: NDArray[np.bool_], folds: list[Fold], rng: Generator
    ) -> Score:
        """`scored` (N) marks the rows that count, which are the same for every candidate."""
        assert candidate.result is not None
        if self.name in LOWER_IS_BETTER:
            score = _bic(candidate.result, candidate.family, scored)
        elif self.name == "heldout":
            score = self._held_out(candidate, scored, folds, rng)
        elif self.name == "loo":
            score = _loo(candidate, candidate.result, scored)
        elif self.name == "evidence":
            score = Score(*(candidate.result.attrs[n] for n in ("log_evidence", "log_evidence_se")))
        else:
            record = candidate.result["fit"]
            score = Score(record["elbo"].item(), record["elbo_se"].item() or math.nan)
        if not math.isfinite(score.value):
            raise ValueError(f"Its score is {score.value}: it gives some row no density.")
        score = _with_entropy(score, candidate.result, self.name in LOWER_IS_BETTER)
        return score._replace(value=score.icl) if self.name == "icl" else score

    def _held_out(
        self, candidate: Candidate, scored: NDArray[np.bool_], folds: list[Fold], rng: Generator
    ) -> Score:
        terms, counts = [], []
        for number, fold in enumerate(folds, 1):
            try:
                model = model_of_part(candidate, fold.fitted)
                result = self.run(model, rng, compute_convergence_checks=False)
            except ValueError as error:
                raise ValueError(f"In fold {number} of {len(folds)}: {error}") from error
            if not result["fit"]["converged"]:
                candidate.converged = False
                reason = result.attrs["stop_reason"]
                candidate.problems.append(f"The fit of fold {number} has not converged: {reason}.")
            rows = scored & (fold.scored > 0)
            terms.append(_densities(result, candidate.family)[rows])
            counts.append(fold.scored[rows])
        return Score.summing(np.concatenate(terms), np.concatenate(counts))


def _with_entropy(score: Score, result: xr.DataTree, is_bic: bool) -> Score:
    """ICL is BIC plus twice the entropy of the rows' classes (Biernacki and others, 2000)."""
    family = stored_family(result)
    if not isinstance(family, Classifying) or result.attrs["latents_depend_on_added_terms"]:
        return score
    total = family.label_entropy(stored_parameters(result, family))
    most = family.table.total_weight * math.log(family.options["n_components"])
    entropy = 1 - total / most if most else 1.0
    return score._replace(entropy=entropy, icl=score.value + 2 * total if is_bic else math.nan)


def _densities(result: xr.DataTree, whole: Family) -> Floats:
    family = stored_family(result)
    parameters = stored_parameters(result, family)
    return family.with_rows_of(whole).predictive_density(parameters, False).values


def _bic(result: xr.DataTree, family: Family, scored: NDArray[np.bool_]) -> Score:
    record, table = result["fit"], family.table
    if np.array_equal(scored, table.informative):
        return Score(record["bic"].item(), log_likelihood=record["log_likelihood"].item())
    weights = table.weights[scored]
    logp = float(weights @ _densities(result, family)[scored])
    penalty = record["n_parameters"].item() * math.log(weights.sum())
    return Score(penalty - 2 * logp, log_likelihood=logp)


def _loo(candidate: Candidate, result: xr.DataTree, scored: NDArray[np.bool_]) -> Score:
    """A row of weight w stands for w rows, of which one is left out."""
    from arviz_stats import loo  # slow to import

    from pplatent._pymc.arviz import relative_efficiency

    table = candidate.family.table
    weights = table.weights[scored]
    stored = result["log_likelihood"].dataset[OBSERVED].values[..., scored[table.informative]]
    pointwise = xr.Dataset({OBSERVED: ((*SAMPLE_DIMS, "row"), stored / np.maximum(weights, 1))})
    tree = xr.DataTree.from_dict({"posterior": result["posterior"], "log_likelihood": pointwise})
    with thread_filter("ignore", "Estimated shape parameter"):
        found = loo(tree, pointwise=True, reff=relative_efficiency(result["posterior"].dataset))
    if doubtful := int((found.pareto_k > found.good_k).sum()):
        candidate.problems.append(
            f"LOO is unreliable for {doubtful} row{'s' * (doubtful > 1)}, with a Pareto k above "
            f'{found.good_k:.2f}. Use criterion="heldout", and look for outliers.'
        )
    return Score.summing(found.elpd_i.values / np.minimum(weights, 1), weights)
