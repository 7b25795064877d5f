"""However the site preempts, the job comes back and the campaign is finished."""

import time

import pytest

from tests.e2e.cluster import LOOPBACK, own_cluster, paced_site, sandbox
from tests.e2e.site import QUICK, read_proc
from tests.e2e.support import wait_for

pytestmark = pytest.mark.xdist_group("slurm-preemption")

CONFIGURATION = (
    "PreemptType=preempt/partition_prio",
    "PreemptMode=REQUEUE",
    "PartitionName=cpu Nodes=n1 Default=YES PriorityTier=1 GraceTime=20",
    "PartitionName=cancel Nodes=n1 PreemptMode=CANCEL",
    "PartitionName=cancel-later Nodes=n1 PreemptMode=CANCEL GraceTime=20",
    "PartitionName=urgent Nodes=n1,n2 PriorityTier=2",
    "PartitionName=gpu Nodes=g1",
)


@pytest.fixture(scope="module")
def configuration():
    with sandbox(*CONFIGURATION) as file:
        yield file


@pytest.fixture
def site(tmp_path, configuration):
    with paced_site(tmp_path, configuration) as made:
        made.pace(hold=True)
        yield made


def preempt(site):
    """Preempts the job once a run is being measured, and returns its id."""
    (job,) = site.wait_for_measuring()
    site.slurm("sbatch", "-p", "urgent", "-w", "n1", "--exclusive", "--wrap", "true")
    return job


def outcomes(site):
    return [(row["state"], row["reason"]) for row in site.rows("results")]


@pytest.mark.parametrize("partition", ["cpu", "cancel", "cancel-later"])
def test_a_preempted_campaign_is_finished(site, partition):
    run = site.start("trainbench", "run", *QUICK[:-1], 2, "--slurm", partition)
    job = preempt(site)
    site.wait_for_log(run, "preempted, and now pending")
    site.pace()
    site.restart(job)
    assert run.wait(90) == 0, run.log.read_text()
    assert outcomes(site) == [("failed", "interrupted"), ("succeeded", None), ("succeeded", None)]
    assert site.job_fields(job)["Restarts"] == "1" and site.queue() == []


def test_a_pool_comes_back_with_nobody_watching(site):
    site.cli("slurm", "up", "--partition", "cancel")
    site.submit(*QUICK)
    job = preempt(site)
    site.wait_for_queue("PENDING")
    site.pace()
    site.restart(job)
    site.cli("watch")
    assert outcomes(site) == [("failed", "interrupted"), ("succeeded", None)]
    site.cli("slurm", "down")
    assert site.queue() == []


def test_the_command_queues_a_job_again_whose_script_could_not(site):
    site.wrap("scontrol", '[ -z "$SLURM_JOB_ID" ] || exit 1')
    run = site.start("trainbench", "run", *QUICK, "--slurm", "cancel")
    job = preempt(site)
    site.wait_for_log(run, "preempted, and now pending")
    site.pace()
    site.restart(job)
    assert run.wait(90) == 0, run.log.read_text()
    assert outcomes(site) == [("failed", "interrupted"), ("succeeded", None)]


def test_a_suspended_run_is_replaced_and_its_pause_is_not_measured(site):
    del site.env["TRAINBENCH_WORKER"]
    brief = ("fnn", "--engine", "native", "--threads", 1, "--seconds", 4, "--repeat", 1)
    run = site.start("trainbench", "run", *brief, "--slurm", "cpu")
    (job,) = site.wait_for_measuring()
    site.slurm("scontrol", "suspend", job)
    time.sleep(10)  # The pause itself.
    site.slurm("scontrol", "resume", job)
    assert run.wait(90) == 0, run.log.read_text()
    assert outcomes(site) == [("failed", "interrupted"), ("succeeded", None)]
    assert site.rows("results")[1]["train_s"] < 6


def test_a_job_that_preemption_only_suspended_ends_as_usual(tmp_path):
    lines = ("PreemptMode=SUSPEND,GANG", "PartitionName=urgent Nodes=n1 PriorityTier=2")
    with own_cluster(tmp_path, *lines, "PartitionName=cpu Nodes=n1 Default=YES") as site:
        site.pace(hold=True)
        # Slurm records a time of preemption for some suspensions, though not for this one.
        site.wrap("squeue", f"case $* in *PreemptTime*) exec echo {int(time.time())} None ;; esac")
        site.submit(*QUICK, "--slurm", "cpu", "--idle", 1)
        (job,) = site.wait_for_measuring()
        urgent = ("-p", "urgent", "-c2", "--mem=100", "--parsable", "--wrap", "sleep 600")
        other = site.slurm("sbatch", *urgent)
        (agent,) = site.processes("trainbench-agent")
        wait_for(lambda: b"\tT (stopped)" in read_proc(agent, "status"), "the suspension")
        site.slurm("scancel", other)
        site.pace()
        site.wait_for_queue()
        assert outcomes(site)[-1] == ("succeeded", None)
        fields = site.job_fields(job)
        assert (fields["JobState"], fields["Restarts"]) == ("COMPLETED", "0")


def test_a_suspended_pool_blocks_neither_reading_nor_other_jobs(site):
    site.pace()
    site.configure(coordinator=[*LOOPBACK, "--lease", "3"])
    (pool,) = site.rows("slurm", "up", "--partition", "cpu", "--cpus", 1)
    site.cli("run", *QUICK)
    (coordinator,) = site.processes("trainbench-coordinator")
    site.slurm("scontrol", "suspend", pool["job_id"])
    wait_for(lambda: b"\tT (stopped)" in read_proc(coordinator, "status"), "the suspension")
    assert outcomes(site) == [("succeeded", None)]
    assert site.rows("status")[0]["state"] == "complete"
    assert site.rows("slurm", "status")[0]["state"] == "suspended"
    (row,) = site.rows("run", *QUICK, "--slurm", "gpu")
    assert (row["state"], row["node"]) == ("succeeded", "g1")
    site.slurm("scontrol", "resume", pool["job_id"])
    (row,) = site.rows("run", *QUICK)
    assert (row["state"], row["node"]) == ("succeeded", "n1")
