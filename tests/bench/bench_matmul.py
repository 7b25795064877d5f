"""The ceiling `matmul` in fp32 against a loop of nothing but fused multiply-adds."""

import os
import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.bench.ceiling import ceiling_flops
from tests.bench.ratios import check_surely, paired_ratio, take_turns
from tests.bench.runs import run_once, turns

TARGET = 0.8


def run() -> bool:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        source, loop = Path(__file__).with_name("fma_loop.c"), Path(folder) / "fma_loop"
        options = ("-O2", "-march=native", "-fopenmp")
        subprocess.run([os.environ["CC"], *options, source, "-o", loop], check=True)
        threads = run_once(folder, "matmul", {}, "--seconds", 0.1)["threads"]
        places = {"OMP_NUM_THREADS": str(threads), "OMP_PLACES": "cores", "OMP_PROC_BIND": "true"}

        def bare() -> float:
            return float(subprocess.check_output([loop, "0.5"], env=os.environ | places).split()[0])

        rivals = {"matmul": lambda: ceiling_flops(folder, threads), "loop": bare}
        rates = take_turns(rivals, turns(10))
    for name, own in rates.items():
        print(f"{name}: {statistics.geometric_mean(own) / 1e9:.0f} GFLOP/s")
    ratio = paired_ratio(rates["matmul"], rates["loop"])
    return check_surely("matmul over the loop", ratio, TARGET)
