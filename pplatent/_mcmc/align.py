"""Make the output of `pm.sample` into a full result."""

import math

import numpy as np
import pymc as pm
import xarray as xr

from pplatent._arguments import Seed, quoted
from pplatent._data.reading import positions_of, row_labels
from pplatent._mcmc.driver import single_threaded_blas
from pplatent._mcmc.finishing import Run, drafted
from pplatent._model.family import Draws
from pplatent._results.aligning import aligned
from pplatent._results.arranging import arranged, same_draws
from pplatent._results.building import build_result
from pplatent._results.log_prior import attach_log_priors, log_priors
from pplatent._results.relabelling import given_names, relabel, without_names
from pplatent._results.stored import (
    flat_draws,
    mode_record,
    posterior_of,
    recorded_findings,
    unalign,
)
from pplatent._targets.model_space import ModelSpace
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

_REBUILT = {"posterior", "sample_stats", "alignment"}


def align(
    model: pm.Model,
    raw: xr.DataTree,
    reference: xr.DataTree | None = None,
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
    log_likelihood: bool | None = None,
    compute_convergence_checks: bool = True,
) -> xr.DataTree:
    """Bring every draw's components into one order, and add all that `sample` would have.

    Parameters
    ----------
    model
        The model that was sampled.
    raw
        The output of `pm.sample`, or any result of this package. It is not changed.
    reference
        Another result, whose order, signs and names of the components to follow.
    random_seed
        For the search for modes that the chains missed. The draws do not depend on it.
    log_likelihood, compute_convergence_checks
        As for `sample`.
    """
    target = Target(model).choose_coordinates(identified=True)
    names = given_names(reference)
    raw, reference = without_names(raw), without_names(reference)
    raw = unalign(raw) if "alignment" in getattr(raw, "children", ()) else raw
    values = free_values(target, raw)
    sizes = posterior_of(raw).sizes
    batch = sizes["chain"], sizes["draw"]
    wanted = None if reference is None else _reference_values(target, reference)
    if "fit" in raw.children:
        priors = log_priors(target, values) if raw.attrs.get("approximate") else {}
        alignment, _ = aligned(target, values, np.zeros(1), wanted)
        result = build_result(target, values, batch[0], alignment, raw.attrs)
        attach_log_priors(result, priors)
    else:
        rng = np.random.default_rng(random_seed)
        with single_threaded_blas():
            search = ModeSearch(target, rng, progressbar)
            positions = target.space.to_positions(values, (math.prod(batch),)).reshape(*batch, -1)
            space = target.space
            excess = (
                space.log_jacobian_difference(
                    space.maps().constrain.map(positions, space.values.size)[1]
                )
                if target.is_identified
                else 0
            )
            run = _describe(raw, target.space.log_density(positions) - excess)
            run.modes = _explored_modes(raw)
            draft = drafted(target, search, positions, run, rng, values, wanted)
            result = draft.finished(model, log_likelihood, compute_convergence_checks)
    for name, group in raw.children.items():
        if name not in result.children and name not in _REBUILT:
            result[name] = group.copy()
    return relabel(result, names) if names and result.attrs.get("aligned") else result


def _explored_modes(raw: xr.DataTree) -> xr.Dataset | None:
    """A run that weighed its modes from draws knows them better than a new search does."""
    record = mode_record(raw)
    names = ["mode_log_density", "mode_mass", "mode_visits", "mode_doubt"]
    return record[names].drop_vars("mode") if "mode_doubt" in record else None


def free_values(target: Target, raw: xr.DataTree) -> Draws:
    posterior, names = posterior_of(raw), [variable.name for variable in target.model.free_RVs]
    if absent := [name for name in names if name not in posterior]:
        raise ValueError(f"`raw` has no draws of {quoted(absent)}. Is it from this model?")
    drawn = _as_in_model(target, "raw", posterior[names], target.space.values.shapes)
    values = {name: array.copy() for name, array in drawn.items()}
    n_draws = len(values[names[0]])
    fixed = target.reading.fixed if target.reading else {}
    values |= {name: np.broadcast_to(v, (n_draws, *v.shape)) for name, v in fixed.items()}
    space = target.space
    return space.with_derived(values, (n_draws,)) if isinstance(space, ModelSpace) else values


def _reference_values(target: Target, reference: xr.DataTree) -> Draws | None:
    if target.family is None:
        return None
    posterior, shapes = posterior_of(reference), target.family.layout.shapes
    if absent := [name for name in shapes if name not in posterior]:
        raise ValueError(f"`reference` has no draws of {quoted(absent)} to match.")
    return _as_in_model(target, "reference", posterior[list(shapes)], shapes)


def _as_in_model(
    target: Target, argument: str, posterior: xr.Dataset, shapes: dict[str, tuple[int, ...]]
) -> Draws:
    """The draws with the model's order of dimensions and of labels."""
    labels = {}
    for dim, index in posterior.indexes.items():
        own = target.model.coords.get(dim)
        if own is None or len(own) != len(index):
            continue
        # The columns of an array are only numbered, and stand for named ones in their order.
        numbered = row_labels(own) is None or row_labels(index.sort_values()) is None
        if not numbered or positions_of(own, index) is not None:
            labels[str(dim)] = own
    dims = dict(target.declared_dims)
    for name, own in target.model.named_vars_to_dims.items():  # as PyMC names them
        if name in posterior and set(own) <= set(posterior[name].dims):
            dims[name] = own
    for name in posterior.keys() - target.model.named_vars_to_dims.keys():
        dims[name] = () if f"{name}_dim_0" in posterior.dims else dims.get(name, ())
    posterior = arranged(posterior, dims, labels, f"`{argument}`")
    values = flat_draws(posterior, list(map(str, posterior)))
    for name, drawn in values.items():
        if drawn.shape[1:] != shapes.get(name, drawn.shape[1:]):
            raise ValueError(
                f"In `{argument}`, {name!r} has the shape {drawn.shape[1:]}, but the model's is "
                f"{shapes[name]}. It must come from a model of the same size and type."
            )
    return values


def _describe(raw: xr.DataTree, lp: np.ndarray) -> Run:
    posterior, stats = posterior_of(raw), xr.Dataset()
    if "sample_stats" in raw.children:
        stats = same_draws(raw["sample_stats"].to_dataset(), posterior, "`sample_stats`")
    kept = {
        str(name): stat.values for name, stat in stats.items() if stat.dims == ("chain", "draw")
    }
    library = posterior.attrs.get("inference_library", "an unknown sampler")
    run = Run("pm.sample", f"pm.sample through {library}", {}, recorded_findings(raw, "run"))
    run.stats = {name: stat for name, stat in kept.items() if stat.dtype != object} | {"lp": lp}
    run.attrs = {
        str(key): value for key, value in raw.attrs.items() if "format_version" in raw.attrs
    }
    return run
