"""The ELBO by Monte Carlo over the parameters, and dense Gaussian algebra over the states."""

import numpy as np
from scipy import linalg, stats

from pplatent._families.statespace.variational.factors import Covariance, Variances
from pplatent._families.statespace.variational.stable import Stable
from tests.families.statespace import generative

_CORRELATION_VOLUMES = {1: 1.0, 2: 2.0, 3: np.pi**2 / 2}


def estimate(truth, table, approximation, q, size=5000):
    """Its mean and standard error, with the q(states) that is best for these draws."""
    rng, layout = np.random.default_rng(0), approximation.family.layout
    vectors, ratios = approximation.draw(q, size, rng)
    draws = layout.split(vectors)
    log_q, error = _log_q(truth, approximation, q, vectors, rng)
    expected = _log_prior(truth, draws) - log_q
    if truth.stationary and "transition" in draws:
        stable = truth.is_stable(truth.learned["transition"].draw(rng, 100_000))
        error = np.hypot(error, stats.sem(stable) / stable.mean())
        expected -= np.log(stable.mean())
    allowed = 1e-8 + 4 * np.hypot(error, approximation._share_error)
    np.testing.assert_allclose(ratios, expected, atol=allowed, err_msg="the ELBO's ratios")
    terms = expected + _expected_log_ratio(truth, table, draws)
    return terms.mean(), np.hypot(terms.std() / np.sqrt(size), error)


def _log_prior(truth, draws):
    total = 0.0
    for name, prior in truth.learned.items():
        values = draws[name]
        if isinstance(prior, generative.Normal):
            logs = stats.norm.logpdf(values, prior.mu, prior.sigma)
            total += logs[:, np.isnan(prior.argument)].sum(axis=1)
            continue
        if values.ndim == 3:
            sizes = np.isnan(prior.argument).sum(axis=1)
            values, sizes = np.einsum("sii->si", values)[:, sizes > 0], sizes[sizes > 0]
            total -= np.log(values) @ (sizes - 1) / 2
            total -= sum(np.log(_CORRELATION_VOLUMES[size]) / size for size in sizes)
        logs = stats.gamma.logpdf(values, prior.alpha, scale=1 / prior.beta)
        total += logs.reshape(len(logs), -1).sum(axis=1)
    return total


def _log_q(truth, approximation, q, vectors, rng):
    """By SciPy, with the error of a stable transition's normaliser."""
    total, error = 0.0, 0.0
    for factor, part in zip(approximation._all, np.split(q, approximation._cuts)):
        if isinstance(factor, Variances):
            b, c = np.exp(part), factor.c
            own = stats.geninvgauss(-factor.a, 2 * np.sqrt(b * c), scale=np.sqrt(b / c))
            total += own.logpdf(vectors[:, factor.places]).sum(axis=1)
        elif isinstance(factor, Covariance):
            nu, scale = factor.split(part)
            total += stats.invwishart(float(nu), scale).logpdf(vectors[:, factor.places].T)
        else:
            for places, mean, root in zip(factor.blocks.places, *factor.split(part)):
                own = stats.multivariate_normal(mean, root @ root.T)
                total += own.logpdf(vectors[:, places])
        if isinstance(factor, Stable):
            given = truth, factor.blocks.counts[0], approximation.family.scales.state
            tapers = _taper(own.rvs(20_000, rng).reshape(20_000, -1), *given)
            total += np.log(_taper(vectors[:, places], *given) / tapers.mean())
            error = stats.sem(tapers) / tapers.mean()
    return total, error


def _taper(entries, truth, steps, units):
    transitions = np.tile(truth.learned["transition"].argument, (len(entries), 1, 1))
    transitions[:, np.isnan(transitions[0])] = entries
    covs = generative.stationary_cov(transitions * units / units[:, None], np.eye(len(units)))
    return truth.is_stable(transitions) * (1 + np.abs(np.einsum("sii->s", covs)) / steps) ** -0.5


def _residuals(truth, draws):
    """For v = (states, cells, 1), the residuals are `mapping` v, with the covariance `noise`."""
    system, (length, columns) = truth.system(draws), truth.missing.shape
    size, count = len(system["emission"]), length * (truth.states + columns)
    states = np.arange(length * truth.states).reshape(length, -1)
    cells = states.size + np.arange(truth.missing.size).reshape(length, -1)
    mapping, noise = np.tile(np.eye(count, count + 1), (size, 1, 1)), np.zeros((size, count, count))
    mapping[:, cells, -1] = -truth._offsets(system)
    for t, (z, x) in enumerate(zip(states, cells)):
        mapping[:, x[:, None], z], noise[:, x[:, None], x] = -system["emission"], system["obs_cov"]
        if t in truth.starts:
            mapping[:, z, -1] = -system["initial_mean"]
            noise[:, z[:, None], z] = system["initial_cov"]
        else:
            mapping[:, z[:, None], states[t - 1]] = -system["transition"]
            noise[:, z[:, None], z] = system["state_cov"]
    return mapping, noise


def _expected_log_ratio(truth, table, draws):
    """E log p(x, latents | draw) - E log q(latents), for each draw.

    A missing cell is latent if its noise is tied to an observed cell's, and otherwise left out.
    """
    mapping, noise = _residuals(truth, draws)
    count, first = noise.shape[1], len(table) * truth.states
    seen = np.r_[np.zeros(first, bool), ~truth.missing.ravel()]
    used = (np.arange(count) < first) | seen | (noise[0][:, seen] != 0).any(axis=1)
    noisy = used & (np.diag(noise[0]) > 0)
    # The latents range over v = origin + axes u, which has the data and obeys noiseless equations.
    pinned = np.r_[seen | ~used, True]
    rules = np.vstack([np.eye(count + 1)[pinned], mapping[0, used & ~noisy]])
    values = np.r_[np.zeros(first), np.nan_to_num(table).ravel(), 1.0][pinned]
    origin = np.linalg.lstsq(rules, np.pad(values, (0, len(rules) - len(values))))[0]
    roots = np.linalg.cholesky(noise[:, noisy][:, :, noisy])
    white = np.linalg.solve(roots, mapping[:, noisy] @ np.c_[linalg.null_space(rules), origin])
    squares, log_scales = white.mT @ white, np.log(np.einsum("sii->si", roots)).sum(axis=1)

    def under_best_q(chosen):
        average = squares[chosen].mean(axis=0)
        cov = np.linalg.inv(average[:-1, :-1])
        mean = np.r_[-cov @ average[:-1, -1], 1.0]
        moments = np.outer(mean, mean) + np.pad(cov, (0, 1))
        misfits = np.einsum("sij,ij->s", squares[chosen], moments)
        return np.linalg.slogdet(cov)[1] / 2 - misfits / 2 - log_scales[chosen]

    # For one draw alone the bound is its likelihood, which gives the constants of that subspace.
    exact = truth.log_likelihood({name: v[:1] for name, v in draws.items()}, table)
    return under_best_q(slice(None)) + exact - under_best_q(slice(1))
