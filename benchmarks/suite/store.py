"""Runs on disk, so that an interrupted suite resumes and one side can be measured again."""

import pickle
import re
import shutil
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import pplatent as ppl
from benchmarks.measure import in_fresh_process
from benchmarks.suite import runs
from benchmarks.workloads import Workload, priors_of

FOLDER = Path("output/suite")
SIDES = "baseline", "auto", "nuts"


@dataclass(frozen=True)
class Store:
    workload: Workload

    def _folder(self, side: str) -> Path:
        return FOLDER.resolve() / re.sub(r"\W+", "_", self.workload.name) / side

    @cached_property
    def problem(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The data and the priors' numbers, which are all that a baseline gets."""
        data = self.workload.load()
        with warnings.catch_warnings(action="ignore"):
            glimpse = ppl.sample(self.workload.model(data), "auto", 1, 0, 1, progressbar=False)
        return np.asarray(data, float), priors_of(glimpse)

    def forget(self, side: str) -> None:
        shutil.rmtree(self._folder(side), ignore_errors=True)

    def saved(self, side: str) -> list[runs.Run]:
        """By seed. The first had empty compile caches, and the others those that it left."""
        paths = sorted(self._folder(side).glob("*.pickle"), key=lambda path: int(path.stem))
        return [pickle.loads(path.read_bytes()) for path in paths]

    def complete(self, side: str, n_seeds: int, patience: float, adaptations: list[str]) -> None:
        """Make the missing runs, until the side has sampled for `patience` seconds."""
        while len(done := self.saved(side)) < n_seeds:
            if sum(run.sampling for run in done) > patience:
                return
            seed, caches = len(done), self._folder(side) / "caches"
            if not done:
                self.forget(side)
            environment = {
                "NUMBA_CACHE_DIR": f"{caches}/numba",
                "PYTENSOR_FLAGS": f"base_compiledir={caches}/pytensor",
            }
            if side == "baseline":
                call = runs.baseline, self.workload.baseline, *self.problem, seed, adaptations
            else:
                call = runs.ours, self.workload, side, seed
            # NUTS has no time to answer, and so no need of empty caches.
            run = in_fresh_process(*call, **({} if side == "nuts" else environment))
            caches.mkdir(parents=True, exist_ok=True)
            (self._folder(side) / f"{seed}.pickle").write_bytes(pickle.dumps(run))
