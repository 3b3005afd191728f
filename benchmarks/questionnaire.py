"""All of bfi as a confirmatory ordinal model: the default sampler beside nutpie.

Run it as ``python -m benchmarks.questionnaire``. The baseline has 14,000 factor scores to sample
and takes about half an hour, so its draws are kept in output/ for later runs.
"""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pplatent as ppl
from benchmarks import draws
from benchmarks.baselines.nuts import Sampler
from benchmarks.baselines.ordinal import Baseline
from benchmarks.measure import Row, print_table
from benchmarks.workloads import priors_of
from benchmarks.workloads.measurement import TRAITS

KEPT = Path("output/questionnaire.pickle")
VARIABLES = ["loadings", "thresholds", "factor_correlation"]
# A short warm-up favours the baseline.
BASELINE: dict[str, Any] = {"draws": 3500, "tune": 300, "chains": 4, "cores": 1, "seed": 1}


def rows() -> Iterator[Row]:
    model = ppl.confirmatory_factor(ppl.datasets.bfi(), TRAITS, likelihood="ordinal")
    if not KEPT.exists():
        priors = priors_of(ppl.fit(model, "map", random_seed=0, progressbar=False))
        found = Sampler(Baseline(ppl.datasets.bfi(), priors)).sample(**BASELINE)
        KEPT.parent.mkdir(exist_ok=True)
        KEPT.write_bytes(pickle.dumps(found))
    posterior, seconds = pickle.loads(KEPT.read_bytes())
    theirs = draws.flatten(posterior, VARIABLES)
    speed = draws.smallest_ess(theirs) / seconds

    def row(name: str, drawn: Any, seconds: float, **more: Any) -> Row:
        ess, r_hat = draws.smallest_ess(drawn), f"{draws.largest_r_hat(drawn):.3f}"
        measured = {"CPU s": seconds, "ESS": ess, "R-hat": r_hat, "Ratio": ess / seconds / speed}
        return {"Run": name} | measured | {"Wall s": "", "Gap": ""} | more

    yield row("nutpie", theirs, seconds)
    for seed in 1, 2, 3:
        result = ppl.sample(model, random_seed=seed, progressbar=False)
        ours, attrs = draws.flatten(result["posterior"], VARIABLES), result.attrs
        gap = f"{draws.largest_gap(ours, theirs):.1f} of {draws.allowed_gap(ours):.1f}"
        more = {"Wall s": attrs["sampling_time"], "Gap": gap}
        yield row(f"default, seed {seed}", ours, attrs["sampling_cpu_time"], **more)


if __name__ == "__main__":
    print_table(rows())
