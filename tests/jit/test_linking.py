"""An entry point's private copies of its callees stay out of other code's way."""

import subprocess
import sys

# Too long to be inlined, and always given the same scale, so that LLVM drops that argument.
STEPS = "\n".join(f"        total = math.sin(total) * scale + x[i] * {j}.5" for j in range(60))
SCRIPT = f"""
import math

import numba
import numpy as np

from pplatent._jit.numba import kernel

@kernel
def inner(unused, x, scale):
    total = 0.0
    for i in range(len(x)):
{STEPS}
    return total

@kernel
def outer(x):
    return inner(x, x, 0.5) + inner(x, x[1:], 0.5)

x = np.arange(4.0)
outer(x)
found = numba.njit(lambda x: inner(x, x[2:], 0.1))(x)
np.testing.assert_allclose(found, inner.py_func(x, x[2:], 0.1))
"""


def test_plain_numba_can_call_a_kernel_that_an_entry_point_has_specialised(tmp_path):
    """PyTensor's graphs do that. The wrong copy can crash, hence a process of its own."""
    script = tmp_path / "script.py"
    script.write_text(SCRIPT, encoding="utf-8")
    subprocess.run([sys.executable, script], check=True)
