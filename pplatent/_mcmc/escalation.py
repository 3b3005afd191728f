"""What to run next when a round falls short: the same for longer, or moves that cross modes."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from pplatent._mcmc.chains import Chains, Course
from pplatent._mcmc.crossing import modes_to_jump_between
from pplatent._mcmc.exploration import Exploration, can_explore, explore
from pplatent._mcmc.local_moves import can_split_and_merge
from pplatent._mcmc.sampler import Sampler
from pplatent._mcmc.samplers.auto import AutoSampler
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.samplers.tempering import FITTED, JumpSampler, TemperingSampler
from pplatent._mcmc.shortfall import Shortfall
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._pymc.bridge import improper_priors

_TARGET_ACCEPTS = 0.95, 0.99
# Past this shortfall, the chains may be in different modes.
_SUSPICIOUS, _JUMPS_FAIL = 3.0, 8.0
_DRAWS_EXPLORED = 4000
# Chains that start from draws of the posterior have only their moves to tune.
_SHORT_WARMUP = 400
_LEAST_GROWTH = 1.3


@dataclass
class Escalation:
    """Only a run that `is_auto` changes its sampler. With `own_starts`, it begins at the user's."""

    chains: Chains
    is_auto: bool
    own_starts: bool
    tune: int
    least_thin: int

    def first(self, sampler: Sampler | Nuts, thin: int, rng: Generator) -> Course:
        target, search = self.chains.target, self.chains.search
        found = None
        if isinstance(sampler, TemperingSampler):
            found = explore(target, search, rng) if self._can_explore else None
        elif self.is_auto and search.has_rival and self._can_explore:
            found = explore(target, search, rng)
            sampler = JumpSampler() if search.has_all_modes else TemperingSampler()
        elif not isinstance(sampler, Nuts) and self.chains.explores:
            found = modes_to_jump_between(target, search, rng)
        if found is not None and not self.own_starts:
            self.chains.starts = found.starts(self.chains.rngs)
        return Course(sampler, thin, self.tune, 1, found)

    @property
    def _can_explore(self) -> bool:
        return self.chains.explores and can_explore(self.chains.target, self.chains.search)

    def to_explore(self, positions: Floats) -> list[Floats]:
        """A copy of some of each chain's positions, if a later round may need them."""
        size, most = self.chains.target.space.layout.size, _DRAWS_EXPLORED // len(positions) + 100
        return (
            [evenly_thinned(own[:, :size], most) for own in positions] if self._can_explore else []
        )

    def can_mend(self, course: Course, shortfall: Shortfall) -> bool:
        """Whether another sampler might do what a longer run would not."""
        sampler = course.sampler
        if shortfall.misses_a_mode and (self.is_auto or isinstance(sampler, TemperingSampler)):
            return self._can_explore or self._can_temper
        return self._stricter(course, shortfall) is not None

    @property
    def _can_temper(self) -> bool:
        return self.chains.explores and not improper_priors(self.chains.target.model)

    def _stricter(self, course: Course, shortfall: Shortfall) -> Nuts | None:
        if not (self.is_auto and isinstance(nuts := course.sampler, Nuts)):
            return None
        higher = [value for value in _TARGET_ACCEPTS if value > nuts.target_accept]
        is_needed = shortfall.has_divergences and higher
        return replace(nuts, target_accept=higher[0]) if is_needed else None

    def after(
        self,
        course: Course,
        shortfall: Shortfall,
        draws: list[Floats],
        drawing: float,
        growth: float,
        left: float,
        rng: Generator,
    ) -> tuple[Course | None, float]:
        """The next course, if the work that is `left` allows one; and what choosing it took.

        The last one's draws took the work `drawing`, and the next should take `growth` times that.
        """
        sampler, found, spent = course.sampler, course.exploration, 0.0
        if stricter := self._stricter(course, shortfall):
            smaller_steps = replace(course, sampler=stricter)
            return self._longer(smaller_steps, 2 * drawing, min(growth, 2), left, 1), spent
        may_change = self.is_auto or isinstance(sampler, TemperingSampler)
        if may_change and (shortfall.misses_a_mode or shortfall.factor > _SUSPICIOUS):
            if draws:
                found = explore(self.chains.target, self.chains.search, rng, draws, found)
                spent = found.work
            growth = max(growth, 2.0)
            crossing = self._crossing(course, shortfall, found, growth * drawing, left - spent)
            if crossing is not None:
                return crossing, spent
            course = replace(
                course, exploration=found if isinstance(sampler, Nuts) else course.exploration
            )
        return self._longer(course, drawing, growth, left - spent, _LEAST_GROWTH), spent

    def _longer(
        self, course: Course, drawing: float, growth: float, left: float, least_growth: float
    ) -> Course | None:
        chains, sampler = self.chains, course.sampler
        # A tuner's choices would not carry over to a thinned warm-up, and a ladder's need none.
        is_tuned = isinstance(sampler, AutoSampler | TemperingSampler) or not self.tune
        resumes = chains.can_resume and (is_tuned or not chains.adapts)
        with_warmup = drawing * (1 if resumes else 1 + self.tune / chains.draws)
        thin = int(course.thin * _affordable(growth, with_warmup, left) + 0.5)
        if isinstance(sampler, Nuts):
            size = chains.target.space.layout.size
            thin = min(
                thin,
                max(
                    sampler.most_thin(len(chains.rngs), self.tune, chains.draws, size), course.thin
                ),
            )
        if thin < least_growth * course.thin:
            return None
        warmup = (None, 1) if resumes else (self.tune, max(thin // self.least_thin, 1))
        return Course(sampler, thin, *warmup, course.exploration)

    def _crossing(
        self,
        course: Course,
        shortfall: Shortfall,
        found: Exploration | None,
        wanted: float,
        left: float,
    ) -> Course | None:
        """The cheapest moves that have not failed yet; None if the last ones will do as well."""
        chains, tune = self.chains, min(self.tune, _SHORT_WARMUP)
        for sampler in self._candidates(course.sampler, shortfall, found):
            passes = sampler.passes(chains.target, found) * chains.evaluation_cost(sampler)
            drawing, warmup = (passes * len(chains.rngs) * n for n in (chains.draws, tune))
            if (thin := int(_affordable(wanted / drawing, drawing, left - warmup) + 0.5)) < 1:
                thin = int(drawing + warmup < left)
            if thin:
                if found is not None:
                    chains.starts = found.starts(chains.rngs)
                return Course(sampler, max(thin, self.least_thin), tune, 1, found)
        return None

    def _candidates(
        self, last: Sampler | Nuts, shortfall: Shortfall, found: Exploration | None
    ) -> list[TemperingSampler]:
        target = self.chains.target
        if not self.is_auto:
            return [last] if isinstance(last, TemperingSampler) and found is not None else []
        if found is None and can_split_and_merge(target):
            return [JumpSampler()] if not isinstance(last, JumpSampler) else []
        if found is None:
            is_stuck = bool(target.space.discrete) and shortfall.factor > _JUMPS_FAIL
            is_new = not isinstance(last, TemperingSampler)
            is_wanted = is_new and self._can_temper and (shortfall.misses_a_mode or is_stuck)
            return [TemperingSampler()] if is_wanted else []
        if not isinstance(last, TemperingSampler):
            if len(found.modes) + len(found.slight) == 1 and not can_split_and_merge(target):
                return []
            # The chains of a user's model met modes that the search had not, so there may be more.
            return [JumpSampler()] if target.family else [TemperingSampler(), JumpSampler()]
        if not isinstance(last, JumpSampler):
            return [last]
        jumps_fail = shortfall.misses_a_mode or shortfall.factor > _JUMPS_FAIL
        tempering = TemperingSampler(FITTED) if target.family else TemperingSampler()
        return [tempering, last] if jumps_fail and len(found.modes) > 1 else [last]


def _affordable(growth: float, work: float, left: float) -> float:
    """That growth; or all that is left, if no longer round could follow this one."""
    return float(np.floor(left / work * 4) / 4 if 3 * growth * work > left else growth)
