"""What the families' PyMC distributions share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._numerics.arrays import Ints
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor, constant_value


def checked_parameters(given: Mapping[str, tuple[Any, str]], meaning: str) -> list[Tensor]:
    """Tensors from values and core shapes, such as "(k,d)"; `meaning` explains the letters."""
    parameters, sizes = [], dict[str, int]()
    for name, (value, core) in given.items():
        parameters.append(pt.as_tensor(value).astype("float64"))
        axes, shape = [axis for axis in core[1:-1].split(",") if axis], parameters[-1].type.shape
        known = zip(axes[::-1], shape[::-1], strict=False)
        if len(shape) < len(axes) or any(n and sizes.setdefault(a, n) != n for a, n in known):
            raise ValueError(
                f"`{name}` has the shape {shape}, which must end in {core.upper()} for {meaning}."
            )
    return parameters


class OverSteps(bridge.Continuous):
    """A distribution of whole series. Its `lengths` are by default the observed table's."""

    def __new__(cls, *args: Any, lengths: Any = None, **kwargs: Any) -> Any:
        if (observed := kwargs.get("observed")) is not None:
            shape = bridge.shape_of(observed) if hasattr(observed, "owner") else np.shape(observed)
            lengths = shape[:1] if lengths is None else lengths
            if len(shape) != 2 or shape[0] != np.sum(lengths):
                raise ValueError(
                    f"`observed` has the shape {shape}, but must be a table of {np.sum(lengths)} "
                    "steps, as `lengths` adds up to, with a second axis even for one column."
                )
        return super().__new__(cls, *args, lengths=lengths, **kwargs)

    @staticmethod
    def refuse_batches(size: Tensor) -> None:
        if not bridge.rv_size_is_none(size) and size.type.shape != (0,):
            raise ValueError(
                "This distribution is one table of steps by columns. For several series, put them "
                "end to end and give their `lengths`."
            )


def step_counts(lengths: Any) -> Ints:
    counts = np.atleast_1d(lengths)
    if counts.dtype.kind not in "iu" or counts.ndim > 1 or (counts < 1).any():
        raise ValueError(
            f"`lengths` must be the number of steps, or one for each series, not {lengths!r}."
        )
    return counts


def observed_cells(value: Tensor) -> tuple[Tensor, np.ndarray | None]:
    """The value with zeros in its missing cells, and the mask of the others if there are any."""
    data = constant_value(value)
    if data is None or not np.isnan(data).any():
        return value, None
    return pt.constant(np.nan_to_num(data)), ~np.isnan(data)
