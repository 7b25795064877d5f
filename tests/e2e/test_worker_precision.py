"""Half precision and loss scaling."""

import numpy as np
import pytest

from tests.e2e.worker import (
    DEVICES,
    SGD,
    WEIGHTS,
    gan_noise,
    lower_text,
    relative_error,
    small,
    train,
)

pytestmark = pytest.mark.worker_only


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("workload", ["cnn-mnist", "lstm", "gan", "transformer-small"])
def test_half_precision_is_really_used_and_close(tmp_path, workload, precision, device):
    noise = gan_noise(1, batch=4)
    run = {"steps": 2, "batch": 4, "limit": 8, "optimizer": SGD, "device": device}
    run |= {"record": WEIGHTS, "given": {"noise": noise}}
    full, half = (train(tmp_path, workload, precision=p, **run) for p in ("ieee", precision))
    assert 1e-5 < relative_error(half.updates(), full.updates()) < 0.25
    assert half.started["precision"].startswith(precision)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tuning", ["stock", "tuned"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "rmsprop"])
def test_fp16_skips_steps_until_the_loss_scale_fits(tmp_path, optimizer, tuning, device):
    model = lower_text(
        f"{{input: 4, optimizer: {{{optimizer}: 0.001}}, batch: 1, layers: [dense: 10]}}"
    )
    # The largest gradient is about 0.9 * 40, which overflows at the scales from 2^16 to 2^11.
    given = {
        "inputs": np.full((1, 4), 40, np.float32),
        "weights": {"dense1.weight": np.zeros((10, 4))},
    }
    run = {"tuning": tuning, "device": device, "given": given, "record": WEIGHTS}
    scaled = train(tmp_path, model, precision="fp16", steps=7, **run)
    assert relative_error(scaled.updates(), train(tmp_path, model, steps=1, **run).updates()) < 0.01


def test_a_precision_that_the_cpu_lacks_is_not_passed_off_as_native(tmp_path):
    rank = train(tmp_path, small("fnn"), precision="tf32", steps=1)
    assert rank.started["precision"] == "fp32"
    assert "no TF32" in rank.all("warning")[0]
    with open("/proc/cpuinfo") as info:
        native = "bf16" in info.read()
    warnings = train(tmp_path, small("fnn"), precision="bf16", steps=1, batch=2).all("warning")
    assert any("emulates bf16" in warning for warning in warnings) != native
