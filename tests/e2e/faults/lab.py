"""A site whose tests cause faults. Its fixture `lab` checks the invariants after each test."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

from tests.e2e.invariants import check_invariants
from tests.e2e.site import QUICK, Site, read_proc
from tests.e2e.support import BIN, require, wait_for, wrap_python

HERE = Path(__file__).parent
PHASES = ("setup", "rendezvous", "warmup", "measure", "report")
# For tests that wait for a lease to end. All others keep the default, which load cannot exhaust.
SHORT_LEASE = ("--lease", "2")


def require_root():
    require(os.geteuid() == 0, "nothing, but run as root: this test needs namespaces or mounts")


def call(*command, **options):
    subprocess.run([*map(str, command)], check=True, text=True, **options)


def peak_mib(pid):
    return int(read_proc(pid, "status").split(b"VmHWM:")[1].split()[0]) / 1024


def assert_says(text, *words):
    assert all(str(word) in text for word in words), text


class Lab(Site):
    def __init__(self, folder):
        super().__init__(folder)
        for sanitiser in ("ASAN", "UBSAN", "TSAN"):
            name = f"{sanitiser}_OPTIONS"
            self.env[name] = f"{os.environ.get(name, '')}:log_path={folder / 'sanitiser'}"
        self.stand_in = wrap_python(folder / "stand-in", HERE / "stand_in.py")
        self.real_worker = wrap_python(
            folder / "gated", HERE / "gate.py", BIN / "trainbench-worker"
        )
        self.undo = contextlib.ExitStack()
        self.waiting = []

    def start_agent(self, name, *arguments, worker=None, **options):
        worker = ("--worker", worker or self.stand_in)
        return self.start("trainbench-agent", "--name", name, *worker, *arguments, **options)

    def agent(self, name, *arguments, **options):
        process = self.start_agent(name, *arguments, **options)
        self.wait_for_log(process, "joined")
        return process

    def serve(self, *arguments, **options):
        """Starts a coordinator and the agent `a`, and returns the agent."""
        self.coordinator()
        return self.agent("a", *arguments, **options)

    def apart(self, file=None):
        """Arguments for an agent that shares no home, so that only the network joins the two."""
        return "--home", self.folder / "apart", "--connect", file or self.home / "connection.json"

    def connection(self, name, **changes):
        """A changed copy of connection.json."""
        file = self.folder / name
        file.write_text(json.dumps(self.connection_data() | changes))
        return file

    def connection_data(self):
        return json.loads((self.home / "connection.json").read_text())

    def plan(self, **plan):
        """See stand_in.py and gate.py."""
        (self.folder / "plan.tmp").write_text(json.dumps(plan))
        (self.folder / "plan.tmp").rename(self.folder / "plan.json")

    def go_on(self):
        (self.folder / "plan.json").unlink(missing_ok=True)

    def held(self):
        """Waits for a worker to reach the planned phase, and returns its pid."""
        file = wait_for(lambda: next(self.folder.glob("held-*"), None), "a worker to hold")
        file.unlink()
        return int(file.name.removeprefix("held-"))

    def run(self, *arguments):
        """Starts `trainbench run`, and returns it once its campaign is stored."""
        process = self.start("trainbench", "run", *(arguments or QUICK), prefix=self.prefix)
        self.wait_for_log(process, "campaign ")
        # The line is written in parts, so its end must have come too.
        line = re.compile(r"campaign (\S+)\s")
        process.campaign = wait_for(lambda: line.search(process.log.read_text()), "its id")[1]
        self.waiting.append(process)
        return process

    def run_until(self, phase, *arguments, **plan):
        """Also waits for a worker to hold in that phase, and sets `.worker`."""
        self.plan(hold=phase, **plan)
        process = self.run(*arguments)
        process.worker = self.held()
        return process

    def runs(self, run):
        query = "SELECT * FROM results WHERE campaign_id = ? ORDER BY length(run_id), run_id"
        return self.read(query, run.campaign)

    def ended(self, run):
        """Waits for the command to end, and returns the rows of its runs."""
        run.wait(90)
        return self.runs(run)

    def outcomes(self, run):
        return [row["reason"] or row["state"] for row in self.ended(run)]

    def kill(self, process):
        process.kill()
        process.wait()

    def alive(self, program):
        return [
            process
            for process in self.started
            if process.poll() is None and BIN / program in process.args
        ]

    def workers(self):
        ours = (b"/trainbench", b"/trainbench-agent", b"/trainbench-coordinator")
        commands = {pid: read_proc(pid, "cmdline").split(b"\0")[0] for pid in self.processes()}
        return [pid for pid, command in commands.items() if command and not command.endswith(ours)]

    def check(self):
        self.go_on()
        if not self.alive("trainbench-coordinator"):
            self.coordinator()
        if not self.alive("trainbench-agent"):
            self.agent("next")
        check_invariants(self)
        for run in self.waiting:
            states = self.read("SELECT state FROM cases WHERE campaign_id = ?", run.campaign)
            if any(case["state"] != "succeeded" for case in states):
                assert run.wait(90) == 1, run.log.read_text()
        assert {row["state"] for row in self.rows("run", *QUICK, "--wait")} >= {"succeeded"}
        check_invariants(self)

        # Only a program that exits by itself shows its leaks.
        for program in ("trainbench-agent", "trainbench-coordinator"):
            for process in self.alive(program):
                process.send_signal(signal.SIGTERM)
                assert process.wait(90) in (0, -signal.SIGTERM), process.log.read_text()
        assert not [report.read_text() for report in self.folder.glob("sanitiser.*")]

    def close(self):
        super().close()
        self.undo.close()
