"""From a login node to results, on real Slurm daemons."""

import json
import os
import re
import shutil
import signal

import pytest

from tests.e2e.cluster import LOOPBACK, ClusterSite, sandbox
from tests.e2e.data_support import make_splits, write_idx
from tests.e2e.site import ENDLESS, QUICK
from tests.e2e.support import BIN, FAKE_NVML, ROOT, wait_for, write_program

pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module")
def configuration():
    with sandbox() as file:
        yield file


@pytest.fixture
def site(tmp_path, configuration):
    made = ClusterSite(tmp_path, configuration)
    yield made
    made.close()


def outcomes(site, *columns):
    rows = site.rows("results", "--all")
    return [tuple(row[name] for name in columns or ("state", "reason")) for row in rows]


def test_one_command_compares_partitions_and_releases_the_nodes(site):
    site.configure(poll=30, idle=600)
    # The cluster's GPUs are only pretended, so not all that was asked for is measured.
    done = site.cli("run", "cnn-mnist", "--slurm", "cpu,gpu", status=1)
    assert site.queue() == []
    assert "partition" in done.stdout and "speed-up" in done.stdout
    assert "not measured: the GPUs of gpu:a100" in done.stderr
    # The GPU job has one of its node's two GPUs, and so one of its two cores.
    cores = min(2, len(os.sched_getaffinity(0)))
    assert sorted(outcomes(site, "partition", "state", "threads")) == [
        *[("cpu", "succeeded", cores)] * 3,
        *[("gpu", "succeeded", 1)] * 3,
    ]
    assert {row["partition"] for row in site.rows("compare")} == {"cpu", "gpu"}
    assert site.sql("SELECT DISTINCT state FROM nodes") == [{"state": "left"}]
    assert site.processes() == []
    assert " " in str(site.home) and len(list(site.home.glob("slurm/*.log"))) == 2
    assert not list(site.folder.rglob("made"))


@pytest.mark.parametrize(("partition", "has_two"), [("cpu", True), ("gpu", False)])
def test_more_nodes_are_suggested_only_where_slurm_has_them(site, partition, has_two):
    site.pace()
    options = ("--tuning", "stock", "--device", "cpu", "--repeat", 2)
    site.cli("run", "fnn", *options, "--slurm", partition)
    done = site.cli("recommend", "--samples", "1M")
    commands = re.findall(r"Measure next: trainbench (.*)", done.stdout)
    assert (len(commands), done.stderr) == (has_two, "")
    for command in commands:
        assert [job["nodes"] for job in site.requests(*command.split())] == ["2"]


def test_two_nodes_train_together(site):
    (row,) = site.rows("run", *QUICK, "--nodes", 2, "--slurm", "cpu", "--sbatch=--exclusive")
    assert (row["state"], row["ranks"], row["backend"]) == ("succeeded", 2, "gloo")
    assert row["exclusive"] == 1
    assert site.sql("SELECT node FROM ranks ORDER BY node") == [{"node": "n1"}, {"node": "n2"}]


def test_each_gpu_type_gets_a_job_whose_agent_keeps_to_its_allocation(site):
    env = {
        "TRAINBENCH_NVML": str(FAKE_NVML),
        "FAKE_NVML": "gpus=2",
        # None of these may reach the jobs.
        "CUDA_VISIBLE_DEVICES": "0,1",
        "SBATCH_PARTITION": "urgent",
        "SQUEUE_PARTITION": "urgent",
    }
    short = ("fnn", "--threads", 1, "--steps", 5, "--repeat", 1)
    site.cli("run", *short, "--slurm", "mixed,cpu", env=env, status=None)
    joined = site.sql(
        "SELECT j.partition, gpu_type, substr(node, 1, 1) = 'n' OR node = 'g' || "
        "(1 + (gpu_type = 'v100')) AS placed, gpu_count, cores, memory_bytes >> 20 AS mib, "
        "exclusive FROM jobs AS j JOIN nodes USING (job_id, partition) ORDER BY 1, 2"
    )
    assert [tuple(row.values()) for row in joined] == [
        ("cpu", None, 1, 0, 1, 1843, 0),
        ("mixed", "a100", 1, 1, 1, 1843, 0),
        ("mixed", "v100", 1, 1, 1, 1843, 0),
    ]
    assert {"g1", "g2"} < {row["node"] for row in site.rows("results") if row["samples"]}


def test_submit_collects_jobs_that_never_meet(site):
    site.configure(idle=1, partitions={"gpu": {"sbatch": "--hold"}})
    site.submit(*QUICK, "--slurm", "cpu,gpu")
    site.wait_for_queue("PENDING")
    assert site.processes() == []
    assert "not measured: gpu, since Slurm job" in site.cli("compare").stderr

    site.slurm("scontrol", "release", site.job_in("gpu"))
    site.wait_for_queue()
    assert site.processes() == []
    compared = site.rows("compare")
    assert [(row["partition"], row["runs"]) for row in compared] == [("cpu", 1), ("gpu", 1)]
    assert site.rows("status")[0]["state"] == "complete"


def test_a_run_outlives_the_coordinators_job(site):
    site.pace(hold=True)
    (first,) = site.rows("slurm", "up", "--partition", "cpu")
    wait_for((site.home / "connection.json").exists, "the first job's coordinator")
    run = site.start("trainbench", "run", *QUICK, "--slurm", "gpu")
    site.wait_for_measuring()
    log = site.home / f"slurm/{site.job_in('gpu')}.log"
    assert "serving" not in log.read_text()
    site.slurm("scancel", first["job_id"])
    wait_for(lambda: "serving" in log.read_text(), "the second job's coordinator")
    site.pace()
    assert run.wait(90) == 0, run.log.read_text()
    (row,) = site.rows("results")
    assert row["state"] == "succeeded"
    assert site.sql("SELECT sum(samples) AS n FROM windows") == [{"n": row["samples"]}]


def test_scancel_interrupts_a_run(site):
    run = site.start("trainbench", "run", *ENDLESS, "--slurm", "cpu")
    site.wait_for_run(1)
    job = site.job_in("cpu")
    site.slurm("scancel", job)
    assert run.wait(90) == 1
    cut, replacement = site.rows("results")
    assert cut["reason"] == "interrupted" and f"job {job}" in cut["detail"]
    assert replacement["started_at"] is None and "CANCELLED" in replacement["detail"]
    assert site.sql("SELECT state FROM nodes") == [{"state": "left"}]
    assert site.sql("SELECT 1 FROM windows") and site.processes() == []


def test_preemption_and_time_limit_interrupt_a_run_which_is_replaced_twice(site):
    run = site.start("trainbench", "run", *ENDLESS, "--slurm", "cpu")
    site.wait_for_run(1)
    job = site.job_in("cpu")
    site.slurm("sbatch", "-p", "urgent", "-N", "2", "--exclusive", "--wrap", "true")
    site.restart(job)
    site.wait_for_run(2)
    site.slurm("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    site.restart(job)
    site.wait_for_run(3)
    site.slurm("scontrol", "requeue", job)
    assert run.wait(90) == 1
    rows = site.rows("results")
    assert [(row["reason"], f"job {job}" in row["detail"]) for row in rows] == [
        ("interrupted", True)
    ] * 3
    # Each run had a process of its own, under the same job id.
    agents = site.sql("SELECT job_id, state FROM ranks JOIN nodes USING (incarnation)")
    assert agents == [{"job_id": job, "state": "left"}] * 3
    assert len(site.sql("SELECT DISTINCT incarnation FROM ranks")) == 3
    log = (site.home / f"slurm/{job}.log").read_text()
    assert "DUE TO PREEMPTION" in log and "DUE TO TIME LIMIT" in log
    assert site.queue() == []


def test_an_agent_takes_no_run_that_would_outlast_its_job(site):
    (row,) = site.rows("run", *ENDLESS, "--slurm", "cpu", "--time", 5, status=1)
    assert (row["reason"], row["started_at"]) == ("time_limit", None)
    assert "raise --time" in row["detail"] and site.queue() == []


def test_a_refusal_shows_slurms_words_and_leaves_no_job(site):
    site.configure(partitions={"gpu": {"constraint": "absent"}})
    done = site.cli("run", *QUICK, "--slurm", "cpu,gpu", "--sbatch=--hold", status=2)
    assert "Invalid feature specification" in done.stderr
    assert "--partition=gpu" in done.stderr and "--constraint=absent" in done.stderr
    assert site.queue() == [] and site.rows("status") == []


def test_a_job_that_dies_or_cannot_train_is_named_beside_the_other_results(site):
    site.configure(
        partitions={
            "gpu": {"agent": ["--interface", "absent0"]},
            "mixed": {"agent": ["--worker", "/bin/false"]},
        }
    )
    done = site.cli("run", *QUICK, "--slurm", "cpu,gpu,mixed", status=1)
    assert sorted(outcomes(site, "partition", "reason")) == [
        ("cpu", None),
        ("gpu", "job_ended"),
        ("mixed", "no_agent"),
    ]
    assert "interface 'absent0'" in done.stderr
    assert "cannot start its worker" in done.stderr


def test_waiting_says_why_with_one_call_for_all_jobs_and_ends_with_them(site):
    tools = site.folder / "tools"
    tools.mkdir()
    calls = site.folder / "calls"
    commands = f'cut -d" " -f1 /proc/uptime >>"{calls}"\nexec {shutil.which("squeue")} "$@"'
    write_program(tools / "squeue", commands)
    site.configure(poll=30)
    arguments = ("run", *QUICK, "--slurm", "cpu,gpu", "--sbatch=--hold")
    run = site.start("trainbench", *arguments, env={"PATH": f"{tools}:{site.env['PATH']}"})
    site.wait_for_log(run, "for gpu: pending (JobHeldUser")
    wait_for(lambda: len(calls.read_text().split()) >= 2, "a second poll")
    site.slurm("scancel", *site.queue())
    assert run.wait(90) == 1
    assert outcomes(site) == [("failed", "job_ended")] * 2
    first, second, third = map(float, calls.read_text().split()[:3])
    assert second - first >= 1.9 and third - second >= 3.9


def test_ctrl_c_and_cancel_take_pending_jobs_out_of_the_queue(site):
    held = (*QUICK, "--slurm", "cpu", "--sbatch=--hold")
    run = site.start("trainbench", "run", *held)
    site.wait_for_log(run, "pending")
    run.send_signal(signal.SIGINT)
    assert run.wait(90) == 1 and site.queue() == []
    assert "not measured: cpu" in run.log.read_text()
    site.cli("cancel", site.submit(*held))
    assert site.queue() == []


def test_a_job_that_vanishes_unwatched_is_noticed_by_the_next_command(site):
    site.submit(*QUICK, "--slurm", "cpu", "--sbatch=--hold")
    site.slurm("scancel", site.job_in("cpu"))
    assert "ended before its agents joined: Slurm says CANCELLED" in site.cli("compare").stderr


def test_a_pool_serves_runs_and_down_drains_only_our_jobs(site):
    site.pace()
    other = site.slurm("sbatch", "--parsable", "--hold", "--job-name=trainbench", "--wrap=true")
    up = ("slurm", "up", "--partition", "mixed:v100", "--nodes", 1, "--gpus-per-node", 2)
    (job,) = site.rows(*up, "--sbatch=--hold")
    # While the pool is pending, nothing may start here.
    first = site.submit(*QUICK)
    (row,) = site.rows("slurm", "status")
    assert (row["state"], row["reason"], row["campaigns"]) == ("pending", "JobHeldUser", first)
    assert site.processes() == []
    site.slurm("scontrol", "release", job["job_id"])
    assert [row["node"] for row in site.rows("watch")] == ["g2"]

    site.pace(hold=True)
    second = site.submit(*QUICK[:-1], 2)
    site.wait_for_rows("SELECT 1 FROM ranks WHERE run_id = ? AND phase = 'measure'", f"{second}-r1")
    (row,) = site.rows("slurm", "status")
    assert (row["kind"], row["state"], row["gpus"]) == ("pool", "running", "2 x v100")
    assert (row["agents"], row["runs"]) == (1, f"{second}-r1")
    assert "not one that trainbench" in site.cli("slurm", "down", other, status=2).stderr
    down = site.start("trainbench", "slurm", "down")
    site.wait_for_log(down, "waiting for")
    site.pace()
    assert down.wait(90) == 0 and site.queue() == [other]
    assert outcomes(site)[1:] == [("succeeded", None), ("failed", "no_agent")]


def test_dry_run_prints_a_script_in_which_text_stays_text(site):
    text = """it's "$(touch made)" `touch made` \\ # ;"""
    write_program(site.folder / "module", 'printf "%s\\n" "$@" >loaded')
    own = {"modules": ["cuda/12;", "$(touch>made)"], "account": "a b", "agent": ["--tag", text]}
    site.configure(idle=1, partitions={"GPU": own})
    options = (
        "--dry-run",
        "--cpus",
        2,
        "--mem",
        "1G",
        "--time",
        "20",
        f"--sbatch=--comment={text}",
    )
    script = site.cli("slurm", "up", "--partition", "gpu", *options).stdout
    assert site.queue() == []
    (site.folder / "job.sbatch").write_text(script)
    path = f"{site.folder}:{site.env['PATH']}"
    job = site.slurm("sbatch", "--parsable", "--hold", "job.sbatch", env={"PATH": path})
    assert site.queue("%P|%c|%m|%l|%a|%k") == [f"gpu|2|1G|20:00|a b|{text}"]
    site.slurm("scontrol", "release", job)
    site.wait_for_queue()  # It leaves when idle.
    assert [json.loads(row["tags"]) for row in site.sql("SELECT tags FROM nodes")] == [[text]]
    assert (site.folder / "loaded").read_text().split() == ["load", *own["modules"]]
    assert not list(site.folder.rglob("made"))
    scripts = site.cli("run", "cnn-mnist", "--slurm", "mixed", "--dry-run").stdout
    assert "--gres=gpu:a100:1" in scripts and "--gres=gpu:v100:1" in scripts


def test_a_layout_that_the_gpus_cannot_form_gets_no_job(site):
    run = ("run", "gpt2", "--slurm", "gpu", "--ranks-per-node", "all", "--tensor-parallel")
    assert "--gres=gpu:a100:2" in site.cli(*run, 2, "--dry-run").stdout
    assert "2 GPUs, and --tensor-parallel 4 does not" in site.cli(*run, 4, status=2).stderr
    assert not site.queue("%i")


def test_the_search_for_a_gpus_largest_batch_is_given_time_once(site):
    def minutes(*options):
        run = ("run", "fnn", "--slurm", "gpu", "--device", "cuda", "--dry-run", *options)
        hours, rest = re.search(r"--time=(\d+):(\d+):00", site.cli(*run).stdout).groups()
        return 60 * int(hours) + int(rest)

    once = minutes("--batch", "max", "--repeat", 1)
    assert once > minutes("--repeat", 1) + 15
    assert minutes("--batch", "max", "--repeat", 2) < once + 10


def test_the_template_works_with_plain_sbatch(site):
    template = (ROOT / "deploy/slurm/agents.sbatch").read_text()
    listen = f"coordinator_options=({' '.join(LOOPBACK)})"
    (site.folder / "job.sbatch").write_text(template.replace("coordinator_options=()", listen))
    site.slurm("sbatch", "-p", "gpu,cpu", "job.sbatch", env={"PATH": f"{BIN}:{site.env['PATH']}"})
    wait_for(lambda: any(row["agents"] for row in site.rows("slurm", "status")), "the agent")
    (row,) = site.rows("run", *QUICK)
    assert (row["state"], [row["partition"]]) == ("succeeded", site.queue("%P"))


def test_data_is_checked_before_queueing_and_not_decoded(site):
    folder = site.folder / "digits"
    held = ("submit", "cnn-mnist", "--slurm", "cpu", "--sbatch=--hold", "--data")
    assert str(folder) in site.cli(*held, folder, status=2).stderr
    folder.mkdir()
    (folder / "notes.txt").write_text("no images")
    assert str(folder) in site.cli(*held, folder, status=2).stderr
    empty_mirror = ("--mirror", folder)
    done = site.cli(*held, "mnist", *empty_mirror, env={"TRAINBENCH_DATA_PATH": "none"}, status=2)
    assert "because mnist is not available" in done.stderr
    write_idx(folder, make_splits(sample=(2, 2), train=500_000))
    a_hundred_terabytes = ("submit", "resnet50", "--set", "image=8192", *held[2:], folder)
    assert "free" in site.cli(*a_hundred_terabytes, status=2).stderr
    assert site.queue() == []
    site.cli(*held, folder)
    assert len(site.queue()) == 1 and not list(site.folder.rglob("*.npy"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--slurm gpus", "did you mean 'gpu'"),
        ("--slurm mixed:h100", "unknown GPU type 'h100'"),
        ("--slurm cpu --device cuda", "partition cpu has no GPUs"),
        ("--slurm cpu --nodes 3", "cpu has 2 nodes, and a job needs 3"),
        ("--slurm cpu --time 3:00:00", "allows 2:00:00 at most"),
        ("--slurm cpu --mem lots", "--mem cannot be 'lots'"),
        ("--slurm cpu --sbatch=--array=1-9", "--sbatch cannot include --array"),
        ("--time 30", "add --slurm"),
    ],
)
def test_bad_options_queue_nothing(site, arguments, words):
    assert words in site.cli("run", "fnn", *arguments.split(), status=2).stderr
    assert site.queue() == []


def test_a_local_run_on_a_login_node_warns(site):
    assert "--slurm" in site.cli("run", *QUICK).stderr
    in_job = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "n1"}
    other_home = ("--home", site.folder / "other")
    assert "login node" not in site.cli("run", *QUICK, *other_home, env=in_job).stderr


def test_doctor_tries_the_site_file_on_slurm(site):
    site.configure(partitions={"gpu": {"constraint": "absent"}, "gone": None})
    found = [row for row in site.rows("doctor", status=1) if row["check"] == "slurm"]
    status = {row["finding"].split(": ")[0]: row["status"] for row in found}
    assert status["partition cpu would take a job"] == "ok"
    assert status["Slurm has no partition gone"] == "problem"
    assert any("Invalid feature specification" in row["finding"] for row in found)
    assert site.queue() == []


def test_check_gives_each_node_a_job_and_lists_a_drained_one(site):
    site.configure(idle=600)
    site.slurm("scontrol", "update", "nodename=g1", "state=drain", "reason=test")
    try:
        quick = ("--seconds", "0.05", "--suspect", "99%", "--format", "json")
        done = site.cli("check", "--nodelist", "n[1-2],g1", *quick)
    finally:
        site.slurm("scontrol", "update", "nodename=g1", "state=resume")
    verdicts = {(row["node"], row["verdict"]) for row in json.loads(done.stdout)}
    assert verdicts == {("n1", "ok"), ("n2", "ok"), ("n1+n2", "ok"), ("g1", "drained")}
    assert done.stderr.splitlines()[-2:] == ["drained: g1", "All other nodes are healthy."]
    assert "transfer" not in done.stderr  # These jobs asked for no GPU.
    assert site.queue() == []
