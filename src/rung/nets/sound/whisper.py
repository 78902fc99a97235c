"""Whisper as a recogniser (Radford et al., 2022): its prompt, its search and its alignment."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rung.core.graphs import BATCH, Axis, Graph, GraphInput, Runner, with_runners
from rung.nets.decoders import OFFSET, HubSeq2Seq, SpecialTokens, Tensors
from rung.nets.sound.hub import SpeechConfig, whisper_layers
from rung.nets.text.beam import Hypothesis, beam_search
from rung.nets.text.embedding import END, START
from rung.settings.text import Decoding

LANGUAGE_PRIOR = 4.0
"""Added to the logit of the run's language: a word or two tell little of which one they are in."""


@dataclass(frozen=True, eq=False)
class Prompted:
    """The decoder's state after the prompt ``ids``, which lacks only its last token.

    ``no_speech`` is each window's probability of holding none.
    """

    ids: Tensor
    fixed: Tensors
    changing: Tensors
    no_speech: Tensor


class Whisper(HubSeq2Seq):
    """Whisper on windows of any length up to its own. Its source is the states of ``listen``."""

    def __init__(self, published: SpeechConfig) -> None:
        generation, config = published.generation, published.config
        last, end = generation["no_timestamps_token_id"], generation["eos_token_id"]
        never = {*(generation.get("suppress_tokens") or ()), *range(end + 1, config["vocab_size"])}
        special = SpecialTokens((last,), (end,), tuple(sorted(never)))
        super().__init__(published.blueprint("MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING"), special)
        self.extractor, self.generation = published.feature_extractor(), generation
        self.no_speech = last - 1  # No file gives its number.
        self.languages = {code[2:-2]: n for code, n in generation.get("lang_to_id", {}).items()}
        self.expect(None, 0.0, ())
        layers, heads = self.body.config.decoder_layers, self.body.config.decoder_attention_heads
        upper_half = [(layer, n) for layer in range(layers // 2, layers) for n in range(heads)]
        self.alignment_heads = generation.get("alignment_heads") or upper_half

    def expect(self, language: str | None, prior: float, banned: Sequence[int]) -> None:
        """Add ``prior`` to the logit of a ``language`` such as ``en``, and ban more tokens."""
        self.language, self.prior = language, prior
        self.special = replace(self.special, banned=tuple(sorted({*self.special.banned, *banned})))

    def listen(self, samples: Tensor) -> Tensor:
        """The encoder's states ``[n, steps, width]``, for windows ``[n, samples]``."""
        encoder = self.body.model.encoder
        return encoder.layer_norm(whisper_layers(encoder, self.extractor(samples))[-1])

    def encode(self, source: Tensor) -> tuple[Tensor, None]:
        return source, None

    def attend(
        self, ids: Tensor, fixed: Tensors, changing: Tensors
    ) -> tuple[Tensor, Tensor, Tensors]:
        """As ``decode``, with where the alignment heads listen: ``[n, tokens, steps]``."""
        queries: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in self.body.model.decoder.layers:
                record = layer.encoder_attn.q_proj.register_forward_hook
                hooks.enter_context(record(lambda _, __, output: queries.append(output)))
            logits, changing = self.decode(ids, fixed, changing)
        shares = []
        for layer, head in self.alignment_heads:
            keys = fixed[2 * layer][:, head]
            query = queries[layer].unflatten(2, (-1, keys.shape[2]))[:, :, head]
            shares.append((query @ keys.mT / keys.shape[2] ** 0.5).softmax(2))
        return logits, torch.stack(shares).mean(0), changing

    def first_logits(self, states: Tensor) -> tuple[Tensor, Tensors, Tensors]:
        """The logits after the start token, which tell the language or that nobody speaks."""
        fixed, changing = self.begin(states)
        start = self.generation["decoder_start_token_id"]
        logits, changing = self.decode(_column(start, states), fixed, changing)
        return logits[:, 0].float(), fixed, changing

    def prompt(self, states: Tensor) -> Prompted:
        """Feed the start token and, if the model knows several, the language and the task."""
        logits, fixed, changing = self.first_logits(states)
        ids = _column(self.generation["decoder_start_token_id"], states)
        if self.languages:
            numbers = torch.tensor([*self.languages.values()], device=states.device)
            prior = [self.prior if code == self.language else 0.0 for code in self.languages]
            language = numbers[(logits[:, numbers] + logits.new_tensor(prior)).argmax(1)]
            task = _column(self.generation["task_to_id"]["transcribe"], states)
            ids = torch.cat([ids, language[:, None], task], 1)
            changing = self.decode(ids[:, 1:], fixed, changing)[1]
        return Prompted(ids, fixed, changing, logits.softmax(1)[:, self.no_speech])

    def search(self, prompted: Prompted, limits: Tensor, decoding: Decoding) -> list[Hypothesis]:
        """Each window's likeliest text of at most ``limits`` tokens, in the model's own numbers."""
        end, suppressed = self.special.ends[0], self.generation.get("begin_suppress_tokens") or ()
        never_first = [END if token == end else token + OFFSET for token in suppressed]

        def step(tokens: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Tensor, Tensors]:
            scores, changing = self.step(tokens, fixed, changing)
            if tokens[0] == START:
                scores[:, never_first] = -torch.inf
            return scores.log_softmax(1), changing

        found = beam_search(step, prompted.fixed, prompted.changing, limits, decoding)
        return [Hypothesis([n - OFFSET for n in h.tokens], h.log_probability) for h in found]

    def align(self, prompted: Prompted, texts: Sequence[list[int]]) -> Tensor:
        """``[n, tokens + 1, steps]``: where it listens to write each token, and then to end."""
        rows = [prompted.ids.new_tensor([*self.special.prefix, *text]) for text in texts]
        ids = nn.utils.rnn.pad_sequence(rows, True, self.special.ends[0])
        return self.attend(ids, prompted.fixed, prompted.changing)[1]

    def forward(self, source: Tensor, previous: Tensor, wanted: Tensor | None = None) -> Tensor:
        """The model's own logits after the prompt and each of ``previous``, in its own numbers."""
        prompted = self.prompt(source)
        ids = nn.functional.pad(previous, (1, 0), value=self.special.prefix[0])
        return self.decode(ids, prompted.fixed, prompted.changing)[0]

    def graphs(self, step: int) -> tuple[tuple[Graph, ...], Callable[..., nn.Module]]:
        """The graphs of ``listen``, ``begin`` and ``attend``, and how to wire in their sessions.

        The encoder takes one step for so many samples.
        """
        config = self.body.config
        heads, count = config.decoder_attention_heads, 2 * config.decoder_layers
        steps = Axis("steps", 9, 4, config.max_source_positions)
        length = Axis("samples", 9 * step, 4 * step, config.max_source_positions * step)
        half = config.max_target_positions // 2
        memory, state = (
            [
                GraphInput(f"{name}_{place}", (BATCH, heads, axis, config.d_model // heads))
                for place in range(count)
            ]
            for name, axis in (("memory", steps), ("state", Axis("written", 6, 0, half)))
        )
        ids = GraphInput(
            "tokens", (BATCH, Axis("tokens", 5, 1, half)), partial(torch.randint, config.vocab_size)
        )

        def begin(network: Whisper, states: Tensor) -> Tensors:
            return [part for parts in network.begin(states) for part in parts]

        def attend(network: Whisper, ids: Tensor, *known: Tensor) -> Tensors:
            *scores, changing = network.attend(ids, list(known[:count]), list(known[count:]))
            return [*scores, *changing]

        def wired(encoder: Runner, remember: Runner, decoder: Runner) -> nn.Module:
            def run_begin(states: Tensor) -> tuple[Tensors, Tensors]:
                known = list(remember(states))
                return known[:count], known[count:]

            def run_attend(ids: Tensor, fixed: Tensors, changing: Tensors) -> tuple[Any, ...]:
                logits, attention, *changed = decoder(ids, *fixed, *changing)
                return logits, attention, changed

            return with_runners(
                self,
                listen=lambda samples: encoder(samples)[0],
                begin=run_begin,
                attend=run_attend,
                decode=lambda *inputs: run_attend(*inputs)[::2],
            )

        samples = GraphInput("samples", (BATCH, length), lambda shape: torch.randn(shape) / 10)
        states = GraphInput("states", (BATCH, steps, config.d_model))
        scores = ("logits", "attention", *(f"next_{part.name}" for part in state))
        return (
            Graph("encoder", self, (samples,), ("states",), Whisper.listen),
            Graph("memory", self, (states,), tuple(part.name for part in memory + state), begin),
            Graph("decoder", self, (ids, *memory, *state), scores, attend),
        ), wired


def _column(token: int, states: Tensor) -> Tensor:
    return torch.full((states.shape[0], 1), token, device=states.device)
