"""wav2vec2 and its kin as a recogniser: letters for each step of 20 ms, trained with CTC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rung.core.graphs import BATCH, Axis, ExportSpec, Graph, GraphInput, Processing, with_runners
from rung.core.records import Layer
from rung.inputs.sound.input import generator_of
from rung.inputs.sound.speech import SpeechInput
from rung.inputs.sound.windows import monotonic_alignment
from rung.metrics import Decision
from rung.nets.sound import ctc
from rung.nets.sound.hub import CtcRecogniser
from rung.nets.summary import summarise
from rung.settings import Recipe
from rung.task import Ensemble, Examples
from rung.tasks.sound.transcribe.model import SEARCH_STEP, CtcLoss, Utterances, log_probability
from rung.tasks.sound.transcribe.pretrained import Heard, PretrainedRecogniser, Window

_SHORTEST, _TYPICAL_SECONDS = 1600, 8
_PADDING = "Pad `samples` with zeros to `least_samples`. A batch holds windows of one length."
_WRITING = "Token i writes entry i of `letters.json`."


class Wav2Vec2Model(PretrainedRecogniser):
    """A model of transformers with a CTC head. Its letters are not changed by fine-tuning."""

    @classmethod
    def suits(cls, input: SpeechInput) -> bool:
        return input.pretrained is not None and not input.pretrained.is_whisper

    def build(self) -> CtcRecogniser:
        return CtcRecogniser(self.published)

    def loss_of(self, network: CtcRecogniser) -> nn.Module:
        network.body.freeze_feature_encoder()
        network.body.lm_head.requires_grad_(True)
        return CtcLoss(network)

    def batch(
        self,
        examples: Examples,
        recipe: Recipe | None,
        device: str,
        units: np.ndarray,
        generator: torch.Generator,
    ) -> Utterances:
        """A transcript's letters that the model lacks are left out."""
        assert examples.truth is not None and isinstance(self.untuned, CtcRecogniser)
        rng, letters = generator_of(generator), self.untuned.letters
        numbers = {c.lower(): n for n, c in enumerate(letters)} | {
            c: n for n, c in enumerate(letters)
        }
        clips = [_padded(self.samples(examples, row, recipe, rng)) for row in units]
        texts = [
            torch.tensor([numbers[letter] for letter in text if letter in numbers]).long()
            for text in examples.truth[units]
        ]
        lengths, counts = (torch.tensor([*map(len, rows)]) for rows in (clips, texts))
        return Utterances((pad_sequence(clips, True), lengths), pad_sequence(texts, True), counts)

    def hear(self, network: Any, examples: Examples, some: Sequence[Window]) -> list[Heard]:
        return [self._hear_one(network, window.samples) for window in some]

    def _hear_one(self, network: CtcRecogniser, samples: np.ndarray) -> Heard:
        padded = _padded(samples)[None].to(network.order.device)
        logs = network(padded, torch.tensor([padded.shape[1]]))[0][0].cpu()
        if not (tokens := ctc.decode(logs.numpy(), self.settings.beam_width)):
            return Heard()
        # A blank before the first letter, and one after the last, take the silence there.
        starts = monotonic_alignment(logs[:, [ctc.BLANK, *tokens, ctc.BLANK]].T.exp().numpy())[1:]
        times = np.minimum(starts * padded.shape[1] / len(logs), len(samples)) / self.published.rate
        pieces = [network.letters[token] for token in tokens]
        return Heard(pieces, times.tolist(), log_probability(logs, torch.tensor(tokens)))

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        length = _TYPICAL_SECONDS * self.published.rate
        return summarise(network, (torch.zeros(1, length), torch.tensor([length])))

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        network = model[0].network
        samples = GraphInput("samples", (BATCH, Axis("samples", 3 * _SHORTEST, _SHORTEST)))
        facts = {"least_samples": _SHORTEST, "beam_width": self.settings.beam_width}
        files = {"letters.json": network.letters}
        return ExportSpec(
            (Graph("model", network, (samples,), ("log_probabilities",), _whole),),
            lambda run: with_runners(network, forward=lambda samples, lengths: run(samples)),
            self.preprocessing() + Processing((_PADDING,), (SEARCH_STEP, _WRITING), facts, files),
        )


def _padded(samples: np.ndarray) -> Tensor:
    return torch.from_numpy(np.pad(samples, (0, max(_SHORTEST - len(samples), 0))))


def _whole(network: nn.Module, samples: Tensor) -> Tensor:
    return network(samples, torch.ones(1, dtype=torch.long))[0]
