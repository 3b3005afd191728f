"""Measure what Britain's seat belt law of February 1983 did for front-seat passengers.

The law left rear seats alone, so their casualties serve as a control. A backtest first checks the
model on the years before. Writes two plots to output/. Data: Harvey and Durbin (1986).
"""

from pathlib import Path

import matplotlib.pyplot as plt

import pplatent as ppl

casualties = ppl.datasets.seatbelts()
earlier = casualties.loc[:"1983-01"]

model = ppl.structural(earlier["front"], seasonal={12: 4}, exog=earlier["rear"])
scores = ppl.backtest(model, horizon=12, random_seed=1)
print(scores.round(2).to_string())

model = ppl.structural(casualties["front"], seasonal={12: 4}, exog=casualties["rear"])
effect = ppl.impact(model, "1983-02", random_seed=1)
print(f"\n{effect.attrs['summary']}")

output = Path("output")
output.mkdir(exist_ok=True)
ppl.plots.backtest(scores)
plt.savefig(output / "seatbelts_backtest.png", dpi=150)
ppl.plots.impact(effect)
plt.savefig(output / "seatbelts_impact.png", dpi=150)
print(f"\nWrote two plots to {output}/")
