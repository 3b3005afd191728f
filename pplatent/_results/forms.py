"""The labels and types of a user's table, on their way from the model to the result and back."""

from typing import Any

import pymc as pm
import xarray as xr

from pplatent._data.digest import AbsentRows
from pplatent._data.filling import Original
from pplatent._data.saved_forms import form_as_json
from pplatent._model.family import OBSERVED, Family
from pplatent._model.series import TimeSeries
from pplatent._pymc.bridge import form_of
from pplatent._results.stored import FORM, stored_form


def form_attrs(model: pm.Model, family: Family | None) -> dict[str, str]:
    observed = model.named_vars.get(OBSERVED)
    if family is None or observed not in model.observed_RVs or (form := form_of(observed)) is None:
        return {}
    return {FORM: form_as_json(form, family.table)}


def original_of(result: xr.DataTree, family: Family, data: Any) -> Original:
    """The family's table as the user gave it, to the factory or else as `data`."""
    if data is None:
        if isinstance(family.table, AbsentRows):
            raise ValueError(
                "This result holds no rows, as it was fitted to Dask data or a stream. Pass some "
                "as `data`, a partition or a chunk at a time."
            )
        return Original.rebuilt(family.table, family.levels, stored_form(result, family))
    read = Original.of_series if isinstance(family, TimeSeries) else Original.of_rows
    return read(family.table, family.levels, data)
