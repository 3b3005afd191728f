"""What follows from expected statistics: the EM step, and the log density with its gradient."""

import math

from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._families.factor.coordinates import Coordinates
from pplatent._families.factor.expansion import Expansion
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.prior import Prior
from pplatent._families.factor.regression import Regression
from pplatent._families.factor.relevance import Relevance
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, evaluate


class Maximiser(Struct):
    """A noise variance stops at `floor`; one common to all columns has collapsed there instead."""

    expect: Function
    regression: Regression
    expansion: Expansion
    floor: float

    @kernel
    def step(self, parameters: Floats, out: Floats) -> float:
        """Return the objective at `parameters`, and put the next expanded ECM iterate in `out`."""
        statistics, prior = self.regression.statistics, self.regression.prior
        scores, log_likelihood = statistics.scores, evaluate(self.expect, parameters, out)
        for c in range(scores.width):
            if not scores.noise[c] >= self.floor * (0.999 if scores.width > 1 else 1.001):
                return -math.inf
        if log_likelihood == -math.inf:
            return -math.inf
        relevance = self.regression.relevance
        objective = log_likelihood + statistics.log_prior(prior) + relevance.log_prior()
        if not math.isfinite(objective):  # a step would leave NaN in the workspace's padding
            return -math.inf
        relevance.expect()
        self.regression.move(1.0)
        for c in range(scores.width):
            power, scale = statistics.pooled(prior, c)
            root = math.sqrt(power**2 + 4.0 * prior.rate[c] * scale)
            scores.noise[c] = max(2.0 * scale / (power + root), self.floor)
        self.expansion.move()
        scores.write(out)
        return objective


class Gradient(Struct):
    statistics: Statistics
    expect: Function
    prior: Prior
    relevance: Relevance

    @kernel
    def of_parameters(self, parameters: Floats, gradient: Floats) -> float:
        """The objective. By Fisher's identity its gradient is the expected complete-data one."""
        statistics, scores, prior = self.statistics, self.statistics.scores, self.prior
        log_likelihood = evaluate(self.expect, parameters, gradient)
        if log_likelihood == -math.inf:
            return -math.inf
        unit, count = scores.rows.unit, len(scores.white)
        objective = log_likelihood + statistics.log_prior(prior) + self.relevance.log_prior()
        self.relevance.expect()
        for d in range(len(unit)):
            inverse = 1.0 / unit[d]
            for k in range(count + 1):
                pull = prior.precision[k, d] * (prior.mean[k, d] - scores.coefficients[k, d])
                pull += self.relevance.slope[k, d]
                slope = (statistics.cross[k, d] * scores.precision[d] + pull) * inverse
                gradient[len(unit) + d * count + k if k < count else d] = slope
        for c in range(scores.width):
            power, scale = statistics.pooled(prior, c)
            at = len(unit) * (count + 1) + c
            slope = scale * scores.precision[c] - power - prior.rate[c] * scores.noise[c]
            gradient[at] = 0.5 * slope / parameters[at]
        return objective


class Density(Struct):
    coordinates: Coordinates
    objective: Function
    parameters: Floats
    slopes: Floats

    @kernel
    def with_gradient(self, free: Floats, gradient: Floats) -> float:
        log_volume = self.coordinates.constrain(free, self.parameters)
        value = evaluate(self.objective, self.parameters, self.slopes)
        self.coordinates.pull_back(free, self.parameters, self.slopes, gradient)
        return value + log_volume
