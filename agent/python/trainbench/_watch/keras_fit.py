"""Times one call of `model.fit`."""

from __future__ import annotations

import math
from time import perf_counter
from typing import TYPE_CHECKING, Any

from trainbench._rank import frameworks
from trainbench._rank.events import Failure
from trainbench._watch.keras_batches import Batches, Seen, indexed_epoch, stated_epoch

if TYPE_CHECKING:
    from trainbench._watch.script import Script


class Growth:
    """Keras gives the mean since the epoch began. This is by how much the sum grew in a step. It
    reads the device only when the timer asks, after a window."""

    def __init__(self, now: tuple[Any, int], before: tuple[Any, int]) -> None:
        self._now = now
        self._before = before

    def __float__(self) -> float:
        return float(self._now[0]) * self._now[1] - float(self._before[0]) * self._before[1]


class Fit:
    """The methods are those of a callback. But a real one would make Keras wait for the loss at
    every step, or else be called late, in another thread."""

    def __init__(
        self, script: Script, model: Any, given: dict[str, Any], batches: Batches, option: str
    ) -> None:
        self.in_epoch = False
        # This is what `trainbench.keras_callback` was told.
        self.stated_batch = 0
        self._script = script
        self._model = model
        self._given = given
        self._batches = batches
        self._per_update = int(option) if option.isdigit() else 0
        optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        self._accumulation = getattr(optimizer, "gradient_accumulation_steps", None) or 1
        # The next update has this so far.
        self._pending = self._epoch = Seen()
        self._rows = 0
        self._sizes: set[float] = set()
        self._is_first = True
        self._trusts_shapes = not self._per_update
        self._has_tokens = self._has_means = False
        self._means: dict[str, tuple[Any, int]] = {}
        self._loss: Any = None
        self._ended_at = 0.0
        self._epoch_batches: int | None = None

    def begin(self, epoch_batches: int | None) -> None:
        self._script.take_control()
        self._script.accumulation = self._accumulation
        self._script.find_epoch = self._find_epoch
        self._epoch_batches = epoch_batches
        # A step of the user's own may return the loss of its batch instead.
        is_stock = type(self._model).train_step.__module__.startswith(("keras.", "tf_keras."))
        self._has_means = is_stock or bool(self.stated_batch)

    def close(self) -> None:
        if vars(self._model).get("train_function") is self._batches:
            vars(self._model)["train_function"] = self._batches.function

    def on_epoch_begin(self) -> None:
        self.in_epoch = True
        self._epoch, self._rows, self._means = Seen(), 0, {}
        self._batches.take()
        self._script.begin_pass()
        self._expect()
        self._script.timer.resume()
        self._ended_at = perf_counter()

    def _expect(self) -> None:
        given = self._given
        data: Any = given.get("x")
        if hasattr(data, "num_workers"):
            workers = data.num_workers
            store = workers * (data.prefetch_factor or 0)
        else:
            workers = given.get("workers") or getattr(data, "_workers", None) or 1
            queue = given.get("max_queue_size") or getattr(data, "_max_queue_size", 10)
            store = queue if workers > 1 else 0
        each = self._accumulation
        self._script.timer.expect(
            cycle=math.lcm(max(workers, 1), each) // each,
            store=-(-store // each),
            epoch_steps=(self._epoch_batches or 0) // each,
        )

    def on_train_batch_begin(self) -> None:
        batches, attributes = self._batches, vars(self._model)
        if attributes["train_function"] is not batches:  # A callback may have compiled anew.
            batches.function, attributes["train_function"] = attributes["train_function"], batches
        if batches.waited_s is not None:
            batches.waited_s = perf_counter() - self._ended_at

    def on_train_batch_end(self, logs: Any) -> None:
        script, seen = self._script, self._batches.take()
        if self._is_first:
            self._learn(seen)
        if (waited_s := self._batches.waited_s) is not None:
            script.timer.waited(0 if frameworks.busy(self._loss) else waited_s)
        self._note(logs or {}, seen.samples or seen.batches)
        self._sizes.add(seen.samples / max(seen.batches, 1))
        samples = seen.samples if self._trusts_shapes else self._by_callback(seen)
        tokens = seen.tokens if self._has_tokens else 0
        self._epoch = self._epoch.plus(seen.batches, samples, tokens)
        self._pending = pending = self._pending.plus(seen.batches, samples, tokens)
        if steps := pending.batches // self._accumulation:
            # What `steps_per_execution` has run beyond them belongs to the next update.
            done = steps * self._accumulation
            each = [total * done // pending.batches // steps for total in pending[1:]]
            self._pending = pending.plus(-done, -steps * each[0], -steps * each[1])
            if self._per_update:
                each[0] = self._per_update
            if self._pending.batches == 0:
                self._count_pending()
            script.begin_step(*each)
            script.end_step(steps)
        self._ended_at = perf_counter()

    def _by_callback(self, seen: Seen) -> int:
        if self._per_update:
            return 0
        is_last = self._epoch.batches + seen.batches >= (self._epoch_batches or math.inf)
        if is_last and seen.samples:  # It may be short.
            return round(self.stated_batch * seen.samples / max(self._sizes))
        return self.stated_batch * seen.batches

    def _find_epoch(self) -> int | None:
        # Several workers may each take a part of the data that they are given.
        is_whole = self._script.ranks == 1 or hasattr(self._given.get("x"), "batch_sampler")
        if not (self._trusts_shapes and is_whole and self._sizes):
            return None
        stated = stated_epoch(self._given)
        if stated is None and len(self._sizes) == 1:
            return indexed_epoch(self._given, int(max(self._sizes)))
        return stated

    def _count_pending(self) -> None:
        """Counts samples that make no whole step."""
        batches, samples, tokens = self._pending
        if samples or tokens:
            self._script.timer.count(samples, 0, tokens)
            self._pending = Seen(batches)

    def _learn(self, seen: Seen) -> None:
        self._is_first = False
        if seen.batches == 0:
            raise Failure(
                "unsupported",
                "this model's fit takes its batches in a way that cannot be seen; train it in a "
                "loop over trainbench.steps",
            )
        if self.stated_batch and not self._per_update:
            # It may count in another unit. If not, the shapes tell a short batch as well.
            full, rest = divmod(seen.samples, self.stated_batch)
            self._trusts_shapes = full + bool(rest) == seen.batches == self._epoch_batches or (
                (full, rest) == (seen.batches, 0)
            )
        elif self._trusts_shapes and seen.samples == 0:
            raise Failure(
                "unsupported",
                "cannot count the samples, since the model's input has no such dimension; give "
                "--count-samples N for N samples in each update",
            )
        model = self._model
        # Whole numbers that no layer looks up are features.
        kinds = (kind for layer in model._flatten_layers() for kind in type(layer).__mro__)
        self._has_tokens = any("Embedding" in kind.__name__ for kind in kinds)
        # PyTorch and the catalog do not count the statistics of batch norm either.
        weights = (it for it in model.weights if "moving_" not in it.name)
        self._script.param_count = sum(math.prod(weight.shape) for weight in weights)

    def _note(self, logs: Any, rows: int) -> None:
        self._rows += rows
        self._loss = logs.get("loss")
        for name in ("loss", "accuracy") if self._has_means else ():
            if name in logs:
                before, now = self._means.get(name, (0, 0)), (logs[name], self._rows)
                self._means[name] = now
                self._script.timer.note(name, Growth(now, before), 1, rows)

    def end_epoch(self) -> None:
        if not self.in_epoch:
            return
        self.in_epoch = False
        script, epoch = self._script, self._epoch
        self._epoch_batches = epoch.batches
        by_option = self._per_update * epoch.batches // self._accumulation
        script.epoch_samples = by_option or epoch.samples or script.epoch_samples
        if script.timer.wanted_epochs:  # An update may span two epochs.
            self._count_pending()
        script.end_pass()

    def on_epoch_end(self, logs: Any) -> None:
        self.end_epoch()
        logs = logs or {}
        self._script.log(None, None, logs.get("val_loss"), logs.get("val_accuracy"))
