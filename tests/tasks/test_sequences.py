"""The tasks that answer with sequences: tag, language-model and translate."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sacrebleu import corpus_bleu
from seqeval.metrics import f1_score

import rung
from rung.core.values import object_array
from rung.nets.text.encoders import ENCODERS
from rung.settings.text import Decoding
from rung.tasks.text.translate.exhibits import beam_finding
from tests.made import messages
from tests.made_texts import DIGITS, THINGS, conll, spelled_numbers, tagged, written

SMALL = {"hidden": [32], "learning_rate": 0.015, "dropout": 0}


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    data = written(folder / "news.conll", conll(*tagged(200)))
    return rung.train(data, epochs=6, out=folder / "run", **SMALL)


def test_raw_text_gets_spans_with_offsets(tagger, tmp_path):
    text = "Then  Emil Zola left the bus in New York at 9."
    tagger.predict([text, ""], out=tmp_path / "out.jsonl")
    first, empty = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    found = [(text[one["start"] : one["end"]], one["label"]) for one in first["spans"]]
    assert found == [("Emil Zola", "PER"), ("New York", "LOC")]
    assert empty["spans"] == []


def test_entity_f1_is_seqevals_and_every_sequence_is_valid(tagger, tmp_path):
    sentences, tags = tagged(60, seed=1)
    rng = np.random.default_rng(0)
    sentences = [list(rng.permutation(w)) if n % 2 else w for n, w in enumerate(sentences)]
    path = written(tmp_path / "new.conll", conll(sentences, tags))
    found = [list(one) for one in tagger.predict(path)["tags"]]
    assert (
        0 < tagger.evaluate(path).scores["entity_f1"].value == pytest.approx(f1_score(tags, found))
    )
    steps = [pair for one in found for pair in zip(["O", *one], one, strict=False)]
    assert all(before[2:] == tag[2:] for before, tag in steps if tag[0] == "I")


def test_the_probabilities_of_items_are_their_shares():
    items = ["ab"] * 300 + ["b"] * 100
    rare = [f"{'ab' * 3}{n}" for n in range(10, 30)]
    run = rung.train(items + rare, task="language-model", dev=items[::10] + rare, epochs=8, **SMALL)
    chances = np.exp(run.predict(["ab", "b", "ba"])["log_probability"])
    drawn = run.generate(count=2000)
    assert [drawn.count(item) / 2000 for item in ("ab", "b", "ba")] == (
        pytest.approx(list(chances), abs=0.04)
    )


@pytest.mark.parametrize("model", ENCODERS)
def test_running_text_reaches_its_entropy_and_no_less(model, tmp_path):
    """Each word is one of ten, drawn evenly. A model that saw ahead would do better."""
    text = " ".join(np.random.default_rng(0).choice(DIGITS, 8000))
    settings = SMALL | {"model": model, "epochs": 4, "max_tokens": 16, "batch_size": 64}
    run = rung.train(written(tmp_path / "digits.txt", text), **settings)
    entropy = 8000 * np.log(10) / len(text)
    assert 0.95 * entropy < run.scores["test"]["nats_per_character"].value < 1.2 * entropy
    (more,) = run.generate("six se", length=40, temperature=0.3)
    assert more.startswith("six seven ")
    assert set(more.split()[:-1]) <= set(DIGITS)


def test_tunes_come_out_numbered_with_their_headers(tmp_path):
    rng = np.random.default_rng(0)
    bars = ["|".join(rng.choice(["ABcd", "G2E2", "d4"], 6)) for _ in range(100)]
    tunes = [f"X:{n}\nM:4/4\nK:G\n{notes}|]\n" for n, notes in enumerate(bars)]
    run = rung.train(written(tmp_path / "tunes.abc", tunes), epochs=15, **SMALL)
    found = [tune.splitlines()[:3] for tune in run.generate(count=2, top_p=0.9)]
    assert found == [[f"X:{n}", "M:4/4", "K:G"] for n in (1, 2)]


@pytest.mark.parametrize("model", ["transformer", "gru", "lstm-attention"])
def test_numbers_are_spelled_out(model):
    frame = spelled_numbers(600)
    run = rung.train(frame, task="translate", target="words", model=model, epochs=12, **SMALL)
    assert run.scores["test"]["wer"].value < 0.1
    page = (run.path / "report.html").read_text()
    assert ("Attention, example 1" in page) == (model != "gru")


def test_aligned_files_are_scored_as_sacrebleu_does(tmp_path):
    rng = np.random.default_rng(0)
    for name, count in (("train", 300), ("new", 40)):
        lines = [" ".join(rng.choice(THINGS, rng.integers(4, 8))) for _ in range(count)]
        written(tmp_path / f"{name}.low", lines)
        written(tmp_path / f"{name}.up", wanted := [line.upper() for line in lines])
    settings = SMALL | {"metric": "bleu", "tokens": "words", "epochs": 6}
    run = rung.train(tmp_path / "train.low", target="train.up", **settings)
    found = list(run.predict(tmp_path / "new.low")["prediction"])
    expected = corpus_bleu(found, [wanted]).score
    assert run.evaluate(tmp_path / "new.low").scores["bleu"].value == pytest.approx(expected)
    assert "by the input&#39;s length" in (run.path / "report.html").read_text()


@pytest.mark.parametrize(
    ("loss", "severity", "advice"), [(0.5, "warning", "=16"), (2, "note", "model")]
)
def test_the_search_is_blamed_where_the_model_prefers_the_reference(loss, severity, advice):
    output = {"text": "no", "log_probability": -4.0, "tokens": 4, "loss": loss}
    truth, lengths = object_array(["yes"] * 50), np.full(50, 3)
    (found,) = beam_finding(truth, object_array([output] * 50), lengths, Decoding())
    assert (found.kind, found.severity, advice in found.advice) == ("beam-search", severity, True)


@pytest.mark.parametrize("task", ["tag", "language-model", "translate"])
def test_improve_and_tune_mend_a_rate_that_is_too_low(task):
    numbers = spelled_numbers(200)
    data = {"tag": tagged(120), "language-model": list(numbers["words"]), "translate": numbers}[
        task
    ]
    settings = {"task": task, "hidden": [16], "epochs": 4}
    settings |= {"target": "words"} if task == "translate" else {}
    stuck = rung.train(data, learning_rate=1e-6, **settings)
    for better in (rung.improve(stuck, data=data, rounds=1), rung.tune(data, trials=3, **settings)):
        assert better.ladder[-1].error < stuck.ladder[-1].error


def test_plain_lines_keep_their_words_and_their_offsets(tagger):
    lines = ["   Ada left", "Good night", "", "Thank you", "Good night"] * 3
    found = tagger.predict(written(Path("lines.txt"), lines), out="tags.txt")
    assert list(found["tokens"]) == [line.split() for line in lines]
    assert found["spans"][0][0]["start"] == 3
    assert Path("tags.txt").read_text().startswith("Ada\tB-PER\nleft\tO\n\n")


def test_a_tagger_that_finds_nothing_is_a_problem_and_no_advice_offers_weights():
    sentences, tags = tagged(200)
    rare = [one if row % 8 == 0 else ["O"] * len(one) for row, one in enumerate(tags)]
    run = rung.train((sentences, rare), task="tag", hidden=[2], epochs=2, learning_rate=0.002)
    assert run.scores["dev"]["entity_f1"].value == 0
    assert "problem" in [one.severity for one in run.findings]
    assert "--weight" not in messages(run)


def test_references_lose_their_capitals_with_the_outputs():
    frame = spelled_numbers(60).assign(words=lambda f: f["words"].str.upper())
    run = rung.train(frame, task="translate", target="words", lowercase=True, epochs=1, **SMALL)
    assert pd.read_parquet(run.path / "predictions.parquet")["label"].str.islower().all()
    assert "4 of 4 inputs hold little" in messages(run.evaluate(frame[:4].assign(number="xyz")))
