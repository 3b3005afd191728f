"""Checks on the scalar arguments of public functions."""

import sys
from collections.abc import Collection, Set
from numbers import Integral, Real
from typing import Any

import numpy as np

type Seed = int | np.random.Generator | np.random.SeedSequence | None

# Stored draws past this many bytes are refused before anything is allocated.
MAX_BYTES = 8 * 2**30
MOST_CHAINS = 1000
# Twelve days, at a microsecond each.
MOST_TRANSITIONS = 10**12
# These arguments mean the same in every function. Any other must only fit the kernels' integers.
_LARGEST = {"n_init": 10_000, "max_treedepth": 30} | dict.fromkeys(["tune", "thin"], 10**9)


def whole_number(name: str, value: Any, minimum: int = 1, maximum: int = sys.maxsize) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be a whole number of at least {minimum}, not {value!r}.")
    if int(value) > (largest := _LARGEST.get(name, maximum)):
        raise ValueError(f"`{name}` is {value:,}, past the limit of {largest:,}. Lower it.")
    return int(value)


def run_lengths(draws: Any, tune: Any, chains: Any, thin: Any) -> tuple[int, int, int, int]:
    """For chains that each have a sampler and a workspace of their own."""
    draws, tune = whole_number("draws", draws), whole_number("tune", tune, 0)
    chains, thin = whole_number("chains", chains, 1, MOST_CHAINS), whole_number("thin", thin)
    if (total := chains * (tune + draws * thin)) > MOST_TRANSITIONS:
        raise ValueError(
            f"The run would take {total:,} transitions, past the limit of {MOST_TRANSITIONS:,}. "
            "Lower `draws`, `thin`, `tune` or `chains`."
        )
    return draws, tune, chains, thin


def thinning(thin: Any, effort: Any) -> tuple[int, float | None]:
    """The first round's thinning, and the effort if the run is to choose its own length."""
    effort = number_between("effort", effort, 0, 1e6)
    if isinstance(thin, str):
        if thin != "auto":
            raise ValueError(f'`thin` must be "auto" or a whole number, not {thin!r}.')
        return 1, effort
    if effort != 1:
        raise ValueError('`effort` is the budget of thin="auto". Leave out `effort` or `thin`.')
    return whole_number("thin", thin), None


def number_between(name: str, value: Any, low: float, high: float, closed: bool = False) -> float:
    """Check low < value < high; `closed` admits `low` itself."""
    valid = isinstance(value, Real) and not isinstance(value, bool)
    if not valid or not (low < float(value) < high or (closed and value == low)):
        interval = f"{'[' if closed else '('}{low:g}, {high:g})"
        raise ValueError(f"`{name}` must be a number in {interval}, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{name}` must be one of {quoted(choices)}, not {value!r}.")
    return value


def component_numbers(name: str, value: Any, labels: Any) -> list[int]:
    """The positions of one of the components' `labels`, or of any collection of them.

    Where the labels are text, positions will do too.
    """
    labels = np.asarray(labels).tolist()
    known = {label: k for k, label in enumerate(labels)}
    known |= {k: k for k, label in enumerate(labels) if isinstance(label, str)}
    given = np.ravel(np.array(list(value) if isinstance(value, Set) else value, object))
    if not all(
        isinstance(k, str | Integral) and not isinstance(k, bool) and k in known for k in given
    ):
        wanted = f"whole numbers from 0 to {len(labels) - 1}"
        wanted = wanted if labels == list(range(len(labels))) else f"labels from {quoted(labels)}"
        raise ValueError(f"`{name}` must hold {wanted}, not {value!r}.")
    return [known[k] for k in given]


def within_memory(what: str, n_values: float, remedy: str) -> None:
    if 8 * n_values > MAX_BYTES:
        raise ValueError(
            f"{what} would take {8 * n_values / 2**30:,.1f} GiB, past the limit of "
            f"{MAX_BYTES // 2**30} GiB. {remedy}"
        )


def quoted(names: Collection[Any], most: int = 8) -> str:
    """List names for a message, cutting a long list short."""
    shown = [repr(name.item() if isinstance(name, np.generic) else name) for name in names]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def name_of(variable: Any) -> str:
    """Users may give a variable or its name."""
    return str(getattr(variable, "name", variable))
