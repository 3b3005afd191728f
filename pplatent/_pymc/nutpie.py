"""nutpie's NUTS on a compiled density, one sampler for each chain."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from pplatent._jit.clock import compiling
from pplatent._jit.numba import call_address

_DOUBLES = types.CPointer(types.float64)
_STATS = {
    "logp": "lp",
    "mean_tree_accept": "acceptance_rate",
    "n_steps": "n_evaluations",
    "step_size": "step_size",
    "diverging": "diverging",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "energy": "energy",
}


def _log_density(size: Any, position: Any, gradient: Any, lp: Any, addresses: Any) -> int:
    """nutpie's convention: zero for success, and a positive code for a point to reject."""
    vectors = numba.carray(position, size), numba.carray(gradient, size)
    lp[0] = call_address(addresses[0], addresses[1], vectors)
    finite = np.isfinite(lp[0])
    for i in range(size):
        finite &= np.isfinite(gradient[i])
    return 0 if finite else 4


def _copy(size: Any, _: Any, position: Any, out: Any, addresses: Any) -> int:
    for i in range(size):
        out[i] = position[i]
    return 0


@cache
def _callbacks() -> tuple[Any, Any]:
    size, addresses = types.int64, types.CPointer(types.int64)
    return (
        numba.cfunc(size(size, _DOUBLES, _DOUBLES, _DOUBLES, addresses), cache=True)(_log_density),
        numba.cfunc(size(size, size, _DOUBLES, _DOUBLES, addresses), cache=True)(_copy),
    )


@compiling
def prepare() -> str:
    """Import nutpie and compile its callbacks; returns the engine's name and version."""
    import nutpie
    import nutpie.compile_pymc

    _callbacks()
    return f"nutpie {nutpie.__version__}"


class Nuts:
    """A chain that runs only inside `run_for`, so that a driver can share out the cores."""

    def __init__(self, density: Any, start: NDArray[np.float64], **settings: Any) -> None:
        from nutpie.compile_pymc import CompiledPyMCModel

        size, (log_density, copy) = len(start), _callbacks()
        self._density, self._settings, self._size = density, settings, size
        self._model = CompiledPyMCModel(
            dims={},
            compiled_logp_func=log_density,
            compiled_expand_func=copy,
            initial_point_func=lambda seed: start,
            shared_data={},
            shared_var_keys={},
            user_data=np.array([density.code, density.state]),
            n_expanded=size,
            shape_info=(["position"], [slice(0, size)], [(size,)]),
            logp_func=None,
            expand_func=None,
            _n_dim=size,
            _shapes={"position": (size,)},
            _coords={},
        )
        self._sampler: Any = None
        self._trace: Any = None
        self.iterations = 0

    def run_for(self, seconds: float) -> bool:
        """Returns whether the chain has finished."""
        import nutpie

        if self._sampler is None:
            self._sampler = nutpie.sample(
                self._model,
                chains=1,
                cores=1,
                blocking=False,
                return_raw_trace=True,
                progress_bar=False,
                progress_callback=self._count,
                **self._settings,
            )
        else:
            self._sampler.resume()
        try:
            self._trace = self._sampler.wait(timeout=seconds)
        except TimeoutError:
            self._sampler.pause()
        return self._trace is not None

    def _count(self, chains: Any) -> None:
        self.iterations = chains[0].finished_draws

    def collect(self) -> tuple[NDArray[np.float64], dict[str, NDArray[Any]]]:
        """The positions and statistics after warm-up, stopping the chain if it is unfinished."""
        import pyarrow

        if self._sampler is None:
            return np.empty((0, self._size)), {}
        trace = self._sampler.abort() if self._trace is None else self._trace
        draws, stats = (pyarrow.record_batch(part[0]) for part in trace.get_arrow_trace())
        kept = ~stats["tuning"].to_numpy(zero_copy_only=False)
        positions = draws["position"].flatten().to_numpy().reshape(-1, self._size)
        named = {ours: stats[theirs].to_numpy(False)[kept] for theirs, ours in _STATS.items()}
        return positions[kept], named
