"""What explain and recommend say about real scripts that never mention trainbench."""

import json
import re
import shlex

import pytest

from tests.e2e.scripts import write
from tests.e2e.site import ONCE

# Sleeps plant what is slow, so that no answer depends on this machine.
TRAIN = """
import argparse, time
import torch
import network

parser = argparse.ArgumentParser()
for name in ("batch", "workers"):
    parser.add_argument(f"--{name}", type=int, default=0)
for name in ("load", "update", "validate"):
    parser.add_argument(f"--{name}", type=float, default=0)
options = parser.parse_args()

class Sentences(torch.utils.data.Dataset):
    def __len__(self):
        return 80

    def __getitem__(self, index):
        time.sleep(options.load)
        return torch.randint(50, (16,))

class Optimizer(torch.optim.Optimizer):
    def step(self):
        time.sleep(options.update)

model = network.build()
optimizer = Optimizer(model.parameters(), {})
loader = torch.utils.data.DataLoader(Sentences(), options.batch, num_workers=options.workers)
for epoch in range(10**6):
    for index, tokens in enumerate(loader):
        loss = model(tokens).square().mean()
        loss.backward()
        last_loss = loss.item()
        if index % 2:
            optimizer.step()
            optimizer.zero_grad()
    if options.validate:
        model.eval()
        with torch.no_grad():
            for _ in range(4):
                model(tokens)
                time.sleep(options.validate / 4)
        model.train()
"""
NETWORK = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Embedding(50, 8), torch.nn.Linear(8, 50))
"""


def run(site, options, arguments):
    write(site, TRAIN, prelude="")
    write(site, NETWORK, "network.py", prelude="")
    words = (*options.split(), "--batch", "4", "--", "--batch", "{batch}", *arguments.split())
    return site.cli("run", "train.py", *ONCE, *words).stdout


def test_explain_names_a_slow_optimizer_and_the_line_that_would_wait(site):
    table = run(site, "--steps 10", "--update 0.1")
    assert "tokens/s" in table and "peak memory" in table
    (result,) = site.rows("results")
    assert (result["global_batch"], result["sequence_length"]) == (8, 16)
    assert (result["param_count"], result["flops_per_sample"]) == (850, 6 * 16 * 8 * 50)

    (step,) = site.rows("explain")
    assert step["limit"] == "optimizer"
    assert step["next"].endswith("--batch 4,8,16")  # It counted 8, with its accumulation.
    line = f"train.py:{TRAIN.splitlines().index('        last_loss = loss.item()') + 1}"
    assert json.loads(step["waits"]) == [{"line": line, "call": "item()", "per_step": 2}]
    assert any(entry["name"].startswith("aten::") for entry in json.loads(step["operators"]))
    text = site.cli("explain").stdout
    assert "would wait for a GPU" in text and line in text
    assert line in site.cli("report", "-o", "-").stdout

    (job,) = site.rows("recommend", "--tokens", "16B")
    assert job["training_s"] == pytest.approx(1e9 / result["samples_per_s"])


def test_explain_names_a_slow_loader_and_varies_its_workers(site):
    run(site, "--steps 5 --set n=0", "--load 0.02 --update 0.02 --workers {n}")
    (step,) = site.rows("explain")
    assert (step["limit"], step["loader_workers"]) == ("input", 0)
    assert step["loader_workers_needed"] >= 2 and "too few" in step["evidence"]
    assert f"--set n=0,{step['loader_workers_needed']}" in step["next"]
    site.cli(*shlex.split(step["next"])[1:], "--dry-run")


def test_recommend_adds_validation(site):
    run(site, "--epochs 2", "--update 0.05 --validate 0.5")
    (job,) = site.rows("recommend", "--epochs", "3600")
    assert job["validation_s"] >= 0.9 * 1800 and job["training_s"] >= 1800
    parts = ("training_s", "startup_s", "validation_s", "between_epochs_s")
    assert job["time_s"] == pytest.approx(sum(job[part] or 0 for part in parts))
    text = site.cli("recommend", "--epochs", "3600").stdout
    assert "of validation" in text and "leaves out checkpoints" in text
    site.cli(*shlex.split(text.split("measure that with\n")[1].splitlines()[0])[1:], "--dry-run")


def test_a_module_that_is_edited_between_runs_fails_the_later(site):
    write(site, "", "helper.py", prelude="")
    write(site, "import helper\nopen('helper.py', 'a').write('x = 1\\n')\ntrain(loader())")
    options = ("--device", "cpu", "--threads", "1", "--steps", "5", "--repeat", "2")
    first, second = site.rows("run", "train.py", *options, status=1)
    assert (first["state"], second["reason"]) == ("succeeded", "mismatch")
    assert first["work_hash"] != second["work_hash"]
    assert site.sql("SELECT modules_hash FROM scripts") == [{"modules_hash": first["modules_hash"]}]


def test_the_next_command_holds_after_the_edit_that_it_needs(site):
    body = "def slow():\n    while True: time.sleep({}); yield Rows(4)\ntrain(slow())"
    write(site, body.format(0.05))
    (before,) = site.rows("run", "train.py", *ONCE, "--steps", "5")
    (step,) = site.rows("explain")
    assert step["limit"] == "input"
    write(site, body.format(0))
    (after,) = site.rows(*shlex.split(step["next"])[1:])
    assert after["samples_per_s"] > before["samples_per_s"]
    assert after["threads"] > before["threads"]  # The workers that the edit adds need cores.


def test_a_script_without_placeholders_gets_no_batch_and_its_refusal_has_the_remedy(site):
    write(site, "train(loader())")
    run, _ = site.rows("run", "train.py", "--device", "cpu", "--steps", "5", "--repeat", "2")
    assert site.rows("explain")[0]["next"] is None
    assert "Measure next" not in site.cli("recommend", "--samples", "1M").stdout
    refusal = site.cli("run", "--like", run["case_id"], "--batch", "32,64", status=2).stderr
    site.cli(*shlex.split(refusal.split("run: trainbench ")[1]))
    assert site.sql("SELECT arguments FROM scripts")[-1] == {"arguments": '["--batch","{batch}"]'}


@pytest.mark.parametrize("secret", [(), ("--hf-token", "hf_made_up")])
def test_advice_holds_for_a_script_that_like_would_refuse(site, secret):
    write(site, "train(loader(int(sys.argv[1])))")
    site.cli("run", "train.py", *ONCE, "--steps", "5", "--batch", "4", "--", "{batch}", *secret)
    write(site, "train(loader(int(sys.argv[1])))  # It has been edited.")
    (step,) = site.rows("explain")
    if secret:
        assert step["next"] is None
        assert "Next: run it again with --batch 4,8,16" in site.cli("explain").stdout
    else:
        site.cli(*shlex.split(step["next"])[1:])
        assert [row["global_batch"] for row in site.rows("results")] == [4, 8, 16]


def test_the_time_limit_covers_what_a_marked_loop_does_between_epochs(site):
    body = """
for epoch in range(3600):
    for _ in trainbench.steps(range(10), samples=8):
        time.sleep(0.02)
    time.sleep(0.2)
"""
    write(site, body)
    site.cli("run", "train.py", *ONCE, "--epochs", "3")
    (job,) = site.rows("recommend", "--epochs", "18000")
    days, hours, minutes = map(int, re.search(r"time=(\d+)-(\d+):(\d+)", job["sbatch"]).groups())
    assert job["between_epochs_s"] >= 0.95 * 3600
    assert 1440 * days + 60 * hours + minutes >= 120
