"""An energy with its parameters, and all that can be asked of it."""

import copy
import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from importlib.metadata import version
from os import PathLike
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from pplatent._arguments import Seed, number_between, one_of, quoted, whole_number
from pplatent._data.lattices import lattice_of
from pplatent._data.reading import read_new_rows, read_table
from pplatent._data.table import FEATURE, OBS, Table
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress
from pplatent.energy import _sampling
from pplatent.energy._chains import Reference
from pplatent.energy._graph import Energy, Graph
from pplatent.energy._penalty import AMPLE_ROWS
from pplatent.energy._rows import check_width, complete, gaussian_of
from pplatent.energy._training import Settings, Training
from pplatent.montecarlo._densities import check_room
from pplatent.montecarlo._draws import Draws, Judged, announced
from pplatent.montecarlo._expectation import Estimate

FORMAT_VERSION = 1
CUSTOM = "custom"
_BATCH = 2**14
_PROBES = 8


def _read_params(params: Any) -> dict[str, Floats]:
    if not isinstance(params, Mapping):
        raise TypeError(f"`params` must be a dict of arrays by name, not {type(params).__name__}.")
    arrays = {}
    for name, value in params.items():
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"Name each of `params` as you would a variable, not {name!r}.")
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError(f"`params[{name!r}]` must hold finite numbers.")
        arrays[name] = array.astype(np.float64)
    return arrays


class EnergyModel:
    """The density exp(-energy(x, params)) / Z. No method changes it: `train` returns another.

    Parameters
    ----------
    energy
        Takes a PyTensor matrix with a point in each row, and a dict of PyTensor variables, and
        gives one energy for each row. It must grow in every direction, or be +inf.
    params
        The parameters' starting values, by name.
    n_features
        The number of columns of x.
    fixed
        The names of parameters that training leaves alone.
    near
        A table of points that span the density's mass, which also names the columns. Until the
        model is trained, chains start around them; by default, around a standard normal.

    Attributes
    ----------
    history
        After training, a Dataset of what each update saw; before, None.
    """

    history: xr.Dataset | None

    def __init__(
        self,
        energy: Energy,
        params: Mapping[str, Any],
        n_features: int,
        *,
        fixed: Collection[str] = (),
        near: Any = None,
    ) -> None:
        self._build(CUSTOM, energy, params, n_features, fixed)
        if near is not None:
            table = self._naming_table(near)
            self._columns, self._reference = table.columns, gaussian_of(table)

    def _build(
        self, kind: str, energy: Energy, params: Any, size: int, fixed: Collection[str]
    ) -> None:
        if not callable(energy):
            raise TypeError(f"`energy` must be a function, not {type(energy).__name__}.")
        check_width(size := whole_number("n_features", size))
        arrays, fixed = _read_params(params), [fixed] if isinstance(fixed, str) else list(fixed)
        if unknown := [name for name in fixed if name not in arrays]:
            raise ValueError(f"`fixed` names {quoted(unknown)}; `params` has {quoted(arrays)}.")
        self._kind, self._fixed = kind, fixed
        self._graph = Graph(energy, arrays)
        self._vector = self._graph.layout.join(arrays)
        self._columns, self._reference = np.arange(size), Reference(np.zeros(size), np.eye(size))
        self._verdict, self.history = Judged(), None
        if kind == CUSTOM:
            points = np.abs(self._reference.draw(np.random.default_rng(0), size + _PROBES))
            self._graph.check_rows(self._vector, points)

    @property
    def params(self) -> dict[str, Floats]:
        """A copy of the parameters, by name."""
        return self._graph.layout.split(self._vector.copy())

    @property
    def problems(self) -> list[str]:
        """Reasons not to trust its training. Each was raised as a `DiagnosticWarning`."""
        return self._verdict.problems

    @property
    def notes(self) -> list[str]:
        """Remarks on its training that are no reason for distrust."""
        return self._verdict.notes

    @property
    def ok(self) -> bool:
        """Whether there are no `problems`."""
        return self._verdict.ok

    def __repr__(self) -> str:
        state = "untrained"
        if self.history is not None:
            state = f"trained by {self.history.sizes['update']:,} {self.history.method} updates"
        free = len(self._free())
        title = f"A {self._kind} energy of {quoted(self._columns)}: {free:,} parameters, {state}"
        return "\n".join([title, *self._verdict._remarks()])

    def _free(self) -> Any:
        layout = self._graph.layout
        return layout.indices(name for name in layout.shapes if name not in self._fixed)

    def _but(self, **changes: Any) -> Self:
        model = copy.copy(self)
        vars(model).update(changes)
        return model

    def _at(self, table: Table) -> tuple[Floats, Floats]:
        density, rows = self._graph.density(self._vector), complete(table).values
        parts = [density(rows[start : start + _BATCH]) for start in range(0, len(rows), _BATCH)]
        return np.concatenate([lp for lp, _ in parts]), np.vstack([score for _, score in parts])

    def energy(self, data: Any) -> xr.DataArray:
        """The energy of each row."""
        table = read_new_rows(data, self._columns)
        return xr.DataArray(-self._at(table)[0], {OBS: table.row_labels}, [OBS], "energy")

    def score(self, data: Any) -> xr.DataArray:
        """The gradient of the log density at each row, which is minus that of the energy."""
        table = read_new_rows(data, self._columns)
        coords = {OBS: table.row_labels, FEATURE: self._columns}
        return xr.DataArray(self._at(table)[1], coords, [OBS, FEATURE], "score")

    def log_density(
        self,
        data: Any,
        log_partition: Estimate | float | None = None,
        *,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> xr.DataArray:
        """The normalised log density of each row.

        `log_partition` is estimated unless it is given. All rows share its error, which the
        attribute `standard_error` holds.
        """
        energy = self.energy(data)
        if log_partition is None:
            log_partition = self.log_partition(random_seed=random_seed, progressbar=progressbar)
        value, error = float(log_partition), getattr(log_partition, "standard_error", math.nan)
        density: xr.DataArray = (-energy - value).rename("log_density")
        return density.assign_attrs(log_partition=value, standard_error=float(error))

    def log_partition(
        self,
        chains: int = 1000,
        temperatures: int = 500,
        tune: int = 500,
        *,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Estimate:
        """log Z with its standard error, by annealed importance sampling.

        After `tune` steps that fit a Gaussian to the model, each of `chains` goes from that to the
        model, with a Langevin step at each of `temperatures`. It warns if their weights cannot be
        trusted.
        """
        chains, tune = whole_number("chains", chains, 2), whole_number("tune", tune, 0)
        temperatures = whole_number("temperatures", temperatures)
        check_room(chains, (self._room_for_a_chain(),), "chains")
        check_room(temperatures, (), "temperatures")
        density, rng = self._graph.density(self._vector), np.random.default_rng(random_seed)
        with Progress("Annealing", progressbar) as progress:
            value, error, ess, findings = _sampling.anneal(
                density, self._reference, chains, temperatures, tune, rng, progress
            )
        return Estimate(value=value, standard_error=error, ess=ess, _findings=announced(findings))

    def _room_for_a_chain(self) -> int:
        widest = max((max(s, default=1) for s in self._graph.layout.shapes.values()), default=1)
        return 10 * len(self._columns) + 4 * widest

    def sample(
        self,
        draws: int = 500,
        tune: int = 1000,
        chains: int = 64,
        thin: int = 10,
        *,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Draws:
        """Run many Langevin chains at once, and keep `draws` from each, one in every `thin` steps.

        Returns
        -------
        pplatent.montecarlo.Draws
            Whose `samples` are (chains * draws, n_features). It warns if they have not converged.
        """
        shape = whole_number("chains", chains), whole_number("draws", draws)
        tune, thin = whole_number("tune", tune, 0), whole_number("thin", thin)
        check_room(shape[0], (self._room_for_a_chain(),), "chains")
        check_room(math.prod(shape), (len(self._columns) + 4,), "draws")
        density, rng = self._graph.density(self._vector), np.random.default_rng(random_seed)
        with Progress(f"Sampling {chains} chains", progressbar) as progress:
            record = _sampling.sample(density, self._reference, shape, tune, thin, rng, progress)
        return replace(record, _dims={"x": (FEATURE,)}, _coords={FEATURE: self._columns})

    def train(
        self,
        data: Any,
        method: str = "persistent",
        *,
        k: int = 5,
        updates: int = 1000,
        batch_size: int = 256,
        chains: int = 256,
        learning_rate: float = 0.03,
        penalty: float | Literal["auto"] = "auto",
        callback: Callable[[int, Self, Floats], Any] | None = None,
        random_seed: Seed = None,
        progressbar: bool = True,
    ) -> Self:
        """Climb the likelihood from the present parameters, and return the trained model.

        Parameters
        ----------
        method
            "persistent" carries the chains on from update to update. "cd", contrastive divergence,
            restarts them at the mini-batch's rows.
        k
            The Langevin steps that each of `chains` takes for an update.
        updates, batch_size
            The number of Adam's steps, and the most rows behind each.
        learning_rate
            About how far a parameter can move in the first update. It decays to zero.
        penalty
            Weight decay: the precision of a Gaussian prior about the present parameters. For
            `neural`, "auto" takes the one that predicts held-out rows best in short trials, and
            then trains on all rows. For other energies it is 0.
        callback
            Called after each update with its number, the model so far and the chains' points.

        Raises
        ------
        FloatingPointError
            If training diverges, with the cause and a remedy.

        Notes
        -----
        It is a problem if the mean log-likelihood fell by 0.1 plus four standard errors; if, after
        "cd", 200 persistent updates raise it by as much; or if a parameter's mean gradient in the
        last fifth of the updates is above 0.6 of its root mean square. "auto" holds out a quarter
        of the rows, and leaves the model at its start if no penalty improves on that. It gives no
        penalty to a network with 100 or more rows for each parameter. `history` has the attribute
        `penalty`, and `data_energy`, `model_energy`, `gradient_norm`, `acceptance_rate` and
        `step_size`.
        """
        settings = Settings(
            one_of("method", method, ("persistent", "cd")),
            whole_number("k", k),
            whole_number("updates", updates),
            whole_number("batch_size", batch_size),
            whole_number("chains", chains),
            number_between("learning_rate", learning_rate, 0, math.inf),
            0.0 if penalty == "auto" else number_between("penalty", penalty, 0, math.inf, True),
        )
        check_room(chains, (self._room_for_a_chain(),), "chains")
        if not len(free := self._free()):
            raise ValueError("The model has no parameter to train. Take some out of `fixed`.")
        table = self._naming_table(data)
        start = self._but(_columns=table.columns, _reference=gaussian_of(table))
        start._verdict, start.history = Judged(), None
        if not (finite := np.isfinite(self._at(table)[0])).all():
            raise ValueError(
                f"The energy of row {quoted([table.row_labels[finite.argmin()]])} is not finite. "
                "Start from `params` that allow every row."
            )
        rng = np.random.default_rng(random_seed)
        lattice = lattice_of(data, table.columns)
        run = Training(
            self._graph, self._vector, free, table.values, start._reference, settings, rng, lattice
        )

        def report(update: int, points: Floats) -> None:
            if callback is not None:
                callback(update, start._but(_vector=run.vector.copy()), points.copy())

        may_overfit = self._kind == "neural" and len(table.values) < AMPLE_ROWS * len(free)
        with Progress("Training", progressbar) as progress:
            findings = run.run(progress, report, may_overfit and penalty == "auto")
        verdict = Judged(_findings=announced(findings))
        return start._but(_vector=run.vector, history=run.history, _verdict=verdict)

    def _naming_table(self, data: Any) -> Table:
        """A model that has only numbered columns takes the table's names."""
        numbered = np.arange(len(self._columns))
        if np.array_equal(self._columns, numbered):
            table = read_table(data)
            if len(table.columns) == len(numbered):
                return table
        return read_new_rows(data, self._columns)

    def to_datatree(self) -> xr.DataTree:
        """The parameters, the history, and all else that `load` needs, short of a user's energy."""
        variables = {
            name: ([f"{name}.{axis}" for axis in range(value.ndim)], value)
            for name, value in self.params.items()
        }
        probe = self._reference.draw(np.random.default_rng(0), _PROBES)
        reference = {
            "mean": (FEATURE, self._reference.mean),
            "root": ((FEATURE, f"{FEATURE}_"), self._reference.root),
            "probe": (("point", FEATURE), probe),
            "probe_energy": ("point", -self._graph.density(self._vector)(probe)[0]),
        }
        attrs = {
            "energy": self._kind,
            "energy_format_version": FORMAT_VERSION,
            "pplatent_version": version("pplatent"),
            "names": json.dumps(list(variables)),
            "fixed": json.dumps(self._fixed),
            "findings": json.dumps(self._verdict._findings),
        }
        groups = {
            "/": xr.Dataset(attrs=attrs),
            "params": xr.Dataset(variables),
            "reference": xr.Dataset(reference, {FEATURE: self._columns}).copy(deep=True),
        }
        if self.history is not None:
            groups["history"] = self.history.copy(deep=True)
        return xr.DataTree.from_dict(groups)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a netCDF file for `pplatent.energy.load`. It holds no code."""
        self.to_datatree().to_netcdf(path)
