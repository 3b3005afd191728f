"""The random variables that users' priors depend on, copied into a factory's model."""

import itertools
from typing import Any

import pymc as pm

from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


class Hyperpriors:
    """`source` is the model that they were defined in, if that is known."""

    def __init__(self, model: pm.Model, source: pm.Model | None, taken: set[str]) -> None:
        self._model, self._source, self._taken = model, source, taken
        self._copies: dict[Tensor, Tensor] = {}

    def adopted(self, name: str, prior: Any) -> Any:
        """The prior, with each of its hyperparameters now a variable of the model."""
        if not bridge.is_random(prior) or not (parents := bridge.hyperparameters(prior)):
            return prior
        for parent in parents:
            if parent not in self._copies:
                self._copies[parent] = self._register(name, parent)
        copy = bridge.graph_replace(prior, {parent: self._copies[parent] for parent in parents})
        copy.name = prior.name
        return copy

    def _register(self, user: str, variable: Tensor) -> Tensor:
        subject, source = f"The prior for {user!r} depends on {variable.name!r}", self._source
        if bridge.is_observed(variable):
            raise ValueError(f"{subject}, which is observed. Use its values instead.")
        if variable.name in self._taken:
            raise ValueError(f"{subject}, and the model has that name already. Choose another.")
        dims: tuple[str, ...] = ()
        transform = bridge.default_transform(variable)
        if source is not None and variable in source.free_RVs:
            terms = source.observed_RVs + source.potentials
            if lost := [term.name for term in terms if variable in bridge.parents(source, term)]:
                raise ValueError(
                    f"{subject}, but only its prior is copied, which would lose {lost[0]!r}. Add "
                    "that term to the model that the factory returns."
                )
            dims, transform = (
                source.named_vars_to_dims.get(variable.name, ()),
                source.rvs_to_transforms[variable],
            )
            for dim in (dim for dim in dims if dim not in self._model.dim_lengths):
                self._model.add_coord(dim, source.coords[dim], length=source.dim_lengths[dim])
        numbered = (f"{user}_hyper{f'_{n}' * (n > 1)}" for n in itertools.count(1))
        name = variable.name or next(own for own in numbered if own not in self._taken)
        self._taken.add(name)
        copy = self.adopted(user, variable).owner.clone().outputs[variable.index]
        return bridge.register(self._model, name, copy, tuple(dims) or None, transform)
