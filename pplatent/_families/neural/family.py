"""The neural latent model's training and queries."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.random import Generator
from numpy.typing import NDArray

from pplatent._data.lattices import Dequantized
from pplatent._data.mixed import as_categories, labelled, level_moments
from pplatent._data.table import FEATURE, OBS, Table
from pplatent._families.neural import findings
from pplatent._families.neural.definition import SCORES, NeuralDefinition
from pplatent._families.neural.encoder import encode, features
from pplatent._families.neural.gibbs import DecoderSweep, sweep_cost
from pplatent._families.neural.network import NOISE, Weights
from pplatent._families.neural.queries import (
    MOST_DRAWS,
    Queries,
    by_feature,
    discrete_summary,
    in_doubt,
    level_probabilities,
    on_scale_of,
)
from pplatent._families.neural.start import Starts
from pplatent._families.neural.training import Training
from pplatent._findings import Finding, note, warn
from pplatent._model.amortised import Trained, TrainingOptions
from pplatent._model.capabilities import Tails, TemperedSweeps
from pplatent._model.family import SUMMARY, Estimator, Family, MainTable
from pplatent._numerics.arrays import Floats, Ints
from pplatent._numerics.averaging import Vectors, batches, evenly_thinned
from pplatent._numerics.callbacks import Function, Transition
from pplatent._numerics.layout import Layout
from pplatent._numerics.tails import MOST_PARETO_K
from pplatent._progress import Progress

_SAMPLES_FOR_DENSITY, _SAMPLES_IN_DOUBT, _SAMPLES_FOR_LIKELIHOOD = 1024, 16_384, 128
_DRAWS_EXAMINED = 5
# In multiplications: NumPy's passes over one unit's value at one sample.
_COST_OF_A_UNIT = 100
# Past this, a ladder of sweeps could not warm up within the budget of a run.
_DEAREST_SWEEP = 3e5


class NeuralFamily(NeuralDefinition, TemperedSweeps, Tails):
    # Inference

    @property
    def tempered_cost(self) -> float | None:
        network = self.network
        if len(network.hidden) != 1 or network.n_gaussian < network.n_outputs:
            return None
        cost = sweep_cost(len(self.table.values), network)
        return cost if cost <= _DEAREST_SWEEP else None

    def tempered(self, layout: Layout, power: float) -> tuple[Transition, Function]:
        sweep = DecoderSweep.of(self, layout, power)
        return Transition.bind(DecoderSweep.run, sweep), Function.bind(
            DecoderSweep.log_density, sweep
        )

    def rough_values(self, rng: Generator) -> dict[str, Floats]:
        network, scales = self.network, self.scales
        cells = scales.standardised(network.cells(self.table.values))
        starts = Starts(network, cells)
        weights = starts.linear(rng)
        mean, log_sd = encode(
            network, weights, features(network, cells, starts.centre, starts.unit)
        )
        scores = mean + np.exp(log_sd) * rng.standard_normal(mean.shape)
        return scales.in_units(weights) | {SCORES: scores}

    def train(self, options: TrainingOptions, rng: Generator, progress: Progress) -> Trained:
        given = self.table, self.lattice, self.scales, self.prior
        return Training(*given, options, rng, progress).run()

    def diagnosed(self, posterior: xr.Dataset, parameters: Vectors) -> xr.Dataset:
        if not self.network.hidden:
            return posterior
        scores = posterior[SCORES].values if SCORES in posterior else None
        flat = None if scores is None else scores.reshape(-1, *scores.shape[2:])
        found, batch = findings.identified(self, parameters, flat), ("chain", "draw")
        shape = tuple(posterior.sizes[dim] for dim in batch)
        variables = {
            name: ((*batch, *array.dims[1:]), array.values.reshape(shape + array.shape[1:]))
            for name, array in found.items()
        }
        kept = posterior.drop_vars(
            [name for name in self.layout.shapes if name != NOISE], errors="ignore"
        )
        return kept.assign(variables).assign_coords(found.coords)

    # Comparing models

    def factory_input(self, weights: Floats) -> tuple[Any, dict[str, Any]]:
        frame = as_categories(self.table.take(np.flatnonzero(weights)), self.options["levels"])
        return Dequantized.on(frame, self.lattice), {}

    def with_rows_of(self, other: Family) -> Self:
        if [*map(len, other.options["levels"])] != list(self.network.sizes):
            raise ValueError("A fold's columns were read as other kinds. Set `likelihood`.")
        return super().with_rows_of(other)

    # Queries

    def some_weights(self, parameters: Vectors, most: int = MOST_DRAWS) -> list[Weights]:
        return [self.layout.split(vector) for vector in evenly_thinned(parameters, most)]

    def queries(self, parameters: Vectors, progressbar: bool, stream: int = 0) -> Queries:
        draws, rng = self.some_weights(parameters), np.random.default_rng(self.seed + stream)
        return Queries(self.network, self.table, self.encoder, draws, rng, progressbar)

    def row_log_densities(self, parameters: Vectors, progressbar: bool) -> Iterator[Floats]:
        with Progress("Evaluating draws", progressbar) as progress:
            for start in range(0, len(parameters), MOST_DRAWS):
                queries = self.queries(parameters[start : start + MOST_DRAWS], False, start)
                yield queries.by_draw(_SAMPLES_FOR_LIKELIHOOD)[0]
                progress.update(start + MOST_DRAWS, len(parameters))

    def row_log_density_error(self, parameters: Vectors) -> Floats:
        queries = self.queries(evenly_thinned(parameters, _DRAWS_EXAMINED), False)
        return np.asarray(np.sqrt(queries.by_draw(_SAMPLES_FOR_LIKELIHOOD)[1].mean(axis=0)))

    def predictive_density(
        self, parameters: Vectors, progressbar: bool, estimator: Estimator | None = None
    ) -> xr.DataArray:
        proposal, size = estimator or Estimator()
        queries = self.queries(parameters, progressbar)
        found = queries.density(size or _SAMPLES_FOR_DENSITY, proposal == "prior")
        if size is None and proposal != "prior" and len(rows := in_doubt(found)):
            again = replace(queries, table=self.table.take(rows))
            found[:, rows] = again.density(_SAMPLES_IN_DOUBT, False)
        values, errors, shapes = found
        if count := len(in_doubt(found)):
            remedy = (
                'Use proposal="encoder".' if proposal == "prior" else "Pass a larger `n_samples`."
            )
            warn(
                f"For {count:,} of {len(values):,} rows, the importance ratios have a Pareto k "
                f"above {MOST_PARETO_K} and a few dominate, so the log density is probably too "
                f"low, by more than its `standard_error`. {remedy}"
            )
        coords = self.row_coords | {"standard_error": (OBS, errors), "pareto_k": (OBS, shapes)}
        return xr.DataArray(values, coords, (OBS,), "log_density", {"n_draws": len(queries.draws)})

    def predict(
        self, parameters: Vectors, denoised: bool, tail: float, progressbar: bool
    ) -> xr.Dataset:
        network, queries = self.network, self.queries(parameters, progressbar)
        found = queries.targets(denoised, tail)
        filled = by_feature(network, found)
        for d, chances in level_probabilities(network, found[0]).items():
            if not denoised:
                filled[..., d] = level_moments(chances, self.levels[d], tail)
            elif network.sizes[d] == 2:
                filled[..., d] = on_scale_of(self.levels[d], filled[..., d])
        parts = zip(SUMMARY, filled, strict=True)
        summary = xr.Dataset(
            {name: ((OBS, FEATURE), part) for name, part in parts},
            self.row_coords | {FEATURE: self.table.columns},
        )
        discrete = discrete_summary(network, self.table, self.options["levels"], found[0])
        return summary.merge(discrete).assign_attrs(n_draws=len(queries.draws))

    def latents(self, parameters: Vectors, progressbar: bool) -> xr.Dataset:
        mean, sd = self.queries(parameters, progressbar).scores()
        return self.latent_summary(mean, sd**2)

    def decoded(self, parameters: Vectors, z: Floats) -> Floats:
        """The targets' expectations (N, O) at points z (N, K), averaged over draws."""
        network, draws = self.network, self.some_weights(parameters)
        return np.asarray(sum(network.means(network.outputs(w, z)) for w in draws) / len(draws))

    def simulate(self, parameters: Vectors, chosen: Ints, rng: Generator) -> NDArray[Any]:
        network, order = self.network, np.argsort(chosen, kind="stable")
        rows = np.empty((len(chosen), len(network.sizes)))
        for run in np.split(order, np.flatnonzero(np.diff(chosen[order])) + 1):
            weights = self.layout.split(parameters[chosen[run[0]]])
            for at in (run[span] for span in batches(len(run), network.width)):
                outputs = network.outputs(weights, rng.standard_normal((len(at), network.count)))
                variates = rng.standard_normal(rows[at].shape), rng.random(rows[at].shape)
                rows[at] = network.rows(outputs, weights.get(NOISE), *variates)
        return labelled(rows, self.options["levels"])

    def complete(self, parameters: Floats, rng: Generator) -> Iterator[Floats]:
        """Copies of one set of weights, which is all that a fit has, share their samples."""
        changes = np.flatnonzero(np.diff(parameters, axis=0).any(axis=1)) + 1
        for run in np.split(parameters, changes):
            yield from replace(self.queries(run[:1], False), rng=rng).drawn(len(run))

    def cell_surprises(self, parameters: Floats) -> Floats:
        return self.queries(evenly_thinned(parameters, _DRAWS_EXAMINED), False).cell_surprises()

    @property
    def row_cost(self) -> float:
        return _SAMPLES_FOR_LIKELIHOOD * (self.layout.size + _COST_OF_A_UNIT * self.network.width)

    def main_table(self, parameters: Floats) -> MainTable:
        draws = self.layout.split(evenly_thinned(parameters, 4 * MOST_DRAWS))
        loadings, noise = self.symmetry.linearised(draws).values()
        title = "Standardised loadings" + " of the nearest linear decoder" * bool(
            self.network.hidden
        )
        standardised = loadings / np.sqrt((loadings**2).sum(axis=-1) + noise)[..., None]
        labels = self.output_labels.tolist(), self.component_labels.tolist()
        return MainTable(title, standardised, *labels, is_unitless=True)

    def least_sd(self, parameters: Floats) -> Floats:
        network, sd = self.network, np.full(len(self.table.columns), np.inf)
        if network.n_gaussian:
            sd[network.order[: network.n_gaussian]] = np.sqrt(self.layout.split(parameters)[NOISE])
        return sd

    def findings(self, parameters: Vectors, used_prior: bool) -> list[Finding]:
        draws = self.some_weights(parameters, _DRAWS_EXAMINED)
        found = findings.collapsed_dimensions(self, draws) + findings.held_up_noise(self, draws)
        network, table = self.network, self.table
        if network.isotropic and network.n_gaussian:
            columns = network.order[: network.n_gaussian]
            numbers = Table(np.ascontiguousarray(table.values[:, columns]), table.columns[columns])
            caution = numbers.unequal_scales('covariance_type="spherical"')
            found += [note(caution)] if caution else []
        if network.hidden and len(parameters) > 1:
            text = "The weights are not identified, so only what they predict is checked."
            found.append(note(text))
        return found
