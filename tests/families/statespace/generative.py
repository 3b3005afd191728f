"""Small models with fixed priors, written without pplatent. Arrays have a leading axis of draws."""

from dataclasses import dataclass, field

import numpy as np
import pymc as pm
from scipy import stats

import pplatent as ppl
from pplatent._blocks.priors.matrix_t import MatrixT

FREE = np.nan
_RENAMED = {"loadings": "emission", "noise_variance": "obs_cov"}


@dataclass
class Normal:
    """`pattern` is a shape, or an array with NaN in the entries to learn."""

    pattern: object
    mu: object = 0.0
    sigma: object = 1.0

    def __post_init__(self):
        whole = isinstance(self.pattern, tuple)
        self.argument = np.full(self.pattern, FREE) if whole else np.array(self.pattern, float)

    def dist(self):
        return pm.Normal.dist(np.array(self.mu), np.array(self.sigma))

    def draw(self, rng, size):
        drawn = rng.normal(self.mu, self.sigma, (size, *self.argument.shape))
        return np.where(np.isnan(self.argument), drawn, self.argument)


@dataclass
class Scaled:
    """Loadings whose rows are N(0, sigma^2 Lambda), with Lambda ~ InverseWishart(nu, I)."""

    shape: tuple
    nu: float
    sigma: float = 1.0

    def dist(self):
        return MatrixT.dist(self.nu, np.full(self.shape, self.sigma))

    def draw(self, rng, size):
        count = self.shape[1]
        scales = stats.invwishart(self.nu, np.eye(count)).rvs(size, random_state=rng)
        roots = np.linalg.cholesky(np.reshape(scales, (size, count, count)))
        return rng.normal(0, self.sigma, (size, *self.shape)) @ roots.mT


@dataclass
class Variances:
    """Gamma variances. `argument` is "spherical", "diag", or a matrix with NaN to learn.

    Learned correlations are uniform among those that make a covariance.
    """

    size: int
    argument: object = "diag"
    alpha: float = 0.5
    beta: float = 0.5

    def dist(self):
        return pm.Gamma.dist(self.alpha, self.beta)

    def draw(self, rng, size):
        variances = rng.gamma(self.alpha, 1 / self.beta, (size, self.size))
        if isinstance(self.argument, str):
            return variances[:, 0] if self.argument == "spherical" else variances
        pattern = np.array(self.argument, float)
        sd = np.sqrt(np.where(np.isnan(np.diag(pattern)), variances, np.diag(pattern)))
        lower = np.tril(rng.uniform(-1, 1, (size, self.size, self.size)), -1)
        cov = (lower + lower.mT + np.eye(self.size)) * (sd[:, :, None] * sd[:, None])
        cov = np.where(np.isnan(pattern), cov, pattern)
        if (invalid := np.linalg.eigvalsh(cov)[:, 0] < -1e-14).any():
            cov[invalid] = self.draw(rng, invalid.sum())
        return cov


def full(size, alpha=2.0, beta=2.0):
    return Variances(size, np.full((size, size), FREE), alpha, beta)


@dataclass
class Systems:
    """`given` holds each argument of `state_space`: an array, or a prior from this module.

    With "loadings" among them it is a dynamic factor model. `gaps` are (step, column).

    If some states are `stationary`, the factory is left to its default start.
    """

    states: int
    columns: int
    lengths: list
    given: dict
    gaps: list = field(default_factory=list)
    n_exog: int = 0
    stationary: list = field(default_factory=list)

    def __post_init__(self):
        self.learned = {n: v for n, v in self.given.items() if hasattr(v, "draw")}
        self.is_factor_model, self.starts = "loadings" in self.given, np.cumsum([0, *self.lengths])
        if self.is_factor_model:
            self.stationary = list(range(self.states))
        self.block = (slice(None), *np.ix_(self.stationary, self.stationary))
        self.exog = np.random.default_rng(0).normal(0.5, 1, (self.starts[-1], self.n_exog))
        self.missing = np.zeros((self.starts[-1], self.columns), bool)
        for cell in self.gaps:
            self.missing[cell] = True

    def model(self, table, priors=None, **options):
        data, cuts = np.split(table, self.starts[1:-1]), self.starts[1:-1]
        options["exog"] = np.split(self.exog, cuts) if self.n_exog else None
        options["priors"] = {n: v.dist() for n, v in self.learned.items()} | (priors or {})
        if self.is_factor_model:
            return ppl.dynamic_factor(data, self.states, **options)
        arguments = {n: getattr(v, "argument", v) for n, v in self.given.items()}
        arguments.pop("coefficients", None)
        return ppl.state_space(data, self.states, **arguments, **options)

    def table(self, seed=0):
        rng = np.random.default_rng(seed)
        return self.data(rng, self.parameters(rng, 1))[0]

    def parameters(self, rng, size):
        drawn = {name: prior.draw(rng, size) for name, prior in self.learned.items()}
        while (outside := ~self.is_stable(drawn.get("transition"))).any():
            drawn["transition"][outside] = self.learned["transition"].draw(rng, outside.sum())
        return drawn

    def is_stable(self, transitions):
        if transitions is None or not self.stationary:
            return np.True_
        return np.abs(np.linalg.eigvals(transitions[self.block])).max(axis=-1) < 1

    def system(self, parameters):
        """Whole matrices, each with a leading axis."""
        size, system = len(next(iter(parameters.values()))), {}
        given = {"intercept": np.zeros(self.columns)} | self.given
        for name, value in given.items():
            value = parameters.get(name, None if name in self.learned else np.array([value], float))
            name = _RENAMED.get(name, name)
            if name.endswith("_cov") and value.ndim < 3:
                count = self.columns if name == "obs_cov" else self.states
                value = value.reshape(len(value), -1, 1) * np.eye(count)
            system[name] = value if len(value) == size else np.repeat(value, size, axis=0)
        if self.stationary:  # the other states' start is wide, so its size tells nothing
            unit = np.tile(np.eye(self.states), (size, 1, 1))
            start = {"initial_mean": np.zeros((size, self.states)), "initial_cov": unit.copy()}
            system = start | {"state_cov": unit} | system
            blocks = system["transition"][self.block], system["state_cov"][self.block]
            system["initial_cov"][self.block] = stationary_cov(*blocks)
        return system

    def _offsets(self, system):
        offsets = system["intercept"][:, None] + np.zeros(self.missing.shape)
        return offsets + self.exog @ system["coefficients"].mT if self.n_exog else offsets

    def each_series(self, parameters):
        """For each draw and series: the draw's number, the steps, and the system in them."""
        systems = self.system(parameters)
        for i, offsets in enumerate(self._offsets(systems)):
            system = {name: value[i] for name, value in systems.items()}
            for steps in map(slice, self.starts, self.starts[1:]):
                yield i, steps, system | {"intercept": offsets[steps]}

    def data(self, rng, parameters):
        system = self.system(parameters)
        steps = (len(system["emission"]), len(self.missing))
        white = rng.normal(size=(*steps, self.states))
        states, firsts = white @ _root(system["state_cov"]).mT, self.starts[:-1]
        states[:, firsts] = white[:, firsts] @ _root(system["initial_cov"]).mT
        states[:, firsts] += system["initial_mean"][:, None]
        for t in np.delete(np.arange(steps[1]), firsts):
            states[:, t] += np.matvec(system["transition"], states[:, t - 1])
        noise = rng.normal(size=(*steps, self.columns)) @ _root(system["obs_cov"]).mT
        values = states @ system["emission"].mT + self._offsets(system) + noise
        return np.where(self.missing, np.nan, values)

    def log_likelihood(self, parameters, data):
        system = self.system(parameters)
        centred, total = data - self._offsets(system), 0.0
        for first, end in zip(self.starts, self.starts[1:]):
            seen = ~self.missing[first:end].ravel()
            mean, cov = _cell_moments(system, end - first)
            errors = (centred[:, first:end].reshape(len(mean), -1) - mean)[:, seen]
            lower = np.linalg.cholesky(cov[:, seen][:, :, seen])
            white = np.linalg.solve(lower, errors[..., None])[..., 0]
            total += (stats.norm.logpdf(white) - np.log(np.einsum("sii->si", lower))).sum(axis=1)
        return total

    def summaries(self, parameters):
        return list(self.invariants(parameters).values())

    def invariants(self, parameters):
        """What no change of basis alters: the first two steps' moments, and the roots' sum."""
        system = self.system(parameters)
        emission, transition = system["emission"], system["transition"]
        shocks = system["state_cov"] @ emission.mT
        return {
            "first_mean": np.matvec(emission, system["initial_mean"]),
            "shocks": emission @ shocks,
            "echoes": emission @ transition @ shocks,
            "trace": np.einsum("sii->s", transition),
        }


def stationary_cov(transitions, noises):
    size, states = transitions.shape[:2]
    pairs = np.einsum("sij,skl->sikjl", transitions, transitions).reshape(size, states**2, -1)
    cov = np.linalg.solve(np.eye(states**2) - pairs, noises.reshape(-1, states**2, 1))
    return cov.reshape(transitions.shape)


def _root(cov):
    variances, axes = np.linalg.eigh(cov)
    return axes * np.sqrt(np.maximum(variances, 0))[:, None]


def _cell_moments(system, length):
    """The mean and covariance of one series' cells, from Cov(z[t], z[s]) = A^(t - s) Var(z[s])."""
    emission, transition = system["emission"], system["transition"]
    size, columns = emission.shape[:2]
    means, covs = np.zeros((size, length, columns)), np.zeros((size, *(length, columns) * 2))
    mean, cov = system["initial_mean"], system["initial_cov"]
    for s in range(length):
        means[:, s], carried = np.matvec(emission, mean), cov @ emission.mT
        for t in range(s, length):
            block = emission @ carried + (t == s) * system["obs_cov"]
            covs[:, t, :, s], covs[:, s, :, t], carried = block, block.mT, transition @ carried
        mean = np.matvec(transition, mean)
        cov = transition @ cov @ transition.mT + system["state_cov"]
    return means.reshape(size, -1), covs.reshape(size, length * columns, -1)


def _learned_states(columns, state_cov, obs_cov, start=(0, 0), leaning=0.0):
    return {
        "transition": Normal((2, 2), sigma=0.5),
        "emission": Normal((columns, 2), [leaning, 0], 0.8),
        "intercept": Normal((columns,), 0.5),
        "state_cov": state_cov,
        "obs_cov": obs_cov,
        "initial_mean": start,
        "initial_cov": [[1, 0.4], [0.4, 0.6]] if any(start) else 2 * np.eye(2),
    }


def _factors(count, columns, leaning=0.0):
    return {
        "intercept": Normal((columns,), 0.5),
        "loadings": Normal((columns, count), leaning * np.eye(count)[0], 0.8),
        "noise_variance": Variances(columns, "diag", 2.0, 1.5),
        "transition": Normal((count, count), sigma=0.6),
    }


_SEASON = {
    "transition": [[1, 0, 0], [0, -1, -1], [0, 1, 0]],
    "emission": [[1, 1, 0]],
    "state_cov": Variances(3, np.diag([FREE, FREE, 0])),
    "obs_cov": Variances(1, "spherical"),
    "initial_mean": [1, 0, 0],
    "initial_cov": 2 * np.eye(3),
    "coefficients": Normal((1, 2), [0.5, -1], [1, 0.5]),
}
_START = {
    "transition": Normal([[FREE, 0.3], [FREE, FREE]], 0.2, 0.5),
    "emission": Normal([[1, 0], [FREE, 1]], 0.3),
    "state_cov": full(2),
    "obs_cov": np.diag([0.8, 1.2]),
    "initial_mean": Normal([FREE, 0.5], 1.0),
    "initial_cov": full(2),
}
_AUTOREGRESSION = {
    "transition": Normal([[FREE, FREE], [1, 0]], sigma=0.4),
    "emission": [[1, 0]],
    "state_cov": Variances(2, np.diag([FREE, 0]), 3.0, 3.0),
    "obs_cov": [[0]],
    "initial_mean": [0, 0],
    "initial_cov": Variances(2, "diag"),
}
_BLOCK = np.full((4, 4), FREE)
_BLOCK[1, [0, 2, 3]] = _BLOCK[[0, 2, 3], 1] = 0
_BLOCKS = {
    "transition": [[0.7]],
    "emission": Normal([[1], [FREE], [FREE], [0]]),
    "intercept": Normal([FREE, FREE, 0, FREE]),
    "state_cov": [[0.5]],
    "obs_cov": Variances(4, _BLOCK, 3.0, 2.0),
    "initial_mean": [0],
    "initial_cov": [[1]],
}
_DIAG, _SHARED = (Variances(2, form, 1.5, 1.5) for form in ("diag", "spherical"))
_GAPS = [(0, 1), (2, 0), (2, 1)]
_LEANING = _factors(2, 2, 0.5) | {"coefficients": Normal((2, 1), 0.3)}

CASES = {
    "season and regressors": Systems(3, 1, [5, 3], _SEASON, [(2, 0)], n_exog=2),
    "full": Systems(2, 2, [4, 2], _learned_states(2, full(2), full(2), (1, -0.5)), _GAPS),
    "diag": Systems(2, 2, [6], _learned_states(2, _DIAG, _DIAG, leaning=0.6), _GAPS),
    "spherical": Systems(2, 2, [3, 2, 1], _learned_states(2, _SHARED, _SHARED), _GAPS),
    "learned start": Systems(2, 2, [3, 2, 1], _START, _GAPS),
    "autoregression": Systems(2, 1, [6], _AUTOREGRESSION, [(2, 0)]),
    "blocks of noise": Systems(1, 4, [5], _BLOCKS, [(0, 0), (1, 1), (1, 3), (3, slice(None))]),
    "one factor": Systems(1, 2, [2, 2, 1], _factors(1, 2), [(0, 1)]),
    "leaning factors": Systems(2, 2, [4, 2], _LEANING, _GAPS, n_exog=1),
}

SCALED = Systems(2, 3, [4, 2], _factors(2, 3) | {"loadings": Scaled((3, 2), 4.5)}, _GAPS)

_CYCLE = {
    "transition": Normal([[FREE, FREE], [1, 0]], [0.6, 0], 0.4),
    "emission": [[1, 0]],
    "intercept": Normal((1,)),
    "state_cov": Variances(2, np.diag([FREE, 0]), 3.0, 3.0),
    "obs_cov": Variances(1, "diag", 2.0, 6.0),
}
_TRIANGULAR = {
    "transition": Normal([[FREE, 0], [FREE, FREE]], 0.3, 0.4),
    "emission": np.eye(2),
    "state_cov": full(2, 3.0, 3.0),
    "obs_cov": Variances(2, "spherical", 2.0, 6.0),
}
_SEPARATE = {
    "transition": Normal(np.diag([FREE, FREE]), 0.3, 0.4),
    "emission": Normal((2, 2), sigma=0.8),
    "intercept": Normal((2,), 0.5),
    "state_cov": Variances(2, "diag", 3.0, 3.0),
    "obs_cov": 0.5 * np.eye(2),
}
_KNOWN_DECAY = _SEPARATE | {"transition": 0.8 * np.eye(2), "state_cov": full(2, 3.0, 3.0)}
STATIONARY = {
    "cycle": Systems(2, 1, [4, 2, 2], _CYCLE, [(2, 0)], stationary=[0, 1]),
    "triangular": Systems(2, 2, [4, 2, 1], _TRIANGULAR, _GAPS, stationary=[0, 1]),
    "separate": Systems(2, 2, [4, 2, 1], _SEPARATE, _GAPS, stationary=[0, 1]),
    "known decay": Systems(2, 2, [4, 2, 1], _KNOWN_DECAY, _GAPS, stationary=[0, 1]),
}
_BESIDE_A_LEVEL = {
    "transition": Normal(np.diag([1, FREE]), 0.5, 0.4),
    "emission": [[1, 1], [1, -0.5]],
    "state_cov": _DIAG,
    "obs_cov": 0.2 * np.eye(2),
}
BESIDE_A_LEVEL = Systems(2, 2, [4, 2, 1], _BESIDE_A_LEVEL, _GAPS, stationary=[1])

_BAND = [[FREE, FREE, 0.2], [FREE, 1.5, FREE], [0.2, FREE, FREE]]
_ONE_STATE = {"transition": [[0.7]], "initial_mean": [0.5], "initial_cov": [[1]]}
_BANDED = {
    "emission": [[1], [0.5], [-1]],
    "state_cov": [[0.5]],
    "obs_cov": Variances(3, _BAND, 3.0, 2.0),
}
_EXACT = {
    "transition": Normal((1, 1), sigma=0.5),
    "emission": Normal([[1], [FREE]], 1.0, 0.3),
    "state_cov": Variances(1, "diag", 2.0, 2.0),
    "obs_cov": np.diag([0.6, 0]),
}
# The sweep cannot serve these.
UNSWEPT = {
    "banded noise": Systems(1, 3, [4], _ONE_STATE | _BANDED, [(1, 2)]),
    "exact column": Systems(1, 2, [3, 2], _ONE_STATE | _EXACT, [(1, 1)]),
}
