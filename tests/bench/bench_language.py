"""Tuned trainbench against the better of eager and compiled transformers, on the CPU.

BENCH_WORKLOADS and BENCH_PRECISIONS (comma-separated) choose fewer, BENCH_PAIRS the number of
turns (5), and BENCH_SECONDS a fifth of their length (1). The acceptance does the same on a GPU.
"""

import contextlib
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.bench.ratios import check, paired_ratio, take_turns
from tests.bench.rivals import SECONDS, Rates, Rival
from tests.bench.runs import chosen, rate_of, turns
from tests.e2e.frameworks import python_with_transformers
from tests.e2e.worker import lower

# One sample of gpt2 already takes seconds on a few cores.
BATCHES = {"llama-small": 4, "gpt2": 1}
STYLES = ["eager", "compiled"]
TURN_SECONDS = 5 * SECONDS


def measure(workload: str, device: str, precision: str, batch: int) -> Rates:
    """Returns tokens per second. The rivals stay for all turns, so that they compile once."""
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
        samples = take_turns(rivals, turns(5))
    (length,) = lower(workload)["data"]["shape"]
    rates = {name: [length * rate for rate in own] for name, own in samples.items()}
    return rates | {"better": max((rates[it] for it in STYLES), key=statistics.geometric_mean)}


def judge(what: str, rates: Rates) -> bool:
    means = (f"{it} {statistics.geometric_mean(rates[it]):,.0f}" for it in ("libtorch", *STYLES))
    print(f"\n{what}, tokens/s: {', '.join(means)}")
    ratio = paired_ratio(rates["libtorch"], rates["better"])
    return check("  against the better of eager and compiled transformers", ratio, at_least=0.95)


def run() -> bool:
    met = True
    for workload in chosen("BENCH_WORKLOADS", list(BATCHES)):
        for precision in chosen("BENCH_PRECISIONS", ["fp32", "bf16"]):
            what = f"{workload} in {precision} at batch {BATCHES[workload]}"
            if precision == "bf16" and "bf16" not in Path("/proc/cpuinfo").read_text():
                print(f"\n{what} was not compared: this CPU has no bf16")
            else:
                met &= judge(what, measure(workload, "cpu", precision, BATCHES[workload]))
    return met
