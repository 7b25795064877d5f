"""What an agent does about GPUs and NCCL, with a fake NVML and paced workers."""

import json
import os
import pwd
import subprocess

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.support import BIN, FAKE_NVML, write_program

ON_GPU = ("fnn", "--device", "cuda", "--repeat", 1)
TWO_RANKS = (*ON_GPU, "--ranks-per-node", 2)
# The test's own process stands for another user's.
OTHER = f"process {os.getpid()} ("
USER = pwd.getpwuid(os.getuid()).pw_name
NCCL_LOG = [
    "n1:7:7 [0] NCCL INFO Bootstrap: Using ib0:10.0.0.1<0>",
    "n1:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM/read",
    "n1:7:9 [0] NCCL INFO Channel 00/0 : 3[1] -> 0[0] [receive] via NET/IB/0/GDRDMA",
    "n1:7:9 [0] NCCL INFO Channel 01/0 : 0[0] -> 2[0] [send] via NET/IB/1(1)/GDRDMA",
    "n1:7:9 [0] transport/net.cc:1 NCCL WARN something is odd",
]


def environments(site):
    return [json.loads(row["environment"]) for row in site.sql("SELECT environment FROM ranks")]


def test_a_run_takes_the_free_gpu_or_says_who_is_in_the_way(site):
    nvml = f"gpus=2 processes=1 util=0 other.0={os.getpid()}"
    Fleet(site).add("a", nvml=nvml, shows=["CUDA_VISIBLE_DEVICES"])
    (row,) = site.rows("run", *ON_GPU)
    assert row["device_uuid"].startswith("GPU-00000001")
    assert f"CUDA_VISIBLE_DEVICES={row['device_uuid']}" in site.cli("logs").stdout

    (row,) = site.rows("run", *TWO_RANKS, status=1)
    assert row["reason"] == "gpu_busy"
    assert all(words in row["detail"] for words in ("GPU-00000000", OTHER, f"of {USER}"))
    assert "untested: a" in site.cli("check", status=1).stdout


def test_a_run_fails_when_another_process_starts_to_compute(site):
    readings = site.folder / "nvml"
    readings.write_text("other_util=0")
    nvml = f"processes=1 util=0 other={os.getpid()}"
    Fleet(site).add("a", nvml=nvml, variables={"FAKE_NVML_FILE": str(readings)}, hold=True)
    campaign = site.submit(*ON_GPU)
    site.wait_for_rows("SELECT * FROM telemetry WHERE phase = 'measure'")
    readings.write_text("other_util=60")
    (row,) = site.rows("watch", campaign, status=1)
    assert (row["reason"], row["samples_per_s"]) == ("gpu_busy", None)
    assert OTHER in row["detail"]
    assert "which is idle" in row["warnings"]


def test_the_gpu_is_stored_as_cuda_names_it_with_the_variables_that_tune_it(site):
    tuning = {"NVIDIA_TF32_OVERRIDE": "0", "CUDA_LAUNCH_BLOCKING": "1"}
    tuning |= {"PYTORCH_CUDA_ALLOC_CONF": "a:b", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "50"}
    started = {"device_name": "NVIDIA H100 MIG 1g.10gb"}
    Fleet(site).add("a", nvml="gpus=1", variables=tuning | {"HF_TOKEN": "x"}, started=started)
    assert site.rows("run", *ON_GPU)[0]["device_name"] == started["device_name"]
    (stored,) = environments(site)
    assert tuning.items() <= stored.items()
    assert "HF_TOKEN" not in stored


@pytest.mark.parametrize(
    ("variables", "first"),
    [
        ({"FAKE_NVML": "gpus=2 model.1=200"}, "H200"),
        ({"FAKE_NVML": "gpus=2 model.1=200", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, "H100"),
    ],
)
def test_unlike_gpus_are_counted_as_cuda_counts_them(tmp_path, variables, first):
    (tmp_path / "libcuda.so.1").symlink_to(FAKE_NVML)
    env = {"LD_LIBRARY_PATH": f"{tmp_path}:{FAKE_NVML.parent}", "HOME": str(tmp_path)} | variables
    describe = [
        BIN / "trainbench-agent",
        "--describe",
        "--worker",
        write_program(tmp_path / "w", ""),
    ]
    hello = json.loads(subprocess.check_output(describe, env=env))
    assert first in hello["node"]["gpus"][0]["name"]


def test_nccl_gets_the_ranks_network_and_its_transport_is_stored(site):
    Fleet(site).add("a", nvml="gpus=2", says=NCCL_LOG, shows=["NCCL_DEBUG"])
    site.cli("run", *TWO_RANKS)
    wanted = {"nccl_transport": "NET/IB/GDRDMA, P2P/CUMEM/read", "nccl_interface": "ib0"}
    for stored in environments(site):
        assert wanted.items() <= stored.items()
        assert "NCCL_DEBUG" not in stored
        assert stored["NCCL_SOCKET_IFNAME"] == "=lo"
    logs = site.cli("logs").stdout
    assert "NCCL_DEBUG=INFO" in logs and "something is odd" in logs
    assert "NCCL INFO" not in logs


def test_a_sites_own_settings_of_nccl_stay(site):
    root = site.folder / "root"
    (root / "sys/class/infiniband/mlx5_0").mkdir(parents=True)
    (root / "etc").mkdir()
    (root / "etc/nccl.conf").write_text("NCCL_SOCKET_IFNAME=bond0\n")
    variables = {"TRAINBENCH_SYSTEM_ROOT": str(root), "NCCL_DEBUG": "INFO"}
    says = ["n1:7:9 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0"]
    Fleet(site).add(
        "a", nvml="gpus=2", variables=variables, says=says, shows=["NCCL_SOCKET_IFNAME"]
    )
    (row,) = site.rows("run", *TWO_RANKS)
    assert "over TCP sockets" in row["warnings"]
    of_nccl = {key: it for key, it in environments(site)[0].items() if "nccl" in key.lower()}
    assert of_nccl == {"NCCL_DEBUG": "INFO", "nccl_transport": "NET/Socket"}
    logs = site.cli("logs").stdout
    assert "NCCL_SOCKET_IFNAME=None" in logs and "via NET/Socket" in logs


def test_collectives_on_gpus_go_on_to_larger_messages(site):
    Fleet(site).add("a", nvml="gpus=2")
    site.cli("run", "allreduce", "--device", "cpu,cuda", "--ranks-per-node", 2, "--repeat", 1)
    largest = site.sql(
        "SELECT device, max(CAST(substr(name, 7) AS INTEGER)) AS bytes FROM metrics "
        "JOIN results USING (run_id) WHERE name LIKE 'busbw/%' GROUP BY device"
    )
    assert largest == [{"device": "cpu", "bytes": 64 << 20}, {"device": "cuda", "bytes": 1 << 30}]


# PyTorch with two GPUs, of which the script uses the second without making it current. Its steps
# only queue work, and the wait takes the time.
FAKE_TORCH = """
import sys, time, types
import trainbench

class Cuda(types.ModuleType):
    queued, peak = 0, 9000
    is_initialized = lambda self: True
    device_count = lambda self: 2
    memory_reserved = lambda self, gpu: 100 * gpu
    max_memory_allocated = lambda self, gpu: self.peak * gpu
    current_stream = lambda self, gpu: types.SimpleNamespace(query=lambda: not self.queued)
    get_allocator_backend = lambda self: "native"

    def synchronize(self, gpu=0):
        assert gpu == 1, "it opened a context on a GPU that the script does not use"
        time.sleep(0.01 * self.queued)
        self.queued = 0

    def reset_peak_memory_stats(self, gpu):
        self.peak = 100

    def memory_snapshot(self):
        segment = {"device": 1, "total_size": 50, "allocated_size": 20}
        return [segment | {"segment_pool_id": pool} for pool in [(0, 0), (0, 1)]]

    def get_device_properties(self, gpu):
        facts = {"major": 8, "minor": 0, "multi_processor_count": 14, "total_memory": 5}
        return types.SimpleNamespace(name=f"card {gpu}", **facts)

sys.modules["torch"] = types.SimpleNamespace(__version__="2.10")
sys.modules["torch.cuda"] = cuda = Cuda("torch.cuda")
for batch in trainbench.steps(range(10**6), samples=1):
    cuda.queued += 1
"""


def test_a_scripts_timer_follows_the_gpu_that_the_script_uses(site):
    (site.folder / "train.py").write_text(FAKE_TORCH)
    site.env["TRAINBENCH_NVML"] = str(FAKE_NVML)
    site.env["CUDA_VISIBLE_DEVICES"] = "0"
    (row,) = site.rows("run", "train.py", "--device", "cuda", "--steps", 10, "--repeat", 1)
    assert row["train_s"] >= 0.1
    assert (row["device_name"], row["peak_device_bytes"]) == ("card 1", 130)
