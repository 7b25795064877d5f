"""A table's splits are followed, and what is no class does not become one."""

import numpy as np
import pytest

from tests.e2e.data_support import (
    Image,
    assert_holds,
    csv_rows,
    csv_text,
    make_splits,
    write,
    write_npz,
)

SPLITS = make_splits((8, 8), classes=2, train=12, test=6)
IMAGES, LABELS = (np.concatenate(arrays) for arrays in zip(*SPLITS.values(), strict=True))


def by_split(train, test):
    return 12 * [train] + 6 * [test]


def write_table(path, rows=range(18), encoding="utf-8", **columns):
    lines = [[f"{i}.png", *(str(column[i]) for column in columns.values())] for i in rows]
    write(path, csv_text([["file", *columns], *lines]).encode(encoding))


def write_images(root, folders=("images",) * 18):
    for i, (image, folder) in enumerate(zip(IMAGES, folders, strict=True)):
        Image.fromarray(image).save(write(root / str(folder) / f"{i}.png", b""))
    return root


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "set")


def sizes(shown):
    return shown["train"], shown["test"], shown["left_out"]


@pytest.mark.parametrize(
    ("name", "train", "test"),
    [("train_test", "train", "test"), ("fold", "Train", "val"), ("is_training_img", 1, 0)],
)
def test_a_plain_split_column_is_followed(data, root, name, train, test):
    write_table(root / "labels.csv", label=LABELS, **{name: by_split(train, test)})
    for options in ([], [f"--layout=split={name}"]):
        prepared = data.prepare(root, *options)
        assert_holds(prepared, SPLITS)
        assert f"split by the column '{name}'" in prepared["understanding"]
    assert sizes(data.show(root, "--layout=split=none")) == (13, 5, 0)


@pytest.mark.parametrize("name", ["split", "partition", "train_test"])
def test_numbered_splits_are_settled_by_the_user(data, root, name):
    write_table(root / "labels.csv", label=LABELS, **{name: [*by_split(0, 2)[:14], 1, 1, 1, 1]})
    for options in ([], [f"--layout=split={name}"]):
        refusal = data.refusal("show", root, *options)
        assert f"split={name},test=VALUE" in refusal and "split=none" in refusal
    assert sizes(data.show(root, f"--layout=split={name},test=1")) == (14, 4, 0)
    assert sizes(data.show(root, f"--layout=split={name},test=1,val=2")) == (12, 4, 2)
    assert sizes(data.show(root, "--layout=split=none")) == (13, 5, 0)
    assert "has no row whose" in data.refusal("show", root, f"--layout=split={name},test=3")


def test_folds_and_verdicts_beside_the_labels_are_no_splits(data, root):
    write_table(root / "labels.csv", label=LABELS, kfold=6 * [0, 1, 2], valid=by_split(1, 0))
    assert sizes(data.show(root)) == (13, 5, 0)
    assert "has a column 'usage'" in data.refusal("show", root, "--layout=split=usage")


def test_split_columns_that_disagree_stop(data, root):
    one, other = by_split("train", "test"), by_split("test", "train")
    write_table(root / "labels.csv", label=LABELS, fold0=other, fold1=one)
    assert "different splits by 'fold0' and 'fold1'" in data.refusal("show", root)
    assert_holds(data.prepare(root, "--layout=split=fold1"), SPLITS)


@pytest.mark.parametrize("class_folders", [False, True])
def test_splits_may_have_a_table_of_their_own(data, tmp_path, class_folders):
    root = write_images(tmp_path / "set", LABELS if class_folders else 18 * ["images"])
    if not class_folders:
        write_table(root / "labels.csv", label=LABELS)
    write_table(root / "about.csv", use=by_split("train", "test"))
    assert_holds(data.prepare(root), SPLITS)
    write_table(root / "about.csv", partition=by_split(0, 1))
    assert "split=partition,test=VALUE" in data.refusal("show", root)
    assert_holds(data.prepare(root, "--layout=split=partition,test=1"), SPLITS)


def test_a_table_of_pixels_follows_its_split_column(data, tmp_path):
    def table(name, cells):
        rows = zip([name, *cells], csv_rows(IMAGES, LABELS), strict=True)
        return write(tmp_path / f"{name}.csv", csv_text([[a, *b] for a, b in rows]).encode())

    assert_holds(data.prepare(table("mode", by_split("train", "test"))), SPLITS)
    numbered = table("split", by_split("0", "1"))
    assert "split=split,test=VALUE" in data.refusal("show", numbered)
    assert_holds(data.prepare(numbered, "--layout=split=split,test=1"), SPLITS)


def test_an_array_gives_the_splits(data, tmp_path):
    def save(**more):
        np.savez(tmp_path / "a.npz", x=IMAGES, y=LABELS, **more)
        return tmp_path / "a.npz"

    assert_holds(data.prepare(save(is_train=by_split(True, False))), SPLITS)
    assert_holds(data.prepare(save(use=by_split("train", "test"))), SPLITS)
    numbered = save(split=by_split(0, 1))
    assert "split=split,test=VALUE" in data.refusal("show", numbered)
    assert_holds(data.prepare(numbered, "--layout=split=split,test=1"), SPLITS)
    listed = save(train_idx=np.arange(12))
    assert "train_idx.npy may give the splits" in data.refusal("show", listed)
    assert sizes(data.show(listed, "--layout=split=none")) == (13, 5, 0)


@pytest.mark.parametrize(
    ("name", "values"),
    [("train_test", ["test", "train"]), ("partition", [0, 1]), ("kfold", [0, 1]), ("age", [5, 9])],
)
def test_splits_folds_and_ages_are_labels_only_on_request(data, root, name, values):
    write_table(root / "about.csv", **{name: 9 * values})
    assert "no column is clearly their label" in data.refusal("show", root)
    shown = data.show(root, f"--layout=label={name}")
    assert shown["class_names"] == f"{values[0]}, {values[1]}"


@pytest.mark.parametrize(
    ("classes", "mark"), [("01", "-1"), ("01", "None"), ("ab", "?"), ("ab", "unknown")]
)
def test_a_mark_for_no_label_is_no_class(data, root, classes, mark):
    write_table(root / "labels.csv", label=6 * [*classes, mark])
    refusal = data.refusal("show", root)
    assert "6 images without a label" in refusal and f"keep={mark}" in refusal
    shown = data.show(root, "--skip-bad")
    assert (shown["class_names"], shown["left_out"]) == (", ".join(classes), 6)
    kept = data.show(root, f"--layout=keep={mark}")["class_names"]
    assert kept == ", ".join(sorted([*classes, mark]))


@pytest.mark.parametrize("classes", [["-1", "1"], ["dent", "none"]])
def test_classes_that_resemble_marks_are_read(data, root, classes):
    write_table(root / "labels.csv", label=9 * classes)
    assert data.show(root)["class_names"] == ", ".join(classes)


@pytest.mark.parametrize("form", ["table", "pixels", "arrays"])
def test_a_test_split_with_one_label_is_not_trusted(data, tmp_path, form):
    root = tmp_path / "set"
    splits = SPLITS | {"test": (SPLITS["test"][0], np.zeros(6, int))}
    if form == "table":
        write_table(write_images(root) / "train.csv", range(12), label=LABELS)
        write_table(root / "test.csv", range(12, 18), label=18 * [0])
    elif form == "pixels":
        for name, split in splits.items():
            write(root / f"{name}.csv", csv_text(csv_rows(*split)).encode())
    else:
        write_npz(root / "a.npz", splits)
    assert "6 test images that all have the label '0'" in data.refusal("show", root)
    assert sizes(data.show(root, "--skip-bad")) == (8, 4, 6)
    assert_holds(data.prepare(root, "--layout=keep=0"), splits)


def test_labels_in_another_encoding_stop(data, root):
    write_table(root / "labels.csv", encoding="cp1252", label=9 * ["Bär", "Bör"])
    refusal = data.refusal("show", root)
    assert "in line 2, which is not UTF-8" in refusal and "iconv -f WINDOWS-1252" in refusal
    write_table(root / "labels.csv", encoding="cp1252", label=LABELS, notes=18 * ["schön"])
    assert data.show(root)["class_names"] == "0, 1"


def test_an_image_that_is_listed_twice_gets_advice_that_helps(data, root):
    write_table(root / "train.csv", range(13), label=LABELS)
    write_table(root / "test.csv", range(12, 18), label=LABELS)
    assert data.refusal("show", root).endswith("; list each image in only one split")
    (root / "test.csv").unlink()
    write(root / "train.csv", (root / "train.csv").read_bytes() + b"0.png,1\n")
    assert "; keep one row for each image" in data.refusal("show", root)
