"""Labels are never guessed, and no image is left out unnoticed."""

import json
import shutil

import numpy as np
import pytest

from tests.e2e.data_support import (
    Image,
    assert_holds,
    csv_text,
    make_splits,
    samples,
    stored,
    write,
    write_classes,
    write_folders,
    write_idx,
)

SPLITS = make_splits((8, 8), classes=3, train=18, test=6)
NAMES = ["bird, small", "cat", "dög"]


def write_flat(folder, split, name="{i}.png", first=0):
    """Returns the rows [file, class]."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for i, (image, label) in enumerate(zip(*SPLITS[split], strict=True), first):
        rows.append([name.format(i=i, label=label), NAMES[label]])
        Image.fromarray(image).save(folder / rows[-1][0], "png")
    return rows


def quoted(rows):
    return [[f'"{cell}"' if "," in cell or " " in cell else cell for cell in row] for row in rows]


def write_table(path, rows, separator=",", end="\n", encoding="utf-8"):
    return write(path, csv_text(quoted(rows), separator, end).encode(encoding))


def pack(folder, kind="gztar"):
    shutil.make_archive(folder, kind, folder)
    shutil.rmtree(folder)


def assert_holds_training_images(prepared):
    cut = samples(*stored(prepared, "train")) + samples(*stored(prepared, "test"))
    assert sorted(cut) == samples(*SPLITS["train"])


def test_shards_are_no_classes(data, tmp_path):
    root = tmp_path / "set"
    write_flat(root / "loose", "train", "x{i}_n0{label}.JPEG")
    for i, file in enumerate(list((root / "loose").iterdir())):
        file.rename(write(root / f"train_images_{i % 5}" / file.name, b""))
    write_flat(root / "val_images", "test", "val{i}_n0{label}.JPEG")
    write_flat(root / "test_images", "test", "test_{i}.JPEG")
    for folder in list(root.glob("*_images*")):
        pack(folder)
    refusal = data.refusal("show", root)
    assert "18 images in train_images_0, " in refusal and "shards" in refusal
    assert_holds(data.prepare(root, "--layout=suffix"), SPLITS)
    shown = data.show(root, "--layout", "suffix")
    assert (shown["class_names"], shown["left_out"]) == ("n00, n01, n02", 6)
    assert "left out 6 unlabelled test images" in shown["understanding"]


@pytest.mark.parametrize(
    ("names", "packed", "cause"),
    [
        (["skin_images_part_1", "skin_images_part_2"], False, "shards or parts"),
        (["images_001", "images_002"], False, "shards or parts"),
        (["PartA", "PartB"], False, "shards or parts"),
        (["00000", "00001"], True, "shards or parts"),
        (["laion-0", "laion-1"], True, "shards or parts"),
        (["annotations", "images"], False, "annotations"),
        (["leaf_images", "leaf_masks"], False, "annotations"),
        (["JPEGImages", "SegmentationClass"], False, "annotations"),
    ],
)
def test_doubtful_folders_are_classes_only_on_request(data, tmp_path, names, packed, cause):
    images, labels = SPLITS["train"]
    root = write_classes(tmp_path / "set", images, np.array(names)[labels % 2])
    for name in names * packed:
        pack(root / name)
    refusal = data.refusal("show", root)
    assert cause in refusal and "18 images" in refusal and "--layout" in refusal
    assert data.show(root, "--layout=classes")["class_names"] == ", ".join(names)
    assert cause in data.refusal("show", root)


@pytest.mark.parametrize(
    "names", [["class_0", "class_1"], ["c0", "c1"], ["mask", "no_mask"], ["00000", "00001"]]
)
def test_ordinary_class_names_need_no_option(data, tmp_path, names):
    images, labels = SPLITS["train"]
    root = write_classes(tmp_path / "set", images, np.array(names)[labels % 2])
    assert data.show(root)["class_names"] == ", ".join(names)


def test_the_user_says_which_level_of_folders_has_the_classes(data, tmp_path):
    root = write_folders(tmp_path / "set", {"one": SPLITS["train"], "other": SPLITS["test"]})
    assert "could be one class, or hold the classes 0, 1, 2" in data.refusal("show", root)
    assert data.show(root, "--layout=classes")["class_names"] == "one, other"
    joined = data.show(root, "--layout=parts")
    assert (joined["class_names"], joined["train"] + joined["test"]) == ("0, 1, 2", 24)
    assert_holds(data.prepare(root, "--layout=test=other"), SPLITS)


def test_folders_of_one_split_are_joined_on_request(data, tmp_path):
    images, labels = SPLITS["train"]
    halves = {f"train_{i}": (images[i::2], labels[i::2]) for i in range(2)}
    root = write_folders(tmp_path / "set", halves | {"test": SPLITS["test"]})
    assert "could be the same split" in data.refusal("show", root)
    assert_holds(data.prepare(root, "--layout=parts"), SPLITS)


def splits_within_classes(root):
    for name, (images, labels) in SPLITS.items():
        write_classes(root, images, [f"{label}/{name}" for label in labels])


def kaggle(root):
    for name in SPLITS:
        rows = [[file[:-4], label] for file, label in write_flat(root / name, name)]
        write_table(root / f"{name}Labels.csv", [["id", "breed"], *rows])
    write_table(root / "sample_submission.csv", [["id", "breed"], ["0", "cat"], ["1", "cat"]])


def hub(root):
    for name in SPLITS:
        rows = write_flat(root / name, name)
        write_table(root / name / "metadata.csv", [["file_name", "label"], *rows])


def hub_json(root):
    for name in SPLITS:
        rows = write_flat(root / name, name)
        lines = [json.dumps({"file_name": file, "label": label}) for file, label in rows]
        write(root / name / "metadata.jsonl", "\n".join(lines).encode())


def parts_with_a_split_column(root):
    rows = [["", "path", "width", "class", "split"]]
    for i, name in enumerate(SPLITS):
        for file, label in write_flat(root / f"part_{i}", name):
            rows.append([str(len(rows) - 1), f"C:\\data\\part_{i}\\{file}", "8", label, name])
    write_table(root / "metadata.csv", rows)


def lists_without_header(root):
    for name in SPLITS:
        rows = write_flat(root / "images", name, name + "{i}.png")
        write_table(root / f"{name}.txt", [[f, str(NAMES.index(label))] for f, label in rows], " ")


def one_hot(root):
    for name in SPLITS:
        rows = write_flat(root / "images", name, name + "{i}.png")
        marks = [[f, *(f"{label == own:.1f}" for own in NAMES)] for f, label in rows]
        write_table(root / f"{name}.csv", [["image", *NAMES], *marks])


def tiny_imagenet(root):
    images, labels = SPLITS["train"]
    write_classes(root / "train", images, [f"n0{label}/images" for label in labels])
    for folder in (root / "train").iterdir():
        boxes = [[file.name, "0", "1", "7", "7"] for file in folder.glob("images/*")]
        write_table(folder / f"{folder.name}_boxes.txt", boxes, "\t")
    rows = write_flat(root / "val/images", "test", "val_{i}.JPEG")
    boxes = [[file, f"n0{NAMES.index(label)}", "0", "1", "7", "7"] for file, label in rows]
    write_table(root / "val/val_annotations.txt", boxes, "\t")
    write_flat(root / "test/images", "test", "test_{i}.JPEG")
    write(root / "wnids.txt", b"n00\nn01\nn02\n")


def only_test_has_class_folders(root):
    rows = [[file, str(NAMES.index(label))] for file, label in write_flat(root / "train", "train")]
    write_table(root / "train.csv", [["file", "kind", "remarks"], *rows])
    write_classes(root / "test", *SPLITS["test"])
    write(root / "LICENSE.txt", b'"As is, and so on')


def one_split_still_packed(root):
    pack(write_folders(root, SPLITS) / "test", "zip")


def archive_beside_its_content(root):
    shutil.move(shutil.make_archive(root.parent / "all", "zip", write_folders(root, SPLITS)), root)


def unknown_class_in_unused_validation(root):
    write_classes(write_folders(root, SPLITS) / "val", SPLITS["test"][0], 6 * ["new"])


@pytest.mark.parametrize(
    ("layout", "left_out"),
    [
        (splits_within_classes, 0),
        (kaggle, 0),
        (hub, 0),
        (hub_json, 0),
        (parts_with_a_split_column, 0),
        (lists_without_header, 0),
        (one_hot, 0),
        (tiny_imagenet, 6),
        (only_test_has_class_folders, 0),
        (one_split_still_packed, 0),
        (archive_beside_its_content, 0),
        (unknown_class_in_unused_validation, 6),
    ],
)
def test_common_layouts_give_the_right_labels(data, tmp_path, layout, left_out):
    layout(tmp_path / "set")
    prepared, shown = data.prepare(tmp_path / "set"), data.show(tmp_path / "set")
    assert_holds(prepared, SPLITS)
    assert (shown["left_out"], shown["understanding"]) == (left_out, prepared["understanding"])
    assert "18 training and 6 test images in 3 classes" in prepared["understanding"]


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"end": "\r\n", "encoding": "utf-8-sig"},
        {"separator": "\t", "encoding": "utf-16"},
        {"separator": ";", "end": ";\n;;\n"},
        {"separator": " , "},
    ],
)
def test_a_table_of_labels_as_people_save_it(data, tmp_path, form):
    rows = write_flat(tmp_path / "set/images", "train")
    rows = [
        ["Labels of 2024"],
        ["File Name", "Label", "Notes"],
        [*rows[0], "two\nlines, odd"],
        *rows[1:],
    ]
    write_table(tmp_path / "set/labels.csv", rows, **form)
    prepared = data.prepare(tmp_path / "set")
    assert_holds_training_images(prepared)
    assert "the column 'Label' of labels.csv" in prepared["understanding"]
    assert ", ".join(NAMES) in prepared["understanding"]


def test_a_sample_submission_labels_nothing(data, tmp_path):
    root = tmp_path / "set"
    write_table(root / "train.csv", [["id", "label"], *write_flat(root / "images", "train")])
    rows = write_flat(root / "images", "test", first=100)
    write_table(root / "sample_submission.csv", [["id", "label"], *rows])
    assert_holds_training_images(data.prepare(root))
    assert "6 unlabelled test images" in data.show(root)["understanding"]


def test_the_user_chooses_the_table_and_its_columns(data, tmp_path):
    root = tmp_path / "set"
    rows = [[*row, str(i % 2)] for i, row in enumerate(write_flat(root / "images", "train"))]
    table = write_table(root / "about.csv", [["image_id", "dx", "sex"], *rows])
    assert "no column is clearly their label (it has 'image_id', 'dx'" in data.refusal("show", root)
    assert_holds_training_images(data.prepare(root, "--layout=label=dx"))
    assert "has no column 'age', but image_id" in data.refusal("show", root, "--layout=label=age")

    outside = (root / "images", "--layout", " table=../about.csv , label=3")
    assert data.show(*outside)["class_names"] == "0, 1"
    table.write_text(table.read_text().replace(",1\n", ",2\n"))
    assert data.show(*outside)["class_names"] == "0, 2"


def test_a_table_that_contradicts_the_folders_stops(data, tmp_path):
    root = tmp_path / "set"
    rows = write_flat(root / "a", "train")
    (root / "b").mkdir()
    for file, _ in rows[9:]:
        (root / "a" / file).rename(root / "b" / file)
    write_table(root / "labels.csv", [["file", "label"], *rows])
    assert "give different classes" in data.refusal("show", root)
    assert_holds_training_images(data.prepare(root, "--layout=table=labels.csv"))
    assert data.show(root, "--layout=classes")["class_names"] == "a, b"
    write_table(root / "labels.csv", [["file", "dx", "age"], *([*row, "7"] for row in rows)])
    assert "no column is clearly their label" in data.refusal("show", root)
    assert data.show(root, "--layout=classes")["class_names"] == "a, b"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-3], "3 images without a label, such as"),
        (
            lambda rows: [*rows, ["gone.png", "cat"]],
            "without an image, such as 'gone.png' in line 20",
        ),
        (lambda rows: [*rows, [rows[0][0], "cat"]], "gives 0.png a second label"),
        (lambda rows: [*rows[1:], [rows[0][0], "cat dög"]], "looks like several classes"),
        (lambda rows: [*rows[1:], [rows[0][0], "Cat."]], "another spelling of"),
        (lambda rows: [*rows[1:], [rows[0][0], "do\u0308g"]], "a slip, as no other row has it"),
        (lambda rows: [[file, "0.5"] for file, _ in rows], "looks like a measurement"),
        (lambda rows: [*rows[1:], [rows[0][0], '"cat']], "a quote in line 19 that is not closed"),
    ],
)
def test_a_faulty_table_is_refused(data, tmp_path, change, message):
    rows = change(write_flat(tmp_path / "set/images", "train"))
    write_table(tmp_path / "set/labels.csv", [["file", "label"], *rows])
    assert message in data.refusal("show", tmp_path / "set")


@pytest.mark.parametrize(
    ("place", "name", "message"),
    [
        ("", "{i}.png", "6 images outside the class folders"),
        ("train", "{i}.png", "6 images outside the class folders"),
        ("extra/0", "{i}.png", "6 images outside the class folders"),
        ("test/new", "{i}.png", "6 images of a class that the training split lacks ('new')"),
        ("train/new", "{i}.npy", "6 array or video files among the classes"),
        ("train/0", "{i}.gif", "6 images in a format that cannot be read"),
    ],
)
def test_images_that_would_be_left_out_are_counted(data, tmp_path, place, name, message):
    root = write_folders(tmp_path / "set", SPLITS)
    for file, _ in write_flat(root / place, "test", "odd" + name):
        if file.endswith("gif"):
            Image.open(root / place / file).copy().save(root / place / file)
    assert message in data.refusal("show", root)
    for option in ("--skip-bad", "--layout=ignore=odd*"):
        assert_holds(data.prepare(root, option), SPLITS)
        assert data.show(root, option)["left_out"] == 6


def test_flat_images_can_be_labelled_by_their_names(data, tmp_path):
    write_flat(tmp_path / "set", "train", "big_cat{label}.{i}.jpg")
    assert "has 18 images, such as" in data.refusal("show", tmp_path / "set")
    assert_holds_training_images(data.prepare(tmp_path / "set", "--layout=prefix"))
    assert "do not end with a class" in data.refusal("show", tmp_path / "set", "--layout=suffix")


def test_other_samples_beside_arrays_are_not_passed_over(data, tmp_path):
    root = write_idx(tmp_path / "set", SPLITS | {"extra": SPLITS["test"]})
    assert "6 labelled samples beside the training split" in data.refusal("show", root)
    write_flat(root / "more", "test")
    assert "6 image files" in data.refusal("show", root, "--layout=ignore=extra*")
    assert_holds(data.prepare(root, "--layout=ignore=extra*,ignore=more/"), SPLITS)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("clases", "did you mean 'classes'"),
        ("table", "has no value"),
        ("table=no.csv", "has no table no.csv"),
        ("ignore=nothing", "no file or folder called nothing"),
        ("classes,prefix", "several sources of labels"),
        ("bits=40", "from 8 to 16"),
    ],
)
def test_a_wrong_layout_is_refused(data, tmp_path, spec, message):
    root = write_folders(tmp_path / "set", SPLITS)
    assert message in data.refusal("show", root, "--layout", spec)
