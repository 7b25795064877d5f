"""Two ranks of trainbench against two of tuned PyTorch under DistributedDataParallel, over Gloo.

Each rank has half of the cores. BENCH_PAIRS sets the number of turns (10).
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

from tests.bench.ratios import check, paired_ratio, take_turns
from tests.bench.runs import rate_of, turns
from tests.e2e.support import ROOT

SECONDS = 1
OPTIONS = ("--ranks-per-node", 2, "--seconds", SECONDS)
WORKLOADS: dict[str, dict[str, int]] = {"cnn-cifar": {}, "resnet18": {"image": 32, "classes": 10}}


def start_rival(workload: str, rank: int, cores: list[int], store: str) -> subprocess.Popen[str]:
    arguments = [workload, json.dumps(WORKLOADS[workload]), str(rank), json.dumps(cores), store]
    command = [sys.executable, "-m", "tests.bench.ddp_rival", *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1, cwd=ROOT)


def rival_rate(ranks: list[subprocess.Popen[str]], seconds: float | None = SECONDS) -> float:
    for rank in ranks if seconds else []:
        print(seconds, file=rank.stdin)
    answers = [rank.stdout.readline() for rank in ranks if rank.stdout]
    if not all(answers):
        raise RuntimeError("a PyTorch rank ended; its error is above")
    return float(answers[0])


def compare(workload: str, cores: list[int], folder: str) -> bool:
    half = len(cores) // 2
    with contextlib.ExitStack() as stack:
        ranks = [
            stack.enter_context(
                start_rival(workload, rank, cores[rank * half :][:half], f"{folder}/{workload}")
            )
            for rank in range(2)
        ]
        rival_rate(ranks, seconds=None)  # Until they are warm.
        rivals = {
            "DistributedDataParallel": partial(rival_rate, ranks),
            "trainbench": partial(
                rate_of, f"{folder}/home", workload, WORKLOADS[workload], *OPTIONS
            ),
        }
        rates = take_turns(rivals, turns(10))
    means = (f"{name} {statistics.geometric_mean(own):,.0f}" for name, own in rates.items())
    print(f"{workload}, samples/s: {', '.join(means)}")
    ratio = paired_ratio(rates["trainbench"], rates["DistributedDataParallel"])
    return bool(check(f"  {workload} against DistributedDataParallel", ratio, at_least=1))


def run() -> bool:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        print("Two ranks were not compared: they need two cores.")
        return False
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        met = [compare(workload, cores, folder) for workload in WORKLOADS]
    return all(met)
