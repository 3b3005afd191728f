"""What a machine with no compiled kernels is told, and the command that compiles them."""

import subprocess
import sys

import numba
import pytest

import pplatent as ppl
from pplatent import _progress, precompile
from pplatent._mcmc import compiling_ahead
from pplatent._progress import Progress
from pplatent._targets.target import Target

_LATER = """
import numba.core.event, pplatent as ppl
with numba.core.event.install_recorder("numba:compile") as recorder:
    result = ppl.sample(ppl.ppca(ppl.datasets.holzinger(), 2), random_seed=1, cores=1)
    ppl.latents(result)
print([event.data["dispatcher"] for _, event in recorder.buffer if event.is_start])
"""


@pytest.mark.parametrize("enabled", [True, False])
def test_the_bar_says_what_is_compiling(enabled, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0)
    namespace = {"__name__": "pplatent._families.mixture.passes"}
    exec("def double(x): return 2 * x", namespace)
    with Progress("Sampling", enabled):
        numba.njit(namespace["double"])(1)
    assert ("Sampling: compiling mixture passes" in capsys.readouterr().err) == enabled


def test_nothing_is_left_to_compile_after_the_command(capsys):
    precompile.main(["ppca"])
    assert capsys.readouterr().out.startswith("ppca: ")
    later = subprocess.run(
        [sys.executable, "-c", _LATER], capture_output=True, text=True, check=True
    )
    assert later.stdout.strip() == "[]"


@pytest.mark.parametrize(
    ("n_spare", "jobs"), [(0, []), (1, ["sweep rows"]), (7, ["sweep", "rows"])]
)
def test_spare_cores_compile_ahead_once_a_kernel_is_missing(n_spare, jobs, monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(compiling_ahead, "_MOST_CELLS", 10**6)
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    target = Target(ppl.ppca(ppl.datasets.holzinger(), 2))
    target.sweep_traits  # noqa: B018
    namespace = {"__name__": "pplatent._families.factor.passes"}
    with compiling_ahead.compiling_ahead(target, True, n_spare):
        assert not started
        for _ in range(2):
            exec("def double(x): return 2 * x", namespace)
            numba.njit(namespace["double"])(1)
        assert [" ".join(process.args[4:]) for process in started] == jobs
        assert n_spare != 1 or started[0].wait() == 0
    assert all(process.returncode is not None for process in started)


def test_an_unknown_factory_is_named(capsys):
    with pytest.raises(SystemExit):
        precompile.main(["mixtures"])
    assert "'mixtures'" in capsys.readouterr().err
