"""Every layout of --shard and --tensor-parallel learns what one rank does."""

import os
import signal
import subprocess
import sys

import pytest

from tests.e2e.frameworks import run_all
from tests.e2e.support import ROOT, wait_for
from tests.e2e.test_pytorch_engine import (
    ADAMW,
    LANGUAGE,
    RUN,
    TRANSLATOR,
    error_from_worker,
    error_of,
    spec_of,
)
from tests.e2e.worker import WEIGHTS, lower_text, train

# It has GPT-2's packed projection and plain MLP. Four ranks cannot divide its vocabulary evenly.
PACKED = """
input: {tokens: 8, vocabulary: 41}
layers:
  - embedding: 16
  - positions: learned
  - residual: [layer_norm, {attention: {heads: 4, causal: true}}]
  - residual: [layer_norm, {dense: 20}, gelu_tanh, {dense: 16}]
  - dense: $vocabulary
objective: next_token
optimizer: {sgd: 0.1}
batch: 8
"""
SPLIT = {"accumulate": 3, "recompute": True}
# Each has its model, its options, and its nodes.
LAYOUTS = {
    "zero2": ("language", {"shard": "zero2"} | SPLIT, 1),
    "zero3": ("adamw", {"shard": "zero3"}, 1),
    "zero3 translator": ("translator", {"shard": "zero3"}, 1),
    "hsdp": ("language", {"shard": "hsdp"} | SPLIT, 2),
    "tensor": ("adamw", {"tensor_parallel": 4}, 1),
    "tensor and replicas": ("packed", {"tensor_parallel": 2} | SPLIT, 1),
    "tensor and zero3": ("language", {"tensor_parallel": 2, "shard": "zero3"}, 1),
    "tensor and zero2": ("packed adamw", {"tensor_parallel": 2, "shard": "zero2"}, 1),
}
TINY = ("llama-small", "--set", "layers=1", "--set", "length=8", "--device", "cpu")
TINY += ("--tuning", "stock", "--repeat", 1)


def language(dropout=0):
    settings = f"parameters: {{dropout: {dropout}, words: 40, layers: 2}}"
    return lower_text(settings + LANGUAGE.replace("4, key_heads: 2", "8, key_heads: 4"))


def run_layouts(folder, tuning, names=tuple(LAYOUTS), more=None):
    """Returns the results on four ranks, and how far each layout ends from one worker."""
    models = {"language": language(), "packed": lower_text(PACKED)}
    models |= {"translator": lower_text(TRANSLATOR), "adamw": language() | {"optimizer": ADAMW}}
    models |= {"packed adamw": models["packed"] | {"optimizer": ADAMW}}
    used = {name: LAYOUTS[name] for name in names}
    specs = {
        name: spec_of(models[model], work, nodes=nodes, tuning=tuning)
        for name, (model, work, nodes) in used.items()
    }
    results = run_all(folder / "four", "pytorch", specs | (more or {}), world=4)
    needed = {model for model, *_ in used.values()}
    workers = {model: train(folder, models[model], record=WEIGHTS, **RUN) for model in needed}
    return results, {it: error_from_worker(results[it], workers[used[it][0]]) for it in used}


def metrics_of(result):
    return {metric["name"]: metric.get("value") for metric in result[0]["metric"]}


def test_each_layout_trains_as_one_rank_does(tmp_path):
    low = {"precision": "bf16", "steps": 1}
    more = {f"bf16 {it}": spec_of(language(), {"shard": it}, **low) for it in ("none", "zero3")}
    # The run itself fails unless the ranks drop the same values.
    more["dropout"] = spec_of(language(0.3), {"tensor_parallel": 2}, steps=2)
    lone = language()
    lone["data"]["test_samples"] = 1  # Three ranks then have nothing to test.
    more |= {f"lone {it}": spec_of(lone, {"shard": it}) for it in ("none", "zero3")}
    # `./tasks bench compiled` is tuned.
    results, errors = run_layouts(tmp_path, "stock", more=more)
    wanted = train(tmp_path, lone, **RUN).finished["test_loss"]
    for name in ("lone none", "lone zero3"):
        assert results[name][0]["finished"][0]["test_loss"] == pytest.approx(wanted, rel=1e-4)
    initial = train(tmp_path, language(), record=WEIGHTS, **RUN).tensors("initial")
    events, final = results["bf16 none"]
    errors["bf16"] = error_of(results["bf16 zero3"], initial, *events["finished"], final)
    assert not {layout: error for layout, error in errors.items() if not error < 1e-4}

    weight_bytes = sum(weight.nbytes for weight in final.values())
    assert metrics_of(results["bf16 none"])["state_bytes"] == 2 * weight_bytes
    assert 0.25 <= metrics_of(results["zero3"])["state_bytes"] / (4 * weight_bytes) < 0.3
    assert 0.5 <= metrics_of(results["hsdp"])["state_bytes"] / (2 * weight_bytes) < 0.55
    for layout in LAYOUTS:
        assert 0 < metrics_of(results[layout])["exposed_communication"] < 1, layout


GATHER = """
import torch, torch.distributed._functional_collectives as functional
import trainbench_engines.pytorch_sharding
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
with torch.profiler.profile() as profile:
    print(functional.all_gather_tensor(torch.arange(3), 0, torch.distributed.group.WORLD).tolist())
print(*(event.name for event in profile.events()))
"""


def test_no_gather_on_a_cpu_is_the_one_that_corrupts_gloos_heap():
    variables = os.environ | {"PYTHONPATH": str(ROOT / "agent/python"), "GLOO_SOCKET_IFNAME": "lo"}
    output = subprocess.check_output([sys.executable, "-c", GATHER], env=variables, text=True)
    assert "[0, 1, 2]" in output and "gloo:all_gather" in output and "coalesced" not in output


def test_layouts_across_two_agents_count_each_sample_once(site):
    site.coordinator()
    site.agent("a")
    site.agent("b")
    options = (*TINY, "--steps", 3, "--limit", 16)
    one, sharded = site.rows(
        "run", *options, "--global-batch", 4, "--shard", "zero3", "--nodes", "1,2"
    )
    assert site.rows("compare")[1]["scaling_efficiency"] > 0
    (split,) = site.rows("run", *options, "--batch", 4, "--tensor-parallel", 2, "--nodes", 2)
    columns = ("engine", "shard", "tensor_parallel", "ranks", "batch_per_rank", "samples")
    assert [tuple(row[it] for it in columns) for row in (one, sharded, split)] == [
        ("pytorch", "zero3", 1, 1, 4, 12),
        ("pytorch", "zero3", 1, 2, 2, 12),
        ("pytorch", "none", 2, 2, 4, 12),
    ]
    for row in (sharded, split):
        assert (row["work_hash"], row["sequence_length"]) == (one["work_hash"], 8)
        assert row["weights_checksum"] == pytest.approx(one["weights_checksum"], rel=1e-6)
        for loss in ("train_loss", "test_loss"):
            assert row[loss] == pytest.approx(one[loss], rel=1e-5)
    ranks = site.read("SELECT * FROM ranks WHERE run_id = ?", sharded["run_id"])
    assert [rank["state_bytes"] for rank in ranks] == [
        pytest.approx(8 * one["param_count"], rel=1e-3)
    ] * 2
    assert max(rank["peak_ram_bytes"] for rank in ranks) == sharded["peak_ram_bytes"]
    (again,) = site.rows("run", "--like", split["case_id"], "--dry-run")
    assert (again["tensor-parallel"], again["ranks"], again["global_batch"]) == (2, 2, 4)


def test_a_killed_rank_is_named(site):
    site.coordinator()
    site.agent("a")
    agent = site.agent("b")
    site.submit(*TINY, "--shard", "zero3", "--nodes", 2, "--seconds", 600)
    site.wait_for_rows("SELECT 1 FROM ranks WHERE rank = 1 AND phase = 'warmup'")
    (rank,) = wait_for(lambda: site.children(agent, ""), "the rank")
    os.kill(rank, signal.SIGKILL)
    (row,) = site.rows("watch", status=1)
    assert (row["state"], row["reason"]) == ("failed", "worker_killed")
    assert row["detail"].startswith("rank 1 on b, phase ")


def test_the_estimate_follows_the_layout(site):
    command = ("run", "llama-3.1-8b", "--device", "cuda", "--precision", "bf16", "--dry-run")
    layouts = ("--nodes", "1,2", "--ranks-per-node", 8, "--shard", "none,zero2,zero3,hsdp")
    rows = {(row["shard"], row["nodes"]): row for row in site.rows(*command, *layouts)}
    assert {row["engine"] for row in rows.values()} == {"pytorch"}

    def state(row):
        return sum(row[f"estimated_{it}_bytes"] for it in ("weights", "gradients", "optimizer"))

    whole = 16 * 8_030_261_248
    assert [state(rows["zero3", nodes]) for nodes in (1, 2)] == [whole / 8, whole / 16]
    assert state(rows["hsdp", 2]) == whole / 8
    peaks = [rows[shard, 1]["estimated_peak_bytes"] for shard in ("zero3", "zero2", "none")]
    assert whole / 8 < peaks[0] < peaks[1] < 80e9 < whole < peaks[2]
    (split,) = site.rows(*command, "--ranks-per-node", 8, "--tensor-parallel", 8)
    unsplit = 2 * 128_256 * 4096 + 65 * 4096  # The embedding, the head and the norms.
    assert (state(split), split["global_batch"]) == (16 * unsplit + (whole - 16 * unsplit) / 8, 1)
    unknown = (*command, "--ranks-per-node", "all", "--shard", "zero3")
    assert site.rows(*unknown)[0]["estimated_peak_bytes"] is None
    assert all(it in site.cli(*unknown).stdout for it in ("a node has 8 GPUs", "7.5 GiB"))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fnn --shard zero3 --engine libtorch", "has no --shard; use --engine pytorch"),
        ("fnn --shard zero1", "zero2"),
        ("fnn --shard zero3 --task infer", "only for training"),
        ("fnn --shard zero3 --batch max", "no --batch max; give a number"),
        ("lstm --shard zero3", "recurrent layer"),
        ("gan --shard zero3", "without --shard"),
        ("fnn --tensor-parallel 2 --nodes 2", "this model has none"),
        ("transformer --tensor-parallel 2 --nodes 2", "cross-attention"),
        ("llama-small --tensor-parallel 3 --nodes 3", "the 2 key heads"),
        ("gpt2 --tensor-parallel 2 --nodes 3", "does not divide 3 ranks"),
        ("gpt2 --tensor-parallel 2 --nodes 2 --shard hsdp", "1 rank of a node"),
        ("gpt2 --tensor-parallel 2 --ranks-per-node all --device cpu", "does not divide 1 rank"),
    ],
)
def test_what_cannot_be_laid_out_is_refused(site, command, cause):
    assert cause in site.cli("run", *command.split(), "--dry-run", status=2).stderr
