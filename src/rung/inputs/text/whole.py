"""Whole texts as the input of a classifier or a regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rung.core.graphs import GraphInput, Processing
from rung.core.records import Finding, Role
from rung.data.input_spec import InputSpec
from rung.data.table import Table
from rung.data.text.ngrams import Ngrams
from rung.data.text.sequences import Tokenised
from rung.inputs.pretrained import PretrainedInput
from rung.inputs.text import views
from rung.inputs.text.labelled_texts import Layout, read_labelled
from rung.inputs.text.pretrained_weights import (
    encoder_name,
    load_embeddings,
    load_text_encoder,
)
from rung.inputs.text.reading import new_texts
from rung.inputs.text.tokenisers import (
    MAX_HUB_TOKENS,
    BagConfig,
    HubConfig,
    TokenConfig,
    export_input,
)
from rung.inputs.text.tokens import TokenInput
from rung.nets.hub import storable_state
from rung.nets.text.hub import HubText, MeanPooledEncoder
from rung.settings import Recipe, Settings
from rung.settings.text import BAG, TEXT_MODELS
from rung.targets.labels import Targets
from rung.task import Examples, Raw, State
from rung.training.devices import inference_batch_factor
from rung.training.padding import bucket, padded_spans
from rung.training.transfer import Deferred, resident

_TOKENS_AT_ONCE, _NGRAMS_AT_ONCE = 2048, 200_000

Form = Annotated[BagConfig | TokenConfig | HubConfig, Field(discriminator="kind")]


@dataclass(frozen=True, eq=False)
class Texts:
    """The texts of all sources, and where the training source had them."""

    texts: np.ndarray
    layout: Layout


@dataclass(frozen=True, eq=False)
class EncodedTexts:
    """Texts with their tokens or n-grams."""

    texts: np.ndarray
    tokens: Tokenised

    @cached_property
    def median_and_longest(self) -> tuple[float, int]:
        return float(np.median(self.tokens.lengths)), int(self.tokens.lengths.max(initial=1))


@dataclass(frozen=True)
class _Config:
    layout: Layout
    form: Form


@dataclass(frozen=True, eq=False)
class TextInput(TokenInput[EncodedTexts], PretrainedInput[EncodedTexts]):
    """Texts from the columns of ``layout``, tokenised as ``form`` says.

    A bag has ``ngrams``.
    """

    even_batches: ClassVar[bool] = False

    layout: Layout
    form: Form
    ngrams: Ngrams | None = None

    @classmethod
    def fit(
        cls,
        raw: Raw[Texts],
        examples: Examples,
        train: np.ndarray,
        target: Targets,
        settings: Settings,
    ) -> tuple[Self, Examples[EncodedTexts]]:
        texts, layout = list(raw.content.texts[train]), raw.content.layout
        if name := encoder_name(settings, TEXT_MODELS):
            published, encoder = load_text_encoder(name, settings, raw.prior, "form")
            longest = min(settings.max_tokens or MAX_HUB_TOKENS, published.longest)
            backbone = MeanPooledEncoder(encoder)
            fitted = cls(settings, layout, HubConfig(published, longest), backbone=backbone)
        elif settings.model in (None, BAG):
            bag, ngrams = BagConfig.fitted(texts, target.outputs, settings, layout.capitals)
            fitted = cls(settings, layout, bag, ngrams)
        else:
            form = TokenConfig.fitted(texts, settings)
            vocabulary, stored = load_embeddings(form.vocabulary, settings, widen=True)
            fitted = cls(settings, layout, replace(form, vocabulary=vocabulary), embeddings=stored)
        encoded, notes = fitted._encode(raw.content.texts)
        notes += fitted.embeddings.notes if fitted.embeddings else ()
        examples = examples.with_inputs(encoded, *notes)
        typical = max(round(encoded.tokens.lengths[train].mean()), 1)
        fitted = replace(fitted, form=replace(fitted.form, typical=typical))
        return fitted.fit_features(examples, train), examples

    @property
    def bag(self) -> Ngrams:
        assert self.ngrams is not None
        return self.ngrams

    def _encode(self, texts: np.ndarray) -> tuple[EncodedTexts, list[Finding]]:
        form, listed = self.form, list(texts)
        tokens, notes = (
            (self.bag.encode(listed), []) if isinstance(form, BagConfig) else form.encode(listed)
        )
        if empty := sum(not text.strip() for text in texts):
            message = f"{empty:,} of {len(texts):,} texts are empty. All of those get one answer."
            notes.append(Finding("input", "note", "texts", message))
        return EncodedTexts(texts, tokens), notes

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
        encoded, notes = self._encode(texts)
        if self.ngrams is not None:
            filled = np.array([bool(text.strip()) for text in texts], bool)
            notes += views.unknown_text_notes((encoded.tokens.lengths == 0) & filled)
        elif isinstance(self.form, TokenConfig):
            notes += views.unknown_text_notes(views.mostly_unknown(encoded.tokens, framing=1))
        return examples.with_inputs(encoded, *notes), table

    def state(self) -> State:
        tensors = storable_state(self.backbone) if self.backbone else {}
        if self.ngrams is not None:
            tensors = {"hashes": torch.from_numpy(self.ngrams.hashes)}
        return State.of(_Config(self.layout, self.form), tensors)

    @classmethod
    def restore(cls, state: State, settings: Settings) -> Self:
        config = state.config(_Config)
        layout, form = config.layout, config.form
        if isinstance(form, BagConfig):
            return cls(settings, layout, form, form.ngrams(state.tensors["hashes"]))
        if isinstance(form, TokenConfig):
            return cls(settings, layout, form)
        backbone = MeanPooledEncoder(HubText(form.published))
        backbone.load_state_dict(state.tensors)
        return cls(settings, layout, form, backbone=backbone)

    def spec(self) -> InputSpec:
        return InputSpec.of_texts(self.layout.place.columns)

    def roles(self) -> tuple[Role, ...]:
        form, layout = self.form, self.layout
        way = form.describe(self.bag) if isinstance(form, BagConfig) else form.describe()
        left_out = (Role(name, "column", "left out") for name in layout.left_out)
        return (Role(" and ".join(layout.place.columns), "text", way), *left_out)

    def lengths(self, data: EncodedTexts) -> np.ndarray:
        return data.tokens.lengths[None]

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
        """A GPU gets a few widths, and gathers the tokens itself if they fit on it."""
        tokens = data.tokens
        if device == "cpu":
            return (torch.from_numpy(tokens.padded(rows)),)
        (median, longest), lengths = data.median_and_longest, tokens.lengths[rows]
        shortest = 0 if self.ngrams is None else int(3 * median)
        width = min(bucket(max(int(lengths.max()), shortest)), longest)
        ids = resident(tokens.ids, device, keep=recipe is not None) if len(tokens.ids) else None
        if ids is None:
            padded = torch.from_numpy(tokens.padded(rows))
            return (nn.functional.pad(padded, (0, width - padded.shape[1])),)
        spans = torch.from_numpy(tokens.starts[rows]), torch.from_numpy(lengths), width
        return (Deferred(partial(padded_spans, ids), spans),)

    def cache_key(self, data: EncodedTexts) -> tuple[Sequence[np.ndarray], object]:
        assert isinstance(self.form, HubConfig)
        return [data.tokens.ids, data.tokens.starts], self.form.published.config

    def typical_batch(self) -> tuple[Tensor, ...]:
        ids = torch.ones(1, self.form.typical, dtype=torch.int64)
        return (ids * (self.ngrams is None or len(self.ngrams) > 1),)

    def export(self) -> tuple[Sequence[GraphInput], Processing]:
        tokens, steps = export_input(self.form, self.ngrams, self.layout.place.columns)
        return [tokens], steps
