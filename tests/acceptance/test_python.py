"""The Python engines and a user's script, which need no worker."""

import json
import subprocess

import pytest

from tests.e2e.support import BIN
from tests.e2e.worker import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)

SCRIPT = """
import sys, time, torch, trainbench
device = sys.argv[1]
size = 4096 if device == "cuda" else 256
model = torch.nn.Linear(size, size).to(device)
optimizer = torch.optim.SGD(model.parameters(), 1e-6)
batch = torch.randn(size, size, device=device)
torch.empty(1 << 30, dtype=torch.uint8, device=device)  # Only set-up needs this much.

def step(x):
    optimizer.zero_grad()
    model(x).square().mean().backward()
    optimizer.step()

def seconds_of(steps):
    start = time.perf_counter()
    for _ in range(steps):
        step(batch)
    model.bias.sum().item()
    return time.perf_counter() - start

seconds_of(20)
print("own rate", 50 * size / seconds_of(50))
for x in trainbench.steps([batch] * 10**6):
    step(x)
"""


def run(site, engine, *arguments):
    hello = subprocess.check_output(
        [BIN / "trainbench-agent", "--describe"], stderr=subprocess.DEVNULL
    )
    if engine not in json.loads(hello)["frameworks"]:
        pytest.skip(f"needs the package {engine}")
    pytest.importorskip("numpy", reason="needs the package numpy")
    how = ("--engine", engine, "--repeat", 1, "--limit", 256, "--steps", 8)
    rows = site.rows("run", *arguments, *how, status=None)
    if "cannot use the device" in (rows[0]["detail"] or "") and engine != "pytorch":
        pytest.skip(f"needs a build of {engine} for CUDA")
    assert [row["detail"] for row in rows if row["state"] != "succeeded"] == []
    return rows


@pytest.mark.parametrize("engine", ["pytorch", "jax", "tensorflow"])
def test_an_engine_trains_alike_stock_and_tuned(site, engine, device):
    stock, tuned = run(site, engine, "cnn-cifar", "--device", device, "--tuning", "stock,tuned")
    assert tuned["train_loss"] == pytest.approx(stock["train_loss"], rel=1e-2)
    assert tuned["weights_checksum"] == pytest.approx(stock["weights_checksum"], rel=1e-4)


def test_recurrent_layers_are_stored_in_the_precision_that_they_use(site, device):
    import torch

    (row,) = run(
        site, "pytorch", "gru", "--device", device, "--tuning", "stock", "--precision", "bf16"
    )
    with torch.autocast(device, torch.bfloat16):
        ones = torch.ones(2, 3, 4, device=device, dtype=torch.bfloat16)
        used = torch.nn.GRU(4, 4).to(device)(ones)[0].dtype
    assert row["precision"] == ("bf16+fp16" if used == torch.float16 else "bf16")


def test_a_script_is_timed_as_it_times_itself(site, record_property, device):
    (site.folder / "train.py").write_text(SCRIPT)
    how = ("--device", device, "--repeat", 1, "--seconds", 1, "--format", "json")
    (row,) = json.loads(site.cli("run", "train.py", *how, "--", "{device}").stdout)
    (log,) = site.sql("SELECT line FROM logs WHERE line LIKE 'own rate%'")
    ratio = row["samples_per_s"] / float(log["line"].split()[-1])
    record_property(f"a script's reported over its own rate, on {device}", ratio)
    if device == "cuda":
        # Without a wait for the device, the rate would be many times too high.
        assert 0.8 < ratio < 1.25
        assert 0 < row["peak_device_bytes"] < 1 << 30
    assert row["samples"] == row["steps"] * row["global_batch"] > 0
