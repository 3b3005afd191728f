"""A structural series as a sum of Gaussian processes, each by its covariance, with no states."""

import numpy as np
from scipy import signal

_TERMS = 3000


def _walks(length, start, variance):
    """Of a random walk."""
    steps = np.arange(length, dtype=np.longdouble)
    return start + variance * np.minimum.outer(steps, steps)


def covariances(values, length, starts, trend="level", seasonal=None, drifting=None):
    """By part, for one draw's `values`. `starts` has the initial variance of each wide state."""
    lags, found = np.abs(np.subtract.outer(*[np.arange(length)] * 2)), {}
    if trend not in (None, "constant"):
        found["trend"] = _walks(length, starts["level"], values.get("level_variance", 0.0))
    if "slope_variance" in values:
        variance, sums = values["slope_variance"], np.tri(length, k=-1)
        if "slope_damping" in values:
            slopes = variance * values["slope_damping"] ** lags / (1 - values["slope_damping"] ** 2)
        else:
            slopes = _walks(length, starts["slope"], variance)
        found["trend"] = found["trend"] + sums @ slopes @ sums.T
    for (period, count), variance in zip(
        (seasonal or {}).items(), values.get("seasonal_variance", ())
    ):
        waves = sum(np.cos(2 * np.pi * j * lags / period) for j in range(1, count + 1))
        name = f"seasonal_{period:g}"
        found[name] = _walks(length, starts[f"{name}_1"], variance) * waves
    if "cycle_period" in values:
        damping, wave = values["cycle_damping"], np.cos(2 * np.pi * lags / values["cycle_period"])
        found["cycle"] = values["cycle_variance"] / (1 - damping**2) * damping**lags * wave
    if "arma_variance" in values:
        filters = np.r_[1, values.get("ma", [])], np.r_[1, -np.array(values.get("ar", []))]
        response = signal.lfilter(*filters, np.eye(1, _TERMS)[0])
        products = np.array([response[lag:] @ response[: _TERMS - lag] for lag in range(length)])
        found["arma"] = values["arma_variance"] * products[lags]
    for (name, x), variance in zip(
        (drifting or {}).items(), values.get("coefficient_variance", ())
    ):
        found[name] = np.outer(x, x) * _walks(length, starts[f"coefficient_{name}"], variance)
    return found


def condition(parts, noise, deviations):
    """The log-likelihood, and each part's mean and covariance given the observed `deviations`.

    It is Gaussian elimination in long doubles, since a wide start leaves doubles few digits.
    """
    length, size = len(deviations), len(deviations) * len(parts)
    whole = np.tile(np.eye(length, dtype=np.longdouble), len(parts))
    maps, cov = np.r_[np.eye(size), whole], np.zeros((size, size), np.longdouble)
    for k, own in enumerate(parts.values()):
        cov[k * length : (k + 1) * length, k * length : (k + 1) * length] = own
    cov, mean, logp = maps @ cov @ maps.T, np.zeros(size + length, np.longdouble), 0.0
    for t in np.flatnonzero(~np.isnan(deviations)):
        error, variance = deviations[t] - mean[size + t], cov[size + t, size + t] + noise
        logp -= (np.log(2 * np.pi * variance) + error**2 / variance) / 2
        mean += cov[size + t] * error / variance
        cov -= np.outer(cov[size + t], cov[size + t]) / variance
    spans = {name: slice(k * length, (k + 1) * length) for k, name in enumerate([*parts, "all"])}
    given = {
        name: (mean[at].astype(float), cov[at, at].astype(float)) for name, at in spans.items()
    }
    return float(logp), given
