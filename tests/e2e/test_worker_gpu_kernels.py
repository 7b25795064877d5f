"""trainbench's own GPU kernels agree with stock on a CPU. The simulated GPU runs them too."""

import numpy as np
import pytest

from tests.e2e.worker import (
    GPUS,
    WEIGHTS,
    attempt,
    lower_text,
    relative_error,
    train,
    train_ranks,
    worst_error,
)

pytestmark = pytest.mark.worker_only

KERNELS = "trainbench's own CUDA kernels"
# No row is a whole number of warps' vectors. `wide` has more vectors in a row than a block has
# threads, and `gpt` more rows than a norm's gradient has blocks.
MODELS = {
    "gpt": (
        (264, 207, 136),
        "{positions: learned}, {residual: [layer_norm, {attention: {heads: 3, causal: true}}]},"
        " {residual: [layer_norm, {dense: 67}, gelu_tanh, {dense: 264}]}, layer_norm",
    ),
    "llama": (
        (280, 19, 4104),
        "{residual: [rms_norm, {grouped_attention: {heads: 6, key_heads: 2, head_size: 48,"
        " bias: qkv, qk_norm: 1e-6, rotary: {base: 100}}}]},"
        " {residual: [rms_norm, {gated_mlp: 312}]}, rms_norm",
    ),
    "wide": (
        (4136, 3, 131),
        "{residual: [layer_norm, {grouped_attention: {heads: 2, key_heads: 1, head_size: 16,"
        " rotary: {base: 100}}}]}, {residual: [rms_norm, {gated_mlp: 24}]}, rms_norm",
    ),
}


def language_model(kind):
    (width, tokens, vocabulary), layers = MODELS[kind]
    model = lower_text(
        f"{{input: {{tokens: {tokens}, vocabulary: {vocabulary}}}, optimizer: {{sgd: 0.002}},"
        f" batch: 5, layers: [{{embedding: {{width: {width}, init: 0.05}}}}, {layers},"
        " {dense: {units: $vocabulary, bias: false, tied: true}}]}"
    )
    model["data"] |= {"test_samples": 4, "random_prefix": kind == "gpt"}
    return model


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("kind", MODELS)
def test_a_language_model_learns_as_stock_does(tmp_path, kind, device):
    model, run = language_model(kind), {"limit": 5, "steps": 1, "record": ["gradients"]}
    stock = train(tmp_path, model, tuning="stock", **run)
    exact, low = (
        train(tmp_path, model, device=device, precision=it, **run) for it in ("ieee", "bf16")
    )
    if device == "cuda" and KERNELS not in exact.started["optimisations"]:
        pytest.skip("needs a worker that was built with nvcc")
    assert KERNELS in exact.started["optimisations"]
    assert worst_error(exact.tensors("gradients"), stock.tensors("gradients"), 1e-3) < 1e-4
    for figure in ("train_loss", "train_accuracy", "test_loss", "test_accuracy"):
        assert exact.finished[figure] == pytest.approx(stock.finished[figure], rel=1e-4)
    assert 1e-4 < worst_error(low.tensors("gradients"), stock.tensors("gradients"), 1e-2) < 0.05
    assert low.finished["test_loss"] == pytest.approx(stock.finished["test_loss"], rel=0.01)


def test_a_worker_that_was_built_without_nvcc_learns_alike(tmp_path):
    model, run = language_model("llama"), {"limit": 7, "steps": 3, "record": WEIGHTS}
    own, aten = (train(tmp_path, model, device=it, **run) for it in ("rehearsal", "without nvcc"))
    assert KERNELS not in aten.started["optimisations"]
    assert 0 < relative_error(aten.updates(), own.updates()) < 1e-4


@pytest.mark.parametrize("device", GPUS)
def test_the_update_takes_many_weights_from_the_buckets_of_two_ranks(tmp_path, device):
    model = lower_text(
        "{input: 67, batch: 8, optimizer: {adamw: {lr: 0.01, epsilon: 0.001, weight_decay: 1}},"
        " clip_norm: 0.5, layers: [{dense: 71}, {repeat: {times: 35, layers: [{residual:"
        " [{dense: 3}, tanh, {dense: {units: 71, init: 0.1}}]}]}}, {dense: 10}]}"
    )
    run = {"steps": 3, "record": WEIGHTS, "precision": "ieee"}
    wanted = train(tmp_path, model, tuning="stock", **run).updates()
    for rank in train_ranks(tmp_path, model, 2, device=device, **run):
        assert relative_error(rank.updates(), wanted) < 1e-4


@pytest.mark.parametrize("device", GPUS)
def test_a_nan_survives_them_and_is_divergence(tmp_path, device):
    model = language_model("llama")
    first = model["networks"][0]["parameters"][0]
    name, table = first["name"], np.full(first["shape"], 0.1, np.float32)
    table[-1, -1] = np.nan
    run = {"steps": 1, "limit": 5, "precision": "bf16", "given": {"weights": {name: table}}}
    (rank,) = attempt(tmp_path, model, device=device, **run)
    assert rank.failure["reason"] == "diverged"
