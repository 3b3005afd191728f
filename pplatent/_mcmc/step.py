"""The adapter from a sampler to a PyMC step method."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from numpy.random import Generator

from pplatent._arguments import Seed, name_of, whole_number
from pplatent._mcmc import crossing
from pplatent._mcmc.chain import Chain
from pplatent._mcmc.sampler import Plan, Sampler
from pplatent._mcmc.stats import LP, N_STATS, STAT_TYPES, named_stats_of_one
from pplatent._model.capabilities import Degenerate
from pplatent._numerics.arrays import Floats
from pplatent._pymc import graphs
from pplatent._pymc.steps import PyMCStep, get_value_vars_from_user_vars
from pplatent._targets.dispersal import Dispersal
from pplatent._targets.modes import ModeSearch
from pplatent._targets.spaces import FamilySpace
from pplatent._targets.starts import check_start
from pplatent._targets.target import Target

type Point = dict[str, np.ndarray]

_SEED = 0


class _Preparation:
    """Everything compiled for a model. It is rebuilt in a spawned worker, and if data change."""

    def __init__(self, model: pm.Model, names: tuple[str, ...], sampler: Sampler) -> None:
        self.snapshot = graphs.Snapshot(model)
        alone = len(names) == len(model.free_RVs)
        self.target = Target(model).choose_coordinates(
            value_variables=True, all_variables=sampler.works_on_values, identified=alone
        )
        family, space = self.target.marginal, self.target.space
        # The space of the model's value variables, in which PyMC's points lie.
        self.pymcs = (
            FamilySpace(family, family.parameterisation)
            if family and self.target.is_identified
            else space
        )
        self.target.check_density("`pm.sample`")
        Degenerate.of(family).check_posterior()
        sampler.check(self.target, names)
        # Every worker must find the same modes, or the draws would depend on `cores`.
        search = ModeSearch(self.target, np.random.default_rng(_SEED), False)
        # `pm.sample` has only R-hat to show a rival mode, so the chains take the modes in turn.
        self.searches = search.around_each_rival()
        self.plans = _plans(sampler, self.target, names, self.searches)
        self.plans[0].make()  # compile now, and once, rather than in each forked worker
        self.default_start = self.pymcs.layout.join(graphs.initial_point(model, False))

    def position(self, point: Floats) -> Floats:
        space = self.target.space
        return point if self.pymcs is space else space.to_positions(self.pymcs.to_values(point))

    def point(self, position: Floats) -> tuple[Floats, float]:
        """Also the log factor by which the chain's density exceeds the model's."""
        if self.pymcs is self.target.space:
            return position.copy(), 0.0
        values, excess = self.target.space.replace_by_values(position[None].copy())
        return self.pymcs.to_positions(values, (1,))[0], excess[0]


def _plans(
    sampler: Sampler, target: Target, names: tuple[str, ...], searches: list[ModeSearch]
) -> list[Plan]:
    """One for each mode. A jump moves every variable, so a step for only some makes none."""
    if sampler.crosses_modes:
        return [sampler.plan(target, names, searches[0])] * len(searches)
    is_whole, rng = len(names) == len(target.space.layout.shapes), np.random.default_rng(_SEED)
    found = crossing.modes_to_jump_between(sampler, target, searches[0], rng) if is_whole else None
    return [crossing.with_jumps(sampler.plan(target, names, own), found) for own in searches]


class Step(PyMCStep):
    name = "pplatent"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {
        name: (kind, []) for name, kind in STAT_TYPES.items()
    }

    def __init__(
        self, sampler: Sampler, vars: Any, model: pm.Model | None, thin: int, rng: Seed
    ) -> None:
        self.sampler = sampler
        self.thin = whole_number("thin", thin)
        self.rng = np.random.default_rng(rng)
        self.tune = True
        self._model = self.enclosing_model() if model is None else model
        self._variables = vars if vars is None or isinstance(vars, list | tuple) else [vars]
        self._prepared: _Preparation | None = None
        self._chain: Chain | None = None
        self._warmup = 0
        self._last: Floats = np.zeros(0)
        if self._model is not None:
            self._preparation()

    @property
    def vars(self) -> list[Any]:
        if self._model is None:
            raise TypeError("For `pm.sample`, make the step inside `with model:` or pass `model=`.")
        chosen = self._model.free_RVs if self._variables is None else self._variables
        named = [self._model[v] if isinstance(v, str) else v for v in chosen]
        return get_value_vars_from_user_vars(named, self._model)

    @property
    def _names(self) -> tuple[str, ...]:
        assert self._model is not None
        chosen = set(self.vars)
        return tuple(v.name for v in self._model.free_RVs if self._model.rvs_to_values[v] in chosen)

    @property
    def chosen_names(self) -> tuple[str, ...]:
        """The variables that it was made for; none if it is for all."""
        if self._variables is None:
            return ()
        if self._model is None:
            return tuple(map(name_of, self._variables))
        return () if len(self._names) == len(self._model.free_RVs) else self._names

    @property
    def description(self) -> str:
        return self._preparation().plans[0].description

    @property
    def updates(self) -> dict[str, str]:
        """The kind of update that each variable gets."""
        return dict(self._preparation().plans[0].updates)

    def _preparation(self) -> _Preparation:
        if self._prepared is None or not self._prepared.snapshot.is_current():
            self._prepared = _Preparation(self._model, self._names, self.sampler)
        return self._prepared

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_prepared": None, "_chain": None}

    def setup_chain(self, rng: Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self.tune, self._warmup, self._chain = tune > 0, tune, None

    def stop_tuning(self) -> None:
        self.tune = False
        if self._chain is not None and self._chain.warmup_left:
            self._chain.end_warmup()

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        chain, prepared = self._chain or self._begin(point), self._prepared
        assert prepared is not None
        given = np.concatenate([point[key].ravel() for key in self._spans], dtype=np.float64)
        if not np.array_equal(given, self._last):
            chain.position[:] = prepared.position(given)
        if chain.warmup_left:
            stats = chain.warm_up(1)[0].copy()
        else:
            stats = np.empty(N_STATS)
            chain.draw(np.empty((1, len(chain.position))), stats[None])
        self._last, excess = prepared.point(chain.position)
        stats[LP] -= excess
        # All are written: moving a variable's bounds shifts that variable's coordinates too.
        moved = dict(point)
        for key, span in self._spans.items():
            moved[key] = self._last[span].reshape(point[key].shape).astype(point[key].dtype)
        return moved, [named_stats_of_one(stats)]

    def _begin(self, point: Point) -> Chain:
        prepared, model = self._preparation(), self._model
        assert model is not None
        layout = prepared.pymcs.layout
        keys = {name: model.rvs_to_values[model[name]].name for name in layout.shapes}
        self._spans = {keys[name]: span for name, span in layout.slices.items()}
        self._last = layout.join({name: point[key] for name, key in keys.items()})
        mode = self.chain_number % len(prepared.plans)
        start = self._better_start(prepared, prepared.searches[mode], self._last)
        check_start(prepared.target, start)
        warmup = self._warmup if self.tune else 0
        self._chain = Chain(prepared.plans[mode].make(), start, self.rng, warmup, self.thin)
        return self._chain

    def _better_start(self, prepared: _Preparation, search: ModeSearch, point: Floats) -> Floats:
        """PyMC's default start says nothing about the posterior, but a user's `initvals` do."""
        space, position = prepared.target.space, prepared.position(point)
        own = prepared.pymcs.layout.indices(self._names)
        is_default = np.allclose(point[own], prepared.default_start[own], 1e-9, 1e-9)
        # Loadings of zero, which are PyMC's default, have no identified coordinates.
        is_outside = prepared.target.is_identified and not np.isfinite(space.log_density(position))
        if not (is_outside or (is_default and self.tune and self._warmup)):
            return position
        start, own = position.copy(), space.layout.indices(self._names)
        start[own] = Dispersal(search).start(self.rng)[own]
        return start if np.isfinite(space.log_density(start)) else position
