"""Two ranks, from the command line to the stored result: over NCCL, or on a CPU over Gloo."""

import json
import shlex
import sys

import pytest

from tests.e2e.support import FAKE_NVML, gpu_count, gpu_for_rank, write_program
from tests.e2e.worker import DEVICES, GRAPH, WORKER

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture
def two_ranks(site, device):
    """With one GPU, the agent is shown two, and both its workers are led to the real one."""
    site.python = sys.executable
    if device == "cuda" and gpu_count() < 2:
        variables = gpu_for_rank(0, 2)
        del variables["NCCL_HOSTID"]
        words = ["env", *(f"{name}={value}" for name, value in variables.items())]
        start = f"exec {shlex.join(words)} NCCL_HOSTID=$$"
        command = f'{start} {shlex.quote(str(WORKER))} "$@"'
        site.env["TRAINBENCH_WORKER"] = str(write_program(site.folder / "worker", command))
        command = f'{start} {shlex.quote(sys.executable)} "$@"'
        site.python = write_program(site.folder / "python", command)
        site.env |= {"TRAINBENCH_NVML": str(FAKE_NVML), "FAKE_NVML": "gpus=2"}
        site.env["CUDA_VISIBLE_DEVICES"] = "0,1"
    return ("--device", device, "--ranks-per-node", 2, "--repeat", 1)


@pytest.mark.parametrize(
    "workload", [("resnet18", "--set", "image=32"), ("gan",)], ids=lambda words: words[0]
)
def test_they_train_as_one(site, two_ranks, record_property, workload, device):
    # The run itself fails unless the ranks end with the same weights.
    size = ("--batch", 8, "--limit", 40, "--steps", 5)
    (row,) = site.rows("run", *workload, *size, *two_ranks)
    assert (row["backend"], row["samples"]) == ("nccl" if device == "cuda" else "gloo", 72)
    for rank in site.sql("SELECT environment, optimisations FROM ranks"):
        assert (GRAPH in rank["optimisations"]) == (device == "cuda")
        if device == "cuda":
            transport = json.loads(rank["environment"])["nccl_transport"]
            assert transport.startswith(("NET/", "P2P/", "SHM", "NVLS")), transport
            record_property("NCCL's transport", transport)
    assert (
        not site.sql("SELECT line FROM logs WHERE line LIKE '%NCCL INFO%'")
        or "NCCL_DEBUG" in site.env
    )


def test_collectives_give_the_right_values(site, two_ranks, device):
    operations = ("allreduce", "alltoall", "sendrecv")
    site.cli("run", *operations, "--set", "max_bytes=1M", "--steps", 5, *two_ranks)
    assert len(site.sql("SELECT * FROM metrics WHERE name LIKE 'busbw/%' AND value > 0")) == 36


def test_a_plan_is_verified(site, two_ranks, record_property, device):
    pytest.importorskip("numpy", reason="needs the package numpy")
    if device == "cpu":
        pytest.skip("tests/e2e/test_plan.py verifies a plan on a CPU")
    plan = ("plan", "gpt2", "--set", "layers=16", "--batch", 4, "--precision", "bf16")
    plan += ("--shard", "zero3", "--python", site.python, "--seconds", 3, "--verify")
    (row,) = site.rows(*plan, *two_ranks)
    record_property("a plan's error of the step", row["step_error"])
    record_property("a plan's error of the memory", row["peak_error"])
    assert abs(row["peak_error"]) <= 0.15
    if gpu_count() >= 2:  # Ranks that share one GPU take turns on it, at no steady pace.
        assert abs(row["step_error"]) <= 0.2


def test_sharded_ranks_train_as_one(site, two_ranks, record_property, device):
    pytest.importorskip("numpy", reason="needs the package numpy")
    run = ("run", "llama-small", "--set", "length=16", "--set", "layers=2", "--limit", 32)
    run += ("--global-batch", 8, "--accumulate", 2, "--steps", 4, "--python", site.python)
    on_gpu = device == "cuda"
    run += ("--precision", "bf16") if on_gpu else ("--tuning", "stock")
    rows = site.rows(*run, "--shard", "zero3", *two_ranks)
    ranks = site.sql("SELECT * FROM ranks")
    assert [rank["state_bytes"] / rows[0]["param_count"] for rank in ranks] == [
        pytest.approx(8, rel=0.01)
    ] * 2
    record_property("zero3, peak bytes of a GPU", rows[0]["peak_device_bytes"])
    if not on_gpu:  # tests/e2e/test_sharding.py compares the layouts on a CPU.
        return
    rows += site.rows(*run, "--tensor-parallel", 2, *two_ranks)
    (one,) = site.rows(*run, "--shard", "none", "--device", device, "--repeat", 1)
    for row in rows:
        assert (row["backend"], row["samples"]) == ("nccl", one["samples"])
        assert row["test_loss"] == pytest.approx(one["test_loss"], rel=1e-3)
        assert row["weights_checksum"] == pytest.approx(one["weights_checksum"], rel=1e-4)
    assert all(row["peak_device_bytes"] > 0 for row in rows)
    exposed = site.sql("SELECT value FROM metrics WHERE name = 'exposed_communication'")
    assert [0 < row["value"] < 1 for row in exposed] == [True] * 4
