"""Backtests on real series beside statsmodels, and `impact` with no known intervention.

Run it as ``python -m benchmarks.real.forecasts``. Every series gets one model: a slope, and a
season with all its harmonics if it has steps within a year. A positive series is taken in logs.
"""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm
from statsmodels.tsa.exponential_smoothing.ets import ETSModel
from statsmodels.tsa.statespace.structural import UnobservedComponents

import pplatent as ppl
from benchmarks.measure import Row, markdown
from benchmarks.real.tables import dated_series

HORIZON, ORIGINS = 4, 5
RUN: dict[str, Any] = {"random_seed": 1, "progressbar": False, "cores": 1, "draws": 500}


def _components(past: pd.Series, period: int) -> tuple[Any, Any]:
    seasons = [{"period": period, "harmonics": period // 2}] if period > 1 else None
    model = UnobservedComponents(past, "lltrend", freq_seasonal=seasons, use_exact_diffuse=True)
    ahead = model.fit(disp=False).get_forecast(HORIZON)
    return ahead.predicted_mean, ahead.se_mean


def _smoothing(past: pd.Series, period: int) -> tuple[Any, Any]:
    season = {"seasonal": "add", "seasonal_periods": period} if period > 1 else {}
    fitted = ETSModel(past, trend="add", **season).fit(disp=False)
    ahead = fitted.get_prediction(len(past), len(past) + HORIZON - 1)
    return ahead.predicted_mean, np.sqrt(ahead.var_pred_mean)


def _scores(peer: Any, series: pd.Series, period: int) -> tuple[float, float]:
    """The CRPS and the coverage, from the same origins. The peers get a series of unit spread."""
    unit, scores = series.diff().std(), []
    for end in len(series) - HORIZON * np.arange(1, ORIGINS + 1):
        mean, sd = (unit * np.asarray(part) for part in peer(series[:end] / unit, period))
        z = (series.to_numpy()[end : end + HORIZON] - mean) / sd
        crps = sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
        scores.append([crps.mean(), (np.abs(z) < norm.ppf(0.945)).mean()])
    score, coverage = np.mean(scores, axis=0)
    return score, coverage


def rows(development: bool) -> Iterator[Row]:
    for name, kind, values in dated_series(development):
        series, period = values.iloc[:, 0], int(kind)
        series = np.log(series) if series.min() > 0 else series
        model = ppl.structural(series, "slope", {period: period // 2} if period > 1 else None)
        ours = ppl.backtest(model, HORIZON, ORIGINS, **RUN).mean()
        row: Row = {"Series": name, "Steps": len(series), "Coverage": ours["coverage"]}
        for label, peer in {"UC": _components, "ETS": _smoothing}.items():
            score, row[f"{label} coverage"] = _scores(peer, series, period)
            row[f"CRPS / {label}"] = ours["crps"] / score
        alarms = 0
        for end in len(series), len(series) - 8, len(series) - 16:
            past = ppl.structural(
                series[:end], "slope", {period: period // 2} if period > 1 else None
            )
            alarms += "excludes" in ppl.impact(past, end - 8, **RUN).attrs["summary"]
        yield row | {"Impacts found": alarms / 3}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--development", action="store_true", help="the series used for tuning")
    warnings.simplefilter("ignore")
    found = list(rows(parser.parse_args().development))
    print("\n".join(markdown(found)))
    table = pd.DataFrame(found).drop(columns=["Series", "Steps"])
    ratios = table.filter(like="CRPS")
    print(
        f"\nMeans over {len(table)} series:\n{table.drop(columns=ratios.columns).mean().round(3)}"
    )
    print(f"Geometric means:\n{np.exp(np.log(ratios).mean()).round(3)}")


if __name__ == "__main__":
    main()
