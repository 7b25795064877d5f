"""The environment variables from which a framework learns its rank, its peers and its GPU."""

from __future__ import annotations

import json
import os
import socket
import sys
from types import ModuleType
from typing import Any

from trainbench._rank.imports import after_import
from trainbench._rank.ranks import Group


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _describe_as_slurm_tasks(group: Group, nodes: list[str], coordinator: str) -> None:
    """Slurm's and MPI's variables describe the agents, and frameworks take them for the ranks'."""
    for name in list(os.environ):
        if name.startswith(("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MV2_COMM_WORLD_")):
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


def announce(group: Group, *, worker_per_node: bool = False) -> dict[str, str]:
    """Sets TF_CONFIG, and in a job Slurm's variables. It removes torchrun's, and returns those
    that describe this rank."""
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
    }
    for name in list(os.environ):
        if name in (*variables, "NODE_RANK", "TF_CONFIG") or name.startswith("TORCHELASTIC_"):
            del os.environ[name]
    if len(cluster["worker"]) > 1:
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    nodes = [place[4] for place in places[:: group.per_node]]
    _describe_as_slurm_tasks(group, nodes, _join(places[0][0], places[0][3]))
    if group.rank == 0:
        after_import("torch.distributed.rendezvous", lambda m: _keep_store_to(holders[0], m))
    return {name: str(value) for name, value in variables.items()}


def give_tensorflow_own_gpu(local_rank: int) -> None:
    """PyTorch's ranks pick a GPU by LOCAL_RANK, but a TensorFlow worker takes all that it sees."""
    gpu = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[local_rank]

    def hide_others(_: ModuleType) -> None:
        if "torch" not in sys.modules:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu

    # TensorFlow imports this first, before any of its code can start CUDA.
    after_import("tensorflow.python", hide_others)


def _keep_store_to(holder: socket.socket, rendezvous: ModuleType) -> None:
    """Keeps the store of `init_process_group` to the run's own address. Whatever MASTER_ADDR
    says, it listens on every interface unless it is handed a socket."""
    store = rendezvous.TCPStore

    def open_store(*arguments: Any, **options: Any) -> Any:
        given = dict(zip(("host_name", "port", "world_size", "is_master"), arguments)) | options
        if given.get("is_master") and given["port"] == holder.getsockname()[1]:
            holder.listen(socket.SOMAXCONN)
            options["master_listen_fd"] = os.dup(holder.fileno())
        return store(*arguments, **options)

    vars(rendezvous)["TCPStore"] = open_store
