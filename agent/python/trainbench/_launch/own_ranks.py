"""Stops a script whose ranks are not those of the run. Ranks that it starts itself would share one
rank's cores, and their samples would go uncounted."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from trainbench._rank.events import Events, Failure
from trainbench._rank.imports import after_import
from trainbench._rank.ranks import Group

AS_UNDER_TORCHRUN = "let it take its rank from RANK and LOCAL_RANK, as under torchrun"


def _before(owner: Any, name: str, check: Callable[[dict[str, Any]], None]) -> None:
    """Shows `check` the arguments of each call, by their names."""
    function = getattr(owner, name)

    @functools.wraps(function)
    def checked(*arguments: Any, **options: Any) -> Any:
        check(dict(zip(inspect.signature(function).parameters, arguments)) | options)
        return function(*arguments, **options)

    setattr(owner, name, checked)


def _before_groups(check: Callable[[dict[str, Any]], None]) -> None:
    after_import(
        "torch.distributed.distributed_c10d",
        lambda c10d: _before(c10d, "init_process_group", check),
    )


def _refuse_child(pipe: str) -> NoReturn:
    """A child reports to the agent itself, since its parent may wait for it for ever."""
    failure = Failure(
        "unsupported",
        "the script trains in processes that it starts itself, as with torch.multiprocessing."
        f"spawn, and those cannot be timed; {AS_UNDER_TORCHRUN}, and start the ranks with "
        "--ranks-per-node",
    )
    Events(os.open(pipe, os.O_WRONLY)).send("failure", failure.message)
    os._exit(1)


def _refuse_updates(pipe: str) -> None:
    def check(*_: object) -> None:
        if sys.modules["torch.utils.data"].get_worker_info() is None:
            _refuse_child(pipe)

    def watch(module: ModuleType) -> None:
        if hasattr(module, "register_optimizer_step_pre_hook"):  # It came with PyTorch 2.
            module.register_optimizer_step_pre_hook(check)

    after_import("torch.optim.optimizer", watch)


def _in_spawned_child(pipe: str, is_early: bool) -> None:
    _before_groups(lambda _: _refuse_child(pipe))
    if is_early:
        _refuse_updates(pipe)


class _ForSpawnedChild:
    """It takes effect in the process that unpickles it."""

    def __init__(self, pipe: str, is_early: bool) -> None:
        self._arguments = pipe, is_early

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_spawned_child, self._arguments


class _Guard:
    def __init__(self, events: Events, group: Group) -> None:
        self._events = events
        self._group = group
        self._process = os.getpid()
        self._pipe = f"/proc/{self._process}/fd/{events.descriptor}"
        self._progress = events.progress

    @property
    def _is_early(self) -> bool:
        """Once the script itself trains, a child's optimiser is for something else."""
        return self._events.progress == self._progress

    def in_forked_child(self) -> None:
        if self._is_early:
            _refuse_updates(self._pipe)

    def reach_spawned_children(self, spawn: ModuleType) -> None:
        prepare = spawn.get_preparation_data
        vars(spawn)["get_preparation_data"] = lambda name: (
            prepare(name) | {"trainbench": _ForSpawnedChild(self._pipe, self._is_early)}
        )

    def check_group(self, given: dict[str, Any]) -> None:
        if os.getpid() != self._process:
            _refuse_child(self._pipe)
        size = given.get("world_size", -1)
        if size is None or size < 0:
            size = int(os.environ.get("WORLD_SIZE", self._group.size))
        if size != self._group.size and given.get("backend") != "fake":
            raise Failure(
                "mismatch",
                f"the script makes a process group of {size}, but the run has {self._ranks}; "
                f"give --ranks-per-node {size}, and {AS_UNDER_TORCHRUN}",
            )

    @property
    def _ranks(self) -> str:
        return "1 rank" if self._group.size == 1 else f"{self._group.size} ranks"

    def check_lightning(self, devices: int, nodes: int) -> None:
        """With one device it would train apart in each rank, and say nothing."""
        group = self._group
        if (devices, devices * nodes) != (group.per_node, group.size):
            raise Failure(
                "mismatch",
                f"Lightning has devices={devices} and num_nodes={nodes}, but the run has "
                f"{self._ranks}; give --ranks-per-node {devices} --nodes {nodes}, or pass it "
                "{ranks_per_node} and {nodes} among the script's arguments",
            )


def guard(events: Events, group: Group) -> None:
    watch = _Guard(events, group)
    os.register_at_fork(after_in_child=watch.in_forked_child)
    after_import("multiprocessing.spawn", watch.reach_spawned_children)
    _before_groups(watch.check_group)

    def check_trainer(given: dict[str, Any]) -> None:
        watch.check_lightning(given["self"].num_devices, given["self"].num_nodes)

    def check_fabric(given: dict[str, Any]) -> None:
        strategy = given["self"].strategy
        devices = getattr(strategy, "parallel_devices", None) or [None]
        watch.check_lightning(len(devices), getattr(strategy, "num_nodes", 1))

    for name in ("lightning.pytorch", "pytorch_lightning"):
        after_import(name, lambda module: _before(module.Trainer, "fit", check_trainer))
    for name in ("lightning.fabric", "lightning_fabric"):
        after_import(name, lambda module: _before(module.Fabric, "launch", check_fabric))
