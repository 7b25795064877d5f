import lightning
import pace
import torch

given = pace.options()


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = pace.Model(given.step)

    def training_step(self, batch, index):
        return self.model(**batch)["loss"]

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=given.ranks,
    accumulate_grad_batches=given.accumulate,
    max_steps=given.updates,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Module(), pace.marked(given, pace.loader_of(given, shuffle=True)))
