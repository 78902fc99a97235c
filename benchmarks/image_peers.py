"""The peers on Fashion-MNIST: one small net in a plain PyTorch loop, and in Keras.

The net has three convolutions (24, 48 and 64 channels), each pooled before its batch norm. Both
train it on all 60,000 images from memory, with AdamW, one cycle and batches of 128.
"""

import gzip
import math
import os
from functools import partial
from pathlib import Path

import numpy as np

CHANNELS, HIDDEN, BATCH, RATE, DECAY = (24, 48, 64), 128, 128, 5e-3, 0.05


def read(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images [n, 28, 28] and their classes, of the part ``train`` or ``t10k``."""
    images, labels = (
        np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (
            (f"{part}-images-idx3-ubyte.gz", 16),
            (f"{part}-labels-idx1-ubyte.gz", 8),
        )
    )
    return images.reshape(-1, 28, 28), labels.astype(np.int64)


def _standardised(folder: Path) -> list[tuple[np.ndarray, np.ndarray]]:
    parts = [read(folder, part) for part in ("train", "t10k")]
    mean, std = (np.float32(f(parts[0][0][:2000])) for f in (np.mean, np.std))
    return [((images[..., None] - mean) / std, labels) for images, labels in parts]


def plain(folder: Path, epochs: int, bfloat16: bool = False) -> float:
    import torch
    from torch import nn

    torch.manual_seed(0)
    (images, labels), (test_images, test_labels) = (
        (torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(y))
        for x, y in _standardised(folder)
    )
    layers: list[nn.Module] = []
    for inputs, outputs in zip((1, *CHANNELS), CHANNELS, strict=False):
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.MaxPool2d(2, ceil_mode=True), nn.BatchNorm2d(outputs), nn.ReLU()]
    head = nn.Linear(CHANNELS[-1] * 16, HIDDEN), nn.BatchNorm1d(HIDDEN), nn.ReLU()
    network = nn.Sequential(*layers, nn.Flatten(), *head, nn.Linear(HIDDEN, 10))
    network.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), RATE, weight_decay=DECAY, fused=True)
    steps = epochs * math.ceil(len(images) / BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, steps)
    for _ in range(epochs):
        for rows in torch.randperm(len(images)).split(BATCH):
            with torch.autocast("cpu", enabled=bfloat16):
                loss = nn.functional.cross_entropy(network(images[rows]), labels[rows])
            loss.backward()
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
    with torch.no_grad():
        outputs = torch.cat([network.eval()(some) for some in test_images.split(256)])
    return (outputs.argmax(1) == test_labels).double().mean().item()


def in_keras(folder: Path, epochs: int, backend: str) -> float:
    """Batch norm forgets as quickly as PyTorch's does.

    Each call takes one step: with several, JAX's convolutions are far slower on a CPU.
    """
    os.environ["KERAS_BACKEND"] = backend
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    (images, labels), test = _standardised(folder)
    norm = partial(layers.BatchNormalization, momentum=0.9, epsilon=1e-5)
    model = keras.Sequential([keras.Input((28, 28, 1))])
    for width in CHANNELS:
        model.add(layers.Conv2D(width, 3, padding="same", use_bias=False))
        for layer in (layers.MaxPool2D(padding="same"), norm(), layers.ReLU()):
            model.add(layer)
    for layer in (layers.Flatten(), layers.Dense(HIDDEN), norm(), layers.ReLU(), layers.Dense(10)):
        model.add(layer)
    steps = epochs * math.ceil(len(images) / BATCH)
    rise = round(0.3 * steps)
    rate = keras.optimizers.schedules.CosineDecay(
        RATE / 25, steps - rise, warmup_target=RATE, warmup_steps=rise
    )
    model.compile(
        keras.optimizers.AdamW(rate, weight_decay=DECAY),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=backend == "jax",
    )
    model.fit(images, labels, BATCH, epochs, verbose=0)
    return float(np.mean(model.predict(test[0], 250, verbose=0).argmax(1) == test[1]))


PEERS = {
    "plain": plain,
    "plain-bfloat16": partial(plain, bfloat16=True),
    "keras-jax": partial(in_keras, backend="jax"),
    "keras-torch": partial(in_keras, backend="torch"),
}
