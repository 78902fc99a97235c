"""Whistled words, which a tiny network tells apart in seconds."""

import json

import numpy as np
import pandas as pd
import soundfile
import torch

RATE = 8000
PITCHES = {"up": (500, 2000), "down": (2000, 500), "high": (2600, 2600)}
TINY = {"hidden": [24], "channels": [4, 8], "mels": 16}
STILL = dict.fromkeys(
    ("speed", "time_mask", "frequency_mask", "equalizer", "noise_share", "time_shift"), 0
)


def word(name, rng, rate=RATE):
    pitches = np.linspace(*PITCHES[name], round(rate * rng.uniform(0.25, 0.35)))
    wave = np.sin(2 * np.pi * np.cumsum(pitches * rng.uniform(0.93, 1.07)) / rate)
    return rng.uniform(0.2, 0.6) * wave * np.hanning(len(wave)) ** 0.3


def hum(rng, seconds=2.0):
    """Noise of unit power, over a few tones that wander as the words do."""
    steps = rng.normal(size=(3, round(seconds * RATE)))
    pitches = rng.uniform(400, 3000, (3, 1)) + 6 * steps.cumsum(axis=1)
    wave = np.sin(2 * np.pi * pitches.cumsum(axis=1) / RATE).sum(axis=0) / 3 + steps[0]
    return wave / wave.std()


def recorded(path, samples, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, **options)
    return path


def class_folders(folder, each=20, seed=0, snr=None):
    rng, paths = np.random.default_rng(seed), []
    for name in sorted(PITCHES):
        for take in range(each):
            wave = word(name, rng)
            if snr is not None:
                wave = (wave + wave.std() * 10 ** (-snr / 20) * hum(rng)[: len(wave)]) / 8
            paths.append(recorded(folder / name / f"{take:02}.wav", wave))
    return paths


def noise_folder(folder, count=8, seed=9):
    rng = np.random.default_rng(seed)
    return [recorded(folder / f"{take}.wav", 0.1 * hum(rng)) for take in range(count)]


def sentences(folder, count=60):
    rng, rows = np.random.default_rng(0), []
    for take in range(count):
        names = rng.choice(list(PITCHES), rng.integers(1, 4))
        wave = np.concatenate([np.pad(word(name, rng), (0, 600)) for name in names])
        rows.append((str(recorded(folder / "clips" / f"{take}.wav", wave)), " ".join(names)))
    return pd.DataFrame(rows, columns=["path", "transcript"])


def trigger_folders(folder, each=40):
    rng, paths = np.random.default_rng(0), noise_folder(folder / "background")
    for take in range(each):
        other = ("down", "high")[take % 2]
        paths.append(recorded(folder / "positive" / f"{take:02}.wav", word("up", rng)))
        paths.append(recorded(folder / "negative" / f"{take:02}.wav", word(other, rng)))
    return sorted(paths)


def tiny_whisper(folder):
    """A Whisper with random weights, windows of 12 s, and tokens for the whistled words."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

    words = ["?", "Ġ7", *(f"Ġ{name}" for name in PITCHES)]
    special = ("end", "start", "en", "de", "transcribe", "nospeech", "notimestamps")
    ids = {token: n for n, token in enumerate([*words, *(f"<|{name}|>" for name in special)])}
    tokenizer = Tokenizer(models.WordLevel(ids, "?"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    end = ids["<|end|>"]
    marks = dict.fromkeys(("eos_token_id", "bos_token_id", "pad_token_id"), end)
    marks["decoder_start_token_id"] = ids["<|start|>"]
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()}
    sizes |= {"max_source_positions": 600, "max_target_positions": 24, "num_mel_bins": 20}
    config = WhisperConfig(vocab_size=len(ids), d_model=32, init_std=0.2, **sizes, **marks)
    config.begin_suppress_tokens = None
    _save(WhisperForConditionalGeneration, config, folder)
    WhisperFeatureExtractor(20, chunk_length=12).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    generation = marks | {
        "lang_to_id": {token: ids[token] for token in ("<|en|>", "<|de|>")},
        "task_to_id": {"transcribe": ids["<|transcribe|>"]},
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "alignment_heads": [[1, 0], [1, 1]],
        "suppress_tokens": [ids["?"]],
        "begin_suppress_tokens": [end],
    }
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return str(folder)


def tiny_wav2vec2(folder):
    """A wav2vec2 with random weights, whose blank is its last token, as in many tuned models."""
    from transformers import Wav2Vec2Config, Wav2Vec2FeatureExtractor, Wav2Vec2ForCTC

    letters = ["|", *sorted(set("".join(PITCHES).upper())), "[UNK]", "[PAD]"]
    config = Wav2Vec2Config(
        vocab_size=len(letters),
        pad_token_id=len(letters) - 1,
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=32,
        conv_dim=(32, 32),
        conv_kernel=(40, 16),
        conv_stride=(20, 16),
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
    )
    _save(Wav2Vec2ForCTC, config, folder)
    Wav2Vec2FeatureExtractor().save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({c: n for n, c in enumerate(letters)}))
    return str(folder)


def _save(kind, config, folder):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        kind(config).save_pretrained(folder)
