"""Fill the cache of compiled kernels, as when building a Docker image."""

import argparse
import multiprocessing
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count

# For each factory, the arguments of the models whose kernels differ. The slowest come first.
_MODELS: dict[str, list[dict[str, Any]]] = {
    "structural": [{}, {"trend": "slope", "seasonal": 4}],
    "dynamic_factor": [{"n_components": count} for count in (1, 2)],
    "mixture": [
        {"n_components": 2, "likelihood": kind} for kind in ("categorical", "poisson", "student_t")
    ],
    "hidden_markov": [{"n_components": 2, "likelihood": kind} for kind in ("gaussian", "poisson")],
    "confirmatory_factor": [
        {"factors": {"f": list("abcd")}, "likelihood": kind} for kind in ("gaussian", "ordinal")
    ],
    "gaussian_mixture": [{"n_components": 2, "covariance_type": kind} for kind in ("full", "diag")],
    "factor_analysis": [{"n_components": 2}],
    "ppca": [{"n_components": 2}],
    "ica": [{}],
}


def _compile(name: str) -> float:
    """Make the default calls on small tables. Returns the seconds that they took."""
    ppl, start, rng = import_module("pplatent"), time.monotonic(), np.random.default_rng(0)
    values = pd.DataFrame(rng.laplace(size=(80, 1)) + rng.laplace(size=(80, 4)), columns=[*"abcd"])
    quiet = {"random_seed": 0, "progressbar": False}
    warnings.simplefilter("ignore", ppl.DiagnosticWarning)
    for arguments in _MODELS[name]:
        is_discrete = arguments.get("likelihood") in ("categorical", "poisson", "ordinal")
        table = values.clip(0, 3).round() if is_discrete else values.copy()
        table.iloc[0, 0] = table.iloc[0, 0] if name == "ica" else np.nan
        make: Callable[[Any], Any] = partial(getattr(ppl, name), **arguments)
        model = make(table[["a"]] if name == "structural" else table)
        ppl.fit(model, **quiet)
        result = ppl.sample(model, draws=100, thin=1, cores=1, **quiet)
        for query in (ppl.latents, ppl.log_density, *[ppl.impute] * (name != "ica")):
            query(result, **quiet)
    return time.monotonic() - start


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m pplatent.precompile", description=__doc__)
    parser.add_argument("factories", nargs="*", help=f"any of {', '.join(_MODELS)}; by default all")
    names = parser.parse_args(arguments).factories or list(_MODELS)
    if unknown := [name for name in names if name not in _MODELS]:
        parser.error(f"no kernels are listed for {unknown[0]!r}; choose from {', '.join(_MODELS)}")
    # numba compiles one kernel at a time in a process.
    with ProcessPoolExecutor(
        min(cpu_count(), len(names)), multiprocessing.get_context("spawn")
    ) as pool:
        for name, seconds in zip(names, pool.map(_compile, names), strict=True):
            print(f"{name}: {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
