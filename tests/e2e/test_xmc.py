"""Extreme classification: the full softmax of LibTorch, and SLIDE."""

import numpy as np
import pytest
import torch

from tests.e2e.data_support import sparse_rows, write_sparse
from tests.e2e.test_native import BITS, WIDTHS
from tests.e2e.worker import (
    DEVICES,
    WEIGHTS,
    Rank,
    lower,
    make_spec,
    relative_error,
    run_specs,
    train,
    with_tensors,
)

FEATURES, LABELS = 50, 37
SGD = {"algorithm": "sgd", "learning_rate": 1.0}


def random_text(count, seed):
    draw = np.random.default_rng(seed)
    lines = [f"{count} {FEATURES} {LABELS}"]
    for _ in range(count):
        labels = draw.choice(LABELS, draw.integers(1, 4), replace=False)
        features = draw.choice(FEATURES, draw.integers(0, 9), replace=False)
        pairs = [f"{feature}:{draw.normal(2, 3):.3f}" for feature in features]
        lines.append(" ".join([",".join(map(str, labels)), *pairs]))
    return "\n".join(lines) + "\n"


@pytest.fixture
def tiny(data, tmp_path):
    """A model and its data, of which a batch is all, so that the order does not matter."""
    source = write_sparse(tmp_path / "data", random_text(21, 1), random_text(70, 2))
    model = lower("xmc", features=FEATURES, labels=LABELS, hidden=19)
    return model, {"data": data.prepare(source), "batch": 21, "optimizer": SGD, "steps": 10}


def dense_batch(split):
    rows = sparse_rows(split)
    inputs, targets = torch.zeros(len(rows), FEATURES), torch.zeros(len(rows), LABELS)
    for i, (labels, features) in enumerate(rows):
        inputs[i, list(features)] = torch.tensor(list(features.values()))
        targets[i, labels] = 1 / len(labels)
    return inputs.double(), targets.double()


def assert_trains_as_pytorch(rank, data):
    initial = rank.tensors("initial")
    weights = {k: torch.tensor(v, dtype=torch.float64).requires_grad_() for k, v in initial.items()}
    optimizer = torch.optim.SGD(weights.values(), lr=SGD["learning_rate"])

    def score(inputs, targets):
        hidden = (inputs @ weights["dense1.weight"].T + weights["dense1.bias"]).relu()
        logits = hidden @ weights["dense2.weight"].T + weights["dense2.bias"]
        hits = targets.gather(1, logits.argmax(1, keepdim=True)) > 0
        return torch.nn.functional.cross_entropy(logits, targets), hits.double().mean().item()

    seen = []
    for _ in range(10):
        optimizer.zero_grad()
        loss, precision = score(*dense_batch(data["train"]))
        seen.append((loss.item(), precision))
        loss.backward()
        optimizer.step()
    wanted = {name: weight.detach().numpy() - initial[name] for name, weight in weights.items()}
    assert relative_error(rank.updates(), wanted) < 1e-4
    loss, precision = score(*dense_batch(data["test"]))
    assert rank.finished["test_loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert rank.finished["test_accuracy"] == pytest.approx(precision)
    return np.mean(seen, axis=0)


@pytest.mark.parametrize("device", [*DEVICES, "rehearsal"])
@pytest.mark.parametrize("tuning", ["stock", "tuned"])
def test_libtorch_trains_the_full_softmax(tmp_path, tiny, tuning, device):
    model, run = tiny
    rank = train(tmp_path, model, tuning=tuning, device=device, record=WEIGHTS, **run)
    loss, precision = assert_trains_as_pytorch(rank, run["data"])
    assert rank.finished["train_loss"] == pytest.approx(loss, rel=1e-4)
    assert rank.finished["train_accuracy"] == pytest.approx(precision)


@pytest.mark.parametrize("width", WIDTHS)
def test_slide_with_every_label_active_is_the_full_softmax(tmp_path, tiny, width):
    model, run = tiny
    spec = with_tensors(make_spec(model, engine="slide", **run), tmp_path, record=WEIGHTS)
    with Rank(spec, environment={BITS: str(width)}) as rank:
        rank.wait()
    assert_trains_as_pytorch(rank, run["data"])
    assert "train_loss" not in rank.finished and "train_accuracy" not in rank.finished
    assert "--until-accuracy" in " ".join(rank.all("warning"))


def test_slide_trains_only_the_active_labels(tmp_path):
    model = lower("xmc", features=500, labels=3000, samples=64, active=40)
    rank = train(tmp_path, model, engine="slide", batch=1, steps=1, record=WEIGHTS)
    assert np.count_nonzero(rank.updates()["dense2.bias"]) == 40


@pytest.mark.parametrize("family", ["simhash", "wta"])
def test_slide_learns_on_several_threads(tmp_path, family):
    settings = {"features": 2000, "labels": 3000, "samples": 8192, "active": 100, "lr": 0.003}
    model = lower("xmc", hash=family, **settings)
    rank = train(tmp_path, model, engine="slide", threads=2, epochs=12, until_accuracy=0.3)
    assert rank.metrics["time_to_accuracy"]["value"] > 0
    assert rank.finished["steps"] % 64 in (0, 50)  # It is also tested within epochs.


def test_slide_shows_divergence():
    model = lower("xmc", features=100, labels=300, samples=256, lr=1e30, optimizer="sgd")
    (rank,) = run_specs([make_spec(model, engine="slide")])
    assert rank.failure["reason"] == "diverged"


def test_both_engines_are_timed_to_one_precision_on_a_users_file(site):
    rows = "".join(f"{i % 20} {i % 20}:1 {20 + i % 7}:1\n" for i in range(400))
    data = write_sparse(site.folder / "data", *["400 27 20\n" + rows] * 2)
    run = ("--data", data, "--set", "lr=0.01", "--set", "active=10", "--until-accuracy", "0.9")
    site.cli("run", "xmc", "--engine", "libtorch,slide", "--device", "cpu", "--repeat", "1", *run)
    cases = site.rows("compare")
    assert [case["engine"] for case in cases] == ["libtorch", "slide"]
    assert cases[0]["work_hash"] == cases[1]["work_hash"]
    assert all(case["time_to_accuracy"] > 0 and case["test_accuracy"] >= 0.9 for case in cases)
    assert site.rows("results")[0]["param_count"] == 28 * 128 + 129 * 20
    (shown,) = site.rows("data", "show", data)
    assert (shown["train"], shown["features"], shown["classes"]) == (400, 27, 20)
    failed = site.cli("run", "cnn-mnist", "--data", data, "--device", "cpu", status=1)
    assert "use it with the workload xmc" in failed.stdout + failed.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fnn", "--engine", "slide"], "trains only on sparse input"),
        (["xmc", "--engine", "slide", "--device", "cuda"], "runs only on a CPU"),
        (["xmc", "--engine", "slide", "--task", "infer"], "only trains"),
        (["xmc", "--engine", "slide", "--tuning", "stock"], "has no stock form"),
        (["xmc", "--engine", "native"], "lacks the objective multi_label"),
        (["xmc", "--ranks-per-node", "2"], "runs as one rank"),
        (["xmc", "--data", "mnist"], "reads sparse samples"),
        (["xmc", "--set", "hashes=31"], "--set hashes takes"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_queued(site, arguments, words):
    assert words in site.cli("run", *arguments, status=2).stderr
