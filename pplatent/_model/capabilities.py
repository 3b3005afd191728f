"""What a family may offer beyond its likelihood. It takes a capability as a further base class.

Each capability's own methods are those of a family that lacks it, so `Sparse.of(family).is_sparse`
can be asked of any family. `Symmetric` has a file of its own, and so do `TimeSeries` and `Summed`,
which have no stand-in.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._arguments import Seed
from pplatent._findings import Finding
from pplatent._model.family import Family, LatentPosterior
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.layout import Layout
from pplatent._numerics.overrelaxation import Overrelaxation

if TYPE_CHECKING:
    from pplatent._model.variational import Approximation


class Capability:
    @classmethod
    def of(cls, family: object) -> Self:
        """The family, or a stand-in if it lacks this capability."""
        return family if isinstance(family, cls) else cls()


class AutoMove(Enum):
    """What the default sampler should run, which follows from how well a family's sweeps mix."""

    SWEEPS = auto()  # and Hamiltonian moves, if warm-up finds the sweeps slow
    MARGINAL = auto()  # moves on the marginal likelihood, and sweeps only if there is no sound mode
    HAMILTONIAN_WITH_SWEEPS = auto()  # for a funnel, which only the sweeps cross
    HAMILTONIAN = auto()  # in coordinates of about one standard error


@dataclass(frozen=True)
class SweepTraits:
    """What the samplers must know of a family's sweeps, on its present data and priors.

    why_unavailable       why they would not be exact, if they would not
    kind                  what results call their updates
    returns_likelihood    whether a sweep returns the new log-likelihood, or else any finite number
    overrelaxes_latents   whether over-relaxation applies to the latents too
    switches_labels       whether warm-up should judge their mixing after alignment
    cost                  a sweep's multiplications, if far fewer than the likelihood's. The default
                          sampler then runs sweeps alone, and what they return may be an estimate.
    """

    why_unavailable: str | None = None
    auto_move: AutoMove = AutoMove.SWEEPS
    kind: str = "conjugate"
    returns_likelihood: bool = False
    overrelaxes_latents: bool = False
    cost: float | None = None
    switches_labels: bool = False


class Sweeping(Capability):
    """A family with a Gibbs sweep: latents given the parameters, and those given the latents."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.sweep is not Sweeping.sweep and cls.sweep_traits is Sweeping.sweep_traits:
            raise TypeError(f"{cls.__name__} needs `sweep_traits`, or its `sweep` would never run.")

    @property
    def sweep_traits(self) -> SweepTraits:
        return SweepTraits("the family has no conjugate updates", AutoMove.HAMILTONIAN)

    def sweep(self, names: Collection[str], update: Overrelaxation) -> Transition:
        """A move of the parameter vector that changes the named parameters."""
        raise NotImplementedError

    def split_and_merge(
        self, names: Collection[str], users_prior: Function | None = None
    ) -> Transition | None:
        """A dearer move of the named parameters that goes where sweeps seldom do, if there is one.

        Given the whole log prior of the parameter vector, it may move others too. What it returns
        means nothing.
        """
        return None

    def has_long_tail(self, variances: dict[str, Floats]) -> bool:
        """Whether a Gaussian at the mode, with these unconstrained variances, would miss a tail."""
        return False

    def draw_explicit_latents(self, parameters: Vectors, rng: Generator) -> NDArray[Any]:
        """If they may be explicit: the latents given each of the parameter vectors (S, P)."""
        raise NotImplementedError


class TemperedSweeps(Capability):
    """A family with no search for modes, whose sweeps hold at any power of the likelihood."""

    @property
    def tempered_cost(self) -> float | None:
        """Roughly, the multiplications in one sweep; None if this model has none worth running."""
        return None

    def tempered(self, layout: Layout, power: float) -> tuple[Transition, Function]:
        """A move of the model's position, and the log of the density prior * likelihood^power.

        The move returns that density.
        """
        raise NotImplementedError


class Vectorised(Capability):
    """A family whose likelihood costs far less for each of many parameter vectors than for one."""

    def likelihood_in_lanes(self) -> Function | None:
        """`LANES` parameter vectors, end to end -> their log-likelihoods."""
        return None


class MeanField(Capability):
    """A family with coordinate-ascent updates. Variational Bayes fits any other with a Gaussian."""

    def approximation(self) -> "Approximation | None":
        return None

    @property
    def needs_mean_field(self) -> bool:
        """Whether `fit` should use those updates even where one Gaussian could serve."""
        return True

    def mean_field_findings(self, parameters: Vectors) -> list[Finding] | None:
        """Findings to take the usual ones' place, where those would trust the draws' spread."""
        return None


class Sparse(Capability):
    """A family whose prior can switch spare components off."""

    @property
    def is_sparse(self) -> bool:
        """Whether this prior does. Modes then say little about mass."""
        return False

    def effective_sizes(self, parameters: Floats) -> Ints:
        """How many components each of the parameter vectors (S, P) has in use."""
        raise ValueError(
            "Only mixtures and factor models switch components off. For this model, compare sizes "
            "with `select`."
        )


class Estimated(Capability):
    """A family whose rows' densities may be Monte Carlo estimates."""

    # What to use, beside sweeps, for want of an exact likelihood.
    other_remedies: ClassVar[str] = 'fit(model, "vb"), or a smaller `n_components`'

    @property
    def why_estimated(self) -> str | None:
        """None if `likelihood` is exact. Sweeps are exact in either case."""
        return None

    @property
    def row_density_cost(self) -> float:
        """The multiplications in all rows' densities at one draw, if those take integration."""
        return 0.0

    def is_rough_at(self, parameters: Floats) -> bool:
        """Whether a likelihood that is integrated numerically may be too far out there to use."""
        return False

    def integration_findings(self, parameters: Vectors, is_relied_on: bool) -> list[Finding]:
        """How far out it is at the draws (S, P), which rest on it unless sweeps alone made them."""
        return []

    def partly_collapsed(self) -> tuple[Transition, Function]:
        """A whole sweep, and a likelihood that is exact given the discrete latents it drew."""
        raise NotImplementedError

    def row_log_density_error(self, parameters: Vectors) -> Floats | None:
        """The standard error (N) of `row_log_densities`, if they are estimates."""
        return None

    def reseed(self, random_seed: Seed) -> None:
        """Take the queries' random numbers from this seed."""


class Degenerate(Capability):
    """A family whose density can shrink onto some of the data, and so grow without bound."""

    # Why every start of EM may collapse, and what to do.
    collapse: ClassVar[str] = 'the likelihood has no maximum. Use fit(model, "map") or `sample`'

    @property
    def has_one_scale(self) -> bool:
        """Whether one variance serves all columns."""
        return False

    def light_tailed_columns(self) -> Ints | None:
        """Those in which one wild cell can spoil the fit; None for all."""
        return None

    def student_columns(self) -> Ints:
        """Those with Student's t, which only a gross error can spoil."""
        return np.arange(0)

    def least_sd(self, parameters: Floats) -> Floats | float:
        """For each column, a width that the density is known to be no narrower than."""
        return 0.0

    def check_posterior(self) -> None:
        """Refuse to sample, if the data leave the posterior improper under these priors."""

    def collapsed_columns(self, points: Iterable[Floats]) -> Ints:
        """The columns onto whose ties the density has shrunk, at points where climbs collapsed."""
        return np.arange(0)

    def is_spike(self, parameters: Floats) -> bool:
        """Whether a climb that ended here had found an unbounded density with little mass."""
        return False


class ExactLatents(Capability):
    """A family whose latents have a posterior in closed form, for `elbo` and `e_step`."""

    def latent_posterior(self) -> Callable[..., LatentPosterior]:
        """It takes the parameters by name, in the right shapes but otherwise unchecked."""
        raise ValueError(
            "`elbo` and `e_step` serve `gaussian_mixture`, `ppca` and `factor_analysis`, not this "
            "model. Use `latents` for its latent variables."
        )


class Classifying(Capability):
    """A family whose latent variable is each row's class."""

    def label_entropy(self, parameters: Vectors) -> float:
        """The entropy of the rows' memberships, summed with their weights."""
        raise NotImplementedError


class Tails(Capability):
    """What a family knows of how surprising its rows are. `outliers` simulates the rest.

    Only independent rows can be simulated, so a `TimeSeries` must give the first two.
    """

    def log_tails(self, parameters: Floats) -> Floats | None:
        """(S, N): log P(a row with these cells observed has no higher density), under each vector.

        For a step of a series that is given the other steps. NaN leaves a row unjudged.
        """
        return None

    def cell_surprises(self, parameters: Floats) -> Floats | None:
        """(N, D): log p(likeliest value | rest) - log p(cell | rest), over the vectors (S, P).

        For a Gaussian that is z^2 / 2. What stands in the missing cells is ignored.
        """
        return None

    def tail_rates(self, parameters: Floats) -> Floats | float:
        """(N): r in P(log p(row) < -t) ~ exp(-r t), which is below 1 only for power-law tails."""
        return 1.0

    @property
    def row_cost(self) -> float:
        """The multiplications in one row's density, if far more than there are parameters."""
        return 0.0


class Separable(Capability):
    """A family whose rows are sums of parts."""

    def without_components(self, exclude: Any) -> Family:
        """The family whose denoised predictions leave out the components that a user names."""
        raise ValueError("`exclude` leaves out sources of `ica`, and this model has none.")
