"""The model of a stream, from its first chunk or from the fit that it continues."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._blocks.parameter import Hyperparameters
from pplatent._data.chunks import Batches, Chunks
from pplatent._data.coding import Coding
from pplatent._data.digest import AbsentRows, Digest, Sample, sample_size, stacked
from pplatent._data.held import Held
from pplatent._data.table import Table
from pplatent._families.registry import names_of_those, summed_named
from pplatent._findings import Finding
from pplatent._fit.methods import method_for
from pplatent._model.building import build_model
from pplatent._model.family import Family
from pplatent._model.summed import Summed
from pplatent._results.relabelling import without_names
from pplatent._results.stored import (
    model_from,
    stored_family,
    stored_group,
    stored_parameters,
    stored_users_priors,
)
from pplatent._results.summary import STATISTICS, stored_statistics
from pplatent._targets.reading import Reading, read_model

_FEWEST_ROWS, _MOST_ROWS_GATHERED = 50, 8192

type Factory = Callable[..., Any]


@dataclass(frozen=True)
class Opening:
    """`first` is what the fit has before it reads on: the first chunk, or an earlier fit's rows.

    A parameter that `prior` leaves out has its default, scaled to all the rows read so far.
    """

    kind: type[Summed]
    options: dict[str, Any]
    prior: Hyperparameters
    users_priors: Sequence[str]
    method: str
    notes: list[Finding]
    digest: Digest
    first: Table | Held
    is_resumed: bool

    def family(self, table: AbsentRows) -> Summed:
        return self.kind(table, self.options, self.prior)

    def model(self, family: Family) -> pm.Model:
        return build_model(family, None, self.users_priors)


def _made_by(
    factory: Factory, table: Table, options: dict[str, Any], coding: Coding | None = None
) -> Any:
    weights = {} if table.row_weights is None else {"row_weights": table.row_weights}
    plain = pd.DataFrame(table.values, columns=table.columns, copy=False)
    return factory(coding.frame(table) if coding else plain, **options, **weights)


def _suitable() -> str:
    return names_of_those(lambda kind: summed_named(kind.name))


def _streamable(model: Any, method: str) -> Reading:
    reading = read_model(model)
    if reading is not None and reading.family.streaming_advice:
        raise ValueError(reading.family.streaming_advice)
    if reading is None or not summed_named(reading.family.name):
        raise ValueError(f"`fit_stream` fits a model of {_suitable()}. For any other, use `fit`.")
    if reading.family.has_explicit_latents:
        raise ValueError("`explicit_latents=True` needs the rows in memory. Leave it out.")
    if (
        reading.fixed
        or reading.added
        or reading.derived
        or (reading.other_priors and method != "em")
    ):
        raise ValueError(
            f"This model needs the rows in memory, because {reading.changes}. For a stream, keep "
            "to conjugate priors and add no terms."
        )
    return reading


def _size_for(family: Family) -> int:
    return sample_size(family.options["n_components"], len(family.table.columns))


def opened(
    factory: Factory, stream: Chunks, method: str, options: dict[str, Any], rng: Generator
) -> tuple[Opening, Batches]:
    """Also the rest of the stream."""
    reading, has_kinds = None, "likelihood" in inspect.signature(factory).parameters
    if has_kinds and _may_have_levels(factory) and len(rows := stream.telling_rows()):
        reading = _streamable(factory(rows, **options), method)
        stream.coding = reading.family.coding
    batches = Batches(stream)
    if (first := batches.whole_chunk()) is None:
        raise ValueError("`chunks` is empty. A generator or a reader can be read only once.")
    if (more := batches.take(max(_FEWEST_ROWS - len(first.values), 0))) is not None:
        first = stacked([first, more])
    if reading is None or stream.coding is None:
        told = _told_of(factory, stream.ordered) if has_kinds and stream.ordered else factory
        reading, first = _read_from_first_rows(told, first, batches, method, options)
    family, chosen = reading.family, method_for(reading, method)
    prior = {name: own for name, own in family.given_prior.items() if name in reading.users_priors}
    kind, digest = summed_named(family.name), Digest.of(first, _size_for(family), rng)
    return Opening(kind, family.options, prior, list(prior), *chosen, digest, first, False), batches


def _may_have_levels(factory: Factory) -> bool:
    """A user's own function might make any model."""
    function = getattr(factory, "func", factory)
    is_ours = getattr(function, "__module__", None) == "pplatent"
    kind = summed_named(function.__name__) if is_ours else None
    return kind is None or bool(kind.may_have_levels)


def _told_of(factory: Factory, ordered: Sequence[Any]) -> Factory:
    """The factory, with those columns ordered again, so that it gives them the kind `fit` would."""

    def told(rows: pd.DataFrame, **options: Any) -> Any:
        kinds = {label: pd.CategoricalDtype(ordered=True) for label in rows if label in ordered}
        return factory(rows.astype(kinds), **options)

    return told


def _read_from_first_rows(
    factory: Factory, first: Table, batches: Batches, method: str, options: dict[str, Any]
) -> tuple[Reading, Table]:
    """The factory is shown the first chunk, with more added if it is too short to fit."""
    while True:
        count = len(first.values)
        shown = first if count < _MOST_ROWS_GATHERED else _varied(first)
        try:
            model = _made_by(factory, shown, options)
            break
        except ValueError as error:
            if count >= _MOST_ROWS_GATHERED or (more := batches.take(count)) is None:
                raise ValueError(f"From the stream's first {count:,} rows: {error}") from None
            first = stacked([first, more])
    reading = _streamable(model, method)
    if not np.array_equal(reading.family.table.values, shown.values, equal_nan=True):
        raise ValueError("`factory` changes the rows that it is given. Change the chunks instead.")
    if reading.family.coding is not None:
        raise ValueError("Pass `mixture` itself as `factory`, and give its arguments by name.")
    return reading, first


def _varied(rows: Table) -> Table:
    """Only for reading the factory's options: in sorted rows, a column may not have varied yet."""
    flat = ~(rows.summary.highest > rows.summary.lowest)
    if not flat.any():
        return rows
    return replace(
        rows, values=np.where(flat, np.arange(len(rows.values))[:, None] % 2, rows.values)
    )


def reopened(
    factory: Factory, result: xr.DataTree, method: str, options: dict[str, Any], rng: Generator
) -> Opening:
    saved = stored_family(result := without_names(result))
    if not (kind := summed_named(saved.name)):
        raise ValueError(f"`resume` must be a result of {_suitable()}, not of `{saved.name}`.")
    table, size = saved.table, _size_for(saved)
    first: Table | Held
    if not isinstance(table, AbsentRows):
        _streamable(model_from(result), method)
        first, digest = table, Digest.of(table, size, rng)
    elif STATISTICS not in result.children:
        raise ValueError("`resume` needs a result of `fit` or `fit_stream`; this one was sampled.")
    else:
        statistics = stored_group(result, saved, STATISTICS)
        summed = kind(table, saved.options)
        first, digest = stored_statistics(statistics, summed), table.digest
        digest = replace(digest, sample=_simulated(summed, result, digest, size, rng))
    _check_same_model(factory, saved, digest.stand_in, method, options)
    local, given = saved.with_table(digest.stand_in), stored_users_priors(result)
    chosen = method_for(read_model(build_model(local, None, given)), method)
    return Opening(kind, saved.options, local.prior, given, *chosen, digest, first, True)


def _simulated(
    saved: Summed, result: xr.DataTree, digest: Digest, size: int, rng: Generator
) -> Sample:
    """The earlier rows are gone, so rows from their fit take their place in the sample."""
    rows = saved.stand_ins(stored_parameters(result, saved), size, rng)
    # Kernels that bin a table rely on its summary's range.
    rows = replace(rows, values=rows.values.clip(digest.summary.lowest, digest.summary.highest))
    return Sample.of(rows.weighted(np.full(size, digest.total_weight / size)), size, rng)


def _check_same_model(
    factory: Factory, saved: Family, rows: Table, method: str, options: dict[str, Any]
) -> None:
    """Options that the call leaves out are the saved ones."""
    inherited = {}
    if inspect.isfunction(factory):
        taken = inspect.signature(factory).parameters
        inherited = {name: value for name, value in saved.arguments.items() if name in taken}
    asked = _streamable(_made_by(factory, rows, inherited | options, saved.coding), method).family
    if asked.name != saved.name:
        raise ValueError(f"`resume` is a fit of `{saved.name}`, not of `{asked.name}`.")
    unlike = [name for name, value in asked.arguments.items() if saved.arguments.get(name) != value]
    if unlike:
        had = ", ".join(f"{name}={saved.arguments.get(name)!r}" for name in unlike)
        raise ValueError(f"`resume` was fitted with {had}. Give the same, or start a new fit.")
    given = (options.get("priors") or {}).keys() & asked.given_prior.keys()
    changed = [
        name
        for name in given
        for key, value in asked.given_prior[name].items()
        if not np.array_equal(value, saved.given_prior.get(name, {}).get(key, np.nan))
    ]
    if changed:
        raise ValueError(
            f"`resume` was fitted with another prior of {quoted(set(changed))}, which it keeps. "
            "Leave `priors` out, or start a new fit."
        )
