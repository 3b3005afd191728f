"""The models that `select` is asked to compare."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pplatent._arguments import quoted, whole_number
from pplatent._model.family import Family
from pplatent._targets.reading import read_model

SIZES = ("n_components", "n_states")
MOST_CANDIDATES = 1000
# These come with the rows, so a list of them is never a list of choices.
_DATA = ("row_weights", "exog", "covariates", "groups")
_LAYERS = "hidden"
# One value of these is itself a list or a dict, so the choices are a list of such.
_COMPOUND = ("arma", "drifting", "quarterly", "equal", "factors")
_PAIRS = "correlated_noise"


@dataclass
class Candidate:
    """One setting of a factory's arguments, and what has become of it so far."""

    factory: Callable[..., Any]
    arguments: dict[str, Any]
    error: Exception | None = None
    result: xr.DataTree | None = None
    converged: bool = False
    problems: list[str] = field(default_factory=list)
    model: pm.Model = field(init=False)
    family: Family = field(init=False)

    @contextmanager
    def trying(self) -> Iterator[None]:
        """One candidate's failure goes in the table, and the others carry on."""
        try:
            yield
        except Exception as error:
            self.error = error

    def built(self, data: Any, **replaced: Any) -> tuple[pm.Model, Family]:
        model = self.factory(data, **self.arguments | replaced)
        if not isinstance(model, pm.Model) or (reading := read_model(model)) is None:
            raise TypeError(
                "`factory` must return the model of a factory such as `gaussian_mixture`, with its "
                "likelihood unchanged. Compare other models with `arviz.compare`."
            )
        return model, reading.family


def needs_sizes(factory: Any, arguments: dict[str, Any]) -> bool:
    """Whether the factory has a size that neither the arguments nor a default of its own gives."""
    if not callable(factory):
        raise TypeError(
            "`factory` must be the function itself, as in select(gaussian_mixture, data), not a "
            f"{type(factory).__name__}."
        )
    parameters = inspect.signature(factory).parameters
    own = next((parameters[name] for name in SIZES if name in parameters), None)
    if own is None or own.default not in (None, own.empty):
        return False
    return arguments[SIZES[0]] is None and SIZES[1] not in arguments


def candidates_of(factory: Any, arguments: dict[str, Any]) -> tuple[pd.Index, list[Candidate]]:
    """Every combination of the arguments that are ranged over, and an index that labels them."""
    signature = inspect.signature(factory)
    arguments, names = _with_size(signature, arguments)
    try:
        signature.bind(None, **arguments)
    except TypeError as error:
        taken = quoted(list(signature.parameters)[1:], 20)
        raise TypeError(f"After the data, the factory takes {taken}: {error}.") from None
    found = {name: _choices(name, value) for name, value in arguments.items()}
    ranged = {name: values for name, values in found.items() if values is not None}
    if not ranged:
        raise ValueError(
            "The factory has no size to range over. Give a list of values for some argument, such "
            'as trend=["level", "slope"].'
        )
    if (count := math.prod(map(len, ranged.values()))) > MOST_CANDIDATES:
        raise ValueError(
            f"That makes {count:,} candidates, past the limit of {MOST_CANDIDATES:,}. Give fewer."
        )
    settings = [dict(zip(ranged, row, strict=True)) for row in itertools.product(*ranged.values())]
    levels = [
        pd.Index([_label(setting[name]) for setting in settings], name=names.get(name, name))
        for name in ranged
    ]
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    if not index.is_unique:
        twice = quoted(index[index.duplicated()][:1])
        raise ValueError(f"The candidate {twice} is listed twice. Give each value once.")
    return index, [Candidate(factory, arguments | setting) for setting in settings]


def _with_size(
    signature: inspect.Signature, arguments: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The arguments with the size first, under the factory's name for it; and the user's name."""
    arguments, usual = dict(arguments), SIZES[0]
    size = arguments.pop(usual)
    own = next((name for name in SIZES if name in signature.parameters), usual)
    if own in arguments:
        if size is not None:
            raise TypeError(f"`{usual}` stands for this factory's `{own}`. Give only one of them.")
        return {own: arguments.pop(own)} | arguments, {}
    return (arguments, {}) if size is None else ({own: size} | arguments, {own: usual})


def _choices(name: str, value: Any) -> range | list[Any] | None:
    """None for an argument that is passed on as it is."""
    if isinstance(value, range) and name not in _DATA and value[MOST_CANDIDATES:]:
        raise ValueError(
            f"`{name}` is {value}, past the limit of {MOST_CANDIDATES:,} candidates. Give fewer."
        )
    if name in SIZES:
        listed = list(value) if np.iterable(value) and not isinstance(value, str) else [value]
        value = [whole_number(name, size) for size in listed]
    if name in _DATA or not isinstance(value, range | list | tuple):
        return None
    if name in (*_COMPOUND, _PAIRS):
        inner = [part for one in value if isinstance(one, list | tuple) for part in one]
        is_one_value = not value or any(map(np.isscalar, inner if name == _PAIRS else value))
        return None if is_one_value else list(value)
    if name == _LAYERS and isinstance(value, tuple):
        return None
    if not value:
        raise ValueError(f"`{name}` is empty. Give at least one value to try.")
    if isinstance(value, range):
        return value
    simple = all(one is None or isinstance(one, str | Number | np.bool_ | dict) for one in value)
    return list(value) if simple else None


def _label(value: Any) -> Any:
    """pandas would turn None into NaN, which looks nothing up, and whole numbers into floats."""
    return str(value) if value is None or isinstance(value, list | tuple | dict) else value
