"""Variational Bayes for models that have no coordinate ascent: PyMC's ADVI."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._bridge.advi import MeanField
from pplatent._findings import note
from pplatent._inference.outcome import Outcome
from pplatent._numerics.arrays import Floats
from pplatent._optimise.climb import Stop
from pplatent._progress import Progress
from pplatent._targets.spaces import Space
from pplatent._targets.survey import Survey
from pplatent._targets.target import Target

MOST_STEPS = 130_000
_FIRST_WINDOW = 1000
_PROBES = 100
_FIRST_SD = 0.1
# In nats, with an allowance for the noise that each coordinate's average keeps.
_SETTLED, _SETTLED_FOR_EACH = 0.01, 3e-4


def by_advi(
    target: Target, survey: Survey, draws: int, max_iter: int, rng: Generator, progress: Progress
) -> Outcome:
    """Average q over windows of doubling length, until its ELBO on fixed probes has settled."""
    space, size = target.space, target.space.layout.size
    why = "it is no factory's"
    if (reading := target.reading) is not None:
        why = (target.conjugate and target.conjugate.variational_obstacle) or reading.changes
    laplace = survey.modes[0].laplace if survey.modes else None
    sd = np.full(size, _FIRST_SD) if laplace is None else np.diag(laplace.precision) ** -0.5
    engine = MeanField(target.model, survey.centre, sd, int(rng.integers(2**31)))
    probes = rng.standard_normal((_PROBES, size))
    probes = np.vstack([probes, -probes]) / np.sqrt(np.mean(probes**2, axis=0))
    history, stop, done = list[float](), Stop.MAX_ITER, 0
    while done < max_iter and stop is not Stop.CONVERGED:
        window = min(max(done, _FIRST_WINDOW), max_iter - done)
        mean, sd = engine.advance(window)
        progress.tick(window)
        done += window
        ratios = _log_ratios(space, mean, sd, probes)
        inside = _inside(ratios, reading is not None)
        history.append(float(ratios[inside].mean() + math.log(inside.mean())))
        if not math.isfinite(history[-1]):
            raise ValueError(
                f"This model has no coordinate ascent ({why}), and ADVI's Gaussian reaches points "
                "where its density is zero or undefined, so it has no ELBO. Give any bounded "
                "variables bounded priors, or use `sample`."
            )
        if len(history) > 2 and np.ptp(history[-2:]) < _SETTLED + _SETTLED_FOR_EACH * size:
            stop = Stop.CONVERGED
    white, ratios, tried = np.empty((0, size)), np.empty(0), 0
    while len(white) < draws:
        more = rng.standard_normal((draws, size))
        inside = _inside(own := _log_ratios(space, mean, sd, more), reading is not None)
        white, ratios, tried = np.r_[white, more[inside]], np.r_[ratios, own[inside]], tried + draws
    share = len(white) / tried
    white, ratios = white[:draws], ratios[:draws] + math.log(share)
    text = f"This model has no coordinate ascent ({why}), so PyMC's ADVI ran: its ELBO is noisy."
    return Outcome(
        space.to_values(mean + sd * white),
        space.to_values(mean[None]),
        history,
        stop,
        1,
        "PyMC's ADVI",
        [note(text)],
        elbo=float(ratios.mean()),
        elbo_se=math.sqrt((ratios.var() + 1 - share) / draws),
        log_ratios=ratios,
        factors="an independent Gaussian for each unconstrained coordinate",
    )


def _inside(log_ratios: Floats, may_cut: bool) -> NDArray[np.bool_]:
    """The draws to keep. A factory's model may end at a wall, as a stationary transition does.

    q is then cut off there and normalised again, provided that most of it lies inside.
    """
    finite = np.isfinite(log_ratios)
    return finite if may_cut and finite.mean() > 0.5 else np.ones(len(finite), bool)


def _log_ratios(space: Space, mean: Floats, sd: Floats, white: Floats) -> Floats:
    log_q = -(white**2 / 2 + np.log(sd) + math.log(2 * math.pi) / 2).sum(axis=1)
    return space.log_density(mean + sd * white) - log_q
