"""Sound and speech from pretrained models. The quick tests use tiny ones with random weights."""

import os
import shutil
import zipfile
from pathlib import Path
from types import SimpleNamespace

import jiwer
import numpy as np
import pandas as pd
import pytest
import soundfile

import rung
from rung.core.errors import RungError
from rung.inputs.sound import pretrained
from rung.nets import default_model
from rung.nets.source import Source, Unavailable
from rung.run import folder
from rung.settings import Settings
from rung.task import PriorRun, Sources
from rung.tasks.sound.transcribe.pretrained import UNTUNED, split_words
from rung.workflows.predict.inference import Predictor
from rung.workflows.train.preparation import prepare
from tests import made_sounds
from tests.exporting.alike import assert_alike_on_onnx
from tests.made_sounds import RATE
from tests.serving.contract import check_answers
from tests.tasks.test_kept_signal import clips

QUICK = {"precision": "float32", "batch_size": 4}


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return made_sounds.tiny_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(scope="module")
def wav2vec2(tmp_path_factory):
    return made_sounds.tiny_wav2vec2(tmp_path_factory.mktemp("wav2vec2"))


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    return made_sounds.sentences(tmp_path_factory.mktemp("said"), 20)


@pytest.fixture(scope="module")
def untuned(whisper, said, tmp_path_factory):
    """A rate too low to change anything, so that dev has nothing to confirm."""
    out = tmp_path_factory.mktemp("untuned")
    return rung.train(said, model=whisper, epochs=1, learning_rate=1e-9, out=out, **QUICK)


@pytest.mark.parametrize(
    ("rate", "change"),
    [
        (44_100, lambda noise, times: noise + 0.02 * np.sin(2 * np.pi * 12_000 * times)),
        (8_000, lambda noise, _: 8 * noise),
    ],
    ids=["a high tone", "loudness alone"],
)
def test_the_heads_get_what_the_encoder_cannot_hear(whisper, rate, change):
    run = rung.train(clips(0, rate, 0.3, change), model=whisper, trials=1)
    assert run.evaluate(clips(1, rate, 0.3, change)).scores["accuracy"].value > 0.95


@pytest.mark.parametrize("family", ["whisper", "wav2vec2"])
def test_a_classifier_needs_neither_its_models_files_nor_batch_mates(family, request, tmp_path):
    model = shutil.copytree(request.getfixturevalue(family), tmp_path / "model")
    paths = made_sounds.class_folders(tmp_path / "words")
    run = rung.train(tmp_path / "words", pretrained=str(model), trials=1)
    shutil.rmtree(model)
    assert run.ladder[1].error < 0.2
    word, _ = soundfile.read(paths[0])
    new = [paths[-1], (word, RATE), (word / 10, RATE), (np.tile(word, 80), RATE), (word[:9], RATE)]
    together = rung.load(run.path).predict(new).select_dtypes(float)
    alone = pd.concat(run.predict([clip]).select_dtypes(float) for clip in new)
    np.testing.assert_allclose(together, alone, atol=1e-4)
    np.testing.assert_allclose(together.iloc[1], together.iloc[2], atol=1e-3)


def test_without_the_hub_a_default_run_trains_from_scratch_and_says_so(said, monkeypatch):
    def unavailable(self, filename):
        raise Unavailable(f"Cannot download {filename}.")

    monkeypatch.setattr(pretrained, "load_default", default_model.load_default)
    monkeypatch.setattr(Source, "_from_hub", unavailable)
    made_sounds.class_folders(Path("words"), 6)
    for data in (said, "words"):
        for settings, severity in (
            ({}, "warning"),
            ({"pretrained": False}, "note"),
            ({"require": ["size_mb<5"]}, "note"),
        ):
            prepared = prepare(Sources(data), Settings(**settings))
            (note,) = (note for note in prepared.examples.notes if note.kind == "from-scratch")
            assert note.severity == severity and prepared.task.input.pretrained is None
        for asked in ({"pretrained": True}, {"frozen": True}, {"finetune_epochs": 1}):
            with pytest.raises(RungError, match="Cannot download"):
                prepare(Sources(data), Settings(**asked))
        first = prepare(Sources(data), Settings())
        again = prepare(Sources(data, prior=PriorRun(first.task.state(), {})), Settings())
        assert {note for note in first.examples.notes if note.kind == "from-scratch"} <= {
            *again.examples.notes
        }


def test_settings_that_the_model_would_ignore_are_refused(whisper, said):
    for settings, words in (
        ({"model": whisper, "tokens": "words"}, "tokens has no effect on a pretrained"),
        ({"model": whisper, "spoken_language": "xx"}, "xx"),
        ({"model": "gru", "frozen": True}, "frozen has no effect"),
        ({"model": "gru", "spoken_language": "en"}, "any model but Whisper"),
        ({"model": "wisper"}, "wisper"),
    ):
        with pytest.raises(RungError, match=words):
            prepare(Sources(said), Settings(**settings))


def test_the_untuned_model_stays_unless_dev_confirms_a_gain(untuned):
    trials = [(trial.settings.get("frozen"), trial.weight) for trial in untuned.summary.trials]
    assert trials == [(True, 1), (None, 0)]
    assert UNTUNED in (untuned.path / "report.html").read_text("utf-8")


def test_silence_has_no_words(untuned):
    sounds = np.zeros(RATE // 2), 0.05 * np.random.default_rng(0).normal(size=20 * RATE)
    found = untuned.predict([(sound, RATE) for sound in sounds])
    assert list(found["prediction"]) == ["", ""] and not any(map(len, found["words"]))


def test_the_words_of_a_long_recording_have_its_times(wav2vec2, said):
    run, (sentence, _) = (
        rung.train(said, model=wav2vec2, frozen=True),
        soundfile.read(said["path"][0]),
    )
    long = np.concatenate([np.zeros(70 * RATE), sentence, np.zeros(40 * RATE)])
    found = run.predict([(long, RATE)]).iloc[0]
    assert found["prediction"].split() == list(found["words"]) != []
    times = np.ravel([found["starts"], found["ends"]], order="F")
    assert (np.diff(times) >= 0).all() and 70 - 30 < times[0] < times[-1] < 70 + 30


@pytest.mark.slow
@pytest.mark.parametrize("family", ["whisper", "wav2vec2"])
def test_a_recogniser_learns_and_is_exported_and_served(family, said, request):
    model = request.getfixturevalue(family)
    run = rung.train(said, model=model, frozen=False, epochs=4, learning_rate=0.01, **QUICK)
    losses = pd.read_parquet(run.path / "history.parquet")["train_loss"]
    assert losses.iloc[-1] < 0.9 * losses.iloc[0]
    assert_exports_alike(run, said[:3], said[3:4])
    assert_serves(run, list(said["path"]))


@pytest.mark.slow
def test_a_classifier_is_fine_tuned_with_augmentation_and_exports(whisper):
    data = clips(0, 22_050, 0.3, lambda noise, times: noise + 0.05 * np.sin(60_000 * times))
    run = rung.train(data, model=whisper, trials=1, speed=0.1, finetune_epochs=1, **QUICK)
    assert run.summary.trials[-1].settings["speed"] == 0.1
    long = np.random.default_rng(0).normal(size=25 * RATE) / 10
    assert_exports_alike(run, [f"{data}/a/0.wav", f"{data}/b/1.wav"], [(long, RATE)])
    assert_serves(run, sorted(Path(data).glob("*/*.wav")))


def assert_serves(run, paths):
    check_answers(SimpleNamespace(some=lambda rows: [paths[n % len(paths)] for n in rows]), run)


def assert_exports_alike(run, *sources):
    run.export()
    assert_alike_on_onnx(Predictor.of(folder.read(run.path), None, {"device": "cpu"}), *sources)


def test_words_are_told_apart_with_and_without_spaces():
    assert [*split_words([" a", "b", ",", " c"])] == [(" ab,", 0, 3), (" c", 3, 4)]
    assert [*split_words([*"A B"])] == [("A", 0, 1), (" B", 2, 3)]
    assert [*split_words(["你", "", "好"])] == [("你", 0, 2), ("好", 2, 3)]


@pytest.mark.slow
@pytest.mark.skipif("RUNG_DATA" not in os.environ, reason="needs RUNG_DATA")
def test_whisper_leaves_out_no_sentence_of_a_long_recording():
    zipfile.ZipFile(Path(os.environ["RUNG_DATA"], "audio", "librispeech-100.zip")).extractall()
    table = pd.read_csv("librispeech_100/transcripts.csv")
    table["file"] = "librispeech_100/" + table["file"]
    run = rung.train(table[::17], model="openai/whisper-tiny", frozen=True)
    some, pauses = table[3::17], (0.3, 0.3, 14, 1, 40, 0)
    parts = [
        np.pad(soundfile.read(path)[0], (0, round(16_000 * pause)))
        for path, pause in zip(some["file"], pauses, strict=True)
    ]
    found = run.predict([(np.concatenate(parts), 16_000)]).iloc[0]
    assert jiwer.wer(" ".join(some["text"]), found["prediction"]) < 0.25
    last_start = sum(map(len, parts[:-1])) / 16_000
    assert found["starts"][found["words"].index("put")] == pytest.approx(last_start, abs=0.5)
