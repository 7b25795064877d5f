import os
import time

import pace

os.environ["KERAS_BACKEND"] = "torch"
import keras

given = pace.options()
metronome = pace.Metronome(given.step)


class Data(keras.utils.PyDataset):
    def __len__(self):
        return given.samples // pace.BATCH

    def __getitem__(self, index):
        time.sleep(given.load)
        tokens = ((index + pace.torch.arange(pace.LENGTH)) % 50).repeat(pace.BATCH, 1).numpy()
        return tokens, tokens * 0.0


class Paced(keras.layers.Layer):
    def call(self, values):
        metronome.wait()
        return values[..., 0]


model = keras.Sequential([keras.layers.Embedding(50, 8), Paced()])
accumulation = given.accumulate if given.accumulate > 1 else None
model.compile(keras.optimizers.SGD(gradient_accumulation_steps=accumulation), "mse")
callbacks = []
if given.marked:
    import trainbench

    callbacks.append(trainbench.keras_callback(pace.BATCH))
data = Data(workers=max(given.workers, 1), max_queue_size=2 * max(given.workers, 1))
model.fit(data, epochs=10**6, callbacks=callbacks, verbose=0)
