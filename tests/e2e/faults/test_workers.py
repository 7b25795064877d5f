"""Workers that misbehave or cannot start, telemetry that fails, and cancelling."""

import ctypes
import os
import secrets
import shutil
import signal
from pathlib import Path

import pytest

from tests.e2e.faults.lab import PHASES, assert_says, peak_mib, require_root
from tests.e2e.site import QUICK
from tests.e2e.support import BIN, BUILD, FAKE_NVML, require, wait_for, write_program


def start(lab, *arguments, **options):
    lab.coordinator()
    return lab.agent("a", *arguments, **options)


def limited_to(lab, mebibytes):
    """A prefix that starts a program in a new memory cgroup, below this test's own."""
    require_root()
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    controller = "memory" if "memory" in groups else ""
    group = Path(f"/sys/fs/cgroup/{controller}{groups[controller]}/test-{secrets.token_hex(4)}")
    require(os.access(group.parent, os.W_OK), "a writable memory cgroup")
    group.mkdir()
    lab.undo.callback(wait_for, lambda: removed(group), "the cgroup to empty")
    limit = group / ("memory.limit_in_bytes" if controller else "memory.max")
    require(limit.exists(), "a cgroup that delegates the memory controller")
    limit.write_text(str(mebibytes << 20))
    return ("sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh")


def removed(folder):
    try:
        folder.rmdir()
    except OSError:
        return False
    return True


def test_out_of_host_memory_differs_from_a_plain_kill(lab):
    agent = start(lab, prefix=limited_to(lab, 600))
    lab.plan(hold="warmup", act="exhaust_host_memory")
    (row,) = lab.ended(lab.run())
    assert row["reason"] == "out_of_memory"
    assert_says(row["detail"], "host memory", "600.0 MiB")

    run = lab.run_until("warmup")
    os.kill(run.worker, signal.SIGKILL)
    assert (lab.outcomes(run), agent.poll()) == (["worker_killed"], None)


@pytest.mark.parametrize(
    ("act", "reason", "words"),
    [
        ("exhaust_device_memory", "out_of_memory", "GPU's memory"),
        ("tear_message", "bad_message", "torn or malformed"),
        ("write_huge_event", "bad_message", "torn or malformed"),
        ("flood_events", "bad_message", "flood"),
        ("fail_without_reason", "worker_error", "no reason given"),
    ],
)
def test_a_run_that_fails_by_itself_fails_alone_and_is_not_replaced(lab, act, reason, words):
    agent = start(lab)
    before = peak_mib(agent.pid)
    lab.plan(hold="measure", act=act)
    (row,) = lab.ended(lab.run(*QUICK[:-1], "3"))
    assert row["reason"] == reason
    assert_says(row["detail"], "rank 0 on a", words)
    assert_bounded(agent, before)


def assert_bounded(agent, before):
    # A sanitiser keeps freed memory back.
    assert BUILD.name.endswith("san") or peak_mib(agent.pid) < before + 40


def test_absurd_figures_do_not_stop_the_database(lab):
    start(lab)
    lab.plan(hold="warmup", act="report_absurd_figures")
    assert lab.ended(lab.run())[0]["peak_ram_bytes"] == 2**63 - 1


def test_a_worker_that_speaks_but_gets_nothing_done_is_killed(lab):
    agent = start(lab, "--stuck", "2")
    lab.plan(hold="warmup", act="get_stuck")
    (row,) = lab.ended(lab.run())
    assert row["reason"] == "no_progress"
    assert_says(row["detail"], "phase warmup", "--stuck")
    assert agent.poll() is None


def test_a_run_ends_though_its_worker_survives_the_kill(lab):
    require_root()
    start(lab, "--silence", "2")
    run = lab.run_until("measure")
    # A tracer that does not look hides the worker's end from its agent, as a stuck driver would.
    ptrace_seize = 0x4206
    assert ctypes.CDLL(None).ptrace(ptrace_seize, run.worker, None, None) == 0
    try:
        os.kill(run.worker, signal.SIGSTOP)
        assert lab.outcomes(run) == ["no_progress"]
        assert lab.rows("agents")[0]["run_id"], "its device is still taken"
    finally:
        os.kill(run.worker, signal.SIGKILL)
        while os.WIFSTOPPED(os.waitpid(run.worker, 0)[1]):
            pass


def test_preparing_data_cannot_hang_a_run(lab):
    agent = shutil.copy(BIN / "trainbench-agent", lab.folder)
    write_program(lab.folder / "trainbench-data", "exec sleep 600")
    start(lab, "--stuck", "2", prefix=("sh", "-c", f'exec {agent} "$@"'))
    (row,) = lab.ended(lab.run("cnn-mnist", *QUICK[1:], "--data", lab.folder))
    assert row["reason"] == "no_progress"
    assert_says(row["detail"], "preparing the data", "--stuck")


def test_a_worker_that_freezes_before_its_first_word_is_killed(lab):
    commands = f'[ -e plan.json ] && kill -STOP $$\nexec {lab.stand_in} "$@"'
    worker = write_program(lab.folder / "freezing", commands)
    start(lab, "--silence", "2", worker=worker)
    lab.plan()
    assert lab.outcomes(lab.run()) == ["no_progress"]


@pytest.mark.parametrize(
    ("act", "words"),
    [
        ("flood_log", ["[log cut after 256.0 KiB]"]),
        ("write_odd_lines", ["xxx [line cut]", "bad \ufffd\ufffd bytes", "\\x1b[31mred"]),
    ],
)
def test_wild_output_is_cut_and_the_run_succeeds(lab, act, words):
    agent = start(lab)
    before = peak_mib(agent.pid)
    run = lab.run_until("measure", act=act)
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]
    log = lab.cli("logs").stdout
    assert_says(log, *words)
    assert len(log) < 300_000
    assert_bounded(agent, before)


def cancel(lab, run):
    return lab.cli("cancel", run.campaign).stdout


@pytest.mark.parametrize("phase", PHASES)
def test_a_cancelled_run_ends_though_its_worker_ignores_term(lab, phase):
    start(lab)
    run = lab.run_until(phase, *QUICK, "--seed", "1,2", act="ignore_term")
    assert "is cancelled" in cancel(lab, run)
    assert "had already ended" in cancel(lab, run)
    assert lab.outcomes(run) == ["cancelled"] * 2
    wait_for(lambda: not lab.workers(), "the worker to end")
    lab.go_on()
    lab.cli("run", *QUICK)
    assert lab.runs(run)[1]["started_at"] is None


def test_a_campaign_cancelled_in_the_queue_never_starts(lab):
    start(lab)
    ahead = lab.run_until("measure")
    queued = lab.run()
    assert lab.runs(queued)[0]["reason"] == "agents_busy"
    cancel(lab, queued)
    lab.go_on()
    assert lab.outcomes(ahead) == ["succeeded"]
    assert [(row["state"], row["started_at"]) for row in lab.ended(queued)] == [("cancelled", None)]


def test_a_cancel_that_meets_the_end_of_a_run_has_one_outcome(lab):
    start(lab)
    for _ in range(4):
        run = lab.run_until("report")
        lab.go_on()
        too_late = "had already ended" in cancel(lab, run)
        assert lab.outcomes(run) in (
            [["succeeded"]] if too_late else [["cancelled"], ["succeeded"]]
        )


def test_a_cancel_stands_though_the_unreachable_agent_finishes(lab):
    agent = start(lab)
    run = lab.run_until("measure")
    agent.send_signal(signal.SIGSTOP)
    cancel(lab, run)
    assert lab.outcomes(run) == ["cancelled"]
    lab.go_on()
    wait_for(lambda: not lab.workers(), "the worker to finish")
    agent.send_signal(signal.SIGCONT)
    lab.wait_for_rows("SELECT 1 FROM nodes WHERE run_id IS NULL")
    assert lab.outcomes(run) == ["cancelled"]


def test_a_request_that_no_agent_can_meet_fails_at_once_and_holds_up_nothing(lab):
    start(lab)
    waiting = lab.run(*QUICK, "--on", "tag=absent", "--wait")
    assert_says(lab.cli("run", *QUICK, "--on", "tag=absent", status=1).stderr, "tag=absent")
    assert_says(lab.cli("run", *QUICK, "--nodes", "2", status=1).stderr, "needs 2 agents")
    lab.cli("run", *QUICK)
    cancel(lab, waiting)


def test_a_worker_that_cannot_start_is_reported(lab):
    start(lab)
    lab.agent("broken", worker=lab.folder / "absent")
    refusal = lab.cli("run", *QUICK, "--on", "node=broken", status=1).stderr
    assert_says(refusal, "cannot start its worker", lab.folder / "absent")

    lab.stand_in.chmod(0o644)
    (row,) = lab.ended(lab.run())
    assert row["reason"] == "worker_missing"
    assert_says(row["detail"], lab.stand_in, "Permission denied")
    lab.stand_in.chmod(0o755)


class Sensors:
    """A GPU and a RAPL counter, whose readings a test can change while they are read."""

    def __init__(self, lab):
        self.lab = lab
        root = lab.folder / "root"
        self.zone = root / "sys/class/powercap/intel-rapl:0"
        self.zone.mkdir(parents=True)
        (root / "proc").symlink_to("/proc")
        (self.zone / "name").write_text("package-0")
        (self.zone / "max_energy_range_uj").write_text("100000000")
        self.set(rapl="90000000", nvml="energy_mj=5000000")
        self.env = {
            "TRAINBENCH_SYSTEM_ROOT": str(root),
            "TRAINBENCH_NVML": str(FAKE_NVML),
            "FAKE_NVML_FILE": str(lab.folder / "nvml"),
            "CUDA_VISIBLE_DEVICES": "0",
        }

    def set(self, rapl, nvml):
        for file, text in ((self.zone / "energy_uj", rapl), (self.lab.folder / "nvml", nvml)):
            file.with_suffix(".tmp").write_text(text)
            file.with_suffix(".tmp").rename(file)


@pytest.mark.parametrize(
    ("rapl", "nvml", "cpu_energy_j", "missing"),
    [
        pytest.param("10000000", "energy_mj=7", 20, {"gpu_energy_j"}, id="wraps"),
        pytest.param("", "error=15", None, {"gpu_energy_j", "gpu_util", "cpu_energy_j"}, id="gone"),
        pytest.param("95000000", "error=4", 5, {"gpu_energy_j", "gpu_util"}, id="forbidden"),
    ],
)
def test_telemetry_that_fails_in_a_run_is_null_with_a_reason(
    lab, rapl, nvml, cpu_energy_j, missing
):
    def samples(least):
        query = "SELECT count(*) FROM telemetry WHERE phase = 'measure' HAVING count(*) >= ?"
        lab.wait_for_rows(query, least)

    sensors = Sensors(lab)
    start(lab, env=sensors.env)
    run = lab.run_until("measure", "fnn", "--device", "cuda", "--repeat", "1")
    samples(1)
    sensors.set(rapl, nvml)
    samples(3)
    lab.go_on()
    (row,) = lab.ended(run)
    assert (row["state"], row["cpu_energy_j"]) == ("succeeded", cpu_energy_j)
    reasons = lab.read("SELECT name FROM metrics WHERE missing_reason <> '' AND value IS NULL")
    assert missing == {reason["name"] for reason in reasons}
    assert {row[name] for name in missing} == {None}
    assert not lab.read("SELECT * FROM telemetry WHERE cpu_power_w <= 0 OR gpu_power_w <= 0")
