"""A private home with real programs, which the tests of the service drive."""

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import threading
from pathlib import Path

from tests.e2e.support import BIN, wait_for

# One run on one core.
ONCE = ("--device", "cpu", "--threads", "1", "--repeat", "1")
# One short run of the smallest workload.
QUICK = ("fnn", "--device", "cpu", "--threads", "1", "--steps", "5", "--repeat", "1")
# One that lasts until the test ends it.
ENDLESS = ("fnn", "--device", "cpu", "--threads", "1", "--seconds", "600", "--repeat", "1")


def read_proc(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def own_warnings(run):
    """Tests run side by side, so any run may be warned of the others' load."""
    return [line for line in (run["warnings"] or "").splitlines() if "other processes" not in line]


def open_read_only(database):
    return contextlib.closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True, timeout=60))


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        # Every descendant inherits the mark, by which processes() knows it for ours.
        self.mark = f"TRAINBENCH_TEST_SITE={folder}".encode()
        self.env = {
            **os.environ,
            "TRAINBENCH_TEST_SITE": str(folder),
            "TRAINBENCH_HOME": str(self.home),
            "TRAINBENCH_CACHE": str(folder / "cache"),
            # A data set that is not installed must never be downloaded.
            "TRAINBENCH_MIRROR": (folder / "no-mirror").as_uri(),
            # Each home would spend a second on it, and stand-in workers would count it as a run.
            "TRAINBENCH_MEASURE_PEAK": "0",
        }
        self.started = []
        # What the CLI is started through, such as a change of namespace.
        self.prefix = ()

    def cli(self, *arguments, status=0, env=None, cwd=None):
        done = subprocess.run(
            [*self.prefix, BIN / "trainbench", *map(str, arguments)],
            env={**self.env, **(env or {})},
            cwd=cwd or self.folder,
            capture_output=True,
            text=True,
            timeout=1800,  # Only against hangs: one command may train four engines in turn.
            check=False,
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def rows(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--format", "json", **options).stdout)

    def sql(self, query):
        return self.rows("sql", query)

    def low_floor(self):
        """The options of a contract that any node meets, so that `check` can pass a lone one."""
        (self.folder / "low.yaml").write_text("cpu: {matmul: 1M}")
        return ("--expect", "low.yaml")

    def submit(self, *arguments):
        return self.cli("submit", *arguments).stdout.strip()

    def start(self, program, *arguments, env=None, prefix=()):
        """Starts a program in the background; its output is in `.log`."""
        log = self.folder / f"{program}-{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [*prefix, BIN / program, *map(str, arguments)],
                env={**self.env, **(env or {})},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        process.log = log
        self.started.append(process)
        return process

    def coordinator(self, *arguments, listen="127.0.0.1:0", **options):
        process = self.start("trainbench-coordinator", "--listen", listen, *arguments, **options)
        self.wait_for_log(process, "serving")
        return process

    def agent(self, name, *arguments, **options):
        process = self.start("trainbench-agent", "--name", name, *arguments, **options)
        self.wait_for_log(process, "joined")
        return process

    def wait_for_log(self, process, words):
        def logged():
            ended = process.poll() is not None
            text = process.log.read_text()
            assert words in text or not ended, text
            return words in text

        wait_for(logged, f"'{words}' in {process.log}")

    def read(self, query, *parameters):
        """Reads the file directly, as a user's script would; cheap enough to poll."""
        with open_read_only(self.home / "results.db") as db:
            db.row_factory = sqlite3.Row
            return [dict(row) for row in db.execute(query, parameters)]

    def wait_for_rows(self, query, *parameters):
        return wait_for(lambda: self.read(query, *parameters), query)

    def wait_for_windows(self):
        """Returns the id of a run that is being measured."""
        query = "SELECT run_id FROM windows JOIN results USING (run_id) WHERE state = 'running'"
        return self.wait_for_rows(query)[0]["run_id"]

    def processes(self, program=""):
        """The ids of this site's live processes whose program's name ends so."""
        return [
            int(entry.name)
            for entry in Path("/proc").iterdir()
            if entry.name.isdigit()
            and self.mark in read_proc(entry.name, "environ").split(b"\0")
            and read_proc(entry.name, "cmdline").split(b"\0")[0].endswith(program.encode())
        ]

    def workers(self):
        return self.processes("trainbench-worker")

    def children(self, process, program):
        parent = f"PPid:\t{process.pid}\n".encode()
        return [pid for pid in self.processes(program) if parent in read_proc(pid, "status")]

    @contextlib.contextmanager
    def slowed(self, pid, running_share):
        """Lets one of our processes run for only a share of the time."""
        done = threading.Event()

        def throttle():
            with contextlib.suppress(ProcessLookupError):
                while not done.is_set() and self.mark in read_proc(pid, "environ"):
                    os.kill(pid, signal.SIGSTOP)
                    done.wait(0.02 * (1 - running_share))
                    os.kill(pid, signal.SIGCONT)
                    done.wait(0.02 * running_share)

        thread = threading.Thread(target=throttle)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def close(self):
        def gone():
            left = self.processes()
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not left

        wait_for(gone, "the site's processes to end")
        for process in self.started:
            process.wait()
