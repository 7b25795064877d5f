"""A site on the private Slurm cluster of slurm_sandbox.sh."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.e2e.fleet import PACED_WORKER
from tests.e2e.site import Site
from tests.e2e.support import BIN, ROOT, require, wait_for, wrap_python, write_program

SANDBOX = ROOT / "tests/e2e/slurm_sandbox.sh"
LOOPBACK = ["--listen", "127.0.0.1:0"]


@contextlib.contextmanager
def sandbox(*lines):
    """Yields the path of the cluster's slurm.conf, in which `lines` replace the usual ones."""
    path = os.environ["PATH"] + ":/usr/sbin"
    require(
        all(shutil.which(name, path=path) for name in ("slurmctld", "slurmd", "sbatch", "munged")),
        "the Debian packages slurmctld, slurmd, slurm-client, munge and procps",
    )
    # Its sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        try:
            subprocess.run([SANDBOX, "start", folder, *lines], check=True)
            yield Path(folder) / "slurm.conf"
        finally:
            subprocess.run([SANDBOX, "stop", folder], check=True)


class ClusterSite(Site):
    def __init__(self, folder, configuration):
        super().__init__(folder)
        # Every test has a home that a shell, or sbatch's file patterns, would mangle.
        self.home = folder / """my home's "100%j" $(touch made) #1"""
        self.home.mkdir()
        outer = ("SLURM", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "SINFO_")
        self.env = {name: value for name, value in self.env.items() if not name.startswith(outer)}
        self.env |= {"SLURM_CONF": str(configuration), "TRAINBENCH_HOME": str(self.home)}
        self.configure()

    def configure(self, **keys):
        keys = {"poll": 1, "coordinator": LOOPBACK, **keys}
        (self.home / "site.yaml").write_text(json.dumps(keys))

    def pace(self, **plan):
        """From now on, jobs run the stand-in worker with this plan."""
        file, worker = self.folder / "plan.json", self.folder / "paced"
        file.with_suffix(".draft").write_text(json.dumps(plan))
        file.with_suffix(".draft").replace(file)
        if not worker.exists():
            wrap_python(worker, PACED_WORKER)
        self.env |= {"TRAINBENCH_WORKER": str(worker), "PACED": str(file)}

    def wrap(self, program, commands):
        """Puts these commands in front of one of Slurm's programs, which they have as $real."""
        tools = self.folder / "tools"
        tools.mkdir(exist_ok=True)
        start = f"cd '{self.folder}'\nreal={shutil.which(program)}"
        write_program(tools / program, f'{start}\n{commands}\nexec "$real" "$@"')
        self.env["PATH"] = f"{tools}:{os.environ['PATH']}"

    def requests(self, *arguments, **options):
        """The options of each batch script that --dry-run prints."""
        scripts = self.cli(*arguments, "--dry-run", **options).stdout.split("#!/bin/bash")[1:]
        return [dict(re.findall(r'#SBATCH "?--([\w-]+)=?(.*?)"?\n', text)) for text in scripts]

    def job_fields(self, job):
        return dict(re.findall(r"(\S+?)=(\S*)", self.slurm("scontrol", "show", "job", job)))

    def within(self, launcher, *arguments, status=0):
        """Runs the CLI through a command such as salloc."""
        self.prefix = launcher.split()
        try:
            return self.cli(*arguments, status=status)
        finally:
            self.prefix = ()

    def batch(self, options, commands):
        """Runs a batch script with trainbench on PATH, and returns what it printed."""
        env = {"PATH": f"{BIN}:{self.env['PATH']}"}
        wrap = ("--output=batch.log", f"--wrap=set -e; {commands}; echo done")
        self.slurm("sbatch", *options.split(), *wrap, env=env)
        self.wait_for_queue()
        log = (self.folder / "batch.log").read_text()
        assert log.endswith("done\n"), log
        return log

    def slurm(self, *command, env=None):
        return subprocess.check_output(
            command, env={**self.env, **(env or {})}, cwd=self.folder, text=True
        ).strip()

    def queue(self, fields="%i", *options):
        return self.slurm("squeue", "--noheader", f"--format={fields}", *options).splitlines()

    def job_in(self, partition):
        (job,) = wait_for(lambda: self.queue("%i", f"--partition={partition}"), "a job")
        return job

    def wait_for_queue(self, *states):
        wait_for(lambda: self.queue("%T") == list(states), f"the queue to hold {states}")

    def restart(self, job):
        """Spares a job that is being requeued its two minutes of waiting, and resets its limit."""
        wait_for(lambda: self.queue("%T", f"--jobs={job}") == ["PENDING"], "the requeue")
        # slurmd refuses a launch in the very second in which it revoked the last one.
        self.slurm("scontrol", "update", f"JobId={job}", "StartTime=now+2", "TimeLimit=20")

    def wait_for_run(self, number):
        """Until the campaign's run of that number is being measured."""
        wait_for(lambda: (self.home / "results.db").exists(), "the database")
        self.wait_for_rows("SELECT 1 FROM sqlite_master WHERE name = 'windows'")
        self.wait_for_rows("SELECT 1 FROM windows WHERE run_id LIKE ?", f"%-r{number}")

    def wait_for_measuring(self):
        """Returns the jobs in which the stand-in worker holds a run."""
        wait_for(lambda: (self.home / "results.db").exists(), "the database")
        self.wait_for_rows("SELECT 1 FROM sqlite_master WHERE name = 'ranks'")
        query = "SELECT job_id FROM ranks JOIN nodes USING (incarnation) WHERE phase = 'measure'"
        return [row["job_id"] for row in self.wait_for_rows(query)]

    def close(self):
        log = Path(self.env["SLURM_CONF"]).parent / "log/slurmctld.log"
        print(*log.read_text().splitlines()[-15:], sep="\n")  # Shown if the test has failed.
        self.slurm("scancel", "--quiet", f"--user={os.getuid()}")
        super().close()
        self.wait_for_queue()


@contextlib.contextmanager
def paced_site(folder, configuration):
    """A site whose jobs run the stand-in worker."""
    site = ClusterSite(folder, configuration)
    site.pace()
    try:
        yield site
    finally:
        site.close()


@contextlib.contextmanager
def own_cluster(folder, *lines):
    with sandbox(*lines) as configuration, paced_site(folder, configuration) as site:
        yield site
