"""rung on text, against its floors.

    python -m benchmarks.text [PART ...] [--share X] [--keep FOLDER]

A time is that of the whole command in a fresh process, with its ladder, findings and report.
seqeval, sacreBLEU and jiwer score the predictions. ``--share`` scales the parts' budgets.
"""

import gzip
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import pandas as pd

import rung
from benchmarks import commands, floors, text_peers
from benchmarks.floors import Bench, Figure, tested
from benchmarks.sources import fifth_rows

ENCODER = "intfloat/e5-small-v2"
SCRATCH = ("--set", "pretrained=false")
UNER = "uner-english-ewt/en_ewt-ud-{}.iob2.gz"
TUNES = 100


def _lines(path: Path) -> list[str]:
    return gzip.decompress(path.read_bytes()).decode().removesuffix("\n").split("\n")


def _reviews(bench: Bench, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    if name == "waimai":
        frame = pd.read_csv(bench.data / "waimai_10k.csv.gz").rename(columns={"review": "text"})
    else:
        rows = [
            (line.strip(), label)
            for label in ("pos", "neg")
            for line in _lines(bench.data / f"rt-polarity/rt-polarity.{label}.gz")
        ]
        frame = pd.DataFrame(rows, columns=["text", "label"])
    return frame[~fifth_rows(len(frame))], frame[fifth_rows(len(frame))]


def _classified(
    bench: Bench, name: str, train: pd.DataFrame, test: pd.DataFrame, *arguments: object
) -> tuple[float, float]:
    """The accuracy and the seconds of a run that starts with an empty feature cache."""
    os.environ["RUNG_CACHE_DIR"] = str(cache := bench.folder / "cache")
    shutil.rmtree(cache, ignore_errors=True)
    paths = [bench.folder / f"{name}-{part}.csv" for part in ("train", "test")]
    for frame, path in zip((train, test), paths, strict=True):
        frame.to_csv(path, index=False)
    flags = ("--target", "label", "--test", paths[1], *arguments)
    run, seconds = bench.train(name, paths[0], *flags)
    found = tested(run)["prediction"].astype(str).to_numpy()
    return float((found == test["label"].astype(str).to_numpy()).mean()), seconds


def sentiment(bench: Bench) -> Iterator[Figure]:
    for name, floor in (("rt-polarity", 0.83), ("waimai", 0.896)):
        yield Figure(f"{name}, accuracy", *_classified(bench, name, *_reviews(bench, name)), floor)


def _banking(bench: Bench) -> list[pd.DataFrame]:
    paths = (bench.data / f"banking77/{part}.csv.gz" for part in ("train", "test"))
    return [pd.read_csv(path).rename(columns={"category": "label"}) for path in paths]


def few_intents(bench: Bench) -> Iterator[Figure]:
    (train, test), scores, times = _banking(bench), [], []
    for draw in range(3):
        few = train.groupby("label").sample(10, random_state=draw)
        score, seconds = _classified(bench, f"banking77-{draw}", few, test)
        scores.append(score)
        times.append(seconds)
        yield Figure(f"  draw {draw}", score, seconds)
    yield Figure("banking77, 10 a class, mean accuracy", sum(scores) / 3, max(times), 0.86)
    yield Figure("  the slowest run's seconds", max(times), max(times), 60, lower_is_better=True)


def intents(bench: Bench) -> Iterator[Figure]:
    yield Figure("banking77, accuracy", *_classified(bench, "banking77", *_banking(bench)), 0.93)


def pairs(bench: Bench) -> Iterator[Figure]:
    """Whether two questions have one intent. The test's intents are others than training's."""
    questions, frames = _banking(bench)[0], []
    intents = questions["label"].drop_duplicates().sample(frac=1, random_state=0)
    for some in (intents[:50], intents[50:]):
        drawn = questions[questions["label"].isin(some)].groupby("label").sample(32, random_state=0)
        first, second = (drawn[start::2].reset_index(drop=True) for start in (0, 1))
        second[1::2] = second[1::2].sample(frac=1, random_state=0).to_numpy()
        same = (first["label"] == second["label"]).astype(int)
        frames.append(pd.DataFrame({"one": first["text"], "other": second["text"], "label": same}))
    for name, flags in (("pairs", ()), ("pairs-scratch", SCRATCH)):
        _, seconds = _classified(bench, name, *frames, *flags)
        auc = rung.load(bench.folder / name).scores["test"]["auc"].value
        yield Figure(f"banking77 as {name}, AUC", auc, seconds)


def bags(bench: Bench) -> Iterator[Figure]:
    for name, floor in (("rt-polarity", 0.771), ("waimai", 0.894)):
        scored = _classified(bench, f"{name}-bag", *_reviews(bench, name), *SCRATCH)
        yield Figure(f"{name} from scratch, accuracy", *scored, floor)
        began = perf_counter()
        peer = text_peers.tf_idf_accuracy(*_reviews(bench, name), characters=name == "waimai")
        yield Figure("  TF-IDF and logistic regression", peer, perf_counter() - began)


def hub(bench: Bench) -> Iterator[Figure]:
    flags = ("--model", ENCODER, "--set", "frozen=false")
    scored = _classified(bench, "rt-polarity-hub", *_reviews(bench, "rt-polarity"), *flags)
    yield Figure(f"rt-polarity, {ENCODER} fine-tuned", *scored, 0.815)


def _tags(
    bench: Bench, name: str, pattern: str, column: int, *flags: object, minutes: float = 0
) -> tuple[list[list[str]], list[list[str]], float]:
    train, dev, test = (bench.data / pattern.format(part) for part in ("train", "dev", "test"))
    run, seconds = bench.train(name, train, "--dev", dev, "--test", test, *flags, minutes=minutes)
    blocks = "\n".join(_lines(test)).strip().split("\n\n")
    truth = [
        [line.split("\t")[column] for line in block.split("\n") if re.match(r"\d+\t", line)]
        for block in blocks
    ]
    return truth, [list(tags) for tags in tested(run)["tags"]], seconds


def entities(bench: Bench) -> Iterator[Figure]:
    from seqeval.metrics import f1_score

    *tags, seconds = _tags(bench, "uner", UNER, 2)
    yield Figure("uner-english-ewt, entity F1", f1_score(*tags), seconds, 0.77)


def entities_scratch(bench: Bench) -> Iterator[Figure]:
    from seqeval.metrics import f1_score

    *tags, seconds = _tags(bench, "uner-scratch", UNER, 2, *SCRATCH, minutes=10)
    yield Figure("uner-english-ewt from scratch, entity F1", f1_score(*tags), seconds, 0.67)


def parts_of_speech(bench: Bench) -> Iterator[Figure]:
    from seqeval.metrics import accuracy_score

    *tags, seconds = _tags(bench, "upos", "ud-english-ewt/en_ewt-ud-{}.conllu.gz", 3, *SCRATCH)
    yield Figure("ud-english-ewt, UPOS accuracy from scratch", accuracy_score(*tags), seconds, 0.93)


def _plays(bench: Bench) -> tuple[Path, Path]:
    text = gzip.decompress((bench.data / "tinyshakespeare.txt.gz").read_bytes()).decode()
    train, test, cut = bench.folder / "plays.txt", bench.folder / "last.txt", len(text) * 9 // 10
    train.write_text(text[:cut])
    test.write_text(text[cut:])
    return train, test


def _nats(run: rung.Run) -> float:
    rows = tested(run)
    return float(-rows["log_probability"].sum() / rows["characters"].sum())


def shakespeare(bench: Bench) -> Iterator[Figure]:
    train, test = _plays(bench)
    peer = commands.python("-m", "benchmarks.text_peers", train, test)
    yield Figure("tinyshakespeare, nats: the plain loop", float(peer.output), peer.seconds)
    run, seconds = bench.train("plays", train, "--test", test, "--budget", round(peer.seconds / 3))
    yield Figure("  rung", _nats(run), seconds, 1.88, lower_is_better=True)
    yield Figure("  rung's share of that time", seconds / peer.seconds, seconds, 0.5, True)


def shakespeare_long(bench: Bench) -> Iterator[Figure]:
    train, test = _plays(bench)
    run, seconds = bench.train("plays-long", train, "--test", test, minutes=10)
    yield Figure("tinyshakespeare, nats a character", _nats(run), seconds)


def tunes(bench: Bench) -> Iterator[Figure]:
    run, seconds = bench.train("tunes", bench.data / "nottingham")
    for temperature in (1.0, 0.7):
        drawn = run.generate(count=TUNES, temperature=temperature)
        verdicts = [accepted(tune, bench.folder) for tune in drawn]
        for place, name in enumerate(("plays", "plays with no error")):
            share = sum(verdict[place] for verdict in verdicts) / TUNES
            yield Figure(f"nottingham at {temperature}: abc2midi {name}", share, seconds)


def accepted(tune: str, folder: Path) -> tuple[bool, bool]:
    """Whether abc2midi writes a MIDI file of the tune, and whether it reports no error as well."""
    source, midi = folder / "tune.abc", folder / "tune.mid"
    source.write_text(tune + "\n")
    midi.unlink(missing_ok=True)
    done = subprocess.run(["abc2midi", source, "-o", midi], capture_output=True, timeout=20)
    played = done.returncode == 0 and midi.exists()
    return played, played and b"Error" not in done.stdout + done.stderr


def phonemes(bench: Bench) -> Iterator[Figure]:
    from jiwer import wer

    path = bench.data / "cmudict/cmudict-20k.tsv"
    frame = pd.read_csv(path, sep="\t", names=["word", "sounds"], keep_default_na=False)
    train, test = bench.folder / "words.csv", bench.folder / "other-words.csv"
    frame[~(fifth := fifth_rows(len(frame)))].to_csv(train, index=False)
    frame[fifth].to_csv(test, index=False)
    run, seconds = bench.train(
        "cmudict", train, "--task", "translate", "--target", "sounds", "--test", test
    )
    rate = wer(list(frame[fifth]["sounds"]), list(tested(run)["prediction"]))
    yield Figure("cmudict-20k, phoneme error rate", rate, seconds, 0.16, lower_is_better=True)


def german(bench: Bench) -> Iterator[Figure]:
    from sacrebleu import corpus_bleu

    train, dev, test = (
        bench.data / f"multi30k/{n}.de.gz" for n in ("train", "val", "test_2016_flickr")
    )
    flags = ("--target", "train.en.gz", "--dev", dev, "--test", test)
    run, seconds = bench.train("multi30k", train, *flags, minutes=30)
    references = _lines(bench.data / "multi30k/test_2016_flickr.en.gz")
    bleu = corpus_bleu(list(tested(run)["prediction"]), [references], lowercase=True).score
    yield Figure("multi30k German to English, lower-cased BLEU", bleu, seconds, 28.3)


if __name__ == "__main__":
    _TAGS = (entities, entities_scratch, parts_of_speech)
    _CLASSES = (few_intents, intents, sentiment, pairs, bags, hub)
    _WRITING = (shakespeare, shakespeare_long, tunes, phonemes, german)
    floors.main(__doc__, "text", (*_CLASSES, *_TAGS, *_WRITING))
