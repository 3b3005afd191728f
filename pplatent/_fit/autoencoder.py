"""Variational Bayes with an encoder, for a family whose latents cannot be integrated out."""

from collections.abc import Mapping
from typing import Any

from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._fit.outcome import Outcome
from pplatent._model.amortised import AmortisedFamily, TrainingOptions
from pplatent._model.family import Draws
from pplatent._progress import Progress
from pplatent._targets.target import Target


def training_options(
    target: Target, method: str, n_init: int | None, max_iter: int | None, given: Mapping[str, Any]
) -> TrainingOptions | None:
    """None unless an autoencoder is to be trained."""
    family, reading, reason = target.family, target.reading, ""
    if reading is not None and isinstance(family, AmortisedFamily):
        if method != "vb":
            raise ValueError(
                f"`{family.name}` has no likelihood in closed form for {method!r} to maximise. Use "
                'fit(model, "vb"), or for a small model `sample`.'
            )
        if reading.unchanged:
            return TrainingOptions.of(n_init, max_iter, given)
        reason = f" This model gets a Gaussian q instead, because {reading.changes}."
    if given:
        raise TypeError(
            f"Unknown option {quoted(given)} for `fit`. Only the autoencoder of `neural_latent` "
            f"takes further ones.{reason}"
        )
    return None


def by_training(
    target: Target, options: TrainingOptions, rng: Generator, progress: Progress
) -> Outcome:
    family = target.family
    assert isinstance(family, AmortisedFamily)
    trained = family.train(options, rng, progress)
    found = trained.parameters | {family.latent_name: trained.latents}
    values: Draws = {name: value[None] for name, value in found.items()}
    return Outcome(
        values,
        values,
        trained.history,
        trained.stop,
        trained.n_starts,
        "a variational autoencoder, trained by Adam",
        trained.findings,
        elbo=trained.elbo,
        elbo_se=trained.elbo_se,
        is_point=True,
        groups=trained.groups,
    )
