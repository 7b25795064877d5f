"""Every workload is the network that torchvision or its twin is.

Gradients are compared in double precision. In single, a value that rounds to the other side of a
ReLU changes them by more than a small mistake would.
"""

import numpy as np
import pytest
import torch

from tests.e2e.worker import (
    CATALOG,
    DEVICES,
    SGD,
    lower,
    lower_text,
    relative_error,
    train,
    worst_error,
)
from tests.twins.language import CONFIGS
from tests.twins.pairing import arrays, paired_parameters, recorded_batches
from tests.twins.workloads import TWINS, make_twin

BATCH = 2
BOTH, TUNED = ["stock", "tuned"], ["tuned"]
# The others are small enough for test_agreement_training.py. Stock builds the same operators as
# tuned with fewer fusions, so it is spared the networks whose weights take a gigabyte.
CASES = [
    ("alexnet", {"image": 96, "dropout": 0}, TUNED),
    ("cnn-224", {"classes": 5}, BOTH),
    ("cnn-scratch", {}, BOTH),
    ("densenet121", {"image": 64}, BOTH),
    ("paradnn-cnn", {}, BOTH),
    ("paradnn-cnn", {"block": "bottleneck", "blocks": 2, "filters": 4, "image": 230}, BOTH),
    ("paradnn-rnn", {}, BOTH),
    ("paradnn-rnn", {"cell": "gru", "layers": 3, "embed": 20, "length": 7}, BOTH),
    ("resnet-scratch", {}, TUNED),
    ("resnet18", {"image": 64}, BOTH),
    ("resnet18", {"stem": "cifar"}, TUNED),
    ("resnet50", {"image": 64}, TUNED),
    ("transformer", {"dropout": 0}, TUNED),
    ("vgg16", {"image": 32, "dropout": 0}, TUNED),
    ("vit-b16", {"image": 32}, TUNED),
]


def test_every_workload_has_a_twin():
    assert set(CATALOG) == {*TWINS, "xmc"}  # Its twin is in test_xmc.py.


@pytest.mark.parametrize("name", TWINS)
def test_settings_equal_the_twins(name):
    model = lower(name)
    with torch.device("meta"):
        twin = make_twin(name)
    data, optimizer = model["data"], twin.optimizers()[0]
    assert model["batch"] == twin.batch
    assert data["classes"] == twin.classes
    assert [data["source_tokens"]] * bool(data["source_tokens"]) + data["shape"] == [*twin.sample]
    if data["kind"] == "images":
        assert (data["mean"], data["deviation"]) == (twin.mean, twin.deviation)

    given = model["optimizer"]
    algorithm = given["algorithm"].replace("_", "") + "w" * bool(given["weight_decay"])
    assert algorithm == type(optimizer).__name__.lower()
    assert given["clip_norm"] == twin.clip_norm
    in_torch = {"lr": given["learning_rate"], "momentum": given["momentum"]}
    in_torch |= {"weight_decay": given["weight_decay"]}
    in_torch |= {"betas": (given["beta1"], given["beta2"])}
    in_torch |= {"alpha": given["decay"], "eps": given["epsilon"]}
    assert all(optimizer.defaults.get(key, value) == value for key, value in in_torch.items())

    # Dropout is off where tensors are compared, so its rates are checked here.
    operators = [op for network in model["networks"] for op in network["operators"]]
    rates = {op.get("rate", op.get("dropout", 0)) for op in operators}
    modules = twin.networks.modules()
    assert rates == {0} | {module.p for module in modules if isinstance(module, torch.nn.Dropout)}


def errors_of_one_step(directory, name, settings, **run):
    """How far the worker is from the twin, which computes in double precision."""
    torch.manual_seed(0)
    twin, model = make_twin(name, **settings), lower(name, **settings)
    model["data"] |= {"train_samples": BATCH, "test_samples": 1}
    parameters = paired_parameters(twin, model)
    for parameter in parameters.values():
        # Weights that start as all zeros or ones would hide mistakes.
        if parameter.min() == parameter.max():
            parameter.data += 0.1 * torch.randn_like(parameter)
    rank = train(
        directory,
        model,
        steps=1,
        batch=BATCH,
        optimizer=SGD,
        given={"weights": arrays(parameters, model)},
        record=["source", "inputs", "labels", "outputs", "gradients", "statistics"],
        **run,
    )

    network, outputs = twin.networks.double()[0], {}
    network.register_forward_hook(
        lambda _, __, output: outputs.update({0: output.detach().numpy()})
    )
    (batch,) = recorded_batches(rank, model)
    loss = twin.loss(*(part.double() if part.is_floating_point() else part for part in batch))
    loss.backward()
    gradients = arrays({key: parameter.grad for key, parameter in parameters.items()}, model)
    errors = {
        "outputs": relative_error(rank.tensors("outputs"), outputs),
        "loss": abs(rank.finished["train_loss"] / loss.item() - 1),
        "gradients": worst_error(rank.tensors("gradients"), gradients),
    }
    norms = {id(m.weight): m for m in network.modules() if isinstance(m, torch.nn.BatchNorm2d)}
    if in_order := [norms[id(p)] for p in parameters.values() if id(p) in norms]:
        wanted = torch.cat([torch.stack([m.running_mean, m.running_var]) for m in in_order], dim=1)
        errors["statistics"] = relative_error(rank.tensors("statistics"), {0: wanted.numpy()})
    return errors


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "settings", "tuning"),
    [(name, settings, tuning) for name, settings, tunings in CASES for tuning in tunings],
    ids=lambda value: ",".join(map(str, value.values())) if isinstance(value, dict) else value,
)
def test_outputs_and_gradients_equal_the_twins(scratch, name, settings, tuning, device):
    errors = errors_of_one_step(scratch, name, settings, tuning=tuning, device=device, double=True)
    assert all(error < 1e-8 for error in errors.values()), errors


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("name", "settings"), [("cnn-224", {}), ("resnet18", {"image": 64})])
def test_the_kernels_that_only_single_precision_has_agree_too(scratch, name, settings, device):
    errors = errors_of_one_step(scratch, name, settings, precision="ieee", device=device)
    assert errors.pop("gradients") < 0.05
    assert all(error < 1e-4 for error in errors.values()), errors


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "settings"),
    [("llama-small", {"layers": 2}), ("gpt2", {"layers": 1, "vocabulary": 99})],
)
def test_language_models_equal_the_twins(scratch, name, settings, device):
    # Rotary frequencies are exact only in single precision, and no ReLU makes that a risk.
    settings = settings | {"length": 24}
    errors = errors_of_one_step(scratch, name, settings, precision="ieee", device=device)
    assert all(error < 1e-4 for error in errors.values()), errors


@pytest.mark.parametrize("name", CONFIGS)
def test_language_models_too_large_to_train_have_the_twins_shapes_and_constants(name):
    model = lower(name, length=2)
    with torch.device("meta"):
        twin = make_twin(name)
        paired_parameters(twin, model)
    (network,), modules = model["networks"], list(twin.networks.modules())
    sizes = [np.prod(parameter["shape"]) for parameter in network["parameters"]]
    assert sum(sizes) == sum(parameter.numel() for parameter in twin.networks.parameters())
    operators = network["operators"]
    epsilons = {op.get("epsilon", op.get("norm_epsilon", 0)) for op in operators}
    assert epsilons == {getattr(module, "eps", 0) for module in modules}
    rates = [op["frequencies"] for op in operators if "frequencies" in op]
    np.testing.assert_allclose(rates, [it.rates for it in modules if hasattr(it, "rates")], 1e-6)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "layers",
    [
        "{conv: 4}, {residual: [relu]}, relu, {max_pool: {kernel: 3, stride: 2, pad: 1}}",
        "{conv: 4}, relu, {concat: [[max_pool], [avg_pool], [{conv: {filters: 2, kernel: 5}}]]}",
        "relu, max_pool, {conv: 4}, tanh, relu, {residual: []}, sigmoid, {leaky_relu: 0.1}",
        "{conv: 6}, {reshape: [3, 16, 8]}, batch_norm, relu, flatten, relu, {dense: 5}, batch_norm",
        "{conv: 4}, {reshape: [4, -1]}, {concat: [[], [gelu]]}, transpose, {recurrent: 6}, relu",
        "{conv: 4}, {reshape: [4, -1]}, {dense: 6}, relu, {attention: 2}, {select: 1}, relu",
    ],
    ids=["shared", "branches", "activations", "views", "sequence", "select"],
)
def test_tuning_changes_nothing_in_users_unusual_networks(tmp_path, layers, device):
    model = lower_text(
        "{input: {image: [3, 10, 10], samples: 16}, optimizer: {sgd: 0.1}, batch: 8,"
        f" layers: [{layers}, flatten, {{dense: $classes}}]}}"
    )
    run = {"steps": 3, "device": device, "double": True, "record": ["initial", "final"]}
    stock, tuned = (train(tmp_path, model, tuning=tuning, **run).updates() for tuning in BOTH)
    assert worst_error(tuned, stock) < 1e-8
