"""What real agents report of their hardware, from a fake NVML and a fake /sys."""

import os
import re

from tests.e2e.fleet import Fleet

PORT = "sys/class/infiniband/mlx5_0/ports/1"
GOVERNOR = f"sys/devices/system/cpu/cpu{min(os.sched_getaffinity(0))}/cpufreq/scaling_governor"
FAULTS = "SELECT rank, test, detail FROM inspections WHERE verdict != 'ok'"


def machine(root, files):
    """Writes files below a stand-in for /, and returns the variable that names it."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    if not (root / "proc").exists():
        (root / "proc").symlink_to("/proc")
    return {"TRAINBENCH_SYSTEM_ROOT": str(root)}


def test_faults_during_the_load_are_stored_even_if_the_run_is_stopped(site):
    root, nvml = site.folder / "root", site.folder / "nvml"
    port = {"state": "4: ACTIVE", "rate": "200 Gb/sec (4X HDR)", "counters/link_downed": 0}
    variables = machine(root, {f"{PORT}/{name}": text for name, text in port.items()})
    fleet = Fleet(site)
    fleet.add("gpu1", "gpus=2", variables | {"FAKE_NVML_FILE": str(nvml)})
    both = ("--on", "node=gpu1", "--device", "cuda", "--ranks-per-node", 2, "--repeat", 1)

    site.cli("run", "memtest", "fnn", *both)
    rows = site.sql("SELECT DISTINCT workload FROM inspections JOIN results USING (run_id)")
    assert rows == [{"workload": "memtest"}]
    rows = site.sql("SELECT rank, test, device, value FROM inspections WHERE verdict = 'ok'")
    assert len(rows) == 2 * 5 + 1
    assert {"rank": 0, "test": "infiniband", "device": "mlx5_0:1", "value": 200} in rows
    assert site.sql(FAULTS) == []

    nvml.write_text("pcie_width.1=4")
    fleet.pace("gpu1", cuda=True, hold=True)
    campaign = site.submit("allreduce", *both)
    site.wait_for_rows(
        "SELECT 1 FROM telemetry JOIN results USING (run_id) WHERE workload = 'allreduce' "
        "AND telemetry.phase = 'measure' GROUP BY run_id HAVING count(DISTINCT rank) = 2"
    )
    nvml.write_text("pcie_width.1=4 xid.1=48 ecc_uncorrected.1=1")
    machine(root, {f"{PORT}/counters/link_downed": 1})
    site.cli("cancel", campaign)
    site.wait_for_rows("SELECT 1 FROM inspections GROUP BY 1 HAVING count(*) = 22")
    faults = {(row["rank"], row["test"]): row["detail"] for row in site.sql(FAULTS)}
    assert set(faults) == {(0, "infiniband"), (1, "pcie"), (1, "xid"), (1, "ecc")}
    assert "link_downed grew by 1" in faults[0, "infiniband"]
    assert "x4 under load" in faults[1, "pcie"]
    assert "Xid 48" in faults[1, "xid"]
    assert "1 of them in this run" in faults[1, "ecc"]


def test_a_failed_run_is_inspected_too(site):
    Fleet(site).add(
        "gpu1", "rows_failed=1", machine(site.folder / "root", {"sys/x": ""}), fail="memtest"
    )
    site.cli("run", "memtest", "--on", "node=gpu1", "--repeat", 1, status=1)
    assert [row["test"] for row in site.sql(FAULTS)] == ["remapped rows"]


def test_memtest_is_left_out_where_there_is_no_gpu(site):
    Fleet(site).add("cpu1")
    on = ("--on", "node=cpu1", "--threads", 1, "--repeat", 1)
    assert [row["workload"] for row in site.rows("run", "memory", "memtest", *on)] == ["memory"]
    assert "has no GPU" in site.cli("run", "memtest", "transfer", *on, status=1).stderr
    assert "give --device cuda" in site.cli("run", "memtest", "--device", "cpu", status=2).stderr


def test_the_gate_names_changed_firmware_and_variables(site):
    root, bios = site.folder / "root", "sys/class/dmi/id/bios_version"
    fleet = Fleet(site)
    agent = fleet.add("gpu1", "vbios=1", machine(root, {bios: "1.0", GOVERNOR: "performance"}))
    site.cli("run", "matmul", "--on", "node=gpu1", "--device", "cuda", "--name", "before")
    agent.terminate()
    agent.wait()

    tuned = {
        "ONEDNN_MAX_CPU_ISA": "SSE41",
        "MKL_ENABLE_INSTRUCTIONS": "SSE4_2",
        "OMP_PROC_BIND": "1",
    }
    fleet.add("gpu1", "vbios=2", machine(root, {bios: "1.1"}) | tuned)
    machine(root, {GOVERNOR: "powersave"})  # The agent is already running.
    site.cli("run", "--like", "before", "--name", "after")
    done = site.cli("compare", "before", "after", "--fail-if-slower", "20%", status=None)
    changes = dict(re.findall(r"changed: (\S+) on .*: (.*)", done.stdout + done.stderr))
    assert changes == {name: f"not set -> {value}" for name, value in tuned.items()} | {
        "bios": "1.0 -> 1.1",
        "governor": "performance -> powersave",
        "vbios": "96.00.74.00.01 -> 96.00.74.00.02",
    }
