import itertools

import pace
import torch

given = pace.options()
model, sampler = pace.Model(given.step), None
if given.ranks > 1:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
    sampler = torch.utils.data.DistributedSampler(range(given.samples))
loader = pace.loader_of(given, sampler=sampler, shuffle=sampler is None)
optimizer = torch.optim.AdamW(model.parameters())
batches = (batch for _ in itertools.count() for batch in pace.marked(given, loader))
for number, batch in enumerate(itertools.islice(batches, given.updates * given.accumulate), 1):
    model(**batch)["loss"].backward()
    if number % given.accumulate == 0:
        optimizer.step()
        optimizer.zero_grad()
