"""Which systems can be fitted, and by which means."""

from typing import Any

import numpy as np

from pplatent._arguments import quoted
from pplatent._blocks.priors.patterns import Covariance, correlated_blocks
from pplatent._data.series import about_exog
from pplatent._data.table import Table
from pplatent._families.statespace.lyapunov import stationary_cov
from pplatent._families.statespace.stability import spectral_radius
from pplatent._families.statespace.structure import MATRICES, Structure
from pplatent._numerics.arrays import Floats

MOST_STATES, MOST_CORRELATED_COLUMNS, MOST_FREE_TOGETHER = 500, 50, 2500
_NEARLY_SINGULAR = 1e-4


def check_size(n_states: int, remedy: str) -> None:
    if n_states > MOST_STATES:
        raise ValueError(
            f"The model would have {n_states:,} states, past the limit of {MOST_STATES}. {remedy}"
        )


def check_correlated_noise(n_columns: int) -> None:
    if n_columns > MOST_CORRELATED_COLUMNS:
        raise ValueError(
            f"Correlated observation noise is limited to {MOST_CORRELATED_COLUMNS} columns, and "
            f'the data has {n_columns:,}. Pass obs_cov="diag".'
        )


def check_model(structure: Structure, table: Table, exog: Floats, options: dict[str, Any]) -> None:
    matrices, size = structure.matrices, structure.n_states
    if structure.correlated:
        check_correlated_noise(len(table.columns))
    together = [
        matrices["transition"],
        matrices["observation"][: None if structure.correlated else 1],
    ]
    if (count := max(int(np.isnan(matrix).sum()) for matrix in together)) > MOST_FREE_TOGETHER:
        raise ValueError(
            f"One matrix has {count:,} entries to learn, past the limit of {MOST_FREE_TOGETHER:,}. "
            "Use fewer states, or fix some entries."
        )
    if structure.variables:
        wide = size - len(structure.stationary) if options["wide_start"] else 1
        least = (wide if len(table.columns) == 1 else 1) + exog.shape[1] + 2
        table.check_fittable(least, "learning this model", simpler="fix more of the model")
        if exog.size:
            with about_exog():
                known = Table(exog[table.informative], np.array(options["regressors"]))
                known.check_fittable(0, "")
    if options["explicit_latents"]:
        noisy = np.flatnonzero(np.diag(matrices["state_cov"]) != 0)
        needed = {
            "state_cov": matrices["state_cov"][np.ix_(noisy, noisy)],
            "obs_cov": matrices["obs_cov"],
        }
        for name, cov in (needed | {"initial_cov": example_start(structure)}).items():
            if singular_rows(cov).any():
                raise ValueError(
                    f"`{name}` is singular, so explicit states would have no density. Leave them "
                    "integrated out, and get their draws from `state_draws`."
                )


def singular_rows(noise: Floats) -> np.ndarray:
    """The responses whose fixed noise has no density. `noise` may be a diagonal (1, R)."""
    if len(noise) == 1:
        return noise[0] == 0
    singular = np.zeros(len(noise), bool)
    for rows in correlated_blocks(noise):
        block = noise[np.ix_(rows, rows)]
        if not np.isnan(block).any():
            sd = np.sqrt(np.diag(block))
            singular[rows] = not sd.all() or np.linalg.eigvalsh(block / np.outer(sd, sd))[0] < 1e-12
    return singular


def example_start(structure: Structure) -> Floats:
    """`initial_cov`, with a derived block filled in that is singular only if that always is."""
    cov = structure.matrices["initial_cov"].copy()
    if structure.derives_start:
        at, rng = structure.stationary_block, np.random.default_rng(0)
        transition, noise = (structure.matrices[name][at] for name in ("transition", "state_cov"))
        if not singular_rows(noise).any():
            cov[at] = np.eye(len(noise))
            return cov
        transition = np.where(np.isnan(transition), rng.normal(size=noise.shape), transition)
        transition /= max(1.01 * spectral_radius(transition), 1)
        noise = Covariance(noise).completed(np.ones(len(noise)))
        cov[at] = stationary_cov(transition, noise)
    return cov


def _why_not_conjugate(structure: Structure) -> str | None:
    """Why some parameter has no update given a path of the states, if one has none."""
    if names := [name for name, part in structure.variables.items() if not part.is_regressed]:
        return f"there is no conjugate update for {quoted(names)}"
    for mean, noise in zip(MATRICES[::2], MATRICES[1::2], strict=True):
        learned = np.isnan(structure.matrices[mean]).any(axis=1)
        if learned.any() and singular_rows(structure.varying(noise))[learned].any():
            return f"a path would pin down the coefficients to which `{noise}` gives no noise"
        if not all(pattern.is_regular for pattern in _covariances(structure, noise)):
            return f"`{noise}` mixes fixed and learned entries within a correlated block"
    return None


def why_no_sweep(structure: Structure, counts: tuple[float, float, float]) -> str | None:
    """`counts` are how many first states, later states and observed steps there are."""
    if reason := _why_not_conjugate(structure):
        return reason
    for noise, count in zip(MATRICES[1::2], counts, strict=True):
        for pattern in _covariances(structure, noise):
            if any(len(block) > max(count, 1) for block in pattern.blocks):
                return f"`{noise}` has more rows than there are draws of its noise"
    return None


def is_spike(structure: Structure, table: Table, units: Floats, parameters: Floats) -> bool:
    """Whether learned noise is all but singular, on columns seldom observed together.

    So few rows can be fitted without error, by parameters that take up almost no volume.
    """
    for pattern in _covariances(structure, "obs_cov"):
        cov = structure.layout.split(parameters)["obs_cov"] / np.outer(units, units)
        for rows in pattern.blocks:
            together = np.isfinite(table.values[:, rows]).all(axis=1).sum()
            singular = np.linalg.eigvalsh(cov[np.ix_(rows, rows)])[0] < _NEARLY_SINGULAR
            if len(rows) > 1 and singular and together <= np.isnan(structure.template).sum():
                return True
    return False


def _covariances(structure: Structure, noise: str) -> list[Covariance]:
    parts = structure.variables.values()
    return [Covariance(p.pattern) for p in parts if p.matrix == noise and p.kind == "covariance"]
