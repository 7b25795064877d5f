"""Training on files of tokens, which are read where they lie."""

import numpy as np
import pytest

from tests.e2e.data_support import write
from tests.e2e.site import ONCE
from tests.e2e.test_agreement_frameworks import run_all
from tests.e2e.token_support import random_tokens, write_shards
from tests.e2e.worker import CUDA, attempt, lower_text, make_spec, train, train_ranks

LENGTH = 16
DESCRIPTION = """
input: {tokens: 16, vocabulary: 300, synthetic: markov}
layers: [{embedding: 8}, {dense: $vocabulary}]
optimizer: {sgd: {lr: 0.5}}
batch: 4
"""
# They make 21 samples, so that an epoch ends in a batch of one, and 3 test samples.
TRAIN, VAL = random_tokens(21 * LENGTH + 6, 300), random_tokens(3 * LENGTH + 1, 300)
SEEN = ["inputs", "labels"]


def windows_of(tokens):
    return [tokens[at : at + LENGTH + 1].tolist() for at in range(0, len(tokens) - LENGTH, LENGTH)]


def samples_seen(ranks):
    """Every step's samples of all ranks in turn, each with its last label."""
    inputs, labels = ([rank.tensors(kind) for rank in ranks] for kind in SEEN)
    seen = []
    for step in sorted(inputs[0]):
        for own_inputs, own_labels in zip(inputs, labels, strict=True):
            assert (own_inputs[step][:, 1:] == own_labels[step][:, :-1]).all()
            seen += np.hstack([own_inputs[step], own_labels[step][:, -1:]]).tolist()
    return seen


@pytest.fixture
def shards(data, tmp_path):
    return data.prepare(write_shards(tmp_path / "shards", TRAIN, VAL), f"--length={LENGTH}")


@pytest.mark.parametrize("device", ["rehearsal", CUDA])
def test_each_epoch_has_every_window_once_whatever_feeds_it(tmp_path, shards, device):
    model, run = lower_text(DESCRIPTION), {"data": shards, "epochs": 2}
    stock = train(tmp_path, model, tuning="stock", record=[*SEEN, "final"], **run)
    seen = samples_seen([stock])
    assert sorted(seen[:21]) == sorted(seen[21:]) == sorted(windows_of(TRAIN))
    assert seen[:21] not in (seen[21:], windows_of(TRAIN))

    final = stock.tensors("final")
    table, weight, bias = (final[it["name"]] for it in model["networks"][0]["parameters"])
    test = np.array(windows_of(VAL))
    logits = table[test[:, :-1]] @ weight.T + bias
    losses = (
        np.log(np.exp(logits).sum(-1)) - np.take_along_axis(logits, test[:, 1:, None], -1)[..., 0]
    )
    assert stock.finished["test_loss"] == pytest.approx(losses.mean(), 1e-5)

    assert samples_seen([train(tmp_path, model, device=device, record=SEEN, **run)]) == seen
    ranks = train_ranks(tmp_path, model, 2, record=SEEN, **run)
    assert samples_seen(ranks) == seen
    assert ranks[0].finished["test_loss"] == pytest.approx(losses.mean(), 1e-4)


def test_a_python_engine_reads_the_same_subset_and_part_of_the_test(tmp_path, shards):
    model = lower_text(DESCRIPTION)
    model["data"]["test_samples"] = 2
    run = {"data": shards, "limit": 6, "steps": 4, "tuning": "stock"}
    worker = train(tmp_path, model, record=SEEN, **run)
    seen = samples_seen([worker])
    assert sorted(seen[:6]) == sorted(seen[6:]) != sorted(windows_of(TRAIN)[:6])
    assert len(set(map(tuple, seen)) & set(map(tuple, windows_of(TRAIN)))) == 6
    assert worker.metrics["test_samples"]["value"] == 2
    specs = {"run": make_spec(model, engine="pytorch", **run)}
    (finished,) = run_all(tmp_path / "pytorch", "pytorch", specs)["run"][0]["finished"]
    for figure in ("samples", "train_loss", "test_loss"):
        assert finished[figure] == pytest.approx(worker.finished[figure], 1e-5)


def test_a_file_far_beyond_the_memory_takes_none_of_it(tmp_path):
    count, path = 5 << 30, write(tmp_path / "train.bin", b"")
    with path.open("r+b") as file:  # All before the last tokens is a hole.
        file.seek(2 * count)
        file.write(VAL.tobytes())
    split = {"inputs": str(path), "token_bytes": 2}
    whole = {"train": split | {"samples": str(count // LENGTH)}}
    tail = {"train": split | {"samples": 3, "token_offset": str(2 * count)}}
    model = lower_text(DESCRIPTION)
    end = train(tmp_path, model, data=tail, batch=3, steps=1, record=SEEN)
    assert sorted(samples_seen([end])) == sorted(windows_of(VAL))
    run = {"data": whole, "batch": 64, "steps": 200, "memory_limit": 1 << 30}
    few, many = train(tmp_path, model, limit=64, **run), train(tmp_path, model, **run)
    assert many.metrics["epoch_samples"]["value"] == count // LENGTH
    # Unless they are let go, the pages of these 12,800 samples take 50 MiB or more.
    assert many.finished["peak_ram_bytes"] < few.finished["peak_ram_bytes"] + (25 << 20)
    path.unlink()


@pytest.mark.parametrize(
    ("content", "words"),
    [(TRAIN + 300, "beyond the vocabulary of 300"), (TRAIN[:100], "has too few tokens")],
)
def test_a_file_that_changes_after_its_check_fails_the_run(data, tmp_path, content, words):
    path = write(tmp_path / "train.bin", TRAIN.tobytes())
    prepared = data.prepare(path, f"--length={LENGTH}")
    write(path, content.tobytes())
    (rank,) = attempt(tmp_path, lower_text(DESCRIPTION), data=prepared)
    assert rank.failure["reason"] == "bad_data"
    assert words in rank.failure["detail"] and "changed after" in rank.failure["detail"]


def test_a_text_is_learnt_and_is_the_same_work_wherever_it_lies(site):
    text = b"So she went into the garden to cut a cabbage leaf. " * 200
    run = ("run", "transformer-small", *ONCE, "--steps", 40, "--data")
    first, copy = (write(site.folder / name, text) for name in ("a.txt", "b/copy"))
    refused = site.cli(*run, first, status=1)
    assert "holds the token 119, but" in refused.stdout + refused.stderr
    for path in (first, copy.parent):
        site.cli(*run, path, "--set", "vocabulary=120")
    one, other = site.sql("SELECT work_hash, test_loss FROM results WHERE state = 'succeeded'")
    assert one == other and one["test_loss"] < 1
