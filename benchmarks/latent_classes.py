"""Maximum likelihood for latent classes beside StepMix, and the time against the number of rows.

Run it as ``python -m benchmarks.latent_classes``, after ``pip install stepmix==3.0.0``. Times are
CPU seconds on one thread, without compilation.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import pplatent as ppl
from benchmarks.measure import Row, cpu_timed, print_table

N_ROWS, N_ITEMS, N_CLASSES = 100_000, 20, 4
QUIET: dict[str, Any] = {"random_seed": 0, "progressbar": False}


def simulate(n_rows: int, n_levels: int) -> np.ndarray:
    """Classes of unequal size, which overlap: each is drawn around the same margins."""
    rng = np.random.default_rng(0)
    chances = rng.dirichlet(np.full(n_levels, 2.0), (N_CLASSES, N_ITEMS))
    labels = rng.choice(N_CLASSES, n_rows, p=np.arange(1, N_CLASSES + 1) / 10)
    return (rng.random((n_rows, N_ITEMS, 1)) > chances.cumsum(axis=-1)[labels, :, :-1]).sum(axis=-1)


def _fit(rows: np.ndarray) -> float:
    result = ppl.fit(ppl.mixture(rows, N_CLASSES, "categorical"), **QUIET)
    return float(result["fit"]["log_likelihood"])


def _sweeps(rows: np.ndarray) -> float:
    model, short = ppl.mixture(rows, N_CLASSES, "categorical"), {"chains": 1, "thin": 1, "cores": 1}
    result = ppl.sample(model, "gibbs", 200, 0, log_likelihood=False, **short, **QUIET)
    return float(result.attrs["sampling_cpu_time"])


def _stepmix(rows: np.ndarray, **options: Any) -> tuple[float, float, int]:
    from stepmix.stepmix import StepMix

    kind = "binary" if rows.max() == 1 else "categorical"
    peer = StepMix(N_CLASSES, measurement=kind, random_state=0, progress_bar=0, **options)
    seconds = cpu_timed(peer.fit, rows)[1]
    return len(rows) * peer.score(rows), seconds, peer.n_iter_


def against_stepmix() -> Iterator[Row]:
    """Its one start is timed again for as few iterations as bring it within a nat of ours."""
    for n_levels in 2, 4:
        _fit(rows := simulate(N_ROWS, n_levels))
        ours, seconds = cpu_timed(_fit, rows)
        theirs, by_default, enough = _stepmix(rows)
        matched, too_few = by_default if theirs > ours - 1 else np.inf, 0
        while matched < np.inf and enough > 1.1 * too_few + 1:
            reached, took, tried = _stepmix(rows, max_iter=(enough + too_few) // 2)
            if reached > ours - 1:
                enough, matched = tried, took
            else:
                too_few = tried
        yield {
            "Levels": n_levels,
            "Ours": seconds,
            "StepMix at defaults": by_default,
            "Its log-likelihood less ours": f"{theirs - ours:.3f}",
            "Ratio": by_default / seconds,
            "Ratio within one nat": matched / seconds,
        }


def against_rows() -> Iterator[Row]:
    _sweeps(simulate(N_ROWS // 4, 4))
    for n_rows in N_ROWS // 4, N_ROWS, 4 * N_ROWS:
        seconds = cpu_timed(_fit, rows := simulate(n_rows, 4))[1]
        yield {"Rows": n_rows, "Default fit": seconds, "Search and 200 sweeps": _sweeps(rows)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        print_table(against_stepmix())
        print()
        print_table(against_rows())
