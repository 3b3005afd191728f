"""What diagnostics report."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class DiagnosticWarning(UserWarning):
    """A reason not to trust a result as it stands. `diagnose` gives the whole report."""


class Finding(NamedTuple):
    text: str
    is_problem: bool


def problem(text: str) -> Finding:
    return Finding(text, True)


def note(text: str) -> Finding:
    return Finding(text, False)


def size_findings(sizes: NDArray[np.integer], count: int) -> list[Finding]:
    """For a sparse prior: `sizes` are how many of the `count` components each draw uses."""
    used = int(np.bincount(sizes).argmax())
    if used < count:
        text = (
            f"{used} of the {count} components are in use. The rest come last and mean nothing; "
            "chains mix faster in a model without them."
        )
        return [note(text)]
    text = f"All {count} components are in use, so the data may need more. Raise `n_components`."
    return [problem(text)]


_ARE_WITHHELD = ContextVar("diagnostic warnings are withheld", default=False)


@contextmanager
def without_diagnostic_warnings() -> Iterator[None]:
    """For a caller that reports its fits' problems itself. Other threads still warn."""
    token = _ARE_WITHHELD.set(True)
    try:
        yield
    finally:
        _ARE_WITHHELD.reset(token)


def warn(text: str, category: type[Warning] = DiagnosticWarning) -> None:
    """Warn at the user's own line."""
    if not (category is DiagnosticWarning and _ARE_WITHHELD.get()):
        warnings.warn(text, category, skip_file_prefixes=(str(Path(__file__).parent),))
