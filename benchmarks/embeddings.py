"""Novelty and explanations of images, texts and sound, on real data.

    python -m benchmarks.embeddings [CASE...] [--explained N]

Novelty: the share of held-out inputs that are marked, and of inputs from other data sets, and the
AUC between the two, beside that of the top probability.

Explanations: the fifth of each input that its explanation marks most is deleted, and so is a random
fifth. The figure is the mean fall in the probability of the predicted class. A random region is the
marked one, rolled to another place. Runs are kept under .benchmarks.
"""

import argparse
import gzip
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import rung
from benchmarks.sources import CACHE, data_folder, fifth_rows
from rung.workflows.predict.attributions import delete_sound, delete_span

SHARE = 0.2
FASHION = Path("/usr/share/datasets/fashion-mnist")

Data = tuple[Any, list[Any], list[Any]]
"""What is trained on, held-out inputs, and inputs of other kinds."""


def members(archive: str, folder: str, *suffixes: str) -> dict[str, bytes]:
    with zipfile.ZipFile(data_folder() / archive) as files:
        names = sorted(n for n in files.namelist() if folder in n and n.endswith(suffixes))
        return {name: files.read(name) for name in names}


def photos(archive: str, folder: str = "", most: int = 1000) -> dict[str, Image.Image]:
    files = [*members(f"vision/{archive}.zip", folder, ".jpg").items()]
    return {name: Image.open(io.BytesIO(file)) for name, file in files[:: -(-len(files) // most)]}


def clips(archive: str, most: int = 1000) -> dict[str, Any]:
    files = [*members(f"audio/{archive}.zip", "", ".ogg", ".flac", ".wav", ".opus").items()]
    return {
        name: soundfile.read(io.BytesIO(file), dtype="float32")
        for name, file in files[:: -(-len(files) // most)]
    }


def by_folder(files: dict[str, Any], held_out: np.ndarray, others: list[Any]) -> Data:
    known = [(item, name.split("/")[-2]) for name, item in files.items()]
    train = [pair for pair, held in zip(known, held_out, strict=True) if not held]
    test = [item for (item, _), held in zip(known, held_out, strict=True) if held]
    return tuple(map(list, zip(*train, strict=True))), test, others


def flowers() -> Data:
    sets = [("camvid", "test/"), ("face-keypoints", "training/"), ("bccd-voc", "")]
    sets += [("sample-coco", ""), ("sample-yolo", "")]
    others = [photo for archive, folder in sets for photo in photos(archive, folder, 40).values()]
    return by_folder(photos("flower-photos"), fifth_rows(1000), others)


def fashion() -> Data:
    def read(name: str, offset: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=offset
        )

    pixels = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = read("t10k-labels-idx1-ubyte.gz", 8).astype(str)
    digits = (15 * load_digits().images[:300]).astype(np.uint8)
    others = [Image.fromarray(digit).resize((28, 28)) for digit in digits]
    return (pixels[:5000], labels[:5000]), [*map(Image.fromarray, pixels[5000:6000])], others


def banking() -> Data:
    train, test = (
        pd.read_csv(data_folder() / f"text/banking77/{n}.csv.gz") for n in ("train", "test")
    )
    files = (data_folder() / f"text/sentiment-sentences/{n}_labelled.txt" for n in ("imdb", "yelp"))
    lines = [line for file in files for line in file.read_text("utf-8").split("\n")[:200]]
    train = train.groupby("category").sample(20, random_state=0)
    held_out = test.sample(1000, random_state=0)["text"].tolist()
    return (train["text"].tolist(), train["category"].tolist()), held_out, [s[:-2] for s in lines]


def esc() -> Data:
    files, speech = clips("esc10"), [*clips("librispeech-100", 25).values()]
    others = [
        *clips("fsdd", 50).values(),
        *((samples[: 5 * rate], rate) for samples, rate in speech),
    ]
    return by_folder(files, np.array([Path(name).name[0] == "5" for name in files]), others)


def delete_region(image: Image.Image, row: pd.Series, rng: np.random.Generator | None) -> Any:
    heat = Image.fromarray(np.float32(row["heatmap"])).resize(image.size, Image.Resampling.BILINEAR)
    ranks = np.argsort(np.argsort(-np.asarray(heat), axis=None)).reshape(image.size[::-1])
    marked, pixels = ranks < SHARE * ranks.size, np.array(image)
    if rng:
        marked = np.roll(marked, rng.integers(marked.shape), (0, 1))
    pixels[marked] = pixels.mean((0, 1))
    return Image.fromarray(pixels)


def chosen(parts: list[dict[str, Any]], rng: np.random.Generator | None) -> list[dict[str, Any]]:
    order = rng.permutation(len(parts)) if rng else np.argsort([-part["effect"] for part in parts])
    return [parts[place] for place in order[: max(round(SHARE * len(parts)), 1)]]


def delete_words(text: str, row: pd.Series, rng: np.random.Generator | None) -> Any:
    for part in sorted(chosen(row["effects"], rng), key=lambda part: -part["start"]):
        text = delete_span(text, part["start"], part["end"])
    return text


def delete_sounds(clip: Any, row: pd.Series, rng: np.random.Generator | None) -> Any:
    """A fifth of the stretches, and a fifth of the bands."""
    samples, rate = clip
    for key in ("start", "low"):
        for part in chosen([part for part in row["effects"] if key in part], rng):
            samples = delete_sound(samples, rate, part)
    return samples, rate


CASES: dict[str, tuple[Callable[[], Data], Callable[..., Any], dict[str, Any]]] = {
    "flowers": (flowers, delete_region, {"image_size": 112}),
    "fashion-cnn": (fashion, delete_region, {"epochs": 5}),
    "banking": (banking, delete_words, {}),
    "banking-bag": (banking, delete_words, {"pretrained": False}),
    "esc": (esc, delete_sounds, {}),
    "esc-cnn": (esc, delete_sounds, {"model": "cnn", "epochs": 20}),
}


def measure(name: str, explained: int) -> str:
    load, delete, settings = CASES[name]
    (data, held_out, others), path = load(), CACHE / f"embeddings-{name}"
    run = (
        rung.load(path) if (path / "run.json").exists() else rung.train(data, out=path, **settings)
    )
    table, is_other = (
        run.predict(held_out + others),
        np.repeat([0, 1], [len(held_out), len(others)]),
    )
    marked = table["out_of_distribution"].groupby(is_other).mean()
    doubt = -table.filter(like="probability_").max(axis=1)
    inputs = held_out[:: len(held_out) // explained][:explained]
    rows = [row for _, row in run.predict(inputs, effects=True).iterrows()]

    def falls(rng: np.random.Generator | None) -> np.ndarray:
        after = run.predict(
            [delete(item, row, rng) for item, row in zip(inputs, rows, strict=True)]
        )
        columns = (f"probability_{row['prediction']}" for row in rows)
        return np.array([rows[n][column] - after[column][n] for n, column in enumerate(columns)])

    own, random = falls(None), np.mean([falls(np.random.default_rng(s)) for s in range(3)], axis=0)
    error = 2 * np.std(own - random, ddof=1) / len(own) ** 0.5
    return (
        f"{name:15} marked: {marked[0]:.1%} of {len(held_out)} held out, "
        f"{marked[1]:.1%} of {len(others)} others. "
        f"AUC {roc_auc_score(is_other, table['novelty']):.3f} "
        f"(top probability {roc_auc_score(is_other, doubt):.3f}). "
        f"Deleting the marked: {own.mean():.3f}, at random: {random.mean():.3f} (± {error:.3f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--explained", type=int, default=100)
    options = parser.parse_args()
    for name in options.cases or CASES:
        print(measure(name, options.explained), flush=True)


if __name__ == "__main__":
    main()
