"""Time spent computing, apart from time spent compiling or loading compiled code."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from numba.core import event
from numba.core.compiler_lock import global_compiler_lock

from pplatent._progress import show_compiling

# Whatever runs under this counts as compilation, as numba's own work does. It also keeps threads
# apart while PyTensor changes its process-wide flags, which a race would leave changed.
compiling = global_compiler_lock


class Elapsed(NamedTuple):
    wall: float
    cpu: float
    compiling: float


def _now() -> tuple[float, float]:
    used = os.times()
    return time.perf_counter(), time.process_time() + used.children_user + used.children_system


class _CompilerWatch(event.Listener):
    def __init__(self) -> None:
        self.wall = self.cpu = 0.0
        self._depth, self._since, self._lock = 0, _now(), threading.Lock()

    def on_start(self, _: Any) -> None:
        with self._lock:
            self._since = self._since if self._depth else _now()
            self._depth += 1

    def on_end(self, _: Any) -> None:
        with self._lock:
            self._depth -= 1
            if not self._depth:
                wall, cpu = _now()
                self.wall += wall - self._since[0]
                self.cpu += cpu - self._since[1]


class _CompilerNotice(event.Listener):
    """numba sends this event only when its cache has nothing to offer."""

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("pplatent."):
            show_compiling(" ".join(part.strip("_") for part in module.split(".")[-2:]))
        elif not module.startswith("numba."):
            show_compiling("the model's graph")

    def on_end(self, _: Any) -> None:
        pass


class _FirstCompilation(event.Listener):
    def __init__(self, package: str, action: Callable[[], None]) -> None:
        self._package, self._actions = package, [action]

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if self._actions and module.startswith(self._package):
            self._actions.pop()()

    def on_end(self, _: Any) -> None:
        pass


def at_first_compilation(package: str, action: Callable[[], None]) -> AbstractContextManager[Any]:
    """Within this block, act once if a kernel of the package is not in the cache."""
    watch: AbstractContextManager[Any] = event.install_listener(
        "numba:compile", _FirstCompilation(package, action)
    )
    return watch


event.register("numba:compile", _CompilerNotice())
_WATCH = _CompilerWatch()
event.register("numba:compiler_lock", _WATCH)


class Stopwatch:
    def __init__(self) -> None:
        self._start = self._read()

    @staticmethod
    def _read() -> Elapsed:
        wall, cpu = _now()
        return Elapsed(wall - _WATCH.wall, cpu - _WATCH.cpu, _WATCH.wall)

    def elapsed(self) -> Elapsed:
        return Elapsed(*(now - then for now, then in zip(self._read(), self._start, strict=True)))
