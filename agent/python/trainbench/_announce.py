"""The environment variables from which a framework learns its rank, its peers and its GPU."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import struct
import sys

from trainbench._ranks import Group


def _interface_of(address: str) -> str | None:
    get_address = 0x8915  # SIOCGIFADDR
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, get_address, struct.pack("256s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None


def announce(group: Group, *, worker_per_node: bool = False) -> None:
    """Sets torchrun's variables and TF_CONFIG."""
    places = group.gather([group.address, group.reserve_port(), group.reserve_port()])
    node = group.rank // group.per_node
    workers = [f"{host}:{port}" for host, _, port in places]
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
    if interface := _interface_of(group.address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


class OwnGpuForTensorFlow:
    """An import hook. PyTorch's ranks pick a GPU by LOCAL_RANK, but a TensorFlow worker takes all
    that it sees."""

    def __init__(self, local_rank: int) -> None:
        self._gpu = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[local_rank]

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        # Other libraries look for the package itself, only to learn whether it is there.
        if name.startswith("tensorflow.") and "torch" not in sys.modules:
            os.environ["CUDA_VISIBLE_DEVICES"] = self._gpu
