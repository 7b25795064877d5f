"""Saves a profile as a trace for Perfetto."""

from __future__ import annotations

import contextlib
import gzip
import json
import os
import tempfile
import uuid
from typing import Any

from trainbench._explain.profile import MARK, Profile
from trainbench._rank.events import Message


def _with_phases(events: list[Message], names: list[str]) -> list[Message]:
    """Turns the marks into a track of their own, on which each phase lasts until the next."""
    marks = [event for event in events if event.get("name") == MARK]
    marks = sorted((it for it in marks if it["cat"] == "user_annotation"), key=lambda it: it["ts"])
    track = {"pid": os.getpid(), "tid": 1 << 30}
    phases = [
        {"ph": "X", "cat": "phase", "name": name, **track}
        | {"ts": mark["ts"], "dur": max(0, following["ts"] - mark["ts"] - 0.002)}
        for name, mark, following in zip(names, marks, marks[1:])
    ]
    title = {"ph": "M", "name": "thread_name", "args": {"name": "phases"}, **track}
    return [title, *phases, *(it for it in events if it.get("name") != MARK)]


def save_trace(profile: Profile, path: str) -> None:
    """Replaces the file at once, or raises OSError and leaves it as it was."""
    with tempfile.TemporaryDirectory() as folder:
        exported = os.path.join(folder, "trace.json")
        profile.recording.export_chrome_trace(exported)
        with open(exported, encoding="utf-8", errors="replace") as file:
            trace = json.load(file, strict=False)
    trace |= {"traceEvents": _with_phases(trace["traceEvents"], profile.phases), "traceName": path}
    draft = f"{path}.{uuid.uuid4().hex[:8]}.part"
    opener: Any = gzip.open if path.endswith(".gz") else open
    try:
        with opener(draft, "wt") as file:
            file.write(json.dumps(trace))
        os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(draft)
