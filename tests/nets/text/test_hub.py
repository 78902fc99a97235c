"""Encoders from the Hub, against transformers' own loading of the same folder."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import BertModel

from rung.core.errors import RungError
from rung.nets.text.hub import FirstPieces, HubText, PretrainedConfig
from rung.nets.text.sentence import Conventions, SentenceEncoder
from tests.made_texts import tiny_bert

TEXTS = ["the tea and the bus were superb", "dull"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="module")
def expected(folder):
    """Each text's hidden states, read alone and so without padding."""
    cutter = Tokenizer.from_file(f"{folder}/tokenizer.json")
    model = BertModel.from_pretrained(folder).eval()
    with torch.no_grad():
        return [model(torch.tensor([cutter.encode(text).ids]))[0][0] for text in TEXTS]


def batch(published):
    first, last = published.frame
    rows = [torch.tensor([first, *ids, last]) for ids in published.encode(TEXTS)]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)


def test_pooled_features_are_the_mean_of_each_texts_own_states(folder, expected):
    published = PretrainedConfig.of(folder)
    found = SentenceEncoder(HubText(published).load_pretrained(), Conventions()).eval()(
        batch(published)
    )
    means = torch.stack([states.mean(0) for states in expected])
    torch.testing.assert_close(found, means, atol=1e-4, rtol=0)


def test_a_word_has_the_state_of_its_first_piece(folder, expected):
    published, firsts = PretrainedConfig.of(folder), torch.tensor([[1, 5], [1, 1]])
    found = FirstPieces(HubText(published).load_pretrained()).eval()(batch(published), firsts)
    wanted = torch.stack([states[own] for states, own in zip(expected, firsts, strict=True)])
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


def test_a_special_token_in_a_users_text_is_text(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    cutter = Tokenizer.from_file(str(copy / "tokenizer.json"))
    cutter.add_special_tokens(["[SEP]"])
    cutter.enable_truncation(2)
    cutter.save(str(copy / "tokenizer.json"))
    published = PretrainedConfig.of(str(copy))
    (ids,) = published.encode(["tea [SEP] bus"])
    assert (published.frame[1] in ids, len(ids) > 3) == (False, True)


def test_only_the_later_half_of_the_layers_is_trained(folder):
    encoder = HubText(PretrainedConfig.of(folder)).freeze_early_layers()
    for name, parameter in encoder.body.named_parameters():
        assert parameter.requires_grad == name.startswith("encoder.layer.1."), name


def without_a_layer(path):
    save_file({k: v.clone() for k, v in load_file(path).items() if "layer.1" not in k}, path)


def of_images(path):
    path.write_text(json.dumps({"model_type": "vit"}))


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("config.json", lambda path: path.unlink(), "has no config.json"),
        ("config.json", of_images, "not a text encoder"),
        ("tokenizer.json", lambda path: path.unlink(), "has no tokenizer.json"),
        ("tokenizer.json", lambda path: path.write_text("{}"), "Cannot read the tokenizer.json"),
        ("model.safetensors", without_a_layer, "do not fit its config"),
    ],
)
def test_a_faulty_folder_is_refused_by_its_fault(folder, tmp_path, name, spoil, words):
    copy = shutil.copytree(folder, tmp_path / "copy")
    spoil(copy / name)

    def use():
        published = PretrainedConfig.of(str(copy))
        HubText(published).load_pretrained()(batch(published))

    with pytest.raises(RungError, match=words):
        use()
