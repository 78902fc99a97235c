"""Seq2seq models: their sizes and hyperparameters, their batches, and beam search with them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from rung.core import progress
from rung.core.graphs import ExportSpec, Processing
from rung.core.records import Layer
from rung.data.splits import Split
from rung.data.text.tokens import END, PAD, START
from rung.inputs.text import exports
from rung.inputs.text.tokens import TOKENS_AT_ONCE, check_model
from rung.metrics import Decision
from rung.models import budgets
from rung.models.planner import Shape
from rung.models.planning import SizeSchedule
from rung.models.tokens import TokenModel
from rung.nets.seq2seq_export import seq2seq_graphs
from rung.nets.summary import summarise
from rung.nets.text.beam import beam_search
from rung.nets.text.seq2seq import TRANSLATORS, translator_of
from rung.settings import Recipe
from rung.targets.texts import Outputs
from rung.task import Ensemble, Examples
from rung.tasks.text.translate.input import PairsInput
from rung.training.batches import by_length
from rung.training.devices import inference_batch_factor, inference_on
from rung.training.sequences import NextTokenLoss, TokenBatch, log_probabilities

_TRANSFORMERS = ((64, 2), (96, 2), (128, 2), (128, 3), (192, 3), (256, 3), (256, 4), (384, 4))
_RECURRENT = ((64, 1), (128, 1), (192, 1), (256, 1), (256, 2), (512, 2))
"""Widths and depths."""

_FRAMING = f"Keep the first `longest` numbers, and put {END} after them: that is a row of `source`."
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
        return translator_of(len(config.source), len(config.target), recipe, config.longest + 1)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return NextTokenLoss(network, recipe)

    def load(self, examples: Examples, device: str, units: np.ndarray) -> TokenBatch:
        pairs = examples.inputs
        sources, targets = pairs.sources.padded(units), pairs.targets.padded(units)
        previous = np.column_stack([np.full(len(units), START), targets[:, :-1]])
        return TokenBatch.of((sources, previous), targets, targets != PAD, device)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        tokens = TOKENS_AT_ONCE * inference_batch_factor(device) // self.settings.beam_width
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
        limits = np.ceil(config.growth * pairs.sources.lengths[rows]) + 5
        most = torch.from_numpy(limits.clip(max=config.longest)).to(device, torch.int64)
        fixed, changing = network.begin(batch.inputs[0])
        outputs: list[dict[str, Any]] = [
            {
                "text": config.target.decode(hypothesis.tokens).strip(),
                "log_probability": hypothesis.log_probability,
                "tokens": len(hypothesis.tokens) + 1,
            }
            for hypothesis in beam_search(network.step, fixed, changing, most, self.settings)
        ]
        if examples.truth is not None:
            score = partial(network.forward_from, fixed, changing)
            totals = log_probabilities(score, replace(batch, inputs=batch.inputs[1:]))
            for output, loss in zip(outputs, -totals / pairs.targets.lengths[rows], strict=True):
                output["loss"] = float(loss)
        return outputs

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, tuple(torch.full((1, n), END) for n in self.input.config.typical))

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        config = self.input.config
        source = exports.token_input("source", len(config.source), config.longest + 1)
        graphs, wired = seq2seq_graphs(model[0].network, source, len(config.target), config.longest)
        facts = {"longest": config.longest, "growth": config.growth}
        facts |= self.settings.model_dump(include={"beam_width", "length_penalty"})
        steps = exports.tokenising_steps(config.source, "source") + exports.framing_step(_FRAMING)
        steps += Processing(after=_SEARCH, facts=facts)
        return ExportSpec(graphs, wired, steps + exports.decoding_steps(config.target, "target"))
