"""Covariates that predict a row's component, by a multinomial logit in the weights' place.

To the pass it is one more term of a row's density given the component, so it is an emission that
has no columns.
"""

from collections.abc import Collection, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import softmax

from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.priors.zero_sum import ZeroSumMvNormal
from pplatent._blocks.transforms.zero_sum import ZeroSum
from pplatent._data.covariates import COVARIATE, COVARIATES, Design, distinct_covariates
from pplatent._data.digest import AbsentRows
from pplatent._data.table import COMPONENT, Table
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture.emissions.emission import Emission, Fitted, Profile
from pplatent._families.mixture.emissions.logit_kernels import Logits, LogitUpdates
from pplatent._families.mixture.factors import Factors, LaplaceFactors, Named
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Bools, Floats, Ints, aligned_zeros
from pplatent._numerics.averaging import batches
from pplatent._numerics.callbacks import Function
from pplatent._numerics.conjugates import inverse
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._numerics.wrapped import in_python
from pplatent._pymc.bridge import Tensor

COEFFICIENTS = "coefficients"
# The prior's sd for the log odds of any two components: at the centre, and for one scale of a term.
_LOG_ODDS_SD = 2.5
_ROWS_AVERAGED, _LEAST_SIZE = 500, 1e-3


def evenly_by_weight(weights: Floats, size: int) -> Ints:
    return np.searchsorted(weights.cumsum(), (np.arange(size) + 0.5) * weights.sum() / size)


def mean_chances(coefficients: Floats, covariates: Floats, weights: Floats) -> Floats:
    """(S, K), from the coefficients (S, K, Q) and the rows (N, Q)."""
    spans = batches(len(coefficients), len(covariates) * coefficients.shape[1])
    chances = (softmax(coefficients[span] @ covariates.T, axis=1) @ weights for span in spans)
    return np.concatenate(list(chances)) / weights.sum()


class MembershipLogit(Emission):
    likelihoods = ()
    names = (COEFFICIENTS,)

    @cached_property
    def design(self) -> Design:
        return Design(**self.options[COVARIATES])

    @property
    def _shape(self) -> tuple[int, int]:
        return self.count, len(self.design.scale)

    @cached_property
    def fitted(self) -> Table:
        """The distinct covariates of the fitted rows, or of the sample that stands for them."""
        if not isinstance(table := self.whole, AbsentRows):
            return distinct_covariates(table)
        digest = table.digest
        if digest.sample is None and digest.covariates is not None:
            return digest.covariates
        return distinct_covariates(digest.stand_in)

    def sizes(self, coefficients: Floats, is_rough: bool = False) -> Floats:
        """The components' probabilities (S, K), averaged over the rows.

        Of many rows, all draws take a spread. Unless `is_rough`, the first draw then corrects that.
        """
        rows = self.fitted
        if len(rows.values) <= _ROWS_AVERAGED:
            return mean_chances(coefficients, rows.values, rows.weights)
        some = rows.values[evenly_by_weight(rows.weights, _ROWS_AVERAGED)]
        sizes = mean_chances(coefficients, some, np.ones(len(some)))
        if is_rough:
            return sizes
        exact = mean_chances(coefficients[:1], rows.values, rows.weights)
        sizes = (sizes + _LEAST_SIZE) * exact / (sizes[0] + _LEAST_SIZE)
        return np.asarray(sizes / sizes.sum(axis=1, keepdims=True))

    # The model

    def check(self) -> None:
        covariates = self.whole.covariates
        shape = len(self.whole.values), self._shape[1]
        if covariates is None or covariates.shape != shape or not np.isfinite(covariates).all():
            raise ValueError(
                f"`covariates` must be {shape} finite numbers: one row for each of the data's, "
                "with the intercept first. For other rows, call the factory again."
            )

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        return dict.fromkeys((COVARIATE, COVARIATE + "_"), self.design.terms)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        transform, dims = ZeroSum(self.count, self.design.unit), (COMPONENT, COVARIATE)
        return {COEFFICIENTS: Parameter(dims, self._shape, ZeroSumMvNormal, transform)}

    @property
    def default_prior(self) -> Hyperparameters:
        cov = _LOG_ODDS_SD**2 / 2 * self.design.unit @ self.design.unit.T
        return {
            COEFFICIENTS: {"mu": np.zeros(self._shape), "cov": np.tile(cov, (self.count, 1, 1))}
        }

    def log_density(self, cells: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        return pt.special.log_softmax(values[COVARIATES] @ values[COEFFICIENTS].T, axis=-1)

    def simulate(self, values: Draws, chosen: Ints, labels: Ints, rng: Generator) -> Floats:
        return np.zeros((len(chosen), 0))

    # Inference

    @property
    def statistics(self) -> dict[str, tuple[int, ...]]:
        count, size = self._shape
        return {
            "logit_sums": (count, size),
            "logit_normaliser": (1,),
            "logit_expected": (count, size),
            "logit_pairs": (count, count, size, size),
        }

    def cost(self, n_rows: int) -> float:
        count, size = self._shape
        return n_rows * count * (14 + 2 * size + count * size**2 / 3) + (count * size) ** 3

    def tiles(self, table: Table, keep: Bools | bool) -> Tiles:
        return Tiles.of(table, keep, self.design.standardised(np.asarray(table.covariates)))

    def workspace(self, tiles: Tiles, values: Floats, statistics: Floats, goal: Goal | None) -> Any:
        sums, normaliser, expected, pairs = Layout(self.statistics).split(statistics).values()
        unit = self.design.unit
        return Logits(
            tiles,
            values.reshape(self._shape),
            np.zeros(self._shape),
            unit,
            np.linalg.inv(unit),
            aligned_zeros(self.count, TILE),
            aligned_zeros(self.count, TILE),
            aligned_zeros(TILE),
            aligned_zeros(2, TILE),
            sums,
            statistics[sums.size :],
            normaliser,
            expected,
            pairs,
        )

    def for_gradient_alone(self, workspace: Any) -> None:
        workspace.poke("wants_pairs", False)

    def updates(
        self,
        workspace: Any,
        counts: Floats,
        prior: Hyperparameters,
        goal: Goal | None,
        names: Collection[str],
        update: Overrelaxation,
    ) -> list[Struct]:
        if COEFFICIENTS not in names:
            return []
        (count, size), back = self._shape, workspace.inverse
        precisions = inverse(back @ prior[COEFFICIENTS]["cov"] @ back.T)
        n_free = (count - 1) * size
        updates = LogitUpdates(
            workspace,
            self._normalise(workspace),
            prior[COEFFICIENTS]["mu"] @ back.T,
            precisions * (goal is not Goal.LIKELIHOOD),
            np.array(self.design.reach),
            update,
            matrix=np.zeros(self._shape * 2),
            scores=np.zeros(self._shape),
            factor=np.zeros((n_free, n_free)),
            white=np.zeros(n_free),
            step=np.zeros(n_free),
            point=np.zeros(count * size),
        )
        return [updates]

    def _normalise(self, workspace: Logits) -> Function:
        rows = self.whole
        if not isinstance(rows, AbsentRows) or rows.digest.condensed is not None:
            return Function.bind(Logits.normalise, workspace)

        def over_parts(standard: Floats, out: Floats) -> float:
            assert rows.source is not None
            out[:] = rows.source.total(partial(_totals_of_part, self.options, standard.copy()))
            return 0.0

        return in_python(over_parts)

    def factors(
        self, workspace: Any, counts: Floats, prior: Hyperparameters, values: Named
    ) -> list[Factors]:
        given = Goal.UNCONSTRAINED, self.names, Overrelaxation(0.0)
        updates: list[Any] = self.updates(workspace, counts, prior, *given)
        basis = np.kron(self.parameters[COEFFICIENTS].transform.contrasts, np.eye(self._shape[1]))

        def precision() -> Floats:
            updates[0].expand()
            matrix: Floats = basis.T @ updates[0].matrix.reshape(len(basis), -1) @ basis
            return matrix

        return [LaplaceFactors(self.parameters, prior, values, self.units, updates, precision)]

    def recentre(self, workspace: Any, statistics: Named, old: Named, new: Named) -> None:
        """The normaliser is taken to be quadratic about where its rows were seen."""
        shift = (new[COEFFICIENTS] - old[COEFFICIENTS]) @ workspace.inverse.T
        workspace.information(statistics["logit_pairs"], matrix := np.empty(self._shape * 2))
        change, expected = np.tensordot(matrix, shift), statistics["logit_expected"]
        statistics["logit_normaliser"] += (shift * (expected + change / 2)).sum()
        expected += change

    def log_joint(self, workspace: Any, counts: Floats) -> float:
        return float((workspace.sums * workspace.standard).sum() - workspace.normaliser[0])

    @property
    def pooled(self) -> dict[str, Floats]:
        return {COEFFICIENTS: np.zeros(self._shape)}

    @property
    def units(self) -> dict[str, Floats]:
        return {COEFFICIENTS: np.abs(self.design.unit).sum(axis=1)}

    def points(self) -> Floats:
        return np.zeros((len(self.whole.values), 0))

    def features(self, draws: Draws) -> list[tuple[Floats, Floats | float]]:
        return [(draws[COEFFICIENTS] @ np.linalg.inv(self.design.unit).T, 4.0)]

    # Queries

    def profile(self, draws: Draws) -> Profile:
        return Profile(self.columns, [], draws[COEFFICIENTS][..., :0])

    def impute(self, fitted: Fitted, tail: float) -> tuple[Floats, xr.Dataset]:
        return np.zeros((4, len(self.whole.values), 0)), xr.Dataset()


def _totals_of_part(options: dict[str, Any], standard: Floats, part: Table, place: int) -> Floats:
    if not part.informative.any():
        return np.zeros(())
    logit = MembershipLogit(part, np.arange(0), options)
    statistics, tiles = np.zeros(Layout(logit.statistics).size), logit.tiles(part, part.informative)
    workspace = logit.workspace(tiles, np.zeros_like(standard), statistics, None)
    workspace.normalise(standard, workspace.totals)
    return statistics[workspace.sums.size :]
