"""Imports flow one way, through the layers that docs/architecture.md lists."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

from pplatent._families.registry import FAMILIES

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "pplatent"
FACE = "__init__.py"


def documented_depths():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?) \|", page.split("## Layers")[1].split("\n## ")[0], re.MULTILINE)
    listed = {name: n for n, row in enumerate(rows) for name in re.findall(r"`(.*?)`", row)}
    return listed | {FACE: -1}


DEPTHS = documented_depths()


def unit_of(file):
    """The innermost listed folder or file that holds it."""
    units = [name for name in DEPTHS if Path(file).is_relative_to(name)]
    assert units, f"{file} is in no layer of docs/architecture.md"
    return max(units, key=len)


def file_of(module):
    path = ROOT.joinpath(*module.split("."))
    found = [p for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file()]
    return found[0].relative_to(PACKAGE).as_posix() if found else None


def imports_in(node, runs=True):
    """Each file of the package that it imports, at any depth, and whether that happens in a run."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), "imports are absolute"
        for alias in node.names:
            name = f"{node.module}.{alias.name}" if hasattr(node, "module") else alias.name
            if name.split(".")[0] == "pplatent":
                yield file_of(name) or file_of(node.module), runs
    for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in ast.iter_child_nodes(node):
        yield from imports_in(child, runs and not for_types)


def against_the_flow(file, imports):
    own = unit_of(file)
    others = [(other, unit_of(other)) for other, _ in imports]
    return [other for other, unit in others if unit != own and DEPTHS[unit] <= DEPTHS[own]]


@pytest.fixture(scope="module")
def imports():
    return {
        path.relative_to(PACKAGE).as_posix(): set(imports_in(ast.parse(path.read_bytes())))
        for path in PACKAGE.rglob("*.py")
    }


def test_every_listed_layer_exists():
    assert [name for name in DEPTHS if not (PACKAGE / name).exists()] == []


@pytest.mark.parametrize("selection", ["quick.txt", "versions.txt"])
def test_every_selected_test_exists(selection):
    listed = (ROOT / "tests" / selection).read_text(encoding="utf-8").split()
    assert [name for name in listed if not (ROOT / name).exists()] == []


def test_no_file_imports_from_its_own_row_or_above(imports):
    faults = {file: against_the_flow(file, found) for file, found in imports.items()}
    assert {file: others for file, others in faults.items() if others} == {}


def test_no_files_import_each_other_in_a_circle(imports):
    needs = {file: {other for other, runs in found if runs} for file, found in imports.items()}
    graphlib.TopologicalSorter(needs).prepare()


def test_only_the_exports_import_a_family(imports):
    importers = {
        file
        for file, found in imports.items()
        if not file.startswith("_families/")
        and any(re.match(r"_families/\w+/", other) for other, _ in found)
    }
    estimators = {"estimators/_linear.py", "estimators/_mixture.py"}
    assert importers == {FACE, "distributions.py", "plots/__init__.py", *estimators}


def test_only_the_exports_and_the_migrations_hold_a_familys_name(imports):
    naming = {
        file
        for file in imports
        if not file.startswith("_families/")
        for node in ast.walk(ast.parse((PACKAGE / file).read_bytes()))
        if isinstance(node, ast.Constant) and node.value in FAMILIES
    }
    assert naming == {FACE, "precompile.py", "_results/migrations.py"}


@pytest.mark.parametrize(
    "source",
    [
        "from pplatent._selection import criteria",
        "import pplatent",
        "def late():\n    from pplatent._families.factor.family import FactorFamily",
        "if TYPE_CHECKING:\n    from pplatent.plots._comparison import Run",
    ],
)
def test_a_planted_import_is_noticed(source):
    assert against_the_flow("_families/ica/model.py", imports_in(ast.parse(source)))
