"""What comparing models of series needs: their pasts alone, and the steps that are no test."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pplatent._families.statespace.definition import StateSpaceDefinition
from pplatent._families.statespace.engine import Engine
from pplatent._families.statespace.queries import DENSITIES
from pplatent._numerics.arrays import Floats

# Two sds for the wide states, in their units, both far past anything that the data hold.
_PROBING_WIDTHS = 1e5, 1e8


def first_steps(
    family: StateSpaceDefinition, kept: NDArray[np.bool_]
) -> tuple[Any, dict[str, Any]]:
    def tables(values: Floats, columns: Any) -> Any:
        return family.by_series(pd.DataFrame(values, columns=columns), kept)

    ends = np.cumsum(kept)[family.starts[1:-1] - 1]
    names, by_row = np.array(family.options["regressors"]), {}
    # A user of `state_space` gives the regressors that drive the emission as that matrix itself.
    is_given_whole = family.name == "state_space" and len(family.drivers)
    known = family.fixed_regressors if is_given_whole else np.arange(len(names))
    if len(known):
        by_row["exog"] = tables(family.exog[:, known], names[known])
    if is_given_whole:
        (d, s, e), fixed = family.drivers.T, family.structure.matrices["observation"]
        emission = np.repeat(fixed[None, :, : family.structure.n_states], len(kept), axis=0)
        emission[:, d, s] = np.nan_to_num(family.exog[:, e])
        by_row["emission"] = np.split(emission[kept], ends) if len(ends) else emission[kept]
    return tables(family.table.values, family.table.columns), by_row


def _step_densities(engine: Engine, parameters: Floats) -> Floats:
    terms = np.empty(len(engine.series.values))
    engine.forward(DENSITIES)(parameters[: engine.structure.layout.size].copy(), terms)
    return terms


def wide_steps(family: StateSpaceDefinition, parameters: Floats) -> NDArray[np.bool_]:
    """The steps that pin a wide state down: those whose density falls as that state is widened."""
    structure, wide, terms = family.structure, family.wide_states, []
    if not wide.any():
        return np.zeros(len(family.table.values), bool)
    for width in _PROBING_WIDTHS:
        cov = structure.matrices["initial_cov"] * np.outer(~wide, ~wide)
        cov += np.diag(wide * (width * family.scales.state) ** 2)
        probe = replace(structure, matrices=structure.matrices | {"initial_cov": cov})
        terms.append(_step_densities(Engine(probe, family.engine.series), parameters))
    return np.asarray(terms[0] > terms[1] + np.log(_PROBING_WIDTHS[1] / _PROBING_WIDTHS[0]) / 2)


def start_correction(family: StateSpaceDefinition, parameters: Floats) -> float:
    if not (wide := wide_steps(family, parameters)).any():
        return 0.0
    terms = _step_densities(family.engine, parameters)
    return family.gain_from_averaging(wide, terms, family.scales.column)
