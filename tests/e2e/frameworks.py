"""The interpreters that have PyTorch, TensorFlow and JAX, and runs of their engines."""

import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.e2e.support import BIN, ROOT, OnFirstUse, require

np = OnFirstUse("numpy")

ENGINES = ("pytorch", "tensorflow", "jax")
QUICK_TO_COMPILE = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}


def python_of(engine):
    if engine == "pytorch":
        return Path(sys.executable)
    python = Path(os.environ.get("TRAINBENCH_FRAMEWORKS", "/nowhere"), "bin", "python")
    require(python.exists(), "deploy/environment-frameworks.yml, as `./tasks test` does")
    return python


def python_with_transformers():
    return python_of("pytorch" if importlib.util.find_spec("transformers") else "jax")


def all_pythons():
    """As a variable for agents."""
    return {"TRAINBENCH_PYTHONS": f"{python_of('pytorch')}:{python_of('jax')}"}


def run_all(folder, engine, specs, world=1):
    """The events of each spec by their kind, and its final weights. See many_in_one.py."""
    folder.mkdir()
    for name, spec in specs.items():
        run = spec["run"] | {"ranks_per_node": world // spec["run"].get("nodes", 1)}
        (folder / f"{name}.json").write_text(json.dumps(spec | {"run": run}))
    program = ROOT / "tests/e2e/many_in_one.py"
    variables = QUICK_TO_COMPILE | {"PYTHONPATH": str(ROOT / "agent/python")}
    variables |= {"TORCHINDUCTOR_COMPILE_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        place = {"store_host": "127.0.0.1", "store_port": listener.getsockname()[1]}
        place |= {"listen_descriptor": listener.fileno(), "timeout_s": 600}
        ranks = []
        for rank in range(world):
            own = [json.dumps({"rank": rank, "rendezvous": place})] * (world > 1)
            command = [python_of(engine), "-P", program, folder, BIN / "trainbench-inputs", *own]
            process = subprocess.Popen(
                command, env=os.environ | variables, pass_fds=[listener.fileno()]
            )
            ranks.append(stack.enter_context(process))
            stack.callback(process.kill)
        assert all(rank.wait() == 0 for rank in ranks)
    results = {}
    for name in specs:
        events = {}
        for line in (folder / f"{name}.events").read_text().splitlines():
            ((kind, body),) = json.loads(line).items()
            events.setdefault(kind, []).append(body)
        results[name] = events, dict(np.load(folder / f"{name}.npz"))
    return results
