"""What only the tuned path does: fused kernels, graphs and streaming."""

import numpy as np
import pytest

from tests.e2e.worker import (
    DEVICES,
    SGD,
    WEIGHTS,
    gan_noise,
    lower_text,
    make_run,
    make_spec,
    prepared_data,
    random_images,
    relative_error,
    run_specs,
    small,
    train,
    with_tensors,
)

pytestmark = pytest.mark.worker_only


@pytest.mark.parametrize("device", [*DEVICES, "rehearsal"])
def test_streamed_data_trains_the_same_and_records_its_wait(tmp_path, device):
    data = prepared_data(tmp_path, random_images(150))
    run = {"data": data, "steps": 14, "record": WEIGHTS, "device": device}
    resident, streamed = (train(tmp_path, "rnn", stream=on, **run) for on in (False, True))
    assert relative_error(streamed.updates(), resident.updates()) == 0
    assert streamed.all("window") and resident.all("window")
    assert all(0 <= w["input_wait_s"] < w["seconds"] for w in streamed.all("window"))
    assert not any("input_wait_s" in window for window in resident.all("window"))


def test_data_too_large_for_the_memory_is_streamed(tmp_path):
    count = 400_000
    data = prepared_data(tmp_path, (np.zeros(0), np.zeros(count)))
    np.lib.format.open_memmap(
        data["train"]["inputs"], "w+", np.uint8, (count, 28, 28, 1)
    )  # Sparse.
    rank = train(tmp_path, "rnn", data=data, steps=3, memory_limit=1 << 30)
    assert "data streamed in the background" in rank.started["optimisations"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("workload", ["cnn-mnist", "rnn", "gan"])
def test_a_nan_survives_every_fused_kernel_and_is_divergence(tmp_path, workload, device):
    inputs = np.zeros((8, 1, 28, 28), np.float32)
    inputs[5, 0, 3, 3] = np.nan
    spec = make_spec(workload, batch=4, steps=2, device=device)
    (rank,) = run_specs([with_tensors(spec, tmp_path, given={"inputs": inputs})])
    assert (rank.failure["reason"], rank.failure["echo"]) == ("diverged", False)
    assert "the loss stopped being finite" in rank.failure["detail"]


BLOCK, SMALL = "pooling in one kernel", "as matrix products"
ODD_SHAPES = {
    "block": (
        BLOCK,
        "{conv: {filters: 16, kernel: 4, pad: 2}}, relu, max_pool, {conv: 48}, relu, max_pool",
    ),
    "wide padding": (
        BLOCK,
        "{conv: {filters: 16, kernel: 1}}, relu, max_pool,"
        " {conv: {filters: 16, pad: 3}}, relu, max_pool",
    ),
    "two panels": (
        BLOCK,
        "{conv: {filters: 32, pad: 1}}, relu, max_pool,"
        " {conv: {filters: 32, kernel: 2, pad: 1}}, relu, max_pool",
    ),
    "few channels": (BLOCK, "{conv: 5}, tanh, {conv: 16}, relu, max_pool"),
    "products": (
        SMALL,
        "{conv: {filters: 5, stride: 2}}, {conv: {filters: 7, stride: 2, pad: 1}},"
        " {conv: {filters: 3, kernel: 1}}",
    ),
    "mostly padding": (
        SMALL,
        "{conv: {filters: 5, stride: 5}}, {conv: {filters: 7, kernel: 4, stride: 3, pad: 2}},"
        " tanh, {conv: {filters: 6, pad: 1, stride: 2, bias: false}}, {conv: {filters: 3, pad: 3}}",
    ),
    "recurrence": (
        "recurrence",
        "{reshape: [13, 33]}, {dense: 9}, {recurrent: {units: 48, layers: 2}}",
    ),
    "one step": ("recurrence", "{reshape: [1, -1]}, {recurrent: 16}"),
    "dense": (
        "small dense",
        "{reshape: [39, 11]}, {dense: 16}, {dense: 80}, relu, {residual: [{dense: 80}]}",
    ),
    "attention": ("attention", "{reshape: [13, 33]}, {dense: 96}, relu, {attention: 2}"),
    "causal attention": (
        "attention",
        "{reshape: [39, 11]}, {dense: 48}, {attention: {heads: 3, causal: true}}",
    ),
    "largest head": (
        "attention",
        "flatten, {dense: 128}, {reshape: [64, 2]}, {dense: 64}, {attention: 1}",
    ),
}


def assert_agrees_with_aten(tmp_path, layers, processor=None, precision="fp32", tolerance=1e-4):
    """Returns the tuned run's optimisations. Stock is always in fp32."""
    model = lower_text(
        "{input: {image: [3, 13, 11], samples: 32}, optimizer: {sgd: 0.05}, batch: 19,"
        f" layers: [{layers}, flatten, {{dense: $classes}}]}}"
    )
    run = {"steps": 2, "limit": 20, "record": [*WEIGHTS, "gradients"]}
    pretence = {"processor": processor} if processor else {}
    tuned = train(tmp_path, model, threads=2, precision=precision, **pretence, **run)
    stock = train(tmp_path, model, tuning="stock", **run)
    assert relative_error(tuned.updates(), stock.updates()) < tolerance
    gradients = tuned.tensors("gradients")
    for name, wanted in stock.tensors("gradients").items():
        assert np.linalg.norm(gradients[name] - wanted) <= tolerance * np.linalg.norm(wanted), name
    return " ".join(tuned.started["optimisations"])


@pytest.mark.parametrize("bits", [256, 512], ids=["avx2", "widest"])
@pytest.mark.parametrize("shape", ODD_SHAPES)
def test_the_cpus_own_kernels_agree_with_aten_on_odd_shapes(tmp_path, shape, bits):
    fusion, layers = ODD_SHAPES[shape]
    assert fusion in assert_agrees_with_aten(tmp_path, layers, {"vector_bits": bits})


ZEN = {"amd": True, "vector_bits": 512}
WINDOWS, PRODUCTS = "read their windows in place", "own matrix products"
LARGE_KERNELS = {
    "block": ODD_SHAPES["block"],
    "wide padding": ODD_SHAPES["wide padding"],
    "strides": (WINDOWS, ODD_SHAPES["products"][1]),
    "mostly padding": (WINDOWS, ODD_SHAPES["mostly padding"][1]),
    "residual": (
        "batch norm, residual and ReLU",
        "{conv: {filters: 32, bias: false}}, batch_norm, relu,"
        " {max_pool: {kernel: 3, stride: 2, pad: 1}},"
        " {residual: [{conv: {filters: 32, pad: 1, bias: false}}, batch_norm]}, relu,"
        " {residual: {layers: [{conv: {filters: 80, stride: 2, pad: 1, bias: false}}, batch_norm],"
        " shortcut: [{conv: {filters: 80, kernel: 1, stride: 2, bias: false}}, batch_norm]}}",
    ),
    "transformer": (
        PRODUCTS,
        "{reshape: [143, 3]}, {dense: 21}, {residual: [layer_norm, {attention: 3}]},"
        " {residual: [layer_norm, {dense: 67}, gelu, {dense: 21}]}",
    ),
}


@pytest.mark.parametrize("bits", ["256", "512"], ids=["avx2", "widest"])
@pytest.mark.parametrize("shape", LARGE_KERNELS)
def test_own_products_agree_with_aten_on_odd_shapes(tmp_path, monkeypatch, shape, bits):
    monkeypatch.setenv("TRAINBENCH_VECTOR_BITS", bits)
    fusion, layers = LARGE_KERNELS[shape]
    assert fusion in assert_agrees_with_aten(tmp_path, layers, ZEN)


# Rounding moves a few of ReLU's and the pools' choices, which is most of the tolerance.
@pytest.mark.parametrize("shape", LARGE_KERNELS)
def test_own_products_in_bf16_stay_close_to_fp32(tmp_path, shape):
    fusion, layers = LARGE_KERNELS[shape]
    assert fusion in assert_agrees_with_aten(tmp_path, layers, ZEN, "bf16", tolerance=0.2)


@pytest.mark.parametrize(
    ("variable", "value", "fused"),
    [
        ("ATEN_CPU_CAPABILITY", "avx2", True),
        ("ATEN_CPU_CAPABILITY", "default", False),
        ("TRAINBENCH_VECTOR_BITS", "256", True),
        ("TRAINBENCH_VECTOR_BITS", "128", False),
    ],
)
def test_either_variable_narrows_the_kernels(tmp_path, monkeypatch, variable, value, fused):
    monkeypatch.setenv(variable, value)
    fusion, layers = ODD_SHAPES["block"]
    assert (fusion in assert_agrees_with_aten(tmp_path, layers)) == fused


@pytest.mark.parametrize(
    ("shape", "processor", "fused"),
    [
        ("products", {"amd": True, "vector_bits": 512}, False),
        ("products", {"amd": True, "vector_bits": 256}, True),
        ("block", {"vector_bits": 128}, False),
    ],
)
def test_the_processor_decides_what_is_fused(tmp_path, shape, processor, fused):
    fusion, layers = ODD_SHAPES[shape]
    assert (fusion in assert_agrees_with_aten(tmp_path, layers, processor)) == fused


@pytest.mark.parametrize("amd", [False, True])
def test_without_avx512_only_an_amd_uses_own_products_for_a_language_model(tmp_path, amd):
    model, run = small("llama-small", layers=1, length=8), {"steps": 2, "record": WEIGHTS}
    run |= {"optimizer": SGD, "batch": 2}
    tuned = train(tmp_path, model, processor={"amd": amd, "vector_bits": 256}, **run)
    assert (PRODUCTS in " ".join(tuned.started["optimisations"])) == amd
    stock = train(tmp_path, model, tuning="stock", **run)
    assert relative_error(tuned.updates(), stock.updates()) < 1e-4


@pytest.mark.parametrize(("amd", "library"), [(False, "BLAS"), (True, "oneDNN")])
def test_the_processor_decides_who_multiplies_for_the_ceiling(tmp_path, amd, library):
    spec = {"run": make_run(ceiling={"kind": "matmul"}, steps="1")}
    (rank,) = run_specs([with_tensors(spec, tmp_path, processor={"amd": amd, "vector_bits": 512})])
    assert rank.finished["steps"] == 1  # The worker has checked the product.
    assert rank.started["environment"]["matrix_library"] == library


@pytest.mark.parametrize("scale", [300, np.nan])
def test_attention_takes_scores_far_apart_and_passes_on_a_nan(tmp_path, scale):
    model = lower_text(
        "{input: [5, 16], optimizer: {sgd: 0.05}, batch: 4,"
        " layers: [{attention: {heads: 1, causal: true}}, flatten, {dense: $classes}]}"
    )
    inputs = np.random.default_rng(0).standard_normal((4, 5, 16), np.float32)
    inputs[1, :, 3] *= scale
    run = {"task": "infer", "steps": 1, "given": {"inputs": inputs}, "record": ["outputs"]}
    tuned, stock = (
        train(tmp_path, model, tuning=tuning, **run).tensors("outputs")[0]
        for tuning in ("tuned", "stock")
    )
    np.testing.assert_allclose(tuned, stock, rtol=1e-3, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("workload", ["cnn-mnist", "rnn", "gan", "transformer-small"])
def test_a_graph_trains_as_eager_steps_and_the_cpu_do(tmp_path, workload):
    noise = gan_noise(10, batch=16)
    run = {"batch": 16, "limit": 56, "optimizer": SGD, "precision": "ieee", "record": WEIGHTS}
    # In floats, a GPU's rounding can change a pool's choice.
    run |= {"given": {"noise": noise}, "double": workload == "cnn-mnist"}
    cpu = train(tmp_path, workload, **run).updates()
    for eager in (False, True):
        rank = train(tmp_path, workload, device="cuda", no_graph=eager, **run)
        assert ("one CUDA graph for each step" in rank.started["optimisations"]) != eager
        assert relative_error(rank.updates(), cpu) < 1e-4
        assert rank.finished["peak_device_bytes"] > 0
