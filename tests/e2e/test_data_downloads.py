"""Data sets by name: local copies, and downloads from a server of our own."""

import base64
import hashlib
import shutil
import ssl
import subprocess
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
        server.authorization = self.headers.get("Authorization")
        if server.refusals:
            status = server.refusals.pop()
            return self.send_error(status) if status else None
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
        cut_at, server.cut_at = server.cut_at, None
        self.wfile.write(content[start:cut_at])

    def do_CONNECT(self):
        """As a proxy that lets nothing through."""
        self.server.tunnels.append(self.path)
        self.send_error(403)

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
        server.refusals, server.tunnels = [], []
        server.folder.mkdir()
        data.environment["TRAINBENCH_MIRROR"] = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def pin(data, name, folder):
    files = {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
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
    server.cut_at, server.resumes = 5000, resumes
    assert_holds(data.prepare("tf_flowers"), SPLITS)
    assert server.starts == [0, *starts]


@pytest.mark.parametrize("refusal", [429, 503, None], ids=["429", "503", "no answer"])
def test_a_passing_failure_is_tried_again(data, server, flowers, refusal):
    server.refusals = [refusal]
    assert_holds(data.prepare("tf_flowers"), SPLITS)


def test_a_lasting_failure_is_not_tried_again(data, server, flowers):
    server.refusals = 3 * [403]
    assert "403" in data.refusal("fetch", "tf_flowers", status=1)
    assert server.refusals == [403]  # One request for each of a mirror's two places.


@pytest.mark.parametrize("variable", ["https_proxy", "HTTPS_PROXY"])
def test_downloads_go_through_the_proxy(data, server, variable):
    data.environment = {k: v for k, v in data.environment.items() if "proxy" not in k.lower()}
    data.environment[variable] = data.environment["TRAINBENCH_MIRROR"]
    data.refusal("fetch", "mnist", "--mirror", "https://127.0.0.1:1/", status=1)
    assert set(server.tunnels) == {"127.0.0.1:1"}


def test_a_sites_certificate_is_trusted_only_when_it_is_named(data, server, flowers, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "trusted/site.pem"
    certificate.parent.mkdir()
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    subprocess.run(["openssl", "rehash", certificate.parent], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
        data.environment.pop(variable, None)
    data.environment["TRAINBENCH_MIRROR"] = f"https://127.0.0.1:{server.server_port}"
    assert "set SSL_CERT_FILE" in data.refusal("fetch", "tf_flowers", status=1)
    for variable in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"):
        data.environment[variable] = str(certificate.parent if "DIR" in variable else certificate)
        assert_holds(data.prepare("tf_flowers"), SPLITS)
        data.rows("clean", "--downloads")
        del data.environment[variable]


@pytest.mark.parametrize(
    "mirror",
    [
        "http://user:hunter2@{}/nothing",
        "http://hunter2@{}/nothing",
        "http://127.0.0.1:1/hunter2@{}",
        "http://user:hunter2#x@{}",
        "ftp://user:hunter2@{}",
        "user:hunter2@{}",
    ],
)
def test_no_message_has_a_mirrors_password(data, server, flowers, mirror):
    data.environment["TRAINBENCH_MIRROR"] = mirror.format(f"127.0.0.1:{server.server_port}")
    done = data.run("prepare", "tf_flowers", "--events")
    assert done.returncode != 0 and "mirror" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_a_mirrors_password_reaches_the_server(data, server, flowers):
    data.environment["TRAINBENCH_MIRROR"] = f"http://me:a%2Fb@127.0.0.1:{server.server_port}"
    data.rows("fetch", "tf_flowers")
    assert server.authorization == "Basic " + base64.b64encode(b"me:a/b").decode()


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
    assert "; that is not the published file" in refusal and "https_proxy" not in refusal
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
    path = (write_npz if copy.endswith("npz") else write_idx)(tmp_path / "home" / copy, SPLITS)
    pin(data, name, path if path.is_dir() else path.parent)
    assert data.rows("fetch", name)[0]["location"].startswith(str(tmp_path / "home"))
    assert_holds(data.prepare(name), SPLITS)


def test_a_copy_with_foreign_labels_is_refused(data, tmp_path):
    pin(data, "mnist", write_idx(tmp_path / "copies/mnist", make_splits(classes=12)))
    assert "the label 11, but mnist has 10 classes" in data.refusal("show", "mnist")


def test_another_set_under_the_name_is_not_used(data, tmp_path):
    require_fashion_mnist()
    (tmp_path / "copies").mkdir()
    for name in ("mnist", "FashionMNIST"):
        (tmp_path / "copies" / name).symlink_to(FASHION_MNIST)
    refusal = data.refusal("show", "mnist", status=1)
    assert f"no files with the checksums of mnist are in {tmp_path}/copies/mnist" in refusal
    places = {row["data"]: row["location"] for row in data.rows("list")}
    assert (places["mnist"], places["fashion-mnist"]) == (None, f"{tmp_path}/copies/FashionMNIST")


@pytest.mark.parametrize("copy", ["cut off", "other images"])
def test_a_wrong_copy_leads_to_a_download(data, flowers, tmp_path, copy):
    if copy == "cut off":
        write(tmp_path / "copies" / FILE, flowers.read_bytes()[:5000])
    else:
        write_folders(tmp_path / "copies/tf_flowers", make_splits(classes=5))
    assert_holds(data.prepare("tf_flowers"), SPLITS)


def test_a_copy_that_changes_is_checked_again(data, server, flowers, tmp_path):
    copy = write(tmp_path / "copies" / FILE, flowers.read_bytes())
    assert (data.show("tf_flowers")["location"], server.starts) == (str(copy), [])
    copy.write_bytes(flowers.read_bytes()[::-1])
    assert data.show("tf_flowers")["location"].startswith(str(data.cache))
