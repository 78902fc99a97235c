"""Tiny speech models with random weights, against transformers' own extractors and passes."""

import json

import numpy as np
import pytest
import torch

from rung.core.errors import RungError
from rung.nets.sound.backbone import SpeechEncoder
from rung.nets.sound.hub import CtcRecogniser, SpeechConfig, WhisperLogMel
from rung.nets.sound.whisper import Whisper
from rung.nets.source import Source
from rung.settings.text import Decoding
from tests import made_sounds


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return made_sounds.tiny_whisper(tmp_path_factory.mktemp("whisper"))


def loaded(kind, folder):
    published = SpeechConfig.of_recogniser(Source(folder))
    published.load_into(network := kind(published).eval())
    return network


def speech(seconds):
    rng = np.random.default_rng(0)
    words = [made_sounds.word(name, rng, 16_000) for name in made_sounds.PITCHES]
    return np.float32([np.pad(word, (0, seconds * 16_000 - len(word))) for word in words])


@pytest.mark.parametrize("mels", [80, 128])
def test_the_spectrogram_is_that_of_whispers_extractor(mels):
    from transformers import WhisperFeatureExtractor

    samples = speech(2)
    extractor = WhisperFeatureExtractor(mels, chunk_length=2)
    expected = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    actual = WhisperLogMel(16_000, 400, 160, mels)(torch.from_numpy(samples))
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)


@torch.no_grad()
def test_whisper_writes_and_attends_as_transformers_does(whisper):
    from transformers import WhisperForConditionalGeneration

    own = WhisperForConditionalGeneration.from_pretrained(whisper, attn_implementation="eager")
    network, samples = loaded(Whisper, whisper), torch.from_numpy(speech(12))
    network.expect("de", np.inf, ())
    levels, states = network.extractor(samples), network.listen(samples)
    encoded = own.model.encoder(levels, output_hidden_states=True)
    torch.testing.assert_close(states, encoded.last_hidden_state, atol=1e-4, rtol=1e-3)
    layers = loaded(SpeechEncoder, whisper)(samples).unflatten(2, (3, -1))
    torch.testing.assert_close(layers[:, :, 1], encoded.hidden_states[1], atol=1e-4, rtol=1e-3)

    prompted = network.prompt(states)
    found = network.search(prompted, torch.tensor([5, 5, 5]), Decoding(beam_width=1))
    attention = network.align(prompted, [text.tokens for text in found])
    for place, text in enumerate(found):
        prompt = [6, 8, 9, 11]  # start, German, transcribe, no timestamps
        ids = torch.tensor([prompt + text.tokens])
        output = own(levels[place, None], decoder_input_ids=ids, output_attentions=True)
        allowed = output.logits[0, 3:, 1:6]
        allowed[0, -1] = -torch.inf
        assert (allowed.argmax(1) + 1).tolist()[: len(text.tokens)] == text.tokens
        torch.testing.assert_close(prompted.no_speech[place], output.logits[0, 0].softmax(0)[10])
        expected = output.cross_attentions[1][0, :, 3:].mean(0)
        torch.testing.assert_close(
            attention[place, : len(expected)], expected, atol=1e-5, rtol=1e-2
        )


@torch.no_grad()
def test_a_ctc_model_scores_its_letters_as_transformers_does(tmp_path):
    from transformers import Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC

    folder, samples = made_sounds.tiny_wav2vec2(tmp_path), speech(1)
    values = Wav2Vec2FeatureExtractor()(samples, sampling_rate=16_000, return_tensors="pt")
    expected = Wav2Vec2ForCTC.from_pretrained(folder)(**values).logits.log_softmax(2)
    network = loaded(CtcRecogniser, folder)
    logs, frames = network(torch.from_numpy(samples), torch.tensor([16_000] * 3))
    numbers = json.loads((tmp_path / "vocab.json").read_text())
    assert frames.tolist() == [expected.shape[1]] * 3
    for token, letter in (("[PAD]", ""), ("|", " "), ("U", "U")):
        actual = logs[..., network.letters.index(letter)]
        torch.testing.assert_close(actual, expected[..., numbers[token]], atol=1e-4, rtol=1e-3)


def test_a_processor_config_serves_and_a_missing_file_is_named(tmp_path):
    source, old = Source(made_sounds.tiny_wav2vec2(tmp_path)), tmp_path / "preprocessor_config.json"
    old.unlink()
    with pytest.raises(RungError, match="sample rate"):
        SpeechConfig.of_encoder(source)
    processor = {"feature_extractor": {"sampling_rate": 8000}}
    (tmp_path / "processor_config.json").write_text(json.dumps(processor))
    assert SpeechConfig.of_encoder(source).rate == 8000
    (tmp_path / "vocab.json").unlink()
    with pytest.raises(RungError, match="writes no text"):
        SpeechConfig.of_recogniser(source)
