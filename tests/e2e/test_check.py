"""Finding slow and wrong nodes."""

import json

import pytest

from tests.e2e.fleet import Fleet


def check(site, *arguments, status=1):
    """The verdicts that are not ok, and the last line."""
    done = site.cli("check", *arguments, "--format", "json", status=status)
    rows = json.loads(done.stdout)
    assert any(row["verdict"] == "ok" for row in rows)
    odd = {(row["node"], row["test"], row["verdict"]) for row in rows if row["verdict"] != "ok"}
    return odd, done.stderr.splitlines()[-1]


def test_a_slow_node_a_wrong_one_and_a_slow_link_are_named(site):
    fleet = Fleet(site)
    paces = {"n2": {"speed": 0.7}, "n3": {"checksum": 8000.1}, "n5": {"speed": 0.88}}
    for name in ("n1", "n2", "n3", "n4", "n5", "n6"):
        fleet.add(name, noise=0.002, **paces.get(name, {}))
    odd, last = check(site)
    assert odd == {
        *(("n2", test, "slow") for test in ("matmul", "memory")),
        *(("n5", test, "cleared") for test in ("matmul", "memory")),
        ("n3", "arithmetic", "wrong"),
    }
    assert last == "--exclude=n[2-3]"

    fleet.pace("n1", link=0.5)
    leaver = fleet.add("n9")
    leaver.terminate()
    site.wait_for_rows("SELECT 1 FROM nodes WHERE node = 'n9' AND state = 'left'")
    odd, last = check(site, "--nodelist", "n1,n4,n6,n9")
    assert odd == {
        ("n1+n4", "allreduce", "slow"),
        ("n1+n6", "allreduce", "slow"),
        ("n9", "all", "untested"),
    }
    assert last == "--exclude=n[1,9]"

    # Neither becomes healthy by being checked alone, and the other end of a slow link is not held.
    assert check(site, "--nodelist", "n1")[0] == {("n1", "allreduce", "untested")}
    assert check(site, "--nodelist", "n3")[0] == {("n3", "arithmetic", "wrong")}
    check(site, "--nodelist", "n4", status=0)
    assert "probes do not count" in site.cli("recommend", "fnn", "--epochs", 1, status=2).stderr


def test_a_mistyped_name_is_refused_and_gets_no_verdict(site):
    Fleet(site).add("node1")
    refusal = site.cli("check", "--nodelist", "node1,nodel", status=2).stderr
    assert "unknown agent 'nodel'" in refusal and "node1" in refusal
    assert site.sql("SELECT node FROM node_health") == []


def test_a_lone_node_is_held_to_its_history_and_to_expectations(site):
    fleet = Fleet(site)
    fleet.add("gpu1", nvml="gpus=2")
    assert check(site) == ({("gpu1", "all", "inconclusive")}, "--exclude=")
    assert check(site, status=0) == (set(), "All nodes are healthy.")
    tested = {(row["test"], row["device_uuid"]) for row in site.rows("check", "--duration", "1m")}
    assert sum(test == "transfer" for test, _ in tested) == 2

    expected = site.folder / "expected.yaml"
    expected.write_text(
        "- {hardware: h100, gpus: 4, cuda: {matmul: 400G, memory: 150G}}\n"
        "- {hardware: a100, gpus: 8, cuda: {transfer: 9T}}\n"
    )
    odd, _ = check(site, "--expect", expected)
    assert odd == {("gpu1", "inventory", "failed"), ("gpu1", "matmul", "slow")}

    fleet.pace("gpu1", speed=0.7, fail="transfer")
    odd, _ = check(site)
    assert {verdict for _, _, verdict in odd} == {"slow", "failed"}
    again = [row for row in site.rows("check", status=1) if row["verdict"] == "slow"]
    assert "its own history" in again[0]["detail"]
    assert again[0]["value"] == pytest.approx(0.7 * again[0]["usual"], rel=0.05)


def test_a_peer_that_was_slow_before_or_is_new_clears_no_node(site):
    fleet = Fleet(site)
    fleet.add("n1")
    fleet.add("n2", speed=0.25)
    # To be faster than a sick node proves nothing, but is no reason to avoid a node.
    odd, last = check(site)
    assert ("n1", "all", "inconclusive") in odd and last == "--exclude=n2"
    assert {verdict for _, _, verdict in check(site, "--nodelist", "n2")[0]} == {"slow"}
    fleet.pace("n1", speed=0.25)
    fleet.add("n3", speed=0.25)
    rows = [row for row in site.rows("check", status=1) if row["test"] == "matmul"]
    assert [(row["verdict"], row["detail"].split(" as fast as ")[1]) for row in rows] == [
        ("slow", "its own history"),
        ("slow", "its kind's history"),
        ("slow", "its kind's history"),
    ]


def test_a_noisy_node_runs_again_and_passes_only_if_its_interval_can_tell(site):
    Fleet(site).add("a", noise=0.6)
    (site.folder / "floor.yaml").write_text("cpu: {matmul: 20G}")
    rows = site.rows("check", "--expect", "floor.yaml", status=1)
    (row,) = (row for row in rows if row["test"] == "matmul")
    assert row["verdict"] == "inconclusive" and row["value_low"] <= 20 <= row["value_high"]
    assert "in 40 more runs" in row["detail"]


def test_a_deliberate_slowdown_can_be_forgotten(site):
    fleet = Fleet(site)
    fleet.add("a")
    site.cli("check", *site.low_floor())
    fleet.pace("a", speed=0.5)
    assert check(site, *site.low_floor())[1] == "--exclude=a"
    site.cli("check", *site.low_floor(), "--since", "0.001s")


def test_a_gpu_that_reports_a_fault_makes_its_node_bad(site):
    fleet = Fleet(site)
    fleet.add("a", nvml="gpus=2")
    fleet.add("b", nvml="gpus=2 ecc_uncorrected.1=1")
    rows = site.rows("check", status=1)
    (fault,) = (row for row in rows if row["verdict"] != "ok")
    assert (fault["node"], fault["test"], fault["serial"][-3:]) == ("b", "ecc", "001")
    assert {"memtest", "pcie", "xid"} <= {row["test"] for row in rows if row["node"] == "a"}


def test_no_node_passes_for_lack_of_a_test_or_of_its_like(site):
    fleet = Fleet(site, "--lease", "10")
    leaver = fleet.add("gone", hold=True)
    fleet.add("whole", nvml="gpus=2")
    fleet.add("short", nvml="gpus=1", speed=0.5)
    expected = site.folder / "expected.yaml"
    expected.write_text("{hardware: 2 x NVIDIA, gpus: 2}")
    checking = site.start("trainbench", "check", "--expect", expected)
    site.wait_for_rows("SELECT * FROM ranks WHERE node = 'gone' AND phase = 'measure'")
    leaver.terminate()
    assert checking.wait(300) == 1
    text = checking.log.read_text()
    assert text.splitlines()[-4:] == [
        "bad: short",
        "untested: gone",
        "inconclusive: whole",
        "--exclude=gone,short",
    ]
    assert "no entry of --expect fits" in text


def test_real_workers_pass_the_suite_but_for_a_rate_that_no_processor_has(site):
    site.coordinator()
    site.agent("a")
    site.agent("b")
    (site.folder / "expected.yaml").write_text("cpu: {matmul: 1G, memory: 100000T}")
    # Other tests share the cores, so only a huge gap counts. `./tasks bench check` slows a node.
    options = ("--seconds", "0.05", "--suspect", "99%", "--expect", "expected.yaml")
    rows = site.rows("check", *options, status=1)
    assert {row["test"] for row in rows} >= {"matmul", "memory", "arithmetic", "allreduce"}
    odd = {(row["node"], row["test"], row["verdict"]) for row in rows if row["verdict"] != "ok"}
    assert odd == {("a", "memory", "slow"), ("b", "memory", "slow")}
