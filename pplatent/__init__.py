"""Latent-variable models for PyMC: exact, fast, aligned and diagnosed."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pplatent import datasets, distributions, energy, estimators, montecarlo, plots
    from pplatent._data.lattices import dequantize
    from pplatent._families.factor.indices.fit_indices import fit_indices
    from pplatent._families.factor.measurement.model import confirmatory_factor
    from pplatent._families.factor.model import factor_analysis, ppca
    from pplatent._families.factor.pca import pca
    from pplatent._families.factor.table import factor_table
    from pplatent._families.ica.model import ica
    from pplatent._families.mixture.coclustering import coclustering
    from pplatent._families.mixture.kmeans import kmeans
    from pplatent._families.mixture.markov.model import hidden_markov
    from pplatent._families.mixture.markov.regimes import regimes
    from pplatent._families.mixture.model import gaussian_mixture, mixture
    from pplatent._families.mixture.tables import bivariate_residuals, odds_ratios, profiles
    from pplatent._families.neural.model import neural_latent
    from pplatent._families.statespace.decomposition import decompose
    from pplatent._families.statespace.model import dynamic_factor, state_space
    from pplatent._families.statespace.series_queries import state_covariances
    from pplatent._families.statespace.structural_model import structural
    from pplatent._families.statespace.tracking import KalmanFilter
    from pplatent._findings import DiagnosticWarning
    from pplatent._fit.em import em
    from pplatent._fit.fit import fit
    from pplatent._fit.stream import fit_stream
    from pplatent._mcmc.align import align
    from pplatent._mcmc.compare import compare_samplers
    from pplatent._mcmc.sample import sample
    from pplatent._mcmc.samplers.gibbs_step import Gibbs
    from pplatent._mcmc.samplers.langevin import Langevin
    from pplatent._mcmc.samplers.metropolis import MetropolisHastings
    from pplatent._mcmc.samplers.sir import SIR
    from pplatent._mcmc.samplers.tempering import Tempering
    from pplatent._results.bound import e_step, elbo
    from pplatent._results.description import describe
    from pplatent._results.diagnosis import diagnose
    from pplatent._results.imputations import imputations
    from pplatent._results.modes import modes
    from pplatent._results.outliers import outliers
    from pplatent._results.pointwise import log_likelihood
    from pplatent._results.pooling import pool
    from pplatent._results.queries import impute, latents, log_density, reconstruct, simulate
    from pplatent._results.relabelling import relabel
    from pplatent._results.rounding import discrete_bound
    from pplatent._results.sizes import effective_components
    from pplatent._results.stored import model_from, unalign
    from pplatent._selection.select import select
    from pplatent._series.backtest import backtest
    from pplatent._series.forecasts import forecast, forecast_draws
    from pplatent._series.impact import impact
    from pplatent._series.queries import residuals, state_draws
    from pplatent.montecarlo._evidence import evidence

__all__ = [
    "SIR",
    "DiagnosticWarning",
    "Gibbs",
    "KalmanFilter",
    "Langevin",
    "MetropolisHastings",
    "Tempering",
    "align",
    "backtest",
    "bivariate_residuals",
    "coclustering",
    "compare_samplers",
    "confirmatory_factor",
    "datasets",
    "decompose",
    "dequantize",
    "describe",
    "diagnose",
    "discrete_bound",
    "distributions",
    "dynamic_factor",
    "e_step",
    "effective_components",
    "elbo",
    "em",
    "energy",
    "estimators",
    "evidence",
    "factor_analysis",
    "factor_table",
    "fit",
    "fit_indices",
    "fit_stream",
    "forecast",
    "forecast_draws",
    "gaussian_mixture",
    "hidden_markov",
    "ica",
    "impact",
    "imputations",
    "impute",
    "kmeans",
    "latents",
    "log_density",
    "log_likelihood",
    "mixture",
    "model_from",
    "modes",
    "montecarlo",
    "neural_latent",
    "odds_ratios",
    "outliers",
    "pca",
    "plots",
    "pool",
    "ppca",
    "profiles",
    "reconstruct",
    "regimes",
    "relabel",
    "residuals",
    "sample",
    "select",
    "simulate",
    "state_covariances",
    "state_draws",
    "state_space",
    "structural",
    "unalign",
]

# Names load on first use, because numba and matplotlib take seconds to import.
_HOMES = {
    "_families.factor.model": ["factor_analysis", "ppca"],
    "_families.factor.measurement.model": ["confirmatory_factor"],
    "_families.factor.indices.fit_indices": ["fit_indices"],
    "_families.factor.pca": ["pca"],
    "_families.ica.model": ["ica"],
    "_families.mixture.kmeans": ["kmeans"],
    "_families.mixture.markov.model": ["hidden_markov"],
    "_families.mixture.markov.regimes": ["regimes"],
    "_families.mixture.model": ["gaussian_mixture", "mixture"],
    "_families.mixture.tables": ["bivariate_residuals", "odds_ratios", "profiles"],
    "_families.neural.model": ["neural_latent"],
    "_families.statespace.model": ["dynamic_factor", "state_space"],
    "_families.statespace.structural_model": ["structural"],
    "_series.backtest": ["backtest"],
    "_series.impact": ["impact"],
    "_families.statespace.decomposition": ["decompose"],
    "_series.forecasts": ["forecast", "forecast_draws"],
    "_findings": ["DiagnosticWarning"],
    "_mcmc.align": ["align"],
    "_mcmc.compare": ["compare_samplers"],
    "_fit.em": ["em"],
    "_fit.fit": ["fit"],
    "_mcmc.sample": ["sample"],
    "_fit.stream": ["fit_stream"],
    "_results.bound": ["e_step", "elbo"],
    "_results.description": ["describe"],
    "_results.imputations": ["imputations"],
    "_results.outliers": ["outliers"],
    "_results.pooling": ["pool"],
    "_results.relabelling": ["relabel"],
    "_results.diagnosis": ["diagnose"],
    "_families.factor.table": ["factor_table"],
    "_results.pointwise": ["log_likelihood"],
    "_results.queries": ["impute", "latents", "log_density", "reconstruct", "simulate"],
    "_results.rounding": ["discrete_bound"],
    "_families.statespace.series_queries": ["state_covariances"],
    "_series.queries": ["residuals", "state_draws"],
    "_results.sizes": ["effective_components"],
    "_results.stored": ["model_from", "unalign"],
    "_families.statespace.tracking": ["KalmanFilter"],
    "_selection.select": ["select"],
    "_mcmc.samplers.gibbs_step": ["Gibbs"],
    "_mcmc.samplers.langevin": ["Langevin"],
    "_mcmc.samplers.metropolis": ["MetropolisHastings"],
    "_mcmc.samplers.sir": ["SIR"],
    "_mcmc.samplers.tempering": ["Tempering"],
    "_results.modes": ["modes"],
    "_families.mixture.coclustering": ["coclustering"],
    "montecarlo._evidence": ["evidence"],
    "_data.lattices": ["dequantize"],
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    for home, names in _HOMES.items():
        if name in names:
            from pplatent._warning_filters import leaving_no_filters

            value = getattr(_import_module(f"{__name__}.{home}"), name)
            return value if isinstance(value, type) else leaving_no_filters(value)
    return _import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return list(__all__)
