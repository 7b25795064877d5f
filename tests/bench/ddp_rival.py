"""One rank of a tuned PyTorch twin under DistributedDataParallel, on the cores that it is given.

Arguments: the workload, its settings as JSON, the rank, the cores and the store's file. It prints
a line when it is warm, and answers each line of input (seconds) with both ranks' samples/s.
"""

import json
import os
import sys
import time

import torch
from torch import distributed

from tests.bench.pytorch_rival import seconds_of, tuned_step
from tests.twins.workloads import make_twin


def main(workload: str, settings: str, rank: str, cores: str, store: str) -> None:
    os.sched_setaffinity(0, json.loads(cores))
    torch.set_flush_denormal(True)
    torch.set_num_threads(len(json.loads(cores)))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Gloo greets on standard output.
    distributed.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    torch.manual_seed(int(rank))
    twin = make_twin(workload, **json.loads(settings))
    step, _ = tuned_step(twin, list(twin.random_samples(8192)), "cpu", "tuned")
    twin.networks[0] = torch.nn.parallel.DistributedDataParallel(
        twin.networks[0], gradient_as_bucket_view=True
    )

    def slowest_step(steps: int) -> float:
        seconds = torch.tensor(seconds_of(step, steps, "cpu") / steps)
        distributed.all_reduce(seconds, distributed.ReduceOp.MAX)
        return float(seconds)

    slowest_step(3)
    step_s = slowest_step(5)
    while True:
        time.sleep(0.25)  # Until then OpenMP's idle threads spin, and would slow the next rival.
        print(2 * twin.batch / step_s, file=answers, flush=True)
        if not (line := sys.stdin.readline()):
            return distributed.destroy_process_group()
        slowest_step(2)
        step_s = slowest_step(max(2, round(float(line) / step_s)))


if __name__ == "__main__":
    main(*sys.argv[1:])
