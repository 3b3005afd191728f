"""Run benchmarks and print each as a Markdown table."""

import argparse
import importlib
import os
import platform
from importlib.metadata import version

from benchmarks.measure import print_table, use_one_thread

BENCHMARKS = {
    "imports": "time that importing pplatent adds to importing PyMC",
    "cores": "time of the default sampler on one core and on two",
    "changed": "compilation and speed after a change of prior or an added term",
    "rate": "arithmetic in the mixture's pass, against a matrix product",
    "samplers": "each of our samplers on a plain PyMC model, against pm.Metropolis and nutpie",
    "iteration": "time of one EM iteration, against a peer library",
    "variational": "time of one iteration of variational Bayes, against scikit-learn",
    "spread": "means and spreads of variational Bayes, against the exact posterior",
    "fit": "time of the factory and a default fit, against a peer library",
    "scaling": "time and peak memory against the number of rows (Linux only)",
    "width": "time and peak memory against the number of columns (Linux only)",
    "likelihood": "time of one state-space likelihood, against statsmodels",
    "length": "time and memory of that likelihood against the length of the series",
    "parquet": "peak memory of a fit to Parquet files against the number of rows (Linux only)",
    "workers": "time of that fit on one Dask worker and on two",
    "autoencoder": "time of a default variational autoencoder, compilation included",
    "epochs": "time of one of its epochs against the number of rows",
    "adaptive": "time of a million adaptive-rejection draws, against SciPy",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:12} {purpose}" for name, purpose in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="name", help="benchmarks to run (default: all)")
    parser.add_argument("--only", default="", metavar="TEXT", help="only workloads named with TEXT")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs behind each median")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"unknown benchmark {unknown[0]!r}; choose from {', '.join(BENCHMARKS)}")
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")

    use_one_thread()
    from benchmarks.workloads import all_workloads

    workloads = [w for w in all_workloads() if options.only in w.name]
    plan = {name: [w for w in workloads if name in w.benchmarks] for name in BENCHMARKS}
    names = [name for name in options.names or BENCHMARKS if plan[name]]
    if not names:
        parser.error(f"no workload of these benchmarks has {options.only!r} in its name")

    libraries = ", ".join(f"{p} {version(p)}" for p in ["pymc", "nutpie", "numba", "scikit-learn"])
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, ", end="")
    print(f"Python {platform.python_version()}, {libraries}; seeds: {options.seeds}")
    for name in names:
        benchmark = importlib.import_module(f"benchmarks.{name}")
        print(f"\n## {name}: {BENCHMARKS[name]}\n")
        print_table(row for w in plan[name] for row in benchmark.rows(w, range(options.seeds)))


if __name__ == "__main__":
    main()
