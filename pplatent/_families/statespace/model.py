"""The factories for the general state-space model and for dynamic factors."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pymc as pm

from pplatent._arguments import one_of, quoted, whole_number
from pplatent._data.panels import constants_of, options_of
from pplatent._data.reading import plain_labels
from pplatent._data.series import read_panel
from pplatent._data.series_forms import with_form
from pplatent._families.statespace import matrices
from pplatent._families.statespace.checks import check_size
from pplatent._families.statespace.dynamic_factor import DynamicFactorFamily
from pplatent._families.statespace.general import PATTERN, GeneralFamily
from pplatent._families.statespace.labelled import by_label
from pplatent._families.statespace.quarterly import read_quarterly
from pplatent._families.statespace.stability import stationary_states
from pplatent._families.statespace.varying import is_varying, read_varying
from pplatent._model.building import build_model


def state_space(
    data: Any,
    n_states: int | None = None,
    transition: Any = None,
    emission: Any = None,
    state_cov: Any = None,
    obs_cov: Any = None,
    initial_mean: Any = None,
    initial_cov: Any = None,
    intercept: Any = None,
    *,
    exog: Any = None,
    state_names: Sequence[str] | None = None,
    priors: Mapping[str, Any] | None = None,
    explicit_latents: bool = False,
) -> pm.Model:
    """Make a PyMC model of series that are driven by hidden linear-Gaussian states.

    ``z[0] ~ N(initial_mean, initial_cov)``, ``z[t] = transition @ z[t-1] + N(0, state_cov)`` and
    ``x[t] = emission @ z[t] + intercept + coefficients @ exog[t] + N(0, obs_cov)``.

    An array fixes a matrix, apart from its NaN entries, which are learned. An omitted matrix is
    learned whole. Labelled matrices are matched to the columns and to `state_names` by label.

    Parameters
    ----------
    data
        A table with a row for each step, or a list of them for independent series that share the
        parameters. Missing cells are integrated out. A dated index is put in order, and skipped
        dates become missing steps. If the index is not dated, a column of dates takes its place.
    n_states
        S, if no given matrix shows it.
    transition, emission
        (S, S) and (D, S). A number stands for that multiple of the identity. An emission that
        changes with time is (T, D, S), in the order of the data's rows, or a list of those.
    state_cov, obs_cov
        (S, S) and (D, D), or their diagonals; they may be singular. Or the form to learn: "full",
        "diag" or "spherical". With diagonal `obs_cov` the cost is linear in D.
    initial_mean, initial_cov
        If omitted, stationary states start from their stationary distribution, and the others from
        a wide one that is scaled to the data. Without `initial_cov`, learned entries of a partly
        fixed `transition` keep their block stationary; a wholly learned one may explode.
    intercept
        (D). If omitted it is zero when `emission` is given, and learned otherwise.
    exog
        A table of known regressors, or a list with one for each series.
    state_names
        Labels for the dimension `state`.
    priors
        Unnamed distributions for single entries, in the data's units, by variable. For a covariance
        it is that of the variances. Normal, and Gamma for variances, keep the compiled sampler.
    explicit_latents
        Keep the path as the variable "states", instead of integrating it out.

    Returns
    -------
    pymc.Model
        With a free variable for each matrix that has something to learn, and the observed "x".

    Notes
    -----
    A block is a set of states that all drive each other. A fixed block starts stationary if its
    eigenvalues are at most 0.999 in size. The start is wide for a block with a fixed unit root or
    one that cannot be stable, for states that no noise reaches or that a wide state drives, and for
    all states if `transition` is learned whole. Its sd is 1,000 times the state's unit, about the
    state that best matches the columns' means. It is 5 units for a state that is seen only through
    a learned entry, if that is a lag or the whole `intercept` is learned. For comparing models,
    your own `initial_cov` counts as wide past 10 units.

    Alignment scales learned states by their noise, and then rotates, reorders or reflects them as
    far as the fixed entries allow. Each draw then has its own `initial_mean` and `initial_cov`,
    which `pm.sample_posterior_predictive` reads. Give unaligned draws to
    `pm.compute_log_likelihood`, and to a model made by `copy` or `pm.observe`.

    A changing emission must have its NaN entries in the same places in every row. Its regressors
    have names like "emission[a, 0]". `explicit_latents` needs non-singular `obs_cov` and
    `initial_cov`.
    """
    if isinstance(state_names, str):
        raise TypeError(f"`state_names` must be a list of labels, such as [{state_names!r}].")
    names = None if state_names is None else plain_labels(state_names).tolist()
    panel, drivers = with_form(read_panel(data, exog), data), list[list[int]]()
    if is_varying(emission):
        panel, emission, drivers = read_varying(emission, data, panel, names)
    options = options_of(panel, explicit_latents) | ({"drivers": drivers} if drivers else {})
    arguments = {
        "transition": transition,
        "emission": emission,
        "state_cov": state_cov,
        "obs_cov": obs_cov,
        "initial_mean": initial_mean,
        "initial_cov": initial_cov,
        "intercept": 0.0 if intercept is None and emission is not None else intercept,
    }
    forms, given, columns = {}, {}, panel.table.columns
    for name, value in by_label(arguments, columns, names).items():
        if isinstance(value, str) and name.endswith("_cov"):
            forms[name] = one_of(name, value, matrices.FORMS)
        elif value is not None:
            given[name] = matrices.as_numbers(name, value)
    size = _count_states(n_states, matrices.count_states(given, len(columns)), names)
    constants = constants_of(panel, options)
    constants |= {"initial_mean": np.zeros(size), "initial_cov": np.eye(size)}
    shapes = matrices.shapes(size, len(columns))
    for name in [*given, *forms]:
        constants.pop(name, None)
    for name, value in given.items():
        array = matrices.shaped(name, value, shapes[name])
        constants[name + PATTERN * bool(np.isnan(array).any())] = array
    options |= {"wide_start": False, "stationary_states": []}
    options |= {"n_states": size, "forms": forms, "state_names": names}
    if initial_cov is None:
        system = GeneralFamily(panel.table, options, None, constants).structure.matrices
        stationary = stationary_states(system["transition"], system["state_cov"])
        options |= {"wide_start": len(stationary) < size, "stationary_states": stationary}
    family = GeneralFamily(panel.table, options, None, constants)
    return build_model(family.started(initial_mean is None, initial_cov is None), priors)


def _count_states(stated: Any, shown: int | None, names: list[Any] | None) -> int:
    if stated is None and shown is None and names is None:
        raise ValueError("Give `n_states`, or a matrix such as `transition` whose shape shows it.")
    size = whole_number("n_states", (len(names) if names else shown) if stated is None else stated)
    if names is not None and not len(set(names)) == len(names) == size:
        raise ValueError(f"`state_names` must be {size} distinct labels, not {quoted(names)}.")
    check_size(size, "Use fewer.")
    return size


def dynamic_factor(
    data: Any,
    n_components: int,
    rotation: Literal["varimax", "principal"] = "varimax",
    *,
    exog: Any = None,
    quarterly: Sequence[Any] | Mapping[Any, str] = (),
    priors: Mapping[str, Any] | None = None,
    explicit_latents: bool = False,
) -> pm.Model:
    """Make a PyMC model of columns that share K stationary factors.

    ``x[t] = intercept + loadings @ z[t] + noise``, with ``z[t] = transition @ z[t-1] + N(0, I)``.
    The transition's eigenvalues lie inside the unit circle, and z[0] has the stationary
    distribution.

    Parameters
    ----------
    data, exog, explicit_latents
        As for `state_space`.
    n_components
        The number of factors, K. They lie along the dimension `state`.
    rotation
        How results are oriented, which does not change the fit.
    quarterly
        In a monthly table, the columns that hold a flow's growth over a quarter, such as GDP's, in
        the quarter's last month. They see the latest five months' factors, with the weights
        (1, 2, 3, 2, 1) / 3. A dict may say "growth", or "level" for the sum of three months.
    priors
        Unnamed distributions, in the data's units, by variable. Normal, and Gamma for the noise,
        keep the compiled sampler. The transition's is cut off where it is not stationary.

    Returns
    -------
    pymc.Model
        With the free variables "intercept" (D), "loadings" (D, K), "noise_variance" (D) and
        "transition" (K, K), and the observed variable "x".
    """
    count, panel = (
        whole_number("n_components", n_components),
        with_form(read_panel(data, exog), data),
    )
    if count > len(panel.table.columns):
        raise ValueError(
            f"`n_components` must be at most the number of columns, {len(panel.table.columns)}, "
            f"not {count}. For more states than columns, use `state_space`."
        )
    check_size(count, "Lower `n_components`.")
    options = options_of(panel, explicit_latents) | {"wide_start": False, "n_components": count}
    options["rotation"] = one_of("rotation", rotation, ("varimax", "principal"))
    if aggregated := read_quarterly(quarterly, panel):
        options["quarterly"] = aggregated
        check_size(5 * count, "Lower `n_components`.")
        if explicit_latents:
            raise ValueError(
                "`explicit_latents` is not possible with `quarterly`. Leave the factors integrated "
                "out, and get their draws from `state_draws`."
            )
    family = DynamicFactorFamily(panel.table, options, None, constants_of(panel, options))
    return build_model(family, priors)
