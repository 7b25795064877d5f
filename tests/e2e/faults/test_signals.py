"""Commands that are interrupted, terminated or lose their terminal."""

import shutil
import signal
import sqlite3

import pytest

from tests.e2e.faults.lab import assert_says
from tests.e2e.site import QUICK, read_proc
from tests.e2e.support import ROOT, wait_for

# pytest's own workers ignore some, which their children would inherit.
DEFAULTS = ("env", "--default-signal")


def catches(process, number):
    status = read_proc(process.pid, "status").decode()
    return int(status.split("SigCgt:")[1].split()[0], 16) >> (number - 1) & 1


@pytest.mark.parametrize("command", ["run", "submit"])
def test_ctrl_c_while_the_coordinator_takes_the_request_cancels_it(lab, command):
    lab.serve()
    lab.plan(hold="measure")
    with sqlite3.connect(lab.home / "results.db") as writer:
        writer.execute("BEGIN IMMEDIATE")  # So the request is on its way, and not yet answered.
        process = lab.start("trainbench", command, *QUICK, prefix=DEFAULTS)
        wait_for(lambda: catches(process, signal.SIGINT), "the command to submit")
        process.send_signal(signal.SIGINT)
    writer.close()
    assert process.wait(90) == 1
    assert lab.read("SELECT state FROM campaigns") in ([], [{"state": "cancelled"}])


def test_sigterm_cancels_a_run_also_if_it_comes_twice(lab):
    lab.serve()
    run = lab.run_until("measure")
    for _ in range(2):
        run.terminate()
    assert lab.outcomes(run) == ["cancelled"]
    assert_says(run.log.read_text(), run.campaign, "was cancelled")


def test_a_lost_terminal_leaves_the_campaign_running_and_says_so(lab):
    lab.serve()
    lab.prefix = DEFAULTS
    run = lab.run_until("measure")
    wait_for(lambda: catches(run, signal.SIGHUP), "the command to follow")
    run.send_signal(signal.SIGHUP)
    assert run.wait(60) == -signal.SIGHUP
    assert_says(run.log.read_text(), f"campaign {run.campaign} goes on")
    lab.go_on()
    assert [row["state"] for row in lab.rows("watch")] == ["succeeded"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_import_leaves_no_copy(lab, number):
    temporary = lab.folder / "temporary"
    temporary.mkdir()
    shutil.copy(ROOT / "tests/databases/1.db", lab.folder / "old.db")
    lab.coordinator().send_signal(signal.SIGSTOP)  # The import then waits with its copy.
    process = lab.start(
        "trainbench", "import", "old.db", env={"TMPDIR": str(temporary)}, prefix=DEFAULTS
    )
    copy = wait_for(lambda: next(temporary.glob("*.tmp"), None), "the copy")
    assert copy.stat().st_mode & 0o777 == 0o600
    process.send_signal(number)
    assert process.wait(60) == -number
    assert list(temporary.iterdir()) == []
    lab.started[0].send_signal(signal.SIGCONT)
