"""The state-space likelihood as a PyMC distribution, with the states integrated out or kept."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pplatent._blocks.likelihoods import OverSteps, checked_parameters, observed_cells, step_counts
from pplatent._blocks.priors.inverse_wishart import log_diagonal
from pplatent._families.statespace.lyapunov import StationaryCov
from pplatent._families.statespace.ops import FirstStates, LogLikelihood, Propagate
from pplatent._families.statespace.structure import Structure
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import SymbolicRandomVariable, Tensor, Transform
from pplatent._pymc.predictive import register_posterior_predictive

EXOG = "exog"
_LOG_TAU = math.log(2 * math.pi)


@dataclass(frozen=True)
class _Terms:
    """`obs_cov` is (D, D) or its diagonal (1, D), and `offsets` (D) or (T, D).

    `drivers` and their `exog` are as for a System, and `df` is that of Student's t noise.
    """

    initial_mean: Tensor
    initial_cov: Tensor
    transition: Tensor
    state_cov: Tensor
    emission: Tensor
    obs_cov: Tensor
    offsets: Tensor
    drivers: Ints = field(default_factory=lambda: np.zeros((0, 3), np.int64))
    exog: Tensor | None = None
    df: Tensor | None = None

    def means(self, states: Tensor) -> Tensor:
        """Of the cells (T, D), given the states (T, S)."""
        means = states @ self.emission.T + self.offsets
        if self.exog is None:
            return means
        d, s, e = self.drivers.T
        changes = (self.exog[:, e] - self.emission[d, s]) * states[:, s]
        return means + changes @ pt.eye(self.emission.shape[0])[d]

    @property
    def correlated(self) -> bool:
        return bool(self.obs_cov.type.shape[0] != 1)

    def for_filter(self, values: Tensor, starts: Ints) -> list[Any]:
        """The inputs of `LogLikelihood`. The offsets are taken from the values."""
        exog = np.zeros((starts[-1], 0)) if self.exog is None else self.exog
        offsets = pt.zeros((self.emission.shape[0], 1 + exog.shape[1]))
        return [
            self.initial_mean[:, None],
            (self.initial_cov + self.initial_cov.T) / 2,
            self.transition,
            (self.state_cov + self.state_cov.T) / 2,
            pt.concatenate([self.emission, offsets], axis=1),
            (self.obs_cov + self.obs_cov.T) / 2 if self.correlated else self.obs_cov,
            values - self.offsets,
            starts,
            exog,
            self.drivers,
        ]


@dataclass(frozen=True, eq=False)
class Recipe(ABC):
    """How a random variable's parameters make a system. Series i begins at row starts[i]."""

    starts: Ints

    @abstractmethod
    def terms(self, *parameters: Tensor) -> _Terms: ...


class DirectRecipe(Recipe):
    def terms(self, *parameters: Tensor) -> _Terms:
        return _Terms(*parameters)


@dataclass(frozen=True, eq=False)
class FactoryRecipe(Recipe):
    """The parameters are a family's variables, then any parts of the start that are `supplied`,
    and any regressors.

    The rest is how to make that family again.
    """

    structure: Structure
    family: str
    options: dict[str, Any]
    constants: dict[str, Floats]
    supplied: tuple[str, ...] = ()

    def by_name(self, *parameters: Tensor) -> dict[str, Tensor]:
        names = (
            *self.structure.variables,
            *self.supplied,
            *[EXOG] * bool(self.options["regressors"]),
        )
        return dict(zip(names, parameters, strict=True))

    def terms(self, *parameters: Tensor) -> _Terms:
        structure, size, given = self.structure, self.structure.n_states, self.by_name(*parameters)

        def matrix(name: str, columns: slice = slice(None)) -> Tensor:
            known = structure.matrices[name]
            flat = pt.constant(np.nan_to_num(known).ravel())
            if not np.isnan(known[:, columns]).any():
                return pt.constant(known[:, columns].copy())
            for part in structure.variables.values():
                if part.matrix == name and part.slots.size:
                    own = pt.atleast_1d(given[part.name]).ravel()[part.sources]
                    flat = flat[part.slots].set(own if part.weights is None else own * part.weights)
            return flat.reshape(known.shape)[:, columns]

        transition, state_cov = matrix("transition"), matrix("state_cov")
        if (i := structure.cycle) is not None:
            angle, turns = 2 * np.pi / given["cycle_period"], np.array([[0.0, 1.0], [-1.0, 0.0]])
            block = given["cycle_damping"] * (pt.cos(angle) * np.eye(2) + pt.sin(angle) * turns)
            transition = transition[i : i + 2, i : i + 2].set(block)
        initial_cov = matrix("initial_cov")
        if structure.derives_start:
            at = structure.stationary_block
            initial_cov = initial_cov[at].set(StationaryCov()(transition[at], state_cov[at]))
        offsets = matrix("observation", slice(size, size + 1))[:, 0]
        if EXOG in given:
            exog = pt.specify_shape(
                pt.nan_to_num(given[EXOG]), (int(self.starts[-1]), len(self.options["regressors"]))
            )
            offsets += exog @ matrix("observation", slice(size + 1, None)).T
        obs_cov = pt.specify_shape(matrix("obs_cov"), structure.matrices["obs_cov"].shape)
        emission, start = matrix("observation", slice(size)), matrix("initial_mean")[:, 0]
        terms = _Terms(start, initial_cov, transition, state_cov, emission, obs_cov, offsets)
        if len(structure.drivers):
            terms = replace(terms, drivers=structure.drivers, exog=exog)
        return replace(terms, df=given.get("df"), **{name: given[name] for name in self.supplied})

    def is_own_start(self, name: str, value: Tensor) -> bool:
        """False if a user has put something else in the place of a supplied part."""
        if (known := bridge.constant_value(value)) is None:
            return not bridge.is_random(bridge.without_shape_checks(value))
        own = self.structure.varying(name).ravel()
        return bool(((known.ravel() == own) | np.isnan(own)).all())

    @property
    def noisy(self) -> Ints:
        """The states that get a shock of their own."""
        return np.flatnonzero(np.diag(self.structure.matrices["state_cov"]) != 0)


def _correlated(white: Tensor, cov: Tensor) -> Tensor:
    """Rows with a covariance, or one each, that may be singular and far apart in its variances."""
    sd = pt.sqrt(pt.maximum(pt.diagonal(cov, axis1=-2, axis2=-1), 0.0))
    unit = pt.where(sd > 0, sd, 1.0)
    variances, axes = pt.linalg.eigh(cov / (unit[..., None] * unit[..., None, :]))
    along = white * pt.sqrt(pt.maximum(variances, 0.0))
    return (along @ axes.T if cov.ndim == 2 else (along[:, None] * axes).sum(axis=-1)) * sd


def _draw_states(terms: _Terms, starts: Ints, rng: Any) -> tuple[Any, Tensor]:
    size = (int(starts[-1]), terms.transition.shape[0])
    rng, white = pt.random.normal(size=size, rng=rng, return_next_rng=True)
    first = terms.initial_mean + _correlated(white[starts[:-1]], terms.initial_cov)
    shocks = _correlated(white, terms.state_cov)[starts[:-1]].set(first)
    return rng, Propagate()(terms.transition, shocks, starts)


class _RecipeRV(SymbolicRandomVariable):
    recipe: Any

    @classmethod
    def draw(cls, recipe: Any, rng: Any, *parameters: Tensor) -> tuple[Any, Tensor]:
        raise NotImplementedError

    def rebuild_rv(self, *parameters: Tensor, **kwargs: Any) -> Any:
        return self.rv_op(*parameters, recipe=self.recipe, **kwargs)

    @classmethod
    def rv_op(cls, *parameters: Tensor, recipe: Recipe, size: Any = None, rng: Any = None) -> Any:
        rng, size = bridge.normalize_rng_param(rng), bridge.normalize_size_param(size)
        OverSteps.refuse_batches(size)
        inputs = [rng, size, *(parameter.type() for parameter in parameters)]
        op = cls(
            inputs,
            list(cls.draw(recipe, rng, *inputs[2:])),
            extended_signature=f"[rng],[size]{',' * bool(parameters)}{
                bridge.core_shapes(parameters)
            }->[rng],(t,d)",
            on_unused_input="ignore",
        )
        op.recipe = recipe
        return op(rng, size, *parameters)


class StateSpaceRV(_RecipeRV):
    name = "state_space"
    extended_signature = "[rng],[size],(s),(s,s),(s,s),(s,s),(d,s),(r,d),(d)->[rng],(t,d)"
    _print_name = ("StateSpace", "\\operatorname{StateSpace}")

    @classmethod
    def draw(cls, recipe: Recipe, rng: Any, *parameters: Tensor) -> tuple[Any, Tensor]:
        terms = recipe.terms(*parameters)
        return _draw_cells(terms, *_draw_states(terms, recipe.starts, rng), recipe.starts)


class GivenStatesRV(_RecipeRV):
    """The observations of a factory's model with explicit states, which are its last parameter."""

    name = "state_space_given_states"
    _print_name = ("Emission", "\\operatorname{Emission}")

    @classmethod
    def draw(cls, recipe: Recipe, rng: Any, *parameters: Tensor) -> tuple[Any, Tensor]:
        return _draw_cells(recipe.terms(*parameters[:-1]), rng, parameters[-1], recipe.starts)


class StatesRV(_RecipeRV):
    name = "states"
    _print_name = ("States", "\\operatorname{States}")

    @classmethod
    def draw(cls, recipe: FactoryRecipe, rng: Any, *parameters: Tensor) -> tuple[Any, Tensor]:
        rng, states = _draw_states(recipe.terms(*parameters), recipe.starts, rng)
        return rng, pt.specify_shape(states, (int(recipe.starts[-1]), recipe.structure.n_states))


def _draw_cells(terms: _Terms, rng: Any, states: Tensor, starts: Ints) -> tuple[Any, Tensor]:
    size = (int(starts[-1]), terms.emission.shape[0])
    rng, white = pt.random.normal(size=size, rng=rng, return_next_rng=True)
    if terms.df is not None:
        rng, white = pt.random.t(terms.df, size=size, rng=rng, return_next_rng=True)
    noise = _correlated(white, terms.obs_cov) if terms.correlated else white * terms.obs_cov**0.5
    return rng, terms.means(states) + noise


@bridge.register_support_point(_RecipeRV)
def _support_point(op: _RecipeRV, variable: Tensor, rng: Any, size: Any, *given: Tensor) -> Tensor:
    terms, starts = (
        op.recipe.terms(*given[: -1 if type(op) is GivenStatesRV else None]),
        op.recipe.starts,
    )
    shocks = pt.zeros((int(starts[-1]), terms.transition.shape[0]))
    states = Propagate()(terms.transition, shocks[starts[:-1]].set(terms.initial_mean), starts)
    return states if type(op) is StatesRV else terms.means(states)


@bridge.register_logp(StateSpaceRV)
def _logp(op: StateSpaceRV, values: Any, rng: Any, size: Any, *given: Tensor, **_: Any) -> Tensor:
    if (terms := op.recipe.terms(*given)).df is not None:
        raise ValueError(
            "PyMC cannot evaluate this model, because Student's t noise has no likelihood in "
            "closed form. Use pplatent.sample(model) with Gamma and Normal priors, or keep the "
            "states with explicit_latents=True."
        )
    return LogLikelihood()(*terms.for_filter(values[0], op.recipe.starts))


def _replicate(op: StateSpaceRV, data: Floats, rng: Any, *given: Tensor) -> Any:
    """A wide start stands for an unknown, which the data have told us. New series set out there."""
    recipe = op.recipe
    if not (isinstance(recipe, FactoryRecipe) and recipe.options["wide_start"]):
        return None
    terms = recipe.terms(*given)
    means, covs = FirstStates()(*terms.for_filter(pt.constant(data), recipe.starts))
    terms = replace(terms, initial_mean=means, initial_cov=covs)
    return _draw_cells(terms, *_draw_states(terms, recipe.starts, rng), recipe.starts)


register_posterior_predictive(StateSpaceRV, _replicate)


def _normal_rows(deviations: Tensor, cov: Tensor) -> Tensor:
    lower = pt.linalg.cholesky(cov)
    white = pt.linalg.solve_triangular(lower, deviations.T, lower=True)
    constant = log_diagonal(lower) + 0.5 * _LOG_TAU * cov.shape[0]
    total = -0.5 * (white**2).sum() - deviations.shape[0] * constant
    return pt.where(pt.isnan(total), -np.inf, total)


def _later_steps(starts: Ints) -> Ints:
    return np.delete(np.arange(starts[-1]), starts[:-1])


@bridge.register_logp(StatesRV)
def _states_logp(op: StatesRV, values: Any, rng: Any, size: Any, *given: Tensor, **_: Any) -> Any:
    states, terms, starts, noisy = (
        values[0],
        op.recipe.terms(*given),
        op.recipe.starts,
        op.recipe.noisy,
    )
    total, later = (
        _normal_rows(states[starts[:-1]] - terms.initial_mean, terms.initial_cov),
        _later_steps(starts),
    )
    if len(noisy) and len(later):
        shocks = (states[later] - states[later - 1] @ terms.transition.T)[:, noisy]
        total += _normal_rows(shocks, terms.state_cov[np.ix_(noisy, noisy)])
    return total


@bridge.register_logp(GivenStatesRV)
def _cells_logp(op: GivenStatesRV, values: Any, rng: Any, size: Any, *given: Any, **_: Any) -> Any:
    terms, (value, seen) = op.recipe.terms(*given[:-1]), observed_cells(values[0])
    errors = value - terms.means(given[-1])
    if not terms.correlated:
        sd = pt.sqrt(terms.obs_cov)
        law = pm.Normal.dist(0.0, sd) if terms.df is None else pm.StudentT.dist(terms.df, sigma=sd)
        cells = pm.logp(law, errors)
        return (cells if seen is None else cells * seen).sum()
    if seen is None:
        return _normal_rows(errors, terms.obs_cov)
    # A missing cell becomes an independent standard normal at zero, whose density is taken out.
    covs = pt.where(seen[:, :, None] & seen[:, None, :], terms.obs_cov, np.eye(seen.shape[1]))
    rows = pm.logp(pm.MvNormal.dist(np.zeros(seen.shape[1]), covs), errors * seen)
    return rows.sum() + 0.5 * _LOG_TAU * (~seen).sum()


class FreeStates(Transform):
    """The first states of each series, and afterwards only those that get a shock.

    The others, such as a season's lags, follow from them through the transition.
    """

    name = "free-states"
    ndim_supp = 1

    def __init__(self, recipe: FactoryRecipe, unit: Floats) -> None:
        self.recipe, self.unit = recipe, unit
        free = np.zeros((recipe.starts[-1], len(unit)), bool)
        free[recipe.starts[:-1]] = free[:, recipe.noisy] = True
        self._free = np.nonzero(free)

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return (pt.as_tensor(value) / self.unit)[self._free]

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        recipe, size = self.recipe, len(self.unit)
        states = pt.zeros((int(recipe.starts[-1]), size))[self._free].set(value) * self.unit
        if len(recipe.noisy) == size:
            return states
        following = recipe.terms(*inputs[2:]).transition[recipe.noisy].set(0.0)
        return Propagate()(following, states, recipe.starts)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        return pt.as_tensor(np.log(self.unit)[self._free[1]].sum())


class StateSpace(OverSteps):
    """Series from a linear-Gaussian state-space model, with the states integrated out.

    ``z[0] ~ N(initial_mean, initial_cov)``, ``z[t] = transition @ z[t-1] + N(0, state_cov)`` and
    ``x[t] = emission @ z[t] + intercept + N(0, obs_cov)``. The value is the whole table x (T, D),
    and its log density one number, which a compiled Kalman filter gives with its exact gradient.
    To integrate out missing cells, pass ``observed=pytensor.tensor.constant(values)`` with NaN in
    them. Covariances may be singular.

    Parameters
    ----------
    transition, state_cov, initial_cov
        (S, S).
    emission
        (D, S).
    obs_cov
        (D, D), or its diagonal (D), with which the cost is linear in D.
    initial_mean
        (S).
    intercept
        (D), or (T, D), as a regression on known covariates would make it.
    lengths
        T, or the lengths of several independent series that stand end to end. By default it is
        the number of observed rows.
    """

    rv_type = StateSpaceRV
    rv_op = StateSpaceRV.rv_op

    @classmethod
    def dist(
        cls,
        transition: Any,
        emission: Any,
        state_cov: Any,
        obs_cov: Any,
        initial_mean: Any,
        initial_cov: Any,
        intercept: Any = 0.0,
        *,
        lengths: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        counts = step_counts(lengths)
        obs_cov = pt.as_tensor(obs_cov)
        given = {
            "initial_mean": (initial_mean, "(s)"),
            "initial_cov": (initial_cov, "(s,s)"),
            "transition": (transition, "(s,s)"),
            "state_cov": (state_cov, "(s,s)"),
            "emission": (emission, "(d,s)"),
            "obs_cov": (obs_cov, "(d,d)" if obs_cov.ndim > 1 else "(d)"),
        }
        parameters = checked_parameters(given, "S states and D columns")
        for (name, (_, core)), value in zip(given.items(), parameters, strict=True):
            if value.ndim > 1 + core.count(","):
                raise ValueError(f"`{name}` must be {core.upper()}: it cannot change over time.")
        parameters[-1] = pt.atleast_2d(parameters[-1])
        recipe = DirectRecipe(np.r_[0, np.cumsum(counts)].astype(np.int64))
        offsets = pt.as_tensor(intercept).astype("float64")
        return super().dist([*parameters, offsets], recipe=recipe, **kwargs)
