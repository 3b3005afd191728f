"""Plots of a result, of what `pca` found, or of the table from `compare_samplers` or `select`.

Each takes an optional `ax` and returns the matplotlib Axes. Those with panels return an array of
them: `loadings`, `information`, `marginals`, `mixing`, `modes`, `profiles`, `sources`, `states`,
`forecast`, `decomposition`, `backtest`, `impact`, `regimes`, `residuals` and `reconstructions`.
"""

from pplatent._families.factor.plots.correlations import residual_correlations
from pplatent._families.factor.plots.information import information
from pplatent._families.factor.plots.paths import path_diagram
from pplatent._families.factor.plots.scores import biplot, scores
from pplatent._families.factor.plots.scree import scree
from pplatent._families.ica.plots.sources import mixing, sources
from pplatent._families.mixture.markov.plots import regimes, transitions
from pplatent._families.mixture.plots.clusters import clusters
from pplatent._families.mixture.plots.coclustering import coclustering
from pplatent._families.mixture.plots.density import density
from pplatent._families.mixture.plots.membership import membership
from pplatent._families.mixture.plots.profiles import profiles
from pplatent._families.neural.plots.decoder import decoded_grid, latent_map, reconstructions
from pplatent._families.statespace.plots.decomposition import decomposition
from pplatent._families.statespace.plots.states import states
from pplatent._families.statespace.plots.track import track
from pplatent._plotting.loadings import loadings, loadings_heatmap
from pplatent._series.plots.backtest import backtest
from pplatent._series.plots.forecast import forecast
from pplatent._series.plots.impact import impact
from pplatent._series.plots.residuals import residuals
from pplatent.plots._autocorrelation import autocorrelation
from pplatent.plots._efficiency import efficiency
from pplatent.plots._modes import modes
from pplatent.plots._objective import objective
from pplatent.plots._overlay import marginals
from pplatent.plots._selection import selection

__all__ = [
    "autocorrelation",
    "backtest",
    "biplot",
    "clusters",
    "coclustering",
    "decoded_grid",
    "decomposition",
    "density",
    "efficiency",
    "forecast",
    "impact",
    "information",
    "latent_map",
    "loadings",
    "loadings_heatmap",
    "marginals",
    "membership",
    "mixing",
    "modes",
    "objective",
    "path_diagram",
    "profiles",
    "reconstructions",
    "regimes",
    "residual_correlations",
    "residuals",
    "scores",
    "scree",
    "selection",
    "sources",
    "states",
    "track",
    "transitions",
]
