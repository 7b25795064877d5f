"""One worker on its own: its protocol, its data and its ways to run."""

import json
import signal
import subprocess

import numpy as np
import pytest

from tests.e2e.support import ROOT, gpu_count, wait_for
from tests.e2e.worker import (
    DEVICES,
    SGD,
    WEIGHTS,
    WORKER,
    Rank,
    lower_text,
    make_spec,
    prepared_data,
    random_images,
    run_specs,
    small,
    train,
    with_tensors,
)

pytestmark = pytest.mark.worker_only


def describe():
    return subprocess.run([WORKER, "--describe"], capture_output=True, text=True, check=True).stdout


def test_describe_says_why_cuda_is_missing():
    info = json.loads(describe())
    assert "libtorch" in info["engines"]
    assert "cpu" in info["devices"]
    assert ("cuda" in info["devices"]) != bool(info["cuda_problem"])
    assert gpu_count() > 0 or "cuda" not in info["devices"]


def test_specs_and_events_are_the_protocols_messages(tmp_path):
    from google.protobuf import descriptor_pb2, json_format, message_factory

    compiled = tmp_path / "events.pb"
    command = ["protoc", "--include_imports", "-o", compiled, "trainbench/v1/events.proto"]
    subprocess.run(command, cwd=ROOT / "proto", check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    messages = message_factory.GetMessages(files)

    def parse(name, text):
        return json_format.Parse(text, messages[f"trainbench.v1.{name}"]())

    def as_the_agent_writes(spec):
        message = parse("WorkerSpec", json.dumps(spec))
        return json_format.MessageToDict(message, preserving_proto_field_name=True)

    parse("WorkerInfo", describe())
    data = prepared_data(tmp_path, random_images(70), random_images(10))
    specs = [
        make_spec("cnn-mnist", data=data, epochs=1, until_accuracy=1, precision="tf32"),
        make_spec("cnn-mnist", memory_limit=1),
    ]
    specs = [with_tensors(as_the_agent_writes(spec), tmp_path, stream=True) for spec in specs]
    lines = [line for spec in specs for line in run_specs([spec])[0].lines]
    kinds = {parse("WorkerEvent", line).WhichOneof("event") for line in lines}
    fields = messages["trainbench.v1.WorkerEvent"].DESCRIPTOR.fields
    assert kinds | {"alive"} == {field.name for field in fields}


def test_it_shows_progress_and_exits_when_its_input_ends():
    with Rank(make_spec(small("fnn"), seconds=1000)) as rank:
        rank.wait_for_phase("measure")
        wait_for(lambda: len({alive["progress"] for alive in rank.all("alive")}) > 1, "progress")
        rank.process.stdin.close()
        assert rank.wait(timeout=60) not in (0, -signal.SIGKILL)
        assert not rank.all("finished")


@pytest.mark.parametrize("device", [*DEVICES, "rehearsal"])
@pytest.mark.parametrize("tuning", ["stock", "tuned"])
def test_epochs_see_every_sample_once_with_a_short_last_batch(tmp_path, tuning, device):
    images, labels = random_images(150)
    images[:, 0, 0, 0] = range(150)
    data = prepared_data(tmp_path, (images, labels), random_images(70))
    run = {"data": data, "epochs": 2, "tuning": tuning, "device": device}
    rank = train(tmp_path, "cnn-mnist", record=["inputs", "labels"], **run)

    inputs, seen_labels = rank.tensors("inputs"), rank.tensors("labels")
    rows = [np.rint((inputs[step][:, 0, 0, 0] + 1) * 127.5).astype(int) for step in range(6)]
    assert [len(batch) for batch in rows] == [64, 64, 22] * 2
    first, second = np.concatenate(rows[:3]), np.concatenate(rows[3:])
    assert sorted(first) == sorted(second) == list(range(150))
    assert list(first) != list(second)
    assert all((labels[batch] == seen_labels[step]).all() for step, batch in enumerate(rows))

    finished, windows = rank.finished, rank.all("window")
    assert (finished["steps"], finished["samples"], rank.started["planned_steps"]) == (6, 300, 6)
    assert finished["train_s"] == pytest.approx(sum(window["seconds"] for window in windows))
    assert [epoch["epoch"] for epoch in rank.all("epoch")] == [1, 2]
    assert rank.all("phase") == ["setup", "warmup", "measure", "test", "report"]


@pytest.mark.parametrize("device", [*DEVICES, "rehearsal"])
def test_loss_and_accuracy_are_those_of_the_outputs(tmp_path, device):
    images, labels = random_images(100)
    data = prepared_data(tmp_path, (images, labels), (images, labels))
    frozen = SGD | {"learning_rate": 0}
    run = {"data": data, "epochs": 1, "optimizer": frozen, "device": device, "precision": "ieee"}
    rank = train(tmp_path, "cnn-mnist", record=["outputs", "labels", "final"], **run)
    logits, seen = ([*map(rank.tensors(kind).get, (0, 1))] for kind in ("outputs", "labels"))
    logits, seen = np.concatenate(logits), np.concatenate(seen)
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[range(100), seen])
    for split in ("train", "test"):
        assert rank.finished[f"{split}_loss"] == pytest.approx(loss, rel=1e-5)
        assert rank.finished[f"{split}_accuracy"] == np.mean(logits.argmax(1) == seen)
    checksum = sum(np.abs(w).sum(dtype=np.float64) for w in rank.tensors("final").values())
    assert rank.finished["weights_checksum"] == pytest.approx(checksum, rel=1e-12)


@pytest.mark.parametrize("device", [*DEVICES, "rehearsal"])
def test_the_seed_alone_decides_the_result_however_long_warm_up_took(tmp_path, device):
    model = lower_text(
        "{input: 20, optimizer: {adam: 0.01}, batch: 8,"
        " layers: [{dense: 16}, batch_norm, dropout, {dense: $classes}]}"
    )

    def result(seed):
        finished = train(tmp_path, model, seed=seed, device=device).finished
        return finished["weights_checksum"], finished["test_loss"]

    assert result("7") == result("7") != result("8")


@pytest.mark.parametrize(
    "run", [{}, {"engine": "native"}, {"device": "rehearsal"}], ids=["libtorch", "native", "graphs"]
)
def test_recording_changes_neither_the_steps_nor_their_result(tmp_path, run):
    everything = [*WEIGHTS, "gradients", "statistics", "inputs", "labels", "outputs"]
    run = run | {"batch": 4, "limit": 6, "steps": 3}
    plain = train(tmp_path, small("cnn-mnist"), **run)
    recorded = train(tmp_path, small("cnn-mnist"), record=everything, **run)
    assert recorded.started["optimisations"] == plain.started["optimisations"]
    assert recorded.finished["weights_checksum"] == plain.finished["weights_checksum"]
    assert ("cuDNN autotuning" in recorded.started["optimisations"]) == ("device" in run)


@pytest.mark.parametrize("device", DEVICES)
def test_synthetic_images_are_learnt_up_to_an_accuracy(tmp_path, device):
    rank = train(tmp_path, "cnn-mnist", limit=1024, epochs=8, until_accuracy=0.85, device=device)
    *before, last = rank.all("epoch")
    assert last["test_accuracy"] >= 0.85 > max(epoch["test_accuracy"] for epoch in before)
    assert rank.metrics["time_to_accuracy"]["value"] == last["elapsed_s"]


def test_synthetic_values_are_learnt_too(tmp_path):
    model = lower_text("{input: 100, optimizer: {sgd: 0.5}, batch: 64, layers: [dense: $classes]}")
    assert train(tmp_path, model, epochs=1).finished["test_accuracy"] > 0.6


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("workload", ["cnn-mnist", "gan"])
def test_inference_changes_no_weight_and_reports_latency(tmp_path, workload, device):
    rank = train(tmp_path, small(workload), task="infer", batch=4, record=WEIGHTS, device=device)
    assert not any(update.any() for update in rank.updates().values())
    assert rank.finished["samples"] == 40
    assert "train_loss" not in rank.finished
    assert 0 < rank.metrics["latency_p50"]["value"] <= rank.metrics["latency_p99"]["value"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_gan_trains_on_real_data_that_has_a_test_split(tmp_path, device):
    data = prepared_data(tmp_path, random_images(70), random_images(10))
    finished = train(tmp_path, "gan", data=data, steps=2, device=device).finished
    assert finished["samples"] == 70
    assert "test_loss" not in finished


def test_a_batch_of_one_value_for_each_channel_trains(tmp_path):
    model = lower_text(
        "{input: 20, optimizer: {sgd: 0.1}, batch: 8, layers: [batch_norm, dense: 10]}"
    )
    assert np.isfinite(train(tmp_path, model, limit=9, epochs=2).finished["test_loss"])


@pytest.mark.parametrize("tuning", ["stock", "tuned"])
def test_the_largest_batch_stays_within_the_memory_and_uses_much_of_it(tmp_path, tuning):
    limit = 1 << 30
    data = prepared_data(tmp_path, random_images(20_000))
    run = {"data": data, "memory_limit": limit, "steps": 1, "tuning": tuning}
    rank = train(tmp_path, "cnn-mnist", max_batch=True, **run)
    assert limit / 4 < rank.finished["peak_ram_bytes"] < limit
    larger = rank.started["global_batch"] * 11 // 10
    (beyond,) = run_specs([make_spec("cnn-mnist", batch=larger, **run)])
    assert beyond.failure["reason"] == "out_of_memory"
    assert "1.0 GiB" in beyond.failure["detail"]
    assert "warmup" not in beyond.all("phase")


def test_no_batch_is_larger_than_the_data(tmp_path):
    largest = train(tmp_path, "fnn", max_batch=True, limit=30, memory_limit=1 << 32)
    asked = train(tmp_path, "fnn", limit=30)
    assert largest.started["global_batch"] == asked.started["global_batch"] == 30
    assert "only 30 training samples" in asked.all("warning")[0]
    assert "the data and not the memory" in largest.all("warning")[0]


def test_synthetic_data_does_not_bound_the_largest_batch(tmp_path):
    rank = train(tmp_path, "fnn", max_batch=True, steps=1, task="infer", memory_limit=600 << 20)
    assert rank.started["global_batch"] > 8192
    assert [it for it in rank.all("warning") if "--batch max" in it] == []


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("missing", "cannot be opened"),
        ("cut", "cut off"),
        ("label", "label 10"),
        ("shape", "[1, 28, 28]"),
    ],
)
def test_bad_data_is_refused_before_training(tmp_path, damage, words):
    images, labels = random_images(70, (28, 30, 1) if damage == "shape" else (28, 28, 1))
    labels[-1] = 10 if damage == "label" else 0
    data = prepared_data(tmp_path, (images, labels))
    file = tmp_path / "train-inputs.npy"
    if damage == "missing":
        file.unlink()
    if damage == "cut":
        file.write_bytes(file.read_bytes()[:-1])
    (rank,) = run_specs([make_spec("cnn-mnist", data=data)])
    assert rank.failure["reason"] == "bad_data"
    assert words in rank.failure["detail"]


@pytest.mark.parametrize(
    ("run", "words"),
    [
        ({"device": "cuda"}, "cannot use a GPU"),
        ({"device": "tpu"}, "cannot use a TPU"),
        ({"engine": "libtroch"}, "libtorch"),
        ({"engine": "jax"}, "libtorch"),
        ({"epochs": 1, "until_accuracy": 0.5}, "--until-accuracy"),
    ],
)
def test_what_cannot_be_done_is_refused_and_nothing_falls_back(run, words):
    with Rank(make_spec(small("gan"), **run), environment={"CUDA_VISIBLE_DEVICES": ""}) as rank:
        assert rank.failure["reason"] == "unsupported"
        assert words in rank.failure["detail"]
