"""The EM loop, for a model whose two steps the user writes."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pplatent._arguments import Seed, number_between, quoted, whole_number
from pplatent._data.reading import plain_labels
from pplatent._findings import Finding, note, problem
from pplatent._numerics.arrays import Floats
from pplatent._numerics.layout import Layout
from pplatent._optimise.search import Objective, Search
from pplatent._optimise.squarem import Ascent, Stop
from pplatent._optimise.users_steps import EStep, MStep, Parameters, UsersSteps, named_arrays
from pplatent._progress import Progress
from pplatent._results.building import FORMAT_VERSION, SAMPLE_DIMS
from pplatent._results.diagnosis import attach_diagnostics

type Start = Mapping[str, Any]

_RANDOM_STARTS = 10


def em(
    e_step: EStep,
    m_step: MStep,
    start: Start | Sequence[Start] | Callable[[Generator], Start],
    *,
    n_init: int | None = None,
    max_iter: int = 2000,
    tol: float = 1e-8,
    accelerate: bool = True,
    is_valid: Callable[[Parameters], Any] | None = None,
    n_parameters: int | None = None,
    n_rows: float | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Maximise a likelihood of your own by EM, with restarts, acceleration and checked steps.

    Parameters are a dict from names to numbers or arrays.

    Parameters
    ----------
    e_step
        ``parameters -> (log_likelihood, statistics)``. The first is the total over the rows at
        those parameters, and the second is anything that `m_step` needs.
    m_step
        ``statistics -> parameters``.
    start
        Parameters, a list of them, or a function that draws them from a NumPy generator.
    n_init
        How many starts to draw from such a function; by default 10. Poor ones are dropped early.
    max_iter
        The most E-steps for any one start.
    tol
        Stop when a cycle of up to three steps gains no more than this in total.
    accelerate
        Whether to leap along the path of the last two steps. A leap is kept only if it climbs.
    is_valid
        ``parameters -> bool``. It refuses a leap, and discards a start whose own steps fail it.
        Without it, a leap still keeps each parameter non-negative, between -1 and 1, or positive
        definite, if every M-step has.
    n_parameters, n_rows
        The numbers of free parameters and of observations, for the BIC.
    dims, coords
        The names of each parameter's axes, and their labels, as in PyMC.

    Returns
    -------
    xarray.DataTree
        As from `fit`: one draw in `posterior`, and the groups `fit` and `diagnostics`. A step that
        lowers the log-likelihood, from any start, raises a `DiagnosticWarning`.

    Notes
    -----
    Acceleration is Varadhan and Roland's SQUAREM. A step counts as falling if it lowers the
    log-likelihood L by over 1e-9 (1,000 + |L|), so a Monte Carlo E-step fails that check. A start
    that meets NaN, infinity, a `LinAlgError` or an arithmetic error is discarded, with a note.
    """
    functions = {"e_step": e_step, "m_step": m_step, "is_valid": is_valid}
    for name, function in functions.items():
        if not callable(function) and not (name == "is_valid" and function is None):
            raise TypeError(f"`{name}` must be a function, not {type(function).__name__}.")
    max_iter, tol = whole_number("max_iter", max_iter), number_between("tol", tol, 0, np.inf, True)
    count, penalty = _complexity(n_parameters, n_rows)
    rng = np.random.default_rng(random_seed)
    given, n_init = _given_starts(start, n_init, rng)
    first = next(given)
    steps, used = UsersSteps(e_step, m_step, is_valid, named_arrays(first, "A start")), 0
    axes, labels = _axes(steps.layout, dims, coords)

    def starts(_: Generator) -> Iterator[Floats]:
        nonlocal used
        for values in itertools.chain([first], given):
            position, used = steps.vector(values, f"Start {used}"), used + 1
            if not np.isfinite(position).all():
                raise ValueError(f"Start {used - 1} holds NaN or infinity. Give finite numbers.")
            yield position

    ascent = Ascent(steps.step, steps.units if accelerate else None, steps.wary_step)
    # Nothing is known of the symmetries, so maxima are told apart by their heights alone.
    objective = Objective(ascent, starts, lambda position: np.zeros(1), work=1.0)
    with Progress("Fitting", progressbar) as progress:
        search = Search(objective, tol, max_iter, progress)
        search.run(n_init, rng)
    if not search.maxima:
        raise ValueError(
            f"{'The start' if used == 1 else f'All {used} starts'} collapsed; in the end, "
            f"{steps.last_collapse}. Call the two steps yourself on a start to see why, and look "
            "for a component that empties or a log of zero."
        )
    best = search.maxima[0]
    values = steps.layout.split(best.position[None, None])
    stop = {"stop_reason": str(best.stop)}
    posterior = xr.Dataset(
        {name: (axes[name], value) for name, value in values.items()},
        labels,
        {"inference_library": "pplatent", "free_variables": json.dumps(list(values))},
    )
    record = {
        "objective": ("iteration", best.history),
        "log_likelihood": best.value,
        "converged": best.stop is Stop.CONVERGED,
        "n_parameters": count,
        "bic": penalty - 2 * best.value,
        "n_starts": used,
    }
    attrs = {"method": "em", "sampler": "accelerated EM" if accelerate else "EM"} | stop
    versions = {"format_version": FORMAT_VERSION, "pplatent_version": version("pplatent")}
    result = xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=attrs | versions),
            "posterior": posterior,
            "fit": xr.Dataset(record, {"iteration": np.arange(len(best.history))}, stop),
        }
    )
    attach_diagnostics(result, _findings(search, steps, used, accelerate), xr.Dataset(), True)
    return result


def _complexity(n_parameters: Any, n_rows: Any) -> tuple[float, float]:
    """The number of parameters and the BIC's penalty, or NaN if they are not known."""
    if (n_parameters is None) != (n_rows is None):
        raise ValueError("The BIC needs both `n_parameters` and `n_rows`. Give both, or neither.")
    if n_parameters is None:
        return math.nan, math.nan
    count = whole_number("n_parameters", n_parameters, 0)
    return count, count * math.log(number_between("n_rows", n_rows, 0, np.inf))


def _given_starts(start: Any, n_init: Any, rng: Generator) -> tuple[Iterator[Any], int]:
    if callable(start):
        count = _RANDOM_STARTS if n_init is None else whole_number("n_init", n_init)
        return map(start, itertools.repeat(rng)), count
    listed = list(start) if isinstance(start, list | tuple) and start else [start]
    if n_init is not None and whole_number("n_init", n_init) != len(listed):
        raise ValueError(
            f"`n_init` is {n_init}, but `start` holds {len(listed)}. For random starts, make "
            "`start` a function that draws the parameters from a NumPy generator."
        )
    return iter(listed), len(listed)


def _axes(layout: Layout, dims: Any, coords: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each parameter's dimensions and each dimension's labels, checked before the fit is made."""
    dims, coords = dims or {}, coords or {}
    if not (isinstance(dims, Mapping) and isinstance(coords, Mapping)):
        raise TypeError("`dims` and `coords` must be dicts, by parameter and by dimension.")
    if unknown := [name for name in dims if name not in layout.shapes]:
        raise ValueError(
            f"`dims` names {quoted(unknown)}, but the parameters are {quoted(layout.shapes)}."
        )
    axes, labels = {}, {dim: np.arange(1) for dim in SAMPLE_DIMS}
    for name, shape in layout.shapes.items():
        own = dims.get(name, [f"{name}_dim_{i}" for i in range(len(shape))])
        own = [own] if isinstance(own, str) else list(own)
        if not len(own) == len(set(own) - set(SAMPLE_DIMS)) == len(shape):
            raise ValueError(
                f"{name!r} has the shape {shape}, so `dims` must give it {len(shape)} distinct "
                f"names other than 'chain' and 'draw', not {own}."
            )
        for dim, length in zip(own, shape, strict=True):
            known = labels.setdefault(dim, plain_labels(coords.get(dim, range(length))))
            if len(known) != length:
                raise ValueError(
                    f"{name!r} has {length} entries along {dim!r}, which has {len(known)} "
                    "elsewhere. Correct `dims` or `coords`."
                )
        axes[name] = (*SAMPLE_DIMS, *own)
    if clashing := [name for name in layout.shapes if name in labels]:
        raise ValueError(f"{quoted(clashing)} names a parameter and a dimension. Rename one.")
    if unused := [dim for dim in coords if dim not in labels]:
        raise ValueError(f"`coords` labels {quoted(unused)}, which `dims` gives to no parameter.")
    return axes, labels


def _findings(search: Search, steps: UsersSteps, n_starts: int, accelerated: bool) -> list[Finding]:
    found = []
    if search.falls:
        text = (
            f"A step lowered the log-likelihood, by up to {max(search.falls.values()):.3g}, from "
            f"{len(search.falls)} of {n_starts} starts, which EM never does. Check that `m_step` "
            "maximises, and that `e_step` returns the very objective that it climbs, with any "
            "prior or penalty, in double precision."
        )
        leaps = " If `accelerate=False` cures it, give `is_valid` to hold the leaps in bounds."
        found.append(problem(text + leaps * accelerated))
    if search.n_collapsed:
        count = f"{search.n_collapsed} of {n_starts} starts"
        found.append(note(f"{count} collapsed and were discarded: {steps.last_collapse}."))
    return found
