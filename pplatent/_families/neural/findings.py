"""What can be checked in a model whose weights mean nothing one by one."""

import numpy as np
import xarray as xr

from pplatent._arguments import quoted
from pplatent._families.neural.definition import NeuralDefinition
from pplatent._families.neural.importance import RowPosteriors, prior_design
from pplatent._families.neural.network import NOISE, Weights
from pplatent._findings import Finding, note
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors, evenly_thinned

# A direction has collapsed if the rows' posterior modes vary less than this along it.
_LEAST_VARIANCE = 0.01
_ROWS_FOR_COLLAPSE = 500
_ROWS_CHECKED, _OUTPUTS_CHECKED, _POINTS_FOR_MOMENTS = 20, 8, 256


def collapsed_dimensions(family: NeuralDefinition, draws: list[Weights]) -> list[Finding]:
    network, table = family.network, family.table
    rows = evenly_thinned(np.flatnonzero(table.informative), _ROWS_FOR_COLLAPSE)
    cells = network.cells(table.values[rows])
    modes = [RowPosteriors(network, w, cells, family.encoder).modes[0].mean for w in draws]
    spreads = np.array([np.atleast_2d(np.cov(mode.T)) for mode in modes])
    variances = np.median(np.linalg.eigvalsh(spreads), axis=0)
    if not (idle := int((variances < _LEAST_VARIANCE).sum())):
        return []
    used = network.count - idle
    advice = f"n_components={used} would do as well." if used else "The columns seem independent."
    text = (
        f"{idle} of the {network.count} latent dimensions {'has' if idle == 1 else 'have'} "
        f"collapsed: every row's posterior is the prior there, and the decoder ignores it. {advice}"
    )
    return [Finding(text, not used)]


def held_up_noise(family: NeuralDefinition, draws: list[Weights]) -> list[Finding]:
    network, prior = family.network, family.given_prior.get(NOISE)
    if prior is None or (prior["alpha"] > 1).any():
        return []
    columns = network.order[: network.n_gaussian]
    counts = family.table.summary.weight[columns]
    cells = counts.sum() if network.isotropic else counts
    noise = np.median([weights[NOISE] for weights in draws], axis=0)
    shares = np.broadcast_to(prior["beta"] / (noise * (cells / 2 + 2)), columns.shape)
    if not (held := shares > 0.25).any():
        return []
    text = (
        f"The decoder reproduces column {quoted(family.table.columns[columns[held]])} almost "
        f"exactly, and the prior supplies about {min(shares.max(), 1):.0%} of its noise variance. "
        "Look for a column that repeats others, or give 'noise_variance' a prior of smaller scale."
    )
    return [note(text)]


def identified(family: NeuralDefinition, parameters: Vectors, scores: Floats | None) -> xr.Dataset:
    """For each draw, quantities that are the same for all weights that give the same model.

    They are the mean and sd of some outputs' expectations in new rows, the rows' log-likelihood
    given their scores (S, N, K), and some fitted cells.
    """
    network, table = family.network, family.table
    outputs = evenly_thinned(np.arange(network.n_outputs), _OUTPUTS_CHECKED)
    rows = evenly_thinned(np.flatnonzero(table.informative), _ROWS_CHECKED)
    design, cells = prior_design(network.count)[:_POINTS_FOR_MOMENTS], network.cells(table.values)
    design = np.vstack([design, -design])
    moments = np.empty((2, len(parameters), len(outputs)))
    fitted, logps = (
        np.empty((len(parameters), len(rows), len(outputs))),
        np.empty(len(parameters)),
    )
    for s in range(len(parameters)):
        weights = family.layout.split(parameters[s])
        expected = network.means(network.outputs(weights, design))[:, outputs]
        moments[:, s] = expected.mean(axis=0), expected.std(axis=0)
        if scores is not None:
            decoded = network.outputs(weights, scores[s])
            logps[s] = network.log_likelihood(decoded, weights.get(NOISE), cells).sum()
            fitted[s] = network.means(decoded[rows])[:, outputs]
    found = xr.Dataset(
        {
            "predictive_mean": (("sample", "checked_output"), moments[0]),
            "predictive_sd": (("sample", "checked_output"), moments[1]),
        },
        {"checked_output": family.output_labels[outputs]},
    )
    if scores is None:
        return found
    return found.assign(
        fitted=(("sample", "checked_row", "checked_output"), fitted),
        conditional_log_likelihood=("sample", logps),
    ).assign_coords(checked_row=table.row_labels[rows])
