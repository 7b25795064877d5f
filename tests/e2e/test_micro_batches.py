"""--accumulate and --recompute change how a step is computed, and not what it learns."""

import numpy as np
import pytest

from tests.e2e.worker import (
    GRAPH,
    SGD,
    SMALLEST,
    WEIGHTS,
    attempt,
    gan_noise,
    lower,
    lower_text,
    relative_error,
    small,
    train,
    train_ranks,
)

pytestmark = pytest.mark.worker_only

# A CPU's own kernels take heads of 32, and ATen takes those of 12.
DECODER = """
input: {{tokens: 24, vocabulary: 101, samples: 64, random_prefix: true}}
layers:
  - embedding: {{width: 32, init: 0.3}}
  - repeat:
      times: 2
      layers:
        - residual:
            - rms_norm
            - grouped_attention: {{heads: 4, key_heads: 2, head_size: {head}, window: 9, bias: qkv,
                                  qk_norm: 1e-6, dropout: {dropout}, rotary: {{base: 100}}}}
        - residual: [rms_norm, {{gated_mlp: {{units: 48, bias: true}}}}, {{dropout: {dropout}}}]
  - rms_norm
  - dense: {{units: $vocabulary, tied: true}}
optimizer: {{sgd: 0.1}}
clip_norm: 0.2
batch: 7
"""
FORMS = [("cpu", "stock"), ("cpu", "tuned"), ("rehearsal", "tuned")]
FORMS += [pytest.param("cuda", "tuned", marks=pytest.mark.gpu)]


def decoder(head=32, dropout=0):
    return lower_text(DECODER.format(head=head, dropout=dropout))


def assert_same_training(got, wanted, tolerance=1e-4):
    assert all(update.any() for update in wanted.updates().values())
    assert relative_error(got.updates(), wanted.updates()) < tolerance
    for figure in ("train_loss", "test_loss", "train_accuracy"):
        if figure in wanted.finished:
            margin = 0.01 if figure == "train_accuracy" else 0
            assert got.finished[figure] == pytest.approx(
                wanted.finished[figure], rel=tolerance, abs=margin
            )


@pytest.mark.parametrize(("device", "tuning"), FORMS)
def test_a_language_model_trains_alike_in_every_way(tmp_path, device, tuning):
    """The last batch of an epoch has two samples, so some micro-batches are empty."""
    run = {"record": WEIGHTS, "limit": 30}
    plain = train(tmp_path, decoder(), tuning="stock", **run)
    run |= {"device": device, "tuning": tuning}
    ways = [{}, {"accumulate": 4}, {"recompute": True}, {"accumulate": 2, "recompute": True}]
    for world, way in zip([1, 1, 1, 1 if device == "cuda" else 2], ways, strict=True):
        for rank in train_ranks(tmp_path, decoder(), world, **way, **run):
            assert_same_training(rank, plain)
            if device != "cpu":
                assert GRAPH in rank.started["optimisations"]
                assert rank.metrics["waits_per_step"]["value"] == 0


@pytest.mark.parametrize(("device", "tuning"), FORMS)
def test_recomputing_drops_the_same_values(tmp_path, device, tuning):
    run = {"record": WEIGHTS, "device": device, "tuning": tuning}
    plain = train(tmp_path, decoder(12, dropout=0.3), **run)
    assert_same_training(train(tmp_path, decoder(12, dropout=0.3), recompute=True, **run), plain)
    assert relative_error(train(tmp_path, decoder(12), **run).updates(), plain.updates()) > 0.1


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("device", ["cpu", "rehearsal"])
def test_tuned_is_as_exact_as_stock_in_half_precision(tmp_path, device, precision):
    run = {"record": WEIGHTS, "steps": 3}
    exact = train(tmp_path, decoder(), tuning="stock", **run).updates()
    run |= {"precision": precision, "device": device}
    stock = train(tmp_path, decoder(), tuning="stock", **run)
    tuned = train(tmp_path, decoder(), recompute=True, accumulate=2, **run)
    assert "logits and loss in chunks" in tuned.started["optimisations"]
    assert 0 < relative_error(tuned.updates(), exact) < 1.5 * relative_error(stock.updates(), exact)


@pytest.mark.parametrize("tuning", ["stock", "tuned"])
@pytest.mark.parametrize("workload", ["cnn-mnist", "gan", "xmc", "lstm"])
def test_other_workloads_accumulate_and_recompute(tmp_path, workload, tuning):
    model = small(workload, **SMALLEST.get(workload, {}))
    assert any(op["block"] for op in model["networks"][0]["operators"])
    run = {"record": WEIGHTS, "optimizer": SGD, "batch": 10, "tuning": tuning}
    run |= {"given": {"noise": gan_noise(10, 10)}} if workload == "gan" else {}
    both = train(tmp_path, model, accumulate=4, recompute=True, **run)
    assert_same_training(both, train(tmp_path, model, **run))


def test_recomputing_counts_a_batch_once_in_the_running_statistics(tmp_path):
    model = small("resnet-scratch", **SMALLEST["resnet-scratch"])
    run = {"record": [*WEIGHTS, "statistics"], "batch": 8, "steps": 2}
    plain, twice = (train(tmp_path, model, recompute=on, **run) for on in (False, True))
    assert_same_training(twice, plain)
    np.testing.assert_allclose(twice.tensors("statistics")[0], plain.tensors("statistics")[0], 1e-5)


def test_too_few_samples_are_not_stored_as_more_micro_batches(tmp_path):
    (rank,) = attempt(tmp_path, "fnn", limit=3, accumulate=4)
    assert "3 training samples cannot fill 4 micro-batches" in rank.failure["detail"]


def test_the_largest_batch_is_that_of_a_micro_batch(tmp_path):
    model = lower("cnn-mnist")
    model["data"] |= {"train_samples": 16, "test_samples": 16}
    run = {"max_batch": True, "memory_limit": 360 << 20, "steps": 1}
    one, three = (
        train(tmp_path, model, accumulate=parts, **run).started["global_batch"] for parts in (1, 3)
    )
    assert three % 3 == 0
    assert 0.9 * one < three / 3 <= one


@pytest.mark.parametrize(("tuning", "share"), [("stock", 0.25), ("tuned", 0.75)])
def test_recomputing_shrinks_the_activations_of_twelve_layers(tmp_path, monkeypatch, tuning, share):
    """What does not grow with the batch cancels out. A stock run returns each freed tensor here, so
    its peak is that of the activations. A tuned one keeps its heap, whose gaps vary."""
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
    model = lower_text(DECODER.format(head=32, dropout=0).replace("times: 2", "times: 12"))
    model["data"] |= {"train_samples": 1, "test_samples": 1}

    def growth(recompute):
        run = {"steps": 1, "recompute": recompute, "tuning": tuning}
        small_peak, large_peak = (
            int(train(tmp_path, model, batch=batch, **run).finished["peak_ram_bytes"])
            for batch in (1, 128)
        )
        return large_peak - small_peak

    assert 0 < growth(True) < share * growth(False)
