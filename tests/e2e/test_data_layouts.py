"""Every layout gives the samples that were written, and one fingerprint."""

import gzip
import pickle
import shutil

import numpy as np
import pytest

from tests.e2e.data_support import (
    GREY,
    assert_holds,
    csv_rows,
    csv_text,
    make_splits,
    samples,
    shape,
    stored,
    write,
    write_classes,
    write_folders,
    write_idx,
    write_npz,
    write_oxford,
)
from tests.e2e.support import FASHION_MNIST, require_fashion_mnist, shared_data

COLOUR = make_splits((32, 32, 3), classes=10, train=20, test=10)


def kaggle_idx(root):
    write_idx(root, GREY, "{split}-{kind}.idx{rank}-ubyte", zipped=False)
    return write_idx(root, GREY, "/".join(2 * ["{split}-{kind}-idx{rank}-ubyte"]), zipped=False)


def torchvision_idx(root):
    write_idx(root / "MNIST/raw", GREY)
    write_idx(root / "MNIST/raw", GREY, "{split}-{kind}-idx{rank}-ubyte", zipped=False)
    return root


def kaggle_csv(root):
    for name, split in GREY.items():
        write(root / f"mnist_{name}.csv", csv_text(csv_rows(*split)).encode())
    write(root / "sample_submission.csv", b"ImageId,Label\n1,0\n")
    return root


def untidy_folders(root):
    write_folders(root / "wrapper", {"Train": GREY["train"], "valid": GREY["test"]})
    for stray in (
        ".DS_Store",
        "Train/0/._x.jpg",
        "Train/0/Thumbs.db",
        "Train/LICENSE.txt",
        "Train/0/x.120tore",
        "Train/.ipynb_checkpoints/x.png",
        "../__MACOSX/Train/0/x.png",
        "Train/notes/README",
    ):
        write(root / "wrapper" / stray, b"stray")
    folder = root / "wrapper/Train/0"
    nested, lying, linked = sorted(folder.glob("[0-9]*.png"))
    nested.rename(write(folder / "deeper/nested.PNG", b""))
    lying.rename(lying.with_suffix(".JPEG"))
    linked.symlink_to(linked.rename(root.parent / "elsewhere.png"))
    (folder / "loop").symlink_to(root)
    return root


def packed(kind):
    return lambda root: shutil.make_archive(
        root.parent / "blümchen", kind, write_folders(root / "blümchen", GREY).parent
    )


def zip_per_split(root):
    for name in GREY:
        shutil.make_archive(root / name, "zip", write_folders(root.parent / "loose", GREY), name)
    return root


def imagenet_tars(root):
    loose = write_folders(root.parent / "loose", GREY)
    for name in GREY:
        for folder in list((loose / name).iterdir()):
            shutil.make_archive(folder, "tar", folder)
            shutil.rmtree(folder)
        shutil.make_archive(root / f"ILSVRC2012_img_{name}", "tar", loose / name)
    return root


def kaggle_imagenet(root):
    folder = write_folders(
        root / "ILSVRC/Data/CLS-LOC", {"train": GREY["train"], "val": GREY["test"]}
    )
    table = "ImageId,PredictionString\n"
    for image in list(folder.glob("val/*/*")):
        table += f"{image.stem},{image.parent.name} 1 2 3 4\n"
        write(folder / "test" / image.name, image.read_bytes())
        image.rename(folder / "val" / image.name)
    write(root / "LOC_val_solution.csv", table.encode())
    write(root / "ILSVRC/Annotations/CLS-LOC/train/0/a.xml", b"<annotation/>")
    return root


GREY_LAYOUTS = {
    "idx with a lying suffix": lambda root: write_idx(root, GREY, zipped=False),
    "idx from Kaggle": kaggle_idx,
    "idx from torchvision": torchvision_idx,
    "npz": lambda root: write_npz(root / "mnist.npz", GREY),
    "npz in a folder": lambda root: write_npz(root / "a.npz", GREY, np.savez_compressed).parent,
    "csv": kaggle_csv,
    "untidy folders": untidy_folders,
    "zip": packed("zip"),
    "tar.gz": packed("gztar"),
    "tar.xz": packed("xztar"),
    "a zip for each split": zip_per_split,
    "tar files in tar files": imagenet_tars,
    "ImageNet from Kaggle": kaggle_imagenet,
    "Oxford flowers": lambda root: write_oxford(root, GREY),
}


@pytest.mark.parametrize("layout", GREY_LAYOUTS)
def test_the_same_pixels_have_one_fingerprint(data, tmp_path, layout):
    prepared = data.prepare(GREY_LAYOUTS[layout](tmp_path / "set"), *shape(1, 28, 28))
    assert_holds(prepared, GREY)
    assert prepared["classes"] == 12
    assert prepared["fingerprint"] == data.show(write_idx(tmp_path / "idx", GREY))["fingerprint"]


def test_the_fingerprint_follows_every_pixel_label_and_split(data, tmp_path):
    (images, labels), test = GREY.values()
    brighter = images.copy()
    brighter[5, 27, 27] ^= 1
    variants = [
        GREY,
        {"train": (brighter, labels), "test": test},
        {"train": (images, labels[::-1]), "test": test},
        {"train": test, "test": (images, labels)},
    ]
    shown = [data.show(write_idx(tmp_path / str(i), v)) for i, v in enumerate(variants)]
    assert len({row["fingerprint"] for row in shown}) == len(variants)


def planar(images):
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)).reshape(len(images), -1)


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
@pytest.mark.parametrize("hundred", [False, True])
def test_cifar(data, tmp_path, protocol, hundred):
    images, labels = COLOUR["train"]
    batches = {f"data_batch_{i + 1}": (images[i::5], labels[i::5]) for i in range(5)}
    batches = COLOUR if hundred else batches | {"test_batch": COLOUR["test"]}
    names = [f"class {i}" for i in range(10)]
    folder, fine = tmp_path / "cifar", "fine_" if hundred else ""
    for name, (images, labels) in batches.items():
        if protocol:
            batch = {
                b"data": planar(images),
                f"{fine}labels".encode(): labels.tolist(),
                b"coarse_labels": [0],
            }
            write(folder / name, pickle.dumps(batch, protocol))
            write(
                folder / ("meta" if hundred else "batches.meta"),
                pickle.dumps({f"{fine}label_names": names}, protocol),
            )
        else:
            columns = [labels // 5] * hundred + [labels, planar(images)]
            write(folder / f"{name}.bin", np.column_stack(columns).astype(np.uint8).tobytes())
            write(
                folder / ("fine_label_names.txt" if hundred else "batches.meta.txt"),
                "\n".join(names).encode(),
            )
    assert_holds(data.prepare(folder), COLOUR)
    assert data.show(folder)["class_names"] == ", ".join(names)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_colour_arrays_with_channels_last_or_first(data, tmp_path, axes):
    arrays = {
        name: (np.ascontiguousarray(x.transpose(axes)), y[:, None].astype(">f4"))
        for name, (x, y) in COLOUR.items()
    }
    assert_holds(data.prepare(write_npz(tmp_path / "a.npz", arrays)), COLOUR)


ROWS = csv_rows(*GREY["train"])
CSV_VARIANTS = {
    "no header": csv_text(ROWS[1:]).encode(),
    "BOM and CRLF": csv_text(ROWS[1:], end="\r\n").encode("utf-8-sig"),
    "CR and no last line end": csv_text(ROWS, end="\r")[:-1].encode(),
    "UTF-16 with tabs": csv_text(ROWS, "\t", "\r\n").encode("utf-16"),
    "semicolons and decimal commas": (
        "sep=;\n" + csv_text([ROWS[0]] + [[f"{c},0" for c in r] for r in ROWS[1:]], ";")
    ).encode(),
    "spaces": csv_text(ROWS, "  ").encode(),
    "quotes and capitals": csv_text([[f' "{c.upper()}"' for c in r] for r in ROWS]).encode(),
    "title and blank lines": (
        "Digits, as we drew them in 2024\n\n" + csv_text(ROWS, end=",\n,,,\n\n")
    ).encode(),
    "columns sorted by name": csv_text(
        zip(*sorted(zip(*ROWS, strict=True), reverse=True), strict=True)
    ).encode(),
    "pandas index": csv_text([[str(i - 1) if i else "", *r] for i, r in enumerate(ROWS)]).encode(),
    "pandas header": csv_text([[str(i) for i in range(785)], *ROWS[1:]]).encode(),
    "remarks": csv_text(
        [[*ROWS[0], "notes"], [*ROWS[1], "odd"], ["# checked"], *ROWS[2:]]
    ).encode(),
    "joined files": csv_text(ROWS[:9] + ROWS[:1] + ROWS[9:]).encode(),
    "gzip": gzip.compress(csv_text(ROWS).encode()),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_as_people_save_it(data, tmp_path, variant):
    want = data.show(write_classes(tmp_path / "png", *GREY["train"]))
    got = data.show(write(tmp_path / "digits.csv", CSV_VARIANTS[variant]))
    assert got["fingerprint"] == want["fingerprint"]


def test_an_unlabelled_test_table_is_left_out(data, tmp_path):
    write(tmp_path / "set/train.csv", csv_text(ROWS).encode())
    write(tmp_path / "set/test.csv", csv_text(row[1:] for row in ROWS).encode())
    prepared = data.prepare(tmp_path / "set")
    assert (prepared["train"]["samples"], prepared["test"]["samples"]) == (25, 11)
    assert "left out 36 unlabelled test images" in prepared["understanding"]


def test_a_set_without_a_split_is_cut_alike_for_every_shape(data, tmp_path):
    images, labels = make_splits((8, 8), classes=100, train=100, test=0)["train"]
    folder = write_classes(tmp_path / "set", images, labels)
    own, resized = data.prepare(folder), data.prepare(folder, *shape(3, 5, 5))
    train, test = stored(own, "train"), stored(own, "test")
    assert (len(train[1]), len(test[1])) == (70, 30)
    assert sorted(samples(*train) + samples(*test)) == samples(images, labels)
    assert test[1].min() < 30 and test[1].max() > 70
    assert list(test[1]) == list(stored(resized, "test")[1])


def test_classes_are_in_name_order_even_if_called_train(data, tmp_path):
    images, labels = GREY["train"]
    names = np.array(["train", "Zebra", "test_tube", "apple"])[labels % 4]
    assert (
        data.show(write_classes(tmp_path / "set", images, names))["class_names"]
        == "Zebra, apple, test_tube, train"
    )


def test_folders_of_classes_are_not_silently_taken_for_classes(data, tmp_path):
    images, labels = GREY["train"]
    names = np.array(["cat", "dog"])[labels % 2]
    for folder in ("splits/trainset", "splits/val2017", "odd/one", "odd/other"):
        write_classes(tmp_path / folder, images, names)
    assert data.show(tmp_path / "splits")["class_names"] == "cat, dog"
    assert "could be one class" in data.refusal("show", tmp_path / "odd")


def test_limit_takes_a_seeded_subset_before_decoding(data, tmp_path):
    folder = write_idx(tmp_path / "idx", GREY)
    first, second = (data.prepare(folder, "--limit", 20, "--seed", seed) for seed in (1, 2))
    assert (first["train"]["samples"], first["test"]["samples"], first["classes"]) == (20, 12, 12)
    assert set(samples(*stored(first, "train"))) < set(samples(*GREY["train"]))
    assert first["fingerprint"] != second["fingerprint"]
    same = data.prepare(write_npz(tmp_path / "a.npz", GREY), "--limit", 20, "--seed", 1)
    assert same["fingerprint"] == first["fingerprint"]
    assert data.events(folder, "--limit", 2)[0]["progress"].endswith("of 4 images")


def test_the_real_samples(data):
    beans, flowers, mnist = (
        data.show(shared_data() / name) for name in ("beans", "flower_photos", "mnist")
    )
    assert (beans["train"], beans["test"], beans["shape"]) == (30, 12, "3x500x500")
    assert beans["class_names"] == "angular_leaf_spot, bean_rust, healthy"
    assert (flowers["train"], flowers["test"], flowers["classes"]) == (35, 15, 5)
    assert mnist["mean_grey"] == pytest.approx(264_923_200 / 7_840_000, abs=1e-9)


def test_fashion_mnist_is_found_where_debian_puts_it(data):
    require_fashion_mnist()
    del data.environment["TRAINBENCH_DATA_PATH"]
    shown = data.show("fashion-mnist")
    assert (shown["location"], shown["train"], shown["test"]) == (
        str(FASHION_MNIST),
        60_000,
        10_000,
    )
