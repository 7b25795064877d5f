"""trainbench and PyTorch twins of its workloads take turns, once for all benchmarks that ask."""

import contextlib
import functools
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from tests.bench.ceiling import ceiling_flops, needed_flops, share
from tests.bench.ratios import Ratio, take_turns
from tests.bench.runs import rate_of, turns
from tests.e2e.support import ROOT

SECONDS = float(os.environ.get("BENCH_SECONDS", 1))
SMALL = ["fnn", "cnn-mnist", "rnn", "gan"]
WORKLOADS = [*SMALL, "cnn-cifar", "cnn-224", "resnet18", "lstm", "transformer-small"]
NATIVE = ["fnn", "cnn-mnist", "rnn", "cnn-cifar", "resnet18"]
SETTINGS = {"resnet18": {"image": 32, "classes": 10}}

# Samples per second, by rival and turn.
Rates = dict[str, list[float]]


class Rival(subprocess.Popen[str]):
    """A module of this folder that speaks as pytorch_rival.py does."""

    def __init__(self, python: object, module: str, *arguments: str) -> None:
        command = [str(python), "-m", f"tests.bench.{module}", *arguments]
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, bufsize=1, cwd=ROOT)

    def answer(self) -> float:
        assert self.stdout
        if line := self.stdout.readline():
            return float(line)
        raise RuntimeError(f"{self.args!r} ended with status {self.wait()}; its error is above")

    def warm_up(self) -> int:
        """Returns its thread count."""
        print(file=self.stdin)
        return int(self.answer())

    def samples_per_second(self, seconds: float = SECONDS) -> float:
        print(seconds, file=self.stdin)
        return self.answer()


@functools.cache
def measure(workload: str, device: str, precision: str = "fp32", batch: int = 0) -> Rates:
    """Also has "better", of tuned and compiled, and on a CPU the "ceiling" in FLOP/s. In bf16, a
    workload that native can run also has tuned libtorch in "fp32"."""
    wide = precision == "fp32"
    # The plain loop converts its images with torchvision.
    plain = wide and workload in SMALL and importlib.util.find_spec("torchvision") is not None
    styles = ["plain"] * plain + ["tuned", "compiled"] + ["graph"] * (device == "cuda")
    ours = {"libtorch": ["--precision", precision]}
    if workload in NATIVE and device == "cpu":
        ours |= {"native": ["--engine", "native"]} if wide else {"fp32": []}
    with contextlib.ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        rivals: dict[str, Callable[[], float]] = {}
        # They load PyTorch together, but each chooses its kernels on a quiet machine.
        settings = json.dumps(SETTINGS.get(workload, {}))
        start = partial(Rival, sys.executable, "pytorch_rival", workload, settings)
        started = [
            stack.enter_context(start(style, device, precision, str(batch))) for style in styles
        ]
        for rival in started:
            rival.answer()
        for style, rival in zip(styles, started, strict=True):
            threads = rival.warm_up()
            rivals[style] = rival.samples_per_second
        run = partial(rate_of, home, workload, SETTINGS.get(workload, {}), device=device)
        # The limit also shortens the test, which is not timed.
        sizes = ["--batch", batch, "--limit", 4 * batch] if batch else []
        for name, own in ours.items():
            rivals[name] = partial(run, *own, *sizes, "--threads", threads, "--seconds", SECONDS)
        if device == "cpu":
            rivals["ceiling"] = partial(ceiling_flops, home, threads, precision)
        rates = take_turns(rivals, turns(6 if batch else 10))
    # Chosen by the mean: the better of each turn would be better than either really is.
    return rates | {"better": max(rates["tuned"], rates["compiled"], key=statistics.geometric_mean)}


def describe(workload: str, what: str, engine: str, rates: Rates) -> Ratio | None:
    """Prints the rates, and returns the engine's share of the ceiling if that was measured."""
    names = (
        name for name in (engine, "fp32", "plain", "tuned", "compiled", "graph") if name in rates
    )
    listed = ", ".join(f"{name} {statistics.geometric_mean(rates[name]):,.1f}" for name in names)
    print(f"\n{workload} {what}, samples/s: {listed}")
    if "ceiling" not in rates:
        return None
    flops = needed_flops(workload, SETTINGS.get(workload, {}))
    return share(flops, rates[engine], rates["ceiling"])
