"""The states of one series of a state-space result."""

import re
from typing import Any

import numpy as np

from pplatent._arguments import quoted
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.series_queries import state_space_subject
from pplatent._plotting import canvas
from pplatent._plotting.arguments import listed
from pplatent._series.plots.timeline import Timeline

_HELPER = re.compile(r"(seasonal|ar)_lag\d+|(seasonal_|cycle).*_star")


class StateTimeline(Timeline):
    family: StateSpaceFamily
    subject = staticmethod(state_space_subject)

    def states(self, states: Any) -> list[int]:
        """By name, or else by position. The default leaves out lags, and each pair's second."""
        names = self.family.state_names.tolist()
        if states is None:
            is_structural = self.family.name == "structural"
            own = [s for s, n in enumerate(names) if not (is_structural and _HELPER.fullmatch(n))]
            return self._first(own, "states", "states")
        known = dict(enumerate(range(len(names)))) | {name: s for s, name in enumerate(names)}
        chosen = listed(states)
        if not chosen or not all(np.isscalar(state) and state in known for state in chosen):
            raise ValueError(f"`states` must be chosen from {quoted(names)}, not {states!r}.")
        return list(dict.fromkeys(known[state] for state in chosen))

    def state_label(self, state: int) -> str:
        name = self.family.state_names[state]
        kind = "factor" if self.family.name == "dynamic_factor" else "state"
        return canvas.short(name) if isinstance(name, str) else f"{kind} {name}"

    def column_reading(self, state: int) -> int | None:
        """The first column that is nothing but this state and noise."""
        observation = self.family.structure.matrices["observation"]
        direct = (observation == (np.arange(observation.shape[1]) == state)).all(axis=1)
        return int(direct.argmax()) if direct.any() else None
