"""Workers that misbehave or cannot start."""

import ctypes
import os
import secrets
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.e2e.faults.lab import assert_says, peak_mib, require_root
from tests.e2e.site import QUICK
from tests.e2e.support import BIN, BUILD, require, wait_for, write_program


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
    agent = lab.serve(prefix=limited_to(lab, 600))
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
    agent = lab.serve()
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
    lab.serve()
    lab.plan(hold="warmup", act="report_absurd_figures")
    assert lab.ended(lab.run())[0]["peak_ram_bytes"] == 2**63 - 1


def test_a_worker_that_speaks_but_gets_nothing_done_is_killed(lab):
    agent = lab.serve("--stuck", "2")
    lab.plan(hold="warmup", act="get_stuck")
    (row,) = lab.ended(lab.run())
    assert row["reason"] == "no_progress"
    assert_says(row["detail"], "phase warmup", "--stuck")
    assert agent.poll() is None


def test_a_worker_whose_only_sign_of_life_is_its_progress_is_not_stuck(lab):
    lab.serve("--stuck", "2")
    run = lab.run_until("warmup")
    time.sleep(5)
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]


def test_a_run_ends_though_its_worker_survives_the_kill(lab):
    require_root()
    lab.serve("--silence", "2")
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
    lab.serve("--stuck", "2", prefix=("sh", "-c", f'exec {agent} "$@"'))
    (row,) = lab.ended(lab.run("cnn-mnist", *QUICK[1:], "--data", lab.folder))
    assert row["reason"] == "no_progress"
    assert_says(row["detail"], "preparing the data", "--stuck")


def test_a_worker_that_freezes_before_its_first_word_is_killed(lab):
    commands = f'[ -e plan.json ] && kill -STOP $$\nexec {lab.stand_in} "$@"'
    worker = write_program(lab.folder / "freezing", commands)
    lab.serve("--silence", "2", worker=worker)
    lab.plan()
    assert lab.outcomes(lab.run()) == ["no_progress"]


@pytest.mark.parametrize(
    ("act", "words"),
    [
        ("flood_log", ["lines are left out here]"]),
        ("write_odd_lines", ["xxx [line cut] xxx", "bad \ufffd\ufffd bytes", "\\x1b[31mred"]),
    ],
)
def test_wild_output_is_cut_and_the_run_succeeds(lab, act, words):
    agent = lab.serve()
    before = peak_mib(agent.pid)
    run = lab.run_until("measure", act=act)
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]
    log = lab.cli("logs").stdout
    assert_says(log, *words)
    assert len(log) < 300_000
    assert_bounded(agent, before)


def test_a_worker_that_cannot_start_is_reported(lab):
    lab.serve()
    lab.agent("broken", worker=lab.folder / "absent")
    refusal = lab.cli("run", *QUICK, "--on", "node=broken", status=1).stderr
    assert_says(refusal, "cannot start its worker", lab.folder / "absent")

    lab.stand_in.chmod(0o644)
    (row,) = lab.ended(lab.run())
    assert row["reason"] == "worker_missing"
    assert_says(row["detail"], lab.stand_in, "Permission denied")
    lab.stand_in.chmod(0o755)
