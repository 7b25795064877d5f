"""The extra steps that explain an unchanged PyTorch script."""

import json
import subprocess
import sys

import pytest

from tests.e2e.frameworks import python_of
from tests.e2e.site import ONCE, own_warnings
from tests.e2e.support import ROOT

SHORT = (*ONCE, "--steps", "2")

TWIN = f"""
import sys, torch
sys.path.append({str(ROOT)!r})
from tests.twins.workloads import make_twin

twin = make_twin(sys.argv[1])
inputs, targets = twin.random_samples(2)
if inputs.dtype == torch.uint8:
    inputs = twin.normalised(inputs)
optimizers = twin.optimizers()
while True:
    twin.step((inputs, targets), optimizers)
"""

# An update has two micro-batches, of unlike lengths.
PACED = """
import time, torch
from torch import nn

class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 10**5

    def __getitem__(self, index):
        time.sleep(0.01)
        return torch.ones(3 if index // 4 % 2 else 5, 8) * torch.tensor(1.0).item()

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)
        self.second.weight = self.first.weight

    def forward(self, x):
        time.sleep(0.01)
        return self.second(self.first(x)).mean()

model = Model()
model.first.bias.register_hook(lambda gradient: time.sleep(0.02))
optimizer = torch.optim.Adam(model.parameters())
optimizer.register_step_pre_hook(lambda *_: time.sleep(0.12))
for index, x in enumerate(torch.utils.data.DataLoader(Data(), 4)):
    flip = torch.rand(1).item() < 0.5
    loss = model(x)
    loss.backward()
    total = loss.item()  # each micro-batch
    if index % 2:
        optimizer.step()
        optimizer.zero_grad()
        time.sleep(0.06)
        if loss.isnan():  # a condition
            break
        print(loss)  # printed
        kept = loss.detach().cpu().numpy()  # copied
    if index % 6 == 0:
        seldom = float(loss.detach())
"""

NOISY = """
import sys, torch
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(1)
torch._dynamo.config.error_on_recompile = True
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 1))
if sys.argv[2] == "compiled":
    model = torch.compile(model, backend="aot_eager")
optimizer = torch.optim.Adam(model.parameters())
with open(sys.argv[1], "w", buffering=1) as log:
    for step in range(int(sys.argv[3])):
        loss = model(torch.randn(4, 8)).square().mean()
        print(loss.item().hex(), sum(it.sum() for it in model.buffers()).item().hex(), file=log)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""

# Rank 1 straggles, and the exchange itself is short.
RANKS = """
import sys, time, torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

dist.init_process_group("gloo")
model = nn.Sequential(nn.Linear(8, 16), nn.Linear(16, 4))
if sys.argv[1] == "ddp":
    model = nn.parallel.DistributedDataParallel(model)
else:
    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    fully_shard(model[0], mesh=mesh)
    fully_shard(model, mesh=mesh)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
while True:
    loss = model(torch.ones(4, 8)).mean()
    time.sleep(0.3 * dist.get_rank())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""

OWN_PROFILER = """
import sys, torch
from torch.profiler import profile, schedule

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
if sys.argv[1] == "warming":
    profiler = profile(schedule=schedule(wait=0, warmup=10**9, active=1))
    profiler.start()
while True:
    if sys.argv[1] == "each step":
        with profile() as profiler:
            loss = model(torch.ones(4, 8)).mean()
        assert [event.name for event in profiler.events()].count("aten::addmm") == 1
    else:
        loss = model(torch.ones(4, 8)).mean()
    loss.backward()
    optimizer.step()
"""

PLAIN = """
import sys, torch

model = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.Flatten()).to(sys.argv[1])
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
x = torch.ones(4, 2, 5, 5, device=sys.argv[1])
while True:
    loss = model(x).mean()
    loss.backward()
    optimizer.step()
    total = loss.item()  # read
"""

# As in Lightning, the optimizer calls all the rest.
CLOSURE = """
import time, torch

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

def closure():
    time.sleep(0.1)
    model(torch.ones(4, 8) @ torch.ones(8, 8)).mean().backward()

while True:
    optimizer.step(closure)
"""

TRAINER = """
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

model = LlamaForCausalLM(LlamaConfig(
    vocab_size=64, hidden_size=32, intermediate_size=48, num_hidden_layers=1,
    num_attention_heads=4, num_key_value_heads=2,
))
tokens = torch.arange(16)
data = [{"input_ids": tokens, "labels": tokens}] * 10**5
options = TrainingArguments(
    "out", per_device_train_batch_size=2, gradient_accumulation_steps=2, use_cpu=True,
    report_to=[], save_strategy="no", disable_tqdm=True,
)
Trainer(model, options, train_dataset=data).train()
"""


def run(site, source, *arguments):
    """Returns the result, and each rank's metrics by name."""
    (site.folder / "train.py").write_text(source)
    site.cli("run", "train.py", *arguments)
    (result,) = site.sql("SELECT * FROM results")
    metrics = site.sql("SELECT * FROM metrics")
    ranks = sorted({row["rank"] for row in metrics})
    return result, *({row["name"]: row for row in metrics if row["rank"] == it} for it in ranks)


def named(metrics, prefix):
    return {
        name.removeprefix(prefix): (row["value"], row["unit"])
        for name, row in metrics.items()
        if name.startswith(prefix)
    }


def line_of(source, comment):
    (number,) = (n for n, line in enumerate(source.splitlines(), 1) if line.endswith(comment))
    return f"train.py:{number}"


@pytest.mark.parametrize("workload", ["resnet18", "transformer-small", "lstm"])
def test_a_twin_costs_what_the_catalog_says(site, workload):
    result, metrics = run(site, TWIN, *SHORT, "--", workload)
    site.cli("run", workload, *ONCE, "--steps", "1", "--batch", "2", "--tuning", "stock")
    (own,) = site.sql(f"SELECT * FROM results WHERE workload = '{workload}'")
    assert result["param_count"] == own["param_count"]
    assert result["flops_per_sample"] == own["flops_per_sample"]
    assert result["unmasked_flops_per_sample"] == own["unmasked_flops_per_sample"]
    query = f"SELECT value FROM metrics WHERE run_id = '{own['run_id']}' AND name = "
    (traffic,) = site.sql(query + "'traffic_per_step'")
    assert metrics["traffic_per_step"]["value"] == pytest.approx(traffic["value"], rel=0.4)
    operators = named(metrics, "operator:")
    assert len(operators) == 10
    if workload == "resnet18":
        assert "aten::convolution_backward" in operators
    assert metrics["phase_input_s"]["value"] is None


def test_phases_waits_and_trace_of_a_paced_script(site):
    result, metrics = run(site, PACED, *SHORT, "--trace", "trace.json")
    sleeps = {"input": 0.08, "forward": 0.02, "backward": 0.04, "update": 0.12, "other": 0.06}
    for phase, seconds in sleeps.items():
        assert seconds <= metrics[f"phase_{phase}_s"]["value"] < 1.5 * seconds + 0.04, phase
    assert result["param_count"] == 64 + 8 + 8
    assert result["flops_per_sample"] == 6 * 4 * 2 * 64
    assert named(metrics, "wait:") == {
        line_of(PACED, "each micro-batch"): (2, "item()"),
        line_of(PACED, "a condition"): (1, "bool()"),
        line_of(PACED, "printed"): (1, "print()"),
        line_of(PACED, "copied"): (1, "cpu()"),
    }
    events = json.loads((site.folder / "trace.json").read_text())["traceEvents"]
    phases = [event for event in events if event.get("cat") == "phase"]
    micro_batch = ["input", "forward", "backward"]
    assert [it["name"] for it in phases if it["name"] != "other"] == [*micro_batch * 2, "update"]
    forward = [(it["ts"], it["ts"] + it["dur"]) for it in phases if it["name"] == "forward"]
    layers = [event["ts"] for event in events if event["name"] == "aten::linear"]
    assert [sum(start < at < end for at in layers) for start, end in forward] == [2, 2]


@pytest.mark.parametrize("kind", ["eager", "compiled"])
def test_the_extra_steps_change_no_bit_and_compile_nothing(site, kind):
    result, _ = run(site, NOISY, *SHORT, "--", "timed.txt", kind, 10**9)
    assert result["flops_per_sample"] == 6 * (8 * 16 + 16)
    timed = (site.folder / "timed.txt").read_text().splitlines()
    plain = [sys.executable, "train.py", "plain.txt", kind, str(len(timed))]
    subprocess.run(plain, cwd=site.folder, check=True)
    assert timed == (site.folder / "plain.txt").read_text().splitlines()


@pytest.mark.parametrize("kind", ["ddp", "fsdp2"])
def test_waiting_for_a_straggler_is_no_communication(site, kind):
    result, quick, slow = run(site, RANKS, *SHORT, "--ranks-per-node", "2", "--", kind)
    assert result["param_count"] == 9 * 16 + 17 * 4
    assert result["flops_per_sample"] == 6 * (8 * 16 + 16 * 4)
    assert quick["compute_step_s"]["value"] < 0.15
    assert quick["phase_backward_s"]["value"] < 0.15
    assert slow["compute_step_s"]["value"] > 0.3
    assert 0 < quick["exposed_communication"]["value"] < 0.4


@pytest.mark.parametrize("kind", ["warming", "each step"])
def test_a_scripts_own_profiler_has_the_right_of_way(site, kind):
    result, metrics = run(site, OWN_PROFILER, *SHORT, "--", kind)
    assert (result["param_count"], result["flops_per_sample"]) == (9, None)
    assert "a profiler of its own" in metrics["flops_per_sample"]["missing_reason"]
    assert metrics["phase_backward_s"]["value"] > 0


def test_a_closure_is_no_work_of_the_optimizer(site):
    result, metrics = run(site, CLOSURE, *SHORT)
    assert metrics["phase_update_s"]["value"] < 0.05 < metrics["phase_other_s"]["value"]
    assert result["flops_per_sample"] == 6 * (64 + 8)


def test_a_trace_that_cannot_be_saved_is_a_warning(site):
    (site.folder / "traces").mkdir()
    source = "import os; os.rmdir('traces')" + PLAIN
    result, _ = run(site, source, *SHORT, "--trace", "traces/trace.json", "--", "cpu")
    assert result["flops_per_sample"] == 6 * 4 * 9 * 18
    (warning,) = own_warnings(result)
    assert "No such file or directory" in warning and "give --trace a file" in warning


def test_a_wait_in_a_librarys_loop_is_named_there(site):
    result, metrics = run(site, TRAINER, *SHORT, "--python", python_of("jax"))
    weights = 2 * 32 * 32 + 2 * 32 * 16 + 3 * 32 * 48 + 32 * 64
    assert result["flops_per_sample"] == pytest.approx(6 * 16 * (weights + 2 * 16 * 32), rel=0.01)
    lines = named(metrics, "wait:")
    assert any("/transformers/trainer.py:" in line for line in lines)
    assert not any(line.startswith("train.py") for line in lines)


@pytest.mark.gpu
def test_on_a_gpu(site):
    options = ("--device", "cuda", "--repeat", "1", "--steps", "2", "--trace", "trace.json")
    result, metrics = run(site, PLAIN, *options, "--", "cuda")
    assert result["flops_per_sample"] == 6 * 4 * 9 * 18
    assert named(metrics, "wait:") == {line_of(PLAIN, "read"): (1, "item()")}
    assert metrics["waits_per_step"]["value"] == metrics["cudnn_share"]["value"] == 1
    assert metrics["host_step_s"]["value"] > 0
    assert "aten::convolution_backward" in named(metrics, "operator:")
    events = json.loads((site.folder / "trace.json").read_text())["traceEvents"]
    assert any(event.get("cat") == "kernel" for event in events)
