"""Take four years of daily births apart into a level, a week and a year, and forecast a month.

Writes two plots to output/. Data: the US National Center for Health Statistics.
"""

from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import pandas as pd
from pandas.tseries.holiday import USFederalHolidayCalendar

import pplatent as ppl

births = ppl.datasets.births()
days = pd.date_range(births.index[0], periods=len(births) + 31)
holiday = pd.Series(days.isin(USFederalHolidayCalendar().holidays()), days, name="holiday")
model = ppl.structural(births, seasonal={7: 3, 365.25: 4}, exog=holiday)
result = ppl.sample(model, draws=500, log_likelihood=False, random_seed=1)
print(az.summary(result, round_to=2).to_string(), ppl.diagnose(result, warn=False), sep="\n\n")

january = ppl.forecast_draws(result, 31, exog=holiday, random_seed=1).sum(["time", "feature"])
low, high = january.quantile([0.055, 0.945]).values
print(
    f"\nBirths in January 1989: {january.mean():,.0f}, and with 89% from {low:,.0f} to {high:,.0f}"
)

output = Path("output")
output.mkdir(exist_ok=True)
ppl.plots.decomposition(result)
plt.savefig(output / "births_decomposition.png", dpi=150)
ppl.plots.forecast(result, 31, holiday)
plt.savefig(output / "births_forecast.png", dpi=150)
print(f"\nWrote two plots to {output}/")
