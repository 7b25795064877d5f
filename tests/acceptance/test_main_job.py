"""The main job on the tuned path, from files to a stored accuracy."""

import random
import struct

import pytest

from tests.e2e.worker import DEVICES, GRAPH

pytestmark = pytest.mark.parametrize("device", DEVICES)


def write_idx(folder, split, count):
    """Noise, in which a bright row tells the class."""
    draws = random.Random(count)
    labels = [draws.randrange(10) for _ in range(count)]
    images = bytearray(value // 2 for value in draws.randbytes(count * 784))
    for at, label in enumerate(labels):
        first = at * 784 + (4 + 2 * label) * 28
        images[first : first + 28] = b"\xff" * 28
    (folder / f"{split}-images-idx3-ubyte").write_bytes(
        struct.pack(">4I", 0x803, count, 28, 28) + images
    )
    (folder / f"{split}-labels-idx1-ubyte").write_bytes(
        struct.pack(">2I", 0x801, count) + bytes(labels)
    )


def test_on_files_of_its_own(site, device):
    folder = site.folder / "rows"
    folder.mkdir()
    write_idx(folder, "train", 5000)
    write_idx(folder, "t10k", 500)
    how = ("--data", folder, "--epochs", 1, "--device", device, "--repeat", 1)
    classifier, gan = site.rows("run", "cnn-mnist", "gan", *how)
    assert classifier["samples"] == gan["samples"] == 5000
    assert classifier["test_accuracy"] > 0.95


def test_on_fashion_mnist(site, record_property, device):
    if site.cli("data", "show", "fashion-mnist", status=None).returncode != 0:
        pytest.skip("needs a copy of fashion-mnist, in a folder of TRAINBENCH_DATA_PATH")
    rows = site.rows(
        "run", "cnn-mnist", "--data", "fashion-mnist", "--epochs", 1, "--device", device
    )
    print(site.cli("compare").stdout)
    (case,) = site.rows("compare")
    for name in (
        "test_accuracy",
        "train_s",
        "samples_per_s",
        "samples_per_s_low",
        "samples_per_s_high",
    ):
        record_property(f"the main job on {device}, {name}", case[name])
    assert all(row["tuning"] == "tuned" and row["test_accuracy"] >= 0.85 for row in rows)
    for rank in site.sql("SELECT optimisations FROM ranks"):
        assert (GRAPH in rank["optimisations"]) == (device == "cuda")
