"""Which mode each draw lies in."""

import itertools

import numpy as np
from scipy.sparse.csgraph import connected_components

from pplatent._model.capabilities import Estimated
from pplatent._model.family import Draws, Family
from pplatent._model.marginal import MarginalFamily
from pplatent._model.symmetry import Symmetric
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import evenly_thinned
from pplatent._numerics.valleys import are_apart, by_size, split_at_valleys

MODE = "mode"
_DRAWS_SCREENED, _DRAWS_DIVIDED, _MOST_ENTRIES = 400, 8000, 500


def mode_labels(
    family: Family | None, values: Draws, chains: Ints, is_suspected: bool
) -> Ints | None:
    """The heaviest mode is 0. None if there are no continuous variables, or no exact likelihood.

    Unless several modes are suspected, a few draws are looked at first.
    """
    real = {n: drawn for n, drawn in values.items() if drawn.dtype.kind == "f" and drawn[0].size}
    is_exact = isinstance(family, MarginalFamily) and not Estimated.of(family).why_estimated
    if not real or not (is_exact or family is None):
        return None
    if not all(np.isfinite(drawn.sum()) for drawn in real.values()):
        return None
    draws = _FamilysDraws(family, real) if isinstance(family, MarginalFamily) else _Draws(real)
    everything, labels = np.arange(len(chains)), np.zeros(len(chains), np.int64)
    for most in (_DRAWS_SCREENED, _DRAWS_DIVIDED)[is_suspected:]:
        rows = evenly_thinned(everything, most)
        if not (found := draws.divided(rows, chains[rows])).any():
            return labels
    labels[rows] = found
    if len(others := np.setdiff1d(everything, rows)):  # each joins its nearest neighbour
        sd = (known := draws.invariants(rows)).std(axis=0) + 1e-300
        centre = known.mean(axis=0)
        known = (known - centre) / sd
        squares = np.square(known).sum(axis=1)
        for part in np.array_split(others, 1 + len(others) // 250):
            points = (draws.invariants(part) - centre) / sd
            labels[part] = found[(squares - 2 * points @ known.T).argmin(axis=1)]
    return labels


class _Draws:
    def __init__(self, values: Draws) -> None:
        self._values = values

    def invariants(self, rows: Ints) -> Floats:
        return _some_entries({name: drawn[rows] for name, drawn in self._values.items()})

    def divided(self, rows: Ints, chains: Ints) -> Ints:
        return split_at_valleys(_shortened(self.invariants(rows)), chains)


class _FamilysDraws(_Draws):
    """Valleys are sought among roughly aligned parameters, and must show in the likelihood too.

    Alignment alone can cut a mode in two, and curves of the likelihood alone can seem to.
    """

    def __init__(self, family: MarginalFamily, values: Draws) -> None:
        super().__init__({name: values[name] for name in family.parameters})
        self._family = family
        self._added = {n: v for n, v in values.items() if n not in self._values and v.ndim == 1}

    def invariants(self, rows: Ints) -> Floats:
        own = {name: drawn[rows] for name, drawn in self._values.items()}
        signatures = self._family.signature(self._family.layout.join(own, rows.shape))
        return np.column_stack([signatures, *(drawn[rows] for drawn in self._added.values())])

    def divided(self, rows: Ints, chains: Ints) -> Ints:
        family, own = self._family, {name: drawn[rows] for name, drawn in self._values.items()}
        if (symmetry := Symmetric.of(family).symmetry) is not None:
            dims = {name: parameter.dims for name, parameter in family.parameters.items()}
            own = symmetry.apply(own, dims, symmetry.match(own, np.zeros(len(rows)), None))
        own |= {name: drawn[rows] for name, drawn in self._added.items()}
        if not (groups := split_at_valleys(_shortened(_some_entries(own)), chains)).any():
            return groups
        points, count = np.nan_to_num(self.invariants(rows), neginf=-1e6), groups.max() + 1
        joined = np.zeros((count, count), bool)
        for a, b in itertools.combinations(range(count), 2):
            joined[a, b] = not are_apart(points[groups == a], points[groups == b])
        return by_size(connected_components(joined, directed=False)[1][groups])


def _some_entries(values: Draws) -> Floats:
    most = max(_MOST_ENTRIES // len(values), 20)
    flat = (drawn.reshape(len(drawn), -1) for drawn in values.values())
    return np.hstack([evenly_thinned(own.T, most).T for own in flat])


def _shortened(entries: Floats) -> Floats:
    """Positive entries as logarithms, which have shorter tails."""
    return np.log(entries, out=entries, where=entries.min(axis=0) > 0)
