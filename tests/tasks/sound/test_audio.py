import base64
import io
import re
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr

import rung
from rung.settings import Settings
from rung.task import Sources
from rung.workflows.train.preparation import prepare
from tests import made_scenes, made_sounds
from tests.made_sounds import RATE, TINY, recorded


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    return made_sounds.class_folders(tmp_path_factory.mktemp("words"), each=40)


@pytest.fixture(scope="module")
def run(words, tmp_path_factory):
    return rung.train(words[0].parents[1], epochs=12, out=tmp_path_factory.mktemp("run"), **TINY)


def test_it_learns_and_hears_a_word_however_it_is_saved(run, tmp_path):
    assert run.summary.scores["test"]["accuracy"].value > 0.9
    wave = made_sounds.word("down", np.random.default_rng(7))
    stereo = np.tile(soxr.resample(wave, RATE, 44100)[:, None], 2)
    clips = [
        (wave, RATE),
        (wave / 10, RATE),
        recorded(tmp_path / "a.flac", stereo, 44100),
        recorded(tmp_path / "b.mp3", stereo, 44100),
        recorded(tmp_path / "c.wav", np.pad(wave, 400), subtype="PCM_32"),
    ]
    found = run.predict(clips)
    assert list(found["prediction"]) == ["down"] * 5
    np.testing.assert_allclose(*found["probability_down"][:2], atol=1e-3)


def test_silence_one_sample_and_a_broken_file_keep_their_rows(run, tmp_path):
    (tmp_path / "broken.wav").write_text("no sound")
    found = run.predict([(np.zeros(900), RATE), (np.ones(1), RATE), tmp_path / "broken.wav"])
    assert np.isfinite(found["probability_up"][:2]).all()
    assert "broken.wav" in found["error"][2]


def test_the_report_plays_clips_beside_their_spectrograms(words, tmp_path):
    shutil.copytree(words[0].parents[1], tmp_path / "words")
    run = rung.train(tmp_path / "words", epochs=1, learning_rate=1e-6, **TINY)
    page = run.report().read_text()
    played = re.findall(r'<audio[^>]*src="data:audio/mpeg;base64,([^"]+)"', page)
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(played[0])))
    assert 0.24 < len(samples) / rate < 0.5
    assert page.count("data:image/jpeg") >= len(played)
    assert "<audio" not in run.report(examples=False).read_text()


@pytest.mark.parametrize("given", ["table", "names"])
def test_a_speaker_stays_on_one_side(words, tmp_path, given):
    rows = [(path, path.parent.name, f"s{int(path.stem) % 10}") for path in words]
    (tmp_path / "flat").mkdir()
    paths = [shutil.copy(p, tmp_path / "flat" / f"{w}_{s}_{p.name}") for p, w, s in rows]
    frame = pd.DataFrame(rows, columns=["path", "label", "speaker"]).assign(path=paths)
    data, more = frame, {}
    if given == "names":
        data, more = tmp_path / "flat", {"name_pattern": "{label}_{speaker}_{take}"}
    run = rung.train(data, group="speaker", epochs=1, **TINY, **more)
    measured = pd.read_parquet(run.path / "predictions.parquet")
    speakers = measured["id"].str.extract(r"_(s\d)_")[0]
    assert run.summary.task == "audio"
    assert (speakers.nunique(), measured.groupby(speakers)["split"].nunique().max()) == (10, 1)


def whispered(speaker, word, take):
    """The timbre and its swell are the speaker's and the word's. The breath is the take's."""
    rng = np.random.default_rng([speaker, word])
    shape = np.outer(0.1 + rng.random(4), 0.02 + rng.random(8).repeat(50) ** 3)
    breath = np.random.default_rng([speaker, word, take, 1]).normal(size=(4, 798))
    return 0.2 * np.fft.irfft(shape * np.fft.rfft(breath)).ravel()


@pytest.mark.parametrize("copied", [False, True])
def test_other_takes_of_a_word_are_no_copies_but_a_recompressed_clip_is(tmp_path, copied):
    for speaker, word, take in product(range(6), range(4), range(7)):
        name, wave = f"{word}_s{speaker}_{take}", whispered(speaker, word, take)
        recorded(tmp_path / ("train" if take > 1 else "dev") / f"{name}.wav", wave)
        if copied and take == 2:
            recorded(tmp_path / "dev" / f"{name}.ogg", wave / 2)
    names = {"name_pattern": "{label}_{speaker}_{take}", "group": "speaker"}
    findings = rung.check(tmp_path / "train", dev=tmp_path / "dev", **names).findings
    assert any("near cop" in one.message for one in findings) == copied


def test_noise_in_dev_is_named_and_the_users_noise_mends_it(words, tmp_path):
    made_sounds.class_folders(tmp_path / "street", each=40, seed=1, snr=3)
    made_sounds.noise_folder(tmp_path / "noise", count=4)
    quick = TINY | {"epochs": 20, "learning_rate": 0.01, "channels": [12, 16], "hidden": [48]}
    run = rung.train(words[0].parents[1], dev=tmp_path / "street", **quick)
    assert run.findings[0].kind == "mismatch"
    assert "--noise-clips" in run.findings[0].advice
    better = rung.improve(run, noise_clips=tmp_path / "noise", rounds=1)
    (step,) = better.summary.improvement.steps
    assert step.kept, step
    assert step.gain.low > 0.15
    assert any("overfit those few" in one.message for one in better.findings)
    with pytest.raises(rung.RungError, match="nowhere"):
        rung.improve(run, noise_clips=tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("settings", "words_of_it"),
    [({"flip": 0.5}, "flip"), ({"model": "resnet18"}, "cnn"), ({"beam_width": 2}, "beam_width")],
)
def test_settings_of_other_tasks_are_refused(words, settings, words_of_it):
    with pytest.raises(rung.RungError, match=words_of_it):
        rung.train(words[0].parents[1], **settings)


def test_pairs_of_samples_and_rate_train(words):
    clips, labels = [soundfile.read(path) for path in words], [path.parent.name for path in words]
    assert rung.train(clips, labels, epochs=1, **TINY).summary.task == "audio"


def test_integers_of_no_known_depth_are_refused(run):
    with pytest.raises(rung.RungError, match="int64"):
        run.predict([(np.arange(900), RATE)])


def test_a_cover_picture_and_a_table_in_a_folder_apart_change_nothing(words, tmp_path):
    rows = [(path.parent.name, f"{number}.wav") for number, path in enumerate(words)]
    for folder in ("audio", "meta"):
        (tmp_path / folder).mkdir()
    for path, (_, name) in zip(words, rows, strict=True):
        shutil.copy(path, tmp_path / "audio" / name)
    pd.DataFrame(rows, columns=["label", "file"]).to_csv(tmp_path / "meta/all.csv", index=False)
    made_scenes.picture(tmp_path / "cover.png", np.zeros((8, 8), np.uint8))
    for source in (tmp_path, tmp_path / "meta/all.csv"):
        prepared = prepare(Sources(source), Settings())
        assert (prepared.task.name, len(prepared.truth)) == ("audio", 120)
