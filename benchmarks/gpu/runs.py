"""Whole default runs: how busy the GPU is while they train, and the time to a good translator.

Busy is NVML's share of the time in which a kernel runs, from a job's first step to its last.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import torch
from sacrebleu import corpus_bleu

import rung
from benchmarks import commands
from benchmarks.floors import Figure, tested
from benchmarks.gpu import data
from benchmarks.sources import data_folder

BUSY_FLOOR, BLEU, BLEU_SECONDS = 0.6, 40, 60
_SCRATCH = {"pretrained": False}
_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _transcripts(folder: Path) -> data.Case:
    clips = data.spoken_digits(folder)
    clips["label"] = [_WORDS[int(digit)] for digit in clips["label"]]
    return clips, {"task": "transcribe", "target": "label"}


def _trigger(folder: Path) -> data.Case:
    noise = sorted(data.unpacked(folder, "audio/background-noise.zip").glob("*-*"))
    backgrounds = pd.DataFrame({"path": map(str, noise), "label": "background"})
    clips = pd.concat([data.spoken_digits(folder), backgrounds], ignore_index=True)
    return clips, {"task": "trigger", "target": "label", "positive": "7"}


def _reviews(**settings: object) -> data.Case:
    source, given = data.reviews()
    return source, given | settings


def _vision(archive: str, **settings: object) -> Callable[[Path], data.Case]:
    return lambda folder: (data.unpacked(folder, f"vision/{archive}.zip"), _SCRATCH | settings)


CASES: dict[str, Callable[[Path], data.Case]] = {
    "image": _vision("flower-photos"),
    "image-encoder": lambda folder: _vision("flower-photos", pretrained=data.image_encoder(folder))(
        folder
    ),
    "detect": _vision("bccd-voc"),
    "segment": _vision("camvid", ignore=11),
    "keypoints": _vision("face-keypoints", group_pattern="(.*)_"),
    "faces": _vision("orl-faces", task="faces"),
    "text": lambda _: _reviews(),
    "text-encoder": lambda folder: _reviews(model=data.text_encoder(folder)),
    "tag": lambda _: (data_folder() / "text/uner-english-ewt/en_ewt-ud-train.iob2.gz", {}),
    "language-model": lambda _: (data_folder() / "text/tinyshakespeare.txt.gz", {}),
    "translate": lambda _: data.multi30k(),
    "audio": lambda folder: (data.spoken_digits(folder), {"target": "label"}),
    "transcribe": _transcripts,
    "trigger": _trigger,
    "generative": lambda _: (data.small_images(20_000), {"task": "generative"}),
}


class BusyMeter(logging.Handler):
    """Samples the GPU while a job's progress bar is open."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self.device, self.training, self.done = device, False, threading.Event()
        self.samples: list[int] = []

    def emit(self, record: logging.LogRecord) -> None:
        label, done, total = getattr(record, "bar", ("", 0, 0))
        if label.startswith("job:"):
            self.training = done < total
        elif "eagerly" in record.getMessage():
            print(record.getMessage())

    def sample(self) -> None:
        while not self.done.wait(0.05):
            if self.training:
                self.samples.append(
                    0 if self.device == "cpu" else torch.cuda.utilization(self.device)
                )


def busy(folder: Path, device: str, small: bool, only: Sequence[str] | None) -> Iterator[Figure]:
    logger = logging.getLogger("rung")
    logger.setLevel(logging.DEBUG)
    for name, case in CASES.items():
        if only and name not in only:
            continue
        source, settings = case(folder)
        logger.addHandler(meter := BusyMeter(device))
        threading.Thread(target=meter.sample, daemon=True).start()
        short = {"epochs": 0.05} if small else {}
        run = rung.train(source, out=folder / f"run-{name}", device=device, **settings | short)
        meter.done.set()
        logger.removeHandler(meter)
        last = run.ladder[-1]
        about = (
            f"{name} ({last.rung} error {last.error:.4g}, trains {len(meter.samples) / 20:.0f} s)"
        )
        share = float(np.mean(meter.samples or 0)) / 100
        yield Figure(f"{about}, busy", share, run.summary.seconds, BUSY_FLOOR)


def translation(folder: Path, device: str) -> Iterator[Figure]:
    """The default command in a fresh process, scored by sacreBLEU."""
    source, settings = data.multi30k()
    flags = [part for key, value in settings.items() for part in (f"--{key}", value)]
    began = perf_counter()
    commands.rung("train", source, *flags, "--device", device, "--out", folder / "multi30k")
    seconds = perf_counter() - began
    found = list(tested(rung.load(folder / "multi30k"))["prediction"])
    references = [data.lines("multi30k/test_2016_flickr.en.gz")]
    for name, lowercase in (("cased", False), ("lower-cased", True)):
        bleu = corpus_bleu(found, references, lowercase=lowercase).score
        yield Figure(f"multi30k German to English, {name} BLEU", bleu, seconds, BLEU)
    yield Figure("multi30k, seconds of the whole command", seconds, seconds, BLEU_SECONDS, True)
