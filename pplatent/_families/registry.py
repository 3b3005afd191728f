"""Every family, by the name that its results carry. One is imported only when it is needed."""

import sys
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from pplatent._model.family import Family

# Where each is, under this folder.
FAMILIES = {
    "gaussian_mixture": "mixture.family.GaussianMixtureFamily",
    "mixture": "mixture.general.MixtureFamily",
    "hidden_markov": "mixture.markov.family.HiddenMarkovFamily",
    "ppca": "factor.family.PPCAFamily",
    "factor_analysis": "factor.family.FactorAnalysisFamily",
    "item_factor_analysis": "factor.measurement.family.ItemFactorFamily",
    "confirmatory_factor": "factor.measurement.family.ConfirmatoryFamily",
    "ica": "ica.noise_free.NoiseFreeICAFamily",
    "noisy_ica": "ica.noisy.NoisyICAFamily",
    "state_space": "statespace.general.GeneralFamily",
    "structural": "statespace.structural.StructuralFamily",
    "dynamic_factor": "statespace.dynamic_factor.DynamicFactorFamily",
    "neural_latent": "neural.family.NeuralFamily",
}
# Those that can be fitted to rows that are not in memory.
_SUMMED = {
    "gaussian_mixture": "mixture.summed.SummedGaussianMixture",
    "mixture": "mixture.summed.SummedMixture",
    "ppca": "factor.summed.SummedPPCA",
    "factor_analysis": "factor.summed.SummedFactorAnalysis",
}
# Those that a factory of another name makes, which messages therefore leave out.
_WITHOUT_A_FACTORY = {"item_factor_analysis": "factor_analysis"}
_registered: dict[str, type[Family]] = {}


def register(family: type[Family]) -> None:
    """Add a family that is defined outside the package, in place of any other of its name."""
    _registered[family.name] = family


def _load(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), name)


def family_named(name: str) -> type[Family]:
    if name not in _registered and name not in FAMILIES:
        raise ValueError(
            f"This result is of the family {name!r}, which is not known here. Upgrade pplatent, or "
            "import the module that registers that family."
        )
    return _registered.get(name) or _load(FAMILIES[name])


def public_name(name: str) -> str:
    """The name by which users know the family."""
    return _WITHOUT_A_FACTORY.get(name, name)


def summed_named(name: str) -> Any:
    """The family's `Summed` form, or None."""
    return _load(_SUMMED[name]) if name in _SUMMED else None


def names_of_those(suits: Callable[[type[Family]], Any]) -> str:
    """The families that suit, for an error's message. It imports them all."""
    names = sorted((FAMILIES | _registered).keys() - _WITHOUT_A_FACTORY.keys())
    *others, last = (f"`{name}`" for name in names if suits(family_named(name)))
    return f"{', '.join(others)} or {last}" if others else last


def families_in_use() -> Iterator[type[Family]]:
    """Those whose likelihood a model can hold, because their folder has been imported."""
    yield from _registered.values()
    for path in FAMILIES.values():
        if f"{__package__}.{path.partition('.')[0]}" in sys.modules:
            yield _load(path)
