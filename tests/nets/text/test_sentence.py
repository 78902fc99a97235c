"""A sentence encoder follows its own files, against transformers' states of each text alone."""

import json
import shutil

import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer
from transformers import BertModel

from rung.core.errors import RungError
from rung.inputs.text.tokenisers import HubConfig
from rung.nets.source import Source
from rung.nets.text.hub import HubText, PretrainedConfig
from rung.nets.text.sentence import Conventions, SentenceEncoder
from tests.made_texts import tiny_bert, written

TEXTS = ["the tea and the bus were superb", "dull"]
POOLED = {
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.amax(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean_tokens": lambda s: (
        sum((i + 1) * row for i, row in enumerate(s)) / sum(range(len(s) + 1))
    ),
    "lasttoken": lambda states: states[-1],
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return tiny_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def folder(plain, tmp_path):
    return shutil.copytree(plain, tmp_path / "model")


def publish(folder, **configs):
    """Write the modules after the Transformer, each by its class's name."""
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for kind, config in configs.items():
        modules.append({"path": kind, "type": f"sentence_transformers.models.{kind}"})
        written(folder / kind / "config.json", json.dumps(config))
    written(folder / "modules.json", json.dumps(modules))


def vectors(folder):
    published, source = PretrainedConfig.of(str(folder)), Source(str(folder))
    conventions = Conventions.of(published, source)
    encoder = SentenceEncoder(HubText(published).load_pretrained(), conventions)
    tokens, _ = HubConfig(published, 40, conventions=conventions).encode(TEXTS)
    return encoder.load_steps(source).eval()(torch.from_numpy(tokens.padded([0, 1])))


def states(folder, prefix=""):
    cutter, model = (
        Tokenizer.from_file(f"{folder}/tokenizer.json"),
        BertModel.from_pretrained(folder),
    )
    return [model(torch.tensor([cutter.encode(prefix + text).ids]))[0][0] for text in TEXTS]


def assert_close(found, rows):
    torch.testing.assert_close(found, torch.stack(rows), atol=1e-4, rtol=0)


@pytest.mark.parametrize("flag", POOLED)
def test_the_pooling_is_the_models_own(folder, flag):
    publish(folder, Pooling={f"pooling_mode_{flag}": True, "pooling_mode_mean_tokens": False})
    assert_close(vectors(folder), [POOLED[flag](text) for text in states(folder)])


def test_further_modules_are_applied_in_order(folder):
    dense = {"out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}
    publish(folder, Pooling={"pooling_mode": ["mean", "cls"]}, Dense=dense, Normalize={})
    weight, bias = 0.1 * torch.randn(5, 64), torch.randn(5)
    save_file({"linear.weight": weight, "linear.bias": bias}, folder / "Dense/model.safetensors")
    rows = [(weight @ torch.cat([text.mean(0), text[0]]) + bias).tanh() for text in states(folder)]
    assert_close(vectors(folder), [row / row.norm() for row in rows])


def test_a_prompt_goes_before_each_text_and_may_be_left_out_of_the_pooling(folder):
    prompts = {"prompts": {"query": "tea ", "classification": "the film "}}
    written(folder / "config_sentence_transformers.json", json.dumps(prompts))
    publish(folder, Pooling={"pooling_mode": "mean", "include_prompt": False})
    assert_close(vectors(folder), [text[3:].mean(0) for text in states(folder, "the film ")])


def test_the_prefix_of_e5_comes_from_its_model_card(folder):
    written(folder / "README.md", '# Each input text should start with "query: " or "passage: ".')
    assert_close(vectors(folder), [text.mean(0) for text in states(folder, "query: ")])


@pytest.mark.parametrize(
    ("configs", "words"),
    [
        ({"LSTM": {}}, "cannot run the module LSTM"),
        ({"Dense": {"out_features": 2, "activation_function": "a.Custom"}}, "module Dense"),
        ({"Dense": {"out_features": 2}}, "has no model.safetensors"),
        ({"Pooling": {"pooling_mode": "median"}}, "pools by 'median'"),
        ({"../Pooling": {}}, "points outside its folder"),
    ],
)
def test_a_module_that_cannot_be_followed_is_refused(folder, configs, words):
    publish(folder, **configs)
    with pytest.raises(RungError, match=words):
        vectors(folder)
