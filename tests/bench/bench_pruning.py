"""Inference of 4,096-wide dense layers at batch 64: pruned to 90 % against whole, in fp32.

BENCH_PAIRS is the number of turns (5).
"""

import statistics
import tempfile
from functools import partial

from tests.bench.ratios import check, paired_ratio, take_turns
from tests.bench.runs import rate_of, turns

NETWORK = {"layers": 2, "nodes": 4096, "input": 4096, "output": 4096}


def rate(home: str, engine: str, sparsity: float) -> float:
    options = ("--engine", engine, "--task", "infer", "--batch", 64, "--limit", 1024)
    return rate_of(home, "paradnn-fc", NETWORK | {"sparsity": sparsity}, *options, "--seconds", 1)


def run() -> bool:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        rivals = {engine: partial(rate, home, engine, 0) for engine in ("libtorch", "native")}
        rates = take_turns(rivals | {"sparse": partial(rate, home, "native", 0.9)}, turns(5))
    means = {name: statistics.geometric_mean(values) for name, values in rates.items()}
    print("samples/s: " + ", ".join(f"{name} {mean:,.0f}" for name, mean in means.items()))
    fastest = max(rivals, key=means.__getitem__)
    ratio = paired_ratio(rates["sparse"], rates[fastest])
    return check(f"90 % sparse against dense {fastest}", ratio, at_least=2.5)
