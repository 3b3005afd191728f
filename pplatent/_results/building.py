"""Lay draws out as a DataTree that describes itself and survives netCDF."""

import json
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from pplatent._blocks.priors.reading import argument_dims
from pplatent._data.reading import plain_labels
from pplatent._data.table import FEATURE
from pplatent._jit.clock import compiling
from pplatent._model.family import OBSERVED, Draws, Family
from pplatent._model.series import TimeSeries
from pplatent._model.summed import Summed
from pplatent._model.symmetry import Alignment, Symmetric
from pplatent._numerics.averaging import evenly_thinned
from pplatent._pymc.bridge import constant_value, without_initvals
from pplatent._results.summary import attach_summary
from pplatent._targets.reading import Reading, why_unread
from pplatent._targets.target import Target

FORMAT_VERSION = 2
SAMPLE_DIMS = ("chain", "draw")
ORDER, COLUMN, STEP = "order", "column", "step"
ALIGNED_DIMS = "aligned_dims"
_DRAWS_EXAMINED = 200
_ROUNDING = 1e-11


def build_result(
    target: Target,
    values: Draws,
    n_chains: int,
    alignment: Alignment | None,
    attrs: Mapping[Any, Any],
) -> xr.DataTree:
    """`values` have one leading axis, over all chains' draws."""
    model, reading = target.model, target.reading
    labeller = _Labeller(target)
    free = [variable.name for variable in model.free_RVs if variable.name in values]
    own = Symmetric.of(reading.family).derived_dims if reading else {}
    own = {**own, **(reading.derived if reading else {})}
    beside = [name for name in own if name in values]
    flat = {name: values[name] for name in free + beside}
    flat |= {name: _with_exact_ones(draws) for name, draws in flat.items() if reading}
    drawn = {name: draws.reshape(n_chains, -1, *draws.shape[1:]) for name, draws in flat.items()}
    posterior = labeller.dataset(drawn, SAMPLE_DIMS)
    if not drawn:  # a fit with nothing to learn
        posterior = posterior.assign_coords({dim: [0] for dim in SAMPLE_DIMS})
    added = [variable.name for variable in model.deterministics if variable.name not in own]
    if added and len(free) == len(model.free_RVs):
        data = {rv: constant_value(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        with compiling:
            with without_initvals(model):  # PyMC would otherwise draw observed variables afresh
                given = pm.do(model, data) if data else model
            derived = pm.compute_deterministics(
                posterior, var_names=added, model=given, progressbar=False
            )
        derived = {name: array.values for name, array in derived.items()}
        posterior = labeller.dataset(drawn | derived, SAMPLE_DIMS)
    # PyMC's posterior predictive would distrust the draws of a dimension that it could not find.
    replaced = (dim for name in free for dim in model.named_vars_to_dims.get(name, ()))
    posterior = posterior.assign_coords(
        labeller.coords(dim for dim in replaced if dim not in posterior.dims)
    )
    posterior.attrs = {"inference_library": "pplatent", "free_variables": json.dumps(free)}
    if inferred := {
        n: target.dims[n] for n in free if target.dims.get(n) != target.declared_dims.get(n)
    }:
        posterior.attrs[ALIGNED_DIMS] = json.dumps(inferred)
    observed = {rv.name: constant_value(model.rvs_to_values[rv]) for rv in model.observed_RVs}
    summed = target.family if isinstance(target.family, Summed) else None
    if reading is not None:
        observed.pop(OBSERVED, None)
    constant = {data.name: constant_value(data) for data in model.data_vars}
    groups = {"posterior": posterior, "observed_data": labeller.dataset(observed)}
    attrs = {**attrs, "format_version": FORMAT_VERSION, "pplatent_version": version("pplatent")}
    if reading is not None:
        family = reading.family
        attrs |= _family_attrs(reading) | {"aligned": int(alignment is not None)}
        attrs["aligned_over"] = alignment.symmetry.extent if alignment else "nothing"
        constant |= family.constants | reading.fixed | {"row_weights": family.table.row_weights}
        if summed is None:
            table = labeller.dataset(
                {OBSERVED: family.table.values}, dims=(family.row_dim, FEATURE)
            )
            groups["observed_data"] = groups["observed_data"].assign(table)
        groups["priors"] = _priors(reading, labeller)
        groups[ORDER] = _order(family, labeller)
        if alignment is not None:
            symmetry, transformations = alignment
            stacked = transformations.reshape(n_chains, -1, *transformations.shape[1:])
            labeller.dims[symmetry.name] = symmetry.dims
            groups["alignment"] = labeller.dataset({symmetry.name: stacked}, SAMPLE_DIMS)
    elif reason := why_unread(model):
        attrs["why_no_family"] = reason
    groups["constant_data"] = labeller.dataset(constant)
    tree = {name: group for name, group in groups.items() if group.variables}
    result = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **tree})
    if summed is not None:
        some = {name: evenly_thinned(values[name], _DRAWS_EXAMINED) for name in summed.parameters}
        attach_summary(result, summed, summed.layout.join(some, (len(next(iter(some.values()))),)))
    return result


def _with_exact_ones(draws: NDArray[Any]) -> NDArray[Any]:
    """Without rounding error in entries that are 1 by construction, such as a normalised variance.

    ArviZ cannot bin a range of a few units in the last place, and would report its sensitivity.
    """
    if len(draws) == 1 or draws.dtype.kind != "f":
        return draws
    ones = np.array(np.abs(draws[0] - 1) < _ROUNDING)
    errors = np.abs(draws[:, ones] - 1).max(axis=0)
    ones[ones.copy()] = (errors > 0) & (errors < _ROUNDING)
    return np.where(ones, 1.0, draws) if ones.any() else draws


def by_chain(stats: Mapping[str, NDArray[Any]], result: xr.DataTree) -> xr.Dataset:
    coords = {dim: result["posterior"][dim].values for dim in SAMPLE_DIMS}
    return xr.Dataset({name: (SAMPLE_DIMS, stat) for name, stat in stats.items()}, coords)


def _family_attrs(reading: Reading) -> dict[str, Any]:
    return {
        "family": reading.family.name,
        "observed": reading.observed,
        "options": json.dumps(reading.family.options),
        "constants": json.dumps(list(reading.family.constants)),
        "other_priors": json.dumps(reading.other_priors),
        "users_priors": json.dumps(reading.users_priors),
        "added_terms": json.dumps(reading.added),
        "latents_depend_on_added_terms": int(not reading.latent_is_private),
    }


def _priors(reading: Reading, labeller: "_Labeller") -> xr.Dataset:
    numbers = {}
    for name, hyperparameters in reading.family.given_prior.items():
        dims = argument_dims(reading.family.parameters[name])
        for argument, value in hyperparameters.items():
            numbers[f"{name}_{argument}"] = value
            labeller.dims[f"{name}_{argument}"] = dims[: value.ndim]
    return labeller.dataset(numbers)


def _order(family: Family, labeller: "_Labeller") -> xr.Dataset:
    """The position of each column, and of each step of a series, for `FittedOrder` to restore."""
    table, rows = family.table, family.row_dim
    labeller.dims |= {COLUMN: (FEATURE,), STEP: (rows,)}
    steps = np.arange(len(table.values)) if isinstance(family, TimeSeries) else None
    order = labeller.dataset({COLUMN: np.arange(len(table.columns)), STEP: steps})
    return order.assign_attrs(n_columns=len(table.columns))


class _Labeller:
    """Gives arrays the model's dimensions and labels."""

    def __init__(self, target: Target) -> None:
        self._model, self.dims = target.model, dict(target.declared_dims)
        self._indexes: dict[str, pd.Index] = {}
        if target.family is not None:
            family, table, rows = target.family, target.family.table, target.family.row_dim
            self.dims |= {"row_weights": (rows,)}
            self.dims = family.constant_dims | Symmetric.of(family).derived_dims | self.dims
            self.dims |= {name: part.dims for name, part in family.parameters.items()}
            absent = family.coords.keys() - self._model.coords.keys()
            self._indexes |= {dim: pd.Index(family.coords[dim]) for dim in absent}
            if table.rows is not None:
                self._indexes[rows] = pd.Index(table.rows)
            elif not isinstance(family, Summed):
                self._indexes[rows] = pd.RangeIndex(len(table.values))

    def _index(self, dim: str, length: int) -> pd.Index:
        if dim not in self._indexes:
            labels = self._model.coords.get(dim)
            given = labels is not None and len(labels) == length
            self._indexes[dim] = pd.Index(plain_labels(labels)) if given else pd.RangeIndex(length)
        return self._indexes[dim]

    def coords(self, dims: Iterable[str]) -> dict[str, pd.Index]:
        labelled = {dim: own for dim in dims if (own := self._model.coords.get(dim)) is not None}
        return {dim: self._index(dim, len(own)) for dim, own in labelled.items()}

    def dataset(
        self,
        arrays: Mapping[str, NDArray[Any] | None],
        leading: tuple[str, ...] = (),
        dims: tuple[str, ...] = (),
    ) -> xr.Dataset:
        variables, coords = {}, {}
        for name, array in arrays.items():
            if array is None:
                continue
            given = tuple(dims or self.dims.get(name, ())) + (None,) * array.ndim
            own = [given[i] or f"{name}_dim_{i}" for i in range(array.ndim - len(leading))]
            if not leading:  # the model owns these, and editing a result must not change it
                array = array.view()
                array.flags.writeable = False
            variables[name] = ((*leading, *own), array)
            for dim, length in zip((*leading, *own), array.shape, strict=True):
                coords[dim] = self._index(dim, length)
        return xr.Dataset(variables, coords)
