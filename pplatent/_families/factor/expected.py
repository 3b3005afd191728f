"""What follows from expected statistics: the EM step, and the likelihood's gradient."""

import math

from pplatent._blocks.updates import variance_mode
from pplatent._families.factor.expansion import Expansion
from pplatent._families.factor.passes import Statistics
from pplatent._families.factor.prior import Prior
from pplatent._families.factor.regression import Regression
from pplatent._jit.numba import kernel
from pplatent._jit.structs import Struct
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, Terms, evaluate


class Maximiser(Struct):
    """A noise variance stops at `floor`; one common to all columns has collapsed there instead."""

    expect: Function
    regression: Regression
    expansion: Expansion
    penalty: Terms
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
        objective = log_likelihood + self.penalty.value(parameters)
        if not math.isfinite(objective):
            return -math.inf
        relevance.log_prior()
        relevance.expect()
        self.regression.move(1.0)
        for c in range(scores.width):
            power, scale = statistics.pooled(prior, c)
            scores.noise[c] = max(variance_mode(power, scale, prior.rate[c]), self.floor)
        self.expansion.move()
        scores.write(out)
        return objective


class Gradient(Struct):
    """`flat` is a prior that adds nothing to the statistics."""

    statistics: Statistics
    expect: Function
    flat: Prior

    @kernel
    def run(self, parameters: Floats, gradient: Floats) -> float:
        """By Fisher's identity, the gradient is the expected complete-data one."""
        statistics, scores = self.statistics, self.statistics.scores
        log_likelihood = evaluate(self.expect, parameters, gradient)
        if log_likelihood == -math.inf:
            return -math.inf
        unit, count = scores.rows.unit, len(scores.white)
        for d in range(len(unit)):
            weight = scores.precision[d] / unit[d]
            for k in range(count + 1):
                at = len(unit) + d * count + k if k < count else d
                gradient[at] = statistics.cross[k, d] * weight
        for c in range(scores.width):
            cells, squares = statistics.pooled(self.flat, c)
            at = len(unit) * (count + 1) + c
            gradient[at] = 0.5 * (squares * scores.precision[c] - cells) / parameters[at]
        return log_likelihood
