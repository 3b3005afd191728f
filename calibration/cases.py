"""A tiny problem for each family, the quantities that are ranked in it, and the samplers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from calibration.simulators import BinaryDecoder, Draws, Structural, StructuralParts
from tests.families.factor import measured
from tests.families.factor import oracle as factor
from tests.families.ica.oracle import Mixed
from tests.families.markov import oracle as markov
from tests.families.mixture import oracle as mixture
from tests.families.mixture.heavy_tailed import Truth
from tests.families.mixture.survey import Survey
from tests.families.statespace.generative import Normal, Scaled, Systems, Variances, full

LOG_LIKELIHOOD = "log-likelihood"
# The arguments of `sample`, with enough thinning for most of the cases. Warm-up is not thinned, and
# the independence sampler has no other time in which to learn its proposal.
SAMPLERS: dict[str, dict[str, Any]] = {
    "auto": {"method": "auto", "thin": 8},
    "gibbs": {"method": "gibbs", "thin": 30},
    "metropolis": {"method": "metropolis", "thin": 200},
    "independence": {"method": "metropolis", "proposal": "independence", "thin": 300, "tune": 2000},
    "langevin": {"method": "langevin", "thin": 60},
    "sir": {"method": "sir", "thin": 5},
    "nuts": {"method": "nuts", "thin": 5},
    "tempering": {"method": "tempering", "thin": 5},
    # These stop by their own diagnostics, and are ranked by evenly spaced draws.
    "auto, stopped": {"method": "auto", "thin": "auto", "chains": 2, "draws": 496},
    "gibbs, stopped": {"method": "gibbs", "thin": "auto", "chains": 2, "draws": 496},
}


@dataclass(frozen=True)
class Case:
    """`simulator` is as for Geweke's test, and has a `model(table)` whose priors are all fixed.

    `invariants` gives, for each draw, numbers that no alignment changes.
    """

    name: str
    simulator: Any
    invariants: Callable[[Draws], Draws]
    thin: dict[str, int] = field(default_factory=dict)
    density: str = "compiled family"

    def accepts(self, table: np.ndarray) -> bool:
        """A simulator of discrete columns says which tables its factory would take."""
        return not hasattr(self.simulator, "accepts") or bool(self.simulator.accepts(table))

    def quantities(self, draws: Draws, table: np.ndarray) -> Draws:
        return {LOG_LIKELIHOOD: self.simulator.log_likelihood(draws, table)} | self.invariants(
            draws
        )


def _gaps(rows: int, columns: int, *cells: tuple[int, int]) -> np.ndarray:
    missing = np.zeros((rows, columns), bool)
    for cell in cells:
        missing[cell] = True
    return missing


def _of_mixture(kind: str, draws: Draws) -> Draws:
    weights, means, matrices = draws["weights"], draws["means"], mixture.matrices(draws, kind)
    return {
        "largest weight": weights.max(axis=1),
        "overall mean": np.vecdot(weights, means[..., 0]),
        "separation": np.linalg.norm(means[:, 0] - means[:, 1], axis=1),
        "volume": np.linalg.slogdet(matrices).logabsdet.sum(axis=1),
        "variance of a sum": np.vecdot(weights, matrices.sum(axis=(2, 3))),
    }


def _of_student(draws: Draws) -> Draws:
    red = np.vecdot(draws["weights"], draws["probabilities"][..., 2])
    return _of_mixture("full", draws) | {"df": draws["df"], "share of a level": red}


def _of_survey(draws: Draws) -> Draws:
    """The classes are told apart by which spends more."""
    order = np.argsort(draws["rates"][..., 1], axis=1)[..., None]
    own = {name: np.take_along_axis(values, order, axis=1) for name, values in draws.items()}
    return {
        "Poisson rate": own["rates"][:, 0, 0],
        "negative binomial rate": own["rates"][:, 1, 1],
        "dispersion": own["dispersion"][:, 1, 0],
        "probability": own["probabilities"][:, 0, 0],
        "intercept": own["coefficients"][:, 0, 0],
        "slope": own["coefficients"][:, 0, 1],
    }


def _of_linear_map(name: str, draws: Draws) -> Draws:
    """For loadings or a mixing matrix, whose columns alignment may rotate, reorder or negate."""
    matrix = draws[name]
    sizes = np.linalg.svd(matrix, compute_uv=False)
    found = {
        "intercept": draws["intercept"][:, 0],
        "shared covariance": np.vecdot(matrix[:, 0], matrix[:, 1]),
        "largest singular value": sizes[:, 0],
        "least singular value": sizes[:, -1],
    }
    if "noise_variance" in draws:
        found["noise"] = draws["noise_variance"].reshape(len(matrix), -1).prod(axis=1)
    return found


def _of_ica(draws: Draws) -> Draws:
    """Only the sources' shapes tell of the angle between the columns."""
    first, second = (draws["mixing"] / np.linalg.norm(draws["mixing"], axis=1, keepdims=True)).T
    return _of_linear_map("mixing", draws) | {"angle": np.abs((first * second).sum(axis=0))}


def _of_structural(draws: Draws) -> Draws:
    variances = {f"{part}_variance" for part in ("level", "seasonal", "obs")}
    return {name: draws[name] for name in sorted(variances)} | {
        "coefficient": draws["coefficients"][:, 0]
    }


def _of_parts(draws: Draws) -> Draws:
    names = "cycle_period", "cycle_damping", "slope_damping", "ar", "ma", "coefficient_variance"
    return {name: draws[name].ravel() for name in names}


def _of_system(simulator: Systems, draws: Draws) -> Draws:
    invariants, system = simulator.invariants(draws), simulator.system(draws)
    return {
        "intercept": draws["intercept"][:, 0],
        "noise": np.linalg.det(system["obs_cov"]),
        "shocks": np.linalg.trace(invariants["shocks"]),
        "echo": invariants["echoes"][:, 0, 1],
        "sum of eigenvalues": invariants["trace"],
        "spectral radius": np.abs(np.linalg.eigvals(system["transition"])).max(axis=1),
    }


def _of_decoder(draws: Draws) -> Draws:
    return {
        "intercept": draws["intercept"][:, 0],
        "logit": BinaryDecoder.logits(draws)[:, 0, 1],
        "shared covariance": draws["loadings"][:, :2, 0].prod(axis=1),
        "size of the scores": np.square(draws["scores"]).sum(axis=(1, 2)),
        "size of the output weights": np.square(draws["output_weights"]).sum(axis=(1, 2)),
    }


def _ica(name: str, shapes: list[str], missing: np.ndarray, noise: bool) -> Case:
    thin = {"metropolis": 600, "independence": 1500, "langevin": 150, "sir": 15}
    return Case(name, Mixed(shapes, missing, noise), _of_ica, thin)


_FACTORS = Systems(
    2,
    3,
    [6],
    {
        "intercept": Normal((3,), 0.5),
        "loadings": Scaled((3, 2), 3.0, 0.6),
        "noise_variance": Variances(3, "diag", 4.0, 4.0),
        "transition": Normal((2, 2), sigma=0.4),
    },
    [(2, 1)],
)
_GENERAL = Systems(
    2,
    2,
    [4, 2],
    {
        "transition": Normal((2, 2), sigma=0.4),
        "emission": Normal((2, 2), sigma=0.6),
        "intercept": Normal((2,), 0.5),
        "state_cov": full(2, 4.0, 4.0),
        "obs_cov": full(2, 4.0, 4.0),
        "initial_mean": np.zeros(2),
        "initial_cov": np.eye(2),
    },
    [(2, 1)],
)

_BINARY = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1], [0, np.nan, 1], [1, 0, 0]])

_ALL = [
    *(
        Case(
            f"mixture-{kind}",
            mixture.Hierarchical(kind, _gaps(8, 2, (0, 1), (3, 0)), 2),
            partial(_of_mixture, kind),
        )
        for kind in mixture.KINDS
    ),
    Case("mixture-t-levels", Truth("full", _gaps(8, 4, (0, 1), (3, 2))), _of_student),
    Case(
        "mixture-counts-logit",
        Survey(_gaps(8, 3, (0, 1), (3, 0)), np.linspace(-1, 3, 8)),
        _of_survey,
    ),
    *(
        Case(
            kind,
            factor.Learned(kind, _gaps(9, 3, (0, 1), (3, 0)), nu=3.0, beta=1e-6),
            partial(_of_linear_map, "loadings"),
            {"metropolis": 600, "independence": 1500, "langevin": 200, "sir": 15},
        )
        for kind in factor.KINDS
    ),
    *(
        Case(name, replace(truth, has_default_forms=True), truth.invariants)
        for name, truth in measured.TRUTHS.items()
    ),
    *(
        Case(f"markov-{name}", markov.CASES[key], markov.CASES[key].invariants)
        for name, key in {"mixed": "levels and counts", "regression": "autoregression"}.items()
    ),
    _ica("ica", ["logistic"] * 2, _gaps(6, 2), noise=False),
    _ica("noisy_ica", ["flat_top", "bimodal"], _gaps(6, 3, (0, 1)), noise=True),
    Case("structural", Structural(12, [4]), _of_structural, {"gibbs": 200}),
    Case("structural-parts", StructuralParts(16, 4), _of_parts),
    Case("dynamic_factor", _FACTORS, partial(_of_system, _FACTORS)),
    Case("state_space", _GENERAL, partial(_of_system, _GENERAL)),
    Case("neural_latent", BinaryDecoder(_BINARY), _of_decoder, density="PyTensor"),
]
CASES = {case.name: case for case in _ALL}
