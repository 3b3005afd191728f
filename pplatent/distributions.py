"""PyMC distributions for use in any model: the families' likelihoods, and their priors."""

from pplatent._blocks.priors.dirichlets import Dirichlets
from pplatent._blocks.priors.inverse_wishart import InverseWishart
from pplatent._blocks.priors.zero_sum import ZeroSumMvNormal
from pplatent._families.factor.distribution import PPCA, FactorAnalysis
from pplatent._families.ica.distribution import ICA, NoisyICA
from pplatent._families.mixture.distribution import GaussianMixture
from pplatent._families.mixture.general_distribution import Mixture
from pplatent._families.mixture.markov.distribution import HiddenMarkov
from pplatent._families.statespace.distribution import StateSpace

__all__ = [
    "ICA",
    "PPCA",
    "Dirichlets",
    "FactorAnalysis",
    "GaussianMixture",
    "HiddenMarkov",
    "InverseWishart",
    "Mixture",
    "NoisyICA",
    "StateSpace",
    "ZeroSumMvNormal",
]
