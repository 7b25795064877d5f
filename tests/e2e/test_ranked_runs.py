"""Which runs and windows count: not unsteady ones, nor those of other modules or of a warm-up."""

import json
from statistics import geometric_mean

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.site import ONCE

UNSTEADY = {"finished": {"outcome": "unsteady", "outcome_detail": "its rate fell by 30 %"}}


def modules(digit):
    return {"started": {"modules_hash": digit * 64}}


def test_tokens_of_all_ranks_and_measured_sizes_are_stored_and_exported(site):
    sizes = {"tokens": 100 * 8 * 32, "param_count": 7, "flops_per_sample": 9}
    Fleet(site).add("a", finished=sizes, **modules("a"))
    (run,) = site.rows("run", "fnn", *ONCE, "--batch", "8", "--ranks-per-node", "2")
    assert (run["sequence_length"], run["param_count"], run["flops_per_sample"]) == (32, 7, 9)
    assert run["tokens_per_s"] == pytest.approx(32 * run["samples_per_s"])
    site.cli("export", "copy.db")
    site.cli("import", "copy.db", "--site", "far", "--home", "other")
    (case,) = site.rows("compare", "--home", "other")
    assert case["tokens_per_s"] == pytest.approx(run["tokens_per_s"])
    assert (case["work_hash"], case["modules_hash"]) == (run["work_hash"], "a" * 64)


def test_a_return_to_warm_up_discards_what_was_measured(site):
    fleet = Fleet(site)
    fleet.add("a", hold=True, restarts=True)
    site.submit("fnn", *ONCE)
    measuring = "SELECT elapsed_s FROM telemetry WHERE phase = 'measure'"
    (first, *_) = site.wait_for_rows(measuring)
    fleet.pace("a", restarts=True)
    site.cli("watch")
    assert [row["steps"] for row in site.read("SELECT steps FROM windows")] == [25] * 4
    phase = site.read("SELECT phase FROM telemetry WHERE elapsed_s = ?", first["elapsed_s"])
    assert phase == [{"phase": "warmup"}]


def test_modules_are_part_of_the_work(site):
    fleet = Fleet(site)
    fleet.add("a")
    hashes = []
    for plan in ({}, modules("a"), modules("b"), modules("a")):
        fleet.pace("a", **plan)
        hashes += [run["work_hash"] for run in site.rows("run", "fnn", *ONCE)]
    assert len(set(hashes)) == 3 and hashes[1] == hashes[3]
    baselines = [case["baseline_case_id"] for case in site.rows("compare", "--all")]
    assert len(set(baselines)) == 3 and baselines[1] == baselines[3]
    done = site.cli("compare", "--all")
    assert "ranked apart" in done.stderr and "modules aaaaaaaa" in done.stdout


def test_modules_that_differ_between_runs_or_ranks_fail(site):
    fleet = Fleet(site)
    fleet.add("a", **modules("a"), by_run={1: modules("b")})
    good, edited = site.rows("run", "fnn", "--repeat", "3", status=1)
    assert (good["state"], edited["reason"]) == ("succeeded", "mismatch")
    assert "not those of the case's first run" in edited["detail"]
    assert site.rows("compare")[0]["work_hash"] == good["work_hash"] != edited["work_hash"]

    fleet.pace("a", by_rank={1: modules("b")})
    (run,) = site.rows("run", "fnn", *ONCE, "--ranks-per-node", "2", status=1)
    assert run["reason"] == "mismatch" and "differ between rank" in run["detail"]


def test_a_run_that_never_started_has_the_work_of_the_others(site):
    Fleet(site).add("a", **modules("a"), by_run={0: {"fail": "fnn"}})
    failed, good = site.rows("run", "fnn", *ONCE, "--batch", "8,16", status=1)
    assert (failed["state"], failed["work_hash"]) == ("failed", good["work_hash"])
    assert {case["work_hash"] for case in site.rows("compare")} == {good["work_hash"]}


def test_an_unsteady_run_stays_out_of_its_cases_rate(site):
    Fleet(site).add("a", by_run={1: {"speed": 0.1, **UNSTEADY}})
    first, unsteady, last = site.rows("run", "fnn", "--repeat", "3")
    assert (unsteady["state"], unsteady["reason"]) == ("succeeded", "unsteady")
    (case,) = site.rows("compare")
    assert (case["runs"], case["unsteady_runs"]) == (2, 1)
    steady = geometric_mean(run["samples_per_s"] for run in (first, last))
    assert case["samples_per_s"] == pytest.approx(steady)
    assert "c1 was unsteady in 1 of 3 runs" in site.cli("compare").stderr


def test_nothing_rests_on_a_case_that_is_never_steady(site):
    fleet = Fleet(site)
    fleet.add("a", noise=0.002, by_run={run: {"speed": 9, **UNSTEADY} for run in (1, 2, 5)})
    options = ("fnn", "--tuning", "stock,tuned", "--repeat", "auto")
    done = site.cli("run", *options, "--name", "before")
    assert "c2 is unsteady, and not ranked: its rate fell by 30 %" in done.stderr
    stock, tuned = site.rows("compare")
    assert (stock["runs"], tuned["runs"], tuned["unsteady_runs"]) == (10, 0, 3)
    assert [tuned[name] for name in ("samples_per_s", "speedup", "verdict")] == [None] * 3
    for command in (("recommend", "--epochs", "1"), ("explain",)):
        assert [row["case_id"] for row in site.rows(*command)] == [stock["case_id"]]

    fleet.pace("a", noise=0.002)
    site.cli("run", *options, "--name", "after")
    for sides in (("before", "after"), ("after", "before")):
        rows = site.rows("compare", *sides, "--fail-if-slower", "20%", status=1)
        assert [row["verdict"] for row in rows] == ["pass", "inconclusive"]


def test_an_unsteady_node_has_no_health_verdict_and_gives_no_ceiling(site):
    fleet = Fleet(site)
    fleet.add("a", **UNSTEADY)
    done = site.cli("check", "--format", "json", status=1)
    assert {row["verdict"] for row in json.loads(done.stdout)} == {"untested"}
    site.cli("run", "matmul", *ONCE)
    fleet.pace("a")
    site.cli("run", "fnn", *ONCE)
    assert site.rows("explain")[0]["peak_flops_per_s"] is None
