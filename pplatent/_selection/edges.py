"""Whether the best candidate lies at an end of the values that were tried."""

from collections.abc import Iterable
from typing import Any

from pplatent._selection.candidates import SIZES, Candidate


def edge_notes(
    best: Candidate, candidates: list[Candidate], names: Iterable[str], data: Any
) -> list[str]:
    """A note for each of those arguments whose range the winner ends, if it could go on."""
    notes = []
    for name in names:
        value, tried = best.arguments[name], {each.arguments[name] for each in candidates}
        if len(tried) == 1 or min(tried) < value < max(tried):
            continue
        beyond, word = (value + 1, "larger") if value == max(tried) else (value - 1, "smaller")
        if name in SIZES and beyond < 1:
            continue
        neighbour = Candidate(best.factory, best.arguments | {name: beyond})
        with neighbour.trying():
            neighbour.built(data)
        if neighbour.error is None:
            noun = "size" if name in SIZES else f"`{name}`"
            notes.append(f"A {word} {noun} may be better: widen the range.")
    return notes
