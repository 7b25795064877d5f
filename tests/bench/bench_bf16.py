"""Tuned trainbench in bf16 on small convolutional networks, against PyTorch and against its fp32.

BENCH_WORKLOADS (comma-separated) chooses fewer, and BENCH_PAIRS the number of turns (10).
"""

from tests.bench.ratios import check_surely, paired_ratio
from tests.bench.rivals import describe, measure
from tests.bench.runs import chosen, precisions

WORKLOADS = ["cnn-mnist", "cnn-cifar", "resnet18"]
TARGET = 1.5


def compare(workload: str) -> bool:
    rates = measure(workload, "cpu", "bf16")
    share = describe(workload, "in bf16", "libtorch", rates)
    over = {rival: paired_ratio(rates["libtorch"], rates[rival]) for rival in ("better", "fp32")}
    met = check_surely("  against the better PyTorch", over["better"], TARGET, share)
    return check_surely("  against tuned fp32", over["fp32"], 1) and met


def run() -> bool:
    workloads = chosen("BENCH_WORKLOADS", WORKLOADS) if precisions(["bf16"]) else []
    return all([compare(workload) for workload in workloads])
