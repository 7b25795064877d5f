"""Finds modules without importing them, and the package that a script is a part of."""

from __future__ import annotations

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# Parsing would take a minute for a large library that is installed as editable.
IMPORT = re.compile(
    rb"(?:^|[;:])[ \t]*(?:from[ \t]*([\w.]+)[ \t]+)?import\b[ \t]*(\([^)]*\)|(?:\\\r?\n|[^\n;#])+)",
    re.MULTILINE,
)


class Module(NamedTuple):
    # A namespace package has no file, and only packages have folders.
    file: str | None
    folders: list[str]


def attributes(module: object) -> dict[str, object]:
    """Asking a lazy module for an attribute would load it."""
    try:
        return object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}


def _top_level(name: str) -> Module | None:
    if name in sys.modules:
        known = attributes(sys.modules[name])
        file, folders = known.get("__file__"), known.get("__path__") or ()
        return Module(file if isinstance(file, str) else None, list(folders))  # type: ignore[call-overload]
    spec = importlib.util.find_spec(name) if name else None
    if spec is None:
        return None
    file = spec.origin if spec.has_location else None
    return Module(file, list(spec.submodule_search_locations or ()))


def below(folders: list[str], name: str) -> Module | None:
    """Returns the module of that plain name in a package's folders."""
    portions = []
    for base in (os.path.join(folder, name) for folder in folders):
        if os.path.isfile(file := os.path.join(base, "__init__.py")):
            return Module(file, [base])
        if os.path.isfile(file := base + ".py"):
            return Module(file, [])
        if os.path.isdir(base):
            portions.append(base)
    return Module(None, portions) if portions else None


def locate(name: str) -> Module | None:
    parent, _, last = name.rpartition(".")
    if not parent:
        return _top_level(last)
    package = locate(parent)
    return package and below(package.folders, last)


def imported_names(source: bytes) -> Iterator[str]:
    """Yields all that may be a module in the import statements, with dots before relative ones."""
    for origin, listed in IMPORT.findall(source):
        prefix = origin.decode()
        if prefix:
            yield prefix
            prefix += "" if prefix.endswith(".") else "."
        for item in re.sub(rb"#.*", b"", listed).split(b","):
            if name := re.search(rb"\w[\w.]*", item):
                yield prefix + name[0].decode()


def _relative_levels(node: ast.AST) -> Iterator[int]:
    """Leaves out the relative imports that the script knows how to do without."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.ImportFrom):
        yield node.level
    elif isinstance(node, ast.Try) and node.handlers:
        fallbacks = (part for handler in node.handlers for part in ast.walk(handler))
        caught = " ".join(ast.unparse(h.type) for h in node.handlers if h.type)
        if "ImportError" in caught or any(
            isinstance(part, (ast.Import, ast.ImportFrom)) for part in fallbacks
        ):
            children = []
    elif isinstance(node, ast.If):
        test = ast.unparse(node.test)
        if test == "__name__ == '__main__'":
            children = list(node.body)
        elif re.search(r"__name__|__spec__|TYPE_CHECKING", test):
            children = []
    for child in children:
        yield from _relative_levels(child)


def root_needed_by(script: str) -> tuple[str | None, bool]:
    """Returns the folder that holds the script's package, if its imports of that package would
    fail without it, and whether they are relative, so that it must run as a module."""
    source = Path(script).read_bytes()
    names = set(imported_names(source))
    folders = list(Path(script).parents)[:-1]
    level = 0
    if any(name.startswith(".") for name in names) and b"__package__" not in source:
        level = min(max(_relative_levels(ast.parse(source)), default=0), len(folders))
    depth = level
    while 0 < depth < len(folders) and (folders[depth] / "__init__.py").is_file():
        depth += 1
    for height, folder in enumerate(folders, 1):
        # A folder may bear the name of a library that the script merely tries to import.
        parts = [name.split(".") for name in names if name.split(".")[0] == folder.name]
        is_meant = (parts and (folder / "__init__.py").is_file()) or any(
            below([str(folder)], part[1]) for part in parts if len(part) > 1
        )
        if is_meant and height > depth and (level or locate(folder.name) is None):
            depth = height
            break
    return (str(folders[depth - 1].parent) if depth else None), level > 0
