"""Other tools' files choose their task, and a run reads them alike wherever they come."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rung
from rung import tasks
from rung.settings import Settings
from rung.task import Sources
from tests.made import QUICK
from tests.made_exports import class_label, hub_parquet, json_lines
from tests.made_texts import reviews, tagged, written
from tests.serving.calling import served


def test_a_hub_s_folder_gives_its_splits_but_not_a_test_set_without_labels():
    frame, features = reviews(60), {"liked": class_label(["no", "yes"])}
    frame["liked"] = (frame["liked"] == "yes").astype(int)
    parts = {"train-0": frame[:20], "train-1": frame[20:40], "validation-0": frame[40:50]}
    for name, part in (parts | {"test-0": frame[50:].assign(liked=-1)}).items():
        hub_parquet(Path(f"reviews/data/{name}.parquet"), part.to_dict("list"), features)
    task, raw = tasks.read(Sources("reviews"), Settings(target=["liked"]))
    assert task.name == "text" and raw.given.tolist() == [0] * 40 + [1] * 10


def test_token_lists_and_fasttext_lines_need_no_flag():
    rows = [{"tokens": words, "ner_tags": tags} for words, tags in zip(*tagged(30), strict=True)]
    json_lines(Path("ner/train.jsonl"), rows[:20]), json_lines(Path("ner/test.jsonl"), rows[20:])
    task, raw = tasks.read(Sources("ner"), Settings())
    assert task.name == "tag" and raw.given.tolist() == [0] * 20 + [2] * 10
    lines = [f"__label__{row.liked} {row.review}" for row in reviews(30).itertuples()]
    task, raw = tasks.read(Sources(written(Path("train.txt"), lines)), Settings())
    assert task.name == "text" and len(raw.given) == 30


@pytest.mark.slow
def test_nested_rows_get_one_answer_from_any_format_and_from_the_server():
    x = np.random.default_rng(0).normal(size=(200, 4)).round(2)
    rows = [
        {
            "user": {"age": a},
            "vector": [b, c],
            "crp": "<-1" if d < -1 else d,
            "tags": ["x", "y"][: n % 3],
            "sold": a + b + d > 0,
        }
        for n, (a, b, c, d) in enumerate(x.tolist())
    ]
    run = rung.train(json_lines(Path("rows.jsonl"), rows), "sold", **QUICK)
    assert run.scores["test"]["accuracy"].value > 0.8
    expected = run.predict("rows.jsonl").filter(like="probability").to_numpy()
    pd.DataFrame(rows).to_csv("rows.csv", index=False)
    np.testing.assert_allclose(run.predict("rows.csv").filter(like="probability"), expected)
    with served(run) as client:
        for place in (0, int(np.argmin(x[:, 3]))):
            (answer,) = client.predict([rows[place]])["predictions"]
            assert list(answer["probabilities"].values()) == pytest.approx(
                expected[place], abs=1e-5
            )
