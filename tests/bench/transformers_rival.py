"""Trains transformers' own model of a workload, as a process that speaks as pytorch_rival.py does.

Arguments: the workload, the style (eager or compiled), the device, the precision and the batch.
"""

import sys
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.bench.pytorch_rival import seconds_of, steps_per_second
from tests.twins.in_transformers import loss_of
from tests.twins.language import CONFIGS
from tests.twins.workloads import make_twin


def main(workload: str, style: str, device: str, precision: str, batch: str) -> None:
    torch.set_flush_denormal(True)  # First, so that all threads inherit it.
    torch.manual_seed(0)
    with torch.device("meta"):
        twin = make_twin(workload)
    print(0, flush=True)
    sys.stdin.readline()
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(**CONFIGS[workload]),
            attn_implementation="sdpa",
            dtype=torch.float32,
        ).train()
    optimizer = twin.optimizer(model.parameters(), fused=True)
    forward = torch.compile(model) if style == "compiled" else model

    def step() -> None:
        tokens = torch.randint(twin.classes, (int(batch), twin.sample[0] + 1), device=device)
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            loss = loss_of(forward, tokens)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), twin.clip_norm)
        optimizer.step()
        optimizer.zero_grad()

    seconds_of(step, 2, device)
    answer: float = torch.get_num_threads()
    while True:
        if device == "cuda":  # The others need its memory meanwhile.
            optimizer.state.clear()
            torch.cuda.empty_cache()
        else:
            time.sleep(0.25)  # Until then OpenMP's idle threads spin, and slow the next rival.
        print(answer, flush=True)
        if not (line := sys.stdin.readline()):
            return
        seconds_of(step, 3 if device == "cuda" else 1, device)
        answer = int(batch) * steps_per_second(step, float(line), device)


if __name__ == "__main__":
    main(*sys.argv[1:])
