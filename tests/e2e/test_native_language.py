"""The engine native trains language models as stock LibTorch does, at every vector width."""

import pytest

from tests.e2e.test_native import TOLERANCE, WIDTHS, assert_close, native
from tests.e2e.worker import SGD, WEIGHTS, lower_text, relative_error, small, train

# No width is a whole number of vectors, and the steps take two blocks of queries.
LAYERS = {
    "gpt": "{positions: {kind: learned, rows: 120}}, {dropout: 0},"
    " {residual: [layer_norm, {attention: {heads: 3, causal: true}}]},"
    " {residual: [layer_norm, {dense: 67}, gelu_tanh, {dense: 21}]},"
    " layer_norm, {dense: {units: $vocabulary, bias: false, tied: true}}",
    "llama": "{residual: [rms_norm, {grouped_attention: {heads: 4, key_heads: 2, head_size: 10,"
    " window: 37, rotary: {base: 100}}}]},"
    " {residual: [rms_norm, {gated_mlp: 35}]}, {residual: [gelu]}, {dense: $vocabulary}",
}


def language_model(kind):
    model = lower_text(
        "{input: {tokens: 101, vocabulary: 131}, parameters: {vocabulary: 131}, batch: 3,"
        f" optimizer: {{sgd: 0.1}}, layers: [{{embedding: 21}}, {LAYERS[kind]}]}}"
    )
    model["data"] |= {"test_samples": 4, "random_prefix": kind == "gpt"}
    return model


@pytest.mark.parametrize("kind", LAYERS)
def test_gradients_match_libtorch_on_odd_shapes(tmp_path, kind):
    model = language_model(kind)
    run = {"limit": 5, "steps": 2, "record": ["gradients", "outputs"]}
    wanted = train(tmp_path, model, tuning="stock", **run)
    for threads, width in enumerate(WIDTHS, 1):
        got = native(tmp_path, model, width, threads=threads, **run)
        for tensors in run["record"]:
            assert_close(got.tensors(tensors), wanted.tensors(tensors), (width, tensors))
        for figure in ("train_loss", "train_accuracy", "test_loss", "test_accuracy"):
            assert got.finished[figure] == pytest.approx(wanted.finished[figure], rel=1e-4)


@pytest.mark.parametrize("kind", LAYERS)
def test_bf16_is_really_used_and_close(tmp_path, kind):
    model, run = language_model(kind), {"steps": 2, "record": WEIGHTS}
    wanted = train(tmp_path, model, tuning="stock", **run).updates()
    for width in (WIDTHS[0], WIDTHS[-1]):
        rank = native(tmp_path, model, width, precision="bf16", **run)
        assert 1e-4 < relative_error(rank.updates(), wanted) < 0.03
        assert rank.started["precision"] == "bf16"
    assert any(
        "emulates bf16" in it
        for it in native(tmp_path, model, 128, precision="bf16", steps=1).all("warning")
    )


def test_inference_matches_libtorch(tmp_path):
    model = language_model("llama")
    run = {"task": "infer", "limit": 5, "steps": 2, "record": ["outputs"]}
    wanted = train(tmp_path, model, tuning="stock", **run).tensors("outputs")
    assert_close(native(tmp_path, model, WIDTHS[-1], **run).tensors("outputs"), wanted, "outputs")


def test_ten_clipped_steps_make_the_updates_of_libtorch(tmp_path):
    model = small("llama-small", layers=1, length=8)
    run = {"optimizer": SGD | {"learning_rate": 1, "clip_norm": 1}, "batch": 2, "record": WEIGHTS}
    wanted = train(tmp_path, model, tuning="stock", **run).updates()
    assert relative_error(native(tmp_path, model, WIDTHS[-1], **run).updates(), wanted) < TOLERANCE
