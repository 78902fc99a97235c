"""Whole texts as the input of a classifier or a regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Self, cast

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rung.core import progress
from rung.core.errors import RungError, listing
from rung.core.graphs import GraphInput, Processing
from rung.core.records import Finding, Role
from rung.data.input_spec import InputSpec
from rung.data.table import Table
from rung.data.text.ngrams import Ngrams
from rung.data.text.pairs import TextPair, halves
from rung.data.text.sequences import Tokenised
from rung.inputs.linear_probe import probe_loss
from rung.inputs.pretrained import PretrainedInput
from rung.inputs.text import encoders, views
from rung.inputs.text.encoders import LoadedEncoder
from rung.inputs.text.labelled_texts import Layout, read_labelled
from rung.inputs.text.pretrained_weights import load_embeddings
from rung.inputs.text.reading import new_texts
from rung.inputs.text.tokenisers import BagConfig, HubConfig, TokenConfig, export_inputs
from rung.inputs.text.tokens import TokenInput
from rung.nets.hub import below, storable_state
from rung.nets.text.hub import HubText
from rung.nets.text.sentence import Conventions, SentenceEncoder
from rung.settings import Recipe, Settings
from rung.settings.text import BAG, TEXT_MODELS
from rung.targets.labelled import Supervision
from rung.targets.labels import Targets
from rung.task import Examples, PriorRun, Raw, State, settings_checks
from rung.training.devices import inference_batch_factor
from rung.training.padding import bucket, padded_spans
from rung.training.transfer import Deferred, resident

_TOKENS_AT_ONCE, _NGRAMS_AT_ONCE = 2048, 200_000
_PROBED_TOKENS, _MIN_PROBED, _MAX_PROBED = 30_000, 200, 1_000

Form = Annotated[BagConfig | TokenConfig | HubConfig, Field(discriminator="kind")]


@dataclass(frozen=True, eq=False)
class Texts:
    """The texts of all sources, where the training source had them, and any encoders for them.

    The encoder is ``blended`` with a bag of n-grams, or else stands alone.
    """

    texts: np.ndarray
    layout: Layout
    encoders: Sequence[LoadedEncoder] = ()
    blended: bool = False


@dataclass(frozen=True, eq=False)
class EncodedTexts:
    """Texts with their tokens or n-grams. A pair also has a ``second``, and a blend a ``bag``."""

    texts: np.ndarray
    tokens: Tokenised
    second: "EncodedTexts | None" = None
    bag: "EncodedTexts | None" = None

    @cached_property
    def median_and_longest(self) -> tuple[float, int]:
        return float(np.median(self.tokens.lengths)), int(self.tokens.lengths.max(initial=1))

    @property
    def sequences(self) -> tuple["EncodedTexts", ...]:
        return (self,) if self.second is None else (self, self.second)

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.stack([sequence.tokens.lengths for sequence in self.sequences])


@dataclass(frozen=True)
class _Config:
    layout: Layout
    form: Form
    bag: BagConfig | None = None


@dataclass(frozen=True, eq=False)
class TextInput(TokenInput[EncodedTexts], PretrainedInput[EncodedTexts]):
    """Texts from the columns of ``layout``, tokenised as ``form`` says.

    The form of a bag has ``ngrams``. An encoder that is blended with a bag has that one's input.
    """

    even_batches: ClassVar[bool] = False

    layout: Layout
    form: Form
    ngrams: Ngrams | None = None
    bag: "TextInput | None" = None

    @classmethod
    def fit(
        cls,
        raw: Raw[Texts],
        examples: Examples,
        train: np.ndarray,
        target: Targets,
        settings: Settings,
    ) -> tuple[Self, Examples[EncodedTexts]]:
        texts, layout = raw.content.texts, raw.content.layout
        known = list(texts[train])
        if raw.content.encoders:
            fitted = cls.pretrained(raw, examples.labels, train, target, settings)
            if raw.content.blended:
                fitted = replace(fitted, bag=cls._from_scratch(known, layout, target, settings))
        else:
            fitted = cls._from_scratch(known, layout, target, settings)
        encoded, notes = fitted.encode(texts)
        notes += fitted.embeddings.notes if fitted.embeddings else ()
        examples = examples.with_inputs(encoded, *notes)
        return fitted._with_typical_length(encoded, train).fit_features(examples, train), examples

    @classmethod
    def _from_scratch(
        cls,
        texts: list[str],
        layout: Layout,
        target: Targets,
        settings: Settings,
    ) -> Self:
        if not encoders.trains_from_scratch(
            settings, TEXT_MODELS
        ):  # It has the encoder's settings.
            theirs = (*settings_checks.TRANSFER, "max_tokens")
            settings = Settings(**{k: v for k, v in settings.given().items() if k not in theirs})
        if settings.model in (None, BAG):
            return cls(
                settings,
                layout,
                *BagConfig.fitted(texts, target.outputs, settings, layout.capitals),
            )
        form = TokenConfig.fitted(texts, settings)
        vocabulary, stored = load_embeddings(form.vocabulary, settings, widen=True)
        return cls(settings, layout, replace(form, vocabulary=vocabulary), embeddings=stored)

    @classmethod
    def pretrained(
        cls,
        raw: Raw[Texts],
        labels: Supervision,
        train: np.ndarray,
        target: Targets,
        settings: Settings,
    ) -> Self:
        """The input through the encoder whose features tell some training labels best."""
        texts, layout = raw.content.texts, raw.content.layout
        inputs = [
            cls.through(encoder, layout, settings, raw.prior) for encoder in raw.content.encoders
        ]
        if len(inputs) == 1:
            return inputs[0]
        tokens = encoders.token_count(list(texts))
        count = int(np.clip(_PROBED_TOKENS * len(texts) / tokens, _MIN_PROBED, _MAX_PROBED))
        rows = np.random.default_rng(settings.seed).permutation(train)[:count]

        def loss(input: TextInput) -> float:
            features = input.training_features(input.encode(texts[rows])[0], len(rows))
            return probe_loss(features, target.heads, labels, rows)

        progress.say(f"Choosing between {len(inputs)} pretrained encoders on {len(rows):,} texts.")
        return min(inputs, key=loss)

    @classmethod
    def through(
        cls,
        encoder: encoders.LoadedEncoder,
        layout: Layout,
        settings: Settings,
        prior: PriorRun | None,
    ) -> Self:
        """The input through ``encoder``, by the conventions that its files or ``prior`` hold."""
        published, source = encoder.published, encoder.source
        if source is None and prior:
            stored = cast(HubConfig, prior.state.config(_Config).form)
            conventions, pair = stored.conventions, stored.pair
            backbone = SentenceEncoder(encoder.network, conventions, pair)
            backbone.steps.load_state_dict(below(prior.state.tensors, "steps."))
        else:
            assert source is not None
            conventions, pair = Conventions.of(published, source), len(layout.place.columns) == 2
            backbone = SentenceEncoder(encoder.network, conventions, pair).load_steps(source)
        usual = min(conventions.max_tokens or encoders.MAX_HUB_TOKENS, encoders.MAX_HUB_TOKENS)
        longest = min(settings.max_tokens or usual, published.longest)
        form = HubConfig(published, longest, conventions=conventions, pair=pair)
        return cls(settings, layout, form, backbone=backbone)

    def _with_typical_length(self, encoded: EncodedTexts, train: np.ndarray) -> Self:
        typical = max(round(encoded.lengths[:, train].mean()), 1)
        bag = (
            self.bag._with_typical_length(encoded.bag, train) if self.bag and encoded.bag else None
        )
        return replace(self, form=replace(self.form, typical=typical), bag=bag)

    @property
    def is_pair(self) -> bool:
        return isinstance(self.form, HubConfig) and self.form.pair

    def encode(self, texts: np.ndarray) -> tuple[EncodedTexts, list[Finding]]:
        """Tokenise ``texts``, with notes on what that loses."""
        form, listed, second = self.form, list(texts), None
        if self.is_pair:
            if not all(isinstance(text, TextPair) for text in listed):
                raise RungError(
                    f"This run compares two texts, so it needs rows with both of the columns "
                    f"{listing(self.layout.place.columns)}."
                )
            listed = [half for text in texts for half in halves(text)]
        if isinstance(form, BagConfig):
            tokens, notes = cast(Ngrams, self.ngrams).encode(listed), list[Finding]()
        else:
            tokens, notes = form.encode(listed)
        if empty := sum(not text.strip() for text in listed):
            message = f"{empty:,} of {len(listed):,} texts are empty."
            message += "" if self.is_pair else " All of those get one answer."
            notes.append(Finding("input", "note", "texts", message))
        if self.is_pair:
            firsts = np.arange(0, len(listed), 2)
            tokens, second = tokens.taken(firsts), EncodedTexts(texts, tokens.taken(firsts + 1))
        bag = self.bag.encode(texts)[0] if self.bag else None
        return EncodedTexts(texts, tokens, second, bag), notes

    def read(
        self, source: Any, target: Targets, labelled: bool, keep: Sequence[str]
    ) -> tuple[Examples[EncodedTexts], Table | None]:
        if labelled:
            part = read_labelled(source, self.layout, self.settings)
            table, texts = part.table, part.texts
            examples = Examples(None, part.ids, notes=part.table.notes)
        else:
            loaded = new_texts(source, self.layout.place, self.settings, keep)
            table, texts = None, loaded.texts
            examples = Examples(None, loaded.ids, kept=loaded.kept, notes=loaded.notes)
        encoded, notes = self.encode(texts)
        if self.ngrams is not None:
            filled = np.array([bool(text.strip()) for text in texts], bool)
            notes += views.unknown_text_notes((encoded.tokens.lengths == 0) & filled)
        elif isinstance(self.form, TokenConfig):
            notes += views.unknown_text_notes(views.mostly_unknown(encoded.tokens, framing=1))
        return examples.with_inputs(encoded, *notes), table

    def contents(self, data: EncodedTexts, rows: np.ndarray) -> list[Any]:
        """Each example in a form that ``read`` takes a list of: a text, or a pair's two cells."""
        if not self.is_pair:
            return [str(text) for text in data.texts[rows]]
        columns = self.layout.place.columns
        return [dict(zip(columns, halves(text), strict=True)) for text in data.texts[rows]]

    def state(self) -> State:
        tensors = storable_state(self.backbone) if self.backbone else {}
        if (ngrams := (self.bag or self).ngrams) is not None:
            tensors["hashes"] = torch.from_numpy(ngrams.hashes)
        bag = cast(BagConfig, self.bag.form) if self.bag else None
        return State.of(_Config(self.layout, self.form, bag), tensors)

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        config, tensors = state.config(_Config), dict(state.tensors)
        layout, form, hashes = config.layout, config.form, tensors.pop("hashes", None)
        if isinstance(form, BagConfig):
            return cls(settings, layout, form, form.ngrams(hashes))
        if isinstance(form, TokenConfig):
            return cls(settings, layout, form)
        backbone = SentenceEncoder(HubText(form.published), form.conventions, form.pair)
        backbone.load_state_dict(tensors)
        bag = cls(settings, layout, config.bag, config.bag.ngrams(hashes)) if config.bag else None
        return cls(settings, layout, form, bag=bag, backbone=backbone)

    def spec(self) -> InputSpec:
        return InputSpec.of_texts(self.layout.place.columns)

    def roles(self) -> tuple[Role, ...]:
        layout = self.layout
        left_out = (Role(name, "column", "left out") for name in layout.left_out)
        return (Role(" and ".join(layout.place.columns), "text", self.describe()), *left_out)

    def describe(self) -> str:
        if isinstance(self.form, BagConfig):
            return self.form.describe(cast(Ngrams, self.ngrams))
        return self.form.describe() + (f", and as {self.bag.describe()}" if self.bag else "")

    def inference_size(self, device: str) -> int:
        most = _TOKENS_AT_ONCE if self.ngrams is None else _NGRAMS_AT_ONCE
        return most * inference_batch_factor(device)

    def collate(
        self,
        data: EncodedTexts,
        rows: np.ndarray,
        recipe: Recipe | None,
        device: str,
        generator: torch.Generator,
    ) -> tuple[Any, ...]:
        return tuple(self._padded(part, rows, recipe, device) for part in data.sequences)

    def _padded(
        self, data: EncodedTexts, rows: np.ndarray, recipe: Recipe | None, device: str
    ) -> Any:
        """A GPU gets a few widths, and gathers the tokens itself if they fit on it."""
        tokens = data.tokens
        if device == "cpu":
            return torch.from_numpy(tokens.padded(rows))
        (median, longest), lengths = data.median_and_longest, tokens.lengths[rows]
        shortest = 0 if self.ngrams is None else int(3 * median)
        width = min(bucket(max(int(lengths.max()), shortest)), longest)
        ids = resident(tokens.ids, device, keep=recipe is not None) if len(tokens.ids) else None
        if ids is None:
            padded = torch.from_numpy(tokens.padded(rows))
            return nn.functional.pad(padded, (0, width - padded.shape[1]))
        spans = torch.from_numpy(tokens.starts[rows]), torch.from_numpy(lengths), width
        return Deferred(partial(padded_spans, ids), spans)

    def cache_key(self, data: EncodedTexts) -> tuple[Sequence[Any], object]:
        assert isinstance(self.form, HubConfig)
        how = self.form.published.config, self.form.conventions
        return [part.tokens for part in data.sequences], how

    def typical_batch(self) -> tuple[Tensor, ...]:
        ids = torch.ones(1, self.form.typical, dtype=torch.int64)
        return (ids * (self.ngrams is None or len(self.ngrams) > 1),) * (1 + self.is_pair)

    def export(self) -> tuple[Sequence[GraphInput], Processing]:
        return export_inputs(self.form, self.ngrams, self.layout.place.columns)
