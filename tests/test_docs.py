"""Every example in the README and docs/ runs as a reader would type it, and nothing is stale."""

import json
import re
import runpy
import sys
import warnings
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import matplotlib.pyplot as plt
import pytest

import pplatent as ppl
from pplatent._families import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
EXPECTS_WARNING = "# raises a DiagnosticWarning"


def run_examples(page, edit=str):
    # numba caches a kernel beside its source and names its module, so both are scratch ones.
    text, page = edit(page.read_text(encoding="utf-8")), Path.cwd() / page.name
    page.write_text(text, encoding="utf-8")
    namespace = vars(sys.modules["example"])
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "an example is indented or not closed"
    for block in blocks:
        # Padded, so that a traceback gives the page's own line numbers.
        code = compile("\n" * text.count("\n", 0, block.start(1)) + block[1], page, "exec")
        with warnings.catch_warnings():
            warnings.simplefilter("error", ppl.DiagnosticWarning)
            if EXPECTS_WARNING in block[1]:
                with pytest.warns(ppl.DiagnosticWarning):
                    exec(code, namespace)
            else:
                exec(code, namespace)


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", ModuleType("example"))
    plt.switch_backend("Agg")
    with patch.dict(registry._registered):
        yield
    plt.close("all")


@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in p.read_text(encoding="utf-8")], ids=lambda p: p.name
)
def test_examples_run(page):
    run_examples(page)


@pytest.mark.parametrize(
    ("example", "failure"),
    [
        ("1 / 0", ZeroDivisionError),
        ("import warnings, pplatent; warnings.warn('', pplatent.DiagnosticWarning)", Warning),
        (f"pass  {EXPECTS_WARNING}", pytest.fail.Exception),
    ],
)
def test_a_bad_example_fails(example, failure, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\n{example}\n```\n")
    with pytest.raises(failure):
        run_examples(page)


@pytest.mark.parametrize(
    ("page", "old", "new"),
    [
        ("add-a-family.md", "shape, scale = -power - 1,", "shape, scale = -power,"),
        ("add-a-sampler.md", "lp, correction, position", "lp, 0.0, position"),
    ],
)
def test_a_worked_example_notices_a_planted_bug(page, old, new):
    with pytest.raises(AssertionError) as caught:
        run_examples(ROOT / "docs" / page, lambda text: text.replace(old, new))
    assert "< 4 *" in Path(page).read_text("utf-8").splitlines()[caught.traceback[-1].lineno]


def test_the_api_reference_is_current():
    pages = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["pages"]()
    assert set(pages) == {ROOT / "docs" / "api.md", *(ROOT / "docs" / "api").glob("*.md")}
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert not stale, "run docs/build_api.py"


def test_the_readme_lists_every_page_and_notebook():
    readme = PAGES[0].read_text(encoding="utf-8")
    paths = [p.relative_to(ROOT).as_posix() for p in [*PAGES[1:], *NOTEBOOKS]]
    assert [path for path in paths if f"({path})" not in readme] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.name)
def test_a_notebook_is_small_and_stored_with_its_plots(path):
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells)
    assert any("image/png" in out.get("data", {}) for cell in cells for out in cell["outputs"])
    assert path.stat().st_size < 500_000


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (path, anchor)
