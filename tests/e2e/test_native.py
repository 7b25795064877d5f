"""The engine native computes what LibTorch computes: in its plain loops, and in its kernels at
every vector width that this processor has."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.worker import (
    SGD,
    WEIGHTS,
    Rank,
    lower,
    lower_text,
    make_spec,
    relative_error,
    run_specs,
    small,
    train,
    with_tensors,
)

TOLERANCE = 1e-4
BITS = "TRAINBENCH_VECTOR_BITS"
FLAGS = Path("/proc/cpuinfo").read_text().split()
WIDTHS = [128] + [256] * ("avx2" in FLAGS) + [512] * ("avx512vl" in FLAGS)
FORMS = ["stock", *WIDTHS]
FUNCTIONS = ["relu", "relu", "leaky_relu", "gelu", "tanh", "sigmoid"]
# Around the ends of vectors, tiles and panels.
SIZES = [1, 3, 7, 15, 16, 17, 31, 33, 48, 63, 65, 83]


def native(tmp_path, model, form, *, given=None, record=(), threads=2, **run):
    """Runs the plain loops, or the kernels with vectors of so many bits."""
    tuning = "stock" if form == "stock" else "tuned"
    spec = make_spec(model, engine="native", tuning=tuning, threads=threads, **run)
    spec = with_tensors(spec, tmp_path, given=given, record=record)
    with Rank(spec, environment={} if form == "stock" else {BITS: str(form)}) as rank:
        rank.wait()
    assert rank.finished
    assert rank.started["environment"].get("vector_bits", "stock") == str(form)
    return rank


def describe(shape, layers, batch, **more):
    top = {"input": shape, "layers": layers, "optimizer": {"sgd": 0.01}, "batch": batch} | more
    model = lower_text(json.dumps(top))
    model["data"] |= {"test_samples": batch + 2}
    return model


def random_convolutions(draw):
    def conv(**fixed):
        kernel = draw.choice([1, 2, 3, 3, 5])
        settings = {"filters": draw.choice(SIZES), "kernel": kernel, "bias": draw.random() < 0.7}
        settings |= {"stride": draw.choice([1, 1, 2]), "pad": draw.randint(kernel // 2, kernel)}
        return {"conv": settings | fixed}

    width = draw.choice(SIZES[1:])
    same = {"filters": width, "kernel": 3, "stride": 1, "pad": 1, "bias": False}
    shortcut = draw.choice([[], [conv(**same | {"kernel": 1, "pad": 0})]])
    pools = [
        {"max_pool": {"kernel": 3, "stride": 2, "pad": 1}},
        {"max_pool": 2},
        {"avg_pool": {"kernel": 2, "stride": 1}},
        {"adaptive_avg_pool": draw.choice([1, 3])},
    ]
    layers = [conv(stride=1), *draw.sample(["relu", {"max_pool": 2}], draw.randint(0, 2))]
    layers += [conv(stride=1), "relu", {"max_pool": 2}, conv(filters=width, bias=False)]
    layers += ["batch_norm", draw.choice(FUNCTIONS)]
    layers += [{"residual": {"layers": [conv(**same), "batch_norm"], "shortcut": shortcut}}, "relu"]
    layers += [draw.choice(pools), "flatten", {"dense": draw.choice(SIZES)}, "tanh"]
    return [draw.choice([1, 3]), draw.randint(17, 20), draw.randint(17, 20)], layers


def random_sequences(draw):
    steps, width = draw.randint(1, 5), draw.choice(SIZES[1:])
    recurrent = {"units": draw.choice([*SIZES[1:], 211]), "layers": draw.randint(1, 3)}
    layers = [{"dense": {"units": steps * width, "bias": False}}, "batch_norm"]
    layers += [draw.choice(FUNCTIONS), {"reshape": [steps, width]}]
    layers += [{"residual": [{"dense": width}]}, {"recurrent": recurrent}]
    layers += [draw.choice(["flatten", {"select": draw.randrange(steps)}])]
    layers += [{"dense": draw.choice([256, 401])}, "relu"]
    return draw.choice([5, 400, 1001]), layers


def random_model(seed):
    draw = random.Random(seed)
    shape, layers = (random_sequences if seed % 2 else random_convolutions)(draw)
    batch = draw.choice([5, 9, 21, 70] if seed % 2 else [4, 5, 9])
    return describe(shape, [*layers, {"dense": "$classes"}], batch, classes=draw.choice(SIZES[1:]))


def assert_close(got, wanted, what):
    """Each tensor by itself, so that a large one cannot hide an error in a small one."""
    floor = 1e-2 * max(np.abs(array).max(initial=0) for array in wanted.values())
    assert got.keys() == wanted.keys()
    for name, array in wanted.items():
        error = np.linalg.norm(got[name] - array)
        assert error <= TOLERANCE * max(np.linalg.norm(array), floor), (what, name)


def assert_every_form_matches(tmp_path, model, threads):
    kinds = ["gradients", "outputs", "statistics"]
    run = {"limit": 2 * model["batch"] - 1, "steps": 2, "record": kinds}
    wanted = train(tmp_path, model, tuning="stock", double=True, **run)
    for form in FORMS:
        got = native(tmp_path, model, form, threads=threads, **run)
        for kind in kinds:
            assert_close(got.tensors(kind), wanted.tensors(kind), (form, kind))
        for figure in ("train_loss", "train_accuracy", "test_loss", "test_accuracy"):
            assert got.finished.get(figure) == pytest.approx(wanted.finished.get(figure), rel=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_gradients_match_libtorch_on_random_shapes(tmp_path, seed):
    assert_every_form_matches(tmp_path, random_model(seed), threads=1 + seed % 3)


@pytest.mark.parametrize("colours", [1, 3])
def test_gradients_match_where_narrow_layers_get_tall_tiles(tmp_path, colours):
    layers = [{"conv": {"filters": width, "kernel": 3, "pad": 1}} for width in (16, 16, 32, 9, 64)]
    layers += ["batch_norm", "tanh", "flatten", {"dense": "$classes"}]
    assert_every_form_matches(tmp_path, describe([colours, 5, 6], layers, 32), threads=2)


@pytest.mark.parametrize("engine", ["libtorch", "native"])
def test_only_tuned_runs_take_subnormal_numbers_as_zero_and_on_every_thread(tmp_path, engine):
    model = describe(512, [{"dense": {"units": 512, "bias": False}}], 2, classes=512)
    (weight,) = model["networks"][0]["parameters"]
    given = {
        "weights": {weight["name"]: np.zeros((512, 512), np.float32)},
        # The smallest normal number is 1.2e-38.
        "gradients": {weight["name"]: np.resize(np.float32([1e-39, 1e-35]), (1, 512, 512))},
    }
    run = {"engine": engine, "threads": 2, "steps": 1, "given": given, "record": WEIGHTS}
    for tuning, moved in {"stock": [True, True], "tuned": [False, True]}.items():
        rank = train(tmp_path, model, tuning=tuning, **run)
        assert ((rank.updates()[weight["name"]] != 0).reshape(-1, 2) == moved).all()
        listed = "subnormal numbers taken as zero" in rank.started["optimisations"]
        assert listed == (tuning == "tuned")


def test_gradients_match_for_a_convolutional_autoencoder_and_single_samples(tmp_path):
    same = {"kernel": 3, "pad": 1}
    layers = [{"conv": same | {"filters": 9}}, "relu", {"conv": same | {"filters": 3}}, "sigmoid"]
    model = describe([3, 7, 9], layers, 1, objective="reconstruct")
    assert_every_form_matches(tmp_path, model, threads=2)


@pytest.mark.worker_only
@pytest.mark.parametrize(
    ("name", "settings", "batch"),
    [
        ("fnn", {}, 32),
        ("cnn-mnist", {}, 16),
        ("cnn-cifar", {}, 16),
        ("cnn-224", {"image": 46}, 4),
        ("cnn-scratch", {}, 1),
        ("rnn", {}, 16),
        ("autoencoder", {}, 16),
    ],
)
def test_ten_steps_make_the_updates_of_libtorch(tmp_path, name, settings, batch):
    model = small(name, **settings)
    run = {"optimizer": SGD, "steps": 10, "batch": batch, "record": WEIGHTS}
    wanted = train(tmp_path, model, tuning="stock", **run).updates()
    for form in ("stock", WIDTHS[-1]):
        got = native(tmp_path, model, form, **run).updates()
        assert relative_error(got, wanted) < TOLERANCE, form


def test_resnet18_makes_the_update_of_libtorch_in_double_precision(tmp_path):
    # One step, since twenty batch norms magnify the rounding of floats with every further one.
    model = small("resnet18", image=32, classes=10)
    run = {"optimizer": SGD, "steps": 1, "batch": 16, "record": WEIGHTS}
    wanted = train(tmp_path, model, tuning="stock", double=True, **run).updates()
    got = native(tmp_path, model, WIDTHS[-1], **run).updates()
    assert relative_error(got, wanted) < TOLERANCE


@pytest.mark.parametrize(
    "optimizer",
    [
        SGD | {"momentum": 0.9},
        {"algorithm": "adam", "learning_rate": 0.001},
        {"algorithm": "rms_prop", "learning_rate": 0.01, "momentum": 0.5},
        {"algorithm": "adam", "learning_rate": 0.01, "weight_decay": 0.3, "clip_norm": 2},
    ],
    ids=lambda optimizer: optimizer["algorithm"],
)
def test_optimizers_agree_on_given_gradients(tmp_path, optimizer):
    model = describe([3, 4, 4], [{"conv": 5}, "flatten", {"dense": 10}], 2)
    draw = np.random.default_rng(0)
    gradients = {}
    for parameter in model["networks"][0]["parameters"]:
        sizes = 10 ** draw.uniform(-9, 1, parameter["shape"])  # From below epsilon to above one.
        gradients[parameter["name"]] = np.float32(sizes * draw.standard_normal((10, *sizes.shape)))
    run = {"optimizer": optimizer, "given": {"gradients": gradients}, "record": WEIGHTS}
    wanted = train(tmp_path, model, tuning="stock", **run).updates()
    for form in FORMS:
        assert relative_error(native(tmp_path, model, form, **run).updates(), wanted) < TOLERANCE


def test_clipping_leaves_out_the_padding_of_packed_weights(tmp_path):
    run = {"optimizer": SGD | {"clip_norm": 0.01}, "steps": 2, "record": WEIGHTS}
    wanted = train(tmp_path, random_model(0), tuning="stock", double=True, **run).updates()
    assert (
        relative_error(native(tmp_path, random_model(0), WIDTHS[-1], **run).updates(), wanted)
        < 1e-2
    )


# Off a GPU, the plain loops run the same elements and the same arguments for cuBLAS.
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", [8, 9])
def test_inference_matches_libtorch(tmp_path, seed, device):
    model = random_model(seed)
    run = {"task": "infer", "limit": 2 * model["batch"] - 1, "steps": 2, "record": ["outputs"]}
    wanted = train(tmp_path, model, tuning="stock", **run).tensors("outputs")
    for form in ["stock"] if device == "cuda" else ["stock", WIDTHS[-1]]:
        got = native(tmp_path, model, form, device=device, **run)
        assert_close(got.tensors("outputs"), wanted, form)


def test_it_learns_and_repeats_its_result_to_the_bit(tmp_path):
    first, second = (native(tmp_path, lower("cnn-mnist"), WIDTHS[-1], steps=80) for _ in range(2))
    assert first.finished["test_accuracy"] > 0.85
    assert first.finished["weights_checksum"] == second.finished["weights_checksum"]


def test_divergence_is_not_hidden_by_relu_or_a_pool():
    huge = SGD | {"learning_rate": 1e30}
    (rank,) = run_specs([make_spec(small("cnn-mnist"), engine="native", optimizer=huge)])
    assert rank.failure["reason"] == "diverged"


def test_the_worker_refuses_a_layer_by_name():
    (rank,) = run_specs([make_spec(small("lstm"), engine="native")])
    assert rank.failure["reason"] == "unsupported"
    assert "has no lstm (layer recurrent1)" in rank.failure["detail"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["alexnet"], "native has no dropout (layer dropout1); use --engine libtorch"),
        (["vit-b16"], "no attention (layer attention1)"),
        (["gpt2", "--set", "dropout=0.1"], "has no dropout (layer dropout1)"),
        (["paradnn-rnn"], "has no recurrent in a language model"),
        (["llama-small", "--tuning", "stock"], "has no stock form of language models"),
        (["gan"], "lacks the objective adversarial"),
        (["fnn", "--precision", "bf16"], "cannot compute in bf16"),
        (["fnn", "--ranks-per-node", "2"], "runs as one rank"),
        (["fnn", "--device", "cuda"], "only --task infer on a GPU"),
    ],
)
def test_what_it_cannot_do_is_refused_before_anything_is_queued(site, arguments, words):
    assert words in site.cli("run", *arguments, "--engine", "native", status=2).stderr


def test_it_is_ranked_with_libtorch_on_the_same_work(site):
    run = ("cnn-scratch", "--device", "cpu", "--steps", "20", "--repeat", "1")
    torch, own = site.rows("run", *run, "--engine", "libtorch,native")
    assert (torch["engine"], own["engine"]) == ("libtorch", "native")
    assert torch["work_hash"] == own["work_hash"]
    assert own["weights_checksum"] == pytest.approx(torch["weights_checksum"], rel=1e-5)
    assert "Highway" in own["framework_version"]
