"""On a first run, spare cores compile the sweep and the queries while this one compiles the search.

numba compiles one kernel at a time in a process, so each core gets a process, and the cache on disk
carries the code back. Nothing waits for them: a kernel that is not there in time is compiled here.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import numpy as np

from pplatent._data.digest import AbsentRows
from pplatent._jit.clock import at_first_compilation
from pplatent._model.capabilities import AutoMove, Sweeping
from pplatent._model.marginal import MarginalFamily
from pplatent._model.series import TimeSeries
from pplatent._numerics.overrelaxation import Overrelaxation
from pplatent._targets.target import Target

_FAMILIES = "pplatent._families"
# Each process gets a copy of the table.
_MOST_CELLS = 10**6


@contextmanager
def compiling_ahead(target: Target, is_swept: bool, n_spare: int) -> Iterator[None]:
    family = target.marginal
    if not (n_spare > 0 and family and _can_be_sent(family)):
        yield
        return
    traits = Sweeping.of(family).sweep_traits
    is_swept &= not traits.why_unavailable and traits.auto_move is not AutoMove.MARGINAL
    jobs = ["sweep"] * is_swept + ["rows"]

    def start() -> None:
        for number in range(min(n_spare, len(jobs))):
            # With no process to be had, or labels that do not pickle, this one does all the work.
            with suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
                _start(family, jobs[number::n_spare], stack)

    with ExitStack() as stack, at_first_compilation(_FAMILIES, start):
        yield


def _can_be_sent(family: MarginalFamily) -> bool:
    table = family.table
    is_small = not isinstance(table, AbsentRows) and table.values.size <= _MOST_CELLS
    return is_small and type(family).__module__.startswith(_FAMILIES) and bool(sys.executable)


def _start(family: MarginalFamily, jobs: list[str], stack: ExitStack) -> None:
    with tempfile.TemporaryFile() as file:
        given = family.table, family.options, family.given_prior, family.constants
        pickle.dump((type(family), given), file)
        file.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *jobs],
            stdin=file,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
    stack.callback(process.wait)
    stack.callback(process.kill)


def compile_job(family: MarginalFamily, job: str) -> None:
    if job == "sweep":
        Sweeping.of(family).sweep(tuple(family.parameters), Overrelaxation(0.0))
        return
    own = family.parameterisation
    origin = own.maps().constrain.map(np.zeros((1, own.free.size)), own.values.size)[1]
    if isinstance(family, TimeSeries):
        next(family.left_out_log_densities(origin, False))
    family.findings(origin, True)
    next(family.row_log_densities(origin, False))


if __name__ == "__main__":
    kind, arguments = pickle.load(sys.stdin.buffer)
    for name in sys.argv[1:]:
        compile_job(kind(*arguments), name)
