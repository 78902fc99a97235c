"""Embeddings, novelty and explanations of images, texts and clips, through ``predict``."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import rung
from rung.nets.vision import load_encoder
from rung.workflows.predict.attributions import delete_sound, delete_span, word_spans
from tests import made_images, made_sounds, made_texts
from tests.serving.calling import png

SIDE = 24


def marked(count, seed):
    """Noise with a small bar across or down, anywhere, and each bar's centre."""
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 60, (count, SIDE, SIDE), dtype=np.uint8)
    corners = rng.integers(1, SIDE - 7, (count, 2))
    for row, (image, (top, left)) in enumerate(zip(images, corners, strict=True)):
        height, width = (2, 6) if row % 2 else (6, 2)
        image[top : top + height, left : left + width] += 190
        corners[row] += height // 2, width // 2
    return images, np.where(np.arange(count) % 2, "across", "down"), corners


@pytest.fixture(scope="module")
def cnn(tmp_path_factory):
    settings = {"channels": [8, 12], "hidden": [], "head_pooling": "max", "epochs": 12, "shift": 0}
    return rung.train(marked(300, 0)[:2], out=tmp_path_factory.mktemp("cnn"), **settings)


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    encoder = made_images.tiny_encoder(folder / "encoder")
    settings = {"pretrained": encoder, "image_size": 12, "trials": 1, "frozen": True}
    return rung.train(made_images.shapes(150), out=folder / "run", examples=False, **settings)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    settings = {"pretrained": False, "epochs": 10, "trials": 1, "folds": 2}
    return rung.train(
        made_texts.reviews(200), "liked", out=tmp_path_factory.mktemp("bag"), **settings
    )


@pytest.fixture(scope="module")
def whistles(tmp_path_factory):
    made_sounds.class_folders((folder := tmp_path_factory.mktemp("whistles")) / "clips", each=40)
    settings = made_sounds.TINY | made_sounds.STILL | {"epochs": 10, "model": "cnn"}
    return rung.train(folder / "clips", out=folder / "run", **settings)


def chances(run, inputs, classes):
    table = run.predict(inputs)
    return np.array([table[f"probability_{name}"][row] for row, name in enumerate(classes)])


def test_deleting_what_a_heat_map_marks_undoes_the_answer_and_deleting_elsewhere_does_not(cnn):
    images, names, _ = marked(30, 1)
    table = cnn.predict(images, explain=True)
    assert table["explained"].tolist() == names.tolist()
    heat = np.stack([Image.fromarray(np.float32(m)).resize((SIDE, SIDE)) for m in table["heatmap"]])
    hottest = heat >= np.quantile(heat, 0.85, axis=(1, 2), keepdims=True)
    rng = np.random.default_rng(0)
    random = np.stack([np.roll(mask, rng.integers(SIDE, size=2), (0, 1)) for mask in hottest])
    own, other = (chances(cnn, np.where(m, np.uint8(30), images), names) for m in (hottest, random))
    assert own.mean() < 0.6 and other.mean() > 0.85


@pytest.mark.parametrize("resize", ["stretch", "pad", "crop"])
def test_a_heat_map_lies_over_the_whole_original_image(resize):
    def widened(images):
        return [Image.fromarray(np.pad(i, ((0, 0), (12, 12)), constant_values=30)) for i in images]

    images, names, centres = marked(120, 2)
    settings = {"channels": [8], "hidden": [], "head_pooling": "max", "epochs": 15, "shift": 0}
    run = rung.train((widened(images), names), resize=resize, image_size=32, **settings)
    table = run.predict(widened(images[:10]), explain=True, pictures="drawn")
    peaks = np.array([np.unravel_index(np.argmax(m), (16, 16)) for m in table["heatmap"]])
    misses = (peaks + 0.5) / 16 * (SIDE, 2 * SIDE) - np.add(centres[:10], (0, 12))
    assert np.median(np.abs(misses), axis=0).max() < 3
    assert Image.open(next(Path("drawn").iterdir())).size == (320, 2 * 160 + 2)


def test_the_weightiest_word_is_the_one_that_decides_and_its_effect_is_its_deletion(bag):
    texts = made_texts.reviews(20, seed=1)["review"].tolist()
    table = bag.predict(texts, effects=True)
    assert table["reason_1"].isin(made_texts.GOOD + made_texts.BAD).all()
    pairs = [*zip(texts, table["reason_1"], strict=True)]
    without = chances(bag, [t.replace(f" {word}", "") for t, word in pairs], table["explained"])
    rng, before = np.random.default_rng(0), chances(bag, texts, table["explained"])
    random = [" ".join(np.delete(t.split(), rng.integers(len(t.split())))) for t in texts]
    assert without.mean() + 0.2 < chances(bag, random, table["explained"]).mean()
    expected = np.log(before / (1 - before)) - np.log(without / (1 - without))
    np.testing.assert_allclose(table["effect_1"], expected, atol=1e-3)
    assert [part["part"] for part in table["effects"][0]] == texts[0].split()


def test_offsets_count_in_the_text_with_composed_accents_and_one_character_line_ends(bag):
    (effects,) = bag.predict(["cafe\u0301\r\ntea"], effects=True)["effects"]
    assert [(part["start"], part["end"]) for part in effects] == [(0, 4), (5, 8)]


def test_words_are_found_in_any_script_and_a_long_text_goes_by_runs_of_them(bag):
    text = "Don't 送餐 👍🏽!"
    assert [text[a:b] for a, b in word_spans(text)] == ["Don't", "送", "餐", "👍🏽", "!"]
    assert [delete_span("a b c", *span) for span in word_spans("a b c")] == ["b c", "a c", "a b"]
    long = "the bus " * 300 + "was superb"
    table = bag.predict([long, "", "great"], effects=True)
    assert "superb" in table["reason_1"][0] and len(table["effects"][0]) <= 64
    assert pd.isna(table["reason_1"][1]) and table["reason_1"][2] == "great"


def test_deleting_the_marked_band_or_moment_of_a_clip_costs_more_than_deleting_another(whistles):
    rng, rate = np.random.default_rng(1), made_sounds.RATE
    clips = [(made_sounds.word(name, rng), rate) for name in ("high", "up", "down") * 3]
    table = whistles.predict(clips, effects=True, pictures="drawn")
    assert (np.shape(table["heatmap"][0]), len([*Path("drawn").iterdir()])) == ((8, 12), 9)
    band = max(table["effects"][0], key=lambda part: part["effect"])
    assert band["low"] <= 2600 * 1.07 and band["high"] >= 2600 * 0.93
    assert np.argmax(np.sum(table["heatmap"][0], axis=1)) <= 1

    def after(choose):
        parts = map(choose, table["effects"])
        deleted = [(delete_sound(*clip, p), rate) for clip, p in zip(clips, parts, strict=True)]
        return chances(whistles, deleted, table["explained"]).mean()

    random = np.mean([after(lambda parts: parts[rng.integers(len(parts))]) for _ in range(3)])
    assert after(lambda parts: max(parts, key=lambda part: part["effect"])) + 0.1 < random


def test_deleting_sound_takes_just_that_band_or_stretch():
    seconds = np.arange(8000) / 8000
    low, high = (np.sin(2 * np.pi * hertz * seconds).astype(np.float32) for hertz in (300, 2000))
    np.testing.assert_allclose(
        delete_sound(low + high, 8000, {"low": 1500, "high": 2500}), low, atol=1e-4
    )
    cut = delete_sound(low, 8000, {"start": 0.25, "end": 0.5})
    assert not cut[2000:4000].any() and (cut[:1950] == low[:1950]).all()
    assert (cut[4050:] == low[4050:]).all()


def test_a_number_and_several_labels_are_each_explained():
    frame = made_texts.reviews(150)
    frame["stars"] = np.where(frame.pop("liked") == "yes", 5.0, 1.0) + np.linspace(0, 0.1, 150)
    frame["about"] = [
        "tea|bus" if "tea" in t else "bus" if "bus" in t else "else" for t in frame["review"]
    ]
    run = rung.train(
        frame,
        ["stars", "about"],
        type={"about": "labels"},
        pretrained=False,
        trials=1,
        folds=0,
        epochs=30,
    )
    (row,) = run.predict(["the tea and the park were superb"], explain=True).to_dict("records")
    assert row["stars.reason_1"] == "superb" and 0.5 < row["stars.effect_1"] < 4
    assert row["about.explained"] in ("tea", "bus") and row["about.reason_1"] == "tea"
    (answer,) = run.answer(["the tea and the park were superb"], explain=True)
    assert answer["reasons"]["stars"][0]["effect"] == row["stars.effect_1"]


def test_an_embedding_is_the_encoders_own_features(frozen):
    images = made_images.shapes(5, seed=1)[0]
    encoder = load_encoder(None, str(frozen.path.parent / "encoder"))
    with torch.no_grad():
        expected = encoder(torch.from_numpy(images)[:, None] / 255)
    embeddings = torch.tensor(frozen.predict(images, embed=True)["embedding"].tolist())
    assert torch.cosine_similarity(embeddings, expected).min() > 0.999


def test_a_network_from_scratch_embeds_by_its_penultimate_layer(cnn):
    images, names, _ = marked(40, 3)
    vectors = np.array(cnn.predict(images, embed=True)["embedding"].tolist())
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) + 1e9 * np.eye(40)
    assert vectors.shape == (40, 12) and (names[distances.argmin(axis=1)] == names).all()


def test_inputs_unlike_training_are_marked_and_ordinary_ones_are_not(frozen, bag, whistles, caplog):
    rng, rate = np.random.default_rng(4), made_sounds.RATE
    cases = [
        (
            frozen,
            [*made_images.shapes(60, seed=4)[0]],
            [*rng.integers(256, size=(5, 12, 12), dtype="u1")],
        ),
        (bag, [*made_texts.reviews(60, seed=4)["review"]], ["My card has not arrived", "送餐很快"]),
        (
            whistles,
            [(made_sounds.word(name, rng), rate) for name in [*made_sounds.PITCHES] * 10],
            [(0.1 * rng.normal(size=2400), rate)],
        ),
    ]
    for run, ordinary, others in cases:
        assert run.predict(ordinary)["out_of_distribution"].mean() <= 0.15
        caplog.clear()
        assert run.predict(others)["out_of_distribution"].all()
        assert f"{len(others)} of {len(others)} inputs are unlike any" in caplog.text


def test_results_depend_on_the_input_alone_and_an_unreadable_one_keeps_its_row(cnn):
    files = [png(image) for image in marked(4, 5)[0]]
    together = cnn.predict([files[0], b"no image", *files[1:]], explain=True, embed=True)
    (alone,) = cnn.answer(files[1:2], explain=True, embed=True)
    assert pd.isna(together["novelty"][1]) and "image" in together["error"][1]
    for key in ("heatmap", "embedding", "novelty"):
        np.testing.assert_allclose(together[key][2], alone[key], atol=0.011)


def test_the_report_explains_some_examples_unless_none_may_be_stored(cnn, bag, whistles, frozen):
    for run in (cnn, bag, whistles, frozen):
        shown = "dev predictions rest on" in (run.path / "diagnosis.json").read_text()
        assert shown == ("dev predictions rest on" in (run.path / "report.html").read_text())
        assert shown == (run is not frozen)


def test_a_model_that_has_seen_dev_keeps_its_rate_of_false_alarms():
    run = rung.train(made_images.shapes(300), final=True, **made_images.TINY_CNN)
    assert run.predict(made_images.shapes(200, seed=1)[0])["out_of_distribution"].mean() < 0.1
    assert run.predict(made_images.noise(3, 12, 12))["out_of_distribution"].all()


@pytest.mark.slow
def test_an_export_gives_the_novelty_without_a_second_pass_of_the_encoder(frozen, monkeypatch):
    pytest.importorskip("onnxruntime")
    files = [png(image) for image in made_images.shapes(7, seed=6)[0]]
    expected = frozen.predict(files, embed=True)
    frozen.export()
    exported = rung.load(frozen.path)
    exported.answer(files[:1])
    monkeypatch.setattr("rung.nets.vision.transfer.ImageFeatures.forward", None)
    answers = pd.DataFrame(exported.answer(files, embed=True))
    np.testing.assert_allclose([*answers["embedding"]], [*expected["embedding"]], atol=0.05)
    np.testing.assert_allclose(answers["novelty"], expected["novelty"], atol=0.1)


def test_other_tasks_say_that_they_have_no_embedding():
    run = rung.train(pd.DataFrame({"x": np.arange(60.0), "y": np.arange(60) // 30}), "y", trials=1)
    with pytest.raises(rung.RungError, match="--embed is for the tasks image, text and audio"):
        run.predict(pd.DataFrame({"x": [1.0]}), embed=True)
    assert "novelty" not in run.predict(pd.DataFrame({"x": [1.0]}))
