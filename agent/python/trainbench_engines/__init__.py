"""Runs a catalog workload in PyTorch, TensorFlow or JAX, from the weights and batches that the
worker would use. Unlike the module `trainbench`, it needs NumPy."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys

from trainbench._rank.events import Events, Failure, Message
from trainbench._rank.ranks import Group
from trainbench._timing.timer import Timer

MODULES = {"pytorch": "torch", "tensorflow": "tensorflow", "jax": "jax"}


def run_workload(spec: Message, events: Events, group: Group) -> None:
    timer = Timer(spec, events, group)
    name = spec["run"]["engine"]
    for module in (MODULES[name], "numpy"):
        if importlib.util.find_spec(module) is None:
            detail = f"{sys.executable} lacks {module}; install it, or name another --python"
            raise Failure("missing_framework", detail)
    from trainbench_engines.engine import Engine
    from trainbench_engines.inputs import Inputs
    from trainbench_engines.job import Job
    from trainbench_engines.loop import Loop

    job = Job(spec, Inputs(spec, events), events.warn)
    if name == "tensorflow" and group.local_rank > 0:
        timer.computer = group.rank - group.local_rank
        engine = Engine(job)
    else:
        engine = importlib.import_module(f"trainbench_engines.in_{name}").FrameworkEngine(job)
    Loop(engine, timer, events, group).run()
    # No rank may close its links while another has yet to report.
    with contextlib.suppress(Failure):
        group.gather(None)
