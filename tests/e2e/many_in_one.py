"""Runs many WorkerSpecs of one engine in one process, because a framework takes long to load.

usage: many_in_one.py FOLDER TRAINBENCH_INPUTS [RANK]
For each NAME.json in the folder, it writes NAME.events, and the final weights as NAME.npz. PyTorch
also leaves the last gradients, before any clipping, and the statistics of its batch norms. RANK is
JSON with what a rank adds to each spec. Only rank 0 writes tensors."""

import importlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from trainbench._rank.announce import announce
from trainbench._rank.events import Events
from trainbench._rank.ranks import Group
from trainbench._timing import steady, timer
from trainbench_engines import loop
from trainbench_engines.inputs import Inputs
from trainbench_engines.job import Job

steady.BOUND_S, steady.BOUND_CYCLES = 1e-9, 1
loop.COMMUNICATION_S = loop.PHASE_S = 1e-3


def watch_pytorch(engine, names):
    """Returns tensors by kind and name, which stay up to date."""
    import torch

    torch._dynamo.reset()  # It compiles one function only a few times, and then leaves it eager.
    torch.distributed.init_process_group = lambda *_, **__: None  # The first group serves all.
    if engine.job.sharded:
        return {}
    gradients = {}
    for name, weight in zip(names, engine._weights, strict=True):
        weight.register_post_accumulate_grad_hook(
            lambda weight, name=name: gradients.update({name: weight.grad.clone()})
        )
    return {"gradients": gradients, "statistics": dict(engine._network.named_buffers())}


def run(path, spec, group):
    ours, theirs = socket.socketpair()
    with theirs:
        program = subprocess.Popen([sys.argv[2]], stdin=theirs)
    with open(os.devnull if group.rank else path.with_suffix(".events"), "wb") as file:
        events = Events(file.fileno())
        job = Job(spec, Inputs(spec, events, ours.detach()), events.warn)
        names = [parameter["name"] for parameter in job.network["parameters"]]
        name = spec["run"]["engine"]
        engine = importlib.import_module(f"trainbench_engines.in_{name}").FrameworkEngine(job)
        watched = watch_pytorch(engine, names) if name == "pytorch" else {}
        loop.Loop(engine, timer.Timer(spec, events, group), events, group).run()
    program.kill()
    program.wait()
    weights = dict(zip(names, engine.weights(), strict=True))
    if group.rank == 0:
        np.savez(path.with_suffix(".npz"), **weights)
        for kind, tensors in watched.items():
            np.savez(path.with_suffix(f".{kind}.npz"), **{k: v.numpy() for k, v in tensors.items()})


group = None
for path in sorted(Path(sys.argv[1]).glob("*.json")):
    print(path.stem, f"after {time.process_time():.1f} s", flush=True)
    spec = json.loads(path.read_text()) | json.loads(sys.argv[3] if sys.argv[3:] else "{}")
    if group is None:
        group = Group(spec)
        group.join()
        os.environ.update(announce(group))
    run(path, spec, group)
group.gather(None)
os._exit(0)  # As in a real rank, nothing is torn down.
