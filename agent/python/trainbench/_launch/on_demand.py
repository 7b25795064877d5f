"""Gives a single process torchrun's variables only when it would fail without them. Accelerate,
Trainer and Lightning take their mere presence for a distributed job."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import sys
from collections.abc import Iterator, Mapping
from types import FrameType, ModuleType
from typing import Any

from trainbench._rank.imports import after_import

# `get`, `in` and `getenv` reach `__getitem__` through these files.
LOOKUP_FILES = (Mapping.get.__code__.co_filename, os.getenv.__code__.co_filename)


def _around(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """Yields the nodes that span the line, the outer before the inner."""
    for child in ast.iter_child_nodes(node):
        if getattr(child, "lineno", line) <= line <= getattr(child, "end_lineno", line):
            yield child
            yield from _around(child, line)


def _gives_up(body: list[ast.stmt]) -> bool:
    last = body[-1] if body else ast.Pass()
    return isinstance(last, ast.Raise) or ast.unparse(last).startswith(("sys.exit(", "exit("))


def _has_fallback(node: ast.AST, line: int) -> bool:
    if isinstance(node, ast.With):
        return any("suppress(" in ast.unparse(item) for item in node.items)
    if not isinstance(node, ast.Try) or line > (node.body[-1].end_lineno or 0):
        return False
    for handler in node.handlers:
        caught = ast.unparse(handler.type) if handler.type else "Exception"
        # A handler for everything that spans the training is there to report errors.
        is_narrow = (node.body[-1].end_lineno or 0) - node.lineno <= 6
        if "KeyError" in caught or "TypeError" in caught or ("Exception" in caught and is_narrow):
            return not _gives_up(handler.body)
    return False


def _insists(node: ast.AST, name: str) -> bool:
    """Whether it fails on the answer of `get` or `in` that there is no such variable."""
    if isinstance(node, ast.Call):
        lookups = (f"environ.get('{name}'))", f"getenv('{name}'))")
        return ast.unparse(node.func) == "int" and ast.unparse(node).endswith(lookups)
    if isinstance(node, ast.Assert):
        test = ast.unparse(node.test)
        return f"'{name}' in " in test and not test.startswith("not ")
    if isinstance(node, ast.If):
        test = ast.unparse(node.test)
        return (f"'{name}' not in " in test and _gives_up(node.body)) or (
            f"'{name}' in " in test and _gives_up(node.orelse)
        )
    return False


@functools.cache
def _parse(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Pass()


@functools.cache
def _is_needed(name: str, file: str, line: int, is_subscript: bool) -> bool:
    if not is_subscript and name not in linecache.getline(file, line):
        return False
    nodes = list(_around(_parse(file), line))
    if any(_has_fallback(node, line) for node in nodes):
        return False
    # Only the statement on that line counts, and no `if` further out.
    own = (node for node in nodes if not isinstance(node, ast.If) or node.lineno == line)
    return is_subscript or any(_insists(node, name) for node in own)


def offer(variables: dict[str, str]) -> None:
    def provide() -> None:
        plain.__getitem__ = look_up
        for name, value in variables.items():
            os.environ.setdefault(name, value)

    plain: Any = type(os.environ)
    look_up = plain.__getitem__

    def look_up_or_provide(environ: object, name: str) -> str:
        try:
            return look_up(environ, name)
        except KeyError:
            if name not in variables or environ is not os.environ:
                raise
            frame: FrameType = sys._getframe(1)
            is_subscript = frame.f_code.co_filename not in LOOKUP_FILES
            while frame.f_code.co_filename in LOOKUP_FILES and frame.f_back:
                frame = frame.f_back
            if not _is_needed(name, frame.f_code.co_filename, frame.f_lineno, is_subscript):
                raise
        provide()
        return look_up(environ, name)

    def provide_to_groups(c10d: ModuleType) -> None:
        start = c10d.init_process_group

        @functools.wraps(start)
        def provide_and_start(*arguments: Any, **options: Any) -> Any:
            provide()
            return start(*arguments, **options)

        vars(c10d)["init_process_group"] = provide_and_start

    plain.__getitem__ = look_up_or_provide
    after_import("torch.distributed.distributed_c10d", provide_to_groups)
