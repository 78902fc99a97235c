"""What a graph on sound reads, and how a program without rung makes that spectrogram."""

import torch

from rung.core.graphs import BATCH, Axis, GraphInput, Processing
from rung.data.sound.spectrograms import SILENCE, Mel

_STEPS = (
    "Take the channels' mean, as floats from -1 to 1, and resample it to `rate`. rung uses soxr.",
    "Put `size` − `hop` zeros before the samples, and enough after them to fill the last `hop`. A "
    "frame is `size` samples, and one starts at every `hop`.",
    "Multiply each frame by `window.npy`, and take the squared magnitudes of its real Fourier "
    "transform. Multiply those by the matrix `mel_bank.npy`, and take 10 log10 of the result, but "
    "no less than `silence`. That is a column of `levels`.",
)


def levels(mel: Mel) -> GraphInput:
    """The graph's input: a batch of log mel spectrograms."""
    shape = (BATCH, mel.mels, Axis("frames", 43))
    return GraphInput("levels", shape, lambda shape: -70 * torch.rand(shape))


def mel_preprocessing(mel: Mel) -> Processing:
    """The preprocessing from a waveform to its log mel spectrogram."""
    window, bank = mel.parts
    before = (mel.size - len(window)) // 2
    window = torch.nn.functional.pad(window, (before, mel.size - len(window) - before))
    return Processing(
        _STEPS,
        facts={"rate": mel.rate, "size": mel.size, "hop": mel.hop, "silence": SILENCE},
        files={"window.npy": window.numpy(), "mel_bank.npy": bank.T.contiguous().numpy()},
    )
