"""--batch max under a lowered memory limit, with cuDNN's autotuning on as in a real run."""

import pytest

from tests.e2e.worker import attempt, lower, train, train_ranks

LIMIT = 3 << 30


@pytest.fixture
def lowered(monkeypatch):
    import torch

    share = LIMIT / torch.cuda.get_device_properties(0).total_memory
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", f"per_process_memory_fraction:{share:.5f}")
    return {"device": "cuda", "steps": 3, "threads": 4}


def assert_is_the_limit(tmp_path, model, **run):
    """Returns the rank of a repeat, which uses the batch that was found in a fresh process."""
    found = train(tmp_path, model, max_batch=True, **run).started["global_batch"]
    repeat = train(tmp_path, model, batch=found, **run)
    (beyond,) = attempt(tmp_path, model, batch=2 * found, **run)
    assert beyond.failure["reason"] == "out_of_memory"
    assert "GPU's memory" in beyond.failure["detail"]
    return repeat


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("workload", "run"),
    [
        ("resnet18", {}),
        ("resnet18", {"tuning": "stock"}),
        ("resnet18", {"precision": "bf16", "limit": 1000}),  # With a short last batch.
        ("transformer-small", {}),
        ("fnn", {}),
    ],
    ids=str,
)
def test_the_batch_fits_again_and_twice_as_much_does_not(
    tmp_path, lowered, record_property, workload, run
):
    repeat = assert_is_the_limit(tmp_path, lower(workload), **lowered, **run)
    assert LIMIT / 2 < repeat.finished["peak_device_bytes"] < LIMIT
    record_property(f"largest batch in 3 GiB, {workload} {run}", repeat.started["global_batch"])


@pytest.mark.gpu
def test_two_ranks_agree_on_one(tmp_path, lowered):
    ranks = train_ranks(tmp_path, lower("resnet18"), 2, max_batch=True, **lowered)
    assert ranks[0].started["global_batch"] == ranks[1].started["global_batch"] > 32


def test_under_rehearsal(tmp_path):
    model = lower("cnn-mnist")
    model["data"] |= {"train_samples": 1, "test_samples": 1}
    run = {"device": "rehearsal", "rehearsal": {"memory_bytes": 64 << 20}, "steps": 1}
    assert assert_is_the_limit(tmp_path, model, **run).started["global_batch"] > 16
