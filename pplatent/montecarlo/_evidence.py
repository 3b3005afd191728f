"""A model's log marginal likelihood, as an estimate with its error."""

import pymc as pm

from pplatent._arguments import Seed
from pplatent._mcmc.evidence import log_evidence
from pplatent._results.diagnosis import diagnose
from pplatent.montecarlo._draws import announced
from pplatent.montecarlo._expectation import Estimate


def evidence(
    model: pm.Model,
    *,
    effort: float = 1.0,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Estimate:
    """Estimate the log marginal likelihood, log p(data), of any model with proper priors.

    It tempers from Gaussians fitted to the modes, or from the prior, until the standard error is
    under 0.05 or the budget is spent. Every symmetric copy of a mode counts, a `pm.Potential`
    counts as likelihood, and a series is not charged for a wide initial state.

    Parameters
    ----------
    effort, chains, cores
        As for `sample`.

    Returns
    -------
    montecarlo.Estimate
        Its `ess` is the chains' smallest in the bulk.

    Notes
    -----
    A restricted prior, as with `transform=ordered`, is normalised over the values that it allows.
    The estimate is far slower with that, with discrete variables, a `CustomDist` prior, a free
    rotation or `neural_latent`.
    """
    found = log_evidence(
        model,
        effort=effort,
        chains=chains,
        cores=cores,
        random_seed=random_seed,
        progressbar=progressbar,
    )
    return Estimate(
        value=found.value,
        standard_error=found.error,
        ess=diagnose(found.result, warn=False).min_ess_bulk,
        _findings=announced(found.findings),
    )
