"""From one command to a comparison, through every program."""

import csv
import io
import json
import math
import os
import pty
import re
import shutil
import signal
import stat
import subprocess

import pytest
from scipy import stats

from tests.e2e.site import ENDLESS, QUICK
from tests.e2e.support import BIN, require, require_fashion_mnist, wait_for

RESULT_COLUMNS = """
run_id campaign_id campaign_name case_id repeat state reason detail warnings started_at
workload work_hash data task engine tuning precision seed settings param_count flops_per_sample
site node partition exclusive hardware cpu_model device device_name device_uuid driver_version
framework_version threads node_count ranks backend batch_per_rank global_batch
steps samples train_s samples_per_s setup_s warmup_s test_s
train_loss train_accuracy test_loss test_accuracy weights_checksum
cpu_util gpu_util peak_ram_bytes peak_device_bytes gpu_energy_j cpu_energy_j
smt cluster node_constraint shared network tokens_per_s sequence_length modules_hash
accumulate recompute shard tensor_parallel
tokens_per_s_per_device mfu mfu_full_attention unmasked_flops_per_sample
peak_flops_per_s peak_source mfu_missing_reason
"""


def test_trains_on_real_data_and_compares(site):
    require_fashion_mnist()
    require(shutil.which("sqlite3"), "the Debian package sqlite3")
    command = "run cnn-mnist --data fashion-mnist --epochs 1 --threads 1,2 --repeat 1 --device cpu"
    printed = site.cli(*command.split()).stdout
    for words in ("cnn-mnist on fashion-mnist data", "tuned", "speed-up", "time saved"):
        assert words in printed

    rows = site.rows("results")
    assert list(rows[0]) == RESULT_COLUMNS.split()
    assert [row["threads"] for row in rows] == [1, 2]
    for row in rows:
        assert row["test_accuracy"] >= 0.85
        assert (row["steps"], row["samples"], row["param_count"]) == (938, 60000, 206922)
        assert row["flops_per_sample"] == 6 * 1218048
        assert row["samples_per_s"] == pytest.approx(60000 / row["train_s"])
        assert 0 < row["cpu_util"] <= 1.05
        assert row["peak_ram_bytes"] > 2**25
        assert row["gpu_util"] is None
        summed = "SELECT sum(samples) AS n, sum(seconds) AS s FROM windows WHERE run_id = ?"
        assert site.read(summed, row["run_id"]) == [
            {"n": 60000, "s": pytest.approx(row["train_s"])}
        ]
        (epoch,) = site.read("SELECT * FROM epochs WHERE run_id = ?", row["run_id"])
        assert epoch["train_loss"] == row["train_loss"]
    assert site.read("SELECT * FROM telemetry WHERE ram_bytes > 0")

    # Once the programs have left by themselves, the file stands alone.
    wait_for(lambda: not site.processes(), "the local coordinator to exit")
    assert not (site.home / "connection.json").exists()
    assert site.read("PRAGMA journal_mode") == [{"journal_mode": "delete"}]
    query = "SELECT * FROM results ORDER BY run_id"
    assert site.read(query) == site.rows("results") == rows
    # Debian's shell is the oldest that the views must work in.
    shell = shutil.which("sqlite3", path=os.defpath) or "sqlite3"
    views = site.read("SELECT name FROM sqlite_schema WHERE type = 'view'")
    for view in [f"SELECT * FROM {view['name']}" for view in views] + [query]:
        listed = subprocess.check_output(
            [shell, "-readonly", "-json", site.home / "results.db", view]
        )
    for theirs, ours in zip(json.loads(listed), rows, strict=True):
        assert theirs == pytest.approx(ours)


def test_two_agents_take_turns_and_are_compared(site):
    site.coordinator()
    site.agent("left", "--tag", "blue")
    site.agent("right")
    assert stat.S_IMODE((site.home / "connection.json").stat().st_mode) == 0o600
    site.cli("run", *QUICK[:-2], "--repeat", "3", "--on", "each")

    runs = site.rows("results")
    logs = {
        node: [math.log(run["samples_per_s"]) for run in runs if run["node"] == node]
        for node in ("left", "right")
    }
    left, right = site.rows("compare")
    assert (left["node"], left["verdict"], right["node"]) == ("left", "baseline", "right")
    welch = stats.ttest_ind(logs["right"], logs["left"], equal_var=False).confidence_interval()
    assert [right["speedup_low"], right["speedup_high"]] == pytest.approx(
        [math.exp(end) for end in welch]
    )
    assert (right["verdict"] == "no clear difference") == (welch.low <= 0 <= welch.high)
    assert right["time_saved"] == pytest.approx(1 - left["samples_per_s"] / right["samples_per_s"])
    own = stats.ttest_1samp(logs["left"], 0).confidence_interval()
    assert left["samples_per_s_low"] == pytest.approx(math.exp(own.low))
    assert site.rows("compare", "--baseline", "c2")[0]["speedup"] == pytest.approx(
        1 / right["speedup"]
    )
    assert len({run["weights_checksum"] for run in runs}) == 1

    # They share this host's cores, so no two runs overlapped.
    spans = site.read("SELECT started_at, ended_at FROM stored_runs ORDER BY started_at")
    assert all(a["ended_at"] <= b["started_at"] for a, b in zip(spans, spans[1:], strict=False))  # noqa: RUF007

    assert [row["node"] for row in site.rows("run", *QUICK)] == ["left"]
    assert [row["node"] for row in site.rows("run", *QUICK, "--on", "node=right")] == ["right"]
    assert (
        "no agent matches --on tag=red"
        in site.cli("run", *QUICK, "--on", "tag=red", status=1).stderr
    )
    assert [agent["tags"] for agent in site.rows("agents")] == ['["blue"]', None]


def test_two_runs_started_at_once_in_an_empty_home_both_succeed(site):
    both = [site.start("trainbench", "run", *QUICK, "--name", name) for name in "ab"]
    assert [process.wait(timeout=120) for process in both] == [0, 0], both[0].log.read_text()
    rows = site.rows("results", "--all")
    assert sorted((row["campaign_name"], row["state"]) for row in rows) == [
        ("a", "succeeded"),
        ("b", "succeeded"),
    ]


def test_a_campaign_file_runs_in_abba_order_and_prints_in_every_format(site):
    (site.folder / "mine.yaml").write_text(
        "workload: fnn\ndevice: cpu\nthreads: 1\nsteps: 3\nrepeat: 2\n"
        "cases:\n  - tuning: stock\n  - {batch: 32, name_of_nothing: 1}\n"
    )
    assert "mine.yaml, line 8: unknown key" in site.cli("run", "mine.yaml", status=2).stderr
    text = (site.folder / "mine.yaml").read_text().replace(", name_of_nothing: 1", "")
    (site.folder / "mine.yaml").write_text(text)
    assert len(site.rows("run", "mine.yaml", "--dry-run")) == 2
    assert not site.home.exists()

    campaign = site.submit("mine.yaml", "--steps", "4")
    assert "| speed-up" in site.cli("watch", campaign[:5], "--format", "markdown").stdout
    rows = list(csv.DictReader(io.StringIO(site.cli("results", "mine", "--format", "csv").stdout)))
    assert [(row["tuning"], row["global_batch"], row["repeat"], row["steps"]) for row in rows] == [
        ("stock", "128", "1", "4"),
        ("tuned", "32", "1", "4"),
        ("tuned", "32", "2", "4"),
        ("stock", "128", "2", "4"),
    ]
    (status,) = site.rows("status")
    assert (status["state"], status["succeeded"]) == ("complete", 4)


def test_a_campaign_grows_when_an_agent_comes_late(site):
    site.coordinator()
    assert "no agent has joined" in site.cli("run", *QUICK, status=1).stderr
    site.submit(*QUICK, "--wait")
    site.agent("late")
    assert [(row["node"], row["state"]) for row in site.rows("watch")] == [("late", "succeeded")]


def test_ctrl_c_cancels_a_run_but_only_leaves_a_watch(site):
    run = site.start("trainbench", "run", *ENDLESS)
    site.wait_for_log(run, "campaign")
    site.wait_for_windows()
    queued = site.submit(*QUICK)
    (waiting,) = site.rows("status", queued)
    assert (waiting["state"], waiting["reason"]) == ("queued", "agents_busy")

    watch = site.start("trainbench", "watch", queued)
    site.wait_for_log(watch, "waiting for agents")
    watch.send_signal(signal.SIGINT)
    assert watch.wait(timeout=60) == 0
    assert "is cancelled" in site.cli("cancel", queued).stdout
    assert "already ended" in site.cli("cancel", queued).stdout

    run.send_signal(signal.SIGINT)
    assert run.wait(timeout=60) == 1
    assert [row["state"] for row in site.rows("results", "--all")] == ["cancelled"] * 2
    wait_for(lambda: not site.workers(), "the worker to end")


def test_the_bar_appears_only_on_a_terminal(site):
    assert "\x1b" not in site.cli("run", *QUICK).stderr
    reader, terminal = pty.openpty()
    env = {**site.env, "TERM": "xterm", "NO_COLOR": ""}
    subprocess.run([BIN / "trainbench", "run", *QUICK], env=env, stderr=terminal, check=True)
    assert b"[....................] 0/1" in os.read(reader, 65536)


def test_a_run_does_not_inherit_the_cores_of_the_one_before(site):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two cores")
    pinned = site.start("trainbench", "run", *QUICK, prefix=("taskset", "-c", str(cpus[0])))
    assert pinned.wait(timeout=120) == 0
    site.cli("run", *QUICK)
    first, second = site.rows("results", "--all")
    assert "1 core" in first["hardware"]
    assert f"{len(cpus)} cores" in second["hardware"]


def test_every_command_has_examples(site):
    commands = [[]]
    for command in commands:  # The list grows by the subcommands that each help names.
        usage, _, examples = site.cli(*command, "--help").stdout.partition("EXAMPLES:")
        assert " ".join(["  trainbench", *command]) in examples
        listed = re.findall(r"^  (\S+)", usage.partition("SUBCOMMANDS:")[2], re.M)
        commands += [[*command, name] for name in listed]
    assert ["slurm", "up"] in commands and ["data", "fetch"] in commands


def test_list_and_show_count_the_same_parameters(site):
    listed = {row["workload"]: row["param_count"] for row in site.rows("list")}
    assert sum(row["param_count"] for row in site.rows("show", "gan")) == listed["gan"] == 550929
    assert " 550,929 " in site.cli("list").stdout
