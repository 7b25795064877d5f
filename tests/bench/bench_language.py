"""Tuned libtorch and native against the better of eager and compiled transformers, on the CPU.

BENCH_WORKLOADS and BENCH_PRECISIONS (comma-separated) choose fewer, BENCH_PAIRS the number of
turns (6), and BENCH_SECONDS a fifth of their length (1). The acceptance does the same on a GPU.
"""

import contextlib
import statistics
import tempfile
from collections.abc import Callable
from functools import partial

from tests.bench.ceiling import ceiling_flops, needed_flops, share
from tests.bench.ratios import check, check_surely, paired_ratio, take_turns
from tests.bench.rivals import SECONDS, Rates, Rival
from tests.bench.runs import chosen, precisions, rate_of, turns
from tests.e2e.frameworks import python_with_transformers
from tests.e2e.worker import lower

# One sample of gpt2 already takes seconds on a few cores.
BATCHES = {"llama-small": 4, "gpt2": 1}
STYLES = ["eager", "compiled"]
TURN_SECONDS = 5 * SECONDS
TARGETS = {"libtorch": {"fp32": 1.25, "bf16": 1.2}, "native": {"fp32": 1.5, "bf16": 1.5}}


def measure(workload: str, device: str, precision: str, batch: int) -> Rates:
    """Returns tokens per second, and on a CPU the "ceiling" in FLOP/s. The rivals stay for all
    turns, so that they compile once."""
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        start = partial(Rival, python_with_transformers(), "transformers_rival", workload)
        started = [stack.enter_context(start(it, device, precision, str(batch))) for it in STYLES]
        for rival in started:
            rival.answer()
        rivals: dict[str, Callable[[], float]] = {}
        for style, rival in zip(STYLES, started, strict=True):
            threads = rival.warm_up()
            rivals[style] = partial(rival.samples_per_second, TURN_SECONDS)
        options = ["--precision", precision, "--batch", batch, "--threads", threads]
        # The limit also shortens the test, which is not timed.
        options += ["--seconds", TURN_SECONDS, "--limit", 4 * batch]
        rivals["libtorch"] = partial(rate_of, home, workload, {}, *options, device=device)
        if device == "cpu":
            rivals["native"] = partial(rate_of, home, workload, {}, *options, "--engine", "native")
            rivals["ceiling"] = partial(ceiling_flops, home, threads, precision)
        samples = take_turns(rivals, turns(6))
    (length,) = lower(workload)["data"]["shape"]
    rates = {
        name: own if name == "ceiling" else [length * rate for rate in own]
        for name, own in samples.items()
    }
    return rates | {"better": max((rates[it] for it in STYLES), key=statistics.geometric_mean)}


def describe(what: str, rates: Rates) -> None:
    names = (it for it in (*TARGETS, *STYLES) if it in rates)
    means = (f"{it} {statistics.geometric_mean(rates[it]):,.0f}" for it in names)
    print(f"\n{what}, tokens/s: {', '.join(means)}")


def judge(what: str, rates: Rates) -> bool:
    """A GPU runs PyTorch's kernels, so there the target is only to be level."""
    describe(what, rates)
    ratio = paired_ratio(rates["libtorch"], rates["better"])
    return check("  against the better of eager and compiled transformers", ratio, at_least=0.95)


def compare(workload: str, precision: str) -> bool:
    rates = measure(workload, "cpu", precision, BATCHES[workload])
    describe(f"{workload} in {precision} at batch {BATCHES[workload]}", rates)
    flops = needed_flops(workload, {}) / lower(workload)["data"]["shape"][0]
    met = True
    for engine, targets in TARGETS.items():
        ratio = paired_ratio(rates[engine], rates["better"])
        used = share(flops, rates[engine], rates["ceiling"])
        met &= check_surely(f"  {engine} against the better", ratio, targets[precision], used)
    return met


def run() -> bool:
    workloads, known = chosen("BENCH_WORKLOADS", list(BATCHES)), precisions(["fp32", "bf16"])
    return all([compare(workload, precision) for workload in workloads for precision in known])
