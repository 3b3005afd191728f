"""The models as scikit-learn estimators, for pipelines and searches. Each keeps its `result_`."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pplatent.estimators._imputer import Imputer
    from pplatent.estimators._linear import ICA, PPCA, FactorAnalysis
    from pplatent.estimators._mixture import GaussianMixture

__all__ = ["ICA", "PPCA", "FactorAnalysis", "GaussianMixture", "Imputer"]

_HOMES = {"GaussianMixture": "_mixture", "Imputer": "_imputer"}


def __getattr__(name: str) -> Any:
    """Classes load on first use, so that `from pplatent import *` needs no scikit-learn."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from sklearn.utils.validation import validate_data  # noqa: F401  (new in 1.6)
    except ImportError as error:
        raise ImportError(
            "`pplatent.estimators` needs scikit-learn 1.6 or later, which is the optional extra "
            '"sklearn". Install it with: pip install "scikit-learn>=1.6"'
        ) from error
    return getattr(_import_module(f"{__name__}.{_HOMES.get(name, '_linear')}"), name)


def __dir__() -> list[str]:
    return list(__all__)
