"""Fits by optimisation: maximum likelihood, the posterior mode and variational Bayes."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import Seed, number_between, one_of, quoted, whole_number, within_memory
from pplatent._blocks.parameter import Goal
from pplatent._findings import note
from pplatent._fit.autoencoder import by_training, training_options
from pplatent._fit.gaussian import MOST_STEPS, by_gaussian
from pplatent._fit.mean_field import by_coordinate_ascent
from pplatent._fit.methods import METHODS, NO_MODE, chosen_because, is_at_a_pole, method_for
from pplatent._fit.outcome import Outcome, fitted_result
from pplatent._mcmc.driver import single_threaded_blas
from pplatent._mcmc.sampler import check_differentiable
from pplatent._model.capabilities import Degenerate, MeanField
from pplatent._model.family import Draws
from pplatent._model.symmetry import Symmetric
from pplatent._optimise.quasi_newton import maximise
from pplatent._optimise.search import Search
from pplatent._optimise.squarem import Stop
from pplatent._progress import Progress
from pplatent._results.rounding import collapse_advice
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

MOST_PASSES = 2000
AGREEING_RUNS = 4


def fit(
    model: pm.Model,
    method: Literal["auto", "em", "map", "vb"] = "auto",
    *,
    n_init: int | None = None,
    max_iter: int | None = None,
    tol: float = 1e-10,
    draws: int = 1000,
    random_seed: Seed = None,
    progressbar: bool = True,
    log_likelihood: bool | None = None,
    compute_convergence_checks: bool = True,
    **options: Any,
) -> xr.DataTree:
    """Maximise the likelihood ("em"), the posterior density ("map") or the ELBO ("vb").

    "auto" is "em", unless you gave priors, added terms or fixed a variable. It is then "map", or
    "vb" if the density has no finite mode. It is also "vb" for `sparse=True`, and where nothing
    else applies, as for `neural_latent`. The result's attribute `method` says which ran.

    "em" ignores priors, with a note, and refuses a model with added terms. "map" maximises the
    density of the reported variables, with no Jacobian, for the model as it stands; only the
    default priors of factor models and ICA are taken on the log of their scales. "vb" approximates
    the posterior: by coordinate ascent for most mixtures and factor models, and otherwise by
    one Gaussian, which importance resampling corrects where it can. For `neural_latent` it trains a
    variational autoencoder, which gives one set of weights.

    Parameters
    ----------
    n_init
        The number of starts for one run of the search. By default, runs of starts and moves go on
        until several agree on the best maximum: up to about 1,500 climbs on a small table.
        On a long table the starts are compared on a sample of the rows.
    max_iter
        The most iterations for any one start: by default 2,000, or 100 for a Gaussian q.
    tol
        Stop when a cycle of up to three passes gains no more than this for each row.
    draws, log_likelihood
        For "vb": how many draws to take from q, and whether to store their pointwise
        log-likelihood, as in `sample`.
    compute_convergence_checks
        Whether to run `diagnose`, which warns about each problem.
    **options
        For the autoencoder: `batch_size` (128), `learning_rate` (0.01) and `validation_fraction`,
        the share of rows that tell it when to stop (0.1, or 0 with no hidden layer). It makes two
        starts by default, counts `max_iter` in epochs, and has no use for `tol` or `draws`.

    Returns
    -------
    xarray.DataTree
        `posterior` holds one draw, or the draws from q. The group `fit` has `objective` by
        iteration, `log_likelihood`, `converged`, `n_parameters` and `bic`; for "vb" also `elbo` and
        `pareto_k`; and the attribute `stop_reason`.

    Notes
    -----
    The search ends when four runs agree on the best maximum, or eight if others are close, or
    sooner if every climb agrees. For "vb", `log_likelihood` and `bic` are taken at the centre of q,
    and `log_ratio` holds the importance ratios, as few as 200. Where q is one Gaussian, its draws
    are resampled by those ratios if their Pareto k is at most 0.7 and their effective number at
    least 200; `elbo` is that of the uncorrected q. A `mixture` with a parameter that is not
    conjugate gets mean field only if it is sparse or its rows are not in memory. Such a parameter
    then has Laplace's approximation, which makes the ELBO approximate.
    """
    one_of("method", method, METHODS)
    n_init = None if n_init is None else whole_number("n_init", n_init)
    max_iter = None if max_iter is None else whole_number("max_iter", max_iter)
    tol, draws = number_between("tol", tol, 0, np.inf, True), whole_number("draws", draws)
    rng = np.random.default_rng(random_seed)
    fitter = _Fitter(n_init, max_iter, tol, draws, options, rng, progressbar)
    target = Target(model, allow_no_free_variables=method != "vb")
    chosen, notes = method_for(target.reading, method)
    with single_threaded_blas():
        best = fitter.run(target, chosen)
        if (method, chosen) == ("auto", "map") and is_at_a_pole(target, best.centre):
            chosen, notes = "vb", [chosen_because("vb", NO_MODE)]
            best = fitter.run(target := Target(model), chosen)
        best.findings = notes + best.findings
        return fitted_result(target, chosen, best, rng, log_likelihood, compute_convergence_checks)


@dataclass(frozen=True)
class _Fitter:
    n_init: int | None
    max_iter: int | None
    tol: float
    draws: int
    options: dict[str, Any]
    rng: Generator
    progressbar: bool

    def run(self, target: Target, method: str) -> Outcome:
        family, n_init, draws, rng = target.marginal, self.n_init, self.draws, self.rng
        approximation = None
        if method == "vb":
            Degenerate.of(family).check_posterior()
            own = MeanField.of(family)
            if target.uses_family_density and own.needs_mean_field:
                approximation = own.approximation()
            target.choose_coordinates(identified=not approximation, roots=not approximation)
        training = training_options(target, method, n_init, self.max_iter, self.options)
        if training is None:
            _check_fittable(target, method, draws, approximation is not None)
        tolerance = self.tol * (family.table.total_weight if family else 1)
        passes = self.max_iter or MOST_PASSES
        with Progress("Fitting", self.progressbar) as progress:
            if not target.model.free_RVs:
                best = _known(target)
            elif training is not None:
                best = by_training(target, training, rng, progress)
            elif approximation is not None:
                best = by_coordinate_ascent(
                    target, approximation, n_init, draws, tolerance, passes, rng, progress
                )
            elif method == "vb":
                search = ModeSearch(target, rng, self.progressbar, n_init=n_init)
                best = by_gaussian(
                    target, search, draws, self.max_iter or MOST_STEPS, rng, progress
                )
            elif method == "em" or target.uses_family_density:
                best = by_em(target, method, n_init, tolerance, passes, rng, progress)
            else:
                best = _by_gradient(target, ModeSearch(target, rng, self.progressbar), passes)
        return best


def _check_fittable(target: Target, method: str, draws: int, is_mean_field: bool) -> None:
    reading = target.reading
    if method == "vb":
        within_memory(f"{draws:,} draws", draws * target.values_in_a_draw, "Ask for fewer `draws`.")
        if not is_mean_field:
            target.check_density("`fit` with a Gaussian q")
            check_differentiable(target, tuple(target.space.layout.shapes), "Variational Bayes")
        return
    if reading is None:
        raise ValueError(
            "EM and MAP need a factory's model with its likelihood unchanged. For any other, use "
            '`sample`, fit(model, "vb") or PyMC\'s `find_MAP`.'
        )
    target.check_density("`fit`")
    if method == "em" and (changes := [*reading.added, *reading.fixed, *reading.derived]):
        raise ValueError(
            "EM maximises the family's likelihood alone, so it cannot honour "
            f'{quoted(changes)}. Use fit(model, "map") or `sample`.'
        )
    if method == "map" and not target.uses_family_density and target.model.free_RVs:
        check_differentiable(target, tuple(target.space.layout.shapes), "MAP for a changed model")


def _known(target: Target) -> Outcome:
    assert target.reading is not None
    family, fixed = target.reading.family, target.reading.fixed
    logp = family.log_likelihood(family.layout.join(fixed))
    values: Draws = {name: value[None].copy() for name, value in fixed.items()}
    return Outcome(values, values, [logp], Stop.CONVERGED, 0, "nothing to learn", [])


def by_em(
    target: Target,
    method: str,
    n_init: int | None,
    tolerance: float,
    max_iter: int,
    rng: Generator,
    progress: Progress,
) -> Outcome:
    family = target.marginal
    assert family is not None
    goal = Goal.LIKELIHOOD if method == "em" else Goal.POSTERIOR
    objective = family.objective(goal)
    search = Search(objective, tolerance, max_iter, progress, agreeing_runs=AGREEING_RUNS)
    search.run(n_init, rng)
    advice = collapse_advice(family, search)
    if not search.maxima:
        raise ValueError(
            f"All {search.n_starts} starts collapsed: {Degenerate.of(family).collapse}.{advice}"
        )
    best = search.maxima[0]
    own = Symmetric.of(family)
    if not own.likelihood_is_symmetric or (method == "map" and not own.prior_is_symmetric):
        best = search.best_of(best, target.relabelled)
    findings = []
    if search.n_collapsed:
        count = f"{search.n_collapsed} of {search.n_starts} starts"
        findings.append(note(f"{count} collapsed and were discarded.{advice}"))
    assert best.stop is not None
    values = family.layout.split(best.position[None])
    algorithm = search.objective.algorithm
    return Outcome(values, values, best.history, best.stop, search.n_starts, algorithm, findings)


def _by_gradient(target: Target, search: ModeSearch, max_iter: int) -> Outcome:
    space = target.space
    assert isinstance(space, ModelSpace)
    density, found = space.map_objective(), []
    starts = [mode.position for mode in search.modes] or [search.centre]
    for start in starts:
        history = [density(start, np.empty_like(start))]
        outcome = maximise(density, start, max_iter, history=history)
        stop = {0: Stop.CONVERGED, 1: Stop.MAX_ITER}.get(outcome.status, Stop.STALLED)
        values = space.to_values(outcome.x[None])
        found.append(Outcome(values, values, history, stop, len(starts), "L-BFGS", []))
    return max(found, key=lambda maximum: maximum.history[-1])
