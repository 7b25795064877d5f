"""The options of `run`, through the whole service."""

import json

import pytest

from tests.e2e.site import ONCE, QUICK
from tests.e2e.support import FAKE_NVML, require_fashion_mnist, shared_data

TINY_MODEL = """
input: [1, 28, 28]
layers:
  - flatten
  - dense: 16
  - relu
  - dense: $classes
objective: classify
optimizer: {sgd: {lr: 0.01}}
batch: 32
"""


def with_memory(site, kibibytes):
    """Makes the local agent see a node with so much memory."""
    proc = site.folder / "root" / "proc"
    proc.mkdir(parents=True)
    (proc / "meminfo").write_text(f"MemTotal: {kibibytes} kB\n")
    site.env["TRAINBENCH_SYSTEM_ROOT"] = str(proc.parent)


def test_a_folder_of_photographs_is_fitted(site):
    beans = shared_data() / "beans"
    (row,) = site.rows("run", "cnn-224", "--data", beans, "--epochs", "40", *ONCE)
    assert (row["samples"], row["param_count"], row["train_accuracy"]) == (1200, 2792739, 1)


def test_an_accuracy_is_reached_or_is_an_outcome(site):
    require_fashion_mnist()
    data = ("cnn-mnist", "--data", "fashion-mnist", *ONCE)
    site.cli("run", *data, "--until-accuracy", "0.88", "--epochs", "5")
    (reached,) = site.rows("compare")
    assert reached["test_accuracy"] >= 0.88
    assert reached["time_to_accuracy"] == pytest.approx(reached["train_s"])

    done = site.cli("run", *data, "--until-accuracy", "0.99", "--epochs", "1", "--limit", "500")
    assert "not reached" in done.stdout
    (missed,) = site.rows("compare")
    assert (missed["state"], missed["reason"]) == ("succeeded", "accuracy_not_reached")
    assert missed["time_to_accuracy"] is None


def test_the_small_transformer_reaches_its_floor_and_no_lower(site):
    (row,) = site.rows("run", "transformer-small", "--steps", "300", *ONCE)
    assert 0.38 <= row["test_loss"] <= 0.45


def test_inference_has_latencies_and_is_not_ranked_with_training(site):
    train, infer = site.rows("run", *QUICK, "--task", "train,infer")
    assert train["flops_per_sample"] == 3 * infer["flops_per_sample"]
    train, infer = site.rows("compare")
    assert train["verdict"] == infer["verdict"] == "baseline"
    assert 0 < infer["latency_p50"] <= infer["latency_p99"]


def test_a_users_model_runs_and_a_wrong_one_is_refused(site):
    file = site.folder / "my-model.yaml"
    file.write_text(TINY_MODEL)
    (row,) = site.rows("run", file, "--steps", "2", *ONCE)
    assert (row["workload"], row["param_count"]) == ("my-model.yaml", 785 * 16 + 17 * 10)

    file.write_text(TINY_MODEL.replace("- relu", "- conv: {filters: 4, kernel: 3}"))
    refusal = site.cli("run", file, status=2).stderr
    for words in ("my-model.yaml, line 6", "conv", "[16]"):
        assert words in refusal


def test_a_sweep_goes_on_past_out_of_memory(site):
    with_memory(site, 1_000_000)
    sweep = ("paradnn-fc", "--steps", "1", "--set", "layers=8", "--batch", "64", *ONCE)
    big, small = site.rows("run", *sweep, "--set", "nodes=8192,32")
    assert (big["state"], big["reason"], small["state"]) == ("failed", "out_of_memory", "succeeded")
    assert json.loads(small["settings"]) == {"layers": "8", "nodes": "32"}
    assert "memory" in site.cli("run", *sweep, "--set", "nodes=8192", status=1).stderr


def test_the_largest_batch_is_found_once_and_kept(site):
    with_memory(site, 700_000)
    options = ("cnn-cifar", "--steps", "1", *ONCE[:-2])
    first, second = site.rows("run", *options, "--batch", "max", "--repeat", "2")
    assert 64 < first["global_batch"] == second["global_batch"] == first["samples"]
    beyond = str(int(first["global_batch"] * 1.2))
    (row,) = site.rows("run", *options, "--batch", beyond, status=1)
    assert row["reason"] == "out_of_memory"


def test_a_gpu_that_cannot_be_used_is_reported(site):
    site.env["TRAINBENCH_NVML"] = str(FAKE_NVML)
    site.env["CUDA_VISIBLE_DEVICES"] = "GPU-00000000-0000-0000-0000-000000000000"
    done = site.cli("run", "fnn", "--steps", "2", "--repeat", "1")
    assert "its GPU cannot be used" in done.stderr
    (row,) = site.rows("results")
    assert (row["device"], "1 x NVIDIA H100" in row["hardware"]) == ("cpu", True)
