"""Each kind of node gets a job, and nodes or partitions that the user cannot get are left alone."""

import contextlib
import json
import re

import pytest

from tests.e2e.cluster import own_cluster, paced_site, sandbox
from tests.e2e.site import QUICK

pytestmark = pytest.mark.xdist_group("slurm-nodes")

CONFIGURATION = (
    "NodeName=n1 CPUs=2 RealMemory=8192 Features=genoa,ib",
    "NodeName=n2 CPUs=2 RealMemory=8192 Features=icelake,ib",
    "NodeName=n3 CPUs=1 RealMemory=1024 Features=old",
    "NodeName=n4 CPUs=1 RealMemory=8192 Features=genoa,ib",
    # Groups do not bind root, who may be running these tests.
    "PartitionName=admin Nodes=n1,n2,n3,n4 Hidden=YES AllowGroups=daemon DisableRootJobs=YES",
    "PartitionName=closed Nodes=n1,n2,n3 State=DOWN",
    "PartitionName=afar Nodes=n2 AllocNodes=elsewhere",
    "PartitionName=cpu Nodes=n1,n2,n3",
    "PartitionName=sizes Nodes=n1,n4",
    "PartitionName=debug Nodes=n1 Default=YES",
)
ALL_CORES = ("fnn", "--repeat", 1)


@pytest.fixture(scope="module")
def configuration():
    with sandbox(*CONFIGURATION) as file:
        yield file


@pytest.fixture
def site(tmp_path, configuration):
    with paced_site(tmp_path, configuration) as made:
        made.slurm("scontrol", "update", "nodename=n3", "state=drain", "reason=broken")
        yield made


@contextlib.contextmanager
def reserved(site, node, flags):
    when = ("starttime=now", "duration=30")
    words = ("reservationname=fix", "user=root", f"nodes={node}", f"flags={flags}", *when)
    site.slurm("scontrol", "create", "reservation", *words)
    try:
        yield
    finally:
        site.wait_for_queue()
        site.slurm("scontrol", "delete", "reservationname=fix")


def verdicts(done):
    return {(row["node"], row["verdict"]) for row in json.loads(done.stdout)}


def test_a_mixed_partition_is_measured_on_each_kind_of_node(site):
    done = site.cli("run", *ALL_CORES, "--slurm", "cpu")
    assert "left out n3 of cpu: down, drained or reserved" in done.stderr
    cases = site.sql("SELECT node, node_constraint, case_id FROM cases ORDER BY node")
    constraints = {case["node"]: case["node_constraint"] for case in cases}
    assert constraints == {"n1": "genoa", "n2": "icelake"}
    for row in site.sql("SELECT job_id FROM jobs"):
        job = site.job_fields(row["job_id"])
        assert (job["NumCPUs"], job["MinMemoryNode"]) == ("2", "7372M")

    best = site.rows("recommend", "--samples", "1M")[0]
    assert f"#SBATCH --constraint={constraints[best['node']]}" in best["sbatch"].splitlines()
    (again,) = site.requests("run", "--like", cases[1]["case_id"])
    assert (again["partition"], again["constraint"]) == ("cpu", "icelake")


def test_the_users_own_choice_of_nodes_narrows_the_kinds(site):
    def asked(option):
        jobs = site.requests("run", "fnn", "--slurm", "cpu", f"--sbatch={option}")
        return [(job.get("constraint"), job["cpus-per-task"], job["mem"]) for job in jobs]

    assert asked("--constraint=genoa") == [("genoa", "2", "7372M")]
    assert asked("--exclude=n1") == [("icelake", "2", "7372M")]
    assert asked("--nodelist=n2") == [("icelake", "2", "7372M")]
    rows = site.rows("run", *QUICK, "--slurm", "cpu", "--sbatch=--constraint=genoa|icelake")
    assert sorted(row["node"] for row in rows) == ["n1", "n2"]


def test_kinds_that_no_feature_sets_apart_exclude_each_other(site):
    site.cli("run", *ALL_CORES, "--slurm", "sizes")
    assert {row["node"] for row in site.rows("results")} == {"n1", "n4"}
    best = site.rows("recommend", "--samples", "1M")[0]
    other = {"n1": "n4", "n4": "n1"}[best["node"]]
    assert f"#SBATCH --exclude={other}" in best["sbatch"].splitlines()


def test_gpu_models_that_are_only_features_each_get_a_job(tmp_path):
    nodes = ("NodeName=a Gres=gpu:2 Features=a100", "NodeName=v Gres=gpu:2 Features=v100")
    with own_cluster(tmp_path, *nodes, "NodeName=c", "PartitionName=all Nodes=a,v,c") as site:
        site.submit("fnn", "--slurm", "all", "--sbatch=--hold")
        asked = sorted(
            (f, "gpu" in b, x) for f, b, x in (j.split("|") for j in site.queue("%f|%b|%x"))
        )
        assert asked == [("(null)", False, "a,v"), ("a100", True, ""), ("v100", True, "")]


def test_check_finds_a_partition_that_takes_the_users_job(site):
    done = site.cli("check", "--nodelist", "n2", "--format", "json", *site.low_floor())
    assert verdicts(done) == {("n2", "ok")}
    assert site.sql("SELECT DISTINCT partition FROM jobs") == [{"partition": "cpu"}]


def test_only_partitions_that_the_user_can_get_are_offered(site):
    for said in (
        site.cli("run", "fnn", "--slurm", "unheard", status=2).stderr,
        site.cli("doctor", status=None).stdout,
    ):
        assert "debug" in said and "admin" not in said and "closed" not in said
    assert "closed: it is not up" in site.cli("run", "fnn", "--slurm", "closed", status=2).stderr
    assert [job["partition"] for job in site.requests("run", "fnn", "--slurm", "closed,debug")] == [
        "debug"
    ]
    refused = site.cli("check", "--slurm", "admin", "--nodelist", "n2", status=2).stderr
    assert "--partition=admin" in refused and "--dry-run" not in refused


@pytest.mark.parametrize("flags", ["maint,ignore_jobs", "ignore_jobs"])
def test_a_reserved_node_is_not_waited_for(site, flags):
    with reserved(site, "n2", flags):
        done = site.cli("check", "--slurm", "cpu", "--format", "json", *site.low_floor(), status=1)
        assert verdicts(done) == {("n1", "ok"), ("n2", "untested"), ("n3", "drained")}
        assert [job["constraint"] for job in site.requests("run", "fnn", "--slurm", "cpu")] == [
            "genoa"
        ]


def test_a_reservation_that_the_user_names_gives_its_nodes(site):
    with reserved(site, "n2", "maint,ignore_jobs"):
        site.slurm("scontrol", "update", "reservationname=fix", f"users={site.slurm('whoami')}")
        (row,) = site.rows("run", *QUICK, "--slurm", "cpu", env={"SBATCH_RESERVATION": "fix"})
        assert (row["node"], row["state"]) == ("n2", "succeeded")


def test_gpus_that_slurm_counts_and_the_node_lacks_are_a_fault(tmp_path):
    lines = ("NodeName=n1", "NodeName=g1 Gres=gpu:2")
    lines += ("PartitionName=cpu Nodes=n1", "PartitionName=gpu Nodes=g1 Default=YES")
    with own_cluster(tmp_path, *lines) as site:
        # The machine that runs this test may have real GPUs.
        site.env |= {"TRAINBENCH_NVML": "/nowhere"}
        done = site.cli("check", "--slurm", "gpu", status=1)
        assert "bad: g1" in done.stdout and "healthy" not in done.stdout
        done = site.within("srun --gres gpu:1", "doctor", status=1)
        assert re.search("problem +devices +a GPU cannot be used", done.stdout)
        done = site.cli("run", *ALL_CORES, "--slurm", "cpu,gpu", status=1)
        assert "not measured: the GPUs of gpu" in done.stderr
        assert [row["state"] for row in site.rows("results")] == ["succeeded"] * 2
        site.within("srun --gres gpu:1", "run", *ALL_CORES, status=1)
        site.within("srun --gres gpu:1", "run", *QUICK)
