"""Runs trainbench-data, and writes small data sets in every layout."""

import gzip
import json
import os
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.e2e.support import BIN, OnFirstUse

Image = OnFirstUse("PIL.Image")


@dataclass
class Data:
    """The program with a cache and a home of its own, and no way to a real server."""

    root: Path

    def __post_init__(self):
        self.cache = self.root / "cache"
        self.environment = os.environ | {
            "TRAINBENCH_CACHE": str(self.cache),
            "TRAINBENCH_MIRROR": str(self.root / "empty-mirror"),
            "TRAINBENCH_DATA_PATH": str(self.root / "copies"),
            "no_proxy": "*",
        }

    def start(self, *arguments):
        return subprocess.Popen(
            [BIN / "trainbench-data", *map(str, arguments)],
            env=self.environment,
            cwd=self.root,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )

    def run(self, *arguments):
        process = self.start(*arguments)
        out, error = process.communicate(timeout=120)
        return subprocess.CompletedProcess(arguments, process.returncode, out, error)

    def rows(self, *arguments):
        done = self.run(*arguments, "--format", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def show(self, source, *options):
        return self.rows("show", source, *options)[0]

    def events(self, source, *options):
        done = self.run("prepare", source, "--events", *options)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def prepare(self, source, *options):
        last = self.events(source, *options)[-1]
        assert "prepared" in last, last
        return last["prepared"]

    def refusal(self, *arguments, status=2):
        done = self.run(*arguments)
        assert (done.returncode, done.stdout) == (status, ""), done.stderr
        return done.stderr.splitlines()[-1]


def shape(channels, height, width):
    return ["--channels", channels, "--height", height, "--width", width]


def make_splits(sample=(28, 28), classes=12, train=36, test=12):
    random = np.random.default_rng(1)
    return {
        name: (random.integers(0, 256, (count, *sample), np.uint8), np.arange(count) % classes)
        for name, count in {"train": train, "test": test}.items()
        if count
    }


GREY = make_splits()


def samples(images, labels):
    """Labelled images, whatever their order."""
    return sorted(zip(map(int, labels), (image.tobytes() for image in images), strict=True))


def stored(prepared, split):
    return np.load(prepared[split]["inputs"]), np.load(prepared[split]["labels"])


def sparse_rows(split):
    """[(labels, {feature: value})]"""
    part = {name: np.load(path) for name, path in split.items() if name != "samples"}
    labels = np.split(part["labels"], part["label_offsets"][1:-1])
    features, values = (
        np.split(part[k], part["input_offsets"][1:-1]) for k in ("inputs", "values")
    )
    return [
        (own.tolist(), dict(zip(ids.tolist(), numbers.tolist(), strict=True)))
        for own, ids, numbers in zip(labels, features, values, strict=True)
    ]


def assert_holds(prepared, splits):
    for name, split in splits.items():
        assert samples(*stored(prepared, name)) == samples(*split), name


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_idx(folder, splits, name="{split}-{kind}-idx{rank}-ubyte.gz", zipped=True):
    for split, arrays in splits.items():
        for kind, array in zip(("images", "labels"), arrays, strict=True):
            header = struct.pack(f">{1 + array.ndim}I", 2048 + array.ndim, *array.shape)
            content = header + array.astype(np.uint8).tobytes()
            file = name.format(split=split.replace("test", "t10k"), kind=kind, rank=array.ndim)
            write(folder / file, gzip.compress(content) if zipped else content)
    return folder


def write_npz(path, splits, save=np.savez):
    arrays = {
        f"{kind}_{name}": array
        for name, split in splits.items()
        for kind, array in zip("xy", split, strict=True)
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    save(path, **arrays)
    return path


def csv_rows(images, labels):
    header = ["label", *(f"pixel{i}" for i in range(images[0].size))]
    rows = np.column_stack([labels, images.reshape(len(images), -1)])
    return [header, *rows.astype(str).tolist()]


def csv_text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def write_classes(folder, images, labels, suffix="png"):
    """File names do not follow the samples' order."""
    for i, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{i * 7919 % 10007}.{suffix}")
    return folder


def write_folders(folder, splits, suffix="png"):
    for name, split in splits.items():
        write_classes(folder / name, *split, suffix)
    return folder


def write_oxford(folder, splits):
    """Lossless images under the JPEG suffix, so that they can be compared."""
    from scipy.io import savemat  # It takes half a second to import.

    images, labels = (np.concatenate(arrays) for arrays in zip(*splits.values(), strict=True))
    (folder / "jpg").mkdir(parents=True)
    for i, image in enumerate(images):
        Image.fromarray(image).save(folder / "jpg" / f"image_{i + 1:05}.jpg", "png")
    ids = np.arange(1, len(images) + 1, dtype=np.uint16)
    train = len(splits["train"][0])
    savemat(folder / "imagelabels.mat", {"labels": labels + 1.0}, do_compression=True)
    sets = {"trnid": ids[train:], "valid": ids[:1], "tstid": ids[:train]}
    savemat(folder / "setid.mat", sets, do_compression=True)
    return folder


def write_sparse(folder, train_text, test_text):
    write(folder / "train.txt", train_text.encode())
    write(folder / "test.txt", test_text.encode())
    return folder
