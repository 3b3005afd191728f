"""What the neural latent model is: its variables, priors, likelihood and symmetry."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray

from pplatent._arguments import Seed, within_memory
from pplatent._blocks.parameter import Hyperparameters, Parameter
from pplatent._blocks.transforms.entrywise import LogVariance, Standardised
from pplatent._data.lattices import Lattice
from pplatent._data.mixed import Levels, checked_codes, read_new_mixed
from pplatent._data.table import COMPONENT, FEATURE, OBS, Table
from pplatent._families.neural.alignment import LatentRotations
from pplatent._families.neural.distribution import DecodedRV
from pplatent._families.neural.encoder import ENCODER, Encoder, encoder_shapes
from pplatent._families.neural.network import NOISE, Network
from pplatent._families.neural.scales import Scales
from pplatent._model.amortised import AmortisedFamily
from pplatent._model.capabilities import Degenerate, Estimated
from pplatent._model.family import OBSERVED, GraphReading
from pplatent._model.symmetry import SIGN, Symmetric, Symmetry
from pplatent._numerics.arrays import Bools, Floats
from pplatent._numerics.layout import Layout
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor

SCORES, OUTPUT, GAUSSIAN = "scores", "output", "gaussian"


class NeuralDefinition(AmortisedFamily, Symmetric, Estimated, Degenerate):
    name = "neural_latent"
    latent_name = SCORES
    latent_dims = (OBS, COMPONENT)
    encoder: Encoder | None = None
    seed = 0

    @cached_property
    def network(self) -> Network:
        return Network.of(self.options)

    @cached_property
    def scales(self) -> Scales:
        return Scales.of(self.network, self.table)

    @property
    def lattice(self) -> Lattice:
        return Lattice(*np.array([self.options["origins"], self.options["steps"]], np.float64))

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.network.shapes)

    @cached_property
    def output_labels(self) -> NDArray[Any]:
        network, columns = self.network, self.table.columns
        if network.n_single == len(columns):
            return columns[network.order]
        return np.array(
            [
                f"{columns[d]}={self.options['levels'][d][level]}"
                if network.sizes[d] > 2
                else str(columns[d])
                for d, level in zip(network.order[network.owners], network.levels, strict=True)
            ]
        )

    def with_table(self, table: Table) -> Self:
        family = super().with_table(table)
        family.encoder, family.seed = self.encoder, self.seed
        return family

    def reseed(self, random_seed: Seed) -> None:
        if random_seed is not None:
            self.seed = int(np.random.default_rng(random_seed).integers(2**62))

    @property
    def levels(self) -> Levels:
        return list(self.options["levels"])

    @property
    def is_discrete(self) -> Bools:
        return np.array(self.network.sizes) > 0

    def with_data(self, data: Any) -> Self:
        return self.with_table(read_new_mixed(data, self.table.columns, self.options["levels"]))

    def informed_by(self, group: Callable[[str], xr.Dataset]) -> Self:
        if arrays := {str(name): array.values for name, array in group(ENCODER).items()}:
            count = self.network.count
            turn = np.asarray(group("alignment").get("rotation", np.eye(count)))
            self.encoder = Encoder(self.network, arrays, np.reshape(turn, (count, count)))
        return self

    @classmethod
    def read(cls, observed: Tensor, data: Floats) -> GraphReading | None:
        op = observed.owner.op
        if not isinstance(op, DecodedRV):
            return None
        scores, *given = bridge.distribution_parameters(observed)
        if not bridge.is_standard_normal(scores):
            return None
        inputs = dict(zip(Network.of(op.options).shapes, given, strict=True))
        return GraphReading(inputs, op.options, None, scores)

    def check(self) -> None:
        network, table = self.network, self.table
        count, most = network.count, network.n_outputs - (not network.hidden)
        if count > most:
            raise ValueError(
                f"`n_components` must be at most {most} for these columns, not {count}. Lower it, "
                "or add columns."
            )
        weights = self.layout.size + Layout(encoder_shapes(network)).size
        within_memory(f"Training {weights:,} weights", 16 * weights, "Narrow the `hidden` layers.")
        within_memory(
            f"{len(table.values):,} rows of {network.n_outputs:,} outputs",
            6 * len(table.values) * network.n_outputs,
            "Merge rare categories, or use fewer rows.",
        )
        purpose = f"a model with n_components={count}"
        checked_codes(table, np.array(network.sizes)).check_fittable(
            count + 2, purpose, network.isotropic
        )
        if network.n_gaussian and not self.scales.unit[0] > 0:
            raise ValueError("Every Gaussian column is constant. Drop them.")

    def observe(self, model: pm.Model, parameters: dict[str, Tensor], data: Tensor) -> None:
        shape = len(self.table.values), self.network.count
        scores = pm.Normal(SCORES, shape=shape, dims=self.latent_dims)
        rows = DecodedRV.rv_op(scores, *parameters.values(), options=self.options)
        bridge.register(model, OBSERVED, rows, (OBS, FEATURE), None, observed=data)

    @property
    def coords(self) -> dict[str, NDArray[Any]]:
        network, columns = self.network, self.table.columns
        coords = super().coords | {OUTPUT: self.output_labels}
        coords |= {f"hidden_{i}": np.arange(width) for i, width in enumerate(network.hidden, 1)}
        if network.n_gaussian and not network.isotropic:
            coords[GAUSSIAN] = columns[network.order[: network.n_gaussian]]
        return coords

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        network, scales, before = self.network, self.scales, COMPONENT
        dims: dict[str, tuple[str, ...]] = {"intercept": (OUTPUT,), "loadings": (OUTPUT, COMPONENT)}
        for layer in range(1, len(network.hidden) + 1):
            own = f"hidden_{layer}"
            dims |= {f"weights_{layer}": (own, before), f"biases_{layer}": (own,)}
            before = own
        dims |= {
            "output_weights": (OUTPUT, before),
            NOISE: () if network.isotropic else (GAUSSIAN,),
        }
        found = {}
        for name, shape in network.shapes.items():
            kind, transform = pm.Normal, Standardised(scales.unit_of(name), scales.centre_of(name))
            if name == NOISE:
                kind, transform = pm.InverseGamma, LogVariance(scales.noise_unit)
            found[name] = Parameter(dims[name], shape, kind, transform)
        return found

    @property
    def n_parameters(self) -> int:
        return self.layout.size - self.network.count * (self.network.count - 1) // 2

    @cached_property
    def default_prior(self) -> Hyperparameters:
        return self.scales.default_prior()

    @property
    def symmetry(self) -> LatentRotations:
        network, unit = self.network, self.scales.unit
        isotropic = network.isotropic and network.n_gaussian == network.n_outputs
        rotation = self.options["rotation"]
        return LatentRotations(network.count, unit, isotropic, rotation, True, network=network)

    @property
    def default_rotation(self) -> str:
        return "principal" if self.options["hidden"] else "varimax"

    def prior_respects(self, symmetry: Symmetry) -> bool:
        turned = [self.prior[name] for name in ("loadings", "weights_1") if name in self.parameters]
        alike = all((prior["sigma"] == prior["sigma"][:, :1]).all() for prior in turned)
        return not any(prior["mu"].any() for prior in turned) and (alike or symmetry.extent == SIGN)
