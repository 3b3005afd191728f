"""A system as three regressions, response (R) = coefficients (R, M) w + noise, in blocks."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pplatent._families.patterns import correlated_blocks
from pplatent._families.statespace.checks import singular_rows
from pplatent._families.statespace.structure import MATRICES, Structure
from pplatent._families.statespace.system import Series
from pplatent._numerics.arrays import Floats, Ints

INITIAL, STATE, OBSERVATION = range(3)


class Sums(NamedTuple):
    """Expectations under q(states), where e is the residual at the coefficients `origin` (R, M).

    cross (R, M)         sum of e w'
    squares              sum of e e', shaped like the noise
    gram (masks, M, M)   sum of w w' over each mask's steps
    """

    origin: Floats
    cross: Floats
    squares: Floats
    gram: Floats

    def of_responses(self) -> Floats:
        """The sum of y y' for the responses y = origin w + e, if there is one mask."""
        mixed = self.origin @ self.cross.T
        return self.squares + mixed + mixed.T + self.origin @ self.gram[0] @ self.origin.T


@dataclass(frozen=True, eq=False)
class Blocks:
    """G sets of r responses, each with noise of its own and F coefficients to learn.

    rows (G, r)            the responses
    masks (G or 1)         which of the equation's masks has the `counts` steps that each takes
    local, columns (G, F)  each coefficient's row within its block, and its column
    places (G, F)          and its place among the parameters
    noise_places (G, r, r) the same for the noise, or -1
    """

    equation: int
    rows: Ints
    masks: Ints
    counts: Floats
    local: Ints
    columns: Ints
    places: Ints
    noise_places: Ints

    def of_noise(self, matrix: Floats) -> Floats:
        """(G, r, r) from a matrix, or from its diagonal (1, R)."""
        return matrix[self.rows[:, :, None] % len(matrix), self.rows[:, None]]

    def by_rows(self, matrices: Floats) -> Floats:
        """(G, F, F) from (G, r, r): the entry for each pair of coefficients."""
        blocks = np.arange(len(self.rows))[:, None, None]
        return matrices[blocks, self.local[:, :, None], self.local[:, None]]

    @property
    def by_columns(self) -> tuple[Ints, Ints, Ints]:
        """The index that does the same for (masks, M, M)."""
        return self.masks[:, None, None], self.columns[:, :, None], self.columns[:, None]

    def scatter(self, sums: Sums, mean: Floats, covariance: Floats | None) -> Floats:
        """(G, r, r): the expected squared residuals, if the coefficients have these moments."""
        change = mean[self.rows] - sums.origin[self.rows]
        gained = change @ (sums.cross[self.rows] - change @ sums.gram[self.masks] / 2).mT
        squares = self.of_noise(sums.squares) - gained - gained.mT
        if covariance is None:
            return squares
        owners = (self.local[:, None] == np.arange(self.rows.shape[1])[:, None]).astype(float)
        return squares + owners @ (covariance * sums.gram[self.by_columns]) @ owners.mT


class Equation(NamedTuple):
    """`masks` (masks, T) are 1 at the steps whose w some block takes.

    `doubted` (masks, M) says which entries of w then have a learned coefficient.
    """

    blocks: list[Blocks]
    masks: Floats
    doubted: NDArray[np.bool_]


@dataclass(frozen=True)
class Belief:
    """What the states and the updates need to know of q(parameters).

    parameters     coefficients' means, and for each noise the inverse of its mean precision
    means, noises  the same as matrices, by equation
    covariances    (G, F, F) for each Blocks that has coefficients to learn
    excess         the sum over all residuals of E log |noise| - log |that noise|
    """

    parameters: Floats
    means: list[Floats]
    noises: list[Floats]
    covariances: dict[Blocks, Floats]
    excess: float
    divergence: float


def by_equation(structure: Structure, entries: NDArray[Any], filler: float) -> list[list[Any]]:
    """The coefficients and the noises. Each w is 1, (z, 1) or (z, 1, u), so A gains a column."""
    matrices = structure.system_layout.split(entries)
    column = np.full((structure.n_states, 1), filler, entries.dtype)
    matrices["transition"] = np.hstack([matrices["transition"], column])
    return [[matrices[name] for name in MATRICES[first::2]] for first in (0, 1)]


def equations_of(structure: Structure, series: Series) -> list[Equation]:
    """Blocks with nothing to learn are left out, except noisy states if the start is derived.

    A block of correlated columns takes each step at which any of them is observed. Its other
    cells there are latent, like the states. The start ties together the transition's rows that it
    depends on, which make the first block of their equation.
    """
    entries = structure.system_layout.join(structure.matrices)
    places = by_equation(structure, np.where(np.isnan(entries), structure.sources, -1), -1)
    patterns, steps = map(structure.varying, MATRICES[1::2]), np.arange(len(series.values))
    seen = [
        np.isin(steps, series.starts)[:, None],
        ~np.isin(steps + 1, series.starts)[:, None],
        ~np.isnan(series.values),
    ]
    equations = []
    for number, (own, noise, pattern) in enumerate(zip(*places, patterns, strict=True)):
        rows, learned = np.arange(len(own)), (own >= 0).any(axis=1)
        blocks = correlated_blocks(pattern) if len(pattern) > 1 else list(rows[:, None])
        kept = learned | (noise >= 0).any(axis=0)
        if number != OBSERVATION and structure.derives_start:
            kept |= ~singular_rows(pattern)
        in_start = learned & np.isin(rows, structure.stationary) & (number == STATE)
        tied = [block for block in blocks if in_start[block].any()]
        others = [block for block in blocks if kept[block].any() and not in_start[block].any()]
        blocks = [np.sort(np.concatenate(tied)), *others] if tied else others
        equations.append(_grouped(number, blocks, own, noise, seen[number], bool(tied)))
    return equations


def _grouped(
    number: int,
    blocks: list[Ints],
    places: Ints,
    noise_places: Ints,
    seen: NDArray[np.bool_],
    first_apart: bool,
) -> Equation:
    """Blocks of one shape go together, and those that take the same steps share a mask."""
    known: dict[bytes, int] = {}
    alike = defaultdict(list)
    for rows in blocks:
        steps = seen[:, rows % seen.shape[1]].any(axis=1)
        mask = known.setdefault(steps.tobytes(), len(known))
        local, columns = np.nonzero(places[rows] >= 0)
        noise = noise_places[np.ix_(rows % len(noise_places), rows)]
        fields = rows, mask, float(steps.sum()), local, columns, places[rows[local], columns], noise
        alike[len(rows), len(local), first_apart and rows is blocks[0]].append(fields)
    masks = np.array([np.frombuffer(steps, bool) for steps in known] or [seen.any(axis=1)], float)
    doubted, groups = np.zeros((len(masks), places.shape[1]), bool), []
    for members in alike.values():
        rows, own, *rest = (np.array(field) for field in zip(*members, strict=True))
        groups.append(Blocks(number, rows, own[: 1 if len(masks) == 1 else None], *rest))
        doubted[own[:, None], groups[-1].columns] = True
    return Equation(groups, masks, doubted)
