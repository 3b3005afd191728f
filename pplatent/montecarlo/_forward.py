"""Sampling a PyMC model from parents to children."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pplatent._arguments import Seed, name_of, quoted, whole_number
from pplatent._findings import problem
from pplatent._progress import Progress
from pplatent.montecarlo._densities import check_room
from pplatent.montecarlo._draws import Draws, announced
from pplatent.montecarlo._weights import weigh

if TYPE_CHECKING:
    from pplatent._pymc.forward import Forward

_REMEDY = (
    "The evidence is too unlikely under the prior for forward draws to find it. Raise `size`, or "
    "use `pplatent.sample`."
)


def ancestral(
    model: Any,
    size: int,
    *,
    clamp: bool = False,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Draws:
    """Independent draws of all a model's variables, each given its parents.

    Parameters
    ----------
    clamp
        If False, observed variables are drawn like the rest, which gives the joint prior. If True
        they keep their values, which their children see but their parents do not: that is an
        intervention. To condition on them, use `likelihood_weighting`.

    Returns
    -------
    Draws
        Whose `samples` is a dict by name, with the Deterministics too.
    """
    size = whole_number("size", size)
    forward = _graph(model, {}, clamp, weighted=False)
    samples, _ = _run(forward, size, random_seed, progressbar)
    text = (
        f"Ancestral sampling ignores Potentials, and transforms that restrict a variable: here "
        f"{quoted(forward.unhonoured)}. Use `likelihood_weighting`, which honours them."
    )
    return Draws(
        method="ancestral sampling",
        samples=samples,
        ess=float(size),
        _findings=announced([problem(text)] if forward.unhonoured else []),
        **_labels(model),
    )


def likelihood_weighting(
    model: Any,
    size: int,
    *,
    evidence: Mapping[Any, Any] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> Draws:
    """Draw forwards with the observed variables clamped, and weigh each draw by their likelihood.

    Parameters
    ----------
    evidence
        Values by variable, on top of the model's own observations. The model is not changed.

    Returns
    -------
    Draws
        Whose `samples` is a dict of the unobserved variables and Deterministics, with
        `log_weights`, `ess` and `pareto_k`. `log_evidence` is the log probability of all that is
        observed, times any Potentials. It warns if the weights cannot be trusted.
    """
    size = whole_number("size", size)
    given = {name_of(variable): value for variable, value in (evidence or {}).items()}
    samples, log_weights = _run(_graph(model, given, True, True), size, random_seed, progressbar)
    if not (valid := log_weights < math.inf).all():
        raise ValueError(
            f"The likelihood is NaN or infinite for {np.count_nonzero(~valid):,} of the draws. "
            "Look for an expression that is undefined for some values that the prior allows."
        )
    if log_weights.max() == -math.inf:
        raise ValueError(
            f"The evidence has zero probability under all {size:,} draws. Check that the model "
            "allows it. If it is only very rare, raise `size` or use `pplatent.sample`."
        )
    fields, findings = weigh(log_weights, _REMEDY)
    return Draws(
        method="likelihood weighting",
        samples=samples,
        _findings=announced(findings),
        **fields,
        **_labels(model),
    )


def _graph(model: Any, evidence: dict[str, Any], clamp: bool, weighted: bool) -> "Forward":
    from pplatent._pymc.forward import Forward  # only these two samplers need PyMC

    return Forward(model, evidence, clamp, weighted)


def _labels(model: Any) -> dict[str, Any]:
    from pplatent._data.reading import plain_labels

    coords = {dim: plain_labels(x) for dim, x in model.coords.items() if x is not None}
    dims = {name: tuple(own) for name, own in model.named_vars_to_dims.items()}
    return {"_dims": dims, "_coords": coords}


def _run(
    forward: "Forward", size: int, seed: Seed, progressbar: bool
) -> tuple[dict[str, NDArray[Any]], NDArray[Any]]:
    draw = forward.compile(np.random.default_rng(seed))
    first = [np.asarray(value) for value in draw()]
    check_room(size, (sum(value.size for value in first),))
    arrays = [np.empty((size, *value.shape), value.dtype) for value in first]
    with Progress("Drawing forwards", progressbar) as progress:
        for i in range(size):
            for array, value in zip(arrays, draw() if i else first, strict=True):
                array[i] = value
            progress.update(i + 1, size)
    return dict(zip(forward.names, arrays[:-1], strict=True)), arrays[-1]
