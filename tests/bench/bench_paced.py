"""What trainbench reports at default settings of scripts whose true rate is known."""

import concurrent.futures
import contextlib
import tempfile
from pathlib import Path
from typing import Any

from tests.e2e.paced_scripts import BATCH, Paced
from tests.e2e.site import Site

TOLERANCE = 0.03
# The scripts mostly sleep.
SIDE_BY_SIDE = 3
LIBRARIES = ("plain", "trainer", "accelerate", "lightning", "hydra", "keras")
ONE_RANK: list[dict[str, Any]] = [
    {},
    {"accumulate": 2},
    {"accumulate": 16},
    {"accumulate": 64},
    {"workers": 2, "load": 1},
    {"workers": 8, "load": 2.5, "accumulate": 3},
    {"workers": 16, "load": 4},
]
TWO_RANKS: list[dict[str, Any]] = [
    {"ranks": 2, "accumulate": 8},
    {"ranks": 2, "workers": 4, "load": 1.5},
]


def grid() -> list[Paced]:
    return [
        Paced(library, marked=marked, **settings)
        for library in LIBRARIES
        for settings in ONE_RANK + TWO_RANKS * (library not in ("hydra", "keras"))
        for marked in (0, 1)
    ]


def measure(paced: Paced) -> tuple[float, bool]:
    """Returns the reported rate over the true one, and whether all else is right."""
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Site(Path(folder))) as site:
        row = paced.run(site)
    ratio = row["samples_per_s"] / paced.true_rate
    batch = BATCH * paced.accumulate * paced.ranks
    right = (row["reason"], row["global_batch"], row["epoch_samples"]) == (
        None,
        batch,
        paced.samples,
    )
    seen = f"{row['steps']} steps in {row['train_s']:.1f} s, after {row['warmup_s']:.1f} s"
    wrong = f"; WRONG: {row['reason']}, batch {row['global_batch']}, epoch {row['epoch_samples']}"
    print(f"{paced}: {ratio:.3f} of the truth; {seen}{'' if right else wrong}", flush=True)
    return ratio, right


def run() -> bool:
    with concurrent.futures.ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        ratios, right = zip(*pool.map(measure, grid()), strict=True)
    met = all(right) and all(abs(ratio - 1) <= TOLERANCE for ratio in ratios)
    spread = f"{min(ratios):.3f} to {max(ratios):.3f} in {len(ratios)} cases"
    print(f"reported over true rate: {spread}, target within 3 %: {'met' if met else 'MISSED'}")
    return met
