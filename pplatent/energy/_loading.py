"""A saved energy model, read back."""

import json
from os import PathLike

import numpy as np
import xarray as xr

from pplatent._data.reading import plain_labels
from pplatent._data.table import FEATURE
from pplatent._findings import Finding
from pplatent.energy._builtin import built_in
from pplatent.energy._chains import Reference
from pplatent.energy._graph import Energy
from pplatent.energy._model import CUSTOM, FORMAT_VERSION, EnergyModel
from pplatent.montecarlo._draws import Judged


def load(source: str | PathLike[str] | xr.DataTree, energy: Energy | None = None) -> EnergyModel:
    """The model that `save` wrote, or that `to_datatree` gave.

    A file holds no code, so a model of your own needs its `energy` again. That is checked against
    a few stored values.
    """
    tree = (
        source if isinstance(source, xr.DataTree) else xr.load_datatree(source, engine="h5netcdf")
    )
    if "energy_format_version" not in tree.attrs:
        raise ValueError("This is not a saved energy model. Open a result with `xr.open_datatree`.")
    if (saved := tree.attrs["energy_format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"This model has format version {saved}, and this pplatent reads up to "
            f"{FORMAT_VERSION}. Upgrade pplatent."
        )
    kind, stored = tree.attrs["energy"], tree["reference"].to_dataset()
    params = {name: tree["params"][name].values for name in json.loads(tree.attrs["names"])}
    columns = plain_labels(stored.indexes[FEATURE])
    reference = Reference(np.array(stored["mean"]), np.array(stored["root"]))
    if kind != CUSTOM:
        if energy is not None:
            raise TypeError(f"This is the built-in {kind} energy. Leave `energy` out.")
        model: EnergyModel = built_in(kind, params, columns, reference)
    elif energy is None:
        raise TypeError("This model has an energy of your own. Pass that function as `energy`.")
    else:
        model = EnergyModel(energy, params, len(columns), fixed=json.loads(tree.attrs["fixed"]))
        found = model.energy(stored["probe"].values)
        if not np.allclose(found, stored["probe_energy"], rtol=1e-7, equal_nan=True):
            raise ValueError(
                "`energy` is not the function that this model was saved with: it gives other "
                "values. For the parameters alone, open the file with `xr.open_datatree`."
            )
    findings = tuple(Finding(*finding) for finding in json.loads(tree.attrs["findings"]))
    return model._but(
        _columns=columns,
        _reference=reference,
        _verdict=Judged(_findings=findings),
        history=tree["history"].to_dataset().copy(deep=True) if "history" in tree else None,
    )
