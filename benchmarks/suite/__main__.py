"""Measure the samplers against hand-written PyMC, and write the tables in docs/speed.md."""

import argparse
import math
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measure import Row, markdown, use_one_thread

PAGE = Path("docs/speed.md")


def _table(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def _with_published(name: str, measured: Sequence[Row]) -> list[Row]:
    """The page's rows, with those just measured in their places."""
    from benchmarks.suite.tables import MEAN

    lines = _table(name).findall(PAGE.read_text())[0].strip().splitlines()
    header, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    published: list[Row] = [dict(zip(header, cells, strict=True)) for cells in body]
    rows = {row["Workload"]: row for row in [*published, *measured]}
    return [row for workload, row in rows.items() if workload != MEAN]


def _write(name: str, rows: list[Row]) -> None:
    table = "\n".join(markdown(rows))
    print("", table, sep="\n")
    PAGE.write_text(_table(name).sub(f"\n{table}\n\n", PAGE.read_text()))


def main() -> None:
    use_one_thread()
    from benchmarks.suite import runs, store, tables
    from benchmarks.workloads import all_workloads

    parser = argparse.ArgumentParser(prog="./run suite", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="only workloads named with TEXT")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs behind each median")
    parser.add_argument("--sides", nargs="*", default=store.SIDES, choices=store.SIDES)
    parser.add_argument(
        "--adaptations",
        nargs="+",
        default=runs.ADAPTATIONS,
        choices=runs.ADAPTATIONS,
        help="those of nutpie's that the baseline tries",
    )
    parser.add_argument("--resume", action="store_true", help=f"keep the runs in {store.FOLDER}")
    parser.add_argument(
        "--patience",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="start no more seeds on a side that has sampled for this long",
    )
    options = parser.parse_args()
    stores = [store.Store(w) for w in all_workloads() if "suite" in w.benchmarks]
    chosen = [one for one in stores if options.only in one.workload.name]
    for one in chosen:
        for side in options.sides:
            print(f"{one.workload.name}: {side}", flush=True)
            if not options.resume:
                one.forget(side)
            one.complete(side, options.seeds, options.patience, options.adaptations)
    if not (ready := [one for one in chosen if all(map(one.saved, store.SIDES))]):
        return
    speeds, answers = zip(*map(tables.rows, ready), strict=True)
    aside = {one.workload.name for one in stores if "aside" in one.workload.benchmarks}
    _write("ratios", tables.with_mean(_with_published("ratios", speeds), aside))
    _write("answers", _with_published("answers", answers))


if __name__ == "__main__":
    main()
