"""Where the programs and outside parts are, and what a missing part means."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TRAINBENCH_BUILD", ROOT / "build" / "cpu"))
BIN = BUILD / "bin"
FAKE_NVML = BUILD / "tests/fake-nvml/libnvidia-ml.so.1"
SHARED = ROOT.parent / "shared"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def require(present, what_to_install):
    """Skips a test whose outside part is missing. CI installs them all, so there it fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"install {what_to_install}")


def require_fashion_mnist():
    require(FASHION_MNIST.is_dir(), "the Debian package dataset-fashion-mnist")


def shared_data():
    if not SHARED.is_dir():
        pytest.skip("the sample files of ../shared/data are not beside this checkout")
    return SHARED / "data"


def gpu_count():
    if not shutil.which("nvidia-smi"):
        return 0
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return listed.stdout.count("UUID: GPU-")


def write_program(file, commands):
    """Makes `file` an executable shell script, and returns it."""
    file.write_text(f"#!/bin/sh\n{commands}\n")
    file.chmod(0o755)
    return file


def wrap_python(file, *arguments):
    """A program that runs a Python script with the standard library alone, to start quickly."""
    command = shlex.join(map(str, [sys.executable, "-IS", *arguments]))
    return write_program(file, f'exec {command} "$@"')


def wait_for(condition, what, timeout=90):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value
