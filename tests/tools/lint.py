"""Runs every linter on the given files, or on the whole tree. `./tasks lint` calls it."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["TRAINBENCH_BUILD"])
PREFIX = Path(os.environ["CONDA_PREFIX"])
TARGET = "x86_64-conda-linux-gnu"
TOOLCHAIN = [f"--gcc-toolchain={PREFIX}", f"--target={TARGET}"]
TOOLCHAIN += [f"--sysroot={PREFIX / TARGET / 'sysroot'}", "-Wno-unknown-warning-option"]
# clang-tidy takes many minutes, so a file that passed is remembered by all that it depends on.
PASSED = PREFIX / "var" / "clang-tidy-passed"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, cwd=ROOT).stdout


def passes(*command: str | Path) -> bool:
    done = subprocess.run(command, check=False, capture_output=True, text=True, cwd=ROOT)
    if done.returncode != 0:
        print(done.stdout + done.stderr, file=sys.stderr, flush=True)
    return done.returncode == 0


def own_inputs() -> dict[Path, list[Path]]:
    """For each compiled file, the files of this project that it reads."""
    inputs = {}
    for block in output_of("ninja", "-C", BUILD, "-t", "deps").split("\n\n"):
        paths = [Path(os.path.normpath(BUILD / line.strip())) for line in block.splitlines()[1:]]
        if paths:
            own = {path for path in paths if path.is_relative_to(ROOT) and path.suffix != ".gch"}
            inputs[paths[0]] = sorted(own)
    return inputs


def flags_of(command: str) -> tuple[list[str], Path | None]:
    """A compiler's flags without its files, and the header that it has precompiled."""
    words = shlex.split(command)
    flags = words[1 : words.index("-o")]
    if "-include" not in flags:
        return flags, None
    at = flags.index("-include")
    return flags[:at] + flags[at + 2 :], Path(flags[at + 1])


class Tidy:
    def __init__(self, scratch: Path) -> None:
        entries = json.loads((BUILD / "compile_commands.json").read_text())
        self.commands = {Path(entry["file"]): entry["command"] for entry in entries}
        self._inputs = own_inputs()
        self._scratch = scratch
        self._lock = threading.Lock()

    def _precompiled(self, header: Path, flags: list[str]) -> Path:
        """Clang cannot read GCC's file, and wants its own made with the same language options."""
        language = [flag for flag in flags if flag.startswith(("-f", "-O", "-m"))]
        file = self._scratch / hashlib.sha256(f"{header}{language}".encode()).hexdigest()
        with self._lock:
            if not file.exists():
                own, _ = flags_of(self.commands[header.with_suffix(".hxx.cxx")])
                own += [*language, *TOOLCHAIN, "--no-default-config", "-fpch-instantiate-templates"]
                output_of("clang", *own, header, "-o", file)
        return file

    def passes(self, source: Path) -> bool:
        flags, header = flags_of(self.commands[source])
        inputs = [ROOT / ".clang-tidy", *PREFIX.glob("conda-meta/clang-tools-*.json")]
        inputs += self._inputs[source]
        inputs += self._inputs[header.with_suffix(".hxx.cxx")] if header else []
        digest = hashlib.sha256(self.commands[source].replace(str(ROOT), "").encode())
        for path in inputs:
            digest.update(path.read_bytes())
        stamp = PASSED / digest.hexdigest()
        if not stamp.exists():
            flags += ["-include-pch", str(self._precompiled(header, flags))] if header else []
            if passes("clang-tidy", "--quiet", source, "--", *flags, *TOOLCHAIN):
                stamp.touch()
        return stamp.exists()


def tidy_all(files: set[Path]) -> bool:
    PASSED.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        tidy = Tidy(Path(scratch))
        return all(list(pool.map(tidy.passes, sorted(files & tidy.commands.keys()))))


def main(names: list[str]) -> int:
    listed = output_of("git", "ls-files", "--cached", "--others", "--exclude-standard", *names)
    files = {ROOT / name for name in listed.splitlines() if (ROOT / name).exists()}

    def on_files(pattern: str, *command: str) -> bool:
        chosen = sorted(path for path in files if re.search(pattern, str(path)))
        return not chosen or passes(*command, *chosen)

    results = {
        "clang-format": on_files(r"\.(cc|h)$", "clang-format", "--dry-run", "--Werror"),
        "buf": passes("buf", "lint", "proto") and passes("buf", "format", "--exit-code", "-d"),
        "shellcheck": on_files(r"(\.sh|/tasks|/\.ci/run)$", "shellcheck", "--external-sources"),
        "ruff check": on_files(r"\.py$", "ruff", "check"),
        "ruff format": on_files(r"\.py$", "ruff", "format", "--diff"),
        "mypy": passes("mypy"),
        "clang-tidy": tidy_all(files),
    }
    for name, good in results.items():
        print(f"{name}: {'ok' if good else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
