"""The generator of common/base/random, and the initial weights that come from it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from trainbench._events import Message

Array = Any

WEIGHTS, ORDER, SYNTHETIC_DATA = 1, 2, 3
LOW = 0xFFFFFFFF
CHUNK_BLOCKS = 1 << 13  # Keeps the temporaries in a cache.


class Random:
    """Philox4x32-10. Each method returns the stream's first `count` values."""

    def __init__(self, seed: int, stream: int, substream: int = 0) -> None:
        self._seed = seed
        self._stream = stream
        self._substream = substream

    def _bits(self, count: int) -> Array:
        """Rounded up to whole blocks of four."""
        out: Array = np.empty(((count + 3) // 4, 4), np.uint32)
        low, shift = np.uint64(LOW), np.uint64(32)
        for first in range(0, len(out), CHUNK_BLOCKS):
            block: Array = np.arange(first, min(first + CHUNK_BLOCKS, len(out)), dtype=np.uint64)
            words: list[Array] = [block & low, block >> shift]
            words += [np.full_like(block, self._substream), np.full_like(block, self._stream)]
            for turn in range(10):
                key0 = np.uint64((self._seed + turn * 0x9E3779B9) & LOW)
                key1 = np.uint64(((self._seed >> 32) + turn * 0xBB67AE85) & LOW)
                a, b = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
                words = [
                    b >> shift ^ words[1] ^ key0,
                    b & low,
                    a >> shift ^ words[3] ^ key1,
                    a & low,
                ]
            out[first : first + len(block)] = np.stack(words, axis=1)
        return out.reshape(-1)

    def _units(self, count: int) -> Array:
        return (self._bits(count) >> 8).astype(np.float32) * np.float32(2**-24)

    def uniform(self, count: int, low: float, high: float) -> Array:
        return np.float32(low) + (np.float32(high) - np.float32(low)) * self._units(count)[:count]

    def normal(self, count: int, deviation: float = 1) -> Array:
        pairs = self._units(count).reshape(-1, 2)
        radius = np.float32(deviation) * np.sqrt(-2 * np.log(1 - pairs[:, 0]))
        angle = np.float32(2 * math.pi) * pairs[:, 1]
        return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).reshape(-1)[:count]

    def below(self, count: int, bounds: Array) -> Array:
        """`bounds` is one number, or one for each value."""
        halves = self._bits(2 * count)[: 2 * count].astype(np.uint64)
        wide = halves[0::2] << np.uint64(32) | halves[1::2]
        return (wide % np.asarray(bounds, np.uint64)).astype(np.int64)

    def permutation(self, count: int) -> Array:
        others = self.below(count, np.arange(1, count + 1)).tolist()
        order = list(range(count))
        for i in range(count - 1, 0, -1):
            other = others[i]
            order[i], order[other] = order[other], order[i]
        return np.array(order)


def initial_weights(network: Message, seed: int) -> Iterator[Array]:
    for index, parameter in enumerate(network["parameters"]):
        random = Random(seed, WEIGHTS, index)
        count, scale = math.prod(parameter["shape"]), parameter["scale"]
        if parameter["distribution"] == "uniform":
            values = random.uniform(count, -scale, scale)
        elif parameter["distribution"] == "normal":
            values = random.normal(count, scale)
        else:
            values = np.full(count, scale, np.float32)
        yield values.reshape(parameter["shape"])
