"""Continuous columns that are jointly Gaussian given the component."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import ndtr

from pplatent._arguments import within_memory
from pplatent._blocks.parameter import Goal, Hyperparameters, Parameter
from pplatent._blocks.priors.hierarchical import (
    HierarchicalInverseGamma,
    HierarchicalInverseWishart,
)
from pplatent._blocks.priors.inverse_wishart import InverseWishart
from pplatent._blocks.priors.kinds import InverseWisharts
from pplatent._blocks.transforms.cholesky import LogCholesky
from pplatent._blocks.transforms.entrywise import LogVariance, Standardised
from pplatent._data.digest import AbsentRows
from pplatent._data.table import COMPONENT, CONTINUOUS, FEATURE, ColumnSummary, Table
from pplatent._data.tiles import TILE, Tiles
from pplatent._families.mixture import soundness
from pplatent._families.mixture.distribution import gaussian_log_densities
from pplatent._families.mixture.emissions.dense import HALF_LOG_TAU, DenseGaussians
from pplatent._families.mixture.emissions.diagonal import DiagonalGaussians
from pplatent._families.mixture.emissions.emission import Emission, Fitted, Profile
from pplatent._families.mixture.emissions.gaussian_defaults import default_hyperparameters
from pplatent._families.mixture.emissions.gaussian_factors import GaussianFactors
from pplatent._families.mixture.emissions.gaussian_prior import Prior, kernel_prior, means_prior
from pplatent._families.mixture.factors import Factors, Named
from pplatent._families.mixture.findings import collinear_columns, unequal_columns
from pplatent._families.mixture.shape import COVARIANCE_DIMS, Shape
from pplatent._families.mixture.within import within_variance
from pplatent._findings import Finding
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._model.family import Draws
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.conjugates import Gaussian
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._pymc.bridge import Tensor

_COLLAPSED_VARIANCE = 1e-12
_MOST_CORRELATED_COLUMNS = 20

type Gaussians = DenseGaussians | DiagonalGaussians


class GaussianUpdates(Struct):
    """The means given the old covariances, and then the covariances given the new means.

    With no prior, `maximise` reaches the joint maximum. With one it is a monotone ECM step.

    counts (K)                 the rows in each component
    masses (K), absent (K, D)  the weight behind each mean, and the part of it that lacks a column
    """

    gaussians: Gaussians
    prior: Prior
    counts: Floats
    masses: Floats
    absent: Floats
    update: Overrelaxation
    moves_means: bool
    moves_covariances: bool
    noise: Floats

    @kernel
    def maximise(self, _: Floats, __: Floats) -> float:
        gaussians, prior = self.gaussians, self.prior
        prior.hyperprior.weigh()
        prior.hyperprior.expect()
        for k in range(len(self.counts)):
            gaussians.move_mean(prior, k, self.masses[k], self.absent[k], 1.0, self.noise)
        gaussians.maximise_covariances(prior, self.counts)
        return 0.0

    @kernel
    def draw(self, rng: Generator, _: Floats, __: Floats) -> float:
        gaussians, prior, reach = self.gaussians, self.prior, 1.0 - self.update.correlation
        for k in range(len(self.counts) if self.moves_means else 0):
            for d in range(len(self.noise)):
                self.noise[d] = self.update.normal(rng, 0.0)
            gaussians.move_mean(prior, k, self.masses[k], self.absent[k], reach, self.noise)
        if self.moves_covariances:
            prior.hyperprior.weigh()
            prior.hyperprior.draw(rng)
            gaussians.draw_covariances(rng, self.update, prior, self.counts)
        return 0.0


class GaussianEmission(Emission):
    likelihoods: ClassVar[tuple[str, ...]] = ("gaussian",)
    has_light_tails = True

    @property
    def names(self) -> tuple[str, ...]:
        return "means", "covariances"

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.count, len(self.columns), self.options["covariance_type"])

    @property
    def is_joint(self) -> bool:
        return self.shape.dense or self.has_latents

    @cached_property
    def unit(self) -> Floats:
        sd = self._summary.sd
        return np.full_like(sd, sd.max()) if self.shape.covariance_type == "spherical" else sd

    @property
    def _rows(self) -> Table:
        return self.table.digest.stand_in if isinstance(self.table, AbsentRows) else self.table

    @property
    def _summary(self) -> ColumnSummary:
        return self.table.summary

    @cached_property
    def within(self) -> Floats:
        """The variances (D) that a component is expected to have."""
        return within_variance(self._rows, self.count)

    @property
    def _dim(self) -> str:
        return FEATURE if self.is_whole else CONTINUOUS

    # The model

    def check(self) -> None:
        count, size = self.count, len(self.columns)
        self.check_rows(self.table)
        within_memory(
            f"The workspace for {count} components of {size} columns",
            count * size * (TILE + (100 * size if self.shape.dense else 100)),
            'Use fewer columns, or covariance_type="diag".',
        )

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        dims = (self._dim, self._dim + "_") if self.shape.dense else (self._dim,)
        return dict.fromkeys(dims, self.table.columns)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        shape, unit, dense = self.shape, self.unit, self.shape.dense
        dims = COVARIANCE_DIMS[shape.covariance_type]
        variance_unit = unit[0] if shape.covariance_type == "spherical" else unit
        return {
            self.names[0]: Parameter(
                (COMPONENT, self._dim),
                (self.count, shape.n_features),
                pm.Normal,
                Standardised(unit, self._summary.mean, joint=True),
                default=pm.MvNormal if dense else None,
            ),
            self.names[1]: Parameter(
                tuple(dim.replace(FEATURE, self._dim) for dim in dims),
                shape.covariances,
                InverseWishart if dense else pm.InverseGamma,
                (LogCholesky if dense else LogVariance)(variance_unit, joint=True),
                default=HierarchicalInverseWishart if dense else HierarchicalInverseGamma,
            ),
        }

    @property
    def default_prior(self) -> Hyperparameters:
        numbers = default_hyperparameters(self.shape, self._rows, self.within).values()
        return dict(zip(self.names, numbers, strict=False))

    def log_density(self, cells: Tensor, values: Mapping[str, Tensor]) -> Tensor:
        kind = self.shape.covariance_type
        return gaussian_log_densities(cells, values[self.names[0]], values[self.names[1]], kind)

    def simulate(self, values: Draws, chosen: Ints, labels: Ints, rng: Generator) -> Floats:
        return values[self.names[0]][chosen, labels] + self._errors(values, chosen, labels, rng)

    def _errors(self, values: Draws, chosen: Ints, labels: Ints, rng: Generator) -> Floats:
        blocks = values[self.names[1]].reshape(-1, *self.shape.blocks)
        noise = rng.standard_normal((len(chosen), self.shape.n_features))
        block = chosen, labels % blocks.shape[1]
        if not self.shape.dense:
            return np.sqrt(blocks)[block] * noise
        roots, errors = np.linalg.cholesky(blocks), np.zeros_like(noise)
        for d, column in enumerate(noise.T):  # a column at a time, to hold no matrix for each row
            errors += roots[..., d][block] * column[:, None]
        return errors

    # Inference

    @property
    def _kind(self) -> type[Gaussians]:
        return DenseGaussians if self.shape.dense else DiagonalGaussians

    @property
    def statistics(self) -> dict[str, tuple[int, ...]]:
        vectors = self.count, self.shape.n_features
        if self.shape.dense:
            return {"sums": vectors, "scatter": vectors + vectors[1:]}
        return dict.fromkeys(("sums", "scatter", "absent"), vectors)

    def cost(self, n_rows: int) -> float:
        size, count = len(self.columns), self.count
        by_row = count * (10 + (size**2 / 4 if self.shape.dense else size))
        by_row += (150 + 30 * count) * self.has_latents
        algebra = 7 * size**3 * self.shape.blocks[0] * self.shape.dense
        return n_rows * by_row + algebra + 120 * self.layout.size

    def workspace(self, tiles: Tiles, values: Floats, statistics: Floats, goal: Goal | None) -> Any:
        own, floor = self.layout.split(values), np.zeros(self.shape.n_features)
        if goal is Goal.LIKELIHOOD:
            resolution = 4 * np.spacing(np.abs(self._summary.mean))
            floor = _COLLAPSED_VARIANCE * self.within + resolution**2
        blocks = own[self.names[1]].reshape(self.shape.blocks)
        return self._kind.of(tiles, own[self.names[0]], blocks, floor, statistics)

    def priors(self, prior: Hyperparameters) -> tuple[Gaussian, InverseWisharts]:
        covariances = InverseWisharts.of(self.parameters[self.names[1]], prior[self.names[1]])
        return means_prior(self.shape, prior[self.names[0]]), covariances

    def updates(
        self,
        workspace: Any,
        counts: Floats,
        prior: Hyperparameters,
        goal: Goal | None,
        names: Collection[str],
        update: Overrelaxation,
    ) -> list[Struct]:
        gaussians, *weights = self._weighted(workspace, counts)
        own = kernel_prior(self.shape, *self.priors(prior), goal, gaussians.precision)
        moves, noise = (self.names[0] in names, self.names[1] in names), np.zeros(len(self.columns))
        return [
            GaussianUpdates(gaussians, own, counts, weights[0], weights[1], update, *moves, noise)
        ]

    def _weighted(self, workspace: Any, counts: Floats) -> tuple[Gaussians, Floats, Floats]:
        """The Gaussians, and the `masses` and `absent` of their updates."""
        return workspace, counts, workspace.absent

    def factors(
        self, workspace: Any, counts: Floats, prior: Hyperparameters, values: Named
    ) -> list[Factors]:
        (gaussians, *sums), units = (
            self._weighted(workspace, counts),
            (self.unit, self.whole.total_weight),
        )
        given = self.names[:2], self.shape, self.priors(prior), gaussians, (counts, *sums), units
        return [GaussianFactors(*given, getattr(workspace, "blur", None))]

    def log_joint(self, workspace: Any, counts: Floats) -> float:
        gaussians = self._weighted(workspace, counts)[0]
        if isinstance(gaussians, DenseGaussians):
            scatter = gaussians.scatter + np.tril(gaussians.scatter, -1)
            logs = counts * (gaussians.log_root_determinant + scatter.shape[1] * HALF_LOG_TAU)
        else:
            scatter = gaussians.scatter
            logs = (counts[:, None] - gaussians.absent) * (gaussians.log_sd + HALF_LOG_TAU)
        return float(-logs.sum() - (gaussians.precision * scatter).sum() / 2)

    def recentre(self, workspace: Any, statistics: Named, old: Named, new: Named) -> None:
        sums, scatter = (statistics[name] for name in list(self.statistics)[:2])
        shift, seen = new[self.names[0]] - old[self.names[0]], self._seen(statistics)
        half = seen * shift / 2 - sums
        if self.shape.dense:
            cross = shift[..., None] * half[:, None]
            scatter += np.tril(cross + cross.mT)
        else:
            scatter += 2 * shift * half
        sums -= seen * shift

    def _seen(self, statistics: Named) -> Floats:
        """The weight behind each mean, in a shape that broadcasts to theirs."""
        return statistics["counts"][:, None] - statistics.get("absent", 0)

    @property
    def pooled(self) -> dict[str, Floats]:
        blocks = self.shape.blocks_from_variances(self.within)
        covariances = blocks.reshape(self.shape.covariances)
        return {self.names[0]: self._summary.mean, self.names[1]: covariances}

    @property
    def units(self) -> dict[str, Floats]:
        shape, unit = self.shape, self.unit
        squares = np.outer(unit, unit) if shape.dense else unit[: shape.blocks[1]] ** 2
        return {self.names[0]: unit, self.names[1]: squares}

    def points(self) -> Floats:
        return np.nan_to_num((self.table.values - self._summary.mean) / self.unit)

    def features(self, draws: Draws) -> list[tuple[Floats, Floats | float]]:
        shape, means = self.shape, draws[self.names[0]]
        blocks = draws[self.names[1]].reshape(len(means), *shape.blocks)
        variances = shape.variances(blocks)
        parts: list[tuple[Floats, Floats | float]] = [(means, variances)]
        if shape.covariance_type != "tied":
            parts.append((np.log(variances if shape.dense else blocks), 2.0))
        if shape.covariance_type == "full":
            rows, columns = np.tril_indices(min(shape.n_features, _MOST_CORRELATED_COLUMNS), -1)
            roots = np.sqrt(variances)
            parts.append((blocks[..., rows, columns] / roots[..., rows] / roots[..., columns], 1.0))
        return parts

    def unsound(self, values: Draws, rows: Floats) -> list[int]:
        own = np.r_[rows / rows.sum(), values[self.names[0]].ravel(), values[self.names[1]].ravel()]
        if soundness.has_collapsed(self.shape, own, rows.sum()):
            return [int(rows.argmin())]
        return soundness.spurious(self.shape, own, rows.sum())

    def findings(self, used_prior: bool) -> list[Finding]:
        found = unequal_columns(self.table, self.shape)
        return found + collinear_columns(self.table, self.shape) if used_prior else found

    # Queries

    def profile(self, draws: Draws) -> Profile:
        return Profile(self.columns, [""] * len(self.columns), draws[self.names[0]])

    def _means_at(self, draws: Draws, d: int, rows: slice) -> Floats:
        return draws[self.names[0]][:, None, :, d]

    def _standardised(self, draws: Draws, d: int, rows: slice) -> Floats:
        variances = self.shape.variances(draws[self.names[1]].reshape(-1, *self.shape.blocks))
        errors = self.table.values[rows, d, None] - self._means_at(draws, d, rows)
        return np.asarray(errors / np.sqrt(variances[:, None, :, d]))

    def tails(self, draws: Draws, d: int, rows: slice) -> Floats:
        return np.asarray(ndtr(np.multiply.outer([1, -1], self._standardised(draws, d, rows))))

    def impute(self, fitted: Fitted, tail: float) -> tuple[Floats, xr.Dataset]:
        return fitted.summarise(self, self.count, tail), xr.Dataset()
