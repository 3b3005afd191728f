"""Find the quiet and the restless years in a century of major earthquakes, and forecast the next.

Writes three plots to output/. Data: the US Geological Survey; Zucchini and MacDonald (2009).
"""

from pathlib import Path

import matplotlib.pyplot as plt

import pplatent as ppl

counts = ppl.datasets.earthquakes()
sizes = ppl.select(ppl.hidden_markov, counts, range(1, 5), likelihood="poisson", random_seed=1)
print(sizes[["bic", "difference", "ok"]].round(1))

result = ppl.sample(ppl.hidden_markov(counts, 3, "poisson"), random_seed=1)
tables = ppl.profiles(result).round(2), ppl.regimes(result).round(2)
print(*tables, ppl.diagnose(result, warn=False), sep="\n\n")

output = Path("output")
output.mkdir(exist_ok=True)
for plot, arguments in {
    ppl.plots.regimes: [result],
    ppl.plots.transitions: [result],
    ppl.plots.forecast: [result, 15],
}.items():
    plot(*arguments)
    plt.savefig(output / f"earthquakes_{plot.__name__}.png", dpi=150)
print(f"\nWrote three plots to {output}/")
