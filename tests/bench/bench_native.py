"""Training with the engine native against tuned and compiled PyTorch, in fp32 on the same threads.

BENCH_WORKLOADS (comma-separated) chooses fewer, and BENCH_PAIRS the number of turns (10).
"""

from tests.bench.ratios import check, paired_ratio
from tests.bench.rivals import NATIVE, describe, measure
from tests.bench.runs import chosen

TARGETS = {"cnn-mnist": 2.5, "cnn-cifar": 2.5, "rnn": 1.5, "fnn": 1.5, "resnet18": 1.0}


def compare(workload: str) -> bool:
    rates = measure(workload, "cpu")
    describe(workload, "on cpu", "native", rates)
    ratio = paired_ratio(rates["native"], rates["better"])
    return check("  native against the better PyTorch", ratio, at_least=TARGETS[workload])


def run() -> bool:
    return all([compare(workload) for workload in chosen("BENCH_WORKLOADS", NATIVE)])
