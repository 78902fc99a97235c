"""Seq2seq models: their sizes and hyperparameters, their batches, and beam search with them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from rung.core import progress
from rung.core.errors import RungError
from rung.core.graphs import ExportSpec, Processing
from rung.core.records import Layer
from rung.data.splits import Split
from rung.data.text.tokens import END, PAD, START, Vocabulary
from rung.inputs.text import exports
from rung.inputs.text.tokens import TOKENS_AT_ONCE, check_model
from rung.metrics import Decision
from rung.models import budgets
from rung.models.generators import FineTuned
from rung.models.planner import Shape
from rung.models.planning import SizeSchedule
from rung.models.tokens import TokenModel
from rung.nets.decoders import HubCausalTranslator, HubDecoder, HubSeq2Seq
from rung.nets.hub import Blueprint
from rung.nets.seq2seq_export import seq2seq_graphs
from rung.nets.summary import summarise
from rung.nets.text.beam import beam_search
from rung.nets.text.generators import GeneratorConfig
from rung.nets.text.sampling import sampling_step
from rung.nets.text.seq2seq import TRANSLATORS, Translator, translator_of
from rung.settings import Recipe
from rung.settings.text import Decoding, Sampling
from rung.targets.texts import Outputs
from rung.task import Ensemble, Examples
from rung.tasks.text.translate.input import PairsInput
from rung.tasks.text.translate.prompts import Prompting
from rung.training.batches import by_length
from rung.training.devices import inference_batch_factor, inference_on
from rung.training.sequences import NextTokenLoss, TokenBatch, log_probabilities

_TRANSFORMERS = ((64, 2), (96, 2), (128, 2), (128, 3), (192, 3), (256, 3), (256, 4), (384, 4))
_RECURRENT = ((64, 1), (128, 1), (192, 1), (256, 1), (256, 2), (512, 2))
"""Widths and depths."""
_SAMPLED_AT_ONCE = 32

_FRAMING = f"Keep the first `longest` numbers, and put {END} after them: that is a row of `source`."
_PRETRAINED_FRAMING = (
    "Keep the first `longest` numbers, and put those of `first` before them and those of `last` "
    "after them: that is a row of `source`."
)
_RULES = (
    "rung also stops after `longest_output` tokens and, unless `no_repeat_ngram` is 0, chooses no "
    "token that would repeat a run of so many."
)
_SEARCH = (
    f"Run `encoder.onnx` once. Then run `decoder.onnx` for each token: first on the token {START} "
    "and the encoder's outputs, and later on the token just chosen, the same `memory`, and each "
    "`next_state` as the `state` of that number.",
    f"Choose from `log_probabilities`, but never a token below {END}. Stop at the token {END}, or "
    "after ⌈`growth` × the source's length⌉ + 5 tokens, and `longest` at most.",
    "Always taking the likeliest token is rung's `beam_width=1`. rung's own beam search keeps the "
    "`beam_width` likeliest outputs, with a row of `memory` and `state` for each. Of those that "
    "have ended, it takes the best by log probability ÷ length^`length_penalty`, with the ending "
    "token counted in both.",
)


class Seq2Seq(TokenModel[PairsInput, Outputs]):
    """An encoder and a decoder, trained from scratch."""

    def sizes(self, examples: Examples, split: Split) -> SizeSchedule:
        model, rows = self.settings.model or "transformer", len(split.train)
        typical = self.input.config.typical[1]
        largest = int(np.clip(3072 / typical, 16, 128))
        batch = min(budgets.batch_size(rows // 4, 256), budgets.batch_size(8 * largest, 256))

        def values(shape: Shape, epochs: float) -> dict[str, Any]:
            rate = 0.004 if model.startswith("rnn") else 0.012 * min(128 / shape[0], 1)
            return {
                "model": model,
                "batch_size": batch,
                "learning_rate": budgets.two_digits(rate),
                "weight_decay": 0.1,
                "dropout": 0.0 if epochs < 5 else 0.1 if epochs < 20 else 0.2,
                "label_smoothing": 0.1,
            }

        sizes = _TRANSFORMERS if model == "transformer" else _RECURRENT
        shapes = tuple((width,) * depth for width, depth in sizes)
        return SizeSchedule(shapes, values, rows, 6, 30, 15 * rows * typical, 2, scoring_share=1.5)

    def network(self, recipe: Recipe) -> nn.Module:
        check_model(recipe.model, TRANSLATORS)
        config = self.input.config
        return translator_of(len(config.source), len(config.written), recipe, config.longest + 1)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return NextTokenLoss(network, recipe)

    def load(self, examples: Examples, device: str, units: np.ndarray) -> TokenBatch:
        pairs = examples.inputs
        sources, targets = pairs.sources.padded(units), pairs.targets.padded(units)
        previous = np.column_stack([np.full(len(units), START), targets[:, :-1]])
        return TokenBatch.of((sources, previous), targets, targets != PAD, device)

    @property
    def decoding(self) -> Decoding:
        return self.settings

    @property
    def no_repeat_ngram(self) -> int:
        return 0

    def tokens_at_once(self, device: str) -> int:
        """The tokens of the sources that are searched together."""
        return TOKENS_AT_ONCE * inference_batch_factor(device) // self.decoding.beam_width

    def limits(self, examples: Examples, rows: np.ndarray, device: str) -> Tensor:
        """The most tokens in the output of each of ``rows``."""
        config = self.input.config
        limits = np.ceil(config.growth * examples.inputs.sources.lengths[rows]) + 5
        return torch.from_numpy(limits.clip(max=config.longest_output).astype(np.int64)).to(device)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        tokens = self.tokens_at_once(device)
        for network in networks:
            predictions, done = np.empty(len(rows), object), 0
            with inference_on(network, device):
                for places in by_length(examples.inputs.sources.lengths[rows], max(tokens, 1)):
                    predictions[places] = self._translate(network, examples, rows[places], device)
                    progress.advance("Translating", done := done + len(places), len(rows))
            yield predictions

    def _translate(
        self, network: Any, examples: Examples, rows: np.ndarray, device: str
    ) -> list[dict[str, Any]]:
        """One batch's outputs, each with the ``loss`` of its reference where that is known."""
        config, pairs, batch = self.input.config, examples.inputs, self.load(examples, device, rows)
        fixed, changing = network.begin(batch.inputs[0])
        limits, no_repeat = self.limits(examples, rows, device), self.no_repeat_ngram
        best = beam_search(network.step, fixed, changing, limits, self.decoding, no_repeat)
        outputs: list[dict[str, Any]] = [
            {
                "text": config.written.decode(hypothesis.tokens).strip(),
                "log_probability": hypothesis.log_probability,
                "tokens": len(hypothesis.tokens) + 1,
            }
            for hypothesis in best
        ]
        if examples.truth is not None:
            score = partial(network.forward_from, fixed, changing)
            totals = log_probabilities(score, replace(batch, inputs=batch.inputs[1:]))
            for output, loss in zip(outputs, -totals / pairs.targets.lengths[rows], strict=True):
                output["loss"] = float(loss)
        return outputs

    def generate(self, ensemble: Ensemble, sampling: Sampling, device: str) -> list[str]:
        """Sample outputs for the input ``sampling.prompt``."""
        sampling.allow(Sampling.model_fields.keys() - {"steps"}, "translations")
        if not sampling.prompt.strip():
            raise RungError("Give the input with --prompt, or a file of inputs to rung predict.")
        examples, _ = self.input.read([sampling.prompt], self.target, False, ())
        network, outputs = cast(Translator, ensemble[0].network), []
        generator, count = torch.Generator().manual_seed(sampling.seed), sampling.count or 1
        with inference_on(network, device):
            for done in range(0, count, _SAMPLED_AT_ONCE):
                rows = np.zeros(min(count - done, _SAMPLED_AT_ONCE), np.int64)
                fixed, changing = network.begin(self.load(examples, device, rows).inputs[0])
                limits = self.limits(examples, rows, device).clamp(max=sampling.length or 10**9)
                step = sampling_step(network.step, sampling, generator)
                outputs += beam_search(step, fixed, changing, limits, Decoding(beam_width=1))
        return [self.input.config.written.decode(output.tokens).strip() for output in outputs]

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, tuple(torch.full((1, n), END) for n in self.input.config.typical))

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        config = self.input.config
        reading, writing, framing = self.text_steps()
        source = exports.token_input("source", len(config.source), config.longest + framing)
        graphs, wired = seq2seq_graphs(
            model[0].network, source, len(config.written), config.longest
        )
        facts = {"longest": config.longest, "growth": config.growth}
        facts |= self.decoding.model_dump(include={"beam_width", "length_penalty"})
        return ExportSpec(graphs, wired, reading + Processing(after=_SEARCH, facts=facts) + writing)

    def text_steps(self) -> tuple[Processing, Processing, int]:
        """An export's steps from text and to text, and how many tokens frame a source."""
        config = self.input.config
        source, target = cast(Vocabulary, config.source), cast(Vocabulary, config.target)
        reading = exports.tokenising_steps(source, "source") + exports.framing_step(_FRAMING)
        return reading, exports.decoding_steps(target, "target"), 1


class FineTunedSeq2Seq(FineTuned[PairsInput, Outputs], Seq2Seq):
    """A pretrained encoder-decoder, or a causal model that writes after its input."""

    @classmethod
    def suits(cls, input: PairsInput) -> bool:
        return input.config.prompting is not None

    @property
    def prompting(self) -> Prompting:
        return cast(Prompting, self.input.config.source)

    @property
    def published(self) -> GeneratorConfig:
        return self.prompting.published

    @property
    def decoding(self) -> Decoding:
        """The user's, over the model's own beam. Lengths are learned from the user's data."""
        width = self.published.option("num_beams", self.prompting.task)
        if "beam_width" in self.settings.given() or not width:
            return self.settings
        return self.settings.changed(beam_width=width)

    @property
    def no_repeat_ngram(self) -> int:
        if self.settings.no_repeat_ngram is not None:
            return self.settings.no_repeat_ngram
        return self.published.option("no_repeat_ngram_size", self.prompting.task) or 0

    def wrap(self, blueprint: Blueprint) -> HubDecoder:
        kind = HubSeq2Seq if self.published.is_seq2seq else HubCausalTranslator
        return kind(blueprint, self.prompting.special_tokens)

    def epoch(self, examples: Examples, split: Split) -> tuple[int, int, float]:
        return len(split.train), 2_500 // sum(self.input.config.typical), 2.0

    def tokens_at_once(self, device: str) -> int:
        """A step reads all of the decoder's weights, so it pays to take many sources along."""
        return 4 * self.input.inference_size(device) // max(self.decoding.beam_width, 4)

    def text_steps(self) -> tuple[Processing, Processing, int]:
        prompting, (first, last) = self.prompting, self.prompting.frame
        facts = {"prefix": prompting.prefix, "first": first, "last": last}
        rules = {"longest_output": self.input.config.longest_output}
        rules["no_repeat_ngram"] = self.no_repeat_ngram
        reading = Processing(("Put `prefix` before the text.",), facts=facts)
        encoding, decoding = prompting.export_steps()
        reading += encoding + exports.framing_step(_PRETRAINED_FRAMING)
        return reading, Processing(after=(_RULES,), facts=rules) + decoding, len(first + last)
