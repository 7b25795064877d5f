"""A Python client, generated from proto/ as a user would."""

import functools
import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import grpc

from tests.e2e.support import ROOT

CHANNEL_OPTIONS = [
    ("grpc.ssl_target_name_override", "trainbench"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # Each channel has a connection of its own.
]


def take_out_modules():
    names = [name for name in sys.modules if name.split(".")[0] == "trainbench"]
    return {name: sys.modules.pop(name) for name in names}


@functools.cache
def generated():
    """Every message and stub, by name."""
    files = sorted((ROOT / "proto/trainbench/v1").glob("*.proto"))
    names = {}
    # The scripts' module has the same name as this package, and other tests import that.
    others = take_out_modules()
    with tempfile.TemporaryDirectory() as out:
        plugin = f"--plugin=protoc-gen-grpc={shutil.which('grpc_python_plugin')}"
        outputs = (f"--python_out={out}", f"--grpc_out={out}")
        subprocess.run(["protoc", f"-I{ROOT / 'proto'}", plugin, *outputs, *files], check=True)
        # Without this file, the scripts' package would be found first if it is on the path.
        Path(out, "trainbench/__init__.py").touch()
        sys.path.insert(0, out)
        for module in [
            *(f"{file.stem}_pb2" for file in files),
            "services_pb2",
            "services_pb2_grpc",
        ]:
            names |= vars(importlib.import_module(f"trainbench.v1.{module}"))
        sys.path.remove(out)
    take_out_modules()
    sys.modules |= others
    return SimpleNamespace(**names)


def open_channel(connection, api=grpc):
    """`connection` is the content of connection.json, and `api` may be grpc.aio."""
    trust = grpc.ssl_channel_credentials(connection["certificate"].encode())
    return api.secure_channel(connection["address"], trust, CHANNEL_OPTIONS)


def authorised(connection):
    return [("authorization", f"Bearer {connection['token']}")]
