"""Run tests on a copy of the checkout, with or without a fault."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from xml.etree import ElementTree

_COPIED = ("pplatent", "tests", "calibration")
# The last line of pytest's report. `Failed` is its own, as when nothing was raised.
_FAILED_CHECK = re.compile(r"tests[/\\]\S+:\d+: (AssertionError|Failed)")
_MOST_SECONDS = 1800


class Fault(NamedTuple):
    """In `file`, under pplatent/, `new` replaces `old`. `test`, under tests/, must then fail."""

    name: str
    file: str
    old: str
    new: str
    test: str

    def applied_to(self, source: str) -> str:
        if (count := source.count(self.old)) != 1:
            raise ValueError(
                f"The text of {self.name!r} occurs {count} times in {self.file}, and must occur "
                "once. Update it in calibration/faults/."
            )
        changed = source.replace(self.old, self.new)
        compile(changed, self.file, "exec")
        return changed


class Outcome(NamedTuple):
    """`verdict` is "passed", "caught" if a test's own check failed, or otherwise "broken"."""

    verdict: str
    message: str = ""


@contextmanager
def copy_of(root: Path) -> Iterator[Path]:
    """With its compiled kernels, so that only those that a fault reaches are compiled again."""
    with TemporaryDirectory() as folder:
        for name in _COPIED:
            if (root / name).is_dir():
                shutil.copytree(root / name, Path(folder, name))
        shutil.copy2(root / "pyproject.toml", folder)
        yield Path(folder)


def run_tests(root: Path, tests: Iterable[str]) -> Outcome:
    report = root / "report.xml"
    command = [sys.executable, "-m", "pytest", "-xq", "--tb=long", f"--junitxml={report}"]
    # Cached tests would otherwise report the paths of the checkout that compiled them.
    for cached in (root / "tests").rglob("*.pyc"):
        cached.unlink()
    try:
        finished = subprocess.run(
            [*command, *(f"tests/{test}" for test in tests)],
            cwd=root,
            env=os.environ | {"PYTHONPATH": str(root)},
            capture_output=True,
            text=True,
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return Outcome("broken", f"No answer in {_MOST_SECONDS} s")
    if finished.returncode == 0:
        return Outcome("passed")
    failure = ElementTree.parse(report).find(".//failure") if report.exists() else None
    if failure is None:
        return Outcome("broken", (finished.stdout + finished.stderr).strip()[-500:])
    is_a_check = _FAILED_CHECK.fullmatch((failure.text or "").strip().rpartition("\n")[2])
    return Outcome("caught" if is_a_check else "broken", failure.get("message", ""))


def try_fault(root: Path, fault: Fault) -> Outcome:
    with copy_of(root) as copy:
        path = copy / "pplatent" / fault.file
        path.write_text(fault.applied_to(path.read_text(encoding="utf-8")), encoding="utf-8")
        return run_tests(copy, [fault.test])
