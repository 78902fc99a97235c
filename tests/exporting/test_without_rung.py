"""Programs that follow an export's README, with nothing of rung's, get rung's answers."""

import json
import math
import unicodedata
from hashlib import blake2b

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import regex
import soundfile
from tokenizers import Tokenizer

import rung
from rung.data.text.tokens import Vocabulary
from rung.inputs.text import exports
from tests import made_sounds, made_texts
from tests.made import shop


class Folder:
    def __init__(self, run):
        self.path = run.export().path
        self.facts = self.file("export.json")["facts"]

    def file(self, name):
        path = self.path / name
        return np.load(path) if name.endswith(".npy") else json.loads(path.read_text("utf-8"))

    def graph(self, name="model"):
        session = onnxruntime.InferenceSession(self.path / f"{name}.onnx")
        names = [one.name for one in session.get_outputs()]
        return lambda **feed: dict(zip(names, session.run(None, feed), strict=True))


def ngrams(text, facts, hashes):
    words = regex.findall(facts["pattern"], unicodedata.normalize("NFC", text).lower(), regex.V1)
    units = [int.from_bytes(blake2b(w.encode(), digest_size=8).digest(), "little") for w in words]
    shouted = regex.findall(r"\p{Lu}{2,}", unicodedata.normalize("NFC", text))
    shouted = [
        blake2b(w.encode(), digest_size=8).digest() for w in shouted and [*shouted, "ALL CAPITALS"]
    ]
    letters, most = [*map(ord, f" {' '.join(words)} ")], facts["character_ngrams"]
    kinds = (units, range(1, facts["word_ngrams"] + 1)), (letters, range(3, most + 1))
    kinds += (([int.from_bytes(one, "little") for one in shouted], [1]),)
    found = set()
    for run in (s[i : i + n] for s, sizes in kinds for n in sizes for i in range(len(s) - n + 1)):
        h = 1
        for unit in run:
            h = (h + unit) * 0x9E3779B97F4A7C15 % 2**64
            h ^= h >> 29
        found.add(h - 2**64 * (h >= 2**63))
    return [place + 1 for place, one in enumerate(hashes.tolist()) if one in found]


def number(entry, cell):
    if "by_key" in entry:
        return entry["by_key"].get(cell.casefold(), 0)
    part = entry["part"]
    if part == "gap":
        value = float(pd.isna(cell))
    elif pd.isna(cell):
        return 0
    elif part.startswith("has "):
        value = float(part[4:] in cell.split(entry["separator"]))
    elif isinstance(cell, pd.Timestamp):
        days = {"day of year": cell.day_of_year - 1, "day of month": cell.day - 1}
        value = {"value": cell.timestamp(), "weekday": cell.weekday(), **days}[part]
    else:
        value = cell
    return (value - entry["centre"]) / entry["scale"]


def test_a_table_with_every_kind_of_column_and_target():
    rng, frame = np.random.default_rng(0), shop(400)
    frame = frame.assign(
        noise=frame.noise.mask(rng.random(400) < 0.2),
        day=pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=400), "D"),
        street=[f"S{n}" for n in rng.integers(150, size=400)],
        extras=rng.choice(["a;b", "b;c", "a", "c"], 400),
        review=made_texts.reviews(400).review,
        band=np.array(["low", "middle", "high"])[np.digitize(frame["size"], [-0.5, 0.5])],
        tags=np.where(frame["size"] > 0, "big;heavy", "heavy;cheap"),
    )
    kinds = {"street": "category", "review": "text", "extras": "labels", "tags": "labels"}
    settings = {"trials": 2, "folds": 2, "hidden": [16], "epochs": 8, "bins": 4, "type": kinds}
    run = rung.train(frame, ["sold", "price", "band", "tags"], **settings)
    assert len(json.loads((run.path / "run.json").read_text())["members"]) > 1
    own, new = Folder(run), frame[:40].assign(colour=["Mauve", "RED"] * 20)
    rows = new.to_dict("records")
    (text,) = own.facts["texts"]
    hashes, rarity, weights = (own.file(text[key]) for key in ("hashes", "rarity", "weights"))
    for row in rows:
        ids = ngrams(row[text["column"]], own.facts, hashes)
        scores = rarity[ids] / np.linalg.norm(rarity[ids]) @ weights[ids]
        row.update(zip(text["gives"], scores, strict=True))
    numbers = [[number(one, row[one["column"]]) for one in own.facts["numbers"]] for row in rows]
    codes = [
        [
            one["keys"].index(key) if key in one["keys"] else one["other"]
            for one in own.facts["codes"]
            for key in [row[one["column"]].casefold()]
        ]
        for row in rows
    ]
    found = own.graph()(numbers=np.float32(numbers), codes=np.int32(codes))["predictions"]
    expected = run.predict(new)
    for target in own.facts["targets"]:
        name, values = target["name"], found[:, target["start"] : target["stop"]]
        columns = [f"{name}.probability_{one}" for one in target.get("classes", ())]
        np.testing.assert_allclose(values, expected[columns or [f"{name}.prediction"]], 1e-5, 1e-5)
        if name == "sold":
            chosen = np.take(target["classes"], values[:, 1] > target["thresholds"][0])
            assert list(chosen) == list(expected["sold.prediction"])


def test_a_bag_of_ngrams():
    run = rung.train(made_texts.reviews(), "liked", task="text", epochs=3, trials=1, folds=0)
    own, texts = Folder(run), ["A GREAT café, wasn't it?", "", "dull dull tea"]
    model, hashes = own.graph(), own.file("hashes.npy")
    found = [model(ngrams=np.array([ngrams(t, own.facts, hashes) or [0]])) for t in texts]
    columns = [f"probability_{one}" for one in own.facts["targets"][0]["classes"]]
    predictions = np.concatenate([one["predictions"] for one in found])
    np.testing.assert_allclose(predictions, run.predict(texts)[columns], atol=1e-5)


def test_a_clip(tmp_path):
    paths = made_sounds.class_folders(tmp_path / "words", each=8)
    run = rung.train(tmp_path / "words", epochs=5, **made_sounds.TINY)
    own = Folder(run)
    size, hop, silence = (own.facts[key] for key in ("size", "hop", "silence"))
    model, expected = own.graph(), run.predict(paths[::5])
    columns = [f"probability_{one}" for one in own.facts["targets"][0]["classes"]]
    for path, wanted in zip(paths[::5], expected[columns].to_numpy(), strict=True):
        samples, _ = soundfile.read(path)
        samples = np.pad(samples, (size - hop, -len(samples) % hop))
        frames = np.lib.stride_tricks.sliding_window_view(samples, size)[::hop]
        power = np.abs(np.fft.rfft(frames * own.file("window.npy"))) ** 2 @ own.file("mel_bank.npy")
        levels = np.maximum(10 * np.log10(power + 1e-30), silence).T
        spare = max(own.facts["least_frames"] - levels.shape[1], 0)
        levels = np.pad(levels, [(0, 0), (spare // 2, spare - spare // 2)], constant_values=silence)
        found = model(levels=np.float32(levels[None]))["predictions"][0]
        np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_greedy_translation():
    frame = made_texts.spelled_numbers(80)
    settings = {"model": "lstm-attention", "tokens": "characters", "hidden": [32], "epochs": 8}
    run = rung.train(frame, "words", task="translate", **settings)
    own = Folder(run)
    encoder, decoder = own.graph("encoder"), own.graph("decoder")
    read, written = own.file("source.json"), own.file("target.json")
    expected = run.predict(frame[:5], beam_width=1).prediction
    assert any(expected)
    for text, wanted in zip(frame.number[:5], expected, strict=True):
        source = [*map(read.index, text), 3]
        known, tokens = encoder(source=np.array([source])), [2]
        while tokens[-1] != 3 and len(tokens) <= math.ceil(own.facts["growth"] * len(source)) + 5:
            outputs = decoder(token=np.array(tokens[-1:]), **known)
            tokens.append(3 + outputs.pop("log_probabilities")[0, 3:].argmax())
            known |= {name.removeprefix("next_"): value for name, value in outputs.items()}
        assert "".join(written[token] for token in tokens if token > 3).strip() == wanted


@pytest.mark.parametrize("spacing", ["dropped", "kept", "added"])
@pytest.mark.parametrize("unit", ["characters", "words", "subwords"])
def test_the_files_of_a_vocabulary_give_its_numbers(unit, spacing):
    vocabulary = Vocabulary(unit, True, spacing).fitted(list(made_texts.reviews().review), 300)
    outside, raw = (
        exports.tokenising_steps(vocabulary, "own"),
        "The  GREAT cafe\u0301 isn't\tdull 你好",
    )
    text, steps = unicodedata.normalize("NFC", raw).lower(), " ".join(outside.before)
    if "Cut it at white space" in steps:
        text = "".join(f" {piece}" for piece in text.split())
    text = " " * ("put a space in front" in steps) + text
    if unit == "subwords":
        cutter = Tokenizer.from_str(outside.files["own-tokenizer.json"])
        found = [number + 4 for number in cutter.encode(text).ids]
    else:
        known = outside.files["own.json"]
        cut = regex.findall(outside.facts["pattern"], text, regex.V1) if unit == "words" else text
        found = [known.index(one) if one in known else 1 for one in cut]
    assert found == vocabulary.encode([raw])[0].tolist()
