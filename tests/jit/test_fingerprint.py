"""A cached kernel must go stale with anything that is compiled into it, and with nothing else."""

import os
import subprocess
import sys
from collections import namedtuple

import numba
import pytest

from pplatent._jit.fingerprint import fingerprint

FILES = {
    "pplatent_constants.py": "OFFSET = 1.0\nUNUSED = 0\n",
    "pplatent_inner.py": """
from pplatent._jit.numba import kernel
from pplatent_constants import OFFSET

@kernel
def shifted(x):
    return x + OFFSET
""",
    "pplatent_outer.py": """
from pplatent._jit.numba import kernel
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
    assert len(list(folder.rglob("*doubled.python*.nbc"))) == 1


def fingerprint_with(definition):
    scope = {"__name__": "pplatent_example"}
    imports = "import collections, functools, numba, numpy as np"
    exec(f"{imports}\n{definition}\ndef outer(): return used", scope)
    return fingerprint(scope["outer"])


@pytest.mark.parametrize(
    ("definition", "old", "new"),
    [
        ("used = {}", "1j", "2j"),
        ("used = dict(width={})", "1", "2"),
        ("used = np.dtype([('a', '{}')])", "f8", "i8"),
        ("used = collections.namedtuple('Pair', '{}')(1, 2)", "a b", "b a"),
        ("def used({}", "a, b): return a - b", "b, a): return b - a"),
        ("def used(*, a={}): return a", "1", "2"),
        ("used = functools.cache(lambda: {})", "1", "2"),
        ("used = numba.njit(lambda: 0, _nrt={})", "True", "False"),
    ],
)
def test_every_kind_of_constant_and_callee_counts(definition, old, new):
    first, again, edited = (fingerprint_with(definition.format(part)) for part in (old, old, new))
    assert first == again != edited


def test_the_order_of_a_named_tuple_argument_counts():
    kinds = [numba.typeof(namedtuple("Pair", names)(1.0, 2.0)) for names in ("a b", "b a")]
    assert fingerprint(edit, kinds[:1]) != fingerprint(edit, kinds[1:])


def test_the_order_of_imports_does_not_count():
    script = (
        "{}; from pplatent._numerics.padded import copy; "
        "from pplatent._jit.fingerprint import fingerprint; print(fingerprint(copy.py_func))"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", script.format(before)])
        for before in ("import numba", "import numba.types")
    )
    assert first == second


ARRAYS = """
import sys, numba, numpy as np
from pplatent._jit.numba import allocating_kernel

@allocating_kernel
def ones(size):
    return np.ones(size)

calls = {"python": ones, "compiled": numba.njit(lambda size: ones(size))}
print([float(calls[name](3).sum()) for name in sys.argv[1:]])
"""


def test_a_kernel_returns_arrays_whichever_of_its_forms_is_loaded_first(tmp_path):
    (script := tmp_path / "arrays.py").write_text(ARRAYS)
    for order in ["python", "compiled"], ["compiled", "python"]:
        run = subprocess.run([sys.executable, script, *order], capture_output=True, check=True)
        assert run.stdout.strip() == b"[3.0, 3.0]"
