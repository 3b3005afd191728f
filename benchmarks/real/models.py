"""The model of each family that is fitted to each real table. Sizes follow from its shape alone."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd
import pymc as pm

import pplatent as ppl
from benchmarks.real.tables import Named

type Case = tuple[str, str, Callable[[], pm.Model]]  # the table, a label and the model's maker

TABLE_FAMILIES = "gaussian_mixture", "ppca", "factor_analysis", "ica"
SERIES_FAMILIES = "structural", "state_space", "dynamic_factor"


def standardised(values: pd.DataFrame) -> pd.DataFrame:
    return (values - values.mean()) / values.std()


def most_full_components(values: pd.DataFrame) -> int:
    """As many as could each have twice the rows that a covariance needs."""
    return len(values) // (2 * (values.shape[1] + 1))


def cases(family: str, collection: list[Named]) -> Iterator[Case]:
    for name, kind, values in collection:
        size, scaled = values.shape[1], standardised(values)
        if family == "gaussian_mixture":
            form = "diag" if kind == "wide" else "full"
            yield name, f"2, {form}", partial(ppl.gaussian_mixture, values, 2, form)
        elif family == "ppca":
            count = size - 1 if kind == "nearly noise-free" else min(size - 1, 3)
            yield name, str(count), partial(ppl.ppca, scaled, count)
        elif family == "factor_analysis":
            count = max(k for k in (1, 2, 3) if k < size and (size - k) ** 2 >= size + k)
            yield name, str(count), partial(ppl.factor_analysis, values, count)
        elif family == "ica":
            yield name, str(min(size, 4)), partial(ppl.ica, scaled, min(size, 4))
        elif family == "structural" and size == 1:
            for trend in "level", "slope":
                yield name, trend, partial(ppl.structural, values, trend)
        elif family == "state_space" and size == 1:
            yield name, "1", partial(ppl.state_space, values, 1)
        elif family == "dynamic_factor" and size > 1:
            yield name, "1", partial(ppl.dynamic_factor, values, 1)


def mixtures(form: str, collection: list[Named]) -> Iterator[Case]:
    """Two to five components in turn, so that many have more than their table supports."""
    shift = ["full", "tied", "diag", "spherical"].index(form)
    for position, (name, _, values) in enumerate(collection):
        count = 2 + (position + shift) % 4
        if form == "full":
            count = min(count, most_full_components(values))
        if count > 1:
            yield name, str(count), partial(ppl.gaussian_mixture, standardised(values), count, form)
