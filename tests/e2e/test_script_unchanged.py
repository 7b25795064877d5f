"""PyTorch scripts that never mention trainbench: what is a step, a sample, and no training."""

import textwrap

import pytest

from tests.e2e.paced_scripts import with_metrics
from tests.e2e.scripts import write
from tests.e2e.site import ONCE

PRELUDE = """
import itertools, os, time
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader

def sgd(*models):
    return torch.optim.SGD([it for model in models for it in model.parameters()], lr=1e-4)

def update(optimizer, loss):
    loss.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()

def forever(loader):
    return (batch for _ in itertools.count() for batch in loader)

class Tagger(nn.Module):
    def __init__(self, transposes=False):
        super().__init__()
        self.embed, self.lstm, self.transposes = nn.Embedding(9, 3), nn.LSTM(3, 3), transposes
    def forward(self, tokens):
        return self.lstm(self.embed(tokens.T if self.transposes else tokens))[0]

net = nn.Linear(4, 4)
optimizer = sgd(net)
loader = DataLoader(torch.randn(40, 4), 8)
text = DataLoader(torch.zeros(40, 5, dtype=torch.long), 8)
"""

# Each has its samples and its tokens in one update.
COUNTED = {
    "no loader, with accumulation": (
        24,
        120,
        """
        model = nn.Embedding(9, 3)
        optimizer, tokens = sgd(model), torch.zeros(8, 5, dtype=torch.long)
        while True:
            for _ in range(3):
                model(input=tokens).sum().backward()
            optimizer.step()
        """,
    ),
    "a generator that steps rarely, and a critic that now and then steps twice": (
        8,
        0,
        """
        maker = nn.Linear(2, 4)
        for_maker = sgd(maker)
        for number, x in enumerate(forever(loader)):
            for _ in range(1 + (number % 4 == 3)):
                update(optimizer, net(x))
            if number % 5 == 0:
                update(for_maker, net(maker(torch.randn(8, 2))))
        """,
    ),
    "a stream": (
        8,
        0,
        """
        class Stream(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(torch.randn(48, 4))
        for x in forever(DataLoader(Stream(), 8)):
            update(optimizer, net(x))
        """,
    ),
    "a GAN without a loader": (
        8,
        0,
        """
        maker = nn.Linear(2, 4)
        for_maker = sgd(maker)
        while True:
            with torch.no_grad():
                fake = maker(torch.randn(8, 2))
            update(optimizer, net(torch.randn(8, 4)) - net(fake))
            update(for_maker, net(maker(torch.randn(8, 2))))
        """,
    ),
    "two optimizers and two views of a batch": (
        8,
        0,
        """
        head = nn.Linear(4, 1)
        for_head = sgd(head)
        for x in forever(loader):
            update(optimizer, head(net(x) - net(-x)))
            for_head.step()
        """,
    ),
    "a batch in chunks, with a new iterator each time": (
        8,
        0,
        """
        while True:
            for chunk in next(iter(loader)).chunk(4):
                net(chunk).sum().backward()
            optimizer.step()
        """,
    ),
    "time first, by the model": (
        8,
        40,
        """
        model = Tagger()
        optimizer = sgd(model)
        while True:
            update(optimizer, model(torch.zeros(5, 8, dtype=torch.long)))
        """,
    ),
    "a model that transposes": (
        8,
        40,
        """
        model = Tagger(transposes=True)
        optimizer = sgd(model)
        for tokens in forever(text):
            update(optimizer, model(tokens))
        """,
    ),
    "a list of images": (
        8,
        0,
        """
        class Detector(nn.Linear):
            def forward(self, images):
                return super().forward(torch.stack([it.mean((1, 2)) for it in images]))
        model = Detector(3, 1)
        optimizer = sgd(model)
        data = [(torch.zeros(3, 4 + i % 3, 4), {}) for i in range(40)]
        batches = BatchSampler(range(40), 8, True)
        loader = DataLoader(data, batch_sampler=batches, collate_fn=lambda it: tuple(zip(*it)))
        for images, _ in forever(loader):
            update(optimizer, model(list(images)))
        """,
    ),
    "fp16 scaling that skips updates": (
        8,
        0,
        """
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**16, growth_interval=1)
        for x in forever(loader):
            with torch.autocast("cpu", torch.float16):
                loss = net(x).float().square().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        """,
    ),
    "compiled once, and saved without a trace of us": (
        16,
        0,
        """
        import io
        graphs = []
        def backend(graph, inputs):
            assert not graphs, "it was compiled again"
            graphs.append(graph)
            return graph
        model = torch.compile(nn.Sequential(net, nn.ReLU()), backend=backend, fullgraph=True)
        other = nn.Linear(4, 4)
        for step in itertools.count():
            other(model(torch.randn(8, 4))).sum().backward()
            update(optimizer, other(model(torch.randn(8, 4))))
            torch.save(other, saved := io.BytesIO())
            assert b"trainbench" not in saved.getvalue() and graphs
        """,
    ),
    "a teacher, and gradients without a backward pass": (
        8,
        0,
        """
        teacher = nn.Linear(4, 4).eval()
        while True:
            with torch.no_grad():
                target = teacher(x := torch.randn(8, 4))
            (net.weight.grad,) = torch.autograd.grad((net(x) - target).sum(), net.weight)
            optimizer.step()
        """,
    ),
    "a marked list of images, after other training": (
        16,
        0,
        """
        import trainbench
        for _ in range(3000):
            update(optimizer, net(torch.randn(2, 4)))
        data = [(torch.zeros(3, 4 + i % 3, 4), {}) for i in range(48)]
        batches = BatchSampler(range(48), 8, True)
        loader = DataLoader(data, batch_sampler=batches, collate_fn=lambda it: tuple(zip(*it)))
        assert type(trainbench.steps(loader)) is DataLoader
        for step, _ in enumerate(forever(trainbench.steps(loader))):
            net(torch.randn(1, 4)).sum().backward()
            if step % 2:
                optimizer.step()
        """,
    ),
    "a compiled step": (
        8,
        0,
        """
        @torch.compile(backend="eager")
        def step(x):
            update(optimizer, net(x))
        while True:
            step(torch.randn(8, 4))
        """,
    ),
}
UNCLEAR = {
    "the loader and the model disagree": """
        model = Tagger()
        optimizer = sgd(model)
        for tokens in forever(text):
            update(optimizer, model(tokens))
        """,
    "views are joined": """
        for x in forever(loader):
            update(optimizer, net(torch.cat([x, -x, x])))
        """,
}


def run(site, bodies, *options, status=0):
    files = [
        write(site, textwrap.dedent(body), f"{name}.py", PRELUDE) for name, body in bodies.items()
    ]
    rows = site.rows("run", *files, *ONCE, *options, status=status)
    return {row["workload"].removesuffix(".py"): with_metrics(site, row) for row in rows}


def test_samples_and_tokens_are_those_of_one_update(site):
    rows = run(site, {name: it[2] for name, it in COUNTED.items()}, "--steps", 10, status=None)
    assert {name: row["detail"] for name, row in rows.items() if row["detail"]} == {}
    counted = {
        name: (row["samples"] / row["steps"], (row["sequence_length"] or 0) * row["global_batch"])
        for name, row in rows.items()
    }
    assert counted == {name: it[:2] for name, it in COUNTED.items()}
    assert [name for name, row in rows.items() if row["validation_s"] is not None] == []


def test_a_conflict_stops_the_run_and_the_named_option_settles_it(site):
    for row in run(site, UNCLEAR, "--steps", 5, status=1).values():
        assert (row["reason"], row["samples"]) == ("unsupported", None)
        assert "batch has 8" in row["detail"] and "--count-samples" in row["detail"]
    joined = {"joined": UNCLEAR["views are joined"]}
    for option, samples in [("loader", 8), ("dim0", 24)]:
        row = run(site, joined, "--steps", 5, "--count-samples", option)["joined"]
        assert (row["samples"], row["epoch_samples"]) == (samples * row["steps"], 5 * samples)


def test_an_epoch_and_the_flops_are_of_the_samples_that_the_rate_counts(site):
    bodies = {
        "zipped": """
            longer = DataLoader(torch.randn(80, 4), 8)
            while True:
                for x, y in zip(loader, longer):
                    update(optimizer, net(x) + net(y))
            """,
        "of unequal length": """
            model = nn.Sequential(nn.Embedding(9, 4), net)
            while True:
                for length in (10, 30):
                    update(optimizer, model(torch.zeros(8, length, dtype=torch.long)))
            """,
    }
    rows = run(site, bodies, "--steps", 20)
    assert (rows["zipped"]["global_batch"], rows["zipped"]["epoch_samples"]) == (16, 80)
    assert rows["of unequal length"]["flops_per_sample"] == 20 * 6 * 16


def test_validation_and_checkpoints_are_timed_apart(site):
    body = """
        class Slow:
            def __reduce__(self):
                time.sleep(0.6)
                return int, ()
        time.sleep(1)
        for epoch in itertools.count():
            net.train()
            for step, x in enumerate(DataLoader(torch.randn(37, 4), 8)):
                update(optimizer, net(x))
                time.sleep(0.04)
                if step == 2:
                    torch.save(Slow(), "checkpoint")
            net.eval()
            with torch.no_grad():
                for x in loader:
                    net(x)
                    time.sleep(0.2)
        """
    row = run(site, {"train": body}, "--epochs", 2)["train"]
    assert (row["steps"], row["samples"], row["epoch_samples"]) == (10, 74, 37)
    assert 0.35 < row["train_s"] < 0.95
    assert 1 <= row["validation_s"] < 1.5 and 0.55 <= row["checkpoint_s"] < 1
    assert row["validation_period_steps"] == row["checkpoint_period_steps"] == 5
    assert row["startup_s"] > 1


def test_fully_sharded_ranks_do_not_time_the_checkpoint_of_another(site):
    body = """
        from torch.distributed.fsdp import fully_shard
        torch.distributed.init_process_group("gloo")
        model = nn.Sequential(net, nn.Linear(4, 2))
        fully_shard(net)
        optimizer = sgd(fully_shard(model))
        class Slow:
            def __reduce__(self):
                time.sleep(1.5)
                return int, ()
        for epoch in itertools.count():
            for x in loader:
                update(optimizer, model(x))
            if torch.distributed.get_rank() == 0:
                torch.save(Slow(), "checkpoint")
        """
    row = run(site, {"train": body}, "--ranks-per-node", 2, "--epochs", 1)["train"]
    assert (row["steps"], row["samples"], row["global_batch"]) == (5, 80, 16)
    assert row["train_s"] < 1.2 and row["checkpoint_s"] >= 1.5


@pytest.mark.gpu
def test_a_loader_that_pins_memory_does_not_make_a_script_use_the_gpu(site):
    body = """
for x in forever(DataLoader(loader.dataset, 8, num_workers=2, pin_memory=True)):
    update(optimizer, net(x))
"""
    script = write(site, body, prelude=PRELUDE)
    (row,) = site.rows("run", script, "--device", "cuda", "--repeat", 1, status=1)
    assert row["reason"] == "device_unused"
