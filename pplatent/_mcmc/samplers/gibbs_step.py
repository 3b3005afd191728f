"""Gibbs sampling as a step. It stands apart because every step's jumps rely on that sampler."""

from collections.abc import Callable, Mapping
from typing import Any

import pymc as pm

from pplatent._arguments import Seed
from pplatent._mcmc.samplers.gibbs import GibbsSampler
from pplatent._mcmc.step import Step


class Gibbs(Step):
    """Gibbs sampling, for `pm.sample(step=...)` or as the `method` of `pplatent.sample`.

    Each variable gets the first of these that applies, and `updates` says which: your own
    conditional; its family's compiled sweep; a conjugate draw (normal, gamma, inverse-gamma, beta
    or Dirichlet); enumeration of its values; a slice update.

    Parameters
    ----------
    vars
        The variables to update; by default all.
    conditionals
        Maps a variable's name, or a tuple of names, to a function ``(point, rng)`` that returns a
        draw from their conditional: one value, or a tuple or dict of them. `point` holds every
        free variable's value by name, untransformed.
    overrelax
        Adler's over-relaxation of Gaussian conditionals, and of all of a family's: a new value's
        correlation with the old is minus this. From 0, which is none, to just below 1; the sign
        is ignored, and True means 0.8.
    blocked
        Whether variables that are jointly Gaussian given the rest are drawn together.
    split_merge
        For a mixture with full covariances: also split and merge components, and move each row
        with the covariances summed out. A transition then costs about fifteen sweeps.
    thin
        Transitions for each draw after warm-up.

    Notes
    -----
    Conjugacy is found numerically, and each such draw is checked by a Metropolis test. Enumeration
    serves Bernoulli, Categorical, DiscreteUniform, Binomial and BetaBinomial variables with fixed
    bounds and up to 1,000 values. A Gaussian block has up to 100 coordinates.

    This and the other steps jump between the modes that the search found, in `pm.sample` too. They
    do not if the search was still finding new ones, if the table is very large, or if the step has
    only some variables. On ICA only Gibbs and Langevin jump. In `pm.sample`, a step chooses the
    start unless `tune=0`.
    """

    name = "gibbs"

    def __init__(
        self,
        vars: Any = None,
        *,
        conditionals: Mapping[Any, Callable[..., Any]] | None = None,
        overrelax: float = 0.0,
        blocked: bool = True,
        split_merge: bool = False,
        thin: int = 1,
        model: pm.Model | None = None,
        rng: Seed = None,
    ) -> None:
        sampler = GibbsSampler(conditionals, overrelax, blocked, split_merge)
        super().__init__(sampler, vars, model, thin, rng)
