"""Where the programs and outside parts are, and what a missing part means."""

import importlib
import os
import re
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


class OnFirstUse:
    """A module that is imported only when needed. The acceptance shares these helpers, and runs on
    nodes that have little besides PyTorch."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        return getattr(importlib.import_module(self._name), attribute)


def require_fashion_mnist():
    require(FASHION_MNIST.is_dir(), "the Debian package dataset-fashion-mnist")


def shared_data():
    if not SHARED.is_dir():
        pytest.skip("the sample files of ../shared/data are not beside this checkout")
    return SHARED / "data"


def visible_gpus():
    """As CUDA_VISIBLE_DEVICES names them."""
    if not shutil.which("nvidia-smi"):
        return []
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    present = re.findall(r"UUID: (GPU-[\w-]+)", listed.stdout)
    named = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(present))
    return [gpu for gpu in named.split(",") if present and re.match(r"\d|GPU-|MIG-", gpu)]


def gpu_count():
    return len(visible_gpus())


def gpu_for_rank(number, world):
    """Variables for one of several NCCL ranks. With too few GPUs they share one, and pass for two
    hosts, since NCCL refuses one GPU twice on a host. That tests their results, not their speed."""
    gpus = visible_gpus()
    if len(gpus) >= world:
        return {"CUDA_VISIBLE_DEVICES": gpus[number]}
    sockets = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    return {"CUDA_VISIBLE_DEVICES": gpus[0], "NCCL_HOSTID": f"rank{number}"} | sockets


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
