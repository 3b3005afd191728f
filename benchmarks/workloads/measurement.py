"""Confirmatory and ordinal factor models."""

from typing import Any

import pplatent as ppl
from benchmarks.workloads import Workload

ABILITIES = {
    "visual": ["x1", "x2", "x3"],
    "textual": ["x4", "x5", "x6"],
    "speed": ["x7", "x8", "x9"],
}
TRAITS = {trait: [f"{trait}{number}" for number in range(1, 6)] for trait in "ACENO"}


def _neuroticism() -> Any:
    return ppl.datasets.bfi()[TRAITS["N"]]


WORKLOADS = [
    Workload(
        name="holzinger, confirmatory",
        load=ppl.datasets.holzinger,
        options={"factors": ABILITIES},
        benchmarks={"suite", "aside"},
        factory="confirmatory_factor",
        baseline="benchmarks.baselines.confirmatory",
    ),
    Workload(
        name="bfi's five N items, ordinal",
        load=_neuroticism,
        options={"n_components": 1, "likelihood": "ordinal"},
        benchmarks={"suite", "aside"},
        factory="factor_analysis",
        baseline="benchmarks.baselines.ordinal",
    ),
]
