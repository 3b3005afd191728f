"""An install that its user cannot write to, as on a shared server or in a container."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pplatent as ppl

# Building a model runs a few small kernels, so little is compiled.
SCRIPT = """
import os, sys, tempfile
from pathlib import Path

for folder in sys.argv[1:]:
    try:
        tempfile.TemporaryFile(dir=folder)
    except PermissionError:
        continue
    sys.exit(f"{folder} can be written to, so this run would prove nothing")

import pplatent as ppl

assert Path(ppl.__file__).is_relative_to(Path.cwd()), ppl.__file__
model = ppl.gaussian_mixture([[1, None], [4, 0], [2, 3]], 1)
assert model["means"].type.shape == (1, 2)
"""


def obeying_permissions():
    """A prefix for a command. Root ignores permission bits until it gives up that capability."""
    if os.geteuid():
        return []
    if not shutil.which("setpriv"):
        pytest.skip("root needs util-linux's setpriv to be bound by permissions")
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


def set_modes(root, folders, files):
    for path in [root, *root.rglob("*")]:
        path.chmod(folders if path.is_dir() else files)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A read-only copy of the package, with no compiled kernels."""
    site = tmp_path_factory.mktemp("site")
    kernels = shutil.ignore_patterns("*.nb[ic]")
    shutil.copytree(Path(ppl.__file__).parent, site / "pplatent", ignore=kernels)
    (site / "pplatent/_data/__pycache__").mkdir(exist_ok=True)
    set_modes(site, 0o555, 0o444)
    yield site
    set_modes(site, 0o755, 0o644)


def run_in(site, home, scratch, *unwritable):
    """PyTensor cannot be imported without a folder to write to, whatever pplatent does."""
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "PYTENSOR_FLAGS": f"base_compiledir={scratch}",
    }
    folders = [site / "pplatent/_data", site / "pplatent/_data/__pycache__", *unwritable]
    command = [*obeying_permissions(), sys.executable, "-c", SCRIPT, *map(str, folders)]
    done = subprocess.run(command, cwd=site, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_read_only_install_keeps_its_kernels_in_the_home_folder(site, tmp_path):
    (home := tmp_path / "home").mkdir()
    run_in(site, home, tmp_path / "pytensor")
    assert list(home.rglob("*_count_gaps*.nbc"))


def test_with_no_home_to_write_to_they_go_to_the_folder_of_pytensor(site, tmp_path):
    run_in(site, site, tmp_path, site)
    assert list(tmp_path.rglob("*_count_gaps*.nbc"))
