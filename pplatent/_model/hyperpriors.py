"""The random variables that users' priors depend on, copied into a factory's model."""

import itertools
from typing import Any

import pymc as pm

from pplatent._arguments import quoted
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor


class Hyperpriors:
    """Named ones come from the `source`. If that `is_rebuilt`, its observations are not lost."""

    def __init__(
        self, model: pm.Model, source: pm.Model | None, taken: set[str], is_rebuilt: bool
    ) -> None:
        self._model, self._source, self._taken, self._is_rebuilt = model, source, taken, is_rebuilt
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
        source, dims, transform = self._source, None, bridge.default_transform(variable)
        if variable.name is not None:
            self._check(f"The prior for {user!r} depends on {variable.name!r}", variable)
            assert source is not None
            dims, transform = (
                source.named_vars_to_dims.get(variable.name),
                source.rvs_to_transforms[variable],
            )
            for dim in (dim for dim in dims or () if dim not in self._model.dim_lengths):
                self._model.add_coord(dim, source.coords[dim], length=source.dim_lengths[dim])
        numbered = (f"{user}_hyper{f'_{n}' * (n > 1)}" for n in itertools.count(1))
        name = variable.name or next(own for own in numbered if own not in self._taken)
        self._taken.add(name)
        copy = self.adopted(user, variable).owner.clone().outputs[variable.index]
        copy = bridge.register(self._model, name, copy, dims, transform)
        if source is not None and (start := source.rvs_to_initial_values.get(variable)) is not None:
            self._model.set_initval(copy, start)
        return copy

    def _check(self, subject: str, variable: Tensor) -> None:
        if (source := self._source) is None or variable not in source.basic_RVs:
            raise ValueError(
                f"{subject}. Call the factory inside the `with` block that defines that."
            )
        if variable in source.observed_RVs:
            raise ValueError(f"{subject}, which is observed. Use its values instead.")
        if variable.name in self._taken:
            raise ValueError(f"{subject}, and the model has that name already. Choose another.")
        for term in () if self._is_rebuilt else source.observed_RVs + source.potentials:
            if variable in bridge.random_ancestors([term]):
                raise ValueError(
                    f"{subject}, but only its prior is copied, which would lose {term.name!r}. Add "
                    "that term to the model that the factory returns."
                )
        for dim in source.named_vars_to_dims.get(variable.name, ()):
            if (own := self._model.coords.get(dim)) and source.coords[dim] not in (own, None):
                raise ValueError(
                    f"{subject}, whose {dim!r} must be labelled {quoted(own)}, in that order."
                )
