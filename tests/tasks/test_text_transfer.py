"""Text through the default encoders, for which tiny ones stand in."""

import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file, save_file

import rung
from rung.inputs.text import encoders
from rung.nets import default_model
from rung.nets.source import Source, Unavailable
from rung.nets.text.hub import PretrainedConfig
from rung.nets.text.sentence import SentenceEncoder
from rung.run import folder
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.predict.inference import Predictor
from rung.workflows.train.preparation import prepare
from tests.exporting.alike import assert_alike_on_onnx
from tests.made import messages
from tests.made_texts import BAD, GOOD, THINGS, reviews, tagged, tiny_bert

QUICK = {"trials": 1, "folds": 2, "epochs": 30}


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """A folder for each default. That of MiniLM reads all words alike."""
    root = tmp_path_factory.mktemp("hub")
    seeing, blind = tiny_bert(root / "seeing"), tiny_bert(root / "blind")
    weights = {name: w.clone() for name, w in load_file(f"{blind}/model.safetensors").items()}
    weights["embeddings.word_embeddings.weight"].zero_()
    save_file(weights, f"{blind}/model.safetensors")
    return lambda name: blind if name == encoders.MINILM else seeing


@pytest.fixture
def defaults(hub, monkeypatch, tmp_path):
    def from_hub(source, filename):
        path = tmp_path / hub(source.name) / filename
        return path if path.exists() else None

    monkeypatch.setenv("RUNG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(encoders, "load_default", default_model.load_default)
    monkeypatch.setattr(encoders, "foreign_share", lambda texts, english: 0.0)
    monkeypatch.setattr(Source, "_from_hub", from_hub)


def go_offline(monkeypatch):
    def fail(source, filename):
        raise Unavailable(f"No {filename}")

    monkeypatch.setattr(Source, "_from_hub", fail)


def models(run):
    return {member.recipe.model for member in folder.read(run.path).manifest.members}


def half_hidden(count=200):
    """Half of the texts are told by a word that the encoder lacks."""
    frame = reviews(count)
    for row in range(0, count, 2):
        word = "да" if frame["liked"][row] == "yes" else "ну"
        frame.loc[row, "review"] = f"the {THINGS[row % 11]} were {word} on day {row}"
    return frame


def test_the_better_encoder_is_taken_and_a_second_run_encodes_nothing(defaults, monkeypatch):
    first = rung.train(reviews(), target="liked", **QUICK)
    assert folder.read(first.path).manifest.state["form"]["published"]["name"] == encoders.E5
    new = [f"the tea were {word}" for word in (GOOD[0], BAD[0])]
    assert list(first.predict(new)["prediction"]) == ["yes", "no"]
    forward, counts = SentenceEncoder.forward, []
    monkeypatch.setattr(
        SentenceEncoder, "forward", lambda net, ids: counts.append(len(ids)) or forward(net, ids)
    )
    second = rung.train(reviews(), target="liked", **QUICK)
    assert max(counts, default=0) <= 1  # To count the layers, and to time one prediction.
    stored = [(run.path / "weights.safetensors").read_bytes() for run in (first, second)]
    assert stored[0] == stored[1]


def test_the_bag_takes_over_what_the_encoder_cannot_read(defaults, monkeypatch, tmp_path):
    frame = half_hidden()
    run = rung.train(frame, target="liked", **QUICK)
    assert "bag" in models(run)
    assert run.scores["test"]["accuracy"].value > 0.9
    go_offline(monkeypatch)
    shutil.rmtree(tmp_path / "cache")
    assert list(rung.load(run.path).predict(frame)["prediction"]) == list(frame["liked"])
    assert not (tmp_path / "cache").exists()
    assert rung.diagnose(run.path, data=frame).ladder == run.ladder


def pairs(count=240):
    """Each word is as common in both classes, so only a comparison tells them apart."""
    rng, rows = np.random.default_rng(0), []
    for row in range(count):
        first, other = rng.permutation(THINGS)[:8].reshape(2, 4)
        second = rng.permutation(first if row % 2 else other)
        texts = (f"the {words[0]} and\n{' and the '.join(words[1:])}" for words in (first, second))
        rows.append((*texts, "same" if row % 2 else "other"))
    return pd.DataFrame(rows, columns=["asked", "found", "verdict"])


def test_two_columns_are_compared_as_a_pair(defaults):
    frame = pairs()
    run = rung.train(frame, target="verdict", **QUICK)
    assert run.scores["test"]["auc"].value > 0.95
    singles = list(frame["asked"]), list(frame["verdict"])  # Each has a line break.
    for refused in (
        lambda: run.predict(["the tea"]),
        lambda: run.predict(singles[0]),
        lambda: run.evaluate(singles),
        lambda: run.answer(["the tea"]),
    ):
        with pytest.raises(rung.RungError, match="both of the columns"):
            refused()
    (answer,) = run.answer(frame[:1].to_dict("records"), explain=True)
    assert answer["prediction"] == run.predict(frame[:1])["prediction"][0]
    assert "prediction" in run._at_hand.output_properties


@pytest.mark.slow
def test_a_blend_of_pairs_is_exported_whole(defaults, monkeypatch):
    monkeypatch.setattr("rung.search.rounds.select", lambda found, *_: dict.fromkeys(found, 1 / 3))
    frame = pairs(80)
    run = rung.train(frame, target="verdict", **QUICK)
    assert models(run) == {"bag", encoders.E5}
    (graph,) = run.export().graphs
    assert [port.name for port in graph.inputs] == ["tokens", "second_tokens", "ngrams"]
    assert_alike_on_onnx(Predictor.of(folder.read(run.path), None, {}), frame)


@pytest.mark.parametrize("task", ["text", "tag"])
def test_without_the_hub_a_run_trains_from_scratch_and_stays_so(defaults, monkeypatch, task):
    data = (reviews(), {"target": "liked"}) if task == "text" else (tagged(40), {"task": "tag"})
    with monkeypatch.context() as offline:
        go_offline(offline)
        run = rung.train(data[0], epochs=2, trials=1, **data[1])
        with pytest.raises(Unavailable):
            rung.train(data[0], pretrained=True, **data[1])
        again = rung.diagnose(run.path, data=data[0])
    assert models(run) <= {"bag", "lstm"}
    assert "could not be downloaded" in messages(run, "from-scratch")
    assert messages(again, "from-scratch") == messages(run, "from-scratch")
    online = rung.diagnose(run.path, data=data[0])
    assert online.ladder == run.ladder
    assert not any("--model" in f.advice for f in online.findings if f.kind == "from-scratch")


@pytest.mark.parametrize("task", ["text", "tag"])
def test_a_default_that_alone_breaks_a_size_limit_is_passed_over(defaults, task):
    data = (reviews(), {"target": ["liked"]}) if task == "text" else (tagged(40), {"task": "tag"})
    for limit, passed_over in (("size_mb<5", True), ("size_mb<100", False)):
        prepared = prepare(Sources(data[0]), Settings(require=[limit], **data[1]))
        notes = [note for note in prepared.examples.notes if note.kind == "from-scratch"]
        assert len(notes) == passed_over
        assert all(limit in n.message and "pretrained=true" not in n.advice for n in notes)
        assert encoders.E5 not in str(prepared.task.state().data)


def test_improve_meets_a_size_limit_by_leaving_the_encoder_out(defaults):
    frame, settings = reviews(), {"pretrained": True, "frozen": True, "require": "size_mb<0.05"}
    run = rung.train(frame, target="liked", **settings, **QUICK)
    assert any("pretrained=false" in f.advice for f in run.findings if f.kind == "constraint")
    better = rung.improve(run, data=frame, rounds=2)
    assert models(better) == {"bag"}
    assert not any(f.kind == "constraint" or "pretrained=true" in f.advice for f in better.findings)


def test_a_tagger_starts_from_an_encoder_unless_its_settings_shape_a_network(defaults):
    quick = {"task": "tag", "epochs": 1}
    assert models(rung.train(tagged(30), **quick)) == {encoders.MINILM}
    run = rung.train(tagged(30), hidden=[8], **quick)
    assert (models(run), "is to be had" in messages(run, "from-scratch")) == ({"lstm"}, True)


def test_the_encoders_follow_the_language_and_the_size(hub, monkeypatch):
    english = PretrainedConfig.of(hub(encoders.E5))
    monkeypatch.setattr(PretrainedConfig, "of", lambda *_: english)
    known, german, chinese = "the film were superb", "der Film war wirklich hervorragend", "很好吃"

    def chosen(texts, tokens=1e4, **settings):
        return encoders.sentence_encoders(texts, tokens, Settings(**settings), False)

    assert chosen([known] * 9 + ["12 :-)"]) == [encoders.MINILM, encoders.E5]
    assert chosen([german]) == chosen([chinese]) == [encoders.MULTILINGUAL]
    assert chosen([known, known, german]) == [encoders.MULTILINGUAL, encoders.E5]
    assert (chosen([known], 2e6), chosen([known], 1e8)) == ([encoders.MINILM], [])
    assert chosen([known], 1e8, pretrained=True) == [encoders.MINILM]
