"""The cache under change, rivalry and kills, and the commands around it."""

import hashlib
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.data_support import (
    assert_holds,
    make_splits,
    shape,
    write,
    write_folders,
    write_idx,
    write_npz,
)
from tests.e2e.support import BIN, wait_for

SPLITS = make_splits()


def decoded_again(events):
    return any(event.get("progress", "").startswith("decoding") for event in events)


def test_decodes_once_but_notices_every_change(data, tmp_path):
    folder = write_folders(tmp_path / "set", SPLITS)
    first = data.prepare(folder)
    assert data.events(folder, *shape(1, 28, 28)) == [{"prepared": first}]

    os.truncate(first["test"]["inputs"], 200)
    assert data.prepare(folder) == first
    assert_holds(first, SPLITS)

    image, other = sorted(folder.glob("train/3/*"))[:2]
    before = image.stat()
    image.write_bytes(other.read_bytes())
    os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert data.prepare(folder)["fingerprint"] != first["fingerprint"]
    os.truncate(image, 100)
    assert str(image) in data.events(folder)[-1]["failure"]["detail"]
    image.unlink()
    assert data.prepare(folder)["train"]["samples"] == 35


def test_a_cache_inside_the_source_is_not_data(data, tmp_path):
    write_idx(tmp_path, SPLITS)
    first = data.prepare(tmp_path)
    events = data.events(tmp_path)
    assert events[-1] == {"prepared": first} and not decoded_again(events)


def blocked_output():
    """A full pipe: the program stops at its first report, which comes as it starts to decode."""
    read, write_end = os.pipe()
    os.set_blocking(write_end, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(write_end, bytes(4096))
    os.set_blocking(write_end, True)
    return os.fdopen(read, "rb"), os.fdopen(write_end, "wb")


def start_and_hold(data, source, through=()):
    read, output = blocked_output()
    with output:
        command = [*through, BIN / "trainbench-data", "prepare", source, "--events"]
        process = subprocess.Popen(command, env=data.environment, stdout=output)
    wait_for(lambda: list(data.cache.glob("datasets/scratch/*/train-inputs.npy")), "decoding")
    return process, read


def test_many_processes_share_one_decoding(data, tmp_path):
    source = write_idx(tmp_path / "set", SPLITS)
    first, pipe = start_and_hold(data, source)
    with pipe:
        rivals = [data.start("prepare", source, "--events") for _ in range(4)]
        assert all("waiting" in rival.stdout.readline() for rival in rivals)
        shutil.rmtree(source)  # Only the first, which has its files open, can still decode.
        last = pipe.read().decode().splitlines()[-1]
    assert first.wait() == 0
    assert_holds(json.loads(last)["prepared"], SPLITS)
    assert [rival.communicate()[0].splitlines()[-1] for rival in rivals] == 4 * [last]


def test_without_locks_rivals_still_agree(data, tmp_path):
    source = write_idx(tmp_path / "set", SPLITS)
    first, pipe = start_and_hold(data, source)
    with pipe:
        shutil.rmtree(data.cache / "datasets/locks")  # As another node may see it.
        second = data.prepare(source)
        assert json.loads(pipe.read().splitlines()[-1]) == {"prepared": second}
    assert first.wait() == 0
    assert_holds(second, SPLITS)


def test_another_process_takes_over_from_a_killed_one(data, tmp_path):
    source = write_idx(tmp_path / "set", SPLITS)
    victim, pipe = start_and_hold(data, source)
    with pipe:
        heir = data.start("prepare", source, "--events")
        assert "waiting for another process" in heir.stdout.readline()
        data.rows("clean")
        assert list(data.cache.glob("datasets/scratch/*/train-inputs.npy"))
        victim.kill()
        assert victim.wait() == -signal.SIGKILL
    assert_holds(json.loads(heir.stdout.read().splitlines()[-1])["prepared"], SPLITS)
    heir.communicate()
    assert not list(data.cache.glob("datasets/scratch/*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_temporary_files_are_private_and_go_with_a_signal(data, tmp_path, number):
    source = write_idx(tmp_path / "set", SPLITS)
    process, pipe = start_and_hold(data, source, ["env", "--default-signal"])
    with pipe:
        modes = {path.stat().st_mode & 0o777 for path in data.cache.glob("datasets/scratch/**/*")}
        process.send_signal(number)
        assert process.wait() == -number
    assert modes == {0o600, 0o700}
    assert not list(data.cache.glob("datasets/scratch/*"))
    shared = Path(data.prepare(source)["train"]["inputs"])
    assert shared.stat().st_mode == write(tmp_path / "plain", b"").stat().st_mode


def test_a_record_of_the_first_release_is_listed_but_not_served(data, tmp_path):
    file = write_npz(tmp_path / "a.npz", SPLITS)
    prepared = data.prepare(file)
    records = list(data.cache.glob("datasets/records/*"))
    old = json.loads(records[0].read_text()) | {"class_names": ["shard_0", "shard_1"]}
    del old["understanding"], old["left_out"]
    for record in records:
        record.unlink()
    status = file.stat()
    times = [*divmod(status.st_mtime_ns, 10**9), *divmod(status.st_ctime_ns, 10**9)]
    stamp = hashlib.sha256(bytes(file) + b"\0" + struct.pack("5q", status.st_size, *times))
    key, todays = (
        hashlib.sha256("\0".join([version, str(file), stamp.hexdigest(), "0x0x0 0 0 0"]).encode())
        for version in "13"
    )
    assert todays.hexdigest() in [record.stem for record in records]
    write(data.cache / f"datasets/records/{key.hexdigest()}.json", json.dumps(old).encode())
    assert str(file) in [row["data"] for row in data.rows("list")]
    assert data.prepare(file) == prepared


def test_dies_with_its_parent(data, tmp_path):
    source = write_idx(tmp_path / "set", SPLITS)
    spawner = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    parent, pipe = start_and_hold(data, source, spawner)
    with pipe:
        parent.kill()
        parent.wait()
        # This waits for the lock, which only the orphan's death releases.
        assert_holds(data.prepare(source), SPLITS)


def test_space_is_checked_first(data, tmp_path):
    source = write_idx(tmp_path / "set", make_splits((2, 2), train=500_000))
    refusal = data.refusal("prepare", source, *shape(3, 8192, 8192), status=1)
    assert "TiB of space" in refusal and "--cache" in refusal


def test_show_stores_nothing_and_clean_frees_what_was_asked(data, tmp_path):
    idx, npz = write_idx(tmp_path / "idx", SPLITS), write_npz(tmp_path / "a.npz", SPLITS)
    data.show(idx)
    assert not list(data.cache.glob("**/*.npy"))
    shared = Path(data.prepare(idx)["train"]["inputs"])
    data.prepare(npz)
    assert (
        data.rows("prepare", npz, "--for", "cnn-224", "--set", "image=64")[0]["shape"] == "3x64x64"
    )
    listed = {row["data"]: row["decoded"] for row in data.rows("list")}
    assert "3x64x64" in listed[str(npz)] and listed["mnist"] is None

    assert data.rows("clean", "a.npz")[0]["freed_bytes"] > 48 * 3 * 64 * 64
    assert shared.exists()
    foreign = write(data.cache / "environments/keep", b"")
    data.rows("clean", "--home", "unused")
    assert not shared.exists() and foreign.exists() and npz.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["shw"], "did you mean 'show'"),
        (["show", "fashion_mnist"], "did you mean 'fashion-mnist'"),
        (["fetch", "mnist", "cifar"], "unknown data set 'cifar'"),
        (["show", "synthetic"], "has no files"),
        (["prepare", "mnist", "--for", "cnn-mnst"], "did you mean 'cnn-mnist'"),
        (["prepare", "mnist", "--height", "3"], "--width"),
        (["prepare", "mnist", "--limit", "-1"], "--limit"),
        (["fetch", "mnist", "--mirror", "nowhere"], "is no URL"),
        (["list", "--format", "xml"], "'xml'"),
    ],
)
def test_bad_usage(data, arguments, message):
    assert message in data.refusal(*arguments)
