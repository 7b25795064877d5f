"""Tuned trainbench against PyTorch twins of its workloads, in fp32, on the CPU and any GPU.

BENCH_WORKLOADS and BENCH_DEVICES (comma-separated) choose fewer, BENCH_PAIRS the number of
turns (10), and BENCH_SECONDS their length (1).
 On a GPU, TRAINBENCH_PYTHON must name a Python whose PyTorch has CUDA.
"""

import subprocess
import sys

from tests.bench.ratios import across, check, paired_ratio
from tests.bench.rivals import SMALL, WORKLOADS, Rates, describe, measure
from tests.bench.runs import chosen
from tests.e2e.support import gpu_count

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
        ratio = paired_ratio(rates["libtorch"], rates[rival])
        if target is None:
            print(f"{label}: {ratio}")
        else:
            met &= check(label, ratio, at_least=target)
    return met


def compare_one(workload: str, device: str) -> bool:
    rates = measure(workload, device)
    describe(workload, f"on {device}", "libtorch", rates)
    return judge(workload, rates, {"plain": None, "better": 0.95, "graph": 0.95})


def small_means(device: str) -> Rates:
    measured = [measure(workload, device) for workload in SMALL]
    rivals = set.intersection(*map(set, measured))
    return {rival: across([rates[rival] for rates in measured]) for rival in rivals}


def compare_small(device: str) -> bool:
    means = small_means(device)
    print(f"\n{', '.join(SMALL)} on {device}")
    return judge("geometric mean", means, {"plain": 2, "better": 1.25})


def compare_on(device: str, workloads: list[str]) -> bool:
    verdicts = [compare_one(workload, device) for workload in workloads]
    if set(SMALL) <= set(workloads):
        verdicts.append(compare_small(device))
    return all(verdicts)


def pytorch_has_cuda() -> bool:
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", probe]).returncode == 0


def run() -> bool:
    workloads = chosen("BENCH_WORKLOADS", WORKLOADS)
    met = True
    for device in chosen("BENCH_DEVICES", ["cpu", "cuda"] if gpu_count() else ["cpu"]):
        if device == "cuda" and not pytorch_has_cuda():
            print("\nThe GPU was not compared: this PyTorch has no CUDA. Set TRAINBENCH_PYTHON")
            print("to a Python with PyTorch for CUDA, torchvision, SciPy and pytest.")
            return False
        met &= compare_on(device, workloads)
    return met
