"""What a machine with no compiled kernels is told, and the command that compiles them."""

import subprocess
import sys

import numba
import pytest

import pplatent._jit.clock  # noqa: F401
from pplatent import _progress, precompile
from pplatent._progress import Progress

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


def test_an_unknown_factory_is_named(capsys):
    with pytest.raises(SystemExit):
        precompile.main(["mixtures"])
    assert "'mixtures'" in capsys.readouterr().err
