"""One installation for many users: its site file, its results, shared homes and the module file."""

import json
import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.e2e.cluster import LOOPBACK, own_cluster, sandbox
from tests.e2e.fleet import PACED_WORKER
from tests.e2e.site import QUICK, Site
from tests.e2e.support import BIN, ROOT, require, wait_for, write_program

pytestmark = pytest.mark.xdist_group("whole-site")

ALICE, BOB, GUEST, TEAM = 61001, 61002, 61003, 61000
SITE = """\
account: everyone
qos: normal
sbatch: [--nice=5]
currency: EUR
price: {node_hour: 3600}
partitions:
  cpu: {time: 30, mem: 1G}
"""


@pytest.fixture(scope="module")
def prefix():
    """A copy of the programs that any user can start, wherever the build and its libraries are."""
    with tempfile.TemporaryDirectory(prefix="trainbench-", dir="/tmp") as folder:
        top = Path(folder)
        for path in (top, top / "bin", top / "lib"):
            path.mkdir(exist_ok=True)
            path.chmod(0o755)
        libraries = {}
        for program in ("trainbench", "trainbench-agent", "trainbench-coordinator"):
            shutil.copy(BIN / program, top / "bin")
            listed = subprocess.check_output(["ldd", BIN / program], text=True)
            for name, path in re.findall(r"(\S+) => (/.*) \(0x", listed):
                if not path.startswith(("/lib", "/usr/lib")):
                    libraries[Path(path).resolve()] = name
        for path, name in libraries.items():
            content = path.read_bytes()
            # Conda's libraries may name each other by their whole paths.
            for old in set(re.findall(re.escape(bytes(path.parent)) + rb"/lib[^\0/:]*", content)):
                if new := libraries.get(Path(os.fsdecode(old)).resolve()):
                    content = content.replace(old + b"\0", new.encode().ljust(len(old) + 1, b"\0"))
            (top / "lib" / name).write_bytes(content)
            (top / "lib" / name).chmod(0o755)
        shutil.copy(PACED_WORKER, top)
        write_program(top / "paced", f'exec /usr/bin/python3 -IS {top / PACED_WORKER.name} "$@"')
        yield top


class Team(Site):
    """A home in a group's folder, used by real users."""

    def __init__(self, prefix):
        super().__init__(Path(tempfile.mkdtemp(dir=prefix)))
        self.program = prefix / "bin/trainbench"
        os.chown(self.folder, 0, TEAM)
        self.folder.chmod(0o2775)
        self.env |= {"LD_LIBRARY_PATH": str(prefix / "lib"), "PATH": "/nowhere", "TMPDIR": "/tmp"}
        self.env |= {"TRAINBENCH_WORKER": str(prefix / "paced")}
        self.env |= {"PACED": str(self.folder / "plan.json")}
        self.pace()

    def pace(self, **plan):
        (self.folder / "draft").write_text(json.dumps(plan))
        (self.folder / "draft").replace(self.folder / "plan.json")

    def by(self, user, *arguments, status=0, group=None):
        groups = "--clear-groups" if user == GUEST else f"--groups={TEAM}"
        become = (shutil.which("setpriv"), f"--reuid={user}", f"--regid={group or user}", groups)
        done = subprocess.run(
            [*become, self.program, *map(str, arguments)],
            env=self.env,
            cwd=self.folder,
            umask=0o002,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done


@pytest.fixture
def team(prefix):
    if os.getuid() != 0:
        pytest.skip("only root can act as other users")
    require(shutil.which("setpriv"), "the Debian package util-linux")
    require(Path("/usr/bin/python3").exists(), "the Debian package python3")
    made = Team(prefix)
    yield made
    made.close()


def test_users_of_one_home_read_at_any_time_and_run_in_turn(team):
    team.by(ALICE, "run", *QUICK, "--name", "first")
    team.pace(hold=True)
    held = team.by(ALICE, "submit", *QUICK).stdout.strip()
    for user in (BOB, GUEST):
        for command in (("results",), ("compare",), ("report", "-o", "-")):
            assert "fnn" in team.by(user, *command, "first").stdout
        team.by(user, "recommend", "fnn", "--samples", "1M")
        status = team.by(user, "status")
        assert str(ALICE) in status.stdout and "no coordinator" not in status.stderr
    team.by(BOB, "export", "copy.db")
    private = {file.name for file in team.home.iterdir() if not file.stat().st_mode & 0o044}
    assert {"connection.json", "credentials.json"} <= private

    # Slurm is out of reach here, so these refusals come before any call to it.
    for where in ((), ("--slurm", "cpu")):
        refusal = team.by(BOB, "run", *QUICK, *where, status=1).stderr
        assert f"user {ALICE} is using" in refusal and held in refusal
        assert f"cannot write {team.home}" in team.by(GUEST, "run", *QUICK, *where, status=1).stderr
    team.pace()
    team.by(GUEST, "watch", held)
    team.by(BOB, "run", *QUICK)
    listed = team.by(GUEST, "sql", "SELECT submitted_by FROM campaigns", "--format", "csv").stdout
    assert sorted(listed.split()[1:]) == [str(ALICE), str(ALICE), str(BOB)]

    wait_for(lambda: not team.processes(), "the coordinator to end")
    (team.home / "results.db").chmod(0o644)
    assert "fnn" in team.by(BOB, "results").stdout
    assert re.search(r"problem +home .*results\.db", team.by(BOB, "doctor", status=1).stdout)
    (team.home / "results.db").chmod(0o600)
    assert "ask its owner" in team.by(BOB, "results", status=1).stderr


def test_two_users_of_one_home_each_get_a_job_of_their_own(team):
    users = [pwd.getpwnam(name) for name in ("daemon", "nobody")]  # Slurm wants real accounts.
    with sandbox("NodeName=n1", "PartitionName=cpu Nodes=n1") as configuration:
        configuration.parent.chmod(0o755)
        team.env |= {"SLURM_CONF": str(configuration), "PATH": "/usr/bin:/bin"}
        site_file = team.folder / "site.yaml"
        site_file.write_text(json.dumps({"poll": 1, "coordinator": LOOPBACK}))
        team.env["TRAINBENCH_SITE"] = str(site_file)
        for user in users:
            # A job has only the primary group, since /etc/group does not list the team.
            team.by(user.pw_uid, "run", *QUICK, "--slurm", "cpu", group=TEAM)
            wait_for(lambda: not team.processes(), "the job to end")
        jobs = ("squeue", "--noheader", "--states=all", "--sort=i", "--format=%u")
        owners = subprocess.check_output(jobs, env=team.env, text=True).split()
    listed = team.sql("SELECT submitted_by FROM campaigns ORDER BY submitted_at")
    assert owners == [row["submitted_by"] for row in listed] == [user.pw_name for user in users]


def test_the_installations_results_answer_a_user_who_can_write_nothing(team, prefix):
    team.by(ALICE, "run", "fnn", "--repeat", 2)
    team.by(ALICE, "export", "copy.db")
    etc = prefix / "etc/trainbench"
    etc.mkdir(parents=True)
    try:
        shutil.copy(team.folder / "copy.db", etc)
        (etc / "site.yaml").write_text(SITE + "results: copy.db\n")
        team.env["TRAINBENCH_HOME"] = str(team.folder / "absent")
        ask = ("recommend", "fnn", "--samples", "1M", "--minimize", "cost")
        (row,) = json.loads(team.by(GUEST, *ask, "--format", "json").stdout)
        assert row["value"] == pytest.approx(row["time_s"])
        text = team.by(GUEST, *ask).stdout
        assert f"is based on the site's results in {etc}/copy.db" in text and "--like" not in text
        assert "fnn" in team.by(GUEST, "results", "--home", etc / "copy.db").stdout
        assert not (team.folder / "absent").exists()
    finally:
        shutil.rmtree(etc)


def test_the_homes_file_overrides_the_sites_and_a_plan_reuses_the_sites_probes(tmp_path):
    with own_cluster(tmp_path, "NodeName=n1 RealMemory=8192", "PartitionName=cpu Nodes=n1") as site:
        file, export = tmp_path / "all.yaml", tmp_path / "all.db"
        file.write_text(SITE)
        site.env["TRAINBENCH_SITE"] = str(file)

        def asked(**env):
            (job,) = site.requests("run", "fnn", "--slurm", "cpu", env=env)
            return [job.get(key) for key in ("account", "qos", "nice", "time", "mem")]

        assert asked() == ["everyone", "normal", "5", "0:30:00", "1024M"]
        assert asked(SBATCH_ACCOUNT="mine")[0] == "mine"
        site.configure(account="lab", qos=None, sbatch=[], partitions={"cpu": {"mem": "2G"}})
        assert asked(SBATCH_ACCOUNT="mine") == ["lab", None, None, "0:30:00", "2048M"]
        file.write_text(SITE + "  gpu: {mem: much}\n")
        assert f"{file}, line 8" in site.cli("run", "fnn", "--slurm", "cpu", status=2).stderr

        file.write_text("")
        site.configure()
        site.pace(layers=32)
        plan = ("plan", "llama-small", "--set", "layers=32", "--engine", "libtorch")
        plan += ("--slurm", "cpu", "--tokens", "1M")
        (measured,) = site.rows(*plan)
        site.cli("export", export)
        before = export.read_bytes()
        file.write_text("results: all.db")
        findings = site.cli("doctor", status=None).stdout
        assert f"{file}, overridden by {site.home}/site.yaml" in findings
        assert f"campaigns in {export}" in findings

        site.wrap("sbatch", "exit 1")
        done = site.cli(*plan, "--home", "new", "--format", "json")
        assert json.loads(done.stdout)[0]["step_s"] == measured["step_s"]
        assert "is based on the site's results" in done.stderr and export.read_bytes() == before
        site.cli("report", "--home", "new")
        export.unlink()
        assert f"{file}, line 1" in site.cli(*plan, "--home", "new", status=2).stderr


def test_the_module_file_puts_its_own_installation_on_the_path(tmp_path):
    require(shutil.which("modulecmd"), "the Debian package environment-modules")
    top = tmp_path.resolve() / "my apps"
    installed = shutil.copytree(ROOT / "deploy/modulefiles", top / "share/trainbench/modulefiles")
    (top / "bin").symlink_to(BIN)
    (tmp_path / "linked/trainbench").mkdir(parents=True)
    (tmp_path / "linked/trainbench/1.0").symlink_to(installed / "trainbench")
    script = 'eval "$(modulecmd sh load trainbench)"; command -v trainbench; '
    script += 'eval "$(modulecmd sh unload trainbench)"; echo "$PATH"'
    for folder in (installed, tmp_path / "linked"):
        env = {"PATH": f"{Path(shutil.which('modulecmd')).parent}:/bin", "MODULEPATH": str(folder)}
        printed = subprocess.check_output(["sh", "-c", script], env=env, text=True)
        assert printed.splitlines() == [str(top / "bin/trainbench"), env["PATH"]]
