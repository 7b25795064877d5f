"""Which of the user's own modules are a part of a script's work."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import time
from pathlib import Path

from trainbench._launch import packages
from trainbench._launch.program import Program

INSTALLED = re.compile(r"/(?:site|dist)-packages/")
CACHED = re.compile(r".*/(?:\.cache|\.triton|torchinductor_[^/]*)/")
CACHE_VARIABLES = (
    "XDG_CACHE_HOME",
    "HF_HOME",
    "HF_MODULES_CACHE",
    "TORCH_HOME",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)
STARTED = time.time()


def _as_prefix(folder: str) -> str:
    return os.path.join(os.path.realpath(folder), "")


class _Modules:
    """Holds those that are loaded, and all that their import statements name. So an import that
    only some machines or numbers of ranks reach does not make the work another."""

    def __init__(self, program: Program) -> None:
        self._script = os.path.realpath(program.path)
        caches = (_as_prefix(folder) for name in CACHE_VARIABLES if (folder := os.getenv(name)))
        library = os.path.dirname(os.__file__)
        self._foreign = (
            os.path.join(library, ""),
            _as_prefix(library),
            _as_prefix(str(Path(__file__).parents[2])),
            *(cache for cache in caches if not self._script.startswith(cache)),
        )
        self._temporary = _as_prefix(os.getenv("TMPDIR") or "/tmp")
        self._tried: set[str] = set()
        # The name and the content's digest of each file.
        self.found: dict[str, tuple[str, str]] = {}
        self._waiting = [(self._script, program.module.rpartition(".")[0])]
        self._add_named(program.module)
        for name, module in sys.modules.copy().items():
            self._add(name, packages.attributes(module).get("__file__"))
        while self._waiting:
            self._follow(*self._waiting.pop())

    def _is_installed(self, path: str) -> bool:
        return path.startswith(self._foreign) or INSTALLED.search(path) is not None

    def _is_generated(self, file: str) -> bool:
        if (cache := CACHED.match(file)) and not self._script.startswith(cache[0]):
            return True
        # PyTorch and TensorFlow write modules into temporary folders, and import them.
        return (
            file.startswith(self._temporary)
            and not file.startswith(_as_prefix(os.path.dirname(self._script)))
            and os.stat(file).st_mtime >= STARTED
        )

    def _add(self, name: str, given: object) -> None:
        if not isinstance(given, str) or not given.endswith(".py") or self._is_installed(given):
            return
        file = os.path.realpath(given)
        if file == self._script or self._is_installed(file):
            return
        path = Path(given)
        is_package = path.stem == "__init__"
        stem = path.parent.name if is_package else path.stem
        if name.rpartition(".")[2] != stem:  # Loaders of files make names up.
            name = stem
        with contextlib.suppress(OSError):  # A module may name a file that does not exist.
            if file in self.found:
                self.found[file] = min(self.found[file], (name, self.found[file][1]))
            elif not self._is_generated(file):
                self.found[file] = name, hashlib.sha256(path.read_bytes()).hexdigest()
                self._waiting.append((file, name if is_package else name.rpartition(".")[0]))

    def _add_named(self, name: str) -> None:
        if not name or name in self._tried:
            return
        self._tried.add(name)
        self._add_named(name.rpartition(".")[0])
        if module := packages.locate(name):
            self._add(name, module.file)

    def _follow(self, file: str, package: str) -> None:
        parents = package.split(".") if package else []
        for name in packages.imported_names(Path(file).read_bytes()):
            plain = name.lstrip(".")
            level = len(name) - len(plain)
            if level <= len(parents):
                start = parents[: len(parents) - level + 1] if level else []
                self._add_named(".".join(filter(None, [*start, plain])))


def own_files(program: Program) -> list[str]:
    """Returns the user's own source files, with the script first."""
    return [program.path, *sorted(_Modules(program).found)]


def modules_hash(program: Program) -> str:
    """Covers the modules' names and contents, wherever they lie. It is empty without any."""
    lines = sorted(f"{name} {digest}\n" for name, digest in _Modules(program).found.values())
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest() if lines else ""
