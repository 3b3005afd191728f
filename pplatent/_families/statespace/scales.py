"""The sizes that the data give to the states and to each entry of a system."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from pplatent._data.table import Table
from pplatent._families.statespace.lyapunov import stationary_cov
from pplatent._families.statespace.structure import LINEAR, Structure, Variable
from pplatent._numerics.arrays import Floats

# The default initial state's standard deviation, and the priors' on offsets, in units.
_WIDE, _OFFSET_WIDTH = 1000.0, 2.5
# The least, in units, that can only stand for ignorance.
LEAST_WIDE = 10.0
# The initial one for a state which reaches the columns only through learned entries.
_MODERATE = 5.0


@dataclass(frozen=True, eq=False)
class Scales:
    structure: Structure
    table: Table
    exog: Floats

    @cached_property
    def column(self) -> Floats:
        """Each column's standard deviation, or what known noise gives one that has none."""
        noise = self.structure.matrices["obs_cov"]
        known = np.sqrt(np.nan_to_num(noise[0] if len(noise) == 1 else np.diag(noise)))
        sd = np.maximum(np.nan_to_num(self.table.summary.sd), known)
        return np.where(sd > 0, sd, np.maximum(np.abs(self._mean), 1.0))

    @cached_property
    def _mean(self) -> Floats:
        return np.nan_to_num(self.table.summary.mean)

    @cached_property
    def _regressors(self) -> tuple[Floats, Floats]:
        """Their standard deviations, and how far their means could move a column, in its units."""
        used = self.exog[self.table.informative]
        sd = used.std(axis=0) if used.size else np.ones(used.shape[1])
        means = used.mean(axis=0) if used.size else np.zeros(used.shape[1])
        return sd, np.hypot.reduce(means / sd, initial=1.0)

    @cached_property
    def _seen(self) -> Floats:
        """(S, D, S): C A^k from the fixed entries: how columns depend on earlier states."""
        matrices, size = self.structure.matrices, self.structure.n_states
        transition, seen = (
            np.nan_to_num(matrices["transition"]),
            [np.nan_to_num(matrices["observation"][:, :size])],
        )
        while len(seen) < size:
            seen.append(seen[-1] @ transition)
        return np.array(seen) / self.column[:, None]

    @cached_property
    def state(self) -> Floats:
        """The change in each state that moves a column by its spread, when it first reaches one.

        A state that no fixed entries lead from has the size of its known noise, or else 1.
        """
        reach = np.abs(self._seen).max(axis=1)
        first = reach[(reach > 0).argmax(axis=0), np.arange(reach.shape[1])]
        known = np.sqrt(np.nan_to_num(np.diag(self.structure.matrices["state_cov"])))
        unit = np.maximum(np.divide(1, first, out=np.zeros_like(first), where=first > 0), known)
        second = np.array(self.structure.second_states, int)
        unit[second] = unit[second - 1]
        for _ in unit:  # a lag takes its size from the state that it copies
            passed = (np.abs(np.nan_to_num(self.structure.matrices["transition"])) * unit).max(
                axis=1
            )
            unit = np.where(unit > 0, unit, passed)
        return np.where(unit > 0, unit, 1.0)

    @cached_property
    def resting_state(self) -> Floats:
        """The state that best holds the columns at their means, so a shift of them shifts it.

        Stationary states have no part in that, as their mean is zero.
        """
        intercept = self.structure.matrices["observation"][:, self.structure.n_states]
        wanted = np.nan_to_num(self._mean - intercept) / self.column
        unit = self.state * ~np.isin(np.arange(len(self.state)), self.structure.stationary)
        design = (self._seen * unit).reshape(-1, len(unit))
        resting: Floats = np.linalg.lstsq(design, np.tile(wanted, len(self._seen)))[0] * unit
        transition = np.nan_to_num(self.structure.matrices["transition"])
        for _ in range(self._hidden_lags.sum()):
            resting = np.where(self._hidden_lags, transition @ resting, resting)
        return resting

    @cached_property
    def _hidden(self) -> NDArray[np.bool_]:
        """The states from which no fixed entries lead to a column."""
        return ~self._seen.any(axis=(0, 1))

    @cached_property
    def _hidden_lags(self) -> NDArray[np.bool_]:
        transition = self.structure.matrices["transition"]
        copies = np.isfinite(transition).all(axis=1) & (np.diag(transition) == 0)
        return np.asarray(self._hidden & copies & transition.any(axis=1))

    @cached_property
    def default_cov(self) -> Floats:
        """Of the initial state: stationary where it can be, with NaN if that is learned, or wide.

        A wide state costs the likelihood log |c| for the learned entry c by which it is seen.

        That would pull c to zero, so such a state is wide only if it must carry a column's mean.
        """
        intercept = self.structure.matrices["observation"][:, self.structure.n_states]
        moderate = self._hidden_lags | (self._hidden & np.isnan(intercept).all())
        width = np.where(moderate, _MODERATE, _WIDE * self._regressors[1])
        cov, structure = np.diag((width * self.state) ** 2), self.structure
        if structure.stationary:
            at, matrices = structure.stationary_block, structure.matrices
            blocks = matrices["transition"][at], matrices["state_cov"][at]
            cov[at] = np.nan if structure.derives_start else stationary_cov(*blocks)
        return cov

    @cached_property
    def _by_entry(self) -> dict[str, Floats]:
        """Each matrix's centres, units and prior standard deviations, (3, ...)."""
        column, state, size = self.column[:, None], self.state, self.structure.n_states
        sd, stretch = self._regressors
        units = {
            "initial_mean": state[:, None],
            "initial_cov": state[:, None],
            "transition": state[:, None] / state,
            "state_cov": state[:, None],
            "observation": column / np.r_[state, 1.0, sd],
            "obs_cov": column if self.structure.correlated else column.T,
        }
        entries = {}
        for name, unit in units.items():
            entries[name] = np.zeros((3, *self.structure.matrices[name].shape))
            entries[name][1:] = unit
        if "initial_mean" in self.structure.variables:
            entries["initial_mean"][0, :, 0] = self.resting_state
        entries["initial_mean"][2] *= _OFFSET_WIDTH * stretch
        entries["observation"][0, :, size] = self._mean
        entries["observation"][2, :, size] *= stretch
        entries["observation"][2, :, size:] *= _OFFSET_WIDTH
        if self.structure.is_factor_model:  # so that about half of the uncut prior is stable
            entries["transition"][2] /= np.sqrt(size)
        elif stable := self.structure.stable:  # likewise, leaving room for a cycle's two lags
            for at in stable.blocks:
                learned = stable.free[at].sum(axis=1, keepdims=True)
                entries["transition"][1:, *at] /= np.sqrt(np.maximum(learned - 1, 1))
        return entries

    def of(self, variable: Variable) -> tuple[Floats, Floats, Floats]:
        """A variable's centre, unit and prior width. For variances these are of their roots."""
        if variable.kind not in LINEAR:
            ones = np.ones(variable.pattern.shape)
            return np.zeros_like(ones), ones, ones
        found = np.full((variable.pattern.size, 3), -np.inf)
        entries = self._by_entry[variable.matrix].reshape(3, -1)
        np.maximum.at(found, variable.sources, entries[:, variable.slots].T)
        parts = found.T.reshape(3, *variable.pattern.shape)
        if variable.kind == "covariance":
            parts = np.diagonal(parts, axis1=1, axis2=2)
        return np.array(parts[0]), np.array(parts[1]), np.array(parts[2])
