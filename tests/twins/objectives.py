"""Ordinary PyTorch training steps around the twins' networks."""

import torch
from torch import nn
from torch.nn import functional


class Twin:
    """A classifier. A batch is (inputs, targets), or (source, inputs, targets) in translation."""

    def __init__(self, *networks, sample, batch, optimizer, classes=10):
        self.networks = nn.ModuleList(networks)
        self.sample = sample
        self.batch = batch
        self.classes = classes
        # Takes a network's parameters, and further options of torch.optim.
        self.optimizer = optimizer
        # One for each network, in the order in which a step updates them.
        self.phases = [(networks[0], self.loss)]

    # Unless it is 0, gradients are clipped to this norm.
    clip_norm = 0

    def loss(self, *batch):
        return functional.cross_entropy(self.networks[0](*batch[:-1]), batch[-1])

    def optimizers(self, **options):
        return [self.optimizer(network.parameters(), **options) for network, _ in self.phases]

    def step(self, batch, optimizers):
        """Returns the loss of each phase."""
        losses = []
        for (network, compute), optimizer in zip(self.phases, optimizers, strict=True):
            optimizer.zero_grad()
            loss = compute(*batch)
            loss.backward()
            if self.clip_norm:
                nn.utils.clip_grad_norm_(network.parameters(), self.clip_norm)
            optimizer.step()
            losses.append(loss.detach())
        return losses

    def random_samples(self, count):
        """The tensors of a batch of `count`, with images as bytes in [height, width, channels]."""
        labels = torch.randint(self.classes, (count,))
        if len(self.sample) == 1:
            return torch.randn(count, *self.sample), labels
        channels, *size = self.sample
        return torch.randint(256, (count, *size, channels), dtype=torch.uint8), labels

    # Images are (byte / 255 - mean) / deviation.
    mean = deviation = 0.5

    def normalised(self, images):
        return (images.permute(0, 3, 1, 2) / 255 - self.mean) / self.deviation


class UnitRangeTwin(Twin):
    mean, deviation = 0.0, 1.0


class AutoencoderTwin(Twin):
    def loss(self, images, _labels):
        return functional.mse_loss(self.networks[0](images), images.flatten(1))


class TokenTwin(Twin):
    def loss(self, *batch):
        logits = self.networks[0](*batch[:-1])
        return functional.cross_entropy(logits.flatten(0, 1), batch[-1].flatten())

    def random_samples(self, count):
        *source, steps = self.sample
        tokens = torch.randint(self.classes, (count, steps + 1))
        sources = [torch.randint(self.classes, (count, length)) for length in source]
        return *sources, tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


class GanTwin(Twin):
    def __init__(self, generator, discriminator, **settings):
        super().__init__(generator, discriminator, **settings)
        self.phases = [(discriminator, self.discriminator_loss), (generator, self.generator_loss)]

    def noise(self, real):
        return torch.randn(len(real), 64, device=real.device)

    def verdict(self, images, real):
        scores = self.networks[1](images)
        return functional.binary_cross_entropy(scores, torch.full_like(scores, real))

    def discriminator_loss(self, images, _labels):
        fakes = self.networks[0](self.noise(images)).detach()
        return self.verdict(images.flatten(1), 1.0) + self.verdict(fakes, 0.0)

    def generator_loss(self, images, _labels):
        return self.verdict(self.networks[0](self.noise(images)), 1.0)
