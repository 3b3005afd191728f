"""Read a result back, from memory or from a file, using nothing but what it holds."""

import json
from collections.abc import Mapping
from copy import copy as shallow_copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pplatent._arguments import quoted
from pplatent._blocks.parameter import Hyperparameters
from pplatent._blocks.priors.reading import argument_dims, argument_names
from pplatent._data.covariates import COVARIATES
from pplatent._data.digest import AbsentRows
from pplatent._data.form import Form
from pplatent._data.reading import plain_labels, row_labels
from pplatent._data.saved_forms import form_from_json
from pplatent._data.table import FEATURE, Table
from pplatent._families.registry import family_named
from pplatent._findings import Finding
from pplatent._model.amortised import AmortisedFamily
from pplatent._model.building import build_model
from pplatent._model.family import COMPONENT_NAMES, OBSERVED, Draws, Family
from pplatent._model.series import TimeSeries
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._numerics.layout import Layout
from pplatent._results.arranging import arranged, by_draw, same_draws
from pplatent._results.building import ALIGNED_DIMS, FORMAT_VERSION, ORDER, SAMPLE_DIMS
from pplatent._results.joined import disagreement, first_runs, run_of_each_chain, shared_by_runs
from pplatent._results.migrations import migrated
from pplatent._results.order import FittedOrder
from pplatent._results.summary import SUMMARY, stored_digest

FORM = "table_form"


def posterior_of(result: xr.DataTree, family: Family | None = None) -> xr.Dataset:
    """The draws, with `chain` and `draw` first, and all else in the family's order if given."""
    if not isinstance(result, xr.DataTree) or "posterior" not in result.children:
        raise TypeError(
            "Expected a result, that is a DataTree with a `posterior` group, such as `sample` and "
            f"`fit` return; got {type(result).__name__}."
        )
    if (saved := result.attrs.get("format_version", 0)) > FORMAT_VERSION:
        raise ValueError(
            f"This result has format version {saved}, and this pplatent reads up to "
            f"{FORMAT_VERSION}. Upgrade pplatent."
        )
    posterior = by_draw(result["posterior"].to_dataset())
    if empty := [dim for dim in SAMPLE_DIMS if not posterior.sizes[dim]]:
        raise ValueError(
            f"This result has no draws left: it was cut to nothing along {quoted(empty)}. Chains "
            "and draws are numbered from 0, and warm-up is left out already."
        )
    return posterior if family is None else _in_order(posterior, "posterior", family)


def _in_order(group: xr.Dataset, name: str, family: Family) -> xr.Dataset:
    return arranged(group, _dims(family), family.coords, f"`{name}`", family.row_dim)


def _dims(family: Family) -> dict[str, tuple[str, ...]]:
    dims = (
        family.constant_dims
        | Symmetric.of(family).derived_dims
        | {family.latent_name: family.latent_dims}
    )
    return dims | {name: parameter.dims for name, parameter in family.parameters.items()}


def stored_group(result: xr.DataTree, family: Family, name: str) -> xr.Dataset:
    """A group in the family's order of dimensions and labels; empty if the result has none."""
    group = _group(result, name)
    is_drawn = "draw" in group.coords
    return _in_order(by_draw(group) if is_drawn else shared_by_runs(group, name), name, family)


def flat_draws(group: xr.Dataset, names: list[str]) -> Draws:
    """Arrays with the chains laid end to end."""
    arrays = {name: group[name].transpose(*SAMPLE_DIMS, ...).values for name in names}
    return {name: array.reshape(-1, *array.shape[2:]) for name, array in arrays.items()}


def _group(result: xr.DataTree, name: str) -> xr.Dataset:
    return result[name].to_dataset() if name in result.children else xr.Dataset()


def stored_family(result: xr.DataTree) -> Family:
    """The family that queries of a result's draws need."""
    family = _factorys_family(result)
    if result.attrs.get("method") in ("em", "map"):
        family = family.as_point_fit()
    if isinstance(family, AmortisedFamily):
        return family.informed_by(partial(stored_group, result, family))
    names = list(map(str, result["posterior"].data_vars))
    return family.reporting(names) if isinstance(family, TimeSeries) else family


def _factorys_family(result: xr.DataTree) -> Family:
    posterior_of(result)
    if "why_no_family" in result.attrs:
        raise ValueError(
            f"This model's likelihood cannot be queried. {result.attrs['why_no_family']}"
        )
    if "family" not in result.attrs:
        raise ValueError(
            "This result does not describe a factory's model. If it came from `pm.sample`, pass it "
            "through `align(model, result)` first. A model written by hand needs one likelihood "
            "from `pplatent.distributions`, with parameters that all rows share. For any other, "
            "use PyMC's posterior predictive."
        )
    result = migrated(result)
    kind, options = family_named(result.attrs["family"]), json.loads(result.attrs["options"])
    if COMPONENT_NAMES in result.attrs:
        options = kind.named(options, json.loads(result.attrs[COMPONENT_NAMES]))
    source = SUMMARY if SUMMARY in result.children else "observed_data"
    if source not in result.children:
        raise ValueError("This result has lost its group `observed_data`, which queries need.")
    data, order, constant, priors, _ = (
        shared_by_runs(_group(result, name), name)
        for name in (source, ORDER, "constant_data", "priors", "fit")
    )
    fitted = FittedOrder(order, data, kind.row_dim)
    data = fitted.restored(data, {OBSERVED: (kind.row_dim, FEATURE)}, {}, source)
    names = json.loads(result.attrs.get("constants", "[]"))

    def constants(labels: dict[str, Any]) -> dict[str, Floats]:
        own = [name for name in (*names, "row_weights", COVARIATES) if name in constant]
        group = fitted.restored(constant[own], kind.constant_dims, labels, "constant_data")
        return {name: _writeable_view(group[name].values) for name in own}

    found = constants(kind.labels_in(options))
    by_row = found.pop("row_weights", None), found.pop(COVARIATES, None)
    table = _stored_table(data, kind.row_dim, *by_row)
    if found:  # it takes a family to say how named states and regressors are ordered
        found = constants(kind(table, options, None, found).coords)
    family = kind(table, options, None, {name: found[name] for name in names})
    return family.with_given_prior(_stored_prior(family, priors))


def _stored_table(
    data: xr.Dataset, row_dim: str, weights: Floats | None, covariates: Floats | None
) -> Table:
    if OBSERVED not in data:
        return AbsentRows(stored_digest(data))
    observed = data[OBSERVED]
    return Table(
        _writeable_view(observed.values),
        plain_labels(observed.indexes[FEATURE]),
        row_labels(observed.get_index(row_dim)),
        weights,
        covariates,
    )


def stored_form(result: xr.DataTree, family: Family) -> Form | None:
    return form_from_json(result.attrs[FORM], family.table) if FORM in result.attrs else None


def with_factorys_labels(result: xr.DataTree, family: Family) -> Family:
    """Without the names from `relabel`, which a new run's components need not deserve."""
    options = json.loads(migrated(result).attrs["options"])
    return type(family)(family.table, options, family.given_prior, family.constants)


def _writeable_view(values: np.ndarray) -> Floats:
    """numba would compile everything again for a read-only array. No kernel writes to these."""
    view = np.require(values, np.float64, "C").view()
    try:
        view.flags.writeable = True
    except ValueError:
        return view.copy()
    return view


def _stored_prior(family: Family, priors: xr.Dataset) -> Hyperparameters:
    dims = {
        f"{name}_{argument}": argument_dims(parameter)
        for name, parameter in family.parameters.items()
        for argument in argument_names(parameter)
    }
    priors = arranged(priors, dims, family.coords, "`priors`")
    found: Hyperparameters = {}
    for name, parameter in family.parameters.items():
        for argument in argument_names(parameter):
            if f"{name}_{argument}" in priors:
                found.setdefault(name, {})[argument] = priors[f"{name}_{argument}"].values.copy()
    return found


def stored_users_priors(result: xr.DataTree) -> list[str]:
    """The parameters whose prior was not the factory's default.

    Format 1 did not record them. Its priors count as given if the fit used them and they are not
    today's defaults, so that a new fit never drops a prior that shaped the saved one.
    """
    if "users_priors" in result.attrs:
        return list(json.loads(result.attrs["users_priors"]))
    if result.attrs["method"] == "em":
        return []
    family = _factorys_family(result)
    if isinstance(family.table, AbsentRows):
        return list(family.given_prior)
    default = family.default_prior
    return [
        name
        for name, numbers in family.given_prior.items()
        if numbers.keys() != default[name].keys()
        or not all(np.allclose(numbers[key], default[name][key], 1e-9, 0) for key in numbers)
    ]


class StoredParameters:
    """A family's parameter vectors (S, P), laid out on demand: wide models' draws are large."""

    def __init__(self, layout: Layout, by_name: Draws, count: int) -> None:
        self._layout, self.by_name, self.shape = layout, by_name, (count, layout.size)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Floats:
        positions = np.arange(len(self))[index]
        vectors = np.empty((positions.size, self.shape[1]))
        for span in batches(*vectors.shape):  # since indexing makes a copy of its own
            own = positions.ravel()[span]
            chosen = {name: values[own] for name, values in self.by_name.items()}
            vectors[span] = self._layout.join(chosen, own.shape)
        return vectors.reshape(*positions.shape, self.shape[1])


def stored_parameters(result: xr.DataTree, family: Family) -> StoredParameters:
    """The draws for queries to average over."""
    parameters = unchecked_parameters(result, family)
    if fault := joining_fault(result, parameters):
        raise ValueError(fault)
    return parameters


def joining_fault(result: xr.DataTree, parameters: StoredParameters) -> str:
    chains = by_draw(result["posterior"].to_dataset().coords.to_dataset())
    runs = run_of_each_chain(result, chains)
    return disagreement(parameters.by_name, runs) if result.attrs["aligned"] else ""


def unchecked_parameters(result: xr.DataTree, family: Family) -> StoredParameters:
    posterior = posterior_of(result, family)
    drawn = [name for name in family.layout.shapes if name in posterior]
    values, n_draws = (
        flat_draws(posterior, drawn),
        posterior.sizes["chain"] * posterior.sizes["draw"],
    )
    if absent := family.parameters.keys() - values.keys():
        fixed = stored_group(result, family, "constant_data")
        if lost := sorted(absent - fixed.keys()):
            raise ValueError(f"This result has lost its draws of {quoted(lost)}. Keep them in it.")
        values |= {n: np.broadcast_to(fixed[n].values, (n_draws, *fixed[n].shape)) for n in absent}
    for name, shape in family.layout.shapes.items():
        if values[name].shape[1:] != shape:
            raise ValueError(
                f"The draws of {name!r} do not have the model's shape, {shape}. A result can be "
                "cut by chain and by draw, but by nothing else."
            )
        if np.isnan(values[name].min(initial=0)):
            raise ValueError(
                f"The draws of {name!r} hold NaN, as they do after `where`, or after joining runs "
                "of unequal length. Cut the result to draws that every chain has."
            )
    return StoredParameters(family.layout, values, n_draws)


def parameters_for_latents(result: xr.DataTree, family: Family) -> StoredParameters:
    """Each vector is followed by those of the family's `latent_axes` that the result has."""
    own = Symmetric.of(family)
    names = [name for name in own.latent_axes if name in result["posterior"].data_vars]
    shapes = {n: tuple(len(family.coords[dim]) for dim in own.derived_dims[n]) for n in names}
    wider = shallow_copy(family)
    wider.layout = Layout(family.layout.shapes | shapes)
    return stored_parameters(result, wider)


def recorded_findings(result: xr.DataTree, kind: str) -> list[Finding]:
    recorded = _group(result, "diagnostics").attrs.get(f"{kind}_findings", "[]")
    return [Finding(*finding) for finding in json.loads(recorded)]


def mode_record(result: xr.DataTree) -> xr.Dataset:
    """The modes that the search found; of joined runs, the first one's."""
    record = first_runs(_group(result, "diagnostics"))
    if "mode" not in record.indexes:
        return record
    return record.sortby("mode").dropna("mode", subset=["mode_log_density"])


def model_from(result: xr.DataTree, priors: Mapping[str, Any] | None = None) -> pm.Model:
    """Rebuild the factory's model, with its data, options and priors, from a result.

    A result holds conjugate priors as numbers. Any other must be given again in `priors`, with any
    hyperparameters. A model with other added terms cannot be rebuilt. Its components have the
    factory's labels, whatever `relabel` has called them.
    """
    family = _factorys_family(result)
    constant = stored_group(result, family, "constant_data")
    fixed = {name: constant[name].values for name in family.parameters if name in constant}
    if lost := [n for n in json.loads(result.attrs["other_priors"]) if n not in (priors or {})]:
        raise ValueError(
            f"The prior of {quoted(lost)} was not conjugate, so the result does not hold it. Give "
            "it again: model_from(result, priors={...})."
        )
    family = with_factorys_labels(result, family)
    if form := stored_form(result, family):
        family = family.with_table(replace(family.table, form=form))
    model = build_model(family, priors, stored_users_priors(result))
    if added := [
        name for name in json.loads(result.attrs["added_terms"]) if name not in model.named_vars
    ]:
        raise ValueError(
            f"The model had {quoted(added)} added to it, which a result cannot hold. Build it "
            "again with the code that made it."
        )
    return pm.do(model, fixed) if fixed else model


def unalign(result: xr.DataTree) -> xr.DataTree:
    """A copy of a result whose posterior holds the free variables' draws as they were sampled.

    It undoes the transformations in the group `alignment`, and drops the variables that were
    derived from aligned draws. A result that was never aligned is only copied.
    """
    posterior_of(result)
    copy = result.copy()
    if "alignment" not in result.children:
        return copy
    family = _factorys_family(result)
    posterior, symmetry = posterior_of(result, family), Symmetric.of(family).symmetry
    assert symmetry is not None
    alignment = same_draws(stored_group(result, family, "alignment"), posterior, "`alignment`")
    applied = flat_draws(alignment, [symmetry.name])[symmetry.name]
    names = json.loads(posterior.attrs["free_variables"])
    dims = {name: tuple(map(str, posterior[name].dims[2:])) for name in names}
    dims |= json.loads(posterior.attrs.get(ALIGNED_DIMS, "{}"))
    raw = symmetry.apply(flat_draws(posterior, names), dims, symmetry.invert(applied))
    copy["posterior"] = posterior[names].copy(
        data={name: raw[name].reshape(posterior[name].shape) for name in names}
    )
    copy.attrs |= {"aligned": 0, "aligned_over": "nothing"}
    del copy["alignment"]
    return copy
