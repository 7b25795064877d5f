"""`plan`, with real probes on a CPU, and with paced ones on simulated GPUs and on Slurm."""

import re
import shlex

import pytest

from tests.e2e.cluster import own_cluster
from tests.e2e.fleet import Fleet
from tests.e2e.support import FAKE_NVML
from tests.e2e.test_report import NASTY, opened, write_report

DEEP = """
input: {tokens: 32, vocabulary: 512, samples: 64}
layers:
  - embedding: 256
  - repeat:
      times: 8
      layers:
        - residual: [rms_norm, {grouped_attention: {heads: 4}}]
        - residual: [rms_norm, {gated_mlp: 1024}]
  - dense: $vocabulary
optimizer: {adamw: {lr: 0.001}}
batch: 2
"""
PACED = ("llama-small", "--set", "layers=32", "--engine", "libtorch")


def runs(site):
    return site.sql("SELECT count(*) AS n FROM results")[0]["n"]


def test_it_times_a_few_layers_verifies_and_reuses(site):
    (site.folder / "models").mkdir()
    (site.folder / "models/deep.yaml").write_text(DEEP)
    plan = ("plan", "models/deep.yaml", "--device", "cpu", "--ranks-per-node", 2)
    plan += ("--shard", "zero3", "--steps", 2, "--repeat", 1, "--tokens", "1M")
    (row,) = site.rows(*plan, "--verify")
    assert (row["engine"], row["tuning"], row["nodes"], row["batch"]) == ("pytorch", "stock", 1, 2)
    assert (row["extrapolated"], row["predicted"]) == ("8 layers from 1 and 2", 1)
    one, two, whole = site.rows("results")
    assert whole["param_count"] == one["param_count"] + 7 * (
        two["param_count"] - one["param_count"]
    )
    first, second = (4 / run["samples_per_s"] for run in (one, two))
    assert row["step_s"] == pytest.approx(max(second, first + 7 * (second - first)))
    assert row["time_s"] == pytest.approx(1e6 / row["tokens_per_s"])
    assert row["step_error"] == pytest.approx(whole["tokens_per_s"] / row["tokens_per_s"] - 1)
    assert row["peak_bytes"] == pytest.approx(whole["peak_ram_bytes"], rel=0.15)
    (check,) = site.rows(*shlex.split(row["check"])[1:], "--dry-run")
    assert (check["shard"], check["global_batch"]) == ("zero3", 4)

    text = site.cli(*plan).stdout
    assert runs(site) == 3
    assert text.startswith("Predicted, not measured: deep.yaml for 1,000,000 tokens")
    assert re.search(r"#SBATCH --time=\S+\n\nCheck it with: trainbench run models/deep.yaml", text)
    # The verifying run is a result, and the probes are none.
    (advice,) = site.rows("recommend", "deep.yaml", "--all", "--tokens", "1M")
    assert advice["case_id"] == whole["case_id"]
    assert site.rows(*plan, "--dry-run")[0]["place"] == 1
    assert site.rows(*plan, "--dry-run", env={"GLOO_ANYTHING": "1"})[0]["place"] is None


def test_eight_large_gpus_must_shard_llama_8b(site):
    fleet = Fleet(site)
    fleet.add("a", nvml="gpus=8", layers=32, options=("--allow-python", fleet.worker))
    plan = ("plan", "llama-3.1-8b", "--python", fleet.worker, "--shard", "none,zero3")
    rows = site.rows(*plan, "--precision", "bf16", "--tokens", "15B", "--repeat", 1)
    assert [(row["shard"], row["fits"], row["place"]) for row in rows] == [
        ("zero3", 1, 1),
        ("none", 0, None),
        ("none", 0, None),
    ]
    assert rows[0]["ranks_per_node"] == 8 and 16e9 < rows[0]["peak_bytes"] < 80e9
    assert [row["recompute"] for row in rows[1:]] == ["off", "on"]
    assert rows[1]["peak_bytes"] > 128e9 and "does not fit" in rows[1]["why_not"]
    assert {row["shard"] for row in site.rows("results")} == {"zero3"}


def test_plans_are_stored_drawn_and_exported_apart_from_results(site):
    fleet = Fleet(site)
    for name in "ab":
        fleet.add(name, layers=32)
    plan = ("plan", *PACED, "--nodes", "1,2,4", "--samples", "1M", "--name", NASTY)
    rows = site.rows(*plan)
    assert {row["nodes"]: bool(row["check"]) for row in rows} == {1: True, 2: True, 4: False}
    assert {row["workload"] for row in site.rows("compare")} == {"llama-small", "allreduce"}
    with opened(write_report(site)) as page:
        assert page.title().startswith(NASTY)
        text = page.inner_text("body")
        assert "The plan for llama-small for 1,000,000 samples" in text
        assert "predicted speed by nodes" in text and "predicted memory" in text
    assert (
        "to plan again, run: trainbench plan" in site.cli("run", "--like", NASTY, status=2).stderr
    )
    refusal = site.cli("recommend", "llama-small", "--samples", 9, status=2).stderr
    assert "no workload named 'llama-small' has a steady" in refusal

    assert not any("--like" in (step["next"] or "") for step in site.rows("explain"))

    site.cli("export", "plans.db")
    other = ("--home", site.folder / "other")
    site.cli("import", "plans.db", *other)
    stored = site.rows("sql", "SELECT nodes, step_s FROM predictions", *other)
    assert stored == [{"nodes": it["nodes"], "step_s": pytest.approx(it["step_s"])} for it in rows]

    # A probe that --like has changed serves no plan, and --fresh takes none.
    site.cli("run", "--like", "probes of a plan", "--seconds", 9, "--repeat", 1)
    assert site.rows(*plan) == rows
    before = runs(site)
    assert site.rows(*plan, "--fresh") != rows
    assert runs(site) == before + 6


def test_a_probe_that_fails_gives_no_prediction(site):
    Fleet(site).add("a", fail="llama-small")
    (row,) = site.rows("plan", *PACED, status=1)
    assert (row["place"], row["tokens_per_s"], row["sbatch"]) == (None, None, None)
    assert "it broke" in row["why_not"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("fnn", "--tokens", "1M"), "reads no tokens"),
        (("matmul",), "is no model"),
        (("gpt2", "--set", "layers=8,16"), "give one value for --set layers"),
        (("gpt2", "--deadline", "1h"), "needs the job's size"),
        (("gpt2", "--shard", "fsdp"), "did you mean 'zero3'"),
        (("gpt2", "--tensor-parallel", 5, "--ranks-per-node", 5), "does not divide"),
    ],
)
def test_bad_questions_are_refused_before_anything_runs(site, arguments, words):
    assert words in site.cli("plan", *arguments, "--device", "cpu", status=2).stderr
    assert not site.home.exists()


@pytest.mark.xdist_group("slurm")
def test_on_slurm_it_takes_two_nodes_at_most_and_prints_lines_that_sbatch_accepts(tmp_path):
    nodes = [f"NodeName=n{number} CPUs=1" for number in (1, 2, 3)]
    nodes += ["NodeName=g1 Gres=gpu:a100:2", "PartitionName=gpu Nodes=g1"]
    with own_cluster(tmp_path, *nodes, "PartitionName=cpu Nodes=n[1-3] Default=YES") as site:
        site.pace(layers=32, cuda=True, finished={"peak_ram_bytes": 1 << 29})
        plan = ("plan", *PACED, "--samples", 1000, "--repeat", 1)
        rows = site.rows(*plan, "--slurm", "cpu", "--nodes", "3,4")
        assert site.sql("SELECT nodes FROM jobs") == [{"nodes": 2}]
        (three,) = (row for row in rows if row["sbatch"])
        options = three["sbatch"].replace("#SBATCH", "").split()
        assert {"--nodes=3", "--partition=cpu"} <= set(options)
        site.slurm("sbatch", "--test-only", *options, "--wrap=true")
        assert site.requests(*shlex.split(three["check"])[1:])[0]["nodes"] == "3"

        site.env |= {"TRAINBENCH_NVML": str(FAKE_NVML), "FAKE_NVML": "gpus=2"}
        (row,) = site.rows(*plan, "--slurm", "gpu")
        assert (row["device"], row["ranks_per_node"]) == ("cuda", 2)
        assert row["room_bytes"] > 70e9 and "--gpus-per-node=a100:2" in row["sbatch"]
        before = runs(site)
        assert site.rows(*plan, "--slurm", "gpu") == [row]
        assert (runs(site), site.queue()) == (before, [])
