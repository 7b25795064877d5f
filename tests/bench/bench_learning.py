"""`llama-small` learns the project's docs, as bytes, as well as its PyTorch twin.

Both start from the same weights and see the same batches. BENCH_STEPS sets their number (100)."""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch

from tests.e2e.support import ROOT
from tests.e2e.worker import lower, train
from tests.twins.pairing import load_weights, paired_parameters, recorded_batches
from tests.twins.workloads import make_twin

WORKLOAD, TEST_SAMPLES, TOLERANCE = "llama-small", 32, 0.02


def run() -> bool:
    steps, threads = int(os.environ.get("BENCH_STEPS", 100)), len(os.sched_getaffinity(0))
    model, twin = lower(WORKLOAD), make_twin(WORKLOAD)
    (length,) = twin.sample
    text = b"".join(path.read_bytes() for path in sorted(ROOT.glob("docs/*.md")))
    cut = len(text) - TEST_SAMPLES * length - 1
    with tempfile.TemporaryDirectory() as folder:
        data: dict[str, object] = {"fingerprint": "0" * 64}
        for name, part in {"train": text[:cut], "test": text[cut:]}.items():
            (file := Path(folder, name)).write_bytes(part)
            samples = (len(part) - 1) // length
            data[name] = {"inputs": str(file), "samples": str(samples), "token_bytes": 1}
        model["data"]["test_samples"] = TEST_SAMPLES
        record = ["initial", "inputs", "labels"]
        rank = train(folder, model, data=data, steps=steps, threads=threads, record=record)
        load_weights(paired_parameters(twin, model), rank.tensors("initial"))
        batches = recorded_batches(rank, model)

    torch.set_num_threads(threads)
    optimizers = twin.optimizers()
    for batch in batches:
        twin.step(batch, optimizers)
    held_out = torch.tensor(list(text[cut:]))
    with torch.no_grad():
        wanted = twin.loss(held_out[:-1].view(-1, length), held_out[1:].view(-1, length)).item()

    loss = rank.finished["test_loss"]
    shares = np.unique(held_out, return_counts=True)[1] / len(held_out)
    entropy = -float(shares @ np.log(shares))
    print(
        f"Test loss after {steps} steps on {cut:,} bytes: {loss:.4f}, and the twin's {wanted:.4f}"
    )
    print(f"A model that knew only how often each byte occurs would reach {entropy:.4f}")
    met = abs(loss / wanted - 1) <= TOLERANCE and loss < 0.9 * entropy
    target = f"within {TOLERANCE:.0%} of the twin, and a tenth below that"
    print(f"They differ by {abs(loss / wanted - 1):.3%}; {target}: {'met' if met else 'MISSED'}")
    return met
