"""What is measured. Each module here lists one family's cases in ``WORKLOADS``."""

import importlib
import json
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    """A table and a model of it.

    Code is named rather than imported, so that a timed process loads only its own side.
    """

    name: str
    load: Callable[[], Any]  # returns the table; must pickle
    options: dict[str, Any]  # the factory's keyword arguments
    benchmarks: set[str]  # those that run this workload
    baseline: str  # a module with a `Baseline` class, for "suite" and "samplers"
    factory: str = ""  # its name in pplatent; "samplers" runs on the baseline's model instead
    peer: str = ""  # a module with `NAME` and `fit`, for "iteration" and "fit"

    def model(self, data: Any) -> Any:
        return getattr(importlib.import_module("pplatent"), self.factory)(data, **self.options)


def all_workloads() -> list[Workload]:
    families = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    return [w for family in families for w in importlib.import_module(family).WORKLOADS]


def priors_of(result: Any) -> dict[str, Any]:
    """The numbers of a result's priors as plain arrays, which is all a baseline gets from us."""
    priors = {name: variable.values for name, variable in result["priors"].data_vars.items()}
    if "covariances_hyper_df" in priors:
        priors["log_odds"] = _log_odds_of_sharing(priors)
    source = json.loads(result.attrs["options"]).get("source")  # the names of ICA's densities
    return priors | ({"source": source} if source else {})


def _log_odds_of_sharing(priors: dict[str, Any]) -> float:
    """The ratio of the constants before the two terms of a mixture's hierarchical prior."""
    hierarchy = importlib.import_module("pplatent._blocks.priors.hierarchical").Hierarchy
    numbers = (priors[f"covariances_{name}"] for name in ("df", "floor", "hyper_df", "hyper_scale"))
    shared, separate = hierarchy.of(True, *numbers).log_constants()[0]
    return float(shared - separate)
