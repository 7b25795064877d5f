"""The engine pytorch has the worker's layers and recipe, and learns the same however it splits,
recomputes or compiles a step."""

from functools import partial

import numpy as np
import pytest
import torch

from tests.e2e.frameworks import run_all
from tests.e2e.support import ROOT
from tests.e2e.worker import WEIGHTS, lower_text, make_spec, relative_error, train

# Its key heads, window and tied head leave little of a language model untried.
LANGUAGE = """
input: {tokens: 8, vocabulary: $words}
layers:
  - embedding: {width: 16, padding: 3}
  - repeat:
      times: $layers
      layers:
        - residual:
            - rms_norm
            - grouped_attention:
                {heads: 4, key_heads: 2, head_size: 6, window: 5, bias: all, qk_norm: 0.001,
                 dropout: $dropout, rotary: {base: 100}}
        - residual: [rms_norm, {gated_mlp: {units: 24, bias: true}}, {dropout: $dropout}]
  - rms_norm
  - dense: {units: $vocabulary, tied: true}
objective: next_token
optimizer: {sgd: 0.1}
batch: 8
"""
TRANSLATOR = """
input: {tokens: 5, source_tokens: 7, vocabulary: 20}
encoder: [{embedding: 8}, {positions: sinusoidal}, {residual: [{attention: 2}]}, layer_norm]
layers:
  - embedding: {width: 8, tied: true}
  - positions: {rows: 9}
  - residual: [{attention: {heads: 2, causal: true, scale: 0.9}}]
  - residual: [{attention: {heads: 2, cross: true}}]
  - residual: [{dense: 8}, gelu_tanh]
  - dense: $vocabulary
objective: next_token
optimizer: {sgd: 0.1}
batch: 8
"""
VISION = """
input: [3, 4, 4]
classes: 3
layers:
  - conv: 4
  - residual: [{conv: {filters: 4, kernel: 1}}, batch_norm, silu]
  - reshape: [4, -1]
  - class_token
  - residual: [{attention: 2}]
  - select: 0
  - dense: $classes
objective: classify
optimizer: {sgd: 0.1}
batch: 8
"""
# Each epoch ends in one sample: fewer than its micro-batches, and none for a second rank.
RUN = {"batch": 11, "limit": 23, "steps": 10, "tuning": "stock"}
# With its usual epsilon, Adam magnifies rounding. This one also lets the gradients' scale show.
ADAMW = {"algorithm": "adam", "learning_rate": 0.01, "beta1": 0.8, "beta2": 0.9, "epsilon": 0.01}
ADAMW |= {"weight_decay": 0.3, "clip_norm": 0.5}


def language(dropout=0, vocabulary=40, layers=2):
    settings = f"parameters: {{dropout: {dropout}, words: {vocabulary}, layers: {layers}}}"
    return lower_text(settings + LANGUAGE)


def spec_of(model, work=None, **run):
    spec = make_spec(model, engine="pytorch", **RUN | run)
    spec["run"]["model"] |= work or {}
    return spec


def error_of(result, initial, finished, final):
    events, weights = result
    updates = [{k: it[k].astype(float) - initial[k] for k in it} for it in (weights, final)]
    figures = ("steps", "train_loss", "test_loss")
    errors = [abs(events["finished"][0][it] / finished[it] - 1) for it in figures]
    return np.max([relative_error(*updates), *errors])


def error_from_worker(result, worker):
    return error_of(result, worker.tensors("initial"), worker.finished, worker.tensors("final"))


def errors_by_way(folder, tuning, vocabulary=40):
    """How far each way of taking ten steps ends from the plain one."""
    models = {"language": language(vocabulary=vocabulary)}
    models |= {"adamw": language() | {"optimizer": ADAMW}}
    models |= {"translator": lower_text(TRANSLATOR), "vision": lower_text(VISION)}
    again, split = {"recompute": True}, {"accumulate": 4}
    spec = partial(spec_of, tuning=tuning)
    specs = {name: spec(model) for name, model in models.items()}
    specs |= {f"{name} recomputed": spec(model, again) for name, model in models.items()}
    specs |= {f"{name} split": spec(models[name], split) for name in ("language", "adamw")}
    dropping = {"plain": spec(language(0.3)), "recomputed": spec(language(0.3), again)}
    results = run_all(folder / "one", "pytorch", specs | dropping)
    both = {"language ranks": spec(models["language"], again | split)}
    both["adamw ranks"] = spec(models["adamw"])
    results |= run_all(folder / "two", "pytorch", both, world=2)
    for events, _ in results.values():
        assert ("torch.compile" in events["started"][0]["optimisations"]) == (tuning == "tuned")

    workers = {name: train(folder, it, record=WEIGHTS, **RUN) for name, it in models.items()}
    errors = {it: error_from_worker(results[it], workers[it.split()[0]]) for it in specs | both}
    undropped = train(folder, language(), record=WEIGHTS, **RUN)
    assert error_from_worker(results["plain"], undropped) > 0.01
    initial, (events, final) = undropped.tensors("initial"), results["plain"]
    errors["dropout"] = error_of(results["recomputed"], initial, *events["finished"], final)
    statistics = (folder / f"one/{it}.statistics.npz" for it in ("vision recomputed", "vision"))
    return errors | {"statistics": relative_error(*(dict(np.load(it)) for it in statistics))}


def test_it_trains_as_the_worker_does_however_it_takes_a_step(tmp_path):
    errors = errors_by_way(tmp_path, "stock")  # `./tasks bench compiled` does this for tuned.
    assert not {way: error for way, error in errors.items() if not error < 1e-4}


@pytest.fixture
def engine_package(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "agent/python")


def network_of(spec):
    from trainbench_engines.job import Job
    from trainbench_engines.pytorch_network import Network

    network = Network(Job(spec, None, None), torch.device("cpu"))
    assert all(weight.is_meta for weight in network.parameters())
    network.allocate(torch.device("cpu"))
    torch.manual_seed(0)
    for weight in network.weights():
        torch.nn.init.normal_(weight, std=0.3)
    return network


def test_recomputing_halves_what_twelve_layers_keep(engine_package):
    model = language(layers=12)

    def kept(work):
        network, sizes = network_of(spec_of(model, work)), []
        with torch.autograd.graph.saved_tensors_hooks(lambda it: sizes.append(it.nbytes), id):
            network(*torch.randint(40, (2, 32, 8)))
        return sum(sizes)

    assert kept({"recompute": True}) < kept({}) / 2


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 0.02)])
def test_tuned_finds_the_same_loss_without_all_logits(engine_package, precision, tolerance):
    vocabulary, samples = 1 << 14, 33
    model = language(vocabulary=vocabulary)
    torch.manual_seed(0)
    tokens = torch.randint(vocabulary, (samples, 8))
    found = {}
    for tuning in ("stock", "tuned"):
        network = network_of(spec_of(model, tuning=tuning, precision=precision))
        labels = network(tokens).argmax(2)  # The accuracy would otherwise be 0.
        labels[::3], labels[1, 2:] = tokens[::3], -100
        with torch.profiler.profile(record_shapes=True) as profile:
            loss, correct = network(tokens, labels)
            (loss / 7).backward()
        shapes = [shape for event in profile.events() for shape in event.input_shapes]
        assert ([samples * 8, vocabulary] in shapes) == (tuning == "stock")
        with torch.no_grad():
            assert network(tokens, labels) == (loss, correct)
        found[tuning] = [loss.detach(), correct, *(weight.grad for weight in network.weights())]
    for got, wanted in zip(found["tuned"], found["stock"], strict=True):
        assert torch.dist(got.double(), wanted.double()) <= tolerance * wanted.double().norm()
