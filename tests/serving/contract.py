"""What the server must do for every task. `tests/test_contract.py` runs it on each fixture."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from torch.utils.data import Subset, TensorDataset

import rung
from rung.serving.model import Reply
from tests import made_scenes
from tests.serving.calling import assert_same, encoded, png, records, refused, served

ROWS = [5, 0, 11, 3, 8, 21, 22, 30]
WITHOUT_LABELS = ("language-model", "vectors", "generative")


def kind_of(client):
    body = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["requestBody"]
    return body["content"]["application/json"]["schema"]["properties"]["inputs"]["items"]["title"]


def inputs_of(client, source):
    if isinstance(source, pd.DataFrame):
        return records(source)
    if isinstance(source, Subset):
        return [one.tolist() for one, _ in source]
    return source if kind_of(client) == "text" else [encoded(Path(one)) for one in source]


def wav(samples, rate):
    soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    return file.getvalue()


def awkward(kind, usual):
    """Inputs that are well formed, but at the edge of what there can be."""
    if kind == "row":
        return [dict.fromkeys(usual, cell) for cell in (None, "", "\0", -1e308, 10**400, True, [])]
    if kind == "image":
        return [encoded(png(np.zeros(shape, np.uint8))) for shape in ((1, 1), (1, 900), (5, 3, 4))]
    if kind == "sound":
        clips = [([0.5], 8_000), ([], 8_000), ([np.nan, 1e38] * 900, 96_000), ([0, 0], 1)]
        return [encoded(wav(np.array(samples, float), rate)) for samples, rate in clips]
    if kind == "text":
        return ["", " \r\n", "\0", "😀漢", "x" * 2_000, __file__]
    return [np.full(np.shape(usual), 1e38).tolist()]


def label_for(task, place, predictions):
    """Labels that are partly right, where that is easy."""
    own, width, height = predictions[place], made_scenes.WIDTH, made_scenes.HEIGHT
    if task == "detect":
        boxes, labels = [*own["boxes"][:1], [1, 2, 20, 21]], [*own["labels"][:1], "red"]
        return {"boxes": boxes[: place % 3], "labels": labels[: place % 3]}
    if task == "segment":
        return encoded(png((np.indices((height, width))[1] > 4 * place + 4).astype(np.uint8)))
    if task == "keypoints":
        return [[x + place + 2, y + 1] for x, y in own["keypoints"]]
    if task == "tag":
        return ["B-PER", *("O" if tag[0] == "I" else tag for tag in own["tags"][1:])]
    simple = {
        "faces": f"person {place % 3}",
        "translate": "one two three",
        "transcribe": "Up, down!",
        "trigger": [0.2][: place % 2],
    }
    return simple[task] if task in simple else predictions[place // 2]["prediction"]


def read_back(task, path):
    if task != "dataset":
        return path
    frame = pd.read_json(path, lines=True, precise_float=True)
    return TensorDataset(*(torch.tensor(frame[name].tolist()) for name in frame))


def check_answers(fixture, run):
    expected = run.predict(fixture.some(ROWS))
    with served(run, device="cpu") as client:
        inputs = inputs_of(client, fixture.some(ROWS))
        predictions = client.predict(inputs)["predictions"]
        assert_same(predictions, expected)
        described = client.get("/openapi.json").json()["paths"]["/predict"]["post"]["responses"]
        schema = described["200"]["content"]["application/json"]["schema"]
        on_request = {"set", "low", "high", "explained", "baseline", "reasons", "effects"}
        on_request |= {"heatmap", "embedding"}
        keys = {*schema["properties"]["predictions"]["items"]["properties"]}
        assert keys - {*predictions[0], *on_request, "out_of_range"} == {"error"}
        assert keys >= {*predictions[0]}
        assert client.predict([]) == {"predictions": []}
        for bad in (None, 7, [[], [1]], {"no such column": {}}):
            assert client.post("/predict", json={"inputs": [bad]}).status_code == 422
        drift = client.get("/drift").json()
        assert drift["examples"] == len(ROWS)
        assert drift["inputs"]
        for one in awkward(kind_of(client), inputs[0]):
            response = client.post("/predict", json={"inputs": [one]})
            assert response.status_code in (200, 422), one
        assert client.get("/drift").status_code == 200
    model = run._served({"device": "cpu"})
    replies = model.replies([model.ask(model.kind.parsed([one])) for one in inputs])
    assert all(isinstance(one, Reply) for one in replies)
    assert_same([one.outputs[0] for one in replies], expected)


def check_joint_answers(fixture, run):
    expected = run.predict(fixture.some(ROWS), coverage=0.8)
    with served(run, log="log.db", device="cpu") as client:
        inputs = inputs_of(client, fixture.some(ROWS))
        predictions = client.predict(inputs, coverage=0.8)["predictions"]
        found = pd.DataFrame(predictions).drop(columns="id")
        pd.testing.assert_frame_equal(found, pd.DataFrame(records(expected)), atol=1e-5, rtol=1e-5)
        assert client.predict([]) == {"predictions": []}
        assert client.get("/openapi.json").status_code == 200
        assert client.get("/ladder").json()["predictions"] == len(expected)
        for row in awkward("row", inputs[0]):
            for rows in ([row], [*inputs[:9], row]):
                assert client.post("/predict", json={"inputs": rows}).status_code in (200, 422), row
        refused(client.get("/drift"), 409, "rung evaluate")
        refused(client.label(predictions[:1], [1.0]), 422, "no labels")


def check_feedback(fixture, run, folder):
    """The rung production is what `evaluate` finds in the training data that is written out."""
    with served(run, log=folder / "log.db", device="cpu") as client:
        predictions = client.predict(inputs_of(client, fixture.some(ROWS)))["predictions"]
        if fixture.task in WITHOUT_LABELS:
            refused(client.label(predictions[:1], ["x"]), 422, "no labels")
            assert client.get("/ladder").json()["predictions"] == len(ROWS)
            return
        for bad in (None, {"x": 1}, [[[]]], ""):
            refused(client.label(predictions[:1], [bad]), 422, "is refused")
        labels = [label_for(fixture.task, place, predictions) for place in range(len(ROWS))]
        for place in range(2):
            client.label(predictions[place : place + 1], labels[place : place + 1])
            assert client.get("/ladder").json()["labeled"] == place + 1
        assert client.label(predictions, labels).json() == {"stored": len(ROWS)}
        standing = client.get("/ladder").json()
    out = folder / "new" / ("labels.txt" if fixture.task == "tag" else "labels.jsonl")
    assert rung.feedback(folder / "log.db", run, out=out).written == len(ROWS)
    scores = run.evaluate(read_back(fixture.task, out)).scores
    assert standing["ladder"][-1]["rung"] == "production"
    found = {name: one["value"] for name, one in standing["scores"].items()}
    assert found == pytest.approx({name: one.value for name, one in scores.items()}, abs=1e-4)


def check_trial(fixture, run, folder):
    with served(run, run, log=folder / "log.db", device="cpu") as client:
        inputs = inputs_of(client, fixture.some(ROWS))
        answers = [client.predict([one], key=key) for key, one in enumerate(inputs)]
        if fixture.task in (*WITHOUT_LABELS, "faces"):
            refused(client.get("/comparison"), 422, "rung compare")
            return
        assert [arm["callers"] for arm in client.get("/comparison").json()["arms"]] == [0, 0]
        predictions = [one["predictions"][0] for one in answers]
        labels = [label_for(fixture.task, place, predictions) for place in range(len(ROWS))]
        client.label(predictions, labels)
        counts = {arm["arm"]: arm["callers"] for arm in client.get("/comparison").json()["arms"]}
    assert counts == {arm: sum(one["arm"] == arm for one in answers) for arm in "AB"}
