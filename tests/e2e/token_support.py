"""Writes files of tokens, and reads them as the protocol describes."""

import json
import struct
from pathlib import Path

import numpy as np

from tests.e2e.data_support import write

LLM_C_16, LLM_C_32 = (20240520, 1, "<u2"), (20240801, 7, "<u4")


def random_tokens(count, vocabulary=50257):
    tokens = np.random.default_rng(count).integers(vocabulary, size=count, dtype=np.uint16)
    tokens[count // 2] = vocabulary - 1
    return tokens


def llm_c(tokens, form=LLM_C_16):
    magic, version, kind = form
    header = struct.pack("<3i", magic, version, len(tokens)).ljust(1024, b"\0")
    return header + tokens.astype(kind).tobytes()


def write_shards(root, train, val):
    """Samples reach across the shards, one of which is shorter than a sample."""
    write(root / "fineweb_val_000000.bin", llm_c(val))
    for number, shard in enumerate(np.split(train, [101, 104]), 9):
        write(root / f"fineweb_train_{number:06}.bin", llm_c(shard))
    return root


def windows(split, length):
    """All samples of a PreparedData's split, as [samples, length + 1]."""
    listed = split["input_offsets"]
    files = json.loads(Path(listed).read_text()) if listed else [(split["inputs"], 0)]
    content = b"".join(Path(path).read_bytes()[header:] for path, header in files)
    tokens = np.frombuffer(content, f"<u{split['token_bytes']}", offset=split["token_offset"])
    return np.array([tokens[i * length :][: length + 1] for i in range(split["samples"])])
