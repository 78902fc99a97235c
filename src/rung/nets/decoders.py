"""Pretrained models that write (T5, BART, Whisper, GPT-2, Llama), behind rung's own interfaces.

They number tokens as rung's networks do: the four special ones come first, and a model's own
numbers are raised by ``OFFSET``. The key-value cache is a plain list of tensors with a row for each
output. So one loss, one beam search, one sampler and one export serve both kinds of network.
"""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rung.nets.hub import Blueprint, HubModule
from rung.nets.text.embedding import END, PAD, UNKNOWN

OFFSET = END + 1
NEVER = -1e3
"""The logit of a token that the model lacks. It is finite, so that labels can be smoothed."""

Tensors = list[Tensor]


@dataclass(frozen=True)
class SpecialTokens:
    """A model's special tokens, by its own numbers.

    Every output begins with ``prefix``, for which ``START`` stands. ``END`` stands for any of
    ``ends``, and ``UNKNOWN`` for ``unknown``. Those that are ``banned`` are never written.
    """

    prefix: tuple[int, ...]
    ends: tuple[int, ...]
    banned: tuple[int, ...] = ()
    unknown: int | None = None


class HubDecoder(HubModule):
    """The base of the models of transformers that score the next token."""

    capturable = False
    numbers: Tensor
    lead: Tensor

    def __init__(self, blueprint: Blueprint, special: SpecialTokens) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]):
            self.build(blueprint)
        for name, layer in list(self.body.named_modules()):
            if type(layer).__name__ == "NewGELUActivation":  # the same function, in eight kernels
                self.body.set_submodule(name, nn.GELU("tanh"))
        self.special, end = special, special.ends[0]
        count = len(self.body.get_output_embeddings().weight)
        unknown = end if special.unknown is None else special.unknown
        numbers = torch.tensor([end, unknown, special.prefix[-1], end, *range(count)])
        self.register_buffer("numbers", numbers, persistent=False)
        self.register_buffer("lead", torch.tensor(special.prefix[:-1]).long(), persistent=False)
        # Later releases of transformers say "cache".
        arguments = inspect.signature(self.body.forward).parameters
        self.cache_name = "cache" if "cache" in arguments else "past_key_values"
        self.register_state_dict_post_hook(_drop_tied_copies)
        self.register_load_state_dict_pre_hook(_tie_as_stored)

    @property
    def tokens(self) -> int:
        """How many tokens it scores, with rung's special ones."""
        return len(self.numbers)

    def _run(self, cache: Any, **inputs: Any) -> Tensor:
        """The model's own logits. ``cache`` is extended in place."""
        cached = {"use_cache": cache is not None, self.cache_name: cache}
        return self.body(**inputs, **cached).logits

    def _with_prefix(self, ids: Tensor) -> Tensor:
        """The model's own numbers for ``ids``, after all of the prefix but its last token."""
        return torch.cat([self.lead.expand(ids.shape[0], -1), self.numbers[ids]], dim=1)

    def _renumber(self, logits: Tensor, wanted: Tensor | None = None) -> Tensor:
        """The model's logits in rung's order of tokens, of all places or of those ``wanted``."""
        logits = logits if wanted is None else logits[wanted]
        ends, unknown = list(self.special.ends), self.special.unknown
        scores = functional.pad(logits, (OFFSET, 0), value=NEVER)
        scores[..., END] = logits[..., ends].logsumexp(-1)
        if unknown is not None:
            scores[..., UNKNOWN] = logits[..., unknown]
        for token in ends if unknown is None else [*ends, unknown]:
            scores[..., OFFSET + token] = NEVER
        return scores

    def _without_banned(self, scores: Tensor) -> Tensor:
        if not self.special.banned:
            return scores
        banned = torch.tensor(self.special.banned, device=scores.device)
        return scores.index_fill(1, banned + OFFSET, -torch.inf)

    def _next_log_probabilities(self, logits: Tensor) -> Tensor:
        return self._without_banned(self._renumber(logits[:, -1].float().log_softmax(1)))


class HubSeq2Seq(HubDecoder):
    """An encoder-decoder of transformers, with the methods of ``Translator``.

    ``fixed`` has the keys and values of cross-attention, and then any mask of the source.
    ``changing`` has those of self-attention.
    """

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor | None]:
        """The encoder's states, and the mask of those that are no padding, if any may be."""
        mask, encoder = source != PAD, self.body.get_encoder()
        return encoder(input_ids=self.numbers[source], attention_mask=mask)[0], mask

    def _run_decoder(self, ids: Tensor, states: Tensor, mask: Tensor | None, cache: Any) -> Tensor:
        return self._run(
            cache, encoder_outputs=(states,), attention_mask=mask, decoder_input_ids=ids
        )

    def forward(self, source: Tensor, previous: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Scores for the token after each of ``previous``, or after those that ``wanted`` marks."""
        logits = self._run_decoder(self._with_prefix(previous), *self.encode(source), None)
        return self._renumber(logits[:, len(self.lead) :], wanted)

    def begin(self, source: Tensor) -> tuple[Tensors, Tensors]:
        """The state for ``step``: after all of the prefix but its last token."""
        states, mask = self.encode(source)
        cache, count = _two_caches([], []), source.shape[0]
        prefix = torch.tensor(self.special.prefix, device=states.device).expand(count, -1)
        self._run_decoder(prefix, states, mask, cache)
        own, crossed = _tensors(cache.self_attention_cache), _tensors(cache.cross_attention_cache)
        # An empty slice would still bring the whole decoder into the encoder's graph.
        changing = [
            part[:, :, :-1] if len(self.lead) else torch.zeros_like(part[:, :, :0]) for part in own
        ]
        return crossed if mask is None else [*crossed, mask], changing

    def decode(self, ids: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
        """The logits after each of some more tokens, both by the model's own numbers."""
        mask = fixed[-1] if len(fixed) % 2 else None
        cache = _two_caches(changing, fixed[: len(changing)])
        # With their keys and values cached, only the shape of the encoder's states is read.
        shape = fixed[0].shape[0], fixed[0].shape[2], self.body.config.hidden_size
        states = fixed[0].new_zeros(()).expand(shape)
        return self._run_decoder(ids, states, mask, cache), _tensors(cache.self_attention_cache)

    def forward_from(
        self, fixed: Tensors, changing: Tensors, previous: Tensor, wanted: Tensor | None = None
    ) -> Tensor:
        """As ``forward``, for a source that ``begin`` has already encoded."""
        return self._renumber(self.decode(self.numbers[previous], fixed, changing)[0], wanted)

    def step(self, tokens: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
        """The log probabilities of what follows one more token in each row."""
        logits, changing = self.decode(self.numbers[tokens[:, None]], fixed, changing)
        return self._next_log_probabilities(logits), changing


class HubCausalTranslator(HubDecoder):
    """A causal language model of transformers, with the methods of ``Translator``.

    It writes after the source and the prefix, which parts the two. Sources are padded in front.
    ``fixed`` is empty, and ``changing`` has the keys and values, and then their mask.
    """

    def _prompt(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """The sources by the model's own numbers, with the padding moved in front, and a mask."""
        width, lengths = source.shape[1], (source != PAD).sum(1, keepdim=True)
        places = torch.arange(width, device=source.device) + lengths - width
        source = source.gather(1, places.clamp(min=0)).where(places >= 0, PAD)
        return self.numbers[source], source != PAD

    def _read(self, ids: Tensor, mask: Tensor, scored: int, cache: Any) -> tuple[Tensor, Tensor]:
        """The logits after the last ``scored`` of ``ids``, and the mask grown to cover them all."""
        known = 0 if cache is None else cache.get_seq_length()
        added = mask.new_ones(mask.shape[0], known + ids.shape[1] - mask.shape[1])
        mask = torch.cat([mask, added], dim=1)
        positions = (mask.long().cumsum(1) - 1).clamp(min=0)[:, known:]
        logits = self._run(
            cache, input_ids=ids, attention_mask=mask, position_ids=positions, logits_to_keep=scored
        )
        return logits[:, -scored:], mask

    def forward(self, source: Tensor, previous: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Scores for the token after each of ``previous``, or after those that ``wanted`` marks."""
        ids, mask = self._prompt(source)
        ids = torch.cat([ids, self._with_prefix(previous)], dim=1)
        return self._renumber(self._read(ids, mask, previous.shape[1], None)[0], wanted)

    def begin(self, source: Tensor) -> tuple[Tensors, Tensors]:
        """The state for ``step``: after the source, and all of the prefix but its last token."""
        (ids, mask), cache = self._prompt(source), _cache([])
        ids = torch.cat([ids, self.lead.expand(ids.shape[0], -1)], dim=1)
        _, mask = self._read(ids, mask, 1, cache)
        # Padding attends to nothing, and runtimes differ in what they make of that.
        return [], [*(part.where(mask[:, None, :, None], 0) for part in _tensors(cache)), mask]

    def forward_from(
        self, fixed: Tensors, changing: Tensors, previous: Tensor, wanted: Tensor | None = None
    ) -> Tensor:
        """As ``forward``, for a source that ``begin`` has already read."""
        ids, cache = self.numbers[previous], _cache(changing[:-1])
        return self._renumber(self._read(ids, changing[-1], ids.shape[1], cache)[0], wanted)

    def step(self, tokens: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
        """The log probabilities of what follows one more token in each row."""
        cache = _cache(changing[:-1])
        logits, mask = self._read(self.numbers[tokens[:, None]], changing[-1], 1, cache)
        return self._next_log_probabilities(logits), [*_tensors(cache), mask]


class HubLanguageModel(HubDecoder):
    """A causal language model of transformers, with the methods of ``LanguageModel``."""

    def __init__(self, blueprint: Blueprint, special: SpecialTokens, context: int) -> None:
        super().__init__(blueprint, special)
        self.context = context

    def forward(self, ids: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Logits ``[n, tokens, vocabulary]``, or a row for each token that ``wanted`` marks."""
        # Without a mask, transformers would look at the positions for sequences packed in one row.
        ids = self._with_prefix(ids)
        logits = self._run(None, input_ids=ids, attention_mask=torch.ones_like(ids))
        return self._renumber(logits[:, len(self.lead) :], wanted)

    def next_logits(self, ids: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        """The next token's logits ``[n, vocabulary]`` after ``ids``, and the new state."""
        cache, ids = _cache(state), self.numbers[ids] if state else self._with_prefix(ids)
        logits = self._run(cache, input_ids=ids, logits_to_keep=1)
        return self._without_banned(self._renumber(logits[:, -1])), _tensors(cache)


def _cache(tensors: Tensors) -> Any:
    """A cache of transformers around each layer's keys and values, which it would else copy."""
    from transformers import DynamicCache

    pairs, cache = list(zip(tensors[::2], tensors[1::2], strict=True)), DynamicCache()
    for place, (keys, values) in enumerate(pairs):
        cache.update(keys[:, :, :0], values[:, :, :0], place)
        cache.layers[place].keys, cache.layers[place].values = keys, values
    return cache


def _two_caches(own: Tensors, crossed: Tensors) -> Any:
    from transformers import EncoderDecoderCache

    return EncoderDecoderCache(_cache(own), _cache(crossed))


def _tensors(cache: Any) -> Tensors:
    return [part for layer in cache.layers for part in (layer.keys, layer.values)]


def _tied_names(module: nn.Module) -> dict[str, str]:
    """For each further name of a tied parameter, its first name."""
    first = {id(parameter): name for name, parameter in module.named_parameters()}
    named = module.named_parameters(remove_duplicate=False)
    return {name: first[id(parameter)] for name, parameter in named if name != first[id(parameter)]}


def _drop_tied_copies(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Store a tied table once: it may be a third of the model, and have four names."""
    for name in _tied_names(module):
        del state[prefix + name]


def _tie_as_stored(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Untie what the weights keep apart, as Flan-T5's do in spite of its class."""
    for name, first in _tied_names(module).items():
        if (shared := state.get(prefix + first)) is None:
            continue
        if not torch.equal(state.setdefault(prefix + name, shared), shared):
            tied, (owner, _dot, attribute) = module.get_parameter(name), name.rpartition(".")
            own = nn.Parameter(tied.detach().clone(), tied.requires_grad)
            setattr(module.get_submodule(owner), attribute, own)
