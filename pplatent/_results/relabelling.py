"""Give a result's components names, and reverse their signs."""

import json
from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from pplatent._arguments import component_numbers, quoted
from pplatent._data.reading import positions_of
from pplatent._model.family import COMPONENT_NAMES, Family
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.arrays import Floats
from pplatent._results.diagnosis import diagnose
from pplatent._results.stored import posterior_of, stored_family, with_factorys_labels


def relabel(result: xr.DataTree, names: Any = None, flip: Any = ()) -> xr.DataTree:
    """A copy of a result with its components named, or reversed in sign.

    The components are a mixture's clusters, factors, sources, latent dimensions or states. Every
    query, table and plot of the copy follows, and so does a file that it is saved to.

    Parameters
    ----------
    names
        A list with one for each component, in order; or a dict from some old labels to new ones.
    flip
        The old labels of the components to reverse. Their loadings, scores and correlations change
        sign together, so the fit is the same. A flip that would change the model is refused.

    Notes
    -----
    A flip is refused for a mixture's classes, for a state whose sign a fixed entry sets, and where
    the draws were not aligned. A structural model's states keep their names.
    """
    family = stored_family(result)
    if not len(labels := family.component_labels):
        raise ValueError(f"A result of `{family.name}` has no components to relabel.")
    copy, signs = result.copy(), np.ones(len(labels))
    signs[component_numbers("flip", () if flip is None else flip, labels)] = -1
    if (signs < 0).any():
        _flip(copy, family, signs)
    if names is not None:
        new = _read_names(names, labels.tolist())
        family.named(family.options, new)  # which may refuse
        _rename(copy, family, new)
        copy.attrs[COMPONENT_NAMES] = json.dumps(new)
        _reword_verdict(copy)
    return copy


def given_names(result: Any) -> list[Any]:
    return list(json.loads(getattr(result, "attrs", {}).get(COMPONENT_NAMES, "[]")))


def without_names[T](result: T) -> T:
    """With the factory's labels again. Anything that has no others is returned as it is."""
    if not (isinstance(result, xr.DataTree) and given_names(result)):
        return result
    copy, family = result.copy(), stored_family(result)
    _rename(copy, family, with_factorys_labels(result, family).component_labels.tolist())
    del copy.attrs[COMPONENT_NAMES]
    return copy


def _read_names(names: Any, old: list[Any]) -> list[Any]:
    if hasattr(names, "to_dict") and positions_of(old, getattr(names, "index", ())) is not None:
        names = names.to_dict()
    if isinstance(names, Mapping):
        given = dict(zip(component_numbers("names", list(names), old), names.values(), strict=True))
        names = [given.get(k, label) for k, label in enumerate(old)]
    if isinstance(names, str | Set) or not isinstance(names, Iterable):
        raise TypeError(
            "`names` must be a list with one for each component, or a dict from old labels to new "
            f"ones, not {names!r:.80}."
        )
    if len(names := list(names)) != len(old):
        raise ValueError(
            f"`names` must have one for each of the {len(old)} components, but it has "
            f"{len(names)}. To name only some, give a dict from their labels, {quoted(old)}."
        )
    for name in names:
        if not isinstance(name, str | Integral) or isinstance(name, bool) or name == "":
            raise ValueError(f"`names` must hold text or whole numbers, not {name!r:.80}.")
    new = list(map(str if any(isinstance(name, str) for name in names) else int, names))
    if len(set(new)) < len(new):
        raise ValueError(f"`names` must all differ, but the components would be {quoted(new)}.")
    return new


def _places(family: Family, group: xr.Dataset, dim: str, name: str) -> Any:
    """Which component stands at each place, since a user may have sorted or cut the group."""
    labels = np.atleast_1d(group[dim].values)
    if (found := positions_of(labels, family.component_labels)) is None:
        raise ValueError(
            f"The labels of `{name}` along {dim!r}, {quoted(labels, 4)}, are not the model's, "
            f"{quoted(family.component_labels, 4)}. Relabel the result as it came."
        )
    return found.reshape(group[dim].shape)


def _dims(family: Family) -> tuple[str, str]:
    return family.component_dim, family.component_dim + "_"


def _rename(result: xr.DataTree, family: Family, names: list[Any]) -> None:
    for name, node in result.children.items():
        group, labels = node.to_dataset(inherit=False), np.array(names)
        if dims := [dim for dim in _dims(family) if dim in group.coords]:
            new = {
                dim: (group[dim].dims, labels[_places(family, group, dim, name)]) for dim in dims
            }
            node.dataset = group.assign_coords(new)


def _reword_verdict(result: xr.DataTree) -> None:
    """The stored findings speak of the components by their labels."""
    stored = result["diagnostics"].attrs if "diagnostics" in result.children else {}
    if any(json.loads(stored.get(kind, "[]")) for kind in ("problems", "notes")):
        report = diagnose(result, warn=False)
        texts = {"problems": json.dumps(report.problems), "notes": json.dumps(report.notes)}
        result["diagnostics"].attrs = stored | texts | {"ok": int(report.ok)}


def _flip(result: xr.DataTree, family: Family, signs: Floats) -> None:
    own, reported = Symmetric.of(family), list(map(str, posterior_of(result, family).data_vars))
    own.check_flip(signs, reported)
    if not result.attrs["aligned"]:
        raise ValueError(
            "These draws are not aligned, so a flip is not known to be a symmetry. If priors, "
            "fixed values or added terms set the signs, change those and fit again. After "
            "`unalign`, use `align` first."
        )
    free = json.loads(result["posterior"].attrs.get("free_variables", "[]"))
    known = {*free, *family.parameters, *own.derived_dims, family.latent_name}
    if added := [name for name in reported if name not in known]:
        raise ValueError(
            f"{quoted(added)} was computed from the draws, and may depend on their signs. Drop it "
            "from the posterior, and compute it again after the flip."
        )

    def flipped(name: str, array: xr.DataArray, dims: Iterable[Any]) -> xr.DataArray:
        group, variable = result[name].to_dataset(), array.variable
        for dim in dims:
            along = signs[_places(family, group, dim, name)].astype(variable.dtype)
            variable = variable * xr.Variable(dim, along) + 0  # a fixed zero is not to show as -0
        return array.copy(data=variable.values)

    for name, array in result["posterior"].to_dataset().items():
        dims = [dim for dim in _dims(family) if dim in array.dims]
        if dims and name not in own.unsigned and array.dtype.kind == "f":
            result["posterior"][str(name)] = flipped("posterior", array, dims)
    if "alignment" in result.children and own.symmetry is not None:
        name, dim = own.symmetry.name, own.symmetry.dims[own.aligned_axis]
        applied = result["alignment"].to_dataset()[name]
        result["alignment"][name] = flipped("alignment", applied, [dim])
