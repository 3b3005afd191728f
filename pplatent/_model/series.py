"""What a family owes to queries and comparisons if its rows are steps in time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any

from numpy.typing import NDArray

from pplatent._data.folds import Fold
from pplatent._model.family import Family
from pplatent._numerics.arrays import Bools, Floats
from pplatent._numerics.averaging import Vectors


class TimeSeries(ABC):
    """Its constants `lengths` and `exog` hold each series' steps, and any regressors."""

    @abstractmethod
    def reporting(self, names: Collection[str]) -> Family:
        """The family whose `layout` takes in those of a result's variables that queries need."""

    @abstractmethod
    def folds(self, count: int) -> list[Fold]:
        """Each scores steps that come after all those that it fits."""

    @abstractmethod
    def wide_start_rows(self, parameters: Floats) -> Bools:
        """The rows whose density reflects an arbitrary width, and not the model's merit."""

    @abstractmethod
    def start_correction(self, parameters: Floats) -> float:
        """What the BIC's log-likelihood and the ELBO must gain, to be free of that width."""

    @abstractmethod
    def left_out_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        """log p(row | all other rows), for LOO. These must never be summed."""

    @property
    @abstractmethod
    def simulated_coords(self) -> dict[str, NDArray[Any]]:
        """The axes of what `simulate` gives: the first counts the series, and has no labels."""
