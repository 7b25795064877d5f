"""`--on each` and `--nodelist` measure every node, and `--like` and the gate keep to them."""

import json

import pytest

from tests.e2e.cluster import paced_site, sandbox
from tests.e2e.fleet import Fleet
from tests.e2e.site import QUICK
from tests.e2e.support import wait_for, write_program

pytestmark = pytest.mark.xdist_group("every-node")

CONFIGURATION = (
    "NodeName=n1 Features=genoa",
    "NodeName=n2 Features=icelake",
    "NodeName=n3 Features=icelake",
    "NodeName=g1 Gres=gpu:2",
    "PartitionName=cpu Nodes=n1,n2,n3 Default=YES",
    "PartitionName=all Nodes=n1,n2,n3,g1",
)
WORK = ("fnn", "--threads", 1, "--repeat", 3)


@pytest.fixture(scope="module")
def configuration():
    with sandbox(*CONFIGURATION) as file:
        yield file


@pytest.fixture
def cluster(tmp_path, configuration):
    with paced_site(tmp_path, configuration) as site:
        yield site


def nodes_of(requests):
    return [job.get("nodelist") for job in requests]


def test_like_returns_to_every_node_and_the_gate_misses_none(cluster):
    def pace(**speeds):
        for node, speed in speeds.items():
            (cluster.folder / f"{node}.json").write_text(json.dumps({"speed": speed, "noise": 0}))

    def gate(*names):
        return cluster.cli("compare", *names, "--fail-if-slower", "20%", status=1).stdout

    start = f'PACED="{cluster.folder}/$SLURMD_NODENAME.json" exec "{cluster.folder}/paced" "$@"'
    cluster.env["TRAINBENCH_WORKER"] = str(write_program(cluster.folder / "by-node", start))
    pace(n1=1, n2=1, n3=1)
    each = ("--slurm", "cpu", "--on", "each")
    narrowed = (*each, "--sbatch=--exclusive", "--sbatch=--constraint=icelake")
    runs = cluster.rows("run", *WORK, *narrowed, "--name", "first")
    assert sorted(run["node"] for run in runs) == ["n2"] * 3 + ["n3"] * 3
    case = next(run["case_id"] for run in runs if run["node"] == "n3")
    assert nodes_of(cluster.requests("run", "--like", case)) == ["n3"]

    pace(n2=1.3, n3=0.7)  # Their mean is within the bound.
    cluster.cli("run", "--like", "first", "--name", "slower")
    assert gate("first", "slower").splitlines()[-1].startswith("fail")

    cluster.slurm("scontrol", "update", "nodename=n3", "state=drain", "reason=broken")
    try:
        done = cluster.cli("run", "--like", "first", "--name", "fewer", status=1)
    finally:
        cluster.slurm("scontrol", "update", "nodename=n3", "state=resume")
        wait_for(lambda: cluster.slurm("sinfo", "-h", "-n", "n3", "-o", "%t") == "idle", "n3")
    assert "not measured: n3: down, drained or reserved" in done.stderr
    assert gate("first", "fewer").splitlines()[-1].startswith("inconclusive")
    assert nodes_of(cluster.requests("run", "--like", "fewer")) == ["n2", "n3"]

    (run,) = cluster.rows("run", *QUICK, "--slurm", "cpu", "--sbatch=--constraint=icelake")
    assert nodes_of(cluster.requests("run", "--like", run["campaign_id"])) == [run["node"]]
    anywhere = cluster.requests("run", "--like", run["campaign_id"], "--slurm", "cpu")
    assert nodes_of(anywhere) == [None]


def test_the_gate_names_a_variable_that_reached_the_job(cluster):
    cluster.cli("run", *WORK, "--slurm", "cpu", "--name", "before")
    cluster.cli("run", "--like", "before", "--name", "after", env={"ONEDNN_MAX_CPU_ISA": "SSE41"})
    done = cluster.cli("compare", "before", "after", "--fail-if-slower", "20%")
    (change,) = (line for line in (done.stdout + done.stderr).splitlines() if "changed:" in line)
    assert "ONEDNN_MAX_CPU_ISA" in change and change.endswith("not set -> SSE41")


def test_the_jobs_follow_the_work_and_the_users_options(cluster):
    def asked(*arguments):
        return cluster.requests("run", *arguments)

    each = ("--slurm", "all", "--on", "each")
    jobs = asked("fnn", *each)
    assert sorted(nodes_of(jobs)) == ["g1", "n1", "n2", "n3"]
    assert all("exclusive" in job for job in jobs)
    (job,) = asked("fnn", *each, "--device", "cuda")
    assert (job["nodelist"], job["gres"]) == ("g1", "gpu:2")
    assert nodes_of(asked("fnn", *each, "--sbatch=--nodelist=n[1-2]")) == ["n1", "n2"]
    assert nodes_of(asked("fnn", *each, "--on", "node=n2")) == ["n2"]
    assert nodes_of(asked("fnn", "--slurm", "cpu", "--on", "each", "--nodes", 2)) == ["n2,n3"]
    (job,) = asked("fnn", "--nodelist", "n1", "--cpus", 1, "--mem", "1G")
    assert (job["cpus-per-task"], job["mem"], "exclusive" in job) == ("1", "1024M", False)
    (cluster.folder / "weekly.yaml").write_text("workload: fnn\non: each\n")
    assert nodes_of(asked("weekly.yaml", "--slurm", "cpu")) == ["n1", "n2", "n3"]
    assert "no node n9" in cluster.cli("run", "fnn", "--nodelist", "n9", status=2).stderr


def test_without_slurm_the_names_are_agents_and_a_missing_one_fails(site):
    fleet = Fleet(site)
    for name in "ab":
        fleet.add(name)
    site.cli("run", *QUICK, "--nodelist", "b,c", env={"PATH": "/nowhere"}, status=1)
    cases = site.sql("SELECT node, state FROM cases ORDER BY node")
    assert [tuple(case.values()) for case in cases] == [(None, "failed"), ("b", "succeeded")]
