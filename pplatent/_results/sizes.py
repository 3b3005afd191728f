"""How many of its components a fitted model uses."""

import numpy as np
import pandas as pd
import xarray as xr

from pplatent._model.capabilities import Sparse
from pplatent._numerics.averaging import batches
from pplatent._results.stored import stored_family, stored_parameters


def effective_components(result: xr.DataTree) -> pd.Series:
    """The posterior probability of each number of components in use; `idxmax` gives the likeliest.

    A mixture's component is in use if its weight amounts to two rows or more. A factor is if it
    explains more than noise alone would. It is meant for models made with `sparse=True`, whose
    priors switch spare components off.

    Sparse weights are Dirichlet(0.01), and any Dirichlet below 0.5 throughout counts as sparse.
    Each row of sparse loadings is Normal(0, s^2 L), with L ~ InverseWishart(K, I), where s^2 is the
    column's noise variance under PCA, over 10 N. Noise alone can reach a signal-to-noise ratio of
    (1 + sqrt(D / N))^2 - 1. Chains start at the variational answer, which on a long table they may
    never leave, and do not look for rival modes.
    """
    family = stored_family(result)
    parameters = stored_parameters(result, family)
    spans = batches(len(parameters), parameters.shape[1])
    sizes = np.concatenate([Sparse.of(family).effective_sizes(parameters[span]) for span in spans])
    counts, frequencies = np.unique(sizes, return_counts=True)
    index = pd.Index(counts, name="n_components")
    return pd.Series(frequencies / len(sizes), index, name="probability")
