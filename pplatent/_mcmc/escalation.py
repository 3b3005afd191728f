"""What to run next when a round falls short: the same for longer, or moves that cross modes."""

import math
from dataclasses import dataclass, field, replace

from numpy.random import Generator

from pplatent._mcmc.chains import Chains, Course
from pplatent._mcmc.crossing import modes_to_jump_between
from pplatent._mcmc.exploration import Exploration, can_afford_pilots, can_explore, explore
from pplatent._mcmc.local_moves import can_split_and_merge
from pplatent._mcmc.sampler import Sampler
from pplatent._mcmc.samplers.auto import AutoSampler
from pplatent._mcmc.samplers.nuts import Nuts
from pplatent._mcmc.samplers.tempering import JumpSampler, TemperingSampler
from pplatent._mcmc.shortfall import Shortfall
from pplatent._model.capabilities import Estimated
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import evenly_thinned
from pplatent._pymc.bridge import improper_priors
from pplatent._results.convergence import FITTED
from pplatent._targets.dispersal import Dispersal

_TARGET_ACCEPTS = 0.95, 0.99
# Past the first shortfall the chains may be in different modes, and past the second stuck in them.
_SUSPICIOUS, _STUCK = 3.0, 20.0
_DRAWS_EXPLORED = 4000
# Chains that start from draws of the posterior have only their moves to tune.
_SHORT_WARMUP = 300
_GROWTH, _SAFETY = (2, 8), 1.5
# The share of the work left that new moves get at their first try.
_TRIAL = 0.25
# Past this, a ladder from the fitted reference costs more than it gains.
_MOST_BARRIER = 7.0


@dataclass
class Escalation:
    """Only a run that `is_auto` changes its sampler. With `own_starts`, it begins at the user's."""

    chains: Chains
    is_auto: bool
    own_starts: bool
    tune: int
    least_thin: int
    _n_started_in: int = 1
    _measured: dict[Sampler | Nuts, float] = field(default_factory=dict)

    def first(self, sampler: Sampler | Nuts, goes_on: bool, rng: Generator) -> Course:
        chains, target, search = self.chains, self.chains.target, self.chains.search
        found, starts = None, chains.starts
        if isinstance(sampler, TemperingSampler):
            found = explore(target, search, rng) if self._can_explore else None
        elif self.is_auto and (search.may_have_rival or search.is_rugged) and self._can_explore:
            if can_afford_pilots(target, search):
                found = explore(target, search, rng)
                if search.is_rugged:
                    sampler = TemperingSampler()
                elif search.has_rival or len(found.modes) > 1 or found.mode_of(search.centre[None]):
                    sampler = JumpSampler()
            elif goes_on and search.has_rival:  # the chains themselves serve as pilots
                rivals = list(map(Dispersal, search.around_each_rival()))
                self._n_started_in = min(len(rivals), len(starts))
                starts = [rivals[c % len(rivals)].start(own) for c, own in enumerate(chains.rngs)]
        elif not isinstance(sampler, Nuts) and chains.explores:
            found = modes_to_jump_between(sampler, target, search, rng)
        if not self.own_starts:
            chains.starts = found.starts(chains.rngs) if found else starts
        return Course(sampler, self.least_thin, self.tune, exploration=found)

    @property
    def _can_explore(self) -> bool:
        chains = self.chains
        return chains.explores and can_explore(chains.target, chains.search) and not self._is_rough

    @property
    def _is_rough(self) -> bool:
        """Whether "auto" should keep to sweeps, which are exact where the density is not."""
        target = self.chains.target
        if not (self.is_auto and target.sweep_cost and target.family):
            return False
        values = target.space.to_values(self.chains.search.centre)
        return Estimated.of(target.family).is_rough_at(target.family.layout.join(values))

    @property
    def _can_temper(self) -> bool:
        target = self.chains.target
        obstacle = improper_priors(target.model) or Estimated.of(target.family).why_estimated
        return self.chains.explores and not obstacle and not self._is_rough

    def _crosses(self, course: Course) -> bool:
        return self.is_auto or isinstance(course.sampler, TemperingSampler)

    def to_explore(self, course: Course, positions: Floats) -> list[Floats]:
        """A copy of some of each chain's positions, if a later round may need them."""
        if not (self._crosses(course) and self._can_explore):
            return []
        size, most = self.chains.target.space.layout.size, _DRAWS_EXPLORED // len(positions) + 100
        return [evenly_thinned(own[:, :size], most) for own in positions]

    def explored(
        self, course: Course, shortfall: Shortfall, draws: list[Floats], rng: Generator
    ) -> Exploration | None:
        """The modes afresh, if the round gives cause to doubt what is known of them."""
        is_doubtful = shortfall.misses_a_mode or shortfall.factor > _SUSPICIOUS
        if not (draws and is_doubtful) or self._stricter(course, shortfall):
            return None
        covered = 0 if self.own_starts else self._n_started_in
        target, search = self.chains.target, self.chains.search
        is_nuts = isinstance(course.sampler, Nuts)
        return explore(target, search, rng, draws, course.exploration, covered, not is_nuts)

    def can_mend(self, course: Course, shortfall: Shortfall) -> bool:
        """Whether another sampler might do what a longer run would not."""
        if shortfall.misses_a_mode and self._crosses(course):
            return self._can_explore or self._can_temper
        return self._stricter(course, shortfall) is not None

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
        found: Exploration | None,
        drawing: float,
        left: float,
    ) -> Course | None:
        """The next course, if the work `left` allows one. The last one's draws took `drawing`."""
        growth = min(max(_SAFETY * shortfall.factor, _GROWTH[0]), _GROWTH[1])
        if stricter := self._stricter(course, shortfall):  # whose smaller steps cost more
            growth = 1.0 if shortfall.factor <= 1 else min(growth, 3.0)
            return self._longer(replace(course, sampler=stricter), 3 * drawing, growth, left, 1)
        self._measured[course.sampler] = drawing / course.thin
        for sampler in self._candidates(course.sampler, shortfall, found):
            measured = self._measured.get(sampler)
            wanted = growth * drawing if measured else min(growth * drawing, _TRIAL * left)
            if crossing := self._crossing(sampler, found, wanted, left, measured):
                return crossing
        known = replace(course, exploration=found or course.exploration)
        if found is not None and len(found.modes) + len(found.slight) > 1:
            self.chains.starts = found.starts(self.chains.rngs)
            return self._longer(known, drawing, growth, left, 0.5)
        if shortfall.factor > 1.4 and (longer := self._longer(known, drawing, growth, left, 2)):
            return longer
        if self._resumes(course.sampler) and self.chains.can_extend and drawing <= left:
            return replace(known, thin=2 * course.thin, tune=None, extends=True)
        return self._longer(known, drawing, growth, left, 1.3)

    def _resumes(self, sampler: Sampler | Nuts) -> bool:
        """A tuner's choices would not carry over to a thinned warm-up, and a ladder's need none."""
        is_tuned = isinstance(sampler, AutoSampler | TemperingSampler) or not self.tune
        return self.chains.can_resume and (is_tuned or not self.chains.adapts)

    def _longer(
        self, course: Course, drawing: float, growth: float, left: float, least_growth: float
    ) -> Course | None:
        chains, sampler, resumes = self.chains, course.sampler, self._resumes(course.sampler)
        each = drawing / course.thin * (1 if resumes else 1 + self.tune / chains.draws)
        thin = _affordable(growth * course.thin, each, left)
        if isinstance(sampler, Nuts):
            size = chains.target.space.layout.size
            most = sampler.most_thin(len(chains.rngs), self.tune, chains.draws, size)
            thin = min(thin, max(most, course.thin))
        if thin < max(least_growth * course.thin, 1):
            return None
        tune, warmup_thin = None if resumes else self.tune, max(thin // self.least_thin, 1)
        return Course(sampler, thin, tune, warmup_thin, course.exploration)

    def _crossing(
        self,
        sampler: TemperingSampler,
        found: Exploration | None,
        wanted: float,
        left: float,
        measured: float | None,
    ) -> Course | None:
        """`measured` is the work of these moves at a thinning of one, if they have run before."""
        chains, tune = self.chains, min(self.tune, _SHORT_WARMUP)
        cost = sampler.passes(chains.target, found) * chains.evaluation_cost(sampler, found)
        each = measured or cost * len(chains.rngs) * chains.draws
        left -= each * tune / chains.draws
        thin = _affordable(max(wanted / each, self.least_thin), each, left)
        if thin < 1 or (measured and thin * each < wanted / _GROWTH[1]):
            return None
        if found is not None:
            chains.starts = found.starts(chains.rngs)
        most = min(left, 2 * thin * each) / chains.evaluation_cost(sampler, found)
        return Course(sampler, thin, tune, exploration=found, most_evaluations=most)

    def _candidates(
        self, last: Sampler | Nuts, shortfall: Shortfall, found: Exploration | None
    ) -> list[TemperingSampler]:
        """Moves worth starting afresh with, the best first; none if the last will do as well."""
        target, is_stuck = self.chains.target, shortfall.misses_a_mode or shortfall.factor > _STUCK
        if isinstance(last, TemperingSampler):
            if found is None:
                return []
            if not self.is_auto or (not target.family and not isinstance(last, JumpSampler)):
                return [last]
            ladder = TemperingSampler(FITTED) if target.family else TemperingSampler()
            return [ladder, JumpSampler()] if found.barrier < _MOST_BARRIER else [JumpSampler()]
        if not (self.is_auto and self.chains.explores):
            return []
        # NUTS gives way only to separate modes, since no other move would show its divergences.
        slight = 0 if found is None or isinstance(last, Nuts) else len(found.slight)
        if found is not None and len(found.modes) + slight > 1:
            # A model of no family, whose chains met modes that the search had not, may have more.
            return [JumpSampler()] if target.family else [TemperingSampler(), JumpSampler()]
        if can_split_and_merge(target) and (is_stuck or shortfall.factor > _SUSPICIOUS):
            return [JumpSampler()]
        needs_ladder = shortfall.misses_a_mode or (is_stuck and target.space.discrete)
        return [TemperingSampler()] if needs_ladder and self._can_temper else []


def _affordable(thin: float, work_for_each: float, left: float) -> int:
    """That thinning; or all that is left, if no longer round could follow this one."""
    is_last = 3 * thin * work_for_each > left
    return math.floor(left / work_for_each) if is_last else round(thin)
