"""A coordinator that dies, moves, has a rival, or cannot store."""

import contextlib
import os
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest

from tests.e2e.faults.lab import PHASES, SHORT_LEASE, assert_says, call, require_root
from tests.e2e.faults.network import Relay
from tests.e2e.scripts import BRIEF, write
from tests.e2e.site import QUICK, open_read_only
from tests.e2e.support import require, wait_for

JOURNALS = ("wal", "rollback")


def use_journal(lab, journal):
    lab.env["TRAINBENCH_JOURNAL"] = journal


def window_count(lab):
    return lab.read("SELECT count(*) AS n FROM windows")[0]["n"]


def wait_for_more_windows(lab):
    before = window_count(lab)
    wait_for(lambda: window_count(lab) > before, "more windows")


@pytest.mark.parametrize("phase", PHASES)
def test_a_killed_coordinator_goes_on_where_it_was(lab, phase):
    use_journal(lab, JOURNALS[PHASES.index(phase) % 2])
    coordinator = lab.coordinator()
    lab.agent("a", *lab.apart())
    run = lab.run_until(phase, *QUICK[:-1], "2")
    behind = lab.run()
    lab.kill(coordinator)
    lab.coordinator()
    lab.go_on()
    assert (lab.outcomes(run), run.returncode) == (["succeeded"] * 2, 0)
    assert (lab.outcomes(behind), behind.returncode) == (["succeeded"], 0)


def test_a_kill_between_commit_and_acknowledgement_doubles_nothing(lab):
    coordinator = lab.coordinator()

    def kill_once_stored():
        if stored := lab.read("SELECT 1 FROM results WHERE state = 'succeeded'"):
            lab.kill(coordinator)
        return stored

    relay = Relay(lab, kill_once_stored)
    lab.agent("a", *lab.apart(relay.file))
    run = lab.run(*QUICK[:-1], "2")
    assert relay.has_cut.wait(90)
    assert list(lab.folder.glob("apart/spool/*")), "the agent must not have been told"
    lab.coordinator()
    assert lab.outcomes(run) == ["succeeded"] * 2
    assert window_count(lab) == 6


def test_a_submission_whose_reply_is_lost_is_queued_once(lab):
    lab.serve()
    relay = Relay(lab, lambda: lab.read("SELECT 1 FROM campaigns"))
    campaign = lab.submit(*QUICK, "--connect", relay.file)
    assert relay.has_cut.is_set()
    assert [row["campaign_id"] for row in lab.rows("watch")] == [campaign]
    assert lab.read("SELECT campaign_id FROM campaigns") == [{"campaign_id": campaign}]


@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL])
def test_a_result_outlives_both_the_coordinator_and_its_agent(lab, end):
    coordinator = lab.coordinator()
    agent = lab.agent("a")
    lab.plan(hold="measure")
    lab.submit(*QUICK)
    worker = lab.held()
    lab.kill(coordinator)
    lab.go_on()
    wait_for(lambda: not Path(f"/proc/{worker}").exists(), "the agent to be done with the worker")
    agent.send_signal(end)
    agent.wait(60)
    lab.coordinator(*SHORT_LEASE)
    (row,) = lab.rows("watch")
    assert row["state"] == "succeeded"
    wait_for(lambda: not list(lab.home.glob("spool/*")), "the spool to be removed")


def test_an_agent_waits_for_a_late_coordinator(lab):
    agent = lab.start_agent("a")
    lab.wait_for_log(agent, "no coordinator has written")
    lab.coordinator()
    lab.wait_for_log(agent, "joined")
    assert [row["node"] for row in lab.rows("run", *QUICK)] == ["a"]


def test_an_agent_follows_a_coordinator_away_from_a_host_that_went_dark(lab, network):
    first = network.coordinator("--lease", "6", host="b")
    network.agent("a")
    run = lab.run_until("measure")
    with network.dropping(("b", "a"), ("a", "b")):
        lab.kill(first)
        network.coordinator()
        lab.go_on()
        assert lab.outcomes(run) == ["succeeded"]


def test_an_agent_gives_up_on_a_coordinator_that_never_returns(lab):
    coordinator = lab.coordinator("--lease", "3")
    agent = lab.agent("a", "--give-up", "3")
    lab.env["TRAINBENCH_PATIENCE"] = "1"
    run = lab.run_until("measure")
    del lab.env["TRAINBENCH_PATIENCE"]
    lab.kill(coordinator)
    assert (agent.wait(60), run.wait(60), lab.workers()) == (1, 1, [])
    assert_says(agent.log.read_text(), "no coordinator for 3 s", "--give-up")
    assert_says(run.log.read_text(), "no coordinator serves")
    assert lab.rows("results")[0]["reason"] == "interrupted"


def test_another_program_on_the_old_port_does_not_end_an_agent(lab):
    first = lab.coordinator()
    agent = lab.agent("a")
    run = lab.run_until("measure")
    lab.kill(first)
    stranger = lab.coordinator("--home", "other", listen=lab.connection_data()["address"])
    lab.wait_for_log(agent, "does not have the certificate")
    lab.kill(stranger)
    lab.coordinator()
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]


def test_agents_return_to_a_database_restored_from_an_export(lab):
    coordinator = lab.coordinator()
    agent = lab.agent("a")
    run = lab.run_until("measure")
    lab.cli("export", "backup.db")
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]
    wait_for(lambda: not list(lab.home.glob("spool/*")), "the acknowledgement")
    coordinator.terminate()
    coordinator.wait(60)
    for file in lab.home.glob("results.db*"):
        file.unlink()
    shutil.copy(lab.folder / "backup.db", lab.home / "results.db")
    lab.coordinator()
    lab.wait_for_log(agent, "joining anew")
    assert [row["reason"] for row in lab.rows("watch")] == ["agent_lost", None]


@pytest.mark.parametrize("shared", ["home", "port"])
def test_a_second_coordinator_exits_and_names_the_conflict(lab, shared):
    first = lab.coordinator()
    before = lab.connection_data()
    arguments, words = {
        "home": (["--listen", "127.0.0.1:0"], f"process {first.pid}"),
        "port": (["--listen", before["address"], "--home", "other"], before["address"]),
    }[shared]
    second = lab.start("trainbench-coordinator", *arguments)
    assert second.wait(60) == 1
    assert_says(second.log.read_text(), words)
    assert (lab.connection_data(), first.poll()) == (before, None)


def test_two_hosts_never_both_coordinate_where_locks_are_per_node(lab):
    require_root()

    def start_on(host, *arguments):
        (lab.folder / host).touch()
        own_lock = f"mount --bind {lab.folder / host} {lab.home / 'lock'}"
        prefix = ("unshare", "--mount", "--uts", "sh", "-c")
        prefix += (f'hostname {host} && {own_lock} && exec "$@"', "sh")
        arguments = ("--listen", "127.0.0.1:0", "--lease", "4", *arguments)
        return lab.start("trainbench-coordinator", *arguments, prefix=prefix)

    use_journal(lab, "rollback")
    lab.home.mkdir()
    (lab.home / "lock").touch()
    hosts = [start_on(f"host{number}", "--standby") for number in range(4)]

    def serving():
        return [host for host in hosts if "serving" in host.log.read_text()]

    (first,) = wait_for(serving, "a coordinator")
    refused = start_on("late")
    assert refused.wait(60) == 1
    assert_says(refused.log.read_text(), f"process {first.pid} on host")
    lab.agent("a")
    lab.cli("run", *QUICK)
    lab.wait_for_rows("SELECT 1 FROM nodes WHERE run_id IS NULL")
    assert serving() == [first]

    first.send_signal(signal.SIGSTOP)
    wait_for(lambda: len(serving()) > 1, "a standby to take over")
    successor = lab.connection_data()
    first.send_signal(signal.SIGCONT)
    assert first.wait(60) == 1
    assert_says(first.log.read_text(), "another coordinator has taken over")
    assert (len(serving()), lab.connection_data()) == (2, successor)
    for host in set(hosts) - set(serving()):
        lab.kill(host)


@pytest.mark.parametrize("journal", JOURNALS)
def test_a_full_disk_loses_nothing(lab, journal):
    require_root()
    use_journal(lab, journal)
    lab.home.mkdir()
    call("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", lab.home)
    lab.undo.callback(call, "umount", "--lazy", lab.home)
    coordinator = lab.coordinator()
    agent = lab.agent("a")
    run = lab.run_until("measure")
    filler = lab.home / "filler"

    def fill():
        # A journal that was there while the disk filled gives its space back.
        with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        return "cannot store" in coordinator.log.read_text()

    wait_for(fill, "the coordinator to find the disk full")
    assert_says(lab.cli("submit", *QUICK, status=1).stderr, "disk is full", "free some space")
    lab.go_on()
    lab.wait_for_log(agent, "kept in memory only")
    assert [row["state"] for row in lab.rows("results")] == ["running"]
    filler.unlink()
    assert lab.outcomes(run) == ["succeeded"]
    assert len(lab.read("SELECT * FROM campaigns")) == 1


@pytest.mark.parametrize("service", [True, False], ids=["service", "local"])
def test_a_database_that_lacks_a_column_ends_the_coordinator(site, service):
    site.home.mkdir()
    site.cli("status")
    with contextlib.closing(sqlite3.connect(site.home / "results.db")) as db:
        db.executescript("ALTER TABLE stored_runs RENAME COLUMN tokens TO other")
    if service:
        coordinator = site.coordinator()
        site.agent("a", "--allow-scripts", site.folder)
    said = site.cli("run", write(site, "train(loader())"), *BRIEF, status=1).stderr
    assert "no such column: tokens" in said and "free some space" not in said
    if service:
        assert coordinator.wait(60) == 1
        assert_says(coordinator.log.read_text(), "no such column: tokens", "move it away")


def test_readers_beside_the_writer_in_rollback_mode(lab):
    use_journal(lab, "rollback")
    lab.serve()
    run = lab.run_until("measure")
    wait_for_more_windows(lab)
    assert lab.read("PRAGMA journal_mode") == [{"journal_mode": "delete"}]
    with open_read_only(lab.home / "results.db") as reader:
        reader.execute("BEGIN")
        before = reader.execute("SELECT count(*) FROM windows").fetchone()
        wait_for((lab.home / "results.db-journal").exists, "the writer to wait for this reader")
        assert reader.execute("SELECT count(*) FROM windows").fetchone() == before
    wait_for_more_windows(lab)
    assert lab.rows("status")[0]["running"] == 1
    lab.cli("export", "copy.db")
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]


def test_a_watcher_that_stops_reading_holds_up_nobody_and_catches_up(lab):
    lab.serve()
    stopped = lab.run_until("setup", *QUICK[:-1], "20")
    stopped.send_signal(signal.SIGSTOP)
    lab.go_on()
    assert len(lab.rows("watch")) == 20
    stopped.send_signal(signal.SIGCONT)
    assert stopped.wait(60) == 0
    assert_says(stopped.log.read_text(), *(f"[{number}/20]" for number in range(1, 21)))


@pytest.mark.real_worker
def test_jumps_of_the_wall_clock_change_nothing(lab):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    require(library, "the Debian package libfaketime")

    def set_clock(name, offset):
        (lab.folder / "clock.tmp").write_text(f"{offset:+}\n")
        os.replace(lab.folder / "clock.tmp", lab.folder / name)
        return {
            "LD_PRELOAD": str(library),
            "FAKETIME_TIMESTAMP_FILE": str(lab.folder / name),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }

    coordinator = lab.coordinator(env=set_clock("head", 0))
    agent = lab.agent("a", worker=lab.real_worker, env=set_clock("node", 3600))
    run = lab.run(*QUICK[:5], "--seconds", "4", "--tuning", "stock,tuned", "--repeat", "1")
    for number, offset in enumerate((3600, -3600), 1):
        lab.wait_for_rows("SELECT 1 FROM windows WHERE run_id = ?", f"{run.campaign}-r{number}")
        set_clock("head", offset)
        set_clock("node", -offset)
    first, second = lab.ended(run)
    assert lab.outcomes(run) == ["succeeded"] * 2
    hours = "SELECT round((julianday(ended_at) - julianday(started_at)) * 24) AS h FROM stored_runs"
    assert [row["h"] for row in lab.read(hours)] == [1, -2], "the clock must have jumped"
    assert all(3.9 < row["train_s"] < 600 for row in (first, second))
    assert not lab.read("SELECT * FROM windows WHERE seconds NOT BETWEEN 0 AND 600")
    times = lab.read("SELECT elapsed_s AS s FROM telemetry WHERE run_id = ?", first["run_id"])
    assert times
    assert sorted(row["s"] for row in times) == [row["s"] for row in times if row["s"] < 600]
    progress = lab.cli("watch").stderr
    assert progress.index("stock") < progress.index("tuned")
    for process in (agent, coordinator):
        lab.kill(process)


def test_a_long_query_in_rollback_mode_holds_up_no_agent(lab):
    use_journal(lab, "rollback")
    lab.serve()
    run = lab.run_until("measure")
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
    query = lab.start("trainbench", "sql", endless + "SELECT count(*) FROM results, n")
    wait_for(lambda: list((lab.home / "transfers").iterdir()), "the query to move to a copy")
    lab.go_on()
    assert lab.outcomes(run) == ["succeeded"]
    assert query.poll() is None
    lab.kill(query)
