import accelerate
import pace
import torch

given = pace.options()
accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=given.accumulate)
model = pace.Model(given.step)
optimizer = torch.optim.AdamW(model.parameters())
loader = pace.marked(given, pace.loader_of(given, shuffle=True))
model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
updates = 0
while updates < given.updates:
    for batch in loader:
        with accelerator.accumulate(model):
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
        updates += accelerator.sync_gradients
        if updates == given.updates:
            break
