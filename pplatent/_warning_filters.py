"""Filtering warnings safely when the user calls us from several threads.

`warnings.catch_warnings` replaces the list of filters for all threads, and puts back the list that
it found. When two threads overlap in it, one's filters can stay for good. So we never use it.
"""

import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from typing import Any, Literal

_NO_TEXT = re.compile("(?!)")


class _ThreadsPattern(threading.local):
    """A filter's message, which matches nothing in a thread that has not set `match`."""

    pattern, match = _NO_TEXT.pattern, _NO_TEXT.match

    def __reduce__(self) -> Any:
        """scikit-learn sends the filters to its workers."""
        return re.compile, (self.pattern,)


@contextmanager
def thread_filter(action: Literal["ignore", "error"], message: str = "") -> Iterator[None]:
    """Filter the warnings whose text starts with `message`, in this thread and block alone."""
    filters: Any = warnings.filters
    pattern: Any = _ThreadsPattern()
    pattern.match = re.compile(re.escape(message)).match
    entry = action, pattern, Warning, None, 0
    filters.insert(0, entry)
    warnings._filters_mutated()  # type: ignore[attr-defined]  # forgets what was shown before
    try:
        yield
    finally:
        del pattern.match
        current: Any = warnings.filters
        for holder in (filters, current):
            with suppress(ValueError):
                holder.remove(entry)


class _FilterGuard:
    """Counts the calls in progress. The last to end removes any filter that a race left behind."""

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0
        self._found: Any = None

    def __enter__(self) -> None:
        with self._lock:
            self._found = self._found if self._calls else warnings.filters
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            left: Any = warnings.filters
            if not self._calls and left is not self._found:
                left[:] = [entry for entry in self._found if entry in left]


_GUARD = _FilterGuard()


@cache
def leaving_no_filters[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For a public function: pandas and xarray, which it calls, do use `catch_warnings`."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        with _GUARD:
            return function(*args, **kwargs)

    guarded.__module__ = __package__  # where pickle finds it
    return guarded
