"""The mixture's passes on a long table, in parts that spare cores can take."""

import math
from collections.abc import Callable, Sequence

from numpy.random import Generator

from pplatent._data.tiles import TILE
from pplatent._families.mixture.emissions.emission import Emission
from pplatent._families.mixture.nearby import Nearby, SortedRows
from pplatent._families.mixture.passes import Mixture
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.team import Team, spans

_LEAST_ROWS = 4096


class _Part(Struct):
    """Tiles `first` to `stop`. It is given the parameters, then a key to the labels' uniforms."""

    mixture: Mixture
    first: int
    stop: int

    @kernel
    def _begin(self, given: Floats) -> None:
        linalg.copy(given[:-1], self.mixture.parameters)
        self.mixture.refresh()

    @kernel
    def expect(self, given: Floats, out: Floats) -> float:
        self._begin(given)
        log_likelihood = self.mixture.gather(self.first, self.stop)
        linalg.copy(self.mixture.statistics, out)
        return log_likelihood

    @kernel
    def draw_labels(self, given: Floats, out: Floats) -> float:
        mixture, log_likelihood = self.mixture, 0.0
        self._begin(given)
        for tile in range(self.first, self.stop):
            log_likelihood += mixture.weigh(tile)
            mixture.draw_labels(given[-1], tile)
            mixture.add_expected(tile)
        linalg.copy(mixture.statistics, out)
        return log_likelihood


def _spans(emissions: Sequence[Emission], n_tiles: int) -> list[tuple[int, int]]:
    """Each part's workspace is under a quarter of the size of its rows."""
    columns = sum(len(emission.columns) for emission in emissions)
    least = max(_LEAST_ROWS, 4 * emissions[0].count * (TILE + 5 * columns))
    return spans(n_tiles, -(-least // TILE))


class _Whole(Struct):
    """The team has the tiles before `rest`."""

    mixture: Mixture
    team: Team
    rest: int

    @classmethod
    def of(
        cls,
        emissions: Sequence[Emission],
        mixture: Mixture,
        n_tiles: int,
        entry: Callable[..., float],
    ) -> "_Whole | None":
        tiles = [part.tiles for part in mixture.parts]
        parts = [
            Function.bind(entry, _Part(Mixture.of(emissions, tiles), *span))
            for span in _spans(emissions, n_tiles)
        ]
        return cls.with_parts(mixture, parts, n_tiles)

    @classmethod
    def with_parts(cls, mixture: Mixture, parts: list[Function], n_tiles: int) -> "_Whole | None":
        if not parts:
            return None
        team = Team.of(parts, len(mixture.parameters) + 1, len(mixture.statistics))
        return cls(mixture, team, n_tiles)

    @kernel
    def _post(self, parameters: Floats, key: float) -> bool:
        linalg.copy(parameters, self.mixture.parameters)
        if not self.mixture.refresh():
            return False
        linalg.copy(parameters, self.team.given)
        self.team.given[-1] = key
        self.team.post()
        return True

    @kernel
    def expect(self, parameters: Floats, _: Floats) -> float:
        if not self._post(parameters, 0.0):
            return -math.inf
        return self.team.add_to(self.mixture.statistics)

    @kernel
    def draw_latents(self, rng: Generator, parameters: Floats, _: Floats) -> float:
        if not self._post(parameters, rng.random()):
            return math.nan
        return self.mixture.draw(rng, self.rest) + self.team.add_to(self.mixture.statistics)


def shared_expect(emissions: Sequence[Emission], mixture: Mixture) -> Function | None:
    """`expect`, if there are rows enough to share."""
    whole = _Whole.of(emissions, mixture, len(mixture.tiles.values), _Part.expect)
    return None if whole is None else Function.bind(_Whole.expect, whole)


def shared_draw(emissions: Sequence[Emission], mixture: Mixture) -> Transition | None:
    """`draw_latents`, likewise. Only the chain's own generator can draw more than a label.

    Rows with gaps or weights need it, and so do emissions that have latents of their own.
    """
    tiles, has_latents = mixture.tiles, any(emission.has_latents for emission in emissions)
    n_tiles = 0 if tiles.weighted or has_latents else tiles.n_complete // TILE
    whole = _Whole.of(emissions, mixture, n_tiles, _Part.draw_labels)
    return None if whole is None else Transition.bind(_Whole.draw_latents, whole)


def nearby_draw(emissions: Sequence[Emission], mixture: Mixture, rows: SortedRows) -> Transition:
    """The same for Gaussians alone, where `rows` take the place of the first tiles."""
    n_tiles = len(rows.tiles.values)
    parts = [
        Function.bind(
            Nearby.draw_labels, Nearby.of(Mixture.of(emissions, [rows.tiles]), *span, rows)
        )
        for span in _spans(emissions, n_tiles) or [(0, n_tiles)]
    ]
    whole = _Whole.with_parts(mixture, parts, n_tiles)
    assert whole is not None
    return Transition.bind(_Whole.draw_latents, whole)
