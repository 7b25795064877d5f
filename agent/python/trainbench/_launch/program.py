"""Starts a user's script as `python SCRIPT` or `python -m MODULE` would."""

from __future__ import annotations

import builtins
import importlib
import os
import re
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType

from trainbench._launch import packages
from trainbench._rank.events import Failure, Message, is_out_of_memory
from trainbench._rank.ranks import Group

# Hydra and shells own `${name}`.
PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_][\w.-]*)\}", re.ASCII)


class Program:
    def __init__(self, spec: Message, group: Group) -> None:
        self._run: Message = spec["run"]
        self._work: Message = self._run["script"]
        self._group = group
        self.path: str = self._work["path"]
        # The script's own folder, which need not be the one that it runs in.
        self.directory = os.path.dirname(self.path)
        self.working_directory: str = self._work["directory"]
        # The name that it runs by, if it runs as a module.
        self.module = ""
        # The launcher has put what its search found in place of the global batch.
        self.asked_batch: int = self._work.get("global_batch", 0)
        self.found_batch = self.asked_batch if self._work.get("max_batch") else 0

    def run(self) -> None:
        """Lets what the script raises through, SystemExit too."""
        self._enter_directory()
        sys.argv = [self.path, *map(self._fill, self._work.get("arguments", []))]
        # It stays `__main__` to the end, for exit handlers and for threads that pickle its classes.
        main = sys.modules["__main__"] = ModuleType("__main__")
        loader = SourceFileLoader("__main__", self.path)
        vars(main).update(__file__=self.path, __cached__=None, __builtins__=builtins)
        main.__loader__ = loader
        code = loader.source_to_code(loader.get_data(self.path), self.path)
        if spec := self._set_import_path():
            self.module = spec.name
            main.__spec__, main.__package__ = spec, spec.parent
            if spec.parent:
                importlib.import_module(spec.parent)
        try:
            exec(code, vars(main))
        except SystemExit as ended:
            # Hydra prints any error and exits, but a lack of memory is a reason of its own.
            if ended.code and ended.__context__ and is_out_of_memory(ended.__context__):
                raise ended.__context__ from None
            raise

    def _enter_directory(self) -> None:
        entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
        relative = {os.path.abspath(entry): entry for entry in entries if not os.path.isabs(entry)}
        try:
            os.chdir(self.working_directory)
        except OSError as error:
            advice = "submit from a folder that every node has"
            raise Failure("script_error", f"{error}; {advice}") from None
        os.environ["PWD"] = self.working_directory
        # Python has read the likes of PYTHONPATH=src from the agent's directory.
        sys.path[:] = [os.path.abspath(relative[p]) if p in relative else p for p in sys.path]

    def _set_import_path(self) -> ModuleSpec | None:
        """Returns the script's spec if it runs as a module."""
        if name := self._work.get("module"):
            sys.path.insert(0, os.getcwd())
            return self._spec_of(name)
        sys.path.insert(0, self.directory)
        root, as_module = packages.root_needed_by(self.path)
        if root is None:
            return None
        if not as_module:
            sys.path.append(root)
            return None
        sys.path[0] = root
        sys.path.append(self.directory)
        name = os.path.splitext(os.path.relpath(self.path, root))[0].replace(os.sep, ".")
        return self._spec_of(name)

    def _spec_of(self, name: str) -> ModuleSpec | None:
        """Nothing is imported before it is sure that the name leads to the submitted file."""
        found = packages.locate(name)
        if found and found.folders:
            name += ".__main__"
            found = packages.locate(name)
        if not (found and found.file and os.path.samefile(found.file, self.path)):
            what = f"finds {found.file}" if found and found.file else "finds no such module"
            raise Failure(
                "script_error",
                f"`{sys.executable} -m {name}` in {self.working_directory} {what}, but "
                f"{self.path} was submitted; submit from the folder that holds its package, or "
                "give the --python that has it installed",
            )
        return spec_from_file_location(name, found.file)

    def _fill(self, argument: str) -> str:
        run, group = self._run, self._group
        # Scripts may have `--set` keys of these names.
        layout = {
            "nodes": group.size // group.per_node,
            "ranks_per_node": group.per_node,
            "local_rank": group.local_rank,
        }
        options = {
            "batch": self.asked_batch // group.size,
            "global_batch": self.asked_batch,
            "precision": run.get("precision"),
            "seed": run.get("seed", 0),
            "device": run["device"],
            "threads": run["threads"],
            "rank": group.rank,
            "ranks": group.size,
        }
        values = layout | run.get("settings", {}) | options
        return PLACEHOLDER.sub(lambda found: str(values.get(found[1], found[0])), argument)
