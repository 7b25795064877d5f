"""Checking the nodes of a real Slurm cluster, with nobody watching."""

import json
import re

import pytest

from tests.e2e.cluster import paced_site, sandbox
from tests.e2e.support import BIN, ROOT, wait_for
from tests.e2e.test_report import opened, write_report

pytestmark = pytest.mark.xdist_group("slurm-check")
CHECK = ("check", "--slurm", "cpu", "--format", "json")


@pytest.fixture(scope="module")
def configuration():
    nodes = ("NodeName=n1 CPUs=1", "NodeName=n2 CPUs=1")
    lines = ("PartitionName=cpu Nodes=n1,n2 Default=YES", "PartitionName=service Nodes=s1")
    with sandbox(*nodes, "NodeName=s1 CPUs=1", *lines) as file:
        yield file


@pytest.fixture
def site(tmp_path, configuration):
    with paced_site(tmp_path, configuration) as made:
        yield made


def verdicts(text, test):
    return {row["node"]: row["verdict"] for row in json.loads(text) if row["test"] == test}


def test_a_convicted_peer_clears_no_node_and_draining_has_a_limit(site):
    sick = {"by_workload": {"matmul": 0.25}}
    site.pace(by_node={"n2": sick})
    try:
        done = site.cli(*CHECK, "--drain", "--drain-limit", "50%", status=1)
        assert verdicts(done.stdout, "matmul") == {"n1": "ok", "n2": "slow"}
        reason = site.slurm("sinfo", "--noheader", "--list-reasons", "--format=%N %E")
        assert reason.startswith("n2 trainbench: matmul on cpu: slow")
        with opened(write_report(site, "--all")) as page:
            findings = page.locator("#findings li").all_inner_texts()
        assert findings[1].startswith("n2 is bad: matmul on cpu: slow")
        assert not [text for text in findings if "no clear difference" in text]

        site.pace(**sick)
        done = site.cli(*CHECK, "--drain", "--drain-limit", "50%", status=1)
        assert done.stderr.splitlines()[-3:] == ["drained: n2", "bad: n1", "--exclude=n1"]
        assert "no node was drained, since 1 bad and 1 drained of 2 nodes" in done.stderr
    finally:
        site.slurm("scontrol", "update", "nodename=n2", "state=resume")
        wait_for(lambda: site.slurm("sinfo", "-h", "-n", "n2", "-o", "%t") == "idle", "n2")
    assert verdicts(site.cli(*CHECK, status=1).stdout, "matmul") == {"n1": "slow", "n2": "slow"}


def test_a_lone_node_without_a_history_is_not_called_healthy(site):
    done = site.cli(*CHECK, "--nodelist", "n1", status=1)
    assert verdicts(done.stdout, "all") == {"n1": "inconclusive"}
    assert "All nodes are healthy" not in done.stderr


def test_a_busy_node_outlasts_neither_a_deadline_nor_sigterm(site):
    (site.folder / "typo.yaml").write_text("{partition: cpus, gpus: 1}")
    assert "unknown partition" in site.cli(*CHECK, "--expect", "typo.yaml", status=2).stderr
    site.pace(noise=0.001)
    blocker = site.slurm("sbatch", "--parsable", "-w", "n2", "--wrap", "sleep 600")
    (site.folder / "link.yaml").write_text("{link: 100G, cuda: {matmul: 50T}, cpu: {matmul: 1G}}")
    done = site.cli(*CHECK, "--expect", "link.yaml", "--deadline", "20s", status=1)
    assert verdicts(done.stdout, "all")["n2"] == "untested"
    assert site.queue() == [blocker]

    checking = site.start(
        "trainbench", "check", "--slurm", "cpu", "--name", "stopped", *site.low_floor()
    )
    site.wait_for_log(checking, "[6/6]")
    checking.terminate()
    assert checking.wait(120) == 1
    assert checking.log.read_text().splitlines()[-2:] == ["untested: n2", "--exclude=n2"]
    assert site.queue() == [blocker]
    assert site.sql("SELECT * FROM campaigns WHERE state = 'open'") == []
    assert [row["state"] for row in site.rows("health")] == ["healthy", "untested"]
    # Where no node is under suspicion, the last line must still suit sbatch.
    site.slurm("sbatch", "--test-only", "--exclude=", "--wrap=true")


def test_the_nightly_recipe_works_as_a_job(site):
    """Debian has no scrontab, which would submit the same job."""
    recipe = (ROOT / "deploy/slurm/nightly.scrontab").read_text()
    command = recipe.splitlines()[-1].removeprefix("0 2 * * * ").replace("gpu", "cpu")
    command = command.replace("/opt/trainbench/bin", str(BIN))
    command = command.replace("/var/lib/prometheus/node-exporter", str(site.folder))
    site.batch(" ".join(re.findall(r"^#SCRON (.*)", recipe, re.M)), command)
    assert 'trainbench_node_healthy{node="n2"} 1' in (site.folder / "trainbench.prom").read_text()
