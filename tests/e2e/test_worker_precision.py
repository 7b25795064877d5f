"""Half precision and loss scaling."""

import numpy as np
import pytest

from tests.e2e.worker import (
    DEVICES,
    GPUS,
    GRAPH,
    SGD,
    WEIGHTS,
    gan_noise,
    lower_text,
    relative_error,
    small,
    train,
)

pytestmark = pytest.mark.worker_only


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("workload", ["cnn-mnist", "lstm", "gan", "transformer-small"])
def test_half_precision_is_really_used_and_close(tmp_path, workload, precision, device):
    noise = gan_noise(1, batch=4)
    run = {"steps": 2, "batch": 4, "limit": 8, "optimizer": SGD, "device": device}
    run |= {"record": WEIGHTS, "given": {"noise": noise}}
    full, half = (train(tmp_path, workload, precision=p, **run) for p in ("ieee", precision))
    assert 1e-5 < relative_error(half.updates(), full.updates()) < 0.25
    assert half.started["precision"].startswith(precision)


@pytest.mark.parametrize("device", [*DEVICES, "rehearsal"])
@pytest.mark.parametrize("tuning", ["stock", "tuned"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rmsprop"])
def test_fp16_skips_steps_until_the_loss_scale_fits(tmp_path, optimizer, tuning, device):
    model = lower_text(
        f"{{input: 4, optimizer: {{{optimizer}: 0.001}}, batch: 1, layers: [dense: 10]}}"
    )
    # The largest gradient is about 0.9 * 40, which overflows at the scales from 2^16 to 2^11.
    given = {
        "inputs": np.full((1, 4), 40, np.float32),
        "weights": {"dense1.weight": np.zeros((10, 4))},
    }
    run = {"tuning": tuning, "device": device, "given": given, "record": WEIGHTS}
    scaled = train(tmp_path, model, precision="fp16", steps=7, **run)
    assert relative_error(scaled.updates(), train(tmp_path, model, steps=1, **run).updates()) < 0.01


@pytest.mark.parametrize("device", [*GPUS, "without nvcc"])
def test_rmsprop_with_momentum_skips_an_overflow_in_the_middle_of_training(tmp_path, device):
    model = lower_text(
        "{input: 4, optimizer: {rmsprop: {lr: 0.01, momentum: 0.9}}, batch: 1, layers: [dense: 10]}"
    )
    inputs = np.array([[0.1] * 4, [40] * 4, [-0.1] * 4], np.float32)
    run = {"device": device, "record": WEIGHTS}
    scaled = train(tmp_path, model, precision="fp16", steps=3, given={"inputs": inputs}, **run)
    without = train(tmp_path, model, steps=2, given={"inputs": inputs[::2]}, **run)
    assert GRAPH in scaled.started["optimisations"]
    assert relative_error(scaled.updates(), without.updates()) < 0.01


OLD_GPU = {"device": "rehearsal", "rehearsal": {"compute_capability": 7}}


@pytest.mark.parametrize(
    ("asked", "hardware", "stored", "words"),
    [
        ("tf32", {}, "fp32", "CPU has no TF32"),
        ("bf16", {"processor": {"flags": ["avx512_fp16"]}}, "bf16", "CPU emulates bf16"),
        ("bf16", {"processor": {"flags": ["amx_bf16"]}}, "bf16", None),
        ("fp16", {"processor": {"flags": ["avx512_bf16"]}}, "fp16", "CPU emulates fp16"),
        ("fp16", {"processor": {"flags": ["avx512_fp16"]}}, "fp16", None),
        ("tf32", OLD_GPU, "fp32", "GPU has no TF32"),
        ("bf16", OLD_GPU, "bf16", "GPU emulates bf16"),
        ("tf32", {"device": "rehearsal"}, "tf32", None),
    ],
)
def test_a_precision_is_not_passed_off_as_native(tmp_path, asked, hardware, stored, words):
    rank = train(tmp_path, small("fnn"), precision=asked, steps=1, batch=2, **hardware)
    assert rank.started["precision"] == stored
    warnings = [warning for warning in rank.all("warning") if "--precision" in warning]
    assert [words in warning for warning in warnings] == [True] * bool(words)


def test_the_real_processor_is_read(tmp_path):
    with open("/proc/cpuinfo") as info:
        native = "bf16" in info.read()
    warnings = train(tmp_path, small("fnn"), precision="bf16", steps=1, batch=2).all("warning")
    assert any("emulates bf16" in warning for warning in warnings) != native


@pytest.mark.parametrize("device", GPUS)
def test_a_variable_that_forbids_tf32_shows_in_the_precision(tmp_path, monkeypatch, device):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    rank = train(tmp_path, small("fnn"), precision="tf32", steps=1, device=device)
    assert rank.started["precision"] == "ieee"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("engine", ["libtorch", "native"])
def test_tf32_is_used_only_where_it_is_stored(tmp_path, engine, device):
    model = lower_text(
        "{input: 512, classes: 512, optimizer: {sgd: 0.1}, batch: 256, layers: [dense: 512]}"
    )
    run = {"engine": engine, "task": "infer", "steps": 1, "limit": 256, "record": ["outputs"]}
    exact = train(tmp_path, model, **run).tensors("outputs")
    for asked in ("fp32", "tf32"):
        rank = train(tmp_path, model, device=device, precision=asked, **run)
        rounded = relative_error(rank.tensors("outputs"), exact) > 2e-5
        assert rounded == (rank.started["precision"] == "tf32")
