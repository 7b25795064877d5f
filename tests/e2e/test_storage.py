"""The workload `storage` on real folders, and the cost of checkpoints that follows from it."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.support import wait_for

SHORT = ("--steps", 2, "--repeat", 1)


@pytest.fixture
def disk(site):
    """A folder with a file of its user's, both of which must be as they were afterwards."""
    folder = site.folder / "my disk"
    folder.mkdir()
    (folder / "checkpoint").write_text("mine")
    yield folder
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"checkpoint": "mine"}


def metrics_of(site, run):
    rows = site.sql(f"SELECT * FROM metrics WHERE run_id = '{run['run_id']}' AND rank = 0")
    return {row["name"]: row["missing_reason"] or row["value"] for row in rows}


def test_two_ranks_write_together_and_no_cached_read_is_a_figure(site, disk):
    if subprocess.check_output(["stat", "-fc%T", disk]).strip() not in (b"ext2/ext3", b"xfs"):
        pytest.skip("needs a temporary folder on ext4 or XFS")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        paths = ("--set", f"path=my disk,{memory}", "--set", "bytes=10MB")
        done = site.cli("run", "storage", *paths, "--ranks-per-node", 2, *SHORT)
        assert os.listdir(memory) == []
    assert re.search(r"write GB/s.*read GB/s +small writes/s +small reads/s", done.stdout)
    assert f"{memory} is on tmpfs, which keeps files in memory" in done.stderr
    on_disk, in_memory = site.rows("results")
    assert (on_disk["samples"], on_disk["device"]) == (20, "cpu")
    assert on_disk["work_hash"] == in_memory["work_hash"]
    figures = metrics_of(site, on_disk)
    assert figures["write_bytes_per_s"] == pytest.approx(1e6 * on_disk["samples_per_s"])
    assert (figures["checkpoint_bytes"], figures["fetched_share"]) == (10e6, 1)
    windows = f"SELECT number, seconds FROM windows WHERE run_id = '{on_disk['run_id']}'"
    slowest = site.sql(f"SELECT max(seconds) AS s FROM ({windows}) GROUP BY number")
    assert on_disk["train_s"] == pytest.approx(sum(row["s"] for row in slowest))
    assert "in memory" in metrics_of(site, in_memory)["read_bytes_per_s"]
    first, second = site.rows("compare")
    assert first["read_bytes_per_s"] == figures["read_bytes_per_s"] > 0
    assert (second["read_bytes_per_s"], second["small_reads_per_s"]) == (None, None)

    # Only the disk can keep a checkpoint, though the memory was measured later.
    (row, *_) = site.rows("plan", "llama-small", "--ranks-per-node", 2, "--dry-run")
    (llama,) = (row for row in site.rows("list") if row["workload"] == "llama-small")
    copies = row["checkpoint_s"] * figures["write_bytes_per_s"] / (4 * llama["param_count"])
    assert copies == pytest.approx(3)


def test_it_checks_the_space_of_all_ranks_and_the_folder_first(site, disk):
    facts = os.statvfs(disk)
    size = f"bytes={1.5 * facts.f_bavail * facts.f_frsize:.0f}"
    paths = f"path={disk},{disk}/missing"
    run = ("run", "storage", "--set", paths, "--set", size, "--ranks-per-node", 2, *SHORT)
    full, missing = site.rows(*run, status=1)
    assert (full["reason"], missing["reason"]) == ("no_space", "storage_error")
    assert "free, and 2 ranks would need" in full["detail"]
    assert "a folder that exists on every node" in missing["detail"]


def holds_a_file_in(pid, folder):
    with contextlib.suppress(FileNotFoundError):
        return any(
            os.readlink(it).startswith(f"{folder}/") for it in Path(f"/proc/{pid}/fd").iterdir()
        )


def test_a_killed_agent_leaves_nothing(site, disk):
    site.coordinator()
    agent = site.agent("a")
    site.submit(
        "storage", "--on", "node=a", "--set", f"path={disk}", "--set", "bytes=8M", "--seconds", 600
    )
    wait_for(lambda: any(holds_a_file_in(pid, disk) for pid in site.workers()), "an open file")
    agent.send_signal(signal.SIGKILL)
    wait_for(lambda: not site.workers(), "the worker to end")


def test_paths_become_absolute_and_bad_settings_are_refused(site):
    def settings(*words, **options):
        return [row["set"] for row in site.rows("run", *words, "--dry-run", **options)]

    assert settings("storage", "--device", "cpu,cuda") == [f"bytes=1G path={site.folder}"]
    assert settings("storage", "--set", "path=~/a/", env={"HOME": "/h"}) == ["bytes=1G path=/h/a"]
    (site.folder / "site").mkdir()
    (site.folder / "site/c.yaml").write_text("workload: storage\nset: {path: a, bytes: 1.5 GB}")
    assert settings("site/c.yaml") == [f"bytes=1.5 GB path={site.folder}/site/a"]
    assert settings("site/c.yaml", "--set", "path=b") == [f"bytes=1.5 GB path={site.folder}/b"]
    for words, problem in [
        ("--set bytes=lots", "such as 512M or 16G"),
        ("--set bytes=16", "from 1MB"),
        ("--set bytes=2M --nodes 4", "too small for 4 ranks"),
        ("--device cuda", "storage runs on the CPU"),
    ]:
        assert problem in site.cli("run", "storage", *words.split(), status=2).stderr


def test_plan_and_recommend_count_checkpoints_once_storage_is_measured(site):
    fleet = Fleet(site)
    fleet.add("a", nvml="gpus=1")
    model = ("llama-small", "--engine", "libtorch", "--tuning", "stock", "--device", "cuda")
    site.cli("run", *model, "--repeat", 2)
    job = ("--samples", "1M", "--checkpoint-every", "100 steps")
    recommend, plan = ("recommend", "llama-small", *job), ("plan", *model, *job)
    assert "such as 30m or 1000steps" in site.cli(*recommend[:-1], "100", status=2).stderr

    (advised,), (planned,) = site.rows(*recommend), site.rows(*plan)
    assert (advised["checkpoint_s"], planned["checkpoint_s"]) == (None, None)
    assert "checkpoints is unknown" in site.cli(*plan, "--format", "csv").stderr
    (command,) = {
        re.search(r"is unknown.*\n  trainbench (run storage .*)", site.cli(*words).stdout)[1]
        for words in (recommend, plan)
    }
    (storage,) = site.rows(*shlex.split(command), "--repeat", 1)
    assert storage["device"] == "cpu"

    one_s = 12 * advised["param_count"] / (1e6 * storage["samples_per_s"])
    all_s = one_s * 1e6 / advised["global_batch"] / 100
    (after,) = site.rows(*recommend)
    assert after["checkpoint_s"] == pytest.approx(all_s)
    assert after["time_s"] == pytest.approx(advised["time_s"] + all_s, rel=0.01)
    (after,) = site.rows(*plan)
    assert after["checkpoint_s"] == pytest.approx(one_s)
    assert after["time_s"] == pytest.approx(planned["time_s"] + all_s)
    (after,) = site.rows(*plan[:-1], "2s")
    assert after["time_s"] == pytest.approx(planned["time_s"] * (1 + one_s / 2))
    assert "of the steps and the checkpoints" in site.cli(*plan).stdout
    assert "--set path=/other" in site.cli(*recommend, "--checkpoint-path", "/other").stdout

    (again,) = site.rows("run", "--like", storage["case_id"], "--set", "path=b", "--dry-run")
    assert again["set"].endswith(f"path={site.folder}/b")
