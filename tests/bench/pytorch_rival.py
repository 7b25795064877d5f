"""One way of training a twin in PyTorch, as a process that warms up once and then waits.

Arguments: the workload, its settings as JSON, the style, the device, the precision and the batch (0
for the workload's own). It prints 0 when it has loaded.
It answers the first line of input, once it is warm, with its thread count, and each
further line (seconds) with samples per second.
"""

import copy
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

from tests.twins.workloads import make_twin

Step = Callable[[], object]


class Pictures(Dataset[Any]):
    """Converts each stored image as it is asked for, as torchvision's data sets do."""

    def __init__(self, twin: Any, images: Any, labels: Any) -> None:
        from torchvision import transforms

        self.images, self.labels = images.squeeze(3).numpy(), labels.tolist()
        normalise = transforms.Normalize((twin.mean,), (twin.deviation,))
        self.transform = transforms.Compose([transforms.ToTensor(), normalise])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> Any:
        from PIL import Image

        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def endless(epoch: Callable[[], Any]) -> Iterator[Any]:
    while True:
        yield from epoch()


def plain_step(twin: Any, data: list[Any], device: str) -> tuple[Step, list[Any]]:
    """The studies' loop: a DataLoader without workers, and the default optimizer."""
    dataset = Pictures(twin, *data) if data[0].dtype == torch.uint8 else TensorDataset(*data)
    loader = DataLoader(dataset, twin.batch, shuffle=True)
    batches, optimizers = endless(lambda: loader), twin.optimizers()
    return lambda: twin.step([part.to(device) for part in next(batches)], optimizers), optimizers


def tuned_step(twin: Any, data: list[Any], device: str, style: str) -> tuple[Step, list[Any]]:
    """Normalised data on the device, channels-last, and the fastest form of the optimizer."""
    torch.backends.cudnn.benchmark = True
    twin.networks.to(memory_format=torch.channels_last)
    images = data[0].dtype == torch.uint8
    if images:
        data[0] = twin.normalised(data[0]).permute(0, 2, 3, 1).contiguous()
    data = [part.to(device) for part in data]
    count = len(data[0])

    def gather(rows: Any) -> list[Any]:
        first, *rest = (part.index_select(0, rows) for part in data)
        return [first.permute(0, 3, 1, 2) if images else first, *rest]

    optimizers = fastest_optimizers(twin, gather(torch.arange(twin.batch, device=device)), style)
    if style == "compiled":
        twin.phases = [(network, torch.compile(loss)) for network, loss in twin.phases]
    if style != "graph":
        batches = endless(lambda: torch.randperm(count, device=device).split(twin.batch))
        return lambda: twin.step(gather(next(batches)), optimizers), optimizers

    order, cursor = torch.randperm(count, device=device), torch.arange(twin.batch, device=device)

    def step() -> None:
        twin.step(gather(order.index_select(0, cursor)), optimizers)
        cursor.add_(twin.batch).remainder_(count)

    return captured(step), optimizers


def fastest_optimizers(twin: Any, batch: list[Any], style: str) -> Any:
    """Fused, unless the default is quicker here, as it is for SGD on some CPUs."""
    fused = twin.optimizers(fused=True)
    if style == "graph":
        for optimizer in fused:
            optimizer.param_groups[0]["capturable"] = True
    if batch[0].is_cuda:
        return fused

    def best_time(optimizers: list[Any]) -> float:
        twin.step(batch, optimizers)
        return min(seconds_of(optimizers[-1].step, 1, "cpu") for _ in range(20))

    return min(fused, twin.optimizers(), key=best_time)


def captured(step: Step) -> Step:
    # Capture needs a stream other than the default, and autograd remembers the one it ran on.
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    torch.cuda.set_stream(stream)
    seconds_of(step, 3, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def seconds_of(step: Step, steps: int, device: str) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        step()
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def steps_per_second(step: Step, seconds: float, device: str) -> float:
    """Waits for the device only between windows, which grow to a fifth of the time."""
    window, steps, elapsed = 1, 0, 0.0
    while elapsed < seconds:
        elapsed += seconds_of(step, window, device)
        steps += window
        window = max(1, min(4 * window, int(steps / elapsed * seconds / 5)))
    return steps / elapsed


def main(workload: str, settings: str, style: str, device: str, precision: str, batch: str) -> None:
    torch.set_flush_denormal(style != "plain")  # First, so that all threads inherit it.
    torch.manual_seed(0)
    twin = make_twin(workload, **json.loads(settings))
    twin.batch = int(batch) or twin.batch
    if precision == "bf16":
        autocast = torch.autocast(device, torch.bfloat16)
        twin.phases = [(network, autocast(loss)) for network, loss in twin.phases]
    data = list(twin.random_samples(512 if twin.sample[-1] == 224 else 8192))
    print(0, flush=True)
    sys.stdin.readline()
    twin.networks.to(device)
    first_weights = copy.deepcopy(twin.networks.state_dict())
    if style == "plain":
        step, optimizers = plain_step(twin, data, device)
    else:
        step, optimizers = tuned_step(twin, data, device, style)
    seconds_of(step, 3, device)
    steps_per_second(step, 1, device)

    answer: float = torch.get_num_threads()
    while True:
        if device == "cpu":
            time.sleep(
                0.25
            )  # Until then OpenMP's idle threads spin, and would slow the next rival.
        print(answer, flush=True)
        if not (line := sys.stdin.readline()):
            return
        # Every turn trains from the start, as trainbench does.
        twin.networks.load_state_dict(first_weights)
        for state in itertools.chain(*(optimizer.state.values() for optimizer in optimizers)):
            for value in filter(torch.is_tensor, state.values()):
                value.zero_()
        steps_per_second(step, 0.1, device)
        answer = twin.batch * steps_per_second(step, float(line), device)


if __name__ == "__main__":
    main(*sys.argv[1:])
