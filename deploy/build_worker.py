"""`trainbench build-worker`: builds the worker against the PyTorch of the Python that runs this."""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
LIBRARIES_BESIDE = "trainbench-worker.libs"  # For a worker outside its installation.
OLDEST_TORCH = (2, 10)
BYTES_FOR_EACH_COMPILER = 3 << 29
MOST_COMPILERS = 16  # Some login nodes cap memory by means that we cannot see.
SYSTEM_FOLDERS = re.compile(r"(/usr)?/lib(64|/x86_64-linux-gnu)?")
LINKED = re.compile(r"lib(torch(_cpu|_cuda)?|c10(_cuda)?|cudart|cublas|g?omp|iomp5)(-\w+)?\.so.*")
TORCH_HEADERS = ("ATen/ATen.h", "torch/version.h")
CUDA_HEADERS = ("nccl.h", "cuda_runtime_api.h", "cublas_v2.h", "cusparse.h", "crt/host_defines.h")


class Problem(Exception):
    """Its text is the cause and the remedy."""


@dataclass
class PyTorch:
    version: str
    cuda: str | None
    package: Path
    # Every shared library that importing it loads, in the order of their paths.
    loaded: list[Path]

    @property
    def linked(self) -> list[Path]:
        return [path for path in self.loaded if LINKED.fullmatch(path.name)]


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def find_pytorch() -> PyTorch:
    """A wheel, a conda package and a site's module keep their libraries in different places, so
    the files that are really loaded are the only sure guide."""
    remedy = "give --python an interpreter that has PyTorch 2.10 or later"
    try:
        import torch
    except (ImportError, OSError) as error:
        raise Problem(f"{sys.executable} cannot import torch ({error}); {remedy}") from None
    version = str(torch.__version__)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        raise Problem(f"{sys.executable} has PyTorch {version}; {remedy}")
    if not torch.distributed.is_available() or not torch.distributed.is_gloo_available():
        raise Problem(f"PyTorch {version} was built without torch.distributed; {remedy} with it")
    mapped = re.findall(r" (/.*\.so[.\d]*)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    libraries = {Path(path) for path in mapped if Path(path).name.startswith("lib")}
    # NumPy's wheels bring private copies of common libraries.
    loaded = sorted(path for path in libraries if not re.search(r"(numpy|scipy)\.libs", str(path)))
    return PyTorch(version, torch.version.cuda, Path(torch.__file__).parent, loaded)


def find_tool(*names: str) -> str | None:
    """An environment's own tools count, also if it is not activated."""
    folders = os.pathsep.join([os.environ.get("PATH", ""), os.path.dirname(sys.executable)])
    return next(filter(None, (shutil.which(name, path=folders) for name in names if name)), None)


def compiles(compiler: list[str], source: Path, text: str) -> str | None:
    """Returns the compiler's complaint, or None."""
    source.write_text(text)
    command = [*compiler, "-std=c++20", "-c", source.name]
    done = subprocess.run(command, cwd=source.parent, capture_output=True, text=True, check=False)
    return None if done.returncode == 0 else done.stderr.strip()[:300] or "it failed"


def find_compiler(scratch: Path) -> str:
    remedy = "load a module with GCC 12 or later, or name one in CXX"
    named = os.environ.get("CXX")
    compiler = find_tool(named) if named else find_tool("c++", "g++")
    if not compiler:
        raise Problem(f"there is no C++ compiler {named or 'on PATH'}; {remedy}")
    probe = (
        '#include <charconv>\n#include <ranges>\nvoid f(double x) { std::from_chars("", "", x); }'
    )
    if complaint := compiles([compiler], scratch / "probe.cc", probe):
        raise Problem(f"{compiler} cannot compile C++20 ({complaint}); {remedy}")
    return compiler


def find_nvcc(cuda: str, compiler: str, scratch: Path) -> str | None:
    """It compiles our own GPU kernels, without which the worker uses PyTorch's."""
    homes = [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]
    in_homes = [f"{home}/bin/nvcc" for home in homes if home]
    nvcc = find_tool(os.environ.get("CUDACXX", ""), "nvcc", *in_homes)
    major = cuda.split(".")[0]
    probe = f"#include <cublas_v2.h>\nstatic_assert(__CUDACC_VER_MAJOR__ == {major});"
    complaint = "none was found"
    if nvcc:
        complaint = compiles([nvcc, f"-ccbin={compiler}"], scratch / "probe.cu", probe) or ""
    if not complaint:
        return nvcc
    say(
        "Tuned runs on a GPU will be slower, and the engine native will run only on CPUs, for lack "
        f"of a working nvcc {major}: {complaint}"
    )
    return None


def unique(paths: Iterable[Path]) -> list[Path]:
    return list(dict.fromkeys(path.resolve() for path in paths if path.is_dir()))


def find_headers(torch: PyTorch, nvcc: str | None) -> list[Path]:
    """Those beside the loaded libraries come first, since they are of the same release."""
    roots = unique([torch.package, *(path.parents[1] for path in torch.loaded)])
    roots += [Path(home) for home in [os.environ.get("CUDA_HOME")] if home]
    roots += [Path(nvcc).resolve().parents[1]] if nvcc else []
    # Without a toolkit, Triton's wheel has the few headers that NVIDIA's wheels leave to nvcc.
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        roots.append(Path(triton.origin).parent / "backends/nvidia")
    below = ("include", "include/torch/csrc/api/include", "targets/x86_64-linux/include")
    folders = unique([*(root / part for root in roots for part in below), Path("/usr/include")])
    chosen = []
    for header in TORCH_HEADERS + (CUDA_HEADERS if torch.cuda else ()):
        holders = [folder for folder in folders if (folder / header).exists()]
        if not holders:
            remedy = "install PyTorch with its headers"
            if header in CUDA_HEADERS:
                remedy = f"load the modules of CUDA {torch.cuda} and NCCL, or set CUDA_HOME"
            raise Problem(f"{header} was not found beside PyTorch's libraries; {remedy}")
        chosen.append(holders[0])
    if torch.cuda:
        # CUDA 12's wheels have a folder for each library, and CUDA 13 keeps libcu++ apart.
        chosen += [folder for folder in folders if folder.parents[1].name == "nvidia"]
        chosen += [folder / "cccl" for folder in chosen]
        chosen.append(SOURCE / "agent/worker/engines/libtorch/cuda_declarations")
    return unique(chosen)


def search_path(torch: PyTorch, compiler: str) -> list[str]:
    """Lets the worker start in a job that has not activated the environment or loaded its
    modules. Highway is found from the worker's own place, so both can move."""
    runtime = subprocess.check_output([compiler, "-print-file-name=libstdc++.so.6"], text=True)
    files = [*torch.linked, *torch.loaded, Path(runtime.strip()).resolve()]
    folders = [str(folder) for folder in unique(path.parent for path in files)]
    own = ["$ORIGIN/../share/trainbench/source/deps/lib", f"$ORIGIN/{LIBRARIES_BESIDE}"]
    return own + [folder for folder in folders if not SYSTEM_FOLDERS.fullmatch(folder)]


def default_jobs() -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if allowed := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        memory = min(memory, allowed << 20)
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        for folder in (Path(group), *Path(group).parents) if name else ():
            with contextlib.suppress(OSError, ValueError):  # It is absent, or says "max".
                limit = Path(f"/sys/fs/cgroup/{controller}{folder}/{name}").read_text()
                memory = min(memory, int(limit))
    return max(
        1, min(len(os.sched_getaffinity(0)), MOST_COMPILERS, memory // BYTES_FOR_EACH_COMPILER)
    )


def build(torch: PyTorch, scratch: Path, jobs: int) -> Path:
    cmake, generator = find_tool("cmake"), find_tool("ninja", "make")
    if not cmake or not generator:
        raise Problem(
            f"{'ninja or make' if cmake else 'cmake'} was not found; load a module with CMake 3.25 "
            "or later, or `pip install cmake ninja`"
        )
    # nvcc cannot take every path that an installation may have.
    source = Path(shutil.copytree(SOURCE, scratch / "source", copy_function=shutil.copyfile))
    compiler = find_compiler(scratch)
    nvcc = find_nvcc(torch.cuda, compiler, scratch) if torch.cuda else None
    # In a file, since the compiler would split a path at its commas. The old kind of search path
    # also serves the libraries' own needs, which may be of a newer C++ library than the compiler's.
    linking = scratch / "linking.txt"
    folders = re.sub(r"[\\\s'\"]", r"\\\g<0>", ":".join(search_path(torch, compiler)))
    linking.write_text(f"--disable-new-dtags --allow-shlib-undefined -rpath {folders}")
    settings = {
        "TRAINBENCH_WORKER_ONLY": "ON",
        "CMAKE_MAKE_PROGRAM": generator,
        "CMAKE_CXX_COMPILER": compiler,
        "CMAKE_CXX_FLAGS_RELEASE": "-O2 -DNDEBUG",
        "CMAKE_PREFIX_PATH": source / "deps",
        "CMAKE_SKIP_RPATH": "ON",
        "CMAKE_EXE_LINKER_FLAGS": f'-s "-Wl,@{linking}"',
        "PYTORCH_INCLUDES": ";".join(map(str, find_headers(torch, nvcc))),
        "PYTORCH_LIBRARIES": ";".join(map(str, torch.linked)),
        "PYTORCH_CUDA": "ON" if torch.cuda else "OFF",
        "PYTORCH_NVCC": nvcc or "",
    }
    kind = "Ninja" if Path(generator).name == "ninja" else "Unix Makefiles"
    configure = [cmake, "-S", str(source), "-B", str(scratch), "-G", kind, "--log-level=WARNING"]
    configure += [f"-D{name}={value}" for name, value in settings.items()]
    compile_all = [cmake, "--build", str(scratch), "--parallel", str(jobs)]
    say(f"Building with {compiler}, {jobs} at a time.")
    for command, remedy in [
        (configure, "CMake must be 3.25 or later"),
        (compile_all, "if it says that a compiler was killed, lower --jobs"),
    ]:
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
            raise Problem(f"the build failed, as CMake says above; {remedy}")
    return scratch / "bin/trainbench-worker"


def describe(worker: Path) -> str:
    done = subprocess.run([worker, "--describe"], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Problem(
            f"the new worker does not start ({done.stderr.strip()}); name in CXX a compiler that "
            "is no newer than this environment's C++ library"
        )
    info = json.loads(done.stdout)
    gpus = f"no GPU here ({info['cuda_problem']})" if info["cuda_problem"] else "it sees a GPU"
    return f"{info['framework_version']}; engines: {', '.join(info['engines'])}; {gpus}"


def install(arguments: argparse.Namespace) -> None:
    usual = Path(os.environ.get("TRAINBENCH_WORKER") or arguments.programs / "trainbench-worker")
    target = (arguments.output or usual).absolute()
    if target.is_dir():
        target /= "trainbench-worker"
    torch = find_pytorch()
    kind = f"CUDA {torch.cuda}" if torch.cuda else "CPUs"
    say(f"PyTorch {torch.version} in {torch.package}, for {kind}.")
    # Until the new worker has started once, any earlier one stays.
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.touch()
    except OSError as error:
        remedy = "give --output a file in a folder of yours"
        raise Problem(f"cannot write in {target.parent} ({error.strerror}); {remedy}") from None
    try:
        with tempfile.TemporaryDirectory(prefix="trainbench-build-") as scratch:
            shutil.copy(build(torch, Path(scratch), arguments.jobs or default_jobs()), draft)
        if target.parent.resolve() != arguments.programs.resolve():
            (target.parent / LIBRARIES_BESIDE).mkdir(exist_ok=True)
            highway = target.parent / LIBRARIES_BESIDE / "libhwy.so.1"
            highway.unlink(missing_ok=True)  # A running worker may have it mapped.
            shutil.copy(SOURCE / "deps/lib" / highway.name, highway)
        summary = describe(draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    print(f"Built {target}: {summary}.")
    if target == usual.absolute():
        print("Agents that start from now on use it.")
    else:
        print(f"Agents use it with TRAINBENCH_WORKER={shlex.quote(str(target))}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="trainbench build-worker", usage=argparse.SUPPRESS)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    if arguments.jobs is not None and arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that nothing is left behind.
    try:
        install(arguments)
    except (Problem, OSError) as problem:
        say(f"trainbench: {problem}")
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
