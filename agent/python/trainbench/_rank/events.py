"""A rank's link to its agent: a WorkerSpec comes in, and WorkerEvents go out (see proto/)."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

Message = dict[str, Any]

EVENT_DESCRIPTOR = 3
OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "resource_exhausted", "oom when")
ON_DEVICE = ("cuda", "gpu", "resource_exhausted")
PEER_LOST = ("closed by peer", "reset by peer", "remote process exited", "collective ops is abort")


class Failure(BaseException):
    """Ends the run. It is no Exception, so that a script's own handlers let it pass."""

    def __init__(self, reason: str, detail: str, *, echo: bool = False) -> None:
        super().__init__(detail)
        self.message: Message = {"reason": reason, "detail": detail, "echo": echo}


def is_out_of_memory(error: BaseException) -> bool:
    gist = "".join(traceback.format_exception_only(type(error), error)).lower()
    return isinstance(error, MemoryError) or any(words in gist for words in OUT_OF_MEMORY)


def _how_to_provide(module: str) -> str:
    is_here = os.path.isfile(f"{module}.py") or os.path.isfile(f"{module}/__init__.py")
    if is_here and os.getcwd() not in sys.path:
        return "Python looks beside the script, not in the working directory; set PYTHONPATH=."
    return f"it ran in {sys.executable}; install the module there, or give --python"


def explain(error: BaseException, reason: str, ranks: int) -> Failure:
    """Prints the traceback for the log, and sums it up by its last frames."""
    if isinstance(error, Failure):
        return error
    trace = traceback.TracebackException.from_exception(error)
    ours = str(Path(__file__).resolve().parents[2])
    while len(trace.stack) > 1 and (
        os.path.realpath(trace.stack[0].filename).startswith(ours)
        or trace.stack[0].filename.startswith("<frozen importlib")
    ):
        del trace.stack[0]
    print("".join(trace.format()), file=sys.stderr, flush=True)
    del trace.stack[1:-3]
    gist = "".join(trace.format_exception_only()).strip()[:1500]
    frames = "".join(trace.stack.format()).rstrip()
    detail = f"{gist}\n{frames}\n`trainbench logs` has the whole traceback"
    if isinstance(error, ModuleNotFoundError):
        detail += f"\n{_how_to_provide(error.name or '')}"
    if is_out_of_memory(error):
        failure = Failure("out_of_memory", f"out of memory; use a smaller batch or model: {detail}")
        failure.message["on_device"] = any(word in gist.lower() for word in ON_DEVICE)
        return failure
    if ranks > 1 and any(words in gist.lower() for words in PEER_LOST):
        return Failure("peer_lost", detail, echo=True)
    if "ncclSystemError" in gist:
        advice = "check that `ulimit -l` is unlimited and /dev/shm has room on that node"
        return Failure("nccl_error", f"NCCL failed; {advice}: {detail}")
    return Failure(reason, detail)


class Events:
    """It is thread-safe. Nothing follows `finished` or `failure`."""

    def __init__(self, descriptor: int) -> None:
        self.ended = False
        self.progress = 0
        self.descriptor = descriptor
        self._lock = threading.Lock()
        self._warned: set[str] = set()

    def send(self, kind: str, body: Message | str) -> None:
        if isinstance(body, dict):
            body = {name: value for name, value in body.items() if value is not None}
        text = json.dumps({kind: body}, ensure_ascii=False, allow_nan=False)
        line = text.encode(errors="replace") + b"\n"
        with self._lock:
            while line and not self.ended:
                line = line[os.write(self.descriptor, line) :]
            self.ended = self.ended or kind in ("finished", "failure")

    def warn(self, warning: str) -> None:
        """Sends each warning only once."""
        if warning not in self._warned:
            self._warned.add(warning)
            self.send("warning", warning)

    def metric(self, name: str, value: float | None, unit: str, missing_reason: str = "") -> None:
        result = {"missing_reason": missing_reason} if value is None else {"value": value}
        self.send("metric", {"name": name, "unit": unit, **result})

    def flush_output(self) -> None:
        """The agent kills what is left of a rank soon after its last event."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()


def connect(
    descriptor: int = EVENT_DESCRIPTOR, leave: Callable[[], object] = lambda: os._exit(1)
) -> tuple[Message, Events]:
    """Reads the spec, and from then on tells the agent that this process lives. It calls `leave`
    when the agent is gone."""
    try:
        events = Events(os.dup(descriptor))  # The copy is not inherited.
    except OSError:
        sys.exit("descriptor 3 is closed: an agent starts this, and a --launcher must pass it on")
    os.close(descriptor)
    spec = json.loads(sys.stdin.buffer.readline())
    from_agent = os.dup(0)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)

    def exit_with_agent() -> None:
        while os.read(from_agent, 4096):
            pass
        leave()

    def beat() -> None:
        while True:
            events.send("alive", {"progress": events.progress})
            time.sleep(1)

    for duty in (exit_with_agent, beat):
        threading.Thread(target=duty, name="trainbench", daemon=True).start()
    events.send("phase", "setup")
    return spec, events
