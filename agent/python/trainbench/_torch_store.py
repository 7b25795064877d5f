"""Keeps the store of `init_process_group` to the run's own address."""

from __future__ import annotations

import importlib.machinery
import os
import socket
from collections.abc import Sequence
from types import ModuleType
from typing import Any


class KeepTorchStoreTo:
    """An import hook. Whatever MASTER_ADDR says, PyTorch's store listens on every interface, unless
    it is handed a socket."""

    def __init__(self, holder: socket.socket) -> None:
        self._holder = holder

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch.distributed.rendezvous":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_wrap(module: ModuleType) -> None:
            execute(module)
            vars(module)["TCPStore"] = self._wrap(module.TCPStore)

        vars(spec.loader)["exec_module"] = execute_and_wrap
        return spec

    def _wrap(self, store: Any) -> Any:
        def open_store(*arguments: Any, **options: Any) -> Any:
            given = dict(zip(("host_name", "port", "world_size", "is_master"), arguments)) | options
            if given.get("is_master") and given["port"] == self._holder.getsockname()[1]:
                self._holder.listen(socket.SOMAXCONN)
                options["master_listen_fd"] = os.dup(self._holder.fileno())
            return store(*arguments, **options)

        return open_store
