import pace
import transformers

given = pace.options()


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        return pace.marked(given, super().get_train_dataloader())


arguments = transformers.TrainingArguments(
    "output",
    use_cpu=True,
    per_device_train_batch_size=pace.BATCH,
    gradient_accumulation_steps=given.accumulate,
    dataloader_num_workers=given.workers,
    max_steps=given.updates,
    lr_scheduler_type="constant",
    save_strategy="no",
    report_to=[],
    disable_tqdm=True,
)
data = pace.Text(given.samples, given.load)
Trainer(pace.Model(given.step), arguments, train_dataset=data).train()
