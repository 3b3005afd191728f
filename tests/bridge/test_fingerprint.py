"""A cached kernel must go stale with anything that is compiled into it, and with nothing else."""

import os
import subprocess
import sys

import pytest

FILES = {
    "pplatent_constants.py": "OFFSET = 1.0\nUNUSED = 0\n",
    "pplatent_inner.py": """
from pplatent._bridge.numba import kernel
from pplatent_constants import OFFSET

@kernel
def shifted(x):
    return x + OFFSET
""",
    "pplatent_outer.py": """
from pplatent._bridge.numba import kernel
from pplatent_inner import shifted

@kernel
def doubled(x):
    return 2 * shifted(x)
""",
}
SCRIPT = "from pplatent_outer import doubled; print(doubled(1.0), len(doubled.stats.cache_hits))"


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def value_and_hits(folder):
    """Without bytecode files, which miss an edit of equal length within one second."""
    command = [sys.executable, "-B", "-c", SCRIPT]
    path = os.pathsep.join([str(folder), *sys.path])
    environment = os.environ | {"PYTHONPATH": path}
    return subprocess.check_output(command, env=environment, text=True).split()


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_a_kernel_is_compiled_again_only_when_what_it_uses_has_changed(folder):
    assert value_and_hits(folder) == ["4.0", "0"]
    edit(folder / "pplatent_constants.py", "UNUSED = 0", "UNUSED = 1")
    assert value_and_hits(folder) == ["4.0", "1"]
    edit(folder / "pplatent_constants.py", "OFFSET = 1.0", "OFFSET = 3.0")
    assert value_and_hits(folder) == ["8.0", "0"]
    assert len(list(folder.rglob("*doubled*.nbc"))) == 1
