"""rung on pretrained generators, against their floors.

    python -m benchmarks.generation [PART ...] [--keep FOLDER]

A time is the CPU time of the whole command in a fresh process, with its ladder, baselines and
report. rouge-score scores the summaries, against `summary` alone and without stemming.
"""

import os
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from benchmarks import floors
from benchmarks.floors import Bench, Figure, tested
from rung.tasks.text.translate.prompts import SUMMARISER
from rung.tasks.text.translate.sentence_rules import best_sentence_rule

KINDS = ("rouge1", "rouge2", "rougeL")
UNTUNED_STEP = 6
"""The untuned model writes at length, and is far behind: every sixth text is enough to tell."""


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def _rouge(references: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """``[texts, kinds]``, from 0 to 100."""
    from rouge_score.rouge_scorer import RougeScorer

    scores = map(RougeScorer(KINDS).score, references, texts)
    return 100 * np.array([[score[kind].fmeasure for kind in KINDS] for score in scores])


def _untuned(texts: Sequence[str]) -> list[str]:
    """Summaries by transformers itself, with the options of the model's own config."""
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model = AutoModelForSeq2SeqLM.from_pretrained(SUMMARISER)
    tokenizer = AutoTokenizer.from_pretrained(SUMMARISER)
    options = dict(model.config.task_specific_params["summarization"])
    prefix, summaries = options.pop("prefix"), {}
    ordered = sorted(texts, key=len)
    for batch in (ordered[start : start + 16] for start in range(0, len(texts), 16)):
        prompts = [prefix + text for text in batch]
        inputs = tokenizer(prompts, padding=True, truncation=True, return_tensors="pt")
        tokens = model.generate(**inputs, **options)
        summaries |= zip(
            batch, tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True
        )
    return [summaries[text] for text in texts]


def _leads(name: str, ours: np.ndarray, theirs: np.ndarray, seconds: float) -> Iterator[Figure]:
    for kind, scores, leads in zip(KINDS, theirs.T, (ours - theirs).T, strict=True):
        margin = 1.96 * leads.std(ddof=1) / len(leads) ** 0.5
        yield Figure(f"  {name}, {kind}", scores.mean(), seconds)
        yield Figure(
            f"    rung's lead on the same {len(leads)}, ± {margin:.1f}", leads.mean(), 0, 0
        )


def summaries(bench: Bench) -> Iterator[Figure]:
    paths = [bench.data / f"scitldr/{part}.jsonl.gz" for part in ("train", "test")]
    train, test = (pd.read_json(path, lines=True) for path in paths)
    began = _cpu_seconds()
    run, _ = bench.train("scitldr", paths[0], "--target", "summary", "--test", paths[1])
    seconds, ours = _cpu_seconds() - began, _rouge(test.summary, tested(run)["prediction"])
    for kind, scores in zip(KINDS, ours.T, strict=True):
        yield Figure(f"scitldr, {kind}", scores.mean(), seconds)
    name, rule = best_sentence_rule(list(train.abstract), list(train.summary))
    yield from _leads(name, ours, _rouge(test.summary, test.abstract.map(rule)), 0)
    some, began = test[::UNTUNED_STEP], _cpu_seconds()
    theirs = _rouge(some.summary, _untuned(list(some.abstract)))
    yield from _leads("untuned", ours[::UNTUNED_STEP], theirs, _cpu_seconds() - began)


if __name__ == "__main__":
    floors.main(__doc__, "text", (summaries,))
