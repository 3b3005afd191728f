"""A measurement model's likelihood as a PyMC distribution, which calls the family's kernels."""

import json
import threading
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pplatent._data.table import Table
from pplatent._families.factor.measurement.grid import Grid, GridRows
from pplatent._families.factor.measurement.passes import Pass
from pplatent._families.factor.measurement.rows import Tiles, groups_of
from pplatent._families.factor.measurement.solution import simulated
from pplatent._families.factor.measurement.structure import Structure
from pplatent._numerics.arrays import Floats
from pplatent._pymc import bridge
from pplatent._pymc.bridge import Tensor
from pplatent._pymc.ops import PythonOp, no_gradient


def structure_of(options: dict[str, Any]) -> Structure:
    return Structure(options, len(options["likelihood"]))


def rows_for(structure: Structure, table: Table) -> GridRows | Tiles:
    if structure.has_grid:
        return GridRows.of(structure, table)
    return Tiles.of(table, structure.n_groups, structure.is_ordinal)


def workspace_for(structure: Structure, rows: GridRows | Tiles) -> Grid | Pass:
    return Grid.of(structure, rows) if isinstance(rows, GridRows) else Pass.of(structure, rows)


@lru_cache(maxsize=8)
def _workspace(thread: int, options: str, values: bytes, design: bytes) -> tuple[Any, Any]:
    structure = structure_of(json.loads(options))
    cells = np.frombuffer(values).reshape(-1, structure.size)
    covariates = np.frombuffer(design).reshape(len(cells), -1)
    rows = rows_for(structure, Table(cells, np.arange(structure.size), covariates=covariates))
    return workspace_for(structure, rows), rows


class _WithOptions(PythonOp):
    __props__ = ("options",)

    def __init__(self, options: str) -> None:
        self.options = options

    def _workspace(self, values: Floats, design: Floats) -> tuple[Any, Any]:
        given = (np.asarray(array, np.float64).tobytes() for array in (values, design))
        return _workspace(threading.get_ident(), self.options, *given)


class _Gradient(_WithOptions):
    """That of the rows' log densities, times their weights, in the parameter vector."""

    def shape_from(self, parameters: Any, *others: Any) -> tuple[Any, ...]:
        return (parameters.shape[0],)

    def compute(self, *inputs: Any) -> Floats:
        (parameters, values, design, weights), gradient = inputs, np.zeros(len(inputs[0]))
        work, rows = self._workspace(values, design)
        rows.weights[:] = weights[rows.source] * (rows.source >= 0)
        work.run(np.array(parameters), gradient)
        return gradient


class _LogDensities(_WithOptions):
    def shape_from(self, parameters: Any, values: Any, design: Any) -> tuple[Any, ...]:
        return (values.shape[0],)

    def compute(self, *inputs: Any) -> Floats:
        (parameters, values, design), out = inputs, np.empty(len(inputs[1]))
        self._workspace(values, design)[0].log_densities(np.array(parameters), out)
        return out

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[True], [False], [False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [_Gradient(self.options)(*inputs, cotangents[0]), no_gradient(), no_gradient()]


class _Draw(_WithOptions):
    def shape_from(self, seed: Any, parameters: Any, design: Any) -> tuple[Any, ...]:
        return design.shape[0], len(json.loads(self.options)["likelihood"])

    def compute(self, *inputs: Any) -> Floats:
        (seed, parameters, design), structure = inputs, structure_of(json.loads(self.options))
        groups = groups_of(Table(design, np.arange(design.shape[1]), covariates=design))
        rng = np.random.default_rng(int(seed))
        return simulated(structure, parameters[None], np.zeros_like(groups), groups, rng)


def _joined(variables: Any) -> Tensor:
    return pt.concatenate([variable.ravel() for variable in variables])


class MeasurementRV(bridge.RVWithOptions):
    """Its parameters are the rows' weights (N), the groups' design (N, G) and the variables."""

    name = "measurement"
    _print_name = ("Measurement", "\\operatorname{Measurement}")

    @classmethod
    def rv_op(
        cls, *parameters: Tensor, options: dict[str, Any], size: Any = None, rng: Any = None
    ) -> Any:
        rng, size = bridge.normalize_rng_param(rng), bridge.normalize_size_param(size)
        row_weights, design, *variables = parameters
        after, seed = pt.random.integers(0, 2**62, rng=rng, return_next_rng=True)
        draw = _Draw(json.dumps(options))(seed, _joined(variables), design)
        draw = pt.specify_shape(draw, (row_weights.type.shape[0], len(options["likelihood"])))
        cores = ",".join(
            f"({','.join(f'n{i}_{axis}' for axis in range(own.ndim))})"
            for i, own in enumerate(variables)
        )
        return cls.row([rng, size, *parameters], [after, draw], f"(),(g),{cores}", options)


@bridge.register_support_point(MeasurementRV)
def _support_point(op: MeasurementRV, variable: Tensor, *inputs: Tensor) -> Tensor:
    return pt.zeros_like(variable)


@bridge.register_logp(MeasurementRV)
def _logp(op: MeasurementRV, values: Any, *inputs: Tensor, **kwargs: Any) -> Tensor:
    _, _, row_weights, design, *variables = inputs
    densities = _LogDensities(json.dumps(op.options))(_joined(variables), values[0], design)
    return pt.switch(row_weights > 0, row_weights * densities, 0.0)
