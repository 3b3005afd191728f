"""What the families' PyMC distributions share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt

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


def observed_cells(value: Tensor) -> tuple[Tensor, np.ndarray | None]:
    """The value with zeros in its missing cells, and the mask of the others if there are any."""
    data = constant_value(value)
    if data is None or not np.isnan(data).any():
        return value, None
    return pt.constant(np.nan_to_num(data)), ~np.isnan(data)
