"""Captured steps train as eager ones do: under rehearsal everywhere, and on a GPU where one is."""

import pytest

from tests.e2e.worker import (
    GPUS,
    GRAPH,
    SGD,
    SMALLEST,
    TRAINABLE,
    WEIGHTS,
    lower,
    lower_text,
    prepared_data,
    random_images,
    relative_error,
    small,
    train,
    train_ranks,
)

pytestmark = [pytest.mark.worker_only, pytest.mark.parametrize("device", GPUS)]

CAPTURING = [name for name in TRAINABLE if name != "xmc"]
# Six channels leave the next layer's statistics off any vector's boundary.
NORMALISED = """
input: {image: [3, 8, 8], samples: 64}
layers: [{conv: 6}, batch_norm, relu, flatten, dropout, {dense: 7}, batch_norm, {dense: 10}]
optimizer: {adam: 0.01}
batch: 8
"""


def assert_graph_equals_eager(folder, model, device, world=1, record=(), **run):
    """Unless `run` says otherwise: a full batch, the short last one, and the next epoch's first."""
    run = {"batch": 4, "limit": 6, "steps": 3, "record": [*WEIGHTS, *record]} | run
    # Some of a GPU's kernels add in no fixed order, and Adam would magnify that.
    run = ({"optimizer": SGD | {"learning_rate": 1e-3}} if device == "cuda" else {}) | run
    tolerance = 0 if device == "rehearsal" else 1e-3 if "precision" not in run else 3e-2
    # Each process tunes cuDNN for itself, and TF32 would make their choices differ visibly.
    run = ({"precision": "ieee"} if device == "cuda" else {}) | run
    captured, eager = (
        train_ranks(folder, model, world, device=device, no_graph=off, **run)
        for off in (False, True)
    )
    for one, other in zip(captured, eager, strict=True):
        assert GRAPH in one.started["optimisations"]
        assert GRAPH not in other.started["optimisations"]
        assert one.metrics["waits_per_step"]["value"] == 0
        wanted = other.updates()
        assert any(update.any() for update in wanted.values())
        assert relative_error(one.updates(), wanted) <= tolerance
        for kind in record:
            assert relative_error(one.tensors(kind), other.tensors(kind)) <= tolerance
        loss = other.finished["train_loss"]
        assert one.finished["train_loss"] == pytest.approx(loss, rel=tolerance + 1e-12)


@pytest.mark.parametrize("workload", CAPTURING)
def test_every_workload(scratch, workload, device):
    model = lower(workload, **SMALLEST.get(workload, {}))
    run = {"batch": 2, "limit": 3} if workload == "transformer" else {}
    if any(op["type"] == "batch_norm" for op in model["networks"][0]["operators"]):
        # On so few samples, deep batch norms magnify every step and every rounding.
        run |= {
            "batch": 8,
            "limit": 14,
            "optimizer": model["optimizer"] | {"learning_rate": 1e-6},
            "double": device == "cuda",
        }
    assert_graph_equals_eager(scratch, model, device, **run)


# One workload for each optimizer, objective and kind of layer.
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(
    "workload", ["cnn-cifar", "lstm", "gan", "autoencoder", "transformer-small", "paradnn-rnn"]
)
def test_half_precision(tmp_path, workload, precision, device):
    assert_graph_equals_eager(tmp_path, lower(workload), device, precision=precision, steps=9)


@pytest.mark.parametrize("precision", ["ieee", "tf32", "bf16", "fp16"])
def test_batch_norm_and_dropout_in_each_precision(tmp_path, precision, device):
    run = {"precision": precision, "steps": 9, "record": ["statistics"], "batch": 8, "limit": 21}
    assert_graph_equals_eager(tmp_path, lower_text(NORMALISED), device, **run)


@pytest.mark.parametrize("workload", ["cnn-mnist", "gan"])
def test_streamed_real_data(tmp_path, workload, device):
    data = prepared_data(tmp_path, random_images(14), random_images(5))
    assert_graph_equals_eager(tmp_path, lower(workload), device, data=data, stream=True, steps=9)


def test_epochs_beyond_the_orders_that_were_sent_together(tmp_path, device):
    model = lower_text("{input: 4, optimizer: {sgd: 0.1}, batch: 2, layers: [dense: 10]}")
    run = {"limit": 5, "epochs": 600, "record": WEIGHTS, "precision": "ieee"}
    on_cpu, on_gpu = (train(tmp_path, model, device=it, **run) for it in ("cpu", device))
    assert relative_error(on_gpu.updates(), on_cpu.updates()) < 1e-4


@pytest.mark.parametrize(
    ("workload", "options"),
    [
        ("batch norm", {"record": ["statistics"], "limit": 22}),
        ("batch norm", {"precision": "fp16", "stream": True, "limit": 22}),
        ("gan", {"limit": 17}),  # The last batch leaves one rank without a sample.
    ],
)
def test_two_ranks(tmp_path, workload, options, device):
    model = lower_text(NORMALISED) if workload == "batch norm" else lower(workload)
    assert_graph_equals_eager(tmp_path, model, device, world=2, batch=8, steps=7, **options)


def test_inference(tmp_path, device):
    run = {"task": "infer", "batch": 4, "limit": 6, "steps": 3, "record": ["outputs"]}
    run |= {"precision": "ieee"} if device == "cuda" else {}
    captured, eager = (
        train(tmp_path, "cnn-mnist", device=device, no_graph=off, **run) for off in (False, True)
    )
    assert GRAPH in captured.started["optimisations"]
    tolerance = 1e-4 if device == "cuda" else 1e-6
    assert relative_error(captured.tensors("outputs"), eager.tensors("outputs")) < tolerance


@pytest.mark.parametrize(
    ("workload", "run", "waits"),
    [
        ("xmc", {}, False),
        ("paradnn-fc", {"precision": "fp16", "no_graph": True}, False),
        ("fnn", {"tuning": "stock"}, False),
        ("fnn", {"tuning": "stock", "precision": "fp16"}, True),
    ],
)
def test_the_hosts_time_is_reported_only_for_steps_that_never_wait(
    tmp_path, workload, run, waits, device
):
    model = small(workload, **SMALLEST.get(workload, {}))
    metrics = train(tmp_path, model, device=device, steps=2, batch=8, **run).metrics
    assert ("value" not in metrics["host_step_s"]) == waits
    # Stock steps copy their input from pageable memory.
    assert (metrics["waits_per_step"]["value"] > 0) == ("tuning" in run)
