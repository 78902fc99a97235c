"""rung on sounds, spoken digits and read speech: classes, transcripts, a trigger word and noise.

    python -m benchmarks.speech [PART ...] [--keep FOLDER]

The Free Spoken Digit Dataset's takes 0 to 4 are the test set, unless a speaker is left out. A time
is that of the whole command in a fresh process. The scores come from what ``predict`` gives and the
clips' own names, and every long or noisy clip is mixed here, with none of rung's code.
"""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from time import perf_counter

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
FROM_SCRATCH = ("--set", "pretrained=false")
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
    run, seconds = bench.train("digits", *tables, *FROM_SCRATCH)
    yield Figure("FSDD from scratch, takes 0 to 4", _accuracy(run, test), seconds, 0.975)


def speakers(bench: Bench) -> Iterator[Figure]:
    clips, each = _clips(bench), []
    for name, own in clips.groupby("speaker"):
        others = _table(bench, "others", clips.drop(own.index))
        run, seconds = bench.train(f"no-{name}", others, "--test", _table(bench, "own", own))
        each.append((accuracy := _accuracy(run, own), seconds))
        yield Figure(f"  {name} left out", accuracy, seconds)
    yield Figure("FSDD, mean over speakers left out", *np.mean(each, axis=0), 0.952)


def esc10(bench: Bench) -> Iterator[Figure]:
    """Each of the five folds is the test set once. The first run fills the cache of features."""
    home, each = bench.unpacked("esc10.zip"), []
    clips = pd.read_csv(home / "clips.csv")
    clips["path"] = [home / name for name in clips["file"]]
    for fold, own in clips.groupby("fold"):
        known, test = bench.folder / "known-folds.csv", bench.folder / "own-fold.csv"
        for table, rows in ((known, clips.drop(own.index)), (test, own)):
            rows[["path", "label", "source_clip"]].to_csv(table, index=False)
        run, seconds = bench.train(f"esc10-{fold}", known, "--test", test, "--group", "source_clip")
        accuracy = np.mean(run.predict(test)["prediction"].to_numpy() == own["label"].to_numpy())
        each.append((accuracy, seconds))
        yield Figure(f"  fold {fold}", accuracy, seconds)
    yield Figure("ESC-10, mean over its folds", *np.mean(each, axis=0), 0.93)


def _sentences(bench: Bench) -> pd.DataFrame:
    home = bench.unpacked("librispeech-100.zip")
    table = pd.read_csv(home / "transcripts.csv")
    return table.assign(file=[str(home / name) for name in table["file"]])


def _word_errors(true: Iterable[str], found: Iterable[str], model: str) -> tuple[float, float]:
    """The rate without capitals and punctuation, and the rate after Whisper's own normaliser."""
    import jiwer
    from transformers import WhisperTokenizer

    def plain(text: str) -> str:
        return " ".join(re.findall(r"\w+(?:'\w+)*", text.lower()))

    pair, normalise = (list(true), list(found)), WhisperTokenizer.from_pretrained(model).normalize
    first, second = (
        jiwer.wer(*([*map(way, texts)] for texts in pair)) for way in (plain, normalise)
    )
    return first, second


def librispeech(bench: Bench) -> Iterator[Figure]:
    """The untuned default against transformers' pipeline. ``--share`` takes fewer of the clips.

    Both have their weights loaded, and both times include decoding the files. The pipeline is told
    the language, and gets greedy search and batches of like length, which beat its defaults' speed.
    """
    from transformers import pipeline

    table = _sentences(bench)
    table[::20].to_csv(few := bench.folder / "few-sentences.csv", index=False)
    run, _ = bench.train("untuned", few, "--set", "frozen=true")
    table, model = table[:: round(1 / bench.share)], run.summary.trials[0].settings["model"]
    table = table.iloc[np.argsort([soundfile.info(path).frames for path in table["file"]])]
    paths, peer = list(table["file"]), pipeline("automatic-speech-recognition", model)
    options = {"language": "en", "task": "transcribe", "num_beams": 1}

    def by_peer(paths: list[str]) -> list[str]:
        clips = [soundfile.read(path, dtype="float32")[0] for path in paths]
        return [output["text"] for output in peer(clips, batch_size=8, generate_kwargs=options)]

    rates, times = [], []
    for transcribe in (by_peer, lambda paths: list(run.predict(paths)["prediction"])):
        transcribe(paths[:1])
        began, found = perf_counter(), transcribe(paths)
        times.append(perf_counter() - began)
        rates.append(_word_errors(table["text"], found, model))
    for way, theirs, ours in zip(("plain", "normalised"), *rates, strict=True):
        yield Figure(f"LibriSpeech, {way} word error rate: pipeline", theirs, times[0])
        yield Figure("  rung", ours, times[1], round(theirs + 0.01, 4), True)
    yield Figure("  its speed over the pipeline's", times[0] / times[1], 0, 1)


def tuning(bench: Bench) -> Iterator[Figure]:
    """Default runs, which fine-tune: on 100 read sentences, and on digits of a new speaker."""
    _sentences(bench).to_csv(sentences := bench.folder / "sentences.csv", index=False)
    clips = _clips(bench)
    own = clips["speaker"] == "nicolas"
    known = _strings(bench.folder / "few-strings", clips[~own & (clips["take"] < 4)], seed=0)
    test = _strings(bench.folder / "new-strings", clips[own & (clips["take"] < 4)], seed=1)
    for name, data in (
        ("sentences", [sentences]),
        ("digits", [known, "--test", test, "--group", "take"]),
    ):
        run, seconds = bench.train(f"tuned-{name}", *data)
        for trial in run.summary.trials:
            kind = "untuned" if trial.settings.get("frozen") else "fine-tuned"
            shipped = ", shipped" if trial.weight else ""
            yield Figure(f"{name}, {kind}{shipped}: wrong words in a dev clip", trial.loss, seconds)
        yield Figure("  word error rate on test", run.ladder[-1].error, 0)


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
    run, seconds = bench.train(
        "clean", _table(bench, "clean", clips[clips["take"] > 9]), *sets, *FROM_SCRATCH
    )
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
    parts = (esc10, digits, speakers, librispeech, tuning, strings, trigger, mismatch)
    floors.main(__doc__, "audio", parts)
