"""Whether a script is going to mark its loop. What it trains before that is not to be timed."""

from __future__ import annotations

import ast
from pathlib import Path

MARKS = ("steps", "keras_callback")


def marks_its_loop(files: list[str]) -> bool:
    """A mark under a condition does not count, since the script may never reach it."""
    for file in files:
        source = Path(file).read_bytes()
        if b"trainbench" in source:
            tree = ast.parse(source)
            if _has_call(tree, _spellings(tree)):
                return True
    return False


def _spellings(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules = (it.asname or it.name for it in node.names if it.name == "trainbench")
            names |= {f"{module}.{mark}" for module in modules for mark in MARKS}
        elif isinstance(node, ast.ImportFrom) and node.module == "trainbench":
            names |= {it.asname or it.name for it in node.names if it.name in MARKS}
    return names


def _has_call(node: ast.AST, spellings: set[str]) -> bool:
    if isinstance(node, (ast.If, ast.IfExp)) and "__name__" not in ast.unparse(node.test):
        return False
    if isinstance(node, ast.Call) and ast.unparse(node.func) in spellings:
        return True
    return any(_has_call(child, spellings) for child in ast.iter_child_nodes(node))
