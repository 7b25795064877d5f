"""The installation and the node: doctor, check, and what a run knows of its GPU."""

import json
import subprocess
import sys

import pytest

from tests.e2e.support import visible_gpus
from tests.e2e.worker import DEVICES


@pytest.mark.parametrize("device", DEVICES)
def test_doctor_finds_no_problem(site, device):
    findings = {row["check"]: row for row in site.rows("doctor")}
    print(findings)
    assert findings["worker"]["status"] == "ok"
    assert findings["driver"]["status"] == ("ok" if device == "cuda" else "skipped")


@pytest.mark.parametrize("device", DEVICES)
def test_check_finds_the_node_healthy(site, record_property, device):
    print(site.cli("check", *site.low_floor()).stdout)
    query = (
        "SELECT workload, avg(value) AS rate, unit FROM results JOIN metrics USING (run_id) "
        f"WHERE name = 'ceiling' AND device = '{device}' GROUP BY workload"
    )
    ceilings = {row["workload"]: row for row in site.sql(query)}
    only_on_gpus = {"transfer", "memtest"} if device == "cuda" else set()
    assert set(ceilings) == {"matmul", "memory"} | only_on_gpus
    for name, row in ceilings.items():
        record_property(f"{name} on {device}, {row['unit']}", row["rate"])


@pytest.mark.gpu
def test_a_run_describes_its_gpu_and_its_step(site):
    import torch

    site.env["CUDA_MODULE_LOADING"] = "LAZY"
    run = ("cnn-mnist", "--device", "cuda", "--tuning", "stock,tuned", "--repeat", 1)
    gpu = torch.cuda.get_device_properties(0)
    for row in site.rows("run", *run):
        assert (row["device_name"], row["peak_device_bytes"] > 0) == (gpu.name, True)
        if not row["device_uuid"].startswith("MIG-"):  # NVML does not meter an instance.
            assert min(row["gpu_util"], row["gpu_energy_j"]) > 0
    for row in site.sql("SELECT environment FROM ranks"):
        environment = json.loads(row["environment"])
        assert int(environment["gpu_multiprocessors"]) == gpu.multi_processor_count
        assert environment["CUDA_MODULE_LOADING"] == "LAZY"
    stock, tuned = site.rows("explain")
    print(site.cli("explain").stdout)
    assert stock["limit"] in ("launch overhead", "input")
    # Eager phases of so small a model would add up to many times a replayed step.
    (phases,) = site.sql(
        "SELECT sum(value) AS seconds FROM results JOIN metrics USING (run_id) "
        "WHERE name LIKE 'phase%' AND tuning = 'tuned'"
    )
    assert 0.5 < phases["seconds"] / tuned["step_s"] < 2


@pytest.mark.gpu
def test_each_gpu_keeps_its_memory_and_reports_no_fault(site, record_property):
    import torch

    for number, gpu in enumerate(visible_gpus()):
        total = torch.cuda.get_device_properties(number).total_memory
        (run,) = site.rows("run", "memtest", "--repeat", 1, env={"CUDA_VISIBLE_DEVICES": gpu})
        of_run = f"run_id = '{run['run_id']}'"
        (tested,) = site.sql(f"SELECT value FROM metrics WHERE {of_run} AND name = 'tested_bytes'")
        record_property(f"share of GPU {number}'s memory tested", tested["value"] / total)
        assert 0.8 * total < tested["value"] < total
        rows = site.sql(f"SELECT * FROM inspections WHERE {of_run}")
        print(*rows, sep="\n")
        assert [row for row in rows if row["verdict"] == "failed"] == []
        assert "xid" in {row["test"] for row in rows}


NEIGHBOUR = """
import sys, torch
x = torch.randn(4096, 4096, device="cuda")
print(flush=True)
sys.stdin.readline()
while True:
    (x @ x).sum().item()
"""


@pytest.mark.gpu
def test_another_process_on_the_gpu_is_noticed(site):
    site.env["CUDA_VISIBLE_DEVICES"] = visible_gpus()[0]
    run = ("fnn", "--device", "cuda", "--repeat", 1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    neighbour = subprocess.Popen([sys.executable, "-c", NEIGHBOUR], env=site.env, **pipes)
    site.started.append(neighbour)
    neighbour.stdout.readline()
    (beside_idle,) = site.rows("run", *run, "--steps", 5, status=None)
    if beside_idle["reason"] == "gpu_busy":
        pytest.skip("this GPU admits one process at a time")
    assert beside_idle["state"] == "succeeded"
    if "is also open in process" not in (beside_idle["warnings"] or ""):
        pytest.skip("NVML lists no processes here")

    campaign = site.submit(*run, "--seconds", 20)
    site.wait_for_windows()
    neighbour.stdin.close()
    site.cli("watch", campaign, status=1)
    (disturbed,), (refused,) = site.rows("results"), site.rows("run", *run, status=1)
    print(disturbed["detail"], refused["detail"], sep="\n")
    assert (disturbed["reason"], refused["reason"]) == ("gpu_busy", "gpu_busy")
    assert "during the measurement" in disturbed["detail"]
    assert "is in use by process" in refused["detail"]
