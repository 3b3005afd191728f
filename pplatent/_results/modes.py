"""The separate modes that a result's draws visit."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._numerics.arrays import Floats, Ints
from pplatent._results.arranging import by_draw, same_draws
from pplatent._results.building import SAMPLE_DIMS
from pplatent._results.convergence import mode_masses
from pplatent._results.diagnosis import Examined
from pplatent._results.joined import run_of_each_chain
from pplatent._results.mode_labels import MODE, mode_labels
from pplatent._results.stored import flat_draws, posterior_of, stored_family, unchecked_parameters
from pplatent._results.tables import with_results

_ENTRIES_NAMED = 3


def modes(result: xr.DataTree) -> pd.DataFrame:
    """Tabulate the separate modes that the draws visit, the heaviest first.

    Two modes are separate if the draws thin out between them. Copies of one mode that differ only
    in the order or signs of a family's components are not.

    Returns
    -------
    pandas.DataFrame
        Indexed by the labels in ``sample_stats["mode"]``. `mass` is a mode's share of the draws
        and `mass_error` its Monte Carlo error; `chains` counts those that visit it, and
        `log_density` is its draws' mean. `summary` gives the means of the entries in which the
        modes differ most. ``table.attrs["results"][mode]`` is a result with that mode's draws
        alone, as one chain, for any table, query or plot.

    Notes
    -----
    The density between separate modes must fall clearly below a third of the lower peak.
    """
    labels = labels_of(result)
    masses, errors = mode_masses(labels)
    entries, rows, parts = telling_entries(result, labels, _ENTRIES_NAMED), {}, {}
    stats = result["sample_stats"].to_dataset() if "sample_stats" in result.children else {}
    for mode in map(int, np.argsort(-masses, kind="stable")[: np.count_nonzero(masses)]):
        own = labels == mode
        parts[mode] = _within(result, own)
        rows[mode] = {
            "mass": masses[mode],
            "mass_error": errors[mode],
            "chains": int(own.any(axis=1).sum()),
            "log_density": float(parts[mode]["sample_stats/lp"].mean())
            if "lp" in stats
            else np.nan,
            "summary": "; ".join(f"{name} = {v[own].mean():.3g}" for name, v in entries.items()),
        }
    return with_results(pd.DataFrame.from_dict(rows, orient="index").rename_axis(MODE), parts)


def labels_of(result: xr.DataTree) -> Ints:
    """(chain, draw). They are found afresh if none are stored, or if runs were joined."""
    posterior = posterior_of(result)
    if "fit" in result.children:
        raise ValueError("A fit lies at one mode. For all of them, give `modes` a sampled result.")
    if "sample_stats" in result.children and MODE in result["sample_stats"].data_vars:
        stored = same_draws(result["sample_stats"].to_dataset(), posterior, "`sample_stats`")[MODE]
        is_one_run = len(set(run_of_each_chain(result, posterior.coords.to_dataset()))) == 1
        if is_one_run and posterior.get_index("draw").is_unique and stored.dtype.kind == "i":
            return stored.values
    family = stored_family(result) if "family" in result.attrs else None
    names = json.loads(posterior.attrs.get("free_variables", "null")) or list(posterior)
    values = flat_draws(posterior, [name for name in names if name in posterior])
    values |= unchecked_parameters(result, family).by_name if family else {}
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    if (labels := mode_labels(family, values, np.repeat(range(shape[0]), shape[1]), True)) is None:
        raise ValueError(
            "This model's modes cannot be told apart: that takes continuous variables, and for a "
            "factory's model an exact likelihood. Compare the chains' predictions instead."
        )
    return labels.reshape(shape)


def telling_entries(result: xr.DataTree, labels: Ints, count: int) -> dict[str, Floats]:
    """The draws (chain, draw) of the entries whose variance lies most between the modes."""
    scored, members = [], labels.ravel() == np.unique(labels)[:, None]
    for name, variable in Examined(result).draws.data_vars.items():
        flat = variable.values.reshape(labels.size, -1).astype(float)
        centred = flat - flat.mean(axis=0)
        between = (np.square(members @ centred) / members.sum(axis=1)[:, None]).sum(axis=0)
        shares = between / np.maximum(np.square(centred).sum(axis=0), 1e-300)
        shares *= len(members) > 1  # with one mode, each variable's first entry
        # A symmetric matrix holds most entries twice, and so do two weights.
        for at in np.unique(-shares.round(9), return_index=True)[1][:count]:
            place = zip(variable.dims[2:], np.unravel_index(at, variable.shape[2:]), strict=True)
            text = ", ".join(str(variable[dim].values[i]) for dim, i in place)
            label = f"{name}[{text}]" if text else str(name)
            scored.append((shares[at], label, flat[:, at].reshape(labels.shape)))
    best = sorted(scored, key=lambda entry: -entry[0])[:count]
    return {label: values for _, label, values in best}


def _within(result: xr.DataTree, chosen: np.ndarray) -> xr.DataTree:
    posterior, groups = posterior_of(result), {"/": xr.Dataset(attrs=result.attrs)}
    places = {dim: xr.Variable("kept", at) for dim, at in zip(SAMPLE_DIMS, np.nonzero(chosen))}
    for name, child in result.children.items():
        group = child.to_dataset()
        if set(SAMPLE_DIMS) <= set(group.coords) and not name.startswith("prior"):
            if name.startswith("warmup"):
                continue
            group = same_draws(group, posterior, f"`{name}`").isel(places).drop_vars(SAMPLE_DIMS)
            group = group.rename(kept="draw").assign_coords(draw=range(np.count_nonzero(chosen)))
            group = by_draw(group.expand_dims(chain=[0]))
        if name not in ("diagnostics", "tempering"):
            groups[name] = group
    return xr.DataTree.from_dict(groups)
