"""Agents that die, freeze, are cut off, or share a name."""

import os
import signal
import time

import pytest

from tests.e2e.faults.lab import PHASES, SHORT_LEASE, assert_says
from tests.e2e.site import QUICK
from tests.e2e.support import wait_for

ROUTES = {
    "both ways": [("a", "head"), ("head", "a")],
    "from the agent": [("a", "head")],
    "to the agent": [("head", "a")],
}


def wait_until_lost(lab):
    return lab.wait_for_rows("SELECT * FROM results WHERE reason = 'agent_lost'")[0]


def states(lab):
    return [(agent["agent"], agent["state"]) for agent in lab.rows("agents")]


@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_agent_is_lost_and_its_run_replaced_when_it_rejoins(lab, phase):
    lab.coordinator(*SHORT_LEASE)
    agent = lab.agent("a")
    run = lab.run_until(phase, *QUICK, "--wait")
    lab.kill(agent)
    wait_for(lambda: not lab.workers(), "its worker to end")
    assert_says(wait_until_lost(lab)["detail"], "agent lost: a", "silent for 2 s")
    assert states(lab) == [("a", "lost")]
    lab.go_on()
    lab.agent("a")
    assert (lab.outcomes(run), run.returncode) == (["agent_lost", "succeeded"], 0)
    assert states(lab) == [("a", "up")]


def test_a_lost_run_is_replaced_twice_and_no_more(lab):
    agent = lab.serve()
    lab.plan(hold="measure")
    run = lab.run()
    for _ in range(3):
        lab.held()
        lab.kill(agent)
        agent = lab.agent("a")
    assert lab.outcomes(run) == ["agent_lost"] * 3


def test_an_agent_that_leaves_costs_its_case_one_run(lab):
    agent = lab.serve()
    run = lab.run_until("measure")
    agent.terminate()
    assert agent.wait(60) == 0
    lab.go_on()
    lab.agent("b")
    assert lab.outcomes(run) == ["interrupted", "succeeded"]


def test_an_agent_that_wakes_after_its_lease_drops_the_stale_run(lab):
    lab.coordinator(*SHORT_LEASE)
    agent = lab.agent("a")
    run = lab.run_until("measure", *QUICK, "--wait")
    agent.send_signal(signal.SIGSTOP)
    lost = wait_until_lost(lab)
    agent.send_signal(signal.SIGCONT)
    assert lab.held() != run.worker
    assert run.worker not in lab.workers()
    lab.go_on()
    assert lab.outcomes(run) == ["agent_lost", "succeeded"]
    assert lab.runs(run)[0]["detail"] == lost["detail"]


def test_a_result_that_comes_after_the_lease_is_stored_and_decides_nothing(lab):
    lab.coordinator(*SHORT_LEASE)
    file = lab.connection("copy.json")
    agent = lab.agent("a", "--connect", file)
    run = lab.run_until("report")
    agent.send_signal(signal.SIGSTOP)
    lab.go_on()
    assert lab.outcomes(run) == ["agent_lost", "no_agent"]
    file.unlink()  # So it is the spool that brings the news.
    agent.send_signal(signal.SIGCONT)
    lab.wait_for_rows("SELECT 1 FROM ranks WHERE samples IS NOT NULL OR reason IS NOT NULL")
    assert lab.outcomes(run) == ["agent_lost", "no_agent"]
    agent.terminate()
    agent.wait(60)
    wait_for(lambda: not list(lab.home.glob("spool/*")), "the spool to be removed")


def test_a_paused_coordinator_loses_no_agent(lab):
    coordinator = lab.coordinator("--lease", "3")
    agent = lab.agent("a", *lab.apart())
    run = lab.run_until("measure")
    coordinator.send_signal(signal.SIGSTOP)
    lab.wait_for_log(agent, "trying again")
    time.sleep(3)  # The fault is that this much time passes.
    coordinator.send_signal(signal.SIGCONT)
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]


@pytest.mark.parametrize("way", ROUTES)
def test_a_partition_shorter_than_the_lease_loses_nothing(lab, network, way):
    network.coordinator()
    network.agent("a")
    run = lab.run_until("measure")
    with network.dropping(*ROUTES[way]):
        lab.go_on()
        wait_for(lambda: list(lab.folder.glob("apart/spool/*")), "the result to be spooled")
        wait_for(lambda: not lab.workers(), "the worker to finish")
    assert lab.outcomes(run) == ["succeeded"]
    wait_for(lambda: not list(lab.folder.glob("apart/spool/*")), "the spool to be removed")


@pytest.mark.parametrize("way", ROUTES)
def test_a_partition_longer_than_the_lease_loses_the_run_alone(lab, network, way):
    network.coordinator(*SHORT_LEASE)
    network.agent("a")
    run = lab.run_until("measure", *QUICK, "--wait")
    with network.dropping(*ROUTES[way]):
        wait_until_lost(lab)
    assert lab.held() != run.worker
    assert run.worker not in lab.workers()
    lab.go_on()
    assert lab.outcomes(run) == ["agent_lost", "succeeded"]


def test_an_agent_with_a_bad_connection_file_exits_and_says_so(lab):
    file = lab.folder / "bad.json"
    file.write_text("junk")
    agent = lab.start_agent("a", "--connect", file)
    assert agent.wait(60) == 1
    assert "is not a connection file" in agent.log.read_text()


def test_a_second_agent_of_one_name_is_refused(lab):
    lab.coordinator("--lease", "6")
    lab.agent("a")
    run = lab.run_until("measure")
    second = lab.start_agent("a")
    assert second.wait(60) == 1
    assert_says(second.log.read_text(), "'a' is in use by a live agent", os.uname().nodename)
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]


def test_the_name_of_a_crashed_node_is_not_refused(lab):
    lab.coordinator(*SHORT_LEASE)
    crashed = lab.agent("a")
    crashed.send_signal(signal.SIGSTOP)  # Its connection stays open, as after a power cut.
    lab.agent("a")
    lab.kill(crashed)
    assert states(lab) == [("a", "up")]
