"""The tagger's model: a network from scratch or a fine-tuned encoder, with a CRF for entities."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from rung.core.graphs import ExportSpec, Graph, Processing, with_runners
from rung.core.records import Layer
from rung.core.values import object_array
from rung.data.splits import Split
from rung.data.text.schemes import OUTSIDE, as_iob2, may_follow
from rung.data.text.sequences import span_indices
from rung.inputs.text.tokens import check_model
from rung.metrics import Decision
from rung.models import budgets
from rung.models.planner import Shape
from rung.models.planning import SizeSchedule
from rung.models.tokens import TokenModel
from rung.nets.summary import summarise
from rung.nets.text.encoders import ENCODERS
from rung.nets.text.hub import FirstPieces, HubText
from rung.nets.text.tagger import Tagger, WordEncoder
from rung.settings import Recipe
from rung.targets.tags import Tags
from rung.task import Ensemble, Examples
from rung.tasks.text.tag.inputs import EncodedSentences, SentenceInput, Subwords
from rung.tasks.text.tag.sentences import SplitText
from rung.training.devices import inference_on
from rung.training.jobs import Job
from rung.training.sequences import TaggingLoss, TokenBatch

_TRANSFORMERS = ((64, 64), (128, 128), (128,) * 3)
_RECURRENT = ((64,), (64, 64), (96, 96), (128, 128), (192, 192), (256, 256))
_TUNING_WORK = 10
"""In default runs from scratch. It pays for nearly five epochs of MiniLM on 200,000 words."""
_WORDS = (
    "Cut the text into words as the training data was cut. A sentence that is too long for the "
    "graph is read in even pieces."
)
_LARGEST = "A word's tag is the entry of `tags` with the largest of its `scores`."
_VITERBI = (
    "Find the sequence of `tags` with the largest sum, by Viterbi's algorithm. The sum has each "
    "word's entry of `scores`, `opening[j]` for a first tag j, and `transitions[i][j]` wherever j "
    "follows i. The tags are in IOB2."
)


class Tagging(TokenModel[SentenceInput, Tags]):
    """Networks that score each word's tags. The ``labels`` are the tag numbers of all words."""

    def encode(self, examples: Examples[EncodedSentences]) -> Examples:
        encoded = examples.inputs
        if examples.truth is None:
            return replace(examples, labels=np.zeros(encoded.starts[-1], np.int64))
        numbers = {tag: number for number, tag in enumerate(self.target.tags)}
        tags = [tag for sentence in examples.truth for tag in sentence["tags"]]
        if self.target.entities:  # Each piece must be a valid sequence of known tags.
            tags = [tag if tag in numbers else OUTSIDE for tag in tags]
            for start, end in zip(encoded.pieces.starts, encoded.pieces.ends, strict=True):
                tags[start:end] = as_iob2(tags[start:end])
        return replace(examples, labels=np.array([numbers.get(tag, 0) for tag in tags], np.int64))

    def sizes(self, examples: Examples, split: Split) -> SizeSchedule:
        config, rows, model = self.input.config, len(split.train), self.settings.model or "lstm"
        if isinstance(config.reader, Subwords):
            tuning = {"model": config.reader.published.name, "optimizer": "adamw", "warmup": 0.1}
            tuning |= {"learning_rate": 2e-4, "batch_size": budgets.batch_size(rows, 32)}
            return SizeSchedule(((),), lambda shape, epochs: tuning, rows, 3, 5, work=_TUNING_WORK)

        def values(shape: Shape, epochs: float) -> dict[str, Any]:
            return {
                "model": model,
                "embedding": 64,
                "batch_size": budgets.batch_size(rows, 64),
                "character_width": 64 if shape[0] < 128 else 128,
                "learning_rate": 0.005 if model in ("rnn", "transformer") else 0.012,
                "weight_decay": 0.15,
                "dropout": 0.25 if epochs < 10 else 0.33,
                "token_dropout": 0.1,
            }

        shapes = _TRANSFORMERS if model == "transformer" else _RECURRENT
        most = 8 if self.target.entities else 15  # Names are soon known by heart.
        return SizeSchedule(shapes, values, rows, 8, most, 10 * rows * config.typical)

    def network(self, recipe: Recipe) -> nn.Module:
        reader, tags, allowed = self.input.config.reader, self.target.tags, None
        if self.target.entities:
            allowed = torch.tensor([[may_follow(a, b) for b in tags] for a in (*tags, None)])
        if isinstance(reader, Subwords):
            encoder = HubText(reader.published).freeze_early_layers()
            return Tagger(FirstPieces(encoder), encoder.width, len(tags), allowed)
        check_model(recipe.model, ENCODERS)
        words = WordEncoder(len(reader.words), len(reader.characters), recipe, reader.longest)
        return Tagger(words, words.width, len(tags), allowed)

    def init_model(self, examples: Examples, job: Job) -> nn.Module:
        network = cast(Tagger, super().init_model(examples, job))
        if isinstance(network.reader, FirstPieces) and self.input.encoder:
            network.reader.encoder.load_state_dict(self.input.encoder.state_dict())
        elif isinstance(network.reader, WordEncoder):
            table = network.reader.embedding
            counts = examples.inputs.passages(job.rows, len(table.weight))
            table.drop_rare_tokens(torch.from_numpy(counts))
        return network

    def objective(self, network: nn.Module, recipe: Recipe) -> nn.Module:
        return TaggingLoss(network, recipe)

    def load(self, examples: Examples, device: str, units: np.ndarray) -> TokenBatch:
        encoded: EncodedSentences = examples.inputs
        starts, ends = encoded.pieces.starts[units], encoded.pieces.ends[units]
        places, inside = span_indices(starts, ends)
        inputs = self.input.config.reader.inputs(encoded.lexicon, starts, ends)
        return TokenBatch.of(inputs, examples.labels[places], inside, device)

    def predict(
        self, networks: Sequence[nn.Module], examples: Examples, rows: np.ndarray, device: str
    ) -> Iterator[np.ndarray]:
        encoded: EncodedSentences = examples.inputs
        pieces, units = encoded.pieces, encoded.pieces.belonging(np.unique(rows))
        for network in cast(Sequence[Tagger], networks):
            chosen, totals = np.zeros_like(examples.labels), np.zeros(len(encoded.cuts))
            with inference_on(network, device):
                for group in self.input.inference_groups(encoded, units, device):
                    batch = self.load(examples, device, some := units[group])
                    scores = network(*batch.inputs)
                    places, inside = span_indices(pieces.starts[some], pieces.ends[some])
                    best = network.best(scores, batch.wanted).numpy(force=True)
                    chosen[places[inside]] = best[inside]
                    logs = network.log_probability(scores, batch.targets, batch.wanted)
                    np.add.at(totals, pieces.owners[some], logs.numpy(force=True))
            yield object_array(self._prediction(examples, row, chosen, totals) for row in rows)

    def _prediction(
        self, examples: Examples, row: int, chosen: np.ndarray, totals: np.ndarray
    ) -> dict[str, Any]:
        cut, starts = examples.inputs.cuts[row], examples.inputs.starts
        tags = [self.target.tags[number] for number in chosen[starts[row] : starts[row + 1]]]
        offsets = [list(pair) for pair in cut.offsets]
        prediction = {"text": cut.text, "words": cut.words, "offsets": offsets, "tags": tags}
        if examples.truth is not None:
            prediction["loss"] = float(-totals[row] / len(tags))
        return prediction

    def layers(self, network: nn.Module) -> tuple[Layer, ...]:
        encoded = self.input.encode([SplitText.joined(["sentence"] * self.input.config.typical)])
        batch = self.load(self.encode(Examples(encoded, np.arange(1))), "cpu", np.arange(1))
        return summarise(network, batch.inputs)

    def export_spec(self, model: Ensemble, decision: Decision) -> ExportSpec:
        """The graph gives the scores. A CRF's Viterbi decoding stays outside it."""
        network, (inputs, reading) = (
            cast(Tagger, model[0].network),
            self.input.config.reader.export(),
        )
        choosing = Processing(after=(_LARGEST,))
        if network.chain is not None:
            opening, transitions = (part.tolist() for part in network.chain.transitions())
            facts = {"opening": opening, "transitions": transitions}
            choosing = Processing(after=(_VITERBI,), facts=facts)
        return ExportSpec(
            (Graph("model", network, inputs, ("scores",)),),
            lambda run: with_runners(network, forward=lambda *given: run(*given)[0]),
            Processing((_WORDS,), facts={"tags": self.target.tags}) + reading + choosing,
        )
