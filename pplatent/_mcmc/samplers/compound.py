"""Several samplers, each on variables of its own."""

from dataclasses import dataclass

from pplatent._arguments import quoted
from pplatent._mcmc.sampler import Plan, Sampler, in_turn
from pplatent._mcmc.samplers.gibbs import GibbsSampler
from pplatent._targets.modes import ModeSearch
from pplatent._targets.target import Target

type Share = tuple[Sampler, tuple[str, ...]]


@dataclass(frozen=True)
class CompoundSampler(Sampler):
    """A part with no names takes all variables, and Gibbs takes any that are left."""

    name = "compound"
    parts: tuple[Share, ...]

    @property
    def works_on_values(self) -> bool:
        return True  # a share may name explicit latents, which the family's own density lacks

    def _shares(self, names: tuple[str, ...]) -> list[Share]:
        shares = [(sampler, own or names) for sampler, own in self.parts]
        taken = {name for _, own in shares for name in own}
        if unknown := sorted(taken - set(names)):
            raise ValueError(f"A step was made for {quoted(unknown)}, which this model lacks.")
        rest = tuple(name for name in names if name not in taken)
        return [*shares, (GibbsSampler(), rest)] if rest else shares

    def check(self, target: Target, names: tuple[str, ...]) -> None:
        for sampler, own in self._shares(names):
            sampler.check(target, own)

    def plan(self, target: Target, names: tuple[str, ...], search: ModeSearch) -> Plan:
        plans = [sampler.plan(target, own, search) for sampler, own in self._shares(names)]
        return Plan(
            in_turn([plan.make for plan in plans]),
            "; then ".join(plan.description for plan in plans),
            {name: kind for plan in plans for name, kind in plan.updates.items()},
            [finding for plan in plans for finding in plan.findings],
        )
