"""Small images whose right answers are known, and a tiny encoder to transfer from."""

import json

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file

NAMES = np.array(["across", "down", "spot"])
TINY_CNN = {"channels": [8], "hidden": [16], "epochs": 8, "shift": 0}
# The places of the convolutions in torchvision's `features`.
VGG_PLACES = {
    "vgg16": [0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28],
    "vgg19": [0, 2, 5, 7, 10, 12, 14, 16, 19, 21, 23, 25, 28, 30, 32, 34],
}


def shapes(count=60, side=12, seed=0):
    """uint8 [count, side, side] with a bar across, a bar down or a spot, and their names."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 60, (count, side, side), dtype=np.uint8)
    middle = slice(side // 3, side - side // 3)
    for row, image in enumerate(images):
        image[[(middle, ...), (..., middle), (middle, middle)][row % 3]] += 180
    return images, NAMES[np.arange(count) % 3]


def class_folders(folder, count=60, side=12, seed=0):
    """The paths, in the order of `shapes`."""
    paths = []
    for row, (image, name) in enumerate(zip(*shapes(count, side, seed), strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        paths.append(folder / name / f"{row:03}.png")
        Image.fromarray(image).save(paths[-1])
    return paths


def tiny_encoder(folder, width=16):
    """A folder with a DINOv2 of two blocks and random weights, named as they are published."""
    config = {"model_type": "dinov2", "hidden_size": width, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 2, "patch_size": 4, "image_size": 16, "mlp_ratio": 2}
    sizes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 17, width),
    }
    layers = {"embeddings.patch_embeddings.projection": (width, 3, 4, 4), "layernorm": (width,)}
    for block in ("encoder.layer.0", "encoder.layer.1"):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{part}"] = (width, width)
        layers |= {f"{block}.mlp.fc1": (2 * width, width), f"{block}.mlp.fc2": (width, 2 * width)}
        layers |= {f"{block}.norm{place}": (width,) for place in (1, 2)}
        sizes |= {f"{block}.layer_scale{place}.lambda1": (width,) for place in (1, 2)}
    for name, shape in layers.items():
        sizes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    generator = torch.Generator().manual_seed(0)
    weights = {name: 0.3 * torch.randn(shape, generator=generator) for name, shape in sizes.items()}
    weights["embeddings.position_embeddings"] *= 10
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(weights, folder / "model.safetensors")
    return str(folder)


def small_module(inputs=144, outputs=3):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = torch.nn.Linear(inputs, 16), torch.nn.ReLU(), torch.nn.Linear(16, outputs)
    return torch.nn.Sequential(torch.nn.Flatten(), *layers)


def noise(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def narrow_vgg(model="vgg16"):
    weights = {"classifier.0.weight": torch.zeros(2, 2)}
    for place in VGG_PLACES[model]:
        weights[f"features.{place}.weight"] = noise(8, 8 if place else 3, 3, 3, seed=place) - 0.48
        weights[f"features.{place}.bias"] = noise(8, seed=place) / 10
    return weights
