"""Text generation: sampling new texts from a language model."""

from dataclasses import dataclass
from typing import cast

import torch
from torch import nn

from rung.core import progress
from rung.data.text import abc
from rung.nets.text.language import LanguageModel
from rung.nets.text.sampling import sample_tokens
from rung.settings.text import Sampling
from rung.tasks.text.language.input import CorpusConfig
from rung.tasks.text.language.stream import opening
from rung.training.devices import inference_on

COUNTS = {"running": 1, "lines": 10, "tunes": 1}
LENGTH, _AT_ONCE, _TRIES = 500, 256, 5


@dataclass(frozen=True, eq=False)
class TextSampler:
    """Samples texts from a language model."""

    network: nn.Module
    config: CorpusConfig
    device: str

    def texts(self, sampling: Sampling) -> list[str]:
        """Sample the texts that ``sampling`` asks for.

        A tune that is cut off, or is not whole, is drawn again a few times.
        """
        generator = torch.Generator().manual_seed(sampling.seed)
        count = sampling.count or COUNTS[self.config.kind]
        samples = self.drawn(count, sampling, generator)
        if self.config.kind != "tunes":
            return [text for text, _ in samples]
        for _ in range(_TRIES if sampling.temperature else 0):
            if not (broken := [place for place, (_, whole) in enumerate(samples) if not whole]):
                break
            for place, new in zip(
                broken, self.drawn(len(broken), sampling, generator), strict=True
            ):
                samples[place] = new
        if left := sum(not whole for _, whole in samples):
            progress.warn(f"{left:,} of {count:,} tunes are cut off, or lack a key or a part.")
        return [abc.as_tune(text, number) for number, (text, _) in enumerate(samples, 1)]

    def drawn(
        self, count: int, sampling: Sampling, generator: torch.Generator
    ) -> list[tuple[str, bool]]:
        """Each text with its prompt, and whether it is whole."""
        running, vocabulary = self.config.running, self.config.vocabulary
        length = sampling.length or (LENGTH if running else 2 * self.config.longest)
        # A word brings its own space.
        prompt = sampling.prompt.rstrip("" if vocabulary.unit == "characters" else " ")
        start = [opening(vocabulary, running), *vocabulary.encode([prompt])[0].tolist()]
        network, written = cast(LanguageModel, self.network), []
        with inference_on(network, self.device):
            for done in range(0, count, _AT_ONCE):
                prompts = torch.tensor([start] * min(count - done, _AT_ONCE), device=self.device)
                written += sample_tokens(network, prompts, length, not running, sampling, generator)
        # Some tokenizers drop the space that a text begins with, so the prompt is decoded too.
        known = len(vocabulary.decode(start))
        texts = [prompt + vocabulary.decode([*start, *tokens])[known:] for tokens in written]
        return [
            (text, len(tokens) < length and (self.config.kind != "tunes" or abc.is_whole(text)))
            for text, tokens in zip(texts, written, strict=True)
        ]
