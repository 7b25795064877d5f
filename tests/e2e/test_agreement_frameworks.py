"""From one seed, PyTorch, TensorFlow and JAX draw the worker's weights and batches, and learn what
it learns."""

import numpy as np

from tests.e2e.frameworks import ENGINES, run_all
from tests.e2e.worker import (
    SGD,
    WEIGHTS,
    lower,
    lower_text,
    make_spec,
    relative_error,
    run_specs,
    train,
)

# The layers that the named workloads lack, and batch norm in a shallow network.
ZOO = """
input: [3, 8, 6]
classes: 3
layers:
  - concat:
      - [{conv: {filters: 3, kernel: 3, pad: 1, bias: false}}, batch_norm, gelu]
      - [{conv: {filters: 3, kernel: 1}}, leaky_relu]
  - avg_pool: 2
  - reshape: [6, 12]
  - transpose
  - dense: 4
  - layer_norm
  - sigmoid
  - flatten
  - batch_norm
  - dense: $classes
objective: classify
optimizer: {sgd: {lr: 0.05, momentum: 0.9}}
batch: 8
"""
# A quarter of the tokens are the padding.
TOKENS = """
input: {tokens: 6, vocabulary: 4}
layers:
  - embedding: {width: 8, padding: 1}
  - dense: 8
  - gelu_tanh
  - dense: 8
  - silu
  - dense: $vocabulary
objective: next_token
optimizer: {sgd: {lr: 0.5}}
batch: 8
"""
DROPOUT = """
input: {values: 64}
classes: 4
layers: [{dropout: 0.5}, {dense: $classes}]
objective: classify
optimizer: {sgd: {lr: 0.1}}
batch: 32
"""
# With its usual epsilon, Adam magnifies rounding.
ADAM = {"algorithm": "adam", "learning_rate": 0.01, "beta1": 0.8, "beta2": 0.9, "epsilon": 0.01}
# With ParaDnn's epsilon of 1, an embedding's updates are as small as its rounding.
RMS_PROP = {"algorithm": "rms_prop", "learning_rate": 0.01, "decay": 0.9, "momentum": 0.9}
RMS_PROP["epsilon"] = 1e-3
PLAIN = SGD | {"momentum": 0}
# Ten steps, through several epochs that end in a short batch.
SMALL = {"batch": 8, "limit": 20, "steps": 10}
LARGE = {"batch": 4, "limit": 4, "steps": 1, "optimizer": PLAIN}


def tunings(engine, name):
    """Both for one, and else the one that is quicker to start. torch.compile takes too long."""
    if engine in ("libtorch", "pytorch"):
        return ["stock"]
    if name == {"tensorflow": "paradnn-rnn", "jax": "fnn"}[engine]:
        return ["stock", "tuned"]
    return ["tuned" if engine == "jax" or name == "zoo" else "stock"]


def test_every_framework_trains_as_the_worker_does(tmp_path):
    cases = {
        "fnn": (lower("fnn"), SMALL, 1e-4),
        "cnn-mnist": (lower("cnn-mnist"), SMALL | {"optimizer": PLAIN}, 1e-4),
        "cnn-cifar": (lower("cnn-cifar"), LARGE, 1e-4),
        "cnn-224": (lower("cnn-224"), LARGE, 1e-3),
        "rnn": (lower("rnn"), LARGE | {"steps": 3}, 1e-4),
        "lstm": (lower("lstm"), LARGE | {"steps": 3}, 1e-4),
        "autoencoder": (lower("autoencoder"), LARGE | {"steps": 5, "optimizer": ADAM}, 1e-4),
        "paradnn-fc": (lower("paradnn-fc"), SMALL, 1e-4),
        "paradnn-rnn": (
            lower("paradnn-rnn", cell="gru", layers=2),
            LARGE | {"steps": 5, "optimizer": RMS_PROP},
            1e-4,
        ),
        "tokens": (lower_text(TOKENS), SMALL, 1e-5),
        # In single precision, batch norms magnify rounding.
        "zoo": (lower_text(ZOO), SMALL, 1e-3),
        "paradnn-cnn": (lower("paradnn-cnn", filters=4), LARGE, 2e-2),
        "resnet18": (lower("resnet18", stem="cifar"), LARGE, 2e-2),
    }
    workers = {
        name: train(tmp_path, model, record=WEIGHTS, tuning="stock", **options)
        for name, (model, options, _) in cases.items()
    }
    worker_ways = {name: run_specs([spec])[0] for name, spec in other_ways("libtorch").items()}
    wrong = []
    for engine in ENGINES:
        specs = {
            f"{name} {tuning}": make_spec(model, engine=engine, tuning=tuning, **options)
            for name, (model, options, _) in cases.items()
            for tuning in tunings(engine, name)
        }
        specs |= other_ways(engine)
        results = run_all(tmp_path / engine, engine, specs)
        for label, (events, weights) in results.items():
            name = label.split()[0]
            fused = engine != "pytorch" and specs[label]["run"]["tuning"] == "tuned"
            check_metrics(events["metric"], (workers | worker_ways)[name].metrics, fused)
            if name not in cases:
                continue
            worker, bound = workers[name], cases[name][2]
            initial = worker.tensors("initial")
            updates = {key: value.astype(float) - initial[key] for key, value in weights.items()}
            errors = {"updates": relative_error(updates, worker.updates())}
            for figure in ("steps", "samples", "train_loss", "test_loss", "weights_checksum"):
                errors[figure] = abs(events["finished"][0][figure] / worker.finished[figure] - 1)
            print(engine, label, f"{max(errors.values()):.1e}")
            wrong += [(engine, label, *error) for error in errors.items() if not error[1] < bound]
        check_other_ways(results)
    assert not wrong


def check_metrics(metrics, wanted, fused):
    """The engine reports the worker's metrics, and lacks a value only for a fused step's phases."""
    metrics = [it for it in metrics if it["name"] != "state_bytes"]  # It serves sharding.
    assert {it["name"]: it["unit"] for it in metrics} == {k: v["unit"] for k, v in wanted.items()}
    for metric in metrics:
        if metric["name"].startswith("phase_") and fused:
            assert "value" not in metric and "--tuning stock" in metric["missing_reason"]
        elif metric["name"] in ("traffic_per_step", "epoch_samples"):
            assert metric["value"] == wanted[metric["name"]]["value"]
        elif "value" in wanted[metric["name"]]:
            assert metric["value"] > 0, metric


def other_ways(engine):
    common = {"engine": engine, "tuning": tunings(engine, "")[0], "batch": 32, "limit": 64}
    dropout = lower_text(DROPOUT)
    frozen = {"optimizer": PLAIN | {"learning_rate": 0}, "batch": 64}
    return {
        "infer": make_spec(dropout, task="infer", **common),
        "dropout": make_spec(dropout, epochs=3, **common | frozen),
        "seek": make_spec(dropout, epochs=50, until_accuracy=0.4, **common),
        "miss": make_spec(dropout, epochs=2, until_accuracy=0.999, **common),
        "fp32": make_spec(lower_text(ZOO), steps=2, **common),
        "bf16": make_spec(lower_text(ZOO), steps=2, precision="bf16", **common),
    }


def check_other_ways(results):
    def metrics(name):
        return {metric["name"]: metric.get("value") for metric in results[name][0]["metric"]}

    assert 0 < metrics("infer")["latency_p50"] <= metrics("infer")["latency_p99"]
    assert "train_loss" not in results["infer"][0]["finished"][0]
    # Weights and samples stay the same, so only new masks can change the loss.
    losses = [epoch["train_loss"] for epoch in results["dropout"][0]["epoch"]]
    assert len(set(losses)) == 3 and np.ptp(losses) > 1e-3
    *before, last = results["seek"][0]["epoch"]
    assert last["test_accuracy"] >= 0.4 > max((e["test_accuracy"] for e in before), default=0)
    assert metrics("seek")["time_to_accuracy"] == last["elapsed_s"]
    best = max(epoch["test_accuracy"] for epoch in results["miss"][0]["epoch"])
    assert metrics("miss")["best_test_accuracy"] == best
    exact, low = (results[name][0]["finished"][0]["train_loss"] for name in ("fp32", "bf16"))
    assert 1e-6 < abs(low / exact - 1) < 0.05
