"""The verbs, seeded and silent."""

import pymc as pm
import xarray as xr

import pplatent as ppl

QUIET = {"random_seed": 0, "progressbar": False}
UNCHECKED = QUIET | {"compute_convergence_checks": False}


def sample(model, method="auto", **options):
    """Draws alone, for tests that judge them in their own way."""
    lengths = {"chains": 2, "tune": 300, "thin": 1}
    defaults = UNCHECKED | lengths | {"log_likelihood": False, "cores": 1}
    return ppl.sample(model, method, **defaults | options)


def fit(model, method="em", **options):
    return ppl.fit(model, method, **QUIET | options)


def pymc_sample(model, **options):
    return pm.sample(model=model, **UNCHECKED | {"chains": 2, "cores": 1} | options)


def draws_of(result):
    """The posterior by name, with the chains laid end to end."""
    posterior = result["posterior"].data_vars
    return {name: v.values.reshape(-1, *v.shape[2:]) for name, v in posterior.items()}


def reopened(result, folder):
    result.to_netcdf(folder / "result.nc")
    with xr.open_datatree(folder / "result.nc") as tree:
        return tree.load()
