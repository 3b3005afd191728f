"""ArviZ's statistics of arrays. It is slow to import, so import this where it is used."""

import numpy as np
import xarray as xr
from arviz_stats.base.array import BaseArray
from numpy.typing import NDArray
from scipy import fft


class _ArrayStats(BaseArray):
    def autocov(self, ary: NDArray[np.float64], axis: int = -1) -> NDArray[np.float64]:
        """ArviZ's own turns off the warnings of every thread while it runs, and sometimes after."""
        series = np.moveaxis(ary - ary.mean(axis, keepdims=True), axis, -1)
        length = series.shape[-1]
        padded = fft.next_fast_len(2 * length, real=True)
        spectrum = np.fft.rfft(series, padded)
        sums = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, padded)[..., :length]
        return np.moveaxis(sums / length, -1, axis)


array_stats = _ArrayStats()


def relative_efficiency(posterior: xr.Dataset) -> float:
    """What `az.loo` would compute for its `reff`: the mean ESS of an entry, for each draw."""
    if posterior.sizes["chain"] == 1:
        return 1.0
    variables = (draws.transpose(..., "chain", "draw").values for draws in posterior.values())
    sizes = [np.ravel(array_stats.ess(draws, method="mean")) for draws in variables]
    return float(np.hstack(sizes).mean() / (posterior.sizes["chain"] * posterior.sizes["draw"]))
