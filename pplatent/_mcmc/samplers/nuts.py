"""NUTS, by nutpie, on the same compiled densities as the other samplers."""

from dataclasses import dataclass

from numpy.random import Generator

from pplatent._arguments import number_between, whole_number, within_memory
from pplatent._mcmc.driver import Stats
from pplatent._mcmc.sampler import check_differentiable
from pplatent._mcmc.stats import thinned_stats
from pplatent._numerics.arrays import Floats
from pplatent._pymc import nutpie
from pplatent._targets.target import Target

_NUTPIES_STATS = 24
_MOST_HELD_UNASKED = 2**25


@dataclass(frozen=True)
class Nuts:
    name = "nuts"
    needs_gradient = True
    works_on_values = False
    target_accept: float = 0.8
    max_treedepth: int = 10

    def __post_init__(self) -> None:
        number_between("target_accept", self.target_accept, 0, 1)
        whole_number("max_treedepth", self.max_treedepth)

    def choose_coordinates(self, target: Target) -> None:
        """The model's own, since the edge of identified coordinates would cause divergences."""

    def described(self, engine: str) -> str:
        is_usual = self.target_accept == Nuts.target_accept
        return f"NUTS by {engine}" + f", target_accept={self.target_accept:g}" * (not is_usual)

    def check(self, target: Target, names: tuple[str, ...]) -> None:
        check_differentiable(target, names, "NUTS")

    def check_memory(self, transitions: int, size: int) -> None:
        within_memory(
            f"NUTS keeps all its {transitions:,} transitions until it ends, and they",
            transitions * (size + _NUTPIES_STATS),
            "Lower `thin`, `tune` or `draws`.",
        )

    def most_thin(self, chains: int, tune: int, draws: int, size: int) -> int:
        """The thinning past which a run that lengthens itself would hold too many transitions."""
        return int(_MOST_HELD_UNASKED / (chains * (tune + draws) * (size + _NUTPIES_STATS)))

    def runner(
        self, target: Target, start: Floats, rng: Generator, out: Floats, tune: int, thin: int
    ) -> "NutsRunner":
        chain = nutpie.Nuts(
            target.space.density(gradient=True),
            start,
            draws=len(out) * thin,
            tune=max(tune, 1),  # nutpie cannot run without warm-up
            seed=int(rng.integers(2**63)),
            target_accept=self.target_accept,
            maxdepth=self.max_treedepth,
        )
        return NutsRunner(chain, out, tune, thin)


class NutsRunner:
    def __init__(self, chain: nutpie.Nuts, out: Floats, tune: int, thin: int) -> None:
        self._chain, self._out, self._tune, self._thin = chain, out, tune, thin
        self.iterations = 0

    def run_for(self, seconds: float) -> bool:
        finished, done = self._chain.run_for(seconds), self._chain.iterations
        self.iterations = min(done, self._tune) + max(done - self._tune, 0) // self._thin
        return finished

    def collect(self) -> Stats:
        positions, stats = self._chain.collect()
        kept = positions[self._thin - 1 :: self._thin]
        self._out[: len(kept), : positions.shape[1]] = kept
        return thinned_stats(stats, self._thin)
