"""rung on spoken digits: classes, transcripts, a trigger word and a noisy dev set.

    python -m benchmarks.speech [PART ...] [--keep FOLDER]

The Free Spoken Digit Dataset's takes 0 to 4 are the test set, unless a speaker is left out. A time
is that of the whole command in a fresh process. The scores come from what ``predict`` gives and the
clips' own names, and every long or noisy clip is mixed here, with none of rung's code.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import soxr

import rung
from benchmarks import commands, floors
from benchmarks.floors import Bench, Figure

RATE, TEST_TAKES = 8000, range(5)
WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
TRIGGER, MAX_FALSE_ALARMS, IN_TIME = 7, 10, (-0.5, 1.0)
UNSEEN_NOISE = ("chainsaw", "fire", "sea")
"""No recording of these kinds is given to rung."""


def _clips(bench: Bench) -> pd.DataFrame:
    paths = sorted((bench.unpacked("fsdd.zip") / "recordings").iterdir())
    clips = pd.DataFrame([p.stem.split("_") for p in paths], columns=["label", "speaker", "take"])
    clips = clips.astype({"label": int, "take": int}).assign(path=paths)
    return clips.assign(test=clips["take"].isin(TEST_TAKES))


def _samples(path: Path) -> np.ndarray:
    samples, rate = soundfile.read(path, always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, RATE)


def _noise(bench: Bench, unseen: bool) -> list[Path]:
    paths = sorted(bench.unpacked("background-noise.zip").glob("*-*"))
    return [path for path in paths if path.name.startswith(UNSEEN_NOISE) == unseen]


def _folder(path: Path, files: Iterable[Path]) -> Path:
    path.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(file, path / file.name)
    return path


def _table(bench: Bench, name: str, clips: pd.DataFrame) -> Path:
    clips[["path", "label", "speaker"]].to_csv(path := bench.folder / f"{name}.csv", index=False)
    return path


def _written(path: Path, samples: np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.9 * samples / np.abs(samples).max(), RATE)
    return path


def _accuracy(run: rung.Run, clips: pd.DataFrame) -> float:
    found = run.predict(list(clips["path"]))["prediction"].astype(int)
    return float(np.mean(found.to_numpy() == clips["label"].to_numpy()))


def _rms(samples: np.ndarray) -> float:
    return float(np.sqrt(np.mean(samples**2)))


def _stretch(noise: Sequence[np.ndarray], length: int, rng: np.random.Generator) -> np.ndarray:
    """Of unit power."""
    clip = noise[rng.integers(len(noise))]
    piece = np.resize(np.roll(clip, rng.integers(len(clip))), length)
    return piece / _rms(piece)


def digits(bench: Bench) -> Iterator[Figure]:
    clips = _clips(bench)
    known, test = clips[~clips["test"]], clips[clips["test"]]
    tables = _table(bench, "known", known), "--test", _table(bench, "test", test)
    run, seconds = bench.train("digits", *tables)
    yield Figure("FSDD, takes 0 to 4: accuracy", _accuracy(run, test), seconds, 0.975)


def speakers(bench: Bench) -> Iterator[Figure]:
    clips, each = _clips(bench), []
    for name, own in clips.groupby("speaker"):
        others = _table(bench, "others", clips.drop(own.index))
        run, seconds = bench.train(f"no-{name}", others, "--test", _table(bench, "own", own))
        each.append((accuracy := _accuracy(run, own), seconds))
        yield Figure(f"  {name} left out", accuracy, seconds)
    yield Figure("FSDD, mean over speakers left out", *np.mean(each, axis=0), 0.80)


def _strings(folder: Path, clips: pd.DataFrame, seed: int) -> Path:
    """Four rounds use every clip. A string has one speaker, and pauses of 0 to 0.2 s."""
    rng, rows = np.random.default_rng(seed), []
    for _, own in [*clips.groupby(["speaker", "take"])] * 4:
        own, first = own.iloc[rng.permutation(len(own))], 0
        while (left := len(own) - first) >= 2:
            some = own.iloc[first : first + min(rng.integers(2, 7), left)]
            # With no repeats within a take, a doubled digit would never be heard.
            some = some.iloc[[0, 0, *range(2, len(some))]] if rng.random() < 0.25 else some
            parts = [np.pad(_samples(p), (0, rng.integers(RATE // 5))) for p in some["path"]]
            path = _written(folder / f"{len(rows)}.wav", np.concatenate(parts))
            take = f"{own['speaker'].iloc[0]} {own['take'].iloc[0]}"
            rows.append((path, " ".join(WORDS[digit] for digit in some["label"]), take))
            first += len(some)
    pd.DataFrame(rows, columns=["path", "transcript", "take"]).to_csv(
        table := folder / "strings.csv", index=False
    )
    return table


def strings(bench: Bench) -> Iterator[Figure]:
    import jiwer

    clips = _clips(bench)
    known = _strings(bench.folder / "known-strings", clips[~clips["test"]], seed=0)
    test = _strings(bench.folder / "test-strings", clips[clips["test"]], seed=1)
    for tokens in ("words", "characters"):
        options = "--test", test, "--group", "take", "--set", f"tokens={tokens}"
        run, seconds = bench.train(f"strings-{tokens}", known, *options)
        true, found = pd.read_csv(test)["transcript"], run.predict(test)["prediction"].fillna("")
        rate = jiwer.wer(list(true), list(found))
        yield Figure(f"Strings of digits, as {tokens}: word error rate", rate, seconds, 0.06, True)


def _an_hour(bench: Bench, clips: pd.DataFrame) -> tuple[Path, np.ndarray]:
    """Words 0.8 to 2 s apart and 5 to 25 dB over a noise that changes every 20 s."""
    rng, noise = np.random.default_rng(0), [_samples(path) for path in _noise(bench, True)]
    sound = np.concatenate([_stretch(noise, 20 * RATE, rng) for _ in range(180)])
    words, start, ends = [_samples(path) for path in clips["path"]], RATE, []
    for row in np.concatenate([rng.permutation(len(words)) for _ in range(20)]):
        if (end := start + len(word := words[row])) > len(sound) - RATE:
            break
        sound[start:end] += word / _rms(word) * 10 ** (rng.uniform(5, 25) / 20)
        ends += [end / RATE] * int(clips["label"].iloc[row] == TRIGGER)
        start = end + round(RATE * rng.uniform(0.8, 2))
    return _written(bench.folder / "hour.wav", sound), np.array(ends)


def _curve(run: rung.Run, hour: Path, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Recall and false alarms, as the threshold falls to the run's own."""
    found = run.predict([hour]).iloc[0]
    times = np.take(found["times"], np.argsort(found["scores"])[::-1])
    apart = np.subtract.outer(times, ends)
    near = (apart >= IN_TIME[0]) & (apart <= IN_TIME[1])
    hits = np.append(0, np.logical_or.accumulate(near).sum(axis=1))
    return hits / len(ends), np.arange(len(hits)) - hits


def trigger(bench: Bench) -> Iterator[Figure]:
    clips, home = _clips(bench), bench.folder / "seven"
    known = clips[~clips["test"]]
    _folder(home / "positive", known.loc[known["label"] == TRIGGER, "path"])
    _folder(home / "negative", known.loc[known["label"] != TRIGGER, "path"])
    _folder(home / "background", _noise(bench, False))
    run, seconds = bench.train("trigger", home)
    hour, ends = _an_hour(bench, clips[clips["test"]])
    recall, false = _curve(run, hour, ends)
    yield Figure(f"Trigger, {len(ends)} times in an hour: recall", recall[-1], seconds)
    yield Figure("  false alarms", false[-1], seconds)
    for most, floor in ((MAX_FALSE_ALARMS, 0.9), (1, None)):
        yield Figure(f"  recall at {most} false alarm(s)", recall[false <= most][-1], 0, floor)


def _noisy(bench: Bench, name: str, clips: pd.DataFrame) -> pd.DataFrame:
    """At a signal-to-noise ratio of 0 to 10 dB."""
    rng, noise = np.random.default_rng(0), [_samples(path) for path in _noise(bench, True)]

    def mixed(path: Path) -> Path:
        word = _samples(path)
        word = word / _rms(word) * 10 ** (rng.uniform(0, 10) / 20) + _stretch(noise, len(word), rng)
        return _written(bench.folder / name / f"{path.stem}.wav", word)

    return clips.assign(path=clips["path"].map(mixed))


def mismatch(bench: Bench) -> Iterator[Figure]:
    clips, out = _clips(bench), bench.folder / "clean-improved"
    dev = _noisy(bench, "street", clips[clips["take"].between(5, 9)])
    test = _noisy(bench, "street", clips[clips["test"]])
    sets = "--dev", _table(bench, "noisy-dev", dev), "--test", _table(bench, "noisy-test", test)
    run, seconds = bench.train("clean", _table(bench, "clean", clips[clips["take"] > 9]), *sets)
    named = run.findings[0].kind == "mismatch"
    yield Figure("Clean training, noisy dev: the first finding is mismatch", named, seconds, 1)
    yield Figure("  error on the test takes", clean := 1 - _accuracy(run, clips[clips["test"]]), 0)
    yield Figure("  error on them in noise", before := 1 - _accuracy(run, test), 0)
    shutil.rmtree(out, ignore_errors=True)
    noise = _folder(bench.folder / "noise", _noise(bench, False))
    finished = commands.rung(
        "improve", run.path, "--noise-clips", noise, "--rounds", 1, "--out", out
    )
    after = 1 - _accuracy(better := rung.load(out), test)
    yield Figure("  the same after improve, with other noise", after, finished.seconds)
    yield Figure("  share of the gap that is closed", (before - after) / (before - clean), 0, 0.5)
    warned = any(one.subject == "noise" for one in better.findings)
    yield Figure("  a warning of too few noise clips", warned, 0, 1)


if __name__ == "__main__":
    floors.main(__doc__, "audio", (digits, speakers, strings, trigger, mismatch))
