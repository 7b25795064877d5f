"""`--batch max` for users' scripts."""

import json
import os
import subprocess
import sys
import time

import pytest

from tests.e2e.scripts import BRIEF, write
from tests.e2e.site import own_warnings
from tests.e2e.support import ROOT

MIB = 1 << 20


def run_max(site, *options, status=0):
    words = ("run", *options, "--batch", "max", "--format", "json")
    return json.loads(site.cli(*words, "--", "{batch}", status=status).stdout)


def test_the_batch_fits_on_every_rank_and_trials_leave_no_trace(site):
    body = """
batch, rank = int(sys.argv[1]), int(os.environ["RANK"])
if batch > (100 if rank else 1000):
    filled = b"x" * (200 << 20) * (batch == 128)
    time.sleep(1.5 * (batch == 128))
    raise MemoryError
train(loader(batch))
"""
    write(site, body)
    began = time.monotonic()
    (row,) = run_max(site, "train.py", *BRIEF, "--ranks-per-node", "2")
    assert 2 * 97 <= row["global_batch"] <= 2 * 100 and own_warnings(row) == []
    assert row["samples"] == row["steps"] * row["global_batch"]
    assert row["peak_ram_bytes"] < 150 * MIB
    (startup,) = site.sql("SELECT max(value) AS s FROM metrics WHERE name = 'startup_s'")
    assert startup["s"] < (time.monotonic() - began) / 3


@pytest.mark.parametrize(
    ("body", "batch", "words"),
    [
        ("while True: train(loader(min(batch, 50), batches=1))", 50, "the data and not the memory"),
        (
            "while True: train(loader(batch, batches=16 // batch))",
            16,
            "the data and not the memory",
        ),
        ("assert batch <= 20, 'too wide'\ntrain(loader(batch))", 20, "21 fails: AssertionError"),
    ],
    ids=["short batch", "drop_last", "another fault"],
)
def test_a_search_that_ends_short_of_the_memory_says_why(site, body, batch, words):
    write(site, f"batch = int(sys.argv[1])\n{body}")
    (row,) = run_max(site, "train.py", *BRIEF)
    assert row["global_batch"] == batch and words in row["warnings"]


def test_a_script_that_fails_with_every_batch_shows_its_own_fault(site):
    write(site, "raise MemoryError", "large.py")
    write(site, "import not_installed", "broken.py")
    rows = run_max(site, "large.py", "broken.py", *BRIEF, status=1)
    large, broken = sorted(rows, key=lambda row: row["workload"], reverse=True)
    assert large["reason"] == "out_of_memory" and "even a batch of 1" in large["detail"]
    assert broken["reason"] == "script_error" and "not_installed" in broken["detail"]
    assert "Traceback" in site.cli("logs", broken["run_id"]).stdout


def test_on_a_cpu_the_search_stays_within_the_memory_that_the_rank_may_use(site):
    """An agent allows all of the machine's memory, so this test plays the agent."""
    body = "batch = int(sys.argv[1])\nheld = b'x' * (batch << 20)\ntrain(loader(batch))"
    work = {"path": str(write(site, body)), "directory": str(site.folder), "max_batch": True}
    run = {"device": "cpu", "threads": 1, "length": {"steps": 5}}
    spec = {"run": run | {"script": work | {"arguments": ["{batch}"]}}}
    spec["memory_limit_bytes"] = str(200 * MIB)
    reader, writer = os.pipe()
    launch = [sys.executable, ROOT / "agent/python/trainbench_launch.py"]
    command = ["bash", "-c", f'exec "$@" 3>&{writer}', "-", *launch]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[writer], env=site.env) as rank:
        os.close(writer)
        rank.stdin.write(json.dumps(spec).encode() + b"\n")
        rank.stdin.flush()
        with open(reader) as lines:
            events = {kind: body for line in lines for kind, body in json.loads(line).items()}
    assert 130 <= events["started"]["found_batch"] < 200
    assert events["finished"]["peak_ram_bytes"] <= 200 * MIB


@pytest.mark.gpu
def test_on_a_gpu_the_batch_nearly_fills_its_memory(site):
    body = """
import torch
torch.cuda.set_per_process_memory_fraction(0.1)
open("total", "w").write(str(torch.cuda.mem_get_info()[1]))
batch = int(sys.argv[1])
for _ in trainbench.steps(loader(batch)):
    torch.zeros(batch << 20, dtype=torch.uint8, device="cuda")
"""
    write(site, body)
    options = ("--device", "cuda", "--repeat", "1", "--steps", "5")
    (row,) = run_max(site, "train.py", *options)
    allowed = 0.1 * int((site.folder / "total").read_text())
    assert 0.9 < row["global_batch"] * MIB / allowed <= 0.95
