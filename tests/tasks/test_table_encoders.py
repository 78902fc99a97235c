"""A table's columns of prose, images and sound, through tiny encoders in the defaults' place."""

import base64

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image

import rung
from rung.data.table import Column, ColumnType
from rung.run import folder
from rung.serving.kinds import kind_of
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.predict.inference import Predictor
from rung.workflows.train.preparation import prepare
from tests.made import messages, saved
from tests.made_images import tiny_encoder
from tests.made_texts import reviews
from tests.tasks.test_text_transfer import defaults, go_offline, hub  # noqa: F401 (fixtures)

QUICK = {"task": "table", "target": "kept", "trials": 1, "folds": 0, "epochs": 40}


def with_price(frame, good):
    """``kept`` needs both the price and what only the other column tells."""
    price = np.random.default_rng(1).normal(size=len(frame))
    return frame.assign(price=price, kept=np.where(good & (price > -0.5), "yes", "no"))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """Red and blue images. Their names tell nothing."""
    monkeypatch.setattr("rung.tasks.image.DEFAULT_ENCODER", tiny_encoder(tmp_path / "encoder"))
    rng, red = np.random.default_rng(0), np.random.default_rng(2).random(150) < 0.6
    (tmp_path / "photos").mkdir()
    for row, is_red in enumerate(red):
        pixels = rng.integers(80, size=(12, 12, 3), dtype=np.uint8)
        pixels[..., 0 if is_red else 2] += 150
        Image.fromarray(pixels).save(tmp_path / f"photos/{row}.png")
    frame = pd.DataFrame({"photo": [f"photos/{row}.png" for row in range(150)]})
    return with_price(frame, red), red


def test_an_image_column_is_used_beside_the_others(photos, tmp_path):
    frame, red = photos
    (tmp_path / "photos/0.png").write_text("damaged")
    frame.loc[1, "photo"] = None
    run = rung.train(path := saved(frame, tmp_path / "items.csv"), **QUICK)
    assert "In 1 of 150 rows, the file of 'photo'" in messages(run, "input")
    found = rung.load(run.path).predict(path)
    assert (
        (found["prediction"] == frame["kept"]).mean()
        > 0.93
        > (red == (frame["kept"] == "yes")).mean()
    )
    assert rung.diagnose(run.path, data=path).ladder == run.ladder

    task, row = Predictor.of(folder.read(run.path), None, {}).task, int(np.flatnonzero(red)[2])
    file, price = tmp_path / frame["photo"][row], frame["price"][row]
    kind = kind_of(task.input.spec())
    sent = kind.validate([{"photo": base64.b64encode(file.read_bytes()).decode(), "price": price}])
    numbers = task.examples(path, labelled=False).inputs.numbers[[row]]
    np.testing.assert_allclose(
        task.examples(sent, labelled=False).inputs.numbers, numbers, atol=1e-4
    )
    named = [{"photo": str(file), "price": price}]
    with pytest.raises(rung.RungError, match="opens no path"):
        kind.validate(named)
    for refused in (run.predict, run.answer):
        with pytest.raises(rung.RungError, match="only in a DataFrame"):
            refused(named)
    assert run.predict(pd.DataFrame(named))["prediction"][0] == found["prediction"][row]


@pytest.mark.parametrize("suffix", ["png", "wav"])
def test_a_column_of_files_is_left_out_without_its_encoder(tmp_path, monkeypatch, suffix):
    go_offline(monkeypatch)
    frame = pd.DataFrame({"file": [f"item-{row % 20}.{suffix}" for row in range(60)]})
    for name in frame["file"]:
        if suffix == "png":
            Image.new("RGB", (8, 8)).save(tmp_path / name)
        else:
            soundfile.write(tmp_path / name, np.zeros(800), 8000)
    path = saved(frame := with_price(frame, True), tmp_path / "items.csv")
    run = rung.train(path, **QUICK)
    again = rung.diagnose(run.path)
    assert again.ladder == run.ladder
    for findings in (run.findings, again.findings):
        (lack,) = (finding for finding in findings if finding.kind == "from-scratch")
        assert lack.severity == "warning" and "left out" in lack.message
        assert "Hugging Face cache" in lack.advice
    assert len(run.predict(frame[["price"]])) == 60
    with pytest.raises(rung.RungError, match=r"could not be downloaded.*Hugging Face cache"):
        rung.train(path, pretrained=True, **QUICK)
    small = Settings(task="table", target=["kept"], require=["size_mb<5"])
    prepared = prepare(Sources(path), small)
    assert prepared.task.input.columns == ("price",)
    assert any("'size_mb<5'" in note.message for note in prepared.examples.notes)


def test_a_table_is_not_advised_to_name_an_encoders_folder(defaults, hub, monkeypatch):  # noqa: F811
    go_offline(monkeypatch)
    frame = reviews(60)
    frame = with_price(frame, frame.pop("liked") == "yes")
    notes = prepare(Sources(frame), Settings(task="table", target=["kept"])).examples.notes
    (lack,) = (note for note in notes if note.kind == "from-scratch")
    assert "Hugging Face cache" in lack.advice and "FOLDER" not in lack.advice
    with pytest.raises(rung.RungError, match="take the default encoders"):
        rung.train(frame, pretrained=hub(""), **QUICK)


def test_a_text_keeps_its_encoder_only_if_that_improves_on_its_ngrams(defaults, monkeypatch):  # noqa: F811
    frame = reviews(200)
    frame = with_price(frame, frame.pop("liked") == "yes")

    def train(gain):
        monkeypatch.setattr("rung.inputs.encoded_columns._MIN_GAIN", gain)
        return rung.train(frame, **QUICK)

    assert "encoders" not in folder.read(train(0.9).path).manifest.state
    run = train(-1.0)
    assert list(folder.read(run.path).manifest.state["encoders"]) == ["review"]
    assert (rung.load(run.path).predict(frame)["prediction"] == frame["kept"]).mean() > 0.9
    assert rung.diagnose(run.path, data=frame).ladder == run.ladder


@pytest.mark.slow
def test_the_export_gives_a_columns_scores(photos, tmp_path):
    import onnxruntime

    path = saved(photos[0], tmp_path / "items.csv")
    export = (run := rung.train(path, **QUICK)).export()
    (scorer,) = Predictor.of(folder.read(run.path), None, {}).task.input.scorers
    (entry,) = export.facts["encoders"]
    side, file = scorer.input.form.size, tmp_path / "photos/5.png"
    pixels = np.asarray(Image.open(file).resize((side, side), Image.Resampling.BICUBIC), np.float32)
    session = onnxruntime.InferenceSession(export.path / entry["graph"])
    (scores,) = session.run(
        None, {session.get_inputs()[0].name: pixels.transpose(2, 0, 1)[None] / 255}
    )
    cell = base64.b64encode(file.read_bytes()).decode()
    column = Column(ColumnType("photo", "text"), np.zeros(1, np.int32), (cell,))
    np.testing.assert_allclose(scores, scorer.scores(column), atol=0.05)
