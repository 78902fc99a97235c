"""The public data of the GPU benchmarks, as sources and settings for ``rung.train``."""

import gzip
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.sources import data_folder

Case = tuple[Any, dict[str, Any]]


def lines(name: str) -> list[str]:
    text = gzip.decompress((data_folder() / "text" / name).read_bytes())
    return text.decode(errors="replace").rstrip("\n").split("\n")


def unpacked(folder: Path, archive: str) -> Path:
    if not (home := folder / Path(archive).stem).exists():
        shutil.unpack_archive(data_folder() / archive, home)
    (own,) = home.iterdir()
    return own


def multi30k() -> Case:
    train, dev, test = (
        str(data_folder() / f"text/multi30k/{n}.de.gz")
        for n in ("train", "val", "test_2016_flickr")
    )
    return train, {"target": "train.en.gz", "dev": dev, "test": test}


def reviews() -> Case:
    sides = ((lines(f"rt-polarity/rt-polarity.{side}.gz"), side) for side in ("pos", "neg"))
    frame = pd.concat(pd.DataFrame({"text": texts, "label": side}) for texts, side in sides)
    return frame.reset_index(drop=True), {"target": "label"}


def small_images(count: int = 60_000) -> tuple[np.ndarray, np.ndarray]:
    """Noise of Fashion-MNIST's size, in which the class is the row that is brighter."""
    rng = np.random.default_rng(0)
    images, labels = (
        rng.integers(200, size=(count, 28, 28), dtype=np.uint8),
        rng.integers(10, size=count),
    )
    images[np.arange(count), 4 + 2 * labels] += 50
    return images, labels


def spoken_digits(folder: Path) -> pd.DataFrame:
    paths = sorted((unpacked(folder, "audio/fsdd.zip") / "recordings").iterdir())
    return pd.DataFrame({"path": map(str, paths), "label": [path.name[0] for path in paths]})


def image_encoder(folder: Path) -> str:
    """DINOv2-small with random weights."""
    from transformers import Dinov2Config, Dinov2Model

    if not (home := folder / "dinov2").exists():
        config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
        Dinov2Model(config).save_pretrained(home)
    return str(home)


def text_encoder(folder: Path) -> str:
    """A BERT of all-MiniLM-L6-v2's size with random weights, and a vocabulary of the reviews."""
    from tokenizers.implementations import BertWordPieceTokenizer
    from transformers import BertConfig, BertModel

    if not (home := folder / "encoder").exists():
        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
        BertModel(BertConfig(**sizes)).save_pretrained(home)
        tokenizer = BertWordPieceTokenizer()
        tokenizer.train_from_iterator(reviews()[0]["text"], show_progress=False)
        tokenizer.save(str(home / "tokenizer.json"))
    return str(home)
