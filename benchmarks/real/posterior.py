"""Each family's default posterior beside its maximum-likelihood fit.

Run it as ``python -m benchmarks.real.posterior``, with any families' names. No measure depends on
the components' labels or rotation.
"""

import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.linalg
import xarray as xr

import pplatent as ppl
from benchmarks.measure import Row, print_table
from benchmarks.real import models, tables
from pplatent._results.stored import stored_family, stored_parameters

QUIET: dict[str, Any] = {"random_seed": 1, "progressbar": False}
_DRAWS_USED = 400
_MEASURES = "Expected", "Lost", "Lost by MAP", "Least ratio", "Greatest ratio"


def log_likelihood(result: xr.DataTree) -> float:
    """Its mean over the draws."""
    family = stored_family(result)
    draws = stored_parameters(result, family)[:]
    return float(family.log_likelihoods(draws[:: max(len(draws) // _DRAWS_USED, 1)].copy()).mean())


def covariance(family: str, result: xr.DataTree) -> np.ndarray:
    """Within a mixture's components, of a series' next step, or else of a row."""
    posterior = result["posterior"]
    drawn = {name: np.concatenate(posterior[name].values) for name in posterior.data_vars}
    if family == "gaussian_mixture":
        pooled = np.einsum("sk,sk...->...", drawn["weights"], drawn["covariances"])
        return (pooled if pooled.ndim == 2 else np.diag(pooled)) / len(drawn["weights"])
    if family in ("ppca", "factor_analysis"):
        common = (drawn["loadings"] @ drawn["loadings"].mT).mean(axis=0)
        return np.asarray(common + np.eye(len(common)) * drawn["noise_variance"].mean(axis=0))
    if family == "ica":
        return np.cov(np.asarray(ppl.simulate(result, 20_000, random_seed=1)).T)
    thinned = result.isel(draw=slice(None, None, 20))
    return np.diag(ppl.forecast(thinned, 1, progressbar=False)["sd"].values.ravel() ** 2)


def problems(result: xr.DataTree) -> str:
    """The first words of each warning."""
    return "; ".join(" ".join(text.split()[:9]) for text in ppl.diagnose(result).problems)


def compared(family: str, cases: Iterable[models.Case]) -> Iterator[Row]:
    for name, label, make in cases:
        row: Row = {"Table": name, "Model": label}
        try:
            best, mode = (ppl.fit(make(), method, **QUIET) for method in ("em", "map"))
            posterior = ppl.sample(make(), thin=1, log_likelihood=False, **QUIET)
        except ValueError as error:
            yield (
                row
                | dict.fromkeys(_MEASURES, "")
                | {"Large": "refused", "EM warns": str(error), "`sample` warns": ""}
            )
            continue
        top, expected = log_likelihood(best), best["fit"]["n_parameters"].item() / 2
        lost = top - log_likelihood(posterior)
        ratios = scipy.linalg.eigvalsh(covariance(family, posterior), covariance(family, best))
        is_large = abs(lost - expected) > max(expected, 5) or not 0.5 < ratios[0] <= ratios[-1] < 2
        yield row | {
            "Expected": expected,
            "Lost": lost,
            "Lost by MAP": round(top - log_likelihood(mode), 1),
            "Least ratio": ratios[0],
            "Greatest ratio": ratios[-1],
            "Large": "yes" if is_large else "",
            "EM warns": problems(best),
            "`sample` warns": problems(posterior),
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ppl.DiagnosticWarning)
    rows, series = tables.tables(), tables.series()
    for family in sys.argv[1:] or models.TABLE_FAMILIES + models.SERIES_FAMILIES:
        print(f"\n## {family}\n")
        collection = rows if family in models.TABLE_FAMILIES else series
        print_table(compared(family, models.cases(family, collection)))
