"""A model fitted again to the first steps of its series, to forecast the steps after them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pymc as pm
from numpy.random import Generator

from pplatent._arguments import quoted
from pplatent._fit.fit import fit
from pplatent._mcmc.sample import sample
from pplatent._model.building import build_model
from pplatent._model.series import TimeSeries
from pplatent._numerics.arrays import Floats
from pplatent._numerics.averaging import Vectors
from pplatent._pymc import bridge
from pplatent._series.forecasts import Future
from pplatent._series.queries import series_factories, series_subject
from pplatent._targets.reading import Reading, read_model


@dataclass(frozen=True)
class Refitter:
    model: pm.Model
    reading: Reading
    family: TimeSeries

    @classmethod
    def of(cls, model: pm.Model, verb: str) -> Self:
        reading = read_model(model)
        if reading is None or not isinstance(reading.family, TimeSeries):
            raise ValueError(f"`{verb}` needs a model of {series_factories()}.")
        priors = [model[name] for name in reading.users_priors]
        hyperparameters = {part.name for part in bridge.random_ancestors(priors)}
        if lost := [
            name for name in (*reading.added, *reading.derived) if name not in hyperparameters
        ]:
            raise ValueError(
                f"`{verb}` builds the model again on fewer steps, which would lose "
                f"{quoted(lost)}. Give it the factory's own model."
            )
        return cls(model, reading, reading.family)

    def _users_prior(self, name: str) -> Any:
        parameter, prior = self.family.parameters[name], self.model[name]
        if parameter.pattern is not None and (inner := parameter.pattern.unwrap(prior)) is not None:
            prior = inner
        copy = prior.owner.clone().outputs[prior.index]
        copy.name = None
        return copy

    def before(
        self, held_out: int, steps: int, rng: Generator, options: dict[str, Any]
    ) -> tuple[Future, Vectors, Floats]:
        """Sample without each series' last `held_out` steps.

        Returns the `steps` that follow, the draws, and what was observed in those steps.
        """
        family, ends = self.family, self.family.starts[1:]
        ahead = np.arange(ends[-1]) - np.repeat(ends, np.diff(family.starts)) + held_out
        priors = {name: self._users_prior(name) for name in self.reading.users_priors}
        model = build_model(family.afresh(ahead < 0), priors, rebuilt=self.model)
        model = pm.do(model, self.reading.fixed) if self.reading.fixed else model
        options = {"log_likelihood": False} | options | {"random_seed": int(rng.integers(2**32))}
        if model.free_RVs:
            result = sample(model, **options)
        else:
            result = fit(model, progressbar=False)
        past, parameters = series_subject(result, None, "forecast")
        wanted = (ahead >= 0) & (ahead < steps)
        exog = family.exog[wanted] if family.exog.size else None
        return Future.of(past, steps, exog), parameters, family.table.values[wanted]
