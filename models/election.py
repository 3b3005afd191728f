"""Find the kinds of voter in a survey, and how party predicts them.

Writes two plots to output/. Data: the American National Election Study of 2000; see
`ppl.datasets.election`.
"""

from pathlib import Path

import pplatent as ppl

voters = ppl.datasets.election().dropna(subset="party")
result = ppl.sample(ppl.mixture(voters, 3, covariates="party"), random_seed=1)
print(ppl.diagnose(result))

profiles = ppl.profiles(result).xs("mean", axis=1, level="statistic")
print(f"\n{profiles.loc[['component size', 'gore_moral', 'bush_moral']].round(2)}")
print(f"\nFor each step towards the Republicans:\n{ppl.odds_ratios(result).round(2)}")
print(
    f"\nWhat three classes leave unexplained:\n{ppl.bivariate_residuals(result).head(3).round(1)}"
)

output = Path("output")
output.mkdir(exist_ok=True)
ppl.plots.profiles(result)[0].figure.savefig(output / "election_profiles.png", dpi=150)
ppl.plots.membership(result).figure.savefig(output / "election_membership.png", dpi=150)
print(f"\nWrote election_profiles.png and election_membership.png to {output}/")
