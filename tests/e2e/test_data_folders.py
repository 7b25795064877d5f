"""Folders and archives are classes only where they can be nothing else."""

import shutil

import numpy as np
import pytest

from tests.e2e.data_support import Image, assert_holds, make_splits, write, write_folders

SPLITS = make_splits((8, 8), classes=2, train=12, test=6)


def write_images(root, folders, name="{i}.png", packed=False):
    """Four images in each folder. `i` counts within it, and `n` through all of them."""
    random = np.random.default_rng(len(name))
    for place, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for i in range(4):
            file = root / folder / name.format(i=i, n=4 * place + i, folder=folder)
            Image.fromarray(random.integers(0, 256, (8, 8), np.uint8)).save(file)
        if packed:
            shutil.make_archive(root / folder, "tar", root / folder)
            shutil.rmtree(root / folder)
    return root


def summary(shown):
    return shown["class_names"], shown["train"] + shown["test"], shown["left_out"]


@pytest.mark.parametrize(
    ("mask", "pattern"),
    [
        ("{i}_mask.png", "*_mask.png"),
        ("{i}_mask_1.png", "*_mask?*.png"),
        ("gt-{i}.bmp", "gt-*.bmp"),
    ],
)
def test_masks_beside_their_images_are_no_samples(data, tmp_path, mask, pattern):
    root = write_images(tmp_path / "set", ["cat", "dog"], "{i}.jpg")
    want = data.show(root)["fingerprint"]
    write_images(root, ["cat", "dog"], mask)
    refusal = data.refusal("show", root)
    assert "8 images named like the mask" in refusal and f"'ignore={pattern}'" in refusal
    assert data.show(root, f"--layout=ignore={pattern}")["fingerprint"] == want
    assert summary(data.show(root, "--layout=classes")) == ("cat, dog", 16, 0)


@pytest.mark.parametrize(
    ("names", "packed", "cause"),
    [
        (["Ground Truth", "Original"], False, "annotations"),
        (["GroundTruth", "Original"], False, "annotations"),
        (["CXR_png", "ManualMask"], False, "annotations"),
        (["input", "output"], False, "annotations"),
        (["eval", "train"], False, "look like splits"),
        (["extra", "train"], False, "look like splits"),
        (["gallery", "query", "train"], False, "look like splits"),
        (["cat", "dog", "test"], False, "look like splits"),
        (["cat", "dog", "unlabeled"], False, "no class; pass --layout ignore=unlabeled"),
        (["100CANON", "101CANON"], False, "shards or parts"),
        (["imagesA", "imagesB"], True, "shards or parts"),
        (["xaa", "xab"], True, "shards or parts"),
        (["0", "1"], True, "shards or parts"),
    ],
)
def test_folders_that_may_be_something_else_stop(data, tmp_path, names, packed, cause):
    root = write_images(tmp_path / "set", names, "{n}.png", packed)
    assert cause in data.refusal("show", root)
    assert summary(data.show(root, "--layout=classes")) == (", ".join(names), 4 * len(names), 0)


@pytest.mark.parametrize(
    ("names", "name", "packed"),
    [
        (["bus", "car", "train"], "{i}.png", False),
        (["extra_large", "extra_small"], "{i}.png", False),
        (["invalid", "valid"], "{i}.png", False),
        (["face", "mask"], "{i}_mask.png", False),
        (["0", "1"], "{n}.png", False),
        (["cat", "dog"], "{n}.png", True),
        (["n01440764", "n01443537"], "{folder}_{n}.png", True),
        (["0", "1"], "{folder}_{n}.png", True),
        (["0", "1"], "{i}.png", True),
    ],
)
def test_plain_classes_need_no_option(data, tmp_path, names, name, packed):
    root = write_images(tmp_path / "set", names, name, packed)
    assert summary(data.show(root)) == (", ".join(names), 4 * len(names), 0)


def test_a_table_does_not_hide_that_folders_are_splits(data, tmp_path):
    root = write_images(tmp_path / "set", ["train", "holdout"], "{n}.png")
    write(root / "labels.csv", b"id,label\n" + b"".join(b"%d,%d\n" % (n, n % 2) for n in range(8)))
    assert "4 labelled samples beside the training split" in data.refusal("show", root)
    shown = data.show(root, "--layout=test=holdout")
    assert (shown["train"], shown["test"]) == (4, 4)


def test_masks_within_each_class_are_named(data, tmp_path):
    root = write_images(tmp_path / "set", ["cat/images", "cat/masks", "dog/images", "dog/masks"])
    assert "annotations; pass --layout classes,ignore=masks" in data.refusal("show", root)
    assert summary(data.show(root, "--layout=classes,ignore=masks")) == ("cat, dog", 8, 8)


def test_masks_of_a_split_are_not_offered_as_its_part(data, tmp_path):
    root = write_folders(tmp_path / "set", SPLITS | {"train_masks": SPLITS["train"]})
    refusal = data.refusal("show", root)
    assert refusal.endswith("--layout ignore=train_masks") and "parts" not in refusal
    assert_holds(data.prepare(root, "--layout=ignore=train_masks"), SPLITS)


def test_an_archive_beside_a_folder_of_its_name_is_no_second_class(data, tmp_path):
    root = write_images(tmp_path / "set", ["cat", "dog"], "more{i}.png", packed=True)
    write_images(root, ["cat", "dog"])
    for options in ([], ["--layout=classes"]):
        refusal = data.refusal("show", root, *options)
        assert f"{root}/cat.tar is no copy of cat" in refusal and "'ignore=*.tar'" in refusal
    assert summary(data.show(root, "--layout=ignore=*.tar")) == ("cat, dog", 8, 2)


@pytest.mark.parametrize(("used", "spare"), [("val", "test"), ("test", "test_corrupted")])
def test_a_test_split_that_is_passed_over_keeps_its_name(data, tmp_path, used, spare):
    splits = {"train": SPLITS["train"], used: SPLITS["test"], spare: SPLITS["train"]}
    prepared = data.prepare(write_folders(tmp_path / "set", splits), f"--layout=test={used}")
    assert_holds(prepared, SPLITS)
    assert prepared["understanding"].endswith(f"12 images in {spare}, as the test split is {used}.")


def test_a_name_without_a_class_is_taken_from_the_training_split(data, tmp_path):
    root = write_images(tmp_path / "set", ["train/cat", "train/dog"])
    write_images(root, ["test"], "cat.{i}.png")
    refusal = data.refusal("show", root, "--layout=prefix")
    assert f"such as {root}/train/cat/0.png do not begin with a class; " in refusal
