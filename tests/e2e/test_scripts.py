"""How users' own training scripts are timed, through the CLI and real agents."""

import json
import os
import subprocess
import sys

import pytest

from tests.e2e.scripts import BRIEF, write
from tests.e2e.site import ONCE, own_warnings
from tests.e2e.support import ROOT

# It notes when each step ends, which is all that its own timing needs.
PYTORCH = """
import argparse, atexit, json, time
import torch
import trainbench
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=64)
parser.add_argument("--delay", type=float, default=0)
options = parser.parse_args()

class Data(TensorDataset):
    def __getitem__(self, index):
        if options.delay:
            time.sleep(options.delay)
        return super().__getitem__(index)

inputs = torch.randn(1000, 256)
loader = DataLoader(Data(inputs, inputs[:, :10].argmax(1)), options.batch_size, shuffle=True)
model = torch.nn.Sequential(
    torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 10)
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
steps = []
atexit.register(lambda: open("steps.json", "w").write(json.dumps(steps)))
for epoch in range(10**6):
    for x, y in trainbench.steps(loader):
        optimizer.zero_grad()
        output = model(x)
        loss = torch.nn.functional.cross_entropy(output, y)
        loss.backward()
        optimizer.step()
        trainbench.log(loss=loss, accuracy=(output.argmax(1) == y).float().mean())
        steps.append((time.perf_counter(), len(y), loss.item()))
"""

DDP = """
import atexit, json, os
import torch, torch.distributed as dist
import trainbench
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
data = TensorDataset(torch.arange(2000.0).reshape(500, 4) / 2000)
sampler = DistributedSampler(data)
loader = trainbench.steps(DataLoader(data, 10, sampler=sampler, num_workers=1))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
report = {"steps": 0, "environment": dict(os.environ)}
name = f"rank{dist.get_rank()}.json"
atexit.register(lambda: open(name, "w").write(json.dumps(report)))
for epoch in range(10**6):
    loader.sampler.set_epoch(epoch)
    assert len(loader) == 25
    for (x,) in loader:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        trainbench.log(loss=1 + 2 * int(os.environ["RANK"]))
        report["steps"] += 1
        report["weights"] = model.module.weight.tolist()
"""


def own_timing(site, row):
    """The samples, seconds and mean loss of the timed steps of PYTORCH, by its own notes. A few
    steps follow them, so they are known by their loss."""
    notes = json.loads((site.folder / "steps.json").read_text())

    def ending_at(end):
        before, *steps = notes[end - row["steps"] - 1 : end]
        samples = sum(size for _, size, _ in steps)
        loss = sum(size * loss for _, size, loss in steps) / samples
        return samples, steps[-1][0] - before[0], loss

    ends = range(max(len(notes) - 50, row["steps"] + 1), len(notes) + 1)
    return min(map(ending_at, ends), key=lambda it: abs(it[2] - row["train_loss"]))


def test_a_pytorch_script_is_reported_as_it_times_itself(site):
    write(site, PYTORCH, prelude="")
    arguments = ("--batch", "128", "--seconds", "3", "--", "--batch-size", "{batch}")
    (row,) = json.loads(site.cli("run", "train.py", "--format", "json", *ONCE, *arguments).stdout)
    samples, seconds, loss = own_timing(site, row)
    assert row["samples"] == samples < 128 * row["steps"]  # Each epoch ends in a short batch.
    # Other load widens the gaps between windows; `./tasks bench script` holds this to 3 %.
    assert row["samples_per_s"] == pytest.approx(samples / seconds, rel=0.25)
    assert row["train_loss"] == pytest.approx(loss)
    assert row["train_s"] >= 3 and row["warmup_s"] > 0 and 0.5 < row["train_accuracy"] <= 1
    assert (row["workload"], row["global_batch"], own_warnings(row)) == ("train.py", 128, [])
    assert row["framework_version"].startswith("PyTorch 2.")
    assert (row["param_count"], row["flops_per_sample"]) == (273_418, 6 * 266 * 1024)
    (job,) = site.rows("recommend", "--samples", "1G")
    assert job["time_s"] == pytest.approx(1e9 / row["samples_per_s"], rel=0.1)
    unknown = ("data", "engine", "tuning", "precision", "seed", "tokens_per_s")
    assert [name for name in (*unknown, "test_accuracy", "backend") if row[name] is not None] == []


def test_explain_blames_a_slow_loader(site):
    write(site, PYTORCH, prelude="")
    site.cli("run", "train.py", *BRIEF, "--", "--batch-size", "8", "--delay", "0.01")
    assert "the limit is input" in site.cli("explain").stdout
    (waited,) = site.sql("SELECT sum(input_wait_s) AS s, sum(seconds) AS of_s FROM windows")
    assert 5 * 8 * 0.01 <= waited["s"] < waited["of_s"]


@pytest.mark.parametrize(
    ("body", "samples"),
    [
        ("while True: train(loader(4, batches=3))", [24]),
        ("train(Stated(drop_last=False))", [2 * 1001]),
        ("train(Stated(drop_last=True))", [2 * 1000]),
        ("while True: train_briefly(Stated(drop_last=False))", [2 * 3 * 4]),
        ("Stated.sampler = range(10**30); train(Stated(drop_last=False))", []),
        ("train(loader())", []),
    ],
    ids=["counted", "stated", "whole batches", "left early", "endless sampler", "endless"],
)
def test_an_epoch_is_the_samples_of_all_ranks_in_one_pass(served, body, samples):
    stated = """
class Stated:
    batch_size, sampler = 4, range(1001)
    def __init__(self, drop_last):
        self.drop_last = drop_last
    def __iter__(self):
        return loader()

def train_briefly(batches):
    for step, batch in enumerate(trainbench.steps(batches)):
        if step == 3:
            break
        time.sleep(0.002)

"""
    write(served, stated + body)
    served.cli("run", "train.py", *BRIEF, "--ranks-per-node", "2")
    found = served.sql("SELECT DISTINCT value FROM metrics WHERE name = 'epoch_samples'")
    assert [row["value"] for row in found] == samples


def test_a_script_with_distributed_data_parallel_runs_as_it_is(served):
    write(served, DDP, prelude="")
    (row,) = served.rows("run", "train.py", *ONCE, "--ranks-per-node", "2", "--seconds", "0.5")
    first, second = (json.loads((served.folder / f"rank{i}.json").read_text()) for i in (0, 1))
    assert first["steps"] == second["steps"] > row["steps"]
    assert first["weights"] == second["weights"]
    assert (row["global_batch"], row["samples"], row["train_loss"]) == (20, 20 * row["steps"], 2)
    variables = second["environment"]
    assert [variables[name] for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE")] == ["1", "1", "2"]
    config = json.loads(variables["TF_CONFIG"])
    assert config["task"] == {"type": "worker", "index": 1}
    assert len(set(config["cluster"]["worker"])) == 2


def test_ranks_of_unequal_speed_on_two_nodes_end_at_one_step(served):
    served.agent("other", "--allow-scripts", served.folder)
    body = """
rank = int(os.environ["RANK"])
assert (os.environ["LOCAL_RANK"], os.environ["GROUP_RANK"]) == ("0", str(rank))
for step, batch in enumerate(trainbench.steps(loader())):
    if rank == 1 and sys.argv[1] == "fail" and step == 3:
        raise KeyError("only here")
    time.sleep(0.001 + 0.01 * rank)
"""
    write(served, body)
    options = (*ONCE, "--nodes", "2", "--seconds", "0.4", "--set", "mode=pass,fail")
    done = served.cli("run", "train.py", "--format", "json", *options, "--", "{mode}", status=1)
    good, bad = json.loads(done.stdout)
    ranks = served.read("SELECT samples FROM ranks WHERE run_id = ?", good["run_id"])
    assert [rank["samples"] for rank in ranks] == [4 * good["steps"]] * 2
    assert good["train_s"] >= 0.011 * good["steps"]
    assert bad["reason"] == "script_error"
    assert bad["detail"].startswith("rank 1 on other") and "only here" in bad["detail"]


def test_a_script_that_cannot_be_timed_says_why(served):
    cases = {
        "raises": ("def f():\n    return 1 / 0\nf()", "script_error", "return 1 / 0"),
        "syntax": ("for in:", "script_error", "SyntaxError"),
        "imports": ("import not_installed", "script_error", "No module named 'not_installed'"),
        "names a remedy": ("import not_installed", "script_error", "or give --python"),
        "exits": ("sys.exit(3)", "script_exited", "with status 3"),
        "says": ("sys.exit('no data')", "script_exited", "no data"),
        "vanishes": ("print('last words'); os._exit(0)", "worker_exited", "last words"),
        "never": ("pass", "no_steps", "for batch in trainbench.steps(loader)"),
        "short": ("train(loader(batches=2))", "ended_early", "while it was warming up"),
        "uncounted": ("train(range(10**9))", "unsupported", "samples="),
        "memory": ("raise MemoryError", "out_of_memory", "smaller batch"),
        "diverges": (
            "for _ in trainbench.steps(loader()):\n    trainbench.log(loss=float('nan'))",
            "diverged",
            "finite",
        ),
        "misleads": (
            "class L(list):\n    batch_size = 2\ntrain(L([[Rows(3), Rows(3)]]))",
            "unsupported",
            "batch size is 2",
        ),
    }
    scripts = [write(served, body, f"{name}.py") for name, (body, _, _) in cases.items()]
    rows = {row["workload"]: row for row in served.rows("run", *scripts, *BRIEF, status=1)}
    for name, (_, reason, words) in cases.items():
        row = rows[f"{name}.py"]
        assert (row["state"], row["reason"], row["samples"]) == ("failed", reason, None), name
        assert words in row["detail"], name
    log = served.cli("logs", rows["raises.py"]["run_id"]).stdout
    assert "Traceback" in log and "ZeroDivisionError" in log and "runpy" not in log


def test_only_steps_inside_the_loop_are_timed(served):
    body = """
for epoch in range(10**6):
    for step, batch in enumerate(trainbench.steps(loader(batches=5 + int(sys.argv[1])))):
        if step == 5:
            time.sleep(0.5)
            break
        time.sleep(0.03)
    time.sleep(0.5 * (epoch > 0))
    trainbench.log(test_accuracy=0.25, accuracy=75)
open("checkpoint", "w")
"""
    write(served, body)
    for length, extra in [(("--epochs", "2"), 0), (("--epochs", "2"), 1), (("--steps", "10"), 1)]:
        served.cli("run", "train.py", *ONCE, *length, "--", extra)
        (row,) = served.rows("results")
        assert (row["steps"], row["samples"]) == (10, 40)
        # A whole last epoch ends the run before its test.
        assert row["test_accuracy"] == (0.25 if extra else None)
        assert 0.3 <= row["train_s"] < 0.8
        assert row["train_accuracy"] is None and "fraction" in row["warnings"]
    assert not (served.folder / "checkpoint").exists()


def test_neither_a_peek_nor_another_ranks_validation_is_timed(served):
    body = """
batches = [Rows(4)]
next(iter(trainbench.steps(batches)))
for epoch in range(10**6):
    for batch in trainbench.steps(batches):
        time.sleep(1 * (epoch == 0))
        # As in an exchange of gradients, rank 1 cannot end a step before rank 0 has begun it.
        open(f"began{epoch}-{os.environ['RANK']}", "w").close()
        while not os.path.exists(f"began{epoch}-0"):
            time.sleep(0.001)
    time.sleep(2 * (os.environ["RANK"] == "0" and epoch == 1))
"""
    write(served, body)
    (row,) = served.rows("run", "train.py", *ONCE, "--ranks-per-node", "2", "--epochs", "2")
    assert (row["steps"], row["train_s"] < 1) == (2, True)


def test_a_new_iterator_for_each_batch_counts_each(served):
    body = """
batches = trainbench.steps(range(100), samples=8)
while True:
    batch = next(iter(batches))
    time.sleep(0.02)
"""
    write(served, body)
    (row,) = served.rows("run", "train.py", *ONCE, "--steps", "10")
    assert (row["steps"], row["samples"]) == (10, 80) and row["train_s"] >= 0.2


def test_tokens_are_no_batch(served):
    write(served, "train(loader(int(sys.argv[1])), tokens=4 * 32)", "tokens.py")
    write(served, "train(range(10**9), samples=int(sys.argv[1]) * 32)", "samples.py")
    options = (*BRIEF, "--batch", "4", "--", "{batch}")
    lines = served.cli("run", "tokens.py", "samples.py", *options).stderr.splitlines()
    in_tokens = [line.split()[1] for line in lines if line.startswith("[") and "tokens/s" in line]
    assert in_tokens == ["tokens.py"]
    tokens, samples = sorted(served.rows("results"), key=lambda row: row["samples"])
    assert (tokens["global_batch"], tokens["samples"], tokens["sequence_length"]) == (4, 20, 32)
    assert (samples["global_batch"], samples["samples"]) == (4, 640)


def test_a_script_that_ends_soon_after_warming_up_has_a_result_at_the_default_length(served):
    body = """
end = time.monotonic() + 4.5
for batch in trainbench.steps(loader()):
    time.sleep(0.01)
    if time.monotonic() > end:
        break
"""
    write(served, body)
    (row,) = served.rows("run", "train.py", *ONCE)
    assert row["samples"] == 4 * row["steps"] and 0.01 * row["steps"] <= row["train_s"] < 4.5


def test_outside_trainbench_the_module_does_nothing():
    program = """
import sys, trainbench
loader = [1, 2]
assert trainbench.steps(loader) is loader
trainbench.log(loss=object())
assert [name for name in sys.modules if "trainbench" in name] == ["trainbench"]
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT / "agent/python")}
    done = subprocess.run(
        [sys.executable, "-S", "-c", program], env=environment, capture_output=True, check=False
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
