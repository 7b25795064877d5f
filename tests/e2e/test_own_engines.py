"""The engines native and slide on odd shapes. Nothing here needs LibTorch, so `./tasks sanitize`
runs it too, and the kernels are held to the plain loops."""

import numpy as np
import pytest

from tests.e2e.test_native import BITS, WIDTHS, assert_close, describe, native, random_model
from tests.e2e.test_native_language import LAYERS, language_model
from tests.e2e.test_pruning import pruned
from tests.e2e.worker import WEIGHTS, lower, relative_error, train


def assert_kernels_match_the_loops(tmp_path, model, kinds, **run):
    run |= {"limit": 2 * model["batch"] - 1, "steps": 2, "record": kinds}
    wanted = native(tmp_path, model, "stock", **run)
    for width in WIDTHS:
        got = native(tmp_path, model, width, **run)
        for kind in kinds:
            assert_close(got.tensors(kind), wanted.tensors(kind), (width, kind))


@pytest.mark.parametrize("seed", [0, 1])
def test_native_trains_random_networks(tmp_path, seed):
    kinds = ["gradients", "outputs", "statistics"]
    assert_kernels_match_the_loops(tmp_path, random_model(seed), kinds)


@pytest.mark.parametrize("kind", LAYERS)
def test_native_trains_a_language_model_alike_in_both_precisions(tmp_path, kind):
    run = {"limit": 5, "steps": 2, "record": WEIGHTS}
    full, half = (
        native(tmp_path, language_model(kind), WIDTHS[-1], precision=precision, **run).updates()
        for precision in ("fp32", "bf16")
    )
    assert relative_error(half, full) < 0.03


def test_native_infers_with_pruned_layers(tmp_path):
    layers = [{"conv": 19}, "relu", "flatten", {"dense": 17}, "tanh", {"dense": 10}]
    model = pruned(describe([3, 9, 7], layers, 5), 0.7)
    assert_kernels_match_the_loops(tmp_path, model, ["outputs"], task="infer")


@pytest.mark.parametrize("family", ["simhash", "wta"])
def test_slide_with_every_label_active_is_alike_at_each_width(tmp_path, monkeypatch, family):
    model = lower("xmc", features=51, labels=37, hidden=19, samples=64, hash=family)
    run = {"engine": "slide", "batch": 21, "limit": 50, "steps": 4, "record": WEIGHTS}
    run |= {"optimizer": {"algorithm": "sgd", "learning_rate": 1.0}}
    updates = []
    for width in WIDTHS:
        monkeypatch.setenv(BITS, str(width))
        updates.append(train(tmp_path, model, **run).updates())
    assert all(np.any(update) for update in updates[0].values())
    assert all(relative_error(other, updates[0]) < 1e-4 for other in updates)


def test_slide_samples_labels_on_several_threads(tmp_path):
    model = lower("xmc", features=301, labels=1003, hidden=33, samples=64, active=41)
    rank = train(tmp_path, model, engine="slide", threads=2, batch=3, steps=1, record=WEIGHTS)
    assert 41 <= np.count_nonzero(rank.updates()["dense2.bias"]) <= 3 * 41
