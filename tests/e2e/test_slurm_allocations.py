"""Inside the user's own job, commands measure that job's nodes."""

import json
import os

import pytest

from tests.e2e.cluster import paced_site, sandbox
from tests.e2e.site import QUICK
from tests.e2e.support import FAKE_NVML

pytestmark = pytest.mark.xdist_group("slurm-allocations")

SALLOC = "salloc -p cpu -N2 -c1 --mem 1G"
RUN = " ".join(("trainbench", "run", *QUICK))


@pytest.fixture(scope="module")
def configuration():
    with sandbox() as file:
        yield file


@pytest.fixture
def site(tmp_path, configuration):
    with paced_site(tmp_path, configuration) as made:
        yield made


def places(site):
    rows = site.rows("results", "--all")
    assert {row["state"] for row in rows} == {"succeeded"}
    return [(row["node"], row["partition"], row["exclusive"]) for row in rows]


def test_run_inside_salloc_uses_the_allocated_nodes(site):
    del site.env["TRAINBENCH_WORKER"]
    done = site.within(SALLOC, "run", "fnn", "--steps", 5, "--repeat", 1, "--nodes", "1,2")
    assert "login node" not in done.stderr
    assert [place[1:] for place in places(site)] == [("cpu", 0)] * 2
    agents = site.sql("SELECT node, cores, memory_bytes >> 20, state FROM nodes ORDER BY node")
    assert [tuple(row.values()) for row in agents] == [(n, 1, 1024, "left") for n in ("n1", "n2")]
    assert {row["node"] for row in site.sql("SELECT node FROM ranks")} == {"n1", "n2"}
    assert site.processes() == []


def test_agents_get_all_that_the_job_has_on_their_node(site):
    site.pace(cuda=True)
    site.env |= {"TRAINBENCH_NVML": str(FAKE_NVML), "FAKE_NVML": "gpus=2"}
    salloc = "salloc -p gpu --ntasks-per-node=2 -c1 --gpus-per-task=1"
    site.within(salloc, "run", "fnn", "--repeat", 1)
    cores = min(2, len(os.sched_getaffinity(0)))
    assert site.sql("SELECT cores, gpu_count FROM nodes") == [{"cores": cores, "gpu_count": 2}]
    assert places(site) == [("g1", "gpu", 1)] * 2


@pytest.mark.parametrize(
    ("options", "nodes"), [((), {"n1", "n2", "n1+n2"}), (("--nodelist", "n2"), {"n2"})]
)
def test_check_inside_salloc_tests_the_allocated_nodes(site, options, nodes):
    done = site.within(SALLOC, "check", "--format", "json", *options, *site.low_floor())
    assert {(row["node"], row["verdict"]) for row in json.loads(done.stdout)} == {
        (node, "ok") for node in nodes
    }
    assert len(site.sql("SELECT DISTINCT job_id FROM nodes")) == 1 and site.processes() == []


def test_commands_of_one_batch_script_each_have_their_own_environment(site):
    site.pace(shows=["MARK"])
    commands = f"MARK=a {RUN} --nodes 2 --name first; MARK=b trainbench run --like first"
    site.batch("-N2 --exclusive", commands)
    assert places(site) == [("n1", "cpu", 1)] * 2
    marks = site.sql("SELECT line FROM logs JOIN results USING (run_id) ORDER BY started_at")
    assert [row["line"] for row in marks if "MARK" in row["line"]] == [
        *["MARK=a"] * 2,
        *["MARK=b"] * 2,
    ]
    assert len(site.sql("SELECT DISTINCT job_id FROM jobs")) == 1


def test_a_command_waits_for_the_agents_of_one_that_did_not(site):
    site.configure(idle=1)
    site.pace(shows=["MARK"])
    site.batch("-N2", f"MARK=a {RUN.replace(' run ', ' submit ')}; MARK=b {RUN}")
    marks = site.sql("SELECT line FROM logs JOIN results USING (run_id) ORDER BY started_at")
    assert [row["line"] for row in marks if "MARK" in row["line"]] == ["MARK=a", "MARK=b"]
    assert [row["state"] for row in site.sql("SELECT state FROM nodes")] == ["left"] * 4


def test_a_command_on_its_jobs_only_node_stores_how_it_had_the_node(site):
    site.within("srun -p urgent -w n2 -c1", "run", *QUICK)
    site.within(f"{SALLOC} srun -N1 -n1 -w n1", "run", *QUICK)
    site.batch("-w n2 --exclusive", RUN)
    assert places(site) == [("n2", "urgent", 0), ("n1", "cpu", 0), ("n2", "cpu", 1)]


def test_check_in_a_batch_script_tests_its_node(site):
    log = site.batch("-w n2", "trainbench check --format csv " + " ".join(site.low_floor()))
    assert "n2,matmul" in log and "n1" not in log and "All nodes are healthy" in log


def test_a_pool_takes_no_run_of_another_job(site):
    site.cli("slurm", "up", "--partition", "gpu")
    site.cli("run", *QUICK)
    site.within("srun -w n1", "run", *QUICK)
    site.within("salloc -w n2", "run", *QUICK)
    assert [place[0] for place in places(site)] == ["g1", "n1", "n2"]


def test_agents_that_cannot_start_fail_the_campaign(site):
    site.configure(agent=["--interface", "absent0"])
    done = site.within(SALLOC, "run", *QUICK, status=1)
    assert "absent0" in done.stderr
    assert [row["reason"] for row in site.rows("results")] == ["job_ended"]


def test_an_allocation_that_has_ended_is_not_taken_for_this_machine(site):
    env = {"SLURM_JOB_ID": "9999", "SLURM_JOB_NODELIST": "n1"}
    assert "Slurm job 9999" in site.cli("run", *QUICK, env=env, status=1).stderr
    assert site.processes() == []
