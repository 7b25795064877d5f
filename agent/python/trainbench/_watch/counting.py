"""Decides what counts the samples of an unchanged script: a dimension of the model's input, or the
loader. It refuses to guess where they disagree."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import NamedTuple

from trainbench._rank.events import Failure
from trainbench._watch.samples import Input
from trainbench._watch.timeline import BACKWARD, CALL, FETCH, UPDATE, Event

# A model with layers that take time first was compiled, so what they are given cannot be seen.
UNKNOWN_DIM = -1
# The samples are the items of a list, as the images of a detector are.
LIST_DIM = -2
CHOICES = (
    "--count-samples dim0 or dim1 to count by that dimension of the model's input, "
    "--count-samples loader to count the loader's batches, or --count-samples N for N samples in "
    "each update"
)


class Batch(NamedTuple):
    # It is 0 if the loader does not know.
    samples: int
    tokens: int = 0
    # The samples are counted in another unit, and the batch really has so many.
    rows: int = 0


class Call(NamedTuple):
    input: Input
    # It goes on with what an earlier call computed, as a decoder or a recurrent cell does.
    continues: bool = False
    # The dimension of the input that the model's own layers take for the batch.
    batch_dim: int | None = None


class Rule(NamedTuple):
    dim: int | None = 0
    # No more samples count than the loader gave, so a batch that is used twice counts once.
    by_loader: bool = False
    fixed: int = 0


def counted_calls(step: list[Event]) -> list[Call]:
    """Returns a call for each micro-batch. The parts of a model, and the turns of a GAN, each get
    the same samples, so the part that is called least often counts them."""
    turn = 0
    parts: dict[Hashable, list[Call]] = {}
    for event in step:
        if event.kind is CALL:
            if not event.detail.continues:
                parts.setdefault((turn, event.subject), []).append(event.detail)
        elif event.kind is UPDATE:
            turn += 1
    if len(parts) < 2:
        return next(iter(parts.values()), [])
    # An embedding of positions is also called, but with no batch.
    largest = max((calls[0].input.shape for calls in parts.values()), key=math.prod)
    return min(
        (calls for calls in parts.values() if calls[0].input.shape[0] == largest[0]), key=len
    )


def rows_in(calls: list[Call], dim: int) -> int:
    if dim == LIST_DIM:
        return sum([call.input.listed for call in calls])
    try:
        return sum([call.input.shape[dim] for call in calls])
    except IndexError:
        shape = list(calls[0].input.shape)
        raise _unclear(f"the model's input {shape} has no dimension {dim}") from None


def _unclear(why: str) -> Failure:
    return Failure("unsupported", f"cannot count the samples: {why}; give {CHOICES}")


def parse_option(option: str) -> Rule | None:
    if option == "loader":
        return Rule(None, by_loader=True)
    if option.startswith("dim"):
        return Rule(int(option[3:]))
    return Rule(None, fixed=int(option)) if option else None


def decide(steps: list[list[Event]], option: str, ranks: int) -> Rule:
    """Judges by the script's first steps. The very first may hold more, such as a trial batch."""
    fetches = [event for step in steps for event in step if event.kind is FETCH]
    steps = steps[1:] or steps
    calls = [counted_calls(step) for step in steps]
    stated = bool(fetches) and all(event.detail.samples for event in fetches)
    if rule := parse_option(option):
        if rule.by_loader and not stated:
            raise _unclear("no DataLoader with a batch size feeds the model")
        if rule.dim is not None and not all(calls):
            raise _unclear("no call of the model with a tensor was seen")
        return rule
    if not all(calls):
        if stated:
            return Rule(None, by_loader=True)
        raise _unclear("no call of the model with a tensor, and no DataLoader, was seen")
    if not stated:
        return _without_loader(steps[-1], calls[-1])
    loaded = [sum(it.detail.samples for it in step if it.kind is FETCH) for step in steps]
    return _with_loader(fetches, loaded, calls, ranks)


def _without_loader(step: list[Event], calls: list[Call]) -> Rule:
    given, _, dim = calls[0]
    shape = list(given.shape)
    if dim == UNKNOWN_DIM and shape[0] != shape[1]:
        raise _unclear(f"the model is given {shape}, and has layers that take time first")
    if given.listed > 2 and len(shape) == 3 and shape[0] in (1, 3):
        raise _unclear(f"the model is given a list of {given.listed} tensors, each like {shape}")
    several_parts = len({event.subject for event in step if event.kind is CALL}) > 1
    if several_parts and len(calls) > sum(event.kind is BACKWARD for event in step):
        raise _unclear(f"a part of the model is given {shape} several times for one backward pass")
    return Rule(max(dim or 0, 0))


def _with_loader(
    fetches: list[Event], loaded: list[int], calls: list[list[Call]], ranks: int
) -> Rule:
    latest = {event.subject: event.detail.samples for event in fetches}
    # The batches of several loaders may be joined.
    sizes = {event.detail.samples for event in fetches} | {sum(latest.values())}
    inputs = [of_step[0].input for of_step in calls]
    shape, by_model = list(inputs[0].shape), calls[0][0].batch_dim
    if all(it.listed in sizes for it in inputs):
        return Rule(LIST_DIM, by_loader=any(loaded))
    dims = [
        dim
        for dim in (0, 1)
        if all(dim < len(it.shape) and it.shape[dim] in sizes for it in inputs)
    ]
    possible = (0, 1) if by_model in (None, UNKNOWN_DIM) else (by_model,)
    for dim in possible:
        if dim is None or dim >= len(shape):
            continue
        given = [rows_in(of_step, dim) for of_step in calls]
        # A batch may be cut into micro-batches, or shared among the ranks.
        cut = given == loaded or (ranks > 1 and shape[dim] * ranks in sizes)
        if dim in dims or (cut and not dims):
            keeps_up = any(loaded) and all(it <= rows for it, rows in zip(loaded, given))
            return Rule(dim, by_loader=keeps_up)
    said = f"the loader's batch has {fetches[0].detail.samples}, but the model is given {shape}"
    raise _unclear(f"{said}, and takes dimension {by_model} for the batch" if dims else said)
