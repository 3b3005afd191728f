"""Which variables a measurement model has, and which of their entries are fixed.

In group g, a row has factors f ~ Normal(factor_mean, S factor_correlation S), where S holds the
roots of `factor_variance`, and responses intercept + loadings f + noise. A continuous cell is its
response. An ordinal cell counts the thresholds that its response exceeds.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from pplatent._data.mixed import GAUSSIAN
from pplatent._data.table import COMPONENT, FEATURE
from pplatent._numerics.arrays import Bools, Floats, Ints
from pplatent._numerics.layout import Layout

ORDINAL, STUDENT_T = "ordinal", "student_t"
GROUP, THRESHOLD, PAIR = "group", "threshold", "pair"
NAMES = (
    "intercept",
    "loadings",
    "thresholds",
    "noise_variance",
    "noise_correlation",
    "factor_mean",
    "factor_variance",
    "factor_correlation",
    "df",
)
INTERCEPT, LOADINGS, THRESHOLDS, NOISE, PAIRS, MEAN, VARIANCE, CORRELATION, DF = range(len(NAMES))
_DIMS: dict[str, tuple[str, ...]] = {
    "intercept": (FEATURE,),
    "loadings": (FEATURE, COMPONENT),
    "thresholds": (THRESHOLD,),
    "noise_variance": (FEATURE,),
    "noise_correlation": (PAIR,),
    "factor_mean": (COMPONENT,),
    "factor_variance": (COMPONENT,),
    "factor_correlation": (COMPONENT, COMPONENT + "_"),
    "df": (),
}


class Structure:
    """It follows from a family's options alone, in which columns go by position.

    likelihood, levels   by column
    factors              [name, columns] for each factor; absent from an exploratory model
    cross_loadings       [column, factor] for each further loading, which a prior holds near zero
    correlated_noise     pairs of columns
    groups, equal        the groups' labels, and the variables that they share
    """

    def __init__(self, options: dict[str, Any], size: int) -> None:
        self.size, self.count, self._options = size, int(options["n_components"]), options
        self.kinds: list[str] = options.get("likelihood") or [GAUSSIAN] * size
        self.levels: list[list[Any]] = options.get("levels") or [[]] * size
        self.is_ordinal: Bools = np.array(self.kinds) == ORDINAL
        self.is_student, self.is_confirmatory = STUDENT_T in self.kinds, "factors" in options
        self.n_groups, self.equal = len(options.get("groups", [0])), options.get("equal", ())
        self.pairs: Ints = np.array(options.get("correlated_noise", ()), np.int64).reshape(-1, 2)
        sizes = [max(len(own) - 1, 0) for own in self.levels]
        # Column d has the thresholds from firsts[d] to firsts[d + 1], and each has its `owner`.
        self.firsts: Ints = np.cumsum([0, *sizes])
        self.owners: Ints = np.repeat(np.arange(size), sizes)

    @cached_property
    def listed(self) -> Bools:
        """(D, K): the loadings that the user asked for."""
        listed = np.full((self.size, self.count), not self.is_confirmatory)
        for k, (_, columns) in enumerate(self._options.get("factors", ())):
            listed[columns, k] = True
        return listed

    @cached_property
    def has_loading(self) -> Bools:
        free = self.listed.copy()
        for d, k in self._options.get("cross_loadings", ()):
            free[d, k] = True
        return free

    @cached_property
    def noise_blocks(self) -> list[Ints]:
        """Sets of two or more columns whose noise is linked."""
        if not len(self.pairs):
            return []
        linked = np.zeros((self.size, self.size), bool)
        linked[*self.pairs.T] = True
        count, labels = connected_components(linked, directed=False)
        blocks = (np.flatnonzero(labels == label) for label in range(count))
        return [block for block in blocks if len(block) > 1]

    @cached_property
    def block_widths(self) -> list[int]:
        """How many further factors stand for each block's correlations."""
        return [1 if len(block) == 2 else len(block) for block in self.noise_blocks]

    @property
    def width(self) -> int:
        """Q, all the latent dimensions of a row."""
        return self.count + sum(self.block_widths)

    @property
    def has_grid(self) -> bool:
        """Whether the likelihood is a sum over one grid that all rows share."""
        return self.width == 1 and bool(self.is_ordinal.all())

    def is_by_group(self, name: str) -> bool:
        shared = ("df", *self.equal, *(["thresholds"] * ("intercept" in self.equal)))
        return self.n_groups > 1 and name not in shared

    @cached_property
    def every_fixed(self) -> dict[str, Floats]:
        """Each variable of any model by group, with NaN where it is free."""
        is_later, equal = np.arange(self.n_groups)[:, None] > 0, set(self.equal)
        # Shared loadings and thresholds set an ordinal response's scale in the later groups.
        has_scale = is_later & (equal == {"loadings", "intercept"})
        factors = np.ones(self.count, bool)
        free_and_value: dict[str, tuple[Any, Any]] = {
            "intercept": (~self.is_ordinal, 0.0),
            "loadings": (self.has_loading, 0.0),
            "thresholds": (self.owners >= 0, 0.0),
            "noise_variance": (~self.is_ordinal | has_scale, 1.0),
            "noise_correlation": (np.ones(len(self.pairs), bool), 0.0),
            "factor_mean": (factors & is_later & ("intercept" in equal), 0.0),
            "factor_variance": (factors & is_later & ("loadings" in equal), 1.0),
            "factor_correlation": (~np.diag(factors) & self.is_confirmatory, np.diag(factors)),
            "df": (self.is_student, np.inf),
        }
        fixed = {}
        for name, (free, value) in free_and_value.items():
            own = np.where(free, np.nan, value)
            core = own.shape[own.ndim - len(_DIMS[name]) :]
            fixed[name] = np.broadcast_to(own, (self.n_groups, *core))
        return fixed

    @cached_property
    def fixed(self) -> dict[str, Floats]:
        """The variables that have something to learn, in their own shapes."""
        return {
            name: np.array(own if self.is_by_group(name) else own[0])
            for name, own in self.every_fixed.items()
            if np.isnan(own).any()
        }

    def dims(self, name: str) -> tuple[str, ...]:
        return (GROUP,) * self.is_by_group(name) + _DIMS[name]

    @cached_property
    def layout(self) -> Layout:
        return Layout({name: own.shape for name, own in self.fixed.items()})

    @cached_property
    def starts(self) -> Ints:
        """(G, NAMES): where each group's values begin in the parameter vector, or -1."""
        starts = np.full((self.n_groups, len(NAMES)), -1)
        for name, span in self.layout.slices.items():
            stride = self.every_fixed[name][0].size * self.is_by_group(name)
            starts[:, NAMES.index(name)] = span.start + stride * np.arange(self.n_groups)
        return starts
