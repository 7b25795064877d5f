"""What an agent starts for a rank in Python: it runs a user's script, or a catalog workload."""

from __future__ import annotations

import ctypes
import os
import signal
import sys

from trainbench._rank.announce import announce, give_tensorflow_own_gpu
from trainbench._rank.events import Events, Failure, Message, connect, explain
from trainbench._rank.ranks import Group


def prepare_environment(run: Message) -> None:
    """Lets the programs that a script starts find its interpreter, and this module."""
    folders = {"PYTHONPATH": os.path.dirname(__file__), "PATH": os.path.dirname(sys.executable)}
    for name, folder in folders.items():
        os.environ[name] = os.pathsep.join(filter(None, [folder, os.environ.get(name)]))
    if run["device"] == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # NCCL writes through C's own buffer, and the agent reads its transport in that log.
    libc = ctypes.CDLL(None)
    libc.setlinebuf(ctypes.c_void_p.in_dll(libc, "stdout"))


def run_script(spec: Message, events: Events, group: Group, is_trial: bool) -> None:
    from trainbench._launch import max_batch, on_demand, own_ranks, trial
    from trainbench._launch.last_lines import LastLines
    from trainbench._watch.script import Script

    if spec["run"]["script"].get("max_batch"):
        max_batch.settle_batch(spec, events, group)
    variables = announce(group)
    if group.size == 1:
        on_demand.offer(variables)
    else:
        os.environ.update(variables)
    if spec["run"]["device"] == "cuda" and group.per_node > 1:
        give_tensorflow_own_gpu(group.local_rank)
    own_ranks.guard(events, group)
    last_lines = LastLines()
    script = Script(spec, events, group)
    if is_trial:
        trial.end_after_a_few_updates(script, events, group)
    try:
        script.execute()
    except Failure as failure:
        if failure.message["reason"] == "script_exited" and (lines := last_lines.text()):
            failure.message["detail"] += f"\nits output ends:\n{lines}"
        raise


def run_rank(spec: Message, events: Events, group: Group, is_trial: bool) -> None:
    run = spec["run"]
    prepare_environment(run)
    if group.size > 1:
        events.send("phase", "rendezvous")
        group.join()
        events.send("phase", "setup")
    if "script" in run:
        run_script(spec, events, group, is_trial)
    else:
        from trainbench_engines import run_workload

        os.environ.update(announce(group, worker_per_node=run.get("engine") == "tensorflow"))
        run_workload(spec, events, group)
        os._exit(0)  # Freeing a large model takes long, and serves nobody.


def main() -> None:
    # A rank starts the trials of `--batch max` with the descriptor for their events. Each has a
    # session of its own, which no agent would end.
    is_trial = sys.argv[1:2] == ["--trial"]
    if is_trial:
        spec, events = connect(int(sys.argv[2]), leave=lambda: os.killpg(0, signal.SIGKILL))
    else:
        spec, events = connect()
    group = Group(spec)
    process = os.getpid()
    try:
        run_rank(spec, events, group, is_trial)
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
