"""Which rows belong together, whatever their components are called."""

import numpy as np
import xarray as xr

from pplatent._arguments import within_memory
from pplatent._data.table import OBS
from pplatent._families.mixture.base import MixtureBase
from pplatent._families.mixture.tables import stored_mixture
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import batches, evenly_thinned, in_batches

_MOST_DRAWS, _CANDIDATES, _MOST_PASSES = 4000, 30, 20
# The multiplications that all pairs of rows may take, and the draws that they get regardless.
_MOST_WORK, _FEWEST_DRAWS = 2e11, 200


def coclustering(result: xr.DataTree, data: object = None) -> xr.Dataset:
    """The probability that two rows share a component of a mixture, and one best labelling.

    Neither depends on how the components are numbered, so both hold across a posterior's modes.

    Parameters
    ----------
    data
        Other rows, or some of the fitted ones, in place of them all.

    Returns
    -------
    xarray.Dataset
        `together` (obs, obs_), and `partition` (obs). The partition is searched for among those
        with at most `n_components` groups, to get the fewest pairs wrong (Binder's loss).
    """
    family, parameters = mixture_and_draws(result)
    return coclustered(family if data is None else family.with_data(data), parameters)


def mixture_and_draws(result: xr.DataTree) -> tuple[MixtureBase, Floats]:
    family, parameters = stored_mixture(result, "coclustering")
    if result.attrs["latents_depend_on_added_terms"]:
        raise ValueError(
            "Terms that you added depend on 'labels', so membership does not follow from the "
            "components alone. Compare that variable's own draws."
        )
    return family, evenly_thinned(parameters, _MOST_DRAWS)


def coclustered(family: MixtureBase, parameters: Floats) -> xr.Dataset:
    """Given a draw, rows choose their components independently, so no labels need be drawn."""
    n_rows, count = len(family.table.values), family.count
    within_memory(f"The pairs of {n_rows:,} rows", n_rows**2, "Give some of the rows as `data`.")
    most = max(int(_MOST_WORK / (n_rows**2 * count)), _FEWEST_DRAWS)
    draws, together = evenly_thinned(parameters, most), np.zeros((n_rows, n_rows))
    membership, mean = family.membership(), np.zeros((n_rows, count))
    for batch in in_batches(membership, draws, n_rows * count, False):
        shares = batch.reshape(-1, n_rows, count).transpose(1, 0, 2)
        mean += shares.sum(axis=1)
        flat = shares.reshape(n_rows, -1)
        for span in batches(n_rows, n_rows):
            together[span] += flat[span] @ flat.T
    together /= len(draws)
    np.fill_diagonal(together.clip(0, 1, out=together), 1.0)
    some = membership.map(evenly_thinned(draws, _CANDIDATES), n_rows * count)[1]
    candidates = [mean.argmax(axis=1), *some.reshape(-1, n_rows, count).argmax(axis=2)]
    labels = family.table.row_labels
    return xr.Dataset(
        {
            "together": ((OBS, f"{OBS}_"), together),
            "partition": (OBS, _least_loss(together, candidates, count, family.table.weights)),
        },
        {OBS: labels, f"{OBS}_": labels},
        {"n_draws": len(draws)},
    )


def _least_loss(together: Floats, candidates: list[Ints], count: int, weights: Floats) -> Ints:
    """The best candidate, then improved a row at a time. A pair in one group gains p - 1/2."""

    def gains(labels: Ints) -> Floats:
        """(N, K): what each row would gain from the other rows of each group."""
        members = np.eye(count)[labels] * weights[:, None]
        return together @ members - (members.sum(axis=0) + members) / 2

    rows = np.arange(len(together))
    labels = max(candidates, key=lambda own: weights @ gains(own)[rows, own]).copy()
    for _ in range(_MOST_PASSES):
        table = gains(labels)
        if not len(unsettled := np.flatnonzero(table.max(axis=1) > table[rows, labels] + 1e-9)):
            break
        for row in unsettled:
            change = weights[row] * (together[row] - 0.5) * (rows != row)
            table[:, labels[row]] -= change
            labels[row] = table[row].argmax()
            table[:, labels[row]] += change
    return labels
