"""The state-space likelihood as a PyMC distribution, with the states integrated out or kept."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pplatent._blocks.likelihoods import OverSteps, checked_parameters, observed_cells, step_counts
from pplatent._blocks.priors.inverse_wishart import log_diagonal
from pplatent._families.statespace.ops import FirstStates, LogLikelihood, Propagate
from pplatent._families.statespace.recipes import DirectRecipe, FactoryRecipe, Recipe, Terms
from pplatent._numerics.arrays import Floats, Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import SymbolicRandomVariable, Tensor, Transform
from pplatent._pymc.predictive import register_posterior_predictive

_LOG_TAU = math.log(2 * math.pi)


def _correlated(white: Tensor, cov: Tensor) -> Tensor:
    """Rows with a covariance, or one each, that may be singular and far apart in its variances."""
    sd = pt.sqrt(pt.maximum(pt.diagonal(cov, axis1=-2, axis2=-1), 0.0))
    unit = pt.where(sd > 0, sd, 1.0)
    variances, axes = pt.linalg.eigh(cov / (unit[..., None] * unit[..., None, :]))
    along = white * pt.sqrt(pt.maximum(variances, 0.0))
    return (along @ axes.T if cov.ndim == 2 else (along[:, None] * axes).sum(axis=-1)) * sd


def _draw_states(terms: Terms, starts: Ints, rng: Any) -> tuple[Any, Tensor]:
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
        given = f"[rng],[size],{bridge.core_shapes(parameters)}"
        op = cls(
            inputs,
            list(cls.draw(recipe, rng, *inputs[2:])),
            extended_signature=f"{given.rstrip(',')}->[rng],(t,d)",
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


def _draw_cells(terms: Terms, rng: Any, states: Tensor, starts: Ints) -> tuple[Any, Tensor]:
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
