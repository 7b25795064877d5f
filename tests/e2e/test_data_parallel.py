"""Runs of several ranks, through the whole service."""

import os

import pytest

from tests.e2e.site import ONCE
from tests.e2e.support import wait_for


def test_one_global_batch_gives_one_result_on_any_number_of_ranks_and_agents(site):
    site.coordinator()
    site.agent("a")
    site.agent("b")
    options = ("cnn-cifar", "--steps", "10", "--global-batch", "63", *ONCE)
    rows = site.rows("run", *options, "--nodes", "1,2", "--ranks-per-node", "1,2")
    assert sorted((row["node_count"], row["ranks"]) for row in rows) == [
        (1, 1),
        (1, 2),
        (2, 2),
        (2, 4),
    ]
    for row in rows:
        assert (row["samples"], row["backend"]) == (630, "gloo" if row["ranks"] > 1 else None)
        assert row["weights_checksum"] == pytest.approx(rows[0]["weights_checksum"], rel=1e-6)
        assert row["train_loss"] == pytest.approx(rows[0]["train_loss"], rel=1e-4)
        slowest = "SELECT max(train_s) AS s FROM ranks WHERE run_id = ?"
        assert site.read(slowest, row["run_id"]) == [{"s": pytest.approx(row["train_s"])}]

    alone, *together = site.rows("compare")
    assert len(together) == 3
    for case in together:
        assert case["baseline_case_id"] == alone["case_id"]
        assert case["scaling_efficiency"] == pytest.approx(case["speedup"] / case["ranks"])
        assert 0 <= case["exposed_communication"] < 1
    assert "scaling" in site.cli("compare").stdout
    if len(os.sched_getaffinity(0)) > 1:
        places = site.read("SELECT cpus FROM ranks WHERE run_id = ?", rows[1]["run_id"])
        assert places[0] != places[1]

    assert "needs 3 agents" in site.cli("run", *options, "--nodes", "3", status=1).stderr


def test_weak_scaling_keeps_each_ranks_batch(site):
    (row,) = site.rows(
        "run", "gan", "--steps", "4", "--batch", "16", "--ranks-per-node", "2", *ONCE
    )
    assert (row["batch_per_rank"], row["global_batch"], row["samples"]) == (16, 32, 128)


def test_collectives_report_bandwidth_as_nccl_tests_does(site):
    sizes = ("--set", "min_bytes=3K", "--set", "max_bytes=48K")
    workloads = ("allreduce", "allgather", "reducescatter", "alltoall", "sendrecv")
    done = site.cli("run", *workloads, "--ranks-per-node", "3", "--steps", "3", *sizes, *ONCE)
    assert done.stdout.count("bus GB/s") == 5
    assert done.stdout.count("On a CPU, Gloo runs an all-reduce instead") == 1
    factors = dict(zip(workloads, (4 / 3, 2 / 3, 4 / 3, 2 / 3, 1), strict=True))
    for run in site.rows("results"):
        rows = site.read("SELECT * FROM metrics WHERE run_id = ? AND rank = 0", run["run_id"])
        metric = {row["name"]: row["value"] for row in rows}
        for size in (3072, 12288, 49152):
            assert metric[f"algbw/{size}"] == pytest.approx(size / metric[f"latency/{size}"])
            factor = factors[run["workload"]]
            assert metric[f"busbw/{size}"] == pytest.approx(factor * metric[f"algbw/{size}"])


def test_a_slowed_rank_is_named(site):
    site.coordinator()
    site.agent("quick")
    slow = site.agent("slow")
    site.submit("cnn-mnist", "--batch", "512", "--steps", "3", "--nodes", "2", *ONCE)
    worker = wait_for(lambda: site.children(slow, "trainbench-worker"), "the worker")[0]
    with site.slowed(worker, running_share=0.15):
        (row,) = site.rows("watch")
    assert "rank 1 on slow is a straggler" in row["warnings"]
    (step,) = site.rows("explain")
    assert step["limit"] == "straggler"
    assert "rank 1 on slow" in step["evidence"]
