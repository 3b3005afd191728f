"""What the Gaussian mixture adds: its search, its variational updates and its findings."""

from collections.abc import Iterable
from functools import cached_property, partial

from numpy.random import Generator

from pplatent._blocks.parameter import Goal
from pplatent._data.coreset import coreset
from pplatent._data.table import Table
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture import soundness
from pplatent._families.mixture.collapse import collapsed_columns
from pplatent._families.mixture.definition import GaussianDefinition
from pplatent._families.mixture.label_posterior import LabelPosterior
from pplatent._families.mixture.nearby import FEWEST_COMPONENTS, FEWEST_TILES, SortedRows
from pplatent._families.mixture.passes import Mixture
from pplatent._families.mixture.shared import nearby_draw
from pplatent._families.mixture.starts import Starts
from pplatent._families.mixture.variational import MixtureApproximation
from pplatent._findings import Finding
from pplatent._model.capabilities import ExactLatents
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned
from pplatent._numerics.callbacks import Transition
from pplatent._optimise.search import Objective


class GaussianMixtureFamily(GaussianDefinition, ExactLatents):
    def collapsed_columns(self, points: Iterable[Floats]) -> Ints:
        return collapsed_columns(self.shape, self.table.summary.sd, points)

    def objective(self, goal: Goal) -> Objective:
        return self._objective(goal, self.table, self._tiles[0])

    def _objective(self, goal: Goal, table: Table, tiles: Tiles) -> Objective:
        shape, is_unbounded = self.shape, goal is Goal.LIKELIHOOD
        has_spurious_maxima = is_unbounded or (goal is Goal.POSTERIOR and self._learns_scale)

        def is_sound(parameters: Floats) -> bool:
            return not (is_unbounded and soundness.has_collapsed(shape, parameters, self._n_rows))

        def is_spurious(parameters: Floats) -> bool:
            # On a sample of the table, it is the sampled rows that chance can line up.
            n_rows = self._n_unlike_rows if table is self.table else len(tiles.source)
            return has_spurious_maxima and bool(soundness.spurious(shape, parameters, n_rows))

        def subsample(rng: Generator) -> tuple[Objective, float] | None:
            if (sample := coreset(table, self.n_parameters, rng)) is None:
                return None
            return self._objective(goal, sample[0], Tiles.of(sample[0])), sample[1]

        starts = Starts(self.gaussians, table, tiles)
        return Objective(
            self._ascent(Mixture.of(self.emissions, [tiles], goal), goal),
            starts.fresh,
            self.signature,
            len(tiles.source) * (self.n_parameters + 10 * shape.n_components),
            starts.moves,
            is_sound,
            subsample,
            is_spurious=is_spurious,
        )

    @property
    def _learns_scale(self) -> bool:
        """Such a prior lets a component be as thin as its rows, even if chance lined them up."""
        return "hyper_df" in self.prior["covariances"]

    @cached_property
    def _n_unlike_rows(self) -> float:
        return self._n_rows * soundness.distinct_share(self._tiles[0])

    @cached_property
    def _sorted_rows(self) -> SortedRows | None:
        """The whole tiles of complete rows, if there may be much to gain by sorting them."""
        tiles, n_tiles = self._tiles[0], self._tiles[0].n_complete // TILE
        is_large = self.count >= FEWEST_COMPONENTS and n_tiles >= FEWEST_TILES
        if tiles.weighted or not (is_large and self.shape.dense):
            return None
        values = tiles.values[:n_tiles].mT.reshape(n_tiles * TILE, -1).copy()
        return SortedRows.of(Table(values, self.table.columns), self.count)

    def _drawing_pass(self, mixture: Mixture) -> Transition:
        if self._sorted_rows is None:
            return super()._drawing_pass(mixture)
        return nearby_draw(self.emissions, mixture, self._sorted_rows)

    def approximation(self) -> MixtureApproximation:
        return MixtureApproximation(self, self.workspace())

    def latent_posterior(self) -> partial[LabelPosterior]:
        return partial(LabelPosterior, self.table, self.shape)

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        found, draws = super().findings(parameters, used_prior), evenly_thinned(parameters, 200)
        if not used_prior or (len(draws) == 1 and self._learns_scale):
            found += soundness.findings(self.shape, draws[0], self._n_unlike_rows)
        return found
