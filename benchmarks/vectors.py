"""Word vectors against gensim, on Debian's dict-gcide.

    python -m benchmarks.vectors [PART ...]

Each measurement has a fresh process, and runs from the corpus to a file of vectors. For rung that
is all of ``rung.train``, with its ladder, findings and report. Imports are not counted, nor is the
compiling of rung's kernels, which happens once on a machine. gensim scores all the vectors.
"""

import argparse
import gzip
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

from benchmarks import commands
from benchmarks.sources import CACHE, data_folder
from rung.core.cores import usable_cores

GCIDE = Path(os.environ.get("GCIDE", "/usr/share/dictd/gcide.dict.dz"))
SPEEDS, SLACK, GLOVE_FLOOR = {"skipgram": 1.8, "cbow": 1.2}, 0.02, 0.35
TESTS = ("WordSim-353", "SimLex", "analogies")


def corpus(copies: int = 1) -> Path:
    """A paragraph a line, in lower case, without bracketed text and pronunciations."""
    path = CACHE / f"gcide-{copies}.txt"
    if not path.exists():
        text = gzip.decompress(GCIDE.read_bytes()).decode("latin-1").lower()
        text = re.sub(r"\[[^\]]*\]|\\[^\\\n]*\\", " ", text)
        lines = (" ".join(re.findall("[a-z]+", part)) for part in text.split("\n\n"))
        CACHE.mkdir(exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines if line) * copies)
    return path


def _train(library: str, model: str, source: str, out: str, settings: str) -> None:
    if library == "rung":
        from rung import train

        began = perf_counter()
        train(source, model=model, out=out, **json.loads(settings))
    else:
        from gensim.models import Word2Vec

        began = perf_counter()
        trained = Word2Vec(corpus_file=source, sg=model == "skipgram", workers=usable_cores())
        Path(out).mkdir()
        trained.wv.save_word2vec_format(f"{out}/vectors.txt")
    print(perf_counter() - began)


@dataclass(frozen=True)
class Measure:
    name: str
    seconds: float
    megabytes: float
    scores: tuple[float, ...]

    def __str__(self) -> str:
        scores = "".join(
            f"  {name} {one:.3f}" for name, one in zip(TESTS, self.scores, strict=False)
        )
        return f"{self.name:<28}{self.seconds:7.1f} s {self.megabytes:6.0f} MB{scores}"


def measured(
    library: str, model: str, source: Path, scored: bool = True, **settings: object
) -> Measure:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run")
        arguments = library, model, source, out, json.dumps(settings)
        done = commands.python("-m", "benchmarks.vectors", "--one", *arguments)
        scores = ()
        if scored:  # in another process, so that this one stays small
            found = commands.python("-m", "benchmarks.vectors", "--score", out / "vectors.txt")
            scores = tuple(json.loads(found.output))
    return Measure(f"{library} {model}", float(done.output), done.megabytes, scores)


def _score(path: str) -> None:
    from gensim.models import KeyedVectors

    vectors, tests = KeyedVectors.load_word2vec_format(path), data_folder() / "text/word-eval"
    pairs = [
        vectors.evaluate_word_pairs(tests / name)[1][0]
        for name in ("wordsim353.tsv", "simlex999.txt")
    ]
    print(json.dumps([*pairs, vectors.evaluate_word_analogies(tests / "questions-words.txt")[0]]))


def _verdict(words: str, met: bool) -> str:
    return f"  {words}: {'met' if met else 'MISSED'}"


def word2vec(model: str) -> Iterator[object]:
    yield (peer := measured("gensim", model, corpus()))
    yield (own := measured("rung", model, corpus()))
    ratio, floor = peer.seconds / own.seconds, SPEEDS[model]
    yield _verdict(f"{ratio:.2f} times as fast, floor {floor}", ratio >= floor)
    worst = min(a - b for a, b in zip(own.scores, peer.scores, strict=True))
    yield _verdict(f"least lead in quality {worst:+.3f}, floor -{SLACK}", worst >= -SLACK)


def glove() -> Iterator[object]:
    yield (own := measured("rung", "glove", corpus()))
    yield _verdict(f"{TESTS[0]} floor {GLOVE_FLOOR}", own.scores[0] >= GLOVE_FLOOR)


def tenfold() -> Iterator[object]:
    """Ten copies, with ten times the least count, so that the vocabulary is the same."""
    yield (once := measured("rung", "skipgram", corpus(), scored=False))
    yield (ten := measured("rung", "skipgram", corpus(10), scored=False, min_count=50))
    time, memory = ten.seconds / once.seconds, ten.megabytes / once.megabytes
    yield _verdict(f"ten times the corpus: {time:.1f} times the time, floor 11", time <= 11)
    yield _verdict(f"and {memory:.2f} times the memory", memory <= 1.15)


PARTS = {
    "skipgram": lambda: word2vec("skipgram"),
    "cbow": lambda: word2vec("cbow"),
    "glove": glove,
    "tenfold": tenfold,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"no part {min(unknown)}")
    # A child's peak memory starts from its parent's, so a child writes the corpora.
    commands.python("-m", "benchmarks.vectors", "--corpora", 1, *[10] * ("tenfold" in parts))
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as small, corpus().open() as whole:
        print(whole.read(100_000), file=small, flush=True)
        for model in ("skipgram", "glove"):
            measured("rung", model, Path(small.name), scored=False)
    for name in parts:
        for line in PARTS[name]():
            print(line, flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--one", *arguments]:
            _train(*arguments)
        case ["--score", path]:
            _score(path)
        case ["--corpora", *copies]:
            for count in copies:
                corpus(int(count))
        case _:
            main()
