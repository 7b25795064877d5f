"""This build against another, on the CPU workloads of the benchmarks pytorch and native.

TRAINBENCH_OTHER_BUILD names the other build's folder, which holds bin/. BENCH_WORKLOADS
(comma-separated) chooses fewer, BENCH_PAIRS the number of turns (4), and BENCH_SECONDS their
length (1).
"""

import os
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.bench.ratios import across, check, paired_ratio, take_turns
from tests.bench.rivals import NATIVE, SECONDS, SETTINGS, WORKLOADS, Rates
from tests.bench.runs import chosen, rows, turns
from tests.e2e.support import BIN

OTHER_BUILD = "TRAINBENCH_OTHER_BUILD"
LEAST_UPPER_BOUND = 0.97
LEAST_MEAN = 0.98


def rate(programs: Path, home: str, workload: str, engine: str) -> float:
    sets = [f"--set={key}={value}" for key, value in SETTINGS.get(workload, {}).items()]
    options = ["--engine", engine, "--device", "cpu", "--repeat", 1, "--seconds", SECONDS]
    (row,) = rows(home, "run", workload, *options, *sets, programs=programs)
    return float(row["samples_per_s"])


def measure(other: Path, workload: str, engine: str) -> Rates:
    # A home belongs to one coordinator, so each build needs its own.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as this_home,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as other_home,
    ):
        rivals = {
            "this": partial(rate, BIN, this_home, workload, engine),
            "other": partial(rate, other, other_home, workload, engine),
        }
        return take_turns(rivals, turns(4))


def judge(what: str, rates: Rates) -> bool:
    ratio = paired_ratio(rates["this"], rates["other"])
    this, other = (statistics.geometric_mean(rates[build]) for build in ("this", "other"))
    met = ratio.high >= LEAST_UPPER_BOUND
    print(
        f"{what}, {this:,.0f} against {other:,.0f} samples/s: {ratio}, target not wholly below "
        f"{LEAST_UPPER_BOUND}: {'met' if met else 'MISSED'}",
        flush=True,
    )
    return met


def run() -> bool:
    other = Path(os.environ.get(OTHER_BUILD, "")).resolve() / "bin"
    if not (other / "trainbench").is_file():
        sys.exit(f"set {OTHER_BUILD} to another build's folder, which holds bin/trainbench")
    if os.environ.get("TRAINBENCH_WORKER"):
        sys.exit("unset TRAINBENCH_WORKER, or both builds would run the same worker")
    if turns(4) < 2:
        sys.exit("an interval needs at least two turns; raise BENCH_PAIRS")
    workloads = chosen("BENCH_WORKLOADS", WORKLOADS)
    cases = [(workload, "libtorch") for workload in workloads]
    cases += [(workload, "native") for workload in workloads if workload in NATIVE]
    met, measured = True, []
    for workload, engine in cases:
        measured.append(measure(other, workload, engine))
        met &= judge(f"{workload} on {engine}", measured[-1])
    this_means, other_means = (
        across([it[build] for it in measured]) for build in ("this", "other")
    )
    return (
        check("geometric mean", paired_ratio(this_means, other_means), at_least=LEAST_MEAN) and met
    )
