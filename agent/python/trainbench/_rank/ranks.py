"""How the ranks of a run agree, whatever framework they train with."""

from __future__ import annotations

import contextlib
import hmac
import json
import socket
import time
from typing import Any

from trainbench._rank.events import Failure, Message


class _Link:
    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self._lines = connection.makefile("rb")

    def send(self, value: Any) -> None:
        self.connection.sendall(json.dumps(value).encode() + b"\n")

    def close(self) -> None:
        self._lines.close()
        self.connection.close()

    def receive(self) -> Any:
        return json.loads(self._lines.readline(1 << 24))


class Group:
    """All ranks of a run, linked through rank 0. They meet only between timed windows."""

    def __init__(self, spec: Message) -> None:
        self.rank: int = spec.get("rank", 0)
        self.per_node: int = spec["run"].get("ranks_per_node", 1)
        self.size: int = spec["run"].get("nodes", 1) * self.per_node
        self.local_rank = self.rank % self.per_node
        self.address: str = spec.get("rendezvous", {}).get("own_address", "127.0.0.1")
        self._spec = spec
        self._links: list[_Link] = []
        self._reserved: list[socket.socket] = []

    def join(self) -> None:
        if self.size == 1:
            return
        place = self._spec["rendezvous"]
        try:
            if self.rank == 0:
                self._accept(place["listen_descriptor"], time.monotonic() + place["timeout_s"])
            else:
                store = (place["store_host"], place["store_port"])
                self._links = [_Link(socket.create_connection(store, place["timeout_s"]))]
                self._links[0].send([place.get("secret", ""), self.rank])
        except OSError as error:
            raise Failure(
                "timeout",
                f"rank {self.rank} did not meet the others at {place['store_host']}:"
                f"{place['store_port']} ({error}); check that the nodes reach each other, or "
                "choose the network with the agent's --interface",
                echo=True,
            ) from None
        # From now on a rank may take any time, and its agent notices if it is stuck.
        for link in self._links:
            link.connection.settimeout(None)

    def _accept(self, descriptor: int, deadline: float) -> None:
        links: dict[int, _Link] = {}
        secret = self._spec["rendezvous"].get("secret", "")
        with socket.socket(fileno=descriptor) as listener:
            while len(links) < self.size - 1:
                listener.settimeout(max(deadline - time.monotonic(), 1e-3))
                link = _Link(listener.accept()[0])
                link.connection.settimeout(10)
                # These errors mean that the caller is not a rank.
                with contextlib.suppress(OSError, TypeError, ValueError):
                    given, rank = link.receive()
                    if hmac.compare_digest(given, secret) and rank in range(1, self.size):
                        links[rank] = link
                if link not in links.values():
                    link.close()
        self._links = [links[rank] for rank in sorted(links)]

    def gather(self, value: Any) -> list[Any]:
        """Returns every rank's value, in the order of the ranks."""
        try:
            if self.rank > 0:
                self._links[0].send(value)
                return list(self._links[0].receive())
            values = [value, *(link.receive() for link in self._links)]
            for link in self._links:
                link.send(values)
        except (OSError, ValueError):
            detail = f"rank {self.rank} lost another rank; see that rank's failure"
            raise Failure("peer_lost", detail, echo=True) from None
        return values

    def reserve_port(self) -> socket.socket:
        """Holds a port of our address, so that a framework can listen on it later."""
        holder = socket.socket(socket.AF_INET6 if ":" in self.address else socket.AF_INET)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((self.address, 0))
        self._reserved.append(holder)
        return holder
