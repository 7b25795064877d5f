"""A coordinator that is suspended with the home's lock in its hand."""

import signal

from tests.e2e.faults.lab import SHORT_LEASE, assert_says
from tests.e2e.site import QUICK


def test_reading_goes_on_and_writing_names_the_cause(lab):
    coordinator = lab.coordinator("--lease", "6")
    lab.agent("a")
    lab.cli("run", *QUICK)
    run = lab.run_until("measure")
    coordinator.send_signal(signal.SIGSTOP)
    assert [row["state"] for row in lab.rows("status")] == ["complete", "open"]
    assert "is suspended" in lab.cli("results").stderr
    lab.cli("export", "copy.db")
    refusal = lab.cli("cancel", status=1, env={"TRAINBENCH_PATIENCE": "0"}).stderr
    assert_says(refusal, f"process {coordinator.pid}", "suspended", "resume")
    lab.wait_for_log(run, "is suspended")
    coordinator.send_signal(signal.SIGCONT)
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]


def test_a_standby_takes_over_and_the_suspended_one_writes_no_more(lab):
    first = lab.coordinator(*SHORT_LEASE)
    lab.agent("a")
    lab.cli("run", *QUICK)
    lab.wait_for_rows("SELECT 1 FROM nodes WHERE run_id IS NULL")
    first.send_signal(signal.SIGSTOP)
    lab.coordinator("--standby")
    successor = lab.connection_data()
    assert lab.rows("run", *QUICK, "--wait")[0]["state"] == "succeeded"
    first.send_signal(signal.SIGCONT)
    assert first.wait(60) == 1
    assert_says(first.log.read_text(), "another coordinator has taken over")
    assert lab.connection_data() == successor
    refused = lab.start("trainbench-coordinator")
    assert refused.wait(60) == 1
