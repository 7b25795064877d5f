"""Accepting nodes against a contract."""

import pytest

from tests.e2e.fleet import Fleet
from tests.e2e.test_check import check
from tests.e2e.test_report import opened

# A paced GPU multiplies at 200 GFLOP/s, and trains fnn at 160,000 samples/s with this batch.
CONTRACT = """
gpus: 2
memory_size: 1G
gpu_memory_size: 10G
versions: {libtorch: "2.10", driver: ">= 100"}
cuda: {matmul: {fp32: 190G, bf16: 380G}}
link: 500M
spread: 5%
workloads:
  - {workload: fnn, batch: 64, ranks_per_node: all, samples_per_s: 300K, scaling_efficiency: 90%}
  - {workload: fnn, batch: 64, nodes: 2, scaling_efficiency: 90%}
"""
ON_ALL_GPUS = "fnn --ranks-per-node all --batch 64"


def test_each_node_is_held_to_each_clause(site):
    fleet = Fleet(site)
    good = {"noise": 0.002, "by_precision": {"bf16": 2}}
    for name in ("a", "b"):
        fleet.add(name, nvml="gpus=2", **good)
    (site.folder / "contract.yaml").write_text(CONTRACT)
    rows = site.rows("check", "--expect", "contract.yaml")
    figures = {row["test"]: row["value"] for row in rows if row["clause"] and "a" in row["node"]}
    assert figures["matmul bf16"] == pytest.approx(400, rel=0.01)
    assert figures[ON_ALL_GPUS] == pytest.approx(320_000, rel=0.01)
    assert figures[f"scaling of {ON_ALL_GPUS}"] == pytest.approx(100, rel=0.01)
    assert figures["scaling of fnn --nodes 2 --batch 64"] == pytest.approx(100, rel=0.01)

    # Each is a few percent short, which only a hard floor minds.
    short = {"by_precision": {"bf16": 1.86}, "by_workload": {"memory": 0.93}}
    fleet.pace("b", noise=0.002, **short)
    (site.folder / "contract.yaml").write_text(
        CONTRACT.replace('"2.10"', '"2.1"').split("workloads")[0]
    )
    odd, _ = check(site, "--expect", "contract.yaml", "-o", "acceptance.html", "--link-rounds", "1")
    assert odd == {
        *((node, "libtorch version", "failed") for node in "ab"),
        *(("b", test, "slow") for test in ("matmul bf16", "spread of matmul bf16")),
        ("b", "spread of memory", "slow"),
    }
    serials = site.sql("SELECT DISTINCT serial FROM health WHERE test = 'matmul bf16'")
    with opened(site.folder / "acceptance.html") as page:
        text = page.locator("body").text_content()
        assert "matmul bf16, cuda: at least 380 GFLOP/s; 2 of 4 pass" in text
        assert len(serials) == 4 and all(row["serial"] in text for row in serials)


def test_an_expected_figure_that_was_not_measured_is_untested(site):
    fleet = Fleet(site)
    fleet.add("a")
    contract = "{link: 100M, cuda: {matmul: 50T}, workloads: [{workload: fnn, tokens_per_s: 1}]}"
    (site.folder / "expected.yaml").write_text(contract)
    odd, _ = check(site, "--expect", "expected.yaml")
    assert odd == {("a", test, "untested") for test in ("matmul", "allreduce", "fnn in tokens/s")}


@pytest.mark.parametrize("reason", ["bad_data", "device_unused"])
def test_a_mistake_in_the_contract_makes_no_node_bad(site, reason):
    Fleet(site).add("a", fail="gan", failure={"reason": reason})
    workloads = "[{workload: fnn, samples_per_s: 1}, {workload: gan, samples_per_s: 1}]"
    (site.folder / "c.yaml").write_text(f"- workloads: {workloads}\n- {{hardware: H100, gpus: 8}}")
    done = site.cli("check", "--expect", "c.yaml", "--seconds", "0.3", status=1)
    assert "untested: a" in done.stdout and "--expect entry for hardware H100" in done.stdout
    rows = site.sql("SELECT test, verdict FROM health WHERE clause NOTNULL ORDER BY test")
    assert [tuple(row.values()) for row in rows] == [("fnn", "ok"), ("gan", "untested")]
    assert site.sql("SELECT length FROM cases WHERE workload = 'gan'") == [{"length": "0.3 s"}]


def test_an_entry_that_fits_no_node_fails_unless_its_nodes_were_left_out(site):
    fleet = Fleet(site)
    fleet.add("a")
    (site.folder / "c.yaml").write_text("- cpu: {matmul: 1M}\n- {hardware: H100, gpus: 1}")
    command = ("check", "--expect", "c.yaml", "--nodelist", "a")
    said = site.cli(*command, status=1).stdout
    assert "The contract is not met" in said and "healthy" not in said
    assert "<error" in site.cli(*command, "--format", "junit", status=1).stdout
    unmet = "no checked node matches the --expect entry for hardware H100"
    site.cli("report", "-o", "report.html")
    assert unmet in (site.folder / "report.html").read_text()
    assert unmet in site.cli("health").stdout
    gauge = 'trainbench_contract_entry_unmet{entry="hardware H100"} 1\n'
    assert site.cli("health", "--format", "prometheus").stdout.count(gauge) == 1
    fleet.add("b", nvml="gpus=1")
    assert unmet in site.cli(*command).stderr
    assert unmet not in site.cli("health").stdout


def test_units_may_be_written_as_a_tender_has_them(site):
    (site.folder / "c.yaml").write_text(
        "{memory_size: 1 GiB, gpu_memory_size: 80GB, versions: {driver: ≥ 550},"
        " cuda: {matmul: 50 TFLOP/s}, link: 2.5 GB/s}"
    )
    clauses = {row["clause"] for row in site.rows("check", "--expect", "c.yaml", "--dry-run")}
    floors = ("1.074 GB", "80 GB", "50,000 GFLOP/s", "2.5 GB/s")
    assert clauses == {None, ">= 550", *(f"at least {floor}" for floor in floors)}


def test_a_healthy_fleet_gives_a_contract_that_it_meets_and_a_slower_one_does_not(site):
    fleet = Fleet(site)
    fleet.add("a", nvml="gpus=1")
    assert "not all nodes" in site.cli("check", "--write-expect", "made.yaml", status=1).stderr
    fleet.add("b", nvml="gpus=1")
    site.cli("check", "--write-expect", "made.yaml")
    assert "exists" in site.cli("check", "--write-expect", "made.yaml", status=2).stderr
    fleet.pace("b", speed=0.8)
    odd, last = check(site, "--expect", "made.yaml", "--suspect", "50%")
    assert odd == {("b", test, "slow") for test in ("matmul", "memory", "transfer")}
    assert last == "--exclude=b"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gpu: 4", "gpus"),
        ("[]", "expects nothing"),
        ("cuda: {matmul: 48}", "48T"),
        ("cuda: {matmul: {bf61: 4T}}", "bf16"),
        ("hardware: H100\nlink: fast", "line 2"),
        ("hardware: H100", "expects nothing"),
        ("memory_size: 512", "512G"),
        ("link: 200Gb/s", "bits"),
        ("spread: 5", "5%"),
        ("versions: {driver: '< 600'}", ">= 550"),
        ("workloads: [{workload: fnn}]", "no floor"),
        ("workloads: [{workload: fnn, sample_per_s: 3}]", "samples_per_s"),
        ("workloads: [{workload: fnn, batch: [1, 2], samples_per_s: 3}]", "one setting"),
        ("workloads: [{workload: fnn, scaling_efficiency: 90%}]", "one rank"),
        ("workloads: [{workload: matmul, samples_per_s: 3}]", "cpu or cuda"),
    ],
)
def test_a_wrong_contract_is_refused(site, text, words):
    (site.folder / "expected.yaml").write_text(text)
    assert words in site.cli("check", "--expect", "expected.yaml", status=2).stderr


def test_a_lower_floor_is_not_reported_as_a_recovery(site):
    fleet = Fleet(site)
    for name in ("a", "b"):
        fleet.add(name, nvml="gpus=1")
    for floor, status in (("900G", 1), ("100G", 0)):
        (site.folder / "c.yaml").write_text(f"cuda: {{matmul: {floor}}}")
        site.cli("check", "--expect", "c.yaml", "--link-rounds", "0", status=status)
    said = site.cli("health").stdout
    assert "passes, but without its earlier clause (at least 900 GFLOP/s)" in said
    site.cli("report", "-o", "report.html")
    with opened(site.folder / "report.html") as page:
        chapter = page.locator(
            "section", has=page.get_by_role("heading", name="Contract", exact=True)
        )
        text = chapter.text_content()
        assert "at least 100 GFLOP/s; 2 of 2 pass" in text and "peers" not in text
