"""Cancelling, at every stage of a run."""

import signal

import pytest

from tests.e2e.faults.lab import PHASES, assert_says
from tests.e2e.site import QUICK
from tests.e2e.support import wait_for


def cancel(lab, run):
    return lab.cli("cancel", run.campaign).stdout


@pytest.mark.parametrize("phase", PHASES)
def test_a_cancelled_run_ends_though_its_worker_ignores_term(lab, phase):
    lab.serve()
    run = lab.run_until(phase, *QUICK, "--seed", "1,2", act="ignore_term")
    assert "is cancelled" in cancel(lab, run)
    assert "had already ended" in cancel(lab, run)
    assert lab.outcomes(run) == ["cancelled"] * 2
    wait_for(lambda: not lab.workers(), "the worker to end")
    lab.go_on()
    lab.cli("run", *QUICK)
    assert lab.runs(run)[1]["started_at"] is None


def test_a_campaign_cancelled_in_the_queue_never_starts(lab):
    lab.serve()
    ahead = lab.run_until("measure")
    queued = lab.run()
    assert lab.runs(queued)[0]["reason"] == "agents_busy"
    cancel(lab, queued)
    lab.go_on()
    assert lab.outcomes(ahead) == ["succeeded"]
    assert [(row["state"], row["started_at"]) for row in lab.ended(queued)] == [("cancelled", None)]


def test_a_cancel_that_meets_the_end_of_a_run_has_one_outcome(lab):
    lab.serve()
    for _ in range(4):
        run = lab.run_until("report")
        lab.go_on()
        too_late = "had already ended" in cancel(lab, run)
        assert lab.outcomes(run) in (
            [["succeeded"]] if too_late else [["cancelled"], ["succeeded"]]
        )


def test_a_cancel_stands_though_the_unreachable_agent_finishes(lab):
    agent = lab.serve()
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
    lab.serve()
    waiting = lab.run(*QUICK, "--on", "tag=absent", "--wait")
    assert_says(lab.cli("run", *QUICK, "--on", "tag=absent", status=1).stderr, "tag=absent")
    assert_says(lab.cli("run", *QUICK, "--nodes", "2", status=1).stderr, "needs 2 agents")
    lab.cli("run", *QUICK)
    cancel(lab, waiting)
