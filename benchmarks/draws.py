"""Judging draws, in the same way for pplatent and for the baselines."""

from collections.abc import Mapping

import arviz as az
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

MAX_R_HAT = 1.01
MIN_ESS = 400
FALSE_ALARM_RATE = 0.001


def flatten(posterior: Mapping[str, ArrayLike], names: list[str]) -> xr.Dataset:
    """Variables of shape (chain, draw, ...) as one, ``value``: (chain, draw, parameter).

    Entries that a model fixes at 0 or 1 are left out.
    """
    arrays = [np.asarray(posterior[name]) for name in names]
    values = np.concatenate([a.reshape(*a.shape[:2], -1) for a in arrays], axis=-1)
    is_fixed = (values == 0).all(axis=(0, 1)) | (np.abs(values - 1) < 1e-12).all(axis=(0, 1))
    return xr.Dataset({"value": (("chain", "draw", "parameter"), values[..., ~is_fixed])})


def smallest_ess(draws: xr.Dataset, method: str = "bulk") -> float:
    prob = (0.05, 0.95) if method == "tail" else None
    return float(np.min(az.ess(draws, method=method, prob=prob)["value"].values))


def largest_r_hat(draws: xr.Dataset) -> float:
    return float(np.max(az.rhat(draws)["value"].values))


def largest_gap(first: xr.Dataset, second: xr.Dataset) -> float:
    """The largest difference in a posterior mean or sd, in Monte Carlo standard errors."""
    gaps = []
    for method, statistic in [("mean", np.mean), ("sd", np.std)]:
        estimates = [statistic(d["value"].values, axis=(0, 1)) for d in (first, second)]
        errors = [az.mcse(d, method=method)["value"].values for d in (first, second)]
        gaps.append(np.abs(estimates[0] - estimates[1]) / np.hypot(*errors))
    return float(np.max(gaps))


def allowed_gap(draws: xr.Dataset) -> float:
    """The Bonferroni bound on `largest_gap` for two runs on the same posterior."""
    n_comparisons = 2 * draws.sizes["parameter"]
    return float(stats.norm.isf(FALSE_ALARM_RATE / (2 * n_comparisons)))
