"""Damaged and hostile data sets are refused with their cause, and do no harm."""

import gzip
import io
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.e2e.data_support import (
    GREY,
    csv_rows,
    csv_text,
    make_splits,
    write,
    write_folders,
    write_idx,
    write_npz,
    write_oxford,
)

ROWS = csv_rows(*GREY["train"])
CSV = csv_text(ROWS).encode()


def cut(path, keep=0.6):
    content = path.read_bytes()
    return write(path, content[: int(len(content) * keep)])


def with_cell(line, value, column=10):
    rows = [list(row) for row in ROWS]
    rows[line - 1][column - 1] = value
    return lambda root: write(root / "a.csv", csv_text(rows).encode())


def without(path):
    path.unlink()
    return path.parent


def wrong_gzip_checksum(root):
    archive = Path(shutil.make_archive(root, "gztar", write_folders(root, GREY)))
    content = archive.read_bytes()
    return write(archive, content[:-8] + bytes(4) + content[-4:])


IMAGES = "train-images-idx3-ubyte.gz"
BAD_SETS = {
    "check the path": lambda root: root,
    "found no data set": lambda root: write(root / "notes.txt", b"hello").parent,
    f"{IMAGES} is cut off;": lambda root: cut(write_idx(root, GREY) / IMAGES).parent,
    f"{IMAGES} is cut off: it holds": lambda root: (
        cut(write_idx(root, GREY, zipped=False) / IMAGES).parent
    ),
    "no file of images": lambda root: without(write_idx(root, GREY) / IMAGES),
    "36 images for 12 labels": lambda root: write_idx(
        root, {"train": (GREY["train"][0], GREY["test"][1])}
    ),
    "several data sets": lambda root: (
        write_idx(write_idx(root / "a", GREY).parent / "b", GREY).parent
    ),
    "the label -1": lambda root: write_npz(
        root / "a.npz", {"train": (GREY["train"][0], GREY["train"][1] - 1)}
    ),
    "the label 0.5": lambda root: write_npz(
        root / "a.npz", {"train": (GREY["train"][0], GREY["train"][1] / 2)}
    ),
    "only one class": lambda root: write_idx(root, make_splits(classes=1)),
    "a.npz/x_train.npy holds values from -1 to 1": lambda root: write_npz(
        root / "a.npz", {"train": (GREY["train"][0] / 127.5 - 1, GREY["train"][1])}
    ),
    "y_train.npy holds pickled Python objects": lambda root: write_npz(
        root / "a.npz", {"train": (GREY["train"][0], GREY["train"][1].astype(object))}
    ),
    "rows.txt is empty": lambda root: write(root / "rows.txt", b""),
    "a.npz is cut off or damaged": lambda root: cut(write_npz(root / "a.npz", GREY)),
    "tar.gz is damaged": wrong_gzip_checksum,
    "no multiple of 3073": lambda root: write(root / "test_batch.bin", bytes(5000)).parent,
    "the label 10, but": lambda root: write(root / "test_batch.bin", b"\n" * 3073).parent,
    "'256' in line 7, column 10": with_cell(7, "256"),
    "'n/a' in line 2, column 10": with_cell(2, "n/a"),
    "'#N/A' in line 3, column 1": with_cell(3, "#N/A", 1),
    "a.csv.gz is cut off": lambda root: cut(write(root / "a.csv.gz", gzip.compress(CSV)), 0.9999),
    "values in line": lambda root: cut(write(root / "a.csv", CSV)),
    "the training split lacks": lambda root: write_folders(root, make_splits(train=3)),
    "setid.mat is not a MAT file": lambda root: (
        cut(write_oxford(root, GREY) / "setid.mat", 0.3).parent
    ),
}


@pytest.mark.parametrize("message", BAD_SETS)
def test_bad_data_is_refused_with_its_cause(data, tmp_path, message):
    source = BAD_SETS[message](tmp_path / "set")
    assert message in data.refusal("prepare", source)
    failure = data.events(source)[-1]["failure"]
    assert failure["reason"] == "bad_data" and message in failure["detail"]
    assert not list(data.cache.glob("datasets/[sd]*/*"))


@pytest.mark.parametrize("kind", ["parent", "absolute", "symbolic link", "hard link"])
def test_an_archive_cannot_write_outside(data, tmp_path, kind):
    victim = write(tmp_path / "outside/victim", b"safe")
    name = {"parent": "../" * 5 + "outside/victim", "absolute": str(victim)}.get(
        kind, "link/victim"
    )
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link" if kind == "symbolic link" else name)
        link.type = tarfile.SYMTYPE if kind == "symbolic link" else tarfile.LNKTYPE
        link.linkname = str(victim.parent if kind == "symbolic link" else victim)
        if "link" in kind:
            archive.addfile(link)
        entry = tarfile.TarInfo(name)
        entry.size = 4
        archive.addfile(entry, io.BytesIO(b"evil"))
    want = "found no data set" if kind == "symbolic link" else "points outside the archive"
    assert want in data.refusal("show", tmp_path / "a.tar")
    assert victim.read_bytes() == b"safe"


def test_an_archive_bomb_is_refused_before_it_is_unpacked(data, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("zeros", b"0")
        archive.filelist[0].file_size = 1 << 30
    content = bytearray((tmp_path / "a.zip").read_bytes())
    content[22:26] = (1 << 30).to_bytes(4, "little")
    assert "200 times its size" in data.refusal("show", write(tmp_path / "a.zip", content))


def test_a_pickle_is_never_run(data, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    write(tmp_path / "set/test_batch", pickle.dumps({"data": Payload(), "labels": [0]}))
    assert "test_batch is a damaged pickle" in data.refusal("show", tmp_path / "set")
    assert not (tmp_path / "ran").exists()
