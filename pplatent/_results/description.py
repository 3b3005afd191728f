"""One screen that says what a result found."""

import html
import json
import math
import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._arguments import number_between, quoted
from pplatent._data.digest import AbsentRows
from pplatent._families.registry import public_name
from pplatent._model.family import Family, MainTable
from pplatent._model.loadings import WithLoadings
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._results.building import SAMPLE_DIMS
from pplatent._results.diagnosis import Report, diagnose
from pplatent._results.stored import posterior_of, stored_family, unchecked_parameters

_WIDTH, _HEIGHT, _INDENT = 100, 44, 9
_LONGEST_LABEL, _LONGEST_FACT = 28, 3 * (_WIDTH - _INDENT - 8)
_MOST_FINDINGS, _MOST_ROWS = 3, 30
_VALUES_HELD, _FEWEST_DRAWS, _MOST_DRAWS = 10**7, 100, 4000
_FITS = {"em": "Maximum likelihood", "map": "The posterior mode", "vb": "Variational Bayes"}


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    """What `describe` says. It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    facts
        Pairs of a heading and a sentence or two.
    title, table
        The main table, with its cells as text and cut to fit the screen.
    """

    facts: list[tuple[str, str]]
    title: str
    table: pd.DataFrame

    def __repr__(self) -> str:
        table = [self.table.to_string()] if self.table.size else []
        return "\n".join([*_lines(self.facts), "", *textwrap.wrap(self.title, _WIDTH), *table])

    def _repr_html_(self) -> str:
        left = 'style="text-align: left; vertical-align: top"'
        facts = "".join(
            f"<tr><th {left}>{heading}</th><td {left}>{html.escape(text)}</td></tr>"
            for heading, text in self.facts
        )
        table = self.table.to_html() if self.table.size else ""
        body = f"<table>{facts}</table><p><b>{html.escape(self.title)}</b></p>{table}"
        # Without these classes, notebooks would typeset a name that holds dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def describe(result: xr.DataTree, *, ci_prob: float = 0.89) -> Description:
    """One screen: the model, the data, what ran, the verdict of `diagnose`, and the main table.

    That is a mixture's profiles, standardised loadings, ICA's mixing matrix, or else the
    parameters. Whatever is cut to fit the screen is said to be.
    """
    tail, posterior = (1 - number_between("ci_prob", ci_prob, 0, 1)) / 2, posterior_of(result)
    family = stored_family(result) if "family" in result.attrs else None
    facts = [("Model", _model(result, family, posterior))]
    facts += [] if family is None else [("Data", _data(family))]
    facts += [("Run", _run(result, posterior)), *_verdict(diagnose(result, warn=False))]
    facts = [(heading, _cut(text, _LONGEST_FACT)) for heading, text in facts]
    room = min(_HEIGHT - len(_lines(facts)) - 4, _MOST_ROWS)
    table, n_rows = _main_table(result, family, room)
    cells, remarks = _laid_out(table, tail)
    if len(cells) < n_rows:
        remarks.append(f"the first {len(cells)} of {n_rows:,} rows")
    return Description(
        facts, f"{_cut(table.title, _WIDTH)}. {'; '.join(remarks).capitalize()}.", cells
    )


def _lines(facts: list[tuple[str, str]]) -> list[str]:
    wrapper = textwrap.TextWrapper(_WIDTH, subsequent_indent=" " * _INDENT)
    return [line for heading, text in facts for line in wrapper.wrap(heading.ljust(_INDENT) + text)]


def _cut(label: Any, most: int = _LONGEST_LABEL) -> str:
    """On one line, with nothing in it that a terminal would act on."""
    text = "".join(c if c.isprintable() else " " for c in str(label))
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _model(result: xr.DataTree, family: Family | None, posterior: xr.Dataset) -> str:
    if family is None:
        return f"A model of your own, with the variables {quoted(list(posterior.data_vars))}."
    options, labels = family.options, family.component_labels
    sizes = [_counted(len(labels), family.component_dim)] * bool(len(labels))
    if labels.dtype.kind == "U":
        sizes[0] += f" ({quoted(labels, 5)})"
    sizes.append(_counted(family.n_parameters, "parameter"))
    chosen = [f"{name}={value!r}" for name, value in options.items() if isinstance(value, str)]
    text = f"{public_name(family.name)} with {' and '.join(sizes)}"
    text += f"{'; ' * bool(chosen)}{', '.join(chosen)}."
    for key, start in (("users_priors", "Your priors on"), ("added_terms", "Added terms:")):
        if names := json.loads(result.attrs.get(key, "[]")):
            text += f" {start} {quoted(names, 4)}."
    return text


def _data(family: Family) -> str:
    table, kinds = family.table, Counter(family.options.get("likelihood") or ())
    columns = _counted(len(table.columns), "column")
    columns += f" ({', '.join(f'{n} {kind}' for kind, n in kinds.items())})" * bool(kinds)
    if not family.has_rows:
        return (
            f"A covariance or correlation matrix of {columns}, from {table.total_weight:,.0f} rows."
        )
    if isinstance(table, AbsentRows):
        return f"{_counted(table.digest.n_rows, 'row')} by {columns}. The result holds no rows."
    noun, n_series = "row", len(family.constants.get("lengths", ()))
    if isinstance(family, TimeSeries):
        noun, columns = "step", columns + f", in {n_series:,} series" * (n_series > 1)
    text = f"{_counted(len(table.values), noun)} by {columns}"
    missing = int(table.gaps_by_row.sum())
    share = f"{_counted(missing, 'cell')} missing ({100 * missing / table.values.size:.2g}%)"
    text += f", with {share if missing else 'no cell missing'}."
    return text + f" Weights sum to {table.total_weight:,.6g}." * (table.row_weights is not None)


def _run(result: xr.DataTree, posterior: xr.Dataset) -> str:
    sampler, (chains, draws) = result.attrs.get("sampler"), map(posterior.sizes.get, SAMPLE_DIMS)
    if "fit" not in result.children:
        how = f", by {sampler}" * bool(sampler)
        return f"{_counted(chains or 0, 'chain')} of {_counted(draws or 0, 'draw')}{how}."
    record = result["fit"].to_dataset()
    text = _FITS.get(result.attrs.get("method", ""), "A fit") + f", by {sampler}" * bool(sampler)
    text += f", with {draws:,} draws." if draws != 1 else ": one estimate, with no intervals."
    names = {"log_likelihood": "Log-likelihood", "bic": "BIC", "elbo": "ELBO"}
    figures = {title: float(record.get(name, np.nan)) for name, title in names.items()}
    return text + "".join(
        f" {t} {value:,.1f}." for t, value in figures.items() if np.isfinite(value)
    )


def _verdict(report: Report) -> list[tuple[str, str]]:
    found = [("Problem", text) for text in report.problems] + [("Note", t) for t in report.notes]
    text = report.headline.replace("\n", " ")
    if (more := len(found) - _MOST_FINDINGS) > 0:
        text += f" `diagnose` has {_counted(more, 'more finding')}."
    return [("Verdict", text), *found[:_MOST_FINDINGS]]


def _main_table(result: xr.DataTree, family: Family | None, room: int) -> tuple[MainTable, int]:
    """Its first rows, and how many it has."""
    if family is None:
        return _parameters(posterior_of(result), room)
    parameters = unchecked_parameters(result, family)
    most = int(np.clip(_VALUES_HELD // max(parameters.shape[1], 1), _FEWEST_DRAWS, _MOST_DRAWS))
    if (own := family.main_table(evenly_thinned(parameters, most))) is not None:
        return own._replace(draws=own.draws[:, :room], rows=own.rows[:room]), len(own.rows)
    if isinstance(family, WithLoadings):
        factors, names = family.stored_loadings(result), family.table.columns
        shown = np.arange(min(len(names), room))
        draws = factors.standardised(factors.some_draws(most), shown, factors.is_oblique)
        title = f"Standardised {'pattern' if factors.is_oblique else 'loadings'}."
        title = " ".join([title, *factors.remarks]).removesuffix(".")
        return MainTable(title, draws, names[shown].tolist(), factors.names.tolist(), True), len(
            names
        )
    posterior = posterior_of(result, family)
    return _parameters(posterior[[name for name in family.parameters if name in posterior]], room)


def _parameters(posterior: xr.Dataset, room: int) -> tuple[MainTable, int]:
    rows: list[str] = []
    draws, total = [np.empty((math.prod(posterior.sizes.get(d, 1) for d in SAMPLE_DIMS), 0))], 0
    for name, array in posterior.items():
        dims, shape = array.dims[2:], array.shape[2:]
        total += math.prod(shape)
        for _, at in zip(range(room - len(rows)), np.ndindex(shape), strict=False):
            labels = ", ".join(str(array[dim].values[i]) for dim, i in zip(dims, at, strict=True))
            rows.append(f"{name}[{labels}]" if dims else str(name))
            draws.append(array.values[:, :, *at].reshape(-1, 1))
    return MainTable("Parameters", np.hstack(draws)[..., None], rows, [""]), total


def _laid_out(table: MainTable, tail: float) -> tuple[pd.DataFrame, list[str]]:
    """With intervals if all columns then fit the screen, or else sds; or as many means as fit."""
    draws, count = table.draws[..., : _WIDTH // 4], len(table.columns)
    parts = draws.mean(axis=0), *np.quantile(draws, (tail, 1 - tail), axis=0), draws.std(axis=0)
    rows = [_cut(row, _LONGEST_LABEL * (1 + (count == 1))) for row in table.rows]
    columns, summary = list(map(_cut, table.columns[: draws.shape[-1]])), np.stack(parts, axis=-1)
    styles = list(map(_style, summary, np.resize(table.is_unitless, len(rows))))

    def frame(doubt: str) -> pd.DataFrame:
        cells = [
            [_cell(own, s, doubt) for own in row] for row, s in zip(summary, styles, strict=True)
        ]
        return pd.DataFrame(cells, rows, columns)

    def fits(cells: pd.DataFrame) -> bool:
        return cells.empty or max(map(len, cells.to_string().splitlines())) <= _WIDTH

    doubts = {" [{1}, {2}]": f"{100 * (1 - 2 * tail):g}% intervals", " ({3})": "sds"}
    for doubt, name in doubts.items() if len(draws) > 1 else ():
        if fits(cells := frame(doubt)):
            return cells, [f"posterior means and {name}"]
    cells, remarks = frame(""), ["posterior means" if len(draws) > 1 else "estimates"]
    while not fits(cells):
        cells = cells.iloc[:, :-1]
    if cells.shape[1] < count:
        remarks.append(f"the first {cells.shape[1]} of {count:,} columns")
    return cells, remarks


def _style(row: Floats, is_unitless: bool) -> str:
    """From means, bounds and sds (C, 4): the places that the row's size and its doubt call for."""
    if is_unitless:
        return "z.2f"
    size = np.abs(row[np.isfinite(row)]).max(initial=0)
    magnitude, digits = math.floor(math.log10(size)) if size > 0 else 0, 3
    if len(widths := (row[:, 2] - row[:, 1])[row[:, 2] > row[:, 1]]):
        digits = int(np.clip(magnitude + 1 - math.floor(math.log10(np.median(widths))), 3, 9))
    return f"z.{max(digits - 1 - magnitude, 0)}f" if -5 < magnitude < 7 else f"z.{digits - 1}e"


def _cell(summary: Floats, style: str, doubt: str) -> str:
    """A fixed entry has no doubt to show."""
    template = "{0}" + doubt * bool(summary[1] < summary[2])
    return template.format(*(format(value, style) for value in summary))
