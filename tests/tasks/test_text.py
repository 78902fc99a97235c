import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rung
from rung.models.planner import Planner
from rung.settings import Settings
from rung.settings.text import TEXT_MODELS as MODELS
from rung.task import Sources
from rung.training.jobs import TrainContext
from rung.workflows.train.preparation import prepare
from tests.made import messages, real, saved
from tests.made_texts import BAD, GOOD, reviews, tiny_bert, written

QUICK = {"trials": 1, "folds": 0}
NEW = ["the tea and the bus were superb", "the tea and the bus were dull"]


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_which_words_matter(model):
    small = {} if model == "bag" else {"hidden": [16], "epochs": 12, "learning_rate": 0.015}
    run = rung.train(reviews(200), target="liked", model=model, **QUICK, **small)
    assert list(run.predict(NEW)["prediction"]) == ["yes", "no"]
    assert not [one for one in run.findings if one.severity == "problem"]


@pytest.mark.parametrize("layout", ["folders", "files", "lists"])
def test_labelled_texts_come_in_every_layout(layout, tmp_path):
    frame = reviews()
    data = (list(frame["review"]), list(frame["liked"])) if layout == "lists" else tmp_path / "data"
    for label, part in frame.groupby("liked"):
        if layout == "files":
            written(data / f"reviews.{label}", list(part["review"]))
        for row, text in part["review"].items() if layout == "folders" else ():
            written(data / label / f"{row}.txt", text)
    run = rung.train(data, **QUICK)
    assert run.summary.task == "text"
    assert list(run.predict(written(tmp_path / "new.txt", NEW))["prediction"]) == ["yes", "no"]
    assert run.evaluate(data).examples == len(frame)


def test_a_target_may_be_a_number_or_several_labels():
    frame = reviews(300)
    frame["stars"] = np.where(frame.pop("liked") == "yes", 4.5, 1.5) + np.linspace(-0.1, 0.1, 300)
    assert list(rung.train(frame, target="stars", **QUICK).predict(NEW)["prediction"]) == (
        pytest.approx([4.5, 1.5], abs=0.8)
    )
    about = [";".join(w for w in ("tea", "bus", "the") if w in t.split()) for t in frame["review"]]
    frame = frame.drop(columns="stars").assign(about=about)
    run = rung.train(frame, target="about", type={"about": "labels"}, **QUICK)
    found = run.predict(["the tea and the park were fine"])["prediction"][0]
    assert ("tea" in found, "bus" in found) == (True, False)


@pytest.mark.parametrize("settings", [{}, {"model": "textcnn", "max_tokens": 40, "epochs": 20}])
def test_any_script_trains_and_cuts_are_counted(settings):
    rng = np.random.default_rng(0)
    texts = [
        "".join(rng.choice(list("今天外卖米饭ですね"), 12)) + ("好吃😋" if row % 2 else "难喝🤢")
        for row in range(200)
    ]
    texts[:2] = "", "好吃😋" * 3000
    run = rung.train(texts, ["bad", "good"] * 100, **QUICK, **settings)
    assert list(run.predict(["米饭好吃😋", "外卖难喝🤢", ""])["prediction"])[:2] == ["good", "bad"]
    assert "1 of 200 texts are empty" in messages(run, "input")
    assert ("were cut" in messages(run, "information-loss")) == bool(settings)


def test_free_text_among_other_columns_is_used(tmp_path):
    frame = reviews(400).assign(price=np.random.default_rng(1).normal(size=400))
    frame["kept"] = np.where((frame.pop("liked") == "yes") & (frame["price"] > -0.5), "yes", "no")
    run = rung.train(saved(frame, tmp_path / "mixed.csv"), target="kept", epochs=30, **QUICK)
    new = pd.DataFrame({"review": [*NEW, NEW[0]], "price": [1.0, 1.0, -2.0]})
    assert run.summary.task == "table"
    assert list(rung.load(run.path).predict(new)["prediction"]) == ["yes", "no", "no"]


def test_the_score_of_a_text_column_is_no_shift():
    frame = pd.read_csv(real("tables/titanic.csv")).sample(frac=1, random_state=0)
    found = rung.check(frame[:600], target="Survived", dev=frame[600:]).findings
    assert "shift" not in [one.kind for one in found]


def test_a_frozen_encoder_keeps_its_weights_and_needs_its_folder_no_more(tmp_path):
    from safetensors.torch import load_file

    encoder = tiny_bert(tmp_path / "bert")
    given = load_file(tmp_path / "bert/model.safetensors")["embeddings.word_embeddings.weight"]
    run = rung.train(reviews(), target="liked", model=encoder, frozen=True, **QUICK)
    (tmp_path / "bert").rename(tmp_path / "gone")
    stored = load_file(run.path / "weights.safetensors")
    assert [v.equal(given) for k, v in stored.items() if "word_embeddings" in k] == [True]
    assert len(rung.load(run.path).predict([*GOOD, *BAD])) == 8


def test_tune_and_improve_take_text():
    tuned = rung.tune(reviews(), target="liked", trials=4, folds=0)
    assert tuned.scores["test"]["accuracy"].value > 0.9
    settings = {"model": "textcnn", "hidden": [8], "epochs": 4, "learning_rate": 1e-7}
    stuck = rung.train(reviews(200), target="liked", **settings)
    assert (
        rung.improve(stuck, data=reviews(200), rounds=1).ladder[-1].error < stuck.ladder[-1].error
    )


def test_sentences_with_bare_quotes_keep_all_their_rows(tmp_path):
    paths = sorted(real("text/sentiment-sentences").glob("*.txt*"))
    for path in (path for path in paths if "readme" not in path.name.lower()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        found = rung.check(path, target="1")
        assert content.count(b"\n") == 1000 == sum(found.examples.values())


def test_a_table_of_text_takes_the_settings_of_text_beside_a_file_named_as_its_target():
    written(Path("liked"), ["a stray file"])
    run = rung.train(saved(reviews(), Path("a.csv")), target="liked", word_ngrams=1, **QUICK)
    assert len(run.predict(written(Path("new.txt"), ["Review, film and tea", *NEW]))) == 3
    foreign = reviews(4).assign(review="Это очень хорошо")
    assert "4 of 4 texts hold little or nothing" in messages(run.evaluate(foreign))
    for text in ("", "great film " * 40):
        with pytest.raises(rung.RungError, match="in a list"):
            run.predict(text)


def test_files_of_lines_are_predicted_by_line_and_their_errors_show_the_text():
    frame = reviews()
    for label, texts in {"good": frame["review"][:60], "bad": frame["review"][60:]}.items():
        written(Path("data", f"{label}.txt"), list(texts))
    run = rung.train("data", **QUICK)
    assert list(run.predict("data", out="out.txt")["id"][:2]) == ["bad.txt:1", "bad.txt:2"]
    assert len(Path("out.txt").read_text().splitlines()) == 120
    assert set() < set(pd.read_csv(run.path / "errors.csv")["text"]) <= set(frame["review"])


@pytest.mark.parametrize(("suffix", "words"), [("txt", "look like tables"), ("conll", "one file")])
def test_a_folder_of_other_files_is_not_taken_for_classes(suffix, words):
    for name in "ab":
        written(Path("data", f"{name}.{suffix}"), ["fine\t1", "poor\t0"] * 9)
    with pytest.raises(rung.RungError, match=words):
        rung.check("data")


@pytest.mark.parametrize(("paid", "trials"), [(50, 1), (145, 3), (1e6, 8)])
def test_a_bag_keeps_within_its_budget_and_its_counts_replay_the_plan(paid, trials, monkeypatch):
    prepared = prepare(Sources(reviews()), Settings(task="text", target="liked"))
    task, examples, split = prepared.task, prepared.examples, prepared.split
    monkeypatch.setattr(Planner, "timed_epochs", lambda *arguments: paid)
    plan = task.model.plan(examples, split, 1.0, TrainContext())
    networks = 2 * len(plan.candidates) + 3
    assert (len(split.folds), len(plan.candidates)) == (5, trials)
    assert networks * plan.candidates[0].epochs <= paid
    again = task.with_input(settings=Settings(**plan.counts)).model
    assert again.plan(examples, split, None, TrainContext()).candidates == plan.candidates


def test_a_table_with_its_texts_under_another_name_is_told_the_setting():
    frame = reviews()
    run = rung.train(list(frame["review"]), list(frame["liked"]), **QUICK)
    path = saved(frame.rename(columns={"liked": "label"}), Path("new.csv"))
    for verb in (run.predict, run.evaluate):
        with pytest.raises(rung.RungError, match="--set text_column=NAME"):
            verb(path)
    assert len(run.predict(path, text_column="review")) == len(frame)
    with pytest.raises(rung.RungError, match="'label'") as refusal:
        run.evaluate(frame.rename(columns={"review": "text"}))
    assert "text_column" not in str(refusal.value)
