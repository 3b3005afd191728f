"""Write the API reference from the docstrings: ``.venv/bin/python docs/build_api.py``."""

import inspect
import re
import textwrap
from pathlib import Path
from types import ModuleType
from typing import Any

import pplatent as ppl
from pplatent._data.lattices import Dequantized
from pplatent._families.factor.pca import PCA
from pplatent._families.factor.table import FactorTable
from pplatent._results.description import Description
from pplatent._results.diagnosis import Report

DOCS = Path(__file__).parent
# Users get these from functions, and never make them.
RECORDS = [Dequantized, Description, FactorTable, PCA, Report]
# Members that are there for PyMC or for pplatent itself.
PROTOCOL = {"chosen_names", "description", "enclosing_model", "on", "vars"}
PROTOCOL |= {"chain_number", "setup_chain", "step", "stop_tuning"}
NOTICE = "<!-- Written by docs/build_api.py. Edit the docstrings, and run it again. -->"


def prose(owner: Any) -> str:
    """A NumPy-style docstring as Markdown."""
    if not owner.__doc__:
        raise ValueError(f"{getattr(owner, 'fget', owner)} is public, so it needs a docstring.")
    summary, *sections = re.split(r"\n\n(\w+)\n-{3,}\n", inspect.cleandoc(owner.__doc__))
    parts = [summary]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Notes":
            parts += ["**Notes**", body]
            continue
        entries = re.findall(r"^(\S.*)((?:\n    .*)+)", body, re.MULTILINE)
        if "".join(map("".join, entries)).replace("\n", "") != body.replace("\n", ""):
            raise ValueError(f"{title} of {owner} must be names, each over an indented text.")
        items = [f"- `{name}`: {' '.join(text.split())}" for name, text in entries]
        parts += [f"**{title}**", "\n".join(items)]
    return "\n\n".join(parts).replace("``", "`")


def call(name: str, function: Any, first: tuple[str, ...] = ()) -> str:
    """The signature without its types, which the text gives in words."""
    given = inspect.signature(function).parameters.values()
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in given if p.name != "self"])
    arguments = ", ".join([*first, str(plain)[1:-1]]).replace("'", '"')
    lines = textwrap.fill(f"{name}({arguments})", 100, subsequent_indent="    ")
    return f"```text\n{lines}\n```"


def members(kind: type) -> list[str]:
    ours = [base for base in kind.__mro__ if base.__module__.startswith("pplatent")]
    names = dict.fromkeys(name for base in ours for name in vars(base) if name[0] != "_")
    parts = []
    for name in names:
        member, title = getattr(kind, name), f"### {kind.__name__}.{name}"
        if name in PROTOCOL or inspect.getmodule(getattr(member, "fget", member)) is None:
            continue
        if isinstance(member, property):
            parts += [title, prose(member)]
        elif inspect.isroutine(member) and member.__module__.startswith("pplatent"):
            parts += [title, call(name, member), prose(member)]
    return parts


def entry(name: str, value: Any) -> list[str]:
    if not inspect.isclass(value):
        return [f"## {name}", call(name, value), prose(value)]
    if hasattr(value, "dist"):
        return [f"## {name}", call(name, value.dist, ("name",)), prose(value)]
    is_made = inspect.isfunction(value.__init__) and not hasattr(value, "__dataclass_fields__")
    signature = [call(name, value.__init__)] if is_made and value not in RECORDS else []
    return [f"## {name}", *signature, prose(value), *members(value)]


def page(module: ModuleType, opening: list[str], records: list[type]) -> str:
    public = {name: getattr(module, name) for name in module.__all__}
    public |= {kind.__name__: kind for kind in records}
    names = sorted((n for n, v in public.items() if not inspect.ismodule(v)), key=str.lower)
    index = " · ".join(f"[{name}](#{name.lower()})" for name in names)
    entries = [part for name in names for part in entry(name, public[name])]
    return "\n\n".join([NOTICE, *opening, index, *entries]) + "\n"


def pages() -> dict[Path, str]:
    modules = {n: m for n in ppl.__all__ if inspect.ismodule(m := getattr(ppl, n))}
    links = ", ".join(f"[`{name}`](api/{name}.md)" for name in modules)
    opening = [
        "# API reference",
        "These are the names in `pplatent`, with the records that its functions return. Its "
        f"sub-modules are {links}. [Arguments that recur](families.md#arguments), such as "
        "`random_seed` and `ci_prob`, are explained once.",
    ]
    return {DOCS / "api.md": page(ppl, opening, RECORDS)} | {
        DOCS / "api" / f"{name}.md": page(module, [f"# pplatent.{name}", prose(module)], [])
        for name, module in modules.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
