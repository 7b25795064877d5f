"""A job counts as ended only when its own cluster says so."""

import shutil

import pytest

from tests.e2e.cluster import paced_site, sandbox
from tests.e2e.frameworks import python_of
from tests.e2e.scripts import BRIEF, write
from tests.e2e.site import QUICK
from tests.e2e.support import wait_for, write_program

pytestmark = pytest.mark.xdist_group("slurm-queue")

ONE_NODE = ("NodeName=n1", "PartitionName=debug Nodes=n1 Default=YES")
HELD = (*QUICK, "--slurm", "debug", "--sbatch=--hold")
TIMED_OUT = "echo 'slurm_load_jobs error: Socket timed out on send/recv operation' >&2"


@pytest.fixture(scope="module")
def configuration():
    with sandbox(*ONE_NODE) as file:
        yield file


@pytest.fixture
def site(tmp_path, configuration):
    with paced_site(tmp_path, configuration) as made:
        yield made


def test_two_clusters_share_a_home_though_their_job_ids_collide(tmp_path):
    with (
        sandbox("ClusterName=a", *ONE_NODE) as first,
        sandbox("ClusterName=b", *ONE_NODE) as second,
        paced_site(tmp_path, first) as site,
    ):
        on_b = {"SLURM_CONF": str(second)}
        site.submit(*QUICK, "--slurm", "debug", "--sbatch=--begin=now+600", "--name", "onA")
        for command in (("status",), ("slurm", "status"), ("status", "onA"), ("slurm", "down")):
            site.cli(*command, env=on_b)
        (row,) = site.rows("run", *QUICK, "--slurm", "debug", env=on_b)
        assert (row["state"], row["cluster"]) == ("succeeded", "b")
        jobs = site.sql("SELECT cluster, job_id, state = 'pending' FROM jobs ORDER BY cluster")
        assert [tuple(job.values()) for job in jobs] == [("a", "1", 1), ("b", "1", 0)]
        assert site.queue() == ["1"] and site.slurm("squeue", "--noheader", env=on_b) == ""
        assert "ran on cluster a" in site.cli("run", "--like", "onA", env=on_b, status=2).stderr

        site.slurm("scontrol", "update", "JobId=1", "StartTime=now")
        (row,) = site.rows("watch", "onA")
        assert (row["state"], row["cluster"]) == ("succeeded", "a")
        assert "as n1.1\n" in (site.home / "slurm/1.log").read_text()
        assert "as n1.1.b\n" in (site.home / "slurm/b/1.log").read_text()


def test_slurm_clusters_chooses_the_cluster(site):
    # Without an accounting database, Slurm itself reaches no other cluster by name.
    elsewhere = {"SLURM_CLUSTERS": "other"}
    assert "'other' can't be reached" in site.cli("run", *HELD, env=elsewhere, status=1).stderr
    several = {"SLURM_CLUSTERS": "other,third"}
    assert "several clusters" in site.cli("run", *HELD, env=several, status=2).stderr
    assert site.queue() == []
    (row,) = site.rows("run", *QUICK, "--slurm", "debug", env={"SLURM_CLUSTERS": "sandbox"})
    assert (row["state"], row["cluster"]) == ("succeeded", "sandbox")

    with sandbox("ClusterName=other", "NodeName=far", "PartitionName=debug Nodes=far") as other:
        # These do the database's part, and leave the rest to the real programs.
        for program in ("sinfo", "squeue", "scontrol", "scancel", "sbatch"):
            site.wrap(
                program,
                f'[ "$SLURM_CLUSTERS" != other ] || export SLURM_CONF={other}\n'
                "unset SLURM_CLUSTERS\n"
                "for word; do shift; case $word in --clusters=*) continue ;; "
                '*.sbatch) sed -i /--clusters=/d "$word" ;; esac; set -- "$@" "$word"; done',
            )
        run = ("run", *QUICK, "--slurm", "debug")
        assert site.requests(*run, env=elsewhere)[0]["clusters"] == "other"
        (row,) = site.rows(*run, env=elsewhere)
        assert (row["state"], row["cluster"], row["node"]) == ("succeeded", "other", "far")
        assert site.slurm("squeue", "--noheader", env=elsewhere) == ""


@pytest.mark.parametrize(
    "answer",
    [
        f"{TIMED_OUT}; exit 0",
        "exit 0",
        '"$real" "$@" | cut -c 1-12; exit',
        '"$real" "$@" | sed s/PENDING/REVOKED/; exit',
    ],
    ids=["timed out", "empty", "cut short", "moved within a federation"],
)
def test_bad_answers_from_squeue_lose_no_campaign(site, answer):
    site.wrap("squeue", f"if [ -e bad ]; then echo >>bad; {answer}; fi")
    run = site.start("trainbench", "run", *HELD)
    site.wait_for_log(run, "pending")
    job, bad = site.job_in("debug"), site.folder / "bad"
    bad.touch()
    wait_for(lambda: len(bad.read_text()) >= 3, "three bad answers")
    bad.unlink()
    site.slurm("scontrol", "release", job)
    assert run.wait(90) == 0, run.log.read_text()
    assert [row["state"] for row in site.rows("results")] == ["succeeded"]


def test_a_job_that_slurm_has_forgotten_has_ended(site):
    site.submit(*HELD)
    site.wrap("squeue", "exit 0")
    site.wrap("scontrol", 'case $* in "show job "*) set -- show job 9999 ;; esac')
    assert "it is gone from the queue" in site.cli("compare").stderr
    site.env["PATH"] = site.env["PATH"].partition(":")[2]


def test_a_silent_controller_blocks_no_reading(site):
    campaign = site.submit(*HELD)
    site.wrap("squeue", '[ -z "$SILENT" ] || exec sleep 600')
    (row,) = site.rows("status", env={"SILENT": "1"})
    assert (row["campaign_id"], row["state"]) == (campaign, "open")


def test_a_member_of_a_federation_keeps_its_jobs(site):
    site.wrap("scontrol", '[ "$*" != "show federation" ] || exec echo "Federation: both"')
    assert site.requests("run", *HELD)[0]["clusters"] == "sandbox"


@pytest.mark.parametrize("number", ["INT", "TERM"])
def test_a_signal_while_jobs_are_being_submitted_leaves_none(site, number):
    (site.folder / "bin").mkdir()
    signals = f'case "$*" in *--parsable*) kill -{number} $PPID ;; esac'
    write_program(site.folder / "bin/sbatch", f'{signals}\nexec {shutil.which("sbatch")} "$@"')
    path = {"PATH": f"{site.folder}/bin:{site.env['PATH']}"}
    assert "nothing was queued" in site.cli("run", *HELD, env=path, status=1).stderr
    site.wait_for_queue()
    assert site.queue("%T", "--states=all", "--sort=i")[-1] == "CANCELLED"
    assert site.sql("SELECT * FROM campaigns") == []


def test_no_secret_is_in_a_batch_script_or_a_log(site):
    write(site, "assert sys.argv[2] == 'hunter' + '2'\nprint(sys.argv)\ntrain(loader())")
    site.cli("run", "train.py", *BRIEF, "--slurm", "debug", "--", "--token", "hunter2")
    for variable in ("https_proxy=http://me:hunter2@proxy", "HF_TOKEN=hunter2"):
        refusal = site.cli("run", *HELD, f"--sbatch=--export=ALL,{variable}", status=2).stderr
        assert "password" in refusal and "hunter2" not in refusal
    kept = [file for file in site.home.rglob("*") if file.is_file()]
    assert [file for file in kept if b"hunter2" in file.read_bytes()] == []


def test_jax_finds_its_ranks_by_slurms_variables(site):
    body = """
import jax
jax.distributed.initialize()
print("process", jax.process_index(), "of", jax.process_count())
train(loader())
"""
    options = ("--slurm", "debug", "--python", python_of("jax"), "--ranks-per-node", "2")
    site.cli("run", write(site, body), *BRIEF, *options)
    said = site.sql("SELECT line FROM logs WHERE line LIKE 'process %' ORDER BY rank")
    assert [row["line"] for row in said] == ["process 0 of 2", "process 1 of 2"]


def test_a_jobs_agent_allows_a_module_and_its_trace(site):
    write(site, "train(loader())", "project/train.py")
    (site.folder / "out").mkdir()
    (row,) = site.rows(
        "run", "-m", "project.train", *BRIEF, "--slurm", "debug", "--trace", "out/trace.json"
    )
    assert (row["workload"], row["state"]) == ("project.train", "succeeded")
