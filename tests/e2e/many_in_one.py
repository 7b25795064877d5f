"""Runs many WorkerSpecs of one engine in one process, because a framework takes long to load.

usage: many_in_one.py FOLDER TRAINBENCH_INPUTS
For each NAME.json in the folder, it writes NAME.events, and the final weights as NAME.npz."""

import importlib
import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from trainbench._rank.events import Events
from trainbench._rank.ranks import Group
from trainbench._timing import steady, timer
from trainbench_engines.inputs import Inputs
from trainbench_engines.job import Job
from trainbench_engines.loop import Loop

steady.BOUND_S, steady.BOUND_CYCLES = 1e-9, 1

for path in sorted(Path(sys.argv[1]).glob("*.json")):
    print(path.stem, f"after {time.process_time():.1f} s", flush=True)
    spec = json.loads(path.read_text())
    ours, theirs = socket.socketpair()
    with theirs:
        program = subprocess.Popen([sys.argv[2]], stdin=theirs)
    with path.with_suffix(".events").open("wb") as file:
        events, group = Events(file.fileno()), Group(spec)
        job = Job(spec, Inputs(spec, events, ours.detach()), events.warn)
        module = importlib.import_module(f"trainbench_engines.in_{spec['run']['engine']}")
        engine = module.FrameworkEngine(job)
        Loop(engine, timer.Timer(spec, events, group), events, group).run()
    program.kill()
    program.wait()
    names = [parameter["name"] for parameter in job.network["parameters"]]
    np.savez(path.with_suffix(".npz"), **dict(zip(names, engine.weights(), strict=True)))
