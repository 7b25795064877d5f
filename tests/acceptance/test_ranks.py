"""Two ranks, from the command line to the stored result: over NCCL, or on a CPU over Gloo."""

import json
import shlex

import pytest

from tests.e2e.support import FAKE_NVML, gpu_count, gpu_for_rank, write_program
from tests.e2e.worker import DEVICES, GRAPH, WORKER

pytestmark = pytest.mark.parametrize("device", DEVICES)


@pytest.fixture
def two_ranks(site, device):
    """With one GPU, the agent is shown two, and both its workers are led to the real one."""
    if device == "cuda" and gpu_count() < 2:
        variables = gpu_for_rank(0, 2)
        del variables["NCCL_HOSTID"]
        words = ["env", *(f"{name}={value}" for name, value in variables.items())]
        command = f'exec {shlex.join(words)} NCCL_HOSTID=$$ {shlex.quote(str(WORKER))} "$@"'
        site.env["TRAINBENCH_WORKER"] = str(write_program(site.folder / "worker", command))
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


def test_an_all_reduce_gives_the_right_values(site, two_ranks, device):
    site.cli("run", "allreduce", "--set", "max_bytes=1M", "--steps", 5, *two_ranks)
    assert len(site.sql("SELECT * FROM metrics WHERE name LIKE 'busbw/%' AND value > 0")) == 12
