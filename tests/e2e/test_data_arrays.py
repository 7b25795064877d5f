"""NumPy arrays and tables of pixels as people save them, and formats that are not read."""

import shutil

import numpy as np
import pytest

from tests.e2e.data_support import (
    assert_holds,
    csv_rows,
    csv_text,
    make_splits,
    write,
    write_folders,
    write_idx,
    write_npz,
)

SPLITS = make_splits((8, 8), classes=3, train=18, test=6)
COLOUR = make_splits((8, 6, 3), classes=3, train=18, test=6)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x, y: (x / 255, y),
        lambda x, y: ((x / 255).astype("f2"), y),
        lambda x, y: (x.astype(">f4"), y[None]),
        lambda x, y: (x.astype(int), np.eye(3)[y]),
        lambda x, y: (np.asfortranarray(x), np.asfortranarray(np.eye(3, dtype=bool)[y])),
        lambda x, y: (np.concatenate([x, x[..., :1]], 3), np.array(["ant", "bee", "émeu"])[y]),
        lambda x, y: (x.transpose(0, 3, 1, 2), np.array([b"8", b"9", b"10"])[y]),
    ],
)
def test_arrays_of_any_type_and_order(data, tmp_path, convert):
    arrays = {name: convert(*split) for name, split in COLOUR.items()}
    assert_holds(data.prepare(write_npz(tmp_path / "a.npz", arrays)), COLOUR)


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("X_{}.npy", "Y_{}.npy"),
        ("{}X.npy", "{}Y.npy"),
        ("x{}.npy", "y{}.npy"),
        ("{}/images.npy", "{}/labels.npy"),
        ("{}_faces.npy", "{}_classes.npy"),
        ("k-{}-imgs.npz", "k-{}-labels.npz"),
        ("{}.npz", None),
    ],
)
def test_arrays_under_common_names(data, tmp_path, images, labels):
    for name, (x, y) in SPLITS.items():
        save = np.savez if images.endswith("npz") else np.save
        for file, arrays in ({images: [x], labels: [y]} if labels else {images: [x, y]}).items():
            save(write(tmp_path / "set" / file.format(name), b""), *arrays)
    assert_holds(data.prepare(tmp_path / "set"), SPLITS)


def test_nameless_splits_are_not_guessed(data, tmp_path):
    np.savez(tmp_path / "a.npz", *SPLITS["train"], *SPLITS["test"])
    assert "could be the same split" in data.refusal("show", tmp_path / "a.npz")
    assert_holds(data.prepare(tmp_path / "a.npz", "--layout=test=arr_2"), SPLITS)
    joined = data.show(tmp_path / "a.npz", "--layout=parts")
    assert joined["train"] + joined["test"] == 24


def test_an_array_for_each_class(data, tmp_path):
    for name, (x, y) in SPLITS.items():
        for label in range(3):
            np.save(write(tmp_path / f"set/{name}/{label}.npy", b""), x[y == label].reshape(-1, 64))
    assert "--layout classes" in data.refusal("show", tmp_path / "set")
    assert_holds(data.prepare(tmp_path / "set", "--layout=classes"), SPLITS)


def test_unused_and_unlabelled_arrays_are_counted(data, tmp_path):
    (x, y), (more, labels) = SPLITS.values()
    np.savez(tmp_path / "a.npz", x_train=x, y_train=y, x_val=more, y_val=labels, x_test=x)
    assert_holds(data.prepare(tmp_path / "a.npz"), SPLITS)
    assert "18 unlabelled test images" in data.show(tmp_path / "a.npz")["understanding"]
    shown = data.show(write_npz(tmp_path / "b.npz", SPLITS | {"val": (x, y)}), "--limit", 10)
    assert (
        "18 validation images, as there is a test split, and 8 samples by" in shown["understanding"]
    )
    assert shown["left_out"] == 26


@pytest.mark.parametrize("separator", ",;")
def test_pixels_in_one_cell_and_splits_in_a_column(data, tmp_path, separator):
    rows = [["emotion", "pixels", "Usage"]]
    for usage, name in {"Training": "train", "PublicTest": "train", "PrivateTest": "test"}.items():
        for image, label in zip(*SPLITS[name], strict=True):
            rows.append([str(label), '"' + " ".join(map(str, image.flat)) + '"', usage])
    table = write(tmp_path / "fer2013.csv", csv_text(rows, separator).encode())
    assert_holds(data.prepare(table), SPLITS)
    assert data.show(table)["left_out"] == 18


def test_quoted_cells_shift_no_column(data, tmp_path):
    rows = [["remark", "split", *csv_rows(*SPLITS["train"])[0]]]
    for name, split in SPLITS.items():
        rows += [['"a, ""b""\nc"', name, *row] for row in csv_rows(*split)[1:]]
    assert_holds(data.prepare(write(tmp_path / "a.csv", csv_text(rows).encode())), SPLITS)


def test_a_label_in_the_last_column_is_not_taken_for_a_pixel(data, tmp_path):
    for name, split in SPLITS.items():
        rows = [[*row[1:], row[0]] for row in csv_rows(*split)[1:]]
        write(tmp_path / f"set/{name}.csv", csv_text(rows).encode())
    assert "last column looks more like" in data.refusal("show", tmp_path / "set")
    assert_holds(data.prepare(tmp_path / "set", "--layout=label=65"), SPLITS)


def test_a_second_format_must_hold_the_same_samples(data, tmp_path):
    root = write_idx(tmp_path / "set", SPLITS)
    for name, split in SPLITS.items():
        write(root / f"{name}.csv", csv_text(csv_rows(*split)).encode())
    assert_holds(data.prepare(root), SPLITS)
    shutil.copy(root / "train.csv", root / "test.csv")
    assert "several data sets" in data.refusal("show", root)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("data/train-00000-of-00001.parquet", b"PAR1", ["Parquet", "load_dataset"]),
        ("train/data-00000-of-00001.arrow", b"\xff" * 4, ["Arrow", "load_from_disk"]),
        ("a-train.tfrecord-00000-of-00002", b"\1", ["TFRecord", "TFRecordDataset"]),
        ("train-00000-of-01024", b"\1", ["TFRecord", "TFRecordDataset"]),
        ("train.dat", b"\x89HDF\r\n", ["HDF5", "h5py"]),
    ],
)
def test_a_foreign_format_is_named_with_a_way_to_convert_it(data, tmp_path, file, content, words):
    for source in (tmp_path / "set", write(tmp_path / "set" / file, content + bytes(200))):
        refusal = data.refusal("show", source)
        assert all(word in refusal for word in words), refusal


@pytest.mark.parametrize("sidecar", ["cls", "json"])
def test_shards_of_webdataset_are_named(data, tmp_path, sidecar):
    for shard in write_folders(tmp_path / "loose", SPLITS).glob("train/*"):
        for image in list(shard.iterdir()):
            image.with_suffix(f".{sidecar}").write_text("1")
        shutil.make_archive(tmp_path / f"set/shard-0000{shard.name}", "tar", shard)
    assert "18 files in the WebDataset format" in data.refusal("show", tmp_path / "set")


def test_a_split_in_a_foreign_format_is_not_passed_over(data, tmp_path):
    root = write_folders(tmp_path / "set", {"train": SPLITS["train"]})
    write(root / "model.h5", b"\x89HDF")
    assert data.show(root)["left_out"] == 0
    write(root / "test.h5", b"\x89HDF")
    assert "1 file in the HDF5 format" in data.refusal("show", root)


def test_an_array_is_ignored_by_the_name_that_numpy_gives_it(data, tmp_path):
    (x, y), (more, labels) = SPLITS.values()
    np.savez(tmp_path / "a.npz", x, y, more, labels)
    np.savez(tmp_path / "b.npz", x=x, y=y, masks=x)
    assert data.refusal("show", tmp_path / "b.npz").endswith("--layout ignore=masks.npy")
    for file, name in {"a.npz": "arr_2", "b.npz": "masks"}.items():
        shown = data.show(tmp_path / file, f"--layout=ignore={name}")
        assert (shown["train"], shown["test"]) == (13, 5)


def test_bits_are_offered_only_for_deep_samples(data, tmp_path):
    x, y = SPLITS["train"]
    for values, offered in ((x / 64 - 2, False), (x.astype("u2") * 16, True)):
        refusal = data.refusal("show", write_npz(tmp_path / "a.npz", {"train": (values, y)}))
        assert "holds values from" in refusal and ("bits=N" in refusal) == offered


def test_tiny_images_may_have_an_unlabelled_test_table(data, tmp_path):
    train, test = make_splits((4, 4), classes=3, train=18, test=6).values()
    write(tmp_path / "set/train.csv", csv_text(csv_rows(*train)).encode())
    want = data.show(tmp_path / "set")["fingerprint"]
    write(tmp_path / "set/test.csv", csv_text(row[1:] for row in csv_rows(*test)).encode())
    shown = data.show(tmp_path / "set")
    assert (shown["fingerprint"], shown["left_out"]) == (want, 6)
