"""What a family owes to the plots of loadings."""

from abc import abstractmethod
from typing import Any, Protocol

import xarray as xr
from numpy.typing import NDArray

from pplatent._data.table import Table
from pplatent._model.capabilities import Capability
from pplatent._numerics.arrays import Floats, Ints


class StoredLoadings(Protocol):
    """A result's draws of `count` factors' loadings, which are copied only where asked for.

    `names` are the factors', and `remarks` say which rotation or group this is.
    """

    table: Table
    count: int
    names: NDArray[Any]
    remarks: list[str]
    is_sampled: bool

    @property
    def is_oblique(self) -> bool: ...

    def some_draws(self, most: int) -> Ints:
        """The positions of evenly spaced draws."""

    def standardised(self, draws: Ints, columns: Ints, pattern: bool = False) -> Floats:
        """Loadings (S, C, K) in standard deviations of the column for one of the factor."""

    def strengths(self) -> Floats:
        """Mean loadings (D, K), on a scale on which the model compares columns."""


class WithLoadings(Capability):
    @abstractmethod
    def stored_loadings(self, result: xr.DataTree, group: Any = None) -> StoredLoadings: ...
