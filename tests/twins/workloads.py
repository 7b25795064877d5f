"""A PyTorch twin of each bundled workload.

The twins share nothing with the catalog, so that a mistake in a description shows as a
disagreement. `make_twin` takes the same names and settings as `trainbench run`.
"""

from functools import partial

from torch import nn, optim

from tests.twins import language, networks
from tests.twins.objectives import AutoencoderTwin, GanTwin, TokenTwin, Twin, UnitRangeTwin

ADAM = partial(optim.Adam, lr=0.001)
SLOW_ADAM = partial(optim.Adam, lr=0.0001)
SGD = partial(optim.SGD, lr=0.01)
MOMENTUM = partial(optim.SGD, lr=0.01, momentum=0.9)
RMSPROP = partial(optim.RMSprop, lr=0.1, alpha=0.9, momentum=0.9, eps=1.0)
MNIST = {"sample": (1, 28, 28), "batch": 64}


def fnn():
    return Twin(networks.perceptron([1000, 512, 10]), sample=(1000,), batch=128, optimizer=SGD)


def cnn_mnist():
    return Twin(networks.small_cnn([1, 16, 32], 1, [1568, 128, 10]), optimizer=ADAM, **MNIST)


def cnn_cifar():
    network = networks.small_cnn([3, 16, 32], 1, [2048, 100, 10])
    return Twin(network, sample=(3, 32, 32), batch=64, optimizer=SGD)


def cnn_scratch():
    network = networks.small_cnn([3, 8, 16, 32], 0, [128, 10])
    return Twin(network, sample=(3, 32, 32), batch=1, optimizer=SGD)


def cnn_224(classes=3):
    network = networks.small_cnn([3, 16, 32, 64], 0, [43264, 64, classes])
    return UnitRangeTwin(network, sample=(3, 224, 224), batch=32, optimizer=ADAM, classes=classes)


def row_reader(cell):
    return Twin(networks.RowReader(cell), optimizer=ADAM, **MNIST)


def gan():
    generator = networks.perceptron([64, 256, 256, 784]).append(nn.Tanh())
    discriminator = networks.perceptron([784, 256, 256, 1], partial(nn.LeakyReLU, 0.2))
    discriminator.append(nn.Sigmoid())
    return GanTwin(generator, discriminator, optimizer=partial(optim.Adam, lr=0.0002), **MNIST)


def autoencoder():
    encoder, decoder = networks.perceptron([784, 256, 32]), networks.perceptron([32, 256, 784])
    network = nn.Sequential(nn.Flatten(), encoder, decoder, nn.Tanh())
    return AutoencoderTwin(network, optimizer=ADAM, **MNIST)


def transformer(dropout=0.1):
    network = networks.Translator(dropout)
    return TokenTwin(network, sample=(64, 64), batch=32, optimizer=SLOW_ADAM, classes=32768)


def transformer_small():
    network, adam = networks.SmallLanguageModel(), partial(optim.Adam, lr=0.003)
    return TokenTwin(network, sample=(32,), batch=16, optimizer=adam, classes=64)


def paradnn_fc(layers=4, nodes=32, input=2000, output=200):
    network = networks.perceptron([input, *[nodes] * layers, output])
    return Twin(network, sample=(input,), batch=64, optimizer=RMSPROP, classes=output)


def paradnn_cnn(block="residual", blocks=1, filters=16, image=200, classes=500):
    network = networks.paradnn_resnet(block == "bottleneck", blocks, filters, image, classes)
    return Twin(network, sample=(3, image, image), batch=64, optimizer=RMSPROP, classes=classes)


def paradnn_rnn(cell="basic", layers=1, embed=100, length=10, vocabulary=1024):
    network = networks.RecurrentLanguageModel(cell, layers, embed, vocabulary)
    return TokenTwin(network, sample=(length,), batch=64, optimizer=RMSPROP, classes=vocabulary)


def reference(name, optimizer, batch=32, image=224, classes=1000, **options):
    import torchvision  # Only these twins need it.

    network = torchvision.models.get_model(name, num_classes=classes, **options)
    return Twin(
        network, sample=(3, image, image), batch=batch, optimizer=optimizer, classes=classes
    )


def resnet18(stem="imagenet", **settings):
    if stem == "imagenet":
        return reference("resnet18", ADAM, 64, **settings)
    twin = reference("resnet18", ADAM, 64, **{"image": 32, "classes": 10, **settings})
    twin.networks[0].conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    twin.networks[0].maxpool = nn.Identity()
    return twin


def resnet_scratch():
    network = resnet18("cifar").networks[0]
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.BatchNorm2d):
                setattr(parent, name, nn.Identity())
            elif isinstance(child, nn.Conv2d):
                child.bias = nn.Parameter(child.weight.new_zeros(child.out_channels))
    return Twin(network, sample=(3, 32, 32), batch=1, optimizer=SGD)


def vit_b16(image=224, **settings):
    return reference("vit_b_16", SLOW_ADAM, image=image, image_size=image, **settings)


def language_model(name, length=2048, batch=1, rate=0.0003, **sizes):
    network, adamw = language.make_network(name, **sizes), partial(language.adamw, lr=rate)
    classes = network.embedding.num_embeddings
    twin = TokenTwin(network, sample=(length,), batch=batch, optimizer=adamw, classes=classes)
    twin.clip_norm = 1
    return twin


TWINS = {
    "alexnet": partial(reference, "alexnet", MOMENTUM),
    "autoencoder": autoencoder,
    "cnn-224": cnn_224,
    "cnn-cifar": cnn_cifar,
    "cnn-mnist": cnn_mnist,
    "cnn-scratch": cnn_scratch,
    "densenet121": partial(reference, "densenet121", MOMENTUM),
    "fnn": fnn,
    "gan": gan,
    "gpt2": partial(language_model, "gpt2", length=1024, batch=4, rate=0.0006),
    "gru": partial(row_reader, "gru"),
    "llama-3.1-8b": partial(language_model, "llama-3.1-8b"),
    "llama-3.2-1b": partial(language_model, "llama-3.2-1b"),
    "llama-small": partial(language_model, "llama-small", length=256, batch=4, rate=0.0006),
    "lstm": partial(row_reader, "lstm"),
    "paradnn-cnn": paradnn_cnn,
    "paradnn-fc": paradnn_fc,
    "paradnn-rnn": paradnn_rnn,
    "qwen3-0.6b": partial(language_model, "qwen3-0.6b"),
    "resnet-scratch": resnet_scratch,
    "resnet18": resnet18,
    "resnet50": partial(reference, "resnet50", MOMENTUM),
    "rnn": partial(row_reader, "basic"),
    "smollm2-135m": partial(language_model, "smollm2-135m", batch=2, rate=0.0006),
    "transformer": transformer,
    "transformer-small": transformer_small,
    "vgg16": partial(reference, "vgg16", MOMENTUM),
    "vit-b16": vit_b16,
}


def make_twin(name, **settings):
    return TWINS[name](**settings)
