"""How the time and memory of reading and checking grow, from a usual size to ten times that.

    python -m benchmarks.growth [KIND...]

Each figure comes from a fresh process. That first checks a tiny set, so that the time leaves out
the loading of libraries. The memory is the peak of the whole process.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import soundfile
from PIL import Image

from benchmarks import commands

_LETTERS = np.array(list("abcdefghijklmnopqrstuvwxyz"))


def table(folder: Path, count: int, rng: np.random.Generator) -> Path:
    frame = pd.DataFrame(rng.normal(size=(count, 15)).round(4)).add_prefix("x")
    for levels in (3, 30, 300):
        frame[f"of{levels}"] = np.char.add("v", rng.integers(levels, size=count).astype(str))
    frame["day"] = np.datetime64("2020-01-01") + rng.integers(1500, size=count)
    frame["label"] = frame["x0"] + rng.normal(size=count) > 0
    frame.to_csv(path := folder / "table.csv", index=False)
    return path


def _photo(path: Path, rng: np.random.Generator) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    blots = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8))
    blots.resize((320, 240), Image.Resampling.BILINEAR).save(path)


def images(folder: Path, count: int, rng: np.random.Generator) -> Path:
    for number in range(count):
        _photo(folder / f"class{number % 5}/{number}.jpg", rng)
    return folder


def boxes(folder: Path, count: int, rng: np.random.Generator) -> Path:
    """Short videos in YOLO's layout, whose frames have the same names in each folder."""
    for number in range(count):
        _photo(path := folder / f"video{number // 10}/{number % 10}.jpg", rng)
        sides = rng.uniform(0.2, 0.4, (3, 4))
        np.savetxt(path.with_suffix(".txt"), np.column_stack([range(3), sides]), "%.4g")
    return folder


def texts(folder: Path, count: int, rng: np.random.Generator) -> Path:
    words = np.array(
        ["".join(one) for one in np.random.default_rng(0).choice(_LETTERS, (50_000, 6))]
    )
    for number in range(count):
        (home := folder / f"class{number % 2}").mkdir(exist_ok=True)
        (home / f"{number}.txt").write_text(" ".join(words[rng.zipf(1.2, 60) % len(words)]))
    return folder


def sound(folder: Path, count: int, rng: np.random.Generator) -> Path:
    for number in range(count):
        (home := folder / f"class{number % 5}").mkdir(exist_ok=True)
        soundfile.write(home / f"{number}.wav", rng.uniform(-0.5, 0.5, 16_000), 16_000)
    return folder


USUAL: dict[str, tuple[Any, int, dict[str, Any]]] = {
    "table": (table, 50_000, {"target": "label"}),
    "images": (images, 500, {"model": "cnn", "image_size": 64}),
    "boxes": (boxes, 500, {"channels": [16, 32, 64], "image_size": 128}),
    "texts": (texts, 2_000, {}),
    "sound": (sound, 300, {}),
}


def measure(kind: str, tiny: str, source: str) -> None:
    import rung

    rung.check(tiny, **USUAL[kind][2])
    start = time.perf_counter()
    rung.check(source, **USUAL[kind][2])
    print(time.perf_counter() - start)


def grown(kind: str, folder: Path) -> str:
    make, usual, _ = USUAL[kind]
    counts = 100, usual, 10 * usual
    tiny, *sources = (
        make(Path(tempfile.mkdtemp(dir=folder)), count, np.random.default_rng(count))
        for count in counts
    )
    line = f"{kind:<7}"
    for count, source in zip(counts[1:], sources, strict=True):
        finished = commands.python("-m", __spec__.name, "--measure", kind, tiny, source)
        seconds, megabytes = float(finished.output), finished.megabytes
        line += f" | {count:>8,}: {seconds:5.1f} s {megabytes:5.0f} MB"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(USUAL))
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.kinds) - USUAL.keys():
        parser.error(f"no kind {min(unknown)}")
    if options.measure:
        return measure(*options.measure)
    for kind in options.kinds or USUAL:
        with tempfile.TemporaryDirectory() as folder:
            print(grown(kind, Path(folder)), flush=True)
    return None


if __name__ == "__main__":
    main()
