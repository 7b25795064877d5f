"""Tuned trainbench against the better of tuned and compiled PyTorch on large image models.

BENCH_WORKLOADS and BENCH_PRECISIONS (comma-separated) choose fewer, and BENCH_PAIRS the number of
turns (6).
"""

from tests.bench.ratios import check_surely, paired_ratio
from tests.bench.rivals import describe, measure
from tests.bench.runs import chosen, precisions

# With the workloads' own batch of 32, each turn would take minutes on a few cores.
BATCHES = {"vit-b16": 4, "resnet50": 16}
TARGET = 1.2


def compare(workload: str, precision: str) -> bool:
    rates = measure(workload, "cpu", precision, BATCHES[workload])
    share = describe(workload, f"in {precision} at batch {BATCHES[workload]}", "libtorch", rates)
    ratio = paired_ratio(rates["libtorch"], rates["better"])
    return check_surely("  against the better PyTorch", ratio, TARGET, share)


def run() -> bool:
    workloads, known = chosen("BENCH_WORKLOADS", list(BATCHES)), precisions(["fp32", "bf16"])
    return all([compare(workload, precision) for workload in workloads for precision in known])
