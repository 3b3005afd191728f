"""What can go wrong with a separation even when its chains agree."""

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from pplatent._arguments import quoted
from pplatent._data.table import Table
from pplatent._families.ica.definition import ICADefinition
from pplatent._families.ica.rank import count_dimensions, rounding_steps
from pplatent._families.ica.shapes import AUTOMATIC, GAUSSIAN, SHAPES, suitability
from pplatent._families.ica.starts import separating_rotation
from pplatent._findings import Finding, note, problem
from pplatent._model.capabilities import Estimated
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, evenly_thinned

_MOST_ROWS, _ROWS_FOR_CURVATURE, _MOST_DRAWS = 20_000, 5000, 400
_MOST_RESEPARATED = 8
# Nats over a Gaussian. A search among Gaussian sources gains up to about half a nat for each.
_LEAST_GAIN = 5.0
_TOLERABLE_LEAK = 0.1
_MOST_LAGS, _ROWS_FOR_EACH_LAG, _TOLERABLE_INFLATION = 100, 40, 2.0
_HEYWOOD_SHARE, _ROUNDED_SHARE = 1e-4, 1e-12


def fullest(table: Table, rows: Ints) -> Ints:
    """Those with no more than the median number of gaps, whose sources are known best."""
    gaps = table.gaps_by_row[rows]
    return rows[gaps <= np.median(gaps)]


def typical_draw(family: ICADefinition, parameters: Vectors) -> Floats:
    """The one that is nearest the mean, which unaligned draws may lie far from."""
    draws = evenly_thinned(parameters, _MOST_DRAWS)
    scaled = family.split(draws)[1] / family.unit[:, None]
    return np.asarray(draws[np.argmin(((scaled - scaled.mean(axis=0)) ** 2).sum(axis=(1, 2)))])


def of_sources(family: ICADefinition, parameters: Vectors) -> list[Finding]:
    table, typical = family.table, typical_draw(family, parameters)
    rows = np.flatnonzero(table.informative)
    if len(rows) > _MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False))
    rows = fullest(table, rows)
    sources = family.with_table(table.take(rows)).linear_sources(typical)
    weights = table.weights[rows]
    sources -= weights @ sources / weights.sum()
    fits = suitability(sources, weights, AUTOMATIC)
    found, doubtful = _tails(family, sources, weights, fits[0])
    spanned, rounded = _dimensions(family, typical, sources.var(axis=0))
    found += spanned
    doubtful[rounded] = True
    doubtful |= family.count == 1  # there is nothing to separate it from
    if len(parameters) == 1:
        leaks = _expected_leaks(sources, weights, *fits) / np.sqrt(table.total_weight)
    else:
        draws = evenly_thinned(parameters, _MOST_DRAWS)
        centre, scaled = (family.split(p)[1] / family.unit[:, None] for p in (typical, draws))
        leaks = _leaks(np.linalg.pinv(centre) @ scaled, sources.std(axis=0))
    if len(clear := np.flatnonzero(~doubtful & (leaks < _TOLERABLE_LEAK))):
        text = f"{_named(clear)} well separated: what may leak in is up to"
        found.append(note(f"{text} {leaks[clear].max():.1%} of the amplitude."))
    if len(loose := np.flatnonzero(~doubtful & (leaks >= _TOLERABLE_LEAK))):
        text = f"{_named(loose)} only roughly separated: what may leak in is up to"
        found.append(note(f"{text} {leaks[loose].max():.0%} of the amplitude."))
    return found + (of_dependence(family, typical) if len(parameters) > 1 else [])


def _dimensions(
    family: ICADefinition, typical: Floats, variances: Floats
) -> tuple[list[Finding], Ints]:
    """Findings on columns that are collinear up to rounding, and the sources which that makes."""
    table, none = family.table, np.arange(0)
    if table.gaps_by_row.any() or (rank := count_dimensions(table)) > family.count:
        return [], none
    text = f"Apart from rounding, the {family.size} columns span {rank} dimensions"
    if rank == family.count:
        return [note(f"{text}, with a source for each.")] if rank < family.size else [], none
    errors = family.unmixing(family.split(typical)[1], None) ** 2 @ rounding_steps(table) ** 2
    rounded = np.sort(np.argsort(errors / np.maximum(variances, 1e-300))[rank - family.count :])
    text += f". {_named(rounded)} only that error. Use n_components={rank}."
    return [problem(text)], rounded


def of_dependence(family: ICADefinition, typical: Floats) -> list[Finding]:
    table = family.table
    stretch = np.flatnonzero(table.informative)[:_MOST_ROWS]
    series = family.with_table(table.take(stretch)).linear_sources(typical)
    return _dependence(series, min(float(table.weights[stretch].mean()), 1.0))


def _named(sources: Ints) -> str:
    return f"Source {sources[0]} is" if len(sources) == 1 else f"Sources {quoted(sources, 40)} are"


def _tail_of(gains: Floats) -> tuple[Ints, Floats]:
    """1 for heavy, -1 for light and 0 for too close to tell; and the best of the shapes' gains."""
    heavy = np.array([SHAPES[name].heavy for name in AUTOMATIC])[gains.argmax(axis=1)]
    best = gains.max(axis=1)
    return np.where(best < _LEAST_GAIN + len(gains) / 2, 0, 2 * heavy - 1), best


def _hiding_a_tail(sources: Floats, weights: Floats, given: Ints) -> NDArray[np.bool_]:
    """The sources that hold part of a signal for which no shape of its tail is left.

    A light-tailed signal among heavy shapes is spread over several sources, and shows in none.
    """
    shares = weights / weights.sum()
    variances, axes = np.linalg.eigh(sources.T @ (sources * shares[:, None]))
    if not variances[0] > 1e-10 * variances[-1]:
        return np.zeros(len(given), bool)
    white = sources @ (axes / np.sqrt(variances))
    signals = white @ separating_rotation(white, weights, np.random.default_rng(0)).T
    tails = _tail_of(suitability(signals, weights, AUTOMATIC)[0] * weights.sum())[0]
    unserved = [tail for tail in (1, -1) if (tails == tail).sum() > (given == tail).sum()]
    overlaps = sources.T @ (signals * shares[:, None]) / np.sqrt(shares @ sources**2)[:, None]
    held = (overlaps[:, np.isin(tails, unserved)] ** 2).sum(axis=1) > _TOLERABLE_LEAK
    return np.asarray(held & ~np.isin(given, unserved))


def _tails(
    family: ICADefinition, sources: Floats, weights: Floats, row_gains: Floats
) -> tuple[list[Finding], NDArray[np.bool_]]:
    """Findings on the centred sources' tails, and which sources they cast doubt on."""
    given = np.array([1 if shape.heavy else -1 for shape in family.shapes])
    tails, gains = _tail_of(row_gains * weights.sum())
    wrong, weakest = tails == -given, np.argsort(gains)[:_MOST_RESEPARATED]
    wrong[weakest] |= _hiding_a_tail(sources[:, weakest], weights, given[weakest])
    assumed = np.array(family.names) == GAUSSIAN
    alike, found = np.flatnonzero(((tails == 0) | assumed) & ~wrong), []
    if len(alike) > 1:
        text = (
            f"{_named(alike)} too close to Gaussian to be told apart: any rotation of them fits "
            "about as well, so do not interpret them one by one. The others are unaffected. "
            'More rows help; or `source="auto"`, if that was not used; or fewer sources.'
        )
        found.append(problem(text))
    elif len(alike):
        found.append(note(f"{_named(alike)} close to Gaussian, which one source may be."))
    if wrong.any():
        text = (
            f"{_named(np.flatnonzero(wrong))} given the wrong kind of tail, heavy for light or the "
            'reverse, and may still be mixed. Use `source="auto"`, or name a shape for each.'
        )
        found.append(problem(text))
    return found, wrong | np.isin(np.arange(family.count), alike if len(alike) > 1 else [])


def _leaks(relative: Floats, sd: Floats) -> Floats:
    """For each source, the posterior sd of the others' share in it, from draws of A0^-1 A."""
    spread = relative.std(axis=0) * sd / sd[:, None]
    np.fill_diagonal(spread, 0)
    return np.asarray(np.linalg.norm(spread, axis=1))


def _expected_leaks(sources: Floats, weights: Floats, gains: Floats, scales: Floats) -> Floats:
    """`_leaks` for one row, by the likelihood's curvature under the shapes that fit best.

    With h = E[-d2 log p / ds2] E[s^2], source j's share in source i has the variance
    h_j / (h_i h_j - 1).
    """
    sources, weights = (evenly_thinned(part, _ROWS_FOR_CURVATURE) for part in (sources, weights))
    shares, step, sharpness = weights / weights.sum(), 1e-3, np.empty(len(gains))
    for k, best in enumerate(gains.argmax(axis=1)):
        s = sources[:, k] / scales[k, best]
        below, at, above = (SHAPES[AUTOMATIC[best]].log_density(s + h) for h in (-step, 0, step))
        stretch = shares @ (s * (below - above)) / (2 * step)  # one, at the very best scale
        sharpness[k] = shares @ (2 * at - below - above) / step**2 * (shares @ s**2) / stretch
    sharpness = np.maximum(sharpness, 1)
    variances = sharpness / np.maximum(np.outer(sharpness, sharpness) - 1, 1e-3)
    return np.sqrt(variances.sum(axis=1) - variances.diagonal())


def _dependence(sources: Floats, weight: float) -> list[Finding]:
    """Autocorrelation rho inflates the variance of an estimate.

    The factor is 1 + 2 sum rho for a source's level and, with the rho of its size, for its scale;
    and 1 + 2 sum rho_i rho_j for the mixing of two sources. Rows of a `weight` below one have
    already allowed for so much of it.
    """
    length = len(sources)
    lags = min(length // _ROWS_FOR_EACH_LAG, _MOST_LAGS)
    series = np.stack([sources.T, np.abs(sources.T - np.median(sources, axis=0)[:, None])])
    padded = scipy.fft.next_fast_len(length + lags, real=True)
    spectra = scipy.fft.rfft(series - series.mean(axis=-1, keepdims=True), padded)
    products = scipy.fft.irfft(np.abs(spectra) ** 2, padded)[..., : lags + 1]
    rho = products[..., 1:] / np.maximum(products[..., :1], 1e-300)
    window = 1 - np.arange(1, lags + 1) / (lags + 1)
    pairs = rho[0] * window @ rho[0].T * (1 - np.eye(len(rho[0])))
    inflation = weight * (1 + 2 * np.vstack([rho @ window, pairs.max(axis=1)]))
    if not len(dependent := np.flatnonzero(inflation.max(axis=0) > _TOLERABLE_INFLATION)):
        return []
    level, scale, mixing = np.sqrt(np.maximum(inflation.max(axis=1), 1))
    enough = weight / inflation.max()
    return [
        problem(
            f"{_named(dependent)} autocorrelated, but the intervals assume independent rows. They "
            f"are too narrow by factors of about {level:.1f} for a source's level, {scale:.1f} for "
            f"its scale and {mixing:.1f} for what leaks in from others. The separation itself "
            f"stands. `row_weights` of {weight / mixing**2:.2g} allow for the last, and of "
            f"{enough:.2g} for all three. If the rows are merely sorted, shuffle them instead."
        )
    ]


def of_noise(family: ICADefinition, parameters: Vectors, used_prior: bool) -> list[Finding]:
    table, found = family.table, []
    shares = family.split(evenly_thinned(parameters, 50))[2] / family.unit**2
    if (rounded := shares.min(axis=0) < _ROUNDED_SHARE).any():
        text = (
            f"The noise variance of {quoted(table.columns[rounded])} falls so near zero that "
            "rounding spoils the likelihood. Give it a prior that keeps it higher, or use "
            "`noise=False`."
        )
        found.append(problem(text))
    if not used_prior and (gone := shares[0] < _HEYWOOD_SHARE).any():
        found.append(
            note(
                f"The noise variance of {quoted(table.columns[gone])} has gone to about zero. "
                'fit(model, "map") and `sample` keep it positive.'
            )
        )
    if family.count == family.size:
        found.append(
            note(
                "With as many sources as columns, only the sources' assumed shapes tell them from "
                "the noise, so `noise_variance` leans on those and on its prior."
            )
        )
    if (errors := Estimated.of(family).row_log_density_error(parameters)) is not None:
        errors, weights = errors[table.informative], table.weights[table.informative]
        text = (
            f"The log-likelihood is estimated by importance sampling, with a standard error of "
            f"{np.linalg.norm(weights * errors):.2g} in all and up to {errors.max():.2g} for a "
            "row. So are the sources and imputed cells. The draws do not depend on that estimate."
        )
        found.append(note(text))
    return found
