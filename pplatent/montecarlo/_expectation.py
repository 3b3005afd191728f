"""Averages of draws, with standard errors that allow for how the draws were made."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from pplatent._arguments import whole_number
from pplatent._findings import Finding, problem
from pplatent._numerics.arrays import Floats
from pplatent._numerics.tails import MOST_PARETO_K, tail_shape
from pplatent._results.convergence import MOST_RHAT
from pplatent.montecarlo._densities import Vectorised, check_function
from pplatent.montecarlo._draws import Draws, Judged, announced
from pplatent.montecarlo._weights import weigh

# The tail is examined once a single draw supplies this share of the variance.
_DOMINANT = 0.05
_FEWEST_TO_EXAMINE = 500
_FEWEST_IN_A_CHAIN = 8


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate(Judged):
    """An average. Each field is a float, or an array in the shape of one draw's value.

    `ess` is the number of independent draws from the target that would give the same error.
    """

    value: Any
    standard_error: Any
    ess: Any

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        value = np.array2string(np.asarray(self.value), precision=6)
        error = np.array2string(
            np.asarray(self.standard_error), formatter={"float_kind": "{:.2g}".format}
        )
        return "\n".join([f"{value} ± {error}", *self._remarks()])


def expectation(
    draws: Any,
    function: Vectorised | None = None,
    *,
    log_weights: Any = None,
    chains: int | None = None,
) -> Estimate:
    """Estimate the mean of `function` under the target, with its Monte Carlo standard error.

    Parameters
    ----------
    draws
        What a sampler returned, which knows how it was drawn; a DataArray with the dimensions
        `chain` and `draw`; or an array, or a dict of arrays, with draws along the first axis.
    function
        Takes all the samples at once, and gives a value or an array for each. By default, the
        samples themselves are averaged.
    log_weights, chains
        For arrays, which otherwise count as independent: their importance weights, or the number
        of Markov chains that lie end to end in them.

    Notes
    -----
    It repeats the warnings of its draws. It also warns if one draw dominates and the terms' Pareto
    k is above 0.7, as when the mean does not exist.
    """
    findings: list[Finding] = []
    origins, samples = None, draws
    is_labelled = {"chain", "draw"} <= set(getattr(draws, "dims", ()))
    if (isinstance(draws, Draws) or is_labelled) and not (log_weights is None and chains is None):
        raise TypeError("These `draws` say how they were made. Drop `log_weights` and `chains`.")
    if isinstance(draws, Draws):
        samples, log_weights, chains = draws.samples, draws.log_weights, draws.chains
        origins, findings = draws._origins, list(draws._findings)
    elif hasattr(draws, "data_vars"):
        raise TypeError("Give `draws` one variable, such as result['posterior']['name'].")
    elif is_labelled:
        by_chain = draws.transpose("chain", "draw", ...).values
        samples, chains = by_chain.reshape(-1, *by_chain.shape[2:]), len(by_chain)
    elif log_weights is not None and chains is not None:
        raise TypeError("Give `log_weights` or `chains`, not both.")
    values = _values(samples, function)
    shape, values = values.shape[1:], values.reshape(len(values), -1)
    weights = np.full(len(values), 1 / len(values))
    if origins is not None:  # the copies of a candidate are one draw of greater weight
        _, first, counts = np.unique(origins, return_index=True, return_counts=True)
        values, weights = values[first], counts / len(origins)
    elif log_weights is not None:
        log_weights = _read_log_weights(log_weights, len(values))
        if not isinstance(draws, Draws):
            findings += weigh(log_weights, "Draw from a closer proposal.")[1]
        weights = softmax(log_weights)
        values, weights = values[weights > 0], weights[weights > 0]
    if not (finite := np.isfinite(values).all(axis=1)).all():
        raise ValueError(
            f"The value to average is NaN or infinite for {np.count_nonzero(~finite):,} of the "
            "draws. Check `function` over the whole range of the samples."
        )
    mean = weights @ values
    deviations = values - mean
    terms = weights[:, None] * deviations
    variance, shares = (terms * deviations).sum(axis=0), weights @ weights
    with np.errstate(all="ignore"):
        # The delta method for a ratio of sums; with equal weights it is the usual s^2 / n.
        squared_error = (terms**2).sum(axis=0) / (1 - shares)
        if chains is not None:
            by_chain = _by_chain(deviations, whole_number("chains", chains))
            squared_error = squared_error * _autocorrelation_times(by_chain)
            findings += [] if isinstance(draws, Draws) else _disagreement(by_chain)
        ess = variance / (1 - shares) / squared_error
    value, error, ess = (x.reshape(shape)[()] for x in (mean, np.sqrt(squared_error), ess))
    findings += _heavy_tails(terms)
    return Estimate(value=value, standard_error=error, ess=ess, _findings=announced(findings))


def _values(samples: Any, function: Vectorised | None) -> Floats:
    if callable(samples):
        raise TypeError("The draws come first: call expectation(draws, function).")
    if isinstance(samples, dict):
        if function is None:
            raise TypeError(
                "These draws hold several variables, so give a `function` of their dict, such as "
                f"lambda s: s[{next(iter(samples))!r}]."
            )
        samples = {name: np.array(part) for name, part in samples.items()}
        count = len(next(iter(samples.values())))
    else:
        samples = np.array(samples, ndmin=1)
        count = len(samples)
    if count < 2:
        raise ValueError(f"A standard error needs at least 2 draws, and there are {count}.")
    if function is not None:
        check_function("function", function)
        with np.errstate(all="ignore"):  # a draw of zero weight may lie outside its domain
            samples = function(samples)
    values = np.asarray(samples, np.float64)
    if values.shape[:1] != (count,):
        raise ValueError(
            f"`function` must give a value for each of the {count:,} draws along its first axis, "
            f"but gave the shape {values.shape}. Index a coordinate as x[:, 0]."
        )
    return values


def _read_log_weights(given: Any, count: int) -> Floats:
    log_weights = np.asarray(given, np.float64)
    if log_weights.shape != (count,):
        raise ValueError(f"`log_weights` must have the shape {(count,)}, not {log_weights.shape}.")
    if not math.isfinite(log_weights.max()):
        raise ValueError("`log_weights` must be finite or -inf, and at least one must be finite.")
    return log_weights


def _by_chain(values: Floats, chains: int) -> Floats:
    """(entry, chain, draw)."""
    if len(values) % chains or len(values) < _FEWEST_IN_A_CHAIN * chains:
        raise ValueError(
            f"{len(values):,} draws do not make {chains} `chains` of equal length, with at least "
            f"{_FEWEST_IN_A_CHAIN} draws in each."
        )
    spread = np.ptp(values, axis=0)  # ArviZ takes a tiny range for a constant
    return (values / np.where(spread > 0, spread, 1)).T.reshape(values.shape[1], chains, -1)


def _autocorrelation_times(by_chain: Floats) -> Floats:
    from pplatent._pymc.arviz import array_stats  # slow to import

    times: Floats = by_chain[0].size / array_stats.ess(by_chain, method="mean")
    return times


def _disagreement(by_chain: Floats) -> list[Finding]:
    from pplatent._pymc.arviz import array_stats

    if by_chain.shape[1] == 1:
        by_chain = by_chain[..., : by_chain.shape[2] // 2 * 2].reshape(len(by_chain), 2, -1)
    r_hat = np.nan_to_num(array_stats.rhat(by_chain)).max()
    text = f"The chains disagree about this value: R-hat is {r_hat:.3f}. Run them for longer."
    return [problem(text)] if r_hat >= MOST_RHAT else []


def _heavy_tails(terms: Floats) -> list[Finding]:
    squares = terms**2
    dominance = squares.max(axis=0) / np.maximum(squares.sum(axis=0), 1e-300)
    if len(terms) < _FEWEST_TO_EXAMINE or dominance.max() < _DOMINANT:
        return []
    pareto_k = tail_shape(np.abs(terms[:, dominance.argmax()]))
    if pareto_k <= MOST_PARETO_K:
        return []
    return [
        problem(
            f"One draw supplies {dominance.max():.0%} of this estimate's variance, and the terms' "
            f"Pareto k is {pareto_k:.2f}. The mean may not exist, or may rest on rare draws: "
            "do not trust the standard error. Draw more, or average a bounded function."
        )
    ]
