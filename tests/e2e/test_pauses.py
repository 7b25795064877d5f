"""A run that was paused is replaced, and a long step is no pause."""

import concurrent.futures
import contextlib
import os
import signal
import time

import pytest

from tests.e2e.cgroups import cgroup
from tests.e2e.faults.lab import Lab
from tests.e2e.scripts import write
from tests.e2e.site import ONCE, Site
from tests.e2e.support import wait_for

PAUSE_S = 10
# It waits in one phase until the file `hold` has gone.
SCRIPT = """
def hold(phase):
    if phase == sys.argv[1] and os.path.exists("hold"):
        open(f"held-{os.getpid()}", "w").close()
        while os.path.exists("hold"):
            time.sleep(0.01)

hold("setup")
for step, batch in enumerate(trainbench.steps(loader())):
    hold("warmup" if step == 0 else "measure" if os.path.exists("measuring") else "")
    time.sleep(0.002)
"""


def side_by_side(check, cases):
    """They mostly wait, so one pause serves them all."""
    with concurrent.futures.ThreadPoolExecutor(len(cases)) as pool:
        list(pool.map(check, cases))


@contextlib.contextmanager
def own(kind, folder):
    folder.mkdir()
    with contextlib.closing(kind(folder)) as site:
        yield site


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def stop_for_a_while(pids, meanwhile=lambda: None, seconds=PAUSE_S):
    send(pids, signal.SIGSTOP)
    meanwhile()
    time.sleep(seconds)  # The fault is that this much time passes.
    send(pids, signal.SIGCONT)


def assert_replaced(site, run, pause_s=PAUSE_S):
    assert run.wait(180) == 0, run.log.read_text()
    paused, good = site.read("SELECT * FROM results ORDER BY run_id")
    assert (paused["reason"], paused["train_s"]) == ("interrupted", None)
    assert "paused" in paused["detail"]
    assert good["state"] == "succeeded" and good["train_s"] < pause_s


def start_script(site, phase, seconds="1"):
    (site.folder / "hold").touch()
    run = site.start(
        "trainbench", "run", write(site, SCRIPT), *ONCE, "--seconds", seconds, "--", phase
    )
    site.wait_for_log(run, "campaign ")
    if phase == "measure":
        site.wait_for_rows("SELECT 1 FROM ranks WHERE phase = 'measure'")
        (site.folder / "measuring").touch()
    held = wait_for(lambda: next(site.folder.glob("held-*"), None), "the script to hold")
    run.script = int(held.name.removeprefix("held-"))
    return run


def test_a_pause_of_the_worker_in_each_phase(tmp_path):
    def check(phase):
        with own(Lab, tmp_path / phase) as lab:
            lab.serve(worker=lab.real_worker)
            options = ("fnn", *ONCE, "--steps", "2", "--batch", "2", "--ranks-per-node", "2")
            run = lab.run_until(phase, *options)
            stop_for_a_while(lab.processes(), lab.go_on)
            assert_replaced(lab, run)

    side_by_side(check, ("setup", "rendezvous", "warmup", "measure", "test", "report"))


def test_a_pause_of_a_script_in_each_phase(tmp_path):
    def check(case):
        phase, whom = case
        with own(Site, tmp_path / f"{phase}-{whom}") as site:
            run = start_script(site, phase, "3")
            pids = site.processes() if whom == "all" else [run.script]
            stop_for_a_while(pids, (site.folder / "hold").unlink)
            assert_replaced(site, run)

    cases = [(phase, "all") for phase in ("setup", "warmup", "measure")]
    side_by_side(check, [*cases, ("measure", "script")])


@pytest.mark.parametrize("whom", ["all", "script"])
def test_a_frozen_cgroup(site, whom):
    run = start_script(site, "measure", "3")
    with cgroup("freezer") as group:
        group.add(site.processes() if whom == "all" else [run.script])
        group.freeze(True)
        try:
            (site.folder / "hold").unlink()
            time.sleep(4)  # The fault is that this much time passes.
        finally:
            group.freeze(False)
    assert_replaced(site, run, 4)


def test_a_pause_of_a_loaders_process(site):
    body = """
import subprocess
helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
for batch in trainbench.steps(loader()):
    helper.stdin.write(b"x")
    helper.stdout.read(1)
    time.sleep(0.002)
"""
    run = site.start("trainbench", "run", write(site, body), *ONCE, "--seconds", "3")
    site.wait_for_log(run, "campaign ")
    site.wait_for_rows("SELECT 1 FROM ranks WHERE phase = 'measure'")
    stop_for_a_while(site.processes("cat"), seconds=4)
    assert_replaced(site, run, 4)


def test_a_long_step_and_a_pause_of_the_agent_alone_cost_no_run(site):
    body = """
import ctypes
for step, batch in enumerate(trainbench.steps(loader())):
    if os.path.exists("long"):
        os.remove("long")
        ctypes.PyDLL(None).sleep(4)  # No other thread runs meanwhile, so no heartbeat is sent.
        open("done", "w").close()
    time.sleep(0.002)
"""
    run = site.start("trainbench", "run", write(site, body), *ONCE, "--seconds", "10")
    site.wait_for_log(run, "campaign ")
    site.wait_for_rows("SELECT 1 FROM ranks WHERE phase = 'measure'")
    (site.folder / "long").touch()
    wait_for((site.folder / "done").exists, "the long step")
    stop_for_a_while(site.processes("trainbench-agent"), seconds=4)
    assert run.wait(90) == 0
    assert [row["state"] for row in site.rows("results")] == ["succeeded"]
