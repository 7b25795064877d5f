"""Set-up of the environments."""

import functools
import hashlib
import http.server
import os
import subprocess
import threading

import pytest

from tests.e2e.support import ROOT


def packages(name):
    lines = (ROOT / "deploy" / name).read_text().splitlines()
    return dict(line[4:].split("=", 1) for line in lines if line.startswith("  - ") and "=" in line)


def test_both_environments_pin_the_same_versions():
    cpu, cuda = packages("environment.yml"), packages("environment-cuda.yml")
    assert [name for name in cpu.keys() & cuda.keys() if cpu[name] != cuda[name]] == ["libtorch"]


@pytest.mark.parametrize("intact", [True, False])
def test_micromamba_is_fetched_and_checked_when_there_is_no_package_manager(tmp_path, intact):
    program = b"#!/bin/sh\n"
    (tmp_path / "release").write_bytes(program if intact else program + b"changed")
    tools = tmp_path / "bin"
    tools.mkdir()
    for tool in ("curl", "sha256sum", "mkdir", "chmod", "mv", "rm"):
        (tools / tool).symlink_to(f"/usr/bin/{tool}")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = subprocess.run(
            ["/bin/bash", "-c", "source deploy/environment.sh; package_manager"],
            env={
                "PATH": str(tools),
                "TRAINBENCH_ENVIRONMENTS": str(tmp_path / "made"),
                "TRAINBENCH_MICROMAMBA_URL": f"http://127.0.0.1:{server.server_port}/release",
                "TRAINBENCH_MICROMAMBA_SHA256": hashlib.sha256(program).hexdigest(),
            },
            cwd=ROOT,
            capture_output=True,
            text=True,
            check=False,
        )
        server.shutdown()
    assert (done.returncode == 0) == intact == os.access(tmp_path / "made/micromamba", os.X_OK)
    assert intact or "wrong checksum" in done.stderr


@pytest.mark.parametrize(
    ("group", "file", "limit", "wanted"),
    [
        ("0::/user/session", "user/memory.max", "max", 16),
        ("0::/user/session", "user/memory.max", 8 << 30, 5),
        ("4:memory:/user", "memory/user/memory.limit_in_bytes", 1 << 30, 1),
    ],
)
def test_a_build_on_a_login_node_keeps_within_its_memory(tmp_path, group, file, limit, wanted):
    files = {"proc/self/cgroup": group, "proc/meminfo": "MemAvailable: 500000000 kB"}
    for name, text in (files | {f"sys/fs/cgroup/{file}": limit}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    script = "set -eu; nproc() { echo 128; }; source deploy/compilers.sh; compilers"
    env = os.environ | {"TRAINBENCH_SYSTEM_ROOT": str(tmp_path)}
    assert int(subprocess.check_output(["bash", "-c", script], env=env, cwd=ROOT)) == wanted
