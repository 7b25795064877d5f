"""Data sets by name: local copies, and downloads from a server of our own."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.e2e.data_support import (
    assert_holds,
    make_splits,
    write,
    write_folders,
    write_idx,
    write_npz,
    write_oxford,
)
from tests.e2e.support import FASHION_MNIST, require_fashion_mnist

SPLITS = make_splits(classes=3)
FILE = "flower_photos.tgz"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        file = server.folder / self.path.lstrip("/")
        if not file.is_file():
            return self.send_error(404)
        server.starts.append(start)
        content = file.read_bytes()
        start *= server.resumes
        if start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        self.wfile.write(content[start : server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(data, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.starts, server.resumes, server.cut_at = (
            tmp_path / "served",
            [],
            True,
            None,
        )
        server.folder.mkdir()
        data.environment["TRAINBENCH_MIRROR"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def pin(data, name, folder):
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    lines = [f"{name} {f} {len(c)} {hashlib.sha256(c).hexdigest()}\n" for f, c in files.items()]
    data.environment["TRAINBENCH_DATA_PINS"] = str(
        write(data.root / "pins", "".join(lines).encode())
    )


@pytest.fixture
def flowers(data, server, tmp_path):
    """Serves a small tf_flowers, and returns its archive."""
    packed = shutil.make_archive(tmp_path / "a", "gztar", write_folders(tmp_path / "set", SPLITS))
    shutil.move(packed, server.folder / FILE)
    pin(data, "tf_flowers", server.folder)
    return server.folder / FILE


def test_fetch_only_downloads_and_prepare_then_needs_no_server(data, server, flowers):
    done = data.run("fetch", "tf_flowers")
    assert done.returncode == 0 and f"downloading {FILE}" in done.stderr
    assert not list(data.cache.glob("**/*.npy"))
    flowers.unlink()
    prepared = data.prepare("tf_flowers")
    assert_holds(prepared, SPLITS)
    assert "the published tf_flowers has 2569 and 1101" in prepared["warnings"][0]
    data.rows("clean")
    assert list(data.cache.glob(f"**/{FILE}"))
    data.rows("clean", "tf_flowers", "--downloads")
    assert "404" in data.refusal("fetch", "tf_flowers", status=1)


def test_rivals_download_once(data, server, flowers):
    rivals = [data.start(command, "tf_flowers") for command in 2 * ["fetch", "prepare"]]
    assert [(rival.communicate(), rival.returncode)[1] for rival in rivals] == [0] * 4
    assert server.starts == [0]


@pytest.mark.parametrize(("resumes", "starts"), [(True, [5000]), (False, [5000, 0])])
def test_a_broken_download_is_resumed(data, server, flowers, resumes, starts):
    server.cut_at = 5000
    assert "cannot download" in data.refusal("fetch", "tf_flowers", status=1)
    server.starts, server.resumes, server.cut_at = [], resumes, None
    assert_holds(data.prepare("tf_flowers"), SPLITS)
    assert server.starts == starts


@pytest.mark.parametrize("leftover", [b"wrong", bytes(100_000)], ids=["short", "long"])
def test_a_wrong_leftover_is_replaced(data, flowers, leftover):
    write(data.cache / f"datasets/downloads/tf_flowers/.{FILE}.part", leftover)
    assert_holds(data.prepare("tf_flowers"), SPLITS)


def test_a_download_that_rotted_is_fetched_again(data, flowers):
    data.rows("fetch", "tf_flowers")
    write(data.cache / f"datasets/downloads/tf_flowers/{FILE}", bytes(flowers.stat().st_size))
    assert_holds(data.prepare("tf_flowers"), SPLITS)


@pytest.mark.parametrize("growth", [1, 10])
def test_a_wrong_checksum_is_refused(data, server, flowers, growth):
    flowers.write_bytes(flowers.read_bytes()[::-1] * growth)
    mirror = f"http://user:secret@127.0.0.1:{server.server_port}/"
    refusal = data.refusal("prepare", "tf_flowers", "--mirror", mirror, status=1)
    assert "checksum is wrong" in refusal and "secret" not in refusal
    assert not list(data.cache.glob(f"**/{FILE}"))


def test_oxford_flowers_come_as_three_files_under_their_name(data, server, tmp_path):
    folder = write_oxford(server.folder / "oxford_flowers102", SPLITS)
    shutil.move(
        shutil.make_archive(tmp_path / "a", "gztar", folder, "jpg"), folder / "102flowers.tgz"
    )
    shutil.rmtree(folder / "jpg")
    pin(data, "oxford_flowers102", folder)
    assert_holds(data.prepare("oxford_flowers102"), SPLITS)


def test_debians_recompressed_files_pass_the_real_pins(data):
    require_fashion_mnist()
    rows = data.rows("fetch", "fashion-mnist", "--mirror", FASHION_MNIST.parent)
    assert rows[0]["location"] == str(data.cache / "datasets/downloads/fashion-mnist")


@pytest.mark.parametrize(
    ("name", "copy"),
    [
        ("mnist", ".keras/datasets/mnist.npz"),
        ("mnist", "data/MNIST/raw"),
        ("beans", "datasets/beans"),
    ],
)
def test_copies_are_found_where_other_tools_keep_them(data, tmp_path, name, copy):
    for variable in ("TRAINBENCH_DATA_PATH", "KERAS_HOME"):
        data.environment.pop(variable, None)
    data.environment["HOME"] = str(tmp_path / "home")
    (tmp_path / "home/.keras/datasets/MNIST/raw").mkdir(parents=True)
    (write_npz if copy.endswith("npz") else write_idx)(tmp_path / "home" / copy, SPLITS)
    assert data.rows("fetch", name)[0]["location"].startswith(str(tmp_path / "home"))
    assert_holds(data.prepare(name), SPLITS)


def test_a_copy_with_foreign_labels_is_refused(data, tmp_path):
    write_idx(tmp_path / "copies/mnist", make_splits(classes=12))
    assert "the label 11, but mnist has 10 classes" in data.refusal("show", "mnist")
