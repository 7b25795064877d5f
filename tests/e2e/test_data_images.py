"""Image formats and conversion against Pillow and SciPy, and damaged files."""

import io
import random
import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.ndimage import zoom

from tests.e2e.data_support import (
    make_splits,
    shape,
    stored,
    write,
    write_folders,
    write_npz,
    write_oxford,
)

PIXELS = np.random.default_rng(0).integers(0, 256, (13, 19, 4), np.uint8)
FORMATS = [
    *(("png", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
    *(("jpeg", mode, {}) for mode in ("L", "RGB", "CMYK")),
    ("jpeg", "RGB", {"progressive": True}),
    *(("tiff", mode, {"compression": "tiff_lzw"}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
    *(("bmp", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")),
    *(("ppm", mode, {}) for mode in ("1", "L", "RGB")),
    ("webp", "RGB", {}),
    ("webp", "RGBA", {"lossless": True}),
]


def encode(kind, mode="RGB", options=None):
    out = io.BytesIO()
    image = Image.fromarray(PIXELS if "A" in mode else PIXELS[..., :3])
    image.convert(mode).save(out, kind, **options or {})
    return out.getvalue()


def decode(data, files, *options):
    """Makes each file a class of its own, and returns their pixels in order."""
    for label, content in enumerate(files):
        write(data.root / f"set/{label}/image.jpg", content)
    prepared = data.prepare(data.root / "set", *options)
    (images, labels), (more_images, more_labels) = (
        stored(prepared, "train"),
        stored(prepared, "test"),
    )
    return np.concatenate([images, more_images])[np.argsort([*labels, *more_labels])].astype(int)


def by_pillow(content, mode="RGB"):
    return np.atleast_3d(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert(mode))


@pytest.mark.parametrize(("channels", "mode"), [(3, "RGB"), (1, "L")])
def test_every_format_decodes_as_in_pillow(data, channels, mode):
    files = [encode(*case) for case in FORMATS]
    images = decode(data, files, *shape(channels, 13, 19))
    for case, content, image in zip(FORMATS, files, images, strict=True):
        assert abs(image - by_pillow(content, mode)).max() <= (case[1] == "CMYK"), case


@pytest.mark.parametrize("orientations", [(1, 2, 3, 4), (5, 6, 7, 8)])
def test_images_are_turned_upright(data, orientations):
    files, want = [], []
    for orientation in orientations:
        exif = Image.Exif()
        exif[0x112] = orientation
        tagged = [encode(kind, options={"exif": exif}) for kind in ("jpeg", "webp", "png", "tiff")]
        files += tagged
        want += [by_pillow(content) for content in [*tagged[:3], tagged[2]]]
    assert np.array_equal(decode(data, files), want)


@pytest.mark.parametrize("size", [(5, 7), (32, 32), (13, 4), (1, 1)])
def test_resizing_is_bilinear_with_half_pixel_centres(data, size):
    want = zoom(
        PIXELS[..., :3].astype(float),
        (size[0] / 13, size[1] / 19, 1),
        order=1,
        mode="nearest",
        grid_mode=True,
    )
    assert abs(decode(data, 2 * [encode("png")], *shape(3, *size))[0] - want).max() < 0.65


@pytest.mark.parametrize("kind", ["png", "tiff", "ppm"])
def test_twelve_bits_in_sixteen_are_not_read_as_black(data, kind):
    out = io.BytesIO()
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) << 4 | 9).save(out, kind)
    files = 2 * [out.getvalue()]
    assert np.array_equal(decode(data, files, "--layout=bits=12")[0], PIXELS[..., :1])
    assert np.array_equal(decode(data, files, "--layout=bits=16")[0], PIXELS[..., :1] >> 4)
    assert "pass --layout bits=12" in data.refusal("show", data.root / "set")


def huge_png():
    content = encode("png")
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


BAD_IMAGES = {
    "is empty": b"",
    "is not a JPEG, PNG": b"<html>404 Not Found</html>",
    "Premature end": encode("jpeg")[:-60],
    "PNG image (cut off)": encode("png")[:-60],
    "is not a TIFF image that": encode("tiff")[:-60],
    "is a WebP image that is cut off": encode("webp")[:-60],
    "is cut off": encode("bmp")[:-60],
    "above the limit of 100 million": huge_png(),
}


@pytest.mark.parametrize("message", BAD_IMAGES)
def test_an_unreadable_image_is_named_and_stops_unless_skipped(data, tmp_path, message):
    folder = write_folders(tmp_path / "set", make_splits(classes=2, train=4, test=2))
    sound = data.show(folder)["fingerprint"]
    bad = write(folder / "train/1/bad.jpg", BAD_IMAGES[message])
    refusal = data.refusal("prepare", folder)
    assert str(bad) in refusal and message in refusal and "--skip-bad" in refusal
    prepared = data.prepare(folder, "--skip-bad")
    assert prepared["fingerprint"] == sound and str(bad) in prepared["warnings"][0]


def test_a_bad_image_is_named_by_its_archive_and_cannot_steer_the_terminal(data, tmp_path):
    write(write_folders(tmp_path / "set", make_splits()) / "train/1/\x1b[2J.jpg", b"")
    archive = shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "set")
    assert f"{archive}/train/1/\\x1b[2J.jpg is empty" in data.refusal("show", archive)


def test_a_huge_file_is_refused_unread(data, tmp_path):
    folder = write_folders(tmp_path / "set", make_splits())
    with open(folder / "train/1/huge.png", "wb") as sparse:
        sparse.truncate(1 << 33)
    assert "above the limit of 512" in data.refusal("show", folder)


def mutant(content, seed):
    draw, content = random.Random(seed), bytearray(content)
    if seed % 4 == 0:
        return content[: draw.randrange(len(content))]
    for _ in range(draw.randint(1, 3)):
        content[draw.randrange(draw.choice([64, 256, len(content)])) % len(content)] = (
            draw.randrange(256)
        )
    return content


def test_mutated_images_never_crash(data, tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    files = [encode(*case) for case in [*FORMATS, ("jpeg", "RGB", {"exif": exif})]]
    files.append(b"P3 2 1 9 1 2 3 4 5 6")
    run_lengths = bytearray(encode("bmp", "P"))
    run_lengths[30] = 1
    files.append(run_lengths)
    count = 100 * len(files)
    for seed in range(count):
        write(tmp_path / f"set/{seed % 2}/{seed}.png", mutant(files[seed // 100], seed))
    shown = data.show(tmp_path / "set", "--skip-bad", *shape(3, 4, 4))
    assert count / 10 < shown["train"] + shown["test"] < count * 3 / 4


@pytest.mark.parametrize("kind", ["mat", "npz", "tar"])
def test_mutated_containers_never_crash(data, tmp_path, kind):
    splits = make_splits((2, 2), classes=2, train=2, test=2)
    if kind == "mat":
        source = write_oxford(tmp_path / "set", splits)
        file = source / "setid.mat"
    elif kind == "npz":
        source = file = write_npz(tmp_path / "a.npz", splits, np.savez_compressed)
    else:
        source = file = tmp_path / shutil.make_archive(
            tmp_path / "a", "tar", write_folders(tmp_path / "set", splits)
        )
    content = file.read_bytes()
    statuses = set()
    for seed in range(50):
        write(file, mutant(content, seed))
        statuses.add(data.run("show", source).returncode)
    assert statuses - {0} == {2}
