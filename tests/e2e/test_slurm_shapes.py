"""Jobs are as large as the work needs and the site allows, and as printed."""

import json
import re
import subprocess

import pytest

from tests.e2e import scripts
from tests.e2e.cluster import own_cluster, paced_site, sandbox
from tests.e2e.site import QUICK
from tests.e2e.support import BIN

pytestmark = pytest.mark.xdist_group("slurm-shapes")

CONFIGURATION = (
    "TaskPlugin=task/affinity",
    "SelectTypeParameters=CR_Core_Memory",
    "NodeName=n1 CPUs=4 Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 CoreSpecCount=1",
    "NodeName=n2 CPUs=2 Sockets=1 CoresPerSocket=1 ThreadsPerCore=2 Gres=gpu:a100:2",
    "NodeName=n3 CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=2",
    "NodeName=n4 CPUs=32 Sockets=1 CoresPerSocket=16 ThreadsPerCore=2 RealMemory=9216 "
    "MemSpecLimit=1024",
    "PartitionName=reserved Nodes=n1 Default=YES",
    "PartitionName=threads Nodes=n2",
    "PartitionName=cores Nodes=n3",
    "PartitionName=large Nodes=n4",
    "PartitionName=capped Nodes=n4 MaxMemPerCPU=200",
    "PartitionName=part Nodes=n1 MaxCPUsPerNode=2",
)
HELD = ("--sbatch=--hold",)


@pytest.fixture(scope="module")
def configuration():
    with sandbox(*CONFIGURATION) as file:
        yield file


@pytest.fixture
def site(tmp_path, configuration):
    with paced_site(tmp_path, configuration) as made:
        yield made


def submitted(site, *arguments, env=None):
    """What Slurm has made of the only job of a campaign, which is then cancelled."""
    done = site.cli("submit", *arguments, *HELD, env=env)
    (job,) = site.queue()
    fields = site.job_fields(job)
    site.slurm("scancel", job)
    return fields | {"said": done.stderr, "campaign": done.stdout.strip()}


def test_default_jobs_leave_out_the_cores_that_the_site_reserves(site):
    (row,) = site.rows("run", "fnn", "--repeat", 1, "--slurm", "reserved")
    assert (row["state"], row["exclusive"]) == ("succeeded", 1)
    assert site.job_fields(site.sql("SELECT job_id FROM jobs")[0]["job_id"])["NumCPUs"] == "3"
    assert (
        "All nodes are healthy"
        in site.cli("check", "--slurm", "reserved", *site.low_floor()).stdout
    )
    assert "All nodes are healthy" in site.cli("check", "--slurm", "part", *site.low_floor()).stdout
    site.cli("slurm", "up", "--partition", "reserved", *HELD)
    assert site.queue("%c") == ["3"]


@pytest.mark.parametrize(
    "env", [{"SLURM_HINT": "nomultithread"}, {"SBATCH_THREADS_PER_CORE": "1"}], ids=str
)
def test_default_jobs_run_whatever_the_shell_says_about_hardware_threads(site, env):
    (row,) = site.rows(
        "run", "fnn", "--device", "cpu", "--repeat", 1, "--slurm", "threads", env=env
    )
    assert (row["state"], row["threads"]) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("options", "cpus"),
    [
        ("--slurm threads --threads 1", 2),
        ("--slurm large --threads 1,8", 16),
        ("--slurm large --threads 2 --ranks-per-node 2", 8),
        ("--slurm large --threads 3 --smt on", 4),
        ("--slurm large --threads 8 --sbatch=--hint=nomultithread", 8),
        ("--slurm large --sbatch=--threads-per-core=1", 16),
        ("--slurm cores --threads 2", 2),
        ("--slurm reserved --threads 2", 2),
    ],
)
def test_a_job_books_whole_cores(site, options, cpus):
    job = submitted(site, "fnn", "--device", "cpu", *options.split())
    assert job["CPUs/Task"] == str(cpus) and f"with {cpus} CPUs" in job["said"]


def test_an_agent_offers_the_cores_that_were_booked(tmp_path):
    # Nothing binds these jobs, so that an agent has only Slurm's count to go by.
    lines = ("SelectTypeParameters=CR_Core_Memory", "PartitionName=cpu Nodes=threads,cores")
    lines += ("NodeName=threads CPUs=2 Sockets=1 CoresPerSocket=1 ThreadsPerCore=2",)
    lines += ("NodeName=cores CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=2",)
    with own_cluster(tmp_path, *lines) as site:
        site.cli("run", "fnn", "--repeat", 1, "--slurm", "cpu")
        site.within("salloc -p cpu -w threads -c2", "run", "fnn", "--repeat", 1)
        site.within("salloc -p cpu -w threads --hint=nomultithread", "run", "fnn", "--repeat", 1)
        here = json.loads(subprocess.check_output([BIN / "trainbench-agent", "--describe"]))
        found = [(row["node"], row["threads"]) for row in site.rows("results", "--all")]
        assert sorted(found) == [("cores", min(2, here["node"]["cores"])), *[("threads", 1)] * 3]


def test_memory_is_what_the_workload_needs(site):
    def mebibytes(*arguments, partition="large"):
        job = submitted(site, *arguments, "--threads", 1, "--slurm", partition)
        size, unit = re.fullmatch(r"([\d.]+)([MG])", job["MinMemoryNode"]).groups()
        return float(size) * {"M": 1, "G": 1024}[unit]

    small = mebibytes("fnn")
    assert 512 < small < 1536
    (larger,) = site.rows("run", "resnet50", "--batch", 32, "--dry-run")
    assert larger["estimated_peak_bytes"] > 3 << 30
    assert (
        1.25 * larger["estimated_peak_bytes"] / 2**20
        < mebibytes("resnet50", "--batch", "16,32")
        <= 8192
    )
    assert mebibytes("fnn", "--engine", "pytorch") > small + 1024
    assert mebibytes("fnn", "--batch", "max") == 8192
    (site.folder / "digits.txt").write_text("0123456789" * 50)
    assert mebibytes("transformer-small", "--data", site.folder / "digits.txt") < 1536
    assert mebibytes(scripts.write(site, "train(loader())")) == 8192
    assert mebibytes("resnet50", "--batch", 4096) == 8192
    assert mebibytes("fnn", "--batch", "max", partition="capped") == 32 * 200
    assert mebibytes("resnet50", "--mem", "1G") == 1024


def test_a_batch_beyond_the_cores_share_of_memory_is_measured(site):
    del site.env["TRAINBENCH_WORKER"]
    run = ("run", "fnn", "--threads", 1, "--steps", 1, "--repeat", 1, "--slurm", "large")
    rows = site.rows(*run, "--batch", "16,16384")
    assert [row["state"] for row in rows] == ["succeeded"] * 2


def test_running_out_of_our_own_request_is_no_result(site):
    script = scripts.write(site, "if sys.argv[1] == '2': raise MemoryError\ntrain(loader())")
    run = ("run", script, *scripts.BRIEF, "--batch", "1,2", "--slurm", "threads:a100")

    def reasons(*options, status):
        site.cli(*run, *options, "--", "{batch}", status=status)
        return [row["reason"] for row in site.rows("results")]

    assert reasons(status=1) == [None, "job_memory"]
    assert reasons("--mem", "1G", status=0) == [None, "out_of_memory"]


def test_a_campaign_in_which_nothing_fits_exits_1(site):
    del site.env["TRAINBENCH_WORKER"]
    run = ("run", "resnet50", "--steps", 1, "--repeat", 1, "--batch", "16,32", "--slurm", "large")
    rows = site.rows(*run, "--threads", 1, "--mem", "921M", status=1)
    assert [row["reason"] for row in rows] == ["out_of_memory"] * 2


def test_sbatch_variables_do_not_change_the_job(site):
    site.pace(shows=["TRAINBENCH_PYTHONS"])
    env = {
        "SBATCH_GRES": "gpu:1",
        "SBATCH_GPUS_PER_NODE": "1",
        "SBATCH_EXPORT": "NONE",
        "SBATCH_NO_REQUEUE": "1",
        "SBATCH_ERROR": "elsewhere",
        "SBATCH_EXCLUSIVE": "exclusive",
        "SBATCH_MEM_PER_CPU": "1T",
        "SBATCH_CONSTRAINT": "absent",
        "SLURM_GRES": "gpu:2",
        "SBATCH_ACCOUNT": "lab",
        "TRAINBENCH_PYTHONS": "/opt/python",
    }
    run = ("run", *QUICK, "--slurm", "threads")
    (printed,) = site.requests(*run, env=env)
    assert printed == site.requests(*run)[0] | {"account": "lab"}
    assert "account lab" in site.cli(*run, env=env).stderr
    job = site.job_fields(site.sql("SELECT job_id FROM jobs")[0]["job_id"])
    assert (job["Requeue"], job["OverSubscribe"], job["Account"]) == ("1", "OK", "lab")
    assert job["StdErr"] == job["StdOut"] and "TresPerNode" not in job
    assert site.sql("SELECT 1 FROM logs WHERE line = 'TRAINBENCH_PYTHONS=/opt/python'")


def test_like_repeats_the_shape_of_the_job(site):
    shape = ("--cpus", 4, "--mem", "2G", "--time", 25, "--sbatch=--exclusive", "--sbatch=--nice=7")
    first = submitted(site, *QUICK, "--slurm", "large", *shape)["campaign"]
    wanted = {"cpus-per-task": "4", "mem": "2048M", "time": "0:25:00", "exclusive": "", "nice": "7"}
    (again,) = site.requests("run", "--like", first)
    assert again.items() >= wanted.items() and "hold" not in again
    second = submitted(site, "--like", first, "--mem", "3G", "--sbatch=--nice=9")["campaign"]
    (changed,) = site.requests("run", "--like", second)
    assert changed == again | {"mem": "3072M", "nice": "9"}


def test_doctor_tries_the_real_request_of_each_partition(site):
    del site.env["TRAINBENCH_WORKER"]
    site.configure(partitions={"cores": {"cpus": 3}})
    found = {row["finding"].split(": ")[0]: row for row in site.rows("doctor")}
    assert "with 3 CPUs" in found["partition reserved would take a job"]["finding"]
    assert "2 CPUs, 1 GPU" in found["partition threads would take a job"]["finding"]
    assert "with 32 CPUs" in found["partition large would take a job"]["finding"]
    assert found["partition cores would refuse a job"]["status"] == "warning"
    site.configure(cpus=64)
    assert "no partition would take" in site.cli("doctor", status=1).stdout


def test_a_run_that_would_outlast_the_partitions_limit_is_not_queued(tmp_path):
    lines = ("NodeName=n1", "PartitionName=short Nodes=n1 Default=YES MaxTime=5")
    with own_cluster(tmp_path, *lines) as site:
        refusal = site.cli("run", "fnn", "--seconds", "10m", "--slurm", "short", status=2).stderr
        assert "lower --seconds" in refusal and site.queue() == []


def test_storage_runs_once_on_a_gpu_node_and_has_time_for_a_whole_checkpoint(site):
    storage = ("run", "storage", "--slurm", "threads", "--repeat", 1)
    (row,) = site.rows(*storage)
    assert (row["state"], row["device"], row["threads"]) == ("succeeded", "cpu", 1)
    (large,) = site.requests(*storage, "--set", "bytes=100G")
    assert "gpus-per-node" not in large and "gres" not in large
    assert large["time"] == "2:30:00"  # Writing and reading it may go at 25 MB/s.
