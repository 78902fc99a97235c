"""Tiny generators with random weights, in folders as the Hub gives them, and texts for them."""

import json
from itertools import product

import numpy as np
import pandas as pd

from tests.made_texts import written

WORDS = ["".join(letters) for letters in product("bdgklmnp", "aeiou", "rst")]
TASKS = {
    "summarization": {"prefix": "summarize: ", "num_beams": 2, "no_repeat_ngram_size": 2},
    "translation_en_to_de": {"prefix": "translate English to German: "},
}
_BART = {"layers": 2, "attention_heads": 2, "ffn_dim": 32}
CONFIGS = {
    "t5": {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 2, "num_heads": 2}
    | {"decoder_start_token_id": 0, "task_specific_params": TASKS},
    "bart": {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in _BART.items()}
    | {"d_model": 32, "decoder_start_token_id": 1, "forced_eos_token_id": None},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 400},
    "llama": {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
    | {"num_attention_heads": 4, "num_key_value_heads": 2},
}
_TEMPLATES = {"t5": "$A </s>", "bart": "<s> $A </s>", "gpt2": "$A", "llama": "<s> $A"}


def tiny_generator(folder, kind):
    """T5's tokenizer knows only ASCII, and the others' work on bytes."""
    import torch
    import transformers
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    if kind == "t5":
        tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        )
        alphabet = [chr(code) for code in range(33, 127)]
    else:
        tokenizer, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    special = ["<pad>", "</s>", "<unk>", "<s>"]
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([" ".join(["", *WORDS, "We", "So"])], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        _TEMPLATES[kind], special_tokens=[("</s>", 1), ("<s>", 3)]
    )
    numbers = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 3}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=tokenizer.get_vocab_size(), **numbers, **CONFIGS[kind]
    )
    head = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        getattr(transformers, f"AutoModelFor{head}").from_config(config).save_pretrained(folder)
    written(folder / "config.json", json.dumps(config.to_dict()))
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def abstracts(count=80, seed=0):
    """Texts of four sentences. The summary is the one that begins with "We", wherever it is."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        point = rng.integers(4)
        sentences = [
            f"{'We' if place == point else 'So'} {' '.join(rng.choice(WORDS, 6))}."
            for place in range(4)
        ]
        title = f"On {' '.join(rng.choice(WORDS, 5))} {number}"
        rows.append({"title": title, "text": " ".join(sentences), "summary": sentences[point]})
    return pd.DataFrame(rows)
