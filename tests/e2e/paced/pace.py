"""What the paced scripts share. Their true rate follows from their arguments alone."""

import argparse
import json
import os
import time

import torch

BATCH, LENGTH = 4, 6


def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--step", type=float, default=0.02, help="seconds for a micro-batch")
    parser.add_argument("--load", type=float, default=0, help="a worker's seconds for a batch")
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--updates", type=int, default=10**6)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--marked", type=int, default=0)
    return parser.parse_args()


class Metronome:
    """It lets one call through in each period, whatever else the caller does meanwhile."""

    def __init__(self, period):
        self.period, self.due = period, 0

    def wait(self):
        now = time.perf_counter()
        # It makes up for a short delay, such as an optimizer's step, but not for a long one.
        self.due = max(self.due + self.period, now - self.period)
        time.sleep(max(0, self.due - now))


class Text(torch.utils.data.Dataset):
    def __init__(self, samples, load):
        self.samples, self.load = samples, load

    def __len__(self):
        return self.samples

    def __getitem__(self, index):
        return {"input_ids": (index + torch.arange(LENGTH)) % 50}

    def __getitems__(self, indices):
        time.sleep(self.load)
        return [self[index] for index in indices]


class Model(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        torch.manual_seed(1)
        self.layers = torch.nn.Sequential(
            torch.nn.Embedding(50, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)
        )
        self.metronome = Metronome(step)

    def forward(self, input_ids):
        self.metronome.wait()
        loss = self.layers(input_ids).square().mean()
        with open(f"losses-{os.environ.get('RANK', 0)}", "a") as losses:
            print(json.dumps(loss.item()), file=losses)
        return {"loss": loss}


def loader_of(given, **more):
    data = Text(given.samples, given.load)
    return torch.utils.data.DataLoader(data, BATCH, num_workers=given.workers, **more)


def marked(given, loader):
    if given.marked:
        import trainbench

        return trainbench.steps(loader)
    return loader
