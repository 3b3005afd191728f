"""The general model, in which any matrix is fixed, learned or partly fixed."""

from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from pplatent._data.table import FEATURE, REGRESSOR
from pplatent._families.statespace.checks import check_correlated_noise
from pplatent._families.statespace.family import StateSpaceFamily
from pplatent._families.statespace.recipes import DirectRecipe
from pplatent._families.statespace.structure import STATE, STATE_DIMS, Structure, Variable
from pplatent._model.family import GraphReading
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

DIMS = {
    "transition": STATE_DIMS,
    "emission": (FEATURE, STATE),
    "intercept": (FEATURE,),
    "coefficients": (FEATURE, REGRESSOR),
    "state_cov": STATE_DIMS,
    "obs_cov": (FEATURE, FEATURE + "_"),
    "initial_mean": (STATE,),
    "initial_cov": STATE_DIMS,
}
PATTERN = "_pattern"


class GeneralFamily(StateSpaceFamily):
    """A fixed matrix is a constant under its name, and a partly fixed one under name_pattern.

    Any other is learned, a covariance in the form that `options["forms"]` gives. The constant
    `initial_cov` has NaN where it is a stationary covariance that the parameters decide.
    """

    name = "state_space"
    parts_name = "states"
    constant_dims: ClassVar[dict[str, tuple[str, ...]]] = StateSpaceFamily.constant_dims | {
        name + suffix: dims for name, dims in DIMS.items() for suffix in ("", PATTERN)
    }

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        """In a `StateSpace` written by hand, a matrix that varies counts as wholly free."""
        if not isinstance(recipe := getattr(observed.owner.op, "recipe", None), DirectRecipe):
            return super().read(observed, data)
        terms = recipe.terms(*bridge.distribution_parameters(observed))
        if terms.offsets.ndim > 1:
            return None
        given = {name: getattr(terms, name) for name in DIMS if hasattr(terms, name)}
        noise = terms.obs_cov if terms.correlated else bridge.without_leading_axes(terms.obs_cov)
        given["obs_cov"] = noise if terms.correlated or noise.ndim == 1 else noise[0]
        given["intercept"] = terms.offsets
        inputs, constants = {}, {"lengths": np.diff(recipe.starts).astype(np.float64)}
        for name, variable in given.items():
            if (value := bridge.constant_value(variable)) is None:
                inputs[name] = variable
            elif name == "intercept":
                constants[name] = value * np.ones(data.shape[1])
            else:
                constants[name] = np.diag(value) if value.ndim < len(DIMS[name]) else value.copy()
        options = {"n_states": bridge.shape_of(terms.transition)[0], "state_names": None}
        forms = {"obs_cov": "diag"} if "obs_cov" in inputs and not terms.correlated else {}
        own = {"forms": forms, "wide_start": False, "stationary_states": []}
        return GraphReading(inputs, options | own, None, None, constants)

    @cached_property
    def structure(self) -> Structure:
        size, columns, regressors = (
            self.options["n_states"],
            len(self.table.columns),
            len(self.fixed_regressors),
        )
        lengths = {STATE: size, FEATURE: columns, REGRESSOR: regressors}
        forms, given = self.options["forms"], {}
        for name, dims in DIMS.items():
            shape = tuple(lengths[dim.rstrip("_")] for dim in dims)
            if forms.get(name) in ("diag", "spherical"):
                given[name] = np.full(shape[0], np.nan)
            else:
                pattern = self.constants.get(name, self.constants.get(name + PATTERN))
                if name == "obs_cov" and pattern is None:
                    check_correlated_noise(columns)
                given[name] = np.full(shape, np.nan) if pattern is None else pattern
        if stationary := tuple(self.options["stationary_states"]):
            given["initial_cov"] = np.nan_to_num(given["initial_cov"])
        noise = given["obs_cov"]
        correlated = noise.ndim == 2 and np.triu(noise, 1).any()
        matrices = {
            n: np.diag(given[n]) if given[n].ndim == 1 else given[n]
            for n in ("initial_cov", "state_cov")
        }
        matrices |= {
            "initial_mean": given["initial_mean"][:, None],
            "transition": given["transition"],
            "observation": np.c_[
                given["emission"],
                given["intercept"],
                given["coefficients"],
                np.zeros((columns, len(self.drivers))),
            ],
            "obs_cov": noise
            if correlated
            else (noise if noise.ndim == 1 else np.diag(noise))[None],
        }
        slots = {name: np.arange(m.size).reshape(m.shape) for name, m in matrices.items()}
        split = np.split(slots["observation"], [size, size + 1, size + 1 + regressors], axis=1)[:3]
        slots |= dict(zip(("emission", "intercept", "coefficients"), split, strict=True))
        variables = {}
        for name, pattern in given.items():
            if not np.isnan(pattern).any():
                continue
            dims, matrix, at = DIMS[name], name if name in matrices else "observation", slots[name]
            if not name.endswith("_cov"):
                variables[name] = Variable.at(name, "coefficients", dims, pattern, matrix, at)
            elif pattern.ndim == 1:
                shared = forms[name] == "spherical"
                axes, entries = ((), np.array(np.nan)) if shared else (dims[:1], pattern)
                at = at[0] if len(at) == 1 else np.diag(at)
                variables[name] = Variable.at(name, "variances", axes, entries, matrix, at)
            else:
                sources = (
                    np.arange(pattern.size) if at.size == pattern.size else at[0] * (columns + 1)
                )
                variables[name] = Variable(
                    name, "covariance", dims, pattern, matrix, at.ravel(), sources
                )
        return self.with_drivers(Structure(matrices, variables, stationary))

    def started(self, mean: bool, cov: bool) -> Self:
        """With those parts of the initial state at the defaults that suit its table."""
        self.check()
        start = {"initial_mean": self.scales.resting_state} if mean else {}
        return self.on(
            self.table, start | ({"initial_cov": self.scales.default_cov} if cov else {})
        )

    def afresh(self, steps: NDArray[np.bool_]) -> Self:
        mean = self.constants.get("initial_mean")
        is_default = mean is not None and np.array_equal(mean, self.scales.resting_state)
        return super().afresh(steps).started(is_default, self.options["wide_start"])
