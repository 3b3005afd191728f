"""A prior for several covariances that learns their scale and shape, as PyMC distributions.

Covariances S are InverseWishart(df, X) with X ~ Wishart(hyper_df, hyper_scale). With equal
probability all have one X, or each has its own. Each of those two densities is then multiplied by
exp(-tr(floor S^-1) / 2), for every S, and normalised. With X summed out, G covariances that share
it have a density proportional to

    prod InverseWishart(S | df, floor) * |hyper_scale^-1 + sum S^-1|^(-(hyper_df + G df) / 2).

Sharing X lets clusters of like shape inform each other, and the other half of the prior keeps a
very tight one from being pulled towards the rest. The floor leaves the normalising constant with no
closed form. Sequential Monte Carlo with a fixed seed estimates it, to about 0.02 for a dozen
columns. It enters `lp`, the ELBO and the odds of sharing.
"""

import math
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from scipy.special import multigammaln

from pplatent._blocks.priors.inverse_wishart import InverseWishart, log_diagonal
from pplatent._numerics import conjugates
from pplatent._numerics.arrays import Floats
from pplatent._numerics.tilted_wishart import tilted_wishart
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor
from pplatent._pymc.ops import PythonOp

_FEWEST_PARTICLES, _MOST_PARTICLES, _PARTICLE_ENTRIES = 128, 1024, 2**19


def stacked_matrices(values: Any, dense: bool) -> Any:
    """Covariances of any type as (G, M, C, C): one matrix in each of G, or M variances."""
    if dense:
        return (values[None] if values.ndim == 2 else values)[:, None]
    return (values[:, None] if values.ndim == 1 else values)[..., None, None]


class Hierarchy(NamedTuple):
    """M independent priors, each of G matrices. `floor` and `hyper_scale` are (M, C, C)."""

    n_matrices: int
    df: float
    floor: Floats
    hyper_df: float
    hyper_scale: Floats

    @classmethod
    def of(cls, dense: bool, df: Any, floor: Any, hyper_df: Any, hyper_scale: Any) -> Self:
        """From arguments in the covariances' shape, of which the first component's are read."""
        floor, hyper_scale = stacked_matrices(floor, dense), stacked_matrices(hyper_scale, dense)
        return cls(len(floor), float(df), floor[0], float(hyper_df), hyper_scale[0])

    def _whitened(self) -> tuple[Floats, Floats]:
        """Ascending f (M, C) and A (M, C, C), with hyper_scale = A A' and floor = A diag(f) A'."""
        root = np.linalg.cholesky(self.hyper_scale)
        half = np.linalg.solve(root, np.linalg.cholesky(self.floor))
        values, vectors = np.linalg.eigh(half @ half.mT)
        return np.maximum(values, 0), root @ vectors

    def log_constants(self) -> Floats:
        """(M, 2): the factors of the two terms, with one X and with one for each matrix."""
        return np.stack(
            [self._log_constant(self.n_matrices), self.n_matrices * self._log_constant(1)], 1
        )

    def _log_constant(self, sharing: int) -> Floats:
        size, power, df = self.floor.shape[-1], sharing * self.df, self.hyper_df
        tilts = [_log_mean_tilt(df, power, tuple(floor)) for floor in self._whitened()[0]]
        constant = multigammaln((df + power) / 2, size) - multigammaln(df / 2, size)
        volumes = power * conjugates.log_determinant(self.floor / 2)
        volumes += df * conjugates.log_determinant(self.hyper_scale)
        return constant - volumes / 2 - np.array(tilts)

    def draw(self, rng: Generator) -> Floats:
        """(G, M, C, C)."""
        scales = []
        for floor, axes in zip(*self._whitened(), strict=True):
            sharing = self.n_matrices if rng.random() < 0.5 else 1
            particles = max(_FEWEST_PARTICLES, 8 * self.n_matrices)
            _, roots = tilted_wishart(self.hyper_df, sharing * self.df, floor, particles, rng)
            roots = axes @ roots[np.arange(self.n_matrices) // sharing]
            scales.append(roots @ roots.mT)
        scale = self.floor + np.stack(scales, axis=1)
        given = conjugates.InverseWishart(np.full(scale.shape[:2], self.df), scale)
        return given.draw(given, 1, rng)[0][0]


@lru_cache(maxsize=4096)
def _log_mean_tilt(df: float, power: float, floor: tuple[float, ...]) -> float:
    """It has no closed form. A fixed seed makes it a constant."""
    particles = min(max(_PARTICLE_ENTRIES // len(floor) ** 2, _FEWEST_PARTICLES), _MOST_PARTICLES)
    return tilted_wishart(df, power, np.array(floor), particles, np.random.default_rng(0))[0]


class _Draw(PythonOp):
    """One draw for each seed."""

    __props__ = ("dense",)

    def __init__(self, dense: bool) -> None:
        self.dense = dense

    def shape_from(self, seeds: Any, _: Any, floor: Any, *others: Any) -> tuple[Any, ...]:
        return (*seeds.shape, *floor.shape)

    def compute(self, seeds: Any, *arguments: Any) -> Floats:
        hierarchy = Hierarchy.of(self.dense, *arguments)
        draws = [hierarchy.draw(np.random.default_rng(seed)) for seed in seeds.flat]
        return np.reshape(draws, self.shape_from(seeds, *arguments))


class _HierarchicalRV(bridge.SymbolicRandomVariable):
    dense: ClassVar[bool]

    @classmethod
    def rv_op(cls, *arguments: Tensor, size: Any = None, rng: Any = None) -> Any:
        rng, size = bridge.normalize_rng_param(rng), bridge.normalize_size_param(size)
        after, seeds = pt.random.integers(0, 2**62, size=size, rng=rng, return_next_rng=True)
        shape = bridge.shape_of(arguments[1])
        draw = pt.specify_shape(_Draw(cls.dense)(seeds, *arguments), seeds.type.shape + shape)
        core = ",".join("kdd"[-len(shape) :] if cls.dense else "kd"[: len(shape)])
        signature = f"[rng],[size],(),({core}),(),({core})->[rng],({core})"
        inputs = [rng, size, *arguments]
        return cls(inputs, [after, draw], extended_signature=signature)(*inputs)


class HierarchicalInverseWishartRV(_HierarchicalRV):
    name, dense = "hierarchical_inverse_wishart", True
    _print_name = ("HierarchicalInverseWishart", "\\operatorname{HierarchicalInverseWishart}")


class HierarchicalInverseGammaRV(_HierarchicalRV):
    name, dense = "hierarchical_inverse_gamma", False
    _print_name = ("HierarchicalInverseGamma", "\\operatorname{HierarchicalInverseGamma}")


class _Hierarchical(bridge.Continuous):
    @classmethod
    def dist(cls, df: Any, floor: Any, hyper_df: Any, hyper_scale: Any, **kwargs: Any) -> Tensor:
        arguments = (df, floor, hyper_df, hyper_scale)
        return super().dist([pt.constant(np.asarray(x, np.float64)) for x in arguments], **kwargs)


class HierarchicalInverseWishart(_Hierarchical):
    """Of K matrices (K, D, D), or of one. `floor` and `hyper_scale` have that shape."""

    rv_type = HierarchicalInverseWishartRV
    rv_op = HierarchicalInverseWishartRV.rv_op


class HierarchicalInverseGamma(_Hierarchical):
    """The same with D = 1, for K variances (K) or for each column of them (K, M)."""

    rv_type = HierarchicalInverseGammaRV
    rv_op = HierarchicalInverseGammaRV.rv_op


@bridge.register_support_point(_HierarchicalRV)
def _support_point(op: Any, variable: Tensor, rng: Any, size: Any, *arguments: Tensor) -> Tensor:
    df, floor, hyper_df, hyper_scale = arguments
    return pt.zeros_like(variable) + (floor + hyper_df * hyper_scale) / df


@bridge.register_logp(_HierarchicalRV)
def _logp(op: Any, values: Any, rng: Any, size: Any, *arguments: Tensor, **_: Any) -> Tensor:
    prior = Hierarchy.of(op.dense, *map(bridge.constant_value, arguments))
    core = op.extended_signature.rpartition("[rng],")[2]
    return pt.vectorize(lambda value: _log_density(prior, op.dense, value), f"{core}->()")(*values)


def _log_density(prior: Hierarchy, dense: bool, value: Tensor) -> Tensor:
    """The determinants are of I + sum R' S^-1 R, where hyper_scale = R R'."""
    value, size = stacked_matrices(value, dense), prior.floor.shape[-1]
    if dense:
        base = pm.logp(InverseWishart.dist(prior.df, prior.floor), value)
        root = np.linalg.cholesky(prior.hyper_scale)
        whitened = pt.linalg.solve_triangular(pt.linalg.cholesky(value), root, lower=True)
        terms = whitened.mT @ whitened
    else:
        base = pm.logp(pm.InverseGamma.dist(prior.df / 2, prior.floor / 2), value)
        terms = prior.hyper_scale / value
    sums = np.eye(size) + pt.concatenate([terms, terms.sum(axis=0, keepdims=True)])
    volumes = 2 * log_diagonal(pt.linalg.cholesky(sums)) if dense else pt.log(sums[..., 0, 0])
    volumes -= conjugates.log_determinant(prior.hyper_scale)
    shared, own = prior.log_constants().T - math.log(2)
    shared = shared - (prior.hyper_df + prior.n_matrices * prior.df) / 2 * volumes[-1]
    own = own - (prior.hyper_df + prior.df) / 2 * volumes[:-1].sum(axis=0)
    density = base.sum() + pt.logsumexp(pt.stack([shared, own]), axis=0).sum()
    return pt.switch(pt.isnan(density), -math.inf, density)
