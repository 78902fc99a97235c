import jiwer
import numpy as np
import pandas as pd
import pytest

import rung
from tests import made_sounds
from tests.made_sounds import TINY, recorded


@pytest.fixture(scope="module")
def said(tmp_path_factory):
    return made_sounds.sentences(tmp_path_factory.mktemp("said"), 100)


@pytest.mark.parametrize("tokens", ["words", "characters"])
def test_it_learns_and_writes_as_the_transcripts_are_spoken(said, tokens):
    shouted = said.assign(transcript=said["transcript"].str.title() + "!")
    run = rung.train(shouted, tokens=tokens, epochs=40, learning_rate=0.02, **TINY)
    assert run.summary.task == "transcribe"
    for width in (1, 8):
        found = run.predict(said, beam_width=width)["prediction"]
        assert jiwer.wer(list(said["transcript"]), list(found)) < 0.1


def test_error_rates_agree_with_jiwer(said):
    run = rung.train(said, tokens="characters", epochs=6, learning_rate=0.02, **TINY)
    pairs = list(said["transcript"]), list(run.predict(said)["prediction"])
    scores = run.evaluate(said).scores
    assert 0 < scores["cer"].value < 1
    assert scores["wer"].value == pytest.approx(jiwer.wer(*pairs))
    assert scores["cer"].value == pytest.approx(jiwer.cer(*pairs))


def test_a_transcript_too_long_for_its_frames_is_named_and_skipped(said, tmp_path):
    blip = recorded(tmp_path / "blip.wav", np.sin(np.arange(400)))
    odd = pd.DataFrame({"path": [str(blip)], "transcript": ["up down " * 20]})
    data = pd.concat([said[:50], odd], ignore_index=True)
    run = rung.train(data, dev=said[50:75], test=said[75:], epochs=2, **TINY)
    (note,) = (one for one in run.findings if "too long for their sound" in one.message)
    assert "blip.wav" in note.message
    assert np.isfinite(pd.read_parquet(run.path / "history.parquet")["train_loss"]).all()
