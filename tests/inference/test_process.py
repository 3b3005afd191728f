"""What a call leaves of the process's warnings filters and BLAS threads, and what it takes."""

import os
import pickle
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pymc as pm
import pytest
from joblib.externals.loky.backend import context
from pytensor.configparser import _ChangeFlagsDecorator
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_info, threadpool_limits

import pplatent as ppl
from pplatent._findings import warn, without_diagnostic_warnings
from pplatent._jit.clock import compiling
from pplatent._mcmc import driver
from pplatent._warning_filters import thread_filter
from tests.families.mixture import oracle
from tests.harness.running import QUIET, sample

SHORT = {"draws": 50, "tune": 50, "chains": 2}


def in_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def overlapped(first, second):
    """Two threads enter these blocks in turn, and leave them in the same order."""
    entered, both, left = (threading.Event() for _ in range(3))

    def early():
        first(lambda: (entered.set(), both.wait()))
        left.set()

    def late():
        entered.wait()
        second(lambda: (both.set(), left.wait()))

    with ThreadPoolExecutor(2) as pool:
        for future in [pool.submit(early), pool.submit(late)]:
            future.result()


def own_model():
    with pm.Model() as model:
        mean = pm.Normal("mean")
        pm.Deterministic("twice", 2 * mean)
        pm.Normal("y", mean, observed=[0.3, 1.2])
    return model


CALLS = {
    "sample": lambda rows: ppl.sample(ppl.gaussian_mixture(rows, 2), **SHORT, **QUIET),
    "own model": lambda rows: ppl.sample(own_model(), "metropolis", **SHORT, **QUIET),
    "select": lambda rows: ppl.select(
        ppl.gaussian_mixture, rows, [1, 2], criterion="loo", fit_options=SHORT, **QUIET
    ),
    "compare": lambda rows: ppl.compare_samplers(
        ppl.gaussian_mixture(rows, 2), ["gibbs"], **SHORT, **QUIET
    ),
}


@pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_neither_we_nor_arviz_swap_the_filters(call, monkeypatch):
    callers, enter = set(), warnings.catch_warnings.__enter__

    def spy(self):
        callers.add(sys._getframe(1).f_globals["__name__"])
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", spy)
    call(oracle.clusters())
    assert [name for name in callers if name.startswith(("pplatent", "arviz"))] == []


@pytest.mark.filterwarnings("ignore::pplatent.DiagnosticWarning")
def test_pytensors_flags_change_in_one_thread_at_a_time(monkeypatch):
    model, locked, enter = own_model(), [], _ChangeFlagsDecorator.__enter__

    def spy(self):
        locked.append(compiling._lock._is_owned())
        return enter(self)

    monkeypatch.setattr(_ChangeFlagsDecorator, "__enter__", spy)
    ppl.sample(model, "metropolis", **SHORT, **QUIET)
    CALLS["sample"](oracle.clusters())
    assert locked and all(locked)


def test_a_race_in_a_library_that_we_call_leaves_no_filter():
    def library(meanwhile):
        with warnings.catch_warnings(action="ignore"):
            meanwhile()

    def public(meanwhile):
        def factory(data, n_components):
            library(meanwhile)
            return ppl.gaussian_mixture(data, n_components)

        ppl.select(factory, oracle.clusters(), [2], **QUIET)

    public(lambda: None)
    before = list(warnings.filters)
    overlapped(public, public)
    assert warnings.filters == before
    overlapped(library, library)
    assert warnings.filters != before


@pytest.mark.parametrize("silence", [without_diagnostic_warnings, lambda: thread_filter("ignore")])
def test_silence_is_for_one_thread_and_one_block(silence):
    with warnings.catch_warnings(record=True, action="always") as caught:
        before = list(warnings.filters)
        with silence():
            warn("here")
            in_another_thread(warn, "there")
            pickle.dumps(warnings.filters)
            assert Parallel()([delayed(abs)(-1)]) == [1]
        warn("afterwards")
        assert warnings.filters == before
    assert [str(warning.message) for warning in caught] == ["there", "afterwards"]


def test_overlapping_calls_give_blas_its_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    @contextmanager
    def two_threads():
        """Set from a thread that ends, since threadpoolctl obeys only one living thread."""
        limits = in_another_thread(threadpool_limits, 2, "blas")
        yield
        in_another_thread(limits.restore_original_limits)

    def call(meanwhile):
        with driver.single_threaded_blas():
            seen.append(counts())
            meanwhile()

    seen = []
    with two_threads():
        before = counts()
        overlapped(call, call)
        assert seen == [{1}, {1}] and counts() == before


def test_public_functions_still_pickle():
    assert pickle.loads(pickle.dumps(ppl.sample)) is ppl.sample


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="quotas are Linux's")
def test_the_default_cores_keep_to_a_containers_quota(monkeypatch, tmp_path):
    (quota := tmp_path / "cpu.max").write_text("200000 100000")
    limit, exists, pools = "/sys/fs/cgroup/cpu.max", os.path.exists, []
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(32)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == limit or exists(path))
    monkeypatch.setattr(context, "open", lambda _: quota.open(), raising=False)
    monkeypatch.setattr(
        driver, "ThreadPoolExecutor", lambda count: pools.append(count) or ThreadPoolExecutor(count)
    )
    sample(ppl.gaussian_mixture(oracle.clusters(), 2), draws=5, tune=0, chains=8, cores=None)
    assert set(pools) == {2}


def test_without_numbas_compiler_the_error_says_so():
    script = "import pplatent._numerics.linalg"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert run.returncode == 1 and b"NUMBA_DISABLE_JIT turns off" in run.stderr
