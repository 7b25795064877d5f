"""A run has the surroundings of the command that asked for it."""

import json
import os
import signal

from tests.e2e.scripts import BRIEF, write
from tests.e2e.site import ENDLESS, ONCE, QUICK
from tests.e2e.support import BIN, wait_for, write_program

TELL = """
print(json.dumps([os.environ["WORD"], os.getcwd(), sorted(os.sched_getaffinity(0))]))
while os.path.exists(sys.argv[1]):
    time.sleep(0.02)
train(loader())
"""


def test_a_command_just_after_another_has_its_own_variables(site):
    native = ("fnn", "--engine", "native", "--steps", "2", "--batch", "2", *ONCE)
    site.cli("run", *native)
    site.cli("run", *native, env={"TRAINBENCH_VECTOR_BITS": "128"})
    used = site.sql(
        "SELECT optimisations FROM ranks JOIN results USING (run_id) ORDER BY started_at"
    )
    first, second = (row["optimisations"] for row in used)
    assert first != second and ("SSE" in second or "NEON" in second)


def test_a_command_beside_another_has_its_own_variables_directory_and_cores(site):
    hold = site.folder / "hold"
    hold.touch()
    cpus = sorted(os.sched_getaffinity(0))
    wanted = {}
    for word, cpu in (("one", cpus[0]), ("two", cpus[-1]), ("three", cpus[0])):
        folder = write(site, TELL, f"{word}/train.py").parent
        site.prefix = ("taskset", "--cpu-list", str(cpu))
        done = site.cli("submit", "train.py", *BRIEF, "--", hold, env={"WORD": word}, cwd=folder)
        wanted[done.stdout.strip()] = [word, str(folder), [cpu]]
    site.prefix = ()
    # The third needs the first one's core.
    assert site.sql("SELECT count(*) AS n FROM results WHERE reason = 'agents_busy'")[0]["n"] >= 1
    hold.unlink()
    for campaign, surroundings in wanted.items():
        (row,) = site.rows("watch", campaign)
        (said,) = site.sql(f"SELECT line FROM logs WHERE run_id = '{row['run_id']}'")
        assert json.loads(said["line"]) == surroundings
    assert len(site.sql("SELECT DISTINCT node FROM results")) == 1
    wait_for(lambda: not site.processes(), "the agents and the coordinator to leave")


def test_another_agent_serves_a_command_only_if_it_is_named(site):
    endless = site.submit(*ENDLESS)
    site.agent("guest")
    site.cli("cancel", endless)
    assert site.rows("run", *QUICK)[0]["node"] != "guest"
    assert site.rows("run", *QUICK, "--on", "node=guest", "--wait")[0]["node"] == "guest"


def test_a_command_replaces_its_agent_when_that_dies(site):
    hold = site.folder / "hold"
    hold.touch()
    write(site, TELL)
    run = site.start("trainbench", "run", "train.py", *BRIEF, "--", hold, env={"WORD": "mine"})
    site.wait_for_log(run, "campaign ")
    site.wait_for_rows("SELECT 1 FROM logs")
    os.kill(site.processes("trainbench-agent")[0], signal.SIGKILL)
    site.wait_for_rows("SELECT 1 FROM results WHERE reason = 'agent_lost'")
    hold.unlink()
    assert run.wait(90) == 0, run.log.read_text()
    assert [json.loads(row["line"])[0] for row in site.sql("SELECT line FROM logs")] == ["mine"] * 2


def test_a_loop_of_commands_does_not_load_the_worker_beside_earlier_runs(site):
    asked = site.folder / "asked"
    commands = f'[ "$1" != --describe ] || echo >> {asked}\nexec {BIN}/trainbench-worker "$@"'
    site.env["TRAINBENCH_WORKER"] = str(write_program(site.folder / "worker", commands))
    for _ in range(3):
        site.submit(*ENDLESS)
    assert asked.read_text() == "\n"
    site.cli("submit", *ENDLESS, env={"LD_LIBRARY_PATH": str(site.folder)})
    assert asked.read_text() == "\n\n"


def test_watch_replaces_the_coordinator_of_a_submitted_campaign(site):
    hold = site.folder / "hold"
    hold.touch()
    write(site, TELL)
    site.cli("submit", "train.py", *BRIEF[:4], "--steps", "5", "--", hold, env={"WORD": "mine"})
    site.wait_for_rows("SELECT 1 FROM logs")
    os.kill(site.processes("trainbench-coordinator")[0], signal.SIGKILL)
    hold.unlink()
    watch = site.start("trainbench", "watch")
    assert watch.wait(60) == 0, watch.log.read_text()


def test_a_dead_agents_run_keeps_no_cores_for_a_whole_lease(site):
    site.submit(*ENDLESS)
    site.wait_for_windows()
    os.kill(site.processes("trainbench-agent")[0], signal.SIGKILL)
    site.cli("run", *QUICK)
    (lost,) = site.sql("SELECT detail FROM results WHERE reason = 'agent_lost'")
    assert "has ended" in lost["detail"]
