"""What follows from expected statistics: the EM step, and the log density with its gradient."""

import math

from pplatent._bridge.numba import kernel
from pplatent._bridge.structs import Struct
from pplatent._families.mixture.passes import Mixture
from pplatent._families.mixture.prior import Prior
from pplatent._numerics import linalg
from pplatent._numerics.arrays import Floats
from pplatent._numerics.callbacks import Function, evaluate


@kernel
def expect(mixture: Mixture, parameters: Floats, _: Floats) -> float:
    """The E-step: leave expected statistics in `mixture` and return the log-likelihood."""
    linalg.copy(parameters, mixture.parameters)
    return mixture.gather(0, len(mixture.tiles.values)) if mixture.refresh() else -math.inf


class Coordinates(Struct):
    """The unconstrained vector: the model's value variables, end to end.

    Weights are centred log ratios, means are (mean - centre) / unit, and covariances are as their
    own `constrain` says.
    """

    mixture: Mixture
    centre: Floats
    unit: Floats

    @kernel
    def constrain(self, free: Floats, out: Floats) -> float:
        weights, means = self.mixture.weights, self.mixture.gaussians.means
        n_components, size = means.shape
        last = 0.0
        for k in range(n_components - 1):
            weights[k] = free[k]
            last -= free[k]
        weights[n_components - 1] = peak = last
        for k in range(n_components):
            peak = max(peak, weights[k])
        total = 0.0
        for k in range(n_components):
            weights[k] = math.exp(weights[k] - peak)
            total += weights[k]
        position = n_components - 1
        for k in range(n_components):
            weights[k] /= total
            for d in range(size):
                means[k, d] = self.centre[d] + self.unit[d] * free[position]
                position += 1
        self.mixture.gaussians.constrain(free[position:], self.unit)
        linalg.copy(self.mixture.parameters, out)
        return 0.0

    @kernel
    def unconstrain(self, parameters: Floats, out: Floats) -> float:
        linalg.copy(parameters, self.mixture.parameters)
        weights, means = self.mixture.weights, self.mixture.gaussians.means
        n_components, size = means.shape
        average = 0.0
        for k in range(n_components):
            average += math.log(weights[k]) / n_components
        for k in range(n_components - 1):
            out[k] = math.log(weights[k]) - average
        position = n_components - 1
        for k in range(n_components):
            for d in range(size):
                out[position] = (means[k, d] - self.centre[d]) / self.unit[d]
                position += 1
        self.mixture.gaussians.unconstrain(self.unit, out[position:])
        return 0.0


class Maximiser(Struct):
    mixture: Mixture
    expect: Function
    prior: Prior
    no_noise: Floats

    @kernel
    def step(self, parameters: Floats, out: Floats) -> float:
        """Return the objective at `parameters`, and put the next EM iterate in `out`.

        Means are maximised given the old covariances, then covariances given the new means. With
        no prior that is the joint maximum; with one it is an ECM step, which is monotone too.
        """
        mixture, prior = self.mixture, self.prior
        log_likelihood = evaluate(self.expect, parameters, out)
        if not log_likelihood > -math.inf:
            return -math.inf
        objective = log_likelihood + mixture.log_prior(prior)
        prior.hyperprior.expect()
        counts, weights, total = mixture.counts, mixture.weights, 0.0
        for k in range(len(counts)):
            weights[k] = counts[k] + (prior.concentration[k] - 1.0)
            total += weights[k]
            mixture.gaussians.move_mean(prior, k, counts[k], 1.0, self.no_noise)
        for k in range(len(counts)):
            weights[k] /= total
        mixture.gaussians.maximise_covariances(prior, counts)
        linalg.copy(mixture.parameters, out)
        return objective


class Density(Struct):
    mixture: Mixture
    constrain: Function
    expect: Function
    prior: Prior
    unit: Floats

    @kernel
    def with_gradient(self, free: Floats, gradient: Floats) -> float:
        """log p(free, x). By Fisher's identity its gradient is the expected complete-data one."""
        mixture, prior, unit = self.mixture, self.prior, self.unit
        evaluate(self.constrain, free, mixture.parameters)
        log_likelihood = evaluate(self.expect, mixture.parameters, gradient)
        if not log_likelihood > -math.inf:
            return -math.inf
        counts, weights = mixture.counts, mixture.weights
        last, total = len(counts) - 1, 0.0
        for k in range(len(counts)):
            total += counts[k] + prior.concentration[k] - 1.0
        for k in range(last):
            excess = counts[k] + prior.concentration[k] - counts[last] - prior.concentration[last]
            gradient[k] = excess - total * (weights[k] - weights[last])
        position = last
        for k in range(len(counts)):
            mixture.gaussians.mean_score(prior, k)
            for d in range(len(unit)):
                gradient[position] = unit[d] * mixture.gaussians.vector[d]
                position += 1
        log_prior = mixture.log_prior(prior)
        prior.hyperprior.expect()
        mixture.gaussians.covariance_score(prior, counts, unit, gradient[position:])
        return log_likelihood + log_prior
