"""Time to the right masses of a posterior's modes, beside PyMC's SMC and nutpie with many chains.

Run it as ``python -m benchmarks.multimodal``. An answer is right if every mode's mass is within
0.05 of the exact one, under each of three seeds. A peer is given ever more particles or chains, and
is charged only for the first size that is right. Times are CPU seconds without compilation.
"""

import argparse
import logging
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import nutpie
import pymc as pm
from scipy import special, stats
from threadpoolctl import threadpool_limits

import pplatent as ppl
from benchmarks.measure import Row, markdown
from pplatent._jit.clock import Stopwatch
from tests.families.mixture.enumerated import THREE_CLUMPS
from tests.samplers.wells import UNEQUAL, Wells

TOLERANCE, SEEDS = 0.05, (1, 2, 3)
PARTICLES, CHAINS = (250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 64000), (16, 64, 256)


class Case(NamedTuple):
    """`mode_of` takes a posterior. Peers get `plain`, if our model comes from a factory."""

    name: str
    model: pm.Model
    masses: np.ndarray
    mode_of: Callable[[Any], np.ndarray]
    plain: pm.Model | None = None

    def error(self, result: Any) -> float:
        labels = self.mode_of(result["posterior"]).ravel()
        shares = np.bincount(labels, minlength=len(self.masses)) / len(labels)
        return float(np.abs(shares - self.masses).max())


def _wells(name: str, wells: Wells) -> Case:
    return Case(name, wells.model(), wells.masses, lambda p: wells.well_of(p["x"].values))


def _roots() -> Case:
    """A regression on the square of its first coefficient, whose prior prefers one sign."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 12))
    y = x @ np.r_[4, rng.normal(size=11)] + rng.normal(size=200)
    with pm.Model() as model:
        root, others = pm.Normal("root", 0.4, 1.5), pm.Normal("others", shape=11)
        pm.Normal("y", x[:, 0] * root**2 + x[:, 1:] @ others, 1, observed=y)
    grid = np.linspace(-3, 3, 6000)
    rest = stats.multivariate_normal(cov=np.eye(200) + x[:, 1:] @ x[:, 1:].T)
    logs = stats.norm(0.4, 1.5).logpdf(grid) + rest.logpdf(y - np.outer(grid**2, x[:, 0]))
    masses = np.bincount(grid > 0, special.softmax(logs))
    return Case("Two roots, 12 coordinates", model, masses, lambda p: 1 * (p["root"].values > 0))


def _aliases() -> Case:
    """A wave that is seen at nearly whole times, which leave whole turns in doubt."""
    rng = np.random.default_rng(0)
    t = np.arange(40) + rng.normal(0, 0.01, 40)
    y = np.sin(2 * np.pi * 0.23 * t + 1) + rng.normal(0, 0.5, 40)
    with pm.Model() as model:
        angles = 2 * np.pi * pm.Uniform("frequency", 0, 2) * t
        sizes = pm.Normal("sizes", shape=2)
        pm.Normal(
            "y", sizes[0] * pm.math.sin(angles) + sizes[1] * pm.math.cos(angles), 0.5, observed=y
        )
    grid = np.linspace(0, 2, 8000, endpoint=False)
    waves = np.stack([f(2 * np.pi * np.outer(grid, t)) for f in (np.sin, np.cos)], axis=-1)
    precision, pulls = np.eye(2) + 4 * waves.mT @ waves, 4 * y @ waves
    fit = np.vecdot(pulls, np.linalg.solve(precision, pulls[..., None])[..., 0])
    masses = np.bincount(
        (2 * grid).astype(int), special.softmax((fit - np.linalg.slogdet(precision)[1]) / 2)
    )
    return Case(
        "Four aliases of a frequency",
        model,
        masses,
        lambda p: (2 * p["frequency"].values).astype(int),
    )


def _clumps() -> Case:
    exact = THREE_CLUMPS
    with pm.Model() as plain:
        weights, means = (
            pm.Dirichlet("weights", np.ones(2)),
            pm.Normal("means", 0, exact.spread, shape=2),
        )
        variances = pm.InverseGamma("covariances", exact.nu / 2, exact.scale / 2, shape=2)
        pm.NormalMixture("x", weights, means, variances**0.5, observed=exact.rows[:, 0])

    def joins_left(posterior: Any) -> np.ndarray:
        w, mu, v = (
            posterior[n].values.reshape(-1, 1, 2) for n in ("weights", "means", "covariances")
        )
        labels = (np.log(w) + stats.norm(mu, v**0.5).logpdf(exact.rows[[0, 4]])).argmax(axis=-1)
        return 1 * (labels[:, 0] == labels[:, 1])

    share = exact.together[0, 4]
    return Case(
        "Two components for three clumps",
        exact.model("diag"),
        np.array([1 - share, share]),
        joins_left,
        plain,
    )


def cases() -> Iterator[Case]:
    yield _wells("Three wells of unequal width, 10 coordinates", UNEQUAL)
    centres = np.array([np.full(30, 1.0), -np.ones(30)])
    yield _wells(
        "Two wells, 30 coordinates", Wells(centres, np.array([0.5, 0.4]), np.array([0.7, 0.3]))
    )
    yield from (_roots(), _aliases(), _clumps())


def _judged(case: Case, run: Callable[[int], tuple[Any, float]]) -> tuple[float, float]:
    """The worst error and the median time. It stops at the first seed that is wrong."""
    errors, seconds = [], []
    for seed in SEEDS:
        result, took = run(seed)
        errors.append(case.error(result))
        seconds.append(took)
        if errors[-1] > TOLERANCE:
            break
    return max(errors), float(np.median(seconds))


def _ours(case: Case) -> tuple[float, float]:
    """The whole default call, with its diagnosis."""

    def run(seed: int) -> tuple[Any, float]:
        stopwatch = Stopwatch()
        result = ppl.sample(
            case.model, cores=1, random_seed=seed, progressbar=False, log_likelihood=False
        )
        return result, stopwatch.elapsed().cpu

    run(0)
    return _judged(case, run)


def _smc(case: Case, particles: int) -> tuple[float, float]:
    """One population. What a run of 20 particles takes counts as compilation."""

    def timed(count: int, seed: int) -> tuple[Any, float]:
        began = time.process_time()
        quiet = {"progressbar": False, "compute_convergence_checks": False}
        result = pm.sample_smc(
            count, chains=1, cores=1, model=case.plain or case.model, random_seed=seed, **quiet
        )
        return result, time.process_time() - began

    def run(seed: int) -> tuple[Any, float]:
        result, seconds = timed(particles, seed)
        return result, seconds - overhead

    overhead = min(timed(20, 0)[1] for _ in range(2))
    return _judged(case, run)


def _nutpie(case: Case, chains: int) -> tuple[float, float]:
    compiled = nutpie.compile_pymc_model(case.plain or case.model)

    def run(seed: int) -> tuple[Any, float]:
        began = time.process_time()
        result = nutpie.sample(
            compiled, draws=100, tune=200, chains=chains, cores=1, seed=seed, progress_bar=False
        )
        return result, time.process_time() - began

    return _judged(case, run)


def _first_right(
    case: Case, peer: Any, sizes: tuple[int, ...], patience: float
) -> tuple[str, float]:
    for size in sizes:
        error, seconds = peer(case, size)
        if error <= TOLERANCE:
            return f"{seconds:.2g} s with {size:,}", seconds
        if seconds > patience:
            break
    return f"off by {error:.2f} after {seconds:.2g} s with {size:,}", np.inf


def measured(case: Case, patience: float) -> Row:
    error, seconds = _ours(case)
    smc, nuts = (
        _first_right(case, _smc, PARTICLES, patience),
        _first_right(case, _nutpie, CHAINS, patience),
    )
    best = min(smc[1], nuts[1])
    return {
        "Case": case.name,
        "Our error": f"{error:.3f}",
        "Our time": f"{seconds:.2g} s",
        "SMC, by particles": smc[0],
        "nutpie, by chains": nuts[0],
        "Ratio": "wrong"
        if error > TOLERANCE
        else best / seconds
        if best < np.inf
        else "neither is right",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--patience", type=float, default=20, help="the seconds past which a peer gets no more"
    )
    patience = parser.parse_args().patience
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    with threadpool_limits(1):
        for line in markdown(measured(case, patience) for case in cases()):
            print(line, flush=True)


if __name__ == "__main__":
    main()
