"""A one-line progress bar for terminals and notebooks, which short runs never show."""

import sys
import time
from typing import Self

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.2
_WIDTH = 24
_open: list["Progress"] = []


def show_compiling(what: str) -> None:
    """On the innermost bar, if there is one."""
    for progress in _open[-1:]:
        if progress._due():
            progress._draw(f"compiling {what}, once on this machine")


class Progress:
    def __init__(self, label: str, enabled: bool) -> None:
        self._label = label
        self.is_enabled = enabled
        self._started = time.monotonic()
        self._next_draw = self._started + _QUIET_SECONDS
        self._shown = False
        self._steps = self._length = 0

    def __enter__(self) -> Self:
        _open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _open.remove(self)
        if self._shown:
            print(file=sys.stderr)

    def update(self, done: float, total: float) -> None:
        """Show a share of a known total."""
        if self._due() or (self._shown and done >= total):
            share = min(done / total, 1.0)
            self._draw(f"[{('#' * round(share * _WIDTH)).ljust(_WIDTH, '.')}] {share:4.0%}")

    def tick(self, steps: int = 1) -> None:
        """Count steps of a job whose length is not known."""
        self._steps += steps
        if self._due():
            self._draw(f"{self._steps:,} iterations")

    def _due(self) -> bool:
        return self.is_enabled and time.monotonic() >= self._next_draw

    def _draw(self, state: str) -> None:
        now = time.monotonic()
        line = f"\r{self._label}: {state}, {now - self._started:.0f} s"
        self._length = max(self._length, len(line))
        print(line.ljust(self._length), end="", file=sys.stderr, flush=True)
        self._next_draw = now + _REDRAW_SECONDS
        self._shown = True
