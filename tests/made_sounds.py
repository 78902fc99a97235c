"""Whistled words, which a tiny network tells apart in seconds."""

import numpy as np
import pandas as pd
import soundfile

RATE = 8000
PITCHES = {"up": (500, 2000), "down": (2000, 500), "high": (2600, 2600)}
TINY = {"hidden": [24], "channels": [4, 8], "mels": 16}
STILL = dict.fromkeys(
    ("speed", "time_mask", "frequency_mask", "equalizer", "noise_share", "time_shift"), 0
)


def word(name, rng, rate=RATE):
    pitches = np.linspace(*PITCHES[name], round(rate * rng.uniform(0.25, 0.35)))
    wave = np.sin(2 * np.pi * np.cumsum(pitches * rng.uniform(0.93, 1.07)) / rate)
    return rng.uniform(0.2, 0.6) * wave * np.hanning(len(wave)) ** 0.3


def hum(rng, seconds=2.0):
    """Noise of unit power, over a few tones that wander as the words do."""
    steps = rng.normal(size=(3, round(seconds * RATE)))
    pitches = rng.uniform(400, 3000, (3, 1)) + 6 * steps.cumsum(axis=1)
    wave = np.sin(2 * np.pi * pitches.cumsum(axis=1) / RATE).sum(axis=0) / 3 + steps[0]
    return wave / wave.std()


def recorded(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def class_folders(folder, each=20, seed=0, snr=None):
    rng, paths = np.random.default_rng(seed), []
    for name in sorted(PITCHES):
        for take in range(each):
            wave = word(name, rng)
            if snr is not None:
                wave = (wave + wave.std() * 10 ** (-snr / 20) * hum(rng)[: len(wave)]) / 8
            paths.append(recorded(folder / name / f"{take:02}.wav", wave))
    return paths


def noise_folder(folder, count=8, seed=9):
    rng = np.random.default_rng(seed)
    return [recorded(folder / f"{take}.wav", 0.1 * hum(rng)) for take in range(count)]


def sentences(folder, count=60):
    rng, rows = np.random.default_rng(0), []
    for take in range(count):
        names = rng.choice(list(PITCHES), rng.integers(1, 4))
        wave = np.concatenate([np.pad(word(name, rng), (0, 600)) for name in names])
        rows.append((str(recorded(folder / "clips" / f"{take}.wav", wave)), " ".join(names)))
    return pd.DataFrame(rows, columns=["path", "transcript"])


def trigger_folders(folder, each=40):
    rng, paths = np.random.default_rng(0), noise_folder(folder / "background")
    for take in range(each):
        other = ("down", "high")[take % 2]
        paths.append(recorded(folder / "positive" / f"{take:02}.wav", word("up", rng)))
        paths.append(recorded(folder / "negative" / f"{take:02}.wav", word(other, rng)))
    return sorted(paths)
