"""A prior that frees a confirmatory model's zero loadings, and holds them near zero."""

from typing import Any

import numpy as np
import pymc as pm

from pplatent._arguments import quoted
from pplatent._data.table import COMPONENT
from pplatent._families.factor.measurement.definition import MeasurementDefinition
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge

# The widest prior that still identifies the factors, in standard deviations of the response.
_MOST_SPREAD = 0.35
_DRAWS = 2000
# Sizes that are estimated from draws differ by chance, though by far less than this ratio.
_CLEARLY_LARGER = 1.2


def freed_by(family: MeasurementDefinition, prior: Any) -> tuple[list[list[int]], Any]:
    """The [column, factor] of each zero that the prior frees; and the prior to use.

    A prior covers the zeros if it has an entry for every column and factor (Muthen and Asparouhov,
    2012). Where it is a Normal whose `sigma` is 0, the zero stays.
    """
    listed = family.structure.listed
    if not bridge.is_random(prior) or bridge.shape_of(prior)[-2:] != listed.shape or listed.all():
        return [], prior
    given = [bridge.constant_value(part) for part in bridge.distribution_parameters(prior)]
    if any(part is None for part in given):
        return [], prior
    if isinstance(prior.owner.op, pm.Normal):
        mu, spread = (np.broadcast_to(part, bridge.shape_of(prior)) for part in given)  # type: ignore[arg-type]
        prior = pm.Normal.dist(mu, np.where((spread == 0) & (mu == 0) & ~listed, 1.0, spread))
    else:
        several = bridge.change_dist_size(prior, (_DRAWS,), expand=True)
        low, high = np.quantile(
            pm.draw(several, random_seed=0, mode="FAST_COMPILE"), (0.16, 0.84), 0
        )
        mu, spread = (low + high) / 2, (high - low) / 2
    mu, spread = (np.abs(part).reshape(-1, *listed.shape).max(axis=0) for part in (mu, spread))
    _check_order(family, np.hypot(mu, spread))
    if (is_wide := ~listed & (spread > _MOST_SPREAD * family.unit[:, None])).any():
        d = int(is_wide.any(axis=1).argmax())
        raise ValueError(
            "A prior with an entry for every column and factor frees the zero loadings, and this "
            f"one is too wide there for the model to be identified, as in column "
            f"{quoted(family.table.columns[[d]])}. Give them a small standard deviation, such as "
            f"{0.1 * family.unit[d]:.2g} in that column, or a Normal's `sigma` of 0 to keep them "
            "at zero."
        )
    return np.argwhere(~listed & (spread + mu > 0)).tolist(), prior


def _check_order(family: MeasurementDefinition, sizes: Floats) -> None:
    """A distribution keeps no labels, so a frame in another order shows only in its sizes."""
    listed, columns = family.structure.listed, family.table.columns
    least = sizes.min(axis=1, where=listed, initial=np.inf)
    if (swapped := sizes.max(axis=1, where=~listed, initial=0) > _CLEARLY_LARGER * least).any():
        raise ValueError(
            f"In {quoted(columns[swapped])}, the prior for 'loadings' holds a listed loading "
            "closer to zero than an unlisted one. A distribution drops a frame's labels, so order "
            f"its rows as {quoted(columns)} and its columns as {quoted(family.coords[COMPONENT])}. "
            "Give the unlisted loadings the smaller standard deviation."
        )
