"""doctor finds what is wrong, and says how to mend it."""

import json
import shutil
import signal

import pytest

from tests.e2e.support import FAKE_NVML, write_program

NVML = {"TRAINBENCH_NVML": str(FAKE_NVML)}


def examine(site, *arguments, env=None):
    """The findings that are not fine, by check. No Slurm is in reach."""
    env = {"PATH": "/nowhere", "CUDA_VISIBLE_DEVICES": "", **(env or {})}
    done = site.cli("doctor", *arguments, "--format", "json", env=env, status=None)
    rows = json.loads(done.stdout)
    problems = [row for row in rows if row["status"] == "problem"]
    assert done.returncode == bool(problems) and all(row["remedy"] for row in problems)
    return {row["check"]: f"{row['finding']} -> {row['remedy']}" for row in problems}


def worker_that_says(site, **info):
    version = site.cli("--version").stdout.strip()
    answer = json.dumps({"version": version, **info})
    return write_program(site.folder / "worker", f"echo '{answer}'")


def test_a_sound_installation_passes(site):
    site.coordinator()
    printed = site.cli("doctor", env={"PATH": "/nowhere", "CUDA_VISIBLE_DEVICES": ""}).stdout
    for words in ("LibTorch", "GPUs: none", "free, on a", "answers", "sbatch is not on PATH"):
        assert words in printed


def test_a_worker_that_does_not_start_or_is_of_another_release(site):
    assert "install all" in examine(site, "--worker", "/bin/false")["worker"]
    assert "0.0.1" in examine(site, "--worker", worker_that_says(site, version="0.0.1"))["worker"]


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"cuda_problem": "this worker was built without CUDA"}, "install the CUDA variant"),
        (
            {"cuda_problem": "CUDA reports: version mismatch", "backends": ["gloo", "nccl"]},
            "restart after a driver's update",
        ),
        ({"devices": ["cpu", "cuda"]}, None),
    ],
)
def test_the_driver_is_set_against_the_build(site, info, words):
    env = {**NVML, "CUDA_VISIBLE_DEVICES": "0"}
    found = examine(site, "--worker", worker_that_says(site, **info), env=env)
    assert words in found["driver"] if words else found == {}


def test_a_gpu_that_cannot_be_used(site):
    env = {**NVML, "CUDA_VISIBLE_DEVICES": "5"}
    assert "names '5'" in examine(site, "--worker", worker_that_says(site), env=env)["devices"]


def test_bad_files_and_folders(site):
    site.home.mkdir()
    (site.home / "results.db").write_text("not a database " * 100)
    (site.home / "site.yaml").write_text("acount: x")
    found = examine(site, "--worker", worker_that_says(site), "--cache", site.home / "results.db")
    assert list(found) == ["home", "cache", "slurm"]
    assert "did you mean 'account'" in found["slurm"]


def test_a_coordinator_that_has_gone(site):
    coordinator = site.coordinator()
    copy = shutil.copy(site.home / "connection.json", site.folder)
    coordinator.send_signal(signal.SIGTERM)
    coordinator.wait()
    found = examine(site, "--worker", worker_that_says(site), "--connect", copy)
    assert "firewall" in found["connection"]
