"""Every workload, stock and tuned, in three precisions and both tasks."""

import pytest

from tests.e2e.worker import GRAPH, TRAINABLE, attempt, lower, train

PRECISIONS = ["fp32", "bf16", "fp16"]
# A CPU rehearses a few: emulated half precision would take hours for the rest.
CASES = [pytest.param("cuda", name, marks=pytest.mark.gpu) for name in TRAINABLE]
CASES += [("rehearsal", name) for name in ("cnn-mnist", "gan", "transformer-small")]


@pytest.mark.parametrize("task", ["train", "infer"])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("device", "workload"), CASES)
def test_both_tunings_run_and_agree(tmp_path, device, workload, precision, task):
    model = lower(workload, **({"layers": 2, "length": 128} if workload == "gpt2" else {}))
    # Two full batches and a short one, small enough for many tests to share the GPU.
    run = {
        "batch": 8,
        "limit": 20,
        "steps": 3,
        "device": device,
        "precision": precision,
        "task": task,
    }
    if workload == "xmc" and precision != "fp32":
        assert attempt(tmp_path, model, **run)[0].failure["reason"] == "unsupported"
        return
    stock, tuned = (train(tmp_path, model, tuning=it, **run) for it in ("stock", "tuned"))
    for rank in (stock, tuned):
        assert rank.finished["samples"] == 20
        assert rank.started["precision"].startswith(precision)
    assert (GRAPH in tuned.started["optimisations"]) == (workload != "xmc")
    assert tuned.metrics["waits_per_step"]["value"] == 0
    if task == "train":
        assert tuned.finished["train_loss"] == pytest.approx(stock.finished["train_loss"], rel=0.1)
    else:
        assert tuned.finished["weights_checksum"] == stock.finished["weights_checksum"]
