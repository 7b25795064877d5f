"""The environment variables from which a framework learns its rank, its peers and its GPU."""

from __future__ import annotations

import importlib.machinery
import json
import os
import socket
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from trainbench._ranks import Group


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _describe_as_slurm_tasks(group: Group, nodes: list[str], coordinator: str) -> None:
    """Slurm's and MPI's variables describe the agents, and frameworks take them for the ranks'."""
    for name in list(os.environ):
        if name.startswith(("PMI_", "PMIX_", "OMPI_COMM_WORLD_")):
            del os.environ[name]
    if "SLURM_PROCID" not in os.environ:
        return
    tasks = f"{group.per_node}(x{len(nodes)})" if len(nodes) > 1 else group.per_node
    first = group.rank - group.local_rank
    variables = {
        "PROCID": group.rank,
        "LOCALID": group.local_rank,
        "NODEID": group.rank // group.per_node,
        "GTIDS": ",".join(map(str, range(first, first + group.per_node))),
        "NTASKS_PER_NODE": group.per_node,
        "CPUS_PER_TASK": len(os.sched_getaffinity(0)),
        **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), group.size),
        **dict.fromkeys(("NNODES", "JOB_NUM_NODES", "STEP_NUM_NODES"), len(nodes)),
        **dict.fromkeys(("NODELIST", "JOB_NODELIST", "STEP_NODELIST"), ",".join(nodes)),
        **dict.fromkeys(("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), tasks),
    }
    os.environ.update({f"SLURM_{name}": str(value) for name, value in variables.items()})
    # JAX would otherwise dial the first node's name, at a port that all runs of the job share.
    os.environ["JAX_COORDINATOR_ADDRESS"] = coordinator


def announce(group: Group, *, worker_per_node: bool = False) -> None:
    """Sets torchrun's variables, TF_CONFIG, and in a job Slurm's."""
    holders = [group.reserve_port() for _ in range(3)]
    name = os.environ.get("SLURMD_NODENAME", socket.gethostname())
    places = group.gather([group.address, *(holder.getsockname()[1] for holder in holders), name])
    node = group.rank // group.per_node
    workers = [_join(place[0], place[2]) for place in places]
    cluster = {"worker": workers[:: group.per_node] if worker_per_node else workers}
    task = {"type": "worker", "index": node if worker_per_node else group.rank}
    variables = {
        "RANK": group.rank,
        "WORLD_SIZE": group.size,
        "LOCAL_RANK": group.local_rank,
        "LOCAL_WORLD_SIZE": group.per_node,
        "GROUP_RANK": node,
        "GROUP_WORLD_SIZE": group.size // group.per_node,
        "ROLE_RANK": group.rank,
        "ROLE_WORLD_SIZE": group.size,
        "MASTER_ADDR": places[0][0],
        "MASTER_PORT": places[0][1],
        "TORCHELASTIC_RUN_ID": f"trainbench-{places[0][1]}",
        "TF_CONFIG": json.dumps({"cluster": cluster, "task": task}),
    }
    os.environ.update({name: str(value) for name, value in variables.items()})
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    if len(cluster["worker"]) == 1:
        del os.environ["TF_CONFIG"]
    nodes = [place[4] for place in places[:: group.per_node]]
    _describe_as_slurm_tasks(group, nodes, _join(places[0][0], places[0][3]))
    if group.rank == 0:
        sys.meta_path.insert(0, KeepTorchStoreTo(holders[0]))


class OwnGpuForTensorFlow:
    """An import hook. PyTorch's ranks pick a GPU by LOCAL_RANK, but a TensorFlow worker takes all
    that it sees."""

    def __init__(self, local_rank: int) -> None:
        self._gpu = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[local_rank]

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        # Other libraries look for the package itself, only to learn whether it is there.
        if name.startswith("tensorflow.") and "torch" not in sys.modules:
            os.environ["CUDA_VISIBLE_DEVICES"] = self._gpu


class KeepTorchStoreTo:
    """An import hook that keeps the store of `init_process_group` to the run's own address.
    Whatever MASTER_ADDR says, it listens on every interface unless it is handed a socket."""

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
