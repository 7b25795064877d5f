"""The portable archive, on a machine that has neither the checkout, conda nor a network."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.e2e.support import BIN, BUILD, ROOT, require, require_fashion_mnist, write_program
from tests.e2e.test_installing import run_task

# All share one archive, which takes a minute to pack.
pytestmark = pytest.mark.xdist_group("portable")

HIDE = """
while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done
shift
ip link set lo up
exec "$@"
"""


@pytest.fixture(scope="module")
def archive():
    if BUILD.name != "cpu":
        pytest.skip("the archive is made of the CPU build")
    run_task(ROOT, "portable")
    version = subprocess.check_output([BIN / "trainbench", "--version"], text=True).strip()
    return ROOT / f"build/trainbench-{version}-linux-64.tar.xz"


@pytest.fixture(scope="module")
def top(archive, tmp_path_factory):
    """Unpacked, and then moved."""
    folder = tmp_path_factory.mktemp("portable")
    with tarfile.open(archive) as packed:
        packed.extractall(folder, filter="data")
    (unpacked,) = folder.iterdir()
    yield unpacked.rename(folder / "my tools, 2")
    shutil.rmtree(folder)


def far_away(site, top, *words, hidden=(ROOT,), status=0):
    """Runs trainbench with no network, few variables, and empty folders in place of `hidden`."""
    unshare = ["unshare", "--mount", "--net", "--map-root-user"]
    require(subprocess.run([*unshare, "true"]).returncode == 0, "a kernel that allows namespaces")
    own = ("TRAINBENCH_TEST_SITE", "TRAINBENCH_HOME", "TRAINBENCH_CACHE", "TRAINBENCH_MIRROR")
    env = {name: site.env[name] for name in own} | {
        "HOME": str(site.folder),
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    }
    command = [*unshare, "sh", "-ec", HIDE, "sh", *hidden, "--", top / "bin/trainbench", *words]
    done = subprocess.run(
        list(map(str, command)), env=env, cwd=site.folder, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


EVERYTHING = (ROOT, Path(sys.prefix).parent)


def test_it_is_small_and_names_no_folder_of_this_machine(archive, top):
    assert archive.stat().st_size < 48 << 20
    programs = {path.name for path in BIN.iterdir()} - {"trainbench-worker"}
    assert {path.name for path in (top / "bin").iterdir()} == programs
    folders = re.compile(b"|".join(re.escape(os.fsencode(f"{it}/")) for it in EVERYTHING))
    files = [path for path in top.rglob("*") if path.is_file()]
    assert [path for path in files if folders.search(path.read_bytes())] == []
    notice = (top / "share/licenses/NOTICE").read_text()
    for package in ("libgrpc", "libhwy", "libstdcxx", "openssl", "plotly"):
        assert f"\n{package} " in notice
        assert any((top / "share/licenses" / package).iterdir())


def test_scripts_and_data_need_nothing_else_and_doctor_asks_for_the_worker(site, top):
    require(Path("/usr/bin/python3").exists(), "the Debian package python3")
    require_fashion_mnist()
    (site.folder / "train.py").write_text(
        "import trainbench\nfor _ in trainbench.steps(range(10**9), samples=2): sum(range(999))"
    )

    def run(*words, **how):
        return far_away(site, top, *words, hidden=EVERYTHING, **how)

    script = run("run", "train.py", "--steps", 5, "--repeat", 1, "--format", "json")
    assert [row["samples"] for row in json.loads(script.stdout)] == [10]
    assert "worker" not in script.stderr
    assert "60000" in run("data", "show", "fashion-mnist", "--format", "csv").stdout
    assert "trainbench build-worker" in run("doctor", status=1).stdout
    assert "trainbench build-worker" in run("run", "fnn", status=1).stderr
    assert "cannot import torch" in run("build-worker", status=1).stderr


def test_the_engine_pytorch_works_at_once(site, top):
    how = (
        "--engine",
        "pytorch",
        "--python",
        sys.executable,
        "--tuning",
        "stock",
        "--device",
        "cpu",
    )
    done = far_away(site, top, "run", "fnn", *how, "--steps", 3, "--repeat", 1, "--format", "json")
    assert [row["samples"] for row in json.loads(done.stdout)] == [384]


def test_the_workers_source_is_whole(site, top):
    """Compiling would take minutes, so each file is only preprocessed, and the link then fails."""
    only_includes = 'case "$*" in *CMakeScratch*) exec "$@";; esac; "$@" -E -dM'
    launcher = write_program(site.folder / "preprocess", only_includes)
    env = {
        **site.env,
        "CMAKE_CXX_COMPILER_LAUNCHER": str(launcher),
        "CXXFLAGS": "",
        "CMAKE_PREFIX_PATH": "",
    }
    command = [top / "bin/trainbench", "build-worker", "--python", sys.prefix, "-o", site.folder]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert re.findall(r"FAILED: (?:\[.*] )?(\S+)", done.stderr) == ["bin/trainbench-worker"], (
        done.stderr
    )
    assert all(f"libtrainbench_{name}.a" in done.stderr for name in ("libtorch", "native", "slide"))
    assert done.returncode == 1
    assert not list(site.folder.glob("*trainbench-worker*"))
    command[-1] = launcher / "worker"
    assert "cannot write in" in subprocess.run(command, capture_output=True, text=True).stderr


def test_the_acceptance_goes_on_after_a_failure_and_never_passes_a_gpu_unseen(site, top):
    def accept(worker, *words):
        env = site.env | {"TRAINBENCH_WORKER": str(worker), "CUDA_VISIBLE_DEVICES": ""}
        env["TRAINBENCH_PYTHONS"] = sys.executable
        command = [top / "bin/trainbench", "acceptance", *words]
        status = subprocess.run(command, env=env, cwd=site.folder).returncode
        stages = json.loads((site.folder / "trainbench-acceptance/verdicts.json").read_text())[
            "stages"
        ]
        return status, {name: stage["verdict"] for name, stage in stages.items()}

    broken = write_program(site.folder / "broken", "exit 3")
    assert accept(broken, "build", "batch-max") == (1, {"build": "failed", "batch-max": "failed"})
    on_cpu = {"build": "passed", "batch-max": "passed on the CPU; not run on a GPU"}
    assert accept(BIN / "trainbench-worker", "build", "batch-max") == (1, on_cpu)
    assert accept(BIN / "trainbench-worker", "build", "--device", "cpu") == (0, {"build": "passed"})
    # Another worker's verdicts do not carry over.
    assert accept(broken, "build") == (1, {"build": "failed"})
    assert accept(broken, "build", "--python", "/bin/true")[0] == 2
    left = {path.name for path in (site.folder / "trainbench-acceptance").iterdir()}
    assert left == {"summary.txt", "verdicts.json", "figures.json", "logs", "trainbench-worker"}


@pytest.mark.skipif(
    not os.environ.get("TRAINBENCH_TEST_PYTHON"),
    reason="it compiles the worker; set TRAINBENCH_TEST_PYTHON to a Python with PyTorch's wheel",
)
def test_a_site_builds_its_worker_and_passes_every_stage(site, top, tmp_path):
    require_fashion_mnist()
    own = shutil.copytree(top, tmp_path / "it's, here")
    python = ("--python", os.environ["TRAINBENCH_TEST_PYTHON"])
    built = far_away(site, own, "build-worker", *python, hidden=EVERYTHING)
    assert "engines: libtorch, native, slide" in built.stdout
    own = own.rename(tmp_path / "after")
    print(far_away(site, own, "acceptance", *python, "--device", "cpu", hidden=EVERYTHING).stdout)
    figures = json.loads((site.folder / "trainbench-acceptance/figures.json").read_text())
    assert figures["the main job on cpu, test_accuracy"] >= 0.85
