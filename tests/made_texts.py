"""Small texts with rules that a network can learn in seconds, and a tiny pretrained encoder."""

import json

import numpy as np
import pandas as pd

GOOD, BAD = ["great", "lovely", "superb", "fine"], ["awful", "dull", "poor", "broken"]
THINGS = ["film", "phone", "meal", "room", "book", "show", "bed", "tea", "bus", "song", "park"]
PEOPLE = ["Ada", "Bruno", "Chen", "Dara", "Emil Zola", "Fay Ling", "Gus", "Hana"]
PLACES = ["Oslo", "Lima", "New York", "Cairo", "San Juan", "Perth"]
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def reviews(count=120, seed=0):
    rng = np.random.default_rng(seed)
    liked = rng.permutation(count) % 2 == 0
    texts = [
        f"the {' and the '.join(rng.choice(THINGS, rng.integers(2, 5)))} "
        f"were {rng.choice(GOOD if good else BAD)} on day {day}"
        for day, good in enumerate(liked)
    ]
    return pd.DataFrame({"review": texts, "liked": np.where(liked, "yes", "no")})


def tagged(count=100, seed=0):
    """Sentences as lists of words, and their IOB2 tags."""
    rng = np.random.default_rng(seed)
    sentences, tags = [], []
    for _ in range(count):
        parts = [(rng.choice(PEOPLE), "PER"), (f"left the {rng.choice(THINGS)} in", None)]
        parts += [(rng.choice(PLACES), "LOC"), (f"at {rng.integers(99)} .", None)]
        parts = [("Then", None)] * rng.integers(2) + parts
        cut = [(i, word, label) for text, label in parts for i, word in enumerate(text.split())]
        sentences.append([word for _, word, _ in cut])
        tags.append([f"{'I' if i else 'B'}-{label}" if label else "O" for i, _, label in cut])
    return sentences, tags


def conll(sentences, tags, separator="\t"):
    blocks = (zip(*pair, strict=True) for pair in zip(sentences, tags, strict=True))
    return "".join("".join(f"{w}{separator}{t}\n" for w, t in block) + "\n" for block in blocks)


def spelled_numbers(count=120, seed=0):
    numbers = np.random.default_rng(seed).choice(np.arange(10, 3000), count, replace=False)
    words = [" ".join(DIGITS[int(digit)] for digit in str(number)) for number in numbers]
    return pd.DataFrame({"number": [f"#{number}" for number in numbers], "words": words})


def chants(count=60):
    """Long lines that differ only in their first two words."""
    refrain = "and so it goes, " * 5
    return [f"{THINGS[i % 11]} {DIGITS[i % 10]} {refrain}amen" for i in range(count)]


def topics(count=1500, seed=0):
    """Lines that each draw on one of three lists of words."""
    rng, lists = np.random.default_rng(seed), [THINGS, DIGITS, GOOD + BAD]
    return [" ".join(rng.choice(lists[line % 3], 8)) for line in range(count)]


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else "\n".join(text) + "\n", "utf-8")
    return path


def tiny_bert(folder):
    """A folder as the Hub would give it, with random weights."""
    import torch
    from safetensors.torch import save_file
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
    from transformers import BertConfig, BertModel

    letters = "abcdefghijklmnopqrstuvwxyz0123456789."
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *GOOD, *BAD, *THINGS, "the", "and", "were"]
    tokens += [*letters, *(f"##{letter}" for letter in letters)]
    cutter = Tokenizer(models.WordPiece({t: i for i, t in enumerate(tokens)}, unk_token="[UNK]"))
    cutter.normalizer, cutter.pre_tokenizer = normalizers.Lowercase(), pre_tokenizers.Whitespace()
    cutter.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    sizes = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 48}
    config = BertConfig(vocab_size=len(tokens), num_hidden_layers=2, num_attention_heads=2, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        weights = BertModel(config).state_dict()
    written(folder / "config.json", json.dumps(config.to_dict()))
    cutter.save(str(folder / "tokenizer.json"))
    save_file(weights, folder / "model.safetensors")
    return str(folder)
