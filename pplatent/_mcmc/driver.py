"""Run whole chains on threads, a slice of time each in turn, with progress and Ctrl-C."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from functools import cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from pplatent._mcmc.chain import Chain
from pplatent._mcmc.stats import EVALUATIONS, N_STATS, named_stats
from pplatent._numerics.arrays import Floats
from pplatent._progress import Progress

_SLICE_SECONDS = 0.1

type Stats = dict[str, NDArray[Any]]


class Runner(Protocol):
    iterations: int

    def run_for(self, seconds: float) -> bool:
        """Advance for about that long; returns whether the chain has finished."""

    def collect(self) -> Stats:
        """The statistics of the draws so far, whose positions are by then in the runner's array."""


class ChainRunner:
    def __init__(self, chain: Chain, positions: Floats) -> None:
        self.chain, self.iterations = chain, 0
        self._positions = positions
        self._stats = np.empty((len(positions), N_STATS))
        self._drawn = 0
        self.held_after_warmup, self.warmup_evaluations = False, 0.0

    @property
    def _finished(self) -> bool:
        if self.held_after_warmup:
            return self.chain.warmup_left == 0
        return self._drawn == len(self._stats)

    def run_for(self, seconds: float) -> bool:
        deadline = time.perf_counter() + seconds
        while not self._finished and time.perf_counter() < deadline:
            if self.chain.warmup_left:
                stats = self.chain.warm_up()
                self.iterations += len(stats)
                self.warmup_evaluations += stats[:, EVALUATIONS].sum()
            else:
                rest = slice(self._drawn, None)
                count = self.chain.advance(self._positions[rest], self._stats[rest])
                self._drawn += count
                self.iterations += count
        return self._finished

    def collect(self) -> Stats:
        return named_stats(self._stats[: self._drawn])


def available_cores() -> int:
    """Within the process's affinity and its container's quota."""
    from joblib import cpu_count  # slow to import

    return int(cpu_count())


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_BLAS_LOCK = threading.Lock()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The matrices are small, and BLAS's idle threads would spin on the chains' cores."""
    with ExitStack() as stack:
        with _BLAS_LOCK:
            # A call that found another's limit would put that limit back when it ended.
            threaded = [pool["filepath"] for pool in _blas().info() if pool["num_threads"] > 1]
            stack.enter_context(_blas().select(filepath=threaded).limit(limits=1))
        yield


def _share_cores(
    runners: Sequence[Runner], iterations: int, cores: int, progress: Progress
) -> None:
    waiting = deque(runners)
    running: dict[Future[bool], Runner] = {}
    with ThreadPoolExecutor(cores) as pool:
        while waiting or running:
            while waiting and len(running) < cores:
                runner = waiting.popleft()
                # With the context, a move made in warm-up still finds the spare cores.
                running[pool.submit(copy_context().run, runner.run_for, _SLICE_SECONDS)] = runner
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                runner = running.pop(future)
                if not future.result():
                    waiting.append(runner)
            progress.update(sum(runner.iterations for runner in runners), iterations * len(runners))


def warm_up(
    runners: Sequence[ChainRunner], iterations: int, cores: int, progress: Progress
) -> None:
    """Take every chain to the end of its warm-up, and no further."""
    for runner in runners:
        runner.held_after_warmup = True
    _share_cores(runners, iterations, cores, progress)
    for runner in runners:
        runner.held_after_warmup = False


def drive(
    runners: Sequence[Runner], positions: Floats, iterations: int, cores: int, progress: Progress
) -> tuple[Floats, Stats]:
    """The runners' array (chain, draw, ...) and statistics; after Ctrl-C, what is drawn so far."""
    with suppress(KeyboardInterrupt):
        _share_cores(runners, iterations, cores, progress)
        progress.update(1, 1)
    chains = [runner.collect() for runner in runners]
    # Chains may have got unequally far: keep the rectangle that holds the most draws.
    lengths = np.array([len(stats.get("lp", ())) for stats in chains])
    length = max(lengths, key=lambda n: (n * (lengths >= n).sum(), -n))
    if length == 0:
        raise KeyboardInterrupt("Interrupted during warm-up, so there are no draws to return.")
    kept = np.flatnonzero(lengths >= length)
    stats = {name: np.stack([chains[c][name][:length] for c in kept]) for name in chains[kept[0]]}
    return positions if lengths.min() == positions.shape[1] else positions[kept, :length], stats
