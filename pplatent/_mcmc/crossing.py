"""Add jumps between modes to any sampler's plan."""

from dataclasses import replace

from numpy.random import Generator

from pplatent._mcmc.exploration import Exploration, can_afford_pilots, can_explore, explore
from pplatent._mcmc.jump import Jump
from pplatent._mcmc.moves import Cycle
from pplatent._mcmc.sampler import Plan, Sampler, own_copy
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target


def modes_to_jump_between(
    sampler: Sampler, target: Target, search: ModeSearch, rng: Generator
) -> Exploration | None:
    """None unless the search found a rival, and gives no sign of more that it missed.

    Chains that jumped among only some of the modes would agree, and hide the others.
    """
    if not (search.has_rival and search.has_all_modes and can_explore(target, search)):
        return None
    # A jump could leave the symmetric copy that an independence proposal keeps to.
    is_confined = sampler.may_keep_to_one_copy and own_copy(target, search) is not None
    is_possible = not is_confined and can_afford_pilots(target, search)
    return explore(target, search, rng) if is_possible else None


def with_jumps(plan: Plan, found: Exploration | None) -> Plan:
    if found is None or (count := len(found.modes)) < 2:
        return plan

    def make() -> Cycle:
        jump = Jump(found.state(gradient=False), found.mixture, waits=True)
        return Cycle([found.within_domain([jump]), plan.make()])

    description = f"{plan.description}, with jumps between {count} modes"
    return replace(plan, make=make, description=description)
