"""Whether the chains agree with each other, and whether they went everywhere they should."""

import math
from typing import Final

import numpy as np
import xarray as xr

from pplatent._arguments import quoted
from pplatent._findings import Finding, note, problem
from pplatent._numerics.arrays import Floats, Ints
from pplatent._results.mixing import rhat_and_ess
from pplatent._results.mode_labels import MODE

STATISTICS = ("rhat", "ess_bulk", "ess_tail")
MOST_RHAT = 1.01
LEAST_ESS = 400
_FEWEST_DRAWS = 8
_MOST_ENTRIES = 1000
RIVAL_MASS = 0.05
_LEAST_TRACEABLE_SHARE = 0.03
_LEAST_WEIGHT_ESS = 1.5
_LEAST_ACCEPTANCE = 0.05
_LEAST_NOTED_MASS = 0.01
FEWEST_ROUND_TRIPS = 20
# Where a ladder can begin.
FITTED: Final = "fitted"
PRIOR: Final = "prior"
FLATTENED: Final = "flattened"
ORIGINS = {FITTED: "a fitted reference", PRIOR: "the prior", FLATTENED: "a flattened posterior"}


def _examined(variable: xr.DataArray) -> Ints:
    """Each entry takes a millisecond, so a variable with very many is sampled."""
    size = math.prod(variable.shape[2:])
    if size <= _MOST_ENTRIES:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).choice(size, _MOST_ENTRIES, replace=False))


def statistics(posterior: xr.Dataset) -> xr.Dataset:
    """ArviZ's R-hat and ESS along `statistic`; NaN for an entry that is constant or skipped."""
    found = {}
    for name, variable in posterior.data_vars.items():
        n_chains, n_draws = variable.shape[:2]
        table, examined = np.full((3, math.prod(variable.shape[2:])), np.nan), _examined(variable)
        flat = variable.values.reshape(n_chains * n_draws, -1)
        series = dict(
            zip(examined, np.ascontiguousarray(flat[:, examined].T, np.float64), strict=True)
        )
        varying = [i for i in examined if n_draws >= _FEWEST_DRAWS and np.ptp(series[i]) > 0]
        if len(varying):
            # A symmetric matrix holds most of its entries twice.
            keys = [series[i].tobytes() for i in varying]
            first = {key: i for i, key in reversed(list(zip(varying, keys, strict=True)))}
            distinct = list(first.values())
            draws = np.array([series[i] for i in distinct]).reshape(-1, n_chains, n_draws)
            table[:, distinct] = rhat_and_ess(draws)
            table[:, varying] = table[:, [first[key] for key in keys]]
        found[name] = (("statistic", *variable.dims[2:]), table.reshape(3, *variable.shape[2:]))
    coords = {
        dim: posterior[dim].values for dim in posterior.indexes if dim not in ("chain", "draw")
    }
    return xr.Dataset(found, coords | {"statistic": list(STATISTICS)})


def worst(table: xr.Dataset, statistic: str) -> tuple[float, str]:
    """The largest R-hat or the smallest ESS, and the entry that has it."""
    sign, value, entry = (1 if statistic == "rhat" else -1), np.nan, ""
    for name, variable in table.data_vars.items():
        if "statistic" not in variable.dims:
            continue
        values = variable.values[STATISTICS.index(statistic)]
        if np.isnan(values).all():
            continue
        at = np.unravel_index(np.nanargmax(sign * values), values.shape)
        if not sign * values[at] <= sign * value:
            dims = variable.dims[1:]
            labels = ", ".join(str(table[dim].values[i]) for dim, i in zip(dims, at, strict=True))
            value, entry = float(values[at]), f"{name}[{labels}]" if dims else str(name)
    return value, entry


def mixing_findings(
    table: xr.Dataset, posterior: xr.Dataset, advice: str, chose_its_length: bool = False
) -> list[Finding]:
    if bad := [
        name for name, v in posterior.data_vars.items() if np.isnan(v.values.max(initial=0))
    ]:
        return [problem(f"The draws of {quoted(bad)} hold NaN. Check how the model defines them.")]
    if posterior.sizes["draw"] < _FEWEST_DRAWS:
        return [problem(f"{posterior.sizes['draw']} draws are too few to diagnose. Raise `draws`.")]
    rhat, entry = worst(table, "rhat")
    if not worst(table, "ess_bulk")[1]:
        return [
            problem("No draw differs from the first: the chains never moved. Try another method.")
        ]
    found, longer = [], "`draws` or `effort`" if chose_its_length else "`tune` and `thin`"
    if rhat >= MOST_RHAT:
        found.append(
            problem(
                f"The chains disagree: R-hat is {rhat:.3f} for {entry}, and should be below "
                f"{MOST_RHAT}. Do not use these draws yet. Raise {longer}.{advice}"
            )
        )
    for statistic, use in (("ess_bulk", "means"), ("ess_tail", "intervals")):
        ess, entry = worst(table, statistic)
        if ess < LEAST_ESS:
            found.append(
                problem(
                    f"Too few effective draws for reliable {use}: the {statistic[4:]} ESS is "
                    f"{ess:.0f} for {entry}, and should be {LEAST_ESS} or more. Raise `draws` or "
                    f"`{'effort' if chose_its_length else 'thin'}` at least "
                    f"{np.ceil(LEAST_ESS / max(ess, 1)):.0f}-fold."
                )
            )
    whole = (name for name, v in posterior.data_vars.items() if v.dtype.kind in "iu")
    if still := [name for name in whole if np.isnan(table[name].values).all()]:
        found.append(
            note(
                f"Every draw of {quoted(still)} is the same. Either the data settle it, or no "
                "chain can leave it: start chains at other values, with `initvals`, to tell which."
            )
        )
    if large := [
        n for n, v in posterior.data_vars.items() if math.prod(v.shape[2:]) > _MOST_ENTRIES
    ]:
        found.append(
            note(f"Only {_MOST_ENTRIES:,} random entries of {quoted(large)} were checked.")
        )
    if posterior.sizes["chain"] == 1:
        found.append(note("With one chain, R-hat can only compare its halves. Four are safer."))
    return found


def sampler_findings(stats: xr.Dataset) -> list[Finding]:
    found = []
    if "diverging" in stats and (count := int(stats["diverging"].sum())):
        found.append(
            problem(
                f"{count} of {stats['diverging'].size} draws followed a divergence, so NUTS may "
                "have missed part of the posterior. Raise `target_accept` towards 1, "
                'reparameterise the model, or try the method "gibbs".'
            )
        )
    if "biased" in stats and stats["biased"].any():
        found.append(
            problem(
                "These draws are biased: unadjusted Langevin samples a distribution that is wider "
                "than the posterior, however long it runs. Set adjusted=True for exact draws."
            )
        )
    if MODE in stats and stats[MODE].dtype.kind == "i":
        found += _several_modes(stats[MODE].values)
    if stuck_proposal := _collapsed_proposal(stats) or _seldom_accepted(stats):
        return found + stuck_proposal  # which explains any difference between the chains
    lp = stats.get("lp", stats.get("logp"))
    if (
        lp is not None
        and lp.ndim == 2
        and np.isfinite(lp.values).all()
        and lp.sizes["chain"] > 1
        and lp.sizes["draw"] >= _FEWEST_DRAWS
    ):
        # A median alone would leap if the chains shared their time evenly between two modes.
        levels = np.array([np.median(lp.values, axis=1), lp.values.mean(axis=1)])
        gaps = (levels.max(axis=1, keepdims=True) - levels).min(axis=0)
        spread = np.median(lp.values.std(axis=1))
        if (stuck := gaps > max(2.0, 1.5 * spread)).any():
            found.append(
                problem(
                    f"Chain {quoted(lp['chain'].values[stuck])} is stuck in a worse mode: its log "
                    f"density is about {gaps.max():.1f} below the best chain's. Raise `tune`, "
                    "start nearer the best mode, as `pplatent.sample` does, or simplify the model."
                )
            )
    return found


def mode_masses(labels: Ints) -> tuple[Floats, Floats]:
    """Each mode's share of the draws (chain, draw), and its Monte Carlo error."""
    from pplatent._pymc.arviz import array_stats

    members = (labels == np.arange(labels.max() + 1)[:, None, None]).astype(float)
    masses = members.mean(axis=(1, 2))
    errors, varying = np.zeros_like(masses), (masses > 0) & (masses < 1)
    if varying.any():
        ess = array_stats.ess(members[varying], method="mean")
        errors[varying] = np.sqrt((masses * (1 - masses))[varying] / ess)
    return masses, errors


def _several_modes(labels: Ints) -> list[Finding]:
    masses = np.sort(np.bincount(labels.ravel()) / labels.size)[::-1]
    if len(masses := masses[masses >= _LEAST_NOTED_MASS]) < 2:
        return []
    shares = ", ".join(f"{mass:.0%}" for mass in masses[:6]) + ", ..." * (len(masses) > 6)
    return [
        note(
            f"The draws fall into {len(masses)} separate modes ({shares}), so a mean or an "
            "interval may lie where there is no mass. `modes` and `plots.modes` show each."
        )
    ]


def tempering_findings(traffic: xr.Dataset, is_searched: bool = True) -> list[Finding]:
    """Unless a family's model `is_searched` for its modes, only round trips can find them."""
    found = []
    for reference, own in traffic.groupby("reference"):
        trips, barrier = int(own["round_trips"].sum()), float(own["barrier"].mean())
        text = (
            f"Tempering made {trips:,} round trips from {ORIGINS[reference]}, over a "
            f"communication barrier of {barrier:.1f}."
        )
        are_few = trips < FEWEST_ROUND_TRIPS and reference != FITTED
        text += " That is too few to show that no mode was missed." * are_few
        found.append(Finding(text, are_few and (reference == FLATTENED or not is_searched)))
    return found


def _collapsed_proposal(stats: xr.Dataset) -> list[Finding]:
    resampled = np.isfinite(stats["weight_ess"].values) if "weight_ess" in stats else np.False_
    if not resampled.any():
        return []
    ess = stats["weight_ess"].values[resampled].mean()
    count = np.median(stats["n_evaluations"].values) + 1
    least = 1 + (_LEAST_WEIGHT_ESS - 1) * min(count / 8, 1) ** 2  # few candidates allow little
    if "acceptance_rate" in stats and stats["acceptance_rate"].mean() < 0.6:
        least = max(least, min(count / 20, 10))
    if ess > least:
        return []
    return [
        problem(
            f"SIR's proposal has collapsed: the weights' ESS averages {ess:.2f}, so a few "
            "candidates, often the current point, take nearly all the weight. The proposal is too "
            "narrow, too wide or off centre, as any is in many dimensions. Give a closer "
            '`proposal`, raise `n_candidates`, or use "langevin" or "nuts".'
        )
    ]


def _seldom_accepted(stats: xr.Dataset) -> list[Finding]:
    if (
        "biased" not in stats
        or (rate := float(stats["acceptance_rate"].mean())) > _LEAST_ACCEPTANCE
    ):
        return []
    return [
        problem(
            f"Only {rate:.1%} of the proposals were accepted, so the chains hardly move. The "
            "proposal is too wide or a poor fit, as an independence proposal is in many "
            'dimensions. Take smaller steps, raise `tune`, or use "langevin" or "nuts".'
        )
    ]


def gaps(first: xr.Dataset, second: xr.Dataset) -> Floats:
    """How far two runs' means and outer deciles differ, in Monte Carlo errors, entry by entry."""
    from pplatent._pymc.arviz import array_stats

    found = []
    for name in first.data_vars:
        runs = [
            np.moveaxis(run[name].values, (0, 1), (-2, -1)).astype(float) for run in (first, second)
        ]
        runs = [run.reshape(-1, *run.shape[-2:]) for run in runs]
        pooled = np.hstack([run.reshape(len(run), -1) for run in runs])
        deciles = np.quantile(pooled, (0.1, 0.9), axis=1)[..., None, None]
        series = [np.concatenate([run, *(run <= deciles)]) for run in runs]
        variance = np.hstack([part.reshape(len(part), -1) for part in series]).var(axis=1)
        varying = variance > 1e-24 * series[0][:, 0, 0] ** 2
        means = [part[varying].mean(axis=(1, 2)) for part in series]
        if varying.any():
            inverse = sum(1 / array_stats.ess(part[varying], method="mean") for part in series)
            found.append(np.abs(means[0] - means[1]) / np.sqrt(variance[varying] * inverse))
    return np.concatenate([np.zeros(0), *found])


def missed_mass(modes: xr.Dataset) -> float:
    """The share of the posterior in known modes that the draws hardly visit, or else NaN."""
    if modes.sizes.get("mode", 0) < 2:
        return math.nan
    mass, visits = modes["mode_mass"].values, modes["mode_visits"].values
    if "mode_doubt" in modes:  # a mass that is known only roughly counts as high as it may be
        doubts = np.hypot(modes["mode_doubt"].values, modes["mode_doubt"].values[0])
        mass = np.minimum(mass * np.exp(np.clip(doubts - 1, 0, 500)), mass[0])
        mass /= mass.sum()
    # Where the draws were not traced, every rival was too slight to matter.
    if np.isnan(visits).all():
        visits = np.eye(len(mass))[0]
    # Draws that lie in none of these basins show that there is more mass than the search found.
    found_share = visits.sum()
    missed = visits <= mass * found_share / 5
    if 0 < found_share < 0.5:
        missed &= mass * found_share > _LEAST_TRACEABLE_SHARE
    sampled = mass[~missed].sum() / found_share if found_share else 0.0
    return float(mass[missed].sum() / (mass[missed].sum() + sampled)) if missed.any() else math.nan


def mode_findings(modes: xr.Dataset, advice: str) -> list[Finding]:
    """Known modes, by their estimated masses, against where the draws went."""
    share = missed_mass(modes)
    if share > RIVAL_MASS:
        return [
            problem(
                f"The posterior has a rival mode, with an estimated {share:.0%} of its mass, that "
                "the chains never or hardly visit. The draws describe one explanation of the data "
                f"and leave out another, so intervals are too narrow.{advice}"
            )
        ]
    if share >= 0:
        size = f"an estimated {share:.1%}" if share >= 0.001 else "under 0.1%"
        return [
            note(f"A rival mode that the chains do not visit holds {size} of the posterior mass.")
        ]
    return []
