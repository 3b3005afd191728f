"""How often the default `sample` converges on real tables, at what cost, and whether seeds agree.

Run it as ``python -m benchmarks.real.census``. ``--thin 1`` gives runs of fixed length.
"""

import argparse
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr

import pplatent as ppl
from benchmarks.measure import Row, markdown
from benchmarks.real.census_cases import Case, cases
from pplatent._jit.clock import Stopwatch
from pplatent._model.capabilities import Estimated
from pplatent._model.series import TimeSeries
from pplatent._results.stored import stored_family, stored_parameters

# The words by which a problem shows that it is the chains', and not the model's or the table's.
_ABOUT_THE_CHAINS = "R-hat", " ESS ", "divergence", "rival mode", "stuck", "budget", "hardly move"
_PAIRS = 20
# Past this many multiplications, the sweeps' estimate of the log density stands in for it.
_DEAR = 1e6
_SHORT_TABLE = 1000


def quantities(result: xr.DataTree) -> np.ndarray:
    """(Q, chain, draw): the log-likelihood, and a mixture's co-clustering of some pairs of rows."""
    family, sizes = stored_family(result), result["posterior"].sizes
    if not hasattr(family, "likelihood"):  # a neural model has only its joint density
        return result["sample_stats"]["lp"].values[None]
    draws = stored_parameters(result, family)[:]
    if Estimated.of(family).row_density_cost > _DEAR:
        return result["sample_stats"]["lp"].values[None]
    found = [family.log_likelihoods(draws)]
    if hasattr(family, "membership"):
        rows = np.random.default_rng(0).integers(len(family.table.values), size=2 * _PAIRS)
        own, count = family.with_table(family.table.take(rows)), family.options["n_components"]
        if isinstance(family, TimeSeries):
            every = family.membership().map(draws, len(family.table.values) * count)[1]
            shares = every.reshape(len(draws), -1, count)[:, rows]
        else:
            shares = own.membership().map(draws, len(rows) * count)[1]
        shares = shares.reshape(-1, 2, _PAIRS, count)
        found += list(shares.prod(axis=1).sum(axis=2).T)
    return np.reshape(found, (-1, sizes["chain"], sizes["draw"]))


def gaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The differences of two runs' means in Monte Carlo errors; zero if they are under 0.005."""
    runs = xr.DataArray([first, second], dims=["run", "quantity", "chain", "draw"], name="q")
    errors = np.hypot(*az.mcse(runs).values)
    difference = np.abs(first.mean(axis=(1, 2)) - second.mean(axis=(1, 2)))
    return np.where(difference < 0.005, 0.0, difference / np.maximum(errors, 1e-300))


def measured(case: Case, seeds: int, **options: Any) -> Iterator[Row]:
    model, first = case.make(), None
    for seed in range(1, seeds + 1):
        stopwatch = Stopwatch()
        result = ppl.sample(model, cores=1, random_seed=seed, progressbar=False, **options)
        seconds, report = stopwatch.elapsed().cpu, ppl.diagnose(result)
        faults = [w.strip() for w in _ABOUT_THE_CHAINS if any(w in p for p in report.problems)]
        own = None if faults else quantities(result)
        gap = None if first is None or own is None else gaps(first, own)
        first = own
        yield {
            "Table": case.table,
            "Rows": case.n_rows,
            "Model": case.label,
            "Seed": seed,
            "Faults": ", ".join(faults),
            "CPU s": seconds,
            "R-hat": f"{report.max_rhat:.3f}",
            "ESS": min(report.min_ess_bulk, report.min_ess_tail),
            "Thin": int(result.attrs["thin"]),
            "Gap in log-likelihood": "" if gap is None else gap[0],
            "Gap in co-clustering": "" if gap is None or len(gap) < 2 else gap[1:].max(),
            "Sampler": result.attrs["sampler"],
            "Rounds": len(json.loads(result.attrs.get("rounds", "[0]"))),
        }


def summary(rows: list[Row]) -> str:
    table = pd.DataFrame(rows)
    converged, seconds = table["Faults"] == "", table["CPU s"]
    lines = [
        f"{converged.sum()} of {len(table)} runs converge ({converged.mean():.0%}).",
        f"CPU seconds: median {seconds.median():.2g}; longest under {_SHORT_TABLE:,} rows "
        f"{seconds[table['Rows'] < _SHORT_TABLE].max():.3g}.",
    ]
    for name in "Gap in log-likelihood", "Gap in co-clustering":
        found = pd.to_numeric(table[name], errors="coerce").dropna()
        lines.append(f"{name}: over 4 errors in {(found > 4).sum()} of {len(found)} pairs of runs.")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--thin", type=int, help="a fixed thinning, in place of the default")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--development", action="store_true", help="the tables used for tuning")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), help="I N: every Nth from I")
    parser.add_argument("--only", default="", metavar="REGEX", help="only models named like it")
    given = parser.parse_args()
    warnings.simplefilter("ignore", ppl.DiagnosticWarning)
    options, rows = {"thin": given.thin} if given.thin else {}, list[Row]()

    def runs() -> Iterator[Row]:
        chosen = [case for case in cases(given.development) if re.search(given.only, case.label)]
        for case in chosen[given.part[0] :: given.part[1]]:
            for row in measured(case, given.seeds, **options):
                rows.append(row)
                yield row

    for line in markdown(runs()):
        print(line, flush=True)
    print(f"\n{summary(rows)}")


if __name__ == "__main__":
    main()
