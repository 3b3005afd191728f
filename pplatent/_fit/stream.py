"""Fit a model to rows that arrive in chunks."""

from typing import Any, Literal

import numpy as np
import xarray as xr

from pplatent._arguments import Seed, number_between, one_of, whole_number, within_memory
from pplatent._data.chunks import Batches, Chunks
from pplatent._data.digest import AbsentRows
from pplatent._fit.fit import fit
from pplatent._fit.methods import METHODS
from pplatent._fit.opening import Factory, opened, reopened
from pplatent._fit.outcome import fitted_result
from pplatent._fit.reader import Reader, Settings
from pplatent._mcmc.driver import single_threaded_blas
from pplatent._progress import Progress


def fit_stream(
    factory: Factory,
    chunks: Any,
    method: Literal["auto", "em", "map", "vb"] = "auto",
    resume: xr.DataTree | None = None,
    *,
    batch_size: int | None = None,
    decay: float = 0.6,
    max_passes: int | None = None,
    tol: float = 1e-8,
    n_init: int | None = None,
    draws: int = 1000,
    random_seed: Seed = None,
    progressbar: bool = True,
    compute_convergence_checks: bool = True,
    **options: Any,
) -> xr.DataTree:
    """Fit a mixture or a factor model to more rows than memory holds, a chunk at a time.

    The first rows, about 8,000, are fitted together. Each later batch then makes one step of
    online EM, or of stochastic variational Bayes. If `chunks` can be read again, passes over all
    rows then go on until they converge, so the rows' order does not matter. Factor models with few
    missing patterns get exactly the answer of `fit` from one pass.

    Parameters
    ----------
    factory
        `gaussian_mixture`, `mixture`, `ppca` or `factor_analysis`.
    chunks
        An iterable of tables with the same columns, a function that returns one, or one long table
        such as a memory map. An iterator is read once; if its rows prove to be in some order, the
        answer is fitted to a sample of them, with a warning.
    method
        As for `fit`.
    resume
        An earlier fit to go on from; `chunks` then holds only the new rows. Its priors and options
        are kept.
    batch_size
        The rows in a step, whatever the size of the chunks. By default it grows with the stream.
    decay
        After n rows, steps remember a number of them that grows as n to this power, from 0.5 to 1.
    max_passes, tol
        The most times that `chunks` is read; by default, as often as is needed and possible. Passes
        after the first are steps of `fit` on all rows, until one gains no more than `tol` for each
        row.
    n_init, draws, compute_convergence_checks
        As for `fit`.
    **options
        The factory's arguments. `row_weights` and `covariates` name columns of the chunks.

    Returns
    -------
    xarray.DataTree
        As from `fit`, with `data_summary` and `statistics` in place of `observed_data`. After
        one pass `log_likelihood` and `elbo` are lower bounds, as a note in `diagnose` says.

    Notes
    -----
    A vector is one column, and needs 100 values if it is the first chunk. After online steps "vb"
    has no Pareto k, and `objective` is noisy, since its early entries score single batches.
    """
    if not callable(factory):
        raise TypeError(
            "`factory` must be a function such as `gaussian_mixture` itself, not a "
            f"{type(factory).__name__}. Give its arguments to `fit_stream` by name."
        )
    one_of("method", method, METHODS)
    stream, rng = (
        Chunks(chunks, options.pop("row_weights", None)),
        np.random.default_rng(random_seed),
    )
    rng = rng.spawn(1)[0]  # rows simulated from the same seed would steer their own sampling
    settings = Settings(
        None if batch_size is None else whole_number("batch_size", batch_size),
        1.0 if decay == 1 else number_between("decay", decay, 0.5, 1, True),
        None if max_passes is None else whole_number("max_passes", max_passes),
        number_between("tol", tol, 0, np.inf, True),
        None if n_init is None else whole_number("n_init", n_init),
        whole_number("draws", draws),
    )
    if (max_passes or 1) > 1 and not stream.can_be_read_again:
        raise ValueError(
            "`max_passes` over 1 reads `chunks` again, but this is an iterator, which can be read "
            "only once. Pass a list, a memory map, or a function that returns the chunks afresh."
        )
    with single_threaded_blas(), Progress("Fitting a stream", progressbar) as progress:
        if resume is None:
            opening, batches = opened(factory, stream, method, options, rng)
        else:
            opening = reopened(factory, resume, method, options, rng)
            stream.columns = opening.digest.columns
            stream.coding = opening.family(AbsentRows(opening.digest)).coding
            batches = Batches(stream)
        if opening.method == "vb":
            size = opening.family(AbsentRows(opening.digest)).layout.size
            within_memory(f"{draws:,} draws", draws * size, "Ask for fewer `draws`.")
        reader = Reader(opening, settings, rng, progress)
        del opening
        if (family := reader.gather(batches)) is None:
            target, outcome = reader.go_online(batches, stream)
            return fitted_result(
                target, reader.opening.method, outcome, rng, None, compute_convergence_checks
            )
    return fit(
        reader.opening.model(family),
        method,
        n_init=n_init,
        draws=draws,
        random_seed=rng,
        progressbar=progressbar,
        compute_convergence_checks=compute_convergence_checks,
    )
