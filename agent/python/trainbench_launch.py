"""What an agent starts for a rank in Python: it runs a user's script, or a catalog workload."""

from __future__ import annotations

import os
import sys

from trainbench._announce import OwnGpuForTensorFlow, announce
from trainbench._events import Events, Message, connect, explain
from trainbench._ranks import Group


def prepare_environment(run: Message) -> None:
    """Lets the programs that a script starts find its interpreter, and this module."""
    folders = {"PYTHONPATH": os.path.dirname(__file__), "PATH": os.path.dirname(sys.executable)}
    for name, folder in folders.items():
        os.environ[name] = os.pathsep.join(filter(None, [folder, os.environ.get(name)]))
    if run["device"] == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def run_rank(spec: Message, events: Events, group: Group) -> None:
    run = spec["run"]
    prepare_environment(run)
    if group.size > 1:
        events.send("phase", "rendezvous")
        group.join()
        events.send("phase", "setup")
    # A single rank gets the variables too, since a distributed script needs them to start.
    announce(group, worker_per_node=run.get("engine") == "tensorflow")
    if "script" in run:
        from trainbench._script import Script

        if run["device"] == "cuda" and group.per_node > 1:
            sys.meta_path.insert(0, OwnGpuForTensorFlow(group.local_rank))
        Script(spec, events, group).execute()
    else:
        from trainbench_engines import run_workload

        run_workload(spec, events, group)
        os._exit(0)  # Freeing a large model takes long, and serves nobody.


def main() -> None:
    spec, events = connect()
    group = Group(spec)
    process = os.getpid()
    try:
        run_rank(spec, events, group)
    except BaseException as error:
        if os.getpid() != process:  # The script forked.
            raise
        reason = "script_error" if "script" in spec["run"] else "worker_error"
        failure = explain(error, reason, group.size)
        events.flush_output()
        events.send("failure", failure.message)
        os._exit(1)  # Tearing down a broken process group can hang.


if __name__ == "__main__":
    main()
