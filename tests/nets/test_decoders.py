"""Tiny models with random weights, against transformers' own forward pass and ``generate``."""

import pytest
import torch

from rung.exporting.tracing import trace_to_onnx
from rung.inputs.text.exports import token_input
from rung.nets.adapters import add_adapters, merge_adapters
from rung.nets.decoders import (
    OFFSET,
    HubCausalTranslator,
    HubLanguageModel,
    HubSeq2Seq,
    SpecialTokens,
)
from rung.nets.hub import Blueprint, storable_state
from rung.nets.seq2seq_export import seq2seq_graphs
from rung.nets.text.beam import beam_search
from rung.nets.text.embedding import END, START
from rung.settings.text import Decoding

EOS, UNK = 1, 2
SIZES = {"vocab_size": 30, "eos_token_id": EOS, "bos_token_id": 3, "pad_token_id": 0}
BART = {f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in
        {"layers": 2, "attention_heads": 2, "ffn_dim": 16}.items()}  # fmt: skip
LLAMA = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.5}
CONFIGS = {
    "t5": ({"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 2, "num_heads": 2}, (0,)),
    "bart": (BART | {"d_model": 16, "init_std": 0.5, "forced_eos_token_id": None}, (EOS, 3)),
    "gpt2": ({"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.5}, (5,)),
    "llama": (LLAMA, (5, 6)),
    "mistral": (LLAMA | {"sliding_window": 4}, (5, 6)),
}
SOURCES = [[7, 8, 9, 10, 11, 12], [13, 14], [20, 9, 4, 17]]


def blueprint_of(kind):
    import transformers

    config = transformers.CONFIG_MAPPING[kind](**SIZES, **CONFIGS[kind][0])
    mapping = "SEQ_TO_SEQ_CAUSAL" if config.is_encoder_decoder else "CAUSAL"
    return Blueprint(
        getattr(transformers, f"MODEL_FOR_{mapping}_LM_MAPPING")[type(config)], config, {}
    )


def translator(kind, **special):
    torch.manual_seed(0)
    blueprint, tokens = blueprint_of(kind), SpecialTokens(CONFIGS[kind][1], (EOS,), **special)
    wrapper = HubSeq2Seq if blueprint.settings.is_encoder_decoder else HubCausalTranslator
    return wrapper(blueprint, tokens).eval()


def padded(rows):
    return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) + OFFSET for row in rows], True)


@pytest.mark.parametrize(("kind", "no_repeat"), [*((kind, 0) for kind in CONFIGS), ("t5", 2)])
@torch.no_grad()
def test_a_padded_batch_is_written_as_transformers_writes_each_row(kind, no_repeat):
    network, prefix = translator(kind, banned=(0, 9), unknown=UNK), list(CONFIGS[kind][1])
    limits = torch.full((len(SOURCES),), 6)
    outputs = beam_search(
        network.step, *network.begin(padded(SOURCES)), limits, Decoding(beam_width=1), no_repeat
    )
    for source, output in zip(SOURCES, outputs, strict=True):
        if isinstance(network, HubSeq2Seq):
            given, known = {"input_ids": [source], "decoder_input_ids": [prefix]}, len(prefix)
        else:
            given, known = {"input_ids": [source + prefix]}, len(source + prefix)
        inputs = {name: torch.tensor(ids) for name, ids in given.items()}
        options = {"suppress_tokens": [0, 9, UNK], "decoder_start_token_id": prefix[0]}
        options |= {"no_repeat_ngram_size": no_repeat}
        written = network.body.generate(**inputs, max_new_tokens=6, **options)[0, known:].tolist()
        assert [token - OFFSET for token in output.tokens] == [t for t in written if t != EOS]


@pytest.mark.parametrize("kind", CONFIGS)
@torch.no_grad()
def test_cached_steps_score_as_one_forward_pass_does(kind):
    network, source = translator(kind, unknown=UNK), padded(SOURCES)
    previous = torch.tensor([[START, 9, 12, 20]] * len(SOURCES))
    expected = network(source, previous).log_softmax(2).exp()
    fixed, changing = network.begin(source)
    resumed = network.forward_from(fixed, changing, previous).softmax(2)
    torch.testing.assert_close(resumed, expected, atol=1e-4, rtol=1e-3)
    for place in range(previous.shape[1]):
        following, changing = network.step(previous[:, place], fixed, changing)
        torch.testing.assert_close(following.exp(), expected[:, place], atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_a_language_model_keeps_its_probabilities_and_joins_its_ends():
    network = HubLanguageModel(blueprint_of("llama"), SpecialTokens((3,), (EOS, 4)), 16).eval()
    ids = torch.tensor([[START, 11, 12, 13]])
    own = network.body(torch.tensor([[3, 7, 8, 9]])).logits.softmax(2)
    shares = network(ids).softmax(2)
    torch.testing.assert_close(shares[..., OFFSET + 5 :], own[..., 5:])
    torch.testing.assert_close(shares[..., END], own[..., EOS] + own[..., 4])
    logits, _ = network.next_logits(ids[:, 3:], network.next_logits(ids[:, :3], [])[1])
    torch.testing.assert_close(logits.softmax(1), shares[:, -1])


def test_tied_weights_are_stored_once_and_untied_ones_stay_apart():
    network, other = translator("t5"), translator("t5")
    state = storable_state(network)
    assert sum(tensor.numel() for tensor in state.values()) == network.body.num_parameters()
    head = torch.randn(30, 16)
    network.load_state_dict(state | {"body.lm_head.weight": head})
    other.load_state_dict(storable_state(network))
    assert torch.equal(other.body.lm_head.weight, head)
    assert torch.equal(other.body.shared.weight, state["body.shared.weight"])


@pytest.mark.parametrize("kind", ["t5", "gpt2"])
def test_merged_adapters_leave_a_plain_model_that_scores_alike(kind):
    network, inputs = translator(kind), (padded(SOURCES), torch.tensor([[START, 9]] * 3))
    names, before = network.state_dict().keys(), network(*inputs)
    add_adapters(network, 2)
    trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
    assert trained and all("lora" in name for name in trained)
    for parameter in trained.values():
        torch.nn.init.normal_(parameter, 0, 0.1)
    adapted = network.eval()(*inputs)
    merge_adapters(network)
    assert network.state_dict().keys() == names
    assert not torch.allclose(adapted, before, atol=0.01)
    torch.testing.assert_close(network(*inputs), adapted, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["t5", "bart", "llama"])
def test_exported_graphs_write_the_same(kind):
    from rung.exporting.sessions import Session

    network = translator(kind, banned=(9,), unknown=UNK)
    graphs, wired = seq2seq_graphs(network, token_input("source", 34, 20), 34, 20)
    exported = wired(*(Session(graph, trace_to_onnx(graph)[0]) for graph in graphs))
    outputs = [
        beam_search(net.step, *net.begin(padded(SOURCES)), torch.tensor([5, 6, 7]), Decoding())
        for net in (network, exported)
    ]
    assert [output.tokens for output in outputs[0]] == [output.tokens for output in outputs[1]]
