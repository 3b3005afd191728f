"""Gibbs sampling: the best exact update that each variable allows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from pplatent._arguments import name_of, number_between, quoted
from pplatent._findings import Finding, note
from pplatent._mcmc.adaptation import Slice
from pplatent._mcmc.conjugacy import Finder, Update
from pplatent._mcmc.family_moves import DrawLatents, Relabel
from pplatent._mcmc.moves import Cycle, Move
from pplatent._mcmc.sampler import (
    Plan,
    Sampler,
    adaptation,
    check_entrywise,
    in_turn,
    refresh,
    state,
)
from pplatent._mcmc.slice import IntegerSlice
from pplatent._mcmc.sweep import ConjugateSweep
from pplatent._mcmc.users_functions import UsersConditional
from pplatent._model.capabilities import Sweeping
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

_OVERRELAX_IF_TRUE = 0.8
_OVERRELAXED = {"conjugate", "conjugate normal", "conjugate or slice"}


@dataclass(frozen=True)
class GibbsSampler(Sampler):
    name = "gibbs"
    conditionals: Mapping[Any, Callable[..., Any]] | None = None
    overrelax: float = 0.0
    blocked: bool = True
    split_merge: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.overrelax, bool):
            number_between("overrelax", self.overrelax, -1, 1)
        given = self.conditionals or {}
        if not isinstance(given, Mapping) or not all(map(callable, given.values())):
            raise TypeError(
                "`conditionals` must map a variable's name, or a tuple of names, to a function "
                "(point, rng) that draws from their conditional distribution."
            )

    @property
    def works_on_values(self) -> bool:
        return bool(self.conditionals)

    @property
    def correlation(self) -> float:
        return -abs(_OVERRELAX_IF_TRUE if self.overrelax is True else float(self.overrelax))

    def _users(self) -> dict[tuple[str, ...], Callable[..., Any]]:
        blocks = {}
        for key, draw in (self.conditionals or {}).items():
            variables = key if isinstance(key, tuple) else (key,)
            blocks[tuple(map(name_of, variables))] = draw
        return blocks

    def check(self, target: Target, names: tuple[str, ...]) -> None:
        given = [name for block in self._users() for name in block]
        if unknown := [name for name in given if name not in names]:
            raise ValueError(
                f"`conditionals` names {quoted(unknown)}, but the variables to sample are "
                f"{quoted(names)}."
            )
        rest = tuple(name for name in names if name not in given)
        check_entrywise(target, rest)
        swept = [name for name in rest if target.reading and name in target.reading.conjugate]
        if self.split_merge and not Sweeping.of(target.family).split_and_merge(swept):
            raise ValueError(
                "`split_merge` needs a mixture of unweighted, continuous rows with "
                'covariance_type="full", and conjugate priors on its weights and covariances. For '
                'any other model, use the method "tempering".'
            )

    def plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        updates = [
            Update(block, "user's conditional", partial(UsersConditional, target, block, draw))
            for block, draw in self._users().items()
        ]

        def rest() -> tuple[str, ...]:
            return tuple(n for n in names if not any(n in update.names for update in updates))

        updates += self._family_updates(target, rest())
        if target.uses_family_density and not rest():
            return Plan(updates[0].make, "compiled Gibbs", dict.fromkeys(names, updates[0].kind))
        if rest():
            updates += Finder(target, search, self.correlation).updates(rest(), self.blocked)
        updates += _slices(target, rest(), search)
        makers = [update.make for update in updates]
        whole_model = len(names) == len(target.space.layout.shapes)
        if whole_model and search.relabellings_matter and not target.uses_family_density:
            makers.append(partial(Relabel, target))
        kinds = {name: update.kind for update in updates for name in update.names}
        description = f"Gibbs with {', '.join(dict.fromkeys(kinds.values()))} updates"
        kinds = {name: kinds[name] for name in names}
        return Plan(
            in_turn([*makers, refresh(target)]), description, kinds, self._notes(target, kinds)
        )

    def _family_updates(self, target: Target, names: tuple[str, ...]) -> list[Update]:
        """The family's sweep draws latents of its own, so explicit ones must then be redrawn."""
        reading, family = target.reading, target.marginal
        if reading is None or family is None or target.sweep_traits.why_unavailable:
            return []
        swept, latent = tuple(n for n in names if n in reading.conjugate), family.latent_name
        kind = target.sweep_traits.kind

        def make() -> Move:
            sweep = ConjugateSweep.of(target, swept, Overrelaxation(self.correlation))
            other = self.split_merge and ConjugateSweep.with_split_and_merge(target, swept)
            return Cycle([sweep, other]) if other else sweep

        updates = [Update(swept, kind, make)] if swept else []
        if not family.has_explicit_latents or target.uses_family_density:
            return updates
        if latent in names and reading.latent_is_private:
            return [*updates, Update((latent,), "conjugate", partial(DrawLatents, target))]
        return []

    def _notes(self, target: Target, kinds: dict[str, str]) -> list[Finding]:
        notes, reading, family = [], target.reading, target.marginal
        reason = reading and family and (reading.changes or target.sweep_traits.why_unavailable)
        if reason and "slice" in kinds.values():
            notes.append(note(f"Some variables got slower slice updates, because {reason}."))
        if self.overrelax and not _OVERRELAXED & set(kinds.values()):
            notes.append(note("`overrelax` had no effect: no conditional is Gaussian."))
        return notes


def _slices(target: Target, names: tuple[str, ...], search: ModeSearch) -> list[Update]:
    updates, whole = [], tuple(name for name in names if name in target.space.discrete)
    if real := tuple(name for name in names if name not in whole):
        updates.append(Update(real, "slice", lambda: Slice(adaptation(target, real, search))))
    if whole:
        updates.append(Update(whole, "slice", lambda: IntegerSlice(state(target, whole, False))))
    return updates
