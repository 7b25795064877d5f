"""Remembers the end of a script's output, which says why if it exits with a status."""

from __future__ import annotations

import re
import sys
from collections import deque
from typing import TextIO

MOST_LINES = 8
MOST_CHARACTERS = 1200
COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class LastLines:
    def __init__(self) -> None:
        self._writes: deque[str] = deque(maxlen=200)
        for stream in (sys.stdout, sys.stderr):
            self._listen_to(stream)

    def _listen_to(self, stream: TextIO) -> None:
        """The stream stays the object that it was, since scripts ask much more of it."""
        write, remember = stream.write, self._writes.append

        def write_and_remember(text: str) -> int:
            count = write(text)
            remember(text[-MOST_CHARACTERS:])
            return count

        vars(stream)["write"] = write_and_remember

    def text(self) -> str:
        lines = COLOUR.sub("", "".join(self._writes.copy())).split("\n")
        # A progress bar draws over itself, and a traceback's underlines say nothing.
        shown = (line.rstrip().rpartition("\r")[2] for line in lines)
        return "\n".join([line for line in shown if line.strip(" ^~")][-MOST_LINES:])[
            -MOST_CHARACTERS:
        ]
