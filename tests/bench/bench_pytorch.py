"""Tuned trainbench against PyTorch twins of its workloads, in fp32, on the CPU and any GPU.

BENCH_WORKLOADS and BENCH_DEVICES (comma-separated) choose fewer, and BENCH_PAIRS the number of
turns (10). On a GPU, TRAINBENCH_PYTHON must name a Python whose PyTorch has CUDA.
"""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial

from tests.bench.ceiling import ceiling_flops, share
from tests.bench.ratios import across, check, paired_ratio, take_turns
from tests.bench.runs import chosen, rate_of, turns
from tests.e2e.support import ROOT, gpu_count

SECONDS = 1
SMALL = ["fnn", "cnn-mnist", "rnn", "gan"]
WORKLOADS = [*SMALL, "cnn-cifar", "cnn-224", "resnet18", "lstm", "transformer-small"]
SETTINGS = {"resnet18": {"image": 32, "classes": 10}}

# Samples per second, by rival and turn.
Rates = dict[str, list[float]]


class PyTorchRival(subprocess.Popen[str]):
    def __init__(self, workload: str, style: str, device: str) -> None:
        arguments = [workload, json.dumps(SETTINGS.get(workload, {})), style, device]
        command = [sys.executable, "-m", "tests.bench.pytorch_rival", *arguments]
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, bufsize=1, cwd=ROOT)

    def answer(self) -> float:
        assert self.stdout
        if line := self.stdout.readline():
            return float(line)
        raise RuntimeError(f"{self.args!r} ended with status {self.wait()}; its error is above")

    def samples_per_second(self) -> float:
        print(SECONDS, file=self.stdin)
        return self.answer()


def measure(workload: str, device: str, home: str) -> Rates:
    styles = (
        ["plain"] * (workload in SMALL) + ["tuned", "compiled"] + ["graph"] * (device == "cuda")
    )
    settings = SETTINGS.get(workload, {})
    with contextlib.ExitStack() as stack:
        rivals: dict[str, Callable[[], float]] = {}
        for style in styles:
            rival = stack.enter_context(PyTorchRival(workload, style, device))
            threads = int(rival.answer())
            rivals[style] = rival.samples_per_second
        options = ("--threads", threads, "--seconds", SECONDS)
        rivals["trainbench"] = partial(rate_of, home, workload, settings, *options, device=device)
        if device == "cpu":
            rivals["matmul"] = partial(ceiling_flops, home, threads)
        rates = take_turns(rivals, turns(10))
    ceilings = rates.pop("matmul", None)
    means = {name: statistics.geometric_mean(own) for name, own in rates.items()}
    listed = ", ".join(f"{name} {mean:,.0f}" for name, mean in means.items())
    print(f"\n{workload} on {device}, {threads} threads, samples/s: {listed}")
    if ceilings:
        print(f"  {share(workload, settings, rates['trainbench'], ceilings)}")
    # Chosen by the mean: the better of each turn would be better than either really is.
    rates["better"] = rates[max("tuned", "compiled", key=means.__getitem__)]
    return rates


RIVALS = {
    "plain": "the plain PyTorch loop",
    "better": "the better of tuned and compiled PyTorch",
    "graph": "PyTorch captured as one graph",
}


def judge(what: str, rates: Rates, targets: dict[str, float | None]) -> bool:
    met = True
    for rival, target in targets.items():
        if rival not in rates:
            continue
        label = f"  {what} against {RIVALS[rival]}"
        ratio = paired_ratio(rates["trainbench"], rates[rival])
        if target is None:
            print(f"{label}: {ratio}")
        else:
            met &= check(label, ratio, at_least=target)
    return met


def compare_on(device: str, workloads: list[str], home: str) -> bool:
    met = True
    measured = {}
    for workload in workloads:
        rates = measured[workload] = measure(workload, device, home)
        met &= judge(workload, rates, {"plain": None, "better": 0.95, "graph": 0.95})
    if set(SMALL) <= set(measured):
        print(f"\n{', '.join(SMALL)} on {device}")
        means = {rival: across([measured[w][rival] for w in SMALL]) for rival in measured["fnn"]}
        met &= judge("geometric mean", means, {"plain": 2, "better": 1.25})
    return met


def pytorch_has_cuda() -> bool:
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", probe]).returncode == 0


def run() -> bool:
    workloads = chosen("BENCH_WORKLOADS", WORKLOADS)
    met = True
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        for device in chosen("BENCH_DEVICES", ["cpu", "cuda"] if gpu_count() else ["cpu"]):
            if device == "cuda" and not pytorch_has_cuda():
                print("\nThe GPU was not compared: this PyTorch has no CUDA. Set TRAINBENCH_PYTHON")
                print("to a Python with PyTorch for CUDA, torchvision, SciPy and pytest.")
                return False
            met &= compare_on(device, workloads, home)
    return met
