"""Explore 25 personality items, confirm their five factors as ordinal, and compare two schools.

Writes the tables and three plots to output/.
Data: the SAPA project (Revelle), with items from the IPIP (Goldberg); Holzinger and Swineford.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import pplatent as ppl

output = Path("output")
output.mkdir(exist_ok=True)

# One half of the rows suggests the model, and the other tests it.
answers = ppl.datasets.bfi()
explored = ppl.fit(ppl.factor_analysis(answers.iloc[::2], 5, "oblimin"), random_seed=1)
print(ppl.factor_table(explored, sort=True, cutoff=0.3))
ppl.plots.scree(explored).figure.savefig(output / "personality_scree.png", dpi=150)

traits = {
    "agreeable": ["A2", "A1", "A3", "A4", "A5"],
    "conscientious": ["C1", "C2", "C3", "C4", "C5"],
    "extravert": ["E3", "E1", "E2", "E4", "E5"],
    "neurotic": ["N1", "N2", "N3", "N4", "N5"],
    "open": ["O1", "O2", "O3", "O4", "O5"],
}
model = ppl.confirmatory_factor(answers.iloc[1::2], traits, likelihood="ordinal")
result = ppl.sample(model, random_seed=1)
parts = [ppl.factor_table(result), ppl.fit_indices(result).round(3), ppl.diagnose(result)]
ppl.plots.path_diagram(result).figure.savefig(output / "personality_paths.png", dpi=150)
ppl.plots.information(result, component="neurotic")
plt.savefig(output / "personality_information.png", dpi=150)

pupils = ppl.datasets.holzinger(schools=True)
abilities = {
    "visual": ["x1", "x2", "x3"],
    "textual": ["x4", "x5", "x6"],
    "speed": ["x7", "x8", "x9"],
}
indices = {}
for shared, name in enumerate(["configural", "metric", "scalar", "strict"]):
    equal = ["loadings", "intercept", "noise_variance"][:shared]
    model = ppl.confirmatory_factor(pupils, abilities, groups="school", equal=equal)
    indices[name] = ppl.fit_indices(ppl.fit(model, random_seed=1))
parts.append(pd.DataFrame(indices).T.round(3))

summary = "\n\n".join(map(str, parts))
(output / "personality.txt").write_text(summary, encoding="utf-8")
print(f"\n{summary}\n\nWrote the tables and three plots to {output}/")
