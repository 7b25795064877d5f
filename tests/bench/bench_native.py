"""Training with the engine native against tuned and compiled PyTorch, in fp32 on the same threads.

BENCH_WORKLOADS (comma-separated) chooses fewer, and BENCH_PAIRS the number of turns (10).
"""

import contextlib
import statistics
import tempfile
from collections.abc import Callable
from functools import partial

from tests.bench.bench_pytorch import SECONDS, SETTINGS, PyTorchRival
from tests.bench.ceiling import ceiling_flops, share
from tests.bench.ratios import check, paired_ratio, take_turns
from tests.bench.runs import chosen, rate_of, turns

TARGETS = {"cnn-mnist": 2.5, "cnn-cifar": 2.5, "rnn": 1.5, "fnn": 1.5, "resnet18": 1.0}


def compare(workload: str, home: str) -> bool:
    settings = SETTINGS.get(workload, {})
    with contextlib.ExitStack() as stack:
        rivals: dict[str, Callable[[], float]] = {}
        for style in ("tuned", "compiled"):
            rival = stack.enter_context(PyTorchRival(workload, style, "cpu"))
            threads = int(rival.answer())
            rivals[style] = rival.samples_per_second
        options = ("--engine", "native", "--threads", threads, "--seconds", SECONDS)
        rivals["native"] = partial(rate_of, home, workload, settings, *options)
        rivals["matmul"] = partial(ceiling_flops, home, threads)
        rates = take_turns(rivals, turns(10))

    ceilings = rates.pop("matmul")
    means = {name: statistics.geometric_mean(values) for name, values in rates.items()}
    listed = ", ".join(f"{name} {mean:,.0f}" for name, mean in means.items())
    print(f"\n{workload}, {threads} threads, samples/s: {listed}")
    print(f"  {share(workload, settings, rates['native'], ceilings)}, aim 0.5")
    better = max("tuned", "compiled", key=means.__getitem__)
    ratio = paired_ratio(rates["native"], rates[better])
    return check(f"  native against {better} PyTorch", ratio, at_least=TARGETS[workload])


def run() -> bool:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        met = [compare(workload, home) for workload in chosen("BENCH_WORKLOADS", list(TARGETS))]
    return all(met)
