"""From the same weights and batches, the worker trains as PyTorch does.

Training uses plain SGD, because Adam magnifies rounding and hides a wrong gradient scale. The
optimizers are compared apart, on given gradients.
"""

from functools import partial

import numpy as np
import pytest
import torch

from tests.e2e.worker import (
    DEVICES,
    SGD,
    gan_noise,
    lower,
    lower_text,
    prepared_data,
    relative_error,
    train,
    worst_error,
)
from tests.twins.language import adamw
from tests.twins.pairing import arrays, load_weights, paired_parameters, recorded_batches
from tests.twins.workloads import make_twin

# Rounding alone gives about 2e-6. A value that rounds to the other side of a ReLU or a pool adds
# up to 1e-4, so if a convolutional network fails narrowly, first try other seeds.
TOLERANCE = 1e-4
STEPS = 10
TUNINGS = ["stock", "tuned"]
NOISE = gan_noise(STEPS, batch=64)


def worker_training(tmp_path, name, settings=None, **run):
    """Ten steps on the path of a real run: seeded weights, and shuffled synthetic data."""
    model = lower(name, **(settings or {}))
    model["data"] |= {"train_samples": 4 * model["batch"], "test_samples": 4}
    rank = train(
        tmp_path,
        model,
        steps=STEPS,
        optimizer=SGD,
        precision="ieee",
        given={"noise": NOISE} if name == "gan" else {},
        record=["initial", "final", "inputs", "labels"],
        **run,
    )
    return model, rank


def twin_training(twin, model, rank):
    """The twin's updates from the worker's first weights and batches."""
    parameters, initial = paired_parameters(twin, model), rank.tensors("initial")
    load_weights(parameters, initial)
    noise = iter(torch.from_numpy(NOISE).flatten(0, 1))
    twin.noise = lambda _real: next(noise)
    twin.optimizer = partial(torch.optim.SGD, lr=SGD["learning_rate"])
    optimizers = twin.optimizers()
    batches = recorded_batches(rank, model)
    assert len(batches) == STEPS
    for batch in batches:
        twin.step(batch, optimizers)
    final = arrays(parameters, model)
    return {name: final[name].astype(np.float64) - initial[name] for name in final}


def assert_all_three_agree(tmp_path, name, settings=None, **run):
    updates = {}
    for tuning in TUNINGS:
        model, rank = worker_training(tmp_path, name, settings, tuning=tuning, **run)
        updates[tuning] = rank.updates()
        wanted = twin_training(make_twin(name, **(settings or {})), model, rank)
        assert relative_error(updates[tuning], wanted) < TOLERANCE, tuning
    assert relative_error(updates["tuned"], updates["stock"]) < TOLERANCE


@pytest.mark.worker_only
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["fnn", "cnn-mnist", "rnn", "gan"])
def test_stock_tuned_and_twin_make_the_same_updates(tmp_path, name, device):
    assert_all_three_agree(tmp_path, name, device=device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("autoencoder", {}),
        ("cnn-cifar", {}),
        ("gru", {}),
        ("lstm", {}),
        ("paradnn-fc", {}),
        ("paradnn-rnn", {"cell": "lstm", "layers": 2, "vocabulary": 16}),
        ("transformer-small", {}),
    ],
)
def test_the_other_small_workloads_agree_too(tmp_path, name, settings, device):
    assert_all_three_agree(tmp_path, name, settings, device=device)


@pytest.mark.worker_only
def test_a_gradient_scale_that_is_slightly_wrong_does_not_agree(tmp_path):
    model, rank = worker_training(tmp_path, "fnn")
    twin = make_twin("fnn")
    # As if the loss were averaged over one sample too few.
    scale = twin.batch / (twin.batch - 1)
    twin.phases = [(twin.networks[0], lambda *batch: scale * twin.loss(*batch))]
    wrong = twin_training(twin, model, rank)
    assert relative_error(rank.updates(), wrong) > 10 * TOLERANCE


@pytest.mark.worker_only
@pytest.mark.parametrize("device", [*DEVICES, "rehearsal"])
@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize(
    ("name", "settings", "optimizer"),
    [
        ("fnn", {}, None),
        ("fnn", {"momentum": 0.9}, partial(torch.optim.SGD, lr=0.01, momentum=0.9)),
        ("cnn-mnist", {}, None),
        ("paradnn-fc", {}, None),
        ("llama-small", {"clip_norm": 0}, partial(adamw, lr=0.0006)),
        # Some steps' gradients are shorter than this, and some longer.
        ("llama-small", {"clip_norm": 26}, partial(adamw, lr=0.0006)),
    ],
    ids=["sgd", "momentum", "adam", "rmsprop", "adamw", "clipped"],
)
def test_optimizers_agree_on_given_gradients(tmp_path, name, settings, optimizer, tuning, device):
    # A tuned engine lays out this convolution's weight differently from its other parameters.
    model = lower_text(
        "input: [3, 4, 4]\nlayers: [{conv: 5}, flatten, {dense: 10}]\noptimizer: {sgd: 1}\nbatch: 2"
    )
    random = np.random.default_rng(0)
    gradients = {}
    for parameter in model["networks"][0]["parameters"]:
        # From below epsilon to above one, so that every term of the rule matters somewhere.
        sizes = 10 ** random.uniform(-9, 1, parameter["shape"])
        values = sizes * random.standard_normal((STEPS, *parameter["shape"]))
        gradients[parameter["name"]] = values.astype(np.float32)
    rank = train(
        tmp_path,
        model,
        steps=STEPS,
        optimizer=lower(name, **settings)["optimizer"],
        tuning=tuning,
        device=device,
        given={"gradients": gradients},
        record=["initial", "final"],
    )

    initial = rank.tensors("initial")
    weights = {key: torch.tensor(value, dtype=torch.float64) for key, value in initial.items()}
    reference = (optimizer or make_twin(name).optimizer)(weights.values())
    clipped = []
    for step in range(STEPS):
        for key, weight in weights.items():
            weight.grad = torch.tensor(gradients[key][step], dtype=torch.float64)
        if bound := settings.get("clip_norm"):
            clipped.append(bool(torch.nn.utils.clip_grad_norm_(weights.values(), bound) > bound))
        reference.step()
    assert set(clipped) == ({False, True} if settings.get("clip_norm") else set())
    wanted = {key: weight.numpy() - initial[key] for key, weight in weights.items()}
    assert worst_error(rank.updates(), wanted) < TOLERANCE


@pytest.mark.worker_only
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("name", ["cnn-mnist", "cnn-224"])
def test_real_images_reach_the_network_as_in_the_twin(tmp_path, name, tuning, device):
    twin = make_twin(name)
    images, _ = twin.random_samples(3)
    data = prepared_data(tmp_path, (images.numpy(), [0, 1, 2]))
    run = {"tuning": tuning, "device": device, "batch": 3, "steps": 1}
    rank = train(tmp_path, name, data=data, record=["inputs", "labels"], **run)
    wanted = twin.normalised(images).numpy()[rank.tensors("labels")[0]]
    np.testing.assert_allclose(rank.tensors("inputs")[0], wanted, atol=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_the_small_transformer_learns_its_rule_and_no_more(tmp_path, device):
    # No model can beat 3/32 ln 64 = 0.39 unless its mask lets it see the future.
    rank = train(tmp_path, "transformer-small", steps=300, device=device)
    assert 0.38 < rank.finished["test_loss"] < 0.45
