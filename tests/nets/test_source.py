"""Models from the Hub's local cache, and the default model of a run without a network."""

import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file
from transformers import BertConfig, BertModel

from rung.core.errors import RungError
from rung.nets.default_model import load_default
from rung.nets.hub import Blueprint
from rung.nets.source import Source
from rung.settings import Settings

TINY = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 50}
COMMIT = "a" * 40


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """The requests to a Hub that cannot be reached, from a machine with an empty cache."""
    made = []

    def fail(*arguments, **options):
        made.append(arguments)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", fail)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    return made


def test_a_sharded_model_loads_from_the_cache_without_a_network(requests, tmp_path):
    model = BertModel(BertConfig(**TINY, intermediate_size=16))
    snapshot = tmp_path / "models--some--model" / "snapshots" / COMMIT
    model.save_pretrained(tmp_path / "whole")
    model.save_pretrained(snapshot, max_shard_size="10KB")
    shards, whole = sorted(snapshot.glob("*.safetensors")), tmp_path / "whole/model.safetensors"
    assert len(shards) > 1
    for download in (True, False):
        source = Source(f"some/model@{COMMIT}", download=download)
        torch.testing.assert_close(source.weights(), load_file(whole))
        assert source.json("modules.json", optional=True) == {}
    shards[0].unlink()
    with pytest.raises(RungError, match=shards[0].name):
        Source(f"some/model@{COMMIT}").weights()


def test_without_a_network_the_default_is_given_up_after_one_request(requests):
    model, (note,) = load_default(Source("some/model").weights, Settings(), "It costs a tenth.")
    assert (model, note.severity, len(requests)) == (None, "warning", 1)
    assert "It costs a tenth." in note.message
    with pytest.raises(RungError, match="Cannot download"):
        load_default(Source("some/model").weights, Settings(pretrained=True), "")


def test_a_run_from_scratch_by_choice_loads_nothing_and_is_told_of_the_default(requests):
    model, (note,) = load_default(Source("some/model").weights, Settings(pretrained=False), "")
    assert (model, note.severity, requests) == (None, "note", [])
    assert "pretrained=true" in note.advice


def test_inference_gives_the_values_of_transformers_own_layers():
    config = BertConfig(**TINY)
    own, ids = BertModel(config, add_pooling_layer=False).eval(), torch.randint(50, (8, 12))
    built = Blueprint.of(config.to_dict(), "input_ids").build().eval()
    built.load_state_dict(own.state_dict())
    with torch.no_grad():
        torch.testing.assert_close(built(ids)[0], own(ids)[0])
