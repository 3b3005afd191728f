"""Clocks, fresh processes and tables. Only the standard library, so that imports can be timed."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest import mock

type Row = dict[str, str | int | float]


def cpu_timed[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> tuple[T, float]:
    """The call's result and its CPU seconds, summed over all threads."""
    start = time.process_time()
    result = function(*args, **kwargs)
    return result, time.process_time() - start


def cpu_clock() -> float:
    """CPU seconds of this process and of the compilers that it has run."""
    used = os.times()
    return time.process_time() + used.children_user + used.children_system


def in_fresh_process[T](function: Callable[..., T], *args: Any, **environment: str) -> T:
    """Call a module-level function in a new interpreter, with extra environment variables."""
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawn) as pool:
        return pool.submit(function, *args).result()


def use_one_thread() -> None:
    """Libraries read these as they load, so call this before importing anything numerical."""
    libraries = ["MKL", "NUMBA", "OMP", "OPENBLAS"]
    names = [*(f"{library}_NUM_THREADS" for library in libraries), "VECLIB_MAXIMUM_THREADS"]
    os.environ.update(dict.fromkeys(names, "1"))


def markdown(rows: Iterable[Row]) -> Iterator[str]:
    for index, row in enumerate(rows):
        if index == 0:
            yield "| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|"
        yield "| " + " | ".join(map(_format, row.values())) + " |"


def print_table(rows: Iterable[Row]) -> None:
    """A row at a time, since a row can take minutes."""
    for line in markdown(rows):
        print(line, flush=True)


def _format(value: str | int | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 99.5 else f"{value:.3g}"
