"""Language models: their sizes and hyperparameters, their batches, and scoring with them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from rung.core.graphs import ExportSpec, Graph, Processing, with_runners
from rung.core.records import Layer
from rung.data.splits import Split
from rung.data.text.tokens import END
from rung.inputs.text import exports
from rung.inputs.text.generators import HubVocabulary
from rung.inputs.text.tokens import check_model
from rung.metrics import Decision
from rung.models import budgets
from rung.models.generators import FineTuned
from rung.models.planner import Shape
from rung.models.planning import SizeSchedule
from rung.models.tokens import TokenModel
from rung.nets.decoders import HubDecoder, HubLanguageModel
from rung.nets.hub import Blueprint
from rung.nets.summary import summarise
from rung.nets.text.encoders import ENCODERS
from rung.nets.text.generators import GeneratorConfig
from rung.nets.text.language import LanguageModel
from rung.settings import Recipe
from rung.targets.next_tokens import NextTokens, predictions_of
from rung.task import Ensemble, Examples
from rung.tasks.text.language.input import CorpusInput
from rung.tasks.text.language.stream import SCORED_SHARE, Stream, Windows, opening
from rung.training.batches import Batches, BucketedBatches
from rung.training.devices import inference_on
from rung.training.jobs import Job
from rung.training.sequences import NextTokenLoss, TokenBatch, log_probabilities

USUAL = "lstm"
"""For the work of some minutes, it learns more than a Transformer does."""
_TRANSFORMERS = (
    *((64, 2), (96, 2), (96, 3), (128, 3), (128, 4)),
    *((192, 4), (256, 4), (256, 6), (384, 6)),
)
_RECURRENT = ((64, 1), (128, 1), (256, 1), (384, 1), (512, 1), (512, 2), (1024, 2))
"""Widths and depths."""

_FRAMING = "Put `opening` in front: that is a row of `tokens`."
_SCORING = (
    "The softmax of `scores` at a place gives the chances of the token that follows. A text's log "
    "probability is the sum over its tokens{ending}. A longer text than `context` is read in "
    f"windows, of which the last {SCORED_SHARE:.0%} is scored."
)
_SPELLING = "rung also charges each unknown word for its letters and its end, as equally likely."
_DRAWING = (
    "To write, draw a token from the last place's chances, append it and run the graph again, on "
    "the last `context` tokens at most. Never draw one below {lowest}{stop}."
)


class CausalModel(TokenModel[CorpusInput, NextTokens]):
    """A recurrent net or a Transformer that predicts the next token, trained from scratch."""

    def sizes(self, examples: Examples, split: Split) -> SizeSchedule:
        unit, typical = self.input.config.vocabulary.unit, self.input.config.typical
        tokens = int(examples.inputs.sizes[split.train].sum())
        model, windows = self.settings.model or USUAL, max(tokens // typical, 1)

        def values(shape: Shape, epochs: float) -> dict[str, Any]:
            batch = np.clip((tokens * epochs) ** 0.5, 256, 4096) / typical
            rate = 0.004 if model == "rnn" else min(0.015, 0.2 / sum(shape) ** 0.5)
            narrow = 64 if unit == "characters" else 128
            return {
                "model": model,
                "embedding": None if model == "transformer" else narrow,
                "batch_size": budgets.batch_size(windows, 2 ** max(round(np.log2(batch)), 2)),
                "learning_rate": budgets.two_digits(rate),
                "weight_decay": 0.1,
                "dropout": 0.0 if epochs < 4 else 0.1 if epochs < 15 else 0.2,
            }

        sizes = _TRANSFORMERS if model == "transformer" else _RECURRENT
        shapes = tuple((width,) * depth for width, depth in sizes)
        return SizeSchedule(shapes, values, windows, 1.5, 20, 1.5 * tokens, scoring_share=0.8)

    def network(self, recipe: Recipe) -> nn.Module:
        check_model(recipe.model, ENCODERS)
        return LanguageModel(len(self.input.config.vocabulary), recipe, self.input.config.context)

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return NextTokenLoss(network, recipe)

    def load(self, examples: Examples, device: str, units: np.ndarray) -> TokenBatch:
        return examples.inputs.windows(units, device)

    def batches(self, examples: Examples, job: Job, device: str) -> Batches:
        stream: Stream = examples.inputs
        if self.input.config.running:
            return Windows(stream, job, device)
        # Sorted by length, a batch would teach that its items all end at one place.
        alike = np.ceil(np.log2(np.maximum(stream.lengths, 16))).astype(np.int64)
        units, size = self.input.units(stream, job.rows), job.recipe.batch_size
        load = partial(self.batch, examples, job.recipe, device)
        return BucketedBatches(units, size, job.seed, load, alike, even=False)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        stream: Stream = examples.inputs
        pieces = self.input.units(stream, np.unique(rows))
        for network in networks:
            totals = stream.spelling.copy()
            with inference_on(network, device):
                for places in self.input.inference_groups(stream, pieces, device):
                    scores = log_probabilities(network, stream.windows(pieces[places], device))
                    np.add.at(totals, stream.pieces.owners[pieces[places]], scores)
            yield predictions_of(totals[rows], stream.sizes[rows])

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        return summarise(network, (torch.full((1, self.input.config.typical), END),))

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        config, network = self.input.config, model[0].network
        vocabulary, context, running = config.vocabulary, config.context, config.running
        steps = (
            _SCORING.format(ending="" if running else f" and a last {END}"),
            *([_SPELLING] if vocabulary.unit == "words" else []),
            _DRAWING.format(lowest=END + running, stop="" if running else f", and stop at {END}"),
        )
        decoding = Processing(
            after=steps, facts={"opening": opening(vocabulary, running), "context": context}
        )
        if isinstance(vocabulary, HubVocabulary):
            reading, writing = vocabulary.export_steps()
        else:
            reading = exports.tokenising_steps(vocabulary, "vocabulary")
            writing = exports.decoding_steps(vocabulary, "vocabulary")
        tokens = exports.token_input("tokens", len(vocabulary), context)
        return ExportSpec(
            (Graph("model", network, (tokens,), ("scores",)),),
            lambda run: with_runners(network, forward=lambda ids, wanted: run(ids)[0][wanted]),
            reading + exports.framing_step(_FRAMING) + decoding + writing,
        )


class FineTunedCausalModel(FineTuned[CorpusInput, NextTokens], CausalModel):
    """A pretrained language model, such as GPT-2 or Llama."""

    @classmethod
    def suits(cls, input: CorpusInput) -> bool:
        return isinstance(input.config.vocabulary, HubVocabulary)

    @property
    def vocabulary(self) -> HubVocabulary:
        return cast(HubVocabulary, self.input.config.vocabulary)

    @property
    def published(self) -> GeneratorConfig:
        return self.vocabulary.published

    def wrap(self, blueprint: Blueprint) -> HubDecoder:
        """If the tokenizer starts every text with a token, so does each window of running text."""
        published, config = self.published, self.input.config
        lead = published.around[0] if config.running else ()
        special = published.special_tokens((*lead, published.start), self.vocabulary.ends)
        return HubLanguageModel(blueprint, special, config.context)

    def epoch(self, examples: Examples, split: Split) -> tuple[int, int, float]:
        tokens, typical = int(examples.inputs.sizes[split.train].sum()), self.input.config.typical
        return max(tokens // typical, 1), 512 // typical, 1.0
