"""Each variable's log prior density by draw, for ArviZ's power-scaling."""

from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from pplatent._jit.clock import compiling
from pplatent._model.density import prior_terms
from pplatent._model.family import Draws, Family
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import batches
from pplatent._numerics.callbacks import Function, Terms
from pplatent._numerics.layout import Layout
from pplatent._pymc.priors import Densities, prior_function
from pplatent._results.building import by_chain
from pplatent._targets.target import Target

# A run asks once for each of its rounds.
_graphs: WeakKeyDictionary[Target, Densities] = WeakKeyDictionary()


def log_priors(target: Target, values: Draws) -> dict[str, Floats]:
    """(S) for each free variable: its density given its parents, over all entries, no Jacobian.

    `values` must not be aligned yet, since a change of the states' basis changes their prior. A
    family's latents are left out, because its stored likelihood has integrated over them.
    """
    family, model = target.family, target.model
    names = [rv.name for rv in model.free_RVs if not (family and rv.name == family.latent_name)]
    found = {}
    if family is not None:
        compiled = (name for name in names if name in family.given_prior)
        found = {name: _by_kernel(family, name, values[name]) for name in compiled}
    if others := [name for name in names if name not in found]:
        found |= zip(others, _by_graph(target, others, values), strict=True)
    return {name: found[name] for name in names}


def attach_log_priors(result: xr.DataTree, found: dict[str, Floats]) -> None:
    if found:
        n_chains = result["posterior"].sizes["chain"]
        stacked = {name: draws.reshape(n_chains, -1) for name, draws in found.items()}
        result["log_prior"] = by_chain(stacked, result)


def _by_kernel(family: Family, name: str, draws: Floats) -> Floats:
    layout = Layout({name: family.parameters[name].shape})
    terms = prior_terms(family.parameters, {name: family.given_prior[name]}, layout)
    density, rows = Function.bind(Terms.add, terms), draws.reshape(len(draws), layout.size)
    return np.concatenate([density.map(rows[at], 0)[0] for at in batches(*rows.shape)])


def _by_graph(target: Target, names: list[str], values: Draws) -> list[Floats]:
    count, size = len(values[names[0]]), sum(draws[0].size for draws in values.values())
    with compiling:
        if target not in _graphs:
            _graphs[target] = prior_function(target.model, names, values)
        function = _graphs[target]
        parts = [function({n: v[at] for n, v in values.items()}) for at in batches(count, size)]
    return list(np.concatenate(parts, axis=1))
